"""The Godambe covariance H^-1 J H^-1, formed only as far as it is asked for."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from compositelik._types import Array
from compositelik.errors import UnavailableError
from compositelik.inference.optimize import Maximum
from compositelik.inference.subspace import try_solver
from compositelik.inference.variability import ESTIMATORS
from compositelik.likelihoods.objective import outer_sum


class Sandwich:
    """The covariance of an estimate under one estimator of J."""

    def __init__(self, fit: Maximum, cov_type: str, cov_kwds: dict[str, Any]) -> None:
        self.fit, self.size = fit, len(fit.x)
        self.estimate = ESTIMATORS[cov_type](fit, **cov_kwds)

    @cached_property
    def variability(self) -> Array:
        return outer_sum(self.estimate.source, self.size)

    def _influence(self) -> Iterator[Array]:
        # Solving before squaring keeps the digits that H^-1 J H^-1 would lose.
        return (self.fit.bread.solve(block.T) for block in self.estimate.source())

    @cached_property
    def matrix(self) -> Array:
        return outer_sum(lambda: (each.T for each in self._influence()), self.size)

    def variances(self, transform: Callable[[Array], Array]) -> Array:
        """Variances of linear functions; ``transform`` applies them to columns."""
        total: Any = 0.0
        for influence in map(transform, self._influence()):
            total += np.einsum("ij,ij->i", influence, influence)
        return total

    def covariance_of(self, rows: Any) -> Array:
        """The covariance of a few linear functions, or of many sparse ones."""
        if sparse.issparse(rows):
            return outer_sum(
                lambda: ((rows @ each).T for each in self._influence()), rows.shape[0]
            )
        solved = self.fit.bread.solve(rows.T)
        return outer_sum(
            lambda: (block @ solved for block in self.estimate.source()), len(rows)
        )

    @cached_property
    def penalty(self) -> float:
        """tr(H^-1 J), block by block."""
        blocks = (block.T for block in self.estimate.source())
        return sum(float((self.fit.bread.solve(each) * each).sum()) for each in blocks)


def godambe(sensitivity: Array, variability: Array, basis: Array | None) -> Array:
    """H J^-1 H within the span of ``basis``; zero for a fixed parameter."""
    if basis is not None:
        h, j = (basis.T @ each @ basis for each in (sensitivity, variability))
        back = np.linalg.solve(basis.T @ basis, basis.T)
        return back.T @ godambe(h, j, None) @ back
    solver = try_solver(variability)
    if (
        solver is None
        or (solver.factor.diagonal() ** 2 < 1e-11 * variability.diagonal()).any()
    ):
        raise UnavailableError(
            "J is singular, as it is with no more units than parameters, so the "
            "Godambe information is not finite. cov_params() is still valid."
        )
    return sensitivity @ solver.solve(sensitivity)
