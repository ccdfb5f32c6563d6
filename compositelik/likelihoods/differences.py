"""Numerical derivatives of log-densities, with steps found from the function itself."""

from collections.abc import Callable
from itertools import combinations
from typing import Any

import numpy as np

from compositelik._types import Array

# Nodes, then the weights of the first and the second derivative. All are of order four.
CENTRAL = (-2, -1, 1, 2), np.array([[1, -8, 8, -1], [-1, 16, 16, -1]]) / 12
FORWARD = (
    (1, 2, 3, 4, 5),
    np.array(
        [[5, -5, 10 / 3, -5 / 4, 1 / 5], [-77 / 6, 107 / 6, -13, 61 / 12, -5 / 6]]
    ),
)

REACH = 0.004


def _size(values: Array) -> float:
    return float(np.sqrt(np.mean(values**2)))


class Differences:
    """Derivatives at ``x`` of a function with one value for each component.

    A step moves a log-density by about 0.004, and less where the function bends
    sharply, so the parameters' units do not matter. Beside a bound it is one-sided.
    """

    def __init__(
        self, function: Callable[[Array], Array], x: Array, lower: Array, upper: Array
    ) -> None:
        self.function, self.x, self.centre = function, x, function(x)
        sign = np.where(upper - x >= x - lower, 1.0, -1.0)
        room = np.maximum(upper - x, x - lower)
        lengths = [self._step(i, sign[i], room[i] / 6) for i in range(len(x))]
        self.steps = sign * lengths
        self.cramped = np.minimum(upper - x, x - lower) <= 2.5 * np.abs(self.steps)

    def _step(self, i: int, sign: float, longest: float) -> float:
        unit = sign * np.eye(1, len(self.x), i)[0]
        step = min(REACH * abs(self.x[i]) or REACH, longest)
        rounding = 1e-7 * _size(self.centre)
        for _ in range(25):
            one, two = (
                self.function(self.x + n * step * unit) - self.centre for n in (1, 2)
            )
            first, second = _size(one), _size(two - 2 * one)
            if not np.isfinite(first + second):
                step = longest = step / 10
                continue
            factor = REACH / max(first, np.sqrt(second), 1e-6)
            if second:
                factor = min(
                    factor, max(REACH * first / second, np.sqrt(rounding / second))
                )
            if 0.4 < factor < 2.5 or (factor > 1 and step == longest):
                break
            step = min(step * max(factor, 1e-4), longest)
        return step

    def along(
        self, which: list[int], function: Callable[[Array], Array] | None = None
    ) -> Array:
        """First and second differences, when the parameters ``which`` take one step."""
        nodes, weights = FORWARD if self.cramped[which].any() else CENTRAL
        direction = np.zeros(len(self.x))
        direction[which] = self.steps[which]
        centre = self.centre if function is None else function(self.x)
        values = [
            (function or self.function)(self.x + n * direction) - centre for n in nodes
        ]
        return np.tensordot(weights, values, 1)

    def jacobian(self, function: Callable[[Array], Array] | None = None) -> Array:
        """Values by parameters, for this function or for another at the same steps."""
        return np.array(
            [self.along([i], function)[0] / h for i, h in enumerate(self.steps)]
        ).T

    def of_sums(self, weights: Any) -> tuple[Array, Array]:
        """Gradients and Hessians of ``weights @ values``, on the last axes."""
        p = len(self.x)
        lines = np.array([(weights @ self.along([i]).T).T for i in range(p)]).T
        gradient, own = lines[..., 0, :], lines[..., 1, :]
        hessian = own[..., None] * np.eye(p)
        for i, j in combinations(range(p), 2):
            both = weights @ self.along([i, j])[1]
            hessian[..., i, j] = hessian[..., j, i] = (
                both - own[..., i] - own[..., j]
            ) / 2
        return gradient / self.steps, hessian / np.outer(self.steps, self.steps)
