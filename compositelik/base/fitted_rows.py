"""Whether a table given for prediction holds the very rows that were fitted."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from compositelik._types import Array
from compositelik.base.formula import as_frame, evaluate_formula

NEW_ROWS = (
    "Rows are new unless their order, regressors, response and offset are all as "
    "fitted."
)


def named_columns(exog: Any) -> pd.DataFrame:
    """The table that ``exog`` is; an empty one if it is an array."""
    named = isinstance(exog, Mapping) or hasattr(exog, "columns")
    return as_frame(exog) if named else pd.DataFrame()


def same_values(given: Any, fitted: Any) -> bool:
    """Equal row by row, up to rounding, and missing in the same rows."""
    given, fitted = np.asarray(given), np.asarray(fitted)
    gaps = pd.isna(fitted)
    if given.shape != fitted.shape or (pd.isna(given) != gaps).any():
        return False
    given, fitted = given[~gaps], fitted[~gaps]
    if {given.dtype.kind, fitted.dtype.kind} <= set("fiu"):
        size = np.abs(fitted).max(initial=0)
        return np.allclose(given, fitted, rtol=0, atol=1e-12 * size)
    return bool((given.astype(object) == fitted.astype(object)).all())


def are_fitted_rows(
    model: Any, design: Array, index: pd.Index | None, frame: pd.DataFrame
) -> bool:
    """Compare the design, the labels, and whatever ``frame`` has of the response."""
    data = model.data
    if model.exog is None or design.shape != model.exog.shape:
        return False
    if index is not None and data.index is not None and not index.equals(data.index):
        return False
    if not all(map(same_values, design.T, model.exog.T)):
        return False
    name, seen = model.endog_names, ~np.isnan(model.endog)
    if name not in frame and data.terms is not None:
        with suppress(ValueError):  # a computed response, whose columns may be absent
            frame = evaluate_formula(f"{name} ~ 1", frame, data.terms.namespace, ())[0]
    return name not in frame or same_values(frame[name][seen], model.endog[seen])
