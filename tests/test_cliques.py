"""Large groups by matrix products, against the same pairs taken one by one."""

import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

import compositelik as cl

LINKS = sm.families.links
FAMILIES = {
    "poisson": sm.families.Poisson(),
    "logit": sm.families.Binomial(),
    "probit": sm.families.Binomial(LINKS.Probit()),
    "cloglog": sm.families.Binomial(LINKS.CLogLog()),
}
SIZES = [1, 2, 5, 9, 17, 30, 45, 46]


def build(name, level=0.0, trials=1, crossed=False, **options):
    rng, family = np.random.default_rng(0), FAMILIES[name]
    group = np.repeat(np.arange(len(SIZES)), SIZES)
    other = np.concatenate([np.arange(size) % 40 for size in SIZES])
    x = rng.normal(size=len(group))
    mean = family.link.inverse(level + 0.4 * x + 0.7 * rng.normal(size=8)[group])
    y = rng.poisson(mean) if name == "poisson" else rng.binomial(trials, mean)
    endog = y if name == "poisson" else np.column_stack([y, trials - y])
    groups = [group, other] if crossed else group
    exog = sm.add_constant(x)
    return cl.PairwiseGLMM(endog, exog, family=family, groups=groups, **options)


def assert_routes_agree(params, **design):
    fast, plain = build(**design), build(**design)
    assert fast._objective._cliques
    plain._objective._cliques = []
    assert_allclose(fast.loglikeobs(params), plain.loglikeobs(params), 1e-9, 1e-9)
    assert_allclose(fast.loglike(params), plain.loglike(params), rtol=1e-9)
    for method in ("score_obs", "hessian"):
        found, expected = (getattr(m, method)(params) for m in (fast, plain))
        assert_allclose(found, expected, 1e-6, 1e-8 * np.abs(expected).max())


@pytest.mark.parametrize("name", FAMILIES)
@given(
    level=st.floats(-2, 1),
    trials=st.sampled_from([1, 40]),
    sigma2=st.sampled_from([0, 1e-4, 0.5, 9]),
    share=st.sampled_from([None, None, 0, 0.4, 0.97, 1]),
)
def test_both_routes_give_the_same_derivatives(name, level, trials, sigma2, share):
    params = [level, 0.4, sigma2] + [share] * (share is not None)
    design = {"level": level, "trials": trials, "crossed": share is not None}
    assert_routes_agree(params, name=name, **design)


def test_counts_too_large_for_shared_nodes_are_taken_one_by_one():
    assert_routes_agree([9, 0.4, 2], name="poisson", level=9)


def test_given_pairs_keep_their_weights_and_repeats():
    rng, members = np.random.default_rng(0), np.arange(sum(SIZES) - 46, sum(SIZES))
    pairs = np.array([rng.choice(members, 2, replace=False) for _ in range(2500)])
    options = {"pairs": pairs, "weights": rng.uniform(size=2500)}
    assert_routes_agree([0, 0.4, 0.5], name="poisson", **options)


def test_the_value_is_a_sum_of_integrals():
    model, (z, step) = (
        build("poisson", weights="equal"),
        np.linspace(-9, 9, 901, retstep=True),
    )
    means = np.exp(model.exog @ [0.1, 0.4] + 0.8 * z[:, None])
    given_effect = np.split(
        stats.poisson.pmf(model.endog, means), np.cumsum(SIZES)[:-1], 1
    )
    mass = step * stats.norm.pdf(z)
    expected = np.log(mass @ given_effect[0]).sum() + sum(
        np.log(mass @ (f[:, i] * f[:, j]))
        for f in given_effect
        for i, j in zip(*np.triu_indices(f.shape[1], 1), strict=True)
    )
    assert model._objective._cliques
    assert_allclose(model.loglike([0.1, 0.4, 0.64]), expected, rtol=1e-10)


def test_both_routes_borrow_the_same_simulated_j():
    rng, group = np.random.default_rng(0), np.arange(12 * 52) // 52
    x = rng.normal(size=len(group))
    y = rng.poisson(np.exp(1 + 0.4 * x + 0.5 * rng.normal(size=12)[group]))
    options = {"groups": group, "family": "poisson"}
    fast, plain = (cl.PairwiseGLMM(y, sm.add_constant(x), **options) for _ in range(2))
    plain._objective._cliques = []
    assert_allclose(fast.fit().bse, plain.fit().bse, rtol=1e-3)
