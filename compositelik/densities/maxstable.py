"""Pair densities of max-stable processes, on standard Gumbel margins u and v.

Each law has a function A with exponent V = A(v - u) exp(-u) + A(u - v) exp(-v).
Writing V = P + Q and R = A'(v - u) exp(-u), the density is (P Q + R) exp(-V). It is
assembled from the logs of the three, so that no tail underflows.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import log_ndtr, ndtr

from compositelik._types import Array
from compositelik.densities import student
from compositelik.densities.chain import Partials, chain

# The variables: u, v - u, the pair's dependence, and the degrees of freedom.
LEVEL, GAP, LINK, DF = range(4)
LOG_ROOT = np.log(2 * np.pi) / 2


class Factors(NamedTuple):
    """The logs of A(gap), A(-gap) and A'(gap)."""

    forward: Partials
    backward: Partials
    slope: Partials


def _log_normal_cdf(x: Partials) -> tuple[Partials, Array]:
    """With the log density."""
    z = x.value
    value = np.log(ndtr(np.maximum(z, -30)))  # much faster than log_ndtr
    if (far := z < -30).any():
        value[far] = log_ndtr(z[far])
    density = -0.5 * z * z - LOG_ROOT
    ratio = np.exp(density - value)
    return chain(value, [x], [ratio], {(0, 0): -ratio * (z + ratio)}), density


def husler_reiss(gap: Partials, link: Partials) -> Factors:
    """A(w) = Phi(a / 2 + w / a), where ``link`` is log a."""
    a = np.exp(link.value)
    scaled = gap.value / a
    up, down = a / 2 + scaled, a / 2 - scaled
    x = chain(up, [gap, link], [1 / a, down], {(0, 1): -1 / a, (1, 1): up})
    other = chain(down, [gap, link], [-1 / a, up], {(0, 1): 1 / a, (1, 1): down})
    forward, density = _log_normal_cdf(x)
    slope = chain(density - link.value, [x, link], [-up, -1.0], {(0, 0): -1.0})
    return Factors(forward, _log_normal_cdf(other)[0], slope)


def _student_side(
    power: Partials, link: Partials, df: Partials
) -> tuple[Partials, list[Any]]:
    """log A at exp(power), and the arguments of ``chain`` for the log t density."""
    g, nu = link.value, df.value
    b = (g * (2 - g)) ** -0.5
    b1, b2 = (g - 1) * b**3, b**3 + 3 * (1 - g) ** 2 * b**5
    rise = np.expm1(power.value)
    top, grown = rise + g, rise + 1
    along = grown * b
    y = chain(
        top * b,
        [power, link],
        [along, b + top * b1],
        {(0, 0): along, (0, 1): grown * b1, (1, 1): 2 * b1 + top * b2},
    )
    square = 1 + y.value * y.value
    log, lean = np.log(square), y.value / square
    constant = student.log_constant(nu)
    density, by_y = constant[0] - (nu / 2 + 1) * log, -(nu + 2) * lean
    by_df = constant[1] - log / 2 if df.first else 0.0
    if nu == 1 and not df.first:
        cdf: Any = student.log_cdf_at_one(y.value), 0.0, 0.0
    else:
        cdf = student.log_cdf(y.value, nu)
    ratio = np.exp(density - cdf[0])
    bends = {(0, 0): ratio * (by_y - ratio), (0, 1): ratio * (by_df - cdf[1])}
    side = chain(cdf[0], [y, df], [ratio, cdf[1]], bends | {(1, 1): cdf[2]})
    curve = (nu + 2) * (2 * lean * lean - 1 / square)
    bends = {(0, 0): curve, (0, 1): -lean, (1, 1): constant[2]}
    return side, [density, [y, df], [by_y, by_df], bends]


def extremal_t(gap: Partials, link: Partials, df: Partials) -> Factors:
    """The extremal-t law, where ``link`` is one minus the correlation."""
    g, nu = link.value, df.value
    k = gap.value / nu
    bends = {(0, 1): -(nu**-2), (1, 1): k * (2 / nu**2)}
    power = chain(k, [gap, df], [1 / nu, k / -nu], bends)
    forward, density = _student_side(power, link, df)
    backward = _student_side(chain(-k, [power], [-1.0]), link, df)[0]
    rest = g * (2 - g)
    slope = chain(
        density[0] + k - np.log(nu * np.sqrt(rest)),
        [chain(*density), power, link, df],
        [1, 1, (g - 1) / rest, -1 / nu],
        {(2, 2): (1 + (1 - g) ** 2) / rest**2, (3, 3): nu**-2},
    )
    return Factors(forward, backward, slope)


def log_density(level: Partials, gap: Partials, factors: Factors) -> Partials:
    forward, backward, slope = factors
    u, v = level.value, level.value + gap.value
    p = chain(forward.value - u, [forward, level], [1, -1.0])
    q = chain(backward.value - v, [backward, level, gap], [1, -1.0, -1.0])
    r = chain(slope.value - u, [slope, level], [1, -1.0])
    odds = chain(p.value + q.value - r.value, [p, q, r], [1, 1, -1.0])
    lesser = np.exp(-np.abs(odds.value))
    total = 1 + lesser
    share = np.exp(np.minimum(odds.value, 0)) / total
    first, second = -np.exp(p.value), -np.exp(q.value)
    return chain(
        r.value + np.maximum(odds.value, 0) + np.log(total) + first + second,
        [r, odds, p, q],
        [1, share, first, second],
        {(1, 1): lesser / (total * total), (2, 2): first, (3, 3): second},
    )


def schlather_known_margins(u: Array, v: Array, link: Array) -> Partials:
    """``log_density`` at df = 1, in a closed form with derivatives in ``link`` only."""
    a, b = np.exp(-u), np.exp(-v)
    g = np.repeat(link, u.shape[1], axis=1)
    product, total, h = a * b, a + b, 2 - g
    root = np.sqrt((a - b) ** 2 + 2 * g * product)
    i = 1 / root
    pull, mean = product * i, total * i
    k = pull * i
    hk, once, twice = h * k, 1 + 2 * i, 2 + 6 * i
    body = 1 + mean + hk * once
    share = k / body
    fall = share * (mean + once + hk * twice)
    bend = share * k * (3 * mean + 2 * twice + hk * (8 + 30 * i))
    pull *= 0.5
    return Partials(
        np.log(0.25 * g * body * product) - 0.5 * (total + root),
        {LINK: 1 / link - fall - pull},
        {(LINK, LINK): bend - fall * fall + pull * k - link**-2},
    )
