"""Estimators of J that trust the model's joint distribution."""

from dataclasses import replace
from functools import partial

import numpy as np

from compositelik._linalg import gram_roots
from compositelik._types import Seed
from compositelik.errors import check_count
from compositelik.inference.optimize import Maximum
from compositelik.inference.replicate import replicate_batches
from compositelik.inference.subspace import try_solver
from compositelik.inference.variability.estimate import (
    Variability,
    model_df,
    monte_carlo_note,
)
from compositelik.likelihoods.objective import (
    as_dense,
    outer_sum,
)


def model_based(fit: Maximum, *, calibrate: bool = False) -> Variability:
    description = "the model's joint distribution, exactly"
    blocks = fit.objective.variability_blocks(fit.x)
    plain = Variability(blocks, model_df(fit), description)
    return _allow_for_plug_in(fit, plain) if calibrate else plain


def _allow_for_plug_in(fit: Maximum, plain: Variability) -> Variability:
    """Widen the coefficients' part of a J that rests on the fitted dependence.

    Fitting the mean makes that dependence too weak, and its error gives each
    coefficient's variance few degrees of freedom, as in Kenward and Roger (1997).
    """
    objective, x, k = fit.objective, fit.x, fit.objective.n_coef
    # Beside the model's J, an observed H that is nearly singular would only add noise.
    expected = objective.exact_moments and try_solver(
        objective.sensitivity(x), fit.basis
    )
    influence = (expected or fit.bread).solve(
        gram_roots(outer_sum(plain.source, len(x))[None])[0]
    )
    cov = influence @ influence.T
    errors, bias = np.sqrt(cov.diagonal()), objective.bias_given(x, fit.basis, cov.copy)
    hessian = as_dense(fit.derivatives.hessian)
    calibrated = replace(plain, source=[influence.T @ hessian].copy, recenter=True)
    if not (np.abs(bias) > 0.03 * errors)[k:].any():
        return calibrated
    here = objective.mean_variances(x, x)
    slopes = np.zeros((len(here), len(x)))
    for i in k + np.flatnonzero(errors[k:]):
        domain, moved = objective.domains[i], x.copy()
        step = min(errors[i] / domain.slope(x[i]), 1.0) / 4
        for sign in (-1, 1):  # whichever side has room
            moved[i] = domain.inverse(domain.link(x[i]) + sign * step)
            if abs(moved[i] - x[i]) > 0 and objective.is_admissible(moved):
                change = np.log(objective.mean_variances(x, moved) / here)
                slopes[:, i] = change / (moved[i] - x[i])
                break
    spread = np.einsum("ij,jk,ik->i", slopes, cov, slopes)
    shortfall = -slopes @ np.clip(bias, -1.5 * errors, 1.5 * errors)
    influence[: len(here)] *= np.sqrt(
        (1 + shortfall.clip(0, 3)) * (1 + 1.2 * spread.clip(0, 3))
    )[:, None]
    if objective.series_sizes is not None and not objective.exact_moments:
        # In a latent series, the bias that is removed is itself about as uncertain.
        rest = np.arange(len(here), len(x))
        rest = rest[errors[rest] > 0]
        doubt = (bias[rest] / errors[rest]) ** 2
        influence[rest] *= np.sqrt(1 + doubt.clip(max=0.25))[:, None]
    return replace(
        calibrated,
        source=[influence.T @ hessian].copy,
        description=plain.description + ", widened for the error of its fit",
    )


def simulation(
    fit: Maximum,
    *,
    repetitions: int | None = None,
    rng: Seed = 0,
    n_jobs: int | None = None,
    calibrate: bool = False,
) -> Variability:
    objective = fit.objective
    wanted = objective.repetitions if repetitions is None else repetitions
    n = check_count("repetitions", wanted, 2)
    objective.law(fit.x)
    task = partial(objective.simulated_scores, fit.x)
    batches = replicate_batches(
        task, n, objective.batch, rng, n_jobs, "Simulating scores"
    )
    scores, worth = np.vstack(batches), float(n)
    if objective.condenses_scores:
        # Each draw tells far more than one score would; the batches show how much.
        whole = batches[: n // objective.batch]
        parts = np.array([(fit.bread.solve(b.T) ** 2).sum(1) for b in whole])
        if len(whole) > 1 and parts.any():
            used = parts[:, parts.mean(0) > 0]
            noise = (used.var(0, ddof=1) / used.mean(0) ** 2).max() / len(whole)
            worth = max(2 / max(noise, 1e-6), n)
    plain = Variability(
        [scores / np.sqrt(n)].copy,
        min(model_df(fit), round(worth)),
        f"the scores of {n:,} data sets simulated from the fitted model",
        notes=[monte_carlo_note(worth)],
    )
    return _allow_for_plug_in(fit, plain) if calibrate else plain
