"""The chain rule to second order, for arrays that depend on a few variables each."""

from typing import Any, NamedTuple

Bends = dict[tuple[int, int], Any]


class Partials(NamedTuple):
    """A value with its non-zero derivatives, by variable and by rising pair of them.

    ``second`` is None where second derivatives are not wanted.
    """

    value: Any
    first: dict[int, Any]
    second: Bends | None


def variable(value: Any, index: int | None, second: bool = True) -> Partials:
    """The variable of this index; with None, a constant."""
    return Partials(value, {} if index is None else {index: 1}, {} if second else None)


def _add(totals: dict, key: Any, left: Any, right: Any) -> None:
    # The int 1 marks a factor that needs no pass over the array.
    if type(right) is int and right == 1:
        term = left
    else:
        term = right if type(left) is int and left == 1 else left * right
    totals[key] = totals[key] + term if key in totals else term


def chain(
    value: Any, arguments: list[Partials], slopes: list[Any], bends: Bends | None = None
) -> Partials:
    """A function of ``arguments``, given its own derivatives in them."""
    first: dict[int, Any] = {}
    for argument, slope in zip(arguments, slopes, strict=True):
        for v, inner in argument.first.items():
            _add(first, v, slope, inner)
    if any(argument.second is None for argument in arguments):
        return Partials(value, first, None)
    second: Bends = {}
    for i, (argument, slope) in enumerate(zip(arguments, slopes, strict=True)):
        for pair, inner in (argument.second or {}).items():
            _add(second, pair, slope, inner)
        moved: dict[int, Any] = {}  # the derivatives of this slope
        for (a, b), bend in (bends or {}).items() if argument.first else ():
            if i in (a, b):
                for v, inner in arguments[a + b - i].first.items():
                    _add(moved, v, bend, inner)
        for u, inner in argument.first.items():
            for v in moved:
                if u <= v:
                    _add(second, (u, v), moved[v], inner)
    return Partials(value, first, second)
