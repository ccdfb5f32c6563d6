"""The generalised extreme-value law, as a map to and from the standard Gumbel.

A positive shape is a heavy tail. Everything is smooth through a shape of zero.
"""

from math import factorial
from typing import Any

import numpy as np
from numpy.polynomial.polynomial import polyder, polyval
from scipy.special import exprel, gamma

from compositelik._types import Array
from compositelik.densities.chain import Partials, chain, variable

LOC, SCALE, SHAPE = range(3)
# Below this size of argument, closed forms cancel and series take over.
SMALL = 0.02
LOG_SERIES = np.array([(-1) ** k / (k + 1) for k in range(11)])
EXP_SERIES = np.array([1 / factorial(k + 1) for k in range(9)])


def _log_ratio(s: Array) -> Array:
    """log(1 + s) / s and its first two derivatives."""
    small = np.abs(s) < SMALL
    safe = np.where(small, 1.0, s)
    value, inverse = np.log1p(safe) / safe, 1 / (1 + safe)
    first = (inverse - value) / safe
    terms = np.array([value, first, -(inverse**2 + 2 * first) / safe])
    terms[:, small] = [polyval(s[small], polyder(LOG_SERIES, k)) for k in range(3)]
    return terms


def to_gumbel(
    excess: Array, scale: Array, shape: Array, second: bool = True
) -> tuple[Partials, Partials]:
    """The Gumbel value of a response's ``excess`` over loc, and the log Jacobian.

    Derivatives are in loc, scale and shape. Outside the support they are NaN.
    """
    sigma, xi = variable(scale, SCALE, second), variable(shape, SHAPE, second)
    t, rate = excess / scale, 1 / scale
    bends = {(LOC, SCALE): rate**2, (SCALE, SCALE): 2 * t * rate**2}
    standard = Partials(t, {LOC: -rate, SCALE: -t * rate}, bends if second else None)
    ratio, inverse = _log_ratio(shape * t), 1 / (1 + shape * t)
    u = chain(
        t * ratio[0],
        [standard, xi],
        [inverse, t * t * ratio[1]],
        {
            (0, 0): -shape * inverse**2,
            (0, 1): -t * inverse**2,
            (1, 1): t * t * t * ratio[2],
        },
    )
    jacobian = chain(
        -np.log(scale) - shape * u.value,
        [sigma, xi, u],
        [-rate, -u.value, -shape],
        {(0, 0): rate**2, (1, 2): -1.0},
    )
    return u, jacobian


def from_gumbel(u: Any, loc: Any, scale: Any, shape: Any) -> Array:
    return loc + scale * u * exprel(shape * u)


def level_gradient(u: Any, scale: Array, shape: Array) -> Array:
    """The derivatives of ``from_gumbel`` in loc, scale and shape, on a last axis."""
    s = shape * u
    small = np.abs(s) < SMALL
    slope = (np.exp(s) - exprel(s)) / np.where(small, 1.0, s)
    slope = np.where(small, polyval(s, polyder(EXP_SERIES)), slope)
    return np.stack([np.ones_like(s), u * exprel(s), scale * u * u * slope], axis=-1)


def gumbel_level(period: Any) -> Array:
    """The Gumbel value that one block in ``period`` exceeds."""
    return -np.log(-np.log1p(-1 / period))


def from_l_moments(values: Array) -> tuple[float, float, float]:
    """Loc, scale and a moderate shape, as in Hosking, Wallis and Wood (1985)."""
    ordered, n = np.sort(values), len(values)
    below = (np.arange(n) + 0.5) / n
    spread = ordered @ (2 * below - 1) / n
    skew = (ordered - ordered.mean()) @ (6 * below * (below - 1) + 1) / n / spread
    c = 2 / (3 + skew) - np.log(2) / np.log(3)
    shape = float(np.clip(-7.859 * c - 2.9554 * c * c, -0.45, 0.9)) or 1e-6
    scale = spread * shape / ((2**shape - 1) * gamma(1 - shape))
    return ordered.mean() - scale * (gamma(1 - shape) - 1) / shape, scale, shape
