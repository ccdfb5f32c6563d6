"""Newton's method on the link scale, under linear constraints."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy import optimize, sparse

from compositelik._types import Array
from compositelik.errors import UnavailableError
from compositelik.inference.subspace import Constraints, Solver, try_solver
from compositelik.likelihoods.objective import (
    ArrowMatrix,
    Derivatives,
    Matrix,
    Objective,
    as_dense,
    check_dense,
)
from compositelik.structures.domains import Closed, Domain

SCIPY_METHODS = {
    "bfgs": "BFGS",
    "lbfgs": "L-BFGS-B",
    "cg": "CG",
    "ncg": "Newton-CG",
    "nm": "Nelder-Mead",
    "powell": "Powell",
    "minimize": "BFGS",
}
LONGEST_STEP = 2.0  # on the link scale
ROUGH_STEPS = 30


@dataclass
class Maximum:
    """Where the search ended. ``at_edge`` lists parameters held on the boundary."""

    objective: Objective
    x: Array
    constraints: Constraints
    converged: bool = True
    iterations: int = 0
    at_edge: list[int] = field(default_factory=list)
    found: Derivatives | None = None

    @cached_property
    def derivatives(self) -> Derivatives:
        found = self.found = self.found or self.objective.derivatives(self.x)
        assert found is not None
        if self.held != self.at_edge:
            # With a score left over, the observed curvature may not even be negative.
            return found._replace(hessian=-self.objective.sensitivity(self.x))
        return found

    @cached_property
    def value(self) -> float:
        return self.found.value if self.found else self.objective.value(self.x)

    @cached_property
    def held(self) -> list[int]:
        """The parameters on an edge that count as known.

        Where the objective continues smoothly past a bound, the unbounded estimate
        has the usual errors, and ignoring them would make all intervals too short.
        """
        objective = self.objective
        if not (self.at_edge and objective.smooth_at_zero) or objective.idle(self.x):
            return self.at_edge
        return [
            i
            for i in self.at_edge
            if not isinstance(domain := objective.domains[i], Closed)
            or (self.x[i] and type(domain) is not Closed)
        ]

    @cached_property
    def basis(self) -> Array | None:
        """The directions in which the estimate was free to move."""
        held = self.constraints.holding(self.x, self.held)
        return held.basis(self.derivatives.hessian.diagonal()) if len(held) else None

    @cached_property
    def bread(self) -> Solver:
        """The inverse of the observed H."""
        solver = try_solver(-self.derivatives.hessian, self.basis)
        if solver is None:
            raise UnavailableError(
                "The Hessian is not negative definite at the estimate: the data do "
                "not determine every parameter, or this is not a maximum."
            )
        return solver

    def influence_scaler(self, factors: Array) -> Array:
        """The matrix that turns scores so that each error grows by its factor."""
        hessian = as_dense(self.derivatives.hessian)
        return np.eye(len(factors)) - self.bread.solve(np.diag(factors - 1)) @ hessian


def maximize(
    objective: Objective,
    constraints: Constraints | None = None,
    start: Array | None = None,
    *,
    method: str = "newton",
    maxiter: int = 200,
    tol: float = 1e-10,
    callback: Callable[[Array], object] | None = None,
) -> Maximum:
    """Find the maximum. ``tol`` bounds the last step, in per-observation errors."""
    constraints = constraints or Constraints.none(len(objective.domains))
    x = objective.start() if start is None else start
    if start is None and objective.start_is_exact and not constraints:
        return Maximum(objective, x, constraints)
    done = 0
    if rough := objective.rough():
        steps = min(maxiter, ROUGH_STEPS)
        near = maximize(
            rough,
            constraints,
            x,
            method=method,
            maxiter=steps,
            tol=tol,
            callback=callback,
        )
        x, done, method = near.x, near.iterations, "newton"
    if constraints:
        check_dense(len(x))
        x = _meet(objective, x, constraints)
    if method != "newton" and maxiter and not np.isnan(objective.value(x)):
        x = _scipy_search(objective, x, constraints, SCIPY_METHODS[method], maxiter)
    best = _newton(objective, x, constraints, maxiter - done, tol, callback)
    best.iterations += done
    for other in (
        objective.restarts(best.x) if start is None and not constraints else ()
    ):
        found = _newton(objective, other, constraints, maxiter, tol)
        if found.converged and found.value > best.value + 1e-6:
            best = found
    compared = objective.start_compares_peaks and start is None and not constraints
    if best.converged and not compared:
        for rival in objective.rivals(best.x):
            allowed = not (constraints.matrix @ (rival - best.x)).any()
            if allowed and objective.value(rival) > best.value - 1e-9:
                best = _newton(objective, rival, constraints, maxiter, tol, callback)
    return best


def _linked(objective: Objective, constraints: Constraints) -> list[tuple[int, Domain]]:
    """Bounded parameters that no constraint touches, so may follow a curved path."""
    touched = np.count_nonzero(constraints.matrix, axis=0)
    return [(i, domain) for i, domain in objective.bounded if not touched[i]]


def _move(x: Array, step: Array, linked: list[tuple[int, Domain]]) -> Array:
    moved = x + step
    for i, domain in linked:
        if step[i]:  # the round trip through the link would move it off a bound
            moved[i] = domain.inverse(domain.link(x[i]) + step[i] / domain.slope(x[i]))
    return moved


def _add_diagonal(matrix: Matrix, diagonal: Array) -> Matrix:
    if isinstance(matrix, ArrowMatrix):
        return ArrowMatrix(matrix.matrix + sparse.diags_array(diagonal), matrix.leaves)
    return matrix + np.diag(diagonal)


def _safe_solver(objective: Objective, x: Array, basis: Array | None) -> Solver:
    """Fisher scoring, damped if need be. It only directs the search."""
    expected = objective.quick_sensitivity(x)
    size = np.abs(expected.diagonal())
    size[size == 0] = 1.0
    for damping in (0.0, 1e-8, 1e-4, 1.0, 1e4):
        if solver := try_solver(_add_diagonal(expected, damping * size), basis):
            return solver
    return Solver(np.diag(size), basis)


def _edges(
    movable: list[tuple[int, Domain]], x: Array, score: Array
) -> dict[int, float]:
    """Parameters to hold on an edge. A closed one lets go at an inward score."""
    return {
        i: edge
        for i, domain in movable
        if (edge := domain.edge(x[i])) is not None
        and not (
            isinstance(domain, Closed) and (score[i] > 0) == (edge == domain.lower)
        )
    }


def _room(x: Array, step: Array, linked: list[tuple[int, Domain]]) -> dict[int, float]:
    """The lengths of the step that take parameters to their closed bounds."""
    room = {}
    for i, domain in linked:
        bound = domain.upper if step[i] > 0 else domain.lower
        if isinstance(domain, Closed) and step[i] and np.isfinite(bound):
            gap = (domain.link(bound) - domain.link(x[i])) * domain.slope(x[i])
            room[i] = float(gap / step[i] * (1 + 1e-9))
    return room


def _newton(
    objective: Objective,
    x: Array,
    constraints: Constraints,
    maxiter: int,
    tol: float,
    callback: Callable[[Array], object] | None = None,
) -> Maximum:
    here = objective.derivatives(x)
    if here is None:
        raise UnavailableError("The starting values lie outside the model's domain.")
    movable = _linked(objective, constraints)
    at_edge: list[int] = []
    linked, basis = movable, constraints.basis(here.hessian.diagonal())
    previous, iteration, converged = np.inf, 0, False
    while True:
        edges = _edges(movable, x, here.score)
        idle = objective.idle(x)
        edges |= {i: x[i] for i in idle if not constraints.matrix[:, i].any()}
        if list(edges) != at_edge:
            x, at_edge, previous = x.copy(), list(edges), np.inf
            x[at_edge] = list(edges.values())
            here = objective.derivatives(x) or here
            linked = [(i, domain) for i, domain in movable if i not in edges]
            basis = constraints.holding(x, at_edge).basis(here.hessian.diagonal())
        bend = np.zeros(len(x))
        for i, domain in linked:
            bend[i] = here.score[i] * domain.bend(x[i]) / domain.slope(x[i])
        solver = try_solver(-_add_diagonal(here.hessian, bend), basis)
        solver = solver or _safe_solver(objective, x, basis)
        step = solver.solve(here.score)
        room = _room(x, step, linked)
        if blocked := [i for i, length in room.items() if not length]:
            # The score lets these leave their bound, but the step would pass it.
            free = constraints.holding(x, at_edge + blocked).basis(
                here.hessian.diagonal()
            )
            curvature = -_add_diagonal(here.hessian, bend)
            solver = try_solver(curvature, free) or _safe_solver(objective, x, free)
            room = _room(x, step := solver.solve(here.score), linked)
        gain = float(step @ here.score) / objective.mass
        # Rounding sets a floor under the score: stop when a tiny gain stalls.
        converged = gain <= tol**2 or (gain < 1e-13 and gain > previous / 2)
        if converged or iteration >= maxiter or not np.isfinite(gain):
            break
        if (slopes := objective.search_slopes(x)) is not None:
            free = (
                np.diag(np.abs(slopes.diagonal()) ** -0.5) if basis is None else basis
            )
            step = -free @ np.linalg.lstsq(free.T @ slopes @ free, here.score @ free)[0]
        longest = max(
            (abs(step[i] / d.slope(x[i])) for i, d in linked if type(d) is not Closed),
            default=0.0,
        )
        length = LONGEST_STEP / max(longest, LONGEST_STEP)
        for _ in range(40):
            trial = _move(x, length * step, linked)
            there = objective.derivatives(trial)
            if there and np.isnan(there.value):  # an equation, whose score must shrink
                if (
                    solver.solve(there.score) @ there.score
                    < (1 - length / 10) * gain * objective.mass
                ):
                    break
            elif there and (there.value > here.value or gain < 1e-11):
                break
            # A step that is cut off at a bound may fall; one that ends there will not.
            length = max(
                [length / 2, *(each for each in room.values() if each < length)]
            )
        else:
            converged = gain < 1e-9
            break
        x, here, previous, iteration = trial, there, gain, iteration + 1
        if callback:
            callback(x)
    return Maximum(objective, x, constraints, converged, iteration, at_edge, here)


def _corrections(sensitivity: Matrix, rows: Array, gap: Array) -> list[Array]:
    """Steps that close the gap: by the parameters concerned, and with all adapting."""
    curvature = np.abs(sensitivity.diagonal())
    scale = 1 / np.sqrt(np.where(curvature > 0, curvature, 1.0))
    norms = np.linalg.norm(rows * scale, axis=1)
    alone = (
        scale * np.linalg.lstsq(rows * scale / norms[:, None], gap / norms, 1e-15)[0]
    )
    if (solver := try_solver(sensitivity)) is None:
        return [alone]
    unit = solver.orthonormal(rows)
    together = solver.solve(unit.T) @ (unit @ alone)
    return [alone, together]


def _meet(objective: Objective, x: Array, constraints: Constraints) -> Array:
    """A point in the domain that meets the constraints.

    Where the nearest such point lies outside, approach it in stages, and let the
    free parameters adapt after each.
    """
    rows, target = constraints.matrix, constraints.values
    single = np.count_nonzero(rows, axis=1) == 1
    fixed = np.abs(rows[single]).argmax(1)
    near = x.copy()
    near[fixed] = target[single] / rows[single].sum(1)
    met = np.abs(rows @ near - target) <= 1e-13 * (np.abs(rows) @ np.abs(near))
    if met.all() and np.allclose(near, x, 1e-9, 0) and objective.is_admissible(near):
        return near
    for _ in range(60):
        steps = _corrections(objective.quick_sensitivity(x), rows, target - rows @ x)
        points = x + np.array(steps)
        points[:, fixed] = target[single] / rows[single].sum(1)
        values = np.nan_to_num(
            [objective.value(each) for each in points], neginf=-np.inf
        )
        if values.max() > -np.inf:
            return points[values.argmax()]
        step = steps[-1]
        length = 0.5
        while length > 1e-9 and not objective.is_admissible(x + length * step):
            length /= 2
        x = x + 0.9 * length * step
        if not objective.is_admissible(x):
            break
        x = _newton(objective, x, Constraints(rows, rows @ x), 10, 1e-3).x
    raise UnavailableError("No parameters in the model's domain meet the constraints.")


def _scipy_search(
    objective: Objective, x: Array, constraints: Constraints, method: str, maxiter: int
) -> Array:
    """Run one of SciPy's methods in coordinates where H is the identity."""
    expected = as_dense(objective.quick_sensitivity(x))
    basis = constraints.basis(expected.diagonal())
    basis = np.eye(len(x)) if basis is None else basis
    if not basis.size or (solver := try_solver(expected, basis)) is None:
        return x
    whiten = basis @ np.linalg.inv(solver.factor) * np.sqrt(objective.mass)
    linked = _linked(objective, constraints)
    outside = 1e3 + abs(objective.value(x)) / objective.mass
    with_gradient = method not in ("Nelder-Mead", "Powell")

    def loss(z: Array) -> tuple[float, Array]:
        point = _move(x, whiten @ z, linked)
        found = objective.derivatives(point)
        if found is None or not np.isfinite(found.value):
            return outside, np.zeros(len(z))
        score = found.score.copy()
        for i, domain in linked:
            score[i] *= domain.slope(point[i]) / domain.slope(x[i])
        return -found.value / objective.mass, -score @ whiten / objective.mass

    with np.errstate(all="ignore"):
        found = optimize.minimize(
            loss if with_gradient else lambda z: loss(z)[0],
            np.zeros(whiten.shape[1]),
            method=method,
            jac=with_gradient,
            options={"maxiter": maxiter},
        )
    return _move(x, whiten @ found.x, linked)
