"""Each cov_type against something independent, and when errors are withheld."""

import numpy as np
import pytest
import statsmodels.formula.api as smf
import twins
from interval_coverage import DESIGNS
from interval_coverage import study as measure_coverage
from numpy.testing import assert_allclose
from statsmodels.stats.sandwich_covariance import S_hac_simple
from statsmodels.tools.sm_exceptions import ConvergenceWarning
from studies import STUDIES

import compositelik as cl
from compositelik.likelihoods.objective import DENSE_LIMIT

TEXTBOOK = {"use_correction": False}
DATA = STUDIES["mvn"].data


@pytest.mark.parametrize("name", ["panel", "intraclass", "mvn"])
def test_cluster_sums_scores_by_unit(name):
    model = STUDIES[name].model()
    results = model.fit(cov_type="cluster", cov_kwds=TEXTBOOK)
    scores = model.score_obs(results.params)
    if name == "panel":
        scores = np.array(
            [scores[rows].sum(0) for rows in DATA.groupby("g").groups.values()]
        )
    n = len(scores)
    assert (results.n_units, results.df_resid_inference) == (n, n - 1)
    assert_allclose(results.variability, scores.T @ scores)
    assert_allclose(
        model.fit(cov_type="cluster").bse, results.bse * np.sqrt(n / (n - 1))
    )


@pytest.mark.parametrize("coarse", [False, True])
def test_independence_is_ols_with_cluster_errors(coarse):
    groups = {"groups": DATA["g"] // (2 if coarse else 1)}
    ols = smf.ols("y ~ x + z", DATA).fit(cov_type="cluster", cov_kwds=groups | TEXTBOOK)
    model = STUDIES["intraclass"].model(components="independence")
    results = model.fit(
        cov_type="cluster", cov_kwds=(groups if coarse else {}) | TEXTBOOK
    )
    assert_allclose(results.params[:3], ols.params)
    assert_allclose(results.bse[:3], ols.bse)
    with pytest.raises(ValueError, match="must not split"):
        model.fit(cov_type="cluster", cov_kwds={"groups": DATA["x"]})


@pytest.mark.parametrize(("n", "tolerance"), [(20, 1e-6), (201, 0.03)])
@pytest.mark.parametrize(
    "cls", [cl.PairwiseAR1, cl.IntraclassPairwise, cl.PseudoLikelihoodMVN]
)
def test_jackknife_against_refits(cls, n, tolerance):
    rng = np.random.default_rng(0)
    y = rng.normal(size=(n, 1)) + rng.normal(size=(n, 3))
    x = np.column_stack([np.ones(n), rng.normal(size=n)])

    def model(keep):
        if cls is not cl.PairwiseAR1:
            return cls(y[keep], x[keep])
        return cls(y[keep].ravel(), x[keep].repeat(3, 0), groups=keep.repeat(3))

    units = np.arange(n)
    refits = [model(np.delete(units, i)).fit(cov_type="model").params for i in units]
    expected = np.sqrt((n - 1) * np.var(refits, axis=0))
    assert_allclose(
        model(units).fit(cov_type="jackknife").bse, expected, rtol=tolerance
    )


def test_bartlett_hac_matches_statsmodels():
    model = STUDIES["series"].model()
    results = model.fit(cov_type="HAC", cov_kwds={"maxlags": 5})
    assert_allclose(
        results.variability, S_hac_simple(model.score_obs(results.params), 5)
    )


def test_cosine_hac_by_its_definition():
    model = STUDIES["series"].model()
    results = model.fit(cov_type="hac")
    terms, time = int(0.4 * 119 ** (2 / 3)), (np.arange(120) + 0.5) / 120
    waves = np.sqrt(2) * np.cos(np.pi * np.outer(np.arange(1, terms + 1), time))
    parts = waves @ model.score_obs(results.params)
    assert_allclose(results.variability, parts.T @ parts / terms)
    assert results.df_resid_inference == terms


@pytest.mark.parametrize(
    "options", [{}, {"times": "gaps", "max_lag": 3, "panel": True}]
)
@pytest.mark.filterwarnings("ignore::compositelik.StandardErrorWarning")
def test_innovations_are_the_increments_of_the_expected_score(options):
    twin = twins.ar1(**options)
    results = twin.model.fit(cov_type="innovation", cov_kwds=TEXTBOOK)
    objective, x = twin.model._objective, results._x
    root = np.linalg.cholesky(twin.cov(results.params[2:]))
    shocks = np.linalg.solve(root, results.resid)

    def score(errors):
        return twin.model._coordinates.natural_scores(
            objective.with_noise(x, errors).score(x)
        )

    # The score is quadratic, so each future shock adds its value at plus and minus 1.
    future = [(score(c) + score(-c)) / 2 - score(0 * c) for c in root.T]
    expected = [score(root[:, :t] @ shocks[:t]) + sum(future[t:]) for t in range(41)]
    steps = np.diff(expected, axis=0)
    assert_allclose(results.variability, steps.T @ steps, rtol=1e-8)


def test_bootstrap_is_seeded_and_near_the_default(study):
    model, options = study.model(), {"repetitions": 200, "rng": 3}
    results = model.fit(cov_type="bootstrap", cov_kwds=options)
    assert_allclose(results.bse, model.fit().bse, rtol=0.35)
    again = model.fit(cov_type="bootstrap", cov_kwds=options | {"n_jobs": 2})
    assert_allclose(again.bse, results.bse, rtol=1e-9)


def test_estimators_that_do_not_apply():
    for name, cov_type, message in [
        ("series", "cluster", "one independent unit"),
        ("series", "jackknife", "one independent unit"),
        ("intraclass", "hac", "for time series"),
        ("mvn", "innovation", "for time series"),
    ]:
        with pytest.raises(ValueError, match=message):
            STUDIES[name].model().fit(cov_type=cov_type)


def test_pvalues_invert_the_intervals(study):
    results = study.fit(right="z")
    assert results.pvalues.filter(regex="sigma2|var").isna().all()
    for name, pvalue in results.pvalues.dropna().items():
        assert np.abs(results.conf_int(pvalue).loc[name]).min() < 1e-7
    assert_allclose(results.tvalues, results.params / results.bse)
    assert_allclose(results.t_test(np.eye(len(results.params))).tvalue, results.tvalues)


@pytest.mark.parametrize("name", ["panel", "intraclass"])
def test_a_coefficient_of_one_unit_is_withheld(name):
    with pytest.warns(cl.StandardErrorWarning, match="'lone' are withheld"):
        results = STUDIES[name].fit(
            DATA.assign(lone=1.0 * (DATA["g"] == 3)), "x + lone"
        )
    assert list(results.bse.index[results.bse.isna()]) == ["lone"]
    errors = results.get_prediction({"x": [1, 1], "lone": [0, 1]}).se_mean
    assert list(errors.isna()) == [False, True]
    assert results.model.fit(cov_type="model").bse.notna().all()


def test_few_units_and_non_convergence_stand_in_the_summary():
    study = STUDIES["intraclass"]
    with pytest.warns(
        cl.StandardErrorWarning, match=r"too few independent units \(5\)"
    ):
        assert "too few" in str(study.fit(DATA[DATA["g"] < 5]).summary())
    with pytest.warns(ConvergenceWarning):
        results = study.model().fit([0, 0.5, 0, 2, 0.3], maxiter=1)
    assert not results.converged
    assert "did not converge" in str(results.summary())


def test_a_correlation_with_no_joint_law_keeps_its_empirical_inference():
    rng = np.random.default_rng(0)
    pairs = rng.normal(size=(60, 1)) * [1, -1] + rng.normal(size=(60, 2))
    y = np.append(pairs, rng.normal(size=8))
    model = cl.IntraclassPairwise(y, groups=np.minimum(np.arange(128) // 2, 60))
    results = model.fit()
    assert results.params[-1] < -1 / 7
    assert np.isfinite(results.conf_int()).all()
    assert "rho above -0.1429" in " ".join(str(results.summary()).split())
    for call in (
        model.efficiency,
        model.simulate,
        lambda _: model.fit(cov_type="model"),
    ):
        with pytest.raises(cl.UnavailableError, match="No joint distribution"):
            call(results.params)


def test_an_indefinite_covariance_is_reported():
    rng = np.random.default_rng(0)
    y = rng.normal(size=(90, 1)) + 0.3 * rng.normal(size=(90, 3))
    y[:30, 0] = y[30:60, 1] = y[60:, 2] = np.nan
    y[60:, 0] *= -1
    with pytest.warns(cl.BoundaryWarning, match="not positive definite"):
        results = cl.PseudoLikelihoodMVN(y).fit()
    assert "not positive definite" in " ".join(str(results.summary()).split())
    assert np.isfinite(results.correlation_table()).all(axis=None)


@pytest.mark.parametrize("missing", [0, 0.1])
def test_many_parameters_need_no_dense_matrix(monkeypatch, missing):
    rng = np.random.default_rng(0)
    y = rng.normal(size=(250, 1)) + rng.normal(size=(250, 44))
    y[:8][rng.random((8, 44)) < missing] = np.nan
    x = np.column_stack([np.ones(250), rng.normal(size=250)])

    def numbers():
        results = cl.PseudoLikelihoodMVN(y, x).fit()
        test = results.t_test("y1.x1 = cov(y2,y1)").sd
        parts = [results.params, results.bse, results.aic, test, results.conf_int()]
        parts += [results.correlation_table(), results.get_prediction(x[:2]).se_mean]
        parts += [] if missing else [results.compare_mle()]
        return results, np.concatenate([np.ravel(part) for part in parts])

    results, streamed = numbers()
    assert len(results.params) > DENSE_LIMIT
    assert "working_cov" not in results._kept
    for module in (
        "base.uncertainty",
        "base.comparison",
        "inference.variability.units",
        "likelihoods.outcome_pairs",
    ):
        monkeypatch.setattr(f"compositelik.{module}.DENSE_LIMIT", 10_000)
    assert_allclose(streamed, numbers()[1], rtol=1e-6, atol=1e-10)


@pytest.mark.parametrize(
    "name", ["10 clusters of 5", "a = 0.7, trend", "20 rows of 3, regressor"]
)
def test_default_coverage(name):
    (design,) = [design for title, _, design in DESIGNS if name in title]
    found = np.concatenate(list(measure_coverage(design, 1000).values()))
    assert found.min() > 92
    assert found.max() < 98


@pytest.mark.parametrize("components", ["pairwise_conditional", "full_conditional"])
def test_nearly_collinear_outcomes(components):
    rng = np.random.default_rng(0)
    y = rng.normal(size=(50, 1)) + 0.001 * rng.normal(size=(50, 4))
    fit = cl.PseudoLikelihoodMVN(y, components=components).fit()
    assert_allclose(fit.bse[:4], y.std(0, ddof=1) / np.sqrt(50))
    assert_allclose(fit.mle.bse[4], fit.params[4] * np.sqrt(2 / 50))
    y = y + 0.01 * rng.normal(size=y.shape)
    y[:5, 0] = np.nan
    errors = cl.PseudoLikelihoodMVN(y, components="pairwise").fit().bse
    assert_allclose(errors[:4], fit.bse[:4], rtol=0.05)


def test_fixed_effects_leave_no_mle_but_a_summary():
    model = STUDIES["intraclass"].model(right="x + C(g)", components="independence")
    with pytest.warns(cl.StandardErrorWarning, match="withheld"):
        fit = model.fit()
    assert fit.bse["x"] > 0
    assert "no MLE" in str(fit.summary())
