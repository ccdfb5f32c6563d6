"""Ordered responses: their levels, and the number of each answer among them."""

from typing import Any

import numpy as np
import pandas as pd

from compositelik._types import Array, Indices
from compositelik.base.intake import as_container, as_floats
from compositelik.errors import DataWarning, listing, warn


def _code_column(column: pd.Series, name: Any) -> tuple[Array, list[Any] | None]:
    declared = isinstance(column.dtype, pd.CategoricalDtype)
    if declared and column.cat.ordered:
        codes = column.cat.codes.to_numpy(float)
        return np.where(codes < 0, np.nan, codes), column.cat.categories.tolist()
    if column.dtype.kind == "O":
        text = [each for each in column.dropna().unique() if isinstance(each, str)]
        if text:
            raise ValueError(
                f"endog {name!r} holds text levels with no declared order, such as "
                f"{listing(text, 4)}, and alphabetical order is usually wrong. Declare "
                "it with pandas.Categorical(values, categories=[lowest, ..., highest], "
                "ordered=True), or give numbers."
            )
    return as_floats(column, f"endog {name!r}"), None


def code_levels(endog: Any) -> tuple[Any, dict[int, list[Any]]]:
    """``endog`` as numbers, and the declared levels by column position."""
    given = as_container(endog)
    if given.ndim not in (1, 2) or (
        isinstance(given, np.ndarray) and given.dtype.kind in "fiub"
    ):
        return endog, {}
    frame = pd.DataFrame(given)
    unnamed = isinstance(given, np.ndarray) or getattr(given, "name", 0) is None
    names = {
        j: f"y{j + 1}" if frame.shape[1] > 1 else "y"
        for j in range(frame.shape[1] * unnamed)
    }
    coded = [
        _code_column(column, name)
        for name, column in frame.rename(columns=names).items()
    ]
    values = np.array([each for each, _ in coded]).T.reshape(given.shape)
    declared = {j: labels for j, (_, labels) in enumerate(coded) if labels is not None}
    if isinstance(endog, pd.Series):
        return pd.Series(values, endog.index, name=endog.name), declared
    if isinstance(given, pd.DataFrame):
        return pd.DataFrame(values, given.index, given.columns, copy=False), declared
    return values, declared


def number_levels(
    values: Array, name: str, declared: list[Any] | None
) -> tuple[Indices, list[Any]]:
    """Each answer's rank among the levels in use (-1 if missing), and those levels."""
    codes, used = pd.factorize(values, sort=True)
    if (fractional := used[used != np.round(used)]).size:
        raise ValueError(
            f"endog {name!r} has fractional values, such as "
            f"{listing(fractional.tolist(), 4)}, but an ordered response takes whole "
            "numbers or an ordered Categorical."
        )
    whole = used.astype(np.int64).tolist()
    labels = whole if declared is None else [declared[each] for each in whole]
    if len(used) < 2:
        raise ValueError(
            f"endog {name!r} is constant ({listing(labels) or 'never observed'}), so "
            "it has no threshold. Check that it is the right column."
        )
    unused = [each for each in declared or () if each not in labels]
    if declared is None and whole[-1] - whole[0] < 2 * len(whole) - 2:
        # Codes such as 10, 20, 30 or -1, 1 skip numbers by design.
        unused = sorted(set(range(whole[0], whole[-1])) - set(whole))
    if unused:
        warn(
            f"endog {name!r} never takes the level(s) {listing(unused)}. They are left "
            "out, and have no threshold.",
            DataWarning,
        )
    return codes, labels
