"""Turn what users pass into checked float arrays, with their labels."""

import numbers
from collections import defaultdict
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.tools.sm_exceptions import MissingDataError

from compositelik._types import Array, Indices, Mask
from compositelik.errors import DataWarning, check_choice, listing, warn

PANDAS = (pd.Series, pd.DataFrame)


class MissingValueError(MissingDataError, ValueError):
    """The data have missing values, and ``missing="raise"``."""


def as_container(values: Any) -> Any:
    """A pandas object or an ndarray that later edits to ``values`` do not reach."""
    if isinstance(values, PANDAS):
        return values.copy()
    if hasattr(values, "to_pandas"):
        return values.to_pandas()
    if isinstance(values, pd.MultiIndex):
        return pd.Series(values.to_flat_index())
    if isinstance(values, pd.Index | pd.api.extensions.ExtensionArray):
        return pd.Series(values, copy=True)
    if isinstance(values, np.ma.MaskedArray):
        return np.ma.filled(values.astype(float), np.nan)
    if isinstance(values, np.ndarray):
        return np.array(values)
    array = np.array(values)
    # NumPy would turn the numbers and the NaN among text into text.
    return np.array(values, dtype=object) if array.dtype.kind == "U" else array


def as_floats(column: Any, what: str) -> Array:
    """One column, or one array, as float64 with NaN for missing values."""
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "fiub":
        return np.asarray(column, dtype=float)
    if isinstance(column, pd.Series) and column.dtype.kind in "fiub":
        return column.to_numpy(dtype=float, na_value=np.nan)
    if column.dtype.kind in "Mmc":
        raise ValueError(f"{what} holds {column.dtype} values; convert it to numbers.")
    cells = np.array(column, dtype=object)
    cells[pd.isna(cells)] = np.nan
    number = numbers.Real | Decimal | np.bool_
    if text := [cell for cell in cells.flat if not isinstance(cell, number)]:
        unreadable = pd.to_numeric(pd.Series(map(str, text)), errors="coerce").isna()
        worst = [cell for cell, bad in zip(text, unreadable, strict=True) if bad]
        raise ValueError(
            f"{what} holds text, such as {listing(dict.fromkeys(worst or text), 4)}. "
            "Convert it to numbers (pandas.to_numeric), with NaN for missing values."
        )
    return cells.astype(float)


def as_table(values: Any, argument: str) -> tuple[Array, list[str] | None]:
    """A numeric argument as a float array, with its column names if it has any."""
    if values.ndim not in (1, 2):
        raise ValueError(f"{argument} must have 1 or 2 dimensions, not {values.ndim}.")
    if isinstance(values, pd.DataFrame):
        names = [
            "_".join(map(str, name)) if isinstance(name, tuple) else str(name)
            for name in values.columns
        ]
        if all(isinstance(t, np.dtype) and t.kind in "fiub" for t in values.dtypes):
            return values.to_numpy(dtype=float), names
        columns = [
            as_floats(values.iloc[:, j], f"{argument} column {name!r}")
            for j, name in enumerate(names)
        ]
        return np.array(columns).T, names
    if getattr(values, "name", None) is None:
        return as_floats(values, argument), None
    return as_floats(values, f"{argument} {values.name!r}"), [str(values.name)]


def _default_names(exog: Array) -> list[str]:
    suspects = np.flatnonzero((exog[0] == exog[-1]) | np.isnan(exog[0] + exog[-1]))
    constant = [j for j in suspects if np.ptp(exog[~np.isnan(exog[:, j]), j]) == 0]
    names = [f"x{j + 1}" for j in range(exog.shape[1] - bool(constant))]
    if constant:
        names.insert(constant[0], "const")
    return names


def is_missing(labels: Any) -> Mask:
    missing = np.asarray(pd.isna(labels))
    if labels.dtype.kind in "OUS":
        codes, distinct = pd.factorize(labels)
        blank = [
            isinstance(each, str) and not each.strip() for each in distinct.tolist()
        ]
        if any(blank):
            missing = missing | np.array(blank)[codes]
    return missing


def take_rows(values: Any, rows: Indices | slice) -> Any:
    return values.iloc[rows] if isinstance(values, PANDAS) else values[rows]


@dataclass
class Sample:
    """The usable rows. ``endog`` has NaN where a response is unobserved."""

    endog: Array
    exog: Array
    all_extras: dict[str, Any]  # groups and times, in the input rows that have both
    labelled_rows: Indices  # those rows, which include any that were dropped
    endog_names: list[str]
    exog_names: list[str]
    index: pd.Index | None
    rows: Indices  # the position of each row in the input
    n_input: int
    n_missing: int  # responses
    n_dropped: int  # rows, for a missing regressor, group or time

    def take(self, extra: str, rows: Indices) -> Any:
        """An extra's values at increasing ``rows``."""
        values = self.all_extras[extra]
        if len(rows) == len(values):
            return values
        return take_rows(values, np.searchsorted(self.labelled_rows, self.rows[rows]))

    def counting(self, n: int) -> Indices:
        """0 to n - 1, with no new memory where no row was dropped."""
        return self.rows[:n] if len(self.rows) == self.n_input else np.arange(n)

    def positions(self, rows: Indices) -> Indices:
        """For each row of the input, its place among ``rows``, or -1."""
        place = np.full(self.n_input, -1)
        place[self.rows[rows]] = np.arange(len(rows))
        return place

    def labels(self, rows: Indices) -> list[Any]:
        """How the user knows these rows."""
        known = self.rows if self.index is None else self.index
        return known[rows[:20]].tolist()


def check_alignment(given: dict[str, Any], indexed: list[str]) -> None:
    """All arguments have the rows of the first, and the same index if any."""
    (first, reference), *_ = given.items()
    for name, values in given.items():
        if values.ndim == 0:
            raise ValueError(
                f"{name} must have one value for each row, not {values.item()!r}. "
                "To name a column, use from_formula."
            )
        if len(values) != len(reference):
            raise ValueError(
                f"{name} has length {len(values)} but {first} has length "
                f"{len(reference)}; give one value for each row."
            )
    for name in indexed[1:]:
        if not given[name].index.equals(given[indexed[0]].index):
            raise ValueError(
                f"The index of {name} differs from the index of {indexed[0]}. Align "
                "them with reindex, or pass arrays to match rows by position."
            )


def refuse_infinities(
    values: Array, argument: str, names: list[str], index: pd.Index | None
) -> None:
    infinite = np.isinf(values[:, None] if values.ndim == 1 else values)
    if infinite.any():
        rows = np.flatnonzero(infinite.any(1))
        raise ValueError(
            f"{argument} has infinite values in column "
            f"{listing(names[j] for j in np.flatnonzero(infinite.any(0)))}, at rows "
            f"{listing((rows if index is None else index[rows]).tolist())}. Correct "
            "them, or set them to NaN to treat them as missing."
        )


def read_sample(endog: Any, exog: Any, missing: str, **extras: Any) -> Sample:
    """Check and convert the data. ``extras`` hold one label for each row."""
    check_choice("missing", missing, ("none", "drop", "raise"))
    if endog is None:
        raise ValueError("endog is None; give the response.")
    raw = {"endog": endog, "exog": exog, **extras}
    given = {name: as_container(each) for name, each in raw.items() if each is not None}
    check_alignment(given, [name for name in given if isinstance(raw[name], PANDAS)])
    labelled = [n for n in ("endog", "exog") if isinstance(given.get(n), PANDAS)]
    index = given[labelled[0]].index if labelled else None

    y, endog_names = as_table(given["endog"], "endog")
    n = len(y)
    if not y.size:
        raise ValueError("endog is empty.")
    y = y[:, 0] if y.shape[1:] == (1,) else y
    if endog_names is None:
        endog_names = [f"y{j + 1}" for j in range(y.shape[1])] if y.ndim > 1 else ["y"]
    unusable = np.zeros(n, dtype=bool)
    if exog is None:
        x, exog_names = np.broadcast_to(1.0, (n, 1)), ["const"]
    else:
        x, found_names = as_table(given["exog"], "exog")
        x = x if x.ndim == 2 else x[:, None]
        exog_names = _default_names(x) if found_names is None else found_names
        if not np.isfinite(x).all():
            refuse_infinities(x, "exog", exog_names, index)
            unusable |= np.isnan(x).any(1)
    unobserved = ~np.isfinite(y)
    if unobserved.any():
        refuse_infinities(y, "endog", endog_names, index)
    kept_extras, unlabelled = {}, np.zeros(n, dtype=bool)
    for name in extras.keys() & given.keys():
        labels = given[name]
        if labels.shape[1:] == (1,):
            labels = labels.iloc[:, 0] if isinstance(labels, PANDAS) else labels[:, 0]
        if labels.ndim != 1:
            raise ValueError(f"{name} must be one column, not shape {labels.shape}.")
        if labels.dtype.kind == "f":
            refuse_infinities(as_floats(labels, name), name, [name], index)
        unlabelled |= is_missing(labels)
        kept_extras[name] = labels

    unusable |= unlabelled
    n_dropped = int(np.count_nonzero(unusable))
    n_missing = int(
        np.count_nonzero(unobserved[~unusable] if n_dropped else unobserved)
    )
    rows = labelled_rows = np.arange(n)
    if n_dropped or n_missing:
        by_row = unobserved.reshape(n, -1)
        if missing == "raise":
            where = np.flatnonzero(unusable | by_row.any(1))
            raise MissingValueError(
                "missing='raise', and the data have missing values at rows "
                f"{listing((where if index is None else index[where]).tolist())}."
            )
        if (unusable | by_row.all(1)).all():
            raise ValueError(
                "No row has an observed response in endog together with all of its "
                "regressors, its group and its time."
            )
        rows = np.flatnonzero(~(unusable | (by_row.all(1) & (missing == "drop"))))
    if len(rows) < n:
        y, x, index = y[rows], x[rows], None if index is None else index[rows]
        labelled_rows = np.flatnonzero(~unlabelled)
        kept_extras = {
            k: take_rows(each, labelled_rows) for k, each in kept_extras.items()
        }
    return Sample(
        y,
        x,
        kept_extras,
        labelled_rows,
        endog_names,
        exog_names,
        index,
        rows,
        n,
        n_missing,
        n_dropped,
    )


def warn_of_lookalikes(labels: list[Any], argument: str) -> None:
    """Warn of labels that differ only in case or in outer spaces."""
    alike = defaultdict(list)
    for label in labels:
        alike[str(label).strip().casefold()].append(label)
    if clashes := [each for each in alike.values() if len(each) > 1]:
        warn(
            f"{argument} has labels that differ only in case or outer spaces: "
            f"{listing(clashes)}. They count as different; recode them if need be.",
            DataWarning,
        )


def code_groups(groups: Any, argument: str = "groups") -> tuple[Indices, Any]:
    """Number the groups in the order of their sorted labels."""
    codes, labels = pd.factorize(groups, sort=True)
    if labels.dtype.kind in "OUS":
        warn_of_lookalikes(labels.tolist(), argument)
    return codes, labels
