"""The distribution of a weighted sum of chi-square variables."""

import numpy as np
from scipy.optimize import brentq

from compositelik._types import Array


def upper_tail(weights: Array, df: Array, value: float = 0.0) -> float:
    """P(sum of weights * chi2(df) > value), for a value that is not negative.

    It inverts the moment generating function along a ray from the saddlepoint, so
    small probabilities keep their digits.
    """
    if weights.max() <= 0 or (weights.min() >= 0 and value <= 0):
        return float(weights.max() > 0)
    weights, value = weights / weights.max(), value / weights.max()

    def slope(s: float) -> float:
        return float(df @ (weights / (1 - 2 * weights * s)) - value - 1 / s)

    # Below the mean, the saddlepoint of the lower tail is the one to pass through.
    below = value < df @ weights
    reach = 0.5 / min(weights.min(), -1e-200) if below else 0.5
    end = reach * (1 - 1e-15)
    if slope(end) * end <= 0:
        return float(below)
    size = brentq(lambda t: slope(end * np.exp(t)), -690, 0, xtol=1e-9, maxiter=500)
    saddle = end * np.exp(size)
    width = (2 * df @ (weights / (1 - 2 * weights * saddle)) ** 2 + saddle**-2) ** -0.5
    # Leaning right damps the oscillation; past many poles it would overflow.
    angle = np.pi / 2 if not value and df[weights > 0].sum() > 40 else np.pi / 3
    step = 0.05
    ray = width * np.exp(np.arange(-30, 45, step) + 1j * angle)
    s = saddle + ray
    exponent = -np.log1p(-2 * np.outer(s, weights)) @ df / 2 - s * value
    with np.errstate(under="ignore"):
        total = (np.exp(exponent) * ray / s).imag.sum() * step / np.pi
    return float(np.clip(total + below, 0, 1))
