"""Results of a factor model: its matrices, its overall fit and its factor scores."""

import copy
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg

from compositelik._linalg import is_positive_definite
from compositelik.base.comparison import fit_mle
from compositelik.base.questionnaire import as_columns, find_columns
from compositelik.base.results import CompositeLikelihoodResults
from compositelik.base.storage import kept
from compositelik.errors import BoundaryWarning, UnavailableError, check_choice, listing
from compositelik.inference.factor_scores import posterior_modes
from compositelik.inference.goodness import FIT_ADJUSTMENTS, against_saturated
from compositelik.inference.optimize import Maximum
from compositelik.inference.ratio import TestResult
from compositelik.inference.subspace import Constraints
from compositelik.likelihoods.factor import SaturatedObjective
from compositelik.structures.factor import LARGEST_LOADING

NO_REGRESSORS = (
    "A factor model has no regressors. predict() gives the items' means, and "
    "factor_scores(endog) scores new rows."
)


def _by_sign_rule(fit: Maximum, structure: Any) -> Maximum:
    """The same maximum, with each factor turned as the constraints allow."""
    rows, size, wanted = fit.constraints.matrix, len(fit.x), structure.signs(fit.x)
    each = np.where(np.eye(len(wanted)), wanted, 1.0)
    for signs in (wanted, *each):
        x = fit.x * structure.reflection(signs, size)
        needed = (structure.signs(fit.x)[signs < 0] < 0).all() and (signs < 0).any()
        if needed and (abs(rows @ (x - fit.x)) <= 1e-10 * (abs(rows) @ abs(x))).all():
            fit = replace(fit, x=x, found=None)
    return fit


class FactorResults(CompositeLikelihoodResults):
    """The results of ``PairwiseFactor``.

    Each factor is turned so that the first of its items has a positive loading,
    unless a constraint fixes its direction.
    """

    def __init__(
        self, model: Any, fit: Maximum, constraints: Constraints, *options: Any
    ) -> None:
        fit = _by_sign_rule(fit, model._structure)
        super().__init__(model, fit, constraints, *options)

    def _review(self, default_cov: bool, warn_convergence: bool) -> None:
        objective, names = self.model._objective, self.model.data.outcomes
        rho = objective.point(self._x)[: objective.items.n_pairs]
        if (extreme := np.flatnonzero(np.abs(rho) > 0.99)).size:
            extreme = extreme[
                objective.data.lacks_discord()[extreme] * rho[extreme] > 0
            ]
        if extreme.size:
            pairs = np.array(names, object)[
                np.transpose(objective.items.pairs)[extreme]
            ]
            self._alert(
                f"The tables of {listing(map(tuple, pairs))} have empty cells that "
                "drive the latent correlation to the boundary, where standard errors "
                "are unreliable. Merge levels, or leave out one item of each pair.",
                BoundaryWarning,
            )
        left = self.model._structure.uniquenesses(self._x)
        if (heywood := np.flatnonzero(left <= 0)).size:
            self._alert(
                f"Heywood case: the uniqueness of {listing(names[j] for j in heywood)} "
                "is not positive, so no factor model has these estimates. Look for "
                "near-duplicate items, a missing factor, or too few rows.",
                BoundaryWarning,
            )
        if any(i < self.model._structure.n_loadings for i in self._at_edge):
            self._alert(
                f"A loading is held at the limit of {LARGEST_LOADING:g} in size, and "
                "its factor's other estimates depend on that limit. The data say too "
                "little of that factor: add items or rows, or drop a cross-loading.",
                BoundaryWarning,
            )
        corr = self.model._structure.matrices(self._x)[1]
        held = self._fixed[self.model._structure.n_loadings : objective.n_dependence]
        if not is_positive_definite(corr) and not (
            held.any() and np.linalg.eigvalsh(corr)[0] > -1e-10 and not self._at_edge
        ):
            self._alert(
                "The factor correlation matrix is not positive definite: the data do "
                "not tell all the factors apart. Merge those that correlate most.",
                BoundaryWarning,
            )
        super()._review(default_cov, warn_convergence)

    @property
    def loadings(self) -> pd.DataFrame:
        """Standardised loadings, items by factors; zero where the model has none."""
        values = self.model._structure.matrices(self.params)[0]
        return pd.DataFrame(values, self.model.data.outcomes, self.model.factor_names)

    @property
    def factor_corr(self) -> pd.DataFrame:
        """The correlation matrix of the factors."""
        values = self.model._structure.matrices(self.params)[1]
        return pd.DataFrame(values, *[self.model.factor_names] * 2)

    @property
    def thresholds(self) -> pd.DataFrame:
        """A row for each ordinal item, padded with NaN where it has fewer levels."""
        margins = self.params[self.model._structure.size :]
        return self.model._questionnaire.by_cut(margins)

    @property
    def uniquenesses(self) -> pd.Series:
        """The share of each item's latent variance that the factors leave."""
        values = self.model._structure.uniquenesses(self.params)
        return pd.Series(values, self.model.data.outcomes, name="uniqueness")

    @property
    def correlation(self) -> pd.DataFrame:
        """The items' latent correlations, as the model implies them."""
        loadings, corr = self.model._structure.matrices(self.params)
        values = loadings @ corr @ loadings.T
        np.fill_diagonal(values, 1.0)
        return pd.DataFrame(values, *[self.model.data.outcomes] * 2)

    def fit_test(self, adjustment: str = "weighted_chi2") -> TestResult:
        """Test the model against one with a free correlation for each pair of items.

        Parameters
        ----------
        adjustment : {"weighted_chi2", "satterthwaite", "first_moment"}
            The default removes the sampling noise from the spread of the
            ``eigenvalues`` before it uses them. The others take them as they are.

        Returns
        -------
        TestResult
            ``raw_statistic`` is twice the gain in the pairwise log-likelihood. J is
            that of the rows' scores, whatever the fit's ``cov_type``.
        """
        check_choice("adjustment", adjustment, FIT_ADJUSTMENTS)
        fit, objective = self._converged_maximum(), self.model._objective
        fit.bread  # noqa: B018 - raises where the free parameters cannot be counted
        known, margins = objective.known, np.ones(objective.items.n_margins, dtype=bool)
        tangents = linalg.block_diag(
            objective.jacobian(fit.x)[known], np.eye(len(margins))
        )
        return against_saturated(
            SaturatedObjective(objective.data),
            objective.point(fit.x)[np.append(known, margins)],
            tangents if fit.basis is None else tangents @ fit.basis,
            adjustment,
        )

    def factor_scores(self, endog: Any = None, *, return_se: bool = False) -> Any:
        """Each row's most probable factor values, given the answers that it has.

        Parameters
        ----------
        endog : DataFrame, dict or array_like, optional
            New rows; by default the model's own. Columns match by name, and an
            array has the columns of the original ``endog`` or only those in use.
        return_se : bool
            Also return the posterior standard deviations, from the curvature at the
            mode. They take the parameters as known.

        Returns
        -------
        DataFrame, or two of them
            Rows by factors, with NaN in a row that has no answer.
        """
        model = self.model
        questionnaire, structure = model._questionnaire, model._structure
        if endog is None:
            seen = model._objective.data.answers
            answers, index = np.full(model.endog.shape, np.nan), model.data.index
            answers[model._layout.slots] = seen
        else:
            frame = self._new_rows(endog)
            answers, index = questionnaire.rank(frame), frame.index
        empty = np.isnan(answers).all(1, keepdims=True)
        scores, errors = (
            pd.DataFrame(np.where(empty, np.nan, each), index, model.factor_names)
            for each in posterior_modes(
                questionnaire.items, structure, self._x, answers
            )
        )
        return (scores, errors) if return_se else scores

    def _new_rows(self, endog: Any) -> pd.DataFrame:
        settings, names = self.model._description.settings, self.model.data.outcomes
        table = as_columns(
            endog.to_frame().T if isinstance(endog, pd.Series) else endog
        )
        if isinstance(table, pd.DataFrame) and self.model.data.labelled:
            table = table.rename(columns=str)
            return table.iloc[:, find_columns(table, names, "The model")]
        frame = pd.DataFrame(table)
        if frame.shape[1] not in (len(names), settings["width"]):
            raise ValueError(
                f"endog must have the {len(names)} columns {listing(names)}; it has "
                f"{frame.shape[1]}."
            )
        whole = frame.shape[1] == settings["width"]
        return frame.iloc[:, settings["columns"]] if whole else frame

    def predict(self, exog: Any = None, transform: bool = True) -> Any:
        """The mean of each item, in every row. See also ``factor_scores``."""
        return self.model.data.wrap_output(
            self.model.predict(self.params, exog), "rows"
        )

    def get_prediction(self, exog: Any = None, transform: bool = True) -> Any:
        """Not available: there are no regressors. Use ``factor_scores``."""
        raise UnavailableError(NO_REGRESSORS)

    def wald_test_terms(self, *args: Any, **kwargs: Any) -> Any:
        """Not available: there are no regressors. Use ``wald_test``."""
        raise UnavailableError("A factor model has no terms; use wald_test.")

    @kept
    def _mle(self) -> dict[str, Any]:
        # Starting from the estimate gives the MLE's factor the same direction.
        objective = copy.copy(self.model._objective)
        objective.guess = self._x
        fit = replace(self._maximum, objective=objective)
        return fit_mle(self.model, fit, self._constraints)
