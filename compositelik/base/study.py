"""Studies of a design: by simulation, and by exact efficiency."""

import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from compositelik._types import Array, Seed
from compositelik.base.constraints import positions, read_params
from compositelik.errors import UnavailableError, check_count, check_level
from compositelik.inference.replicate import replicate


def _one_sample(
    model: Any,
    truth: Array,
    alpha: float,
    mle: bool,
    options: dict[str, Any],
    rng: np.random.Generator,
) -> Array:
    """Estimates, errors, whether the intervals cover, and the MLE; NaN on failure."""
    found = np.full((4, len(truth)), np.nan)
    with warnings.catch_warnings(action="ignore"), suppress(ValueError):
        results = model._simulated(truth, rng).fit(**options)._results
        if results.converged:
            lower, upper = results.conf_int(alpha).T
            found[:3] = results.params, results.bse, (lower <= truth) & (truth <= upper)
            if mle:
                fitted = dict(
                    zip(
                        results._mle["param_names"], results._mle["params"], strict=True
                    )
                )
                found[3] = [fitted[name] for name in model.param_names]
    return found


def simulation_study(
    model: Any,
    params: Any,
    repetitions: int = 1000,
    *,
    alpha: float = 0.05,
    mle: bool = True,
    rng: Seed = None,
    n_jobs: int | None = None,
    **fit_kwds: Any,
) -> pd.DataFrame:
    """Draw from a model on its own design, refit, and measure the estimator.

    Parameters
    ----------
    model : CompositeLikelihoodModel
    params : array_like or dict
        The true parameters.
    repetitions : int
    alpha : float
        One minus the intervals' nominal coverage.
    mle : bool
        Whether to fit the full likelihood too.
    rng : int or Generator, optional
        One seed gives the same numbers for any ``n_jobs``.
    n_jobs : int, optional
        The number of joblib workers.
    **fit_kwds
        For ``fit``, such as ``cov_type`` or ``constraints``.

    Returns
    -------
    DataFrame
        For each parameter: ``truth``, ``bias``, ``variance``, ``mean_se``,
        ``coverage``, and the count of ``failed`` fits, which are left out. With
        ``mle``: ``mle_bias``, ``mle_variance``, ``efficiency`` (the MLE's variance
        over the MCLE's, where both exist) and ``mle_failed``. A withheld interval
        counts as a miss. ``attrs["estimates"]`` holds the estimates as lists.
    """
    truth, n = (
        read_params(params, model.param_names),
        check_count("repetitions", repetitions, 2),
    )
    # Let a wrong option or parameter raise here, rather than count as failures.
    with warnings.catch_warnings(action="ignore"):
        model._simulated(truth, np.random.default_rng(0)).fit(**fit_kwds)
    task = partial(_one_sample, model, truth, check_level(alpha), mle, fit_kwds)
    runs = np.array(replicate(task, n, rng, n_jobs, "Simulation study"))
    runs = runs[~np.isnan(runs[:, 0, 0])]
    estimates, errors, covered, full = (
        pd.DataFrame(runs[:, j], columns=model.param_names) for j in range(4)
    )
    columns = {
        "truth": truth,
        "bias": estimates.mean() - truth,
        "variance": estimates.var(),
    }
    columns |= {
        "mean_se": errors.mean(),
        "coverage": covered.mean(),
        "failed": n - len(runs),
    }
    if mle:
        full = full.dropna()
        columns |= {"mle_bias": full.mean() - truth, "mle_variance": full.var()}
        columns["efficiency"] = full.var() / estimates.loc[full.index].var()
        columns["mle_failed"] = n - len(full)
    frame = pd.DataFrame(columns, model.param_names)
    frame.attrs["estimates"] = estimates.to_dict("list")
    return frame


def efficiency_curve(
    model: Any | Callable[[Any], Any],
    params: Any,
    values: Sequence[Any],
    *,
    over: str | None = None,
    fixed: Sequence[str] = (),
) -> pd.DataFrame:
    """The exact asymptotic efficiency, as a parameter or the design varies.

    Parameters
    ----------
    model : CompositeLikelihoodModel or callable
        A model; or a function from each of ``values``, such as a size, to a model.
    params : array_like or dict
        The true parameters.
    values : sequence
    over : str, optional
        For a model, the parameter that takes ``values``; for a function, their name.
    fixed : sequence of str
        Parameters that count as known.

    Returns
    -------
    DataFrame
        ``overall`` and each parameter's efficiency, one row for each value; NaN
        where no joint distribution exists.
    """
    rows = []
    for value in values:
        if callable(model):
            design, point = model(value), params
        else:
            design, point = model, read_params(params, model.param_names)
            point[positions([over], model.param_names, "over")] = value
        try:
            found = design.efficiency(point, fixed)
            rows.append({"overall": found.overall, **found.by_param})
        except UnavailableError:
            rows.append({"overall": np.nan})
    return pd.DataFrame(rows, pd.Index(values, name=over or "size"))
