"""The battery that every model passes, and the table of models by methods."""

import pickle
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from catalogue import MODELS, frame
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from statsmodels.base.model import GenericLikelihoodModel
from statsmodels.tools.numdiff import approx_fprime

import compositelik as cl

DATA = frame()
FEW = {"repetitions": 24}
every_model = pytest.mark.parametrize("name", MODELS)


@cache
def fitted(name):
    return MODELS[name](DATA).fit()


def test_the_catalogue_holds_every_model():
    public = [getattr(cl, name) for name in cl.__all__]
    models = {
        c
        for c in public
        if isinstance(c, type) and issubclass(c, GenericLikelihoodModel)
    }
    bases = {cl.CompositeLikelihoodModel, cl.ComponentModel}
    assert {type(fitted(name).model) for name in MODELS} == models - bases


@every_model
def test_derivatives(name):
    results = fitted(name)
    model, errors = results.model, np.asarray(results.bse)
    point, steps = np.asarray(results.params) + 0.2 * errors, 1e-3 * errors
    slope = approx_fprime(point, model.loglike, steps, centered=True)
    assert_allclose(model.score(point) * errors, slope * errors, rtol=1e-5, atol=1e-5)
    bend, scale = (
        approx_fprime(point, model.score, steps, centered=True),
        np.outer(errors, errors),
    )
    assert_allclose(model.hessian(point) * scale, bend * scale, rtol=1e-4, atol=1e-4)
    assert_allclose(model.loglikeobs(point).sum(), model.loglike(point))
    assert_allclose(model.score_obs(point).sum(0), model.score(point), atol=1e-6)


@every_model
def test_the_covariance_is_the_sandwich(name):
    results = fitted(name)
    bread = np.linalg.inv(results.sensitivity)
    expected = bread @ np.asarray(results.variability) @ bread
    assert_allclose(results.cov_params(), expected, rtol=1e-6, atol=1e-12)
    assert_allclose(results.llf, results.model.loglike(results.params))
    assert_allclose(
        results.aic / 2 + results.llf, np.sum(bread * np.asarray(results.variability))
    )


@every_model
def test_the_form_of_the_data_changes_nothing(name):
    other = DATA.sample(frac=1, random_state=0).astype({"x": "float32"})
    other = other.assign(g="g" + other["g"].astype(str)).convert_dtypes()
    results = MODELS[name](other.set_axis([0] * len(other))).fit()
    assert_allclose(results.params, fitted(name).params, rtol=1e-6)
    assert_allclose(results.conf_int(), fitted(name).conf_int(), rtol=1e-5)


@every_model
def test_results_survive_saving_and_the_removal_of_their_data(name):
    text = str(fitted(name).summary())
    loaded = pickle.loads(pickle.dumps(fitted(name)))
    assert str(loaded.summary()) == text
    loaded.remove_data()
    assert str(pickle.loads(pickle.dumps(loaded)).summary()) == text


def under(cov_type, **options):
    return lambda r: r.model.fit(cov_type=cov_type, cov_kwds=options).bse


def null(results):
    """The last parameter, one error from its estimate towards zero."""
    value, error = np.asarray(results.params)[-1], np.asarray(results.bse)[-1]
    return results.model.param_names[-1], value - np.sign(value) * min(
        error, abs(value) / 2
    )


def simulate(results):
    return results.model.simulate(results.params, 2, rng=0)


METHODS = {
    "cluster": under("cluster"),
    "jackknife": under("jackknife"),
    "hac": under("hac"),
    "innovation": under("innovation"),
    "model": under("model"),
    "simulation": under("simulation", **FEW),
    "bootstrap": under("bootstrap", **FEW),
    "Constraints": lambda r: r.model.fit_constrained(dict([null(r)])).params,
    "Ratio test": lambda r: r.lr_test(dict([null(r)])).pvalue,
    "Score test": lambda r: r.score_test(dict([null(r)])).pvalue,
    "Bootstrap test": lambda r: r.lr_test(dict([null(r)]), "bootstrap", **FEW).pvalue,
    "Profile": lambda r: r.conf_int(method="profile", params=r.model.param_names[-1]),
    "Expansion": lambda r: r.signed_root_test(*null(r), "expansion").pvalue,
    "Adjusted likelihood": lambda r: r.adjusted_loglike("curvature")(r.params),
    "MLE": lambda r: r.compare_mle(),
    "Simulate": simulate,
    "Predict": lambda r: r.predict(),
    "Prediction intervals": lambda r: r.get_prediction().summary_frame(),
    "Diagnostics": lambda r: len(r.plot_diagnostics(fig=Figure()).axes),
}


@cache
def documented():
    """The tables of the manual, joined."""
    page = Path(__file__).parents[1].joinpath("docs/methods.md").read_text()
    tables = []
    for block in page.split("\n\n"):
        if block.startswith("| Model"):
            head, _, *rows = (
                [c.strip(" `") for c in line.split("|")[1:-1]]
                for line in block.splitlines()
            )
            tables.append(pd.DataFrame(rows, columns=head).set_index("Model"))
    return pd.concat(tables, axis=1) == "yes"


@pytest.mark.parametrize("method", METHODS)
@every_model
def test_each_method_works_or_says_why_not(name, method):
    if documented().loc[name, method]:
        assert np.isfinite(np.asarray(METHODS[method](fitted(name)), dtype=float)).all()
    else:
        with pytest.raises(cl.UnavailableError, match=r"(\w+\W+){4}"):
            METHODS[method](fitted(name))
