"""The part of the results that refits: ratio and score tests, and profile intervals."""

from dataclasses import replace
from typing import Any

import numpy as np

from compositelik._types import Array, Seed
from compositelik.base.constraints import (
    in_working_coordinates,
    independent,
    parse_constraints,
    positions,
)
from compositelik.base.nesting import nested_null
from compositelik.base.uncertainty import SandwichResults
from compositelik.errors import (
    UnavailableError,
    check_choice,
    check_count,
)
from compositelik.inference import ratio, signed_root
from compositelik.inference.adjusted import SURFACES, AdjustedLoglike
from compositelik.inference.optimize import Maximum
from compositelik.inference.profile import Profile
from compositelik.inference.ratio import ADJUSTMENTS, Hypothesis, TestResult
from compositelik.inference.signed_root import SignedRootResult, Simulation
from compositelik.inference.subspace import Constraints
from compositelik.likelihoods.equations import NO_LIKELIHOOD

# Its measured size varies least from one design to another.
DEFAULT_ADJUSTMENT = "weighted_chi2"
SURFACE_TESTS = ("vertical", "cholesky", "spectral")


class HypothesisResults(SandwichResults):
    """Likelihood-based inference. It never asks which model it has."""

    def _converged_maximum(self) -> Maximum:
        if not self.converged:
            raise UnavailableError(
                "The fit did not converge, so it is no maximum to test."
            )
        return self._maximum

    def _likelihood_maximum(self) -> Maximum:
        if np.isnan(self.llf):
            raise UnavailableError(NO_LIKELIHOOD)
        return self._converged_maximum()

    def _adjusted(self, adjustment: str) -> AdjustedLoglike:
        check_choice("adjustment", adjustment, SURFACES)
        fit = self._likelihood_maximum()
        if np.isnan(self.bse).any():
            raise UnavailableError(
                "Adjusting the likelihood needs every standard error."
            )
        frame = np.eye(len(fit.x)) if fit.basis is None else fit.basis
        if adjustment == "spectral" and fit.basis is None:  # on the natural scale
            frame = np.linalg.inv(self._coordinates.push(frame))
        return AdjustedLoglike(fit, self._working_cov, adjustment, frame)

    def _tested(self, given: Any) -> Constraints:
        """What a hypothesis adds to the fit's own constraints, in working form."""
        names = self.model.param_names
        terms = [given] if isinstance(given, str) else given
        if isinstance(terms, list | tuple) and all(isinstance(t, str) for t in terms):
            parts = [
                dict.fromkeys(found, 0.0)
                if (found := self.model._term_params(t))
                else t
                for t in terms
            ]
            tested = sum(
                (parse_constraints(p, names) for p in parts),
                Constraints.none(len(names)),
            )
        else:
            tested = parse_constraints(given, names)
        held = self._constraints
        both = independent(held + tested)
        added = Constraints(both.matrix[len(held) :], both.values[len(held) :])
        if not len(added):
            raise ValueError("constraints adds nothing to what the fit already holds.")
        self.model._read_constraints((both.matrix, both.values))  # checks the domain
        return in_working_coordinates(added, self._coordinates)

    def _ratio_test(
        self, null: Maximum, rows: Array, adjustment: str | None, simulation: Simulation
    ) -> TestResult:
        def covariance(rows: Array) -> Array:
            lost = self._blind_rows(rows).any()
            return self._working_cov_of(rows) * (np.nan if lost else 1.0)

        hypothesis = Hypothesis(self._maximum, null, rows, covariance, self._df)
        idle = null.objective.idle(null.x)
        if (
            not all(null.constraints.matrix[:, i].any() for i in idle)
            and adjustment != "none"
        ):
            # W is then a maximum over a parameter that only the alternative has.
            if adjustment not in (None, "bootstrap"):
                raise UnavailableError(
                    f"{self.model.param_names[idle[-1]]} has no effect under this "
                    "null, so no chi-square applies. Use adjustment='bootstrap'."
                )
            if hypothesis.raw:
                adjustment = "bootstrap"
        if adjustment == "bootstrap":
            return hypothesis.bootstrap(*vars(simulation).values())
        self._check_supported(len(rows))
        return hypothesis.test(adjustment or DEFAULT_ADJUSTMENT)

    def lr_test(
        self,
        constraints: Any,
        adjustment: str | None = None,
        *,
        repetitions: int = 999,
        rng: Seed = 0,
        n_jobs: int | None = None,
    ) -> TestResult:
        """The composite likelihood ratio test, adjusted to hold its level.

        Parameters
        ----------
        constraints : str, list of str, dict or tuple
            Linear constraints, as for ``fit_constrained``; or terms of the formula,
            whose coefficients are then all zero.
        adjustment : str, optional
            ``"weighted_chi2"`` (the default), ``"satterthwaite"``,
            ``"first_moment"``, ``"chandler_bate"`` and ``"pace_salvan_sartori"``
            use the fit's own sandwich.
            ``"bootstrap"`` simulates from the null fit, so it
            trusts the whole model. ``"vertical"``, ``"cholesky"`` and ``"spectral"``
            maximise that ``adjusted_loglike`` under the null. ``"none"`` shows the
            invalid raw test.
        repetitions, rng, n_jobs
            The size, seed and number of workers of the bootstrap.

        Returns
        -------
        TestResult

        Raises
        ------
        UnavailableError
            If the units are too few for a joint test of this many constraints.
        """
        simulation = simulation_options(adjustment, repetitions, rng, n_jobs)
        tested = self._tested(constraints)
        if adjustment in SURFACE_TESTS:
            # The adjusted likelihood is tested as a full one would be.
            fit = self._adjusted(adjustment).maximum(self._maximum)
            self._check_supported(len(tested))
            statistic = ratio.raw_statistic(fit, ratio.null_fit(fit, tested))
            pvalue, reference = ratio.reference_tail(
                statistic, len(tested), self._df, True
            )
            method = f"Ratio test, {adjustment} adjustment"
            changes: dict[str, Any] = {
                "statistic": statistic,
                "pvalue": pvalue,
                "reference": reference,
            }
            return replace(self.lr_test(constraints, "none"), method=method, **changes)
        null = ratio.null_fit(self._likelihood_maximum(), tested)
        return self._ratio_test(null, tested.matrix, adjustment, simulation)

    def compare_lr_test(
        self,
        restricted: Any,
        adjustment: str | None = None,
        *,
        repetitions: int = 999,
        rng: Seed = 0,
        n_jobs: int | None = None,
    ) -> TestResult:
        """Test a nested fit against this one.

        Parameters
        ----------
        restricted : results
            A fit with fewer regressors, a simpler covariance or more constraints,
            on the same rows, components and weights.
        adjustment, repetitions, rng, n_jobs
            As for ``lr_test``.

        Returns
        -------
        TestResult
        """
        simulation = simulation_options(adjustment, repetitions, rng, n_jobs)
        small = getattr(restricted, "_results", restricted)
        check_choice("adjustment", adjustment or DEFAULT_ADJUSTMENT, ADJUSTMENTS)
        self._likelihood_maximum()
        null, rows, linear = nested_null(self, small)
        if adjustment == "bootstrap" and not linear:
            raise UnavailableError(
                "The bootstrap needs a null that is linear in this model's parameters."
            )
        return self._ratio_test(null, rows, adjustment, simulation)

    def score_test(self, constraints: Any = None) -> TestResult:
        """The score test, with H and J taken at the fit under the null.

        Parameters
        ----------
        constraints : optional
            As for ``lr_test``. A constrained fit tests its own by default.

        Returns
        -------
        TestResult
        """
        fit = self._converged_maximum()
        if constraints is not None:
            tested, free = self._tested(constraints), fit.constraints
            null = ratio.null_fit(fit, tested)
        elif fit.constraints:
            null, tested, free = fit, fit.constraints, Constraints.none(len(fit.x))
        else:
            raise ValueError(
                "Give constraints, or call score_test on a constrained fit."
            )
        options = self.cov_type, self.cov_kwds, self.use_t
        return ratio.score_test(null, free, tested.matrix, *options)

    def _profile(self, i: int, surface: str | None = None) -> Profile:
        if self._fixed[i]:
            raise ValueError(
                f"{self.model.param_names[i]} is fixed by the constraints."
            )
        row = self._coordinates.working_rows(np.eye(1, len(self.params), i))[0]
        origin = self._coordinates.origin
        fit = self._likelihood_maximum()
        fit = fit if surface is None else self._adjusted(surface).maximum(fit)
        return Profile(fit, row, origin[i] if i < len(origin) else 0.0)

    def _position(self, name: str, value: float | None = None) -> int:
        (i,) = positions([name], self.model.param_names, "name")
        if value is not None:
            self.model._read_constraints({name: value})
        return i

    def signed_root_test(
        self,
        name: str,
        value: float = 0.0,
        method: str = "higher_order",
        alternative: str = "two-sided",
        *,
        repetitions: int = 3999,
        rng: Seed = 0,
        n_jobs: int | None = None,
    ) -> SignedRootResult:
        """Test one parameter by the signed root r, with the others profiled out.

        The null distribution of r is that of the whole model, so unlike
        ``lr_test`` this is accurate in very small samples but not robust.

        Parameters
        ----------
        name : str
        value : float
            The parameter's value under the null.
        method : str
            ``"higher_order"`` corrects r for its mean, variance and skewness. Where
            that expansion is poor it takes the exact pivot or simulates, and the
            result says so. ``"expansion"`` and ``"bootstrap"`` force one route, and
            ``"first_order"`` only rescales r.
        alternative : {"two-sided", "larger", "smaller"}
            Where the parameter lies if the null is false.
        repetitions, rng, n_jobs
            The size, seed and number of workers of a simulation.

        Returns
        -------
        SignedRootResult
        """
        check_choice("method", method, signed_root.METHODS)
        check_choice("alternative", alternative, signed_root.ALTERNATIVES)
        simulation = simulation_options(None, repetitions, rng, n_jobs)
        profile = self._profile(self._position(name, value))
        try:
            self.model._objective.variability_blocks(
                self.model._objective.nearest_joint(self._x)
            )
        except UnavailableError:
            if method == "first_order":  # with no exact J, the sandwich gives the scale
                scale = self.bse[self._position(name)] ** 2 / profile.naive_variance()
                return signed_root.first_order_test(
                    profile.root(value), scale, alternative
                )
        return signed_root.signed_root_test(
            profile, float(value), method, alternative, simulation
        )


def simulation_options(
    adjustment: str | None, repetitions: int, rng: Seed, n_jobs: int | None
) -> Simulation:
    if adjustment is not None:
        check_choice("adjustment", adjustment, (*ADJUSTMENTS, *SURFACE_TESTS))
    return Simulation(check_count("repetitions", repetitions, 19), rng, n_jobs)
