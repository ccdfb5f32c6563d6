"""What a fit returns."""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.tools.sm_exceptions import ConvergenceWarning

from compositelik._types import Array, Seed
from compositelik.base import storage
from compositelik.base.bayes import BayesResults
from compositelik.base.comparison import MLEResults, efficiency_at, fit_mle
from compositelik.base.constraints import fixed_values
from compositelik.base.design import Coordinates
from compositelik.base.prediction import PredictionResults, read_exog
from compositelik.base.storage import kept
from compositelik.base.summary import Summary, summarize
from compositelik.errors import (
    BoundaryWarning,
    StandardErrorWarning,
    UnavailableError,
    check_level,
    listing,
    warn,
)
from compositelik.graphics import plots
from compositelik.inference.optimize import Maximum
from compositelik.inference.subspace import Constraints
from compositelik.inference.variability import (
    ESTIMATORS,
    FEW_UNITS,
    PATIENCE_SECONDS,
    resolve,
)

SAVED = [
    "model",
    "params",
    "converged",
    "cov_type",
    "cov_kwds",
    "use_t",
    "df_resid_inference",
    "mle_retvals",
    "mle_settings",
    "_x",
    "_at_edge",
    "_blind",
    "_withheld",
    "_alerts",
    "_notes",
    "_kept",
    "_reasons",
]


class CompositeLikelihoodResults(BayesResults):
    """A maximum composite likelihood estimate (MCLE) and its inference.

    Attributes
    ----------
    params : Series or ndarray
        The estimates, on their natural scale.
    converged : bool
    cov_type, cov_kwds
        The estimator of J in use, and its options.
    nobs, n_units : int
        The numbers of observations and of independent units.
    """

    scale = 1.0

    def __init__(
        self,
        model: Any,
        fit: Maximum,
        constraints: Constraints,
        cov_type: str,
        cov_kwds: dict[str, Any],
        use_t: bool | None,
    ) -> None:
        self.model, self._maximum, self._constraints = model, fit, constraints
        self._x, self._at_edge = fit.x, fit.at_edge
        self._coordinates = model._coordinates
        self.params = self._coordinates.to_natural(fit.x)
        if constraints:
            fixed, point = fixed_values(constraints)
            self.params[fixed] = point[fixed]
        self.converged = fit.converged
        self.cov_type, self.cov_kwds = cov_type, cov_kwds
        self.use_t = use_t is None or use_t
        self.mle_retvals: dict[str, Any] = {
            "converged": fit.converged,
            "iterations": fit.iterations,
        }
        self.mle_settings: dict[str, Any] = {}
        self._alerts: list[str] = []
        self._notes: list[str] = []
        self._kept: dict[str, Any] = {"llf": fit.value}
        self._reasons: dict[str, str] = {}

    def _alert(self, message: str, category: type[Warning] | None) -> None:
        """Warn now, and say so in every summary."""
        self._alerts.append(message)
        if category is not None:
            warn(message, category)

    def _review(self, default_cov: bool, warn_convergence: bool) -> None:
        """Estimate J, and report whatever limits the use of this fit."""
        names, fit = self.model.param_names, self._maximum
        if not self.converged:
            advice = "Raise maxiter."
            if fit.iterations < self.mle_settings["maxiter"]:
                advice = "It ran against the edge of the domain: try other components."
            if self._alerts:  # which name a cause
                advice = ""
            self._alert(
                f"The fit did not converge in {fit.iterations} iterations, so these "
                f"estimates are not a maximum. {advice}".strip(),
                ConvergenceWarning if warn_convergence else None,
            )
        idle = fit.objective.idle(fit.x)
        for i in self._at_edge:
            where = (
                f"{names[i]} = {self.params[i]:.4g} is on the boundary of its domain"
            )
            if i in idle:
                where = (
                    f"{names[i]} has no effect on that boundary, and is not determined"
                )
            result = "Its standard error is withheld, and the others take it as known."
            if i not in fit.held:
                result = "Its interval starts there; test it with lr_test."
            self._alert(f"{where}. {result}", BoundaryWarning)
        for alert in fit.objective.alerts(fit.x):
            self._alert(alert, BoundaryWarning)
        if not (default_cov and fit.objective.defers_errors):
            self._estimate_errors(default_cov)

    def _deferred(self, name: str) -> Any:
        self._estimate_errors(default_cov=True)
        return vars(self)[name]

    @cached_property
    def _blind(self) -> Array:  # type: ignore[override]
        return self._deferred("_blind")

    @cached_property
    def _withheld(self) -> bool:  # type: ignore[override]
        return self._deferred("_withheld")

    @cached_property
    def df_resid_inference(self) -> float:  # type: ignore[override]
        """The degrees of freedom of t intervals and tests."""
        return self._deferred("df_resid_inference")

    def _estimate_errors(self, default_cov: bool) -> None:
        names, fit = self.model.param_names, self._maximum
        self._blind = np.zeros((len(names), len(fit.held)))
        self._blind[fit.held, range(len(fit.held))] = 1
        self._withheld, self.df_resid_inference = False, max(self.n_units - 1, 1)
        regular = False
        try:
            if fit.constraints or not (fit.converged and fit.objective.start_is_exact):
                fit.bread  # noqa: B018 - raises if H is singular
            regular = True
            estimate = self._cheapest_sandwich.estimate
        except UnavailableError as error:
            if regular and not default_cov:
                raise UnavailableError(f"cov_type={self.cov_type!r}: {error}") from None
            self._withheld = True
            self._alert(f"Standard errors are withheld. {error}", StandardErrorWarning)
            return
        self.df_resid_inference = estimate.df
        self._notes += [
            f"Standard errors are from the Godambe sandwich, with J from "
            f"{estimate.description}.",
            *estimate.notes,
        ]
        for alert in estimate.alerts:
            self._alert(alert, StandardErrorWarning)
        if estimate.blind is not None and estimate.blind.size:
            self._blind = np.hstack([self._blind, estimate.blind])
            exact = "model" if fit.objective.exact_moments else "simulation"
            lost = np.flatnonzero(self._blind_rows(self._natural_rows()))
            self._alert(
                f"Standard errors of {listing(names[i] for i in lost)} are withheld: a "
                "single unit determines them, so comparing units cannot measure their "
                f"variance. cov_type={exact!r} gives them if the whole model holds.",
                StandardErrorWarning,
            )
        doubts = fit.objective.doubts(
            fit.x, lambda: (self._wald_intervals(0.05)[:, 1], self.bse)
        )
        for doubt, warns in doubts.items():
            if warns:
                self._alert(doubt, BoundaryWarning)
            else:
                self._notes.append(doubt)
        by_unit = self.cov_type in ("cluster", "jackknife", "bootstrap")
        units = estimate.df + 1 if by_unit else self.n_units
        trusts_model = default_cov and self.cov_type == "model"
        if (
            by_unit or (trusts_model and not fit.objective.lone_is_calibrated)
        ) and units < FEW_UNITS:
            self._alert(
                f"There are too few independent units ({units:g}): with fewer than "
                f"{FEW_UNITS} groups or rows, intervals may be too short.",
                StandardErrorWarning,
            )

    @property
    def nobs(self) -> int:
        return self.model.nobs

    @property
    def n_units(self) -> int:
        return self.model.n_units

    @property
    def k_constant(self) -> int:
        return self.model.k_constant

    @property
    def df_model(self) -> int:
        """The number of regressors, less the constant."""
        return self.model.df_model

    @property
    def df_resid(self) -> int:
        """Observations less regressors. Inference uses ``df_resid_inference``."""
        return self.model.df_resid

    @kept
    def llf(self) -> float:
        """The composite log-likelihood at ``params``."""
        return self._maximum.value

    @property
    def aic(self) -> float:
        """CL-AIC: -2 llf + 2 tr(H^-1 J)."""
        return -2 * self.llf + 2 * self.effective_params

    @property
    def bic(self) -> float:
        """CL-BIC: -2 llf + log(n) tr(H^-1 J), for n units or, if one, observations."""
        n = self.n_units if self.n_units > 1 else self.nobs
        return -2 * self.llf + float(np.log(n)) * self.effective_params

    @property
    def fittedvalues(self) -> Array | None:
        """The fitted mean of each row; None after ``remove_data``."""
        exog = self.model.exog
        return None if exog is None else self.model._mean(self.params, exog)

    @property
    def resid(self) -> Array | None:
        """The response less its fitted mean; NaN where it is unobserved."""
        return None if self.model.exog is None else self.model.endog - self.fittedvalues

    @property
    def standardized_resid(self) -> Array:
        """Residuals of variance one; for a series, the innovations."""
        model, values = (
            self.model,
            self.model._objective.standardized_residuals(self._x),
        )
        result = np.full(model.endog.size, np.nan)
        result[model._layout.cells] = values
        return result.reshape(model.endog.shape)

    def unit_influence(self) -> Array:
        """Each independent unit's share of tr(H^-1 J), for the cluster J.

        Returns
        -------
        ndarray
            In the order of the rows of ``score_obs`` or, for a panel, of the sorted
            group labels. A unit with a large share drives the standard errors.
        """
        fit = self._maximum
        blocks = fit.objective.unit_scores(fit.x)
        sizes = np.hstack([(fit.bread.solve(b.T) * b.T).sum(0) for b in blocks])
        by_unit = (
            fit.objective.series_sizes is None
            and len(sizes) == self.model._layout.slots.size
        )
        if (units := self.model._layout.units) is not None:
            sizes = sizes[np.argsort(units)]
        return (self.model._by_slot(sizes) if by_unit else sizes) / sizes.sum()

    @kept
    def _fingerprint(self) -> dict[str, Array]:
        return self.model._fingerprint()

    def compare_cov(
        self,
        cov_types: Sequence[str] | None = None,
        *,
        rng: Seed = 0,
        n_jobs: int | None = None,
    ) -> pd.DataFrame:
        """Standard errors under each estimator of J that applies, side by side.

        The empirical estimators need only the components to be right, while
        ``"model"`` and ``"simulation"`` trust the joint distribution. So a gap
        between them is evidence against the model beyond its components.

        Parameters
        ----------
        cov_types : sequence of str, optional
            By default all that apply; simulation and bootstrap only where quick.
        rng, n_jobs
            The seed and the number of workers of those two.

        Returns
        -------
        DataFrame
            The column ``fit`` holds ``bse``, and each other is one ``cov_type``.
        """
        random, objective = ("simulation", "bootstrap"), self.model._objective
        exact = objective.joint_seconds() <= PATIENCE_SECONDS
        quick = objective.n_obs * len(self.params) <= 50_000 and exact
        wanted = cov_types or [
            name
            for name in ESTIMATORS
            if (quick or name not in random) and (name != "model" or exact)
        ]
        columns = {"fit": self.bse}
        for name in [wanted] if isinstance(wanted, str) else wanted:
            options = {"rng": rng, "n_jobs": n_jobs} if name in random else {}
            chosen = resolve(objective, name, options)
            other = type(self)(
                self.model, self._maximum, self._constraints, *chosen, self.use_t
            )
            other.mle_settings = self.mle_settings
            ignored = [] if cov_types else [UnavailableError]
            with warnings.catch_warnings(action="ignore"), suppress(*ignored):
                other._review(default_cov=False, warn_convergence=False)
                columns[name] = other.bse
        return pd.DataFrame(columns, self.model.param_names)

    plot_profile = plots.plot_profile
    plot_ellipses = plots.plot_ellipses
    plot_diagnostics = plots.plot_diagnostics

    @kept
    def _mle(self) -> dict[str, Any]:
        return fit_mle(self.model, self._maximum, self._constraints)

    @property
    def mle(self) -> MLEResults:
        """The full-likelihood fit. Raises ``UnavailableError`` if there is none."""
        fields = dict(self._mle)
        if self.model.data.labelled:
            for name in ("params", "bse"):
                fields[name] = pd.Series(fields[name], fields["param_names"])
        return MLEResults(**fields)

    @kept
    def _efficiency(self) -> dict[str, Any]:
        objective = self.model._objective
        if objective.start_is_exact and not self._constraints:
            objective.law(self._x)
            # The estimator is the MLE itself, so no matrices are needed.
            return {"overall": 1.0, "by_param": np.ones(len(self.params))}
        if self._at_edge:
            raise UnavailableError("The estimate is on the boundary.")
        found = efficiency_at(self.model, self._x, self._constraints)
        by_param = found.by_param.reindex(self.model.param_names).to_numpy()
        return {"overall": found.overall, "by_param": by_param}

    @kept
    def _mle_is_quick(self) -> bool:
        return self.model._objective.full_seconds() <= PATIENCE_SECONDS

    @kept
    def _efficiency_is_quick(self) -> bool:
        objective = self.model._objective
        exact = objective.start_is_exact and not self._constraints
        return exact or objective.joint_seconds() <= PATIENCE_SECONDS

    def compare_mle(self) -> pd.DataFrame:
        """The composite and the full-likelihood estimates, side by side.

        Returns
        -------
        DataFrame
            Columns ``mcle``, ``mcle_se``, ``mle``, ``mle_se`` and ``efficiency``.
            The last is the model's asymptotic efficiency at the MCLE, not a ratio
            of the two errors. It is NaN where that defines no joint distribution.

        Raises
        ------
        UnavailableError
            If the full likelihood has no maximum.
        """
        return self._comparison(with_efficiency=True)

    def _comparison(self, with_efficiency: bool) -> pd.DataFrame:
        names, mle = self.model.param_names, self._mle
        place = {name: i for i, name in enumerate(mle["param_names"])}
        shared = [place[name] for name in names]
        columns = {"mcle": self.params, "mcle_se": self.bse}
        columns |= {"mle": mle["params"][shared], "mle_se": mle["bse"][shared]}
        columns["efficiency"] = np.full(len(names), np.nan)
        with suppress(UnavailableError):
            if with_efficiency:
                columns["efficiency"] = self._efficiency["by_param"]
        return pd.DataFrame(columns, names)

    def predict(self, exog: Any = None, transform: bool = True) -> Any:
        """The fitted mean.

        Parameters
        ----------
        exog : DataFrame, dict or array_like, optional
            New regressors; by default the model's own. Columns match by name.
        transform : bool
            False takes rows of the design, even if the model has a formula.

        Returns
        -------
        Series, DataFrame or ndarray
        """
        design, index = read_exog(self.model, exog, transform)
        return self.model.data.label_rows(self.model._mean(self.params, design), index)

    @kept
    def _marginal_variance(self) -> Array:
        return self.model._objective.marginal_variance(self._x)

    def get_prediction(
        self, exog: Any = None, transform: bool = True
    ) -> PredictionResults:
        """The fitted mean, with intervals for it and for a new, unrelated response.

        Parameters
        ----------
        exog, transform
            As for ``predict``.

        Returns
        -------
        PredictionResults
        """
        design, index = read_exog(self.model, exog, transform)
        mean, (n, k) = self.model._mean(self.params, design), design.shape
        variance = np.zeros((n, max(len(self._coordinates.origin) // max(k, 1), 1)))
        for j in range(variance.shape[1] if k else 0):
            place = np.arange(j * k, (j + 1) * k)
            variance[:, j] = self._variances_in(place, design @ self._coordinates.block)
        variance = np.broadcast_to(
            variance if mean.ndim > 1 else variance[:, 0], mean.shape
        )
        return PredictionResults(
            mean, variance, self._marginal_variance, self._df, index, self.model.data
        )

    @kept
    def _remarks(self) -> list[str]:
        return self.model._objective.remarks(self._x)

    def summary(
        self,
        yname: str | None = None,
        xname: list[str] | None = None,
        title: str | None = None,
        alpha: float = 0.05,
        *,
        mle: bool | None = None,
    ) -> Summary:
        """The estimates, the MLE beside them, and the assumptions they rest on.

        Parameters
        ----------
        yname : str, optional
            The response's name.
        xname : list of str, optional
            The parameters' names.
        title : str, optional
        alpha : float
            One minus the intervals' coverage.
        mle : bool, optional
            Whether to compare with the MLE. By default, unless that would be slow.

        Returns
        -------
        Summary
            It prints as text, and has ``as_html``, ``as_latex`` and ``as_csv``.
        """
        return summarize(self, yname, xname, title, check_level(alpha), mle)

    def _keep(self, *names: str) -> None:
        for name in names:
            with suppress(UnavailableError):
                getattr(self, name)

    def _keep_covariance(self) -> None:
        self._keep("bse", "_bias", "_interval_scales", "_marginal_variance")
        if not self._streams:
            self._keep("_working_cov", "effective_params")
            self._keep("sensitivity", "variability", "godambe")

    def remove_data(self) -> None:
        """Delete the data, after computing all that ``summary`` needs.

        Prediction then takes rows of the design, not the formula's variables.
        Other results of the same model keep their data.
        """
        self._keep_covariance()
        self._keep("_fingerprint", "_remarks", "_mle_is_quick", "_criteria_are_quick")
        if self._criteria_are_quick:
            self._keep("effective_params")
        if self._mle_is_quick:
            self._keep("_mle")
        if self._efficiency_is_quick:
            self._keep("_efficiency")
        self.model = self.model._without_data()
        self.cov_kwds = {k: v for k, v in self.cov_kwds.items() if k != "groups"}
        for name in ("_maximum", "_sandwich", "_cheapest_sandwich"):
            self.__dict__.pop(name, None)

    @kept
    def _criteria_are_quick(self) -> bool:
        return not self._streams or self._cheapest_sandwich is self.__dict__.get(
            "_sandwich"
        )

    def __getstate__(self) -> dict[str, Any]:
        self._keep_covariance()
        if storage.CODE & self.model._options.keys():  # whose data may not load again
            self._keep(
                "_remarks",
                "_mle_is_quick",
                "_criteria_are_quick",
                "_mle",
                "_efficiency_is_quick",
            )
        state = {name.lstrip("_"): getattr(self, name) for name in SAVED}
        state["constraints"] = asdict(self._constraints)
        return storage.versioned(state | {"coordinates": asdict(self._coordinates)})

    def __setstate__(self, state: dict[str, Any]) -> None:
        storage.check_version(state)
        for name in SAVED:
            setattr(self, name, state[name.lstrip("_")])
        self._constraints = Constraints(**state["constraints"])
        self._coordinates = Coordinates(**state["coordinates"])
