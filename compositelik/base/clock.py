"""Times of any kind, counted in steps."""

import numbers
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from pandas.tseries import offsets

from compositelik._types import Array, Indices, Mask
from compositelik.errors import listing

DAY = np.timedelta64(1, "D")
MONTH = np.timedelta64(1, "M")
DURATIONS: dict[str, Any] = {
    "week": np.timedelta64(7, "D"),
    "day": DAY,
    "hour": np.timedelta64(1, "h"),
    "minute": np.timedelta64(1, "m"),
    "second": np.timedelta64(1, "s"),
    "millisecond": np.timedelta64(1, "ms"),
    "microsecond": np.timedelta64(1, "us"),
    "nanosecond": np.timedelta64(1, "ns"),
}
MONTHS = {"year": 12, "quarter": 3, "month": 1}
MONTH_OFFSETS = {"M": 1, "Q": 3, "Y": 12}
STEP_NAMES = {"year": "YS", "quarter": "QS", "month": "MS", "business day": "B"}
STEP_NAMES |= {"Y": "YS", "A": "YS", "Q": "QS", "M": "MS"}


@dataclass
class Times:
    """Times as numbers, ``datetime64`` or ``timedelta64``, and how they were given."""

    values: np.ndarray
    zone: Any = None
    wall_clock: bool = False
    period: Any = None

    def as_index(self, values: np.ndarray) -> pd.Index:
        index = pd.Index(values)
        if self.period is not None:
            return index.to_period(self.period)
        if self.zone is None:
            return index
        if self.wall_clock:
            summer = np.ones(len(index), dtype=bool)
            return index.tz_localize(self.zone, summer, nonexistent="shift_forward")
        return index.tz_localize("UTC").tz_convert(self.zone)


def read_times(time: Any) -> Times:
    if isinstance(time.dtype, np.dtype) and time.dtype.kind in "iuf":
        return Times(np.asarray(time, float if time.dtype.kind == "f" else np.int64))
    index = pd.Index(time)
    if not isinstance(index, pd.DatetimeIndex | pd.PeriodIndex | pd.TimedeltaIndex):
        index = pd.Index(index.tolist())
    if isinstance(index, pd.PeriodIndex):
        return Times(index.to_timestamp().to_numpy(), period=index.freq)
    if index.dtype.kind in "iufm":
        return Times(index.to_numpy())
    if index.inferred_type == "decimal":
        return Times(index.to_numpy(float))
    if not isinstance(index, pd.DatetimeIndex):
        text = index.astype(str).str.strip()
        dates = pd.to_datetime(text, format="ISO8601", errors="coerce", utc=True)
        if dates.isna().any():
            raise ValueError(
                f"time holds text that is not an ISO date (2024-01-31), such as "
                f"{listing(text[dates.isna()].unique(), 4)}. Convert it with "
                "pandas.to_datetime(..., format=...) or pandas.to_numeric."
            )
        # With offsets from UTC, daily data keep whole days on the wall clock.
        local = text.str.replace(r"(?<=\d:\d\d)(Z|[-+]\d\d:?\d\d)$", "", regex=True)
        local = pd.to_datetime(local, format="ISO8601", utc=True)
        daily = (local - local.normalize()).nunique() == 1
        index = (local if daily else dates).tz_localize(None)
    if index.tz is None:
        return Times(index.to_numpy())
    # Daily data keep whole days across a change to summer time.
    local = index.tz_localize(None)
    daily = (local - local.normalize()).nunique() == 1
    values = local if daily else index.tz_convert(None)
    return Times(values.to_numpy(), index.tz, daily)


def _calendar(dates: np.ndarray) -> tuple[Indices, Indices, Indices]:
    """Month number, days since its start, and days until its end."""
    months, days = dates.astype("M8[M]"), dates.astype("M8[D]")
    since, until = (days - months) // DAY, (months + MONTH - days) // DAY - 1
    return months.astype(np.int64), since, until


def _days_of(months: np.ndarray) -> dict[str, np.ndarray]:
    first, last = months.astype("M8[D]"), (months + MONTH).astype("M8[D]") - DAY
    return {
        "last": last,
        "first": first,
        "last working": np.busday_offset(last, 0, "backward"),
        "first working": np.busday_offset(first, 0, "forward"),
    }


def _plural(count: Any, unit: str) -> str:
    return f"{count:g} {unit}" + ("" if count == 1 else "s")


@dataclass(frozen=True)
class Step:
    """A step of ``size``: a number or a duration."""

    size: Any

    def __str__(self) -> str:
        if not isinstance(self.size, np.timedelta64):
            return f"{self.size:g}"
        name = next(n for n, unit in DURATIONS.items() if not self.size % unit)
        return _plural(self.size // DURATIONS[name], name)

    def count(self, times: np.ndarray) -> Array:
        return (times - times.min()) / self.size

    def after(self, times: np.ndarray, steps: Indices) -> np.ndarray:
        return times + steps * self.size


class BusinessStep(Step):
    def __str__(self) -> str:
        return _plural(self.size, "business day")

    def count(self, times: np.ndarray) -> Array:
        days = times.astype("M8[D]")
        return (np.busday_count(days.min(), days) + (times - days) / DAY) / self.size

    def after(self, times: np.ndarray, steps: Indices) -> np.ndarray:
        days = times.astype("M8[D]")
        return np.busday_offset(days, steps * self.size) + (times - days)


@dataclass(frozen=True)
class MonthStep(Step):
    """Whole months; or, unless ``aligned``, months and their fractions."""

    aligned: bool = True
    day: str = "same"  # or a key of _days_of

    def __str__(self) -> str:
        name = next(n for n, months in MONTHS.items() if not self.size % months)
        return _plural(self.size // MONTHS[name], name)

    def count(self, times: np.ndarray) -> Array:
        month, since, until = _calendar(times)
        within = (times - times.astype("M8[M]")) / DAY / (since + until + 1)
        return (month - month.min() + (0 if self.aligned else within)) / self.size

    def after(self, times: np.ndarray, steps: Indices) -> np.ndarray:
        month = times.astype("M8[M]") + steps * self.size * MONTH
        last = _calendar(month)[2]
        same = month + np.minimum(_calendar(times)[1], last) * DAY
        return _days_of(month).get(self.day, same) + (times - times.astype("M8[D]"))


def _months(times: np.ndarray, same: Mask, size: int | None = None) -> MonthStep:
    """Monthly steps. Dates may drift by under a week, as third Fridays do."""
    month, since, until = _calendar(times)
    first = np.maximum.accumulate(np.append(0, ~same * np.arange(1, len(times))))
    near = [(np.abs(day - day[first]) <= 6).all() for day in (since, until)]
    gaps = np.diff(month)[same]
    aligned = bool(any(near) and gaps.min() > 0)
    rules = _days_of(times.astype("M8[M]")).items()
    day = next(
        (k for k, days in rules if (days == times.astype("M8[D]")).all()), "same"
    )
    return MonthStep(size or int(np.gcd.reduce(gaps)), aligned, day)


def _coarsest_step(times: np.ndarray, same: Mask) -> Step:
    gaps = np.diff(times)[same]
    common = np.gcd.reduce(gaps.astype(np.int64)).astype(gaps.dtype)
    if times.dtype.kind == "M" and gaps.min() >= 25 * DAY:
        months = _months(times, same)
        _, since, until = _calendar(times)
        exact = any(not np.diff(day)[same].any() for day in (since, until))
        if months.aligned and (exact or common <= 7 * DAY):
            return months
    if times.dtype.kind == "M" and not common % DAY and common % (7 * DAY):
        days = times.astype("M8[D]")
        working = np.busday_count(days[:-1], days[1:])[same]
        if np.is_busday(days).all() and (working != gaps // DAY).any():
            return BusinessStep(int(np.gcd.reduce(working)))
    typical = np.median(gaps)
    if typical / common > 1e7:
        # Raw timestamps: the correlation over one tick would round to 1.
        return Step(next(unit for unit in DURATIONS.values() if unit <= typical))
    return Step(common)


def _named_step(time_step: Any, times: np.ndarray, same: Mask) -> Step:
    wrong = ValueError(
        f"time_step={time_step!r} does not suit dates or durations; use a positive "
        "step such as 'D', '2W', 'B', 'MS', '15min' or a Timedelta."
    )
    if isinstance(time_step, numbers.Real) and not isinstance(
        time_step, np.timedelta64
    ):
        raise wrong
    if isinstance(time_step, str) and time_step in DURATIONS:
        return Step(DURATIONS[time_step])
    try:
        offset = pd.tseries.frequencies.to_offset(
            STEP_NAMES.get(time_step, time_step)
            if isinstance(time_step, str | offsets.BaseOffset)
            else pd.Timedelta(time_step)
        )
        code = offset.rule_code
    except (ValueError, TypeError, NotImplementedError):
        raise wrong from None
    if offset.n <= 0:
        raise wrong
    if isinstance(offset, offsets.Week | offsets.Day):
        return Step(offset.n * DURATIONS["week" if code[0] == "W" else "day"])
    if isinstance(offset, offsets.Tick):
        return Step(pd.Timedelta(offset).to_timedelta64())
    if times.dtype.kind == "M" and code == "B":
        days = times.astype("M8[D]")
        if (weekend := days[~np.is_busday(days)]).size:
            raise ValueError(
                f"time_step counts business days, but time has {listing(weekend)} on "
                "a weekend. Use time_step='D'."
            )
        return BusinessStep(offset.n)
    if times.dtype.kind == "M" and code.lstrip("B")[:1] in MONTH_OFFSETS:
        return _months(times, same, offset.n * MONTH_OFFSETS[code.lstrip("B")[0]])
    raise wrong


def choose_step(time_step: Any, times: np.ndarray, same: Mask) -> Step:
    """The step for sorted ``times``; ``same`` marks neighbours in one series."""
    if times.dtype.kind in "Mm":
        if time_step is None:
            return _coarsest_step(times, same)
        return _named_step(time_step, times, same)
    size = 1 if time_step is None else time_step
    if not isinstance(size, int | float | np.integer | np.floating) or not (
        0 < float(size) < np.inf
    ):
        raise ValueError(
            f"time_step must be a positive number for numeric times, not {size!r}."
        )
    return Step(size)


def snap_to_whole_steps(counts: Array, same: Mask, rounded: bool) -> Array:
    """Remove the rounding error from gaps that are whole steps.

    ``rounded`` allows for decimals as typed, such as 1990.083 with a step of 1/12.
    """
    gaps = np.diff(counts) * same
    whole = np.round(gaps)
    if (
        np.abs(gaps - whole)
        < (0.02 if rounded else 1e-6) * np.minimum(whole, 1) + ~same
    ).all():
        return np.append(0.0, np.cumsum(whole))
    return counts
