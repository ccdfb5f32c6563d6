"""Plots of a graph and of a regularisation path."""

from typing import Any

import numpy as np
import pandas as pd

from compositelik._types import Array
from compositelik.graphics.plots import get_axes, plain_text

COLOURS = {"positive": "#0072B2", "negative": "#D55E00"}


def _circle(strength: Array) -> Array:
    """Places on a circle, in an order that keeps strongly linked nodes together."""
    order, left = [0], list(range(1, len(strength)))
    while left:
        recency = 0.5 ** np.arange(len(order))[::-1]
        order.append(left.pop(int(np.argmax(strength[left][:, order] @ recency))))
    angles = 2 * np.pi * np.argsort(order) / len(order)
    return np.column_stack([np.sin(angles), np.cos(angles)])


def draw_network(strength: pd.DataFrame, ax: Any) -> Any:
    """Draw the entries of a symmetric matrix that are not zero, as edges."""
    ax, values = get_axes(ax), strength.to_numpy()
    sizes = np.abs(values) / (np.abs(values).max() or 1.0)
    places = _circle(sizes)
    for sign, (label, colour) in zip((1, -1), COLOURS.items(), strict=True):
        for count, (j, k) in enumerate(np.argwhere(np.triu(sign * values > 0))):
            ax.plot(
                *places[[j, k]].T,
                color=colour,
                linewidth=0.5 + 3.5 * sizes[j, k],
                alpha=0.35 + 0.65 * sizes[j, k],
                label=None if count else label,
            )
    ax.scatter(*places.T, s=40, color="white", edgecolor="0.2", zorder=3)
    for name, (x, y) in zip(strength.index, places, strict=True):
        ax.text(
            1.07 * x,
            1.07 * y,
            plain_text(name),
            rotation=np.degrees(np.arctan2(y, x)) + 180 * (x < 0),
            rotation_mode="anchor",
            ha="right" if x < 0 else "left",
            va="center",
            fontsize=min(10, 400 / len(places)),
        )
    ax.set(xlim=(-1.45, 1.45), ylim=(-1.45, 1.45), aspect="equal")
    ax.set_axis_off()
    if values.any():
        ax.legend(loc="upper center", bbox_to_anchor=(0.5, 0), ncols=2, frameon=False)
    return ax.figure


def draw_path(path: pd.DataFrame, chosen: float, ax: Any) -> Any:
    """Draw the criterion against the number of edges, and mark the chosen penalty."""
    ax, best = get_axes(ax), path[path["alpha"] == chosen]
    ax.plot(path["n_edges"], path["bic"], ".-")
    ax.plot(best["n_edges"], best["bic"], "o", label=f"alpha = {chosen:.3g}")
    ax.set(xlabel="Edges", ylabel="CL-BIC of the refit")
    ax.legend()
    return ax.figure
