"""Pair densities by Mehler's expansion, p = sum over k of rho^k c_ik c_jk.

The c are an observation's Hermite coefficients, shared by all its pairs. A
derivative in the linear predictor only shifts k.

A table has a column for each pair: the log-density, then the density's derivatives
in the two linear predictors over itself, in the sequence of ``ORDERS``.
"""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import gammaln

from compositelik._types import Array, Indices, Mask
from compositelik.densities.quadrature import Counts, factors

# Hermite polynomial k is divided by this to the power k, to stay in range.
_SHRINK = 8.0
PAIRS = 2048
# Orders (a, b) of the derivatives in a table, for each order of the result.
ORDERS = [
    [(a, b) for a in range(top + 1) for b in range(top + 1 - a)] for top in (0, 2, 4)
]


class Effort(NamedTuple):
    """How hard to work. Depths are minus the logarithm of a relative error."""

    depth: float  # of a direct integral
    table: float  # of the Hermite coefficients
    loss: float  # how much of that a pair may use up
    pull: float  # the furthest a partner may draw an effect, in posterior SDs
    series: float  # of the truncated expansion
    block: int  # terms between checks of convergence
    terms: int


class _Hermite:
    """Posterior means of the Hermite polynomials in each observation's effect.

    Row k of ``rows`` is also the margin's k-th derivative in the linear predictor,
    over the margin, times (sigma / _SHRINK) ** k.
    """

    def __init__(self, data: Counts, sigma: float, top: int, effort: Effort) -> None:
        rule = data.rule(sigma, effort.table, 1000, effort.terms)
        z, gentle = rule.nodes(), rule.spread(rule.gentle)
        logs = data.spread(rule).logs(sigma * z, top if gentle.any() else 0)
        self.margin, share = rule.integrate(z, logs[0])
        terms = [share] + [
            share * term * (sigma / _SHRINK) ** k
            for k, term in enumerate(factors(z, sigma, logs[1:], gentle, top), 1)
        ]
        self.rows = np.empty((effort.terms + top + 1, len(data.y)))
        self.rows[: top + 1] = [np.add.reduceat(t, rule.offsets) for t in terms]
        self.rule, self.live, self.known = rule, np.arange(len(data.y)), top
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


def series(
    data: Counts,
    i: Indices,
    j: Indices,
    sigma: float,
    rho: Array,
    order: int,
    effort: Effort,
) -> tuple[Array, Mask]:
    """The table by Mehler's expansion, and the pairs for which it is accurate."""
    top, block, n = 2 * order, effort.block, len(data.y)
    table = np.zeros((len(ORDERS[order]), len(i)))
    served = np.zeros(len(i), dtype=bool)
    size = np.abs(rho)
    # At |rho| = 1 the direct integral is cheap, and only a short series competes.
    competes = len(i) > 3 * n and sigma < 1.6
    limit = np.where(size < 1, effort.terms, competes * effort.terms / 6)
    if not limit.any():
        return table, served
    hermite = _Hermite(data, sigma, max(top, 2), effort)
    rows = hermite.rows
    # Were the posteriors normal, the terms would fall by ``rate``, and each member
    # would draw the other's effect this far from the middle of its nodes.
    mean = rows[1] * _SHRINK
    learnt = np.clip(mean**2 - rows[2] * _SHRINK**2, 0.0, 1.0)
    a, b, p, q = mean[i], mean[j], learnt[i], learnt[j]
    rate = rho * rho * p * q
    pull = np.maximum(
        (1 - p) * (b - rho * q * a) ** 2, (1 - q) * (a - rho * p * b) ** 2
    )
    close = rho * rho * pull <= (effort.pull * (1 - rate)) ** 2
    active = np.flatnonzero(close & (limit * np.log(rate) < -2 * effort.series))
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
        for start in range(0, active.size, PAIRS):
            at = active[start : start + PAIRS]
            part = _block(rows[k : end + top], i[at], j[at], rho[at], k, norm**2)
            table[:, at] += part
        tail = size[active] ** end * envelope[i[active]] * envelope[j[active]] * end
        done = tail < np.exp(-effort.series) * np.abs(table[0, active])
        served[active[done]] = True
        active = active[~done]
    # The terms of an outlying or discordant pair can be far larger than their sum.
    far, near = np.maximum(np.abs(a), np.abs(b)), np.minimum(np.abs(a), np.abs(b))
    log_ratio = np.log(table[0])
    served &= far * np.minimum(far / 2, size * (near + 8)) - log_ratio < effort.loss
    table[1:] /= table[0]
    table *= np.array([[(_SHRINK / sigma) ** sum(key)] for key in ORDERS[order]])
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
