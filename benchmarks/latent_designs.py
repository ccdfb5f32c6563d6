"""Seeded designs with discrete responses. The data never come from the library."""

from functools import partial

import numpy as np
from designs import VERY_UNEQUAL
from scipy import linalg, special
from scipy.spatial.distance import cdist
from statsmodels.genmod import families

import compositelik as cl


def in_groups(rng, sizes, rho):
    groups = np.repeat(np.arange(len(sizes)), sizes)
    latent = np.sqrt(rho) * rng.normal(size=len(sizes))[groups]
    latent += np.sqrt(1 - rho) * rng.normal(size=len(groups))
    between = rng.normal(size=len(sizes))[groups]
    return latent, [between], {"groups": groups}, [] if rho == 1 else [rho]


def in_time(rng, n, rho, panels=1):
    root = linalg.cholesky(linalg.toeplitz(rho ** np.arange(n)))
    rows = np.arange(n * panels)
    options = {"time": rows % n} | ({"groups": rows // n} if panels > 1 else {})
    trend = np.tile(np.linspace(-1, 1, n), panels)
    return (rng.normal(size=(panels, n)) @ root).ravel(), [trend], options, [rho]


def crossed(rng, n, share):
    rater, item = np.divmod(np.arange(n * n), n)
    latent = np.sqrt(share) * rng.normal(size=n)[rater]
    latent += np.sqrt(1 - share) * rng.normal(size=n)[item]
    return latent, [rng.normal(size=n)[rater]], {"groups": [rater, item]}, [share]


def in_space(rng, n, reach=0.05, nugget=0.2):
    """A field on the unit square, whose side is 20 times the default range."""
    coords = rng.uniform(size=(n, 2))
    matrix = (1 - nugget) * np.exp(-cdist(coords, coords) / reach) + nugget * np.eye(n)
    latent = linalg.cholesky(matrix, lower=True) @ rng.normal(size=n)
    if nugget:
        return latent, [], {"coords": coords}, [reach, nugget]
    options = {"coords": coords, "cov_struct": cl.Exponential(nugget=0)}
    return latent, [], options, [reach]


def ordinal(rng, layout, cuts=(-0.8, 0.0, 1.0), **shape):
    latent, columns, options, dependence = layout(rng, **shape)
    x = np.column_stack([rng.normal(size=len(latent)), *columns])
    y = np.searchsorted(cuts, 0.4 * x.sum(1) + latent)
    return cl.PairwiseOrdinal(y, x, **options), [
        *[0.4] * x.shape[1],
        *cuts,
        *dependence,
    ]


def outcomes(rng, n, q=3, k=1, rho=0.5, cuts=(-1.2, -0.4, 0.4, 1.2)):
    correlation = linalg.toeplitz(rho ** np.arange(q))
    x, slopes = rng.normal(size=(n, k)), rng.uniform(-0.5, 0.5, (q, k))
    latent = x @ slopes.T + rng.normal(size=(n, q)) @ linalg.cholesky(correlation)
    truth = [*slopes.ravel(), *cuts * q, *correlation[np.tril_indices(q, -1)]]
    return cl.PairwiseOrdinal(np.searchsorted(cuts, latent), x), truth


def counts(rng, layout, sigma2=0.5, level=1.0, trials=None, **shape):
    latent, columns, options, dependence = layout(rng, **shape)
    x = np.column_stack([np.ones(len(latent)), rng.normal(size=len(latent)), *columns])
    coef = np.append(level, [0.4] * (x.shape[1] - 1))
    eta = x @ coef + np.sqrt(sigma2) * latent
    if trials is None:
        y = rng.poisson(np.exp(eta))
    else:
        y = rng.binomial(trials, special.expit(eta))
        y, options["family"] = np.column_stack([y, trials - y]), families.Binomial()
    return cl.PairwiseGLMM(y, x, **options), [*coef, sigma2, *dependence]


groups = partial(ordinal, layout=in_groups, sizes=[5] * 50, rho=0.5)
intercepts = partial(counts, layout=in_groups, sizes=[5] * 50, rho=1)
series = partial(counts, layout=in_time, n=200)
BINARY = {"trials": 1, "sigma2": 1.0, "level": 0.0}
# Name, the least coverage that is promised, and the design.
DESIGNS = [
    ("Ordinal, 20 groups of 5", 92, partial(groups, sizes=[5] * 20)),
    ("Ordinal, 50 of 5", 93, groups),
    ("Ordinal, 50 of 5, binary", 93, partial(groups, cuts=(0.3,))),
    ("Ordinal, 60 of 1 to 116", 93, partial(groups, sizes=VERY_UNEQUAL * 3, rho=0.3)),
    (
        "Ordinal, 50 series of 5, rho 0.7",
        93,
        partial(ordinal, layout=in_time, n=5, panels=50, rho=0.7),
    ),
    ("Ordinal, 100 rows of 3 outcomes", 93, partial(outcomes, n=100)),
    ("Ordinal, T = 200, rho 0.6", 93, partial(ordinal, layout=in_time, n=200, rho=0.6)),
    ("Ordinal, field of 1,000 sites", 91, partial(ordinal, layout=in_space, n=1000)),
    ("GLMM, Poisson, 20 groups of 5", 92, partial(intercepts, sizes=[5] * 20)),
    ("GLMM, Poisson, 50 of 5", 93, intercepts),
    ("GLMM, Poisson, 50 of 5, counts near 1,000", 93, partial(intercepts, level=7.0)),
    ("GLMM, binary, 50 of 8", 93, partial(intercepts, sizes=[8] * 50, **BINARY)),
    (
        "GLMM, binary, 100 of 5, rare, sigma2 4",
        93,
        partial(intercepts, sizes=[5] * 100, trials=1, sigma2=4.0, level=-2.5),
    ),
    ("GLMM, Poisson, 50 series of 6", 93, partial(series, n=6, panels=50, rho=0.6)),
    ("GLMM, Poisson, T = 200, rho 0.5", 93, partial(series, rho=0.5)),
    ("GLMM, Poisson, T = 200, rho 0.7", 93, partial(series, rho=0.7)),
    ("GLMM, Poisson, T = 200, rho 0.9", None, partial(series, rho=0.9)),
    (
        "GLMM, Poisson, 50 x 50 crossed",
        93,
        partial(counts, layout=crossed, n=50, share=0.6),
    ),
    (
        "GLMM, binary, 50 x 50 crossed",
        93,
        partial(counts, layout=crossed, n=50, share=0.6, **BINARY),
    ),
]
