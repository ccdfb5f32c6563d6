"""Profiles of one linear function of the parameters, and limits that invert a test."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np
from statsmodels.tools.sm_exceptions import ConvergenceWarning

from compositelik._types import Array
from compositelik.errors import SearchError, UnavailableError, warn
from compositelik.inference.optimize import Maximum, maximize
from compositelik.inference.ratio import raw_statistic
from compositelik.inference.subspace import Constraints
from compositelik.structures.domains import Closed, Domain


class Profile:
    """The maxima with ``row @ x + offset`` held at each value."""

    def __init__(self, fit: Maximum, row: Array, offset: float) -> None:
        self.fit, self.row, self.offset = fit, row, offset
        self.estimate = float(row @ fit.x + offset)
        self._path = {self.estimate: fit}

    def naive_variance(self) -> float:
        return float(self.row @ self.fit.bread.solve(self.row))

    def _guess(self, value: float) -> Array | None:
        """Continue the path from the nearest values already held."""
        if self.fit.at_edge:
            return None
        near, *others = sorted(self._path, key=lambda held: abs(held - value))
        x = self._path[near].x
        if others:
            slope = (self._path[others[0]].x - x) / (others[0] - near)
        else:
            slope = self.fit.bread.solve(self.row) / self.naive_variance()
        guess = x + slope * (value - near)
        return guess if self.fit.objective.is_admissible(guess) else x

    def at(self, value: float) -> Maximum:
        if value not in self._path:
            held = Constraints(self.row[None], np.array([value - self.offset]))
            constraints = self.fit.constraints + held
            found = maximize(
                self.fit.objective, constraints, self._guess(value), tol=1e-7
            )
            if not found.converged:
                raise SearchError(f"The fit at the value {value:g} did not converge.")
            self._path[value] = found
        return self._path[value]

    def root(self, value: float) -> float:
        """The signed root of the raw likelihood ratio statistic."""
        size = np.sqrt(raw_statistic(self.fit, self.at(value)))
        return float(np.copysign(size, self.estimate - value))

    def limit(self, target: float, guess: float, scale: Domain) -> float:
        """The nearest value at which ``root`` is ``target``."""
        estimate = self.estimate
        near_zero = target * estimate > 0 and abs(estimate) < 4 * abs(guess - estimate)
        if near_zero and self.fit.objective.is_mirrored:
            # A long step could pass the rejected values, and land on the mirror image.
            with suppress(UnavailableError):
                if abs(self.root(0.0)) > abs(target):
                    scale, guess = Closed(*sorted([0.0, 2 * estimate])), estimate / 2
        return find_limit(self.root, target, estimate, guess, scale, 1e-6 * abs(target))


def find_limit(
    statistic: Callable[[float], float],
    target: float,
    estimate: float,
    guess: float,
    scale: Domain,
    tol: float = 1e-6,
    at_estimate: float = 0.0,
) -> float:
    """Where a decreasing ``statistic``, from ``at_estimate`` on, equals ``target``.

    It takes secant steps on the link ``scale``, where the statistic is nearly
    straight. A value with no model counts as rejected. The domain's edge is the
    limit if nothing before it is rejected, or if the refits fail before that.
    """
    centre, side = scale.link(estimate), np.sign(at_estimate - target)
    edge = scale.upper if side > 0 else scale.lower
    inside = np.nextafter(edge, estimate)
    with np.errstate(divide="ignore"):
        first = here = abs(scale.link(guess) - centre)
    first = here = first if 0 < first < np.inf else 1.0
    low, high, last = 0.0, np.inf, (0.0, -abs(target - at_estimate))
    stuck = False
    for _ in range(80):
        with np.errstate(all="ignore"):
            value = float(scale.inverse(centre + side * here))
        excess = np.inf
        if scale.lower < value < scale.upper:
            try:
                excess = -side * (statistic(value) - target)
                stuck = stuck and excess < 0
            except UnavailableError as error:
                stuck = isinstance(error, SearchError)
        if abs(excess) < tol:
            return value
        low, high = (here, high) if excess < 0 else (low, here)
        if high - low < 1e-11 * first or low > 1e6 * first:
            break
        proposal = np.nan
        if np.isfinite(excess):
            if excess != last[1]:
                proposal = here - excess * (here - last[0]) / (excess - last[1])
            last = here, excess
        if not low < proposal < min(high, 4 * here):
            proposal = (low + high) / 2 if np.isfinite(high) else 3 * low
        here = proposal
    if stuck:
        warn(
            f"The refits fail beyond {value:.6g}, where nothing is rejected yet, so "
            "that limit is put at the edge of the domain.",
            ConvergenceWarning,
        )
    if stuck or np.isinf(high):
        return float(inside if np.isfinite(edge) else edge)
    return float(np.median([value, inside, estimate]))
