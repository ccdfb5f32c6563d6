"""GraphicalModel against plain loops, exact laws, the peer's fit and simulation."""

import io
import itertools
import pickle

import matplotlib
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse, special, stats
from statsmodels.tools.numdiff import approx_fprime
from statsmodels.tools.sm_exceptions import ConvergenceWarning

import compositelik as cl

FAMILIES = ["ising", "gaussian", "poisson"]
CHAIN = [("a", "b"), ("b", "c"), ("c", "d")]
STRENGTH = {"ising": 1.0, "gaussian": 0.4, "poisson": -0.25}
each_family = pytest.mark.parametrize("family", FAMILIES)


def chain(family, n=300, q=4, seed=0, gaps=0.0):
    rng = np.random.default_rng(seed)
    matrix = STRENGTH[family] * (np.eye(q, k=1) + np.eye(q, k=-1))
    y = np.zeros((n, q))
    for j in list(range(q)) * 30:
        eta = y @ matrix[j]
        if family == "ising":
            y[:, j] = rng.random(n) < special.expit(eta - 1)
        else:
            y[:, j] = (
                rng.poisson(np.exp(1 + eta))
                if family == "poisson"
                else rng.normal(1 + eta)
            )
    y[rng.random(y.shape) < gaps] = np.nan
    return pd.DataFrame(y, columns=list("abcd") if q == 4 else None)


def unpack(model, params):
    """Node terms, precisions, interactions and adjacency, read from the names."""
    nodes, values = model.node_names, dict(zip(model.param_names, params, strict=True))
    matrix = np.array(
        [[values.get(f"edge({a},{b})", np.nan) for b in nodes] for a in nodes]
    )
    matrix = np.fmax(matrix, matrix.T)
    terms = np.array(
        [values.get(f"node({a})", values.get(f"mean({a})")) for a in nodes]
    )
    precision = np.array([values.get(f"precision({a})", 1.0) for a in nodes])
    return terms, precision, np.nan_to_num(matrix), ~np.isnan(matrix)


def plain_loop(model, family, params, weights):
    terms, precision, matrix, linked = unpack(model, params)
    total = np.zeros(len(model.endog))
    for j, near in enumerate(linked):
        own, others = model.endog[:, j], model.endog[:, near]
        eta = terms[j] + others @ matrix[j, near]
        if family == "gaussian":
            mean = terms[j] + (others - terms[near]) @ matrix[j, near] / precision[j]
            logs = stats.norm.logpdf(own, mean, precision[j] ** -0.5)
        elif family == "ising":
            logs = stats.bernoulli.logpmf(own, special.expit(eta))
        else:
            logs = stats.poisson.logpmf(own, np.exp(eta))
        total += weights[j] * np.nan_to_num(logs)
    return total


def plain_full(model, family, params):
    terms, precision, matrix, _ = unpack(model, params)
    states = np.array(list(itertools.product([0, 1], repeat=4)))
    chances = special.softmax(states @ terms + (states @ matrix * states).sum(1) / 2)
    cov, seen, total = (
        np.linalg.pinv(np.diag(precision) - matrix),
        ~np.isnan(model.endog),
        0,
    )
    for o in np.unique(seen[seen.any(1)], axis=0):
        rows = model.endog[(seen == o).all(1)][:, o]
        if family == "gaussian":
            total += (
                stats.multivariate_normal(terms[o], cov[o][:, o]).logpdf(rows).sum()
            )
        else:
            total += np.log((rows[:, None] == states[:, o]).all(2) @ chances).sum()
    return total


@each_family
@pytest.mark.parametrize("edges", [None, CHAIN])
def test_value_and_derivatives_match_a_plain_loop(family, edges):
    weights, data = [1, 2, 0.5, 1], chain(family, 120, gaps=0.1 * (family == "poisson"))
    model = cl.GraphicalModel(data, family=family, edges=edges, weights=weights)
    x = model.fit().params.to_numpy() * 0.9
    assert_allclose(model.loglikeobs(x), plain_loop(model, family, x, weights))
    assert_allclose(model.loglike(x), model.loglikeobs(x).sum())
    numerical = approx_fprime(x, model.loglikeobs, centered=True)
    assert_allclose(model.score_obs(x), numerical, atol=1e-6)
    numerical = approx_fprime(x, model.score, centered=True)
    assert_allclose(model.hessian(x), numerical, atol=1e-4)


def test_matches_the_peer(peer_case):
    case, data = peer_case("ising_bfi")
    results = cl.GraphicalModel(data).fit(
        cov_type="cluster", cov_kwds={"use_correction": False}
    )
    check = case["independent_check"]
    names = [n[5:-1].replace(",", "--") for n in results.params.index]
    errors = pd.Series(check["se_observed_hessian_sandwich"])[names].to_numpy()
    gaps = (results.params.to_numpy() - pd.Series(case["params"])[names]) / errors
    assert results.llf >= case["loglik"]
    assert np.abs(gaps).max() < 1e-3
    assert_allclose(results.bse, errors, rtol=1e-3)
    assert_allclose(results.effective_params, check["penalty_observed_hessian"], 1e-4)


@each_family
def test_a_deletion_is_one_step_without_the_row(family):
    model = cl.GraphicalModel(chain(family, 40), family=family, edges=CHAIN)
    objective, x = model._objective, model.fit()._x
    total = objective.terms(x).totals()[1]
    (found,) = objective.deletions(x, None).scores()
    for row, counts in zip(found, np.eye(40, dtype=int), strict=True):
        score, own = objective.repeated(counts).terms(x).totals()
        step = total @ np.linalg.solve(total - own, score)
        if family == "gaussian":
            step[:4] = score[:4] * 40 / 39
            growth = 1 + np.repeat([0, 3, -2], [4, 4, 3]) / 40
            step = total @ (growth * np.linalg.solve(total, step))
        assert_allclose(row, step, 1e-5, 1e-6)


@pytest.mark.parametrize("family", ["ising", "gaussian"])
def test_the_mle_maximises_the_likelihood_of_all_observed_cells(family):
    model = cl.GraphicalModel(chain(family, gaps=0.1), family=family, edges=CHAIN)
    mle = model.fit().mle
    x = mle.params.to_numpy()

    def score(at):
        return approx_fprime(
            at, lambda p: plain_full(model, family, p), 1e-5, centered=True
        )

    assert_allclose(mle.llf, plain_full(model, family, x))
    assert_allclose(score(x), 0, atol=1e-4)
    full = model._objective.full()
    at = model._working(x * 0.95)
    found = full.derivatives(at)
    assert_allclose(full.contributions(at).sum(), found.value)
    assert_allclose(full.score(at), found.score, atol=1e-9)
    assert_allclose(
        found.hessian, approx_fprime(at, full.score, centered=True), atol=1e-4
    )


@pytest.mark.parametrize("family", ["ising", "gaussian"])
def test_exact_moments_match_those_of_many_rows(family):
    data = chain(family, 40_000, gaps=0.1)
    model = cl.GraphicalModel(data, family=family, edges=CHAIN, weights=[1, 3, 1, 2])
    results = model.fit()
    assert_allclose(model.fit(cov_type="model").bse, results.bse, rtol=0.03)
    table = results.compare_mle()
    assert_allclose(table["efficiency"], (table.mle_se / table.mcle_se) ** 2, rtol=0.06)
    truth = results.edges["coef"] - STRENGTH[family]
    assert (truth.abs() < 3.5 * results.edges["se"]).all()


def test_a_complete_gaussian_graph_is_the_inverse_covariance():
    data = chain("gaussian")
    results = cl.GraphicalModel(data, family=sm.families.Gaussian()).fit()
    assert_allclose(results.precision, np.linalg.inv(data.cov(ddof=0)))
    assert_allclose(results.compare_mle()["efficiency"], 1)
    assert_allclose(results.bse[:4], data.sem(), rtol=0.005)
    left = [
        sm.OLS(data[n], sm.add_constant(data[["c", "d"]])).fit().resid for n in "ab"
    ]
    assert_allclose(results.edges["partial_corr"].iloc[0], np.corrcoef(left)[0, 1])


@given(st.lists(st.integers(-8, 8), min_size=4, max_size=4), st.integers(0, 8))
def test_gaussian_units_and_offsets_change_only_the_units(powers, shift):
    data, scale = chain("gaussian", 80), 10.0 ** np.array(powers)
    plain, moved = (
        cl.GraphicalModel(each, family="gaussian", edges=[*CHAIN, ("a", "d")])
        for each in (data, (data + 10.0**shift) * scale)
    )
    for column in ("partial_corr", "pvalue"):
        assert_allclose(moved.fit().edges[column], plain.fit().edges[column], atol=1e-6)
    one, other = (m.fit_regularized(0.1).edges["partial_corr"] for m in (plain, moved))
    assert_allclose(one, other, atol=1e-6)


def test_nearly_collinear_gaussian_nodes_converge():
    noise = np.random.default_rng(0).normal(size=(300, 5))
    y = noise[:, :1] + 1e-3 * noise[:, 1:]
    model = cl.GraphicalModel(y, family="gaussian", edges=[(0, 1), (1, 2), (2, 3)])
    results = model.fit()
    assert results.converged
    assert results.mle.llf > model._objective.full().value(results._x)
    assert len(model.fit_regularized().edges) >= 3


def test_every_form_of_the_input_gives_one_result():
    data = chain("ising")
    expected = cl.GraphicalModel(data, edges=CHAIN).fit()
    linked = expected.interactions != 0
    for endog, edges in [
        (data.astype(bool), [(1, 0), (1, 2), (2, 3)]),
        (data.astype("Int8").sample(frac=1, random_state=0), linked.iloc[::-1]),
        (data.to_numpy(np.float32), sparse.csr_array(linked.to_numpy())),
        (data.to_dict("list"), expected.edges),
        (data, zip("abc", "bcd", strict=True)),
        (data.set_axis([9, 2, 1, 0], axis=1), [(9, 2), (2, 1), (1, 0)]),
    ]:
        found = cl.GraphicalModel(
            endog, family=sm.families.Binomial(), edges=edges
        ).fit()
        assert_allclose(found.params, expected.params)
        assert_allclose(found.bse, expected.bse)
    for edges in ([("a", "b")], [(0, 1)], [[0, 1], [1, 0]], None):
        assert cl.GraphicalModel(data[["a", "b"]], edges=edges).nparams == 3
    square = cl.GraphicalModel(data[list("abc")]).fit_regularized(0).edges
    assert cl.GraphicalModel(data[list("abc")], edges=square).nparams == 6
    empty = cl.GraphicalModel(data, edges=[]).fit()
    assert_allclose(empty.params, special.logit(data.mean()))
    assert empty.edges.empty


@each_family
def test_engine_features(family):
    data = chain(family)
    model = cl.GraphicalModel(data, family=family, edges=[*CHAIN, ("a", "d")])
    results = model.fit()
    small = cl.GraphicalModel(data[list("dcba")], family=family, edges=CHAIN).fit()
    held = model.fit_constrained("edge(a,d) = 0")
    assert_allclose(held.llf, small.llf)
    test = results.lr_test("edge(a,d) = 0")
    assert_allclose(results.compare_lr_test(small).pvalue, test.pvalue, rtol=1e-5)
    for other in (test, results.score_test("edge(a,d)")):
        assert abs(other.pvalue - results.pvalues["edge(a,d)"]) < 0.03
    assert cl.compare(results, small)["bic"].idxmin() == "model 2"
    profile = results.conf_int(method="profile", params="edge(a,b)")
    assert_allclose(profile.iloc[0], results.conf_int().loc["edge(a,b)"], atol=0.02)
    for name, count in (("bootstrap", 100), ("simulation", 200)):
        other = small.model.fit(cov_type=name, cov_kwds={"repetitions": count})
        assert_allclose(other.bse, small.bse, rtol=0.3)
    for name in ("hac", "innovation"):
        with pytest.raises(cl.UnavailableError, match="time series"):
            model.fit(cov_type=name)
    grouped = model.fit(cov_type="cluster", cov_kwds={"groups": np.arange(300) // 2})
    assert_allclose(grouped.bse, results.bse, rtol=0.25)
    assert abs(np.std(results.standardized_resid.to_numpy()) - 1) < 0.05
    assert_allclose(results.predict(data.iloc[:3, ::-1]), results.fittedvalues[:3])
    study = cl.simulation_study(
        small.model, small.params, 30, rng=0, mle=family != "poisson"
    )
    assert (study["bias"].abs() < small.bse).all()
    text, loaded = str(results.summary()), pickle.loads(pickle.dumps(results))
    assert_allclose(loaded.lr_test("edge(a,d)").pvalue, test.pvalue)
    loaded.remove_data()
    loaded = pickle.loads(pickle.dumps(loaded))
    assert str(loaded.summary()) == text
    assert loaded.edges.equals(results.edges)
    assert_allclose(loaded.predict(data), results.predict())
    for call in (loaded.predict, results.get_prediction, model.from_formula):
        with pytest.raises(cl.UnavailableError):
            call()


def test_gibbs_draws_of_many_binary_nodes_have_the_model_s_edges():
    model = cl.GraphicalModel(
        chain("ising", 3000, 18), edges=[(j, j + 1) for j in range(17)]
    )
    truth = np.repeat([0.5, -1.0], [18, 17])
    draws = model.simulate(truth, 2, rng=0)
    refit = cl.GraphicalModel(
        draws[..., 1], edges=[(j, j + 1) for j in range(17)]
    ).fit()
    assert (np.abs(refit.params - truth) < 4 * refit.bse).all()
    for call in (refit.compare_mle, lambda: model.fit(cov_type="model")):
        with pytest.raises(cl.UnavailableError, match="at most 16 binary"):
            call()


def test_estimates_with_no_joint_distribution_say_so():
    rng = np.random.default_rng(0)
    counts = rng.poisson(rng.gamma(3, size=(300, 1)), (300, 3))
    with pytest.warns(cl.BoundaryWarning, match="no joint distribution"):
        results = cl.GraphicalModel(counts, family="poisson").fit()
    assert np.isfinite(results.bse).all()
    with pytest.raises(cl.UnavailableError, match="positive edge"):
        results.model.simulate(results.params)
    by_chance = cl.GraphicalModel(rng.poisson(3, (300, 5)), family="poisson").fit()
    assert "positive edge" in by_chance.summary().as_html()
    model = cl.GraphicalModel(chain("gaussian"), family="gaussian", edges=CHAIN)
    with pytest.warns(cl.BoundaryWarning, match="not positive definite"):
        model.fit_constrained("precision(a) = 1, precision(b) = 1, edge(a,b) = 1.2")


@each_family
@pytest.mark.parametrize("n", [15, 200])
def test_the_penalised_estimate_meets_its_optimality_conditions(family, n):
    data, alpha = chain(family, n, 12), 0.15
    model = cl.GraphicalModel(data, family=family)
    params = model.fit_regularized(alpha).params.to_numpy()
    score, spread = model.score(params) / n, data.std(ddof=0).to_numpy()
    edges = params[-66:]
    pull = score[-66:] / np.outer(spread, spread)[np.triu_indices(12, 1)]
    assert 0 < np.count_nonzero(edges) < 66
    assert_allclose(score[:-66], 0, atol=1e-7)
    assert_allclose(pull[edges != 0], alpha * np.sign(edges[edges != 0]), atol=1e-7)
    assert (np.abs(pull[edges == 0]) <= alpha + 1e-7).all()


@each_family
def test_the_path_recovers_a_chain_of_50_nodes(family):
    results = cl.GraphicalModel(
        chain(family, 1000, 50), family=family
    ).fit_regularized()
    true = {f"edge({j},{j + 1})" for j in range(49)}
    found = set(results.edges.index)
    assert len(true - found) <= 1
    assert len(found - true) <= 3
    refit, row = results.refit(), results.path.set_index("alpha").loc[results.alpha]
    assert row["bic"] == results.path["bic"].min()
    assert_allclose(refit.llf, row["llf"])
    assert "selected from the same data" in refit.summary().as_html()
    assert_allclose(results.path_params.loc[results.alpha], results.params)


def test_penalised_results():
    model = cl.GraphicalModel(chain("ising"))
    plain = model.fit(cov_type="cluster", cov_kwds={"use_correction": False})
    assert_allclose(model.fit_regularized(0).params, plain.params, atol=1e-7)
    assert_allclose(model.fit_regularized(0, gamma=0).path["bic"], plain.bic, 1e-6)
    assert model.fit_regularized(10).edges.empty
    results, file = model.fit_regularized([0.01, 0.2, 10]), io.BytesIO()
    results.save(file)
    file.seek(0)
    assert cl.load(file).refit().edges.index.tolist() == results.edges.index.tolist()
    assert "edge(a,b)" in str(results.summary())
    with pytest.raises(cl.UnavailableError, match="no valid standard errors"):
        results.bse  # noqa: B018
    with pytest.warns(ConvergenceWarning, match="Raise maxiter"):
        assert not model.fit_regularized(0.01, maxiter=1).converged
    for options in ({"alpha": -1}, {"alpha": "cv"}, {"gamma": -1}):
        with pytest.raises(ValueError, match="at least 0"):
            model.fit_regularized(**options)


def test_plots_keep_labels_as_text():
    matplotlib.use("Agg")
    from matplotlib import pyplot

    data = chain("gaussian").rename(columns={"a": r"$\nothing$"})
    model = cl.GraphicalModel(data, family="gaussian")
    results, sparse_fit = model.fit(), model.fit_regularized()
    drawn = [
        results.plot_network(0.001),
        results.plot_network(None),
        sparse_fit.plot_network(),
    ]
    assert [len(figure.axes[0].lines) for figure in drawn] == [3, 6, 3]
    for figure in (*drawn, sparse_fit.plot_path(), results.plot_diagnostics()):
        figure.canvas.draw()
        pyplot.close(figure)


BINARY = chain("ising")
DIAGONAL = np.tile(np.eye(4, dtype=bool), (75, 1))


@pytest.mark.parametrize(
    ("endog", "options", "message"),
    [
        (2 * BINARY - 1, {}, "Give family"),
        (2 * BINARY - 1, {"family": "ising"}, "hold -1.0. Recode"),
        (BINARY + 1, {"family": "ising"}, "hold 2.0. Recode"),
        (BINARY - 1, {"family": "poisson"}, "not negative"),
        (BINARY / 2, {"family": "poisson"}, "hold 0.5"),
        (BINARY, {"family": "potts"}, "'potts'; use"),
        (BINARY, {"family": sm.families.Gamma()}, "Gamma"),
        (BINARY.assign(c=1), {}, "'c' is constant"),
        (BINARY.assign(c=np.nan), {}, "never observed"),
        (BINARY["a"], {}, "two or more"),
        (BINARY, {"edges": [("a", "z")]}, "names 'z'"),
        (BINARY, {"edges": [("a", "b"), ("b", "a")]}, "more than once"),
        (BINARY, {"edges": [("a", "a")]}, "to itself"),
        (BINARY, {"edges": ("a", "b")}, "list of pairs"),
        (BINARY, {"edges": np.tri(4)}, "symmetric"),
        (BINARY, {"weights": np.ones(300)}, "never rows"),
        (BINARY, {"weights": {"a": 0}}, "positive"),
        (BINARY, {"weights": "optimal"}, "one weight for each node"),
        (BINARY.mask(DIAGONAL), {"family": "poisson"}, "fewer edges"),
        (BINARY.assign(d=BINARY.a), {"family": "gaussian"}, "'a', 'd' are collinear"),
    ],
)
def test_bad_input_is_named(endog, options, message):
    with pytest.raises(ValueError, match=message):
        cl.GraphicalModel(endog, **options).fit()


@pytest.mark.parametrize(
    ("endog", "family", "message"),
    [
        (BINARY.assign(d=BINARY.d * (1 - BINARY.a)), "ising", r"\('a', 'd'\) have an"),
        (BINARY.assign(d=BINARY.d * (1 - BINARY.a)), "poisson", "never both positive"),
        (BINARY.assign(d=BINARY.iloc[:, :3].sum(axis=1) > 1), "ising", "separation"),
        (chain("gaussian", 20, 30), "gaussian", "too few rows"),
    ],
)
def test_data_with_no_maximum_can_still_be_penalised(endog, family, message):
    model = cl.GraphicalModel(endog, family=family)
    with pytest.raises(ValueError, match=f"{message}.*fit_regularized"):
        model.fit()
    results = model.fit_regularized()
    assert results.converged
    assert np.isfinite(results.params).all()


@pytest.mark.parametrize("family", ["ising", "poisson"])
def test_the_path_on_distinct_rows_is_that_of_all_rows(family):
    data = chain(family, gaps=0.03)
    model = cl.GraphicalModel(data, family=family)
    last = model.fit_regularized(0).path.iloc[-1]
    objective, res = model._objective, model.fit()
    assert objective.collapsed()[0].y.shape[1] < objective.n_units
    scores = model.score_obs(res.params)
    trace = np.trace(np.linalg.solve(-model.hessian(res.params), scores.T @ scores))
    assert_allclose([last["llf"], last["effective_params"]], [res.llf, trace], 1e-5)


def test_refit_keeps_the_penalised_value_of_an_edge_with_an_empty_cell():
    data = chain("ising")
    data["d"] *= 1 - data["c"]
    chosen = cl.GraphicalModel(data).fit_regularized()
    with pytest.warns(cl.BoundaryWarning, match=r"empty cell leaves 'edge\(c,d\)'"):
        res = chosen.refit()
    assert res.params["edge(c,d)"] == pytest.approx(chosen.params["edge(c,d)"])
    assert res.bse["edge(a,b)"] > 0
