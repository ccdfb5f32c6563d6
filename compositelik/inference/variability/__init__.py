"""Estimators of J, the covariance of the composite score: one for each cov_type."""

import inspect
from collections.abc import Callable
from typing import Any

from compositelik._linalg import gram_roots as gram_roots
from compositelik._types import Array as Array
from compositelik._types import Indices as Indices
from compositelik._types import Seed as Seed
from compositelik.errors import UnavailableError as UnavailableError
from compositelik.errors import check_choice, listing
from compositelik.errors import check_count as check_count
from compositelik.inference import hac as hac
from compositelik.inference.optimize import Maximum as Maximum
from compositelik.inference.optimize import maximize as maximize
from compositelik.inference.replicate import replicate as replicate
from compositelik.inference.replicate import replicate_batches as replicate_batches
from compositelik.inference.variability.estimate import (
    Variability,
    has_many_units,
)
from compositelik.inference.variability.estimate import model_df as model_df
from compositelik.inference.variability.estimate import (
    monte_carlo_note as monte_carlo_note,
)
from compositelik.inference.variability.estimate import need_series as need_series
from compositelik.inference.variability.estimate import need_units as need_units
from compositelik.inference.variability.estimate import root_of as root_of
from compositelik.inference.variability.law import model_based, simulation
from compositelik.inference.variability.ordered import innovation, long_run
from compositelik.inference.variability.units import bootstrap, cluster, jackknife
from compositelik.likelihoods.leverage import whitener as whitener
from compositelik.likelihoods.objective import DENSE_LIMIT as DENSE_LIMIT
from compositelik.likelihoods.objective import Objective
from compositelik.likelihoods.objective import ScoreBlocks as ScoreBlocks
from compositelik.likelihoods.objective import as_dense as as_dense
from compositelik.likelihoods.objective import outer_sum as outer_sum

ESTIMATORS: dict[str, Callable[..., Variability]] = {
    "cluster": cluster,
    "jackknife": jackknife,
    "hac": long_run,
    "innovation": innovation,
    "model": model_based,
    "simulation": simulation,
    "bootstrap": bootstrap,
}
OPTIONS = {
    name: list(inspect.signature(estimator).parameters)[1:]
    for name, estimator in ESTIMATORS.items()
}


def resolve(
    objective: Objective, cov_type: str | None, cov_kwds: dict[str, Any] | None
) -> tuple[str, dict[str, Any]]:
    """Check a choice of estimator, or make the one that suits the design."""
    options = dict(cov_kwds or {})
    if cov_type is None:
        if has_many_units(objective) or objective.is_crossed:
            cov_type, options = "jackknife", {"calibrate": True, **options}
        else:
            cov_type = objective.lone_cov_type
            if objective.lone_is_calibrated:
                options = {"calibrate": True, **options}
    lowered = cov_type.lower() if isinstance(cov_type, str) else cov_type
    name = check_choice(
        "cov_type", lowered if lowered in OPTIONS else cov_type, OPTIONS
    )
    if unknown := [key for key in options if key not in OPTIONS[name]]:
        raise ValueError(
            f"cov_kwds has {listing(unknown)}, but cov_type={name!r} takes "
            f"{listing(OPTIONS[name]) or 'no options'}."
        )
    return name, options
