"""Whatever belongs to a formula's rows without being in its frame."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from compositelik._types import Indices
from compositelik.base.intake import PANDAS, as_container, check_alignment, take_rows
from compositelik.errors import listing

# The key in a Series' attrs that says that it was given as the name of a column.
COLUMN = "compositelik_column"


def subset_rows(frame: pd.DataFrame, subset: Any) -> Indices:
    chosen = subset.to_numpy() if hasattr(subset, "to_pandas") else subset
    if np.shape(chosen) == (len(frame),) and len(frame) > 2:
        values = np.asarray(chosen)
        if values.dtype.kind in "iuf" and np.isin(values, (0, 1)).all():
            raise ValueError(
                "subset holds 0 and 1, which are row labels. Make it boolean."
            )
    try:
        return pd.Series(np.arange(len(frame)), frame.index).loc[chosen].to_numpy()
    except (KeyError, IndexError, pd.errors.IndexingError) as error:
        raise ValueError(f"subset does not select rows of data: {error}") from error


def row_values(option: str, given: Any, frame: pd.DataFrame) -> Any:
    """Columns by name, or values checked against the frame's rows."""
    if isinstance(given, str):
        if given in frame.columns:
            column = frame[given].copy(deep=False)
            column.attrs = {COLUMN: given}
            return column
        if given in frame.index.names:
            return pd.Series(frame.index.get_level_values(given), frame.index)
        raise ValueError(
            f"{option}={given!r} is not a column of data, which has "
            f"{listing(frame.columns, 12)}."
        )
    if (
        isinstance(given, list | tuple)
        and len(given) != len(frame)
        and all(isinstance(each, str) for each in given)
    ):
        columns = {name: row_values(option, name, frame).array for name in given}
        return pd.DataFrame(columns, frame.index)
    values = as_container(given)
    indexed = ["data", option] if isinstance(given, PANDAS) else []
    check_alignment({"data": frame, option: values}, indexed)
    return values.set_axis(frame.index) if isinstance(values, PANDAS) else values


def with_local_variables(
    formula: Any, frame: pd.DataFrame, rows: Indices | None, scope: Mapping[str, Any]
) -> tuple[pd.DataFrame, dict[str, Any]]:
    """The chosen rows with the caller's own columns, and the caller's other objects."""
    code = re.sub(r"""(["'`]).*?\1""", "", str(formula))
    names = set(re.findall(r"(?<![.\w])[^\W\d]\w*\b(?!\s*=[^=])", code))
    outside = {
        name: scope[name] for name in names if name in scope and name not in frame
    }
    chosen = frame if rows is None else frame.iloc[rows]
    if not len(chosen):
        raise ValueError("data, or its subset, is empty.")
    for name, value in list(outside.items()):
        is_data = isinstance(value, (*PANDAS, list)) or np.ndim(
            value if isinstance(value, np.ndarray) else 0
        )
        if not is_data or len(value) != len(frame):
            continue
        values = row_values(name, value, frame)
        values = values if rows is None else take_rows(values, rows)
        if values.ndim == 1:  # a column like any other, which new data can replace
            chosen = chosen.assign(**{name: getattr(values, "array", values)})
            del outside[name]
        else:
            outside[name] = (
                values.reset_index(drop=True) if isinstance(values, PANDAS) else values
            )
    return chosen, outside
