"""Composite log-likelihoods, adjusted so that their curvature is the Godambe one."""

import numpy as np

from compositelik._types import Array
from compositelik.errors import UnavailableError
from compositelik.inference.optimize import Maximum
from compositelik.likelihoods.function import Dependence, FunctionObjective, Functions
from compositelik.likelihoods.objective import Derivatives, as_dense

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
        values = Functions(lambda x: np.array([self(x) - self.peak]))
        objective = FunctionObjective(
            values, fit.x, fit.objective.domains, Dependence(np.zeros(1, int))
        )
        # The vertical adjustment has no second derivative at its centre.
        hessian = -self.back.T @ self.godambe @ self.back
        centre = Derivatives(0.0, np.zeros(len(fit.x)), hessian)
        return Maximum(objective, fit.x, fit.constraints, found=centre)
