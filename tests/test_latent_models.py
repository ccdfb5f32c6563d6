"""Ordinal and mixed models against plain loops, exact values and the peers."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special, stats
from statsmodels.tools.numdiff import approx_fprime

import compositelik as cl

TEXTBOOK = {"cov_type": "cluster", "cov_kwds": {"use_correction": False}}
NODES, WEIGHTS = np.polynomial.hermite_e.hermegauss(70)


def frame(n=48, seed=3):
    rng, rows = np.random.default_rng(seed), np.arange(n)
    data = pd.DataFrame({"g": rows // 4, "t": rows % 4, "r": rows % 6, "when": rows})
    data[["x", "east", "north"]] = rng.uniform(size=(n, 3))
    latent = data["x"] + rng.normal(size=n // 4)[data["g"]]
    for name in "yuv":
        data[name] = np.searchsorted([0, 1], latent + rng.normal(size=n)) * 1.0
    data["count"] = rng.poisson(np.exp(latent)) * 1.0
    data["yes"] = rng.binomial(3, special.expit(latent)) * 1.0
    data.loc[[1, 4, 5, 6], ["y", "count", "yes"]] = np.nan
    return data.assign(no=3 - data["yes"], size=rng.uniform(1, 2, n))


def distance(a, b):
    return np.hypot(a.east - b.east, a.north - b.north)


def matern(h, nu):
    return 2 ** (1 - nu) / special.gamma(nu) * h**nu * special.kv(nu, h)


def stretched(a, b):
    """The long axis is twice the short one, and lies at 30 degrees."""
    c, s = np.cos(np.pi / 6), np.sin(np.pi / 6)
    dx, dy = a.east - b.east, a.north - b.north
    return np.hypot((c * dx + s * dy) / np.sqrt(2), (c * dy - s * dx) * np.sqrt(2))


# Options, the structure's parameters, and two rows' correlation or None for no pair.
SPACE = {"coords": ["east", "north"], "max_dist": 0.2}
STRUCTURES = {
    "exchangeable": (
        {"groups": "g", "cov_struct": "exchangeable", "weights": "equal"},
        [0.4],
        lambda a, b: 0.4 if a.g == b.g else None,
    ),
    "panel": (
        {"groups": "g", "time": "t"},
        [-0.6],
        lambda a, b: (-0.6) ** abs(a.t - b.t) if a.g == b.g else None,
    ),
    "toeplitz": (
        {"groups": "g", "time": "t", "cov_struct": "toeplitz"},
        [0.5, 0.1, 0.3],
        lambda a, b: [0.5, 0.1, 0.3][abs(a.t - b.t) - 1] if a.g == b.g else None,
    ),
    "unstructured": (
        {"groups": "g", "time": "t", "cov_struct": "unstructured"},
        [0.1, 0.2, 0.3, 0.3, 0.4, 0.5],
        lambda a, b: (a.t + b.t) / 10 if a.g == b.g else None,
    ),
    "matern": (
        SPACE | {"cov_struct": "matern"},
        [0.1, 0.2, 0.8],
        lambda a, b: (
            0.8 * matern(h / 0.1, 0.8) if (h := distance(a, b)) < 0.2 else None
        ),
    ),
    "anisotropic": (
        SPACE | {"cov_struct": cl.PoweredExponential(anisotropy=True)},
        [0.1, 0.2, 1.3, 0.75 * np.cos(np.pi / 3), 0.75 * np.sin(np.pi / 3)],
        lambda a, b: (
            0.8 * np.exp(-((stretched(a, b) / 0.1) ** 1.3))
            if distance(a, b) < 0.2
            else None
        ),
    ),
}
EFFECTS = {
    "intercept": (
        {"groups": "g", "weights": "equal"},
        [],
        lambda a, b: 1.0 if a.g == b.g else None,
    ),
    "crossed": (
        {"groups": ["g", "r"], "weights": "equal"},
        [0.7],
        lambda a, b: 0.7 * (a.g == b.g) + 0.3 * (a.r == b.r) or None,
    ),
}


def plain_loop(rows, correlation, log_pair, log_margin):
    total, paired = 0.0, set()
    for a, b in combinations(rows, 2):
        if (rho := correlation(a, b)) is not None:
            total += log_pair(a, b, rho)
            paired |= {a.Index, b.Index}
    return total + sum(log_margin(a) for a in rows if a.Index not in paired)


def rectangle(first, second, rho):
    """One variable is integrated numerically, given the other's normal cdf."""
    lower, upper = np.clip(first, -9, 9)
    z, w = special.roots_legendre(80)
    z = lower + (z + 1) * (upper - lower) / 2
    inside = np.diff(special.ndtr((second - rho * z[:, None]) / np.sqrt(1 - rho**2)))
    return np.log(w * (upper - lower) / 2 * stats.norm.pdf(z) @ inside[:, 0])


def check_derivatives(model, params):
    params = np.array(params)
    numerical = approx_fprime(params, model.loglike, centered=True)
    assert_allclose(model.score(params), numerical, rtol=1e-5, atol=1e-5)
    numerical = approx_fprime(params, model.score, centered=True)
    assert_allclose(model.hessian(params), numerical, rtol=1e-4, atol=1e-4)
    assert_allclose(model.loglikeobs(params).sum(), model.loglike(params))
    assert_allclose(model.score_obs(params).sum(0), model.score(params), atol=1e-9)


@pytest.mark.parametrize("name", STRUCTURES)
def test_ordinal_equals_a_plain_loop(name):
    (options, rest, correlation), data = STRUCTURES[name], frame()
    cuts = np.array([-np.inf, 0.1, 0.9, np.inf])

    def limits(row):
        return cuts[int(row.y) : int(row.y) + 2] - 0.7 * row.x

    expected = plain_loop(
        list(data.dropna().itertuples()),
        correlation,
        lambda a, b, rho: rectangle(limits(a), limits(b), rho),
        lambda a: np.log(np.diff(special.ndtr(limits(a))))[0],
    )
    model = cl.PairwiseOrdinal.from_formula("y ~ x", data, **options)
    assert_allclose(model.loglike([0.7, 0.1, 0.9, *rest]), expected, rtol=1e-10)
    check_derivatives(model, [0.7, 0.1, 0.9, *rest])


@pytest.mark.parametrize("binomial", [False, True])
@pytest.mark.parametrize("name", ["exchangeable", "panel", "matern", *EFFECTS])
def test_glmm_equals_a_plain_loop(name, binomial):
    (options, rest, correlation), data = (STRUCTURES | EFFECTS)[name], frame()
    w = WEIGHTS / WEIGHTS.sum()

    def density(row, z):
        eta = 0.2 + 0.7 * row.x + np.log(row.size) + np.sqrt(0.3) * z
        if binomial:
            p = special.expit(eta)
            return special.comb(3, row.yes) * p**row.yes * (1 - p) ** row.no
        return np.exp(row.count * eta - np.exp(eta) - special.gammaln(row.count + 1))

    def log_pair(a, b, rho):
        other = rho * NODES[:, None] + np.sqrt(max(1 - rho**2, 0)) * NODES
        return np.log((w * density(a, NODES)) @ density(b, other) @ w)

    rows = list(data.dropna().itertuples())
    expected = plain_loop(
        rows, correlation, log_pair, lambda a: np.log(w @ density(a, NODES))
    )
    own = {"exposure": "size"}
    if binomial:
        own = {"family": sm.families.Binomial(), "offset": np.log(data["size"])}
    formula = "yes + no ~ x" if binomial else "count ~ x"
    model = cl.PairwiseGLMM.from_formula(formula, data, **options | own)
    assert_allclose(model.loglike([0.2, 0.7, 0.3, *rest]), expected, rtol=1e-7)
    check_derivatives(model, [0.2, 0.7, 0.3, *rest])


@pytest.mark.parametrize(
    ("cls", "formula", "options"),
    [
        (cl.PairwiseOrdinal, "y ~ x", {"groups": "g"}),
        (cl.PairwiseOrdinal, "y ~ x", {"groups": "g", "time": "t"}),
        (cl.PairwiseOrdinal, "y ~ x", {"time": "when"}),
        (cl.PairwiseOrdinal, "y + u + v ~ x", {}),
        (cl.PairwiseGLMM, "count ~ x", {"groups": "g", "exposure": "size"}),
        (cl.PairwiseGLMM, "yes + no ~ x", {"groups": ["g", "r"], "family": "binomial"}),
    ],
)
def test_counting_equal_pairs_changes_nothing(monkeypatch, cls, formula, options):
    data = frame(1200).round({"x": 0, "size": 0})
    data[["yes", "no"]] = data[["yes", "no"]].mul(data["size"], axis=0)
    data["r"] = data["when"] % 41
    data["count"] = data["count"].clip(upper=5)

    def numbers(least):
        monkeypatch.setattr(
            "compositelik.likelihoods.latent_pairs.FEW_COMPONENTS", least
        )
        model = cls.from_formula(formula, data, **options)
        assert (model._objective._table is None) == (least > 0)
        fit = model.fit()
        at = fit.params * 0.9
        parts = [fit.params, fit.conf_int(), model.loglike(at), model.hessian(at)]
        parts += [model.loglikeobs(at), model.score_obs(at), model.information(at)]
        return np.concatenate([np.ravel(part) for part in parts])

    assert_allclose(numbers(0), numbers(np.inf), rtol=1e-6, atol=1e-7)


def test_several_outcomes_equal_a_plain_loop():
    data, slopes = frame(), np.array([0.7, 0.2, -0.3])
    cuts = np.array([-np.inf, 0.1, 0.9, np.inf]) + np.arange(3)[:, None] / 10
    expected = 0.0
    for y, x in zip(data[list("yuv")].to_numpy(), data["x"], strict=True):
        seen = np.flatnonzero(~np.isnan(y))
        limits = {j: cuts[j, int(y[j]) : int(y[j]) + 2] - slopes[j] * x for j in seen}
        for j, k in combinations(seen, 2):
            expected += rectangle(limits[j], limits[k], (j + k) / 5)
    model = cl.PairwiseOrdinal.from_formula("y + u + v ~ x", data)
    params = [*slopes, *cuts[:, 1:3].ravel(), 0.2, 0.4, 0.6]
    assert model.param_names[2:5] == ["v.x", "cut1(y)", "cut2(y)"]
    assert_allclose(model.loglike(params), expected, rtol=1e-10)
    check_derivatives(model, params)


def test_many_outcomes_take_the_sparse_route_to_the_same_derivatives():
    rng = np.random.default_rng(0)
    latent = rng.normal(size=(80, 1)) + rng.normal(size=(80, 9))
    model = cl.PairwiseOrdinal(
        np.searchsorted([-0.5, 0.5], latent), rng.normal(size=80)
    )
    assert len(model.param_names) == 63
    check_derivatives(model, [0.1] * 9 + [-0.4, 0.4] * 9 + [0.4] * 36)


@given(st.integers(0, 10_000), st.floats(-0.3, 0.9))
def test_reversing_the_levels_mirrors_the_likelihood(seed, rho):
    data = frame(seed=seed)
    up, down = (
        cl.PairwiseOrdinal(y, data["x"], groups=data["g"])
        for y in (data["u"], -data["u"])
    )
    assert_allclose(up.loglike([1, 0, 0.6, rho]), down.loglike([-1, -0.6, 0, rho]))


def test_groups_of_two_give_the_mle():
    data = frame(240).dropna().iloc[4:].assign(pair=lambda d: np.arange(len(d)) // 2)
    for cls, formula in [(cl.PairwiseOrdinal, "y ~ x"), (cl.PairwiseGLMM, "count ~ x")]:
        results = cls.from_formula(formula, data, groups="pair").fit()
        table = results.compare_mle()
        assert_allclose(table["mcle"], table["mle"], atol=1e-6)
        assert_allclose(results.llf, results.mle.llf)
        assert_allclose(table["efficiency"], 1, atol=1e-6)


def test_a_binary_probit_mixed_model_is_a_rescaled_ordinal_one():
    data = frame(400).assign(b=lambda d: d["u"] > 0)
    family = sm.families.Binomial(sm.families.links.Probit())
    mixed = cl.PairwiseGLMM.from_formula("b ~ x", data, groups="g", family=family).fit()
    ordinal = cl.PairwiseOrdinal.from_formula("b ~ x", data, groups="g").fit()
    const, slope, sigma2 = mixed.params
    expected = [*np.array([slope, -const]) / np.sqrt(1 + sigma2), sigma2 / (1 + sigma2)]
    assert_allclose(ordinal.params, expected, rtol=1e-6)
    assert_allclose(mixed.predict(), ordinal.predict()[1], rtol=1e-6)


@pytest.mark.parametrize("name", ["exchangeable", "panel", "unstructured", "matern"])
def test_simulated_scores_have_mean_zero_and_match_one_by_one_evaluation(name):
    options, rest, _ = STRUCTURES[name]
    model = cl.PairwiseOrdinal.from_formula("y ~ x", frame(), **options)
    objective, x = model._objective, model._working([0.7, 0.1, 0.9, *rest])
    scores = objective.simulated_scores(x, np.random.default_rng(0), 4000)
    assert (np.abs(scores.mean(0)) < 4 * scores.std(0) / np.sqrt(4000)).all()
    one = objective.simulated_scores(x, np.random.default_rng(1), 1)[0]
    assert_allclose(one, objective.simulated(x, np.random.default_rng(1)).score(x))


def test_the_crossed_j_is_near_the_simulated_one_and_far_from_a_one_way_one():
    rng, (rater, item) = np.random.default_rng(2), np.divmod(np.arange(900), 30)
    y = rng.poisson(
        np.exp(0.2 * rng.normal(size=30)[rater] + 0.7 * rng.normal(size=30)[item])
    )
    model = cl.PairwiseGLMM(y, groups=[rater, item], max_lag=4)
    results = model.fit()
    simulated = model.fit(cov_type="simulation", cov_kwds={"repetitions": 200})
    assert "multiway" in str(results.summary())
    assert 0.8 < results.bse[0] / simulated.bse[0] < 1.25
    assert results.bse[0] > 2 * cl.PairwiseGLMM(y, groups=rater).fit().bse[0]
    parts = results.variance_components()
    assert_allclose(parts["estimate"].sum(), results.params[1])
    assert (parts["lower"] < [0.04, 0.49]).all() and (
        parts["upper"] > [0.04, 0.49]
    ).all()


@pytest.mark.parametrize(("level", "sigma2"), [(8.0, 0.5), (0.0, 9.0), (7.0, 6.0)])
def test_large_counts_and_variances_are_recovered(level, sigma2):
    rng, groups = np.random.default_rng(4), np.arange(600) // 3
    latent = np.sqrt(0.6) * rng.normal(size=200)[groups] + np.sqrt(0.4) * rng.normal(
        size=600
    )
    y = rng.poisson(np.exp(level + np.sqrt(sigma2) * latent))
    results = cl.PairwiseGLMM(y, groups=groups, cov_struct="exchangeable").fit()
    assert (np.abs(results.params - [level, sigma2, 0.6]) < 3.5 * results.bse).all()


def test_predictions_and_effects_agree_with_the_delta_method():
    data = frame(200).assign(kind=lambda d: d["t"] % 2)
    for formula, options in [
        ("y ~ x + kind", {"groups": "g"}),
        ("u + v ~ x + kind", {}),
    ]:
        results = cl.PairwiseOrdinal.from_formula(formula, data, **options).fit()
        model, new = results.model, data[["x", "kind"]].head(3)
        table = results.get_prediction(new).summary_frame()
        check = results.delta_method(lambda p: model.predict(p, new))  # noqa: B023
        assert_allclose(
            table[["mean", "mean_se"]], check[["estimate", "se"]], rtol=1e-6
        )
        assert table["mean_ci_lower"].gt(0).all() and table["mean_ci_upper"].lt(1).all()
        used = data[~np.isnan(model.endog.reshape(200, -1)).all(1)]
        step = results.predict(used.assign(x=used["x"] + 1e-6)) - results.predict(used)
        jump = results.predict(used.assign(kind=1)) - results.predict(
            used.assign(kind=0)
        )
        effects = results.marginal_effects(dummy=True)["estimate"]
        assert_allclose(effects["x"], step.mean() / 1e-6, atol=1e-6)
        assert_allclose(effects["kind"], jump.mean(), atol=1e-12)
    results = cl.PairwiseGLMM.from_formula(
        "count ~ x", data, groups="g", exposure="size"
    ).fit()
    const, slope, sigma2 = results.params
    mean = data["size"] * np.exp(const + slope * data["x"] + sigma2 / 2)
    assert_allclose(results.fittedvalues, mean)
    assert_allclose(results.predict(data), mean)
    check = results.delta_method(lambda p: results.model.predict(p)[:3])
    assert_allclose(results.get_prediction().se_mean[:3], check["se"], rtol=1e-6)
    draws = results.model.simulate(results.params, 4000, rng=0)
    assert_allclose(np.nanmean(draws), mean[data["count"].notna()].mean(), rtol=0.02)


def test_nested_fits_can_be_compared():
    data = frame(200)

    def fit(right="x", **options):
        options = {"groups": "g", "time": "t", "weights": "equal"} | options
        return cl.PairwiseOrdinal.from_formula(f"y ~ {right}", data, **options).fit()

    large = fit(cov_struct="toeplitz")
    direct = large.lr_test("rho.L1 = rho.L2 = rho.L3")
    nested = large.compare_lr_test(fit(cov_struct="exchangeable"))
    assert_allclose([nested.pvalue, nested.df], [direct.pvalue, 2], rtol=1e-5)
    assert large.compare_lr_test(fit()).df == 2
    assert_allclose(
        fit().compare_lr_test(fit("1")).pvalue, fit().lr_test("x").pvalue, 1e-5
    )


def assert_matches_peer(results, case, rows):
    """``rows`` gives each of the peer's parameters as a combination of ours."""
    peer, check = pd.Series(case["params"]), case["independent_check"]
    errors = pd.Series(check["se_observed_hessian_sandwich"])[peer.index]
    own = results.delta_method(rows).loc[peer.index]
    exact = check.get("loglik_at_peer_params_120_nodes", case["loglik"])
    assert results.llf >= exact - 1e-7
    assert (np.abs(own["estimate"] - peer) < 0.01 * errors).all()
    return own["se"] / errors


@pytest.mark.parametrize("name", ["ordinal_bfi_regression", "probit_ohio_general"])
def test_several_outcomes_match_mvord(peer_case, name):
    case, data = peer_case(name)
    outcomes, right = case["model"]["outcomes"], case["model"]["covariates"]
    formula = f"{' + '.join(outcomes)} ~ {' + '.join(right)}"
    results = cl.PairwiseOrdinal.from_formula(formula, data).fit(**TEXTBOOK)
    theirs = (
        results.params.index.str.replace(".", "~")
        .str.replace(r"cut(\d)\((.*)\)", r"\2|t\1", regex=True)
        .str.replace(r"corr\((.*),(.*)\)", r"\1~~\2", regex=True)
    )
    ratios = assert_matches_peer(results, case, lambda p: p.set_axis(theirs))
    assert_allclose(ratios, 1, rtol=1e-4)


@pytest.mark.parametrize(("name", "kind"), [("ar1", "ar1"), ("equi", "exchangeable")])
def test_common_slopes_match_mvord(peer_case, name, kind):
    case, data = peer_case(f"probit_ohio_{name}")
    long = pd.wide_to_long(data, "wheeze", "id", "age")
    options = {"groups": "id", "time": "age", "cov_struct": kind}
    long = long.assign(year=long.index.get_level_values("age"))
    model = cl.PairwiseOrdinal.from_formula("wheeze ~ C(year) + smoke", long, **options)

    def theirs(p):
        shifts = {age: p.get(f"C(year)[T.{age}]", 0) for age in range(7, 11)}
        cuts = {f"wheeze{age}|t1": p["cut1"] - each for age, each in shifts.items()}
        return cuts | {"smoke": p["smoke"], "z": np.arctanh(p["rho"])}

    assert_allclose(assert_matches_peer(model.fit(**TEXTBOOK), case, theirs), 1, 1e-4)


def test_common_thresholds_match_mvord(peer_case):
    case, data = peer_case("ordinal_essay")
    long = data.reset_index().melt(["index", "wl"], var_name="judge")
    options = {"groups": "index", "time": "judge", "cov_struct": "unstructured"}
    results = cl.PairwiseOrdinal.from_formula("value ~ wl", long, **options).fit(
        **TEXTBOOK
    )
    theirs = results.params.index.str.replace("cut", "t").str.replace(
        r"corr\((.*),(.*)\)", r"\1~~\2", regex=True
    )
    ratios = assert_matches_peer(results, case, lambda p: p.set_axis(theirs))
    assert_allclose(ratios, 1, rtol=1e-4)


@pytest.mark.parametrize("name", ["d1", "d3_trapezoid"])
def test_a_latent_series_matches_lacm(peer_case, name):
    case, data = peer_case(f"latent_ar_polio_{name}")
    weights, n = case["model"]["lag_weights"], len(data)
    m, right = len(weights), " + ".join(case["model"]["covariates"])
    pairs = [(t - lag, t) for t in range(m, n) for lag in range(1, m + 1)]
    model = cl.PairwiseGLMM.from_formula(
        f"cases ~ {right}",
        data,
        cov_struct="ar1",
        pairs=pairs,
        weights=weights * (n - m),
    )
    results = model.fit(
        cov_type="hac", cov_kwds={"maxlags": case["model"]["hac_lag"] - 1}
    )
    names = {"Intercept": "(Intercept)", "sigma2": "tau2", "rho": "phi"}
    ratios = assert_matches_peer(results, case, lambda p: p.rename(names))
    # The peer's J counts all n times, though only n - m of them end a pair.
    assert_allclose(ratios * np.sqrt(n / (n - m)), 1, rtol=1e-3)


def test_a_series_allows_for_the_doubt_in_its_removed_bias():
    rng = np.random.default_rng(0)
    latent = np.convolve(rng.normal(size=219), 0.8 * 0.6 ** np.arange(20), "valid")
    trend = np.linspace(-1, 1, 200)
    model = cl.PairwiseOrdinal(
        np.digitize(latent, [-0.8, 0, 1]), trend, time=range(200)
    )
    default, plain = model.fit(), model.fit(cov_type="simulation")
    centre = np.sin(np.arcsin(default.conf_int()[-1]).mean())
    shift = centre - default.params[-1]
    assert 0.01 < shift < 0.04
    assert_allclose(default.bse[-1], np.hypot(plain.bse[-1], shift), rtol=0.01)
