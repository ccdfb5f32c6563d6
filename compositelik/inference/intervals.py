"""Wald intervals on a link scale, and the p-values that invert them."""

from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri, stdtr, stdtrit

from compositelik._types import Array
from compositelik.structures.domains import Closed, Domain


def quantile(alpha: float, df: float) -> float:
    """The two-sided critical value; infinite ``df`` means normal."""
    return float(-ndtri(alpha / 2) if np.isinf(df) else -stdtrit(df, alpha / 2))


def two_sided(statistic: Array, df: float) -> Array:
    size = -np.abs(statistic)
    return 2 * (ndtr(size) if np.isinf(df) else stdtr(df, size))


def wald_interval(
    scale: Domain, estimate: Any, error: Any, bias: Any, critical: float
) -> Array:
    """Lower and upper limits, on the last axis, inside the domain."""
    with np.errstate(all="ignore"):
        reach = np.stack([-critical * error - bias, critical * error - bias], axis=-1)
        point, slope = (
            np.asarray(estimate)[..., None],
            np.asarray(scale.slope(estimate)),
        )
        limits = scale.inverse(scale.link(point) + reach / slope[..., None])
    inside = np.array([scale.lower, scale.upper])
    if not isinstance(scale, Closed):
        inside = np.where(np.isinf(inside), inside, np.nextafter(inside, inside[::-1]))
    return np.where(np.asarray(error)[..., None] == 0, point, np.clip(limits, *inside))


def wald_statistic(
    scale: Domain, estimate: Any, error: Any, bias: Any, null: float = 0.0
) -> Array:
    """The statistic that puts ``null`` on a limit; NaN outside the open domain."""
    if not scale.lower < null < scale.upper:
        return np.full_like(estimate, np.nan)
    with np.errstate(all="ignore"):
        distance = (scale.link(estimate) - scale.link(null)) * scale.slope(estimate)
        return np.where(error > 0, (distance - bias) / error, np.nan)
