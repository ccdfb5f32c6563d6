"""What an estimate of J is, and what its estimators share."""

from dataclasses import dataclass, field

import numpy as np

from compositelik._linalg import gram_roots
from compositelik._types import Array, Indices
from compositelik.errors import UnavailableError
from compositelik.inference.optimize import Maximum
from compositelik.likelihoods.objective import (
    Objective,
    ScoreBlocks,
)

# Below this many independent units, default intervals are not calibrated.
FEW_UNITS = 10
# The default counts the model's J as this many extra units.
PRIOR_UNITS = 15
# Nobody waits longer than this for something that they did not ask for.
PATIENCE_SECONDS = 1.0


@dataclass
class Variability:
    """An estimate of J: blocks of scores, whose outer products add up to it.

    ``df`` is for the t reference. The columns of ``blind`` are directions in
    which the estimate is not valid. ``recenter`` asks for intervals that allow
    for the bias which fitting the mean gives the other parameters.
    """

    source: ScoreBlocks
    df: float
    description: str
    blind: Array | None = None
    notes: list[str] = field(default_factory=list)
    alerts: list[str] = field(default_factory=list)
    recenter: bool = False


def root_of(matrix: Array) -> ScoreBlocks:
    return [gram_roots(matrix[None])[0].T].copy


def need_units(fit: Maximum) -> int:
    if fit.objective.n_units < 2:
        raise UnavailableError(
            "There is one independent unit, whose score is zero at the estimate. "
            "Use a cov_type that does not compare units, such as 'hac' or 'simulation'."
        )
    return fit.objective.n_units


def need_series(fit: Maximum) -> Indices:
    if fit.objective.series_sizes is None:
        raise UnavailableError(
            "This cov_type, with these options, is for time series; use the default."
        )
    return fit.objective.series_sizes


def model_df(fit: Maximum) -> float:
    objective = fit.objective
    if objective.series_sizes is None and objective.n_units > 1:
        return objective.n_units - 1
    return max(objective.n_obs - len(fit.x) + len(fit.constraints), 1)


def has_many_units(objective: Objective) -> bool:
    """Whether to compare units, rather than rely on the order in time."""
    sizes = objective.series_sizes
    if sizes is None:
        return objective.n_units > 1
    return bool(round(sizes.sum() ** 2 / (sizes @ sizes)) >= FEW_UNITS)


def monte_carlo_note(repetitions: float) -> str:
    error = 1 / np.sqrt(2 * repetitions)
    return f"The Monte Carlo error of each standard error is about {error:.1%}."
