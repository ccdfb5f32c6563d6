"""Closed forms from Jin's talk, exact values, and the fits of R packages."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import compositelik as cl

few_units = pytest.mark.filterwarnings("ignore::compositelik.StandardErrorWarning")


def exact(actual, expected):
    assert_allclose(actual, expected, rtol=1e-9, atol=1e-10)


def zero_mean_series(x):
    return cl.PairwiseAR1(x, np.empty((len(x), 0)))


def noise(*shape):
    return np.random.default_rng(0).normal(size=shape)


@given(st.integers(0, 999), st.integers(2, 8), st.floats(-2, 1))
def test_equation_3(seed, q, share):
    rng = np.random.default_rng(seed)
    y = rng.normal(size=(15, q)) + rng.normal(size=(15, 1))
    z = y - y.mean()
    s1 = (z**2).sum()
    s2 = ((z.sum(1) ** 2).sum() - s1) / 2
    expected = [y.mean(), s1 / y.size, 2 * s2 / ((q - 1) * s1)]
    results = cl.IntraclassPairwise(y, margin_weight=share * (q - 1) / 2).fit()
    exact(results.params, expected)
    exact(results.mle.params, expected)
    exact(results.compare_mle()["efficiency"], 1)


@given(st.integers(0, 999), st.integers(5, 60), st.floats(-0.95, 0.95))
def test_equations_7_to_10(seed, n, truth):
    x = zero_mean_series(noise(n)).simulate([truth, 0.01], rng=seed)
    s1, s2, s12 = x @ x, x[1:-1] @ x[1:-1], x[1:] @ x[:-1]
    results = zero_mean_series(x).fit()
    variance = ((s1 + s2) ** 2 - 4 * s12**2) / (2 * (n - 1) * (s1 + s2))
    exact(results.params, [2 * s12 / (s1 + s2), variance])
    roots = np.roots([(n - 1) * s2, -(n - 2) * s12, -(n * s2 + s1), n * s12]).real
    (a,) = roots[np.abs(roots) < 1]
    exact(results.mle.params, [a, (s1 + a * a * s2 - 2 * a * s12) / n])


@few_units
@given(st.integers(0, 9999), st.floats(0.3, 2))
def test_symmetric_normal_takes_the_highest_root(seed, spread):
    y = spread * np.random.default_rng(seed).normal(size=(5, 4))
    m2, m11 = (y**2).mean(), ((y.sum(1) ** 2).sum() - (y**2).sum()) / (5 * 12)
    roots = np.roots([-1, m11, 1 - 2 * m2, m11])
    (rho,) = [r.real for r in roots if not r.imag and r.real / m11 > 0 and abs(r) < 1]
    results = cl.IntraclassPairwise(y).fit_constrained({"const": 0, "sigma2": 1})
    exact(results.params, [0, 1, rho])


def check_point(found, point):
    exact(found.sensitivity, point["H"])
    exact(found.variability, point["J"])
    exact(found.godambe, point["godambe"])
    exact(found.fisher, point["fisher"])
    exact(found.overall, point["efficiency"])
    if "avar_mle" in point:
        exact(found.by_param, np.diag(point["avar_mle"]) / np.diag(point["avar_mcle"]))


def test_ar1_information(reference):
    for point in reference["ar1"]["points"]:
        model = zero_mean_series(noise(point["T"]))
        check_point(model.efficiency([point["a"], point["sigma2"]]), point)


def test_intraclass_information(reference):
    for point in reference["intraclass"]["points"]:
        model = cl.IntraclassPairwise(
            noise(1, point["q"]), margin_weight=point["kappa"]
        )
        check_point(model.efficiency([3, point["sigma2"], point["rho"]]), point)


def test_symmetric_normal_information(reference):
    for point in reference["symmetric_normal"]["points"]:
        model = cl.IntraclassPairwise(noise(1, point["q"]))
        found = model.efficiency([0, 1, point["rho"]], fixed=["const", "sigma2"])
        check_point(found, point)


@pytest.mark.parametrize(
    "kind", ["pairwise", "pairwise_conditional", "full_conditional"]
)
def test_mvn_information(reference, kind):
    sigma, point = np.array(reference["mvn"]["Sigma"]), reference["mvn"][kind]
    model = cl.PseudoLikelihoodMVN(noise(10, 3), components=kind)
    totals = {key: 10 * np.array(value) for key, value in point.items()}
    found = model.efficiency([0, 0, 0, *sigma[np.tril_indices(3)]])
    check_point(found, totals | {"efficiency": point["efficiency"]})


@few_units
def test_worked_examples(reference):
    series, clusters, rows = map(
        reference["worked_examples"].get, ["ar1", "intraclass", "mvn"]
    )
    textbook = {"cov_type": "cluster", "cov_kwds": {"use_correction": False}}
    for model, example in [
        (zero_mean_series(series["x"]), series),
        (cl.IntraclassPairwise(clusters["y"]), clusters),
    ]:
        results = model.fit(cov_type="model")
        exact(results.params, example["mcle"])
        exact(results.llf, example["composite_loglik"])
        exact(results.cov_params(), example["cov_model"])
    exact(model.fit(**textbook).cov_params(), clusters["cov_cluster"])
    mle = zero_mean_series(series["x"]).fit().mle
    exact([*mle.params, mle.llf], [*series["mle"], series["full_loglik_at_mle"]])
    for kind, value in rows["composite_loglik"].items():
        results = cl.PseudoLikelihoodMVN(clusters["y"], components=kind).fit(**textbook)
        exact([*results.params, results.llf], [*rows["mcle"], value])
        exact(results.cov_params(), rows["cov_cluster"])


@pytest.mark.parametrize(
    "name",
    ["ar1_lh", "ar1_lakehuron"]
    + [f"gls_{d}_{c}" for d in ("milk", "orthodont") for c in ("ar1", "exchangeable")],
)
def test_peer_mle(peer_case, name):
    case, data = peer_case(name)
    spec, check = case["model"], case["independent_check"]
    formula = f"{spec['response']} ~ {' + '.join(['1', *spec['covariates']])}"
    if name.endswith("exchangeable"):
        model = cl.IntraclassPairwise.from_formula(formula, data, groups=spec["group"])
    else:
        options = {"groups": spec.get("group"), "time": spec.get("time")}
        model = cl.PairwiseAR1.from_formula(formula, data, **options)
    mle = model.fit().mle
    assert_allclose(mle.llf, case["loglik"], rtol=1e-11)
    ours = {"(Intercept)": "Intercept", "intercept": "Intercept", "ar1": "ar.L1"}
    params, errors = dict(mle.params), dict(mle.bse)
    if name.startswith("gls") and "ar.L1" in params:  # gls gives the marginal variance
        ours["rho"] = "ar.L1"
        params["sigma2"] /= 1 - params["ar.L1"] ** 2
        del errors["sigma2"]
    for key, value in check["polished_params"].items():
        assert_allclose(params[ours.get(key, key)], value, rtol=2e-7)
        if ours.get(key, key) in errors:
            expected = check["se_inverse_observed_hessian"][key]
            assert_allclose(errors[ours.get(key, key)], expected, rtol=1e-4)
