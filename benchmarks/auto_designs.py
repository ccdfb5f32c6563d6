"""Seeded designs on a square lattice. The data never come from the library."""

from functools import partial

import numpy as np
from scipy import fft, special

import compositelik as cl


def regressors(rng, side):
    """A constant, noise and a trend across the lattice."""
    trend = np.tile(np.linspace(-1, 1, side), side)
    return np.column_stack([np.ones(side**2), rng.normal(size=side**2), trend])


def gibbs(rng, family, linear, interaction, sweeps=150):
    """Sweeps over the two colours of a chessboard, inside a frame of zeros."""
    framed = np.zeros(np.add(linear.shape, 2))
    y, black = framed[1:-1, 1:-1], np.indices(linear.shape).sum(0) % 2 == 0
    for colour in [black, ~black] * sweeps:
        sums = (
            framed[:-2, 1:-1] + framed[2:, 1:-1] + framed[1:-1, :-2] + framed[1:-1, 2:]
        )
        eta = (linear + interaction * sums)[colour]
        if family == "poisson":
            y[colour] = rng.poisson(np.exp(eta))
        else:
            y[colour] = rng.random(len(eta)) < special.expit(eta)
    return y.ravel()


def car(rng, side, interaction):
    """Exact draws: the sine transform diagonalises the rook adjacency."""
    waves = 2 * np.cos(np.pi * np.arange(1, side + 1) / (side + 1))
    precision = 1 - interaction * np.add.outer(waves, waves)
    noise = rng.normal(size=(side, side)) / np.sqrt(precision)
    return fft.dstn(noise, type=1, norm="ortho").ravel()


def lattice(rng, family, side, interaction, level=1.0, missing=0.0):
    x, coef = regressors(rng, side), [level, 0.4, 0.3]
    truth = [*coef, interaction]
    if family == "gaussian":
        y, truth = x @ coef + car(rng, side, interaction), [*truth, 1.0]
    else:
        y = gibbs(rng, family, (x @ coef).reshape(side, side), interaction)
    y[rng.random(len(y)) < missing] = np.nan
    adjacency = cl.grid_adjacency((side, side))
    return cl.AutoModel(y, x, adjacency=adjacency, family=family), truth


def binary(rng, side, interaction, **options):
    """By default, half of the sites are ones."""
    options = {"level": -2 * interaction} | options
    return lattice(rng, "binomial", side, interaction, **options)


normal = partial(lattice, family="gaussian", side=30)
counts = partial(lattice, family="poisson", side=30)
logistic = partial(binary, side=30, interaction=0.8)
# Name, the least coverage that is promised, and the design.
DESIGNS = [
    ("Autologistic, 30 x 30, interaction 0.4", 91, partial(logistic, interaction=0.4)),
    ("Autologistic, 30 x 30, 0.8", 91, logistic),
    ("Autologistic, 50 x 50, 0.8", 91, partial(logistic, side=50)),
    ("Autologistic, 30 x 30, 0.8, rare ones", 91, partial(logistic, level=-3.0)),
    ("Autologistic, 30 x 30, 0.8, 10% missing", 91, partial(logistic, missing=0.1)),
    ("Autologistic, 30 x 30, 1.4", None, partial(logistic, interaction=1.4)),
    ("Auto-Poisson, 30 x 30, -0.05", 91, partial(counts, interaction=-0.05)),
    ("Auto-Poisson, 30 x 30, -0.2", 91, partial(counts, interaction=-0.2)),
    ("Auto-normal, 30 x 30, 0.1", 91, partial(normal, interaction=0.1)),
    ("Auto-normal, 30 x 30, 0.2", 91, partial(normal, interaction=0.2)),
    (
        "Auto-normal, 30 x 30, 0.2, 10% missing",
        91,
        partial(normal, interaction=0.2, missing=0.1),
    ),
    ("Auto-normal, 50 x 50, 0.24", 91, partial(normal, side=50, interaction=0.24)),
    ("Auto-normal, 30 x 30, 0.245", None, partial(normal, interaction=0.245)),
]
