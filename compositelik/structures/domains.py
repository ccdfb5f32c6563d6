"""Where a parameter lives, and the scales on which it is nearly normal.

A domain's link maps it to the real line. The optimiser steps on that scale,
and Wald intervals are built on ``interval_scale``.
"""

from dataclasses import dataclass, field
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
    """A variance, linked by the log of its excess over ``floor``."""

    lower: float = 0.0
    floor: float = 0.0

    def link(self, value: Any) -> Any:
        return np.log(value - self.floor)

    def inverse(self, linked: Any) -> Any:
        return self.floor + np.exp(linked)

    def slope(self, value: Any) -> Any:
        return value - self.floor

    def bend(self, value: float) -> float:
        return 1.0


@dataclass(frozen=True)
class BoxCox(Domain):
    """The log of value / ``unit`` below one, and a negative power of it above.

    So an upper limit can be infinite.
    """

    lower: float = 0.0
    power: float = -1.0
    unit: float = 1.0

    def link(self, value: Any) -> Any:
        log = np.log(value / self.unit)
        return np.where(log < 0, log, np.expm1(self.power * log) / self.power)

    def inverse(self, linked: Any) -> Any:
        above = np.log1p(np.maximum(self.power * linked, -1)) / self.power
        return self.unit * np.exp(np.where(linked < 0, linked, above))

    def slope(self, value: Any) -> Any:
        return value * np.maximum(value / self.unit, 1) ** -self.power


@dataclass(frozen=True)
class Undetermined(Domain):
    """The scale of a parameter of which the data say nothing: all values are limits."""

    def inverse(self, linked: Any) -> Any:
        return np.where(linked < 0, self.lower, self.upper)

    def link(self, value: Any) -> Any:
        return 0 * value


@dataclass(frozen=True)
class Between(Domain):
    """A bounded parameter with the logit link: Fisher's z for a correlation."""

    lower: float = -1.0
    upper: float = 1.0
    margin: float = field(default=1e-12, kw_only=True)  # the nearest to an edge it gets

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
        return value if gap < self.margin * (self.upper - self.lower) else None


@dataclass(frozen=True)
class IntraclassCorrelation(Between):
    """An exchangeable correlation, estimated from clusters of sizes m.

    The estimate's error is proportional to (1 - rho) times the root of
    (rho - pole)^2 + spread^2, where ``pole`` and ``spread`` are the mean and the
    standard deviation of -1 / (m - 1). Intervals use the link that makes it
    constant, which for equal clusters is Fisher's.
    """

    pole: float = -1.0
    spread: float = 0.0

    def interval_scale(self, estimate: float, error: float) -> Domain:
        if self.spread > 1e-6 * -self.pole:
            return UnequalClusters(self.lower, self.upper, self.pole, self.spread)
        # Under constraints, the estimate can come near the pole or pass it.
        return Between(max(self.lower, min(self.pole, estimate - error)), self.upper)


@dataclass(frozen=True)
class UnequalClusters(Domain):
    """The link of an ``IntraclassCorrelation`` whose spread is not zero."""

    pole: float = -1.0
    spread: float = 1.0

    @property
    def _reach(self) -> float:
        return (1 - self.pole) ** 2 + self.spread**2

    def link(self, value: Any) -> Any:
        return np.arcsinh((self._reach / (1 - value) - 1 + self.pole) / self.spread)

    def inverse(self, linked: Any) -> Any:
        level = self.spread * np.sinh(linked) + 1 - self.pole
        return 1 - self._reach / np.maximum(level, 0)

    def slope(self, value: Any) -> Any:
        size = np.hypot(value - self.pole, self.spread)
        return (1 - value) * size / np.sqrt(self._reach)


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
class Arcsine(Domain):
    """A correlation seen through noise, whose error shrinks more slowly near one."""

    def link(self, value: Any) -> Any:
        return np.arcsin(value)

    def inverse(self, linked: Any) -> Any:
        return np.sin(np.clip(linked, -np.pi / 2, np.pi / 2))

    def slope(self, value: Any) -> Any:
        return np.sqrt(1 - value**2)


@dataclass(frozen=True)
class CurveLength(Domain):
    """A correlation per step, seen at several ``gaps`` that occur in these ``shares``.

    The link is the length of the curve that the correlations at those gaps trace
    from zero, along which the estimate's error is about constant.
    """

    gaps: tuple[float, ...] = (1.0,)
    shares: tuple[float, ...] = (1.0,)

    def _speed(self, size: Any) -> Any:
        """The derivative of the link in the log of the correlation's ``size``."""
        gaps, shares = np.array(self.gaps), np.array(self.shares)
        exponent = 2 * np.multiply.outer(np.log(np.maximum(size, 1e-300)), gaps)
        square, rest = np.exp(exponent), -np.expm1(exponent)
        # A pair that is more correlated than the average one is also more precise.
        information = gaps**2 * square * (1 + square) / rest**2 @ shares
        return np.sqrt(information / (1 + square @ shares)) * (rest @ shares)

    def _table(self) -> tuple[Any, Any]:
        """Rising values of -log(-log(correlation)), and the length up to each."""
        rates = np.geomspace(min(30 / min(self.gaps), 690), 1e-15, 2000)
        speed = self._speed(np.exp(-rates))
        length = np.cumsum((speed[1:] + speed[:-1]) / 2 * -np.diff(rates))
        return -np.log(rates), np.append(0.0, length)

    def link(self, value: Any) -> Any:
        where = -np.log(-np.log(np.clip(np.abs(value), 1e-300, 1 - 1e-16)))
        return np.sign(value) * np.interp(where, *self._table())

    def inverse(self, linked: Any) -> Any:
        where, length = self._table()
        return np.sign(linked) * np.exp(
            -np.exp(-np.interp(np.abs(linked), length, where))
        )

    def slope(self, value: Any) -> Any:
        size = np.maximum(np.abs(value), 1e-30 ** (1 / max(min(self.gaps), 0.2)))
        return size / self._speed(size)


@dataclass(frozen=True)
class Autocorrelation(Between):
    """A correlation per time step, observed at gaps from ``shortest`` up."""

    shortest: float = 1.0
    typical: float = 1.0

    def edge(self, value: float) -> float | None:
        # With no gap of one step, the likelihood is flat at zero.
        if self.shortest > 1 and abs(value) ** self.shortest < 1e-6:
            return 0.0
        return super().edge(value)

    def interval_scale(self, estimate: float, error: float) -> Domain:
        return Power(self.lower, self.upper, self.shortest)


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
        return (
            value
            if 1 - value < (1e-14 if self.margin <= 1e-12 else self.margin)
            else None
        )


def autocorrelation(steps: Any, gaps: Any) -> Autocorrelation:
    """The domain, given the steps between neighbours and the pairs' distinct gaps."""
    # Only an odd gap shows the sign, and a fractional one has no negative root.
    signed = (steps == np.rint(steps)).all() and (gaps % 2 == 1).any()
    shortest = float(gaps.min())
    return (Autocorrelation if signed else Decay)(
        shortest=shortest, typical=max(float(np.median(steps)), shortest)
    )


def curve_length(lower: float, gaps: Any, counts: Any) -> CurveLength:
    """The interval scale, for so many pairs at these gaps."""
    # Gaps within a fifth of each other count as one.
    bins = np.unique(np.round(5 * np.log(gaps)), return_inverse=True)[1]
    totals = np.bincount(bins, counts)
    means, shares = np.bincount(bins, counts * gaps) / totals, totals / totals.sum()
    return CurveLength(lower, 1.0, (*means.tolist(),), (*shares.tolist(),))


@dataclass(frozen=True)
class Closed(Domain):
    """Bounds that an estimate may reach and leave again; steps are cut off at them."""

    def inverse(self, linked: Any) -> Any:
        return np.clip(linked, self.lower, self.upper)

    def contains(self, value: float) -> bool:
        return self.lower <= value <= self.upper

    def edge(self, value: float) -> float | None:
        return value if value in (self.lower, self.upper) else None

    def interval_scale(self, estimate: float, error: float) -> Domain:
        # Within two errors of a bound, a log would send the far limit out of sight.
        if min(estimate - self.lower, self.upper - estimate) > 2 * error:
            if np.isinf(self.upper):
                return Positive(self.lower, floor=self.lower)
            if np.isfinite(self.lower):
                return Between(self.lower, self.upper)
        return Closed(self.lower, self.upper)


@dataclass(frozen=True)
class ClosedScale(Closed):
    """Closed bounds, with steps on the log of the value plus ``shift``."""

    shift: float = 0.0

    def link(self, value: Any) -> Any:
        return np.log(value + self.shift)

    def inverse(self, linked: Any) -> Any:
        return super().inverse(np.exp(linked) - self.shift)

    def slope(self, value: Any) -> Any:
        return value + self.shift

    def bend(self, value: float) -> float:
        return 1.0

    def interval_scale(self, estimate: float, error: float) -> Domain:
        # A positive lower bound and a finite upper one only keep the search in sight.
        # An estimate that may be zero needs a shifted log once it is near that.
        if self.shift and estimate < 2.5 * error:
            return ClosedScale(0.0, np.inf, 2.5 * error - estimate)
        return Positive()


@dataclass(frozen=True)
class WideLogit(Closed):
    """An interval scale for a share: the logit between bounds ``shift`` further out."""

    shift: float = 0.0

    @property
    def _wide(self) -> Between:
        return Between(self.lower - self.shift, self.upper + self.shift)

    def link(self, value: Any) -> Any:
        return self._wide.link(value)

    def inverse(self, linked: Any) -> Any:
        return super().inverse(self._wide.inverse(linked))

    def slope(self, value: Any) -> Any:
        return self._wide.slope(value)


REAL = Domain()
POSITIVE = Positive()
