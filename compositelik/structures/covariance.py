"""Covariance matrices of q outcomes as functions of their parameters.

Derivatives refer to the distinct entries: the lower triangle, by rows.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from compositelik._types import Array
from compositelik.structures.dependence import powers
from compositelik.structures.domains import (
    POSITIVE,
    REAL,
    Autocorrelation,
    Between,
    Domain,
    IntraclassCorrelation,
)

# Nearer than this to one, the inverse of a matrix has too few digits for a Hessian.
MARGIN = 1e-6


class CovarianceStructure(ABC):
    """A family of covariance matrices for the named outcomes."""

    names: list[str]
    domains: list[Domain]

    def __init__(self, outcomes: Sequence[str]) -> None:
        self.outcomes = list(outcomes)
        self.size = len(outcomes)
        self.row, self.col = np.tril_indices(self.size)
        self.on_diagonal = self.row == self.col

    @abstractmethod
    def entries(self, params: Array) -> Array:
        """The distinct entries of the matrix."""

    @abstractmethod
    def jacobian(self, params: Array) -> Any:
        """Derivatives of the entries (rows) in the parameters; may be sparse."""

    @abstractmethod
    def nearest(self, matrix: Array) -> Array:
        """Parameters whose matrix resembles the one given."""

    @abstractmethod
    def margins(self) -> "CovarianceStructure":
        """The same variances with no dependence."""

    def curvature(self, params: Array, gradient: Array) -> Array | float:
        """Second derivatives of the entries, summed with the given gradient."""
        return 0.0

    def matrix(self, params: Array) -> Array:
        return self.unfold(self.entries(params))

    def unfold(self, entries: Array) -> Array:
        """Symmetric matrices from entries on the last axis."""
        matrix = np.empty((*entries.shape[:-1], self.size, self.size))
        matrix[..., self.row, self.col] = matrix[..., self.col, self.row] = entries
        return matrix

    def fold(self, gradient: Array) -> Array:
        """Gradients in the distinct entries, from gradients in all q * q."""
        both = gradient[..., self.row, self.col] + gradient[..., self.col, self.row]
        return both * np.where(self.on_diagonal, 0.5, 1.0)

    def trace_products(self, params: Array, left: Array, right: Array) -> Array:
        """Sum over a stack of tr(D_r left D_s right), D the matrix's derivatives."""
        jacobian = self.jacobian(params)
        dense = jacobian.toarray() if sparse.issparse(jacobian) else jacobian
        derivatives = self.unfold(dense.T)
        flat = derivatives.reshape(len(derivatives), -1)
        return np.array(
            [flat @ (left @ each @ right).sum(0).ravel() for each in derivatives]
        )


class Unstructured(CovarianceStructure):
    """Every variance and covariance is a parameter."""

    def __init__(self, outcomes: Sequence[str]) -> None:
        super().__init__(outcomes)
        cells = list(zip(self.row.tolist(), self.col.tolist(), strict=True))
        self.names = [
            f"var({outcomes[i]})" if i == j else f"cov({outcomes[i]},{outcomes[j]})"
            for i, j in cells
        ]
        self.domains = [POSITIVE if i == j else REAL for i, j in cells]

    def entries(self, params: Array) -> Array:
        return params

    def jacobian(self, params: Array) -> Any:
        return sparse.eye_array(len(params), format="csr")

    def nearest(self, matrix: Array) -> Array:
        return matrix[self.row, self.col]

    def margins(self) -> CovarianceStructure:
        return Diagonal(self.outcomes)

    def trace_products(self, params: Array, left: Array, right: Array) -> Array:
        q = self.size
        tensor = left.reshape(-1, q * q).T @ right.reshape(-1, q * q)
        half = self.fold(tensor.reshape(q, q, q, q).transpose(0, 2, 1, 3))
        return self.fold(half.transpose(2, 0, 1))


class Diagonal(CovarianceStructure):
    """Separate variances and no dependence."""

    def __init__(self, outcomes: Sequence[str]) -> None:
        super().__init__(outcomes)
        self.names = [f"var({name})" for name in outcomes]
        self.domains = [POSITIVE] * self.size

    def entries(self, params: Array) -> Array:
        return params[self.row] * self.on_diagonal

    def jacobian(self, params: Array) -> Any:
        return sparse.eye_array(len(self.row), format="csr")[:, self.on_diagonal]

    def nearest(self, matrix: Array) -> Array:
        return matrix.diagonal().copy()

    def margins(self) -> CovarianceStructure:
        return self


class Stationary(CovarianceStructure):
    """One variance, and correlations that depend on the distance between columns.

    Used as it is, there is no correlation.
    """

    def __init__(self, outcomes: Sequence[str]) -> None:
        super().__init__(outcomes)
        self.lag = self.row - self.col
        dependence = self.dependence()
        self.names = ["sigma2", *dependence]
        self.domains = [POSITIVE, *dependence.values()]

    def dependence(self) -> dict[str, Domain]:
        """Names and domains of the correlation parameters."""
        return {}

    def correlations(self, params: Array) -> tuple[Array, Array, Array]:
        """Correlation by lag, with its first and unmixed second derivatives."""
        design = self.design()
        return np.eye(1, self.size)[0] + design @ params, design, np.zeros_like(design)

    def design(self) -> Array:
        """Lags by parameters: which parameter is the correlation at which lag."""
        return np.zeros((self.size, 0))

    def entries(self, params: Array) -> Array:
        return params[0] * self.correlations(params[1:])[0][self.lag]

    def jacobian(self, params: Array) -> Any:
        value, first, _ = self.correlations(params[1:])
        return np.column_stack([value, params[0] * first])[self.lag]

    def curvature(self, params: Array, gradient: Array) -> Array:
        _, first, second = self.correlations(params[1:])
        by_lag = np.bincount(self.lag, gradient)
        result = np.diag(np.append(0.0, params[0] * by_lag @ second))
        result[0, 1:] = result[1:, 0] = by_lag @ first
        return result

    def nearest(self, matrix: Array) -> Array:
        scale = np.sqrt(matrix.diagonal())
        correlation = matrix[self.row, self.col] / (scale[self.row] * scale[self.col])
        design = self.design()[self.lag]
        return np.append(np.mean(scale**2), correlation @ design / design.sum(0))

    def margins(self) -> CovarianceStructure:
        return Stationary(self.outcomes)


class Exchangeable(Stationary):
    """One correlation for all pairs."""

    def dependence(self) -> dict[str, Domain]:
        return {"rho": IntraclassCorrelation(pole=-1 / (self.size - 1), margin=MARGIN)}

    def design(self) -> Array:
        return 1 - np.eye(self.size, 1)


class Toeplitz(Stationary):
    """One correlation for each lag."""

    def dependence(self) -> dict[str, Domain]:
        return {f"rho.L{lag}": Between(margin=MARGIN) for lag in range(1, self.size)}

    def design(self) -> Array:
        return np.eye(self.size)[:, 1:]


class Autoregressive(Stationary):
    """Correlation rho ** lag."""

    def dependence(self) -> dict[str, Domain]:
        return {"rho": Autocorrelation(margin=MARGIN)}

    def design(self) -> Array:
        return np.eye(self.size, 1, -1)

    def correlations(self, params: Array) -> tuple[Array, Array, Array]:
        value, first, second = powers(params[0], np.arange(self.size))
        return value, first.T, second[0].T


STRUCTURES: dict[str, type[CovarianceStructure]] = {
    "unstructured": Unstructured,
    "exchangeable": Exchangeable,
    "ar1": Autoregressive,
    "toeplitz": Toeplitz,
}
