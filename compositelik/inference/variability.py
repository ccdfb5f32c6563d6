"""Estimators of J, the covariance of the composite score: one for each cov_type."""

import inspect
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from compositelik._linalg import gram_roots
from compositelik._types import Array, Indices, Seed
from compositelik.errors import UnavailableError, check_choice, check_count, listing
from compositelik.inference import hac
from compositelik.inference.optimize import Maximum, maximize
from compositelik.inference.replicate import replicate, replicate_batches
from compositelik.likelihoods.leverage import whitener
from compositelik.likelihoods.objective import (
    DENSE_LIMIT,
    Objective,
    ScoreBlocks,
    as_dense,
    outer_sum,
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


def _root(matrix: Array) -> ScoreBlocks:
    return [gram_roots(matrix[None])[0].T].copy


def _scaled(blocks: ScoreBlocks, factor: float | Array) -> ScoreBlocks:
    return lambda: (block * np.sqrt(factor) for block in blocks())


def _need_units(fit: Maximum) -> int:
    if fit.objective.n_units < 2:
        raise UnavailableError(
            "There is one independent unit, whose score is zero at the estimate. "
            "Give groups, or use a cov_type that does not compare units, "
            "such as 'model'."
        )
    return fit.objective.n_units


def _need_series(fit: Maximum) -> Indices:
    if fit.objective.series_sizes is None:
        raise UnavailableError(
            "This cov_type is for time series; use 'jackknife' or 'cluster'."
        )
    return fit.objective.series_sizes


def _model_df(fit: Maximum) -> float:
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
    blocks = list(_root(totals[-1])())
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
        n, blocks = _need_units(fit), partial(objective.unit_scores, fit.x)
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
    n = _need_units(fit)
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


def innovation(fit: Maximum, *, use_correction: bool = True) -> Variability:
    _need_series(fit)
    objective, k = fit.objective, fit.objective.n_coef
    matrix = objective.innovation_variability(fit.x, fit.basis, use_correction)
    description = "the innovations of the series, which allows heavy tails and ARCH"
    alerts, informative = [], objective.informative_pairs(fit.x)
    # At sparse times only the closest pairs tell of the correlation: too few, maybe,
    # to measure a variance, whatever the length of the series.
    if use_correction and not fit.at_edge and informative < objective.n_obs / 3:
        share = 3 * PRIOR_UNITS / (3 * PRIOR_UNITS + informative)
        if share >= 0.05:
            matrix[k:, k:] += share * (objective.variability(fit.x) - matrix)[k:, k:]
            matrix[k:, k:] *= 1 + 2.4 / informative
            matrix[:k, k:] = matrix[:k, k:] * np.sqrt(1 - share)
            matrix[k:, :k] = matrix[:k, k:].T
            description += f", with a {share:.0%} share of the model's J"
        if informative < FEW_UNITS:
            alerts.append(
                f"Too few observations are close in time: about {informative:.0f} "
                "pair(s) determine the autocorrelation, so the Wald intervals of "
                "ar.L1 and sigma2 are unreliable. Use lr_test, or a longer time_step."
            )
    return Variability(
        _root(matrix),
        _model_df(fit),
        description,
        alerts=alerts,
        recenter=use_correction,
    )


def long_run(
    fit: Maximum,
    *,
    maxlags: int | None = None,
    terms: int | None = None,
    bandwidth: float | None = None,
) -> Variability:
    objective, coords = fit.objective, fit.objective.coords
    if maxlags is not None and (coords is not None or objective.has_window):
        raise ValueError("maxlags is for series; in space, give bandwidth or terms.")
    if bandwidth is not None and terms is not None:
        raise ValueError("Give bandwidth (windows) or terms (cosines), not both.")
    if bandwidth is not None or (objective.has_window and terms is None):
        matrix, df, description = objective.window_variability(fit.x, bandwidth)
        return Variability(_root(matrix), df, description)
    if coords is not None:
        wanted = max(int(np.sqrt(len(coords)) / 2), 2) if terms is None else terms
        waves = hac.spatial_cosines(coords, check_count("terms", wanted))
        used, parts = waves.shape[1], waves.T @ fit.objective.ordered_scores(fit.x)
        description = f"a spatial HAC estimate from the {used} longest cosine waves"
        return Variability(
            [parts * np.sqrt(len(coords) / used)].copy, used, description
        )
    sizes, scores = _need_series(fit), fit.objective.ordered_scores(fit.x)
    if maxlags is not None:
        if terms is not None:
            raise ValueError("Give maxlags (Bartlett) or terms (cosines), not both.")
        lags = check_count("maxlags", maxlags, 0)
        if lags > len(scores) / 2:
            raise ValueError(
                f"maxlags={lags} is more than half of the {len(scores)} observations, "
                "whose scores sum to zero. Use fewer lags."
            )
        df = min(_model_df(fit), round(1.5 * len(scores) / (lags + 1)))
        description = f"a Bartlett HAC estimate with {lags} lags"
        return Variability(_root(hac.bartlett(scores, sizes, lags)), df, description)
    wanted = hac.cosine_terms(len(scores)) if terms is None else terms
    used = min(check_count("terms", wanted), len(scores) - 1)
    description = f"a HAC estimate from {used} equally weighted cosines"
    return Variability(_root(hac.equal_weight_cosine(scores, used)), used, description)


def model_based(fit: Maximum, *, calibrate: bool = False) -> Variability:
    description = "the model's exact J, which assumes its joint distribution"
    blocks = fit.objective.variability_blocks(fit.x)
    plain = Variability(blocks, _model_df(fit), description)
    return _allow_for_plug_in(fit, plain) if calibrate else plain


def _allow_for_plug_in(fit: Maximum, plain: Variability) -> Variability:
    """Widen the coefficients' part of a J that rests on the fitted dependence.

    Fitting the mean makes that dependence too weak, and its error gives each
    coefficient's variance few degrees of freedom, as in Kenward and Roger (1997).
    """
    objective, x, k = fit.objective, fit.x, fit.objective.n_coef
    influence = fit.bread.solve(gram_roots(outer_sum(plain.source, len(x))[None])[0])
    cov = influence @ influence.T
    errors, bias = np.sqrt(cov.diagonal()), objective.bias_given(x, fit.basis, cov.copy)
    calibrated = replace(plain, recenter=True)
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
    return replace(
        calibrated,
        source=[influence.T @ as_dense(fit.derivatives.hessian)].copy,
        description=plain.description + ", widened for the error of its fit",
    )


def _monte_carlo_note(repetitions: float) -> str:
    error = 1 / np.sqrt(2 * repetitions)
    return f"The Monte Carlo error of each standard error is about {error:.1%}."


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
        min(_model_df(fit), round(worth)),
        f"the scores of {n:,} data sets simulated from the fitted model",
        notes=[_monte_carlo_note(worth)],
    )
    return _allow_for_plug_in(fit, plain) if calibrate else plain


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
    df = _need_units(fit) - 1 if units else _model_df(fit)
    refits = replicate(
        partial(_bootstrap_refit, fit, units), n, rng, n_jobs, "Bootstrap"
    )
    estimates = np.array([x for x in refits if x is not None])
    if len(estimates) < max(n / 2, 2):
        raise UnavailableError(
            f"Only {len(estimates)} of {n} bootstrap samples could be fitted. "
            "Use cov_type='jackknife' or 'model'."
        )
    notes = [_monte_carlo_note(len(estimates))]
    if len(estimates) < n:
        notes.append(f"{n - len(estimates)} of {n} bootstrap refits failed.")
    return Variability(
        _from_refits(fit, estimates, 1 / (len(estimates) - 1)),
        df,
        f"{n:,} bootstrap samples of {'whole units' if units else 'the innovations'}",
        objective.deletions(fit.x, fit.basis).blind if units else None,
        notes,
    )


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
