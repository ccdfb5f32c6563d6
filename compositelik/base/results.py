"""What a fit returns."""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from compositelik._types import Array, Seed
from compositelik.base import storage
from compositelik.base.constraints import fixed_values
from compositelik.base.design import Coordinates
from compositelik.base.mle_results import ComparedResults
from compositelik.base.prediction import PredictionResults, read_exog
from compositelik.base.storage import kept
from compositelik.base.summary import Summary, summarize
from compositelik.errors import (
    UnavailableError,
    check_level,
)
from compositelik.graphics import plots
from compositelik.inference.optimize import Maximum
from compositelik.inference.subspace import Constraints
from compositelik.inference.variability import ESTIMATORS, resolve
from compositelik.inference.variability.estimate import PATIENCE_SECONDS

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


class CompositeLikelihoodResults(ComparedResults):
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
