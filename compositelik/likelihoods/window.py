"""The spatial window estimate of J (Heagerty and Lumley 2000)."""

import numpy as np

from compositelik._linalg import sum_by
from compositelik._types import Array
from compositelik.errors import check_memory

# Sites are rounded to cells, so many of which make a window's side.
CELLS = 8


def window_estimate(
    coords: Array, scores: Array, bandwidth: float | None
) -> tuple[Array, float, str]:
    """J from the scores' sums in all overlapping windows, with its df and its name."""
    from scipy.ndimage import uniform_filter

    extent = np.ptp(coords, axis=0)
    coords, extent = (coords - coords.min(0))[:, extent > 0], extent[extent > 0]
    if bandwidth is None:
        # About sqrt(n) / 4 windows fill the region; more would cut off the dependence.
        count, sides = max(np.sqrt(len(coords)) / 4, 4), np.sort(extent)[::-1]
        volumes = np.cumprod(sides) / count
        bandwidth = float((volumes ** (1 / np.arange(1, len(sides) + 1))).max())
    elif not 0 < bandwidth < extent.max():
        raise ValueError(
            f"bandwidth={bandwidth!r} must lie between 0 and the extent of the sites, "
            f"{extent.max():.4g}."
        )
    cell = (coords * (CELLS / bandwidth) + 1e-6).astype(np.intp) + CELLS
    shape = cell.max(0) + CELLS + 1
    size = np.prod(shape, dtype=float) * (scores.shape[1] + 1)
    check_memory(2 * size, "Windows this small", "Use a larger bandwidth.")
    columns = np.vstack([scores.T, np.ones(len(scores))])
    grid = sum_by(np.ravel_multi_index(cell.T, shape), columns, shape.prod())
    box, volume = [CELLS] * len(shape) + [1], CELLS ** len(shape)
    means = uniform_filter(grid.reshape(*shape, -1), box, mode="constant")
    products = volume * (flat := means.reshape(len(grid), -1)).T @ flat
    # The scores sum to zero, which takes the average weight of a pair from J.
    average = products[-1, -1] / len(scores) ** 2
    spread = (2 / 3) ** np.count_nonzero(extent > bandwidth)
    df = max(round((1 - average) / (average * spread)), 1)
    description = f"a spatial HAC estimate from windows of side {bandwidth:.4g}"
    return products[:-1, :-1] / (1 - average), df, description
