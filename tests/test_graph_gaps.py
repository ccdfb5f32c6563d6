"""GraphicalModel with missing cells, against conditionals taken from the joint law."""

import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special, stats
from statsmodels.tools.numdiff import approx_fprime
from statsmodels.tools.sm_exceptions import ConvergenceWarning
from test_graphical import CHAIN, chain, unpack

import compositelik as cl
from compositelik.likelihoods.gap_terms import MOST_HIDDEN

each_family = pytest.mark.parametrize("family", ["ising", "gaussian"])


def from_the_joint_law(model, family, params):
    """Each cell's log-density and mean, given the other observed cells of its row."""
    terms, precision, matrix, _ = unpack(model, params)
    table = model.endog
    states = np.array(list(itertools.product([0, 1], repeat=len(terms))))
    chances = special.softmax(states @ terms + (states @ matrix * states).sum(1) / 2)
    cov = np.linalg.pinv(np.diag(precision) - matrix)
    logs, means = np.zeros(table.shape), np.zeros(table.shape)
    for (i, j), value in np.ndenumerate(table):
        known = ~np.isnan(table[i]) & (np.arange(len(terms)) != j)
        if family == "ising":
            fits = chances * (states[:, known] == table[i, known]).all(1)
            means[i, j] = fits @ states[:, j] / fits.sum()
            logs[i, j] = stats.bernoulli.logpmf(value, means[i, j])
        else:
            slopes = np.linalg.solve(cov[known][:, known], cov[known, j])
            means[i, j] = terms[j] + slopes @ (table[i] - terms)[known]
            spread = np.sqrt(cov[j, j] - slopes @ cov[known, j])
            logs[i, j] = stats.norm.logpdf(value, means[i, j], spread)
    return np.nan_to_num(logs), means


def random_model(family, seed, gaps, density):
    """Six nodes with random edges and weights, and parameters that are no maximum."""
    rng = np.random.default_rng(seed)
    data = chain(family, 24, q=6, seed=seed)
    data.iloc[2:] = data.iloc[2:].mask(rng.random((22, 6)) < gaps)
    data.iloc[:2] = [[0.0], [1.0]] * np.ones(6)
    edges, weights = np.triu(rng.random((6, 6)) < density, 1), rng.uniform(0.5, 2, 6)
    model = cl.GraphicalModel(
        data, family=family, edges=edges | edges.T, weights=weights
    )
    params = rng.uniform(-0.4, 0.4, model.nparams)
    if family == "gaussian":
        params[6:12] += 2.5
    return model, params, weights


random_designs = given(
    seed=st.integers(0, 1000), gaps=st.floats(0.05, 0.6), density=st.floats(0, 1)
)


@each_family
@random_designs
def test_each_cell_is_taken_given_the_observed_ones(family, seed, gaps, density):
    model, params, weights = random_model(family, seed, gaps, density)
    logs, means = from_the_joint_law(model, family, params)
    assert_allclose(model.loglikeobs(params), logs @ weights, atol=1e-12)
    assert_allclose(model.predict(params), means, atol=1e-12)


@each_family
@pytest.mark.parametrize("density", [0.4, 1])
def test_derivatives_match_numerical_ones(family, density):
    model, params, _ = random_model(family, 0, 0.4, density)
    numerical = approx_fprime(params, model.loglikeobs, centered=True)
    assert_allclose(model.score_obs(params), numerical, atol=1e-7)
    assert_allclose(model.score(params), numerical.sum(0), atol=1e-6)
    numerical = approx_fprime(params, model.score, centered=True)
    assert_allclose(model.hessian(params), numerical, atol=1e-5)


def test_exact_moments_are_those_of_a_sum_over_all_rows():
    states = np.array(list(itertools.product([0.0, 1.0], repeat=4)))
    masks = np.array([[0, 0, 0, 0], [1, 0, 0, 0], [0, 1, 1, 0]], dtype=bool)
    table = np.vstack([np.where(mask, np.nan, states) for mask in masks])
    model = cl.GraphicalModel(table, weights=[1, 2, 1, 3])
    params = np.random.default_rng(0).normal(size=10)
    terms, _, matrix, _ = unpack(model, params)
    chances = special.softmax(states @ terms + (states @ matrix * states).sum(1) / 2)
    mass, objective = 16 * np.tile(chances, 3), model._objective
    scores = model.score_obs(params)
    assert_allclose(objective.variability(params), scores.T * mass @ scores)
    slopes = approx_fprime(params, lambda x: mass @ model.score_obs(x), centered=True)
    assert_allclose(objective.sensitivity(params), -slopes, atol=1e-7)


@each_family
def test_no_row_needs_to_be_complete(family):
    data = chain(family, 4000)
    whole = cl.GraphicalModel(data, family=family).fit()
    data = data.mask(np.arange(4000)[:, None] % 4 == np.arange(4))
    results = cl.GraphicalModel(data, family=family).fit()
    assert results.converged
    assert results.n_units == 4000
    assert "left out" not in str(results.summary())
    assert ((results.params - whole.params).abs() < 3 * results.bse).all()
    assert (results.bse < 2 * whole.bse).all()
    assert (np.isnan(results.model.simulate(results.params)) == data.isna()).all(
        axis=None
    )


@each_family
@pytest.mark.parametrize("method", ["newton", "bfgs"])
def test_the_estimate_is_a_maximum_and_iterations_are_counted(family, method):
    model = cl.GraphicalModel(chain(family, gaps=0.3), family=family)
    results = model.fit(method=method)
    assert_allclose(model.score(results.params), 0, atol=1e-6)
    assert_allclose(results.sensitivity, -model.hessian(results.params))
    with pytest.warns(ConvergenceWarning):
        assert model.fit(maxiter=1).mle_retvals["iterations"] == 1


@each_family
def test_graphs_with_different_edges_can_be_compared(family):
    data = chain(family, gaps=0.2)
    large = cl.GraphicalModel(data, family=family).fit()
    small = cl.GraphicalModel(data, family=family, edges=CHAIN).fit()
    test = large.lr_test(["edge(a,c)", "edge(a,d)", "edge(b,d)"])
    assert_allclose(large.compare_lr_test(small).pvalue, test.pvalue, rtol=1e-5)


@each_family
def test_the_penalised_estimate_meets_its_optimality_conditions(family):
    data = chain(family, 400, q=7, gaps=0.25)
    model, alpha = cl.GraphicalModel(data, family=family), 0.08
    results = model.fit_regularized(alpha)
    first, second = np.triu_indices(7, 1)
    spread = data.std(ddof=0).to_numpy()
    cost = model.n_units * alpha * spread[first] * spread[second]
    edges, score = results.params.to_numpy()[-21:], model.score(results.params)
    assert 0 < np.count_nonzero(edges) < 21
    assert_allclose(score[:-21], 0, atol=1e-3)
    kept, pull = edges != 0, score[-21:] / cost
    assert_allclose(pull[kept], np.sign(edges[kept]), atol=1e-4)
    assert (np.abs(pull[~kept]) < 1).all()


@each_family
def test_selection_finds_a_chain_with_few_complete_rows(family):
    data = chain(family, 1500, q=8, gaps=0.3)
    edges = cl.GraphicalModel(data, family=family).fit_regularized().edges
    assert edges.index.tolist() == [f"edge({j},{j + 1})" for j in range(7)]


def test_units_change_only_the_units_of_the_answer():
    data, units = chain("gaussian", gaps=0.2), np.array([1e-8, 1, 1e8, 3])
    plain = cl.GraphicalModel(data, family="gaussian").fit()
    scaled = cl.GraphicalModel(data * units, family="gaussian").fit()
    assert_allclose(scaled.tvalues, plain.tvalues, rtol=1e-6)
    assert_allclose(scaled.predict() / units, plain.predict(), atol=1e-7)


def test_cells_with_too_many_hidden_nodes_are_counted():
    most = MOST_HIDDEN["ising"]
    data = chain("ising", 600, q=most + 3)
    data.iloc[0, :most], data.iloc[1, : most + 1] = np.nan, np.nan
    results = cl.GraphicalModel(data).fit()
    assert results.n_units == 599
    assert "conditionals of 2 observed" in " ".join(str(results.summary()).split())
    assert results.predict().isna().sum(axis=1)[:3].tolist() == [0, 2, 0]


def test_a_count_needs_its_neighbours():
    data = chain("poisson")
    data.iloc[:10, 0] = np.nan
    results = cl.GraphicalModel(data, family="poisson", edges=CHAIN).fit()
    assert results.n_units == 300
    assert "conditionals of 10 observed" in " ".join(str(results.summary()).split())
    assert results.predict().isna().sum().tolist() == [0, 10, 0, 0]
    with pytest.warns(cl.DataWarning, match="Only 200 of 950 observed cells"):
        cl.GraphicalModel(chain("poisson").assign(a=data.b[:50]), family="poisson")


@each_family
def test_nodes_that_are_never_observed_together_are_named(family):
    data = chain(family)
    data.iloc[:150, 0], data.iloc[150:, 3] = np.nan, np.nan
    with pytest.raises(cl.UnavailableError, match=r"'a', 'd'.* observed together"):
        cl.GraphicalModel(data, family=family).fit()
    assert cl.GraphicalModel(data, family=family, edges=CHAIN).fit().converged


@pytest.mark.parametrize("fit", ["fit", "fit_regularized"])
def test_a_repeated_node_is_named_without_complete_rows(fit):
    data = chain("gaussian")
    data = pd.concat([data, (2 * data.a + 1).rename("e")], axis=1)
    data = data.mask(np.arange(300)[:, None] % 5 == np.arange(5))
    with pytest.raises(cl.UnavailableError, match="'a', 'e' are collinear"):
        getattr(cl.GraphicalModel(data, family="gaussian"), fit)()


def test_an_estimate_that_runs_away_is_refused_and_selection_still_works():
    model = cl.GraphicalModel(chain("gaussian", 20, q=7, gaps=0.3), family="gaussian")
    with pytest.raises(cl.UnavailableError, match="grow without bound"):
        model.fit()
    assert model.fit_regularized().converged


def with_outliers():
    """Two large rows in nearly collinear nodes, each with a cell missing."""
    data = chain("gaussian", 60, gaps=0.15)
    data["c"] = data["d"] + 0.2 * data["c"]
    data.iloc[:2] = [[np.nan, 1, 30, 36], [2, np.nan, 25, 20]]
    return cl.GraphicalModel(data, family="gaussian")


def test_a_row_of_high_leverage_is_deleted_exactly():
    results = with_outliers().fit()
    objective, x = results.model._objective, results._x
    total = objective.quick_sensitivity(x)
    (found,) = objective.deletions(x, None).scores()
    growth = 1 + np.repeat([0, 3, -2], [4, 4, 6]) / objective.n_units
    for i in (0, 1):
        counts = np.eye(objective.n_units, dtype=int)[i]
        score, own = objective.repeated(counts).terms(x).derivatives(observed=False)
        step = np.linalg.solve(-objective.derivatives(x).hessian, found[i])
        assert_allclose(step, growth * np.linalg.solve(total - own, score), 1e-6)


def test_selection_converges_with_rows_of_high_leverage():
    assert with_outliers().fit_regularized([0.3, 0.03]).converged


def test_missing_nodes_with_no_distribution_have_no_prediction():
    model = cl.GraphicalModel(chain("gaussian"), family="gaussian")
    params = np.r_[np.zeros(4), np.ones(4), np.full(6, 2.0)]
    with pytest.raises(cl.UnavailableError, match="not positive definite"):
        model.predict(params, np.full((1, 4), np.nan))
    assert model.predict(params, np.empty((0, 4))).shape == (0, 4)
