"""Ratio and score tests, profile intervals, criteria and comparisons."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from studies import STUDIES

import compositelik as cl

ASYMPTOTIC = [
    "pace_salvan_sartori",
    "chandler_bate",
    "satterthwaite",
    "first_moment",
    "weighted_chi2",
]
DATA = STUDIES["mvn"].data


def two_constraints(fit):
    names = fit.params.index[[2, -1]]
    return dict(fit.params[names] + [1.5, -1] * fit.bse[names])


def test_adjustments_by_their_formulas(study):
    model = study.model()
    fit = model.fit(use_t=False)
    held = two_constraints(fit)
    null, tested = model.fit_constrained(held), list(held)
    raw, step = 2 * (fit.llf - null.llf), fit.params - null.params
    place = fit.params.index.get_indexer(tested)
    hp = np.linalg.inv(fit.sensitivity)[np.ix_(place, place)]
    vp = fit.cov_params().loc[tested, tested].to_numpy()
    values, u = (
        np.linalg.eigvals(np.linalg.solve(hp, vp)).real,
        model.score(null.params)[place],
    )
    expected = {
        "none": (raw, 2),
        "first_moment": (raw / values.mean(), 2),
        "satterthwaite": (
            raw * values.sum() / (values @ values),
            values.sum() ** 2 / (values @ values),
        ),
        "pace_salvan_sartori": (
            raw * (u @ hp @ np.linalg.solve(vp, hp @ u)) / (u @ hp @ u),
            2,
        ),
        "chandler_bate": (
            raw
            * (step[tested] @ np.linalg.solve(vp, step[tested]))
            / (step @ fit.sensitivity @ step),
            2,
        ),
    }
    for adjustment, (statistic, df) in expected.items():
        test = fit.lr_test(held, adjustment)
        assert_allclose(
            [test.statistic, test.df, test.raw_statistic],
            [statistic, df, raw],
            rtol=1e-6,
        )
        assert_allclose(test.pvalue, stats.chi2.sf(statistic, df), rtol=1e-6)
        assert_allclose(test.eigenvalues, np.sort(values)[::-1], rtol=1e-6)
    draws = np.random.default_rng(0).chisquare(1, (400_000, 2)) @ values
    assert_allclose(
        fit.lr_test(held, "weighted_chi2").pvalue, (draws > raw).mean(), atol=0.003
    )


def test_one_constraint_makes_the_adjustments_agree(study):
    fit = study.fit()
    held = dict([two_constraints(fit).popitem()])
    pvalues = [
        fit.lr_test(held, each).pvalue for each in ASYMPTOTIC if each != "chandler_bate"
    ]
    assert_allclose(pvalues, pvalues[0], rtol=1e-7)
    assert "p = " in str(fit.lr_test(held))


def test_terms_and_nested_fits_agree(study, engine):
    fit = study.fit(right="x + kind + z")
    test = fit.lr_test("kind")
    assert test.df == 2 * len(study.responses)
    zeros = dict.fromkeys(fit.params.filter(like="kind").index, 0)
    shuffled = study.data.sample(frac=1, random_state=0)
    for other in (
        fit.lr_test(zeros),
        fit.lr_test("C(kind)"),
        fit.compare_lr_test(study.fit(shuffled, "z + I(2 * x)")),
        fit.compare_lr_test(fit.model.fit_constrained(zeros)),
    ):
        assert_allclose(
            [other.statistic, other.pvalue, other.df],
            [test.statistic, test.pvalue, test.df],
            rtol=1e-6,
        )
    both, empty = fit.lr_test(["kind", "z", "x", "Intercept"]), study.fit(right="0")
    assert_allclose(fit.compare_lr_test(empty).raw_statistic, both.raw_statistic)
    for wrong in (study.fit(right="I(x**2)"), study.fit(right="x * z + kind")):
        with pytest.raises(ValueError, match="not nested"):
            fit.compare_lr_test(wrong)
    with pytest.raises(ValueError, match="same model"):
        fit.compare_lr_test(fit)


def test_nested_covariance_structures():
    fits = {
        s: STUDIES["mvn"].fit(cov_struct=s)
        for s in ("unstructured", "toeplitz", "exchangeable", "ar1")
    }
    direct = fits["toeplitz"].lr_test("rho.L1 = rho.L2")
    assert_allclose(
        fits["toeplitz"].compare_lr_test(fits["exchangeable"]).pvalue,
        direct.pvalue,
        rtol=1e-6,
    )
    assert [
        fits["unstructured"].compare_lr_test(fits[s]).df for s in list(fits)[1:]
    ] == [3, 4, 4]
    assert fits["toeplitz"].compare_lr_test(fits["ar1"]).pvalue < 0.05
    with pytest.raises(ValueError, match="not nested"):
        fits["ar1"].compare_lr_test(fits["exchangeable"])
    table = cl.compare(fits)
    assert table["bic"].idxmin() == "exchangeable"
    assert_allclose(table["aic"], [fit.aic for fit in fits.values()])
    assert table["delta_aic"].min() == 0


def test_unlike_fits_are_refused(study):
    fit = study.fit()
    others = [(study.fit(study.data[1:]), "rows")]
    if study.cls is cl.PairwiseAR1:
        options = [{"max_lag": 2}, {"weights": [2]}]
    else:
        options = [{"components": "full_conditional"}, {"components": "independence"}]
        options += [{"weights": "equal" if study.options else 1 + np.eye(3)[::-1]}]
    others += [(study.fit(**each), "components or weights") for each in options]
    for other, what in others:
        for call in (lambda o: cl.compare(fit, o), fit.compare_lr_test):
            with pytest.raises(ValueError, match=f"differ in their {what}"):
                call(other)
    smaller = study.fit(right="x")
    table = cl.compare(fit, smaller)
    assert list(table.index) == [fit.model.formula, smaller.model.formula]
    smaller.remove_data()
    assert_allclose(cl.compare(fit, smaller), table)


def test_the_same_components_compare_across_models():
    y = DATA[["y", "u", "v"]]
    wide = cl.IntraclassPairwise(y).fit()
    rows = cl.PseudoLikelihoodMVN(
        y, components="pairwise", cov_struct="exchangeable"
    ).fit()
    series = cl.PairwiseAR1(
        y.to_numpy().ravel(), groups=np.arange(360) // 3, max_lag=2
    ).fit()
    assert cl.compare(wide, rows, series)["aic"].idxmax() == "model 3"


def test_score_test_by_its_formula():
    model = STUDIES["intraclass"].model()
    textbook = {"cov_type": "cluster", "cov_kwds": {"use_correction": False}}
    null = model.fit_constrained("z = 0, rho = 0.3", **textbook)
    bread, scores = (
        np.linalg.inv(model.information(null.params)),
        model.score_obs(null.params),
    )
    influence = (scores @ bread)[:, [2, 4]]
    total = influence.sum(0)
    statistic = total @ np.linalg.solve(influence.T @ influence, total)
    for test in (
        null.score_test(),
        model.fit(**textbook).score_test("z = 0, rho = 0.3"),
    ):
        assert_allclose(
            [test.statistic, test.pvalue],
            [statistic, stats.chi2.sf(statistic, 2)],
            rtol=1e-6,
        )


@pytest.mark.parametrize("cov_type", [None, "model", "bootstrap"])
def test_the_three_tests_agree_near_the_null(study, cov_type):
    fit = study.model().fit(
        cov_type=cov_type,
        cov_kwds={"repetitions": 200} if cov_type == "bootstrap" else None,
    )
    held = two_constraints(fit)
    pvalues = [
        test(held).pvalue for test in (fit.lr_test, fit.score_test, fit.wald_test)
    ]
    pvalues.append(fit.lr_test(held, "bootstrap", repetitions=199).pvalue)
    assert np.ptp(stats.norm.isf(pvalues)) < 1


def test_rescaled_weights_change_no_pvalue():
    study, found = STUDIES["panel"], []
    for factor in (1, 1e-5, 1e5):
        fit = study.fit(
            max_lag=2,
            weights=factor * np.array([1, 0.5]),
            subset=DATA.groupby("g")["y"].transform("size") > 1,
        )
        held = {"z": 0, "ar.L1": 0.3}
        tests = [fit.lr_test(held, each) for each in [*ASYMPTOTIC, "bootstrap"]]
        tests += [fit.score_test(held), fit.signed_root_test("z", 0)]
        found.append(
            [test.pvalue for test in tests] + list(fit.conf_int(method="profile")[0])
        )
    assert_allclose(found[1:], [found[0]] * 2, rtol=1e-5)


def test_offsets_change_no_pvalue(study):
    moved = study.data.assign(x=study.data["x"] + 1e8, y=(study.data["y"] + 1e8) * 1e3)
    pvalues = [
        [
            fit.lr_test(["x", "z"], "first_moment").eigenvalues.size,
            fit.lr_test("z").pvalue,
            fit.score_test("z").pvalue,
        ]
        for fit in (study.fit(), study.fit(moved))
    ]
    assert_allclose(*pvalues, rtol=1e-5)


def test_a_null_on_the_boundary_gets_the_mixture():
    y, time = DATA["z"].to_numpy(), 2 * np.arange(120)
    fit = cl.PairwiseAR1(y + 0.2 * np.roll(y, 1), time=time).fit(use_t=False)
    test = fit.lr_test("ar.L1 = 0")
    assert_allclose(test.pvalue, stats.chi2.sf(test.statistic, 1) / 2)
    assert "boundary" in test.reference
    joint = fit.lr_test("ar.L1 = 0, const = 0")
    assert_allclose(joint.pvalue, stats.chi2.sf(joint.statistic, [1, 2]).mean())
    with pytest.warns(cl.BoundaryWarning):
        edge = cl.PairwiseAR1(np.diff(y), time=time[1:]).fit()
    assert edge.lr_test("ar.L1 = 0").pvalue == 1
    assert 0 < edge.lr_test("ar.L1 = 0, const = 0.2").pvalue < 1


def test_too_few_units_for_a_joint_test():
    fit = STUDIES["mvn"].fit(DATA[:10], "x + z + kind")
    for test in (fit.lr_test, fit.score_test, fit.wald_test):
        with pytest.raises(cl.UnavailableError, match="too few independent units"):
            test(np.eye(12, len(fit.params)))


def test_bad_hypotheses():
    fit = STUDIES["intraclass"].model().fit_constrained("z = 0")
    for wrong, message in [
        ("z", "adds nothing"),
        ("z = 1", "contradict"),
        ("w", "cannot be read"),
        ("rho = 2", "domain"),
    ]:
        with pytest.raises(ValueError, match=message):
            fit.lr_test(wrong)
    with pytest.raises(ValueError, match="not known"):
        fit.lr_test("x", "rao_scott")
    assert fit.lr_test("z = 0, x = 0.5").df == 1


def test_profile_intervals_invert_the_ratio_test(study):
    fit = study.fit(right="z")
    limits = fit.conf_int(0.1, "profile")
    assert (limits[0] < fit.params).all()
    assert (fit.params < limits[1]).all()
    for name, limit in limits.stack().items():
        assert_allclose(fit.lr_test({name[0]: limit}).pvalue, 0.1, rtol=1e-4)
    curve = fit.profile(name[0], limits.loc[name[0]])
    assert_allclose(
        curve["adjusted"], stats.t.isf(0.05, fit.df_resid_inference) ** 2, rtol=1e-5
    )


def test_delta_method():
    fit = STUDIES["intraclass"].fit()
    table = fit.delta_method(
        lambda p: {"between": p["sigma2"] * p["rho"], "sum": p["x"] + p["z"]}
    )
    gradient = np.array([0, 0, 0, fit.params["rho"], fit.params["sigma2"]])
    assert_allclose(
        table.loc["between", "se"] ** 2, gradient @ fit.cov_params() @ gradient
    )
    assert_allclose(
        table.loc["sum", ["lower", "upper"]], fit.t_test("x + z").conf_int()[0]
    )
    assert (
        len(STUDIES["intraclass"].arrays().fit().delta_method(lambda p: p[-1] ** 2))
        == 1
    )


def test_compare_cov_sees_heavy_tails(study):
    fit = study.fit()
    table = fit.compare_cov()
    pd.testing.assert_series_equal(table["fit"], fit.bse, check_names=False)
    assert ("hac" in table, "cluster" in table) == (
        study.cls is cl.PairwiseAR1,
        fit.n_units > 1,
    )
    for name in table.columns[1:]:
        assert_allclose(table[name], fit.model.fit(cov_type=name).bse)
    spiked = study.data.assign(y=study.data["y"] + 25 * (study.data.index % 40 == 0))
    errors = (
        study.fit(spiked).compare_cov(["model"]).filter(regex=r"sigma2|var\(y", axis=0)
    )
    assert (errors["fit"] > 1.5 * errors["model"]).all()
