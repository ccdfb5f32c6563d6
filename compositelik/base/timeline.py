"""The observations of one or more series, put in time order."""

from typing import Any

import numpy as np
import pandas as pd

from compositelik._types import Array, Indices
from compositelik.base.clock import choose_step, read_times, snap_to_whole_steps
from compositelik.base.intake import Sample, as_container, code_groups, is_missing
from compositelik.errors import listing

TIME_INDEXES = (pd.DatetimeIndex, pd.PeriodIndex, pd.TimedeltaIndex)


def positions_in_groups(groups: Any) -> Indices:
    """Each row's position in its group. An unlabelled row inside one keeps its gap."""
    labels = as_container(groups)
    labels = labels.squeeze(axis=1) if labels.ndim > 1 else labels
    codes = pd.Series(pd.factorize(labels)[0]).mask(is_missing(labels))
    before, after = codes.ffill(), codes.bfill()
    codes = before.where(before == after, -1)
    return codes.groupby(codes).cumcount().to_numpy()


class Timeline:
    """The observed rows of a sample, sorted by series and time.

    Attributes
    ----------
    cells : ndarray
        Those rows.
    in_order : bool
        Whether they are all of the sample's rows, as they stand.
    sizes : ndarray
        The length of each series.
    counts : ndarray
        The time of each, in steps.
    """

    def __init__(self, sample: Sample, time_step: Any) -> None:
        self.sample = sample
        self.times = read_times(sample.extras.get("time", sample.rows))
        self.in_order = not sample.n_missing
        cells, times = sample.counting(len(sample.endog)), self.times.values
        if sample.n_missing:
            cells = np.flatnonzero(~np.isnan(sample.endog))
            times = times[cells]
        self.labels, self.sizes = None, np.array([len(cells)])
        same = np.ones(len(cells) - 1, dtype=bool)
        if "groups" in sample.extras:
            codes, self.labels = code_groups(sample.take("groups", cells))
            order, self.sizes = np.lexsort((times, codes)), np.bincount(codes)
            same[np.cumsum(self.sizes)[:-1] - 1] = False
            cells, times, self.in_order = cells[order], times[order], False
        elif (times[1:] < times[:-1]).any():
            order = np.argsort(times, kind="stable")
            cells, times, self.in_order = cells[order], times[order], False
        if not same.any():
            raise ValueError(
                "ar.L1 cannot be identified: no series has two observed responses. "
                "Check endog and groups."
            )
        if (repeated := np.flatnonzero(same & (times[1:] == times[:-1]))).size:
            rows = cells[np.union1d(repeated, repeated + 1)]
            shown = self.times.as_index(times[repeated[:20]]).unique().astype(str)
            raise ValueError(
                f"time has duplicates within a series: {listing(shown)}, at rows "
                f"{listing(sample.labels(rows))}. Give groups if these are several "
                "series, or else combine the rows."
            )
        self.cells, self.step = cells, choose_step(time_step, times, same)
        self.counts = times
        if times.dtype.kind != "i" or time_step is not None:
            self.counts = snap_to_whole_steps(self.step.count(times), same)

    def horizon(self, steps: int) -> tuple[Indices, Array, pd.Index]:
        """For the next times of each series: its last observation, the distance
        from there, and the label. They start after its last row, observed or not.
        """
        last, values = np.cumsum(self.sizes) - 1, self.times.values
        counts = self.step.count(values)
        series = np.zeros(len(values), dtype=np.intp)
        if self.labels is not None:
            series = pd.Index(self.labels).get_indexer(self.sample.extras["groups"])
        end = counts[self.cells[last]]
        np.maximum.at(end, series[series >= 0], counts[series >= 0])
        silent = np.floor(end - counts[self.cells[last]] + 1e-6).astype(np.int64)
        ahead = (silent[:, None] + np.arange(1, steps + 1)).ravel()
        last = np.repeat(last, steps)
        index = self.times.as_index(self.step.after(values[self.cells[last]], ahead))
        if self.labels is not None:
            levels = [pd.Index(self.labels).repeat(steps), index]
            index = pd.MultiIndex.from_arrays(levels, names=["group", "time"])
        return last, ahead.astype(float), index
