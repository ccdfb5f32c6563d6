"""Plots of a max-stable fit against its data."""

from typing import Any

import numpy as np
import pandas as pd

from compositelik.graphics.plots import get_axes, plain_text


def _band(ax: Any, x: Any, curve: pd.DataFrame, label: str, shaded: str | None) -> None:
    (line,) = ax.plot(x, curve["estimate"], label=label)
    style = {"color": line.get_color(), "alpha": 0.2, "linewidth": 0, "label": shaded}
    ax.fill_between(x, curve["lower"], curve["upper"], **style)


def plot_extremal_coefficient(
    results: Any, bins: int = 15, alpha: float = 0.05, *, ax: Any = None
) -> Any:
    """Plot the fitted extremal coefficient over those of the F-madogram.

    Parameters
    ----------
    results : ExtremesResults
    bins : int
        The number of classes of distance, with equally many pairs in each.
    alpha : float
        One minus the coverage of the pointwise band.
    ax : Axes, optional

    Returns
    -------
    Figure
    """
    pairs, classes, ax = results.madogram(), results.madogram(bins), get_axes(ax)
    shown, column = pairs.iloc[:: 1 + len(pairs) // 5000], "extremal_coefficient"
    dots = {"color": "0.75", "markersize": 3, "rasterized": True, "zorder": 0}
    ax.plot(shown["distance"], shown[column], ".", label="Pairs", **dots)
    ax.plot(classes["distance"], classes[column], "ko", label="Binned", zorder=3)
    distance = np.linspace(0, 1, 200) ** 2 * pairs["distance"].max()
    curves = {"Fitted": 0}
    if results.model._process.directed:
        curves = {"Fitted, along x": 0, "Fitted, along y": 90}
    for label, angle in curves.items():
        curve = results.extremal_coefficient(distance, alpha, angle=angle)
        _band(ax, distance, curve, label, None)
    ax.axhline(2, color="0.5", linewidth=0.8, linestyle=":")
    ax.set(xlabel="Distance", ylabel="Extremal coefficient", ylim=(1, 2.25))
    ax.legend(loc="lower right")
    return ax.figure


def plot_return_levels(
    results: Any,
    site: Any,
    alpha: float = 0.05,
    *,
    longest: float = 500,
    ax: Any = None,
) -> Any:
    """Plot one site's return levels, and its record if it was fitted.

    Parameters
    ----------
    results : ExtremesResults
    site : label or DataFrame
        A fitted site, or one row for a new one.
    alpha : float
        One minus the coverage of the pointwise band.
    longest : float
        The longest return period.
    ax : Axes, optional

    Returns
    -------
    Figure
    """
    period = 1 + np.geomspace(0.02, max(longest - 1, 1), 100)
    curve = results.return_level(period, site, alpha)
    if len(curve) != len(period):
        raise ValueError("site must be one site: a label, or a DataFrame of one row.")
    ax, label = get_axes(ax), curve.index[0][0]
    _band(ax, period, curve, "Fitted", f"{100 * (1 - alpha):g}% interval")
    if np.isscalar(site) and results.model.endog is not None:
        record = results.model.endog[:, results.model._stations.index.get_loc(label)]
        record = np.sort(record[~np.isnan(record)])
        # Gringorten's plotting positions
        above = (np.arange(len(record), 0, -1) - 0.44) / (len(record) + 0.12)
        ax.plot(1 / above, record, "k.", label="Observed")
    ax.set(xscale="log", xlabel="Return period", ylabel="Return level")
    ax.xaxis.set_major_formatter("{x:g}")
    ax.set_title(plain_text(label))
    ax.legend(loc="upper left")
    return ax.figure
