"""Normal probabilities in log space, accurate in relative terms however small.

Callers silence NumPy's floating-point warnings: infinite limits pass through.
"""

from functools import cache

import numpy as np
from scipy.special import erfcx, log_ndtr, ndtr

from compositelik._types import Array

LOG_ROOT = 0.5 * np.log(2 * np.pi)
# An integrand is followed until its logarithm has fallen by this much.
_DROP = 34.0


@cache
def legendre(n: int) -> tuple[Array, Array]:
    """Gauss-Legendre nodes and weights on (0, 1)."""
    nodes, weights = np.polynomial.legendre.leggauss(n)
    return (nodes + 1) / 2, weights / 2


def log_interval(lower: Array, upper: Array, width: Array) -> Array:
    """Log P(lower < Z < upper) for 1-D arrays; ``width`` keeps narrow cells exact."""
    # Reflected into the lower tail, where the distribution function is accurate.
    low, high = np.minimum(lower, -upper), np.minimum(upper, -lower)
    top = ndtr(high)
    p = top - ndtr(low)
    value = np.log(p)
    far = np.flatnonzero(high < -30)
    if far.size:
        log_top = log_ndtr(high[far])
        gap = np.fmin(log_ndtr(low[far]) - log_top, 0.0)
        value[far] = log_top + np.log(-np.expm1(gap))
    narrow = np.flatnonzero(~(width * (1 - low) > 0.03))
    if narrow.size:
        w = width[narrow]
        m, v = (low[narrow] + w / 2) ** 2, w * w
        series = v * ((m - 1) / 24 + v * (m * (m - 6) + 3) / 1920)
        value[narrow] = np.log(w) - m / 2 - LOG_ROOT + np.log1p(series)
    value[~(width > 0)] = -np.inf
    return value


def far_hazards(limits: Array) -> Array:
    """The density at both limits over the probability, for intervals in a tail."""
    size = np.abs(limits)
    nearest = size.min(axis=0)
    density = np.exp(-0.5 * (size - nearest) * (size + nearest))
    beyond = np.sqrt(np.pi / 2) * erfcx(size / np.sqrt(2)) * density
    return density / np.abs(beyond[0] - beyond[1])


def log_rectangle(limits: Array, rho: Array) -> Array:
    """Log-probability of rectangles with ``limits[variable, side]``, none empty.

    In independent coordinates (z, x) the cell is z0 < z < z1 with
    max(a, c - kz) < x < min(b, d - kz). The coordinates are chosen so that these
    bounds move slowly. Then x is integrated exactly, and z over panels on which
    the integrand is smooth.
    """
    width = limits[:, 1] - limits[:, 0]
    swap = width[0] > width[1]
    (a, b), second = np.where(swap, limits[::-1], limits)
    narrow, wide = width.min(axis=0), width.max(axis=0)
    second = np.where(rho < 0, -second[::-1], second)
    r = np.abs(rho)
    s = np.sqrt((1 - r) * (1 + r))
    # Directly, z is the first variable; otherwise it is the second's residual.
    direct = (r <= s) | (narrow < s)
    unit = np.where(direct, s, r)
    k = np.where(direct, r, s) / unit
    c, d = second / unit
    z0 = np.where(direct, a, (c - b) / k)
    z1 = np.where(direct, b, (d - a) / k)
    a, b = np.where(direct, -np.inf, a), np.where(direct, np.inf, b)
    kinks = [(c - a) / k, (d - b) / k]

    # The point nearest the origin, and the part of the cell not much further out.
    floor = np.maximum(np.maximum(a, -b), 0.0)
    tried = np.array([0 * k, k * c / (1 + k * k), k * d / (1 + k * k), *kinks])
    tried = np.where(np.isfinite(tried), tried, 0.0).clip(z0, z1)
    depth = np.maximum(floor, np.maximum(c - k * tried, k * tried - d))
    best = (tried**2 + depth**2).argmin(axis=0), np.arange(k.size)
    peak, depth = tried[best], depth[best]
    square = peak**2 + depth**2 + 2 * _DROP
    reach = np.sqrt(square - floor**2)
    left = np.max([z0, -reach, -_end(c, -k, square), -_end(-d, k, square)], axis=0)
    right = np.min([z1, reach, _end(c, k, square), _end(-d, -k, square)], axis=0)

    # Where the cell comes to a point, its far side matters within a thin layer.
    layer = np.where(direct, np.inf, _DROP / (k * depth))
    cuts = np.array([left, right, peak, *kinks, z0 + layer, z1 - layer])
    cuts = np.sort(np.fmin(np.fmax(cuts, left), right), axis=0)
    lengths = np.diff(cuts, axis=0)
    panel, at = np.nonzero(lengths > 0)
    nodes, weights = legendre(22)
    start, length = cuts[panel, at], lengths[panel, at]
    step = nodes[:, None] * length
    z = start + step
    shift = k[at] * z
    pinch = k[at] * np.minimum(start - z0[at] + step, z1[at] - start - step)
    span = np.where(direct[at], wide[at] / unit[at], np.minimum(narrow[at], pinch))
    lower, upper = np.maximum(a[at], c[at] - shift), np.minimum(b[at], d[at] - shift)
    terms = log_interval(lower.ravel(), upper.ravel(), span.ravel()).reshape(z.shape)
    terms += np.log(length) - 0.5 * z * z
    top = np.full(k.size, -np.finfo(float).max)
    np.maximum.at(top, at, terms.max(axis=0))
    total = np.bincount(at, weights @ np.exp(terms - top[at]), k.size)
    # So far out that rounding closes the window, the nearest point is all there is.
    return np.where(total > 0, top + np.log(total) - LOG_ROOT, _DROP - square / 2)


def _end(c: Array, k: Array, square: Array) -> Array:
    """The largest z with z^2 + max(c - kz, 0)^2 <= square."""
    radius, norm = np.sqrt(square), 1 + k * k
    root = (c * k + np.sqrt(np.maximum(square * norm - c * c, 0.0))) / norm
    return np.where(c > k * radius, root, radius)
