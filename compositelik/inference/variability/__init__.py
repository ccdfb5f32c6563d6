"""Estimators of J, the covariance of the composite score: one for each cov_type."""

import inspect
from collections.abc import Callable
from typing import Any

from compositelik.errors import check_choice, listing
from compositelik.inference.variability.estimate import Variability, has_many_units
from compositelik.inference.variability.law import model_based, simulation
from compositelik.inference.variability.ordered import innovation, long_run
from compositelik.inference.variability.units import bootstrap, cluster, jackknife
from compositelik.likelihoods.objective import Objective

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
