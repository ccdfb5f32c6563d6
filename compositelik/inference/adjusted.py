"""Composite log-likelihoods, adjusted so that their curvature is the Godambe one."""

import numpy as np

from compositelik._types import Array
from compositelik.errors import UnavailableError
from compositelik.inference.optimize import Maximum
from compositelik.likelihoods.objective import Derivatives, Objective, as_dense

SURFACES = ("curvature", "magnitude", "vertical", "cholesky", "spectral", "none")


def _symmetric_root(matrix: Array) -> Array:
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * np.sqrt(values)) @ vectors.T


class AdjustedLoglike:
    """A function of x, from a fit and its covariance ``cov``.

    ``frame`` maps the free coordinates onto x. The spectral root alone depends on it.
    """

    def __init__(self, fit: Maximum, cov: Array, adjustment: str, frame: Array) -> None:
        self.objective, self.centre, self.peak = fit.objective, fit.x, fit.value
        self.adjustment, self.frame, self.back = (
            adjustment,
            frame,
            np.linalg.pinv(frame, 0),
        )
        self.sensitivity = -frame.T @ as_dense(fit.derivatives.hessian) @ frame
        self.cov = self.back @ cov @ self.back.T
        try:
            np.linalg.cholesky(self.cov)
            self.godambe = np.linalg.inv(self.cov)
            roots = [np.linalg.cholesky(m).T for m in (self.sensitivity, self.godambe)]
        except np.linalg.LinAlgError:
            raise UnavailableError(
                "The sandwich is singular: there are too few units for the parameters."
            ) from None
        if adjustment == "spectral":
            roots = [_symmetric_root(m) for m in (self.sensitivity, self.godambe)]
        self.stretch = frame @ np.linalg.solve(*roots)

    def __call__(self, x: Array) -> float:
        objective, step = self.objective, self.back @ (x - self.centre)
        if not objective.is_admissible(x):
            return -np.inf
        if self.adjustment == "none":
            return objective.value(x)
        if self.adjustment == "magnitude":
            return objective.value(x) * len(step) / (self.sensitivity * self.cov).sum()
        if self.adjustment == "vertical":
            naive = step @ self.sensitivity @ step
            ratio = step @ self.godambe @ step / naive if naive else 0.0
            return self.peak + ratio * (objective.value(x) - self.peak)
        return objective.value(self.centre + self.stretch @ step)

    def maximum(self, fit: Maximum) -> Maximum:
        """The fit as the maximum of this function, to be profiled like any other."""
        return Maximum(_Surface(self, fit), fit.x, fit.constraints)


class _Surface(Objective):
    """A vertically or horizontally adjusted likelihood, less its peak."""

    def __init__(self, adjusted: AdjustedLoglike, fit: Maximum) -> None:
        self.adjusted, self.inner, back = adjusted, fit.objective, adjusted.back
        self.domains, self.mass = self.inner.domains, self.inner.mass
        self.naive, self.curvature = (
            back.T @ each @ back for each in (adjusted.sensitivity, adjusted.godambe)
        )

    def start(self) -> Array:
        return self.adjusted.centre

    def value(self, x: Array) -> float:
        return self.adjusted(x) - self.adjusted.peak

    def derivatives(self, x: Array) -> Derivatives | None:
        own, step = self.adjusted, x - self.adjusted.centre
        vertical = own.adjustment == "vertical"
        turn = np.eye(len(x)) if vertical else own.stretch @ own.back
        inside = self.inner.is_admissible(x)
        if not (inside and (found := self.inner.derivatives(own.centre + turn @ step))):
            return None
        gain, score, hessian = (
            found.value - own.peak,
            found.score,
            as_dense(found.hessian),
        )
        if not vertical:
            return Derivatives(gain, score @ turn, turn.T @ hessian @ turn)
        pull = self.naive @ step
        if not (size := step @ pull):  # the centre, where there is no second derivative
            return Derivatives(0.0, step, -self.curvature)
        ratio = step @ self.curvature @ step / size
        slope = 2 * (self.curvature @ step - ratio * pull) / size
        cross = np.outer(slope, score - 2 * gain * pull / size)
        bend = 2 * gain * (self.curvature - ratio * self.naive) / size
        return Derivatives(
            ratio * gain,
            ratio * score + gain * slope,
            ratio * hessian + cross + cross.T + bend,
        )

    def sensitivity(self, x: Array) -> Array:
        return self.curvature

    def contributions(self, x: Array) -> Array:
        return np.array([self.value(x)])

    def scores(self, x: Array) -> list[Array]:
        raise UnavailableError("An adjusted likelihood has no components.")
