"""The part of the results that looks at the full likelihood."""

from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from compositelik.base.comparison import MLEResults, efficiency_at, fit_mle
from compositelik.base.review import ReviewedResults
from compositelik.base.storage import kept
from compositelik.errors import (
    UnavailableError,
)
from compositelik.inference.variability.estimate import PATIENCE_SECONDS


class ComparedResults(ReviewedResults):
    """An estimate beside the MLE."""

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
