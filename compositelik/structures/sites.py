"""Places, their distances, and their neighbours by k-d tree."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from compositelik._types import Array, Indices
from compositelik.errors import check_memory

EARTH_RADIUS = 6371.0088  # km
# Distances that agree to this share are equal, whatever rounding did to them.
TIE = 1e-6


@dataclass(frozen=True)
class Sites:
    """Points in space, by columns. Those of different ``field`` are never neighbours.

    On a sphere they are three-dimensional, and distances are arcs in kilometres.
    """

    points: Array
    field: Indices
    spherical: bool = False

    @classmethod
    def at(cls, coords: Array, field: Indices, spherical: bool) -> "Sites":
        """From rows of coordinates; on a sphere, longitude and latitude in degrees."""
        if not spherical:
            return cls(np.ascontiguousarray(coords.T), field)
        lon, lat = np.radians(coords.T)
        ring = np.cos(lat)
        points = np.array([ring * np.cos(lon), ring * np.sin(lon), np.sin(lat)])
        # Rounding makes one place of longitudes 360 degrees apart, and of a pole.
        return cls(np.round(EARTH_RADIUS * points, 8), field, True)

    def __len__(self) -> int:
        return len(self.field)

    def take(self, rows: Any) -> "Sites":
        return replace(self, points=self.points[:, rows], field=self.field[rows])

    def joined(self, other: "Sites") -> "Sites":
        points = np.hstack([self.points, other.points])
        return replace(self, points=points, field=np.append(self.field, other.field))

    def order(self) -> Indices:
        """By field and place: an order that is free of the rows' own."""
        return np.lexsort((*self.points[::-1], self.field))

    @cached_property
    def extent(self) -> float:
        return float(np.linalg.norm(np.ptp(self.points, axis=1)))

    @cached_property
    def sides(self) -> Array:
        """Those of the box that holds the sites, but for a few remote ones."""
        low, high = np.quantile(
            self.points[:, :: 1 + len(self) // 5000], [0.03, 0.97], 1
        )
        return (high - low) / 0.94

    @cached_property
    def span(self) -> float:
        return float(np.linalg.norm(self.sides)) or self.extent

    @cached_property
    def spacing(self) -> float:
        """The median distance from a place to the nearest other one."""
        rows = self.searchable[self.order()]
        rows = rows[np.append(True, (rows[1:] != rows[:-1]).any(1))]
        tree = self.tree if len(rows) == len(self) else _tree(rows)
        found = tree.query(rows[:: 1 + len(rows) // 2000], [2])[0]
        return float(np.median(found[found <= 2 * self.extent]))

    @cached_property
    def searchable(self) -> Array:
        """Rows of coordinates, with one more that sets the fields far apart."""
        if not self.field.any():
            return np.ascontiguousarray(self.points.T)
        return np.column_stack([self.points.T, 4 * self.extent * self.field])

    @cached_property
    def tree(self) -> Any:
        return _tree(self.searchable)

    def separation(self, first: Any, second: Any, directed: bool = False) -> Array:
        """Distances or, if ``directed``, offsets with the coordinate first."""
        offsets = [axis[first] - axis[second] for axis in self.points]
        if directed:
            return np.array(offsets)
        chord = np.sqrt(sum(each * each for each in offsets))
        if not self.spherical:
            return chord
        return 2 * EARTH_RADIUS * np.arcsin(np.minimum(chord / (2 * EARTH_RADIUS), 1))

    def _chord(self, distance: float | None) -> float:
        if distance is not None and self.spherical:
            angle = min(distance / EARTH_RADIUS, np.pi)
            distance = 2 * EARTH_RADIUS * np.sin(angle / 2)
        return min(np.inf if distance is None else distance, 2 * self.extent)

    def pairs(
        self, neighbors: int | None, max_dist: float | None
    ) -> tuple[Indices, Indices]:
        """Unordered pairs, once each, that meet both limits.

        A pair counts if either member is among the other's nearest ``neighbors``;
        sites that tie for the last place are all kept.
        """
        n, reach = len(self), self._chord(max_dist) * (1 + TIE)
        if neighbors is None:
            _check_pairs(self._count_pairs(reach))
            first, second = self.tree.query_pairs(reach, output_type="ndarray").T
            return np.divmod(np.sort(first * n + second), n)
        _check_pairs(n * min(neighbors, n))
        order = self.order()
        starts = np.flatnonzero(
            np.diff(self.searchable[order], axis=0, prepend=np.nan).any(1)
        )
        if np.diff(starts, append=n).max() > max(neighbors // 2, 1):
            return self._pairs_of_crowds(order, starts, neighbors, max_dist)
        rows, width, keys = self.tree.indices, neighbors + 2, []
        while rows.size:
            distance, other = self.tree.query(
                self.searchable[rows], width, distance_upper_bound=reach
            )
            inside = (distance <= distance[:, [neighbors]] * (1 + TIE)) & (other < n)
            done = ~inside[:, -1]
            inside &= done[:, None] & (other != rows[:, None])
            own, other = np.repeat(rows, inside.sum(1)), other[inside]
            keys.append(np.minimum(own, other) * n + np.maximum(own, other))
            rows, width = rows[~done], 2 * width
        ordered = np.sort(np.concatenate(keys))
        return np.divmod(ordered[np.diff(ordered, prepend=-1) > 0], n)

    def _pairs_of_crowds(
        self, order: Indices, starts: Indices, neighbors: int, max_dist: float | None
    ) -> tuple[Indices, Indices]:
        """Where rows crowd on places, those would be one another's only neighbours.

        So each row is paired with the next few at its place, and with one row of each
        neighbouring place.
        """
        n, sizes = len(self), np.diff(starts, append=len(self))
        a, b = self.take(order[starts]).pairs(neighbors, max_dist)
        counts = np.maximum(sizes[a], sizes[b])
        turn = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
        ends = [
            [starts[e] + turn % sizes[e] for e in np.repeat([a, b], counts, axis=1)]
        ]
        place = np.repeat(np.arange(len(sizes)), sizes)
        for lag in range(1, max(neighbors // 2, 1) + 1):
            rows = np.flatnonzero(place[lag:] == place[:-lag])
            ends.append([rows, rows + lag])
        first, second = np.sort(order[np.hstack(ends)], axis=0)
        return np.divmod(np.sort(first * n + second), n)

    def sampled_pairs(self, max_dist: float, most: int) -> tuple[Indices, Indices]:
        """About ``most`` pairs at most: those within ``max_dist`` among some sites."""
        share = min(np.sqrt(most / max(self._count_pairs(self._chord(max_dist)), 1)), 1)
        rows = np.flatnonzero(np.random.default_rng(0).uniform(size=len(self)) < share)
        first, second = self.take(rows).pairs(None, max_dist)
        return rows[first], rows[second]

    def _count_pairs(self, chord: float) -> float:
        sample = self.searchable[:: 1 + len(self) // 200]
        near = self.tree.query_ball_point(sample, chord, return_length=True)
        return len(self) * (near.mean() - 1) / 2

    def nearest(self, new: "Sites", count: int) -> Indices:
        """Columns of the sites nearest to each new one in its field, padded with -1."""
        places = self.searchable.shape[1]
        rows = np.column_stack([new.points.T, 4 * self.extent * new.field])[:, :places]
        found = self.tree.query(rows, range(1, min(count, len(self)) + 1))[1].T
        return np.where(self.field[found] == new.field, found, -1)

    def earlier_neighbors(self, neighbors: int) -> tuple[Indices, Indices]:
        """Each site's rank in a scrambled order, and its nearest earlier sites.

        These come in columns, nearest first, and -1 fills those that have too few. The
        sites must stand in their ``order``.
        """
        n, rng = len(self), np.random.default_rng(0)
        _check_pairs(n * neighbors / 4)
        sequence, result = rng.permutation(n), np.full((neighbors, n), -1, np.int32)
        rank = np.argsort(sequence)
        # A fixed jitter breaks the ties of a grid in the same way in any unit.
        jitter = rng.uniform(size=self.searchable.shape)
        points = self.searchable + 1e-3 * self.spacing * jitter
        end = n
        while end > 1:
            # Most neighbours of the last third of these sites come earlier.
            members = np.flatnonzero(rank < end)
            tree, begin = _tree(points[members]), 0 if end < 200 else 2 * end // 3
            rows = members[tree.indices]
            rows, width = rows[rank[rows] >= begin], neighbors * 4 // 3 + 2
            members, ranks = np.append(members, -1), np.append(rank[members], n)
            while rows.size:
                found = tree.query(
                    points[rows], width, distance_upper_bound=2 * self.extent
                )[1]
                earlier = ranks[found] < rank[rows, None]
                place = np.cumsum(earlier, axis=1, dtype=np.int32)
                row, column = np.nonzero(earlier & (place <= neighbors))
                result[place[row, column] - 1, rows[row]] = members[found[row, column]]
                short = (place[:, -1] < neighbors) & (found[:, -1] < end)
                rows, width = rows[short], 2 * width
            end = begin
        return rank, result


def _tree(rows: Array) -> Any:
    return KDTree(rows, balanced_tree=False, compact_nodes=False)


def _check_pairs(count: float) -> None:
    check_memory(
        6 * count, f"{count:,.0f} pairs", "Use fewer neighbors, or a smaller max_dist."
    )
