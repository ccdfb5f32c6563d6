"""The leverage of independent units, for the one-step jackknife."""

from collections.abc import Callable
from typing import Any

import numpy as np

from compositelik._linalg import chunks
from compositelik._types import Array, Indices
from compositelik.errors import UnavailableError
from compositelik.likelihoods.objective import Deletions

# A unit with more leverage than this determines a direction by itself.
FULL_LEVERAGE = 1 - 1e-7


def free_span(basis: Array | None, begin: int, k: int) -> Array:
    """Orthonormal directions in which k coefficients, from ``begin`` on, are free."""
    if basis is None:
        return np.eye(k)
    vectors, values, _ = np.linalg.svd(basis[begin : begin + k], full_matrices=False)
    return vectors[:, values > 1e-12 * values.max(initial=0)]


def whitener(total: Array, basis: Array | None) -> Array:
    """Columns that span ``basis``, on which the matrix ``total`` is the identity."""
    free = np.eye(len(total)) if basis is None else basis
    try:
        return free @ np.linalg.inv(np.linalg.cholesky(free.T @ total @ free)).T
    except np.linalg.LinAlgError:
        raise UnavailableError("The information matrix is singular.") from None


def allow_for_curvature(
    scores: Array, total: Array, frame: Array, chosen: Any, n: int, excess: Any = 3.0
) -> Array:
    """Scores whose influence on the ``chosen`` parameters grows by ``excess`` / n.

    A unit that moves a variance or a correlation much also holds much of its
    curvature, so one step falls short of a refit. ``total`` is H, and ``frame`` its
    ``whitener``.
    """
    influence = scores @ (frame @ frame[chosen].T)
    return scores + (influence * np.clip(excess / n, -0.2, 0.6)) @ total[chosen]


def worth(shares: Array) -> float:
    """The number of equal units that spread a total as evenly as these do."""
    spread = shares @ shares
    return float(max(shares.sum() ** 2 / spread, 1.0)) if spread else len(shares)


def enlarge_scores(
    scores: Array,
    total: Array,
    basis: Array | None,
    traces: Callable[[Array], Array],
    matrices: Callable[[Indices], Array],
) -> Deletions:
    """H (H - H_i)^-1 s_i for each unit i, within the span of ``basis``.

    ``total`` is H, and ``matrices`` gives the H_i of chosen units. ``traces(B)``
    gives every tr(B H_i), in two rows: the coefficients' part and the rest.
    Leverages add up to the number of parameters, so only a few units can have
    much; the others are enlarged by their average leverage.
    """
    whiten = whitener(total, basis)
    p = whiten.shape[1]
    parts = traces(whiten @ whiten.T)
    leverage = parts.sum(0)
    heavy = leverage > min(max(p**4 / 1e8, 0.01), 0.5)
    enlarged = scores / (1 - np.where(heavy, 0.0, leverage) / max(p, 1))[:, None]
    blind = [np.empty((len(total), 0))]
    chosen = np.flatnonzero(heavy)
    for part in chunks(len(chosen), total.size):
        units = chosen[part]
        values, vectors = np.linalg.eigh(whiten.T @ matrices(units) @ whiten)
        directions, alone = whiten @ vectors, values > FULL_LEVERAGE
        along = (scores[units, None, :] @ directions)[:, 0]
        along *= values / np.where(alone, np.inf, 1 - values)
        enlarged[units] += (directions @ along[:, :, None])[:, :, 0] @ total
        blind.append(directions.transpose(1, 0, 2)[:, alone])
    return Deletions(
        lambda: [enlarged], np.hstack(blind), (worth(parts[0]), worth(parts[1]))
    )
