"""The Godambe covariance H^-1 J H^-1, formed only as far as it is asked for."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np

from compositelik._types import Array
from compositelik.errors import UnavailableError
from compositelik.inference.optimize import Maximum
from compositelik.inference.subspace import try_solver
from compositelik.inference.variability import ESTIMATORS
from compositelik.likelihoods.objective import DENSE_LIMIT, check_dense


class Sandwich:
    """The covariance of an estimate under one estimator of J."""

    def __init__(self, fit: Maximum, cov_type: str, cov_kwds: dict[str, Any]) -> None:
        self.fit, self.size = fit, len(fit.x)
        self.estimate = ESTIMATORS[cov_type](fit, **cov_kwds)
        self.streams = self.size > DENSE_LIMIT and callable(self.estimate.source)

    @cached_property
    def variability(self) -> Array:
        return self.estimate.matrix(self.size)

    @cached_property
    def matrix(self) -> Array:
        check_dense(self.size)
        solve = self.fit.bread.solve
        product = solve(solve(self.variability).T)
        return (product + product.T) / 2

    def _blocks(self) -> Iterator[Array]:
        assert callable(self.estimate.source)
        return (block.T for block in self.estimate.source())

    def variances(self, transform: Callable[[Array], Array]) -> Array:
        """Variances of linear functions; ``transform`` applies them to columns."""
        total: Any = 0.0
        for block in self._blocks():
            influence = transform(self.fit.bread.solve(block))
            total += np.einsum("ij,ij->i", influence, influence)
        return total

    def covariance_of(self, rows: Array) -> Array:
        """The covariance of a few linear functions."""
        solved = self.fit.bread.solve(rows.T).T
        parts = (solved @ block for block in self._blocks())
        return sum((part @ part.T for part in parts), np.zeros((len(rows),) * 2))

    @cached_property
    def penalty(self) -> float:
        """tr(H^-1 J), the effective number of parameters."""
        solve = self.fit.bread.solve
        if self.streams:
            return sum(float((solve(each) * each).sum()) for each in self._blocks())
        return float(np.trace(solve(self.variability)))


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
