"""The part of the results that gives intervals."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from compositelik._types import Array, Seed
from compositelik.base.constraints import (
    positions,
)
from compositelik.base.hypotheses import (
    SURFACE_TESTS,
    HypothesisResults,
    simulation_options,
)
from compositelik.errors import (
    StandardErrorWarning,
    UnavailableError,
    check_choice,
    check_level,
    warn,
)
from compositelik.inference import intervals, signed_root
from compositelik.inference.profile import find_limit
from compositelik.inference.sandwich import Sandwich
from compositelik.structures.domains import REAL, Closed, ClosedScale


class IntervalResults(HypothesisResults):
    """Intervals that invert the tests, and those of functions of the parameters."""

    def profile(self, name: str, values: Any = None) -> pd.DataFrame:
        """The profile of one parameter, as likelihood ratio statistics.

        Parameters
        ----------
        name : str
        values : array_like, optional
            By default, 41 points across the 99.5% Wald interval, within 12 errors.

        Returns
        -------
        DataFrame
            The ``raw`` and the ``adjusted`` statistic at each value; NaN where the
            model cannot be fitted.
        """
        i = self._position(name)
        profile = self._profile(i)
        if np.isnan(self.bse[i]):
            raise UnavailableError(f"The standard error of {name} is withheld.")
        if values is None:
            farthest = self.params[i] + 12 * self.bse[i] * np.array([-1, 1])
            lower, upper = np.clip(self._wald_intervals(0.005)[i], *farthest)
            values = np.linspace(lower, upper, 43)[1:-1]
        values = np.array(values, dtype=float, ndmin=1)
        raw = np.full(len(values), np.nan)
        for j in np.argsort(np.abs(values - profile.estimate)):
            if self.model._objective.domains[i].contains(values[j]):
                with suppress(UnavailableError):
                    raw[j] = profile.root(values[j]) ** 2
        adjusted = raw * profile.naive_variance() / self.bse[i] ** 2
        return pd.DataFrame(
            {"raw": raw, "adjusted": adjusted}, pd.Index(values, name=name)
        )

    def conf_int(
        self,
        alpha: float = 0.05,
        method: str = "wald",
        *,
        params: str | Sequence[str] | None = None,
        adjustment: str | None = None,
        repetitions: int = 1999,
        rng: Seed = 0,
        n_jobs: int | None = None,
    ) -> Any:
        """Confidence intervals, which stay inside each parameter's domain.

        Parameters
        ----------
        alpha : float
            One minus the coverage.
        method : {"wald", "profile", "higher_order"}
            Wald intervals are on a scale that suits each parameter, and ``pvalues``
            invert them. The others invert ``lr_test`` and ``signed_root_test``.
        params : str or sequence of str, optional
            Only these parameters.
        adjustment : {"vertical", "cholesky", "spectral"}, optional
            Profile that ``adjusted_loglike``, rather than rescale the raw profile.
        repetitions, rng, n_jobs
            As for ``signed_root_test``.

        Returns
        -------
        DataFrame or ndarray
            Lower and upper limits, one row for each parameter. For higher-order
            intervals, ``attrs["method"]`` says how each limit was found.
        """
        return self._intervals(
            alpha, method, params, adjustment, repetitions, rng, n_jobs
        )[0]

    def _intervals(
        self,
        alpha: float = 0.05,
        method: str = "wald",
        params: str | Sequence[str] | None = None,
        adjustment: str | None = None,
        repetitions: int = 1999,
        rng: Seed = 0,
        n_jobs: int | None = None,
    ) -> tuple[Array, list[str], dict[str, list[str]]]:
        """The limits, their parameters' names, and the route to each."""
        check_choice("method", method, ("wald", "profile", "higher_order"))
        if adjustment is not None:
            check_choice("adjustment", adjustment, SURFACE_TESTS)
            if method != "profile":
                raise ValueError("adjustment applies to method='profile' only.")
        simulation = simulation_options(None, repetitions, rng, n_jobs)
        limits, names = self._wald_intervals(check_level(alpha)), self.model.param_names
        wanted = (
            names
            if params is None
            else [params]
            if isinstance(params, str)
            else list(params)
        )
        chosen = positions(wanted, names, "params")
        critical, failed = intervals.quantile(alpha, self._df), 0
        routes: dict[str, list[str]] = {}
        for i in chosen if method != "wald" else ():
            if i in self._at_edge and method == "profile" and adjustment is None:
                with suppress(UnavailableError):
                    limits[i] = self._opened(i, self._limits_from_a_bound(i, critical))
            if not self.bse[i] > 0:
                continue
            profile, scale = self._profile(i, adjustment), self._scales().get(i, REAL)
            domain = self.model._objective.domains[i]
            # A Wald link can stop short of the domain, where a profile need not.
            scale = (
                domain
                if scale.lower > domain.lower or getattr(scale, "floor", 0)
                else scale
            )
            for j, (sign, tail) in enumerate([(1, 1 - alpha / 2), (-1, alpha / 2)]):
                if method == "profile":
                    target = (
                        sign
                        * critical
                        * self.bse[i]
                        / np.sqrt(profile.naive_variance())
                    )
                    limits[i, j] = profile.limit(target, limits[i, j], scale)
                else:
                    limits[i, j], route, lost = signed_root.higher_order_limit(
                        profile, tail, limits[i, j], scale, simulation
                    )
                    routes[names[i]], failed = (
                        [*routes.get(names[i], []), route],
                        failed + lost,
                    )
            limits[i] = self._opened(i, limits[i])
        if failed:
            warn(
                f"{failed} simulated data sets could not be fitted.",
                StandardErrorWarning,
            )
        return limits[chosen], wanted, routes

    def _opened(self, i: int, limits: Any) -> list[float]:
        """Limits on a bound that only keeps the search in sight become 0 and inf."""
        domain, (lower, upper) = self.model._objective.domains[i], limits
        if isinstance(domain, ClosedScale):
            if lower <= domain.lower * (1 + 1e-6):
                lower = 0.0
            # Unlike Matern's smoothness, the power in a kernel truly ends at 2.
            power = self.model.param_names[i] == "smoothness" and domain.upper <= 2
            if upper >= domain.upper * (1 - 1e-6) and not power:
                upper = np.inf
        return [lower, upper]

    def _limits_from_a_bound(self, i: int, critical: float) -> list[float]:
        """The profile interval of an estimate that lies on a closed bound."""
        fit, profile = self._maximum, self._profile(i)
        if not isinstance(domain := fit.objective.domains[i], Closed):
            raise UnavailableError("The likelihood has no derivatives on this edge.")
        released = replace(fit, at_edge=[j for j in fit.at_edge if j != i])
        sandwich = Sandwich(released, self.cov_type, self.cov_kwds)
        variance = sandwich.covariance_of(profile.row[None])[0, 0]
        inward = 1 if profile.estimate == domain.lower else -1
        target = (
            -inward
            * critical
            * np.sqrt(variance / released.bread.solve(profile.row)[i])
        )
        guess = profile.estimate + inward * np.sqrt(variance)
        far = find_limit(profile.root, target, profile.estimate, guess, domain)
        return sorted([profile.estimate, far])

    def delta_method(
        self, function: Callable[[Any], Any], alpha: float = 0.05
    ) -> pd.DataFrame:
        """Estimates and Wald intervals for any smooth function of the parameters.

        Parameters
        ----------
        function : callable
            It takes what ``params`` is, and returns a number, an array, a dict or a
            Series. For a skewed quantity, return its log and transform back.
        alpha : float
            One minus the coverage.

        Returns
        -------
        DataFrame
            ``estimate``, ``se``, ``lower`` and ``upper``, one row for each value.
        """
        critical = intervals.quantile(check_level(alpha), self._df)

        def values(params: Array) -> pd.Series:
            found = function(self.model.data.wrap_output(params, "columns"))
            named = isinstance(found, dict | pd.Series)
            return pd.Series(found if named else np.ravel(found), dtype=float)

        estimate = values(self.params.copy())
        spread = np.sqrt(np.nan_to_num(self._working_cov.diagonal()).clip(0))
        spread[self._blind.any(1) & np.isin(range(len(spread)), self._at_edge)] = 0
        gradient = np.zeros((len(estimate), len(spread)))
        for j in np.flatnonzero(spread).tolist():
            size = 1e-4 * spread[j]
            step = self._coordinates.push(np.eye(1, len(spread), j)[0] * size)
            gradient[:, j] = (
                values(self.params + step) - values(self.params - step)
            ) / (2 * size)
        error = np.sqrt(self._variances_of(gradient))
        columns = {"estimate": estimate, "se": error}
        half = critical * error
        return pd.DataFrame(
            columns | {"lower": estimate - half, "upper": estimate + half}
        )
