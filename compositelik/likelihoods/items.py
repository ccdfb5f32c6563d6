"""The pairs of a questionnaire's items, with a free latent correlation for each.

Every component is a function of five arguments: two of each item's level, and the
correlation. An ordinal level has its two thresholds. A continuous item has one level,
with a mean and a variance. A margin is a pair with the ``whole`` line as its partner.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import ndtr

from compositelik._linalg import chunks
from compositelik._types import Array, Indices
from compositelik.densities.jet import Jet
from compositelik.densities.mixed_pairs import normal_pair, polyserial
from compositelik.densities.rectangle import rectangle

TERMS = 8192  # evaluated at a time


class Terms(NamedTuple):
    """Components: their levels (2 by m), weights and measurements (0 to 2 by m)."""

    levels: Indices
    weight: Array
    y: Array

    def parts(self) -> Iterator["Terms"]:
        for at in chunks(len(self.weight), size=TERMS):
            yield Terms(self.levels[:, at], self.weight[at], self.y[:, at])


class Sums(NamedTuple):
    """A value and its derivatives in the correlations and in the margins."""

    value: float
    score: Array
    among_rho: Array  # the diagonal of a diagonal block
    mixed: Any  # sparse: correlations by margins
    among_margins: Array


class Items:
    """Where the items' levels and parameters stand.

    ``sizes`` counts each item's levels, and is 1 for a continuous one, whose unit is
    in ``scales``. A point z holds the correlations, then the margins: thresholds by
    item, means, and variances.
    """

    def __init__(self, sizes: Indices, scales: Array) -> None:
        self.sizes, q = sizes, len(sizes)
        self.ordinal, self.continuous = map(np.flatnonzero, (sizes > 1, sizes == 1))
        self.pairs = np.triu_indices(q, 1)
        self.n_pairs, c = len(self.pairs[0]), len(self.continuous)
        self.pair = np.full((q + 1, q + 1), self.n_pairs)
        self.pair[self.pairs] = self.pair.T[self.pairs] = np.arange(self.n_pairs)

        counted = sizes[self.ordinal]
        self.whole, self.n_cuts = int(counted.sum()), int((counted - 1).sum())
        self.absent, self.n_margins = self.whole + 1 + c, self.n_cuts + 2 * c
        self.item = np.r_[np.repeat(self.ordinal, counted), q, self.continuous]
        self.first = np.unique(self.item, return_index=True)[1][:q]
        self.log_scale = np.append(np.log(scales), 0.0)[self.item]
        self.owner = np.r_[
            np.repeat(self.ordinal, counted - 1), self.continuous, self.continuous
        ]
        # Each level's two arguments among the margins, which -inf and inf follow.
        self.slots = np.empty((2, self.absent), dtype=np.intp)
        self.slots[0], self.slots[1] = self.n_margins, self.n_margins + 1
        self.below_cut = np.flatnonzero(np.diff(self.item[: self.whole]) == 0)
        cuts = np.arange(self.n_cuts)
        self.slots[1, self.below_cut] = self.slots[0, self.below_cut + 1] = cuts
        self.slots[:, self.whole + 1 :] = self.n_cuts + np.arange(2 * c).reshape(2, c)

    def limits(self, margins: Array) -> Array:
        """The two arguments of each level."""
        return np.append(margins, [-np.inf, np.inf])[self.slots]

    def allows(self, z: Array) -> bool:
        lower, upper = self.limits(z[self.n_pairs :])
        lower[self.whole + 1 :] = 0.0
        return bool(
            (lower < upper).all() and (abs(z[: self.n_pairs]) < 1 - 1e-10).all()
        )

    def moments(self, margins: Array, values: Array | None = None) -> Array:
        """Each item's mean and variance; by default, a level's value is its rank."""
        limits, own = self.limits(margins), self.item[: self.whole]
        chance = np.diff(ndtr(limits[:, : self.whole]), axis=0)[0]
        values = np.arange(self.whole) - self.first[own] if values is None else values
        result = limits[:, self.first]
        mean = np.bincount(own, chance * values)
        result[0, self.ordinal] = mean[self.ordinal]
        spread = np.bincount(own, chance * (values - mean[own]) ** 2)
        result[1, self.ordinal] = spread[self.ordinal]
        return result

    def places(self, levels: Indices) -> tuple[Indices, Indices]:
        """The four slots and the pair of each component."""
        slots = self.slots[:, levels].swapaxes(0, 1).reshape(4, -1)
        return slots, self.pair[tuple(self.item[levels])]

    def evaluate(self, z: Array, terms: Terms, order: int) -> Jet:
        slots, pair = self.places(terms.levels)
        arguments = np.empty((5, len(pair)))
        arguments[:4] = np.append(z[self.n_pairs :], [-np.inf, np.inf])[slots]
        arguments[4] = np.append(z[: self.n_pairs], 0.0)[pair]
        if not len(terms.y):
            lower1, upper1, lower2, upper2, rho = arguments
            return rectangle(lower1, upper1, lower2, upper2, rho, order)
        if len(terms.y) == 1:
            jet = polyserial(arguments, terms.y[0], order)
        else:
            jet = normal_pair(arguments, terms.y, order)
        return jet._replace(value=jet.value - self.log_scale[terms.levels].sum(0))

    def add_up(self, z: Array, components: Iterator[Terms], order: int) -> Sums:
        m, t, width = self.n_pairs, self.n_margins + 2, len(self.pair)
        value, in_rho, among_rho = 0.0, np.zeros(m + 1), np.zeros(m + 1)
        in_margins, mixed, among = np.zeros(t), np.zeros(t * width), np.zeros(t * t)
        for terms in (part for each in components for part in each.parts()):
            jet, weight = self.evaluate(z, terms, order), terms.weight
            value += float(jet.value @ weight)
            if order:
                slots, pair = self.places(terms.levels)
                np.add.at(in_rho, pair, jet.gradient[4] * weight)
                scatter(in_margins, slots, jet.gradient[:4] * weight)
            if order == 2:
                hessian, partner = jet.hessian * weight, self.item[terms.levels]
                np.add.at(among_rho, pair, hessian[4, 4])
                scatter(mixed, slots * width + partner[[1, 1, 0, 0]], hessian[4, :4])
                scatter(among, slots[:, None] * t + slots, hessian[:4, :4])
        slot, other = np.nonzero(self.owner[:, None] != np.arange(width - 1))
        entries = (
            mixed[slot * width + other],
            (self.pair[self.owner[slot], other], slot),
        )
        return Sums(
            value,
            np.append(in_rho[:m], in_margins[:-2]),
            among_rho[:m],
            sparse.coo_array(entries, (m, t - 2)),
            among.reshape(t, t)[:-2, :-2],
        )


def scatter(total: Array, where: Indices, values: Array) -> None:
    np.add.at(total.reshape(-1), where.ravel(), values.ravel())
