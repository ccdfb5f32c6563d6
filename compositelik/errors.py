"""Errors and warnings, and the checks that word them."""

import numbers
import sys
import warnings
from collections.abc import Collection, Iterable
from itertools import islice
from typing import Any

from statsmodels.tools.sm_exceptions import ModelWarning

MEMORY_LIMIT = 2 * 2**30


class UnavailableError(ValueError):
    """A quantity does not exist for this model or fit; the message says why."""


class SearchError(UnavailableError):
    """A refit did not converge."""


class BoundaryWarning(ModelWarning):
    """An estimate is on the edge of its domain, or defines no joint distribution."""


class StandardErrorWarning(ModelWarning):
    """Standard errors are withheld, or rest on too few independent units."""


class DataWarning(ModelWarning):
    """The data were used as given, but look mistyped."""


def warn(message: str, category: type[Warning]) -> None:
    """Warn at the caller's line, however deep in the package we are."""
    level, frame = 1, sys._getframe()
    inside = ("compositelik.", "functools")
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(inside):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, category, stacklevel=level)


def listing(items: Iterable[Any], most: int = 6) -> str:
    """Quote the first few items for a message."""
    head = list(islice(items, most + 1))
    shown = [repr(str(item)) if isinstance(item, str) else str(item) for item in head]
    return ", ".join(shown[:most]) + (", ..." if len(head) > most else "")


def check_choice(name: str, value: Any, choices: Collection[str]) -> str:
    """Return ``value`` if it is one of ``choices``."""
    if not isinstance(value, str) or value not in choices:
        raise ValueError(
            f"{name}={value!r} is not known; use one of {listing(choices, 20)}."
        )
    return value


def check_count(name: str, value: Any, least: int = 1) -> int:
    """Return ``value`` if it is a whole number of at least ``least``."""
    whole = isinstance(value, numbers.Real) and float(value).is_integer()
    if isinstance(value, bool) or not whole or value < least:
        raise ValueError(
            f"{name} must be a whole number of at least {least}, not {value!r}."
        )
    return int(value)


def check_level(alpha: Any) -> float:
    """Return ``alpha`` if it is a significance level."""
    if not isinstance(alpha, numbers.Real) or not 0 < float(alpha) < 1:
        raise ValueError(
            f"alpha must lie between 0 and 1 (0.05 for 95% intervals), not {alpha!r}."
        )
    return float(alpha)


def check_memory(n_floats: float, what: str, way_out: str) -> None:
    """Refuse an array that is far larger than the data, before it is allocated."""
    if 8 * n_floats > MEMORY_LIMIT:
        raise UnavailableError(
            f"{what} would need {8 * n_floats / 2**30:,.1f} GB of memory. {way_out}"
        )
