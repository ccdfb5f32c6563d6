"""Seeded designs for the studies. Each draws a model with data, and the truth."""

import numpy as np
from scipy import linalg

import compositelik as cl

# Twenty cluster sizes with the skew of homes per county.
VERY_UNEQUAL = [1, 1, 2, 2, 3, 3, 4, 4, 5, 5, 6, 7, 8, 10, 13, 14, 23, 46, 52, 116]


def t8_scale(rng, size):
    """Multiply normals by this for t with 8 degrees of freedom and variance one."""
    return np.sqrt(6 / rng.chisquare(8, size))


def clusters(rng, sizes, rho=0.5, heavy=False, between=False, **options):
    groups = np.repeat(np.arange(len(sizes)), sizes)
    columns = [np.ones(len(groups)), rng.normal(size=len(groups))]
    if between:
        columns.append(rng.normal(size=len(sizes))[groups])
    errors = np.sqrt(rho) * rng.normal(size=len(sizes))[groups]
    errors += np.sqrt(1 - rho) * rng.normal(size=len(groups))
    if heavy:
        errors *= t8_scale(rng, len(sizes))[groups]
    x = np.column_stack(columns)
    model = cl.IntraclassPairwise(x.sum(1) + errors, x, groups=groups, **options)
    return model, [1.0] * len(columns) + [1.0, rho]


def series(
    rng, n=200, a=0.5, panels=1, errors="normal", trend=False, gaps=0.0, **options
):
    burn = 100
    shocks = rng.normal(size=(n + burn, panels))
    if errors == "t8":
        shocks *= t8_scale(rng, shocks.shape)
    values = np.zeros_like(shocks)
    for t in range(1, n + burn):
        if errors == "arch":
            shocks[t] *= np.sqrt(0.7 + 0.3 * shocks[t - 1] ** 2)
        values[t] = a * values[t - 1] + shocks[t]
    columns = [np.ones(n * panels), rng.normal(size=n * panels)]
    if trend:
        columns.append(np.tile(np.linspace(-1, 1, n), panels))
    x = np.column_stack(columns)
    y = x.sum(1) + values[burn:].T.ravel()
    y[rng.random(len(y)) < gaps] = np.nan
    if panels > 1:
        options |= {"groups": np.arange(len(y)) // n, "time": np.arange(len(y)) % n}
    return cl.PairwiseAR1(y, x, **options), [1.0] * len(columns) + [a, 1.0]


def outcomes(rng, n, q=3, rho=0.5, heavy=False, missing=0.0, slope=False, **options):
    structure = options.get("cov_struct", "unstructured")
    lags = (
        rho ** np.arange(q)
        if structure in ("ar1", "toeplitz")
        else [1] + [rho] * (q - 1)
    )
    cov = linalg.toeplitz(lags)
    y = rng.normal(size=(n, q)) @ np.linalg.cholesky(cov).T
    if heavy:
        y *= t8_scale(rng, (n, 1))
    x = np.column_stack([np.ones(n), rng.normal(size=n)])[:, : 1 + slope]
    y += x.sum(1, keepdims=True)
    y[rng.random((n, q)) < missing] = np.nan
    rest = {"unstructured": cov[np.tril_indices(q)], "toeplitz": lags}
    truth = [1.0] * (q * x.shape[1]) + list(rest.get(structure, [1.0, rho]))
    return cl.PseudoLikelihoodMVN(y, x, **options), truth


def dropout(rng, n):
    """Four visits of mean 0, variance 1 and correlation 0.6; about half drop out.

    The higher the last response, the likelier it is the last.
    """
    y = np.sqrt(0.6) * rng.normal(size=(n, 1)) + np.sqrt(0.4) * rng.normal(size=(n, 4))
    leaves = rng.random((n, 3)) < 1 / (1 + np.exp(1.4 - y[:, :3]))
    y[:, 1:][leaves.cumsum(1) > 0] = np.nan
    return y
