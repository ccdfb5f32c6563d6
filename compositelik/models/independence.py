"""A statsmodels likelihood, read as an independence likelihood of dependent rows."""

import copy
import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import optimize, special
from statsmodels.base.model import GenericLikelihoodModel, Results
from statsmodels.discrete.discrete_model import Logit, Poisson, Probit
from statsmodels.genmod import families
from statsmodels.genmod.generalized_linear_model import GLM
from statsmodels.regression.linear_model import OLS, WLS

from compositelik._types import Array
from compositelik.base.constraints import read_params
from compositelik.base.design import check_rank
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
from compositelik.likelihoods.function import Functions
from compositelik.structures.domains import REAL


class GLMLikelihood:
    """A GLM's log-densities, with its scale profiled out where it has one."""

    def __init__(self, model: GLM) -> None:
        self.model, self.family, self.fixed_scale = model, model.family, None
        self.total = model.freq_weights.sum()
        kind, self.distinct = pd.factorize(model.var_weights)
        self.counts = np.bincount(kind, model.freq_weights)
        if isinstance(
            self.family, families.Tweedie
        ):  # whose density has no closed form
            self.fixed_scale = copy.copy(model).fit().scale
        elif isinstance(
            self.family,
            families.Binomial | families.Poisson | families.NegativeBinomial,
        ):
            self.fixed_scale = 1.0

    def scale(self, params: Array) -> float:
        if self.fixed_scale is not None:
            return self.fixed_scale
        model, w = self.model, self.model.var_weights
        deviance = self.family.deviance(
            model.endog, model.predict(params), w, model.freq_weights
        )
        if not isinstance(self.family, families.Gamma) or not deviance > 0:
            return deviance / self.total

        def excess(scale: float) -> float:
            shape = self.distinct / scale
            gap = np.log(shape) - special.digamma(shape)
            return 2 * self.counts @ (self.distinct * gap) - deviance

        return optimize.brentq(
            excess, deviance / self.total / 3, 3 * deviance / self.total, xtol=1e-300
        )

    def values(self, params: Array) -> Array:
        model = self.model
        mean, scale = model.predict(params), self.scale(params)
        return model.freq_weights * self.family.loglike_obs(
            model.endog, mean, model.var_weights, scale
        )

    def scores(self, params: Array) -> Array:
        return self.model.score_obs(params, scale=self.scale(params))

    def totals(self, params: Array) -> tuple[Array, Array]:
        scale = self.scale(params)
        return self.model.score(params, scale), self.model.hessian(
            params, scale, observed=True
        )

    def start(self) -> Array:
        """One step of iteratively reweighted least squares."""
        model = self.model
        mean = self.family.starting_mu(model.endog)
        target = self.family.predict(mean) + self.family.link.deriv(mean) * (
            model.endog - mean
        )
        target -= model.predict(np.zeros(model.exog.shape[1]), which="linear")
        weighted = model.exog.T * (
            model.iweights * model.n_trials * self.family.weights(mean)
        )
        return np.linalg.solve(weighted @ model.exog, weighted @ target)


def _adapt(model: Any) -> tuple[Functions, Array, list[str]]:
    """A model's log-densities and derivatives, a start, and the parameters' names."""
    names = list(map(str, model.exog_names or ()))
    if type(model) in (OLS, WLS):
        model = GLM(
            model.endog,
            model.exog,
            var_weights=model.weights * np.ones(len(model.endog)),
        )
    if type(model) is GLM:
        check_rank(model.exog, names)
        glm = GLMLikelihood(model)
        return Functions(glm.values, glm.scores, glm.totals), glm.start(), names
    if not hasattr(model, "loglikeobs") or isinstance(model, GLM):
        raise ValueError(
            f"model must be an unfitted statsmodels likelihood model with loglikeobs, "
            f"or a GLM or OLS; {type(model).__name__} is not."
        )
    if type(model) in (Logit, Probit, Poisson):
        check_rank(model.exog, names)
        exact = Functions(
            model.loglikeobs,
            model.score_obs,
            lambda x: (model.score(x), model.hessian(x)),
        )
        if type(model) is not Poisson:
            return exact, np.zeros(len(names)), names
    model = copy.copy(model)  # fitting leaves state on a model
    with warnings.catch_warnings(action="ignore"):
        own = model.fit(method="bfgs", maxiter=1000, disp=0, skip_hessian=True)
    start, names = (
        np.asarray(own.params).ravel(order="F"),
        list(map(str, model.exog_names or ())),
    )
    if np.ndim(own.params) == 2:
        names = [
            f"y{j + 1}.{name}" for j in range(own.params.shape[1]) for name in names
        ]
    if len(names) != len(start):
        names = [f"par{i}" for i in range(len(start))]
    if type(model) is Poisson:
        return exact, start, names

    def values(x: Array) -> Array:
        return np.reshape(model.loglikeobs(x), (len(model.endog), -1)).sum(1)

    # Their Hessians, and the generic scores, are coarse differences: take our own.
    analytic = getattr(type(model), "score_obs", None) not in (
        None,
        GenericLikelihoodModel.score_obs,
    )
    return Functions(values, model.score_obs if analytic else None), start, names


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
        self.wrapped = model = options["model"]
        functions, start, names = _adapt(model)
        if not np.isfinite(
            functions.values(start)
        ).all():  # a link that leaves its range
            start = np.asarray(copy.copy(model).fit().params)
        first_values(functions.values, start, "model")
        kind = type(getattr(model, "family", model)).__name__
        self._setup_functions(
            sample,
            options,
            functions,
            (names, start, [REAL] * len(start)),
            f"independence, {kind}",
        )
        self.formula = getattr(model, "formula", None)

    def predict(self, params: Any, exog: Any = None) -> Any:
        """The wrapped model's ``predict``."""
        return self.wrapped.predict(
            self._shaped(read_params(params, self.param_names)), exog
        )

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
    if not values.ndim or len(values) != n:
        raise ValueError(
            f"{option} must have one value for each of the model's {n} rows."
        )
    indexed = isinstance(given, PANDAS) and data.row_labels is not None
    if indexed and not values.index.equals(data.row_labels):
        raise ValueError(f"The index of {option} differs from the model's; align them.")
    return values.array if isinstance(values, pd.Series) else values
