"""AutoModel against GLMs, dense algebra, enumeration and simulation."""

import itertools
import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis.extra.numpy import array_shapes, arrays
from numpy.testing import assert_allclose
from scipy import linalg, sparse, special, stats
from statsmodels.tools.numdiff import approx_fprime

import compositelik as cl
from compositelik.likelihoods import precision
from compositelik.likelihoods.gibbs import GibbsSampler, colour_classes

FAMILIES = ["gaussian", "binomial", "poisson"]
TRUTH = {"gaussian": [1, 0.4, 0.18, 1], "binomial": [-1.2, 0.4, 0.6]}
TRUTH["poisson"] = [1, 0.4, -0.1]
each_family = pytest.mark.parametrize("family", FAMILIES)


def lattice(family, side=16, seed=0):
    rng, w = np.random.default_rng(seed), cl.grid_adjacency((side, side))
    x = sm.add_constant(rng.normal(size=side**2))
    linear, interaction = x @ TRUTH[family][:2], TRUTH[family][2]
    if family == "gaussian":
        root = linalg.cholesky(np.eye(side**2) - interaction * w.toarray())
        return linear + linalg.solve(root, rng.normal(size=side**2)), x, w
    sampler = GibbsSampler(family.replace("binomial", "logit"), interaction * w, linear)
    return sampler.run(np.zeros((side**2, 1)), 50, rng)[:, 0], x, w


def awkward(family, side=12):
    """Two weighted layers, unequal weights and missing responses."""
    y, x, _ = lattice(family, side)
    rng, layers = np.random.default_rng(1), {}
    for name in ("row", "column"):
        w = cl.grid_adjacency((side, side), neighbors=name).toarray()
        w *= rng.uniform(0.3, 0.7, w.shape)
        layers[name] = w + w.T
    y[[0, 17, 18, 40]] = np.nan
    weights = rng.uniform(0.5, 2, len(y))
    model = cl.AutoModel(y, x, adjacency=layers, family=family, weights=weights)
    params = np.insert(np.array(TRUTH[family], float), 2, TRUTH[family][2] / 2)
    return model, params, list(layers.values()), weights


@settings(max_examples=30, deadline=None, derandomize=True)
@given(arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=6)))
def test_grid_neighbours_are_one_step_apart(mask):
    places = np.argwhere(mask)
    down, across = np.abs(places[:, None] - places).transpose(2, 0, 1)
    rules = {"rook": down + across == 1, "queen": np.maximum(down, across) == 1}
    rules |= {"row": (down == 0) & (across == 1), "diagonal": down * across == 1}
    for name, rule in rules.items():
        found = cl.grid_adjacency(mask, neighbors=name)
        assert (found.toarray() == rule).all()
        assert not any(found[c][:, c].nnz for c in colour_classes(found))
        if len(places):
            rows, columns = places[::-1].T + 1e8
            found = cl.grid_adjacency(rows=rows, columns=columns, neighbors=name)
            assert (found.toarray() == rule[::-1, ::-1]).all()


@pytest.mark.parametrize("family", [sm.families.Binomial(), sm.families.Poisson()])
def test_estimates_are_those_of_a_glm_on_the_neighbour_sum(family):
    y, x, w = lattice(type(family).__name__.lower())
    offset = np.linspace(-0.2, 0.2, len(y))
    res = cl.AutoModel(y, x, adjacency=w, family=family, offset=offset).fit()
    glm = sm.GLM(y, np.column_stack([x, w @ y]), family, offset=offset).fit(tol=1e-12)
    assert_allclose(res.params, glm.params, rtol=1e-8)
    assert_allclose(res.llf, glm.llf)
    assert_allclose(res.fittedvalues, glm.fittedvalues)
    assert_allclose(res.standardized_resid, glm.resid_pearson, atol=1e-8)
    assert res.bse[-1] > 1.1 * glm.bse[-1]
    with pytest.raises(ValueError, match="new rows need one too"):
        res.predict(x[:3], neighbor_sums=(w @ y)[:3])
    new = res.get_prediction(x[:3], neighbor_sums=(w @ y)[:3], offset=offset[:3])
    assert_allclose(new.se_mean, res.get_prediction().se_mean[:3])


@each_family
def test_value_is_a_loop_over_sites_with_observed_neighbours(family):
    model, params, layers, weights = awkward(family)
    y, linear = model.endog, model.exog @ params[:2]
    coupling, expected = params[2] * layers[0] + params[3] * layers[1], 0 * weights
    for i, row in enumerate(coupling):
        near = np.flatnonzero(row)
        eta = linear[i] + row[near] @ (y - linear * (family == "gaussian"))[near]
        if family == "gaussian":
            term = stats.norm.logpdf(y[i], eta, np.sqrt(params[-1]))
        elif family == "poisson":
            term = stats.poisson.logpmf(y[i], np.exp(eta))
        else:
            term = stats.bernoulli.logpmf(y[i], special.expit(eta))
        expected[i] = 0 if np.isnan(term) else weights[i] * term
    assert_allclose(model.loglikeobs(params), expected)
    assert_allclose(model.loglike(params), expected.sum())
    for value, slope in [
        (model.loglikeobs, model.score_obs),
        (model.score, model.hessian),
    ]:
        numerical = approx_fprime(params, value, centered=True)
        assert_allclose(slope(params), numerical, rtol=1e-6, atol=1e-6)


def test_auto_normal_moments_and_mle_match_dense_algebra():
    model, params, layers, weights = awkward("gaussian")
    seen, n = ~np.isnan(model.endog), len(weights)
    x, y = model.exog[seen], model.endog[seen]

    def matrix(p):
        return np.eye(n) - p[2] * layers[0] - p[3] * layers[1]

    def cov(p):
        return p[4] * np.linalg.inv(matrix(p))[seen][:, seen]

    def full(p):
        return stats.multivariate_normal.logpdf(y, x @ p[:2], cov(p))

    mle = model.fit().mle
    assert_allclose(mle.llf, full(mle.params), rtol=1e-11)
    assert_allclose(approx_fprime(mle.params, full, centered=True), 0, atol=1e-5)
    hessian = sm.tools.numdiff.approx_hess3(mle.params, full)
    assert_allclose(mle.bse, np.sqrt(np.linalg.inv(-hessian).diagonal()), rtol=1e-4)

    a, found = matrix(params), model.efficiency(params)
    sigma, d = np.linalg.inv(a), np.diag(weights * seen * (sum(layers) @ ~seen == 0))
    forms = [w @ d @ a for w in layers] + [a @ d @ a / 2]
    forms = [(m + m.T) @ sigma for m in forms]
    b = d @ a @ model.exog
    j = [[np.trace(m @ k) / 2 for m in forms] for k in forms]
    assert_allclose(found.variability, linalg.block_diag(b.T @ a @ b, j), atol=1e-8)
    h = [[np.trace(d @ v @ sigma @ w) for v in layers] for w in layers]
    h = linalg.block_diag(b.T @ a @ model.exog, h, d.sum() / 2)
    assert_allclose(found.sensitivity, h, atol=1e-8)
    inverse, steps = np.linalg.inv(cov(params)), 1e-6 * np.eye(5)[2:]
    parts = [inverse @ (cov(params + s) - cov(params - s)) / 2e-6 for s in steps]
    fisher = [[np.trace(m @ k) / 2 for m in parts] for k in parts]
    fisher = linalg.block_diag(x.T @ inverse @ x, fisher)
    assert_allclose(found.fisher, fisher, rtol=1e-6, atol=1e-7)
    draws = model.simulate(params, 20_000, rng=0)[seen]
    assert_allclose(np.cov(draws), cov(params), atol=0.06)
    assert_allclose(draws.mean(1), x @ params[:2], atol=0.04)


def test_exact_j_of_a_complete_lattice():
    y, x, w = lattice("gaussian")
    found = cl.AutoModel(y, x, adjacency=w).efficiency(TRUTH["gaussian"])
    assert_allclose(found.variability.iloc[2, 2], 2 * w.nnz)


def test_definiteness_beyond_diagonal_dominance():
    w = cl.grid_adjacency((15, 15), neighbors="queen")
    unit = sparse.eye_array(225)
    for value in np.linalg.eigvalsh(w.toarray())[[0, -1]]:
        assert precision.is_definite(unit - 0.9999 * w / value)
        assert not precision.is_definite(unit - 1.0001 * w / value)


def test_gibbs_draws_match_enumeration():
    rng = np.random.default_rng(0)
    w, linear = np.triu(rng.normal(size=(6, 6)), 1), rng.normal(size=6)
    states = np.array(list(itertools.product([0, 1], repeat=6)))
    p = special.softmax(states @ linear + ((states @ w) * states).sum(1))
    y = GibbsSampler("logit", w + w.T, linear).run(np.zeros((6, 40_000)), 25, rng)
    assert_allclose(y @ y.T / 40_000, states.T * p @ states, atol=0.01)


@each_family
def test_default_j_is_unbiased_for_the_variance_of_the_score(family):
    model, params, *_ = awkward(family, side=24)
    objective, x = model._objective, model._working(params)
    draws = objective.draw(x, 3000, np.random.default_rng(0)).T
    samples = [objective.with_responses(y) for y in draws]
    scores = np.array([each.score(x) for each in samples])
    mean = np.mean([each.window_variability(x, None)[0] for each in samples[:60]], 0)
    assert_allclose(linalg.eigvalsh(mean, scores.T @ scores / 3000), 1, atol=0.13)


@each_family
def test_every_form_of_the_data_gives_one_fit(family):
    y, x, w = lattice(family)
    frame, keep = pd.DataFrame({"y": y, "x": x[:, 1]}), np.arange(len(y)) % 37 > 0
    gaps = np.where(keep, y, np.nan)
    res = cl.AutoModel(gaps, x, adjacency=w, family=family).fit()
    assert "7 sites of the lattice are unobserved" in " ".join(
        str(res.summary()).split()
    )
    order, options = np.random.default_rng(0).permutation(len(y)), {"family": family}
    formula = cl.AutoModel.from_formula
    for model in [
        cl.AutoModel(gaps[order], x[order], adjacency=w[order][:, order], **options),
        cl.AutoModel(gaps, x, adjacency=[w.toarray()], missing="drop", **options),
        cl.AutoModel(gaps, x, adjacency=w, weights=np.full(len(y), 7), **options),
        formula("y ~ x", frame, subset=keep, adjacency=w, **options),
        formula("y ~ x", frame, subset=order[keep[order]], adjacency=w, **options),
        formula("y ~ x", frame.assign(x=frame.x.where(keep)), adjacency=w, **options),
    ]:
        other = model.fit()
        assert_allclose(other.params, res.params, rtol=1e-7)
        assert_allclose(other.bse, res.bse, rtol=1e-7)
        assert_allclose(model.fit(cov_type="simulation").bse, res.bse, rtol=0.3)
    scaled = cl.AutoModel(gaps, x * [1, 1e6], adjacency=w * 1e-4, **options).fit()
    assert_allclose(scaled.bse[:3] * [1, 1e6, 1e-4], res.bse[:3], rtol=1e-7)


@each_family
def test_engine_features(family):
    y, x, w = lattice(family)
    frame = pd.DataFrame({"y": y, "x": x[:, 1]})

    def fit(formula, adjacency):
        options = {"adjacency": adjacency, "family": family}
        return cl.AutoModel.from_formula(formula, frame, **options).fit()

    res = fit("y ~ x", w)
    both = fit(
        "y ~ x",
        {n: cl.grid_adjacency((16, 16), neighbors=n) for n in ("row", "column")},
    )
    isotropy = both.lr_test("interaction.row = interaction.column")
    assert_allclose(both.compare_lr_test(res).pvalue, isotropy.pvalue, rtol=1e-5)
    smaller = res.compare_lr_test(fit("y ~ 1", w))
    assert_allclose(smaller.statistic, res.lr_test("x").statistic, rtol=1e-5)
    assert cl.compare(res, both)["n_params"].diff().iloc[1] == 1
    gap = res.conf_int(method="profile").to_numpy() - res.conf_int().to_numpy()
    assert (np.abs(gap).max(1) < 0.5 * res.bse).all()
    assert res.score_test({"interaction": 0}).pvalue < 0.05
    wider = res.model.fit(cov_kwds={"bandwidth": 2})
    assert_allclose(wider.bse, res.bse, rtol=0.5)
    assert_allclose(res.predict(frame), res.fittedvalues)
    study = cl.simulation_study(res.model, TRUTH[family], 20, rng=0, mle=False)
    assert (study["coverage"] >= 0.8).all()
    for cov_type in ("cluster", "jackknife", "bootstrap", "innovation"):
        with pytest.raises(cl.UnavailableError):
            res.model.fit(cov_type=cov_type)
    text, loaded = str(res.summary()), pickle.loads(pickle.dumps(res))
    assert ("Comparison with the full" in text) == (family == "gaussian")
    assert_allclose(loaded.model.fit().bse, res.bse)
    new = res.predict(frame[:2], neighbor_sums=1)
    loaded.remove_data()
    assert str(loaded.summary()) == text
    assert_allclose(loaded.predict(x[:2], transform=False, neighbor_sums=1), new)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_a_regressor_for_one_site_gets_no_tight_interval(family):
    y, x, w = lattice(family)
    x = np.column_stack([x, np.arange(len(y)) == np.flatnonzero(y > 1)[50]])
    model = cl.AutoModel(y, x, adjacency=w, family=family)
    assert_allclose(
        model.fit().bse[2], model.fit(cov_type="simulation").bse[2], rtol=0.3
    )


def test_conditional_auto_normal_prediction_fills_a_gap():
    y, x, w = lattice("gaussian")
    y[40] = np.nan
    res = cl.AutoModel(y, x, adjacency=w).fit()

    def mean(p):
        return x[40] @ p[:2] + p[2] * (w @ (y - x @ p[:2]))[40]

    found, expected = res.get_prediction(which="conditional"), res.delta_method(mean)
    assert_allclose(found.predicted_mean[40], expected["estimate"])
    assert_allclose(found.se_mean[40], expected["se"], rtol=1e-6)
    assert np.isnan(found.predicted_mean[41])


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_a_fit_without_a_joint_law_keeps_its_errors(family):
    rng, (row, column) = np.random.default_rng(0), np.indices((20, 20)).reshape(2, -1)
    smooth = np.sin(row / 2) * np.sin(column / 2)
    y = smooth + 0.1 * rng.normal(size=400)
    y = rng.poisson(np.exp(1 + smooth)) if family == "poisson" else y
    model = cl.AutoModel(y, adjacency=cl.grid_adjacency((20, 20)), family=family)
    with pytest.warns(cl.BoundaryWarning, match="no joint distribution"):
        res = model.fit()
    assert (res.bse > 0).all() and res.lr_test({"interaction": 0}).pvalue < 1e-3
    assert "no joint distribution" in " ".join(str(res.summary()).split())
    with pytest.raises(cl.UnavailableError, match="No joint distribution"):
        model.simulate(res.params)


def test_bad_input_is_named():
    y, x, w = lattice("binomial", 8)
    dense, labels = w.toarray(), np.arange(64)[::-1]
    for message, changes in [
        ("not symmetric", {"adjacency": dense / dense.sum(1, keepdims=True)}),
        ("must be 64 by 64", {"adjacency": w[1:, 1:]}),
        ("own neighbours", {"adjacency": dense + np.eye(64)}),
        ("no neighbours", {"adjacency": 0 * w}),
        ("infinite entries", {"adjacency": np.where(dense, np.inf, 0)}),
        ("no numeric matrix", {"adjacency": "rook"}),
        ("another order", {"adjacency": pd.DataFrame(dense, labels, labels)}),
        ("interaction.1', 'interaction.2", {"adjacency": [w, 2 * w]}),
        ("not 0 or 1", {"endog": 2 * y - 1}),
        ("negative counts", {"endog": y - 1, "family": "poisson"}),
        ("is constant", {"endog": 0 * y}),
        ("separated: 'x1'", {"exog": np.column_stack([x[:, 0], y * (x[:, 1] > 1)])}),
        ("separated", {"endog": np.indices((8, 8)).sum(0).ravel() % 2}),
        ("ravel", {"endog": y.reshape(8, 8), "exog": None}),
        ("too few", {"endog": np.where(labels % 2, y, np.nan)}),
        ("link Probit", {"family": sm.families.Binomial(sm.families.links.Probit())}),
        ("one for each site", {"weights": [1, 2]}),
    ]:
        options = {"endog": pd.Series(y), "exog": x, "adjacency": w}
        with pytest.raises(ValueError, match=message):
            cl.AutoModel(**options | {"family": "binomial"} | changes)
    with pytest.raises(ValueError, match="repeat a cell"):
        cl.grid_adjacency(rows=[0, 0], columns=[1, 1])
    with pytest.raises(ValueError, match="whole cells"):
        cl.grid_adjacency(rows=[0, 0.5], columns=[1, 1])


@pytest.mark.parametrize("distance", [1e-3, 3e-7, 1e-10])
def test_log_determinant_close_to_singularity(distance):
    w = cl.grid_adjacency((7, 9))
    roots = np.add.outer(*(2 * np.cos(np.pi * np.arange(1, n) / n) for n in (8, 10)))
    rho = (1 - distance) / roots.max()
    value, slope, bend = precision.log_determinant(sparse.eye_array(63) - rho * w, [-w])
    ratios = roots / (1 - rho * roots)
    exact = np.log(1 - rho * roots).sum(), -ratios.sum(), -(ratios**2).sum()
    assert_allclose([value, slope[0], bend[0, 0]], exact, rtol=1e-7 + 2e-13 / distance)


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_a_negative_variance_gives_way_to_the_model(family):
    rng, w = np.random.default_rng(0), cl.grid_adjacency((5, 5), neighbors="queen")
    x = sm.add_constant(np.arange(25.0))
    for _ in range(200):
        y = rng.normal(size=25) if family == "gaussian" else rng.integers(2, size=25)
        model = cl.AutoModel(y, x, adjacency=w, family=family)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            res = model.fit()
        if "since the scores" in " ".join(res._notes):
            break
    assert "negative variance" in " ".join(res._notes)
    other = model.fit(cov_type="simulation", cov_kwds={"repetitions": 2000})
    assert_allclose(res.variability.diagonal(), other.variability.diagonal(), rtol=0.3)


def test_a_negative_variance_with_no_joint_law_is_withheld():
    rng, w = np.random.default_rng(0), cl.grid_adjacency((5, 5))
    for _ in range(200):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            res = cl.AutoModel(rng.normal(size=25).cumsum(), adjacency=w).fit()
        if "negative variance" in " ".join(res._alerts):
            break
    assert "negative variance" in " ".join(res._alerts)
    assert np.isnan(res.bse).all()


@pytest.mark.parametrize("response", ["y", "np.minimum(y, 5)"])
def test_only_the_fitted_rows_get_the_fitted_neighbours(response):
    y, x, w = lattice("poisson")
    d = pd.DataFrame({"y": y, "x": x[:, 1], "o": np.linspace(0, 0.1, len(y))})
    d.loc[3, "y"] = np.nan
    options = {"adjacency": w, "family": "poisson", "offset": "o"}
    res = cl.AutoModel.from_formula(f"{response} ~ x", d, **options).fit()
    for same in (d, d[["x"]], d.to_dict("list")):
        assert_allclose(res.predict(same), res.predict())
    shuffled = d.sample(frac=1, random_state=0).reset_index(drop=True)
    for new in (shuffled, d.assign(y=d.y + 1), d.assign(o=0.0), d.assign(x=-d.x)):
        with pytest.raises(ValueError, match="Rows are new unless"):
            res.predict(new)
    assert_allclose(res.predict(d.assign(o=d.o + 1), offset="o"), np.e * res.predict())
    with pytest.raises(ValueError, match="'p' is not a column"):
        res.predict(d, offset="p")


def test_labels_and_rates_get_advice_that_applies():
    with pytest.raises(ValueError, match="rows must hold a whole number"):
        cl.grid_adjacency(rows=["A", "B"], columns=[0, 0])
    y, _, w = lattice("poisson")
    with pytest.raises(ValueError, match="counts with offset="):
        cl.AutoModel(y / 3, adjacency=w, family="poisson")
