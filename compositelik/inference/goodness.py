"""The ratio test of a model against a saturated one."""

import numpy as np
from scipy import linalg

from compositelik._types import Array
from compositelik.errors import UnavailableError, check_memory
from compositelik.inference.optimize import Maximum, maximize
from compositelik.inference.quadratic import upper_tail
from compositelik.inference.ratio import (
    ADJUSTMENTS,
    TestResult,
    raw_statistic,
    reference_tail,
)
from compositelik.inference.subspace import Constraints, try_solver
from compositelik.likelihoods.objective import Objective, as_dense

FIT_ADJUSTMENTS = ("weighted_chi2", "satterthwaite", "first_moment")


def _weights(null: Maximum, tangents: Array) -> tuple[Array, float]:
    """The eigenvalues, and the part of their squares that pairs a unit with itself."""
    solver = try_solver(as_dense(-null.derivatives.hessian))
    # Far from the saturated maximum, the observed H need not be positive definite.
    solver = solver or try_solver(as_dense(null.objective.sensitivity(null.x)))
    if solver is None:
        raise UnavailableError("The saturated model's information is singular here.")
    across = linalg.qr(solver.factor @ tangents)[0][:, tangents.shape[1] :]
    across = linalg.solve_triangular(solver.factor, across)
    gram, own = np.zeros((across.shape[1],) * 2), 0.0
    for block in null.objective.unit_scores(null.x):
        scores = block @ across
        gram += scores.T @ scores
        own += ((scores**2).sum(1) ** 2).sum()
    return np.linalg.eigvalsh(gram)[::-1].clip(0), own


def against_saturated(
    saturated: Objective, point: Array, tangents: Array, adjustment: str
) -> TestResult:
    """Test the model that is fitted at ``point`` and can move along ``tangents``.

    The weights are the eigenvalues of (inv(H) - D inv(D'HD) D') J, with D the
    tangents, and the saturated model's H and J at ``point``.
    """
    size, d = len(point), len(point) - tangents.shape[1]
    if d < 1:
        raise UnavailableError(
            "The model has as many parameters as the saturated one, so there is no "
            "restriction to test."
        )
    check_memory(5 * size**2, "The test of overall fit", "Test fewer items at a time.")
    best = maximize(saturated, start=point, tol=1e-6)
    if not best.converged:
        raise UnavailableError("The fit of the saturated model did not converge.")
    null = Maximum(saturated, point, Constraints.none(size))
    raw, (values, own) = raw_statistic(best, null), _weights(null, tangents)
    mean, squares = values.mean(), values @ values
    method = f"Test of overall fit, {ADJUSTMENTS[adjustment]}"
    if adjustment == "weighted_chi2":
        # Sample eigenvalues are too far apart, the more so the fewer units there are
        # for each. Only products of different units add to the statistic's variance.
        spread = squares - d * mean**2
        kept = np.sqrt(1 - own / spread) if spread > own else 0.0
        pvalue = upper_tail(mean + kept * (values - mean), np.ones(d), raw)
        reference = f"a weighted sum of {d} chi2(1)"
        return TestResult(float(raw / mean), pvalue, d, raw, values, method, reference)
    df = float((d * mean) ** 2 / squares) if adjustment == "satterthwaite" else d
    statistic = float(raw * df / (d * mean))
    pvalue, reference = reference_tail(statistic, df, np.inf, False)
    return TestResult(statistic, pvalue, df, raw, values, method, reference)
