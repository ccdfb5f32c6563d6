"""A table of yearly maxima and a table of sites, matched and checked."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from compositelik._linalg import chunks
from compositelik._types import Array, Indices, Mask
from compositelik.base.codes import far_codes, high_code, isolated_codes
from compositelik.base.description import Description
from compositelik.base.formula import (
    Terms,
    as_frame,
    evaluate_formula,
    split_outside_brackets,
)
from compositelik.base.intake import PANDAS, Sample, as_container, as_table
from compositelik.base.places import (
    check_distances,
    make_sites,
    nearby_pairs,
    repeated_sites,
)
from compositelik.components.pairs import Pairs
from compositelik.components.weights import outcome_weights
from compositelik.errors import DataWarning, UnavailableError, listing, warn
from compositelik.likelihoods.extremal_pairs import Network
from compositelik.structures.extremal import Process
from compositelik.structures.field import Field
from compositelik.structures.sites import Sites

MARGINS = ("loc", "scale", "shape")


def _labels(values: Any, argument: str) -> list[str]:
    labels = ["_".join(map(str, v)) if isinstance(v, tuple) else str(v) for v in values]
    if twice := [label for label, n in Counter(labels).items() if n > 1]:
        raise ValueError(f"{argument} repeats {listing(twice)}; give each site once.")
    return labels


def match_sites(endog: Any, sites: pd.DataFrame, indexed: bool) -> Indices:
    """The row of ``sites`` for each column of ``endog``."""
    if endog.ndim != 2 or endog.shape[1] < 2:
        raise ValueError(
            f"endog must be years by at least two sites, not shape {endog.shape}. For "
            "long data, use data.pivot(index='year', columns='site', values=...)."
        )
    if not isinstance(endog, pd.DataFrame):
        if endog.shape[1] != len(sites):
            raise ValueError(
                f"endog has {endog.shape[1]} columns but sites has {len(sites)} rows; "
                "give years in rows, and one column for each site."
            )
        return np.arange(len(sites))
    columns = pd.Index(_labels(endog.columns, "The header of endog"))
    labels, source = sites.index, "The index of sites"
    if not (indexed and columns.isin(sites.index.map(str)).any()):
        holders = [c for _, c in sites.items() if columns.isin(c.map(str)).all()]
        if len(holders) == 1:
            labels, source = holders[0], f"The column {holders[0].name!r} of sites"
    rows = pd.Index(_labels(labels, source))
    order = rows.get_indexer(columns)
    faults = []
    if (order < 0).any():
        faults.append(f"sites has no row for {listing(columns[order < 0])} of endog")
    if (unused := ~rows.isin(columns)).any():
        faults.append(f"endog has no column for {listing(rows[unused])} of sites")
    if faults and not indexed:
        raise ValueError(
            f"{', and '.join(faults)}. Exactly one column of sites must hold the "
            "column labels of endog, and no others. To match by position, pass endog "
            "as an array."
        )
    if faults:
        raise ValueError(
            f"{', and '.join(faults)}. The columns of endog must be the index of "
            "sites: use set_index for site names and years, and "
            "sites.loc[endog.columns] to leave sites out."
        )
    return order


def _cells(sample: Sample, where: Mask) -> str:
    rows, columns = np.nonzero(where)
    return listing(
        f"{sample.endog[i, j]:g} at site {sample.endog_names[j]}, row {label}"
        for i, j, label in zip(rows, columns, sample.labels(rows), strict=False)
    )


def _refuse_codes(sample: Sample, coded: Mask) -> None:
    if coded.any():
        raise ValueError(
            f"endog seems to hold a missing-value code: {_cells(sample, coded)}. "
            "Replace it with NaN."
        )


def check_maxima(sample: Sample, frechet: bool) -> None:
    values, names = sample.endog, np.array(sample.endog_names)
    seen = ~np.isnan(values)
    if (empty := ~seen.any(0)).any():
        raise ValueError(
            f"endog has no values at {listing(names[empty].tolist())}. Leave these out "
            "of endog and sites; return_level takes any new site."
        )
    _refuse_codes(sample, far_codes(values))
    if frechet and (values <= 0).any():
        raise ValueError(
            "With margins='frechet', endog must be positive, but it has "
            f"{_cells(sample, values <= 0)}. Use margins='gev' for raw maxima, and "
            "NaN for missing values."
        )
    same = np.nanmin(values, axis=0) == np.nanmax(values, axis=0)
    same &= (seen.sum(0) > 4) | (np.ptp(values[seen]) == 0)
    if same.any():
        raise ValueError(
            f"endog is constant at {listing(names[same].tolist())}, which no law of "
            "maxima allows. Correct these sites, or leave them out."
        )
    if frechet:
        # However dependent the sites, this mean varies no more than one site's does.
        mean = np.exp(-1 / values[seen]).mean()
        if abs(mean - 0.5) > max(1.2 / np.sqrt(len(values)), 0.1):
            warn(
                f"endog has median {np.median(values[seen]):.3g}, but unit Fréchet "
                "values have 1.44. Use margins='gev' for raw maxima.",
                DataWarning,
            )
        return
    _refuse_codes(sample, isolated_codes(values))
    if (coded := high_code(values)).any():
        warn(
            f"endog may hold a missing-value code: {_cells(sample, coded)}, far above "
            "all other values. Replace it with NaN if so.",
            DataWarning,
        )
    lower, median, upper = np.nanquantile(values, [0.25, 0.5, 0.75], axis=0)
    spread = np.maximum(upper - lower, np.median(upper - lower))
    if (
        far := (values < median - 6 * spread) & (seen.sum(0) >= 10) & (spread > 0)
    ).any():
        warn(
            f"endog has values far below their site's others: {_cells(sample, far)}. "
            "They will dominate the fit. Set them to NaN if they are wrong or come "
            "from incomplete years.",
            DataWarning,
        )


def _refuse_gaps(values: Array, what: str, index: pd.Index) -> Array:
    if (bad := ~np.isfinite(values).all(1)).any():
        raise ValueError(
            f"{what} is missing or infinite at the sites {listing(index[bad])}. "
            "Complete it, or leave those sites out."
        )
    return values


def read_coords(coords: Any, frame: pd.DataFrame) -> tuple[Array, list[Any] | None]:
    """A row for each of ``frame``, and the columns that were named, if any."""
    axes = [coords] if isinstance(coords, str) else None
    if isinstance(coords, list | tuple | pd.Index) and all(
        isinstance(each, str) for each in coords
    ):
        axes = list(coords)
    if axes is not None:
        if absent := [name for name in axes if name not in frame]:
            raise ValueError(
                f"coords names {listing(absent)}, but sites has the columns "
                f"{listing(frame.columns, 12)}."
            )
        table = frame[axes]
    else:
        table = as_container(coords)
        if not table.ndim or len(table) != len(frame):
            raise ValueError(
                "coords must name columns of sites, or hold a row for each of its "
                f"{len(frame)} rows."
            )
        if isinstance(coords, PANDAS):
            if not frame.index.isin(table.index).all():
                raise ValueError(
                    "The index of coords differs from that of sites. Align them, or "
                    "pass an array to match rows by position."
                )
            table = table.loc[frame.index]
            axes = list(table.columns) if table.ndim > 1 else None
    values = as_table(table, "coords")[0].reshape(len(frame), -1)
    if not values.size:
        raise ValueError("coords is empty; name the columns of sites that hold them.")
    return _refuse_gaps(values, "coords", frame.index), axes


def distinct_sites(coords: Array, labels: Any, metric: str) -> Sites:
    sites = make_sites(coords, np.zeros(len(coords), dtype=np.intp), metric)
    order = sites.order()
    if (twice := order[repeated_sites(sites.take(order))]).size:
        raise ValueError(
            f"The sites {listing((labels[i] for i in twice), 12)} share a place, where "
            "a max-stable process has one value. Correct coords, or keep one of each."
        )
    return sites


def choose_pairs(
    sites: Sites,
    process: Process,
    sample: Sample,
    options: dict[str, Any],
    description: Description,
) -> Network:
    """The pairs that the options choose, if they can identify the process."""
    weights = options["weights"]
    if process.directed and (sites.spherical or len(sites.points) != 2):
        raise ValueError(
            "The Smith process and anisotropy need two Euclidean coords; project them."
        )
    if isinstance(weights, str) and weights == "optimal":
        raise UnavailableError(
            "weights='optimal' needs the exact J, which max-stable pairs do not have. "
            "Use neighbors, max_dist or a matrix."
        )
    limits = options | {"weights": None}
    if every := limits["neighbors"] is None and limits["max_dist"] is None:
        limits["max_dist"] = np.inf
    pairs = nearby_pairs(sites, limits, description)
    if every:
        del description.facts["Max distance"]
    first, second = pairs.first, pairs.second
    matrix = outcome_weights(weights, sample.endog_names, "pairwise")
    used = (
        np.ones(len(first), dtype=bool) if matrix is None else matrix[first, second] > 0
    )
    if (gaps := np.isnan(sample.endog.T)).any():
        for part in chunks(len(first), gaps.shape[1]):
            used[part] &= ~(gaps[first[part]] | gaps[second[part]]).all(1)
    if not used.any():
        raise ValueError(
            "No chosen pair of sites has a year in common and a positive weight, so "
            "the dependence cannot be identified. Check endog, weights and max_dist."
        )
    pairs = Pairs(first := first[used], second := second[used])
    if process.directed:
        dx, dy = sites.separation(first, second, True)
        forms = np.array([dx * dx, dx * dy, dy * dy]) / (dx * dx + dy * dy)
        if np.linalg.eigvalsh(forms @ forms.T)[0] < 1e-10 * len(first):
            raise ValueError(
                "The pairs lie in fewer than three directions, which cannot identify "
                f"{listing(process.names)}. Use more pairs, or an isotropic process."
            )
    else:
        check_distances(Field(sites, process.structure), pairs)
    description.facts["Pairs"] = str(len(first))
    description.facts["Weights"] = "equal" if matrix is None else "given"
    return Network(
        sites, first, second, None if matrix is None else matrix[first, second]
    )


def read_surface(
    name: str, formula: Any, frame: pd.DataFrame, scope: Mapping[str, Any]
) -> tuple[Array, Terms]:
    """The design of one margin parameter. A left side is only a label."""
    sides = split_outside_brackets(formula, "~") if isinstance(formula, str) else [""]
    if len(sides) > 2 or not sides[-1]:
        raise ValueError(
            f"{name} must be a formula over the columns of sites, such as '1' or "
            f"'x + y', not {formula!r}. To hold a value fixed, use fit_constrained."
        )
    if len(sides) == 2 and sides[0] in MARGINS and sides[0] != name:
        raise ValueError(f"{name}={formula!r} is labelled as another parameter.")
    data = frame.assign(compositelik_site=0.0)
    try:
        _, design, terms = evaluate_formula(
            f"compositelik_site ~ {sides[-1]}", data, scope, ()
        )
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None
    if name == "scale" and not design.shape[1]:
        raise ValueError("scale must be positive, so its formula needs a term.")
    return _refuse_gaps(design.to_numpy(), f"A term of {name}", frame.index), terms


@dataclass
class Stations:
    """What predictions need to know of the sites; it outlives the responses."""

    index: pd.Index
    coords: Array
    axes: list[Any] | None
    designs: list[Array]  # none for unit Fréchet margins
    terms: list[dict[str, Any]]

    def _frame(self, sites: Any) -> pd.DataFrame | None:
        if isinstance(sites, pd.Series) and sites.name is not None:
            known = {c for each in self.terms for c in each["frame"]} | {
                *(self.axes or ())
            }
            if known & set(sites.index):  # one row of a table
                return sites.to_frame().T.infer_objects()
        table = isinstance(sites, pd.DataFrame | Mapping) or hasattr(sites, "columns")
        return as_frame(sites) if table else None

    def _rows(self, sites: Any) -> Indices:
        if sites is None:
            return np.arange(len(self.index))
        wanted = pd.Index(_labels([sites] if np.isscalar(sites) else sites, "sites"))
        rows = pd.Index(_labels(self.index, "sites")).get_indexer(wanted)
        if (rows < 0).any() or not len(rows):
            raise ValueError(
                f"sites must name fitted sites, not [{listing(wanted[rows < 0])}]. "
                "Give new ones as a DataFrame."
            )
        return rows

    def designs_at(
        self, sites: Any, terms: list[Terms]
    ) -> tuple[list[Array], pd.Index]:
        """At all fitted sites, at some by label, or at the rows of a new table."""
        if (frame := self._frame(sites)) is None:
            rows = self._rows(sites)
            return [design[rows] for design in self.designs], self.index[rows]
        try:
            designs = [each.evaluate(frame) for each in terms]
        except ValueError as error:
            raise ValueError(re.sub(r"\bexog\b", "sites", str(error))) from None
        return [
            _refuse_gaps(d, "A covariate", frame.index) for d in designs
        ], frame.index

    def coords_at(self, sites: Any) -> Array:
        if (frame := self._frame(sites)) is None:
            return self.coords[self._rows(sites)]
        if self.axes is None:
            raise UnavailableError(
                "New sites need coordinates by name: give the model coords as columns "
                "of sites."
            )
        return read_coords(self.axes, frame)[0]
