"""Seeded Gaussian fields. The data never come from the library."""

from functools import partial

import numpy as np
from latent_designs import in_space
from scipy import fft, linalg
from scipy.spatial.distance import cdist

import compositelik as cl


def large_field(rng, n, reach=0.05, nugget=0.1, cells=2048):
    """Exact, by circulant embedding, at n distinct points of a fine unit grid."""
    steps = np.minimum(np.arange(2 * cells), np.arange(2 * cells, 0, -1)) / cells
    spectrum = fft.rfft2(np.exp(-np.hypot(steps, steps[:, None]) / reach)).real
    noise = fft.rfft2(rng.normal(size=(2 * cells,) * 2))
    smooth = fft.irfft2(np.sqrt(spectrum.clip(0)) * noise)
    where = np.divmod(rng.choice(cells**2, n, replace=False), cells)
    y = np.sqrt(1 - nugget) * smooth[where] + np.sqrt(nugget) * rng.normal(size=n)
    return y, np.transpose(where) / cells


def field(rng, n=600, reach=0.05, nugget=0.1, **options):
    if n <= 1000:
        errors, _, places, _ = in_space(rng, n, reach, nugget)
        coords = places["coords"]
    else:
        errors, coords = large_field(rng, n, reach, nugget, 256)
    x = np.column_stack([np.ones(n), rng.normal(size=n), coords[:, 0]])
    model = cl.GaussianField(x.sum(1) + errors, x, coords=coords, **options)
    return model, [1, 1, 1, 1, reach, nugget]


def smooth_field(rng, n=600, reach=0.03):
    coords = rng.uniform(size=(n, 2))
    scaled = cdist(coords, coords) / reach
    matrix = 0.9 * (1 + scaled) * np.exp(-scaled) + 0.1 * np.eye(n)
    y = linalg.cholesky(matrix, lower=True) @ rng.normal(size=n)
    return cl.GaussianField(y, coords=coords, cov_struct="matern"), [
        0,
        1,
        reach,
        0.1,
        1.5,
    ]


def replicates(rng, fields=20, n=30):
    draws = [in_space(rng, n, 0.2, 0.2) for _ in range(fields)]
    y, coords = (
        np.hstack([d[0] for d in draws]),
        np.vstack([d[2]["coords"] for d in draws]),
    )
    groups = np.repeat(range(fields), n)
    return cl.GaussianField(y, coords=coords, groups=groups), [0, 1, 0.2, 0.2]


# Name, the least coverage that is promised, and the design.
DESIGNS = [
    ("Field, 600 sites", 91, field),
    ("Field, 600 sites, no nugget", 91, partial(field, nugget=0.0)),
    ("Field, 600 sites, pairwise", 91, partial(field, components="pairwise")),
    ("Field, 600 sites, blocks", 91, partial(field, components="block")),
    ("Field, 600 sites, Matérn 1.5", 91, smooth_field),
    ("Field, 600 sites, extent 5 ranges", None, partial(field, reach=0.2)),
    ("Field, 3,000 sites", 91, partial(field, n=3000)),
    ("Field, 3,000 sites, pairwise", 91, partial(field, n=3000, components="pairwise")),
    ("Field, 20 replicates of 30 sites", 92, replicates),
]
