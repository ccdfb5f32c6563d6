"""MaxStable against its written definitions, plain loops and the peer's fits."""

import copy
import pickle
import warnings
from functools import cache
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib import pyplot
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import ndtr, stdtr
from statsmodels.tools.numdiff import approx_fprime

import compositelik as cl
from compositelik.base.codes import isolated_codes
from compositelik.densities import gev, student

XY = ["x", "y"]
TRUTH = {
    "smith": [400.0, 100.0, 250.0],
    "schlather": [30.0, 1.2],
    "brown_resnick": [30.0, 0.9],
    "extremal_t": [60.0, 1.1, 2.5],
}
COEF = [25.0, 0.06, 8.0, 0.03, 0.15]
SURFACES = {"loc": "x", "scale": "y"}
each_process = pytest.mark.parametrize("process", TRUTH)


def build(data, sites, **options):
    return cl.MaxStable(data, sites, **{"coords": XY} | options)


@cache
def _sample(process, n, years, frechet, seed):
    rng = np.random.default_rng(seed)
    sites = pd.DataFrame(rng.uniform(0, 60, (n, 2)), [f"s{j}" for j in range(n)], XY)
    blank = pd.DataFrame(1 / rng.exponential(size=(years, n)), columns=sites.index)
    options = {"margins": "frechet"} if frechet else SURFACES
    truth = COEF * (not frechet) + TRUTH[process]
    blank[:] = build(blank, sites, process=process, **options).simulate(truth, rng=rng)
    return blank, sites, np.array(truth)


def sample(process="brown_resnick", n=8, years=40, frechet=False, seed=0):
    return copy.deepcopy(_sample(process, n, years, frechet, seed))


@pytest.fixture(scope="module")
def fit():
    return build(*sample()[:2], **SURFACES).fit()


def exponent(process, params, offset, z1, z2):
    """V, as the literature writes it."""
    if process == "smith":
        a = np.sqrt(offset @ np.linalg.solve([params[:2], params[1:]], offset))
    else:
        power = (np.hypot(*offset) / params[0]) ** params[1]
        a, rho = np.sqrt(2 * power), np.exp(-power)
    if process == "schlather":
        inside = 1 - 2 * (rho + 1) * z1 * z2 / (z1 + z2) ** 2
        return (1 / z1 + 1 / z2) * (1 + np.sqrt(inside)) / 2
    if process == "extremal_t":
        df, b = params[2], np.sqrt((params[2] + 1) / (1 - rho**2))
        return sum(
            stdtr(df + 1, b * ((far / near) ** (1 / df) - rho)) / near
            for near, far in [(z1, z2), (z2, z1)]
        )
    w = np.log(z2 / z1)
    return ndtr(a / 2 + w / a) / z1 + ndtr(a / 2 - w / a) / z2


def plain_loglike(process, params, data, sites, weights):
    """Each pair's density is a mixed difference of its distribution function."""
    y, total, step = data.to_numpy(), 0.0, 3e-3
    loc, scale = params[0] + params[1] * sites.x, params[2] + params[3] * sites.y
    law = stats.genextreme(-params[4], loc, scale)
    z = {sign: -1 / law.logcdf(y + sign * step) for sign in (-1, 1)}
    paired = np.zeros(y.shape, dtype=bool)
    for j, k in combinations(range(len(sites)), 2):
        offset = (sites.iloc[j] - sites.iloc[k]).to_numpy()
        mass = sum(
            a
            * b
            * np.exp(-exponent(process, params[5:], offset, z[a][:, j], z[b][:, k]))
            for a in z
            for b in z
        )
        total += weights[j, k] * np.nansum(np.log(mass / (2 * step) ** 2))
        paired[:, [j, k]] |= ~np.isnan(mass)[:, None] & (weights[j, k] > 0)
    return total + np.nansum(law.logpdf(y)[~paired])


def staggered(process, frechet=False):
    data, sites, truth = sample(process, 5, 12, frechet)
    data.iloc[:4, 1:] = data.iloc[6] = data.iloc[9:, 2] = np.nan
    weights = np.add.outer(*[np.arange(5.0)] * 2) % 3
    return data, sites, truth, weights


@each_process
def test_loglike_is_the_plain_sum_over_pairs_and_lone_values(process):
    data, sites, truth, weights = staggered(process)
    model = build(data, sites, process=process, weights=weights, **SURFACES)
    expected = plain_loglike(process, truth, data, sites, weights)
    assert_allclose(model.loglike(truth), expected, rtol=1e-6)
    assert model.loglikeobs(truth)[6] == 0
    assert model.n_units == 11


def check_derivatives(model, point):
    step = 1e-5 * np.maximum(np.abs(point), 0.01)
    scores = approx_fprime(point, model.loglikeobs, step, centered=True)
    assert_allclose(model.score_obs(point), scores, rtol=1e-5, atol=1e-5)
    hessian = approx_fprime(point, model.score, step, centered=True)
    size = np.sqrt(np.abs(np.outer(hessian.diagonal(), hessian.diagonal())))
    assert_allclose(model.hessian(point) / size, hessian / size, atol=1e-5)


@each_process
@pytest.mark.parametrize("frechet", [False, True])
def test_derivatives(process, frechet):
    data, sites, truth, weights = staggered(process, frechet)
    options = {"margins": "frechet"} if frechet else SURFACES
    model = build(data, sites, process=process, weights=weights, **options)
    check_derivatives(model, truth)


@pytest.mark.parametrize(
    ("process", "structure", "rest"),
    [
        ("schlather", cl.Matern(), [20, 0.1, 1.3]),
        ("extremal_t", cl.Exponential(anisotropy=True), [50, 0.1, 0.3, -0.2, 1.0]),
        ("brown_resnick", cl.PoweredExponential(anisotropy=True), [30, 1.2, 0.3, 0.1]),
    ],
)
def test_derivatives_of_other_structures_at_shape_zero(process, structure, rest):
    data, sites, _ = sample(n=6, years=15)
    model = build(data, sites, process=process, cov_struct=structure, shape="x")
    check_derivatives(model, np.array([26, 9, 0, 0, *rest]))


@each_process
def test_frechet_margins_are_gev_margins_of_ones(process):
    data, sites, truth = sample(process, 5, 12, True)
    data.iloc[0, :2], data.iloc[1, 0] = [1e9, 0.03], 1e5
    known = build(data, sites, process=process, margins="frechet")
    free, point = build(data, sites, process=process), np.r_[1, 1, 1, truth]
    assert_allclose(known.loglikeobs(truth), free.loglikeobs(point), rtol=1e-9)
    assert_allclose(known.hessian(truth), free.hessian(point)[3:, 3:], rtol=1e-6)


@given(st.floats(-0.9, 1.5) | st.floats(-1e-3, 1e-3), st.floats(-2, 8))
def test_gev_maps_agree_with_scipy(shape, u):
    shape, scale = np.array([round(shape, 12)]), np.array([2.0])
    level = gev.from_gumbel(u, 0.0, scale, shape)
    law = stats.genextreme(-shape, 0, scale)
    assert_allclose(level, law.isf(-np.expm1(-np.exp(-u))), rtol=1e-8, atol=1e-9)
    back, jacobian = gev.to_gumbel(level, scale, shape)
    assert_allclose(back.value, u, atol=1e-9)
    assert_allclose(jacobian.value - u - np.exp(-u), law.logpdf(level), atol=1e-8)
    slope = np.diff(gev.from_gumbel(u, 0.0, scale, shape + np.array([-1e-6, 1e-6])))
    gradient = gev.level_gradient(u, scale, shape)
    assert_allclose(gradient[:, 2], slope / 2e-6, rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize("df", [0.2, 1.0, 4.4, 100.0])
def test_student_table(df):
    x = np.sinh(np.linspace(-9, 9, 301))
    found = student.log_cdf(x / np.sqrt(df + 1), df)[0]
    exact = stats.t.logcdf(x, df + 1)
    assert np.isfinite(found).all()
    assert_allclose(found[exact > -700], exact[exact > -700], rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("name", [*TRUTH, "schlather_gev"])
def test_peer_fits(name, peer_case, peer_folder):
    case, data = peer_case(f"maxstable_rainfall_{name}")
    sites = pd.read_csv(peer_folder / case["data"]["sites_file"], index_col="site")
    options = {"margins": "frechet"}
    if name.endswith("gev"):
        options = {"loc": "loc ~ x + y", "scale": "~ x + y"}
    model = build(data, sites, process=case["model"]["name"], **options)
    fit = model.fit(cov_type="cluster", cov_kwds={"use_correction": False})
    check, shift = case["independent_check"], -2 * name.endswith("gev")
    params, errors = (
        np.roll(list(check[key].values()), shift)
        for key in ("polished_params", "se_observed_hessian_sandwich")
    )
    assert fit.llf > case["loglik"] - 1e-6
    assert_allclose(fit.params, params, rtol=1e-5)
    assert_allclose(fit.bse, errors, rtol=1e-3)
    assert_allclose(fit.effective_params, check["penalty_observed_hessian"], rtol=1e-3)


@each_process
def test_simulated_margins_and_pairs_have_their_laws(process):
    data, sites, truth = sample(process, 5, 20_000, True)
    z = data.to_numpy()
    for j in range(5):
        assert stats.kstest(1 / z[:, j], "expon").pvalue > 1e-3
    for j, k in combinations(range(5), 2):
        offset = (sites.iloc[j] - sites.iloc[k]).to_numpy()
        for ratio in (1, 3):  # at 1, the rate is the extremal coefficient
            rate = 1 / np.mean(1 / np.maximum(z[:, j], z[:, k] / ratio))
            expected = exponent(process, truth, offset, 1.0, ratio)
            assert_allclose(rate, expected, rtol=4 / np.sqrt(len(z)))


def test_simulated_fields_match_storms_built_by_definition():
    data, sites, truth = sample("smith", 5, 20_000, True)
    rng, side = np.random.default_rng(1), 240.0
    storm = stats.multivariate_normal(cov=[truth[:2], truth[1:]])
    sizes = side**2 / rng.exponential(size=(3000, 250)).cumsum(1)
    centres = rng.uniform(30 - side / 2, 30 + side / 2, (3000, 250, 2))
    z = np.array([(sizes * storm.pdf(centres - s)).max(1) for s in sites.to_numpy()])
    for summary in (np.min, np.median, np.max):
        assert stats.ks_2samp(summary(z, 0), summary(data.to_numpy(), 1)).pvalue > 0.01


@each_process
def test_joint_exceedance_agrees_with_simulated_years(process):
    data, sites, truth = sample(process, 5, 20_000, True)
    model = build(data[:50], sites, process=process, margins="frechet")
    fit = model.fit_constrained(dict(zip(model.param_names, truth, strict=True)))
    for size in (1, 2, 5):
        levels = pd.Series([4.0, 9.0, 2.0, 5.0, 0.7], sites.index)[:size]
        over = data[levels.index] > levels
        for how in ("all", "any"):
            found = fit.joint_exceedance(levels.index, levels[::-1], how=how)
            share = getattr(over, how)(axis=1).mean()
            error = np.hypot(np.sqrt(share * (1 - share) / 2e4), found["simulation_se"])
            assert abs(found["probability"] - share) < 4 * error
            assert (found["simulation_se"] > 0) == (size > 2)
    offset = (sites.iloc[0] - sites.iloc[1]).to_numpy()
    theta = exponent(process, truth, offset, 1.0, 1.0)
    rare = fit.joint_exceedance(["s0", "s1"], period=1e9)
    assert_allclose(rare["probability"], (2 - theta) / 1e9, rtol=1e-6)
    angle = np.degrees(np.arctan2(*offset[::-1]))
    curve = fit.extremal_coefficient([0, np.hypot(*offset)], angle=angle)
    assert_allclose(curve["estimate"], [1, theta])


def test_levels_beyond_the_support_are_certain(fit):
    alone = fit.joint_exceedance("s1", 50)["probability"]
    loc, scale, shape = fit.margins().loc["s1"]
    assert_allclose(alone, stats.genextreme.sf(50, -shape, loc, scale))
    both = ["s0", "s1"], [-1e4, 50]
    assert_allclose(fit.joint_exceedance(*both)["probability"], alone)
    assert fit.joint_exceedance(*both, how="any")["probability"] == 1


def test_return_levels_follow_scipy_and_the_delta_method(fit):
    new = pd.DataFrame({"x": [10.0, 50.0], "y": [5.0, 40.0]}, ["a", "b"])

    def levels(params):
        a, b, c, d, shape = params.iloc[:5]
        return stats.genextreme.isf(0.01, -shape, a + b * new.x, c + d * new.y)

    table, expected = fit.return_level(100, new), fit.delta_method(levels)
    assert_allclose(table[["estimate", "se"]], expected[["estimate", "se"]], rtol=1e-5)
    assert (table["upper"] + table["lower"] > 2 * table["estimate"]).all()
    assert_allclose(fit.return_level([2, 100], new).loc[("b", 100)], table.loc["b"])
    sites = sample()[1]
    assert_allclose(fit.return_level(9, sites), fit.return_level(9))
    assert_allclose(fit.return_level(9, sites.loc["s2"]), fit.return_level(9, "s2"))
    assert_allclose(fit.predict(sites), fit.predict().iloc[3])
    assert_allclose(fit.get_prediction().se_mean, fit.return_level(2)["se"])


def test_madogram_is_the_plain_one():
    data, sites, _ = sample()
    data.iloc[:9, 0] = np.nan
    fit, uniform = build(data, sites).fit(), data.rank() / (data.count() + 1)
    table = fit.madogram()
    row = table.loc[("s0", "s3")]
    assert_allclose(row["madogram"], (uniform.s0 - uniform.s3).abs().mean() / 2)
    assert row["years"] == 31
    curve = fit.extremal_coefficient(table["distance"])
    assert_allclose(table["fitted"], curve["estimate"])
    assert ((curve["lower"] > 1) & (curve["lower"] < curve["upper"])).all()
    assert fit.madogram(4)["years"].sum() == table["years"].sum()


@settings(max_examples=8)
@given(st.sampled_from(list(TRUTH)), st.integers(-6, 6), st.integers(-4, 5))
def test_units_and_order_change_nothing(process, in_data, in_space):
    data, sites, _ = sample(process)
    unit, length = 10.0**in_data, 10.0**in_space
    first = build(data, sites, process=process, **SURFACES).fit()
    moved = unit * (data.iloc[::-1, ::-1] - 1e5), length * (sites + 5000)
    second = build(*moved, process=process, **SURFACES).fit()
    assert_allclose(second.llf + 7 * data.size * np.log(unit), first.llf, rtol=1e-9)
    levels = second.return_level(100)[::-1] / unit + [1e5, 0, 1e5, 1e5]
    assert_allclose(levels, first.return_level(100), rtol=1e-5)
    curve = second.extremal_coefficient(20 * length)
    assert_allclose(curve, first.extremal_coefficient(20), rtol=1e-5)


@each_process
def test_the_default_start_does_as_well_as_the_truth(process):
    data, sites, truth = sample(process, seed=1)
    model = build(data, sites, process=process, **SURFACES)
    assert model.fit().llf > model.fit(truth).llf - 1e-6


def test_pair_selection_and_the_sphere():
    data, sites, truth = sample(frechet=True)
    apart = np.hypot(*(np.subtract.outer(*[sites[c].to_numpy()] * 2) for c in XY))
    near = apart <= np.sort(apart)[:, [2]]
    for options, chosen in [
        ({"max_dist": 25}, apart < 25),
        ({"neighbors": 2}, near | near.T),
    ]:
        picked = build(data, sites, margins="frechet", **options)
        weighted = build(data, sites, margins="frechet", weights=chosen)
        assert_allclose(picked.loglike(truth), weighted.loglike(truth))
    flat = build(data.to_numpy(), sites, margins="frechet", coords=sites.to_numpy())
    round_ = build(data, sites / 111.195, margins="frechet", metric="great_circle")
    assert_allclose(round_.fit().params, flat.fit().params, rtol=1e-4)


def test_estimators_of_j_agree():
    data, sites, truth = sample(n=5, years=150, frechet=True)
    model = build(data, sites, margins="frechet")
    errors = model.fit().bse
    few = {"repetitions": 60}
    kinds = {"cluster": {}, "jackknife": {}, "simulation": {}, "bootstrap": few}
    for cov_type, options in kinds.items():
        assert_allclose(model.fit(cov_type=cov_type, cov_kwds=options).bse, errors, 0.3)
    expected = model.information(truth)
    size = np.sqrt(np.outer(expected.diagonal(), expected.diagonal()))
    assert_allclose(-model.hessian(truth) / size, expected / size, atol=0.3)
    for cov_type in ("model", "hac", "innovation"):
        with pytest.raises(cl.UnavailableError):
            model.fit(cov_type=cov_type)


def test_tests_and_comparisons(fit):
    data, sites, _ = sample()
    small = build(data.iloc[:, ::-1], sites, loc="x").fit()
    assert_allclose(
        fit.compare_lr_test(small).pvalue, fit.lr_test("y").pvalue, rtol=1e-4
    )
    assert_allclose(fit.model.fit_constrained("scale.y = 0").llf, small.llf)
    limits = fit.conf_int(method="profile", params=["shape.Intercept", "range"])
    assert (limits[0] < fit.params[limits.index]).all()
    assert (limits[1] > fit.params[limits.index]).all()
    data, sites, _ = sample("extremal_t", years=100, frechet=True)
    fits = {p: build(data, sites, process=p, margins="frechet").fit() for p in TRUTH}
    assert cl.compare(fits)["aic"].idxmax() == "smith"
    nested = fits["extremal_t"].compare_lr_test(fits["schlather"])
    assert_allclose(nested.pvalue, fits["extremal_t"].lr_test("df = 1").pvalue, 1e-3)
    with pytest.raises(ValueError, match="components or weights"):
        cl.compare(
            fits["smith"], build(data, sites, margins="frechet", neighbors=3).fit()
        )


@pytest.mark.parametrize("seed", [4, 53])
def test_smith_finds_the_highest_of_several_peaks(seed):
    data, sites, _ = sample("schlather", 6, frechet=True, seed=seed)
    model = build(data, sites, process="smith", margins="frechet")
    sizes, slants = [30, 100, 300, 1000], [-0.6, 0, 0.6]
    starts = [[a, r * (a * b) ** 0.5, b] for a in sizes for b in sizes for r in slants]
    with warnings.catch_warnings(action="ignore"):
        peaks = [model.fit(start).llf for start in starts]
    assert np.ptp(peaks) > 5
    assert model.fit().llf > max(peaks) - 1e-6


def test_summary_saving_and_plots():
    data, sites, _ = sample()
    sites["zone"] = list("abababab")
    fit = build(data, sites, loc="np.log(x + 9) + zone").fit()
    text = " ".join(str(fit.summary()).split())
    assert "positive shape means a heavy upper tail" in text
    assert "no MLE to compare with. The full density" in text
    for figure in (
        fit.plot_diagnostics(),
        fit.plot_extremal_coefficient(),
        fit.plot_return_levels("s1"),
    ):
        assert figure.axes[0].lines
        pyplot.close(figure)
    levels, risk = fit.return_level(50, sites), fit.joint_exceedance(sites[:3], 40)
    for _ in range(2):
        loaded = pickle.loads(pickle.dumps(fit))
        assert_allclose(loaded.return_level(50, sites), levels)
        assert_allclose(loaded.joint_exceedance(sites[:3], 40), risk)
        assert " ".join(str(loaded.summary()).split()) == text
        fit.remove_data()
    with pytest.raises(cl.UnavailableError, match="needs the data"):
        fit.madogram()


def test_a_small_study_covers():
    data, sites, truth = sample(n=6, frechet=True)
    model = build(data, sites, margins="frechet")
    table = cl.simulation_study(model, truth, 100, mle=False, rng=0)
    assert (table["coverage"] > 0.89).all()
    assert (table["bias"].abs() < 0.4 * np.sqrt(table["variance"])).all()


def with_value(data, value):
    data.iloc[3, 2] = value
    return data


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda d, s: (d, s.drop("s2")), {}, "sites has no row for 's2'"),
        (lambda d, s: (d.drop(columns="s2"), s), {}, "endog has no column for 's2'"),
        (lambda d, s: (d, s.iloc[[0, 0, *range(2, 8)]]), {}, "repeats 's0'"),
        (
            lambda d, s: (d, s.mask(s == s.iloc[4], s.iloc[1], axis=1)),
            {},
            "'s1', 's4' share",
        ),
        (lambda d, s: (with_value(d, -999), s), {}, "code: '-999 at site s2, row 3"),
        (lambda d, s: (with_value(d, 9999), s), {}, "code: '9999 at site s2"),
        (lambda d, s: (with_value(d, 0), s), {"margins": "frechet"}, "0 at site s2"),
        (lambda d, s: (with_value(d, np.inf), s), {}, "infinite values in column 's2'"),
        (lambda d, s: (with_value(d, np.nan), s), {"missing": "raise"}, "rows 3"),
        (lambda d, s: (d.assign(s1=np.nan), s), {}, "no values at 's1'"),
        (lambda d, s: (d.assign(s1=3.0), s), {}, "constant at 's1'"),
        (lambda d, s: (d, s.assign(h=s.x[1:])), {"loc": "h"}, "loc is missing.*'s0'"),
        (lambda d, s: (d, s.assign(h=2 * s.x)), {"loc": "x + h"}, "collinear.*'loc.h'"),
        (lambda d, s: (d, s.assign(y=s.x)), {"process": "smith"}, "three directions"),
        (lambda d, s: (d[["s0", "s1"]], s[:2]), {}, "only 1 distance"),
        (None, {"coords": ["x", "lat"]}, "coords names 'lat'"),
        (None, {"scale": "height"}, "scale: .*cannot be evaluated"),
        (None, {"shape": 0.1}, "fit_constrained"),
        (None, {"loc": "x", "margins": "frechet"}, "has no 'loc'"),
        (None, {"process": "gauss"}, "'smith'"),
        (None, {"cov_struct": "matern"}, "power variogram"),
        (None, {"max_dist": 0.01}, "No two sites"),
    ],
)
def test_bad_input_is_named(change, options, message):
    data = sample()[:2]
    with pytest.raises(ValueError, match=message):
        build(*(change(*data) if change else data), **options)


def test_bad_questions_are_named(fit):
    for ask, message in [
        (lambda: fit.return_level(0.01), "period must be"),
        (lambda: fit.return_level(10, "nowhere"), "'nowhere'"),
        (lambda: fit.return_level(10, {"x": [1.0]}), "sites lacks.*'y'"),
        (lambda: fit.margins({"x": [0, 0], "y": [-1e6, 1e6]}), "scale is not positive"),
        (lambda: fit.joint_exceedance(["s0", "s1"]), "either levels or period"),
        (lambda: fit.joint_exceedance(["s0", "s1"], [1, 2, 3]), "one for each site"),
        (lambda: fit.extremal_coefficient(-1), "distance must be"),
        (lambda: fit.model.hessian([90, 0, 1, 0, 0.5, 30, 1]), "no density"),
    ]:
        with pytest.raises(ValueError, match=message):
            ask()


def test_doubtful_data_warn():
    data, sites, _ = sample()
    with pytest.warns(cl.DataWarning, match="margins='gev'"):
        build(data, sites, margins="frechet")
    with pytest.warns(cl.DataWarning, match="far below.*-70 at site s2"):
        build(with_value(data, -70), sites)


@pytest.mark.parametrize("process", ["schlather", "brown_resnick"])
def test_without_dependence_the_margins_keep_their_errors(process):
    noise = np.random.default_rng(0).gumbel(size=(40, 1))
    opposed = np.hstack([noise, -np.log(-np.log1p(-np.exp(-np.exp(-noise))))])
    sites = pd.DataFrame({"x": [0, 1], "y": [0, 0]})
    model = build(opposed, sites, process=process, cov_struct="exponential")
    with pytest.warns(cl.BoundaryWarning) as seen:
        fit = model.fit()
    assert any("as independent as" in str(each.message) for each in seen)
    assert np.isnan(fit.bse["range"])
    assert (fit.return_level(10)["se"] > 0).all()


def test_a_constraint_may_move_an_end_point_into_the_data(fit):
    bounded = fit.model.fit_constrained({"shape.Intercept": -0.4})
    loc, scale, shape = bounded.margins().to_numpy().T
    assert bounded.converged
    assert (fit.model.endog < loc - scale / shape).all()


@pytest.mark.parametrize("code", [0, -1, 99.9, 12.5, 5000])
def test_codes_beyond_a_wide_gap_are_named(code):
    data, sites, _ = sample()
    data = (data + 110).round()
    data.iloc[[3] if code in (0, -1, 99.9) else [3, 9, 20], 2] = code
    with pytest.raises(ValueError, match=f"code: '{code} at site s2"):
        build(data, sites)


def test_a_lone_high_code_is_only_doubted():
    data, sites, _ = sample()
    with pytest.warns(cl.DataWarning, match="99.9 at site s2"):
        build(with_value(data / 10, 99.9), sites)


@pytest.mark.parametrize("shape", [-0.3, 0.0, 0.6])
def test_ordinary_maxima_hold_no_code(shape):
    rng = np.random.default_rng(0)
    for loc, scale in [(0, 1), (2, 1), (1, 0.3), (5, 3), (20, 10)] * 20:
        values = stats.genextreme.rvs(
            -shape, loc, scale, (20, 6), random_state=rng
        ).round()
        assert not isolated_codes(values).any()
    ranks = rng.random((20, 6)).argsort(0) + 1
    assert not isolated_codes(-1 / np.log(ranks / 21)).any()


def test_sites_match_by_the_one_column_of_their_labels():
    polars = pytest.importorskip("polars")
    data, sites, truth = sample()
    columns = sites[::-1].reset_index(names="name").to_dict("list")
    expected = build(data, sites, **SURFACES).loglike(truth)
    for table in (polars.DataFrame(columns), pd.DataFrame(columns)):
        assert build(data, table, **SURFACES).loglike(truth) == pytest.approx(expected)
    with pytest.raises(ValueError, match="Exactly one column"):
        build(data, polars.DataFrame(columns | {"next": list(sites.index)}))


@pytest.mark.parametrize(("df", "words"), [(2.5, "barely"), (40, "grow together")])
def test_an_endless_range_means_brown_resnick_only_with_a_large_df(df, words):
    data, sites, _ = sample("extremal_t", frechet=True)
    objective = build(data, sites, process="extremal_t", margins="frechet")._objective
    (alert,) = objective.alerts(np.array([objective.domains[0].upper, 0.3, df]))
    assert words in alert


def test_a_profile_limit_on_a_search_bound_is_open():
    data, sites, _ = sample(n=5, years=12, frechet=True)
    res = build(data, sites, margins="frechet").fit()
    limits = res.conf_int(1e-6, "profile", params=["range", "smoothness"]).to_numpy()
    assert limits[:, 0].tolist() == [0, 0]
    assert limits[:, 1].tolist() == [np.inf, pytest.approx(2)]
