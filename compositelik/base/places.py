"""Coordinates and spatial options, from the user's form to sites and pairs."""

import numbers
from typing import Any

import numpy as np
import pandas as pd

from compositelik._types import Array, Indices
from compositelik.base.description import Description
from compositelik.base.intake import (
    Sample,
    as_container,
    as_floats,
    as_table,
    code_groups,
    refuse_infinities,
)
from compositelik.components.pairs import Pairs, with_margins
from compositelik.components.weights import check_weights
from compositelik.errors import check_choice, check_count, listing
from compositelik.structures.field import Field
from compositelik.structures.sites import TIE, Sites
from compositelik.structures.spatial import SPATIAL, SpatialStructure

NEIGHBORS = 10


def split_columns(argument: str, values: Any) -> dict[str, Any]:
    """An argument of several columns, as extras named after it and them."""
    if values is None:
        return {}
    head: Any = values[0] if isinstance(values, list | tuple) and values else None
    if np.ndim(head) == 1 and len(values) < np.size(head):  # columns, not rows
        return {f"{argument} {j + 1}": each for j, each in enumerate(values)}
    table = as_container(values)
    if table.ndim < 2:
        return {f"{argument} 1": values}
    if table.ndim > 2 or not table.shape[1]:
        raise ValueError(f"{argument} must be rows by columns, not {table.shape}.")
    if not isinstance(table, pd.DataFrame):
        return {f"{argument} {j + 1}": each for j, each in enumerate(table.T)}
    if table.columns.has_duplicates:
        raise ValueError(f"{argument} has several columns of one name; rename them.")
    own_index = isinstance(values, pd.DataFrame)
    return {
        f"{argument} {name}": column if own_index else column.array
        for name, column in table.items()
    }


def read_structure(cov_struct: Any) -> SpatialStructure:
    if isinstance(cov_struct, SpatialStructure):
        return cov_struct
    if cov_struct in list(SPATIAL.values()):
        return cov_struct()
    return SPATIAL[check_choice("cov_struct", cov_struct, SPATIAL)]()


def spatial_options(neighbors: Any, max_dist: Any, metric: str) -> dict[str, Any]:
    check_choice("metric", metric, ("euclidean", "great_circle"))
    if max_dist is not None and not (
        isinstance(max_dist, numbers.Real) and float(max_dist) > 0
    ):
        raise ValueError(f"max_dist must be a positive distance, not {max_dist!r}.")
    count = None if neighbors is None else check_count("neighbors", neighbors)
    return {"neighbors": count, "max_dist": max_dist, "metric": metric}


def make_sites(coords: Array, field: Indices, metric: str) -> Sites:
    spherical = metric == "great_circle"
    if spherical and (coords.shape[1] != 2 or (np.abs(coords) > [540, 90]).any()):
        raise ValueError(
            "With metric='great_circle', coords must be longitude and then latitude, "
            f"in degrees; these span {coords.min(0)} to {coords.max(0)}."
        )
    return Sites.at(coords, field, spherical)


def repeated_sites(sites: Sites) -> Indices:
    """Among sites in their order, those that share their place with another."""
    same = (np.diff(sites.points) == 0).all(0) & (np.diff(sites.field) == 0)
    return np.flatnonzero(np.append(same, False) | np.append(False, same))


def coordinates(sample: Sample, axes: list[str], rows: Indices) -> Array:
    return np.array([as_floats(sample.take(name, rows), name) for name in axes]).T


def new_coordinates(frame: Any, coords: Any, axes: list[str]) -> Array:
    """New places: as given, or from the columns of a frame. Columns match by name."""
    names = [name.removeprefix("coords ") for name in axes]
    if isinstance(coords, str) or (
        isinstance(coords, list | tuple) and all(isinstance(c, str) for c in coords)
    ):
        names, coords = [coords] if isinstance(coords, str) else list(coords), None
    table = frame if coords is None else as_container(coords)
    if isinstance(table, pd.DataFrame) and set(names) <= set(map(str, table)):
        table = table.rename(columns=str)[names]
    elif coords is None:
        raise ValueError(f"Give coords, or an exog with the columns {listing(names)}.")
    values = as_table(table, "coords")[0]
    if values.ndim == 1:
        values = values[:, None] if len(axes) == 1 else values[None]
    if values.shape[1] != len(axes):
        raise ValueError(
            f"coords must have {len(axes)} columns, not {values.shape[1]}."
        )
    refuse_infinities(values, "coords", names, None)
    return values


def read_field(
    sample: Sample, options: dict[str, Any], structure: SpatialStructure, repeats: bool
) -> tuple[Indices, Field, pd.Index | None]:
    """The observed rows in the order of their sites, the field, and its labels.

    ``repeats`` says whether two rows may be perfectly correlated.
    """
    cells, names = np.flatnonzero(~np.isnan(sample.endog)), options["axes"]
    coords, labels = coordinates(sample, names, cells), None
    field: Indices = np.zeros(len(cells), dtype=np.intp)
    if "groups" in sample.all_extras:
        field, found = code_groups(sample.take("groups", cells))
        # Fields go by content, so that seeded steps do not depend on their labels.
        marks = np.sin(pd.factorize(sample.endog[cells], sort=True)[0] + 1.0)
        marks *= 2 + np.sin(pd.factorize(coords[:, 0], sort=True)[0])
        slots = np.argsort(np.bincount(field, marks), kind="stable")
        field, labels = np.argsort(slots)[field], pd.Index(found)[slots]
    sites = make_sites(coords, field, options["metric"])
    if structure.anisotropy and (sites.spherical or len(names) != 2):
        raise ValueError("anisotropy needs two Euclidean coordinates; project them.")
    order = sites.order()
    sites = sites.take(order)
    if (twice := repeated_sites(sites)).size:  # these, too, need an order of their own
        keys = (*sample.exog[cells[order]].T, *sites.points[::-1], sites.field)
        order = order[np.lexsort((sample.endog[cells[order]], *keys))]
        # That order must not tell of the responses, or blocks and neighbours would.
        scrambled = np.random.default_rng(0).permutation(len(order))
        order = order[np.lexsort((scrambled, *sites.points[::-1], sites.field))]
        if structure.nugget == 0 and not repeats:
            raise ValueError(
                f"coords repeats a place at rows "
                f"{listing(sample.labels(cells[order][twice]), 12)}, which needs a "
                "nugget. Estimate one, give groups if these are replicates, or "
                "combine the rows."
            )
    if not (np.diff(sites.points).any(0) & (np.diff(sites.field) == 0)).any():
        raise ValueError(
            "range cannot be identified: no field has observed responses at two "
            "different places. Check coords and groups."
        )
    return cells[order], Field(sites, structure), labels


def label_order(labels: pd.Index | None) -> Indices | None:
    """Each field's place among the sorted labels."""
    return None if labels is None else pd.factorize(labels, sort=True)[0]


def nearby_pairs(
    sites: Sites, options: dict[str, Any], description: Description
) -> Pairs:
    """The pairs that ``neighbors`` and ``max_dist`` choose, and the lone margins."""
    check_weights(options["weights"], (), "which sites take only together with pairs")
    neighbors, max_dist = options["neighbors"], options["max_dist"]
    if neighbors is None and max_dist is None:
        neighbors = NEIGHBORS
    first, second = sites.pairs(neighbors, max_dist)
    if not len(first):
        raise ValueError(
            f"No two sites lie within max_dist={max_dist:g}; the typical distance to "
            f"the nearest is {sites.spacing:.4g}."
        )
    limits = {"Neighbors": neighbors, "Max distance": max_dist}
    description.facts |= {name: f"{v:g}" for name, v in limits.items() if v is not None}
    description.facts["Pairs"] = str(len(first))
    return with_margins(Pairs(first, second), len(sites))


def check_distances(field: Field, pairs: Pairs) -> None:
    """Pairs at few distances cannot determine a curve of more parameters."""
    needed = [name for name in field.names if not name.startswith("aniso")]
    every = slice(None, None, 1 + len(pairs.first) // 20_000)
    for part in (every, slice(None)):
        apart = np.sort(field.sites.separation(pairs.first[part], pairs.second[part]))
        distinct = 1 + np.count_nonzero(apart[1:] > apart[:-1] * (1 + TIE))
        if distinct >= len(needed) and apart[-1] > 0:
            return
    raise ValueError(
        f"The pairs lie at only {distinct} distance(s), which cannot identify "
        f"{listing(needed)}. Use more neighbors or a larger max_dist, or fix some of "
        "them in a cov_struct object."
    )
