"""Tests and limits from the signed root r, under the model's joint distribution."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtr, ndtri

from compositelik._types import Array, Seed
from compositelik.errors import UnavailableError
from compositelik.inference.expansion import Moments, ratio_moments, tensor_moments
from compositelik.inference.profile import Profile, find_limit
from compositelik.inference.quadratic import upper_tail
from compositelik.inference.ratio import simulate_null
from compositelik.inference.subspace import try_solver
from compositelik.likelihoods.gaussian import gaussian_cumulants
from compositelik.likelihoods.objective import RatioForms, as_dense
from compositelik.structures.domains import Domain

METHODS = ("higher_order", "first_order", "expansion", "bootstrap")
ALTERNATIVES = ("two-sided", "larger", "smaller")


@dataclass(frozen=True)
class SignedRootResult:
    """A test of one parameter by the signed root of the likelihood ratio.

    Attributes
    ----------
    r : float
        The signed root of the raw statistic.
    mean, variance, skewness : float
        Those of r under the null: from the expansion where the model has one,
        and otherwise from the simulation. The variance is ``scale * (1 + v)``.
    scale : float
        The first-order variance c.
    z : float
        r less its mean, over its standard deviation.
    statistic : float
        z, corrected for skewness.
    pvalue : float
    method : str
        What gave the p-value: ``"first_order"``, ``"expansion"``, ``"exact"`` or
        ``"bootstrap"``.
    note : str
        Why, if the expansion was set aside.
    failed : int
        Simulated data sets that could not be fitted, and were left out.
    """

    r: float
    mean: float
    variance: float
    skewness: float
    scale: float
    z: float
    statistic: float
    pvalue: float
    method: str
    note: str = ""
    failed: int = 0

    def __str__(self) -> str:
        failed = f" {self.failed} refits failed." if self.failed else ""
        return (
            f"Signed root r = {self.r:.4g}, p = {self.pvalue:.4g} ({self.method})\n"
            f"Under the null: mean {self.mean:.4g}, variance {self.variance:.4g}, "
            f"skewness {self.skewness:.4g}\n{self.note}{failed}"
        ).strip()

    __repr__ = __str__


@dataclass(frozen=True)
class Simulation:
    repetitions: int
    rng: Seed
    n_jobs: int | None


class NullRoot:
    """The law of r when the profiled parameter is ``value``."""

    def __init__(self, profile: Profile, value: float) -> None:
        self.profile, self.value, self.fit = profile, value, profile.fit
        self.null, self.r = profile.at(value), profile.root(value)
        self.objective = self.fit.objective
        self.objective.law(self.null.x)
        self.on_boundary = any(
            self.null.x[i] in (domain.lower, domain.upper)
            for i, domain in self.objective.bounded
        )

    @cached_property
    def _sensitivity(self) -> Array:
        return as_dense(self.objective.sensitivity(self.null.x))

    @cached_property
    def _basis(self) -> Array | None:
        return self.fit.constraints.basis(self._sensitivity.diagonal())

    @cached_property
    def scale(self) -> float:
        """c: the sandwich variance over the naive one, both at the null."""
        self.objective.law(self.null.x)
        if self.on_boundary:
            raise UnavailableError("The null fit is on a boundary.")
        if (solver := try_solver(self._sensitivity, self._basis)) is None:
            raise UnavailableError("The information is singular at the null.")
        solved = solver.solve(self.profile.row)
        spread = solved @ self.objective.variability(self.null.x) @ solved
        return float(spread / (solved @ self.profile.row))

    @cached_property
    def ratio(self) -> RatioForms | None:
        if self.on_boundary:
            return None
        return self.objective.ratio_forms(self.null.x, self.profile.row, self._basis)

    @cached_property
    def moments(self) -> Moments:
        scale, objective, x = self.scale, self.objective, self.null.x
        if self.ratio is not None:
            return ratio_moments(self.ratio, self.value, scale)
        k, forms = objective.n_coef, objective.gaussian_forms(x)
        reach = np.sqrt(objective.mass / self._sensitivity.diagonal())
        for i, domain in objective.bounded:
            reach[i] = min(reach[i], x[i] - domain.lower, domain.upper - x[i])
        cumulants, unit = gaussian_cumulants(forms, x[k:], reach[k:])
        basis = None if self._basis is None else self._basis / unit[:, None]
        moments = tensor_moments(cumulants, self.profile.row * unit, basis)
        return moments._replace(scale=scale)

    def doubt(self) -> str:
        """Why the expansion should not give the p-value; empty if it may."""
        try:
            moments = self.moments
        except UnavailableError as error:
            return str(error)
        series = self.objective.series_sizes is not None
        size = self.objective.n_obs / 2 if series else self.objective.n_units
        checks = {
            "the sample is small": size < 15,
            "its mean is large": abs(moments.mean) > 0.4 * np.sqrt(moments.scale),
            "its variance correction is large": not abs(moments.v) < 0.15,
            "its skewness is large": abs(moments.skewness) > 0.35,
        }
        reasons = [reason for reason, holds in checks.items() if holds]
        return f"The expansion is poor here: {', '.join(reasons)}." if reasons else ""

    def exact_tails(self) -> tuple[float, float]:
        """P(r* <= r) and P(r* >= r), since r rises with the estimate."""
        assert self.ratio is not None
        estimate = self.profile.estimate
        form = (1 - estimate) * self.ratio.plus - (1 + estimate) * self.ratio.minus
        weights = np.linalg.eigvalsh(form)
        df = np.repeat(self.ratio.repeats, weights.shape[1])
        return upper_tail(-weights.ravel(), df), upper_tail(weights.ravel(), df)

    def draws(self, simulation: Simulation) -> tuple[Array, int]:
        gains, estimates, failed = simulate_null(
            self.fit, self.null, *vars(simulation).values()
        )
        return np.copysign(
            np.sqrt(gains), (estimates - self.null.x) @ self.profile.row
        ), failed


def _pvalue(lower: float, upper: float, alternative: str) -> float:
    both = min(2 * min(lower, upper), 1.0)
    return float({"smaller": lower, "larger": upper, "two-sided": both}[alternative])


def first_order_test(r: float, scale: float, alternative: str) -> SignedRootResult:
    z = float(r / np.sqrt(scale))
    pvalue = _pvalue(ndtr(z), ndtr(-z), alternative)
    return SignedRootResult(r, 0.0, scale, 0.0, scale, z, z, pvalue, "first_order")


def signed_root_test(
    profile: Profile,
    value: float,
    method: str,
    alternative: str,
    simulation: Simulation,
) -> SignedRootResult:
    null = NullRoot(profile, value)
    r, note, failed = null.r, "", 0
    if method == "first_order":
        return first_order_test(r, null.scale, alternative)
    if method == "higher_order":
        note = null.doubt()
        method = "expansion" if not note else "exact" if null.ratio else "bootstrap"
        note += {
            "exact": " The p-value is from the exact pivot.",
            "bootstrap": " The p-value is from simulation under the null.",
        }.get(method, "")
    if method == "bootstrap":
        draws, failed = null.draws(simulation)
        counts = (
            np.count_nonzero(draws <= r + 1e-9),
            np.count_nonzero(draws >= r - 1e-9),
        )
        lower, upper = (1 + np.array(counts)) / (len(draws) + 1)
        try:
            moments = null.moments
        except UnavailableError:
            centred = (draws - draws.mean()) / draws.std()
            moments = Moments(draws.mean(), draws.var(ddof=1), 0.0, np.mean(centred**3))
    else:
        moments = null.moments
        statistic = moments.normalize(r)
        lower, upper = (
            null.exact_tails() if method == "exact" else ndtr([statistic, -statistic])
        )
    return SignedRootResult(
        r,
        float(moments.mean),
        float(moments.variance),
        float(moments.skewness),
        float(moments.scale),
        float(moments.standardize(r)),
        float(moments.normalize(r)),
        _pvalue(lower, upper, alternative),
        method,
        note,
        failed,
    )


def higher_order_limit(
    profile: Profile, tail: float, guess: float, scale: Domain, simulation: Simulation
) -> tuple[float, str, int]:
    """The value that r is the ``tail`` quantile for, its method, and failed refits."""
    target, estimate = float(ndtri(tail)), profile.estimate
    if np.isclose(guess, (scale.lower, scale.upper), rtol=1e-9, atol=1e-300).any():
        guess = (guess + estimate) / 2  # nothing can be simulated on an edge
    for _ in range(40):
        try:
            start = NullRoot(profile, guess)
            break
        except UnavailableError:  # the guess lies where no joint distribution exists
            guess = (guess + estimate) / 2
    else:
        start = NullRoot(profile, estimate)

    def expansion(value: float) -> float:
        null = NullRoot(profile, value)
        if np.isnan(statistic := null.moments.normalize(null.r)):
            raise UnavailableError("The expansion gives no positive variance.")
        return statistic

    def exact(value: float) -> float:
        lower, upper = NullRoot(profile, value).exact_tails()
        return float(ndtri(lower) if lower < upper else -ndtri(upper))

    if not (doubt := start.doubt()) or start.ratio is not None:
        statistic, middle = exact if doubt else expansion, 0.0
        # A strongly biased estimate can itself lie outside the interval.
        with suppress(UnavailableError):
            middle = float(np.clip(statistic(estimate), -9, 9))
        limit = find_limit(
            statistic, target, estimate, guess, scale, at_estimate=middle
        )
        return limit, "exact" if doubt else "expansion", 0

    def spread(null: NullRoot) -> float:
        try:
            return float(np.sqrt(null.scale))
        except UnavailableError:
            return 1.0

    def studentized(value: float) -> float:
        null = NullRoot(profile, value)
        return null.r / spread(null)

    # The quantile of r / sqrt(c) hardly moves with the value, so two rounds settle it.
    failed = 0
    for attempt in range(2):
        try:
            draws, lost = start.draws(simulation)
        except UnavailableError:
            if not attempt:
                raise
            break
        quantile = np.quantile(draws, tail, method="weibull") / spread(start)
        if not quantile:
            return estimate, "bootstrap", failed + lost
        guess, failed = (
            find_limit(studentized, quantile, estimate, guess, scale),
            failed + lost,
        )
        try:
            start = NullRoot(profile, guess) if np.isfinite(guess) else start
        except UnavailableError:
            break
    return guess, "bootstrap", failed
