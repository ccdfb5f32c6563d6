"""The most probable values of the factors, given each row's answers."""

import numpy as np

from compositelik._linalg import chunks, gram_roots
from compositelik._types import Array
from compositelik.densities.rectangle import interval
from compositelik.likelihoods.items import Items
from compositelik.structures.factor import FactorStructure


def posterior_modes(
    items: Items, structure: FactorStructure, x: Array, answers: Array
) -> tuple[Array, Array]:
    """Modes, and standard deviations from the curvature there."""
    structure.check_proper(x)
    loadings, corr = structure.matrices(x)
    root, noise = gram_roots(corr[None])[0], np.sqrt(structure.uniquenesses(x))
    slopes, measured = loadings @ root / noise[:, None], items.continuous
    limits = items.limits(x[structure.size :])
    modes, errors = np.empty((2, len(answers), len(corr)))
    for at in chunks(len(answers), len(noise), 32_000):
        seen = ~np.isnan(answers[at])
        ranks = np.where(seen & (items.sizes > 1), answers[at], 0).astype(np.intp)
        own = limits[:, ranks + items.first]
        y = np.zeros(seen.shape)
        mean, variance = own[:, :, measured]
        y[:, measured] = np.nan_to_num(answers[at, measured] - mean) / np.sqrt(variance)
        own[:, ~seen | (items.sizes == 1)] = [[-np.inf], [np.inf]]
        exact = seen & (items.sizes == 1)
        z, precision = _climb(own / noise, y / noise, exact, slopes)
        modes[at] = z @ root.T
        errors[at] = np.sqrt((root @ np.linalg.inv(precision) * root).sum(-1))
    return modes, errors


def _climb(limits: Array, y: Array, exact: Array, slopes: Array) -> tuple[Array, Array]:
    """Newton's method on each row's concave log posterior, for independent factors."""
    n, k = len(y), slopes.shape[1]
    products = (slopes[:, :, None] * slopes[:, None]).reshape(len(slopes), -1)
    z, step, precision = np.zeros((n, k)), np.zeros((n, k)), np.empty((n, k, k))
    best, rows = np.full(n, -np.inf), np.arange(n)
    for _ in range(200):
        trial = z[rows] + step[rows]
        lower, upper = limits[:, rows] - trial @ slopes.T
        jet, gap = interval(lower, upper, 2), (y[rows] - trial @ slopes.T) * exact[rows]
        value = (jet.value - gap**2 / 2).sum(1) - (trial**2).sum(1) / 2
        gradient = (gap - jet.gradient.sum(0)) @ slopes - trial
        bend = (exact[rows] - jet.hessian.sum((0, 1))) @ products
        better = value >= best[rows] - 1e-12 * np.abs(value)
        moved = rows[better]
        z[moved], best[moved] = trial[better], value[better]
        precision[moved] = bend[better].reshape(-1, k, k) + np.eye(k)
        step[rows] /= 2
        step[moved] = np.linalg.solve(precision[moved], gradient[better, :, None])[
            ..., 0
        ]
        if not (rows := rows[np.abs(step[rows]).max(1) > 1e-9]).size:
            break
    return z, precision
