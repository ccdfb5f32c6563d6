"""Simulation studies, efficiency curves and plots."""

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose
from scipy import stats
from studies import STUDIES

import compositelik as cl

matplotlib.use("agg")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def wide(n, q):
    return cl.IntraclassPairwise(np.random.default_rng(0).normal(size=(n, q)))


def test_a_study_finds_the_known_efficiency():
    model, truth = wide(100, 10), [0, 1, 0.5]
    table = cl.simulation_study(
        model, truth, 600, rng=0, constraints={"const": 0, "sigma2": 1}
    )
    rho = table.loc["rho"]
    assert abs(rho["efficiency"] - 0.84) < 0.06
    assert abs(rho["bias"]) < 3 * np.sqrt(rho["variance"] / 600)
    assert abs(rho["coverage"] - 0.95) < 0.03
    assert_allclose(rho["mean_se"], np.sqrt(rho["variance"]), rtol=0.1)
    assert rho["failed"] == rho["mle_failed"] == 0


def test_a_study_is_the_same_for_any_number_of_workers(study):
    fit = study.fit()
    one, two = (
        cl.simulation_study(fit.model, fit.params, 60, rng=1, n_jobs=n) for n in (1, 2)
    )
    pd.testing.assert_frame_equal(one, two, rtol=1e-9)


def test_a_study_counts_failures_and_refuses_bad_options():
    model = STUDIES["intraclass"].model()
    truth = model.fit().params
    table = cl.simulation_study(model, truth, 40, rng=0, maxiter=3)
    assert 0 < table["failed"].iloc[0] < 40
    with pytest.raises(ValueError, match="not known"):
        cl.simulation_study(model, truth, cov_type="robust")


def test_efficiency_curves():
    known = ["const", "sigma2"]
    curve = cl.efficiency_curve(
        wide(2, 5), [0, 1, 0], [-0.4, 0, 0.5], over="rho", fixed=known
    )
    assert_allclose(curve["rho"], [np.nan, 1, 0.9615], atol=1e-4)
    by_size = cl.efficiency_curve(
        lambda q: wide(2, q), [0, 1, 0.5], [2, 10], fixed=known
    )
    assert_allclose(by_size["overall"], [1, 0.84], atol=1e-4)
    line = cl.plot_efficiency(by_size).axes[0].lines[0]
    assert_allclose(line.get_xydata(), by_size["overall"].reset_index())


def test_the_ellipse_is_the_wald_region(study):
    fit = study.fit()
    names = list(fit.params.index[[1, -1]])
    ours, _, full, _ = (
        line.get_xydata() for line in fit.plot_ellipses(*names, 0.1).axes[0].lines
    )
    assert_allclose(fit.wald_test(dict(zip(names, ours[37], strict=True))).pvalue, 0.1)
    gap = full[37] - fit.mle.params[names]
    form = gap @ np.linalg.solve(fit.mle.cov_params().loc[names, names], gap)
    assert_allclose(stats.chi2.sf(form, 2), 0.1)


def test_the_profile_plot_marks_the_interval(study):
    fit = study.fit()
    name = fit.params.index[-1]
    ax = fit.plot_profile(name).axes[0]
    (lower, cutoff), (upper, _) = ax.collections[0].get_segments()[0]
    assert_allclose(
        np.interp([lower, upper], *ax.lines[0].get_data()), cutoff, rtol=0.02
    )
    assert [line.get_label() for line in ax.lines] == ["Adjusted", "Raw"]


def test_diagnostics_show_standardised_residuals(study):
    fit = study.fit(study.data.assign(y=study.data["y"].mask(study.data.index == 4)))
    figure = fit.plot_diagnostics()
    figure.canvas.draw()
    shown = figure.axes[0].lines[0].get_ydata()
    assert len(shown) == fit.resid.notna().to_numpy().sum()
    assert abs(shown.std() - 1) < 0.1
    assert_allclose(fit.unit_influence().sum(), 1)
