"""Every model and option against its plain-loop twin."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from statsmodels.base.model import GenericLikelihoodModel
from statsmodels.tools.numdiff import approx_fprime, approx_hess

import compositelik as cl

pytestmark = pytest.mark.filterwarnings("ignore:Too few observations are close")


def close(actual, expected, tolerance):
    assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected).max())


def dependent(twin):
    return getattr(twin.model, "components", "") != "independence"


def test_value(twin):
    assert isinstance(twin.model, GenericLikelihoodModel)
    expected = twin.loglike(twin.params)
    assert_allclose(twin.model.loglike(twin.params), expected, rtol=1e-12)
    assert_allclose(twin.model.loglikeobs(twin.params).sum(), expected, rtol=1e-12)


def test_derivatives(twin):
    model, params = twin.model, twin.params
    close(
        model.score(params), approx_fprime(params, model.loglike, centered=True), 1e-7
    )
    by_unit = approx_fprime(params, model.loglikeobs, centered=True)
    close(model.score_obs(params), by_unit, 1e-7)
    close(
        model.hessian(params), approx_fprime(params, model.score, centered=True), 1e-7
    )


def test_expected_information(twin):
    sensitivity, variability = twin.information(twin.components)
    close(twin.model.information(twin.params), sensitivity, 1e-7)
    if not dependent(twin):
        return
    fisher = twin.information([(np.arange(len(twin.y)), 1)])[0]
    found = twin.model.efficiency(twin.params)
    close(found.variability, variability, 1e-7)
    close(found.fisher, fisher, 1e-7)
    godambe = sensitivity @ np.linalg.solve(variability, sensitivity)
    ratio = np.linalg.inv(fisher).diagonal() / np.linalg.inv(godambe).diagonal()
    assert_allclose(found.by_param, ratio, rtol=1e-6)
    overall = (np.linalg.det(godambe) / np.linalg.det(fisher)) ** (1 / len(fisher))
    assert_allclose(found.overall, overall, rtol=1e-6)


def test_fit_is_a_maximum_with_a_sandwich(twin):
    results = twin.model.fit()
    assert results.converged
    assert_allclose(results.llf, twin.loglike(results.params), rtol=1e-12)
    assert np.abs(results.cov_params() @ twin.model.score(results.params)).max() < 1e-7
    close(results.sensitivity, -twin.model.hessian(results.params), 1e-10)
    bread = np.linalg.inv(results.sensitivity)
    close(results.cov_params(), bread @ results.variability @ bread, 1e-9)
    close(np.linalg.inv(results.godambe), results.cov_params(), 1e-8)
    penalty = np.trace(bread @ results.variability)
    assert_allclose(results.aic, -2 * results.llf + 2 * penalty)
    n = results.n_units if results.n_units > 1 else results.nobs
    assert_allclose(results.bic, -2 * results.llf + np.log(n) * penalty)


def test_mle_maximises_the_joint_density(twin):
    if not dependent(twin):
        assert len(twin.model.fit().mle.params) > len(twin.params)
        return
    mle = twin.model.fit().mle
    full = type(twin)(**vars(twin) | {"components": [(np.arange(len(twin.y)), 1)]})
    assert_allclose(mle.llf, full.loglike(mle.params), rtol=1e-11)
    score = approx_fprime(mle.params, full.loglike, centered=True)
    assert np.abs(score * mle.bse).max() < 1e-5
    if len(mle.params) < 12:
        hessian = approx_hess(mle.params, full.loglike)
        assert_allclose(mle.bse, np.sqrt(np.linalg.inv(-hessian).diagonal()), rtol=1e-4)


def test_simulation_has_the_model_moments(twin):
    draws = twin.model.simulate(twin.params, repetitions=20_000, rng=0)
    assert draws.shape == (*twin.model.endog.shape, 20_000)
    assert (np.isnan(draws[..., 0]) == np.isnan(twin.model.endog)).all()
    draws = draws[~np.isnan(twin.model.endog)]
    k = twin.design.shape[1]
    assert_allclose(draws.mean(1), twin.design @ twin.params[:k], atol=0.05)
    cov, seen = twin.cov(twin.params[k:]), np.cov(draws)
    close(
        *((seen, cov) if dependent(twin) else (seen.diagonal(), cov.diagonal())), 0.05
    )


def test_simulated_scores_agree_with_the_exact_j(twin):
    exact = twin.model.fit(cov_type="model")
    options = {"repetitions": 600, "rng": 1}
    simulated = twin.model.fit(cov_type="simulation", cov_kwds=options)
    assert_allclose(simulated.bse, exact.bse, rtol=0.15)


def test_outside_the_domain(twin):
    params = twin.params.copy()
    params[[n.startswith(("sigma2", "var")) for n in twin.model.param_names]] = -1
    assert twin.model.loglike(params) == -np.inf
    with pytest.raises(ValueError, match="outside its domain"):
        twin.model.score(params)


@pytest.mark.parametrize("build", ["clusters", "series"])
def test_compressed_classes_agree_with_the_rows(build):
    rng, n = np.random.default_rng(4), 3000
    x = np.column_stack([np.ones(n), rng.normal(size=n)])
    y = 1e-6 * rng.normal(size=n)
    if build == "clusters":
        model = cl.IntraclassPairwise(y, x, groups=rng.integers(900, size=n))
    else:
        model = cl.PairwiseAR1(y, x, time=np.cumsum(rng.geometric(0.5, n)), max_lag=2)
    params = dict(zip(model.param_names, [1e-7, 0, 0.3, 0.3], strict=True))
    params["sigma2"] = 2e-12
    assert_allclose(model.loglike(params), model.loglikeobs(params).sum(), rtol=1e-12)
    assert_allclose(model.score(params), model.score_obs(params).sum(0), rtol=1e-9)
