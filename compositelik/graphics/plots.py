"""Plots of a fit and of a design's efficiency."""

from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from compositelik._types import Array
from compositelik.errors import UnavailableError, check_level


def _pyplot() -> Any:
    try:
        from matplotlib import pyplot
    except ImportError:
        raise ImportError("Plots need matplotlib: pip install matplotlib") from None
    return pyplot


def get_axes(ax: Any) -> Any:
    return _pyplot().subplots(layout="constrained")[1] if ax is None else ax


def plain_text(label: Any) -> str:
    """Matplotlib would read text between dollar signs as mathematics."""
    return str(label).replace("$", r"\$")


def plot_efficiency(curve: pd.DataFrame | pd.Series, *, ax: Any = None) -> Any:
    """Plot efficiency against a parameter or the size.

    Parameters
    ----------
    curve : DataFrame or Series
        The result of ``efficiency_curve``, or some of its columns.
    ax : Axes, optional

    Returns
    -------
    Figure
    """
    ax, frame = get_axes(ax), pd.DataFrame(curve)
    for name, values in frame.items():
        style = {"color": "black", "linewidth": 2} if name == "overall" else {}
        ax.plot(frame.index, values, label=plain_text(name), **style)
    ax.axhline(1, color="0.7", linewidth=0.8, zorder=0)
    ax.set(xlabel=plain_text(frame.index.name), ylabel="Efficiency against the MLE")
    ax.legend()
    return ax.figure


def plot_sparse_path(path: pd.DataFrame, *, ax: Any = None) -> Any:
    """Plot efficiency against the share of the components that is kept.

    Parameters
    ----------
    path : DataFrame
        The result of ``sparse_path``.
    ax : Axes, optional

    Returns
    -------
    Figure
    """
    ax, ordered = get_axes(ax), path.sort_values("share")
    ax.plot(
        ordered["share"], ordered["efficiency"], "o-", label="Selected and weighted"
    )
    whole = (path["efficiency"] / path["relative"]).iloc[0]
    ax.axhline(whole, color="0.4", linestyle="--", label="All components")
    ax.set(xlabel="Share of the components kept", ylabel="Efficiency against the MLE")
    ax.legend()
    return ax.figure


def plot_profile(
    results: Any, name: str, alpha: float = 0.05, *, ax: Any = None
) -> Any:
    """Plot the adjusted and the raw profile of one parameter.

    Parameters
    ----------
    results : CompositeLikelihoodResults
    name : str
    alpha : float
        The level of the cut-off, below which the adjusted curve is the interval.
    ax : Axes, optional

    Returns
    -------
    Figure
    """
    lower, upper = np.ravel(results.conf_int(alpha, "profile", params=name))
    ends = np.ravel(results.conf_int(alpha / 20, "profile", params=name))
    ends = np.where(
        np.isfinite(ends), ends, np.ravel(results.conf_int(alpha / 20, params=name))
    )
    i = results.model.param_names.index(name)
    reach = 12 * np.asarray(results.bse)[i] * np.array([-1, 1])
    ends = np.clip(ends, *np.asarray(results.params)[i] + reach)
    lower, upper = np.clip([lower, upper], *ends)
    coarse = results.profile(name, np.linspace(ends[0], ends[1], 63)[1:-1])
    # The raw curve is often far narrower, so it needs points of its own.
    centre, factor = (
        coarse["raw"].idxmin(),
        (coarse["adjusted"] / coarse["raw"]).median(),
    )
    near = centre + (coarse.index - centre) * min(np.sqrt(factor), 1.0)
    curve = pd.concat([coarse, results.profile(name, near)]).sort_index()
    df = results.df_resid_inference
    cutoff = (stats.t(df) if results.use_t else stats.norm).isf(alpha / 2) ** 2
    ax = get_axes(ax)
    ax.plot(curve.index, curve["adjusted"], label="Adjusted")
    ax.plot(curve.index, curve["raw"], "--", label="Raw")
    ax.hlines(cutoff, lower, upper, "black", label=f"{100 * (1 - alpha):g}% interval")
    ax.set(
        xlabel=plain_text(name),
        ylabel="Likelihood ratio statistic",
        ylim=(0, 2 * cutoff),
    )
    ax.legend()
    return ax.figure


def _ellipse(centre: Array, cov: Array, radius: float) -> Array:
    angle = np.linspace(0, 2 * np.pi, 200)
    scale = np.sqrt(cov.diagonal())
    turn = np.arccos(np.clip(cov[0, 1] / scale.prod(), -1, 1))
    return centre[:, None] + radius * scale[:, None] * np.cos([angle, angle + turn])


def plot_ellipses(
    results: Any, first: str, second: str, alpha: float = 0.05, *, ax: Any = None
) -> Any:
    """Plot the joint Wald regions of two parameters, for the MCLE and the MLE.

    Parameters
    ----------
    results : CompositeLikelihoodResults
    first, second : str
        The parameters on the two axes.
    alpha : float
        One minus the coverage.
    ax : Axes, optional

    Returns
    -------
    Figure
    """
    mle, v = results.mle, results.df_resid_inference
    normal = stats.chi2.isf(check_level(alpha), 2)
    results.wald_test({first: 0, second: 0})  # raises if the pair has no region
    hotelling = (
        2 * v / (v - 1) * stats.f.isf(alpha, 2, v - 1) if results.use_t else normal
    )
    ax = get_axes(ax)
    for label, fit, names, size, style in [
        ("MCLE", results, results.model.param_names, hotelling, "-"),
        ("MLE", mle, mle.param_names, normal, "--"),
    ]:
        pair = [names.index(first), names.index(second)]
        centre, cov = np.asarray(fit.params)[pair], np.asarray(fit.cov_params())
        (line,) = ax.plot(
            *_ellipse(centre, cov[np.ix_(pair, pair)], size**0.5), style, label=label
        )
        ax.plot(*centre, "o", color=line.get_color())
    ax.set(xlabel=plain_text(first), ylabel=plain_text(second))
    if results.model.endog is not None:  # show only the values that are possible
        for name, limits in [(first, ax.set_xlim), (second, ax.set_ylim)]:
            domain = results.model._objective.domains[
                results.model.param_names.index(name)
            ]
            limits(*np.clip(limits(), domain.lower, domain.upper))
    ax.legend(title=f"{100 * (1 - alpha):g}% regions")
    return ax.figure


def plot_diagnostics(results: Any, *, fig: Any = None) -> Any:
    """Plot standardised residuals, their quantiles, and their dependence.

    For a series the residuals are the innovations, shown with their
    autocorrelations. Otherwise the last panel shows each unit's influence.

    Parameters
    ----------
    results : CompositeLikelihoodResults
    fig : Figure, optional

    Returns
    -------
    Figure
    """
    residuals = np.ravel(results.standardized_resid)
    seen = ~np.isnan(residuals)
    residuals, fitted = residuals[seen], np.ravel(results.fittedvalues)[seen]
    fig = _pyplot().figure(figsize=(9, 7), layout="constrained") if fig is None else fig
    (by_row, by_fit), (quantiles, last) = fig.subplots(2, 2)
    dots = {"marker": ".", "linestyle": "", "alpha": 0.6, "rasterized": True}
    rows = np.flatnonzero(seen) // (len(seen) // len(results.model.endog))
    for ax, x, label in [(by_row, rows, "Row"), (by_fit, fitted, "Fitted mean")]:
        ax.plot(x, residuals, **dots)
        ax.axhline(0, color="0.5", linewidth=0.8)
        ax.set(xlabel=label, ylabel="Standardised residual")
    objective, label = results.model._objective, "Normal quantile"
    expected, ordered = stats.probplot(residuals, fit=False)
    if not objective.orthogonal:  # all but the Gaussian models
        with suppress(UnavailableError):
            rng = np.random.default_rng(0)
            samples = (objective.simulated(results._x, rng) for _ in range(5))
            draws = np.hstack([s.standardized_residuals(results._x) for s in samples])
            expected = np.nanquantile(draws, stats.norm.cdf(expected))
            label = "Quantile under the fitted model"
    quantiles.plot(expected, ordered, **dots)
    quantiles.axline((0, 0), slope=1, color="0.5", linewidth=0.8)
    quantiles.set(xlabel=label, ylabel="Standardised residual")
    in_time = hasattr(objective, "innovation_correlations")
    if not in_time and (objective.n_units < 2 or objective.has_window):
        last.hist(residuals, bins=30)
        last.set(xlabel="Standardised residual", ylabel="Count")
    elif not in_time:
        influence = results.unit_influence()
        last.vlines(np.arange(len(influence)), 0, influence)
        last.set(xlabel="Independent unit", ylabel="Share of the score's variance")
    else:
        correlations, counts = objective.innovation_correlations(results._x, 20)
        lags = np.arange(1, len(counts) + 1)
        last.vlines(lags, 0, correlations)
        band = 1.96 / np.sqrt(counts)
        last.fill_between(lags, -band, band, color="0.85", zorder=0)
        last.set(
            xlabel="Lag", ylabel="Autocorrelation of the innovations", xticks=lags[::2]
        )
    return fig
