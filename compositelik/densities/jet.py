"""Values with their derivatives."""

from typing import Any, NamedTuple

from compositelik._types import Array


class Jet(NamedTuple):
    """m values of a function of k arguments, with derivatives up to some order.

    ``gradient`` is (k, m) and ``hessian`` (k, k, m). Either is None where it was
    not asked for.
    """

    value: Array
    gradient: Any = None
    hessian: Any = None
