"""Pairs and margins of several Gaussian outcomes, from moments by pair.

A covariance meets only its own two variances and means, so the Hessian is sparse.
"""

import copy
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from compositelik._linalg import chunks, padded_precisions
from compositelik._types import Array, Indices, Mask
from compositelik.errors import check_memory
from compositelik.likelihoods.multivariate import MultivariateObjective
from compositelik.likelihoods.objective import (
    DENSE_LIMIT,
    ArrowMatrix,
    Classes,
    Derivatives,
    Matrix,
)
from compositelik.likelihoods.outcome_blocks import OutcomeBlocks
from compositelik.structures.covariance import CovarianceStructure, Unstructured

LOG_2PI = np.log(2 * np.pi)


class Moments(NamedTuple):
    """Weighted sums over the rows that hold outcomes j and l.

    The diagonal, j = l, is for the margins.
    """

    count: Array  # type: ignore[assignment]
    xx: Array  # [j, l]: x x'
    xy: Array  # [j, l]: x y_j
    squares: Array  # [j, l]: y_j^2
    products: Array  # [j, l]: y_j y_l


class OutcomePairs(MultivariateObjective):
    """Pairwise, pairwise conditional and independence components.

    ``pair_weights`` is q by q with a zero diagonal. With ``adaptive``, a row with
    m outcomes has weight (q - 1) / (m - 1), so every observed cell counts alike.
    """

    # They enter the totals alone; whoever sets them also applies them to the rows.
    row_weights: Array | None = None

    def __init__(
        self,
        y: Array,
        observed: Mask,
        design: Array,
        joint: CovarianceStructure,
        components: str,
        margin_weight: float | Array,
        pair_weights: Array,
        adaptive: bool,
    ) -> None:
        self.conditional = components == "pairwise_conditional"
        self.margin_weight, self.adaptive = margin_weight, adaptive
        self.pair_weights = pair_weights * (2.0 if self.conditional else 1.0)
        super().__init__(y, observed, design, joint, components == "independence")
        q = self.q
        self.high, self.low = np.nonzero(np.tril(pair_weights))
        self.mass = float(self.statistics.count.sum())
        self.entry = joint.unfold(np.arange(q * (q + 1) / 2)).astype(np.intp)

    def weights(self, observed: Mask) -> tuple[Array, Array]:
        """The weight of each row's pairs, and of each cell's margin."""
        present = observed.astype(float)
        partners, support = (
            present @ self.pair_weights,
            present @ (self.pair_weights != 0),
        )
        row = np.ones(len(present))
        if self.adaptive:
            row = (self.q - 1) / np.maximum(present.sum(1) - 1, 1)
        paired = -partners * self.conditional / 2 - self.margin_weight
        return row, np.where(support > 0, paired, 1.0) * present * row[:, None]

    @cached_property
    def statistics(self) -> Moments:
        q, k = self.q, self.k
        count, squares, products = np.zeros((3, q, q))
        xx, xy = np.zeros((q, q, k, k)), np.zeros((q, q, k))
        own = np.arange(q)
        for rows in chunks(self.n_units, q * max(k, 1)):
            y, x, present = self.y[rows], self.design[rows], self.observed[rows]
            if self.complete:
                present = present[:1]
            row, cell = self.weights(present)
            if self.row_weights is not None:
                row, cell = (
                    row * self.row_weights[rows],
                    cell * self.row_weights[rows, None],
                )

            def add(total: Array, by_pair: Array, by_cell: Array) -> None:
                pair_weights = self.pair_weights.reshape(q, q, *[1] * (total.ndim - 2))
                total += by_pair * pair_weights
                total[own, own] += by_cell

            weighted = y * row[:, None]
            add(products, weighted.T @ y, (cell * y * y).sum(0))
            if self.complete:
                gram, cross, sums = x.T @ x, y.T @ x, (y * y).sum(0)
                add(count, len(y) * row, len(y) * cell[0])
                add(squares, row * sums[:, None], cell[0] * sums)
                add(xy, row * cross[:, None], cell.T * cross)
                add(xx, row * gram, cell.T[:, :, None] * gram)
                continue
            mask = present * row[:, None]
            add(count, mask.T @ present, cell.sum(0))
            add(squares, (y * y).T @ mask, (cell * y * y).sum(0))
            wide = (present[:, :, None] * x[:, None, :]).reshape(len(x), q * k)
            add(xy, (weighted.T @ wide).reshape(q, q, k), (cell * y).T @ x)
            gram = ((wide.T * row) @ wide).reshape(q, k, q, k).transpose(0, 2, 1, 3)
            by_cell = (cell[:, :, None] * x[:, None, :]).reshape(len(x), q * k).T @ x
            add(xx, gram, by_cell.reshape(q, k, k))
        return Moments(count, xx, xy, squares, products)

    def _precisions(self, matrix: Array) -> tuple[Array, Array, Array]:
        """For each pair (j, l): the precision of j, the mixed one, the determinant."""
        variance = matrix.diagonal()
        covariance = matrix * (self.pair_weights != 0)
        determinant = np.outer(variance, variance) - covariance**2
        return variance / determinant, -covariance / determinant, determinant

    def is_admissible(self, x: Array) -> bool:
        matrix = self.split(x)[1]
        limit = matrix.diagonal()[self.high] * matrix.diagonal()[self.low]
        inside = (matrix[self.high, self.low] ** 2 < limit).all()
        return self.in_domain(x) and bool(inside)

    def derivatives(self, x: Array) -> Derivatives | None:
        if not self.is_admissible(x):
            return None
        coef = self.split(x)[0]
        count, xx, xy, squares, products = self.statistics
        cross = xy - np.einsum("jlab,jb->jla", xx, coef)
        squares = squares - np.einsum("jla,ja->jl", xy + cross, coef)
        products = products - np.einsum("jla,la->jl", xy, coef)
        products -= np.einsum("lja,ja->jl", cross, coef)
        return self._assemble(x, Moments(count, xx, cross, squares, products))

    def sensitivity(self, x: Array) -> Matrix:
        matrix, (count, xx, xy, _, _) = self.split(x)[1], self.statistics
        squares = count * matrix.diagonal()[:, None]
        expected = Moments(count, xx, 0 * xy, squares, count * matrix)
        return -self._assemble(x, expected).hessian

    def _assemble(self, x: Array, moments: Moments) -> Derivatives:
        """The derivatives, given the moments of the residuals."""
        matrix, own = self.split(x)[1], np.arange(self.q)
        pairs = np.column_stack([self.high, self.low])
        value, rows, cols, cells = 0.0, [], [], []
        size = self.n_coef + len(self.joint.row)
        score = np.zeros(size)
        for members in (pairs, own[:, None]):
            part, places = self._block_derivatives(matrix, moments, members)
            value += part[0]
            score += np.bincount(places.ravel(), part[1].ravel(), size)
            rows.append(np.repeat(places, places.shape[1], axis=1).ravel())
            cols.append(np.tile(places, places.shape[1]).ravel())
            cells.append(part[2].ravel())
        where = np.concatenate(rows), np.concatenate(cols)
        hessian: Any
        if size <= DENSE_LIMIT / 4:
            flat = np.bincount(where[0] * size + where[1], np.hstack(cells), size**2)
            hessian = flat.reshape(size, size)
        else:
            hessian = sparse.csr_array((np.hstack(cells), where), shape=(size, size))

        c, rest = self.n_coef, x[self.n_coef :]
        if not isinstance(self.structure, Unstructured):
            jacobian = self.structure.jacobian(rest)
            jacobian = jacobian.toarray() if sparse.issparse(jacobian) else jacobian
            chain = np.zeros((size, len(x)))
            chain[:c, :c], chain[c:, c:] = np.eye(c), jacobian
            hessian = chain.T @ (hessian @ chain)
            hessian[c:, c:] += self.structure.curvature(rest, score[c:])
            return Derivatives(value, score @ chain, hessian)
        if size > DENSE_LIMIT:
            leaves = c + np.flatnonzero(~self.joint.on_diagonal)
            return Derivatives(value, score, ArrowMatrix(hessian, leaves))
        dense = hessian.toarray() if sparse.issparse(hessian) else hessian
        return Derivatives(value, score, dense)

    def _block_derivatives(
        self, matrix: Array, moments: Moments, members: Indices
    ) -> tuple[tuple[float, Array, Array], Indices]:
        """Value, gradients and Hessians of blocks of one or two outcomes.

        Also returns where each block's coefficients and entries stand in x.
        """
        (m, d), k = members.shape, self.k
        grid = members[:, :, None], members[:, None, :]
        ahead, behind = members, members[:, ::-1]
        n = moments.count[ahead[:, 0], behind[:, 0]]
        block, scatter = matrix[grid], moments.products[grid]
        scatter[:, range(d), range(d)] = moments.squares[ahead, behind]
        if d == 1:
            determinant, inverse = block[:, 0, 0], 1 / block
        else:
            determinant = block[:, 0, 0] * block[:, 1, 1] - block[:, 0, 1] ** 2
            inverse = block[:, ::-1, ::-1] * [[1, -1], [-1, 1]]
            inverse /= determinant[:, None, None]
        value = n @ (d * LOG_2PI + np.log(determinant)) + (inverse * scatter).sum()

        a, b = np.tril_indices(d)
        basis = np.zeros((len(a), d, d))
        basis[range(len(a)), a, b] = basis[range(len(a)), b, a] = 1
        pulled = inverse @ moments.xy[ahead, behind]
        spread, expected = inverse @ scatter @ inverse, n[:, None, None] * inverse
        flat = basis.reshape(len(a), -1)
        by_entry = (spread - expected).reshape(m, d * d) @ flat.T / 2
        moved = inverse[:, None] @ basis
        other = basis @ (expected / 2 - spread)[:, None]
        c = d * k
        hessian = np.empty((m, c + len(a), c + len(a)))
        gram = moments.xx[ahead[:, 0], behind[:, 0]]
        hessian[:, :c, :c] = -np.einsum("mij,mab->miajb", inverse, gram).reshape(
            m, c, c
        )
        hessian[:, c:, :c] = -(moved @ pulled[:, None]).reshape(m, len(a), c)
        hessian[:, :c, c:] = hessian[:, c:, :c].transpose(0, 2, 1)
        hessian[:, c:, c:] = np.einsum("mrij,msij->mrs", moved, other)
        coefs = (members[:, :, None] * k + np.arange(k)).reshape(m, c)
        entries = self.n_coef + self.entry[members[:, a], members[:, b]]
        gradient = np.hstack([pulled.reshape(m, c), by_entry])
        return (float(-value / 2), gradient, hessian), np.hstack([coefs, entries])

    def contributions(self, x: Array) -> Array:
        matrix, residuals = self.split(x)[1], self.residuals(x)
        own, mixed, determinant = self._precisions(matrix)
        present, w = self.observed.astype(float), self.pair_weights
        row, cell = self.weights(self.observed)
        pairs = present @ (w * (LOG_2PI + np.log(determinant) / 2)) * present
        pairs += residuals**2 * (present @ (w * own).T)
        pairs += residuals @ (w * mixed) * residuals
        variance = matrix.diagonal()
        margins = cell * (LOG_2PI + np.log(variance) + residuals**2 / variance)
        return (row * pairs.sum(1) + margins.sum(1)) / -2

    def mean_scores(self, matrix: Array, residuals: Array, observed: Mask) -> Array:
        own, mixed, _ = self._precisions(matrix)
        w, (row, cell) = self.pair_weights, self.weights(observed)
        pairs = residuals * (observed @ (w * own).T) + residuals @ (w * mixed)
        return pairs * observed * row[:, None] + cell * residuals / matrix.diagonal()

    def entry_scores(self, matrix: Array, residuals: Array, observed: Mask) -> Array:
        own, mixed, _ = self._precisions(matrix)
        w, (row, cell) = self.pair_weights, self.weights(observed)
        present, variance = observed.astype(float), matrix.diagonal()
        squares = residuals**2
        pairs = squares * (present @ (w * own**2).T) + squares @ (w * mixed**2)
        pairs += 2 * residuals * (residuals @ (w * own * mixed).T)
        pairs -= present @ (w * own).T
        variances = pairs * present * row[:, None]
        variances += cell * (squares / variance - 1) / variance

        values, mask = (
            np.ascontiguousarray(residuals.T),
            np.ascontiguousarray(present.T),
        )
        result = np.empty((len(self.joint.row), len(residuals)))
        for j, begin in enumerate(np.cumsum(np.arange(self.q))):
            off, out = mixed[j, :j, None], result[begin : begin + j]
            np.multiply(own[j, :j, None], values[j], out=out)
            out += off * values[:j]
            out *= own[:j, j, None] * values[:j] + off * values[j]
            out -= off
            out *= mask[:j] * (mask[j] * row)
            out *= w[j, :j, None]
            result[begin + j] = variances[:, j] / 2
        return result.T

    def subsets(self, patterns: Mask) -> tuple[Mask, Array]:
        single, (row, cell) = np.eye(self.q, dtype=bool), self.weights(patterns)
        both = patterns[:, self.high] & patterns[:, self.low]
        pairs = both * row[:, None] * self.pair_weights[self.high, self.low]
        return np.vstack([single[self.high] | single[self.low], single]), np.hstack(
            [pairs, cell]
        )

    def weighted_products(self, marks: Array) -> Array:
        cells, (row, cell) = np.zeros(self.y.shape), self.weights(self.observed)
        cells[self.observed] = marks
        pairs = row @ (cells @ self.pair_weights * cells).sum(1) / 2
        return np.array([(cell * cells).sum(), pairs, 0])

    def with_rows(
        self, rows: Indices, observed: Mask, weights: Array
    ) -> "OutcomePairs":
        """These rows, as far as ``observed``, with these weights."""
        other = copy.copy(self)
        other.row_weights, other.complete = weights, False
        other._load(self.y[rows] * observed, observed, self.design[rows])
        return other

    def class_labels(self) -> list[str]:
        if self.independent or np.any(self.margin_weight):
            return super().class_labels()
        names = self.joint.outcomes
        pairs = [
            f"{names[a]}, {names[b]}" for a, b in zip(self.low, self.high, strict=True)
        ]
        return pairs + [f"margin of {name}" for name in names]

    def reweighted(self, weights: Array) -> "OutcomePairs":
        m, pair_weights = len(self.high), np.zeros((self.q, self.q))
        pair_weights[self.high, self.low] = pair_weights[self.low, self.high] = weights[
            :m
        ]
        kind = "pairwise_conditional" if self.conditional else "pairwise"
        data = self.y, self.observed, self.design, self.joint
        return OutcomePairs(*data, kind, -weights[m:], pair_weights, self.adaptive)

    def classes(self, x: Array) -> Classes:
        labels, q, m = self.class_labels(), self.q, len(self.high)
        law, rest = self._law_matrix(x), x[self.n_coef :]
        check_memory(
            3 * len(labels) * len(rest) * q * q,
            "Weights for every pair",
            "Use a simpler cov_struct.",
        )
        single = np.eye(q, dtype=bool)
        subsets = np.vstack([single[self.high] | single[self.low], single])
        inverse = padded_precisions(law, subsets)[0]
        jacobian = sparse.csr_array(self.structure.jacobian(rest)).toarray()
        slopes = self.structure.unfold(jacobian.T)
        forms = np.concatenate([inverse[None], inverse @ slopes[:, None] @ inverse / 2])
        if self.conditional:
            forms[:, :m] = (
                2 * forms[:, :m] - forms[:, m + self.high] - forms[:, m + self.low]
            )
        # How often each two classes share a row, with its weight and its regressors.
        patterns, index = self.patterns
        present = (patterns @ subsets.T.astype(float) == subsets.sum(1)) * self.weights(
            patterns
        )[0][:, None]
        present[:, m:] *= patterns.sum(1, keepdims=True) > 1
        sizes = np.bincount(index, (self.design**2).sum(1)), np.bincount(index)
        root, variances = np.linalg.cholesky(law), law.diagonal()
        linear = (np.sqrt(variances)[:, None] * forms[0] @ root).reshape(
            len(labels), -1
        )
        quadratic = (root.T @ forms[1:] @ root).reshape(len(rest), len(labels), -1)
        gains = [forms[0].diagonal(axis1=1, axis2=2) @ variances * (sizes[0] @ present)]
        gains += list(
            np.einsum("rcij,rij->rc", forms[1:], slopes) * (sizes[1] @ present)
        )
        together = [(present.T * size) @ present for size in sizes]
        source = np.append(np.zeros(self.n_coef, int), np.arange(1, len(rest) + 1))
        cov = [linear @ linear.T * together[0]]
        if len(rest) <= 6:
            cov += [2 * each @ each.T * together[1] for each in quadratic]
        else:  # many variance parameters share their weights
            unit = np.sum(gains[1:], axis=1)
            cov.append(
                2
                * sum(
                    each @ each.T / u for each, u in zip(quadratic, unit, strict=True)
                )
                * together[1]
            )
            gains, source = [gains[0], (1 / unit) @ gains[1:]], np.minimum(source, 1)
        return Classes(
            labels,
            sizes[1] @ (present > 0),
            np.arange(m + q) >= m,
            source,
            np.array(cov),
            np.array(gains),
        )

    def full(self) -> OutcomeBlocks:
        return OutcomeBlocks(self.y, self.observed, self.design, self.joint, False)
