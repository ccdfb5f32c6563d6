"""The observations of one or more series, put in time order."""

from typing import Any

import numpy as np
import pandas as pd

from compositelik._types import Array, Indices, Mask
from compositelik.base.clock import choose_step, read_times, snap_to_whole_steps
from compositelik.base.intake import (
    PANDAS,
    Sample,
    as_container,
    code_groups,
    is_missing,
    read_sample,
    take_rows,
)
from compositelik.errors import listing


def _holds_dates(level: pd.Index) -> bool:
    if level.dtype.kind in "Mm" or level.inferred_type in (
        "period",
        "date",
        "datetime",
    ):
        return True
    text = level.inferred_type == "string"
    return text and bool(level.str.match(r"\d{4}-\d\d(-\d\d|$)").all())


def time_in_index(index: Any, groups: Any) -> pd.Index | None:
    """The index's dates, if it has any. Raises if it seems to hold other times."""
    if not isinstance(index, pd.Index) or not len(index):
        return None
    levels = [index.get_level_values(i) for i in range(index.nlevels)]
    if dated := [level for level in levels if _holds_dates(level)]:
        return dated[-1]
    last = levels[-1]
    same_length = groups is None or np.shape(groups) == last.shape
    if last.name is not None and last.dtype.kind in "iuf" and same_length:
        by = (
            np.zeros(len(last))
            if groups is None
            else pd.factorize(as_container(groups))[0]
        )
        gaps = pd.Series(last, dtype=float).groupby(by).diff().dropna().to_numpy()
        if gaps.size and not (gaps[0] >= 0 and np.allclose(gaps, gaps[0], rtol=0.05)):
            raise ValueError(
                f"The index {last.name!r} has gaps or is out of order, so it is not "
                "clear when each row was observed. Give it as time or, to take the "
                "rows in their order, reset the index."
            )
    return None


def positions_in_groups(groups: Any) -> Indices:
    """Each row's position in its group. An unlabelled row inside one keeps its gap."""
    labels = as_container(groups)
    labels = labels.squeeze(axis=1) if labels.ndim > 1 else labels
    codes = pd.Series(pd.factorize(labels)[0]).mask(is_missing(labels))
    before, after = codes.ffill(), codes.bfill()
    codes = before.where(before == after, -1)
    return codes.groupby(codes).cumcount().to_numpy()


def read_series(
    endog: Any, exog: Any, missing: str, time: Any, groups: Any, **extras: Any
) -> Sample:
    """A sample whose times are given, in the index, or the rows' positions."""
    if time is None:
        labelled = endog if isinstance(endog, PANDAS) else exog
        time = time_in_index(getattr(labelled, "index", None), groups)
    sample = read_sample(endog, exog, missing, time=time, groups=groups, **extras)
    if time is None and groups is not None:
        sample.all_extras["time"] = positions_in_groups(groups)[sample.labelled_rows]
    return sample


def keep_positions(frame: pd.DataFrame, options: dict[str, Any]) -> None:
    """Before a subset is taken, make times of the rows' positions if need be."""
    groups = options.get("groups")
    if options.get("time") is None and time_in_index(frame.index, groups) is None:
        whole = np.zeros(len(frame)) if groups is None else groups
        options["time"] = positions_in_groups(whole)


def _in_order(
    times: np.ndarray, series: Indices | None
) -> tuple[Indices | slice, Mask]:
    """The order by series and time, and which neighbours then share a series."""
    if series is not None:
        order = np.lexsort((times, series))
        return order, np.diff(series[order]) == 0
    same = np.ones(len(times) - 1, dtype=bool)
    if (times[1:] < times[:-1]).any():
        return np.argsort(times, kind="stable"), same
    return slice(None), same


class Timeline:
    """The observed rows of a sample, sorted by series and time.

    Rows that are not observed, or were dropped, still mark their time: they help
    to set the step, and forecasts start after them.

    Attributes
    ----------
    cells : ndarray
        The observed rows.
    in_order : bool
        Whether they are all of the sample's rows, as they stand.
    sizes : ndarray
        The length of each series.
    counts : ndarray
        The time of each, in steps.
    """

    def __init__(self, sample: Sample, time_step: Any, name: str = "ar.L1") -> None:
        self.times = read_times(sample.all_extras.get("time", sample.labelled_rows))
        cells = sample.counting(len(sample.endog))
        if sample.n_missing:
            cells = np.flatnonzero(~np.isnan(sample.endog))
        everything = len(cells) == len(sample.labelled_rows)
        rows = (
            cells
            if everything
            else np.searchsorted(sample.labelled_rows, sample.rows[cells])
        )
        times = self.times.values if everything else self.times.values[rows]
        self.labels, self.series, codes = None, None, None
        if (groups := sample.all_extras.get("groups")) is not None:
            codes, labels = code_groups(take_rows(groups, rows))
            self.labels = pd.Index(labels, name=getattr(groups, "name", None))
            self.series = codes if everything else self.labels.get_indexer(groups)
        order, same = _in_order(times, codes)
        self.cells, self.rows, times = cells[order], rows[order], times[order]
        self.in_order = isinstance(order, slice) and not sample.n_missing
        self.sizes = np.array([len(cells)]) if codes is None else np.bincount(codes)
        if not same.any():
            raise ValueError(
                f"{name} cannot be identified: no series has two observed responses. "
                "Check endog and groups."
            )
        if (repeated := np.flatnonzero(same & (times[1:] == times[:-1]))).size:
            where = self.cells[np.union1d(repeated, repeated + 1)]
            shown = self.times.as_index(times[repeated[:20]]).unique().astype(str)
            raise ValueError(
                f"time has duplicates within a series: {listing(shown)}, at rows "
                f"{listing(sample.labels(where))}. Give groups if these are several "
                "series, or else combine the rows."
            )
        marked = (
            (times, same) if everything or times.dtype.kind in "if" else self._marked()
        )
        self.step, self.counts = choose_step(time_step, *marked), times
        if times.dtype.kind != "i" or time_step is not None:
            rounded = times.dtype.kind == "f" and time_step is not None
            self.counts = snap_to_whole_steps(self.step.count(times), same, rounded)

    def _marked(self) -> tuple[np.ndarray, Mask]:
        """The distinct times of all rows in order, and the neighbours in one series."""
        times, series = self.times.values, self.series
        if series is not None:
            times, series = times[series >= 0], series[series >= 0]
        order, same = _in_order(times, series)
        new = ~same | (np.diff(times[order]) != np.timedelta64(0, "s"))
        return times[order][np.append(True, new)], same[new]

    def horizon(self, steps: int) -> tuple[Indices, Array, pd.Index]:
        """For the times after each series' last row: its last observation, the
        distance from there, and the label."""
        last, values = np.cumsum(self.sizes) - 1, self.times.values
        counts = self.step.count(values)
        series = np.zeros(len(values), int) if self.series is None else self.series
        end = counts[self.rows[last]]
        np.maximum.at(end, series[series >= 0], counts[series >= 0])
        silent = np.floor(end - counts[self.rows[last]] + 0.02).astype(np.int64)
        ahead = (silent[:, None] + np.arange(1, steps + 1)).ravel()
        last = np.repeat(last, steps)
        index = self.times.as_index(self.step.after(values[self.rows[last]], ahead))
        if self.labels is not None:
            levels = [self.labels.repeat(steps), index]
            index = pd.MultiIndex.from_arrays(levels, names=["group", "time"])
        return last, ahead.astype(float), index
