"""The working coordinates of the regression coefficients.

The engine sees an orthonormal design and a response with its least-squares fit
removed. So no unit or offset in the data affects its conditioning.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtri

from compositelik._linalg import STRETCH, chunks, gram_matrix
from compositelik._types import Array, Mask
from compositelik.errors import listing


@dataclass(frozen=True)
class Coordinates:
    """Natural parameters are ``origin + T x``; T repeats ``block`` for each outcome.

    Parameters after the coefficients are the same in both.
    """

    block: Array
    inverse: Array
    origin: Array

    def _times(self, block: Array, columns: Array) -> Array:
        n, k = len(self.origin), len(block)
        result = np.array(columns, dtype=float)
        if n and result.size:
            result[:n] = (block @ result[:n].reshape(n // k, k, -1)).reshape(
                result[:n].shape
            )
        return result

    def push(self, directions: Array) -> Array:
        """T times a vector, or times each column."""
        return self._times(self.block, directions)

    def to_natural(self, x: Array) -> Array:
        params = self.push(x)
        params[: len(self.origin)] += self.origin
        return params

    def to_working(self, params: Array) -> Array:
        shifted = np.array(params, dtype=float)
        shifted[: len(self.origin)] -= self.origin
        return self._times(self.inverse, shifted)

    def origin_in_working(self) -> Array:
        """The origin's coefficients on the orthonormal design."""
        return self._times(self.inverse, self.origin)

    def working_rows(self, rows: Array) -> Array:
        """Linear functions of the natural parameters, as functions of x."""
        return self._times(self.block.T, rows.T).T

    def natural_scores(self, scores: Array) -> Array:
        """Gradients in x (rows), as gradients in the natural parameters."""
        return self._times(self.inverse.T, scores.T).T

    def natural_information(self, matrix: Array) -> Array:
        return self.natural_scores(self.natural_scores(matrix).T)

    def natural_cov(self, matrix: Array) -> Array:
        return self.push(self.push(matrix).T)


def _triangle(design: Array, names: list[str], where: str = "") -> Array:
    """R with R'R = X'X / n, for X' in ``design``; raises if X is collinear."""
    k, n = design.shape
    gram = gram_matrix(design) / n
    triangle, failed = dpotrf(gram)
    if not failed and (triangle.diagonal() ** 2 > 1e-5 * gram.diagonal()).all():
        return triangle
    # The Gram matrix squares the condition number, so it cannot judge hard cases.
    if n < k:
        raise ValueError(
            f"exog has {k} columns but only {n} observations{where}, so they are "
            "collinear. Use fewer regressors."
        )
    triangle = np.linalg.qr(design.T, mode="r") / np.sqrt(n)
    norms = np.sqrt(gram.diagonal())
    _, values, vectors = np.linalg.svd(triangle / np.where(norms > 0, norms, 1.0))
    if values[-1] < 2e-13:
        involved = np.abs(vectors[values < 2e-13]).max(0) > 1e-9
        raise ValueError(
            f"exog is collinear{where}: columns "
            f"{listing((names[j] for j in np.flatnonzero(involved)), 12)} are linearly "
            "dependent, or all zero. Remove one of them."
        )
    return triangle


def whitening(rows: Array, origin: Array) -> Coordinates:
    """Coordinates about ``origin`` in which these gradients are orthonormal."""
    triangle = np.linalg.qr(rows, mode="r") / np.sqrt(len(rows))
    if not (
        np.abs(triangle.diagonal()) > 1e-10 * np.linalg.norm(triangle, axis=0)
    ).all():
        triangle = np.eye(len(origin))
    return Coordinates(np.linalg.inv(triangle), triangle, origin)


def check_rank(exog: Array, names: list[str], where: str = "") -> None:
    _triangle(np.asarray(exog, dtype=float).T, names, where)


def _remove_fit(y: Array, design: Array, name: str, out: Array) -> Array:
    """Least squares on a well-conditioned design; the residuals go to ``out``."""
    low, high = y.min(), y.max()
    if low == high:
        raise ValueError(
            f"endog {name!r} is constant, so its variance cannot be estimated. "
            "Check that it is the right column."
        )
    if not 1e-60 < high - low < 1e60:
        raise ValueError(
            f"endog {name!r} spans {high - low:.3g}, too extreme for the fourth powers "
            "that standard errors need. Change its unit."
        )
    coef = np.linalg.solve(gram_matrix(design), design @ y)
    np.subtract(y, np.dot(coef, design, out=out), out=out)
    if out @ out <= len(y) * (5e-15 * max(-low, high)) ** 2 + 1e-26 * (y @ y):
        raise ValueError(
            f"exog fits endog {name!r} exactly, so its variance cannot be estimated. "
            "Use fewer regressors, and check that the response is not among them."
        )
    return coef


def _whiten(exog: Array, names: list[str], out: Array) -> tuple[Array, Array]:
    """The block of T and its inverse; the orthonormal design goes to ``out``."""
    if not exog.shape[1]:
        return np.empty((0, 0)), np.empty((0, 0))
    out[:] = exog.T
    triangle = _triangle(out, names)
    block = dtrtri(triangle)[0]
    for part in chunks(len(exog), size=STRETCH):
        out[:, part] = np.dot(block.T, out[:, part])
    return block, triangle


def orthonormal(exog: Array, names: list[str]) -> tuple[Array, Coordinates]:
    """The design (n by k) with columns of mean square one, and its coordinates."""
    design = np.empty(exog.shape[::-1])
    block, inverse = _whiten(exog, names, design)
    return design.T.copy(), Coordinates(block, inverse, np.zeros(len(block)))


def working_data(
    y: Array, exog: Array, endog_name: str, exog_names: list[str]
) -> tuple[Array, Coordinates]:
    """One response: the design (k by n), with the residuals as a last row."""
    data = np.empty((exog.shape[1] + 1, len(y)))
    block, inverse = _whiten(exog, exog_names, data[:-1])
    coef = _remove_fit(y, data[:-1], endog_name, data[-1])
    return data, Coordinates(block, inverse, block @ coef)


def working_outcomes(
    y: Array, observed: Mask, exog: Array, endog_names: list[str], exog_names: list[str]
) -> tuple[Array, Array, Coordinates]:
    """Several responses: residuals with zero for missing cells, and the design."""
    design = np.empty(exog.shape[::-1])
    block, inverse = _whiten(exog, exog_names, design)
    columns, seen = np.ascontiguousarray(y.T), np.ascontiguousarray(observed.T)
    residuals, origin = np.zeros(columns.shape), []
    for j, name in enumerate(endog_names):
        if not seen[j].any():
            raise ValueError(f"endog {name!r} has no observed values; leave it out.")
        rows = slice(None) if seen[j].all() else seen[j]
        if len(design) and not seen[j].all():
            _triangle(exog[rows].T, exog_names, f" where {name!r} is observed")
        left = np.empty(seen[j].sum())
        origin.append(
            block @ _remove_fit(columns[j, rows], design[:, rows], name, left)
        )
        residuals[j, rows] = left
    return residuals.T, design.T, Coordinates(block, inverse, np.concatenate(origin))


def spans_constant(design: Array) -> bool:
    """Whether an orthonormal design (k by n) can fit a constant."""
    return bool((design.sum(1) ** 2).sum() > (1 - 1e-7) * design.shape[1] ** 2)
