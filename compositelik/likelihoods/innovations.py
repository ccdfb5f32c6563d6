"""The empirical J of a series, from the uncorrelated increments of its score."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from compositelik._linalg import cross_products, gram_matrix
from compositelik._types import Array


class Increments(NamedTuple):
    """A stretch of the series, in the symbols of the ``series`` module.

    ``variance``, ``loadings`` and ``squares`` may hold one value for the whole stretch.
    With ``mix``, ``past`` and ``squares`` have one row each, and that matrix turns the
    rows of all three into the full set.
    """

    innovations: Array  # e_t
    variance: Array  # of e_t
    loadings: Array  # b_t
    past: Array  # h_t
    squares: Array  # g_t
    mix: Array | None = None


def empirical_variability(
    stretches: Iterable[Increments], design: Array, span: Array, corrected: bool
) -> Array:
    """The sum of the increments' outer products.

    The stretches run from the last to the first. ``design`` is orthonormal, and its
    coefficients were fitted within ``span``.
    """
    k, n = design.shape
    total, persistence, blocks = np.zeros((k + 4, k + 4)), np.zeros(2), []
    peak = max(design.max(initial=0), -design.min(initial=0))
    has_leverage = corrected and k * peak**2 > 1e-3 * n
    after = 0.0
    for innovations, variance, loadings, past, squares, mix in stretches:
        excess = innovations**2 - variance
        split = k + len(past)
        terms = np.empty((split + len(squares), len(innovations)))
        np.multiply(loadings, innovations, out=terms[:k])
        np.multiply(past, 2 * innovations, out=terms[k:split])
        np.multiply(squares, excess, out=terms[split:])
        gram = gram_matrix(terms)
        total += gram if mix is None else mix @ gram @ mix.T
        excess /= variance
        persistence += excess[1:] @ excess[:-1] + excess[-1] * after, excess @ excess
        after = excess[0]
        if has_leverage:
            blocks.append(loadings * np.sqrt(variance) * np.ones(len(innovations)))

    # Under ARCH the squares are themselves autocorrelated.
    lag_one, volatility = persistence[0] / max(persistence[1], 1e-300), 1.0
    if corrected and lag_one > 2 / np.sqrt(n):
        volatility = np.sqrt((1 + lag_one) / (1 - lag_one))
    add_up = np.eye(k + 2, k + 4)
    add_up[k:, k + 2 :] = volatility * np.eye(2)
    result = add_up @ total @ add_up.T
    if corrected:
        result[k:, k:] *= n / max(n - span.shape[1] - 2, 1)
    if has_leverage:
        # Put back the variance that fitting the mean took out of the innovations.
        # It is all there is for a regressor that marks a single time.
        expected = span.T @ sum(map(gram_matrix, blocks)) @ span
        inverse = span @ np.linalg.solve(expected, span.T)
        for block in blocks:
            leverage = np.einsum("ij,ij->j", np.dot(inverse, block), block)
            result[:k, :k] += cross_products(block * leverage, block)
    return result
