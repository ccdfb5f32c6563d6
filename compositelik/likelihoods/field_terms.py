"""The Gaussian components of a field: conditionals on neighbours, and joint blocks.

x holds the coefficients, sigma2 and the structure's parameters. ``data`` holds the
design, k by n, with the response as a last row.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import aslinearoperator

from compositelik._linalg import back_substitute, chunks, forward_substitute
from compositelik._types import Array, Indices
from compositelik.structures.field import (
    Field,
    below_diagonal,
    regress_last,
    sparse_rows,
    stacks,
    unfold,
)


class Part(NamedTuple):
    """Some components' weighted values and scores, and their summed curvature."""

    owner: Indices
    values: Array
    scores: Any = None
    hessian: Any = None
    expected: Any = None
    by_site: Any = (
        None  # the owners and the scores again, where a site has its own part
    )


def _times(matrices: Array, vectors: Array) -> Array:
    return np.einsum("ijc,jc->ic", matrices, vectors)


def _dot(left: Array, right: Array) -> Array:
    return np.einsum("...ic,ic->...c", left, right)


def _summed(left: Array, right: Array, weight: Array) -> Array:
    """The weighted inner products of two stacks, over all their other axes."""
    return (left * weight).reshape(len(left), -1) @ right.reshape(len(right), -1).T


@dataclass(frozen=True)
class Conditionals:
    """The density of the last site of each column of ``members``, given the others.

    Its residual e, a linear function of the data, is normal with variance sigma2 d.
    """

    members: Indices
    weight: Array

    def _slopes(self, gradient: Array, weights: Array, root: Array) -> tuple[Any, ...]:
        """The derivatives of the matrix, of d, of the weights, and those whitened."""
        size = len(weights)
        matrices = [unfold(each, size, 0.0) for each in gradient]
        pushed = np.array([_times(each, weights) for each in matrices])
        whitened = forward_substitute(root, pushed[:, :-1])
        moved = np.zeros(pushed.shape)
        moved[:, :-1] = -back_substitute(root, whitened)
        return matrices, _dot(pushed, weights), moved, whitened

    def parts(self, field: Field, data: Array, x: Array, order: int) -> Iterator[Part]:
        k, size = len(data) - 1, len(self.members)
        sigma2, rest, residuals = x[k], slice(k + 1, None), data[-1] - x[:k] @ data[:-1]
        for part in stacks(self.members):
            members, weight = self.members[:, part].astype(np.intp), self.weight[part]
            jet = field.among(x[rest], members, order)
            weights, d, root = regress_last(jet.value, size)
            local, variance = residuals[members], sigma2 * d
            e = _dot(local, weights)
            ratio = e * e / variance
            values = -0.5 * weight * (np.log(2 * np.pi * variance) + ratio)
            if not order:
                yield Part(members[-1], values)
                continue
            matrices, d_slopes, moved, whitened = self._slopes(
                jet.gradient, weights, root
            )
            exog = data[:-1].take(members, axis=1)
            # The gradients of e and of log(variance), and the value's in those two.
            of_e, of_log = np.zeros((2, len(x), len(e)))
            of_e[:k], of_e[rest] = -_dot(exog, weights), _dot(moved, local)
            of_log[k], of_log[rest] = 1 / sigma2, d_slopes / d
            precision = weight / variance
            in_e, in_log = -precision * e, 0.5 * weight * (ratio - 1)

            cross = _summed(of_e, of_log, -in_e)
            squares = _summed(of_e, of_e, precision)
            hessian = cross + cross.T - squares
            hessian -= _summed(of_log, of_log, 0.5 * weight * ratio + in_log)
            expected = _summed(of_log, of_log, 0.5 * weight)
            expected[:k, :k] += squares[:k, :k]

            # What the second derivatives of e and of the variance add.
            overlap = _summed(whitened, whitened, weight / d)
            expected[rest, rest] += overlap
            mixed = np.zeros((k + 1, len(moved)))
            mixed[:k] = -_summed(exog, moved, in_e) if k else 0.0
            mixed[k] = of_log[rest] @ in_log / sigma2
            hessian[: k + 1, rest] += mixed
            hessian[rest, : k + 1] += mixed.T
            solved = np.zeros(local.shape)
            solved[:-1] = in_e * back_substitute(
                root, forward_substitute(root, local[:-1])
            )
            pushed = np.array([_times(each, solved) for each in matrices])
            turned = pushed.reshape(len(moved), -1) @ moved.reshape(len(moved), -1).T
            hessian[rest, rest] -= (
                turned + turned.T + 2 * _summed(whitened, whitened, in_log / d)
            )
            row, column = below_diagonal(size)
            half = weights * (in_log / d) - solved
            entries = half[row] * weights[column] + half[column] * weights[row]
            hessian[rest, rest] += np.tensordot(jet.hessian, entries, 2)
            scores = in_e * of_e + in_log * of_log
            yield Part(
                members[-1], values, scores, hessian, expected, (members[-1], scores)
            )

    def forms(self, field: Field, params: Array) -> list[Any]:
        """The sum of the components' inverse correlations, then its derivatives."""
        (size, rows), n = self.members.shape, len(field.sites)
        plain, partners = np.empty((size, rows)), np.empty((len(params), size, rows))
        for part in stacks(self.members):
            jet = field.among(params, self.members[:, part], 1)
            weights, d, root = regress_last(jet.value, size)
            _, d_slopes, moved, _ = self._slopes(jet.gradient, weights, root)
            scale = np.sqrt(np.abs(self.weight[part]) / d)
            plain[:, part] = weights * scale
            partners[..., part] = (
                moved - weights * (d_slopes / (2 * d))[:, None]
            ) * scale
        # Rows far outnumber sites with pairs; otherwise the products would fill in.
        wrap = aslinearoperator if rows <= n else lambda matrix: matrix
        signed = wrap(sparse_rows(plain * np.sign(self.weight), self.members, n))
        halves = (
            signed.T @ wrap(sparse_rows(each, self.members, n))
            for each in (plain, *partners)
        )
        forms = [aslinearoperator(each) for each in halves]
        return [forms[0], *(each + each.T for each in forms[1:])]

    def products(self, marks: Array) -> float:
        padded = np.append(marks, 0)
        given = padded[self.members[:-1]].sum(0) if len(self.members) > 1 else 1.0
        return float(self.weight @ (marks[self.members[-1]] * given))


@dataclass(frozen=True)
class Blocks:
    """The joint density of the sites in each row of ``members``."""

    members: Indices

    def _inverses(
        self, field: Field, params: Array, order: int
    ) -> Iterator[tuple[Any, ...]]:
        size = self.members.shape[1]
        for part in chunks(len(self.members), size**2, 200_000):
            members = self.members[part]
            jet = field.among(params, members.T, order)
            stacked = [
                (jet.value, 1.0),
                *((each, 0.0) for each in (jet.gradient if order else ())),
            ]
            matrix, *slopes = (
                np.moveaxis(unfold(e, size, d), -1, 0).copy() for e, d in stacked
            )
            pivots = np.linalg.cholesky(matrix).diagonal(axis1=1, axis2=2)
            if pivots.min() < 1e-7:
                raise np.linalg.LinAlgError
            log_det = 2 * np.log(pivots).sum(1)
            yield members, jet, np.linalg.inv(matrix), log_det, np.array(slopes)

    def parts(self, field: Field, data: Array, x: Array, order: int) -> Iterator[Part]:
        k, size = len(data) - 1, self.members.shape[1]
        sigma2, rest, residuals = x[k], slice(k + 1, None), data[-1] - x[:k] @ data[:-1]
        for members, jet, inverse, log_det, slopes in self._inverses(
            field, x[rest], order
        ):
            solved = (inverse @ residuals[members][..., None])[..., 0] / sigma2
            form = np.vecdot(solved, residuals[members])
            values = -0.5 * (size * np.log(2 * np.pi * sigma2) + log_det + form)
            if not order:
                yield Part(members[:, 0], values)
                continue
            # Each parameter moves the residuals by minus these, once they are solved.
            pushed = (slopes @ solved[..., None])[..., 0] * sigma2
            moves = np.concatenate(
                [data[:-1, members], [residuals[members] / sigma2], pushed]
            )
            own, turned = moves * solved, inverse @ slopes
            diagonals = np.einsum("abii->abi", turned)
            own[k] = (own[k] - 1 / sigma2) / 2
            own[rest] = (own[rest] - diagonals) / 2
            scores, traces = own.sum(2), diagonals.sum(2)
            weighted = (inverse @ moves.transpose(1, 2, 0)).transpose(2, 0, 1)
            squares = _summed(moves, weighted, np.array(1 / sigma2))
            expected = np.zeros(squares.shape)
            expected[k, k:] = np.append(members.size / sigma2, traces.sum(1)) / (
                2 * sigma2
            )
            expected[k:, k] = expected[k, k:]
            expected[rest, rest] = np.einsum("abij,cbji->ac", turned, turned) / 2
            hessian = expected - squares
            expected[:k, :k] = squares[:k, :k]
            hessian[k, rest] = hessian[rest, k] = (
                hessian[k, rest] + scores[rest].sum(1) / sigma2
            )
            row, column = below_diagonal(size)
            entries = (
                sigma2 * solved[:, row] * solved[:, column] - inverse[:, row, column]
            )
            hessian[rest, rest] += np.tensordot(jet.hessian, entries.T, 2)
            by_site = members.ravel(), own.reshape(len(x), -1)
            yield Part(members[:, 0], values, scores, hessian, expected, by_site)

    def forms(self, field: Field, params: Array) -> list[Any]:
        """The sum of the components' inverse correlations, then its derivatives."""
        n, pieces = len(field.sites), []
        for members, _, inverse, _, slopes in self._inverses(field, params, 1):
            row, column = np.broadcast_arrays(members[:, :, None], members[:, None])
            place = row.ravel().astype(np.int32), column.ravel().astype(np.int32)
            stack = inverse, *(-inverse @ slopes @ inverse)
            pieces.append([sparse.coo_array((m.ravel(), place), (n, n)) for m in stack])
        return [aslinearoperator(_added(each)) for each in zip(*pieces, strict=True)]

    def products(self, marks: Array) -> float:
        return float((marks[self.members].sum(1) ** 2).sum())


def _added(matrices: tuple[Any, ...]) -> Any:
    values, rows, columns = (
        np.concatenate([getattr(each, name) for each in matrices])
        for name in ("data", "row", "col")
    )
    return sparse.csr_array((values, (rows, columns)), matrices[0].shape)
