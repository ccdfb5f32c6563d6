"""An L1 penalty on the edges of a graphical model, and its choice by CL-BIC."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import linalg

from compositelik._linalg import Secants, is_positive_definite
from compositelik._types import Array, Indices
from compositelik.inference.optimize import maximize
from compositelik.likelihoods.graph import GraphObjective
from compositelik.likelihoods.objective import as_dense, check_dense, outer_sum

# Each penalty of the default path is this share of the one before.
RATIO = 0.9
# The path ends once so many larger graphs in a row have a worse criterion; sooner,
# if they are far larger than the best.
PATIENCE = 8
# With missing cells, the rough information serves until a search needs more steps.
ROUGH_TURNS = 12


class Step(NamedTuple):
    """A penalised estimate, and the unpenalised fit on its edges."""

    alpha: float
    x: Array
    converged: bool
    llf: float
    effective_params: float
    bic: float


def _solve(matrix: Array, right: Array) -> Array:
    """With slight damping, since more edges than rows may be in play."""
    scale = np.sqrt(np.where(matrix.diagonal() > 0, matrix.diagonal(), 1.0))
    unit = matrix / np.outer(scale, scale) + 1e-11 * np.eye(len(scale))
    factor = linalg.cho_factor(unit, overwrite_a=True, check_finite=False)
    return linalg.cho_solve(factor, (right.T / scale).T, check_finite=False).T / scale


def _within_signs(x: Array, pull: Array, information: Array, signs: Array) -> Array:
    """Climb a quadratic from ``x``, holding at zero what would change its sign."""
    point, free = x.copy(), np.ones(len(x), dtype=bool)
    while True:
        step, left = np.zeros(len(x)), pull - information @ (point - x)
        step[free] = _solve(information[free][:, free], left[free])
        crossing = np.flatnonzero(signs * (point + step) < 0)
        if not crossing.size:
            return point + step
        lengths = -point[crossing] / step[crossing]
        point += lengths.min() * step
        held = crossing[lengths <= lengths.min()]
        point[held], free[held] = 0.0, False


class EdgeLasso:
    """Maximises llf / n - alpha * sum(sd_j sd_k |edge_jk|), for n units."""

    def __init__(self, objective: GraphObjective, maxiter: int) -> None:
        objective, self.counts = objective.collapsed()
        self.rough_turns = ROUGH_TURNS
        self.unbounded = objective.unbounded_edges()
        self.objective, self.maxiter, graph = objective, maxiter, objective.graph
        self.k, spread = graph.n_terms, np.nanstd(objective.table, 1) * objective.scales
        self.cost = objective.n_units * spread[graph.first] * spread[graph.second]
        empty = maximize(objective.keeping(np.empty(0, np.intp)))
        self.start = np.append(empty.x, np.zeros(len(self.cost)))
        pulls = np.abs(self._evaluate(self.start)[1]) / self.cost
        # The weakest penalty that keeps every edge out.
        self.strongest = float(pulls.max(initial=0)) * (1 + 1e-9)

    def _part(self, edges: Indices) -> tuple[GraphObjective, Indices]:
        check_dense(self.k + len(edges))
        return self.objective.keeping(edges), np.r_[: self.k, self.k + edges]

    def _evaluate(self, x: Array) -> tuple[float, Array]:
        """The log-likelihood, and the score of every edge."""
        graph, edges = self.objective.graph, np.flatnonzero(x[self.k :])
        # Fewer edges tie fewer missing cells together.
        part = self.objective.keeping(edges)
        if (terms := part.admissible_terms(x[np.r_[: self.k, self.k + edges]])) is None:
            return -np.inf, np.zeros(len(self.cost))
        scores = terms.pair_scores()[graph.first, graph.second]
        return part.total(terms), scores * self.objective.unit[self.k :]

    def solve(self, alpha: float, x: Array) -> tuple[Array, bool]:
        """Newton's method on the edges that are in use or are pulled into use."""
        k, cost, mass = self.k, alpha * self.cost, self.objective.mass
        (value, scores), last = self._evaluate(x), None
        for turn in range(self.maxiter):
            signs = np.sign(np.where(x[k:] != 0, x[k:], scores))
            excess = np.where(x[k:] != 0, np.inf, (np.abs(scores) - cost) / self.cost)
            room = min(np.count_nonzero(x[k:]) + k, np.count_nonzero(excess > 0))
            edges = np.sort(np.argsort(-excess)[:room])
            if last is None or not np.array_equal(edges, last):
                (part, place), last, secants = self._part(edges), edges, Secants()
            terms = part.terms(x[place])
            if not part.gaps:
                pull, information = terms.totals()
            elif turn < self.rough_turns:
                pull, information = terms.totals()
                information = secants.corrected(x[place], pull.copy(), information)
            else:
                self.rough_turns = 0
                pull, information = terms.derivatives(observed=True)
                if not (
                    information.diagonal().min() > 0
                    and is_positive_definite(information)
                ):
                    information = terms.derivatives(observed=False)[1]
            pull[k:] -= (signs * cost)[edges]
            held = np.append(np.zeros(k), signs[edges])
            step = np.zeros(len(x))
            step[place] = _within_signs(x[place], pull, information, held) - x[place]
            if (gain := step[place] @ pull / mass) < 1e-13:
                return x + step, True
            here = value - cost @ np.abs(x[k:])
            for length in 0.5 ** np.arange(40):
                value, scores = self._evaluate(trial := x + length * step)
                if value - cost @ np.abs(trial[k:]) > here:
                    break
            else:
                return x, bool(gain < 1e-9)
            x = trial
        return x, False

    def refit(self, x: Array) -> tuple[float, float]:
        """The maximum on the edges of ``x`` and its tr(H^-1 J), or NaN."""
        part, place = self._part(np.flatnonzero(x[self.k :]))
        fit = maximize(part, start=x[place], maxiter=50, tol=1e-5)
        if not fit.converged:
            return np.nan, np.nan
        terms = part.terms(fit.x)
        slope = terms.slope / np.sqrt(self.counts)
        variability = outer_sum(lambda: terms.scores(slope), len(place))
        information = -as_dense(fit.derivatives.hessian)
        try:
            solved = _solve(information, np.eye(len(place)))
        except np.linalg.LinAlgError:
            return np.nan, np.nan
        # An edge that runs to infinity has no score left, and would come free.
        unbounded = np.count_nonzero(x[self.k :][self.unbounded])
        return fit.value, float(np.vdot(solved, variability) + unbounded)

    def path(self, alphas: Array | None, gamma: float) -> Iterator[Step]:
        """The steps at falling penalties; by default, until CL-BIC has turned."""
        objective, x, above = self.objective, self.start, self.strongest
        charge = np.log(objective.n_units) + 4 * gamma * np.log(objective.graph.n_nodes)
        wanted = above * RATIO ** np.arange(200) if alphas is None else alphas
        support, best, worse, size = None, np.inf, 0, 0
        for alpha in wanted:
            while above / 2 > max(alpha, 1e-6 * self.strongest):  # for a warm start
                x = self.solve(above := above / 2, x)[0]
            (x, converged), above = self.solve(alpha, x), min(alpha, above)
            if support is None or (support != (x[self.k :] != 0)).any():
                support = x[self.k :] != 0
                llf, trace = self.refit(x)
                bic = -2 * llf + charge * trace
                worse += 1
                if bic < best:
                    best, worse, size = bic, 0, support.sum()
            elif np.isnan(bic):
                worse += 1
            yield Step(float(alpha), x, converged, llf, trace, float(bic))
            far = support.sum() > 2 * size + objective.graph.n_nodes
            if alphas is None and (worse >= PATIENCE - 5 * far or support.all()):
                return
