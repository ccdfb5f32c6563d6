"""Sets of weighted pairs of observations, with the margins that go with them."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from compositelik._types import Array, Indices
from compositelik.components.weights import check_weights
from compositelik.errors import check_memory, listing


@dataclass(frozen=True)
class Pairs:
    """Bivariate components ``first < second``, and univariate ones.

    A conditional density is a pair and a margin of negative weight. ``weight``
    is None where every pair has weight one. ``adjacent`` promises that such pairs
    join each observation to the next in its series, in order.
    """

    first: Indices
    second: Indices
    weight: Array | None = None
    margin: Indices = field(default_factory=lambda: np.empty(0, dtype=np.intp))
    margin_weight: Array = field(default_factory=lambda: np.empty(0))
    adjacent: bool = False


def lagged_pairs(
    position: Indices, sizes: Indices, max_lag: int, lag_weights: Array | None
) -> Pairs:
    """Pair each observation with its next neighbours in consecutive series.

    ``position`` counts the observations. One in no pair adds its own margin.
    """
    n = len(position)
    if len(sizes) == 1 and max_lag == 1 and lag_weights is None:
        return Pairs(position[:-1], position[1:], adjacent=True)
    reach = np.minimum(sizes - 1, max_lag).astype(float)
    count = (reach * sizes - reach * (reach + 1) / 2).sum()
    check_memory(4 * (count - n), f"{count:,.0f} pairs", "Use a smaller max_lag.")
    remaining = np.repeat(np.cumsum(sizes), sizes) - position - 1
    lags = np.arange(1, int(reach.max()) + 1)
    if lag_weights is not None:
        lags = lags[lag_weights[lags - 1] > 0]
    if not lags.size:
        raise ValueError("weights is zero at every lag that the data hold.")
    starts = [np.flatnonzero(remaining >= lag) for lag in lags]
    lag = np.repeat(lags, [len(each) for each in starts])
    first = np.concatenate(starts)
    weight = None if lag_weights is None else lag_weights[lag - 1]
    return with_margins(Pairs(first, first + lag, weight), n)


def by_first_member(pairs: Pairs) -> Pairs:
    """The same pairs in runs, so that each chunk holds few distinct observations."""
    order = np.argsort(pairs.first, kind="stable")
    weight = None if pairs.weight is None else pairs.weight[order]
    first, second = pairs.first[order], pairs.second[order]
    return replace(pairs, first=first, second=second, weight=weight)


def with_margins(pairs: Pairs, n: int) -> Pairs:
    """Add the margin of each of the n observations that is in no pair."""
    paired = np.zeros(n, dtype=bool)
    paired[pairs.first] = paired[pairs.second] = True
    alone = np.flatnonzero(~paired)
    return replace(pairs, margin=alone, margin_weight=np.ones(len(alone)))


def both_ways(pairs: Pairs) -> Pairs:
    """Each member of equally weighted pairs given the other."""
    members = np.concatenate([pairs.first, pairs.second])
    return Pairs(
        pairs.first,
        pairs.second,
        np.full(len(pairs.first), 2.0),
        np.append(pairs.margin, members),
        np.append(pairs.margin_weight, -np.ones(len(members))),
    )


def markov_pairs(sizes: Indices) -> Pairs:
    """The full likelihood of Markov chains: adjacent pairs less inner margins."""
    pairs = lagged_pairs(np.arange(sizes.sum()), sizes, 1, None)
    inner = pairs.second[:-1][pairs.second[:-1] == pairs.first[1:]]
    return Pairs(
        pairs.first,
        pairs.second,
        margin=np.concatenate([pairs.margin, inner]),
        margin_weight=np.concatenate([pairs.margin_weight, -np.ones(len(inner))]),
        adjacent=pairs.adjacent,
    )


def read_pairs(pairs: Any, n_rows: int) -> Indices:
    """Check the user's ``pairs`` as an (m, 2) array of row positions."""
    given = np.asarray(pairs)
    if given.ndim != 2 or given.shape[1] != 2 or not len(given):
        raise ValueError(
            f"pairs must be an (m, 2) array of row positions, not shape {given.shape}."
        )
    if given.dtype.kind not in "iuf" or not np.array_equal(given, np.round(given)):
        raise ValueError("pairs must hold whole row positions, counted from 0.")
    wrong = ((given < 0) | (given >= n_rows)).any(1) | (given[:, 0] == given[:, 1])
    if wrong.any():
        raise ValueError(
            f"pairs must join two different rows between 0 and {n_rows - 1}; "
            f"correct {listing(map(tuple, given[wrong].tolist()))}."
        )
    return given.astype(np.intp)


def chosen_pairs(
    given: Indices,
    weights: Any,
    position: Indices,
    unit: Indices,
    conditional: bool = False,
) -> Pairs:
    """The user's pairs exactly as given, less those with an unobserved member.

    ``position`` maps each input row to its observation, or to -1, and ``unit``
    each observation to its independent unit.
    """
    weight = check_weights(weights, (len(given),), "one for each row of pairs")
    weight = np.ones(len(given)) if weight is None else weight
    usable = (position[given] >= 0).all(1) & (weight > 0)
    if not usable.any():
        raise ValueError("pairs holds no pair whose two responses are observed.")
    members, weight = position[given[usable]], weight[usable]
    across = unit[members[:, 0]] != unit[members[:, 1]]
    if across.any():
        raise ValueError(
            "pairs joins rows of different groups, which are independent: "
            f"remove {listing(map(tuple, given[usable][across].tolist()))}."
        )
    first, second = members.min(1), members.max(1)
    if conditional:
        return Pairs(first, second, weight, members[:, 1], -weight)
    return Pairs(first, second, weight)
