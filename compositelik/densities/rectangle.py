"""Log-probabilities of normal intervals and bivariate normal rectangles.

Ordinary cells integrate Plackett's identity, dP/drho = the signed sum of the
density at the corners, from rho = 0. That has a small absolute error, so rare
cells and those near |rho| = 1 are integrated in log space, in ``tails``.
"""

import numpy as np
from scipy.special import ndtr

from compositelik._types import Array
from compositelik.densities.jet import Jet
from compositelik.densities.tails import (
    LOG_ROOT,
    far_hazards,
    legendre,
    log_interval,
    log_rectangle,
)

__all__ = ["interval", "rectangle"]

# Gauss-Legendre nodes that reach rounding error up to each |rho|.
_REACH = np.array([0.3, 0.55, 0.75, 0.87, 0.95, 0.99])
_NODES = (7, 10, 13, 17, 23, 36)
_RARE = 2e-5
_FAR = 30.0
_CHUNK = 2048
_SIDE = np.array([-1.0, 1.0])[:, None]
_CORNER = _SIDE[:, None] * _SIDE


def interval(lower: Array, upper: Array, order: int = 0) -> Jet:
    """Log-probability that a standard normal lies between two limits.

    Parameters
    ----------
    lower, upper : ndarray
        Limits of any shapes that broadcast. They may be infinite.
    order : {0, 1, 2}
        The highest derivative wanted.

    Returns
    -------
    Jet
        Derivatives are in (lower, upper), on the leading axes. An empty interval
        has the value -inf and derivatives of zero.

    Examples
    --------
    >>> interval(np.array([40.0]), np.array([np.inf])).value.round(4)
    array([-804.6084])
    """
    limits = np.array(np.broadcast_arrays(lower, upper), dtype=float)
    shape = limits.shape[1:]
    limits = limits.reshape(2, -1)
    with np.errstate(all="ignore"):
        value = log_interval(limits[0], limits[1], limits[1] - limits[0])
        if order == 0:
            return Jet(value.reshape(shape))
        gradient = _SIDE * np.exp(-0.5 * limits**2 - (LOG_ROOT + value))
        far = np.flatnonzero(value < -500)
        if far.size:
            gradient[:, far] = _SIDE * far_hazards(limits[:, far])
            gradient[:, value == -np.inf] = 0.0
        hessian = None
        if order == 2:
            hessian = -gradient[:, None] * gradient
            limits[np.isinf(limits)] = 0.0
            for i in range(2):
                hessian[i, i] -= limits[i] * gradient[i]
            hessian = hessian.reshape(2, 2, *shape)
    return Jet(value.reshape(shape), gradient.reshape(2, *shape), hessian)


def rectangle(
    lower1: Array,
    upper1: Array,
    lower2: Array,
    upper2: Array,
    rho: Array,
    order: int = 0,
) -> Jet:
    """Log-probability that a standard bivariate normal lies in a rectangle.

    Parameters
    ----------
    lower1, upper1, lower2, upper2 : ndarray
        Limits, each of length m. They may be infinite.
    rho : ndarray
        Correlations, strictly between -1 and 1.
    order : {0, 1, 2}
        The highest derivative wanted.

    Returns
    -------
    Jet
        Derivatives are in the five arguments, in their order, and are zero in an
        infinite limit. An empty rectangle, or one with ``abs(rho) >= 1``, has the
        value -inf and derivatives of zero.

    Examples
    --------
    >>> zero, top = np.zeros(1), np.full(1, np.inf)
    >>> np.exp(rectangle(zero, top, zero, top, np.array([0.5])).value).round(6)
    array([0.333333])
    """
    limits = np.array([[lower1, upper1], [lower2, upper2]], dtype=float)
    m = limits.shape[-1]
    rho = np.broadcast_to(np.asarray(rho, dtype=float), m)
    out = [np.empty((5,) * k + (m,)) for k in range(order + 1)]
    hard = np.empty(m, dtype=bool)
    with np.errstate(all="ignore"):
        for start in range(0, m, _CHUNK):
            at = slice(start, start + _CHUNK)
            hard[at] = _ordinary(limits[..., at], rho[at], [a[..., at] for a in out])
        cells = np.flatnonzero(hard)
        for start in range(0, cells.size, _CHUNK // 4):
            some = cells[start : start + _CHUNK // 4]
            parts = _hard(limits[..., some], rho[some], order)
            for whole, part in zip(out, parts, strict=True):
                whole[..., some] = part
    return Jet(*out)


def _ordinary(limits: Array, rho: Array, out: list[Array]) -> Array:
    """Fill ``out`` by Plackett's identity; return the cells it does not serve."""
    near = np.abs(limits) < _FAR
    corners = near[0][:, None] & near[1]
    x = np.where(near, limits, 0.0)
    margins = ndtr(limits)
    margins = margins[:, 1] - margins[:, 0]
    tier = np.searchsorted(_REACH, np.abs(rho))
    p = margins[0] * margins[1] + _plackett(x, corners, rho, tier)
    np.log(p, out=out[0])
    if len(out) > 1:
        variance = (1 - rho) * (1 + rho)
        scale = np.sqrt(variance)
        # given[v, i, j]: limit j of the other variable, given v at its limit i.
        given = (limits[::-1, None] - rho * x[:, :, None]) / scale
        mass = ndtr(given)
        density = np.exp(-0.5 * x * x - LOG_ROOT) * near / p
        edge = density * (mass[:, :, 1] - mass[:, :, 0])
        corner = np.exp(-0.5 * (given[0] ** 2).clip(max=600.0) - LOG_ROOT)
        corner *= corners * (density[0] / scale)[:, None]
        _derivatives(x, rho, variance, edge, corner, out)
    return ~((p > _RARE) & (margins[0] > 0) & (tier < _REACH.size))


def _plackett(x: Array, corners: Array, rho: Array, tier: Array) -> Array:
    """The probability less its value at rho = 0."""
    total = np.zeros(rho.size)
    counts = np.bincount(tier, minlength=_REACH.size)[: _REACH.size]
    product = (x[0][:, None] * x[1]).reshape(4, -1)
    square = 0.5 * (x[0][:, None] ** 2 + x[1] ** 2).reshape(4, -1)
    sign = (_CORNER * corners).reshape(4, -1)
    # A cell with one corner, as for binary data, needs a quarter of the work.
    if np.count_nonzero(sign, axis=0).max() <= 1:
        product, square = ((a * sign**2).sum(0)[None] for a in (product, square))
        sign = sign.sum(0)[None]
    above = _REACH.size
    while counts[:above].any():
        top = np.flatnonzero(counts[:above])[-1]
        # A few easier cells cost less with the others than in a pass of their own.
        low = 0 if counts[:top].sum() < 300 else top
        at = np.flatnonzero((tier >= low) & (tier <= top))
        above = low
        nodes, weights = legendre(_NODES[top])
        r = rho[at]
        # The correlation runs as 2t / (1 + t^2), which needs no sines.
        end = r / (1 + np.sqrt(1 - r * r))
        t = nodes[:, None] * end
        plus = 1 + t * t
        inverse = (plus / (2 - plus)) ** 2
        weight = weights[:, None] / plus
        t *= 2 / plus
        for c in range(len(sign)):
            term = t * product[c].take(at)
            term -= square[c].take(at)
            term *= inverse
            np.exp(term, out=term)
            total[at] += np.einsum("nm,nm->m", term, weight) * end * sign[c].take(at)
    return total / np.pi


def _hard(limits: Array, rho: Array, order: int) -> list[Array]:
    """Values and derivatives with every ratio taken in log space."""
    width = limits[:, 1] - limits[:, 0]
    valid = (width > 0).all(axis=0) & (np.abs(rho) < 1)
    out = [np.zeros((5,) * k + rho.shape) for k in range(order + 1)]
    value = out[0]
    value[:] = -np.inf
    value[valid] = log_rectangle(limits[..., valid], rho[valid])
    if order:
        finite = np.isfinite(limits)
        x = np.where(finite, limits, 0.0)
        variance = (1 - rho) * (1 + rho)
        scale = np.sqrt(variance)
        given = (limits[::-1, None] - rho * x[:, :, None]) / scale
        density = np.where(finite, -0.5 * x * x - LOG_ROOT - value, -np.inf)
        span = np.broadcast_to(width[::-1, None] / scale, x.shape)
        mass = log_interval(
            given[:, :, 0].ravel(), given[:, :, 1].ravel(), span.ravel()
        )
        edge = np.exp(density + mass.reshape(x.shape))
        corner = np.exp(density[0][:, None] - 0.5 * given[0] ** 2 - LOG_ROOT) / scale
        _derivatives(x, rho, variance, edge, corner, out)
        _mend_small(limits, rho, corner[0, 0], out)
        _mend_remote(limits, rho, out)
        for part in out[1:]:
            part[..., value == -np.inf] = 0.0
    return out


def _derivatives(
    x: Array, rho: Array, variance: Array, edge: Array, corner: Array, out: list[Array]
) -> None:
    """Fill in derivatives from the density on edges and at corners, each over P."""
    gradient = out[1]
    edge = edge * _SIDE
    corner = corner * _CORNER
    gradient[:4] = edge.reshape(4, -1)
    along = np.array([corner[:, 0] + corner[:, 1], corner[0] + corner[1]])
    gradient[4] = along[0, 0] + along[0, 1]
    if len(out) == 2:
        return
    hessian = out[2]
    np.multiply(-gradient[:, None], gradient, out=hessian)
    own = (x * edge + rho * along).reshape(4, -1)
    for i in range(4):
        hessian[i, i] -= own[i]
    hessian[:2, 2:4] += corner
    hessian[2:4, :2] += corner.swapaxes(0, 1)
    first = corner * ((rho * x[1] - x[0][:, None]) / variance)
    slope = (rho * x[0][:, None] - x[1]) / variance
    hessian[:2, 4] += first.sum(1)
    hessian[2:4, 4] += (corner * slope).sum(0)
    hessian[4, :4] = hessian[:4, 4]
    hessian[4, 4] += (first * slope).sum((0, 1)) + rho / variance * gradient[4]


def _mend_small(limits: Array, rho: Array, first: Array, out: list[Array]) -> None:
    """Redo derivatives in rho where the density is nearly equal at all corners.

    From ``first``, at the lower limits, its log rises by a and b along the two
    sides, and by a + b + c to the opposite corner.
    """
    low, width = limits[:, 0], limits[:, 1] - limits[:, 0]
    variance = (1 - rho) * (1 + rho)
    pull = (low - rho * low[::-1]) / variance
    a, b = sides = -width * (pull + width / (2 * variance))
    c = rho * width.prod(0) / variance
    small = np.abs([a, b, c]).max(0) < 0.1
    if not small.any():
        return
    slope = first * (np.expm1(a) * np.expm1(b) + np.exp(a + b) * np.expm1(c))
    if len(out) == 3:
        moved = (2 * rho * sides + width * low[::-1]) / variance
        bend = (np.exp(sides) * moved * np.expm1(sides[::-1] + c)).sum(0)
        bend += np.exp(a + b + c) * (2 * rho * c + width.prod(0)) / variance
        row = out[2][4] + out[1] * (out[1][4] - slope)
        row[4] = first * bend + slope * (rho / variance + pull.prod(0) - slope)
        out[2][4][:, small] = out[2][:, 4][:, small] = row[:, small]
    out[1][4, small] = slope[small]


def _mend_remote(limits: Array, rho: Array, out: list[Array]) -> None:
    """Redo derivatives where the density falls steeply from one corner.

    The exact formulas lose the square of log P in precision. But here P is the
    density at that corner times (1 - exp(-rate * width)) / rate for each side.
    """
    if out[0].min() > -2e4:
        return
    for i, j in np.ndindex(2, 2):
        sign = -_SIDE[[i, j]]
        x, r = sign * limits[[0, 1], [i, j]], sign.prod() * rho
        v = (1 - r) * (1 + r)
        rate = (x - r * x[::-1]) / v
        at = np.flatnonzero((rate.min(0) * np.sqrt(v) > 200) & np.isfinite(x).all(0))
        if not at.size:
            continue
        rate, r, v = rate[:, at], r[at], v[at]
        width = np.minimum(limits[:, 1, at] - limits[:, 0, at], 800 / rate)
        odds = 1 / np.expm1(rate * width)
        spread = odds * (1 + odds)
        turn = (r * rate - rate[::-1]) / v
        # Mirrored so that the corner is at the lower limits.
        gradient, hessian = np.zeros((5, at.size)), np.zeros((5, 5, at.size))
        gradient[[0, 2]], gradient[4] = -rate, rate.prod(0) + r / v
        hessian[4, 4] = (turn * rate[::-1]).sum(0) + (1 + r * r) / v**2
        for k, (own, other) in enumerate([(0, 2), (2, 0)]):
            d_rate, d_width, d_turn = np.zeros((3, 5, at.size))
            d_rate[own], d_rate[other], d_rate[4] = 1 / v, -r / v, turn[k]
            d_width[own], d_width[own + 1] = -1, 1
            d_turn[own], d_turn[other] = 2 * r / v**2, -(1 + r * r) / v**2
            d_turn[4] = (2 * rate[k] + 4 * r * turn[k]) / v
            pull = width[k] * odds[k] - 1 / rate[k]
            gradient += pull * d_rate + rate[k] * odds[k] * d_width
            both = width[k] * d_rate + rate[k] * d_width
            hessian += d_rate[:, None] * (d_rate / rate[k] ** 2 + odds[k] * d_width)
            hessian += odds[k] * d_width[:, None] * d_rate
            hessian -= spread[k] * both[:, None] * both
            hessian[own] -= d_rate
            hessian[4] += pull * d_turn
            hessian[:4, 4] += pull * d_turn[:4]
            hessian[4, own] -= turn[k]
        source = [i, 1 - i, 2 + j, 3 - j, 4]
        flip = np.append(np.repeat(sign, 2), sign.prod())[:, None]
        out[1][:, at] = gradient[source] * flip
        if len(out) == 3:
            out[2][..., at] = hessian[np.ix_(source, source)] * flip * flip[:, None]
