"""Linear constraints, and solving with H in the directions they leave free."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg
from scipy.linalg.lapack import dpotrf, dpotrs

from compositelik._types import Array
from compositelik.likelihoods.objective import ArrowMatrix, Matrix, as_dense


@dataclass(frozen=True)
class Constraints:
    """``matrix @ x == values``, with linearly independent rows."""

    matrix: Array
    values: Array

    def __len__(self) -> int:
        return len(self.values)

    @classmethod
    def none(cls, n_params: int) -> "Constraints":
        return cls(np.empty((0, n_params)), np.empty(0))

    def __add__(self, other: "Constraints") -> "Constraints":
        return Constraints(
            np.vstack([self.matrix, other.matrix]), np.append(self.values, other.values)
        )

    def holding(self, x: Array, indices: list[int]) -> "Constraints":
        """These constraints, with some parameters held where they are."""
        rows = np.zeros((len(indices), len(x)))
        rows[range(len(indices)), indices] = 1
        return self + Constraints(rows, x[indices])

    def basis(self, curvature: Array) -> Array | None:
        """Columns that span the free directions; None if all are free.

        ``curvature``, the diagonal of H, puts the parameters on one scale. The
        row of a parameter that the constraints fix is exactly zero.
        """
        if not len(self):
            return None
        scale = 1 / np.sqrt(np.where(curvature != 0, np.abs(curvature), 1.0))
        rows = self.matrix * scale
        rows /= np.linalg.norm(rows, axis=1, keepdims=True)
        triangle, order = linalg.qr(rows, mode="r", pivoting=True)
        d, p = rows.shape
        basis = np.zeros((p, p - d))
        basis[order[d:], range(p - d)] = 1
        basis[order[:d]] = -linalg.solve_triangular(triangle[:, :d], triangle[:, d:])
        basis[np.abs(basis) < 1e-14] = 0
        return basis * scale[:, None]


class Solver:
    """The inverse of a positive definite H within the span of ``basis``.

    Raises ``LinAlgError`` if H is not positive definite there.
    """

    def __init__(self, matrix: Matrix, basis: Array | None = None) -> None:
        self.basis, self.arrow = basis, None
        if isinstance(matrix, ArrowMatrix) and basis is None:
            # Eliminate the diagonal part, which leaves a small dense core.
            leaves, pivots = matrix.leaves, matrix.diagonal()[matrix.leaves]
            core = np.setdiff1d(np.arange(matrix.matrix.shape[0]), leaves)
            if not (pivots > 0).all():
                raise np.linalg.LinAlgError
            rows = matrix.matrix[core]
            reduced = rows[:, leaves].multiply(1 / pivots).tocsr()
            dense = (rows[:, core] - reduced @ rows[:, leaves].T).toarray()
            self.arrow = core, reduced, reduced.T.tocsr(), leaves, pivots
        else:
            dense = as_dense(matrix)
            dense = dense if basis is None else basis.T @ dense @ basis
        self.factor, failed = dpotrf(dense) if len(dense) else (dense, 0)
        if failed or not (self.factor.diagonal() ** 2 > 1e-13 * dense.diagonal()).all():
            raise np.linalg.LinAlgError

    def orthonormal(self, rows: Array) -> Array:
        """Rows with the same span, for which ``rows @ inv(H) @ rows.T`` is I."""
        if not len(rows):
            return rows
        for _ in range(2):  # a second pass removes the rounding of nearly equal rows
            gram = rows @ self.solve(rows.T)
            if not (gram.diagonal() > 0).all():
                raise np.linalg.LinAlgError
            gram += np.diag(1e-14 * gram.diagonal())
            rows = np.linalg.solve(np.linalg.cholesky(gram), rows)
        return rows

    def _core_solve(self, right: Array) -> Array:
        return dpotrs(self.factor, right)[0] if right.size else right

    def solve(self, right: Array) -> Array:
        """H^-1 times a vector, or times each column of a matrix."""
        if self.basis is not None:
            return self.basis @ self._core_solve(self.basis.T @ right)
        if self.arrow is None:
            return self._core_solve(right)
        core, reduced, transposed, leaves, pivots = self.arrow
        if not len(core):
            return (right.T / pivots).T
        outer, result = right[leaves], np.empty(right.shape)
        result[core] = inner = self._core_solve(right[core] - reduced @ outer)
        result[leaves] = (outer.T / pivots).T - transposed @ inner
        return result


def try_solver(matrix: Matrix, basis: Array | None = None) -> Solver | None:
    try:
        return Solver(matrix, basis)
    except np.linalg.LinAlgError:
        return None
