"""The one-dimensional full likelihood, against plain quadrature and lme4."""

import pickle
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, optimize, sparse, special, stats

from compositelik.densities.conditional import (
    ExchangeableProbit,
    MixedItems,
    RandomIntercept,
)
from compositelik.densities.glm import RESPONSES
from compositelik.inference.optimize import maximize
from compositelik.likelihoods import integrated, quadrature
from compositelik.likelihoods.integrated import IntegratedLikelihood
from compositelik.structures.domains import POSITIVE, REAL, Between, Closed

LOG_MASSES = {
    "logit": lambda u: (special.log_expit(u), special.log_expit(-u)),
    "probit": lambda u: (special.log_ndtr(u), special.log_ndtr(-u)),
    "cloglog": lambda u: (np.log(-np.expm1(-np.exp(u))), -np.exp(u)),
}
SIZES = [1, 2, 5, 1, 30, 3]


class Case:
    """An objective, a point, and the log-densities given z written out plainly."""

    def __init__(self, full, x, sizes, plain):
        self.full, self.x, self.sizes, self.plain = full, np.array(x), sizes, plain

    def by_quad(self):
        ends = np.cumsum([0, *self.sizes])
        with np.errstate(divide="ignore", over="ignore"):
            return [self.one_unit(slice(a, b)) for a, b in pairwise(ends)]

    def one_unit(self, rows):
        def log(z):
            return self.plain(z, rows).sum() - z * z / 2

        grid = np.linspace(-60, 60, 241)
        near = grid[np.argmax([log(z) for z in grid])]
        mode = optimize.fminbound(
            lambda z: -max(log(z), -1e100), near - 0.5, near + 0.5, xtol=1e-10
        )
        top = log(mode)
        points = mode + np.outer([-1, 1], 4.0 ** np.arange(-6, 2)).ravel()
        area = integrate.quad(
            lambda z: np.exp(log(z) - top),
            mode - 9,
            mode + 9,
            points=points,
            epsabs=0,
            epsrel=1e-9,
            limit=400,
        )[0]
        return top + np.log(area / np.sqrt(2 * np.pi))


def log_between(lower, upper):
    low, high = np.minimum(lower, -upper), np.minimum(upper, -lower)
    top = special.log_ndtr(high)
    return top + np.log(-np.expm1(special.log_ndtr(low) - top))


def glmm(name, sizes, sigma2, level=0.3, seed=0, y=None):
    rng = np.random.default_rng(seed)
    n = sum(sizes)
    w, offset = rng.normal(size=n), rng.uniform(-0.3, 0.3, n)
    eta = level + 0.4 * w + offset
    trials = np.ones(n) if name == "poisson" else rng.integers(1, 5, n)
    u = eta + np.sqrt(sigma2) * np.repeat(rng.normal(size=len(sizes)), sizes)
    y = RESPONSES[name].draw(trials, u, rng) if y is None else np.full(n, float(y))

    def plain(z, rows):
        u, k, m = eta[rows] + np.sqrt(sigma2) * z, y[rows], trials[rows]
        if name == "poisson":
            return k * u - np.exp(u) - special.gammaln(k + 1)
        success, failure = LOG_MASSES[name](u)
        return np.log(special.binom(m, k)) + k * success + (m - k) * failure

    design = np.zeros((2, n, 3))
    design[0, :, 0], design[0, :, 1], design[1, :, 2] = 1, w, 1
    full = IntegratedLikelihood(
        RandomIntercept(RESPONSES[name], y, trials),
        design.reshape(-1, 3),
        np.array([offset, np.zeros(n)]),
        sizes,
        [REAL, REAL, Closed(0, np.inf)],
        2,
        np.array([level, 0.0, 0.5]),
    )
    case = Case(full, [level, 0.4, sigma2], sizes, plain)
    case.columns = {"y": y, "trials": trials, "w": w, "offset": offset}
    return case


def ordinal(sizes, rho, seed=0, slope=0.5):
    rng = np.random.default_rng(seed)
    n = sum(sizes)
    w, cuts = rng.normal(size=n), np.array([-np.inf, -0.4, 0.6, np.inf])
    shared = np.repeat(rng.normal(size=len(sizes)), sizes)
    loading, scale = np.sqrt([rho, 1 - rho])
    y = np.searchsorted(cuts, slope * w + loading * shared + scale * rng.normal(size=n))
    limits = np.array([cuts[y - 1], cuts[y]]) - slope * w
    design = np.zeros((3, n, 4))
    design[:2, :, 0], design[2, :, 3] = -w, 1
    design[0, :, 1:3], design[1, :, 1:3] = (y[:, None] == [2, 3], y[:, None] == [1, 2])
    constant = np.vstack([np.where(np.isinf(limits), limits, 0), np.zeros(n)])
    full = IntegratedLikelihood(
        ExchangeableProbit(),
        sparse.coo_array(design.reshape(-1, 4)),
        constant,
        sizes,
        [REAL, REAL, REAL, Closed(0, 1)],
        3,
        np.array([0, -0.5, 0.5, 0.3]),
    )

    def plain(z, rows):
        return log_between(*(limits[:, rows] - loading * z) / scale)

    return Case(full, [slope, -0.4, 0.6, rho], sizes, plain)


def factor(loadings, units=5, seed=0):
    """Binary items, and a continuous last one; some answers are missing."""
    rng = np.random.default_rng(seed)
    loadings, q = np.array(loadings), len(loadings)
    unit, item = np.nonzero((rng.random((units, q)) < 0.85) | (np.arange(q) == 0))
    n, own, continuous = len(unit), loadings[item], item == q - 1
    scale = np.sqrt(1 - own**2)
    latent = own * rng.normal(size=units)[unit] + scale * rng.normal(size=n)
    y, above = 0.2 + 1.5 * latent, (latent > 0.2) & ~continuous
    design, constant = np.zeros((3, n, 2 * q + 1)), np.zeros((3, n))
    design[np.where(above | continuous, 0, 1), np.arange(n), item] = 1
    design[1, continuous, q], design[2, np.arange(n), q + 1 + item] = 1, 1
    constant[1, above], constant[0, ~above & ~continuous] = np.inf, -np.inf
    x = np.r_[np.full(q, 0.2), 2.25, loadings]
    full = IntegratedLikelihood(
        MixedItems(y, continuous),
        design.reshape(3 * n, -1),
        constant,
        np.bincount(unit),
        [REAL] * q + [POSITIVE] + [Between()] * q,
        q,
        x,
    )

    def plain(z, rows):
        t = (own * z - 0.2) / scale
        gaussian = stats.norm.logpdf(y, 0.2 + 1.5 * own * z, 1.5 * scale)
        binary = special.log_ndtr(np.where(above, t, -t))
        return np.where(continuous, gaussian, binary)[rows]

    return Case(full, x, np.bincount(unit), plain)


CASES = {
    **{name: lambda name=name: glmm(name, SIZES, 1.3) for name in RESPONSES},
    **{
        f"{name} zeros": lambda name=name: glmm(name, [1, 8, 5000], 25, y=0)
        for name in RESPONSES
    },
    "large counts": lambda: glmm("poisson", [1, 4, 5000], 0.5, level=8),
    "large variance": lambda: glmm("logit", SIZES, 25),
    "ordinal": lambda: ordinal(SIZES, 0.4),
    "ordinal near one": lambda: ordinal([*SIZES, 5000], 0.99),
    "ordinal plateaus": lambda: ordinal([1, 1, 3, 200, 400, 9], 0.99, slope=0),
    "factor": lambda: factor([0.7, -0.5, 0.0, 0.6]),
    "sharp factor": lambda: factor([0.995, -0.99, 0.3, -0.1]),
}


def differences(function, x, step):
    def central(d):
        return (function(x + d) - function(x - d)) / (2 * d.sum())

    return np.array([(4 * central(d) - central(2 * d)) / 3 for d in np.diag(step)])


@pytest.mark.parametrize("name", CASES)
def test_values_match_plain_quadrature(name):
    case = CASES[name]()
    found = case.full.contributions(case.x)
    np.testing.assert_allclose(found, case.by_quad(), rtol=0, atol=1e-8)
    assert case.full.derivatives(case.x).value == pytest.approx(found.sum(), abs=1e-9)


@pytest.mark.parametrize("name", [name for name in CASES if "zeros" not in name])
def test_derivatives_match_differences(name):
    case = CASES[name]()
    full, x = case.full, case.x
    found = full.derivatives(x)
    size = np.sqrt(np.abs(found.hessian.diagonal()) + 1)
    step = np.minimum(1e-2 / size, 1e-3 if name == "large counts" else 2e-5)
    both = differences(
        lambda x: np.r_[full.derivatives(x).score, full.contributions(x)], x, step
    )
    scores = np.vstack(list(full.scores(x)))
    np.testing.assert_allclose(scores.sum(0), found.score)
    np.testing.assert_allclose(full.sensitivity(x), scores.T @ scores)
    assert np.abs((scores - both[:, len(x) :].T) / size).max() < 1e-5
    assert (
        np.abs((found.hessian - both[:, : len(x)]) / np.outer(size, size)).max() < 1e-5
    )


@pytest.mark.parametrize("level", [-2, 1, 8])
def test_exact_derivatives_at_zero_variance(level):
    sizes = [1, 4, 9, 200]
    case = glmm("poisson", sizes, 0.0, level=level)
    y, w = case.columns["y"], case.columns["w"]
    mean = np.exp(level + 0.4 * w + case.columns["offset"])
    starts = np.cumsum(sizes) - sizes
    s, m = np.add.reduceat(y - mean, starts), np.add.reduceat(mean, starts)
    found = case.full.derivatives(case.x)
    assert found.value == pytest.approx(stats.poisson.logpmf(y, mean).sum(), abs=1e-8)
    # The heat equation gives these from the derivatives in the predictor.
    score = [s.sum(), (y - mean) @ w, (s**2 - m).sum() / 2]
    np.testing.assert_allclose(found.score, score, rtol=1e-6)
    second = (2 * m**2 - 4 * s**2 * m - 4 * s * m - m).sum() / 4
    assert found.hessian[2, 2] == pytest.approx(second, rel=1e-4)
    assert found.hessian[0, 2] == pytest.approx(-(s * m + m / 2).sum(), rel=1e-4)


@pytest.mark.parametrize("rho", [0, 1e-300, 1e-9, 1e-6, 1e-5])
def test_derivatives_are_continuous_at_zero_correlation(rho):
    case = ordinal(SIZES, 0.0)
    up = np.array([0, 0, 0, 1.0])
    here = case.full.derivatives(case.x + rho * up)
    steps = [case.full.derivatives(case.x + (rho + h) * up) for h in (2e-5, 4e-5)]
    slope = (4 * steps[0].value - steps[1].value - 3 * here.value) / 4e-5
    curve = (4 * steps[0].score - steps[1].score - 3 * here.score) / 4e-5
    assert here.score[3] == pytest.approx(slope, rel=1e-5)
    np.testing.assert_allclose(here.hessian[3], curve, rtol=1e-4)


def test_a_fit_stops_on_the_bound_and_leaves_it():
    full = glmm("poisson", [4] * 30, 0.0, y=2).full
    fit = maximize(full)
    assert fit.converged
    assert fit.at_edge == [2]
    full = glmm("poisson", [4] * 30, 1.0).full
    np.testing.assert_allclose(maximize(full, start=np.zeros(3)).x, maximize(full).x)


@pytest.mark.parametrize(
    "x", [[0, 0.5, 0.4, 0.3], [0, 0, 1, 1.0], [0, 0, 1, -1e-9], [np.nan, 0, 1, 0.3]]
)
def test_points_outside_the_domain(x):
    full = ordinal(SIZES, 0.3).full
    assert full.derivatives(np.array(x)) is None
    assert full.value(np.array(x)) == -np.inf


def test_chunks_change_nothing(monkeypatch):
    loadings = np.linspace(-0.8, 0.8, 26)
    case = factor(loadings, 9)
    whole = pickle.loads(pickle.dumps(case.full)).derivatives(case.x)
    monkeypatch.setattr(integrated, "_BLOCK", 50)
    monkeypatch.setattr(quadrature, "_CHUNK", 60)
    for a, b in zip(whole, factor(loadings, 9).full.derivatives(case.x), strict=True):
        np.testing.assert_allclose(a, b, atol=1e-9)
    direction = np.cos(np.arange(len(case.x)))
    change = differences(
        lambda t: case.full.derivatives(case.x + t * direction).score, 0, [1e-4]
    )
    np.testing.assert_allclose(whole.hessian @ direction, change[0], atol=1e-6)


def test_empty_units_add_nothing(monkeypatch):
    monkeypatch.setattr(integrated, "_BLOCK", 3)
    case = glmm("logit", [0, 3, 0, 0, 4, 0], 1.0)
    values = case.full.contributions(case.x)
    np.testing.assert_allclose(values, case.by_quad(), atol=1e-9)
    scores = np.vstack(list(case.full.scores(case.x)))
    slopes = differences(case.full.contributions, case.x, [1e-3] * 3)
    np.testing.assert_allclose(scores, slopes.T, atol=1e-6)


def test_a_design_of_the_wrong_shape_is_refused():
    with pytest.raises(ValueError, match="a row for each argument"):
        IntegratedLikelihood(
            ExchangeableProbit(), np.ones((5, 1)), np.zeros(6), [2], [REAL], 0, [0.1]
        )


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.floats(-6, 6), st.floats(0, 0.995))
def test_one_observation_has_its_marginal_probability(threshold, rho):
    x = np.array([threshold, rho])
    full = IntegratedLikelihood(
        ExchangeableProbit(), np.eye(3, 2, -1), [-np.inf, 0, 0], [1], [REAL] * 2, 1, x
    )
    found = full.derivatives(x)
    assert found.value == pytest.approx(special.log_ndtr(threshold), abs=1e-9)
    assert found.score[1] == pytest.approx(0, abs=1e-6)


# lme4 2.0.6 on each case's columns, with g for the unit and y alone for Poisson:
#   glmer(cbind(y, trials - y) ~ w + offset(offset) + (1 | g), family, nAGQ = 25,
#         control = glmerControl(optimizer = "bobyqa", tolPwrss = 1e-12))
# Coefficients, sigma2, logLik plus the saturated one that it omits, standard errors.
LME4 = {
    "poisson": [0.4962524, 0.3438045, 0.5769749, -421.3254585, 0.1336961, 0.0432360],
    "logit": [0.4582989, 0.4956456, 0.8064437, -242.4440447, 0.1726311, 0.1022281],
    "probit": [0.4558469, 0.4258882, 0.7354898, -218.9275058, 0.1519758, 0.0688374],
    "cloglog": [0.4045872, 0.5482044, 1.0289745, -187.1157475, 0.1785445, 0.0830319],
}


@pytest.mark.parametrize("name", LME4)
def test_fit_matches_lme4(name):
    fit = maximize(glmm(name, [6] * 40, 0.8, seed=3).full)
    errors = np.sqrt(fit.bread.solve(np.eye(3)).diagonal())
    np.testing.assert_allclose([*fit.x, fit.value, *errors[:2]], LME4[name], 0, 1e-6)
