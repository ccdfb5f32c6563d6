"""Adaptive integration over the standard normal that each unit shares.

Gauss-Hermite rules fail where the integrand has a cliff on one side and the normal
tail on the other, as for a cluster of zeros under a large variance. The trapezoid
rule does not, and it can measure its own error. Callers silence NumPy's warnings.
"""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from compositelik._types import Array, Indices, Mask
from compositelik.densities.conditional import Conditional, Nodes
from compositelik.densities.tails import LOG_ROOT

_CHUNK = 24_000  # observations times nodes
_DROP = 30.0  # of the log-integrand, from its peak to the ends of the range
_TOLERANCE = 1e-12  # the Hessian's error is this times (2 pi / step)^2
_RULES = np.round(24 * 1.4 ** np.arange(15)).astype(int)  # numbers of nodes

# Some observations' places, the unit of each, and their densities at its nodes.
Piece = tuple[Indices, Indices, Nodes]


def runs(sizes: Indices, limit: int) -> list[slice]:
    """Consecutive units in groups of about ``limit`` observations or fewer."""
    group = (np.cumsum(sizes) - 1) // limit
    starts = np.flatnonzero((np.diff(group) > 0) | (sizes[:-1] > limit)) + 1
    return [slice(*ends) for ends in pairwise([0, *starts, len(sizes)])]


class Posterior(NamedTuple):
    """Some units' log-likelihoods, and the posterior weights of their nodes.

    A unit that is not ``final`` comes again, with more nodes.
    """

    units: Indices
    values: Array
    weights: Array
    pieces: Iterable[Piece]
    final: Mask


class Units:
    """Consecutive units, none empty, with their observations' arguments."""

    def __init__(
        self, density: Conditional, rows: Indices, arguments: Array, sizes: Indices
    ) -> None:
        self.density, self.rows, self.arguments = density, rows, arguments
        self.sizes, self.starts = sizes, np.cumsum(sizes) - sizes

    def _pieces(self, units: Indices, z: Array) -> Iterator[Piece]:
        sizes = self.sizes[units]
        owners = np.repeat(np.arange(len(units)), sizes)
        places = (self.starts[units] - np.cumsum(sizes) + sizes)[owners]
        places += np.arange(len(owners))
        length = 2 * _CHUNK // z.shape[1]
        for start in range(0, len(owners), length):
            at, owner = places[start : start + length], owners[start : start + length]
            arguments = self.arguments[:, at]
            yield at, owner, self.density.at(self.rows[at], arguments, z[owner])

    def summed(self, z: Array, units: Indices | None = None) -> Array:
        """The units' log-densities at ``z``, with two derivatives: (3, units, n)."""
        units = np.arange(len(z)) if units is None else units
        return _add(self._pieces(units, z), z.shape)

    def _integrand(self, z: Array, units: Indices) -> Array:
        return _with_prior(self.summed(z, units), z)

    def _modes(self) -> tuple[Array, Array, Array]:
        """A point near each peak, with the log-integrand and its curvature there."""
        count = len(self.sizes)
        z, top, bend = np.zeros((3, count))
        low, high = np.full(count, -np.inf), np.full(count, np.inf)
        last, at = np.ones(count), np.arange(count)
        for _ in range(100):
            top[at], slope, bend[at] = self._integrand(z[at, None], at)[..., 0]
            going = ~(np.abs(slope) < 0.1 * np.sqrt(-bend[at]))
            at, slope = at[going], slope[going]
            if not at.size:
                break
            here = z[at]
            low[at] = np.where(slope > 0, here, low[at])
            high[at] = np.where(slope > 0, high[at], here)
            step, longest = -slope / bend[at], 2 * last[at]
            middle = (low[at] + high[at]) / 2
            # Newton's method crawls down an exponential wall, so slow steps give way.
            trusted = np.abs(step) < np.where(here == 0, longest, 0.7 * last[at])
            trusted &= (low[at] < here + step) & (here + step < high[at])
            fallback = np.where(slope > 0, longest, -longest)
            fallback = np.where(np.isfinite(middle), middle - here, fallback)
            step = np.where(trusted, step, fallback)
            z[at], last[at] = here + step, np.abs(step)
        return z, top, np.fmax(-bend, 1.0)

    def _ranges(self) -> tuple[Array, Array]:
        """The ends of each unit's range, and a guess at the nodes that it needs."""
        mode, top, bend = self._modes()
        side = np.array([-1.0, 1.0])
        reach = np.outer(np.sqrt(2 * _DROP / bend), np.ones(2))
        low, high = np.zeros(reach.shape), np.full(reach.shape, np.inf)
        steep, at = np.empty(len(mode)), np.arange(len(mode))
        for _ in range(60):
            here = reach[at]
            value, slope, curvature = self._integrand(mode[at, None] + side * here, at)
            steep[at] = -curvature.min(axis=1)
            drop = top[at, None] - value
            short = drop < _DROP - 3
            done = ~short & (drop < _DROP + 8)
            low[at] = np.where(short, here, low[at])
            high[at] = np.where(short, high[at], here)
            # Newton's step if the drop is a power of the distance.
            trial = here * (_DROP / drop) ** (-drop / (side * slope * here))
            inside = (low[at] < trial) & (trial < np.minimum(high[at], 4 * here))
            halfway = np.minimum((low[at] + high[at]) / 2, 4 * here)
            reach[at] = np.where(done, here, np.where(inside, trial, halfway))
            at = at[~done.all(axis=1)]
            if not at.size:
                break
        wanted = reach.sum(1) * (bend * np.fmax(steep, bend)) ** 0.25 / 0.75
        return mode[:, None] + side * reach, wanted

    def integrate(self) -> Iterator[Posterior]:
        """The units, in groups that share a number of nodes."""
        ends, wanted = self._ranges()
        rule = np.searchsorted(_RULES[:-1], wanted)
        for level, n in enumerate(_RULES):
            chosen = np.flatnonzero(rule == level)
            if not chosen.size:
                continue
            for run in runs(self.sizes[chosen], _CHUNK // n):
                units = chosen[run]
                posterior, error = self._trapezoid(units, ends[units], n)
                # The error falls at least geometrically in the number of nodes.
                failed = ~posterior.final
                factor = np.log(_TOLERANCE) / np.log(error[failed].clip(max=1e-3))
                better = np.searchsorted(_RULES[:-1], n * factor)
                rule[units[failed]] = np.maximum(better, level + 1)
                final = ~failed | (level == len(_RULES) - 1)
                if final.any():
                    yield posterior._replace(final=final)

    def _trapezoid(
        self, units: Indices, ends: Array, n: int
    ) -> tuple[Posterior, Array]:
        step = (ends[:, 1] - ends[:, 0]) / (n - 1)
        z = ends[:, :1] + step[:, None] * np.arange(n)
        pieces: Iterable[Piece] = self._pieces(units, z)
        # The densities of a large unit are computed twice rather than kept.
        if self.sizes[units].sum() * n <= 8 * _CHUNK:
            pieces = list(pieces)
            total = _add(pieces, z.shape)
        else:
            total = self.summed(z, units)
        value, slope, curvature = _with_prior(total, z)
        top = value.max(axis=1)
        weights = np.exp(value - top[:, None])
        mass = weights.sum(1)
        weights /= mass[:, None]
        # The integrand's first two derivatives integrate to zero. What the rule
        # makes of them are the two phases of its leading Fourier error.
        controls = np.array([slope, slope**2 + curvature])
        means = (controls * weights).sum(2)
        period = step / (2 * np.pi)
        error = np.hypot(means[0] * period, means[1] * period**2)
        # For a nearly normal integrand, what is left is rounding in large sums.
        normal = curvature.max(axis=1) < 0.8 * curvature.min(axis=1)
        error[normal & (error < 1e-5)] = 0.0
        # Making both exact removes that rounding from the Hessian, in which terms
        # of the size of the unit's information cancel.
        tilt = means / (controls**2 * weights).sum(2)
        weights *= 1 - (tilt[..., None] * controls).sum(0).clip(-1e-4, 1e-4)
        weights /= weights.sum(1)[:, None]
        values = top + np.log(mass * step) - LOG_ROOT
        final = ~(error > _TOLERANCE + 1e-14 * np.abs(top))
        return Posterior(units, values, weights, pieces, final), error


def _add(pieces: Iterable[Piece], shape: tuple[int, ...]) -> Array:
    total = np.zeros((3, *shape))
    for _, owner, nodes in pieces:
        starts = np.searchsorted(owner, np.arange(owner[0], owner[-1] + 1))
        for whole, part in zip(total, nodes[:3], strict=True):
            whole[owner[0] : owner[-1] + 1] += np.add.reduceat(part, starts)
    return total


def _with_prior(total: Array, z: Array) -> Array:
    total[0] -= 0.5 * z * z
    total[1] -= z
    total[2] -= 1
    return total
