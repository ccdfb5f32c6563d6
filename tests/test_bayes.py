"""Adjusted likelihoods, posterior draws and ABC."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.tools.numdiff import approx_hess3
from studies import STUDIES

import compositelik as cl


@pytest.mark.parametrize("adjustment", ["curvature", "spectral", "magnitude"])
def test_the_curvature_is_adjusted(study, adjustment):
    fit = study.fit(right="z")
    function, params = fit.adjusted_loglike(adjustment), fit.params.to_numpy()
    expected = fit.godambe
    if adjustment == "magnitude":
        expected = fit.sensitivity * len(params) / fit.effective_params
    found = -approx_hess3(params, function, 1e-3 * fit.bse.to_numpy())
    assert_allclose(found, expected, atol=1e-4 * expected.to_numpy().max())
    assert (
        function(np.where(fit.params.index.str.match("sig|var"), -1, params)) == -np.inf
    )


def test_the_posterior_matches_a_grid():
    model = STUDIES["intraclass"].model(right="1")
    fit = model.fit_constrained({"Intercept": 2, "sigma2": 4})

    def log_prior(params):
        return stats.beta.logpdf(params[2], 2, 8)

    grid = np.linspace(0.001, 0.999, 999)
    for adjustment in ("curvature", "none"):
        function = fit.adjusted_loglike(adjustment)
        logs = np.array(
            [function([2, 4, rho]) + log_prior([2, 4, rho]) for rho in grid]
        )
        weights = np.exp(logs - logs.max())
        mean = np.average(grid, weights=weights)
        sd = np.sqrt(np.average((grid - mean) ** 2, weights=weights))
        draws = fit.sample_posterior(log_prior, 1000, rng=0, adjustment=adjustment)
        assert abs(draws["rho"].mean() - mean) < 0.15 * sd
        assert_allclose(draws["rho"].std(), sd, rtol=0.12)
        assert (draws["sigma2"] == 4).all()


def test_draws_are_seeded_and_arviz_reads_them():
    fit = STUDIES["series"].fit(right="x")
    draws = fit.sample_posterior(draws=1000, rng=1)
    assert draws.shape == (1000, 4)
    assert draws.equals(fit.sample_posterior(draws=1000, rng=1))
    assert_allclose(draws.std(), fit.bse, rtol=0.15)
    assert max(draws.attrs["r_hat"].values()) < 1.05
    with warnings.catch_warnings(action="ignore"):
        import arviz

        assert arviz.ess(draws.to_xarray()).to_array().min() > 400
    with pytest.raises(ValueError, match="minus infinity"):
        fit.sample_posterior(lambda params: -np.inf)


def test_abc_recovers_the_exact_posterior():
    # With a known variance and correlation, the mean's posterior is normal.
    y = STUDIES["mvn"].data[["y", "u", "v"]][:30]
    fit = cl.IntraclassPairwise(y).fit_constrained({"sigma2": 3, "rho": 0.5})
    precision = 90 / (3 * 2) + 1 / 0.3**2
    mean = (90 / (3 * 2) * y.to_numpy().mean() + 2 / 0.3**2) / precision
    draws = fit.sample_abc(
        lambda p: -(((p[0] - 2) / 0.3) ** 2) / 2, rng=0, simulations=6000
    )
    assert abs(draws["const"].mean() - mean) < 0.15 / np.sqrt(precision)
    assert_allclose(draws["const"].std(), 1 / np.sqrt(precision), rtol=0.12)
    assert draws.attrs["ess"] > 100
