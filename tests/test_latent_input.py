"""What the ordinal and mixed models make of awkward and of bad input."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from test_latent_models import frame

import compositelik as cl

DATA = frame(200)
BINOMIAL = sm.families.Binomial()


def ordinal(data=DATA, formula="y ~ x", **options):
    return cl.PairwiseOrdinal.from_formula(formula, data, **options or {"groups": "g"})


def glmm(data=DATA, formula="count ~ x", **options):
    return cl.PairwiseGLMM.from_formula(formula, data, **options or {"groups": "g"})


def assert_same(one, other, rtol=1e-6):
    assert_allclose(one.params, other.params, rtol=rtol)
    assert_allclose(one.conf_int(), other.conf_int(), rtol=rtol)
    assert_allclose(one.llf, other.llf, rtol=rtol)


def smooth(data):
    """Responses that are correlated in space and along the rows."""
    rng = np.random.default_rng(1)
    wave = np.sin(9 * data["east"]) * np.cos(7 * data["north"]) + np.sin(
        data["when"] / 2
    )
    wave += 0.6 * rng.normal(size=6)[data["r"]] + 0.6 * rng.normal(size=50)[data["g"]]
    y = np.searchsorted([-0.5, 0.5], wave + rng.normal(size=len(data)))
    return data.assign(y=y, count=rng.poisson(np.exp(1 + wave / 2))).where(data.notna())


@pytest.mark.filterwarnings(
    "ignore:There are too few", "ignore:The data cannot determine"
)
@pytest.mark.parametrize(
    ("build", "options"),
    [
        (ordinal, {"groups": "g"}),
        (ordinal, {"groups": "g", "time": "t"}),
        (ordinal, {"groups": "g", "time": "t", "cov_struct": "unstructured"}),
        (ordinal, {"coords": ["east", "north"]}),
        (ordinal, {"formula": "y + u + v ~ x", "missing": "none"}),
        (glmm, {"time": "when"}),
        (glmm, {"groups": ["g", "r"]}),
    ],
)
def test_one_data_set_gives_one_result(build, options):
    data = smooth(DATA)
    results = build(data, **options).fit()
    shuffled = data.sample(frac=1, random_state=0).assign(
        g=lambda d: "g" + d["g"].astype(str)
    )
    assert_same(results, build(shuffled.convert_dtypes(), **options).fit())
    if "formula" not in options:  # a missing answer adds exactly nothing
        assert_same(results, build(data.dropna(), **options).fit())
    moved = build(data.assign(x=1e8 + 1e4 * data["x"]), **options).fit()
    assert_allclose(
        moved.tvalues.filter(like="x"), results.tvalues.filter(like="x"), 1e-5
    )
    loaded = pickle.loads(pickle.dumps(results))
    assert str(loaded.summary()) == str(results.summary())
    expected = results.predict(data.head())
    loaded.remove_data()
    offset = np.asarray(loaded.predict(results.model.exog[:5]))
    assert_allclose(offset, expected)


def test_levels_may_be_ordered_text_floats_or_any_whole_numbers():
    results, labels = ordinal().fit(), ["poor", "fair", "good"]
    text = pd.Categorical.from_codes(
        DATA["y"].fillna(-1).astype(int), labels, ordered=True
    )
    named = ordinal(DATA.assign(y=text)).fit()
    assert_same(results, named)
    assert named.predict().columns.tolist() == labels
    tens = ordinal(DATA.assign(y=10 * DATA["y"] - 10)).fit()
    assert_same(results, tens)
    assert set(tens.model.simulate(tens.params, rng=0)[7:]) == {-10, 0, 10}
    arrays = cl.PairwiseOrdinal(
        text, sm.add_constant(DATA[["x"]].to_numpy()), groups=DATA["g"]
    )
    assert_same(results, arrays.fit())
    assert_allclose(arrays.fit().predict([[1, 0.3]]), results.predict({"x": [0.3]}))


def test_an_unused_level_is_named():
    levels = pd.Categorical(DATA["y"], [0, 0.5, 1, 2], ordered=True)
    with pytest.warns(cl.DataWarning, match="never takes the level.* 0.5"):
        assert_same(ordinal(DATA.assign(y=levels)).fit(), ordinal().fit())


def test_an_empty_cell_is_named():
    data = DATA.assign(a=DATA["u"] > 0, b=DATA["u"] > 1)
    with pytest.warns(cl.BoundaryWarning) as caught:
        results = ordinal(data, "a + b ~ 1", missing="none").fit()
    assert any("Empty cells drive 'corr(a,b)'" in str(w.message) for w in caught)
    assert np.isnan(results.bse.iloc[-1]) and results.bse.iloc[:2].gt(0).all()


def test_a_matrix_that_is_not_positive_definite_is_named():
    rng, parts = np.random.default_rng(0), []
    for sign, names in [(1, "ab"), (1, "bc"), (-1, "ac")]:
        z = rng.normal(size=200)
        latent = [z, sign * z + 0.5 * rng.normal(size=200)]
        parts.append(pd.DataFrame(dict(zip(names, np.sign(latent), strict=True))))
    with pytest.warns(cl.BoundaryWarning, match="not positive definite"):
        results = cl.PairwiseOrdinal(pd.concat(parts)).fit()
    with pytest.raises(cl.UnavailableError, match="not positive definite"):
        results.model.simulate(results.params)


def test_no_latent_variance_is_a_boundary_with_an_interval():
    data = DATA.assign(count=np.random.default_rng(0).binomial(6, 0.5, 200))
    with pytest.warns(cl.BoundaryWarning, match="sigma2 = 0"):
        results = glmm(data).fit()
    plain = sm.GLM.from_formula("count ~ x", data, family=sm.families.Poisson()).fit()
    assert_allclose(results.params[:2], plain.params, rtol=1e-6)
    assert results.lr_test({"sigma2": 0}).pvalue == 1
    with pytest.warns(cl.BoundaryWarning) as caught:
        series = glmm(data, time="when").fit()
    assert any("rho has no effect" in str(w.message) for w in caught)
    assert series.bse[:2].gt(0).all()


def test_a_regressor_that_one_group_determines_gets_no_error():
    with pytest.warns(cl.StandardErrorWarning, match="'own'"):
        results = glmm(DATA.assign(own=(DATA["g"] == 9) * 1.0), "count ~ x + own").fit()
    assert np.isnan(results.bse["own"])


def test_the_summary_says_why_there_is_no_mle():
    results = glmm(smooth(DATA), time="when").fit()
    assert "integral over up to 196" in " ".join(str(results.summary()).split())


def test_a_subset_keeps_its_gaps():
    data, kept = smooth(DATA), DATA["when"] % 7 > 0
    gaps = glmm(data[kept], time="when").fit()
    assert_same(glmm(data, cov_struct="ar1", subset=kept).fit(), gaps)
    wide = {"formula": "u + v ~ x", "cov_struct": "ar1"}
    assert_same(
        ordinal(data, subset=kept, **wide).fit(), ordinal(data[kept], **wide).fit()
    )


TOP = (DATA["u"] == 2) * 1.0


@pytest.mark.parametrize(
    ("build", "changes", "options", "message"),
    [
        (ordinal, {"y": ["low", "high"] * 100}, {}, "no declared order"),
        (ordinal, {"y": pd.Categorical(["a", "b"] * 100)}, {}, "no declared order"),
        (ordinal, {"y": DATA["x"]}, {}, "fractional"),
        (ordinal, {"y": 1}, {}, "constant"),
        (ordinal, {"y": DATA["when"]}, {}, "200 levels"),
        (ordinal, {"x": 3.0}, {}, "collinear.*'x'"),
        (ordinal, {"y": DATA["u"], "x": TOP}, {}, "separated.*'x'"),
        (ordinal, {"y": DATA["x"] > 0.5}, {}, "separated.*'x'"),
        (ordinal, {"g": DATA["when"]}, {}, "no group has two"),
        (ordinal, {}, {"missing": "none"}, "give groups, time or coords"),
        (ordinal, {}, {"groups": "g", "cov_struct": "ar2"}, "'exchangeable'"),
        (ordinal, {}, {"groups": "g", "cov_struct": "matern"}, "needs coords"),
        (ordinal, {}, {"groups": "g", "neighbors": 3}, "no use for 'neighbors'"),
        (ordinal, {}, {"groups": ["g", "r"]}, "need PairwiseGLMM"),
        (ordinal, {}, {"groups": "g", "weights": "optimal"}, "no classes"),
        (ordinal, {"t": 1}, {"groups": "g", "time": "t"}, "duplicates"),
        (ordinal, {}, {"formula": "u + v ~ x", "groups": "g"}, "no use for 'groups'"),
        (
            ordinal,
            {},
            {"coords": ["t", "r"], "cov_struct": cl.Exponential(nugget=0)},
            "repeats",
        ),
        (glmm, {"count": DATA["u"] - 1}, {}, "negative counts"),
        (glmm, {"count": DATA["x"]}, {}, "fractional counts"),
        (glmm, {"count": DATA["u"], "x": DATA["u"] == 0}, {}, "separated"),
        (glmm, {"size": 0}, {"groups": "g", "exposure": "size"}, "must be positive"),
        (glmm, {}, {"groups": "g", "family": BINOMIAL}, "exceeds 1"),
        (glmm, {}, {"groups": "g", "family": sm.families.Gamma()}, "Gamma"),
        (glmm, {"r": DATA["g"]}, {"groups": ["g", "r"]}, "in the same way"),
        (
            glmm,
            {"count": TOP},
            {"time": "when", "max_lag": 1, "family": BINOMIAL},
            "more lags",
        ),
    ],
)
def test_bad_input_is_named(build, changes, options, message):
    with pytest.raises(ValueError, match=message):
        build(DATA.assign(**changes), **options).fit()


def test_default_errors_stay_near_the_plain_ones_where_parameters_are_coupled():
    rng, groups = np.random.default_rng(0), np.arange(300) // 5
    x, effect = rng.normal(size=300), rng.normal(size=60)[groups]
    rare = rng.uniform(size=300) < 1 / (1 + np.exp(3 - x - 2 * effect))
    huge = rng.poisson(np.exp(15 + 0.4 * x + 0.7 * effect))
    for y, family in [(rare, BINOMIAL), (huge, None)]:
        model = cl.PairwiseGLMM(y, sm.add_constant(x), groups=groups, family=family)
        ratios = model.fit().bse / model.fit(cov_type="cluster").bse
        assert (ratios > 0.95).all() and (ratios < 1.25).all()


def test_only_an_offset_given_by_name_is_read_from_new_rows():
    by_name = glmm(groups="g", exposure="size").fit()
    logged = glmm(groups="g", offset=np.log(DATA["size"])).fit()
    assert_allclose(by_name.predict(DATA), logged.predict())
    assert_allclose(logged.predict(DATA, offset=0) * DATA["size"], logged.predict())
    with pytest.raises(ValueError, match="new rows need one too"):
        logged.predict(DATA)


def test_terms_are_tested_whole():
    for model in (
        ordinal(formula="y ~ C(t) + x"),
        ordinal(formula="u + v ~ C(t) + x", missing="none"),
    ):
        results, q = model.fit(), len(model.data.outcomes)
        table = results.wald_test_terms().table
        assert table["df_constraint"].to_dict() == {"C(t)": 3 * q, "x": q}
        rows = np.eye(model.nparams)[["C(t)" in name for name in model.param_names]]
        assert_allclose(table["pvalue"]["C(t)"], results.wald_test(rows).pvalue)
    results = ordinal(formula="y ~ C(t) + x").fit()
    pairwise = results.t_test_pairwise("C(t)").result_frame["coef"]
    assert_allclose(
        pairwise["2-1"], results.params["C(t)[T.2]"] - results.params["C(t)[T.1]"]
    )


def test_a_binary_response_may_be_an_expression_or_ordered():
    data = DATA.assign(b=DATA["u"] > 0)
    data["word"] = pd.Categorical.from_codes(data["b"] * 1, ["no", "yes"], ordered=True)
    for build, options in [(ordinal, {}), (glmm, {"family": BINOMIAL})]:
        fits = [
            build(data, f"{y} ~ x", groups="g", **options).fit()
            for y in ("b", "I(u > 0)", "word", "C(b)")
        ]
        for other in fits[1:]:
            assert_same(fits[0], other)


def test_an_extreme_unit_of_time_is_refused():
    for unit in (1e-3, 3e7):
        with pytest.raises(ValueError, match="Set time_step"):
            ordinal(DATA.assign(t=DATA["t"] * unit), groups="g", time="t").fit()
    days = ordinal(DATA.assign(t=DATA["t"] * 365), groups="g", time="t").fit()
    assert_allclose(days.llf, ordinal(groups="g", time="t").fit().llf)


def test_an_effect_for_each_row_has_no_mle():
    results = glmm(smooth(DATA), groups="g", cov_struct="exchangeable").fit()
    assert "no MLE" in str(results.summary())
