"""The log-densities and derivatives of statsmodels' likelihood models."""

import copy
import warnings
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import optimize, special
from statsmodels.base.model import GenericLikelihoodModel
from statsmodels.discrete.discrete_model import Logit, Poisson, Probit
from statsmodels.genmod import families
from statsmodels.genmod.generalized_linear_model import GLM
from statsmodels.regression.linear_model import OLS, WLS

from compositelik._types import Array
from compositelik.likelihoods.function import Functions
from compositelik.structures.domains import REAL, Closed, Domain

UNIT_SCALE = families.Binomial | families.Poisson | families.NegativeBinomial


class GLMLikelihood:
    """A GLM's log-densities, with its scale profiled out where it has one."""

    def __init__(self, model: GLM, weights: Array | float = 1.0) -> None:
        self.model, self.family, self.fixed_scale = model, model.family, None
        self.counts = model.freq_weights * weights
        kind, self.distinct = pd.factorize(model.var_weights)
        self.distinct_counts = np.bincount(kind, self.counts)
        if isinstance(self.family, families.Tweedie):  # its density has no closed form
            self.fixed_scale = copy.copy(model).fit().scale
        elif isinstance(self.family, UNIT_SCALE):
            self.fixed_scale = 1.0

    def functions(self) -> Functions:
        def reweighted(weights: Array) -> Functions:
            return GLMLikelihood(self.model, weights).functions()

        refit = reweighted if self.fixed_scale is None else None
        return Functions(self.values, self.scores, self.totals, reweighted=refit)

    def scale(self, mean: Array) -> float:
        if self.fixed_scale is not None:
            return self.fixed_scale
        model = self.model
        deviance = self.family.deviance(
            model.endog, mean, model.var_weights, self.counts
        )
        average = deviance / self.counts.sum()
        if not isinstance(self.family, families.Gamma) or not deviance > 0:
            return average

        def excess(scale: float) -> float:
            shape = self.distinct / scale
            gap = np.log(shape) - special.digamma(shape)
            return 2 * self.distinct_counts @ (self.distinct * gap) - deviance

        return optimize.brentq(excess, average / 3, 3 * average, xtol=1e-300)

    def values(self, params: Array) -> Array:
        model, mean = self.model, self.model.predict(params)
        # statsmodels clips a mean that a link has let out of its range.
        if not isinstance(self.family, families.Gaussian):
            top = 1 if isinstance(self.family, families.Binomial) else np.inf
            if not (mean.min() >= 0 and mean.max() <= top):
                return np.full(len(mean), np.nan)
        density = self.family.loglike_obs(
            model.endog, mean, model.var_weights, self.scale(mean)
        )
        return model.freq_weights * density

    def scores(self, params: Array) -> Array:
        return self.model.score_obs(
            params, scale=self.scale(self.model.predict(params))
        )

    def totals(self, params: Array) -> tuple[Array, Array]:
        scale = self.scale(self.model.predict(params))
        return self.model.score(params, scale), self.model.hessian(
            params, scale, observed=True
        )

    def start(self) -> Array:
        """One step of reweighted least squares or, if that fails, a constant mean."""
        model, family = self.model, self.family
        offset = model.predict(np.zeros(model.exog.shape[1]), which="linear")
        mean = family.starting_mu(model.endog)
        step = family.predict(mean) + family.link.deriv(mean) * (model.endog - mean)
        weighted = model.exog.T * (
            model.iweights * model.n_trials * family.weights(mean)
        )
        gram = weighted @ model.exog
        start = np.linalg.solve(gram, weighted @ (step - offset))
        if np.isfinite(self.values(start)).all():
            return start
        return np.linalg.solve(gram, weighted @ (family.predict(mean.mean()) - offset))


def has_exact_hessian(model: Any) -> bool:
    return type(model) in (OLS, WLS, GLM, Logit, Probit, Poisson)


def _own_start(model: Any) -> Array:
    """The model's own estimate or, where its search fails, its own start."""
    best, highest = None, -np.inf
    for maxiter in (1000, 0):
        with warnings.catch_warnings(action="ignore"), suppress(ValueError):
            own = model.fit(method="bfgs", maxiter=maxiter, disp=0, skip_hessian=True)
            start = np.asarray(own.params).ravel(order="F")
            if (value := model.loglike(start)) > highest or best is None:
                best, highest = start, np.nan_to_num(value, nan=-np.inf)
            if own.mle_retvals["converged"] and np.isfinite(value):
                break
    if best is None:
        raise ValueError("model cannot be fitted by statsmodels, so there is no start.")
    return best


def adapt(model: Any) -> tuple[Functions, list[str], Array, list[Domain]]:
    """A model's functions, and its parameters' names, start and domains."""
    names = list(map(str, model.exog_names or ()))
    if type(model) in (OLS, WLS):
        weights = model.weights * np.ones(len(model.endog))
        model = GLM(model.endog, model.exog, var_weights=weights)
    if type(model) is GLM:
        glm = GLMLikelihood(model)
        return glm.functions(), names, glm.start(), [REAL] * len(names)
    if not hasattr(model, "loglikeobs") or isinstance(model, GLM):
        raise ValueError(
            f"model must be an unfitted statsmodels likelihood model with loglikeobs, "
            f"or a GLM or OLS; {type(model).__name__} is not."
        )
    if has_exact_hessian(model):
        start = np.zeros(len(names))
        if type(model) is Poisson:
            offset = model.predict(start, which="linear")
            start = GLMLikelihood(
                GLM(model.endog, model.exog, families.Poisson(), offset)
            ).start()
        exact = Functions(
            model.loglikeobs,
            model.score_obs,
            lambda x: (model.score(x), model.hessian(x)),
        )
        return exact, names, start, [REAL] * len(names)

    model = copy.copy(model)  # fitting leaves state on a model
    start, names = _own_start(model), list(map(str, model.exog_names or ()))
    if hasattr(model, "J"):
        names = [f"y{j}.{name}" for j in range(1, model.J) for name in names]
    if len(names) != len(start):
        names = [f"par{i}" for i in range(len(start))]
    # Their Hessians, and the generic scores, are coarse differences: take our own.
    generic = getattr(type(model), "score_obs", None) in (
        None,
        GenericLikelihoodModel.score_obs,
    )
    dispersed = names[-1] == "alpha" and "NegativeBinomial" in type(model).__name__

    def inside(x: Array) -> Array:
        # At alpha = 0, the Poisson limit, their formulas divide by zero.
        return (
            np.append(x[:-1], x[-1] + 1e-5 * np.exp(-100 * x[-1])) if dispersed else x
        )

    def values(x: Array) -> Array:
        return np.reshape(model.loglikeobs(inside(x)), (len(model.endog), -1)).sum(1)

    functions = Functions(values)
    if not generic:
        functions = replace(functions, scores=lambda x: model.score_obs(inside(x)))
    domains: list[Domain] = [REAL] * (len(start) - dispersed) + [
        Closed(0.0)
    ] * dispersed
    return functions, names, start, domains
