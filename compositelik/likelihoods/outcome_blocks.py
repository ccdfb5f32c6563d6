"""The full and the full conditional likelihood of several Gaussian outcomes.

Both are signed sums of joint densities: a conditional is the whole row less the
row without that outcome. Rows with one missing pattern share their moments.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from compositelik._linalg import (
    chunks,
    gram_by_group,
    is_positive_definite,
    padded_precisions,
)
from compositelik._types import Array, Mask
from compositelik.errors import UnavailableError, check_memory
from compositelik.likelihoods.multivariate import (
    MultivariateObjective,
    find_patterns,
)
from compositelik.likelihoods.objective import Derivatives, check_dense
from compositelik.structures.covariance import CovarianceStructure, Unstructured

WAY_OUT = "Pairwise components avoid it."


class OutcomeBlocks(MultivariateObjective):
    """Each row's joint density or, if ``conditional``, each cell given the rest."""

    def __init__(
        self,
        y: Array,
        observed: Mask,
        design: Array,
        joint: CovarianceStructure,
        conditional: bool,
    ) -> None:
        super().__init__(y, observed, design, joint)
        self.conditional, self.mass = conditional, float(self.n_obs)
        self.n_blocks = self.q + 1 if conditional else 1

    @cached_property
    def statistics(self) -> Array:
        """The Gram matrix of regressors and outcomes, for each pattern."""
        patterns, index = self.patterns
        what = f"The moments of {len(patterns):,} missing patterns"
        check_memory(len(patterns) * (self.k + self.q) ** 2, what, WAY_OUT)
        return gram_by_group(np.hstack([self.design, self.y]), index, len(patterns))

    def check_identified(self, constraints: Array) -> None:
        if len(constraints) or not isinstance(self.joint, Unstructured):
            return
        if not self.complete and self.n_units > self.k + self.q:
            return
        if not (self.complete and is_positive_definite(self.split(self.start())[1])):
            raise UnavailableError(
                "The joint likelihood has no maximum: there are too few rows for "
                f"{self.q} outcomes, or one outcome is a combination of the others. "
                + WAY_OUT
            )

    def joint_seconds(self) -> float:
        return super().joint_seconds() * (2 if self.conditional else 1)

    def full(self) -> "OutcomeBlocks":
        return OutcomeBlocks(self.y, self.observed, self.design, self.joint, False)

    def _blocks(self, matrix: Array, patterns: Mask) -> tuple[Array, Array, Array]:
        """By pattern and block: weight, padded precision and log-determinant."""
        whole, log_det = padded_precisions(matrix, patterns)
        if not self.conditional:
            return np.ones((len(patterns), 1)), whole[:, None], log_det[:, None]
        own = whole.diagonal(axis1=1, axis2=2) + ~patterns
        removed = whole[:, :, :, None] * (whole / own[:, :, None])[:, :, None, :]
        return (
            np.column_stack([patterns.sum(1), -1.0 * patterns]),
            np.concatenate([whole[:, None], whole[:, None] - removed], axis=1),
            np.column_stack([log_det, log_det[:, None] + np.log(own / (2 * np.pi))]),
        )

    def subsets(self, patterns: Mask) -> tuple[Mask, Array]:
        kept = patterns[:, None, :] & ~np.eye(self.n_blocks, self.q, -1, dtype=bool)
        weight = np.column_stack([patterns.sum(1), -1.0 * patterns])
        weight = weight if self.conditional else np.ones((len(patterns), 1))
        subsets, index = find_patterns(kept.reshape(-1, self.q))
        table = np.zeros((len(patterns), len(subsets)))
        np.add.at(
            table, (np.arange(len(index)) // self.n_blocks, index), weight.ravel()
        )
        return subsets, table

    def weighted_products(self, marks: Array) -> Array:
        cells = np.zeros(self.y.shape)
        cells[self.observed] = marks
        alone = cells[self.observed.sum(1) == 1].sum()
        return np.array([alone, 0, ((cells.sum(1) ** 2).sum() - marks @ marks) / 2])

    def is_admissible(self, x: Array) -> bool:
        return self.in_domain(x) and is_positive_definite(self.split(x)[1])

    def value(self, x: Array) -> float:
        return float(self.contributions(x).sum()) if self.is_admissible(x) else -np.inf

    def derivatives(self, x: Array) -> Derivatives | None:
        return self._assemble(x, expected=False) if self.is_admissible(x) else None

    def sensitivity(self, x: Array) -> Array:
        return -np.asarray(self._assemble(x, expected=True).hessian)

    def _assemble(self, x: Array, expected: bool) -> Derivatives:
        q, k, c, structure = self.q, self.k, self.n_coef, self.structure
        check_dense(len(x))
        if isinstance(structure, Unstructured):
            check_memory(2 * q**4, f"The joint density of {q} outcomes", WAY_OUT)
        (coef, matrix), rest = self.split(x), x[c:]
        to_residuals = np.vstack([-coef.T, np.eye(q)])
        patterns, index = self.patterns
        counts = np.bincount(index)
        value, hessian = 0.0, np.zeros((len(x), len(x)))
        by_coef, by_cell = np.zeros((q, k)), np.zeros((q, q))
        mixed = np.zeros((q * q, k * q))
        for part in chunks(len(patterns), self.n_blocks * q * max(q, k)):
            weight, inverse, log_det = self._blocks(matrix, patterns[part])
            n, gram = counts[part], self.statistics[part]
            scatter = to_residuals.T @ gram @ to_residuals
            cross = gram[:, :k] @ to_residuals
            if expected:
                scatter, cross = n[:, None, None] * matrix, 0 * cross
            signed = weight[:, :, None, None] * inverse
            precision = signed.sum(1)
            value -= (n @ (weight * log_det).sum(1) + (precision * scatter).sum()) / 2
            spread = signed @ scatter[:, None] @ inverse
            null = n[:, None, None, None] * signed
            by_coef += (cross @ precision).sum(0).T
            by_cell += (spread - null).sum((0, 1)) / 2
            products = np.tensordot(precision, gram[:, :k, :k], (0, 0))
            hessian[:c, :c] -= products.transpose(0, 2, 1, 3).reshape(c, c)
            stacked = signed.reshape(-1, q * q)
            pulled = (cross[:, None] @ inverse).reshape(len(stacked), k * q)
            mixed -= stacked.T @ pulled
            hessian[c:, c:] += structure.trace_products(
                rest, inverse.reshape(-1, q, q), (null / 2 - spread).reshape(-1, q, q)
            )
        by_entry = structure.fold(by_cell)
        mixed = mixed.reshape(q, q, k, q).transpose(0, 2, 1, 3).reshape(c, q, q)
        hessian[:c, c:] = self._chain(x, structure.fold(mixed))
        hessian[c:, :c] = hessian[:c, c:].T
        hessian[c:, c:] += structure.curvature(rest, by_entry)
        return Derivatives(value, np.append(by_coef, self._chain(x, by_entry)), hessian)

    def _by_pattern(
        self, matrix: Array, observed: Mask
    ) -> Iterator[tuple[np.ndarray, Array, float]]:
        """The rows of each pattern, with its precision and log-determinant."""
        patterns, index = find_patterns(observed)
        order = np.argsort(index, kind="stable")
        groups = np.split(order, np.cumsum(np.bincount(index))[:-1])
        for part in chunks(len(patterns), self.q**2):
            found = padded_precisions(matrix, patterns[part])
            yield from zip(groups[part], *found, strict=True)

    def contributions(self, x: Array) -> Array:
        residuals, result = self.residuals(x), np.empty(self.n_units)
        for rows, inverse, log_det in self._by_pattern(self.split(x)[1], self.observed):
            pulled, own = residuals[rows] @ inverse, inverse.diagonal()
            if self.conditional:
                pulled, own = pulled[:, own > 0], own[own > 0]
                result[rows] = (np.log(2 * np.pi / own) + pulled**2 / own).sum(1)
            else:
                result[rows] = log_det + (pulled * residuals[rows]).sum(1)
        return result / -2

    def mean_scores(self, matrix: Array, residuals: Array, observed: Mask) -> Array:
        result = np.empty_like(residuals)
        for rows, inverse, _ in self._by_pattern(matrix, observed):
            if self.conditional:
                inverse = inverse * self._variances(inverse) @ inverse
            result[rows] = residuals[rows] @ inverse
        return result

    def entry_scores(self, matrix: Array, residuals: Array, observed: Mask) -> Array:
        a, b = self.joint.row, self.joint.col
        result = np.empty((len(residuals), len(a)))
        for rows, inverse, _ in self._by_pattern(matrix, observed):
            pulled = residuals[rows] @ inverse
            if not self.conditional:
                result[rows] = pulled[:, a] * pulled[:, b] - inverse[a, b]
                continue
            # Cell j's conditional residual is pulled_j / K_jj, of variance 1 / K_jj.
            variances = self._variances(inverse)
            errors = pulled * variances
            back = errors @ inverse
            result[rows] = pulled[:, a] * back[:, b] + back[:, a] * pulled[:, b]
            result[rows] -= (errors**2 + variances) @ (inverse[:, a] * inverse[:, b])
        return result * np.where(a == b, 0.5, 1.0)

    @staticmethod
    def _variances(inverse: Array) -> Array:
        own = inverse.diagonal()
        return np.divide(1, own, out=np.zeros(len(own)), where=own > 0)
