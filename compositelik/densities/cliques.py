"""All pairs of GLM responses whose effects have one correlation, by matrix products.

Given the part of the effect that they share, the responses are independent. So on
nodes that serve a whole clique, the pairs' densities are the inner products of the
members' own. As for single pairs, Price's theorem gives the derivatives in the
variance and the correlation. Callers silence floating-point warnings.
"""

from typing import NamedTuple

import numpy as np

from compositelik._types import Array
from compositelik.densities.quadrature import Counts, ratios
from compositelik.densities.tails import LOG_ROOT

DEPTH = 25.0  # minus the logarithm of the relative error
# With more nodes than this, in all or for each member, single pairs are quicker.
MOST_NODES, NODES_PER_MEMBER = 1500, 40
# Logarithms are raised to this, since products of subnormal numbers are slow.
_FLOOR = -300.0


class CliqueJet(NamedTuple):
    """For cliques of m members: each pair's log-density, and their weighted sum's bend.

    ``value`` and the three ``gradient`` are m by m for each clique. The gradient is in
    the linear predictor of the row's member, the variance and the correlation. The
    Hessian is ``among`` the linear predictors, ``mixed``, and in the ``rest``.
    """

    value: Array
    gradient: tuple[Array, Array, Array]
    among: Array
    mixed: Array
    rest: Array


def spans(data: Counts, sigma: float) -> Array:
    """For each observation, the two ends and the step of a rule for its pairs.

    A pair's integrand lies between those of its members paired with themselves. It
    is no sharper, unless successes meet failures, which the last rule here stands for.
    """
    most = 1.5 * data.trials.max()
    y, trials = np.append(2 * data.y, most), np.append(2 * data.trials, 2 * most)
    twice = Counts(data.response, y, trials, np.append(data.eta, 0.0))
    start, step, sizes, _ = twice.rule(sigma, DEPTH, 10 * MOST_NODES)
    return np.array([start, start + step * sizes, step.clip(max=step[-1])])[:, :-1]


def _tables(
    data: Counts, sigma: float, rho: float, span: Array
) -> tuple[Array, Array] | None:
    """Each member's density at the shared nodes, and its first four derivatives.

    All carry the roots of the nodes' weights. Returned with the log of a factor for
    each member; None if it takes too many nodes.
    """
    low, high, step = span[0].min(), span[1].max(), span[2].min()
    if rho < 1:  # the effect's own part keeps it wider, and needs resolving too
        low, high = min(low, -np.sqrt(2 * DEPTH)), max(high, np.sqrt(2 * DEPTH))
        smooth = np.pi * np.sqrt(2 * (1 - rho) / DEPTH)
        coarse = max(smooth / np.sqrt(1 + rho), step)
        step = (step**-2 + smooth**-2) ** -0.5
    if not (high - low) / step < min(MOST_NODES, NODES_PER_MEMBER * data.y.shape[1]):
        return None
    z = np.arange(low - step, high + step, step)
    logs = Counts(data.response, *(a[..., None] for a in data[1:])).logs(sigma * z, 4)
    peaks = logs[0].max(-1)
    tables = np.empty((5, *logs[0].shape))
    if rho == 1:
        logs[0] = logs[0] + (np.log(step) - LOG_ROOT - z * z / 2) / 2
    np.exp((logs[0] - peaks[..., None]).clip(min=_FLOOR), out=tables[0])
    live = tables[0] * (tables[0] > np.exp(_FLOOR + 1))
    for row, ratio in zip(tables[1:], ratios(logs[1:]), strict=True):
        np.multiply(live, ratio, out=row)
    if rho < 1:
        shared = np.arange(low - coarse, high + coarse, coarse)
        kernel = -((z[:, None] - np.sqrt(rho) * shared) ** 2) / (2 * (1 - rho))
        kernel += np.log(step * np.sqrt(coarse / (1 - rho))) - 1.5 * LOG_ROOT
        kernel = np.exp((kernel - shared**2 / 4).clip(min=_FLOOR))
        tables = (tables.reshape(-1, len(z)) @ kernel).reshape(5, *peaks.shape, -1)
    return tables, peaks


def clique_jet(
    data: Counts, sigma2: float, rho: float, span: Array, weight: Array
) -> CliqueJet | None:
    """None where shared nodes cannot serve. ``data`` is cliques by members.

    ``span`` holds the members' ``spans``, and ``weight`` is symmetric.
    """
    if not 0 <= rho <= 1 or not (found := _tables(data, np.sqrt(sigma2), rho, span)):
        return None
    tables, peaks = found
    transposed = tables[:2].swapaxes(-1, -2)
    density, own, twice = tables[:3] @ transposed[0]
    if not density.min() > np.exp(_FLOOR + 100):
        return None
    inverse = 1 / density
    own *= inverse
    both = tables[1] @ transposed[1] * inverse
    twice *= inverse
    variance = (twice + twice.swapaxes(1, 2)) / 2 + rho * both
    # Entry (a, b) sums, over a member's pairs, derivative a in it and b in its partner.
    partners = (weight * inverse) @ tables[:3]
    wanted = [(2, 0), (3, 0), (4, 0), (1, 1), (2, 1), (3, 1), (1, 2), (2, 2)]
    d = {(a, b): np.vecdot(tables[a], partners[b]) for a, b in wanted}
    pull, spread = weight * own, weight * variance
    among = weight * both
    squares = np.vdot(among, both)
    among -= pull * own.swapaxes(1, 2)
    diagonal = np.arange(density.shape[1])
    among[:, diagonal, diagonal] += d[2, 0] - np.vecdot(pull, own)
    mixed = [
        (d[3, 0] + d[1, 2]) / 2 + rho * d[2, 1] - np.vecdot(pull, variance),
        sigma2 * (d[2, 1] - np.vecdot(pull, both)),
    ]
    t = {key: each.sum() for key, each in d.items()}
    in_variance = t[4, 0] / 2 + (0.5 + rho**2) * t[2, 2] + 2 * rho * t[3, 1]
    cross = sigma2 * (t[3, 1] + rho * t[2, 2] - np.vdot(spread, both)) + t[1, 1]
    rest = [
        [in_variance - np.vdot(spread, variance), cross],
        [cross, sigma2**2 * (t[2, 2] - squares)],
    ]
    peaks += data.response.constant(data.y, data.trials)
    value = np.log(density, out=density) + peaks[:, :, None] + peaks[:, None]
    gradient = own, variance, sigma2 * both
    return CliqueJet(value, gradient, among, np.array(mixed), np.array(rest) / 2)
