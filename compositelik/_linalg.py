"""Small array routines, shaped for long rows and few columns."""

from collections import deque
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from scipy.linalg.lapack import dtbtrs

from compositelik._types import Array, Indices, Mask

# A stretch of a series this long stays in cache, and needs no fresh memory.
STRETCH = 8192


def chunks(n: int, width: int = 1, size: int = 1_000_000) -> Iterator[slice]:
    """Split n rows of this width into parts of about ``size`` numbers."""
    step = max(1, size // max(width, 1))
    return (slice(begin, min(begin + step, n)) for begin in range(0, n, step))


def sum_by(owner: Indices, rows: Array, size: int) -> Array:
    """Sum each of ``rows`` by owner: owners by rows."""
    return np.array([np.bincount(owner, row, size) for row in rows], dtype=float).T


def cross_products(left: Array, right: Array) -> Array:
    """``left @ right.T``. For a few long rows, dot products beat one BLAS call."""
    if len(left) > 7:
        return left @ right.T
    return np.vecdot(left[:, None], right[None])


def gram_matrix(rows: Array) -> Array:
    return cross_products(rows, rows)


def gram_by_group(rows: Array, index: Indices, size: int) -> Array:
    """For each group, the Gram matrix of the columns over its rows."""
    ordered = rows if size == 1 else rows[np.argsort(index, kind="stable")]
    parts = np.split(ordered, np.cumsum(np.bincount(index, minlength=size))[:-1])
    return np.array([part.T @ part for part in parts])


def gram_roots(grams: Array) -> Array:
    """R with R R' equal to each of a stack of semi-definite matrices."""
    scale = np.sqrt(np.maximum(grams.diagonal(axis1=1, axis2=2), 0))
    scale = np.where(scale > 0, scale, 1.0)
    values, vectors = np.linalg.eigh(grams / (scale[:, :, None] * scale[:, None, :]))
    return scale[:, :, None] * vectors * np.sqrt(np.maximum(values, 0))[:, None, :]


def block_diagonal(upper: Array, lower: Array) -> Array:
    k = len(upper)
    result = np.zeros((k + len(lower),) * 2)
    result[:k, :k], result[k:, k:] = upper, lower
    return result


def is_positive_definite(matrix: Array) -> bool:
    scale = np.sqrt(matrix.diagonal())
    return bool(np.linalg.eigvalsh(matrix / np.outer(scale, scale))[0] > 1e-12)


def recur(factor: Array, rows: Array, backward: bool = False) -> Array:
    """Solve z_t = row_t + factor_t z_(t-1) for each row.

    ``backward`` solves the transpose, z_t = row_t + factor_(t+1) z_(t+1).
    """
    if len(rows):
        band = np.zeros((len(factor), 2))
        np.negative(factor[1:], out=band[:-1, 1])
        rows = dtbtrs(band.T, rows.T, "L", "T" if backward else "N", "U")[0].T
    return rows


def padded_precisions(matrix: Array, subsets: Mask) -> tuple[Array, Array]:
    """Inverses of the blocks on ``subsets``, padded with zeros, and log |2 pi block|.

    Leading axes of ``matrix`` come before the axis of the subsets.
    """
    scale = np.sqrt(matrix.diagonal(axis1=-2, axis2=-1))
    outer = scale[..., None, :, None] * scale[..., None, None, :]
    both = subsets[:, :, None] & subsets[:, None, :]
    blocks = np.where(both, matrix[..., None, :, :] / outer, np.eye(subsets.shape[1]))
    log_det = np.linalg.slogdet(blocks)[1] + np.log(2 * np.pi * scale**2) @ subsets.T
    return np.linalg.inv(blocks) * both / outer, log_det


def stacked_cholesky(matrices: Array) -> Array:
    """Factor in place small matrices that are stacked on the last axis.

    Only the lower triangles are set. Vectors along the stack beat a LAPACK call for
    each matrix. Raises ``LinAlgError`` if one is singular.
    """
    for j in range(len(matrices)):
        column = matrices[j:, j]
        if j:
            column -= np.einsum("ikc,kc->ic", matrices[j:, :j], matrices[j, :j])
        if not column[0].min() > 1e-14:
            raise np.linalg.LinAlgError
        column /= np.sqrt(column[0])
    return matrices


def forward_substitute(roots: Array, right: Array) -> Array:
    """Solve with a ``stacked_cholesky``; ``right`` may have leading axes."""
    result = right.copy()
    for j in range(len(roots)):
        if j:
            result[..., j, :] -= np.einsum(
                "...kc,kc->...c", result[..., :j, :], roots[j, :j]
            )
        result[..., j, :] /= roots[j, j]
    return result


def back_substitute(roots: Array, right: Array) -> Array:
    """Solve with the transpose of a ``stacked_cholesky``."""
    flipped = roots[::-1, ::-1].transpose(1, 0, 2)
    return forward_substitute(flipped, right[..., ::-1, :])[..., ::-1, :]


class Secants:
    """Corrects rough information matrices by the changes in the score on a search."""

    def __init__(self) -> None:
        self.visited: deque[tuple[Array, Array]] = deque(maxlen=12)

    def corrected(self, x: Array, score: Array, information: Array) -> Array:
        """BFGS updates for the last steps, which keep it positive definite."""
        self.visited.append((x, score))
        for (old, before), (new, after) in pairwise(self.visited):
            step, change = new - old, before - after
            expected = information @ step
            if 10 * (step @ expected) > step @ change > (step @ expected) / 10:
                both = np.array([change, expected])
                sizes = np.array([1, -1]) / (both @ step)
                information = information + both.T * sizes @ both
        return information
