"""Exact cumulants of the derivatives of a Gaussian composite log-likelihood.

With errors L u, u standard normal, a derivative in the variance parameters alone
is a quadratic form u'Qu, one with a single coefficient is a linear form b'u, and
the rest are constants. So

    cov = 2 tr(Q Q') or b'b',      third cumulant = 8 tr(Q Q' Q'') or 2 b'Q b'.

No Q is formed: traces come from products with a few probe vectors.
"""

from collections.abc import Callable
from functools import lru_cache
from itertools import combinations, combinations_with_replacement, product
from math import factorial, prod
from typing import NamedTuple

import numpy as np
from numpy.polynomial.polynomial import polyfromroots

from compositelik._types import Array, Indices
from compositelik.errors import UnavailableError

# The most numbers that the probes of one problem may hold.
PROBE_BUDGET = 1_500_000


class GaussianForms(NamedTuple):
    """A likelihood -1/2 r'Wr + constant, as operations on rows of length N."""

    design: Array  # the mean's derivatives: coefficients by N
    probes: Array  # rows v with sum(v'Qv) = tr(Q) for the products that occur
    colour: Callable[[Array], Array]  # L times each row
    colour_transposed: Callable[[Array], Array]
    # For each row of variance parameters: numbers that W is linear in, and the
    # expected log-likelihood at the true coefficients.
    entries: Callable[[Array], tuple[Array, Array]]
    times: Callable[[Array, Array], Array]  # the W of some entries, times each row


class Cumulants(NamedTuple):
    """Means (nu) and joint cumulants (k) of derivatives; digits give their orders."""

    nu2: Array
    nu3: Array
    nu4: Array
    k11: Array
    k21: Array
    k22: Array
    k31: Array
    k111: Array
    k211: Array


def check_size(n_params: int, n_rest: int) -> None:
    if n_params > 30 or n_rest > 10:
        raise UnavailableError("There are too many parameters for exact cumulants.")


def comb_probes(position: Indices, reach: float) -> Array:
    """Probes for units whose members are unrelated beyond ``reach`` positions.

    Members that far apart share a probe. Where the budget forces nearer ones to
    share, random signs make the small error average out.
    """
    n = len(position)
    count = int(min(position.max() + 1, reach + 1, max(PROBE_BUDGET // n, 4)))
    probes = np.zeros((count, n))
    probes[position % count, np.arange(n)] = np.random.default_rng(0).choice([-1, 1], n)
    return probes


@lru_cache
def _stencils(size: int) -> tuple[Array, list[Array], list[Indices]]:
    """Lattice points, and by order: weights for each distinct derivative, and
    which of those each element of the derivative tensor is."""
    lines = []
    for order in range(5):
        # Few parameters can afford longer, more accurate differences.
        half = order and (4 if size <= 2 else (order + 1) // 2 + (size <= 4))
        nodes = np.arange(-half, half + 1.0)
        line = []
        for node in nodes:  # the derivative at zero of each Lagrange polynomial
            others = nodes[nodes != node]
            weight = (
                polyfromroots(others)[order] * factorial(order) / np.prod(node - others)
            )
            line += [(node, weight)] if weight else []
        lines.append(line)
    points: dict[tuple[float, ...], int] = {}
    cells, lookups = [], []
    for order in range(5):
        distinct = list(combinations_with_replacement(range(size), order))
        cells.append(
            [
                (
                    row,
                    points.setdefault(tuple(n for n, _ in term), len(points)),
                    prod(w for _, w in term),
                )
                for row, index in enumerate(distinct)
                for term in product(*(lines[index.count(i)] for i in range(size)))
            ]
        )
        place = {index: row for row, index in enumerate(distinct)}
        every = [place[tuple(sorted(i))] for i in product(range(size), repeat=order)]
        lookups.append(np.reshape(every, (size,) * order))
    matrices = [np.zeros((lookup.max() + 1, len(points))) for lookup in lookups]
    for matrix, filled in zip(matrices, cells, strict=True):
        for row, column, weight in filled:
            matrix[row, column] = weight
    return np.array(list(points)), matrices, lookups


def _spread(
    tensor: Array, block: Array, coefs: int, axes: int, k: int, tail: tuple = ()
) -> None:
    """Write ``block`` into the first ``axes`` axes, which are symmetric.

    Its first ``coefs`` axes are coefficients. ``tail`` indexes the later axes.
    """
    for chosen in combinations(range(axes), coefs):
        where = tuple(slice(k) if i in chosen else slice(k, None) for i in range(axes))
        tensor[where + tail] = np.moveaxis(block, range(coefs), chosen)


def gaussian_cumulants(
    forms: GaussianForms, rest: Array, scale: Array
) -> tuple[Cumulants, Array]:
    """The cumulants at the variance parameters ``rest``, and the parameters' units.

    ``scale`` is the distance over which each of ``rest`` changes the likelihood
    markedly. Derivatives in them are by differences, in units of the step.
    """
    k, g = len(forms.design), len(rest)
    points, weights, index = _stencils(g)
    step = scale * (0.01 if g <= 2 else 0.004)
    at_points, expected = forms.entries(rest + points * step)
    expected = expected - expected[0]  # the first point is the centre
    entries = [each @ at_points for each in weights[:4]]

    def quadratic(order: int, rows: Array) -> Array:
        coloured = forms.colour(rows)
        products = [forms.times(each / -2, coloured) for each in entries[order]]
        return np.array([forms.colour_transposed(each) for each in products])

    moved = [
        np.array([forms.times(e, forms.design) for e in entries[o]]) for o in range(3)
    ]
    linear = [np.array([forms.colour_transposed(each) for each in m]) for m in moved]
    probed = {order: quadratic(order, forms.probes) for order in (1, 2, 3)}
    flat = {order: each.reshape(len(each), -1) for order, each in probed.items()}
    twice = np.array([quadratic(1, each).reshape(g, -1) for each in probed[1]])
    b = linear[0][0]
    bent = {order: quadratic(order, b) for order in (1, 2)}

    def by_coefficient(order: int, values: Array, coefs: int = 1) -> Array:
        """Expand the distinct derivatives, and put the coefficients' axes first."""
        return np.moveaxis(
            values[index[order]], range(order, order + coefs), range(coefs)
        )

    p, own, other = k + g, (slice(k),), (slice(k, None),)
    result = Cumulants(*(np.zeros((p,) * n) for n in (2, 3, 4, 2, 3, 4, 4, 3, 4)))
    for order, mean in enumerate(result[:3], 2):
        _spread(mean, (weights[order] @ expected)[index[order]], 0, order, k)
        constant = -moved[order - 2] @ forms.design.T
        _spread(mean, by_coefficient(order - 2, constant, 2), 2, order, k)
    for order, cov in enumerate((result.k11, result.k21, result.k31), 1):
        _spread(cov, 2 * (flat[order] @ flat[1].T)[index[order]], 0, order, k, other)
        _spread(
            cov, by_coefficient(order - 1, linear[order - 1] @ b.T), 1, order, k, own
        )
    traces = 2 * flat[2] @ flat[2].T
    result.k22[k:, k:, k:, k:] = traces[index[2]][..., index[2]]
    mixed = np.einsum("ran,sbn->arbs", linear[1], linear[1], optimize=True)
    _spread(result.k22, mixed, 1, 2, k, own + other)
    _spread(result.k22, mixed.swapaxes(2, 3), 1, 2, k, other + own)
    result.k111[k:, k:, k:] = 8 * np.tensordot(flat[1], twice, (1, 2))
    _spread(result.k111, by_coefficient(1, 2 * bent[1] @ b.T, 2), 2, 3, k)
    result.k211[k:, k:, k:, k:] = 8 * np.tensordot(flat[2], twice, (1, 2))[index[2]]
    result.k211[k:, k:, :k, :k] = 2 * (bent[2] @ b.T)[index[2]]
    mixed = 2 * np.einsum("ran,sbn->arbs", linear[1], bent[1], optimize=True)
    _spread(result.k211, mixed, 1, 2, k, own + other)
    _spread(result.k211, mixed.swapaxes(2, 3), 1, 2, k, other + own)
    return result, np.append(np.ones(k), step)
