"""A statsmodels likelihood, read as an independence likelihood of dependent rows."""

import copy
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.base.model import Results

from compositelik._types import Array
from compositelik.base.constraints import read_params
from compositelik.base.design import Coordinates, check_rank, whitening
from compositelik.base.formula import columns_of
from compositelik.base.function_model import FunctionModel, first_values
from compositelik.base.intake import (
    PANDAS,
    Sample,
    as_container,
    read_sample,
    take_rows,
)
from compositelik.errors import UnavailableError, listing
from compositelik.likelihoods.differences import Differences
from compositelik.likelihoods.function import Functions
from compositelik.structures.domains import REAL, Domain


def _whitened(
    functions: Functions, start: Array, domains: list[Domain]
) -> tuple[Functions, Coordinates]:
    """The same functions in coordinates where the scores are uncorrelated.

    Differences in the coefficient of an uncentred regressor would lose their digits.
    """
    k, values, scores = domains.count(REAL), functions.values, functions.scores
    limits = np.array([(domain.lower, domain.upper) for domain in domains]).T
    rows = scores(start) if scores else Differences(values, start, *limits).jacobian()
    coordinates = whitening(rows[:, :k], start[:k])

    def composed(function: Callable[[Array], Array]) -> Callable[[Array], Array]:
        return lambda x: function(coordinates.to_natural(x))

    moved = scores and composed(lambda at: coordinates.working_rows(scores(at)))
    return Functions(composed(values), moved), coordinates


class IndependenceLikelihood(FunctionModel):
    """Any statsmodels likelihood model, for rows that are not independent.

    The estimates are the model's own. Beyond robust standard errors, the fit has
    adjusted likelihood ratio tests, profile intervals and CL-AIC.

    Parameters
    ----------
    model : statsmodels model
        Not fitted: a GLM, OLS or WLS, or any model with ``loglikeobs``, such as the
        discrete, ordered and beta models. A GLM's scale is profiled out.
    groups, time : array_like or str, optional
        Each row's independent unit and time. A string names a column of a formula's
        data. Rows that the model dropped may be included.
    coords : array_like or list of str, optional
        Or each row's place. One of the three is needed.
    weights : array_like, optional
        One for the component of each row.

    References
    ----------
    Chandler, R. E. and Bate, S. (2007). Inference for clustered data using the
    independence loglikelihood. Biometrika 94, 167-183.

    Examples
    --------
    >>> import statsmodels.api as sm, compositelik as cl
    >>> data = sm.datasets.grunfeld.load_pandas().data
    >>> glm = sm.GLM.from_formula("invest ~ value + capital", data)
    >>> results = cl.IndependenceLikelihood(glm, groups="firm").fit()
    >>> results.lr_test("capital").df
    1
    """

    _true_densities = True

    def __init__(
        self,
        model: Any,
        *,
        groups: Any = None,
        time: Any = None,
        coords: Any = None,
        weights: Any = None,
    ) -> None:
        if not hasattr(model, "fit") or not hasattr(model, "endog"):
            raise ValueError(
                "model must be a statsmodels model; of results, pass .model."
            )
        n = len(model.endog)
        given = {"groups": groups, "time": time, "coords": coords, "weights": weights}
        rows = {
            name: _model_rows(model, name, values) for name, values in given.items()
        }
        endog = np.asarray(model.endog, dtype=float).reshape(n, -1)[:, 0]
        sample = read_sample(
            endog, np.empty((n, 0)), "raise", groups=rows["groups"], time=rows["time"]
        )
        sample = replace(
            sample, endog_names=[str(model.endog_names)], index=model.data.row_labels
        )
        model = copy.copy(model)
        vars(model).pop("model_spec", None)  # a second reference, which cannot be saved
        self._build(sample, model=model, coords=rows["coords"], weights=rows["weights"])

    def _build(self, sample: Sample, **options: Any) -> None:
        # Imported here because statsmodels' models are slow to load.
        from compositelik.likelihoods.wrapped import adapt, has_exact_hessian

        self.wrapped = model = options["model"]
        if has_exact_hessian(model):
            check_rank(model.exog, list(map(str, model.exog_names)))
        with np.errstate(all="ignore"):
            functions, names, start, domains = adapt(model)
        first_values(functions.values, start, "model")
        coordinates = None
        if not has_exact_hessian(model):
            functions, coordinates = _whitened(functions, start, domains)
            start = coordinates.to_working(start)
        kind = f"independence, {type(getattr(model, 'family', model)).__name__}"
        self._setup_functions(
            sample, options, functions, (names, start, domains), kind, coordinates
        )
        self.formula = getattr(model, "formula", None)

    def predict(self, params: Any, exog: Any = None) -> Any:
        """The wrapped model's ``predict``."""
        return self.wrapped.predict(
            self._shaped(read_params(params, self.param_names)), exog
        )

    def _row_weights(self) -> Any:
        counts = getattr(self.wrapped, "freq_weights", 1.0)
        return super()._row_weights() * counts * getattr(self.wrapped, "n_trials", 1.0)

    def _shaped(self, params: Array) -> Array:
        equations = getattr(self.wrapped, "J", 2) - 1
        return (
            params.reshape(-1, equations, order="F")
            if hasattr(self.wrapped, "J")
            else params
        )

    def _predict_new(self, params: Array, exog: Any, *args: Any, **kwargs: Any) -> Any:
        if self._sample is None:
            raise UnavailableError("The wrapped model was removed with the data.")
        return Results(self.wrapped, self._shaped(params)).predict(
            exog, *args, **kwargs
        )

    def _term_params(self, term: str) -> list[str]:
        spec = getattr(self.wrapped.data, "model_spec", None)
        if term in self.param_names or spec is None:
            return super()._term_params(term)
        columns = columns_of(term, spec)
        return [
            n
            for n in self.param_names
            if n in columns
            or (hasattr(self.wrapped, "J") and n.partition(".")[2] in columns)
        ]


def _model_rows(model: Any, option: str, given: Any) -> Any:
    """Values for the rows that the model kept, from names or from all rows."""
    data, n = model.data, len(model.endog)
    if given is None or (option == "weights" and isinstance(given, str)):
        return given
    names = [given] if isinstance(given, str) else given
    if (
        isinstance(names, list)
        and len(names) < 4
        and all(isinstance(v, str) for v in names)
    ):
        frame = getattr(data, "frame", pd.DataFrame())
        if absent := [name for name in names if name not in frame]:
            raise ValueError(
                f"{option} names {listing(absent)}, not in a formula's data."
            )
        given = frame[given]
    values, dropped = as_container(given), getattr(data, "missing_row_idx", [])
    if values.ndim and len(values) == n + len(dropped) and len(dropped):
        values = take_rows(values, np.delete(np.arange(len(values)), dropped))
    labels = data.row_labels
    if (
        isinstance(values, PANDAS)
        and labels is not None
        and len(values) > n
        and values.index.is_unique
    ):
        values = values.reindex(labels)
    if not values.ndim or len(values) != n:
        raise ValueError(
            f"{option} must have one value for each of the model's {n} rows."
        )
    indexed = isinstance(given, PANDAS) and data.row_labels is not None
    if indexed and not values.index.equals(data.row_labels):
        raise ValueError(f"The index of {option} differs from the model's; align them.")
    return values.array if isinstance(values, pd.Series) else values
