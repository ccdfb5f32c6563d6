"""GLM responses and their pair density, against slow references."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

from compositelik.densities.glm import RESPONSES
from compositelik.densities.latent import latent_pairs
from compositelik.densities.rectangle import rectangle

# Log-probabilities of a success and of a failure.
LINKS = {
    "logit": lambda x: (special.log_expit(x), special.log_expit(-x)),
    "probit": lambda x: (special.log_ndtr(x), special.log_ndtr(-x)),
    "cloglog": lambda x: (np.log(-np.expm1(-np.exp(x))), -np.exp(x)),
}
# Family, y, trials, (eta, eta, sigma2, rho).
CASES = [
    ("poisson", (1, 4), (1, 1), (0.2, 0.5, 0.5, 0.6)),
    ("poisson", (0, 14), (1, 1), (0.0, 0.3, 0.5, -0.9)),
    ("poisson", (2, 3), (1, 1), (0.2, 0.5, 0.01, 0.3)),
    ("poisson", (19, 7), (1, 1), (5.6, 5.6, 0.003, 0.9)),
    ("poisson", (0, 0), (1, 1), (1.0, -2.0, 25.0, 0.5)),
    ("poisson", (0, 1), (1, 1), (1.0, -2.0, 25.0, 0.9999)),
    ("poisson", (0, 0), (1, 1), (0.0, 0.0, 100.0, 0.97)),
    ("poisson", (0, 5000), (1, 1), (3.0, 3.0, 4.0, 0.8)),
    ("poisson", (0, 5000), (1, 1), (3.0, 3.0, 1.0, 0.9999)),
    ("poisson", (100_000, 60_000), (1, 1), (10.0, 10.5, 2.0, 0.4)),
    ("poisson", (100_000, 99_000), (1, 1), (10.0, 10.0, 25.0, 0.9999)),
    ("poisson", (100_000, 99_000), (1, 1), (11.5, 11.5, 1e-5, 0.5)),
    ("logit", (0, 1), (1, 1), (0.5, -1.0, 1.0, 0.4)),
    ("logit", (1, 1), (1, 1), (0.5, -1.0, 25.0, -0.9999)),
    ("logit", (0, 0), (300, 5000), (3.0, 3.0, 100.0, 0.95)),
    ("logit", (3, 2500), (10, 4000), (0.0, 0.0, 2.0, 0.95)),
    ("probit", (30, 29), (30, 30), (1.0, 2.0, 4.0, 0.99)),
    ("probit", (0, 900), (2000, 1000), (-1.0, 0.5, 25.0, -0.3)),
    ("cloglog", (300, 5000), (300, 5000), (3.0, 3.0, 1.0, 0.2)),
    ("cloglog", (1, 0), (1, 4), (0.0, -1.0, 25.0, 0.98)),
]


def log_pmf(family, y, trials, eta):
    eta = np.clip(eta, -300, 300)
    if family == "poisson":
        return stats.poisson.logpmf(y, trials * np.exp(eta))
    success, failure = LINKS[family](eta)
    ways = -np.log(trials + 1) - special.betaln(y + 1, trials - y + 1)
    return ways + y * success + (trials - y) * failure


def log_integral(log_f, rows, nodes):
    """Integrals against the normal density, on fine grids zoomed in on the mass."""
    low, high = np.full(rows, -400.0), np.full(rows, 400.0)
    for size in (41,) * 5 + (nodes,):
        z, step = np.linspace(low, high, size, retstep=True, axis=1)
        terms = log_f(z) + stats.norm.logpdf(z)
        kept = terms >= terms.max(axis=1, keepdims=True) - 36
        low = np.where(kept, z, np.inf).min(axis=1) - step
        high = np.where(kept, z, -np.inf).max(axis=1) + step
    return special.logsumexp(terms, axis=1) + np.log(step)


def reference(family, y, trials, theta):
    sigma, rho = np.sqrt(theta[2]), theta[3]
    scale = sigma * np.sqrt(1 - rho**2)

    def outer(z):
        centre = theta[1] + rho * sigma * z.T
        if scale == 0:
            inner = log_pmf(family, y[1], trials[1], centre[:, 0])
        else:
            inner = log_integral(
                lambda e: log_pmf(family, y[1], trials[1], centre + scale * e),
                z.size,
                500,
            )
        return log_pmf(family, y[0], trials[0], theta[0] + sigma * z) + inner

    return log_integral(outer, 1, 700)[0]


def pair(family, y, trials, theta, order=2, rough=False):
    theta, index = np.array(theta, dtype=float), np.arange(2)
    data = np.array(y), np.array(trials), theta[:2], index[:1], index[1:]
    jet = latent_pairs(RESPONSES[family], *data, theta[2], theta[3:], order, rough)
    return [part[..., 0] for part in jet[: order + 1]]


def check_derivatives(family, y, trials, theta):
    """Compare with one-sided differences, in units that suit each argument."""
    _, gradient, hessian = pair(family, y, trials, theta)
    unit = np.sqrt(np.abs(np.diag(hessian)) + gradient**2) + 0.1 / (1 + theta[2])
    steps = np.minimum(0.01 / unit, 0.01) * [1, 1, 1, -1 if theta[3] > 0 else 1]
    stencil = np.array([-25, 48, -36, 16, -3]) / 12
    for k, step in enumerate(np.diag(steps)):
        jets = [pair(family, y, trials, theta + t * step, 1) for t in range(5)]
        slope, bend = (stencil @ part / steps[k] for part in zip(*jets, strict=True))
        assert abs(slope - gradient[k]) < 1e-5 * unit[k]
        assert_allclose(bend / unit, hessian[k] / unit, atol=1e-3 * unit[k])


@pytest.mark.parametrize("family", RESPONSES)
def test_responses_match_scipy_and_their_own_differences(family):
    response, trials = RESPONSES[family], 1.0 if family == "poisson" else 7.0
    eta = np.array([-200, -40, -15.5, -14, -3, 0, 0.3, 2, 6, 16, 40])
    at, up, down = (
        np.array(response.log_density(3.0, trials, eta + h, 4))
        for h in (0, 1e-4, -1e-4)
    )
    total = at[0] + response.constant(3.0, trials)
    assert_allclose(total, log_pmf(family, 3, trials, eta), rtol=1e-12)
    assert_allclose((up - down)[:4] / 2e-4, at[1:], rtol=1e-6, atol=1e-6)
    wild = np.array([-1e200, -1e3, 0.0, 1e3, 1e200])
    assert np.isfinite(response.log_density(3.0, trials, wild, 4)).all()
    assert not np.any(response.log_density(0.0, 0.0, wild, 4))


@pytest.mark.parametrize("sigma2", [0.01, 0.7, 25.0])
@pytest.mark.parametrize("family", RESPONSES)
def test_marginal_mean(family, sigma2):
    def mean(eta, variance):
        def term(z):
            x = eta + np.sqrt(variance) * z
            log_mean = x if family == "poisson" else LINKS[family](x)[0]
            return np.exp(log_mean - z * z / 2) / np.sqrt(2 * np.pi)

        return integrate.quad(term, -15, 15, epsabs=0, epsrel=1e-13)[0]

    jet, h = RESPONSES[family].marginal_mean(np.array([-0.8]), sigma2), 1e-4
    slopes = [
        (mean(-0.8 + a, sigma2 + b) - mean(-0.8 - a, sigma2 - b)) / (2 * h)
        for a, b in h * np.eye(2)
    ]
    assert_allclose(jet.value, mean(-0.8, sigma2), rtol=1e-9)
    assert_allclose(jet.gradient[:, 0], slopes, rtol=1e-6)


@pytest.mark.parametrize("family", RESPONSES)
def test_draws_have_the_marginal_mean(family):
    response, rng = RESPONSES[family], np.random.default_rng(0)
    trials = np.full(50_000, 1.0 if family == "poisson" else 5.0)
    draws = response.draw(trials, rng.normal(0.3, 0.5, trials.size), rng) / trials
    mean = response.marginal_mean(np.array([0.3]), 0.25).value[0]
    assert abs(draws.mean() - mean) < 4 * stats.sem(draws)


@pytest.mark.parametrize(("family", "y", "trials", "theta"), CASES)
def test_pairs_match_a_fine_grid(family, y, trials, theta):
    value, gradient, hessian = pair(family, y, trials, theta)
    assert_allclose(value, reference(family, y, trials, theta), rtol=0, atol=2e-9)
    assert_allclose(pair(family, y, trials, theta, 0), value, rtol=0, atol=1e-9)
    check_derivatives(family, y, trials, theta)
    rough = pair(family, y, trials, theta, 1, rough=True)[1]
    unit = np.sqrt(np.abs(np.diag(hessian)) + gradient**2)
    assert_allclose(rough / unit, gradient / unit, atol=0.01)


@pytest.mark.parametrize(
    ("sigma2", "rho"), [(0, 0.5), (0, 1), (0.8, 0), (0.8, 1), (0.8, -1), (25, 1)]
)
@pytest.mark.parametrize(
    ("family", "y", "trials", "eta"),
    [
        ("poisson", (0, 3), (1, 1), (0.1, 0.6)),
        ("poisson", (5000, 5100), (1, 1), (8.5, 8.5)),
        ("logit", (1, 0), (1, 1), (0.3, -0.2)),
        ("cloglog", (2, 9), (5, 9), (0.3, -0.2)),
    ],
)
def test_boundaries(family, y, trials, eta, sigma2, rho):
    theta = (*eta, sigma2, rho)
    value = pair(family, y, trials, theta)[0]
    assert_allclose(value, reference(family, y, trials, theta), rtol=0, atol=2e-9)
    check_derivatives(family, y, trials, theta)


@pytest.mark.parametrize("family", RESPONSES)
@pytest.mark.parametrize("rho", [0.0, 0.7, 1.0])
def test_a_blank_partner_leaves_the_margin(family, rho):
    theta = (0.4, 2.0, 9.0, rho)
    value, gradient, hessian = pair(family, (1, 0), (1, 0), theta)
    margin = log_integral(lambda z: log_pmf(family, 1, 1, 0.4 + 3 * z), 1, 700)
    assert_allclose(value, margin, rtol=0, atol=1e-10)
    assert not gradient[[1, 3]].any()
    assert not hessian[[1, 3]].any()
    check_derivatives(family, (1, 0), (1, 0), theta)


@pytest.mark.parametrize("sigma2", [0.05, 1.0, 9.0])
def test_many_binary_probit_pairs_are_rectangles(sigma2):
    rng, n, m = np.random.default_rng(1), 12_000, 14_000
    y, eta = rng.integers(2, size=n), rng.normal(size=n)
    i, j = rng.integers(n, size=(2, m))
    rho = rng.uniform(-0.9, 0.9, m)
    rho[::7], rho[::99] = 1.0, 0.999
    jet = latent_pairs(RESPONSES["probit"], y, np.ones(n), eta, i, j, sigma2, rho, 1)
    cut = -eta / np.sqrt(1 + sigma2)
    low, high = np.where(y, cut, -np.inf), np.where(y, np.inf, cut)
    share = sigma2 / (1 + sigma2)
    exact = rectangle(low[i], high[i], low[j], high[j], rho * share, 1)
    slopes = -(exact.gradient[[0, 2]] + exact.gradient[[1, 3]]) / np.sqrt(1 + sigma2)
    assert_allclose(jet.value, exact.value, rtol=0, atol=1e-9)
    assert_allclose(jet.gradient[:2], slopes, atol=1e-8)
    assert_allclose(jet.gradient[3], share * exact.gradient[4], atol=1e-7)


@pytest.mark.parametrize("name", ["d1", "d3_trapezoid"])
def test_polio(peer_case, name):
    case, data = peer_case(f"latent_ar_polio_{name}")
    params, n = case["params"], len(data)
    eta = params["(Intercept)"] + sum(
        params[x] * data[x].to_numpy() for x in case["model"]["covariates"]
    )
    weights = case["model"]["lag_weights"]
    later, total = np.arange(len(weights), n), 0.0
    series = RESPONSES["poisson"], data["cases"].to_numpy(), np.ones(n), eta
    for lag, weight in enumerate(weights, 1):
        rho = np.full(later.size, params["phi"] ** lag)
        jet = latent_pairs(*series, later - lag, later, params["tau2"], rho)
        total += weight * jet.value.sum()
    check = case["independent_check"]["loglik_at_peer_params_120_nodes"]
    assert_allclose(total, check, rtol=0, atol=1e-8)


@pytest.mark.parametrize("family", RESPONSES)
@pytest.mark.parametrize("sigma2", [0.0, 1e-8, 1.0, 1e3, 1e8])
def test_wild_arguments_give_finite_results(family, sigma2):
    top = 1 if family == "poisson" else 5000
    counts = [(0, 0), (0, 1), (1, 1), (0, top), (5000, top)]
    y, trials, eta = np.array(
        [(*c, x) for c, x in itertools.product(counts, (-800.0, -50, 0, 50, 800))]
    ).T
    rng = np.random.default_rng(2)
    i, j = rng.integers(len(y), size=(2, 60))
    rho = rng.choice([-1, 0, 0.5, 1 - 1e-16, 1], 60)
    jet = latent_pairs(RESPONSES[family], y, trials, eta, i, j, sigma2, rho, 2)
    assert all(np.isfinite(part).all() for part in jet)


@settings(max_examples=30, deadline=None, derandomize=True)
@given(
    st.sampled_from(sorted(LINKS)),
    st.tuples(st.floats(-4, 4), st.floats(-4, 4)),
    st.floats(0, 25),
    st.floats(-1, 1),
)
def test_binomial_pairs_sum_to_one(family, eta, sigma2, rho):
    y, trials = np.array([0, 1, 2, 3, 0, 1]), np.array([3, 3, 3, 3, 1, 1])
    i, j = np.repeat([0, 1, 2, 3], 2), np.tile([4, 5], 4)
    data = y, trials, np.repeat(eta, [4, 2]), i, j, sigma2, np.full(8, rho)
    value, gradient, hessian = latent_pairs(RESPONSES[family], *data, 2)
    p = np.exp(value)
    assert_allclose(p.sum(), 1, atol=1e-9)
    assert_allclose(gradient @ p, 0, atol=1e-7)
    assert_allclose((hessian + gradient[:, None] * gradient) @ p, 0, atol=1e-5)
