"""Items in columns: which to use, their levels, and their answers as numbers."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from compositelik._types import Array
from compositelik.base.design import Coordinates, working_data
from compositelik.base.intake import (
    Sample,
    as_container,
    as_floats,
    read_sample,
    refuse_infinities,
)
from compositelik.base.levels import code_levels, number_levels
from compositelik.errors import check_memory, listing
from compositelik.likelihoods.items import Items

MOST_LEVELS = 12


def as_columns(endog: Any) -> pd.DataFrame | np.ndarray:
    table = pd.DataFrame(endog) if isinstance(endog, Mapping) else endog
    table = table if isinstance(table, pd.DataFrame) else as_container(table)
    if table.ndim != 2 or table.shape[1] < 2:
        raise ValueError(
            "endog must be a table with a row for each respondent and a column for "
            f"each of two or more items, not shape {table.shape}."
        )
    return table


def find_columns(table: Any, wanted: Any, argument: str) -> list[int]:
    """The positions of columns given by label or, for an array, by position."""
    framed = isinstance(table, pd.DataFrame)
    labels = list(table.columns if framed else range(table.shape[1]))
    single = isinstance(wanted, str) or not isinstance(wanted, Iterable)
    asked = [wanted] if single else list(wanted)
    if unknown := [each for each in asked if each not in labels]:
        raise ValueError(
            f"{argument} names {listing(unknown)}, but the columns of endog are "
            f"{listing(labels, 12)}. Give a list of those."
        )
    if twice := [c for c in asked if asked.count(c) > 1 or labels.count(c) > 1]:
        raise ValueError(
            f"{listing(dict.fromkeys(twice))} occurs more than once in {argument} or "
            "among the columns of endog. Keep one."
        )
    return [labels.index(each) for each in asked]


def read_items(
    table: Any, columns: list[int], continuous: list[int], missing: str
) -> tuple[Sample, dict[int, list[Any]]]:
    """These columns as numbers, and the levels that any of them declare."""
    framed = isinstance(table, pd.DataFrame)
    chosen = pd.DataFrame(table).take(columns, axis=1)
    if not framed:
        chosen.columns = [f"y{j + 1}" for j in columns]
    for i in continuous:  # a Categorical among them counts by its values
        what = f"endog {chosen.columns[i]!r}"
        chosen.isetitem(i, as_floats(chosen.iloc[:, i], what))
    coded, declared = code_levels(chosen)
    sample = read_sample(coded, None, missing)
    sample.index = sample.index if framed else None
    return sample, declared


@dataclass
class Questionnaire:
    """What turns answers into ranks and standard scores. All are plain values."""

    names: list[str]
    labels: list[list[Any]]  # the levels in use; none for a continuous item
    codes: list[list[float]]  # the same levels, as they stand in endog
    centres: list[float]
    scales: list[float]

    @classmethod
    def of(
        cls,
        sample: Sample,
        declared: dict[int, list[Any]],
        continuous: list[int],
        way_out: str,
    ) -> tuple["Questionnaire", Array]:
        """The questionnaire of a sample, and its answers."""
        self, answers = cls(sample.endog_names, [], [], [], []), sample.endog.T.copy()
        for j, (name, column) in enumerate(zip(self.names, answers, strict=True)):
            seen = ~np.isnan(column)
            labels: list[Any] = []
            codes, centre, scale = [], 0.0, 1.0
            if j in continuous and seen.any():
                data, fit = working_data(
                    column[seen], sample.exog[seen], name, ["const"]
                )
                centre, scale = float(fit.origin[0]), float(data[1].std())
                column[seen] = data[1] / scale
            else:
                codes = np.sort(pd.unique(column[seen])).tolist()
                _check_ordinal(name, codes, j in declared, way_out)
                ranks, labels = number_levels(column, name, declared.get(j))
                column[seen] = ranks[seen]
            self.labels.append(labels)
            self.codes.append(codes)
            self.centres.append(centre)
            self.scales.append(scale)
        check_memory(
            8 * sum(len(each) + 1 for each in self.codes) ** 2,
            f"The pairs of {len(self.names):,} items",
            "Check that endog has rows for respondents and columns for items.",
        )
        return self, np.ascontiguousarray(answers.T)

    @property
    def items(self) -> Items:
        sizes = [len(each) or 1 for each in self.codes]
        return Items(np.array(sizes), np.array(self.scales))

    def margin_names(self) -> list[str]:
        both = list(zip(self.names, map(len, self.codes), strict=True))
        cuts = [f"cut{c}({name})" for name, size in both for c in range(1, size)]
        measured = [name for name, size in both if not size]
        return cuts + [f"{kind}({n})" for kind in ("mean", "var") for n in measured]

    def coordinates(self, n_params: int) -> Coordinates:
        """From standard scores to the items' units, for the last parameters."""
        own = self.items.continuous
        scale, size = np.array(self.scales)[own], n_params if len(own) else 0
        rest = np.zeros(size - 2 * len(own))
        stretch = np.r_[rest + 1, scale, scale**2]
        origin = np.r_[rest, np.array(self.centres)[own], 0 * scale]
        return Coordinates(np.diag(stretch), np.diag(1 / stretch), origin)

    def by_cut(self, values: Array) -> pd.DataFrame:
        """One value for each threshold, as a row for each ordinal item."""
        items = self.items
        counts = items.sizes[items.ordinal] - 1
        table = np.full((len(counts), counts.max(initial=0)), np.nan)
        table[np.arange(table.shape[1]) < counts[:, None]] = values[: items.n_cuts]
        columns = [f"cut{c + 1}" for c in range(table.shape[1])]
        return pd.DataFrame(table, [self.names[j] for j in items.ordinal], columns)

    def rank(self, frame: pd.DataFrame) -> Array:
        """New answers, with one column for each item, on the scale of the old ones."""
        answers = np.empty(frame.shape)
        for j, name in enumerate(self.names):
            column = frame.iloc[:, j]
            if not self.codes[j]:
                values = as_floats(column, f"endog {name!r}")
                refuse_infinities(values, "endog", [name], frame.index)
                answers[:, j] = (values - self.centres[j]) / self.scales[j]
                continue
            place = {label: float(i) for i, label in enumerate(self.labels[j])}
            found, given = pd.factorize(column)
            if unknown := [each for each in given.tolist() if each not in place]:
                raise ValueError(
                    f"endog {name!r} has the level(s) {listing(unknown)}, but the "
                    f"model was fitted to {listing(place, 12)}. Recode them, or set "
                    "them to NaN."
                )
            answers[:, j] = np.array([*map(place.get, given.tolist()), np.nan])[found]
        return answers


def _check_ordinal(name: str, codes: list[float], declared: bool, way_out: str) -> None:
    if fractional := [each for each in codes if not each.is_integer()]:
        raise ValueError(
            f"endog {name!r} has fractional values, such as {listing(fractional, 3)}, "
            f"so it is not an ordinal item. {way_out}"
        )
    if len(codes) > MOST_LEVELS and not declared:
        raise ValueError(
            f"endog {name!r} has {len(codes)} levels, and an ordinal item has at most "
            f"{MOST_LEVELS} unless it is an ordered Categorical. {way_out}"
        )
