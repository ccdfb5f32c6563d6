"""The law whose density is proportional to (1 + y^2) ** -(df / 2 + 1).

It is that of a t variable on df + 1 degrees of freedom, over the root of df + 1.
"""

from functools import lru_cache

import numpy as np
from scipy.special import betaln, hyp2f1, polygamma, stdtr

from compositelik._types import Array

# The table is even in the arcsinh of the t variable.
REACH, STEP = 8.0, 0.004


@lru_cache(maxsize=8)
def log_constant(df: float) -> tuple[float, float, float]:
    """The log of the density at zero, and two derivatives in df."""
    a = (df + 1) / 2
    first, second = (polygamma(k, a + 0.5) - polygamma(k, a) for k in (0, 1))
    return -betaln(a, 0.5), float(first) / 2, float(second) / 4


def _log_cdf(y: Array, df: float) -> Array:
    far, a = np.abs(y) > 30, (df + 1) / 2
    tail = np.log(stdtr(df + 1, -np.sqrt(df + 1) * np.minimum(np.abs(y), 30)))
    z = 1 / (1 + y[far] ** 2)  # out here the probability itself may underflow
    series = hyp2f1(a, 0.5, a + 1, z) / (2 * a)
    tail[far] = a * np.log(z) + np.log(series) - betaln(a, 0.5)
    return np.where(y < 0, tail, np.log1p(-np.exp(tail)))


def _direct(y: Array, df: float) -> Array:
    """SciPy has no derivative in the degrees of freedom, so these are differences."""
    step = 3e-3 * (df + 1)
    near = np.array([_log_cdf(y, df + k * step) for k in range(-2, 3)])
    first = np.array([1, -8, 0, 8, -1]) @ near / (12 * step)
    second = np.array([-1, 16, -30, 16, -1]) @ near / (12 * step**2)
    return np.array([near[2], first, second])


@lru_cache(maxsize=4)
def _table(df: float) -> Array:
    """For each of the three terms, the cubic through the four nodes about a cell."""
    nodes = STEP * np.arange(-1, round(2 * REACH / STEP) + 3) - REACH
    values = _direct(np.sinh(nodes) / np.sqrt(df + 1), df)
    windows = np.lib.stride_tricks.sliding_window_view(values, 4, axis=1)
    cubics = windows @ np.linalg.inv(np.vander(np.arange(-1.0, 3))).T
    return np.ascontiguousarray(cubics.transpose(0, 2, 1))


def log_cdf(y: Array, df: float) -> list[Array]:
    """The log of the distribution function, and two derivatives in df."""
    place = np.arcsinh(np.sqrt(df + 1) * y)
    outside = ~(np.abs(place) < REACH)
    place[outside] = 0
    place = (place + REACH) / STEP
    cell = place.astype(np.intp)
    place -= cell
    terms = []
    for cubic in _table(df):
        terms.append(total := cubic[0].take(cell))
        for coefficients in cubic[1:]:
            total *= place
            total += coefficients.take(cell)
    if outside.any():
        for term, exact in zip(terms, _direct(y[outside], df), strict=True):
            term[outside] = exact
    return terms


def log_cdf_at_one(y: Array) -> Array:
    """The closed form at df = 1."""
    root = np.sqrt(1 + y * y)
    tail = 0.5 / (root * (root + np.abs(y)))
    return np.log(np.where(y < 0, tail, 1 - tail))
