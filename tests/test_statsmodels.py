"""What users of statsmodels expect of a model and its results."""

import copy
import csv
import io
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.iolib.summary2 import summary_col
from studies import STUDIES, assert_same_fit

import compositelik as cl


@pytest.mark.parametrize(
    "method", ["newton", "bfgs", "lbfgs", "cg", "ncg", "nm", "powell"]
)
def test_every_method_reaches_the_maximum_from_afar(study, method, capsys):
    model = study.model(right="x")
    expected, path = model.fit(), []
    start = expected.params * np.where(
        expected.params.index.str.match("sig|var"), 30, -0.5
    )
    results = model.fit(
        start, method=method, maxiter=500, callback=path.append, retall=True
    )
    assert_same_fit(results, expected, rtol=1e-6)
    assert len(path) == len(results.mle_retvals["allvecs"])
    assert not capsys.readouterr().out


def test_labels_follow_the_input(study):
    labelled, bare = study.fit(), study.arrays().fit()
    names = labelled.model.param_names
    for name in (
        "params",
        "bse",
        "pvalues",
        "tvalues",
        "sensitivity",
        "variability",
        "godambe",
    ):
        assert list(getattr(labelled, name).index) == names
        assert isinstance(getattr(bare, name), np.ndarray)
    assert (
        list(labelled.conf_int().index) == list(labelled.cov_params().columns) == names
    )
    assert labelled.model.exog_names == ["Intercept", "x", "z"]
    assert bare.model.exog_names == ["const", "x1", "x2"]
    assert (labelled.df_model, labelled.df_resid, labelled.k_constant) == (2, 117, 1)
    assert study.fit(right="0 + x + z").df_model == 2
    assert labelled.llf == pytest.approx(labelled.model.loglike(labelled.params[::-1]))
    assert_allclose(labelled.resid + labelled.fittedvalues, labelled.model.endog)
    for inherited in ("bootstrap", "bsejac", "bsejhj", "covjhj"):
        assert not hasattr(labelled, inherited)


def test_a_zero_mean(study, engine):
    results = study.fit(right="0")
    assert results.converged
    assert not np.any(results.fittedvalues)
    assert np.isfinite(results.get_prediction().summary_frame()).all(axis=None)
    assert np.isfinite(results.compare_mle()).all(axis=None)


def test_parts_of_the_covariance(study):
    results = study.fit()
    cov, rows = results.cov_params().to_numpy(), np.eye(2, len(results.params), 1) + 1
    assert_allclose(results.bse**2, cov.diagonal())
    assert_allclose(results.cov_params(r_matrix=rows), rows @ cov @ rows.T)
    assert_allclose(results.cov_params(rows, other=rows[:1]), rows @ cov @ rows[:1].T)
    assert_allclose(results.cov_params(column=[2, 0]), cov[np.ix_([2, 0], [2, 0])])
    assert_allclose(results.cov_params(column=1), cov[1, 1])


def test_wald_tests(study, engine):
    results = study.fit(right="x + kind")
    tested = [results.params.index[1], results.params.index[-1]]
    gap, cov = results.params[tested] - 0.1, results.cov_params().loc[tested, tested]
    statistic, v = gap @ np.linalg.solve(cov, gap), results.df_resid_inference
    text = ", ".join(f"{name} = 0.1" for name in tested)
    assert_allclose(
        results.wald_test(text, use_f=False).pvalue, stats.chi2.sf(statistic, 2)
    )
    hotelling = stats.f.sf(statistic * (v - 1) / (2 * v), 2, v - 1)
    assert_allclose(
        [results.wald_test(text).pvalue, results.f_test(text).pvalue], hotelling
    )
    assert_allclose(results.t_test(tested[0]).pvalue, results.pvalues[tested[0]])
    assert "c0" in str(results.t_test(text))
    table = results.wald_test_terms(extra_constraints=[("last", tested[1])]).table
    assert table.loc["kind", "df_constraint"] == 2 * len(study.responses)
    assert "last" in table.index


def test_pairwise_comparisons(engine):
    results = STUDIES["intraclass"].fit(right="x + kind")
    table = results.t_test_pairwise("kind").result_frame
    assert_allclose(table.loc["b-a", "std err"], results.bse["kind[T.b]"])


def test_constraints(study):
    model = study.model()
    zeros = dict.fromkeys([name for name in model.param_names if name[-1] == "z"], 0)
    held, smaller = model.fit_constrained(zeros), study.fit(right="x")
    free = smaller.params.index
    assert_allclose(held.params[free], smaller.params, rtol=1e-7)
    assert_allclose(held.bse[free], smaller.bse, rtol=1e-6)
    assert_allclose(held.mle.params[free], smaller.mle.params, rtol=1e-7)
    assert_allclose(held.aic, smaller.aic, rtol=1e-6)
    assert_allclose(held.compare_mle().loc[free], smaller.compare_mle(), rtol=1e-6)
    assert not held.params[list(zeros)].any()
    assert not held.bse[list(zeros)].any()
    assert "fixed" in str(held.summary())

    first, second, last = (model.param_names[i] for i in (1, 2, -1))
    tied = model.fit_constrained(f"{first} = 2 * {second} + 1, {last} = 0.3")
    assert_allclose(tied.params[first], 2 * tied.params[second] + 1)
    assert tied.params[last] == 0.3
    assert np.abs(tied.cov_params() @ model.score(tied.params)).max() < 1e-7
    everything = model.fit_constrained(dict(tied.params))
    assert_allclose(everything.llf, tied.llf)
    for wrong, message in [
        ({"absent": 0}, "names 'absent'"),
        (f"{first} = 0, {first} = 1", "contradict"),
        ({last: -3}, "outside its domain"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.fit_constrained(wrong)


def test_prediction(study, engine):
    def double(values):
        return 2 * values

    formula = f"{' + '.join(study.responses)} ~ kind + center(x) + double(z)"
    results = study.cls.from_formula(formula, study.data, **study.options).fit()
    other = {"patsy": "formulaic", "formulaic": "patsy"}[engine]
    statsmodels.formula.options.formula_engine = other  # the fixture restores it
    new = study.data.iloc[[5, 5, 9], ::-1]
    assert_allclose(results.predict(new), results.fittedvalues.iloc[[5, 5, 9]])
    assert_allclose(copy.deepcopy(results).predict(new), results.predict(new))
    assert results.predict(new).index.equals(new.index)
    assert np.isnan(np.asarray(results.predict(new.assign(z=[0, np.nan, 0])))[1]).all()
    k, frame = (
        len(results.model.exog_names),
        results.get_prediction(new).summary_frame(),
    )
    test = results.t_test(
        np.append(results.model.exog[5], np.zeros(len(results.params) - k))
    )
    assert_allclose(
        frame.iloc[0, :4], np.hstack([test.effect, test.sd, *test.conf_int()])
    )
    assert (frame["obs_ci_lower"] < frame["mean_ci_lower"] - 1).all()
    with pytest.raises(ValueError, match="never saw: 'd'"):
        results.predict(new.assign(kind="d"))
    with pytest.raises(ValueError, match="lacks.*'z'"):
        results.predict(new.drop(columns="z"))


def test_new_numeric_levels_are_refused(engine):
    with pytest.raises(ValueError, match="fails on exog"):
        STUDIES["series"].fit(right="C(x)").predict({"x": [99.0]})


def test_prediction_matches_columns_by_name(study):
    results = study.arrays(lambda d: d).fit()
    assert_allclose(results.predict(study.data[["z", "x"]]), results.fittedvalues)
    with pytest.raises(ValueError, match="must have 3 columns"):
        results.predict(np.ones((4, 2)))


def test_summary_shows_the_comparison_in_every_format(study):
    results = study.fit(study.data.assign(x=study.data["x"] * 1000))
    summary, slope = results.summary(), results.params.iloc[1]
    for text in (
        str(summary),
        summary._repr_html_(),
        summary.as_latex(),
        summary.as_csv(),
    ):
        for phrase in (
            "Composite log-lik.",
            "CL-AIC",
            "MLE",
            "Efficiency",
            f"{slope:.7f}",
        ):
            assert phrase in text
        assert "Log-Likelihood" not in text
    assert len(results.summary(mle=False).tables) == 2
    frame = results.compare_mle()
    assert list(frame) == ["mcle", "mcle_se", "mle", "mle_se", "efficiency"]
    assert_allclose(
        frame["efficiency"], results.model.efficiency(results.params).by_param
    )
    assert results.model.param_names[-1] in str(summary_col([results, study.fit()]))


def test_a_slow_or_absent_mle_is_explained():
    rng = np.random.default_rng(0)
    y = rng.normal(size=(400, 40)) + rng.normal(size=(400, 1))
    slow = cl.PseudoLikelihoodMVN(
        np.where(rng.random(y.shape) < 0.1, np.nan, y), cov_struct="ar1"
    )
    assert "would be slow" in " ".join(str(slow.fit().summary()).split())
    with pytest.warns(cl.BoundaryWarning, match="not positive definite"):
        results = cl.PseudoLikelihoodMVN(y[:12, :15]).fit()
    assert "no MLE" in str(results.summary())
    with pytest.raises(cl.UnavailableError, match="too few rows"):
        results.compare_mle()


def test_names_stay_text(study):
    names = {"y": "<b>y</b>", "x": '=a_1, "5%"', "z": "[z]^2 & $"}
    data = study.data.rename(columns=names)
    extras = {name: data[column] for name, column in study.options.items()}
    responses = [names.get(name, name) for name in study.responses]
    results = study.cls(data[responses], data[[names["x"], names["z"]]], **extras).fit()
    for summary in (results.summary(), cl.summary_col([results])):
        assert "<b>" not in summary.as_html()
        assert "&lt;b&gt;" in summary.as_html()
        assert r"{[}z]\textasciicircum{}2 \& \$" in summary.as_latex()
        assert r'a\_1, "5\%"' in summary.as_latex()
        cells = [
            cell for row in csv.reader(io.StringIO(summary.as_csv())) for cell in row
        ]
        assert any(cell.endswith(names["x"]) for cell in cells)
        assert not any(cell.startswith("=") for cell in cells)
        assert names["z"] in str(summary)


def test_save_and_load(study, engine, tmp_path):
    results = study.fit(right="center(x) + kind + np.abs(z)")
    results.save(tmp_path / "fit.pickle")
    loaded = results.load(tmp_path / "fit.pickle")
    assert_same_fit(loaded, results, rtol=1e-12)
    assert str(loaded.summary()) == str(results.summary())
    assert loaded.predict(study.data).equals(results.predict(study.data))
    assert_same_fit(pickle.loads(pickle.dumps(results.model)).fit(), results)
    assert_same_fit(copy.deepcopy(results.model).fit(), results)


def test_estimates_load_without_the_formulas_function(tmp_path):
    script = (
        "import sys, compositelik as cl, statsmodels.datasets.nile as nile\n"
        "def shrink(x): return x / 100\n"
        "data = nile.load().data\n"
        "model = cl.PairwiseAR1.from_formula('volume ~ shrink(year)', data)\n"
        "model.fit().save(sys.argv[1])"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "fit"], check=True)
    loaded = cl.load(tmp_path / "fit")
    assert "shrink(year)" in str(loaded.summary())
    with pytest.raises(ValueError, match="shrink"):
        loaded.predict({"year": [1971]})


def test_a_newer_format_is_refused(study):
    results = study.fit()._results
    with pytest.raises(ValueError, match="format version 99"):
        copy.copy(results).__setstate__(results.__getstate__() | {"format_version": 99})


def test_remove_data(study):
    copies = [
        study.data.assign(g=study.data["g"] + 24 * i, t=study.data["t"] + 200 * i)
        for i in range(30)
    ]
    model = study.model(pd.concat(copies))
    results, sibling = model.fit(), model.fit()
    size = len(pickle.dumps(results))
    results.remove_data()
    assert len(pickle.dumps(results)) < size / 10
    for stripped in (results, pickle.loads(pickle.dumps(results))):
        assert stripped.model.endog is None
        assert stripped.resid is None
        assert str(stripped.summary()) == str(sibling.summary())
        assert_same_fit(stripped, sibling)
        assert_allclose(stripped.godambe, sibling.godambe)
        assert_allclose(
            stripped.get_prediction(model.exog).se_obs, sibling.get_prediction().se_obs
        )
        with pytest.raises(cl.UnavailableError, match="remove_data"):
            stripped.model.fit()


def test_fitted_matrices_and_correlation_intervals():
    study = STUDIES["mvn"]
    results = study.fit(right="1")
    assert_allclose(results.covariance, study.data[study.responses].cov(ddof=0))
    pd.testing.assert_frame_equal(
        results.correlation, study.data[study.responses].corr()
    )
    table = results.model.fit(cov_type="model", use_t=False).correlation_table()
    z, half = np.arctanh(table["correlation"]), stats.norm.ppf(0.975) / np.sqrt(120)
    assert_allclose(table[["lower", "upper"]].T, np.tanh([z - half, z + half]))
    assert table.loc[("y", "v"), "correlation"] == results.correlation.loc["y", "v"]
    shared = study.fit(cov_struct="exchangeable")
    assert_allclose(
        shared.correlation_table().iloc[0, -2:], shared.conf_int().loc["rho"]
    )


def test_rescaled_weights_change_no_inference():
    study, weights = STUDIES["intraclass"], np.linspace(1, 3, 23)
    one, other = (study.fit(weights=factor * weights) for factor in (1, 1e6))
    assert_allclose(one.conf_int(), other.conf_int(), rtol=1e-8)
    assert_same_fit(
        study.fit(weights=pd.Series(weights, study.data["g"].unique())[::-1]), one
    )


def test_default_weights_ignore_the_regressors():
    study = STUDIES["intraclass"]
    small, large = study.fit(right="x"), study.model()
    assert_allclose(large.loglike(dict(small.params) | {"z": 0}), small.llf)
