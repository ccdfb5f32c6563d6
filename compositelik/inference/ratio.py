"""Composite likelihood ratio and score tests of linear constraints.

The raw statistic W tends to a weighted sum of chi-squares. The weights are the
eigenvalues of inv(Hp) Vp, where Hp and Vp are inv(H) and the sandwich, each taken
on the tested quantities.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np
from scipy.special import chdtrc, comb, fdtrc

from compositelik._types import Array, Seed
from compositelik.errors import UnavailableError
from compositelik.inference.optimize import Maximum, maximize
from compositelik.inference.quadratic import upper_tail
from compositelik.inference.replicate import replicate_batches
from compositelik.inference.sandwich import Sandwich
from compositelik.inference.subspace import Constraints, Solver


@dataclass(frozen=True)
class TestResult:
    """The outcome of a likelihood ratio or score test.

    Attributes
    ----------
    statistic : float
        The adjusted statistic, on a chi-square scale. The weighted chi-square
        divides the raw one by the mean eigenvalue; the bootstrap leaves it as it is.
    pvalue : float
    df : float
        The number of constraints, or Satterthwaite's degrees of freedom.
    raw_statistic : float
        What the statistic would be if the likelihood were a full one.
    eigenvalues : ndarray
        The weights of the raw statistic's chi-squares; all 1 for a full likelihood.
    method : str
    reference : str
        The distribution that gave the p-value.
    failed : int
        Bootstrap samples that could not be fitted, and were left out.
    """

    __test__ = False

    statistic: float
    pvalue: float
    df: float
    raw_statistic: float
    eigenvalues: Array = field(repr=False)
    method: str
    reference: str
    failed: int = 0

    def __str__(self) -> str:
        failed = f"; {self.failed} refits failed" if self.failed else ""
        return (
            f"{self.method}: statistic {self.statistic:.4g} (raw "
            f"{self.raw_statistic:.4g}), df {self.df:.4g}, p = {self.pvalue:.4g}\n"
            f"Reference: {self.reference}{failed}"
        )

    __repr__ = __str__


def reference_tail(
    statistic: float, d: float, v: float, inverted: bool
) -> tuple[float, str]:
    """Chi-square; or F for a J on v degrees of freedom, Hotelling's if inverted."""
    if d == 0:
        return float(statistic <= 0), "0"
    if np.isinf(v):
        return float(chdtrc(d, statistic)), f"chi2({d:.4g})"
    rest = v - d + 1 if inverted else v
    return float(fdtrc(d, rest, statistic * rest / (v * d))), f"F({d:.4g}, {rest:.6g})"


def null_fit(fit: Maximum, tested: Constraints) -> Maximum:
    """The maximum under the fit's own constraints and the tested ones."""
    start = None if fit.at_edge else fit.x
    null = maximize(fit.objective, fit.constraints + tested, start)
    if not null.converged:
        raise UnavailableError("The fit under the null hypothesis did not converge.")
    return null


def raw_statistic(fit: Maximum, null: Maximum) -> float:
    gain = 2 * (fit.value - null.value)
    if gain < -1e-7 * fit.objective.mass:
        raise UnavailableError(
            "The null hypothesis fits better than the estimate, which is therefore "
            "only a local maximum. Refit with other start_params."
        )
    return max(gain, 0.0)


def _boundary_parameters(fit: Maximum, null: Maximum) -> list[int]:
    """Parameters that the null holds on a closed edge of their domain."""
    if null.basis is None:
        return []
    held = np.count_nonzero(null.basis, axis=1) == 0
    before = np.count_nonzero(fit.constraints.matrix, axis=0)
    return [
        i
        for i, domain in fit.objective.bounded
        if held[i]
        and not before[i]
        and i not in null.at_edge
        and null.x[i] in (domain.lower, domain.upper)
    ]


@dataclass
class Hypothesis:
    """A fit, the fit under a null, and the tested directions ``rows``.

    ``covariance`` gives the sandwich on any rows, and ``df`` is that of J.
    """

    fit: Maximum
    null: Maximum
    rows: Array
    covariance: Callable[[Array], Array]
    df: float

    def __post_init__(self) -> None:
        self.d, self.raw = len(self.rows), raw_statistic(self.fit, self.null)
        self.boundary = _boundary_parameters(self.fit, self.null)
        # An estimate that already lies on the tested boundary adds nothing to W.
        edges = [i for i in self.fit.at_edge if self.fit.x[i] == self.null.x[i]]
        if settled := [i for i in self.boundary if i in edges]:
            rows = self.rows.copy()
            rows[:, settled] = 0
            self.rows = rows[rows.any(1)]
            if not len(self.rows):  # rounding must not move W off the mixture's atom
                self.raw = 0.0

    @cached_property
    def blocks(self) -> tuple[Array, Array, Array]:
        """The rows rescaled so that Hp is the identity, inv(H) times them, and Vp."""
        bread, rows = self.fit.bread, self.rows
        try:
            rows = bread.orthonormal(rows)
        except np.linalg.LinAlgError:
            rows = rows * np.nan
        if (
            not np.isfinite(rows).all()
            or not np.isfinite(vp := self.covariance(rows)).all()
        ):
            raise UnavailableError(
                "The test involves a parameter whose standard error is withheld. "
                "Use adjustment='bootstrap'."
            )
        return rows, bread.solve(rows.T).T, vp

    @cached_property
    def eigenvalues(self) -> Array:
        values = np.linalg.eigvalsh(self.blocks[2])[::-1]
        if len(values) > self.df or (values.size and values[-1] <= 1e-12 * values[0]):
            raise UnavailableError(
                f"There are too few independent units to test {self.d} constraints "
                "jointly: J is singular on them. Test fewer, or fit with "
                "cov_type='model'."
            )
        return values

    def _ratio(self, direction: Array, naive: float) -> float:
        """The sandwich's quadratic form in ``direction``, over the naive one."""
        if naive <= 0 or not direction.any():
            return 1 / self.eigenvalues.mean()
        return float(direction @ np.linalg.solve(self.blocks[2], direction) / naive)

    def first_moment(self) -> tuple[float, float, bool]:
        return 1 / self.eigenvalues.mean(), self.d, False

    def satterthwaite(self) -> tuple[float, float, bool]:
        total, squares = self.eigenvalues.sum(), (self.eigenvalues**2).sum()
        return total / squares, total**2 / squares + self.d - len(self.rows), False

    def chandler_bate(self) -> tuple[float, float, bool]:
        step, hessian = self.fit.x - self.null.x, self.fit.derivatives.hessian
        naive = -step @ (getattr(hessian, "matrix", hessian) @ step)
        return self._ratio(self.blocks[0] @ step, naive), self.d, True

    def pace_salvan_sartori(self) -> tuple[float, float, bool]:
        score = self.blocks[1] @ self.null.derivatives.score
        return self._ratio(score, score @ score), self.d, True

    def test(self, adjustment: str) -> TestResult:
        method, values = f"Ratio test, {ADJUSTMENTS[adjustment]}", self.eigenvalues
        result = TestResult(self.raw, 1.0, self.d, self.raw, values, method, "")
        if adjustment == "weighted_chi2" and not self.boundary:
            weights, df, value = values, np.ones(self.d), self.raw
            if np.isfinite(self.df):
                weights, df = (
                    np.append(values, -value / self.df),
                    np.append(df, self.df),
                )
                value = 0.0
            reference = f"a weighted sum of {self.d} chi2(1)"
            return replace(
                result,
                statistic=float(self.raw / values.mean()),
                pvalue=upper_tail(weights, df, value),
                reference=reference,
            )
        factor, d, inverted, v = 1.0, float(self.d), False, np.inf
        if adjustment != "none" and values.size:
            # On a boundary the weights no longer apply, so take an invariant form.
            rule = (
                "pace_salvan_sartori" if adjustment == "weighted_chi2" else adjustment
            )
            (factor, d, inverted), v = getattr(self, rule)(), self.df
        # Each parameter on a boundary is free to move in half of all samples.
        b, statistic = len(self.boundary), factor * self.raw
        dfs = d * (1 - np.arange(b + 1) / self.d)
        tails, names = zip(
            *(reference_tail(statistic, each, v, inverted) for each in dfs), strict=True
        )
        reference = f"a mixture of {' and '.join(names)}, for a null on the boundary"
        return replace(
            result,
            statistic=statistic,
            pvalue=float(comb(b, np.arange(b + 1)) @ tails / 2**b),
            df=d,
            reference=reference if b else names[0],
        )

    def bootstrap(self, repetitions: int, rng: Seed, n_jobs: int | None) -> TestResult:
        gains, _, failed = simulate_null(self.fit, self.null, repetitions, rng, n_jobs)
        try:
            values = self.eigenvalues
        except UnavailableError:
            values = np.full(self.d, np.nan)
        pvalue = (1 + np.count_nonzero(gains >= self.raw - 1e-9)) / (len(gains) + 1)
        reference = f"{len(gains):,} data sets simulated under the null"
        method = "Ratio test, bootstrap"
        return TestResult(
            self.raw, pvalue, self.d, self.raw, values, method, reference, failed
        )


ADJUSTMENTS = {
    "pace_salvan_sartori": "Pace-Salvan-Sartori adjustment",
    "chandler_bate": "Chandler-Bate adjustment",
    "satterthwaite": "Satterthwaite adjustment",
    "first_moment": "first-moment adjustment",
    "weighted_chi2": "weighted chi-square",
    "bootstrap": "bootstrap",
    "none": "unadjusted (not valid for a composite likelihood)",
}


def _null_batch(
    fit: Maximum, null: Maximum, rng: np.random.Generator, size: int
) -> Array:
    """For each simulated data set, W and then the estimate; NaN if a fit fails."""
    objective = fit.objective
    both = objective.batch_maxima(
        null.x, rng, size, [fit.constraints, null.constraints]
    )
    if both is not None:
        return np.column_stack([2 * (both[0][:, 0] - both[1][:, 0]), both[0][:, 1:]])
    rows = np.full((size, 1 + len(fit.x)), np.nan)
    for row in rows:
        sample = objective.simulated(null.x, rng)
        try:
            free = maximize(
                sample, fit.constraints, null.x if fit.constraints else None, tol=1e-6
            )
            held = maximize(
                sample, null.constraints, None if null.at_edge else null.x, tol=1e-6
            )
        except UnavailableError:
            continue
        if free.converged and held.converged:
            row[:] = np.append(2 * (free.value - held.value), free.x)
    return rows


def simulate_null(
    fit: Maximum, null: Maximum, repetitions: int, rng: Seed, n_jobs: int | None
) -> tuple[Array, Array, int]:
    """W and the estimate on data drawn from the null fit, and the failures' count."""
    fit.objective.law(null.x)
    size = int(np.clip(500_000 // fit.objective.n_obs, 1, 250))
    task = partial(_null_batch, fit, null)
    rows = np.vstack(
        replicate_batches(task, repetitions, size, rng, n_jobs, "Bootstrap")
    )
    rows = rows[~np.isnan(rows[:, 0])]
    if len(rows) < repetitions / 2:
        raise UnavailableError(
            f"Only {len(rows)} of {repetitions} simulated data sets could be fitted."
        )
    return np.maximum(rows[:, 0], 0), rows[:, 1:], repetitions - len(rows)


def score_test(
    null: Maximum,
    free: Constraints,
    rows: Array,
    cov_type: str,
    cov_kwds: dict,
    use_t: bool,
) -> TestResult:
    """Test ``rows`` by the score at ``null``, with H and J taken there too.

    ``free`` are the constraints that hold under the alternative as well.
    """
    objective, d = null.objective, len(rows)
    there = Maximum(
        objective, null.x, free, at_edge=null.at_edge, found=null.derivatives
    )
    if _boundary_parameters(there, null):
        raise UnavailableError("The null is on a boundary; use lr_test.")
    # Away from the maximum the observed H need not be positive definite.
    there.bread = Solver(objective.quick_sensitivity(null.x), there.basis)
    if cov_type == "bootstrap":  # refits measure the spread about the estimate
        cov_type = "simulation"
    elif cov_type == "jackknife" and not cov_kwds.get("calibrate"):
        cov_type, cov_kwds = "cluster", {"use_correction": False}
    sandwich = Sandwich(there, cov_type, cov_kwds)
    found = Hypothesis(there, null, rows, sandwich.covariance_of, sandwich.estimate.df)
    values, (_, solved, vp) = found.eigenvalues, found.blocks
    score = solved @ null.derivatives.score
    statistic = float(score @ np.linalg.solve(vp, score))
    # Unit scores at the null already hold the signal, which F would count again.
    v = found.df if use_t and cov_type == "hac" else np.inf
    pvalue, reference = reference_tail(statistic, d, v, True)
    return TestResult(
        statistic, pvalue, d, float(score @ score), values, "Score test", reference
    )
