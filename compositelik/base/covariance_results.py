"""Results for several outcomes: the fitted covariance and correlations."""

import numpy as np
import pandas as pd
from scipy import sparse

from compositelik._types import Array
from compositelik.base.results import CompositeLikelihoodResults
from compositelik.base.storage import kept
from compositelik.base.terms import OutcomesResults
from compositelik.errors import BoundaryWarning, UnavailableError, check_level
from compositelik.inference import intervals
from compositelik.structures import domains


class MultivariateResults(OutcomesResults):
    """The results of ``PseudoLikelihoodMVN``, which add the fitted matrices."""

    def _review(self, default_cov: bool, warn_convergence: bool) -> None:
        super()._review(default_cov, warn_convergence)
        try:
            self.model._objective.law(self._x)
        except UnavailableError as error:
            self._alert(
                f"{error} Its entries and their empirical errors are still valid.",
                BoundaryWarning,
            )

    @kept
    def _covariance(self) -> Array:
        objective = self.model._objective
        return objective.structure.matrix(self.params[objective.n_coef :])

    @property
    def covariance(self) -> pd.DataFrame:
        """The fitted covariance matrix of the outcomes, given the regressors."""
        names = self.model.data.outcomes
        return pd.DataFrame(self._covariance, names, names, copy=True)

    @property
    def correlation(self) -> pd.DataFrame:
        """The fitted correlation matrix."""
        variance = self._covariance.diagonal()
        matrix = self._covariance / np.outer(np.sqrt(variance), np.sqrt(variance))
        np.fill_diagonal(matrix, 1.0)
        return pd.DataFrame(matrix, *[self.model.data.outcomes] * 2)

    @kept
    def _correlation_errors(self) -> Array:
        objective, variance = self.model._objective, self._covariance.diagonal()
        structure = objective.structure
        own, pair = map(np.flatnonzero, (structure.on_diagonal, ~structure.on_diagonal))
        i, j = structure.row[pair], structure.col[pair]
        value = self.correlation.to_numpy()[i, j]
        slopes = [
            1 / np.sqrt(variance[i]) / np.sqrt(variance[j]),
            -value / (2 * variance[i]),
            -value / (2 * variance[j]),
        ]
        where = np.tile(np.arange(len(pair)), 3), np.concatenate([pair, own[i], own[j]])
        by_entry = sparse.csr_array((np.concatenate(slopes), where))
        jacobian = structure.jacobian(self._x[objective.n_coef :])
        none = sparse.csr_array((len(pair), objective.n_coef))
        rows = sparse.hstack(
            [none, sparse.csr_array(by_entry @ jacobian)], format="csr"
        )
        return np.sqrt(self._variances_of(rows))

    def correlation_table(self, alpha: float = 0.05) -> pd.DataFrame:
        """Each correlation with its interval, on Fisher's scale.

        Parameters
        ----------
        alpha : float
            One minus the coverage.

        Returns
        -------
        DataFrame
            One row for each pair of outcomes, with ``correlation``, ``se``,
            ``pvalue``, ``lower`` and ``upper``.
        """
        names = np.array(self.model.data.outcomes, dtype=object)
        second, first = np.tril_indices(len(names), -1)
        value, error = (
            self.correlation.to_numpy()[second, first],
            self._correlation_errors,
        )
        critical = intervals.quantile(check_level(alpha), self._df)
        scale: domains.Domain = domains.Between()
        if self.model._description.facts["Structure"] == "exchangeable" and error.any():
            scale = self._scales()[len(self.params) - 1]  # that of rho itself
        lower, upper = intervals.wald_interval(scale, value, error, 0.0, critical).T
        statistic = intervals.wald_statistic(scale, value, error, 0.0)
        return pd.DataFrame(
            {
                "correlation": value,
                "se": error,
                "pvalue": intervals.two_sided(statistic, self._df),
                "lower": lower,
                "upper": upper,
            },
            pd.MultiIndex.from_arrays([names[first], names[second]]),
        )

    def remove_data(self) -> None:
        self._keep("_covariance", "_correlation_errors")
        super().remove_data()

    remove_data.__doc__ = CompositeLikelihoodResults.remove_data.__doc__
