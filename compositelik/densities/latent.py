"""The density of two GLM responses that share a bivariate normal effect.

Most pairs are summed by Mehler's expansion, which needs only one integral per
observation. Where that converges slowly or cancels, one effect is integrated
given the other. Either way the result is a table of derivatives in the two
linear predictors, and Price's theorem turns these into derivatives in the
variance and correlation, which hold on the boundary too.
"""

from itertools import pairwise

import numpy as np

from compositelik._types import Array, Indices
from compositelik.densities.glm import Response
from compositelik.densities.jet import Jet
from compositelik.densities.mehler import ORDERS, PAIRS, Effort, series
from compositelik.densities.quadrature import Counts, factors, mode, ratios, window

__all__ = ["latent_pairs"]


_FINE = Effort(25.0, 33.0, 12.0, 2.2, 23.0, 12, 240)
_ROUGH = Effort(11.0, 16.0, 9.0, 2.5, 6.5, 6, 96)
_NODES = 2**14  # fit in the cache together
_HELD = 2**19  # nodes held at once for the expansion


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
    columns = [np.asarray(a) for a in (y, trials, eta)]
    effort = _ROUGH if rough else _FINE
    room = _HELD / (30 + 20 * min(np.sqrt(sigma2), 50))
    runs = [slice(0, m)] if m else []
    while runs:
        at = runs.pop()
        used = np.zeros(len(y), dtype=bool)
        used[first[at]] = used[second[at]] = True
        rows = np.flatnonzero(used)
        if rows.size > room:
            middle = (at.start + at.stop) // 2
            runs += [slice(at.start, middle), slice(middle, at.stop)]
            continue
        place = np.empty(len(y), dtype=np.intp)
        place[rows] = np.arange(rows.size)
        data = Counts(response, *(a[rows].astype(float) for a in columns))
        i, j = place[first[at]], place[second[at]]
        with np.errstate(all="ignore"):
            _fill(data, i, j, sigma2, rho[at], effort, [a[..., at] for a in out])
    return Jet(*out)


def _fill(
    data: Counts,
    i: Indices,
    j: Indices,
    sigma2: float,
    rho: Array,
    effort: Effort,
    out: list[Array],
) -> None:
    """Fill ``out`` with the value and derivatives, each pair by its best route."""
    order = len(out) - 1
    # A variance this small is zero to rounding, and needs no case of its own.
    sigma = max(float(np.sqrt(sigma2)), 1e-30)
    rho = rho * ((data.trials[i] > 0) & (data.trials[j] > 0))
    table, served = series(data, i, j, sigma, rho, order, effort)
    lean, swap = np.zeros(len(i)), ~served
    if swap.any():
        # The sharper member goes outside, or its derivatives would cancel.
        bend = -data.logs(data.peak(), 2)[2]
        swap &= bend[j] > bend[i]
        i, j = np.where(swap, j, i), np.where(swap, i, j)
        line = np.abs(rho) == 1
        for kind in line, ~line:
            group = np.flatnonzero(kind & ~served)
            for start in range(0, group.size, PAIRS):
                at = group[start : start + PAIRS]
                one, two = data.take(i[at]), data.take(j[at])
                table[:, at], lean[at] = _nested(
                    one, two, sigma, rho[at], order, effort
                )
    constant = data.response.constant(data.y, data.trials)
    out[0][:] = table[0] + constant[i] + constant[j]
    for start in range(0, len(i) if order else 0, PAIRS):
        some = slice(start, start + PAIRS)
        parts = [a[..., some] for a in out[1:]]
        _price(table[:, some], sigma2, rho[some], lean[some], parts)
    back = np.flatnonzero(swap)
    for k in range(1, order + 1):
        for axis in range(k):
            view = out[k].swapaxes(0, axis)
            view[:2, ..., back] = view[1::-1, ..., back]


def _price(
    table: Array, sigma2: float, rho: Array, lean: Array, out: list[Array]
) -> None:
    """Fill in the gradient and Hessian from a table of derivatives over the density.

    Entry (a, b) is differentiated a times along (1, lean) in the linear predictors,
    and b times along (0, 1).
    """
    entry = dict(zip(ORDERS[len(out)], table, strict=True))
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


def _nested(
    one: Counts, two: Counts, sigma: float, rho: Array, order: int, effort: Effort
) -> tuple[Array, Array]:
    """The table and its lean, integrating the second effect given the first.

    Either all pairs have |rho| = 1, which leaves no inner integral, or none has.
    """
    top = 2 * order
    slope, scale = sigma * rho, sigma * np.sqrt((1 - rho) * (1 + rho))
    line = not scale.any()
    # Far beyond any plausible variance, accuracy gives way to time.
    most = 1000 if line else 600 if sigma < 12 else 40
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

    steepness = sigma * np.maximum(one.steepness(), two.steepness())
    # Each derivative of a cliff magnifies the error by its steepness.
    depth = effort.depth + top * np.log(np.clip(steepness.max(), 1.0, 50.0))
    whole = window(profile, one.peak() / sigma, steepness, depth, most)
    table = np.empty((len(ORDERS[order]), len(rho)))
    for at in _slices(whole.sizes * (1 if line else 4)):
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
        for row, (a, b) in enumerate(ORDERS[order][1:], 1):
            table[row, at] = np.add.reduceat(
                left[a] * inner[b] if b else left[a], offsets
            )
    return table, np.where(whole.gentle, 0.0, rho)


def _margins(data: Counts, scale: Array, top: int, depth: float, most: int) -> Array:
    """Log-margins over effects of the given scales, then derivatives over them."""
    whole = data.rule(scale, depth, most)
    out = np.empty((top + 1, len(scale)))
    for at in _slices(whole.sizes):
        rule = whole.take(at)
        z, gentle, sd = rule.nodes(), rule.spread(rule.gentle), rule.spread(scale[at])
        logs = data.take(at).spread(rule).logs(sd * z, top if gentle.any() else 0)
        out[0, at], share = rule.integrate(z, logs[0])
        for k, term in enumerate(factors(z, sd, logs[1:], gentle, top), 1):
            out[k, at] = np.add.reduceat(share * term, rule.offsets)
    return out


def _slices(cost: Indices) -> list[slice]:
    """Runs of integrals whose nodes fit in the cache together."""
    cuts = np.flatnonzero(np.diff(cost.cumsum() // _NODES)) + 1
    return [slice(a, b) for a, b in pairwise([0, *cuts, len(cost)])]
