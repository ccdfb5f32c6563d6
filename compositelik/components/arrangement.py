"""Observations in their units, with their pairs and how those are correlated."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from compositelik._types import Array, Indices
from compositelik.components.cliques import Cliques, find_cliques
from compositelik.components.pairs import Pairs
from compositelik.structures.dependence import Dependence, Effects
from compositelik.structures.field import Field


@dataclass(frozen=True)
class Arrangement:
    """Observations are sorted by unit, and ``sizes`` counts those of each.

    In ``components`` a margin is a pair whose second member is a blank: an extra
    observation, after all others, that holds no information.
    """

    sizes: Indices
    pairs: Pairs
    dependence: Dependence
    in_time: bool = False

    @cached_property
    def unit(self) -> Indices:
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    @cached_property
    def components(self) -> tuple[Indices, Indices, Array]:
        """First members, second members and weights."""
        pairs = self.pairs
        weight = np.ones(len(pairs.first)) if pairs.weight is None else pairs.weight
        return (
            np.append(pairs.first, pairs.margin),
            np.append(pairs.second, np.full(len(pairs.margin), len(self.unit))),
            np.append(weight, pairs.margin_weight),
        )

    @cached_property
    def classes(self) -> tuple[Any, Indices]:
        """The distinct separations, and each component's; a blank's comes last."""
        apart = self.dependence.separation(self.pairs.first, self.pairs.second)
        index = np.arange(apart.shape[-1])
        if not isinstance(self.dependence, Field):
            apart, index = np.unique(apart, return_inverse=True)
        return apart, np.append(index, np.full(len(self.pairs.margin), apart.shape[-1]))

    @cached_property
    def cliques(self) -> list[Cliques]:
        """Those of the classes that have many pairs for each observation."""
        (first, second, weight), n = self.components, len(self.unit)
        kinds = self.classes[1][: len(self.pairs.first)]
        found: list[Cliques] = []
        for kind in np.flatnonzero(np.bincount(kinds) > 1.5 * n).tolist():
            own = np.flatnonzero(kinds == kind)
            found += find_cliques(kind, own, first[own], second[own], weight[own], n)
        return found

    @cached_property
    def crossings(self) -> list[Indices]:
        """The groupings that no other contains, if there are several."""
        if not isinstance(self.dependence, Effects):
            return []
        ways = list(self.dependence.levels)
        outer = [a for a in ways if not any(b is not a and nests(a, b) for b in ways)]
        return outer if len(outer) > 1 else []

    @property
    def by_observation(self) -> bool:
        """Whether one unit may be all there is, so that its parts are kept apart."""
        return (
            self.in_time or isinstance(self.dependence, Field) or bool(self.crossings)
        )


def nests(inner: Indices, outer: Indices) -> bool:
    """Whether each level of ``inner`` lies in one level of ``outer``."""
    parent = np.zeros(inner.max() + 1, dtype=np.intp)
    parent[inner] = outer
    return bool((parent[inner] == outer).all())


def cells_of(ways: Any) -> Indices:
    """Number the combinations of levels that occur."""
    cell = ways[0]
    for way in ways[1:]:
        cell = np.unique(cell * (way.max() + 1) + way, return_inverse=True)[1]
    return cell
