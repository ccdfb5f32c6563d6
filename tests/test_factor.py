"""PairwiseFactor and polychoric, against plain loops, peers and simulation."""

import pickle
import warnings
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import integrate, optimize, stats
from scipy.special import ndtr, ndtri
from statsmodels.tools.numdiff import approx_fprime

import compositelik as cl
from compositelik.models.factor import PairwiseFactor
from compositelik.models.polychoric import polychoric

TWO = {"f": list("abc"), "g": list("def")}
ONE = {"f": list("abcdef")}
CROSSED = {"f": list("abcd"), "g": list("fedc")}
LOADINGS = np.array([0.8, -0.7, 0.6, 0.7, 0.6, -0.7])
CUTS = [[0.2], [-0.5, 0.5], [-0.8, 0, 0.8]] * 2
TEXTBOOK = {"cov_type": "cluster", "cov_kwds": {"use_correction": False}}


def survey(n=400, seed=0, corr=0.4, continuous="", gaps=0.0, loadings=LOADINGS):
    rng = np.random.default_rng(seed)
    factors = rng.multivariate_normal([0, 0], [[1, corr], [corr, 1]], n)
    latent = factors.repeat(3, axis=1) * loadings
    latent += rng.normal(size=(n, 6)) * np.sqrt(1 - loadings**2)
    columns = {
        name: 5 + 2 * y if name in continuous else 1.0 + np.digitize(y, cuts)
        for name, y, cuts in zip("abcdef", latent.T, CUTS, strict=True)
    }
    return pd.DataFrame(columns).mask(rng.random((n, 6)) < gaps)


def cell(first, second, rho):
    """A rectangle's probability, by Gauss-Legendre over its first side."""

    def slab(x):
        upper, lower = ((t - rho * x) / np.sqrt(1 - rho**2) for t in second[::-1])
        return np.exp(-x * x / 2) / np.sqrt(2 * np.pi) * (ndtr(upper) - ndtr(lower))

    return integrate.fixed_quad(slab, *np.clip(first, -8, 8), n=60)[0]


def pieces(params, frame, factors):
    """L, P, and for each answer its latent limits or its score and unit."""
    loadings = pd.DataFrame(0.0, frame.columns, list(factors))
    corr = np.eye(len(factors))
    for f, own in factors.items():
        loadings.loc[own, f] = [params[f"loading({f},{item})"] for item in own]
    if len(factors) > 1:
        corr[0, 1] = corr[1, 0] = params["corr(f,g)"]

    def answer(name, y):
        if f"mean({name})" in params:
            scale = np.sqrt(params[f"var({name})"])
            return {"z": (y - params[f"mean({name})"]) / scale, "scale": scale}
        lower = params.get(f"cut{y - 1:.0f}({name})", -np.inf)
        return {"limits": np.array([lower, params.get(f"cut{y:.0f}({name})", np.inf)])}

    rows = [
        {j: answer(name, y) for j, (name, y) in enumerate(row.items()) if y == y}
        for row in frame.to_dict("records")
    ]
    return loadings.to_numpy(), corr, rows


def density(answer, mean=0.0, sd=1.0):
    if "limits" in answer:
        lower, upper = answer["limits"]
        return ndtr((upper - mean) / sd) - ndtr((lower - mean) / sd)
    return stats.norm.pdf(answer["z"], mean, sd) / answer["scale"]


def plain_loop(params, frame, factors, weights, adaptive):
    loadings, corr, rows = pieces(params, frame, factors)
    rho, result = loadings @ corr @ loadings.T, []
    for row in rows:
        total = sum(
            np.log(density(row[j])) for j in row if not weights[j, [*row]].any()
        )
        for j, k in combinations(row, 2):
            one, two = sorted((row[j], row[k]), key=lambda each: "limits" in each)
            if "limits" in one:
                p = cell(one["limits"], two["limits"], rho[j, k])
            else:
                given = rho[j, k] * one["z"], np.sqrt(1 - rho[j, k] ** 2)
                p = density(one) * density(two, *given)
            total += weights[j, k] * np.log(p)
        result.append(total * (5 / max(len(row) - 1, 1) if adaptive else 1))
    return result


MATRIX = np.add.outer(np.arange(6), np.arange(6)) % 4 * (1 - np.eye(6))


@pytest.mark.parametrize(
    "weights", [None, "equal", MATRIX], ids=["own", "equal", "6x6"]
)
@pytest.mark.parametrize("continuous", ["", "bef", "abcdef"])
def test_objective_matches_a_plain_loop(continuous, weights):
    frame = survey(60, continuous=continuous, gaps=0.3)
    frame.iloc[0, 1:] = frame.iloc[1, :5] = frame.iloc[2] = np.nan
    frame.iloc[0, 0] = frame.iloc[1, 5] = 2.0
    model = PairwiseFactor(frame, CROSSED, continuous=list(continuous), weights=weights)
    x = model._coordinates.to_natural(model._objective.start()) * 0.9
    matrix = weights if weights is MATRIX else 1 - np.eye(6)
    named = dict(zip(model.param_names, x, strict=True))
    expected = plain_loop(named, frame, CROSSED, matrix, weights is None)
    assert_allclose(model.loglikeobs(x), expected, rtol=1e-9)
    assert_allclose(model.loglike(x), sum(expected), rtol=1e-10)
    slopes = approx_fprime(x, model.loglikeobs, centered=True)
    assert_allclose(model.score_obs(x), slopes, atol=1e-5)
    assert_allclose(model.score(x), slopes.sum(0), atol=1e-4)
    bends = approx_fprime(x, model.score, centered=True)
    assert_allclose(model.hessian(x), bends, rtol=1e-6, atol=1e-4)


def test_simulation_has_the_expected_score_and_hessian():
    frame = survey(20_000, continuous="be", gaps=0.3)
    model = PairwiseFactor(frame.iloc[:400], TWO, continuous=["b", "e"])
    params, model = (
        model.fit().params,
        PairwiseFactor(frame, TWO, continuous=["b", "e"]),
    )
    draw = model.simulate(params, rng=1)
    assert (np.isnan(draw) == frame.isna()).all(axis=None)
    other = model._with_endog(draw)
    scores, expected = other.score_obs(params), model.information(params)
    assert (abs(scores.sum(0)) < 3.5 * np.linalg.norm(scores, axis=0)).all()
    size = np.sqrt(np.outer(expected.diagonal(), expected.diagonal()))
    assert_allclose(-other.hessian(params) / size, expected / size, atol=0.05)
    assert_allclose(model.predict(params)[0], np.nanmean(draw, axis=0), atol=0.06)


def own_name(name):
    if "=~" in name:
        return "loading({},{})".format(*name.split("=~"))
    if "~~" in name:
        return "corr({},{})".format(*name.split("~~"))
    return "cut{1}({0})".format(*name.split("|t"))


@pytest.mark.parametrize("name", ["neuroticism", "openness", "five"])
def test_lavaan_fits(peer_case, name):
    case, data = peer_case(f"factor_bfi_{name}")
    fit, check = (
        PairwiseFactor(data, case["model"]["factors"]).fit(**TEXTBOOK),
        case["independent_check"],
    )
    errors = pd.Series(check.get("se_observed_hessian_sandwich", case["se"]))
    gap = (pd.Series(case["params"]).rename(own_name) - fit.params) / fit.bse
    assert fit.llf >= case["loglik"] and gap.abs().max(skipna=False) < 0.01
    assert_allclose(fit.bse[errors.rename(own_name).index], errors, rtol=1e-4)
    assert_allclose([fit.aic, fit.bic], [case["clic"][k] for k in ("aic", "bic")])
    test = fit.fit_test("satterthwaite")
    assert_allclose(test.raw_statistic, case["plrt_overall"]["raw_stat"], rtol=1e-6)
    assert len(test.eigenvalues) == case["plrt_overall"]["nominal_df"]
    if overall := check.get("plrt_overall"):
        assert_allclose(test.eigenvalues, overall["eigenvalues"], rtol=1e-5)
        assert_allclose(test.statistic, overall["adjusted_stat"], rtol=1e-5)
    if nested := case.get("plrt_nested"):
        equal = fit.lr_test(" = ".join(fit.params.index[:5]))
        assert_allclose(equal.raw_statistic, nested["raw_stat"], rtol=1e-7)


@given(st.integers(0, 10**6))
def test_default_start_reaches_the_maximum_whatever_the_keys(seed):
    signs = np.random.default_rng(seed).choice([-1, 1], 7)
    loadings = abs(LOADINGS) * signs[:6]
    model = PairwiseFactor(survey(1500, seed, 0.5 * signs[6], loadings=loadings), TWO)
    fit = model.fit()
    truth = np.r_[loadings, 0.5 * signs[6], np.concatenate(CUTS)]
    assert_allclose(model.fit(truth).params, fit.params, atol=1e-7)
    assert_allclose(fit.params[:6], loadings * signs[[0, 3]].repeat(3), atol=0.2)


def test_sign_rule_survives_starts_and_constraints():
    model = PairwiseFactor(survey(), TWO)
    fit = model.fit()
    for scale in (-1, 0):
        start = fit.params * np.r_[[scale] * 3, [scale**2] * 3, scale, [1] * 12]
        assert_allclose(model.fit(start).params, fit.params, atol=1e-7)
    start = fit.params * np.r_[[-1] * 6, [1] * 13]
    for held in ("loading(f,a) = loading(g,d)", {"corr(f,g)": 0.3}):
        assert (model.fit_constrained(held, start).params.iloc[[0, 3]] > 0).all()
    turned = model.fit_constrained({"loading(f,b)": -fit.params["loading(f,b)"]})
    assert_allclose(turned.llf, fit.llf, rtol=1e-12)
    assert turned.params["loading(f,a)"] < 0 < turned.params["loading(g,d)"]


def test_one_result_whatever_the_form():
    frame = survey(gaps=0.1, continuous="c")
    fit = PairwiseFactor(frame, TWO, continuous="c").fit()
    words = pd.CategoricalDtype(["low", "mid", "high"], ordered=True)
    other = frame.assign(
        a=frame["a"].map({1: False, 2: True}).astype("boolean"),
        b=frame["b"].map({1: "low", 2: "mid", 3: "high"}).astype(words),
        c=pd.Categorical(1e8 + 1e3 * frame["c"], ordered=True),
        d=(10 * frame["d"]).astype("Int64"),
        note="text",
    )
    other = other.reindex(range(420)).sample(frac=1, random_state=0)
    again = PairwiseFactor(other, TWO, continuous=["c"]).fit()
    units = np.r_[np.ones(len(fit.params) - 2), 1e3, 1e6]
    shift = np.eye(len(units))[-2] * 1e8
    assert_allclose((again.params - shift) / units, fit.params, atol=1e-8)
    assert_allclose(again.bse / units, fit.bse, rtol=1e-7)
    assert again.model.levels["b"] == ["low", "mid", "high"]
    scores = again.factor_scores()
    assert_allclose(scores.sort_index()[:400], fit.factor_scores(), atol=1e-7)
    assert scores.sort_index()[400:].isna().all(axis=None)
    assert_allclose(again.factor_scores(other.astype({"b": object})), scores, atol=1e-9)

    array = np.column_stack([np.full(400, 0.5), frame])
    plain = PairwiseFactor(
        array, {"f": [1, 2, 3], "g": [4, 5, 6]}, continuous=[3]
    ).fit()
    assert isinstance(plain.params, np.ndarray)
    assert_allclose(plain.params, fit.params, atol=1e-10)
    assert_allclose(plain.factor_scores(array[:5]), fit.factor_scores()[:5], atol=1e-9)


def test_saturated_gaussian_items_give_the_sample_moments():
    frame = survey(continuous="abc")[list("abc")]
    fit = PairwiseFactor(frame, {"f": list("abc")}, continuous=list("abc")).fit()
    assert_allclose(fit.correlation, frame.corr(), atol=1e-9)
    assert_allclose(fit.params[3:], [*frame.mean(), *frame.var(ddof=0)])
    assert_allclose(fit.mle.params, fit.params, atol=1e-7)
    law = stats.multivariate_normal(frame.mean(), frame.cov(ddof=0))
    assert_allclose(fit.mle.llf, law.logpdf(frame).sum())
    with pytest.raises(cl.UnavailableError, match="no restriction"):
        fit.fit_test()


def test_full_likelihood_of_one_factor():
    frame, order = survey(150, corr=1, continuous="e", gaps=0.1), {"f": list("badcef")}
    fit = PairwiseFactor(frame, order, continuous=["e"]).fit()
    loadings, _, rows = pieces(fit.mle.params, frame, order)
    z, total = np.linspace(-8, 8, 401), 0.0
    for row in rows:
        given = [
            density(each, loadings[j] * z, np.sqrt(1 - loadings[j] ** 2))
            for j, each in row.items()
        ]
        total += np.log(np.prod(given, axis=0) @ stats.norm.pdf(z) * 0.04)
    assert_allclose(fit.mle.llf, total, rtol=1e-9)
    table = fit.compare_mle()
    assert (abs(table["mle"] - table["mcle"]) < table["mcle_se"]).all()
    assert table["efficiency"].between(0.8, 1).all()
    assert "2-dimensional integral" in str(
        PairwiseFactor(survey(), TWO).fit().summary()
    )


def test_factor_scores_are_posterior_modes():
    frame = survey(continuous="c", gaps=0.2)
    fit = PairwiseFactor(frame, CROSSED, continuous=["c"]).fit()
    loadings, corr, rows = pieces(fit.params, frame[:5], CROSSED)
    noise, prior = np.sqrt(fit.uniquenesses.to_numpy()), np.linalg.inv(corr)
    scores, errors = fit.factor_scores(return_se=True)
    for i, row in enumerate(rows):

        def loss(f, row=row):
            given = [density(row[j], loadings[j] @ f, noise[j]) for j in row]
            return f @ prior @ f / 2 - np.log(given).sum()

        mode = optimize.minimize(loss, np.zeros(2), tol=1e-7).x
        assert_allclose(scores.iloc[i], mode, atol=1e-5)
        bend = approx_fprime(mode, lambda f: approx_fprime(f, loss, 1e-4), 1e-4)
        assert_allclose(errors.iloc[i] ** 2, np.linalg.inv(bend).diagonal(), rtol=1e-2)
    with pytest.raises(ValueError, match="'a' has the level.s. 7"):
        fit.factor_scores(frame.assign(a=7))
    with pytest.raises(ValueError, match="names 'b'"):
        fit.factor_scores(frame.drop(columns="b"))


def test_nested_models():
    frame = survey(corr=0.8) * [1, 1, 1, -1, 1, 1]
    one, two, crossed = (PairwiseFactor(frame, f).fit() for f in (ONE, TWO, CROSSED))
    zeros = crossed.lr_test({"loading(f,d)": 0, "loading(g,c)": 0})
    assert_allclose(crossed.compare_lr_test(two).pvalue, zeros.pvalue, rtol=1e-6)
    merged = two.compare_lr_test(one)
    assert_allclose(merged.raw_statistic, 2 * (two.llf - one.llf))
    assert_allclose(merged.pvalue, two.lr_test({"corr(f,g)": -1}).pvalue, rtol=1e-6)
    assert "mixture" in merged.reference
    equal = "loading(f,a) = loading(f,c)"
    held = two.model.fit_constrained(equal)
    assert_allclose(two.compare_lr_test(held).pvalue, two.lr_test(equal).pvalue, 1e-6)
    assert held.fit_test().df == two.fit_test().df + 1 == 9
    assert cl.compare(one, two, crossed)["aic"].argmax() == 0
    with pytest.raises(ValueError, match="not nested"):
        one.compare_lr_test(two)


def test_engine_features():
    frame = survey(continuous="f", gaps=0.05)
    fit = PairwiseFactor(frame, TWO, continuous=["f"]).fit()
    for name in ("cluster", "simulation", "bootstrap"):
        options = {} if name == "cluster" else {"repetitions": 100}
        other = fit.model.fit(cov_type=name, cov_kwds=options)
        assert_allclose(other.bse, fit.bse, rtol=0.25)
    for name in ("loading(f,b)", "corr(f,g)", "var(f)"):
        limits = fit.conf_int(method="profile", params=name)
        assert_allclose(limits, fit.conf_int(params=name), atol=fit.bse[name] / 2)
    assert_allclose(fit.resid.mean(), 0, atol=0.02)
    assert_allclose(fit.standardized_resid.std(), 1, atol=0.02)
    for call, reason in [
        (lambda: fit.model.fit(cov_type="model"), "simulation"),
        (fit.compare_mle, "integral"),
        (fit.get_prediction, "factor_scores"),
        (lambda: fit.predict(frame), "factor_scores"),
        (lambda: PairwiseFactor.from_formula("a ~ b", frame), "no formula"),
    ]:
        with pytest.raises(cl.UnavailableError, match=reason):
            call()

    text, scores = str(fit.summary()), fit.factor_scores()
    loaded = pickle.loads(pickle.dumps(fit))
    assert loaded.fit_test().pvalue == fit.fit_test().pvalue
    fit.remove_data()
    for each in (loaded, pickle.loads(pickle.dumps(fit))):
        assert str(each.summary()) == text
        assert_allclose(each.factor_scores(frame), scores, atol=1e-12)
        assert each.loadings.loc["d"].tolist() == [0, fit.params["loading(g,d)"]]
        assert each.thresholds.loc["c", "cut3"] == fit.params["cut3(c)"]
        assert each.factor_corr.loc["g", "f"] == fit.params["corr(f,g)"]


def test_intervals_and_the_test_of_fit_hold_their_level():
    truth, covered, pvalues = np.r_[LOADINGS, 0.4, np.concatenate(CUTS)], [], []
    for seed in range(150):
        fit = PairwiseFactor(survey(800, seed), TWO).fit()
        lower, upper = fit.conf_int().to_numpy().T
        covered.append((lower < truth) & (truth < upper))
        pvalues.append(fit.fit_test().pvalue)
    assert 0.93 < np.mean(covered) < 0.97
    assert stats.kstest(pvalues, "uniform").pvalue > 0.01
    assert PairwiseFactor(survey(800), ONE).fit().fit_test().pvalue < 1e-6


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"a": ["no", "yes"] * 200}, {}, "'a' holds text levels"),
        ({"a": np.arange(400) / 7}, {}, "'a' has fractional.*continuous"),
        ({"a": np.arange(400) % 13}, {}, "'a' has 13 levels.*continuous"),
        ({"a": 1}, {}, "'a' is constant"),
        ({"a": 1.5}, {"continuous": ["a"]}, "'a' is constant"),
        ({"a": np.nan}, {"continuous": ["a"]}, "never observed"),
        ({"a": np.inf}, {}, "infinite"),
        ({"a": lambda d: 1 - 2 * d.c}, {"continuous": ["a", "c"]}, "perfectly"),
        ({}, {"continuous": ["z"]}, "continuous names 'z'"),
        ({}, {"factors": {"f": "a + b + c"}}, "names 'a . b . c'"),
        ({}, {"factors": {"f": list("abca")}}, "more than once"),
        ({}, {"factors": list("abc")}, "must be a dict"),
        ({}, {"factors": TWO | {"h": []}}, "'h' no item"),
        ({}, {"factors": {"f": list("ab")}}, r"loading\(f,b\)' cannot be identified"),
        ({}, {"factors": {"f": list("abc"), "g": ["d"]}}, r"^'loading\(g,d\)', 'corr"),
        ({}, {"weights": np.ones(400)}, "never rows"),
        ({}, {"weights": "optimal"}, "exact J"),
        ({}, {"weights": cl.ClassWeights(a=1)}, "by class"),
    ],
)
def test_bad_input_is_named(change, options, message):
    with pytest.raises(ValueError, match=message):
        PairwiseFactor(survey().assign(**change), **{"factors": TWO} | options).fit()


def test_constraints_can_identify_a_model():
    frame = survey()[["a", "c"]]
    model = PairwiseFactor(frame, {"f": ["a", "c"]})
    fit = model.fit_constrained("loading(f,a) = loading(f,c)")
    assert_allclose(fit.correlation, polychoric(frame), atol=1e-3)


def exactly(matrix, n=300):
    """Continuous items whose sample correlations are these."""
    noise = np.random.default_rng(0).normal(size=(n, len(matrix)))
    return np.linalg.qr(noise - noise.mean(0))[0] @ np.linalg.cholesky(matrix).T


def runaway(first=range(3)):
    """Items 1 and 2 correlate only with item 0, whose loading is best at infinity."""
    matrix = np.eye(6)
    matrix[0, 1:], matrix[3, 4:], matrix[4, 5] = [0.3, 0.3, 0.2, 0.2, 0.2], 0.5, 0.5
    y = exactly(np.maximum(matrix, matrix.T), 60)
    model = PairwiseFactor(y, {"f": first, "g": range(3, 6)}, continuous=range(6))
    with pytest.warns(cl.BoundaryWarning):
        return model.fit()


def test_a_fit_with_a_loading_at_its_limit_can_be_compared():
    large, small = runaway(range(4)), runaway()
    found, expected = large.compare_lr_test(small), large.lr_test("loading(f,y4)")
    assert found.df == 1
    assert_allclose(found.raw_statistic, 2 * (large.llf - small.llf))
    assert_allclose(found.pvalue, expected.pvalue, rtol=1e-5)


def test_a_profile_interval_stops_before_the_mirror_image():
    fit = runaway()
    lower, upper = fit.conf_int(method="profile", params="loading(f,y1)")[0]
    assert 0 < lower < upper == 2
    assert_allclose(fit.lr_test({"loading(f,y1)": lower}).pvalue, 0.05, rtol=1e-3)


def test_a_runaway_loading_leaves_no_falsely_tight_interval():
    fit = runaway()
    assert "held at the limit of 2" in " ".join(str(fit.summary()).split())
    assert fit.converged
    limits = fit.conf_int()
    assert fit.params[0] == limits[0, 1] == 2
    assert limits[0, 0] < 1
    assert limits[6, 1] > 0.5


def test_improper_solutions_are_named():
    y = exactly([[1, 0.7, 0.7], [0.7, 1, 0.4], [0.7, 0.4, 1]])
    with pytest.warns(cl.BoundaryWarning, match="Heywood case.*'y1'"):
        fit = PairwiseFactor(y, {"f": range(3)}, continuous=range(3)).fit()
    assert_allclose(fit.uniquenesses["y1"], 1 - 0.49 / 0.4)
    assert "Heywood" in str(fit.summary())
    for call in (fit.factor_scores, lambda: fit.model.simulate(fit.params)):
        with pytest.raises(cl.UnavailableError, match="Heywood"):
            call()

    among = np.array([[1, 0.8, 0.8], [0.8, 1, 0.1], [0.8, 0.1, 1]])
    y = exactly(np.kron(among, np.full((2, 2), 0.3)) + 0.7 * np.eye(6))
    three = {"f": [0, 1], "g": [2, 3], "h": [4, 5]}
    with pytest.warns(cl.BoundaryWarning, match="not positive definite"):
        fit = PairwiseFactor(y, three, continuous=range(6)).fit()
    assert_allclose(fit.factor_corr, among, atol=1e-8)


def test_unused_levels_and_empty_cells_are_named():
    frame = survey()
    with pytest.warns(cl.DataWarning, match="'c' never takes the level.s. 4"):
        PairwiseFactor(frame.replace({"c": {4: 5}}), TWO)
    with warnings.catch_warnings(record=True, action="always") as caught:
        PairwiseFactor(frame.assign(b=frame["a"]), TWO).fit()
    assert "('a', 'b') have empty cells" in str(caught[0].message)
    assert not any(each.category is RuntimeWarning for each in caught)


def two_step(frame):
    """Thresholds from each column, then the best correlation of the complete rows."""
    edges = [
        ndtri(np.r_[0, c.value_counts().sort_index().cumsum() / c.count()])
        for _, c in frame.items()
    ]
    table = pd.crosstab(frame.iloc[:, 0], frame.iloc[:, 1]).to_numpy()

    def loss(rho):
        return -sum(
            count * np.log(cell(edges[0][i : i + 2], edges[1][j : j + 2], rho))
            for (i, j), count in np.ndenumerate(table)
        )

    options = {"bounds": (-0.95, 0.95), "options": {"xatol": 1e-9}}
    return optimize.minimize_scalar(loss, **options).x, edges


def test_default_errors_of_few_rows_follow_the_jackknife_by_refits():
    ratios = []
    for seed in range(5):
        model = PairwiseFactor(
            survey(60, seed, corr=1.0, continuous="ab"), ONE, continuous=["a", "b"]
        )
        ratios.append(model.fit().bse / model.fit(cov_type="jackknife").bse)
    assert_allclose(np.median(np.array(ratios)[:, :6]), 1, atol=0.025)


def test_a_factor_correlation_of_one_keeps_its_interval():
    with pytest.warns(cl.BoundaryWarning, match="interval includes it|Merge those"):
        fits = [PairwiseFactor(survey(seed=s, corr=1.0), TWO).fit() for s in range(4)]
    edge = next(fit for fit in fits if fit.params["corr(f,g)"] == 1)
    inner = next(fit for fit in fits if fit.params["corr(f,g)"] < 1)
    assert_allclose(edge.bse["corr(f,g)"], inner.bse["corr(f,g)"], rtol=0.3)
    lower, upper = edge.conf_int().loc["corr(f,g)"]
    assert 0.8 < lower < upper == 1


def test_polychoric_matches_a_plain_search_and_the_jackknife():
    frame = survey(3000, gaps=0.3)
    found = polychoric(frame)
    for pair in ("ab", "bc", "cf", "ad"):
        rho, edges = two_step(frame[list(pair)])
        assert_allclose(found.correlation.loc[tuple(pair)], rho, atol=1e-6)
        assert_allclose(found.thresholds.loc[pair[0]].dropna(), edges[0][1:-1])
    pair = frame[["b", "c"]]
    patterns = pair.groupby(["b", "c"], dropna=False).indices.values()
    refits = [polychoric(pair.drop(rows[0])) for rows in patterns]
    values = [
        [each.correlation.iloc[0, 1], each.thresholds.iloc[0, 0]] for each in refits
    ]
    values = np.repeat(values, list(map(len, patterns)), axis=0)
    errors = found.bse.loc["b", "c"], found.thresholds_bse.loc["b", "cut1"]
    assert_allclose(errors, values.std(0) * np.sqrt(2999), rtol=3e-3)
    assert found.nobs.loc["b", "c"] == len(pair.dropna())
    row = found.conf_int(0.1).loc[("b", "c")]
    half = ndtri(0.95) * row["se"] / (1 - row["correlation"] ** 2)
    assert_allclose(row["upper"], np.tanh(np.arctanh(row["correlation"]) + half))
    assert_allclose(np.asarray(found), found.correlation)


def table_rows(counts):
    return np.repeat([[0, 0], [0, 1], [1, 0], [1, 1]], counts, axis=0)


@given(st.integers(1, 3000), st.integers(1, 300))
def test_tetrachoric_of_median_splits(same, other):
    found = polychoric(table_rows([same, other, other, same]))
    share = other / (same + other)
    error = (
        np.pi
        * np.sin(np.pi * share)
        * np.sqrt(share * (1 - share) / 2 / (same + other))
    )
    assert_allclose(found.correlation.iloc[0, 1], np.cos(np.pi * share), atol=1e-9)
    assert_allclose(found.bse.iloc[0, 1], error, rtol=1e-5)


def test_polychoric_names_what_it_cannot_estimate():
    for counts, edge in [([30, 0, 20, 50], 1), ([0, 5, 20, 50], -1), ([9, 0, 0, 9], 1)]:
        with pytest.warns(cl.BoundaryWarning, match="'y1', 'y2'. have empty cells"):
            found = polychoric(table_rows(counts))
        assert found.correlation.iloc[0, 1] == edge and np.isnan(found.bse.iloc[0, 1])
    rows = pd.DataFrame(table_rows([40, 10, 10, 40]))
    parts = [
        rows,
        rows.set_axis([1, 2], axis=1),
        (rows ^ [0, 1]).set_axis([0, 2], axis=1),
    ]
    with pytest.warns(cl.DataWarning, match="'0', '2'. are NaN"):
        assert np.isnan(polychoric(pd.concat(parts[:2])).correlation.iloc[0, 2])
    with pytest.warns(cl.BoundaryWarning, match="not positive definite"):
        polychoric(pd.concat(parts))
    with pytest.raises(ValueError, match="'c' has fractional"):
        polychoric(survey(continuous="c"))
