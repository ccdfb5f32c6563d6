"""The review of a fit: its J, and the warnings of whatever limits its use."""

from functools import cached_property
from typing import Any

import numpy as np
from statsmodels.tools.sm_exceptions import ConvergenceWarning

from compositelik._types import Array
from compositelik.base.bayes import BayesResults
from compositelik.errors import (
    BoundaryWarning,
    StandardErrorWarning,
    UnavailableError,
    listing,
    warn,
)
from compositelik.inference.variability.estimate import FEW_UNITS


class ReviewedResults(BayesResults):
    """Results that warn once, and repeat it in every summary."""

    n_units: Any
    mle_settings: dict[str, Any]
    _alerts: list[str]
    _notes: list[str]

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
                result = "Its interval includes it; test it with lr_test."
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
