"""Estimators of J from the order of the data in time or in space."""

import numpy as np

from compositelik.errors import check_count
from compositelik.inference import hac
from compositelik.inference.optimize import Maximum
from compositelik.inference.variability.estimate import (
    FEW_UNITS,
    PRIOR_UNITS,
    Variability,
    model_df,
    need_series,
    root_of,
)


def innovation(fit: Maximum, *, use_correction: bool = True) -> Variability:
    need_series(fit)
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
        root_of(matrix),
        model_df(fit),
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
        return Variability(root_of(matrix), df, description)
    if coords is not None:
        wanted = max(int(np.sqrt(len(coords)) / 2), 2) if terms is None else terms
        waves = hac.spatial_cosines(coords, check_count("terms", wanted))
        used, parts = waves.shape[1], waves.T @ fit.objective.ordered_scores(fit.x)
        description = f"a spatial HAC estimate from the {used} longest cosine waves"
        return Variability(
            [parts * np.sqrt(len(coords) / used)].copy, used, description
        )
    sizes, scores = need_series(fit), fit.objective.ordered_scores(fit.x)
    if maxlags is not None:
        if terms is not None:
            raise ValueError("Give maxlags (Bartlett) or terms (cosines), not both.")
        lags = check_count("maxlags", maxlags, 0)
        if lags > len(scores) / 2:
            raise ValueError(
                f"maxlags={lags} is more than half of the {len(scores)} observations, "
                "whose scores sum to zero. Use fewer lags."
            )
        df = min(model_df(fit), round(1.5 * len(scores) / (lags + 1)))
        description = f"a Bartlett HAC estimate with {lags} lags"
        return Variability(root_of(hac.bartlett(scores, sizes, lags)), df, description)
    wanted = hac.cosine_terms(len(scores)) if terms is None else terms
    used = min(check_count("terms", wanted), len(scores) - 1)
    description = f"a HAC estimate from {used} equally weighted cosines"
    return Variability(
        root_of(hac.equal_weight_cosine(scores, used)), used, description
    )
