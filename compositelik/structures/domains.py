"""Where a parameter lives, and the scales on which it is nearly normal.

A domain's link maps it to the real line. The optimiser steps on that scale,
and Wald intervals are built on ``interval_scale``.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit

# Second derivatives hold 1 / value**2, which must stay finite.
SMALLEST_DECAY = 1e-140


@dataclass(frozen=True)
class Domain:
    """An open interval with the identity link."""

    lower: float = -np.inf
    upper: float = np.inf

    def link(self, value: Any) -> Any:
        return value

    def inverse(self, linked: Any) -> Any:
        return linked

    def slope(self, value: Any) -> Any:
        """Derivative of the value with respect to its link."""
        return 1.0

    def bend(self, value: float) -> float:
        """Derivative of ``slope`` with respect to the value."""
        return 0.0

    def contains(self, value: float) -> bool:
        return self.lower < value < self.upper

    def edge(self, value: float) -> float | None:
        """Where to hold an estimate that has run into the boundary, if it has."""
        return None

    def interval_scale(self, estimate: float, error: float) -> "Domain":
        return self


@dataclass(frozen=True)
class Positive(Domain):
    """A variance, with the log link."""

    lower: float = 0.0

    def link(self, value: Any) -> Any:
        return np.log(value)

    def inverse(self, linked: Any) -> Any:
        return np.exp(linked)

    def slope(self, value: Any) -> Any:
        return value

    def bend(self, value: float) -> float:
        return 1.0


@dataclass(frozen=True)
class Between(Domain):
    """A bounded parameter with the logit link: Fisher's z for a correlation."""

    lower: float = -1.0
    upper: float = 1.0

    def link(self, value: Any) -> Any:
        return np.log((value - self.lower) / (self.upper - value))

    def inverse(self, linked: Any) -> Any:
        return self.lower + (self.upper - self.lower) * expit(linked)

    def slope(self, value: Any) -> Any:
        return (value - self.lower) * (self.upper - value) / (self.upper - self.lower)

    def bend(self, value: float) -> float:
        return (self.upper + self.lower - 2 * value) / (self.upper - self.lower)

    def edge(self, value: float) -> float | None:
        gap = min(value - self.lower, self.upper - value)
        return value if gap < 1e-12 * (self.upper - self.lower) else None


@dataclass(frozen=True)
class IntraclassCorrelation(Between):
    """An exchangeable correlation in clusters of a typical size q.

    Intervals use Fisher's link, whose ``pole`` is at -1 / (q - 1).
    """

    pole: float = -1.0

    def interval_scale(self, estimate: float, error: float) -> Domain:
        # With unequal clusters the estimate can come near the pole, or pass it.
        return Between(max(self.lower, min(self.pole, estimate - error)), self.upper)


@dataclass(frozen=True)
class Power(Domain):
    """A correlation per step, seen at a distance of ``steps``."""

    steps: float = 1.0

    def link(self, value: Any) -> Any:
        return np.sign(value) * np.abs(value) ** self.steps

    def inverse(self, linked: Any) -> Any:
        return np.sign(linked) * np.minimum(np.abs(linked), 1) ** (1 / self.steps)

    def slope(self, value: Any) -> Any:
        return np.abs(value) ** (1 - self.steps) / self.steps


@dataclass(frozen=True)
class Autocorrelation(Between):
    """A correlation per time step, observed at gaps from ``shortest`` up."""

    shortest: float = 1.0
    typical: float = 1.0

    def interval_scale(self, estimate: float, error: float) -> Domain:
        # The nearly normal quantity is the correlation at the most telling gap.
        if not 0 < abs(estimate) < 1:
            return Domain(self.lower, self.upper)
        telling = min(max(-1 / np.log(abs(estimate)), self.shortest), self.typical)
        return Power(self.lower, self.upper, telling)


@dataclass(frozen=True)
class Decay(Autocorrelation):
    """An autocorrelation in [0, 1), with a link that is free of the time unit."""

    lower: float = 0.0

    def link(self, value: Any) -> Any:
        return -np.log(-np.log(value))

    def inverse(self, linked: Any) -> Any:
        return np.maximum(np.exp(-np.exp(-linked)), SMALLEST_DECAY)

    def slope(self, value: Any) -> Any:
        return -value * np.log(value)

    def bend(self, value: float) -> float:
        return -np.log(value) - 1

    def contains(self, value: float) -> bool:
        return 0 <= value < 1

    def edge(self, value: float) -> float | None:
        if value <= SMALLEST_DECAY or value**self.shortest < 1e-6:
            return 0.0
        return value if 1 - value < 1e-14 else None


REAL = Domain()
POSITIVE = Positive()
