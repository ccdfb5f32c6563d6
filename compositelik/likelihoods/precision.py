"""Sparse symmetric matrices: determinants, traces with their inverse, and draws."""

from contextlib import suppress
from itertools import combinations
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from compositelik._types import Array
from compositelik.errors import UnavailableError

SINGULAR = "The precision matrix is too close to singular."


def factorize(matrix: Any) -> Any:
    """L D L' under a fill-reducing order, as SuperLU's object with U = D L'."""
    options = {"SymmetricMode": True}
    return splu(sparse.csc_array(matrix), "MMD_AT_PLUS_A", 0.0, options=options)


def is_definite(matrix: Any) -> bool:
    """Whether a matrix with a unit diagonal is positive definite, in linear memory."""
    if abs(matrix).sum(1).max() < 2 - 1e-12:
        return True
    # Conjugate gradients cannot reduce a residual along a negative direction unseen.
    residual = 1 + np.random.default_rng(0).standard_normal(matrix.shape[0])
    direction, size = residual.copy(), residual @ residual
    for _ in range(2000):
        image = matrix @ direction
        if (curvature := direction @ image) <= 1e-12 * (direction @ direction):
            return False
        residual -= size / curvature * image
        previous, size = size, residual @ residual
        if size < 1e-10:
            return True
        direction = residual + size / previous * direction
    return bool((factorize(matrix).U.diagonal() > 0).all())


def _log_pivots(matrix: Any) -> Array:
    pivots = factorize(matrix).U.diagonal()
    if (pivots.real <= 0).any():
        raise UnavailableError(SINGULAR)
    return np.log(pivots)


def inverse_trace(matrix: Any, other: Any) -> float:
    """tr(matrix^-1 other): the slope of a log-determinant, by a complex step."""
    if not (size := abs(other).max()):
        return 0.0
    step = 1e-20 / size
    return _log_pivots(matrix + 0.5j * step * (other + other.T)).imag.sum() / step


def _along(matrix: Any, direction: Any) -> tuple[float, float, float]:
    """The log-determinant and two derivatives, by a step well short of singularity."""
    step = 1e-6
    while step > 1e-17:
        shift, reach = direction * (step * np.sqrt(1j)), 1.0
        with suppress(UnavailableError):
            up, down = _log_pivots(matrix + shift), _log_pivots(matrix - shift)
            even, odd = (up + down).sum(), (up - down).sum()
            # This bounds the step as a share of the distance to a singular matrix.
            if (reach := abs(even.imag) ** 0.5) < 1e-2:
                slope = (odd.real + odd.imag) / 8**0.5 / step
                return even.real / 2, slope, even.imag / step**2
        step *= 2e-3 / reach
    raise UnavailableError(SINGULAR)


def log_determinant(matrix: Any, directions: list[Any]) -> tuple[float, Array, Array]:
    """log |matrix + sum(t_k directions_k)| at t = 0, its gradient and its Hessian.

    Two steps along the root of i give all three with an error of fourth order, so
    no inverse is formed.
    """
    sizes = np.array([abs(each).sum(1).max() or 1.0 for each in directions])
    units = [each / size for each, size in zip(directions, sizes, strict=True)]

    values, gradient, bends = np.array([_along(matrix, each) for each in units]).T
    hessian = np.diag(bends)
    for k, m in combinations(range(len(units)), 2):
        both = _along(matrix, units[k] + units[m])[2]
        hessian[k, m] = hessian[m, k] = (both - bends[k] - bends[m]) / 2
    return values[0], gradient * sizes, hessian * np.outer(sizes, sizes)


def draw_normal(factor: Any, count: int, rng: np.random.Generator) -> Array:
    """Columns whose precision is the matrix that was factorised."""
    white = rng.standard_normal((factor.shape[0], count))
    coloured = factor.L @ (np.sqrt(factor.U.diagonal())[:, None] * white)
    return factor.solve(coloured[factor.perm_r])
