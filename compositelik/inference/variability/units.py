"""Estimators of J that compare or resample independent units."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from compositelik._types import Array, Indices, Seed
from compositelik.errors import UnavailableError, check_count
from compositelik.inference.optimize import Maximum, maximize
from compositelik.inference.replicate import replicate
from compositelik.inference.variability.estimate import (
    PATIENCE_SECONDS,
    PRIOR_UNITS,
    Variability,
    has_many_units,
    model_df,
    monte_carlo_note,
    need_units,
    root_of,
)
from compositelik.likelihoods.leverage import whitener
from compositelik.likelihoods.objective import (
    DENSE_LIMIT,
    Objective,
    ScoreBlocks,
    as_dense,
    outer_sum,
)


def _scaled(blocks: ScoreBlocks, factor: float | Array) -> ScoreBlocks:
    return lambda: (block * np.sqrt(factor) for block in blocks())


def _multiway(fit: Maximum, enlarged: bool, corrected: bool) -> Variability:
    """What the cells give, and what each grouping adds to that, if anything."""
    *ways, cells = fit.objective.crossed_scores(fit.x, fit.basis, enlarged)
    counts, totals = [], []
    for way in (*ways, cells):
        counts.append(n := sum(map(len, way.scores())))
        factor = (n - 1) / n if enlarged else n / (n - 1) if corrected else 1.0
        totals.append(factor * outer_sum(way.scores, len(fit.x)))
    whole = np.sum(totals, axis=0)
    frame = whitener(whole, fit.basis)
    blocks = list(root_of(totals[-1])())
    for total in totals[:-1]:
        values, vectors = np.linalg.eigh(frame.T @ (total - totals[-1]) @ frame)
        blocks.append((whole @ frame @ vectors * np.sqrt(values.clip(0))).T)
    levels = " by ".join(f"{n:,}" for n in counts[:-1])
    kind = "one-step jackknife" if enlarged else "cluster estimate"
    return Variability(
        blocks.copy,
        min(counts) - 1,
        f"a multiway {kind} over {levels} crossed levels",
        np.hstack([way.blind for way in ways]),
    )


def cluster(
    fit: Maximum, *, use_correction: bool = True, groups: Indices | None = None
) -> Variability:
    objective, blind = fit.objective, None
    blocks: ScoreBlocks
    if groups is None and objective.is_crossed:
        return _multiway(fit, False, use_correction)
    if groups is None:
        n, blocks = need_units(fit), partial(objective.unit_scores, fit.x)
        blind = objective.deletions(fit.x, fit.basis).blind
    else:
        n = int(groups.max()) + 1
        sums = np.zeros((n, len(fit.x)))
        np.add.at(sums, groups, np.vstack(list(objective.scores(fit.x))))
        blocks = [sums].copy
    description = f"the empirical covariance of the scores of {n:,} clusters"
    if use_correction:
        blocks, description = (
            _scaled(blocks, n / (n - 1)),
            description + ", times n/(n-1)",
        )
    return Variability(blocks, n - 1, description, blind)


def jackknife(fit: Maximum, *, calibrate: bool = False) -> Variability:
    if fit.objective.is_crossed:
        return replace(_multiway(fit, True, True), recenter=calibrate)
    n = need_units(fit)
    scores, blind, worth = fit.objective.deletions(fit.x, fit.basis)
    description = f"a one-step jackknife over {n:,} independent units"
    plain = Variability(_scaled(scores, (n - 1) / n), n - 1, description, blind)
    if calibrate:
        return _calibrated(fit, plain, *worth)
    # One step is within a few percent of a refit only from some 200 units on.
    cheap = n <= 200 and n * fit.objective.n_obs * len(fit.x) <= 2e7
    cheap &= fit.objective.joint_seconds() <= 5 * PATIENCE_SECONDS
    if cheap and len(fit.x) <= 100 and not blind.size and not fit.at_edge:
        try:
            refits = [
                _refit(fit, fit.objective.repeated(c)) for c in 1 - np.eye(n, dtype=int)
            ]
        except UnavailableError:
            return plain
        if all(each is not None for each in refits):
            source = _from_refits(fit, np.array(refits), (n - 1) / n)
            return Variability(source, n - 1, f"a jackknife over {n} independent units")
    return plain


def _calibrated(
    fit: Maximum, plain: Variability, for_coef: float, for_rest: float
) -> Variability:
    """Small-sample corrections to an empirical J. All vanish as units are added.

    Unequal units give J fewer degrees of freedom than t(n - 1) assumes, so the
    coefficients' part grows by what that adds to the squared 95% quantile. The
    other part rests on fourth moments: it is noisy, and smallest just when the
    estimate is too low. So it takes a share of the model's J, scaled up first if
    the data have heavier tails than the model.
    """
    objective, p, n = fit.objective, len(fit.x), fit.objective.n_units
    rest = np.arange(p) >= objective.n_coef
    widen = 1 + 2.4 * max(1 / for_coef - 1 / n, 0)
    share = PRIOR_UNITS / (PRIOR_UNITS + for_rest)
    try:
        point, patience = objective.nearest_joint(fit.x), 8 * share * PATIENCE_SECONDS
        model = objective.prior_variability(point, patience) if share >= 0.05 else None
        share *= model is not None
        own = np.where(rest, 1 - share, widen)
    except UnavailableError:
        model, own = None, np.full(p, widen)

    def borrowed(observed: Array, expected: Array) -> Array:
        used = rest & (expected > 0)
        tails = np.mean(observed[used] / expected[used]) if used.any() else 1.0
        return rest * share * max(float(tails), n / (n - 1))

    def scaled(blocks: ScoreBlocks, factors: Array) -> ScoreBlocks:
        if objective.orthogonal or p > DENSE_LIMIT or not np.ptp(factors):
            return _scaled(blocks, factors)
        turn = fit.influence_scaler(np.sqrt(factors))
        return lambda: (block @ turn for block in blocks())

    source = scaled(plain.source, own)
    description = plain.description + ", calibrated for their number"
    if model is not None:
        parts = [plain.source, model]
        if p <= DENSE_LIMIT:  # with so few units they are small enough to keep
            parts = [list(part()).copy for part in parts]
        sizes: list[Any] = [
            sum((fit.bread.solve(block.T) ** 2).sum(1) for block in part())
            for part in parts
        ]
        source = partial(
            _chained, [scaled(parts[0], own), scaled(parts[1], borrowed(*sizes))]
        )
        description += (
            f" with a {share:.0%} share of the model's J for variances and correlations"
        )
    return replace(plain, source=source, description=description, recenter=True)


def _chained(parts: Iterable[ScoreBlocks]) -> Iterator[Array]:
    for part in parts:
        yield from part()


def _refit(fit: Maximum, sample: Objective) -> Array | None:
    try:
        start = None if sample.start_is_exact and not fit.constraints else fit.x
        found = maximize(sample, fit.constraints, start, tol=1e-8)
        found.bread  # noqa: B018 - fails where the sample leaves a parameter free
    except UnavailableError:
        return None
    return found.x if found.converged else None


def _from_refits(fit: Maximum, estimates: Any, factor: float) -> ScoreBlocks:
    """The J whose sandwich is ``factor`` times the estimates' sum of squares."""
    spread = (estimates - np.mean(estimates, axis=0)) * np.sqrt(factor)
    return [spread @ as_dense(fit.derivatives.hessian)].copy


def _bootstrap_refit(
    fit: Maximum, units: bool, rng: np.random.Generator
) -> Array | None:
    objective, n = fit.objective, fit.objective.n_units
    if units:
        counts = np.bincount(rng.integers(n, size=n), minlength=n)
        return _refit(fit, objective.repeated(counts))
    return _refit(fit, objective.resampled_innovations(fit.x, rng))


def bootstrap(
    fit: Maximum, *, repetitions: int = 500, rng: Seed = 0, n_jobs: int | None = None
) -> Variability:
    n, objective = check_count("repetitions", repetitions, 2), fit.objective
    if objective.is_crossed:
        raise UnavailableError("Crossed groups cannot be resampled one by one.")
    units = has_many_units(objective) or objective.series_sizes is None
    df = need_units(fit) - 1 if units else model_df(fit)
    refits = replicate(
        partial(_bootstrap_refit, fit, units), n, rng, n_jobs, "Bootstrap"
    )
    estimates = np.array([x for x in refits if x is not None])
    if len(estimates) < max(n / 2, 2):
        raise UnavailableError(
            f"Only {len(estimates)} of {n} bootstrap samples could be fitted. "
            "Use cov_type='jackknife' or 'model'."
        )
    notes = [monte_carlo_note(len(estimates))]
    if len(estimates) < n:
        notes.append(f"{n - len(estimates)} of {n} bootstrap refits failed.")
    return Variability(
        _from_refits(fit, estimates, 1 / (len(estimates) - 1)),
        df,
        f"{n:,} bootstrap samples of {'whole units' if units else 'the innovations'}",
        objective.deletions(fit.x, fit.basis).blind if units else None,
        notes,
    )
