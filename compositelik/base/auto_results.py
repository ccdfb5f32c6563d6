"""The results of an auto-model: predictions given the neighbours."""

from typing import Any

import numpy as np

from compositelik.base.prediction import PredictionResults
from compositelik.base.results import CompositeLikelihoodResults
from compositelik.structures.domains import POSITIVE, REAL, Between

SCALES = {"gaussian": REAL, "logit": Between(0.0, 1.0), "poisson": POSITIVE}


class AutoResults(CompositeLikelihoodResults):
    """The results of ``AutoModel``."""

    def predict(
        self,
        exog: Any = None,
        transform: bool = True,
        *,
        which: str | None = None,
        neighbor_sums: Any = None,
        offset: Any = None,
    ) -> Any:
        """The mean of each site, given its neighbours or over all their values.

        Parameters
        ----------
        exog : DataFrame, dict or array_like, optional
            New regressors; by default the model's own. Columns match by name.
        transform : bool
            False takes rows of the design, even if the model has a formula.
        which : {"conditional", "marginal"}, optional
            The mean given the neighbours, which is NaN where one is unobserved; or
            x'b, which only the auto-normal has, and is its default.
        neighbor_sums : array_like, optional
            For new sites, the sum of the neighbours' responses (auto-normal: of
            their residuals), with a column for each interaction. The model's own
            rows take the observed ones; a table counts as those only if its index,
            regressors and any column of the response or offset are as fitted.
        offset : array_like or str, optional
            That of new sites, which need one if the fit has one; or its column.

        Returns
        -------
        Series or ndarray
        """
        design, index, own, offset = self.model._read_sites(exog, transform, offset)
        given = own, which, neighbor_sums, offset
        mean = self.model._predicted(self.params, design, *given)[0]
        return self.model.data.label_rows(mean, index)

    def get_prediction(
        self,
        exog: Any = None,
        transform: bool = True,
        *,
        which: str | None = None,
        neighbor_sums: Any = None,
        offset: Any = None,
    ) -> PredictionResults:
        """The predictions, with intervals inside their domain.

        A conditional auto-normal one also has an interval for the response.

        Parameters
        ----------
        exog, transform, which, neighbor_sums, offset
            As for ``predict``.

        Returns
        -------
        PredictionResults
        """
        design, index, own, offset = self.model._read_sites(exog, transform, offset)
        given = own, which, neighbor_sums, offset
        mean, gradient, noise = self.model._predicted(self.params, design, *given)
        rows = self._coordinates.working_rows(gradient)
        variance = self._variances_in(np.arange(rows.shape[1]), rows)
        scale = SCALES[self.model._description.settings["family"]]
        return PredictionResults(
            mean, variance, noise, self._df, index, self.model.data, scale
        )
