"""Normal intervals and rectangles, against plain quadrature and exact values."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, optimize, special, stats

from compositelik.densities.rectangle import interval, rectangle

INF = np.inf
ORDINARY = [
    *[(-0.3, 0.9, -1.2, 0.4, r) for r in (0, 0.29, -0.54, 0.74, 0.86, -0.94, 0.989)],
    (-INF, 0.5, 0.2, INF, 0.6),
    (1.0, INF, 1.5, 2.5, 0.999),
]
HARD = [
    (6, 7, 8, INF, 0.3),
    (30, INF, -INF, -25, 0.2),
    (38, 39, -1, 1, 0.1),
    (40, INF, 1, INF, 0.9),
    (-INF, -2, 2, INF, 0.95),
    (-1, 0, 1, 2, 0.999),
    (-1, 0, 0.5, 0.502, 0.99999),
    (0, 1, 0.5, 3, -0.999999),
    (-INF, 0, 1, INF, 1 - 1e-10),
    (0.3, 0.301, -1, -0.999, -0.7),
]


def one(cell, order=2):
    return [a[..., 0] for a in rectangle(*np.array(cell)[:, None], order)[: order + 1]]


def by_quad(a, b, c, d, rho):
    scale = np.sqrt((1 - rho) * (1 + rho))

    def log(x):
        lower, upper = (c - rho * x) / scale, (d - rho * x) / scale
        low, high = special.log_ndtr([min(lower, -upper), min(upper, -lower)])
        return high + np.log(-np.expm1(low - high)) - x * x / 2

    a, b = max(a, -60), min(b, 60)
    mode = max(a, b, optimize.fminbound(lambda x: -log(x), a, b, xtol=1e-13), key=log)
    top = log(mode)
    points = mode + np.outer([-1, 1], 4.0 ** np.arange(-18, 3)).ravel()
    area = integrate.quad(
        lambda x: np.exp(log(x) - top),
        a,
        b,
        points=points[(a < points) & (points < b)],
        epsabs=0,
        epsrel=1e-13 * max(1, -top),
        limit=300,
    )[0]
    return top + np.log(area / np.sqrt(2 * np.pi))


@pytest.mark.parametrize("cell", ORDINARY + HARD)
def test_value_matches_plain_quadrature(cell):
    assert one(cell, 0)[0] == pytest.approx(by_quad(*cell), rel=1e-12, abs=1e-12)


@pytest.mark.parametrize("cell", ORDINARY + HARD)
def test_derivatives_match_differences(cell):
    cell = np.array(cell, dtype=float)
    _, gradient, hessian = one(cell)
    np.testing.assert_array_equal(one(cell, 1)[1], gradient)
    np.testing.assert_allclose(hessian, hessian.T, rtol=1e-9)
    size = np.sqrt(1 + np.abs(hessian.diagonal()))
    width = min(1, cell[1] - cell[0], cell[3] - cell[2])
    steps = 1e-4 * np.array([width] * 4 + [1 - abs(cell[4])])
    for i, step in enumerate(np.diag(steps)):
        if np.isinf(cell[i]):
            assert gradient[i] == 0
            assert not hessian[i].any()
            continue
        up, down = one(cell + step, 1), one(cell - step, 1)
        length = (cell + step)[i] - (cell - step)[i]
        assert gradient[i] == pytest.approx((up[0] - down[0]) / length, 1e-6, 1e-6)
        error = hessian[i] - (up[1] - down[1]) / length
        assert (np.abs(error) < 1e-4 * (np.abs(hessian[i]) + size * size[i])).all()


@pytest.mark.parametrize("rho", [-1 + 1e-10, -0.9999, -0.4, 0.97, 1 - 1e-10])
def test_orthants_have_their_closed_form(rho):
    value, gradient, _ = one((0, INF, 0, INF, rho))
    angle = np.arccos(-rho)
    assert value == pytest.approx(np.log(angle / (2 * np.pi)), abs=1e-11)
    assert gradient[4] == pytest.approx(1 / (angle * np.sqrt((1 - rho) * (1 + rho))))


def test_a_tiny_cell_is_its_area_times_the_density():
    x, y, rho, width = 0.5, -1.0, 0.6, 2.0**-30

    def log(rho):
        return stats.multivariate_normal.logpdf([x, y], cov=[[1, rho], [rho, 1]])

    value, gradient, hessian = one((x - width, x + width, y - width, y + width, rho))
    assert value == pytest.approx(log(rho) + 2 * np.log(2 * width), abs=1e-12)
    up, down = log(rho + 1e-4), log(rho - 1e-4)
    assert gradient[4] == pytest.approx((up - down) / 2e-4, rel=1e-6)
    assert hessian[4, 4] == pytest.approx((up + down - 2 * log(rho)) / 1e-8, rel=1e-6)


@pytest.mark.parametrize("rho", [0.0, -0.6, 1 - 1e-10])
@pytest.mark.parametrize("limits", [(-1, 0.5), (-INF, 2), (45, 46), (-INF, INF)])
def test_an_unbounded_variable_leaves_the_margin(limits, rho):
    value, gradient, hessian = one((-INF, INF, *limits, rho))
    margin = interval(*limits, 2)
    assert value == pytest.approx(margin.value, abs=1e-11)
    np.testing.assert_allclose(gradient, np.pad(margin.gradient, (2, 1)), rtol=1e-10)
    np.testing.assert_allclose(hessian, np.pad(margin.hessian, (2, 1)), rtol=1e-8)


def test_empty_cells_have_no_probability():
    for cell in [(1, 1, 0, 1, 0.3), (1, 0, 1, 0, 0.3), (INF, INF, 0, 1, 0.3)]:
        value, gradient, hessian = one(cell)
        assert value == -INF
        assert not gradient.any()
        assert not hessian.any()
    assert interval(np.array([1.0, INF]), np.array([0.0, INF])).value.max() == -INF
    assert rectangle(*np.empty((5, 0)), 2).hessian.shape == (5, 5, 0)


@pytest.mark.parametrize("cuts", [[0.3], [-1, 0.2, 3]])
def test_a_batch_equals_its_cells(cuts):
    rng = np.random.default_rng(0)
    cuts, m = np.array([-INF, *cuts, INF]), 5000
    i, j = rng.integers(len(cuts) - 1, size=(2, m))
    cells = np.array(
        [cuts[i], cuts[i + 1], cuts[j], cuts[j + 1], rng.uniform(-1, 1, m)]
    )
    batch = rectangle(*cells, 2)
    for at in range(0, m, 25):
        for whole, part in zip(batch, one(cells[:, at]), strict=True):
            np.testing.assert_allclose(whole[..., at], part, rtol=1e-8, atol=1e-10)


@settings(max_examples=150, deadline=None, derandomize=True)
@given(
    st.lists(st.floats(-40, 40), min_size=4, max_size=4),
    st.floats(-11.5, 11.5).map(np.tanh),
)
def test_a_table_adds_up_to_its_margin(points, rho):
    lower, upper = sorted(points[:2])
    upper += 1e-6
    cuts = np.array([-INF, *sorted(points[2:]), INF])
    row = rectangle(np.full(3, lower), np.full(3, upper), cuts[:-1], cuts[1:], rho, 2)
    margin = interval(lower, upper).value
    assert special.logsumexp(row.value) == pytest.approx(margin, rel=1e-10, abs=1e-10)
    assert np.isfinite(row.gradient).all()


def test_intervals_match_scipy_in_any_shape():
    lower = np.array([[-INF, -1, 0.5, 9], [38, -60, 2, -0.01]])
    upper = np.array([[-40, 2, INF, 9.5], [38.1, -59, 2.005, 0.01]])
    found = interval(lower, upper, 2)
    inside = np.where(np.isinf(lower), upper, lower)
    exact = stats.norm.logpdf(inside) - stats.truncnorm.logpdf(inside, lower, upper)
    np.testing.assert_allclose(found.value, exact, rtol=1e-12)
    for i, (a, b) in enumerate(1e-6 * np.eye(2)):
        up, down = interval(lower + a, upper + b, 1), interval(lower - a, upper - b, 1)
        for slope, high, low in zip(found[1:], up, down, strict=False):
            np.testing.assert_allclose(slope[i], (high - low) / 2e-6, 1e-5, 1e-6)


def test_an_interval_keeps_its_curvature_far_out():
    assert interval(1e4, INF, 2).hessian[0, 0] == pytest.approx(-1, rel=1e-6)
