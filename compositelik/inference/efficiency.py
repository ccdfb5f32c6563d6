"""What a composite likelihood loses against the full likelihood."""

from typing import NamedTuple

import numpy as np

from compositelik._types import Array
from compositelik.errors import UnavailableError
from compositelik.inference.subspace import Constraints, try_solver
from compositelik.likelihoods.objective import (
    Objective,
    ScoreBlocks,
    as_dense,
    outer_sum,
)

SIMULATED_UNITS = 2000


class Information(NamedTuple):
    """Expected matrices over all parameters, and the two estimators' covariances."""

    sensitivity: Array
    variability: Array
    fisher: Array
    basis: Array | None
    mcle_cov: Array
    mle_cov: Array

    def overall(self) -> float:
        """(det G / det I) ** (1 / p) over the p free parameters."""
        p = len(self.fisher)
        scale = np.sqrt(self.fisher.diagonal())
        free = np.eye(p) if self.basis is None else self.basis * scale[:, None]
        free = np.linalg.qr(free)[0] * scale[:, None]
        mcle, mle = (
            np.linalg.slogdet(free.T @ cov @ free)[1]
            for cov in (self.mcle_cov, self.mle_cov)
        )
        return float(np.exp((mle - mcle) / free.shape[1])) if free.size else np.nan


def widen(constraints: Constraints, objective: Objective, size: int) -> Constraints:
    """The same constraints on the ``size`` parameters of the full likelihood."""
    rows = np.zeros((len(constraints), size))
    rows[:, objective.shared()] = constraints.matrix
    return Constraints(rows, constraints.values)


def _simulated_moments(
    objective: Objective, x: Array, law: Array
) -> tuple[Array, ScoreBlocks, Array]:
    """H, J and I from the scores of the same simulated units.

    H is the covariance of the composite score with the full one. Taken so, the
    efficiency is a squared correlation: at most one, and precise when it is high.
    """
    if not objective.full().in_domain(law):
        raise UnavailableError("The full likelihood needs a correlation of at least 0.")
    rng = np.random.default_rng(0)
    own: list[Array] = []
    full: list[Array] = []
    count = -(-max(SIMULATED_UNITS, 100 * len(x)) // objective.n_units)
    for _ in range(count):
        sample = objective.simulated(x, rng)
        own += sample.unit_scores(x)
        full += sample.full().unit_scores(law)
    composite, whole = (np.vstack(each) / np.sqrt(count) for each in (own, full))
    cross = composite.T @ whole[:, objective.shared()]
    # H is symmetric and its estimate is not. Turning the scores to match leaves the
    # sandwich as it is.
    sensitivity = (cross + cross.T) / 2
    turned = composite @ np.linalg.solve(cross.T, sensitivity)
    return sensitivity, [turned].copy, whole.T @ whole


def expected_information(
    objective: Objective, x: Array, constraints: Constraints
) -> Information:
    """H, J and I at ``x``. Parameters that only the full model has are nuisances."""
    law, shared = objective.law(x), objective.shared()
    if objective.exact_moments:
        sensitivity = as_dense(objective.sensitivity(x))
        blocks = objective.variability_blocks(x)
        if objective.joint_seconds() < 1:
            blocks = list(blocks()).copy
        whole = as_dense(objective.full().sensitivity(law))
    else:
        sensitivity, blocks, whole = _simulated_moments(objective, x, law)
    basis = constraints.basis(sensitivity.diagonal())
    wide_basis = widen(constraints, objective, len(law)).basis(whole.diagonal())
    bread, inverse = try_solver(sensitivity, basis), try_solver(whole, wide_basis)
    if bread is None or inverse is None:
        raise UnavailableError("The expected information is singular here.")
    fisher = whole[np.ix_(shared, shared)]
    if (rest := np.setdiff1d(np.arange(len(law)), shared)).size:
        cross = whole[np.ix_(rest, shared)]
        fisher = fisher - cross.T @ np.linalg.solve(whole[np.ix_(rest, rest)], cross)
    mcle_cov = outer_sum(lambda: (bread.solve(block.T).T for block in blocks()), len(x))
    mle_cov = inverse.solve(np.eye(len(law))[:, shared])[shared]
    variability = outer_sum(blocks, len(x))
    return Information(sensitivity, variability, fisher, basis, mcle_cov, mle_cov)
