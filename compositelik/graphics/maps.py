"""Plots of a fitted field."""

from typing import Any

import numpy as np

from compositelik.errors import UnavailableError, check_choice
from compositelik.graphics.plots import get_axes, plain_text


def plot_variogram(
    results: Any, max_dist: float | None = None, bins: int = 15, *, ax: Any = None
) -> Any:
    """Plot the residuals' semivariance by distance, with the fitted curve.

    Parameters
    ----------
    max_dist, bins
        As for ``variogram``.
    ax : Axes, optional

    Returns
    -------
    Figure
    """
    table, ax = results.variogram(max_dist, bins), get_axes(ax)
    k, structure = len(results.model.exog_names), results.model.cov_struct
    sizes = 10 + 50 * table["pairs"] / table["pairs"].max()
    ax.scatter(table["distance"], table["empirical"], sizes, label="Residuals")
    distance, fitted = table["distance"], table["fitted"]
    if not structure.anisotropy:  # otherwise the curve is an average over directions
        distance, rest = np.linspace(0, distance.max(), 200), results._x[k + 1 :]
        fitted = results._x[k] * (1 - structure.correlation(rest, distance, 0).value)
    ax.plot(distance, fitted, color="black", label="Fitted")
    ax.set(xlabel="Distance", ylabel="Semivariance", xlim=(0, None), ylim=(0, None))
    ax.legend(loc="lower right")
    return ax.figure


def plot_map(
    results: Any,
    exog: Any = None,
    coords: Any = None,
    *,
    which: str = "mean",
    groups: Any = None,
    ax: Any = None,
) -> Any:
    """Map the kriged field, or its standard error, with the observed sites.

    Parameters
    ----------
    exog, coords, groups
        The places to predict, as for ``krige``. By default, a grid over the sites if
        the mean is constant, and otherwise the model's own rows.
    which : {"mean", "se"}
    ax : Axes, optional

    Returns
    -------
    Figure
    """
    check_choice("which", which, ("mean", "se"))
    model, own = results.model, results._new_rows(None, None, None, True)[2]
    if own.shape[1] != 2:
        raise UnavailableError(f"A map needs two coordinates, not {own.shape[1]}.")
    spherical = model._options["metric"] == "great_circle"
    if spherical:  # cut the circle of longitudes where the sites leave most room
        around = np.sort(own[:, 0] % 360)
        west = around[np.diff(around, prepend=around[-1] - 360).argmax()]
        west -= 360 * (west > 180)
        own[:, 0] = (own[:, 0] - west + 1e-9) % 360 + west
    on_grid = exog is None and coords is None and not np.ptp(model.exog, axis=0).any()
    if on_grid:
        axes = np.linspace(own.min(0), own.max(0), 80).T
        coords = np.reshape(np.meshgrid(*axes), (2, -1)).T
    found = results.krige(exog, coords, groups=groups)
    values = np.asarray(found.predicted_mean if which == "mean" else found.se_mean)
    ax, points = get_axes(ax), results._new_rows(exog, coords, groups, True)[2]
    if spherical and not on_grid:
        points = points.copy()
        points[:, 0] = (
            (points[:, 0] - own[:, 0].mean() + 180) % 360 + own[:, 0].mean() - 180
        )
    if on_grid:
        image = ax.pcolormesh(*axes, values.reshape(80, 80), rasterized=True)
    else:
        size = np.clip(60_000 / len(points), 1, 40)
        image = ax.scatter(
            *points.T, size, values, marker="s", linewidths=0, rasterized=True
        )
    if len(own) <= 2000 and (exog is not None or coords is not None):
        ax.plot(*own[~np.isnan(model.endog)].T, "k.", markersize=2)
    label = plain_text(model.endog_names) if which == "mean" else "Standard error"
    ax.figure.colorbar(image, ax=ax, label=label)
    names = [
        plain_text(name.removeprefix("coords ")) for name in model._options["axes"]
    ]
    names = [f"Coordinate {name}" if name.isdigit() else name for name in names]
    aspect = 1 / np.cos(np.radians(own[:, 1].mean())) if spherical else 1
    ax.set(xlabel=names[0], ylabel=names[1], aspect=aspect)
    ax.locator_params("x", nbins=4)
    return ax.figure
