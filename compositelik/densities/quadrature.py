"""Integrals of log-concave functions against the standard normal density.

Each integral has its own trapezoid rule, laid between the points where the
integrand has died away, with a step that resolves its sharpest part. Unlike a
Gauss-Hermite rule, this stays accurate when one side is a cliff, as for a count
of zero under a large variance. Callers silence floating-point warnings.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from compositelik._types import Array, Indices, Mask
from compositelik.densities.glm import Response
from compositelik.densities.tails import LOG_ROOT

# At z: the logarithm of the function, its slope, and minus its second derivative.
Curve: TypeAlias = Callable[[Array], tuple[Array, Array, Array]]


class Window(NamedTuple):
    """Trapezoid rules, one for each integral.

    ``gentle`` marks functions that vary more slowly than the normal density.
    Derivatives are best taken on whichever of the two is the smoother.
    """

    start: Array
    step: Array
    sizes: Indices
    gentle: Mask

    def take(self, at: slice | Mask) -> "Window":
        """Some of the rules."""
        return Window(self.start[at], self.step[at], self.sizes[at], self.gentle[at])

    def spread(self, values: Array) -> Array:
        """Repeat each integral's value at its nodes."""
        return values.repeat(self.sizes, axis=-1)

    @property
    def offsets(self) -> Indices:
        """Where each integral's nodes begin."""
        return self.sizes.cumsum() - self.sizes

    def nodes(self) -> Array:
        """All nodes, one integral after another."""
        z = np.arange(self.sizes.sum(), dtype=float)
        z -= self.spread(self.offsets)
        z *= self.spread(self.step)
        z += self.spread(self.start)
        return z

    def integrate(self, z: Array, log_f: Array) -> tuple[Array, Array]:
        """The log-integrals, and each node's share of its integral."""
        offsets = self.offsets
        share = log_f - 0.5 * z * z
        top = np.maximum.reduceat(share, offsets)
        share -= self.spread(top)
        np.exp(share, out=share)
        total = np.add.reduceat(share, offsets)
        share *= self.spread(1 / total)
        return top + np.log(total * self.step) - LOG_ROOT, share


class Counts(NamedTuple):
    """Observations, as functions of an effect added to their linear predictor."""

    response: Response
    y: Array
    trials: Array
    eta: Array

    def take(self, at: Indices | slice) -> "Counts":
        """Some of the observations."""
        return Counts(self.response, self.y[at], self.trials[at], self.eta[at])

    def spread(self, rule: Window) -> "Counts":
        """Each observation repeated at its nodes."""
        return Counts(self.response, *map(rule.spread, self[1:]))

    def logs(self, effect: Array, order: int) -> list[Array]:
        """The log-density kernel and its derivatives."""
        return self.response.log_density(self.y, self.trials, self.eta + effect, order)

    def peak(self) -> Array:
        """The effect that each observation favours."""
        return self.response.peak(self.y, self.trials) - self.eta

    def steepness(self) -> Array:
        """How abruptly each density can fall."""
        return self.response.steepness(self.y, self.trials) * (self.trials > 0)

    def curve(self, scale: Array | float) -> Curve:
        """The log-density when the effect is ``scale * z``."""

        def at(z: Array) -> tuple[Array, Array, Array]:
            value, slope, second = self.logs(scale * z, 2)
            return value, scale * slope, -(scale**2) * second

        return at

    def rule(
        self, scale: Array | float, depth: float, most: int, degree: int = 0
    ) -> Window:
        """Rules for the margins over effects with standard deviation ``scale``."""
        steepness = scale * self.steepness()
        return window(
            self.curve(scale), self.peak() / scale, steepness, depth, most, degree
        )


def mode(curve: Curve, z: Array) -> tuple[Array, Array, Array]:
    """The integrand's mode, with its logarithm and the curve's bend there."""
    low, high, moved = np.full((3, *z.shape), np.inf)
    low = -low
    for _ in range(100):
        value, slope, bend = curve(z)
        new = (slope + bend * z) / (1 + bend)
        step = np.abs(new - z)
        gain = step * step * (1 + bend)
        active = gain > 1e-2
        if not active.any():
            return new, value + (gain - z * z) / 2, bend
        # By concavity the mode lies between z and the slope.
        low = np.maximum(low, np.minimum(z, slope))
        high = np.minimum(high, np.maximum(z, slope))
        slow = active & ((new < low) | (new > high) | (step > 0.7 * moved))
        if slow.any():
            new = np.where(slow, np.sinh((np.arcsinh(low) + np.arcsinh(high)) / 2), new)
        z, moved = new, np.abs(new - z)
    return z, value - z * z / 2, bend


def window(
    curve: Curve,
    guess: Array,
    steepness: Array,
    depth: float,
    most: int,
    degree: int = 0,
) -> Window:
    """Rules of at most ``most`` nodes with a relative error near exp(-depth).

    ``steepness`` bounds how abruptly the function can fall, relative to
    exp(-exp(z)). The step also resolves Hermite polynomials up to ``degree``.
    """
    centre, top, bend = mode(curve, guess)
    side = np.array([[-1.0], [1.0]])
    low, high = np.zeros(()), np.sqrt(2.6 * depth)
    reach = np.sqrt(2.2 * depth / (1 + bend)) * np.ones((2, 1))
    for turn in range(40):
        z = centre + side * reach
        value, slope, edge = curve(z)
        fall = (top - value + z * z / 2) / depth
        near, far = fall < 1, fall > 1.25
        active = near | far
        if not active.any():
            break
        low, high = np.where(near, reach, low), np.where(far, reach, high)
        # Newton's method on log scales suits a parabola and a cliff alike.
        power = side * (z - slope) * reach / (fall * depth)
        new = reach * np.exp(np.log(1.1 / fall) / power)
        # It can also cycle, so late turns alternate with bisection.
        newton = (low < new) & (new < high) & (turn < 3 or turn % 2 == 0)
        new = np.where(newton, new, (low + high) / 2)
        reach = np.where(active, new, reach)
    # The highest frequency in the integrand: from its peak, then from a cliff at
    # either end or the link's singularities off the real line.
    cliff = np.maximum(0.45 * (edge.max(axis=0) - bend), 0.4 * depth * steepness**2)
    frequency = np.sqrt(depth * (2 * (1 + bend) + cliff) + degree)
    length = reach[0] + reach[1]
    sizes = np.ceil(np.fmin(length * frequency / (2 * np.pi), most)).clip(min=2)
    step = length / sizes
    gentle = (bend < 0.3) & (steepness < 0.3)
    return Window(centre - reach[0] + step / 2, step, sizes.astype(np.intp), gentle)


def factors(
    z: Array, scale: Array | float, logs: list[Array], gentle: Mask, top: int
) -> list[Array]:
    """Terms whose means are the integral's derivatives 1 to ``top``, over itself.

    The derivatives are in the linear predictor. Where ``gentle``, they fall on the
    function, whose logarithm has derivatives ``logs``; elsewhere on the normal.
    """
    if not top:
        return []
    if gentle.all():
        return ratios(logs[:top])
    x, precision = z / scale, 1 / scale**2
    terms = [x, x * x - precision]
    for k in range(2, top):
        terms.append(x * terms[-1] - k * precision * terms[-2])
    if gentle.any():
        pairs = zip(ratios(logs[:top]), terms, strict=True)
        return [np.where(gentle, own, normal) for own, normal in pairs]
    return terms


def ratios(logs: list[Array]) -> list[Array]:
    """A function's derivatives over itself, from 0, 2 or 4 of its logarithm's."""
    if not logs:
        return []
    a, b = logs[:2]
    out = [a, a * a + b]
    if len(logs) > 2:
        out.append(a * (out[1] + 2 * b) + logs[2])
        out.append(a * (out[2] + 3 * logs[2]) + 3 * b * out[1] + logs[3])
    return out
