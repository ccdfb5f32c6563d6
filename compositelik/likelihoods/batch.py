"""Maxima of a contrast likelihood for many simulated responses at once.

Given the correlation, the coefficients and the variance have closed forms, which
leaves a search in one dimension that runs on all responses together.
"""

from typing import Any

import numpy as np
from scipy.linalg import null_space

from compositelik._types import Array


def batch_maxima(
    objective: Any,
    x: Array,
    rng: np.random.Generator,
    size: int,
    constraint_sets: list[Any],
) -> list[Array] | None:
    """See ``Objective.batch_maxima``."""
    k, starts = objective.n_coef, objective.class_starts
    # Each constraint must concern coefficients alone, or fix one other parameter.
    for constraints in constraint_sets:
        rest = constraints.matrix[:, k:].any(1)
        if (np.count_nonzero(constraints.matrix[rest], axis=1) > 1).any():
            return None
    domain = objective.rho_domain
    if len(starts) > 200 or (domain is not None and domain.contains(domain.lower)):
        return None
    errors = objective.contrast(np.ascontiguousarray(objective.noise(x, size, rng).T))
    squares = np.add.reduceat(errors**2, starts, axis=1)
    parts = list(
        zip(
            *(
                np.split(a, starts[1:], axis=1)
                for a in (objective.contrasts[:k], errors)
            ),
            strict=True,
        )
    )
    grams = np.array([design @ design.T for design, _ in parts])
    crosses = np.array([each @ design.T for design, each in parts]).transpose(1, 0, 2)
    return [
        _search(objective, x, each.matrix, grams, crosses, squares)
        for each in constraint_sets
    ]


@np.errstate(all="ignore")  # a sample that fails is NaN, and is counted
def _search(
    objective: Any,
    x: Array,
    rows: Array,
    grams: Array,
    crosses: Array,
    squares: Array,
) -> Array:
    k, n, mass = objective.n_coef, len(squares), objective.mass
    _, true_scale, true_rho = objective.split(x)
    on_coef = rows[rows[:, :k].any(1), :k]
    free = np.eye(k)
    if len(on_coef):
        free = null_space(on_coef / np.linalg.norm(on_coef, axis=1)[:, None], 1e-14)
    grams, crosses = free.T @ grams @ free, crosses @ free

    def profile(rho: Array) -> Array:
        h = objective.shape(rho[:, None, None])[0]
        precision = (objective.coef / h).sum(1)
        cross = np.einsum("nc,nca->na", precision, crosses)
        step = np.linalg.solve(np.tensordot(precision, grams, 1), cross[:, :, None])[
            :, :, 0
        ]
        total = (precision * squares).sum(1) - (step * cross).sum(1)
        scale = (
            np.full(n, true_scale) if rows[:, objective.i_scale].any() else total / mass
        )
        value = mass * np.log(2 * np.pi * scale) + total / scale
        value += (objective.coef * np.log(h)).sum(1) @ objective.class_mass
        return np.column_stack(
            [value / -2, x[:k] + step @ free.T, objective.in_order(scale, rho).T]
        )

    domain = objective.rho_domain
    if domain is None or rows[:, objective.i_rho].any():
        return profile(np.full(n, true_rho))

    def height(linked: Array) -> Array:
        return profile(domain.inverse(np.clip(linked, -25, 25)))[:, 0]

    grid = domain.link(np.append(objective.candidates(), true_rho))
    linked = grid[np.argmax([height(np.full(n, each)) for each in grid], axis=0)]
    for _ in range(30):
        left, here, right = (height(linked + h) for h in (-1e-3, 0.0, 1e-3))
        slope, bend = (right - left) / 2e-3, (2 * here - left - right) / 1e-6
        step = slope / np.maximum(np.maximum(bend, 2 * np.abs(slope)), 1e-300)
        linked = linked + step
        if np.abs(step).max() < 1e-4:
            break
    found = profile(domain.inverse(np.clip(linked, -25, 25)))
    found[np.abs(step) > 1e-4] = np.nan
    return found
