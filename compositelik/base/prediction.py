"""New regressors in, and predictions with intervals out."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from compositelik._types import Array
from compositelik.base.formula import as_frame
from compositelik.base.intake import PANDAS, as_container, as_table, refuse_infinities
from compositelik.errors import UnavailableError, check_level, listing
from compositelik.inference.intervals import quantile, wald_interval
from compositelik.structures.domains import REAL, Domain

FORECAST = "For the future of a series, use forecast."


def read_exog(model: Any, exog: Any, transform: bool) -> tuple[Array, pd.Index | None]:
    """Rows of the design, with their labels. Named columns are matched by name."""
    data, names = model.data, model.exog_names
    if exog is None:
        if model.exog is None:
            raise UnavailableError("The data have been removed; give exog.")
        return model.exog, data.index
    if np.isscalar(exog):
        raise ValueError(f"exog must hold rows of regressors, not {exog!r}. {FORECAST}")
    if isinstance(exog, pd.Series):
        known = {*names, *(data.terms.frame if data.terms else ())}
        one_row = exog.name not in known and bool(known & set(exog.index[:1000]))
        exog = exog.to_frame().T.infer_objects() if one_row else exog
    if transform and data.terms is not None:
        if isinstance(exog, np.ndarray | list | tuple):
            raise ValueError(
                "This model has a formula, so exog must be a DataFrame or a dict of "
                "its variables. For rows of the design itself, pass transform=False."
            )
        frame = as_frame(exog)
        design = data.terms.evaluate(frame)
        if data.terms.dropped:
            design = design[:, [data.terms.names.index(name) for name in names]]
        refuse_infinities(design, "exog", names, frame.index)
        return design, frame.index
    given = as_frame(exog) if isinstance(exog, Mapping) else as_container(exog)
    if isinstance(given, pd.DataFrame) and data.labelled:
        given = given.rename(columns=str)
        given = given.assign(
            **{n: 1.0 for n in ("const", "Intercept") if n not in given}
        )
        if absent := [name for name in names if name not in given]:
            raise ValueError(f"exog lacks the model's columns {listing(absent)}.")
        given = given[names]
    design = as_table(given, "exog")[0]
    if design.ndim == 1:
        design = design[:, None] if len(names) == 1 else design[None]
    if design.shape[1] == len(names) + 1 and model._drops_constant:
        ones = np.flatnonzero((design == 1).all(0))  # the constant that the fit dropped
        design = np.delete(design, ones, axis=1) if len(ones) == 1 else design
    if design.shape[1] != len(names):
        raise ValueError(
            f"exog must have {len(names)} columns, for {listing(names)}; it has "
            f"{design.shape[1]}."
        )
    refuse_infinities(design, "exog", names, None)
    if names == ["const"] and np.ptp(
        np.append(design, 1 if model.exog is None else model.exog[0])
    ):
        raise ValueError(
            f"The only regressor is a constant, but exog is not. {FORECAST}"
        )
    labelled = isinstance(given, PANDAS) and len(given) == len(design)
    return design, given.index if labelled else None


class PredictionResults:
    """Predicted means, with intervals for them and for new responses.

    Attributes
    ----------
    predicted_mean, se_mean, se_obs : Series, DataFrame or ndarray
        The prediction, its standard error, and that of a new response about it.
        Several responses give one column each.
    """

    def __init__(
        self,
        mean: Array,
        mean_variance: Array,
        noise_variance: Array | None,
        df: float,
        index: pd.Index | None,
        data: Any,
        scale: Domain = REAL,
        columns: pd.Index | None = None,
    ) -> None:
        self._mean, self._df, self._index, self._scale = mean, df, index, scale
        self._columns = (
            pd.Index(data.outcomes, name="outcome") if columns is None else columns
        )
        self._errors = {"mean": np.sqrt(mean_variance)}
        if noise_variance is not None:
            self._errors["obs"] = np.sqrt(mean_variance + noise_variance)
        self._label = partial(data.label_rows, index=index, columns=columns)
        self.predicted_mean = self.predicted = self._label(mean)
        self.se_mean = self.se = self._label(self._errors["mean"])
        self.var_pred_mean = self.se_mean**2

    def _error(self, obs: bool) -> Array:
        if obs and "obs" not in self._errors:
            raise UnavailableError(
                "There is no interval for a new response here; use simulate."
            )
        return self._errors["obs" if obs else "mean"]

    @property
    def se_obs(self) -> Any:
        return self._label(self._error(True))

    def conf_int(self, alpha: float = 0.05, *, obs: bool = False) -> Array:
        """Interval limits, with lower and upper on the last axis.

        Parameters
        ----------
        alpha : float
            One minus the coverage.
        obs : bool
            For a new response, rather than for the mean.

        Returns
        -------
        ndarray
        """
        critical = quantile(check_level(alpha), self._df)
        return wald_interval(self._scale, self._mean, self._error(obs), 0.0, critical)

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """The predictions and both intervals, in the columns that OLS uses.

        Parameters
        ----------
        alpha : float
            One minus the coverage.

        Returns
        -------
        DataFrame
            Several responses add the index level ``outcome``; ordered ones, ``level``.
        """
        rows = pd.RangeIndex(len(self._mean)) if self._index is None else self._index
        if self._mean.ndim > 1:
            inner = self._columns[np.tile(np.arange(len(self._columns)), len(rows))]
            parts = rows.repeat(len(self._columns)), inner
            rows = pd.MultiIndex.from_arrays(
                [
                    part.get_level_values(i)
                    for part in parts
                    for i in range(part.nlevels)
                ]
            )
        columns = {"mean": self._mean.ravel(), "mean_se": self._error(False).ravel()}
        for name in self._errors:
            limits = self.conf_int(alpha, obs=name == "obs").reshape(-1, 2)
            columns[f"{name}_ci_lower"], columns[f"{name}_ci_upper"] = limits.T
        return pd.DataFrame(columns, rows)
