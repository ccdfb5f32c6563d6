"""Long-run covariances of scores in time order."""

import numpy as np
from scipy.fft import dct

from compositelik._types import Array, Indices


def cosine_terms(n: int) -> int:
    """The number of cosines recommended by Lazarus, Lewis, Stock and Watson (2018)."""
    return max(int(0.4 * (n - 1) ** (2 / 3)), 2)


def equal_weight_cosine(scores: Array, terms: int) -> Array:
    """The average outer product of the slowest cosine components, as a total."""
    slow = dct(scores, norm="ortho", axis=0)[1 : terms + 1]
    return slow.T @ slow * len(scores) / len(slow)


def bartlett(scores: Array, sizes: Indices, maxlags: int) -> Array:
    """Newey and West's estimator, within consecutive series of these sizes."""
    series = np.repeat(np.arange(len(sizes)), sizes)
    total = scores.T @ scores
    for lag in range(1, min(maxlags, sizes.max() - 1) + 1):
        same = series[lag:] == series[:-lag]
        product = (scores[lag:] * same[:, None]).T @ scores[:-lag]
        total += (1 - lag / (maxlags + 1)) * (product + product.T)
    return total


def spatial_cosines(coords: Array, terms: int) -> Array:
    """The longest waves over the sites, made orthonormal and free of the constant."""
    extent = np.ptp(coords, axis=0)
    place, extent = (coords - coords.min(0))[:, extent > 0], extent[extent > 0]
    most = min(terms, int(2 * terms ** (2 / len(extent))))
    frequencies = (
        np.indices((most + 1,) * len(extent)).reshape(len(extent), -1).T / extent
    )
    slowest = frequencies[
        np.argsort((frequencies**2).sum(1), kind="stable")[: terms + 1]
    ]
    waves = np.cos(np.pi * place[:, None, :] * slowest).prod(2)
    basis, triangle = np.linalg.qr(waves)
    return basis[:, 1:][:, np.abs(triangle.diagonal()[1:]) > 1e-8]
