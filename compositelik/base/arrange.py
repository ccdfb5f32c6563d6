"""From groups, times and coordinates to the pairs of a latent correlation model."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.linalg import toeplitz
from scipy.sparse.csgraph import connected_components

from compositelik._types import Array, Indices
from compositelik.base import places
from compositelik.base.description import Description, Layout
from compositelik.base.intake import Sample, code_groups
from compositelik.base.timeline import Timeline
from compositelik.components.arrangement import Arrangement, nests
from compositelik.components.pairs import (
    Pairs,
    by_first_member,
    chosen_pairs,
    lagged_pairs,
    read_pairs,
    with_margins,
)
from compositelik.components.weights import (
    check_weights,
    is_default,
    pilot_correlation,
    size_weights,
)
from compositelik.errors import check_memory, listing
from compositelik.structures.dependence import (
    Dependence,
    Effects,
    Exchangeable,
    Occasions,
    Serial,
)
from compositelik.structures.domains import (
    Between,
    Closed,
    IntraclassCorrelation,
    autocorrelation,
)
from compositelik.structures.spatial import SpatialStructure

# Series of up to this length use all their pairs, and longer ones so many lags.
SHORT_SERIES, LONG_SERIES_LAGS = 12, 3
# Nearer than this to one, a latent correlation is on the boundary.
MARGIN = 1e-6
CORRELATION = Between(margin=MARGIN)


@dataclass
class Arranger:
    """Sorts a sample's observed cells into units, and pairs them.

    ``cov_struct`` in the options is a name, a spatial structure, or ``"effects"``
    for one latent effect per level of each grouping.
    """

    sample: Sample
    options: dict[str, Any]
    description: Description
    repeats: bool  # whether two latent values may be one and the same
    cells: Indices = field(init=False)
    sizes: Indices = field(init=False)
    labels: Any = None  # of the units, sorted
    slots: Any = None  # each unit's place among them

    def arrange(self) -> tuple[Arrangement, Layout]:
        kind, facts = self.options["cov_struct"], self.description.facts
        facts |= {"Components": "pairwise", "Weights": "equal"}
        if isinstance(kind, SpatialStructure):
            pairs, dependence = self._in_space(kind)
        elif kind in ("exchangeable", "effects"):
            pairs, dependence = self._in_groups(kind)
        else:
            pairs, dependence = self._on_occasions(kind)
        names = {"effects": "shared by group"}
        facts["Latent correlation"] = (
            names.get(kind, kind) if isinstance(kind, str) else kind.describe()
        )
        in_time = kind in ("ar1", "toeplitz") and self.sample.endog.ndim == 1
        arrangement = Arrangement(self.sizes, pairs, dependence, in_time)
        if crossings := arrangement.crossings:
            self.description.units = " x ".join(str(way.max() + 1) for way in crossings)
        if arrangement.by_observation:
            own = np.arange(len(self.cells)), self.cells, self.sample.endog.size
            return arrangement, Layout(self.cells, *own, self.slots)
        by_unit = arrangement.unit, self.slots, len(self.slots)
        return arrangement, Layout(self.cells, *by_unit)

    def _observed(self, groups: str = "groups") -> Indices:
        """Set the cells and the units' labels, and return each cell's unit."""
        sample = self.sample
        self.cells = cells = np.flatnonzero(~np.isnan(sample.endog))
        if sample.endog.ndim > 1:
            unit, rows = code_groups(cells // sample.endog.shape[1])
            known = sample.rows if sample.index is None else sample.index
            self.labels = known[rows]
        else:
            unit, self.labels = code_groups(sample.take(groups, cells), groups)
        return unit

    def _sort(self, unit: Indices, marks: Array, *keys: Any) -> Indices:
        """Sort by unit, then by keys. Units go by content, so that seeded simulations
        do not depend on their labels or on the order of the rows."""
        self.slots = _by_content(unit, marks)
        unit = np.argsort(self.slots)[unit]
        order = np.lexsort((*keys, unit))
        self.cells, self.sizes = self.cells[order], np.bincount(unit)
        return order

    def _given_pairs(self) -> Pairs | None:
        if self.options["pairs"] is None:
            return None
        pairs = chosen_pairs(
            read_pairs(self.options["pairs"], self.sample.n_input),
            self.options["weights"],
            self.sample.positions(self.cells),
            np.repeat(np.arange(len(self.sizes)), self.sizes),
        )
        self.description.describe_pairs(pairs, len(self.cells))
        return pairs

    def _lagged(self, sizes: Indices, lags: int | None, weights: Any = None) -> Pairs:
        if sizes.max() < 2:
            raise ValueError(
                "The latent correlation cannot be identified: no group has two "
                "observed responses. Check groups."
            )
        if lags is not None and lags < sizes.max() - 1:
            self.description.facts["Components"] = f"pairwise, lags 1 to {lags}"
        else:
            count = float(sizes @ (sizes - 1.0) / 2)
            way_out = "Give max_lag, to pair each row with only so many others."
            check_memory(16 * count, f"{count:,.0f} pairs", way_out)
        pairs = lagged_pairs(
            np.arange(sizes.sum()), sizes, lags or sizes.max(), weights
        )
        return by_first_member(pairs)

    def _weighted(self, pairs: Pairs, by_observation: Array) -> Pairs:
        weights = by_observation[pairs.first], by_observation[pairs.margin]
        return replace(pairs, weight=weights[0], margin_weight=weights[1])

    def _unit_weighted(self, pairs: Pairs) -> Pairs:
        weights = group_weights(self.options["weights"], self.labels)
        if weights is None:
            return pairs
        self.description.facts["Weights"] = "given"
        weights = weights[self.slots]
        return self._weighted(pairs, np.repeat(weights, self.sizes))

    def _in_space(self, structure: SpatialStructure) -> tuple[Pairs, Dependence]:
        self.cells, dependence, labels = places.read_field(
            self.sample, self.options, structure, self.repeats
        )
        self.sizes, self.slots = dependence.sizes, places.label_order(labels)
        pairs = self._given_pairs() or places.nearby_pairs(
            dependence.sites, self.options, self.description
        )
        places.check_distances(dependence, pairs)
        return pairs, dependence

    def _in_groups(self, kind: str) -> tuple[Pairs, Dependence]:
        names = self.options["groupings"]
        ways = [self._observed(name) for name in names or ["groups"]]
        unit, sample = _connected(ways), self.sample
        marks, keys = _marks(sample, self.cells), ways[::-1]
        coded = [np.argsort(_by_content(way, marks))[way] for way in ways]
        if sample.endog.ndim > 1:
            keys = [self.cells]
        elif self.options["max_lag"] is None:
            keys = [marks, *coded[::-1]]
        elif "time" in sample.all_extras:
            keys = [pd.factorize(sample.take("time", self.cells), sort=True)[0]]
        order = self._sort(unit, marks, *keys)
        levels = np.array(coded)[:, order]
        pairs = self._given_pairs() or self._pairs_in_levels(levels)
        if kind == "effects":
            shown = [name.removeprefix("groups ") for name in names or ["groups"]]
            _check_effects(levels, shown)
            return pairs, Effects(levels, shown, Closed(0.0, 1.0))
        typical = max(2 * len(pairs.first) / self.sizes[self.sizes > 1].sum(), 1.0)
        domain = IntraclassCorrelation(pole=-1 / typical, margin=MARGIN)
        return pairs, Exchangeable(self.sizes, domain)

    def _pairs_in_levels(self, levels: Indices) -> Pairs:
        """Pairs that share a level, each taken in the finest grouping that holds it."""
        given, lags = self.options["weights"], self.options["max_lag"]
        ranks = pd.Series(self.sample.endog.ravel()[self.cells]).rank().to_numpy()
        adapts = is_default(given) and self.sample.endog.ndim == 1
        parts, finer = [], levels[:0]
        for level in levels[np.argsort(-levels.max(1), kind="stable")]:
            order, sizes = np.argsort(level, kind="stable"), np.bincount(level)
            if sizes.max() == 1 and len(levels) > 1:
                continue
            own, weights = self._lagged(sizes, lags), np.ones(len(sizes))
            if adapts and np.ptp(sizes):
                pilot = pilot_correlation(ranks[order], sizes)
                weights = size_weights(sizes, pilot, "pairwise", 0.0)
                if lags is not None:  # a row has fewer partners than its group offers
                    weights *= np.maximum((sizes - 1) / (2 * lags), 1)
                self.description.facts["Weights"] = "adaptive"
            if len(levels) == 1:
                weighted = self._weighted(own, np.repeat(weights, sizes))
                return self._unit_weighted(weighted)
            first, second = order[own.first], order[own.second]
            new = (finer[:, first] != finer[:, second]).all(0)
            parts.append((first[new], second[new], weights[level[first[new]]]))
            finer = np.vstack([finer, level])
        check_weights(given, (), "which several groupings take only with pairs")
        first, second, weights = map(np.concatenate, zip(*parts, strict=True))
        return with_margins(Pairs(first, second, weights), len(self.cells))

    def _on_occasions(self, kind: str) -> tuple[Pairs, Dependence]:
        sample, lags = self.sample, self.options["max_lag"]
        if sample.endog.ndim > 1:
            unit = self._observed()
            when: Any = self.cells % sample.endog.shape[1]
            shown = sample.endog_names
        elif kind == "unstructured":
            unit, when, shown = self._occasions()
        else:
            timeline = Timeline(sample, self.options["time_step"], "rho")
            self.cells, self.labels = timeline.cells, timeline.labels
            unit = np.repeat(np.arange(len(timeline.sizes)), timeline.sizes)
            when = timeline.counts
            self.description.facts["Time step"] = str(timeline.step)
            if lags is None and timeline.sizes.max() > SHORT_SERIES:
                lags = LONG_SERIES_LAGS
        marks = np.sin(_marks(sample, self.cells) * (2 + np.sin(when - when.min())))
        when = when[self._sort(unit, marks, when)]
        pairs = self._given_pairs()
        if pairs is None and kind != "unstructured":
            shape = (lags or self.sizes.max() - 1,)
            weights = check_weights(self.options["weights"], shape, "one for each lag")
            pairs = self._lagged(self.sizes, lags, weights)
            if weights is not None:
                self.description.facts["Weights"] = "given"
        pairs = pairs or self._unit_weighted(self._lagged(self.sizes, lags))
        unit = np.repeat(np.arange(len(self.sizes)), self.sizes)
        if kind == "unstructured":
            return pairs, _unstructured(unit, when, shown, pairs)
        gaps = np.unique(when[pairs.second] - when[pairs.first])
        steps = np.diff(when)[np.diff(unit) == 0]
        if kind == "ar1":
            domain = autocorrelation(steps, gaps)
            domain = replace(domain, margin=MARGIN / max(domain.typical, 1))
            return pairs, Serial(when, self.sizes, domain)
        if (steps != np.rint(steps)).any():
            raise ValueError(
                "cov_struct='toeplitz' needs whole time steps. Give a time_step, or "
                "use 'ar1'."
            )
        when = np.rint(when - when[np.cumsum(self.sizes) - self.sizes][unit])
        return pairs, _toeplitz(unit, when.astype(np.intp), gaps.astype(np.intp))

    def _occasions(self) -> tuple[Indices, Indices, list[str]]:
        unit = self._observed()
        when, labels = code_groups(self.sample.take("time", self.cells), "time")
        twice = pd.Series(unit * len(labels) + when).duplicated(keep=False).to_numpy()
        if twice.any():
            rows = self.sample.labels(self.cells[twice])
            raise ValueError(
                f"time has duplicates within a group, at rows {listing(rows)}. Each "
                "group may be observed once on each occasion."
            )
        numbers = labels.dtype.kind == "f"
        return unit, when, [f"{each:.12g}" if numbers else str(each) for each in labels]


def _marks(sample: Sample, cells: Indices) -> Array:
    """A number for each observation that is free of units and of the levels' codes."""
    exog = sample.exog[cells // len(sample.endog_names)]
    spread = np.where(np.ptp(exog, axis=0), exog.std(0), np.inf)
    columns = [(exog - exog.mean(0)) / spread]
    if sample.endog.ndim == 1:
        columns.append(pd.factorize(sample.endog[cells], sort=True)[0][:, None])
    else:
        ranks = pd.DataFrame(sample.endog).rank(method="dense").to_numpy()
        columns.append(ranks.ravel()[cells, None])
    table = np.hstack(columns)
    return np.sin(1 + table @ np.sqrt(np.arange(2, table.shape[1] + 2)))


def _by_content(unit: Indices, marks: Array) -> Indices:
    return np.lexsort((np.bincount(unit, marks), np.bincount(unit)))


def _connected(ways: list[Indices]) -> Indices:
    """Independent units: the sets of rows that shared levels join."""
    if len(ways) == 1:
        return ways[0]
    starts = np.cumsum([0, *(way.max() + 1 for way in ways)])
    ends = np.tile(ways[0], len(ways)), (np.array(ways) + starts[:-1, None]).ravel()
    graph = sparse.csr_array((np.ones(len(ends[0])), ends), (starts[-1],) * 2)
    return connected_components(graph, directed=False)[1][ways[0]].astype(np.intp)


def _check_effects(levels: Indices, names: list[str]) -> None:
    for a, b in combinations(range(len(names)), 2):
        if nests(levels[a], levels[b]) and nests(levels[b], levels[a]):
            raise ValueError(
                f"groups {names[a]!r} and {names[b]!r} divide the rows in the same "
                "way, so their variances cannot be told apart. Leave one out."
            )
    for name, level in zip(names, levels, strict=True):
        if not level.any():
            raise ValueError(
                f"The grouping {name!r} has one level, so its variance cannot be "
                "identified. Check groups."
            )


def _unstructured(
    unit: Indices, when: Indices, labels: list[str], pairs: Pairs
) -> Occasions:
    q = len(labels)
    check_memory(q**4, f"Correlations of {q:,} occasions", "Use cov_struct='ar1'.")
    row, column = np.tril_indices(q, -1)
    entry = np.full((q, q), -1)
    entry[row, column] = entry[column, row] = np.arange(len(row))
    names = [f"corr({labels[j]},{labels[i]})" for i, j in zip(row, column, strict=True)]
    counts = np.bincount(entry[when[pairs.first], when[pairs.second]], None, len(names))
    if not counts.all():
        raise ValueError(
            f"{listing(np.array(names)[counts == 0].tolist())} cannot be identified: "
            "no pair holds both responses. Leave one out, or use another cov_struct."
        )
    return Occasions(unit, when, entry, names, CORRELATION)


def _toeplitz(unit: Indices, when: Indices, gaps: Indices) -> Occasions:
    span = np.arange(when.max() + 1)
    check_memory(4 * len(span) ** 2, "A Toeplitz matrix", "Use cov_struct='ar1'.")
    place = np.full(len(span), -1)
    place[gaps] = np.arange(len(gaps))
    names = [f"rho.L{gap}" for gap in gaps]
    return Occasions(unit, when, toeplitz(place), names, CORRELATION)


def group_weights(weights: Any, labels: Any) -> Array | None:
    """The user's weight for each cluster, in the order of ``labels``."""
    by_label = isinstance(weights, pd.Series) and len(weights) == len(labels)
    if by_label or (isinstance(weights, Mapping) and not is_default(weights)):
        if absent := [label for label in labels.tolist() if label not in weights]:
            raise ValueError(f"weights has no value for the groups {listing(absent)}.")
        weights = [weights[label] for label in labels.tolist()]
    values = check_weights(weights, (len(labels),), "one for each group")
    if values is not None and not values.all():
        raise ValueError("weights is zero for a group; leave its rows out instead.")
    return values
