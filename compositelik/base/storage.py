"""The format of saved models and results.

A saved object is a dict of plain values under a format version: the checked data,
the options and the numbers. The objective is rebuilt from them, so it can change
freely. Only the model, results and wrapper classes, and the interval scales, are named.
"""

import pickle
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import cloudpickle

from compositelik.errors import UnavailableError

FORMAT_VERSION = 1
CODE = {"loglikeobs", "score_obs", "simulate", "plug_in", "model"}
T = TypeVar("T")


def versioned(state: dict[str, Any]) -> dict[str, Any]:
    return {"format_version": FORMAT_VERSION, **state}


def check_version(state: dict[str, Any]) -> None:
    found = state.get("format_version")
    if found != FORMAT_VERSION:
        raise ValueError(
            f"This file has format version {found}, and this release of compositelik "
            f"reads version {FORMAT_VERSION}. Upgrade compositelik to open it."
        )


def pack(options: dict[str, Any]) -> dict[str, Any]:
    """Options to save. Those that hold the user's code go by value, as bytes."""
    packed = dict(options)
    for name in CODE & options.keys():
        try:
            packed[name] = cloudpickle.dumps(options[name])
        except Exception:  # such as an open file; the estimates are saved without it
            packed[name] = b""
    return packed


def unpack(packed: dict[str, Any]) -> dict[str, Any] | None:
    """The options; None if their code no longer loads, which the estimates outlive."""
    try:
        return {k: pickle.loads(v) if k in CODE else v for k, v in packed.items()}
    except Exception:
        return None


class kept(Generic[T]):
    """A plain value that is computed once, saved, and outlives ``remove_data``.

    If it is unavailable, the reason is kept instead.
    """

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self.compute, self.name = compute, compute.__name__.lstrip("_")
        self.__doc__ = compute.__doc__

    def __get__(self, results: Any, owner: type | None = None) -> T:
        if results is None:
            return self  # type: ignore[return-value]
        if self.name in results._reasons:
            raise UnavailableError(results._reasons[self.name])
        if self.name not in results._kept:
            try:
                results._kept[self.name] = self.compute(results)
            except UnavailableError as error:
                results._reasons[self.name] = str(error)
                raise
        return results._kept[self.name]
