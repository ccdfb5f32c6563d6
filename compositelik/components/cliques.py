"""Sets of observations in which nearly all pairs are components of one class."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from compositelik._types import Array, Indices

# Smaller cliques gain nothing from matrix products, and larger ones need gigabytes.
SMALLEST, LARGEST = 5, 3000
# A batch has about this many members times quadrature nodes or partners.
BATCH = 40_000


class Cliques(NamedTuple):
    """A batch of cliques of one class, padded to one size with the blank observation.

    ``weight`` has a symmetric matrix for each. The pairs are the ``components``, and
    stand in it at the flat positions ``forward`` and, transposed, ``backward``.
    """

    kind: int
    members: Indices
    weight: Array
    components: Indices
    forward: Indices
    backward: Indices


def find_cliques(
    kind: int,
    components: Indices,
    first: Indices,
    second: Indices,
    weight: Array,
    n: int,
) -> Iterator[Cliques]:
    """The cliques among these pairs of n observations; observation n is the blank."""
    links = sparse.coo_array((np.ones(len(first)), (first, second)), (n, n))
    count, label = connected_components(links.tocsr(), directed=False)
    sizes, own = np.bincount(label), label[first]
    full = 5 * np.bincount(own, minlength=count) >= sizes**2
    full &= (sizes >= SMALLEST) & (sizes <= LARGEST)
    ranked = np.flatnonzero(full)[np.argsort(-sizes[full], kind="stable")]
    batches = []
    while ranked.size:
        largest = sizes[ranked[0]]
        step = max(1, BATCH // (largest * max(largest, 100)))
        batches.append(ranked[:step])
        ranked = ranked[step:]
    batch, slot = np.full(count, len(batches)), np.zeros(count, np.intp)
    for b, chosen in enumerate(batches):
        batch[chosen], slot[chosen] = b, np.arange(len(chosen))
    order, starts = np.argsort(label, kind="stable"), np.cumsum(sizes) - sizes
    place = np.empty(n, np.intp)
    place[order] = np.arange(n) - starts[label[order]]
    ends = np.bincount(batch[own], minlength=len(batches)).cumsum()
    runs = np.split(np.argsort(batch[own], kind="stable"), ends)
    for chosen, pairs in zip(batches, runs, strict=False):
        m = sizes[chosen[0]]
        inside = np.arange(m) < sizes[chosen, None]
        members = np.where(
            inside, order.take(starts[chosen, None] + np.arange(m), mode="clip"), n
        )
        i, j, corner = (
            place[first[pairs]],
            place[second[pairs]],
            m * m * slot[own[pairs]],
        )
        forward, backward = corner + m * i + j, corner + m * j + i
        matrix = np.bincount(forward, weight[pairs], members.size * m).reshape(-1, m, m)
        both = matrix + matrix.swapaxes(1, 2)
        yield Cliques(kind, members, both, components[pairs], forward, backward)
