"""Full likelihoods of graphical models, with missing cells summed or integrated out."""

from collections.abc import Iterable, Iterator
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.special import logit, logsumexp

from compositelik._linalg import block_diagonal, is_positive_definite, padded_precisions
from compositelik._types import Array, Indices, Mask
from compositelik.errors import check_memory
from compositelik.likelihoods.objective import Derivatives, Objective
from compositelik.structures.domains import POSITIVE, REAL, Closed, Domain
from compositelik.structures.graph import Graph

MOST_ENUMERATED = 16


def all_states(q: int) -> Array:
    """Nodes by states; node j is bit j of a state's number."""
    return (np.arange(2**q) >> np.arange(q)[:, None] & 1).astype(float)


def state_probabilities(graph: Graph, x: Array) -> tuple[Array, Array]:
    """The probabilities of ``all_states`` in an Ising model, and their logs."""
    states = all_states(graph.n_nodes)
    pairs = (states * (graph.interaction(x) @ states)).sum(0)
    energies = x[: graph.n_nodes] @ states + pairs / 2
    logs = energies - logsumexp(energies)
    return np.exp(logs), logs


class NodeObjective(Objective):
    """A graph with a ``table`` of nodes by rows, in which NaN is unobserved.

    Gaussian nodes are centred and divided by ``scales``, and so are their means in
    ``x``. The other parameters keep their units, which ``unit`` removes.
    """

    def __init__(self, graph: Graph, table: Array, scales: Array) -> None:
        self.table, self.scales = table, scales
        self.n_units, self.n_obs = table.shape[1], int((~np.isnan(table)).sum())
        self.mass = float(self.n_obs)
        self._set_graph(graph)

    def _set_graph(self, graph: Graph) -> None:
        self.graph, q = graph, graph.n_nodes
        self.domains, self.unit = [REAL] * graph.size, np.ones(graph.size)
        self.n_coef = q if graph.is_gaussian else graph.size
        if graph.is_gaussian:
            row, col, _ = graph.entries
            # Steps on a log scale would lose the concavity in the precision matrix.
            self.domains[q : 2 * q] = [Closed(0.0)] * q
            self.unit[q:] = self.scales[row] * self.scales[col]

    def in_domain(self, x: Array) -> bool:
        return bool((x[self.graph.n_nodes : self.graph.n_terms] > 0).all())

    def interval_scale(self, x: Array, i: int, error: float) -> Domain:
        return POSITIVE

    @cached_property
    def patterns(self) -> tuple[Mask, Indices]:
        """The distinct sets of observed nodes, and which of them each row has."""
        seen = ~np.isnan(self.table.T)
        if seen.all():
            return seen[:1], np.zeros(len(seen), np.intp)
        distinct, which = np.unique(seen, axis=0, return_inverse=True)
        return distinct, which.ravel()

    def start(self) -> Array:
        """Independent nodes."""
        graph, x = self.graph, np.zeros(self.graph.size)
        terms = np.nanmean(self.table, 1)
        if graph.is_gaussian:
            terms = np.append(terms, 1 / np.nanvar(self.table, 1))
        elif graph.family == "ising":
            terms = logit(terms.clip(1e-9, 1 - 1e-9))
        else:
            terms = np.log(terms.clip(1e-9))
        x[: graph.n_terms] = terms
        return x / self.unit


class IsingLikelihood(NodeObjective):
    """The exact likelihood of binary nodes, by enumeration of their states."""

    def __init__(self, graph: Graph, table: Array, scales: Array) -> None:
        super().__init__(graph, table, scales)
        states, self.bits = all_states(graph.n_nodes), 1 << np.arange(graph.n_nodes)
        products = states[graph.first] * states[graph.second]
        self.statistics = np.vstack([states, products]).T.copy()

    @cached_property
    def _completions(self) -> tuple[Indices, Indices, Indices]:
        """The states that fit each distinct row, where they start, and each row's."""
        keys = self.bits @ np.array([self.table == 1, np.isnan(self.table)])
        (ones, gaps), which = np.unique(keys, axis=1, return_inverse=True)
        sizes = 2 ** np.bitwise_count(gaps).astype(np.intp)
        check_memory(6 * sizes.sum(), "The sum over missing cells", "Use fewer nodes.")
        numbers = np.arange(len(self.statistics))
        fills = {gap: numbers[numbers & ~gap == 0] for gap in np.unique(gaps)}
        states = [own | fills[gap] for own, gap in zip(ones, gaps, strict=True)]
        return np.concatenate(states), np.append(0, sizes.cumsum()), which.ravel()

    def _given_rows(self, x: Array) -> tuple[Array, sparse.csr_array, Array]:
        """Each distinct row's log-probability and law of states, and the joint law."""
        (states, starts, _), sizes = self._completions, np.diff(self._completions[1])
        chances, logs = state_probabilities(self.graph, x)
        values = np.logaddexp.reduceat(logs[states], starts[:-1])
        shares = np.exp(logs[states] - np.repeat(values, sizes))
        shape = len(values), len(logs)
        return values, sparse.csr_array((shares, states, starts), shape), chances

    def derivatives(self, x: Array) -> Derivatives:
        values, given, chances = self._given_rows(x)
        counts = np.bincount(self._completions[2])
        centred = self.statistics - chances @ self.statistics
        means, excess = given @ centred, counts @ given - self.n_units * chances
        hessian = centred.T * excess @ centred - means.T * counts @ means
        return Derivatives(float(counts @ values), counts @ means, hessian)

    def contributions(self, x: Array) -> Array:
        return self._given_rows(x)[0][self._completions[2]]

    def scores(self, x: Array) -> Iterable[Array]:
        _, given, chances = self._given_rows(x)
        means = given @ self.statistics - chances @ self.statistics
        return [means[self._completions[2]]]

    def sensitivity(self, x: Array) -> Array:
        """The variance of the statistics' mean given the observed nodes."""
        chances = state_probabilities(self.graph, x)[0]
        centred = self.statistics - chances @ self.statistics
        numbers, total = np.arange(len(chances)), np.zeros((len(x), len(x)))
        distinct, which = self.patterns
        for seen, count in zip(distinct, np.bincount(which), strict=True):
            cells = np.unique(numbers & (self.bits @ seen), return_inverse=True)[1]
            mass = np.bincount(cells, chances).clip(1e-300)
            shares = chances / np.sqrt(mass)[cells]
            means = sparse.csr_array((shares, (cells, numbers))) @ centred
            total += count * (means.T @ means)
        return total


class GaussianLikelihood(NodeObjective):
    """The normal likelihood, in the means and the entries of the precision matrix."""

    def is_admissible(self, x: Array) -> bool:
        return self.in_domain(x) and is_positive_definite(self.graph.precision(x))

    def _traces(self, left: Array, right: Array) -> Array:
        """tr(D left D' right) for any two derivatives D, D' of the precision."""
        i, j, factor = self.graph.entries
        crossed = left[j][:, i] * right[i][:, j]
        straight = left[i][:, i] * right[j][:, j] + left[j][:, j] * right[i][:, i]
        return (crossed + crossed.T + straight) * np.outer(factor, factor)

    def _groups(self, x: Array) -> Iterator[tuple[Mask, Array, Array, Array, Array]]:
        """By pattern: its rows, their deviations, the covariance, and the precision
        and the log-determinant of the observed nodes."""
        cov = np.linalg.inv(self.graph.precision(x * self.unit))
        deviations = np.nan_to_num(self.table - x[: self.graph.n_nodes, None])
        distinct, which = self.patterns
        for k, seen in enumerate(distinct):
            (inverse,), (log_det,) = padded_precisions(cov, seen[None])
            log_det += 2 * np.log(self.scales) @ seen
            yield which == k, deviations[:, which == k], cov, inverse, log_det

    def contributions(self, x: Array) -> Array:
        result = np.zeros(self.n_units)
        for rows, u, _, inverse, log_det in self._groups(x):
            result[rows] = -(log_det + (u * (inverse @ u)).sum(0)) / 2
        return result

    def scores(self, x: Array) -> Iterable[Array]:
        (i, j, factor), result = self.graph.entries, np.zeros((self.n_units, len(x)))
        for rows, u, cov, inverse, _ in self._groups(x):
            filled, explained = (cov @ inverse @ u).T, cov @ inverse @ cov
            rest = factor * (explained[i, j] - filled[:, i] * filled[:, j])
            result[rows] = np.hstack([u.T @ inverse, rest])
        return [result * self.unit]

    def derivatives(self, x: Array) -> Derivatives | None:
        if not self.is_admissible(x):
            return None
        q, (i, j, factor) = self.graph.n_nodes, self.graph.entries
        value, score, hessian = 0.0, np.zeros(len(x)), np.zeros((len(x), len(x)))
        for _, u, cov, inverse, log_det in self._groups(x):
            n, fill = u.shape[1], cov @ inverse
            filled, left = fill @ u, cov - fill @ cov
            squares = filled @ filled.T
            value -= (n * log_det + np.vdot(u, inverse @ u)) / 2
            rest = factor * (n * (cov - left) - squares)[i, j]
            score += np.append(inverse @ u.sum(1), rest)
            hessian[:q, :q] -= n * inverse
            hessian[:q, q:] += fill.T @ self.graph.precision_slopes(filled.sum(1))
            if not inverse.diagonal().all():  # Louis's term for the missing cells
                hessian[q:, q:] += self._traces(left, n * left / 2 + squares)
        hessian[q:, q:] -= self.n_units * self._traces(cov, cov) / 2
        hessian[q:, :q] = hessian[:q, q:].T
        scale = np.outer(self.unit, self.unit)
        return Derivatives(float(value), score * self.unit, hessian * scale)

    def sensitivity(self, x: Array) -> Array:
        total = np.zeros((len(x), len(x)))
        for _, u, cov, inverse, _ in self._groups(x):
            explained = cov @ inverse @ cov
            rest = self._traces(explained, explained) / 2
            total += u.shape[1] * block_diagonal(inverse, rest)
        return total * np.outer(self.unit, self.unit)
