"""Isotropic correlations, as functions of distance over range and of smoothness.

Each returns the correlation K and, by ``order``, its derivatives in t, the log of
the scaled distance, and in the smoothness s: [K], then [K_t, K_s], then
[K_tt, K_ts, K_ss]. Those in s are None unless ``smooth`` asks for them.
"""

from functools import lru_cache
from typing import Any

import numpy as np
from scipy.special import gammaln, kve

from compositelik._types import Array

# The Matérn table covers scaled distances from 1e-11 to 665, with errors near 1e-11.
LOG_DISTANCES = np.linspace(-25, 6.5, 4001)


def powered_exponential(
    scaled: Array, smoothness: float, order: int, smooth: bool
) -> list[Any]:
    power = scaled if smoothness == 1 else scaled**smoothness
    value = np.exp(-power)
    if not order:
        return [value]
    first = -power * value
    log: Any = np.log(np.maximum(scaled, 1e-300)) if smooth else None
    terms = [value, smoothness * first, log * first if smooth else None]
    if order > 1:
        second = first * (1 - power)
        terms.append(smoothness**2 * second)
        if smooth:
            terms += [first + smoothness * log * second, log**2 * second]
    return terms


def _bessel_terms(scaled: Array, nu: float) -> Array:
    """K, K_t and K_tt; the last follows from Bessel's equation."""
    front = np.exp((1 - nu) * np.log(2) - gammaln(nu) + nu * np.log(scaled) - scaled)
    value, first = front * kve(nu, scaled), -front * scaled * kve(nu - 1, scaled)
    return np.array([value, first, 2 * nu * first + scaled**2 * value])


@lru_cache(maxsize=8)
def _matern_table(nu: float, smooth: bool) -> Any:
    """A spline through all terms: Bessel functions cost too much for each pair."""
    from scipy.interpolate import CubicSpline

    scaled, step = np.exp(LOG_DISTANCES), 3e-3 * nu
    value, first, second = _bessel_terms(scaled, nu)
    columns = [value, first, 0 * value, second]
    if smooth:  # SciPy has no derivative of a Bessel function in its order
        near = np.array([_bessel_terms(scaled, nu + k * step) for k in (-2, -1, 1, 2)])
        columns[2], cross, _ = np.tensordot([1, -8, 8, -1], near, 1) / (12 * step)
        bend = [-1, 16, 16, -1] @ near[:, 0] - 30 * value
        columns += [cross, bend / (12 * step**2)]
    return CubicSpline(LOG_DISTANCES, np.array(columns), axis=1)


def matern(scaled: Array, smoothness: float, order: int, smooth: bool) -> list[Any]:
    if smooth or smoothness not in (0.5, 1.5, 2.5):
        log = np.log(np.clip(scaled, *np.exp(LOG_DISTANCES[[0, -1]])))
        terms = _matern_table(float(smoothness), smooth and order > 0)(log)
        terms[:, scaled == 0] = np.eye(len(terms), 1)
        return list(terms)
    if smoothness == 0.5:
        return powered_exponential(scaled, 1.0, order, False)
    decay, square = np.exp(-scaled), scaled**2
    value, first = decay * (1 + scaled), -square * decay
    if smoothness == 2.5:
        value, first = value - first / 3, first * (1 + scaled) / 3
    return [value, first, None, 2 * smoothness * first + square * value]
