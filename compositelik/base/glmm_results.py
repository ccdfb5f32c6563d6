"""The results of a mixed model: marginal means, and the parts of the variance."""

from typing import Any

import numpy as np
import pandas as pd

from compositelik._types import Array
from compositelik.base.prediction import PredictionResults, read_exog
from compositelik.base.results import CompositeLikelihoodResults
from compositelik.errors import UnavailableError, check_choice
from compositelik.inference import intervals
from compositelik.structures.domains import POSITIVE, REAL, Between


class GLMMResults(CompositeLikelihoodResults):
    """The results of ``PairwiseGLMM``."""

    def predict(
        self,
        exog: Any = None,
        transform: bool = True,
        *,
        offset: Any = None,
        exposure: Any = None,
        which: str = "mean",
    ) -> Any:
        """The mean count or probability, averaged over the latent effect.

        Parameters
        ----------
        exog : DataFrame, dict or array_like, optional
            New regressors; by default the model's own. Columns match by name.
        transform : bool
            False takes rows of the design, even if the model has a formula.
        offset, exposure : array_like, optional
            Those of the rows. For new rows they default to the columns of ``exog``
            that ``from_formula`` was given by name, and are needed otherwise.
        which : {"mean", "linear"}
            ``"linear"`` gives the linear predictor at an effect of zero.

        Returns
        -------
        Series or ndarray
        """
        value, _, index = self._predicted(exog, transform, offset, exposure, which)
        return self.model.data.label_rows(value, index)

    def _predicted(
        self, exog: Any, transform: bool, offset: Any, exposure: Any, which: str
    ) -> tuple[Array, Array, Any]:
        """The predictions, their gradients in the leading x, and their labels."""
        check_choice("which", which, ("mean", "linear"))
        design, index = read_exog(self.model, exog, transform)
        shift = self.model._offset_of(exog, len(design), offset, exposure)
        value = design @ self.params[: design.shape[1]] + shift
        gradient = np.ones_like(value), np.zeros_like(value)
        if which == "mean":
            value, gradient, _ = self.model._marginal(self.params, design, shift)
        working = gradient[0][:, None] * (design @ self._coordinates.block)
        known = np.isnan(self.bse[design.shape[1]])
        return value, np.column_stack([working, gradient[1] * (not known)]), index

    def get_prediction(
        self,
        exog: Any = None,
        transform: bool = True,
        *,
        offset: Any = None,
        exposure: Any = None,
        which: str = "mean",
    ) -> PredictionResults:
        """The predictions, with intervals inside their domain.

        Parameters
        ----------
        exog, transform, offset, exposure, which
            As for ``predict``.

        Returns
        -------
        PredictionResults
        """
        value, rows, index = self._predicted(exog, transform, offset, exposure, which)
        variance = self._variances_in(np.arange(rows.shape[1]), rows)
        counts = self.model._description.settings["family"] == "poisson"
        scale = REAL if which == "linear" else POSITIVE if counts else Between(0.0, 1.0)
        return PredictionResults(
            value, variance, None, self._df, index, self.model.data, scale
        )

    def variance_components(self, alpha: float = 0.05) -> pd.DataFrame:
        """The variance of each grouping's effect: its share of ``sigma2``.

        Parameters
        ----------
        alpha : float
            One minus the intervals' coverage.

        Returns
        -------
        DataFrame
            ``estimate``, ``se``, ``lower`` and ``upper``, by grouping.
        """
        names = self.model._description.settings.get("effects")
        if names is None:
            raise UnavailableError(
                "The effect is not a sum over groupings; see params."
            )

        def parts(params: Any) -> dict[str, float]:
            total, *shares = np.asarray(params)[-len(names) :]
            return dict(
                zip(names, total * np.append(shares, 1 - sum(shares)), strict=True)
            )

        frame = self.delta_method(parts, alpha)
        value, error = frame["estimate"].to_numpy(), frame["se"].to_numpy()
        critical = intervals.quantile(alpha, self._df)
        # Near zero a log scale would send the upper limit out of sight.
        limits = intervals.wald_interval(POSITIVE, value, error, 0.0, critical)
        plain = frame[["lower", "upper"]].clip(lower=0).to_numpy()
        frame[["lower", "upper"]] = np.where(
            (value > 2 * error)[:, None], limits, plain
        )
        return frame
