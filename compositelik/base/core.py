"""An objective in statsmodels' terms: its set-up, value and derivatives."""

from collections import Counter
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from statsmodels.base.model import GenericLikelihoodModel

from compositelik._types import Array
from compositelik.base.constraints import (
    read_params,
)
from compositelik.base.description import Description, Layout
from compositelik.base.design import Coordinates
from compositelik.base.intake import (
    Sample,
)
from compositelik.base.labels import LabelledData
from compositelik.base.weighting import apply_class_weights
from compositelik.components.weights import is_default
from compositelik.errors import (
    UnavailableError,
    check_memory,
    listing,
)
from compositelik.likelihoods.objective import Objective, as_dense

NO_DATA = "This needs the data, which remove_data() deleted or the saved file lacks."


class ObjectiveModel(GenericLikelihoodModel):
    """The likelihood of a model, in its natural parameters."""

    _inadmissible: ClassVar[str] = (
        "a component a covariance matrix that is not positive definite"
    )

    formula: str | None = None

    class_weights: pd.DataFrame | None = None

    endog: Any

    exog: Any

    def _setup(
        self,
        sample: Sample,
        options: dict[str, Any],
        objective: Objective,
        coordinates: Coordinates,
        layout: Layout,
        param_names: list[str],
        k_constant: bool,
        description: Description,
    ) -> None:
        """Finish construction. It replaces the inherited one, which runs an SVD."""
        if len(set(param_names)) < len(param_names):
            repeated = [name for name, n in Counter(param_names).items() if n > 1]
            raise ValueError(
                f"More than one parameter would be named {listing(repeated)}. Rename "
                "that column of exog or endog."
            )
        if (
            options.get("pairs") is not None
            and options["weights"] is not None
            and is_default(options["weights"])
        ):
            raise ValueError(
                "pairs is used exactly as given; give its weights as an array."
            )
        objective, self.class_weights = apply_class_weights(
            objective, options.get("weights"), param_names, description
        )
        description.nobs = description.nobs or objective.n_obs
        description.n_units = objective.n_units
        if sample.n_missing:
            description.notes.append(
                f"{sample.n_missing:,} missing responses are treated as unobserved, "
                f"and {description.missing}."
            )
        if sample.n_dropped:
            description.notes.append(
                f"{sample.n_dropped:,} rows with a missing regressor, group, time, "
                "coordinate or offset were dropped."
            )
        labelled = sample.index is not None
        names = sample.endog_names, sample.exog_names, param_names
        self._describe(LabelledData(*names, labelled, int(k_constant)), description)
        self._sample: Sample | None = sample
        self._built: Objective | None = objective
        self._options, self._coordinates, self._layout = options, coordinates, layout
        self.endog = self.data.endog = sample.endog
        self.exog = self.data.exog = sample.exog
        self.data.index = sample.index

    def _describe(self, data: LabelledData, description: Description) -> None:
        self.data, self._description = data, description
        self.nobs, self.n_units = description.nobs, description.n_units
        self.k_constant, self.nparams = data.k_constant, len(data.param_names)
        self.df_model = len(data.xnames) - data.k_constant
        self.df_resid = self.nobs - len(data.xnames)

    @property
    def param_names(self) -> list[str]:
        return self.data.param_names

    @property
    def _objective(self) -> Objective:
        if self._built is None:
            raise UnavailableError(NO_DATA)
        return self._built

    def _working(self, params: Any, argument: str = "params") -> Array:
        """Working coordinates of parameters that must lie in the domain."""
        values = read_params(params, self.param_names, argument)
        for i, domain in enumerate(self._objective.domains):
            if not domain.contains(values[i]):
                raise ValueError(
                    f"{argument} has {self.param_names[i]} = {values[i]:g}, outside "
                    f"its domain ({domain.lower:.4g}, {domain.upper:.4g})."
                )
        x = self._coordinates.to_working(values)
        if not self._objective.is_admissible(x):
            raise ValueError(f"{argument} gives {self._inadmissible}.")
        return x

    def _by_slot(self, contributions: Array) -> Array:
        result = np.zeros((self._layout.n_slots, *contributions.shape[1:]))
        result[self._layout.slots] = contributions
        return result

    def loglike(self, params: Any) -> float:
        """The composite log-likelihood, with all constants.

        Parameters
        ----------
        params : array_like or dict
            In the order of ``param_names``, or by name.

        Returns
        -------
        float
            Minus infinity outside the parameters' domain.
        """
        objective, values = self._objective, read_params(params, self.param_names)
        return objective.value(self._coordinates.to_working(values))

    def loglikeobs(self, params: Any) -> Array:
        """The terms of ``loglike``, one for each row of ``score_obs``."""
        return self._by_slot(self._objective.contributions(self._working(params)))

    def nloglikeobs(self, params: Any) -> Array:
        """Minus ``loglikeobs``."""
        return -self.loglikeobs(params)

    def score(self, params: Any) -> Array:
        """The gradient of ``loglike``."""
        score = self._objective.score(self._working(params))
        return self._coordinates.natural_scores(score)

    def score_obs(self, params: Any) -> Array:
        """The gradients of ``loglikeobs``.

        Returns
        -------
        ndarray
            For clusters, one row for each, in the order of the sorted labels.
            Otherwise one row for each row of ``endog``. In a series that row holds
            the pairs that end there, and the rows are not independent.
        """
        x = self._working(params)
        size = self._layout.n_slots * len(x)
        if size > 20 * self.endog.size + self.exog.size:
            check_memory(size, "score_obs", "Use score for their sum.")
        scores = np.vstack(list(self._objective.scores(x)))
        return self._by_slot(self._coordinates.natural_scores(scores))

    def hessian(self, params: Any) -> Array:
        """The observed second derivatives of ``loglike``."""
        found = self._objective.derivatives(self._working(params))
        assert found is not None
        return self._coordinates.natural_information(as_dense(found.hessian))

    def information(self, params: Any) -> Array:
        """The sensitivity H: the expectation of minus ``hessian``."""
        expected = self._objective.sensitivity(self._working(params))
        return self._coordinates.natural_information(as_dense(expected))

    def _build(self, sample: Sample, **options: Any) -> None:
        """Build the objective from checked data, and call ``_setup``."""
        raise NotImplementedError
