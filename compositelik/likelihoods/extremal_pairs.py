"""The pairwise log-likelihood of yearly maxima, on dense arrays of pairs by years."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from compositelik._linalg import STRETCH, chunks
from compositelik._types import Array, Indices, Mask
from compositelik.densities.chain import Partials
from compositelik.densities.maxstable import DF, GAP, LEVEL, LINK
from compositelik.likelihoods.gev_margins import Surfaces, gumbel_terms
from compositelik.structures.extremal import Process
from compositelik.structures.sites import Sites


@dataclass(frozen=True)
class Network:
    """Sites, and the pairs of them in use. ``weight`` is None if all count once."""

    sites: Sites
    first: Indices
    second: Indices
    weight: Array | None = None

    @cached_property
    def adjacency(self) -> Any:
        weight = np.ones(len(self.first)) if self.weight is None else self.weight
        shape = (len(self.sites),) * 2
        return sparse.coo_array((weight, (self.first, self.second)), shape)

    def partners(self, values: Array) -> Array:
        """For each site, the weighted sum of its partners' rows."""
        return self.adjacency @ values + self.adjacency.T @ values


class Evaluation(NamedTuple):
    values: Array  # by year
    scores: Array  # years by parameters
    hessian: Array


def madogram(uniform: Array, first: Indices, second: Indices) -> tuple[Array, Array]:
    """For each pair, half its mean absolute difference, and the years it shares."""
    total, count = np.empty((2, len(first)))
    for part in chunks(len(first), uniform.shape[1], 4 * STRETCH):
        gaps = np.abs(uniform[first[part]] - uniform[second[part]])
        count[part] = (gaps >= 0).sum(1)
        total[part] = np.fmax(gaps, 0).sum(1)
    return total / np.where(count > 0, 2 * count, np.nan), count


class ExtremalPairs:
    """Responses by site and year, with NaN for gaps.

    Without ``surfaces`` they are unit Fréchet. The parameters are the surfaces'
    coefficients, then those of the process.
    """

    def __init__(
        self,
        values: Array,
        network: Network,
        process: Process,
        surfaces: Surfaces | None,
    ) -> None:
        self.values, self.network = np.ascontiguousarray(values), network
        self.process, self.surfaces = process, surfaces
        self.n_coef = surfaces.size if surfaces else 0
        self.seen: Mask = ~np.isnan(self.values)
        self.complete = bool(self.seen.all())
        paired = network.partners(self.seen.astype(float)) * self.seen
        self.alone = self.seen & (paired == 0)
        self.degree = paired + self.alone  # the total weight on each response
        self.separation = network.sites.separation(
            network.first, network.second, process.directed
        )
        self.parts = list(chunks(len(network.first), values.shape[1], STRETCH))

    def gumbel(self, x: Array) -> Array:
        """The responses on standard Gumbel margins."""
        if self.surfaces is None:
            return np.log(self.values)
        u = self.surfaces.to_gumbel(x, self.values, self.seen, False)[0]
        return np.where(self.seen, u.value, np.nan)

    @cached_property
    def _members(self) -> list[tuple[Indices, Any]]:
        """For each part, its sites and the matrix that sums its pairs' ends by site."""
        found = []
        for part in self.parts:
            ends = np.append(self.network.first[part], self.network.second[part])
            sites, place = np.unique(ends, return_inverse=True)
            entries = np.ones(len(ends)), place, np.arange(len(ends) + 1)
            found.append((sites, sparse.csc_array(entries)))
        return found

    def _weighted(self, found: Partials, part: slice) -> Partials:
        network, weight = self.network, None
        if not self.complete:
            weight = 1.0 * (
                self.seen[network.first[part]] & self.seen[network.second[part]]
            )
        if network.weight is not None:
            weight = network.weight[part, None] * (1.0 if weight is None else weight)
        if weight is None:
            return found
        return Partials(
            found.value * weight,
            {key: each * weight for key, each in found.first.items()},
            {key: each * weight for key, each in (found.second or {}).items()},
        )

    def evaluate(self, x: Array, second: bool = True) -> Evaluation | None:
        """None where some response has no density. Without ``second``, no Hessian."""
        with np.errstate(all="ignore"):
            found = self._evaluate(x, second)
        return found if all(np.isfinite(each).all() for each in found) else None

    def _evaluate(self, x: Array, second: bool) -> Evaluation:
        k, network, surfaces = self.n_coef, self.network, self.surfaces
        years, params = self.values.shape[1], x[k:]
        values, scores = np.zeros(years), np.zeros((years, len(x)))
        hessian, ones = np.zeros((len(x), len(x))), np.ones(years)
        if surfaces:
            margins, jacobian = surfaces.to_gumbel(x, self.values, self.seen, second)
            u, slopes = margins.value, np.stack([margins.first[a] for a in range(3)], 1)
        else:
            u = np.log(np.where(self.seen, self.values, 1.0))
        if not np.isfinite(u).all():
            return Evaluation(u, scores, hessian)
        terms = gumbel_terms(u, self.alone)
        link = self.process.link(params, self.separation, 2)
        # Each of the density's own variables, with its place in x and its gradient.
        own = {LINK: (slice(k, k + len(link.gradient)), link.gradient)}
        if len(link.gradient) < len(params):
            own[DF] = slice(len(x) - 1, None), np.ones((1, len(link.value)))
        for i, part in enumerate(self.parts):
            ends = network.first[part], network.second[part]
            found = self.process.log_density(
                params, u[ends[0]], u[ends[1]], link.value[part, None], bool(k), second
            )
            found = self._weighted(found, part)
            values += np.ones(len(ends[0])) @ found.value
            for v, (at, gradient) in own.items():
                scores[:, at] += (gradient[:, part] @ found.first[v]).T
            if surfaces:
                sites, summing = self._members[i]
                by_end = np.vstack(_at_ends(found.first[LEVEL], found.first[GAP]))
                terms[1, sites] += summing @ by_end
            if not (second and (bends := found.second)):
                continue
            at = own[LINK][0]
            hessian[at, at] += link.hessian[..., part] @ (found.first[LINK] @ ones)
            for v, (rows, left) in own.items():
                for w, (columns, right) in own.items():
                    total = bends[min(v, w), max(v, w)] @ ones
                    hessian[rows, columns] += left[:, part] * total @ right[:, part].T
            if surfaces:
                across = bends[LEVEL, GAP] - bends[GAP, GAP]
                by_first = bends[LEVEL, LEVEL] - bends[LEVEL, GAP] - across
                terms[2, sites] += summing @ np.vstack([by_first, bends[GAP, GAP]])
                half = self._mixed(bends, across, slopes, own, part, len(x))
                hessian += half + half.T
        if not surfaces:
            values += (terms[0] - self.degree * u).sum(0)
            return Evaluation(values, scores, hessian)
        rest, scores[:, :k], block = surfaces.collect(
            margins, jacobian, terms, self.degree
        )
        hessian[:k, :k] += block
        return Evaluation(values + rest, scores, hessian)

    def _mixed(
        self, bends: Any, across: Array, slopes: Array, own: Any, part: slice, p: int
    ) -> Array:
        """The Hessian between a pair's two margins, and between them and the process.

        Its transpose is still to be added.
        """
        assert self.surfaces is not None
        ends = self.network.first[part], self.network.second[part]
        widths = [design.shape[1] for design in self.surfaces.designs]
        kind, k = np.repeat(range(3), widths), self.n_coef
        designs = [np.hstack([d[end] for d in self.surfaces.designs]) for end in ends]
        moves, half = [slopes[end] for end in ends], np.zeros((p, p))
        between = (moves[0] * across[:, None]) @ moves[1].transpose(0, 2, 1)
        for a, block in enumerate(self.surfaces.blocks):
            half[block, :k] = designs[0][:, block].T @ (
                between[:, a, kind] * designs[1]
            )
        for v, (at, gradient) in own.items():
            by_end = _at_ends(bends[LEVEL, v], bends[GAP, v])
            for move, design, bend in zip(moves, designs, by_end, strict=True):
                total = np.vecdot(move, bend[:, None])
                half[at, :k] += gradient[:, part] @ (total[:, kind] * design)
        return half


def _at_ends(by_level: Array, by_gap: Array) -> tuple[Array, Array]:
    """Derivatives in u and in v - u, as derivatives in u and in v."""
    return by_level - by_gap, by_gap
