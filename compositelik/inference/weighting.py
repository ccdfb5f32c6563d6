"""Weights over classes of components, chosen to approximate the full score.

For each parameter the best weights project the full score onto the classes' scores
(Lindsay, Yi and Sun 2011): they minimise w'Sw / 2 - w'h, where S is those scores'
covariance and h their sensitivity. An L1 penalty then trades classes for efficiency.
"""

from contextlib import suppress

import numpy as np
from scipy.optimize import nnls

from compositelik._types import Array
from compositelik.errors import UnavailableError
from compositelik.inference.efficiency import expected_information
from compositelik.inference.optimize import maximize
from compositelik.inference.subspace import Constraints
from compositelik.likelihoods.equations import WeightedEquations
from compositelik.likelihoods.objective import Classes, Objective


def pilot_estimate(objective: Objective) -> Array:
    found = maximize(objective)
    if not found.converged or found.at_edge:
        raise UnavailableError(
            "The pilot fit found no maximum inside the domain, so no weights can be "
            "estimated from it. Use the default weights."
        )
    return objective.nearest_joint(found.x)


def best_weights(cov: Array, gain: Array, signed: bool) -> Array:
    """The minimiser of w' cov w / 2 - w' gain; not negative unless ``signed``."""
    used = cov.diagonal() > 0
    scale = np.sqrt(cov.diagonal()[used])
    # A slight ridge settles the weights of classes whose scores are collinear.
    unit = cov[np.ix_(used, used)] / np.outer(scale, scale) + 1e-9 * np.eye(len(scale))
    root = np.linalg.cholesky(unit)
    target = np.linalg.solve(root, gain[used] / scale)
    found = (
        np.linalg.solve(root.T, target)
        if signed
        else nnls(root.T, target, maxiter=50 * len(scale))[0]
    )
    weights = np.zeros(len(gain))
    weights[used] = found / scale
    return weights


def pooled(classes: Classes) -> tuple[Array, Array]:
    """One problem for all parameters, each scaled by the information it can reach."""
    reach = [
        h @ best_weights(s, h, True)
        for s, h in zip(classes.cov, classes.gain, strict=True)
    ]
    scale = 1 / np.where(np.array(reach) > 0, reach, np.inf)
    return np.tensordot(scale, classes.cov, 1), scale @ classes.gain


def normalized(weights: Array, counts: Array) -> Array:
    """Weights whose mean size over the components in use is one."""
    return weights * counts[weights != 0].sum() / (np.abs(weights) @ counts)


def variances(objective: Objective, x: Array) -> Array:
    try:
        found = expected_information(objective, x, Constraints.none(len(x)))
    except (UnavailableError, np.linalg.LinAlgError):
        return np.full(len(x), np.inf)
    return found.mcle_cov.diagonal()


def optimally_weighted(
    objective: Objective,
) -> tuple[Objective, list[str], Array | None]:
    """The reweighted objective, its classes, and their weights by group of parameters.

    The pilot estimate is itself from such weights, since they are only as good as it.
    """
    pilot = pilot_estimate(objective)
    found = _weighted_at(objective, pilot)
    with suppress(UnavailableError):
        for _ in range(3 if found[2] is not None else 0):
            # Half steps, because weights that cancel make whole ones overshoot.
            pilot = (pilot + pilot_estimate(found[0])) / 2
            found = _weighted_at(objective, pilot)
    return found


def _weighted_at(
    objective: Objective, pilot: Array
) -> tuple[Objective, list[str], Array | None]:
    """A likelihood is kept wherever an estimating equation would gain under 2%."""
    x = objective.weighting_point(pilot)
    classes = objective.classes(x)
    common = normalized(best_weights(*pooled(classes), False), classes.counts)
    separate = [
        normalized(best_weights(s, h, True), classes.counts) if h.any() else common
        for s, h in zip(classes.cov, classes.gain, strict=True)
    ]
    parts = [objective.reweighted(each) for each in separate]
    options: list[tuple[Objective, Array | None]] = [
        (objective.reweighted(common), common[None]),
        (objective, None),
        (WeightedEquations(objective, x, parts, classes.source), np.array(separate)),
    ]
    found = np.array([variances(each, x) for each, _ in options])
    worst = (found / found.min(0)).max(1)
    best = int(np.argmin(worst[:2]))
    chosen, weights = options[2 if worst[best] > 1.02 * worst[2] else best]
    return chosen, classes.labels, weights


def sparse_weights(classes: Classes, steps: int) -> list[tuple[float, Array]]:
    """Penalties from the strongest down to none, each with its classes' weights.

    The penalty selects the classes, and their weights are then refitted without it.
    """
    cov, gain = pooled(classes)
    allowed = np.flatnonzero(~classes.optional)
    cov, gain, cost = (
        cov[np.ix_(allowed, allowed)],
        gain[allowed],
        classes.counts[allowed],
    )
    path, seen = [], set()
    for penalty in (gain / cost).max() * np.append(
        np.geomspace(0.99, 1e-4, steps - 1), 0
    ):
        kept = best_weights(cov, gain - penalty * cost, False) > 0
        weights = np.zeros(len(classes.counts))
        weights[allowed[kept]] = best_weights(
            cov[np.ix_(kept, kept)], gain[kept], False
        )
        weights[weights < 1e-6 * weights.max()] = 0
        if (key := (weights > 0).tobytes()) not in seen:
            seen.add(key)
            path.append((float(penalty), normalized(weights, classes.counts)))
    return path
