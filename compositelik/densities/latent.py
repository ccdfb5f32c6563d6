"""The density of two GLM responses that share a bivariate normal effect.

Most pairs are summed by Mehler's expansion, which needs only one integral per
observation. Where that converges slowly or cancels, one effect is integrated
given the other. Either way the result is a table of derivatives in the two
linear predictors, and Price's theorem turns these into derivatives in the
variance and correlation, which hold on the boundary too.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import gammaln

from compositelik._types import Array, Indices, Mask
from compositelik.densities.glm import Response
from compositelik.densities.jet import Jet
from compositelik.densities.quadrature import (
    Curve,
    Window,
    factors,
    mode,
    ratios,
    window,
)

__all__ = ["latent_pairs"]


class _Effort(NamedTuple):
    """How hard to work. Depths are minus the logarithm of a relative error."""

    depth: float  # of a direct integral
    table: float  # of the Hermite coefficients
    loss: float  # how much of that a pair may use up
    series: float  # of the truncated expansion
    block: int  # terms between checks of convergence
    terms: int


_FINE = _Effort(25.0, 33.0, 12.0, 23.0, 12, 240)
_ROUGH = _Effort(9.0, 16.0, 10.0, 6.0, 6, 96)
# Hermite polynomial k is divided by this to the power k, to stay in range.
_SHRINK = 8.0
_PAIRS = 2048
_NODES = 2**15
# Orders (a, b) of the derivatives in a table, for each order of the result.
_ORDERS = [
    [(a, b) for a in range(top + 1) for b in range(top + 1 - a)] for top in (0, 2, 4)
]


class _Counts(NamedTuple):
    """Observations, as functions of an effect added to their linear predictor."""

    response: Response
    y: Array
    trials: Array
    eta: Array

    def take(self, at: Indices | slice) -> "_Counts":
        return _Counts(self.response, self.y[at], self.trials[at], self.eta[at])

    def spread(self, rule: Window) -> "_Counts":
        return _Counts(self.response, *map(rule.spread, self[1:]))

    def logs(self, effect: Array, order: int) -> list[Array]:
        return self.response.log_density(self.y, self.trials, self.eta + effect, order)

    def peak(self) -> Array:
        return self.response.peak(self.y, self.trials) - self.eta

    def curve(self, scale: Array | float) -> Curve:
        def at(z: Array) -> tuple[Array, Array, Array]:
            value, slope, second = self.logs(scale * z, 2)
            return value, scale * slope, -(scale**2) * second

        return at


def latent_pairs(
    response: Response,
    y: Array,
    trials: Array,
    eta: Array,
    first: Indices,
    second: Indices,
    sigma2: float,
    rho: Array,
    order: int = 0,
    rough: bool = False,
) -> Jet:
    """Log-density of pairs of responses with correlated normal effects.

    Parameters
    ----------
    response : Response
        The law of a response given ``eta`` plus its effect.
    y, trials, eta : ndarray
        One value for each observation. ``trials == 0`` carries no information, so
        a pair with such a member gives the other's margin.
    first, second : ndarray of int
        The members of m pairs. Work on an observation is shared by all its pairs
        in one call.
    sigma2 : float
        The variance of an effect, zero or more.
    rho : ndarray
        The correlation of each pair's effects, from -1 to 1 inclusive.
    order : {0, 1, 2}
        The highest derivative wanted.
    rough : bool
        Settle for about 1% in the gradient, in much less time.

    Returns
    -------
    Jet
        Derivatives are in (first eta, second eta, sigma2, rho), and one-sided on
        the boundary.

    Examples
    --------
    >>> from compositelik.densities.glm import RESPONSES
    >>> ones, first, second = np.ones(2), np.array([0]), np.array([1])
    >>> jet = latent_pairs(
    ...     RESPONSES["probit"], ones, ones, 0 * ones, first, second, 1.0, ones[:1]
    ... )
    >>> np.exp(jet.value).round(6)
    array([0.333333])
    """
    m = len(first)
    rho = np.broadcast_to(np.asarray(rho, dtype=float), m)
    out = [np.empty((4,) * k + (m,)) for k in range(order + 1)]
    if not m:
        return Jet(*out)
    used = np.zeros(len(y), dtype=bool)
    used[first] = used[second] = True
    rows = np.flatnonzero(used)
    # A variance this small is zero to rounding, and needs no case of its own.
    sigma = max(float(np.sqrt(sigma2)), 1e-30)
    if rows.size * (30 + 20 * min(sigma, 20)) > 16 * _NODES:
        halves = [
            latent_pairs(
                response, y, trials, eta, first[at], second[at], sigma2, rho[at],
                order, rough,
            )[: order + 1]
            for at in (slice(m // 2), slice(m // 2, m))
        ]  # fmt: skip
        return Jet(*(np.concatenate(p, axis=-1) for p in zip(*halves, strict=True)))
    place = np.empty(len(y), dtype=np.intp)
    place[rows] = np.arange(rows.size)
    i, j = place[first], place[second]
    data = _Counts(
        response, *(np.asarray(a)[rows].astype(float) for a in (y, trials, eta))
    )
    effort = _ROUGH if rough else _FINE
    with np.errstate(all="ignore"):
        table, served = _series(data, i, j, sigma, rho, order, effort)
        lean, swap = np.zeros(m), np.zeros(m, dtype=bool)
        if not served.all():
            # The sharper member goes outside, or its derivatives would cancel.
            bend = -data.logs(data.peak(), 2)[2]
            swap = ~served & (bend[j] > bend[i])
            i, j = np.where(swap, j, i), np.where(swap, i, j)
            line = np.abs(rho) == 1
            for group in (
                np.flatnonzero(~served & line),
                np.flatnonzero(~served & ~line),
            ):
                for start in range(0, group.size, _PAIRS):
                    at = group[start : start + _PAIRS]
                    one, two = data.take(i[at]), data.take(j[at])
                    table[:, at], lean[at] = _nested(
                        one, two, sigma, rho[at], order, effort
                    )
        constant = response.constant(data.y, data.trials)
        out[0] = table[0] + constant[i] + constant[j]
        for start in range(0, m if order else 0, _PAIRS):
            some = slice(start, start + _PAIRS)
            _price(
                table[:, some],
                sigma2,
                rho[some],
                lean[some],
                [a[..., some] for a in out[1:]],
            )
    back = np.flatnonzero(swap)
    for k in range(1, order + 1):
        for axis in range(k):
            view = out[k].swapaxes(0, axis)
            view[:2, ..., back] = view[1::-1, ..., back]
    return Jet(*out)


def _price(
    table: Array, sigma2: float, rho: Array, lean: Array, out: list[Array]
) -> None:
    """Fill in the gradient and Hessian from a table of derivatives over the density.

    Entry (a, b) is differentiated a times along (1, lean) in the linear predictors,
    and b times along (0, 1).
    """
    entry = dict(zip(_ORDERS[len(out)], table, strict=True))
    basis = [(1, 0), (0, 1), (2, 0), (1, 1), (0, 2)]
    rest = rho - lean
    spread = (rest * rest + (1 - rho) * (1 + rho)) / 2

    def chain(x: Array, y: Array, xx: Array, xy: Array, yy: Array) -> Array:
        variance = xx / 2 + rest * xy + spread * yy
        return np.array([x - lean * y, y, variance, sigma2 * (xy - lean * yy)])

    out[0][:] = chain(*(entry[key] for key in basis))
    if len(out) > 1:
        moments = np.array([[entry[a + c, b + d] for a, b in basis] for c, d in basis])
        hessian = chain(*chain(*moments).swapaxes(0, 1))
        hessian -= out[0][:, None] * out[0]
        hessian[2, 3] += entry[1, 1] - lean * entry[0, 2]
        for a in range(4):
            out[1][a, a:] = out[1][a:, a] = hessian[a, a:]


class _Hermite:
    """Posterior means of the Hermite polynomials in each observation's effect.

    Row k of ``rows`` is also the margin's k-th derivative in the linear predictor,
    over the margin, times (sigma / _SHRINK) ** k.
    """

    def __init__(self, data: _Counts, sigma: float, top: int, effort: _Effort) -> None:
        guess = data.peak() / sigma
        rule = window(data.curve(sigma), guess, sigma, effort.table, 600, effort.terms)
        z, gentle = rule.nodes(), rule.spread(rule.gentle)
        logs = data.spread(rule).logs(sigma * z, top if gentle.any() else 0)
        self.margin, share = rule.integrate(z, logs[0])
        terms = [share] + [
            share * term * (sigma / _SHRINK) ** k
            for k, term in enumerate(factors(z, sigma, logs[1:], gentle, top), 1)
        ]
        self.rows = np.empty((effort.terms + top + 1, len(guess)))
        self.rows[: top + 1] = [np.add.reduceat(t, rule.offsets) for t in terms]
        self.rule, self.live, self.known = rule, np.arange(len(guess)), top
        # Derivatives taken on a gentle function restart the polynomials at degree 0.
        degree = np.where(gentle, 0.0, top / _SHRINK**2)
        self.state = [z / _SHRINK, degree, terms[-2], terms[-1]]

    def extend(self, k: int, needed: Mask) -> None:
        """Fill the rows up to k for the observations still needed."""
        keep = needed[self.live]
        if keep.mean() < 0.7:
            nodes = self.rule.spread(keep)
            self.state = [a[nodes] for a in self.state]
            self.rule, self.live = self.rule.take(keep), self.live[keep]
        z, degree, before, last = self.state
        offsets = self.rule.offsets
        for row in self.rows[self.known + 1 : k + 1]:
            before *= degree
            before, last = last, np.subtract(z * last, before, out=before)
            degree += 1 / _SHRINK**2
            row[self.live] = np.add.reduceat(last, offsets)
        self.state[2:], self.known = (before, last), k


def _series(
    data: _Counts,
    i: Indices,
    j: Indices,
    sigma: float,
    rho: Array,
    order: int,
    effort: _Effort,
) -> tuple[Array, Mask]:
    """The table by Mehler's expansion, and the pairs for which it is accurate."""
    top, block, n = 2 * order, effort.block, len(data.y)
    table = np.zeros((len(_ORDERS[order]), len(i)))
    served = np.zeros(len(i), dtype=bool)
    size = np.abs(rho)
    # At |rho| = 1 the direct integral is cheap, and only a short series competes.
    limit = np.where(size < 1, effort.terms, effort.terms / 6 * (len(i) > 3 * n))
    if not limit.any():
        return table, served
    hermite = _Hermite(data, sigma, max(top, 2), effort)
    rows = hermite.rows
    mean = np.abs(rows[1]) * _SHRINK
    # Terms fall at this rate if both posteriors are normal.
    root = np.sqrt(np.abs(mean**2 - rows[2] * _SHRINK**2))
    rate = size * root[i] * root[j]
    active = np.flatnonzero(limit * np.log(rate) < -effort.series)
    for k in range(0, effort.terms, block):
        if not active.size:
            break
        needed = np.zeros(n, dtype=bool)
        needed[i[active]] = needed[j[active]] = True
        end = k + block
        hermite.extend(end + max(top, 2) - 1, needed)
        degrees = np.arange(k, end)
        norm = np.exp(degrees * np.log(_SHRINK) - gammaln(degrees + 1) / 2)[:, None]
        envelope = np.abs(rows[end - 3 : end] * norm[-3:]).max(axis=0)
        for start in range(0, active.size, _PAIRS):
            at = active[start : start + _PAIRS]
            part = _block(rows[k : end + top], i[at], j[at], rho[at], k, norm**2)
            table[:, at] += part
        tail = size[active] ** end * envelope[i[active]] * envelope[j[active]] * end
        done = tail < np.exp(-effort.series) * np.abs(table[0, active])
        served[active[done]] = True
        active = active[~done]
    # An outlier can draw its partner's effect off that one's nodes, and the terms
    # of a discordant pair cancel.
    far, near = np.maximum(mean[i], mean[j]), np.minimum(mean[i], mean[j])
    log_ratio = np.log(table[0])
    served &= far * np.minimum(far / 2, size * (near + 8)) - log_ratio < effort.loss
    table[1:] /= table[0]
    table *= np.array([[(_SHRINK / sigma) ** (a + b)] for a, b in _ORDERS[order]])
    table[0] = log_ratio + hermite.margin[i] + hermite.margin[j]
    return table, served


def _block(
    rows: Array, i: Indices, j: Indices, rho: Array, k: int, norm: Array
) -> Array:
    """Terms k, k + 1, ... of the expansion, summed for each entry of the table."""
    block, top = len(norm), len(rows) - len(norm)
    weight = np.empty((block, len(i)))
    weight[0] = np.abs(rho) ** k  # k is even
    for row in range(1, block):
        np.multiply(weight[row - 1], rho, out=weight[row])
    weight *= norm
    left = rows.take(i, axis=1)
    right = sliding_window_view(rows.take(j, axis=1), block, axis=0)
    return np.concatenate(
        [
            np.einsum("km,bmk->bm", weight * left[a : a + block], right[: top + 1 - a])
            for a in range(top + 1)
        ]
    )


def _nested(
    one: _Counts, two: _Counts, sigma: float, rho: Array, order: int, effort: _Effort
) -> tuple[Array, Array]:
    """The table and its lean, integrating the second effect given the first.

    Either all pairs have |rho| = 1, which leaves no inner integral, or none has.
    """
    top = 2 * order
    slope, scale = sigma * rho, sigma * np.sqrt((1 - rho) * (1 + rho))
    line = not scale.any()
    # Far beyond any plausible variance, accuracy gives way to time.
    most = 1000 if line else 400 if sigma < 12 else 40
    own, peak = one.curve(sigma), two.peak()

    def profile(z: Array) -> tuple[Array, Array, Array]:
        """The inner maximum stands in for the inner integral in placing nodes."""
        if line:
            other = two.curve(slope)(z)
        else:
            given = two._replace(eta=two.eta + slope * z)
            e, value, bend = mode(given.curve(scale), (peak - slope * z) / scale)
            other = value, e * slope / scale, bend / (1 + bend) * (slope / scale) ** 2
        a, b, c = own(z)
        return a + other[0], b + other[1], c + other[2]

    whole = window(profile, one.peak() / sigma, sigma, effort.depth, most)
    table = np.empty((len(_ORDERS[order]), len(rho)))
    for at in _slices(whole.count * (1 if line else 4)):
        rule = whole.take(at)
        z, gentle = rule.nodes(), rule.spread(rule.gentle)
        logs = one.take(at).spread(rule).logs(sigma * z, top if gentle.any() else 0)
        given = two.take(at).spread(rule)
        shift = rule.spread(slope[at]) * z
        if line:
            inner = given.logs(shift, top)
            inner[1:] = ratios(inner[1:])
        else:
            given = given._replace(eta=given.eta + shift)
            inner = list(
                _margins(given, rule.spread(scale[at]), top, effort.depth, most)
            )
        table[0, at], share = rule.integrate(z, logs[0] + inner[0])
        left = [share] + [share * t for t in factors(z, sigma, logs[1:], gentle, top)]
        offsets = rule.offsets
        for row, (a, b) in enumerate(_ORDERS[order][1:], 1):
            table[row, at] = np.add.reduceat(
                left[a] * inner[b] if b else left[a], offsets
            )
    return table, np.where(whole.gentle, 0.0, rho)


def _margins(data: _Counts, scale: Array, top: int, depth: float, most: int) -> Array:
    """Log-margins over effects of the given scales, then derivatives over them."""
    whole = window(data.curve(scale), data.peak() / scale, scale, depth, most)
    out = np.empty((top + 1, len(scale)))
    for at in _slices(whole.count):
        rule = whole.take(at)
        z, gentle, sd = rule.nodes(), rule.spread(rule.gentle), rule.spread(scale[at])
        logs = data.take(at).spread(rule).logs(sd * z, top if gentle.any() else 0)
        out[0, at], share = rule.integrate(z, logs[0])
        for k, term in enumerate(factors(z, sd, logs[1:], gentle, top), 1):
            out[k, at] = np.add.reduceat(share * term, rule.offsets)
    return out


def _slices(cost: Indices) -> list[slice]:
    """Runs of integrals whose nodes fit in the cache together."""
    cuts = np.flatnonzero(np.diff(cost.cumsum() // (_NODES // 2))) + 1
    return [slice(a, b) for a, b in pairwise([0, *cuts, len(cost)])]
