"""Results for series: forecasts with intervals."""

from typing import Any

import numpy as np
import pandas as pd

from compositelik._types import Array
from compositelik.base.intake import PANDAS
from compositelik.base.prediction import read_exog
from compositelik.base.results import CompositeLikelihoodResults
from compositelik.errors import check_count, check_level, listing
from compositelik.inference.intervals import quantile


class ForecastResults:
    """Forecasts, with intervals for the future values themselves.

    Attributes
    ----------
    predicted_mean, se_mean : Series or ndarray
        The forecast and its standard error, which includes both the future
        innovations and the error in the estimates.
    """

    def __init__(
        self, mean: Array, variance: Array, df: float, index: pd.Index, labelled: bool
    ) -> None:
        self._mean, self._error, self._df = mean, np.sqrt(variance), df
        self._index, self._labelled = index, labelled
        self.predicted_mean = pd.Series(mean, index) if labelled else mean
        self.se_mean = pd.Series(self._error, index) if labelled else self._error
        self.var_pred_mean = self.se_mean**2

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """The forecasts and their intervals, in the columns that ARIMA uses.

        Parameters
        ----------
        alpha : float
            One minus the coverage.

        Returns
        -------
        DataFrame
        """
        half = quantile(check_level(alpha), self._df) * self._error
        columns = {"mean": self._mean, "mean_se": self._error}
        columns |= {
            "mean_ci_lower": self._mean - half,
            "mean_ci_upper": self._mean + half,
        }
        return pd.DataFrame(columns, self._index)

    def conf_int(self, alpha: float = 0.05) -> Any:
        """The lower and upper limits of ``summary_frame``."""
        limits = (
            self.summary_frame(alpha).iloc[:, 2:].set_axis(["lower", "upper"], axis=1)
        )
        return limits if self._labelled else limits.to_numpy()


def _match_rows(exog: Any, horizon: pd.Index, labels: pd.Index | None) -> Any:
    """The rows of ``exog`` for each forecast, if its dates or groups say which."""
    if not isinstance(exog, PANDAS):
        return slice(None)
    index, times = exog.index, horizon.get_level_values(-1)
    dated = isinstance(index, pd.DatetimeIndex | pd.PeriodIndex) and type(
        index
    ) is type(times)
    if index.nlevels == horizon.nlevels == 2:
        keys, wanted = index, horizon
    elif labels is not None and labels.name in getattr(exog, "columns", ()):
        if dated:
            keys, wanted = (
                pd.MultiIndex.from_arrays([exog[labels.name], index]),
                horizon,
            )
        else:
            groups = exog[labels.name], pd.Series(horizon.get_level_values(0))
            keys, wanted = (
                pd.MultiIndex.from_arrays([g, g.groupby(g.to_numpy()).cumcount()])
                for g in groups
            )
    elif dated:
        keys, wanted = index, times
    else:
        return slice(None)
    rows = keys.get_indexer(wanted) if keys.is_unique else np.full(len(wanted), -1)
    if (rows < 0).any():
        raise ValueError(
            f"exog is labelled, but has no single row for "
            f"{listing(horizon[rows < 0])}. Correct its index, or drop it."
        )
    return rows


class SeriesResults(CompositeLikelihoodResults):
    """The results of ``PairwiseAR1``, which add forecasts."""

    def get_forecast(self, steps: int = 1, exog: Any = None) -> ForecastResults:
        """Forecast the times after the last row, given the last observed response.

        Parameters
        ----------
        steps : int
            How many time steps ahead.
        exog : DataFrame or array_like, optional
            The future regressors, as for ``predict``; needed unless the mean is
            constant. Dates in its index, and a column of groups, are matched.
            Otherwise a panel takes ``steps`` rows for each series in the order of
            the sorted labels, or ``steps`` rows for all.

        Returns
        -------
        ForecastResults
            A panel's are indexed by group and time.
        """
        model, objective = self.model, self.model._objective
        last, ahead, index = model._timeline.horizon(check_count("steps", steps))
        if exog is not None:
            design = read_exog(model, exog, transform=True)[0]
            design = design[_match_rows(exog, index, model._timeline.labels)]
        elif (varying := np.ptp(model.exog, axis=0) > 0).any():
            names = listing(np.array(model.exog_names)[varying].tolist())
            raise ValueError(f"A forecast needs exog, the future values of {names}.")
        else:
            design = np.repeat(model.exog[:1], steps, axis=0)
        if len(design) not in (steps, len(last)):
            raise ValueError(
                f"exog has {len(design)} rows; give {steps}, one for each step"
                + (f", or {len(last)} for all series." if len(last) > steps else ".")
            )
        design = np.tile(design, (len(last) // len(design), 1))
        k, rho = design.shape[1], self.params[-2]
        error = objective.residuals(self._x, objective.data[:, last])
        gradient = np.column_stack(
            [
                design @ self._coordinates.block
                - (rho**ahead * objective.data[:k, last]).T,
                ahead * rho ** (ahead - 1) * error * (not self._at_edge),
            ]
        )
        variance = self._marginal_variance * (1 - rho ** (2 * ahead))
        variance += self._variances_in(np.arange(k + 1), gradient)
        mean = design @ self.params[:k] + rho**ahead * error
        labelled = model.data.labelled or isinstance(index, pd.MultiIndex)
        return ForecastResults(mean, variance, self._df, index, labelled)

    def forecast(self, steps: int = 1, exog: Any = None) -> Any:
        """The point forecasts of ``get_forecast``."""
        return self.get_forecast(steps, exog).predicted_mean
