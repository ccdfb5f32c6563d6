"""The results of an ordinal model: probabilities of the levels, and effects on them."""

from typing import Any

import numpy as np
import pandas as pd

from compositelik._types import Array
from compositelik.base.prediction import PredictionResults, read_exog
from compositelik.base.terms import OutcomesResults
from compositelik.errors import UnavailableError, check_choice
from compositelik.structures.domains import Between


class OrdinalResults(OutcomesResults):
    """The results of ``PairwiseOrdinal``. Fitted values are the mean of the codes."""

    def _level_index(self) -> pd.Index:
        levels = self.model.levels
        if not isinstance(levels, dict):
            return pd.Index(levels, name="level")
        pairs = [(name, each) for name, labels in levels.items() for each in labels]
        return pd.MultiIndex.from_tuples(pairs, names=["outcome", "level"])

    def predict(self, exog: Any = None, transform: bool = True) -> Any:
        """The probability of each level.

        Parameters
        ----------
        exog : DataFrame, dict or array_like, optional
            New regressors; by default the model's own. Columns match by name.
        transform : bool
            False takes rows of the design, even if the model has a formula.

        Returns
        -------
        DataFrame or ndarray
            One column for each level; for several outcomes, each outcome and level.
        """
        design, index = read_exog(self.model, exog, transform)
        found = np.hstack(
            [p for p, _ in self.model._probabilities(self.params, design)]
        )
        return (
            found if index is None else pd.DataFrame(found, index, self._level_index())
        )

    def get_prediction(
        self, exog: Any = None, transform: bool = True
    ) -> PredictionResults:
        """The probability of each level, with an interval inside (0, 1).

        Parameters
        ----------
        exog, transform
            As for ``predict``.

        Returns
        -------
        PredictionResults
        """
        design, index = read_exog(self.model, exog, transform)
        found, variances = self.model._probabilities(self.params, design), []
        for (_, density), (slopes, cuts) in zip(
            found, self.model._parts(), strict=True
        ):
            place = np.r_[slopes, cuts]
            block = self._coordinates.block[np.ix_(place, place)]
            # Each row's limits, threshold less latent mean, as functions of x.
            mean, own = design @ block[: design.shape[1]], block[design.shape[1] :]
            below: Any = 0.0
            for c in range(len(own) + 1):
                above = density[:, [c]] * (own[c] - mean) if c < len(own) else 0.0
                variances.append(self._variances_in(place, above - below))
                below = above
        return PredictionResults(
            np.hstack([p for p, _ in found]),
            np.array(variances).T,
            None,
            self._df,
            index,
            self.model.data,
            Between(0.0, 1.0),
            self._level_index(),
        )

    def marginal_effects(
        self, at: str = "overall", dummy: bool = False, alpha: float = 0.05
    ) -> pd.DataFrame:
        """How the probability of each level changes with each column of the design.

        Parameters
        ----------
        at : {"overall", "mean"}
            Average the effect over the rows, or take it at their mean.
        dummy : bool
            For a column of 0 and 1, give the change from 0 to 1, not the derivative.
            The other dummies of its term are then 0.
        alpha : float
            One minus the intervals' coverage.

        Returns
        -------
        DataFrame
            ``estimate``, ``se``, ``lower`` and ``upper`` by regressor and level.
        """
        check_choice("at", at, ("overall", "mean"))
        model, exog = self.model, read_exog(self.model, None, False)[0]
        if not model.exog_names:
            raise UnavailableError("The model has no regressors to have an effect.")
        exog = exog[~np.isnan(model.endog.reshape(len(exog), -1)).all(1)]
        discrete = np.flatnonzero(dummy & np.isin(exog, (0, 1)).all(0))
        exog = exog.mean(0)[None] if at == "mean" else exog
        terms = np.array([name.partition("[")[0] for name in model.exog_names])

        def effects(given: Any) -> Array:
            params, parts = np.asarray(given), []
            found = model._probabilities(params, exog)
            for (_, density), (slopes, _) in zip(found, model._parts(), strict=True):
                change = -np.diff(density.mean(0), prepend=0, append=0)
                parts.append(np.outer(params[slopes], change))
            table = np.hstack(parts)
            for j in discrete:
                low, high = exog * (terms != terms[j]), np.eye(exog.shape[1])[j]
                gain = model.predict(params, low + high) - model.predict(params, low)
                table[j] = gain.mean(0)
            return table.ravel()

        frame, levels = self.delta_method(effects, alpha), self._level_index()
        keys = [
            (x, *np.array(each, object).flat)
            for x in model.exog_names
            for each in levels
        ]
        index = pd.MultiIndex.from_tuples(keys, names=["regressor", *levels.names])
        return frame.set_axis(index)
