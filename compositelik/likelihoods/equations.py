"""An estimating equation whose rows are scores of differently weighted likelihoods."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from compositelik._types import Array, Indices
from compositelik.errors import UnavailableError
from compositelik.likelihoods.objective import (
    Deletions,
    Derivatives,
    Objective,
    ScoreBlocks,
    as_dense,
)
from compositelik.structures.domains import Domain

NO_LIKELIHOOD = (
    "These weights are negative or differ by parameter, so the estimate solves an "
    "equation and maximises no likelihood. Wald and score tests still hold."
)
# What concerns the data and their joint law, and so does not depend on the weights.
FROM_PILOT = [
    *("domains", "n_coef", "n_units", "n_obs", "mass", "series_sizes"),
    *("check_identified", "is_admissible", "bias", "remarks"),
    *("full", "joint_seconds", "law", "nearest_joint", "noise", "marginal_variance"),
    "standardized_residuals",
    "full_seconds",
]


class WeightedEquations(Objective):
    """Parameter i takes its score from ``parts[source[i]]``; the value is NaN.

    The equations g are multiplied by B inv(E(-dg/dx)), with B the pilot's fixed H. That
    keeps their root and their sandwich, and makes the expected Hessian the symmetric
    -B. It is used for the observed one too, which cancelling weights make noisy.
    """

    orthogonal = True

    def __init__(
        self, pilot: Objective, x: Array, parts: list[Objective], source: Indices
    ) -> None:
        self.pilot, self.parts, self.source, self._start = pilot, parts, source, x
        for name in FROM_PILOT:
            setattr(self, name, getattr(pilot, name))
        self.metric = as_dense(pilot.sensitivity(x))

    def __getattr__(self, name: str) -> Any:
        # A family's own results read its data and structure from the objective.
        if name.startswith("_") or name == "pilot":
            raise AttributeError(name)
        return getattr(self.pilot, name)

    def _mix(self, by_part: list[Array]) -> Array:
        """Take each parameter's entry, on the last axis, from its own part."""
        return np.choose(self.source, by_part) if len(by_part) > 1 else by_part[0]

    def _multiplier(self, x: Array) -> Array:
        """What turns rows of equations into rows of scores."""
        scale = np.sqrt(self.metric.diagonal())
        slopes = self._mix([as_dense(part.sensitivity(x)) for part in self.parts])
        slopes = slopes / np.outer(scale, scale)
        return np.linalg.solve(slopes, self.metric / scale[:, None]) / scale[:, None]

    def interval_scale(self, x: Array, i: int, error: float) -> Domain:
        return self.parts[self.source[i]].interval_scale(x, i, error)

    def start(self) -> Array:
        return self._start.copy()

    def derivatives(self, x: Array) -> Derivatives | None:
        if not self.is_admissible(x):
            return None
        equations = self._mix([part.score(x) for part in self.parts])
        return Derivatives(np.nan, equations @ self._multiplier(x), -self.metric)

    def search_slopes(self, x: Array) -> Array:
        found: list[Any] = [part.derivatives(x) for part in self.parts]
        return (self._mix([as_dense(f.hessian) for f in found]) @ self._multiplier(x)).T

    def contributions(self, x: Array) -> Array:
        raise UnavailableError(NO_LIKELIHOOD)

    def sensitivity(self, x: Array) -> Array:
        return self.metric

    def scores(self, x: Array) -> Iterator[Array]:
        multiplier = self._multiplier(x)
        for blocks in zip(*(part.scores(x) for part in self.parts), strict=True):
            yield self._mix(list(blocks)) @ multiplier

    def deletions(self, x: Array, basis: Array | None) -> Deletions:
        return self.pilot.deletions(x, basis)._replace(
            scores=super().deletions(x, basis).scores
        )

    def variability_blocks(self, x: Array) -> ScoreBlocks:
        multiplier = self._multiplier(x)
        blocks = self.pilot.mixed_variability(x, self.parts, self.source)
        return lambda: (block @ multiplier for block in blocks())

    def _on(self, change: Any) -> "WeightedEquations":
        parts = [change(part) for part in self.parts]
        return WeightedEquations(change(self.pilot), self._start, parts, self.source)

    def repeated(self, counts: Indices) -> Objective:
        return self._on(lambda each: each.repeated(counts))

    def with_noise(self, x: Array, noise: Array) -> Objective:
        return self._on(lambda each: each.with_noise(x, noise))
