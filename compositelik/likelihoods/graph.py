"""The pseudo-likelihood of a graphical model with independent rows."""

import copy
from collections.abc import Iterable, Iterator
from functools import cache, cached_property
from itertools import islice
from typing import Any

import numpy as np

from compositelik._linalg import Secants, is_positive_definite
from compositelik._types import Array, Indices, Mask
from compositelik.components.gaps import Gaps
from compositelik.errors import UnavailableError
from compositelik.likelihoods.gap_terms import find_gaps, gaps_to_sum, node_terms
from compositelik.likelihoods.gibbs import GibbsSampler
from compositelik.likelihoods.graph_joint import (
    MOST_ENUMERATED,
    GaussianLikelihood,
    IsingLikelihood,
    NodeObjective,
    all_states,
    state_probabilities,
)
from compositelik.likelihoods.graph_moments import RowMoments, covariance_root
from compositelik.likelihoods.leverage import (
    allow_for_curvature,
    enlarge_scores,
    whitener,
    worth,
)
from compositelik.likelihoods.node_terms import DENSITIES, NodeTerms
from compositelik.likelihoods.objective import (
    Deletions,
    Derivatives,
    Objective,
    ScoreBlocks,
)
from compositelik.structures.graph import Graph

# Gibbs sweeps before a draw, and between the draws that only estimate J.
BURN_IN, THINNING = 200, 5


class GraphObjective(NodeObjective):
    """The weighted sum over rows and nodes of log f(node | the other observed nodes).

    A conditional is ``used`` where its missing neighbours are few enough to sum out,
    and the units are the ``rows`` that have one.
    """

    _secants: Secants | None = None  # of a rough copy

    def __init__(
        self, graph: Graph, table: Array, scales: Array, node_weights: Array
    ) -> None:
        super().__init__(graph, table, scales)
        self.node_weights, seen = node_weights, ~np.isnan(table)
        used = seen if seen.all() else seen & ~find_gaps(graph, seen).lost
        self.rows = np.flatnonzero(used.any(0))
        self.seen, self.used = seen.take(self.rows, 1), used.take(self.rows, 1)
        self.y = np.nan_to_num(table.take(self.rows, 1), copy=False)
        self.weight = self.used * node_weights[:, None]
        self.n_units, self.n_obs = len(self.rows), int(self.used.sum())
        self.mass = float(self.weight.sum())

    @cached_property
    def gaps(self) -> Gaps | None:
        return gaps_to_sum(self.graph, self.seen)

    def _with(self, table: Array) -> "GraphObjective":
        return GraphObjective(self.graph, table, self.scales, self.node_weights)

    def keeping(self, edges: Indices) -> "GraphObjective":
        """The same components, with all other edges held at zero."""
        other = object.__new__(GraphObjective)
        vars(other).update(vars(self) | {"_constants": self._constants})
        for name in ("bounded", "gaps"):
            vars(other).pop(name, None)
        other._set_graph(self.graph.keeping(edges))
        return other

    def collapsed(self) -> tuple["GraphObjective", Array]:
        """One with the same totals from the distinct rows, and the count of each."""
        if self.graph.is_gaussian:
            return self, np.ones(self.n_units)
        rows = np.ascontiguousarray(np.where(self.seen, self.y, -1).T)
        keys = rows.view(f"V{rows[0].nbytes}").ravel()
        _, first, counts = np.unique(keys, return_index=True, return_counts=True)
        other = copy.copy(self)
        vars(other).pop("gaps", None)
        other.y, other.seen = self.y.take(first, 1), self.seen.take(first, 1)
        other.used = self.used.take(first, 1)
        other.weight = self.weight.take(first, 1) * counts
        vars(other)["_constants"] = self._constants[first] * counts
        return other, counts.astype(float)

    @property
    def together(self) -> Array:
        """For any two nodes, the rows in which a conditional sees both."""
        counts = self.used @ self.seen.T.astype(float)
        return np.maximum(counts, counts.T)

    def unbounded_edges(self) -> Mask:
        """Those that an empty cell of their two nodes leaves no finite estimate."""
        graph, y = self.graph, self.y
        zeros = self.seen & (y == 0)
        levels = {"ising": [y > 0, zeros], "poisson": [y > 0]}.get(graph.family, [])
        empty = np.zeros((graph.n_nodes,) * 2, dtype=bool)
        for a in levels:
            for b in levels:  # a cell counts if either node's conditional sees it
                seen = (a * self.used) @ b.T.astype(float)
                empty |= seen + a @ (b * self.used).T.astype(float) == 0
        return empty[graph.first, graph.second]

    def terms(self, x: Array) -> NodeTerms:
        return node_terms(self.graph, x, self.unit, self.y, self.weight, self.gaps)

    def admissible_terms(self, x: Array) -> NodeTerms | None:
        try:
            return self.terms(x) if self.in_domain(x) else None
        except np.linalg.LinAlgError:  # hidden Gaussian nodes have no distribution
            return None

    def is_admissible(self, x: Array) -> bool:
        if self.graph.is_gaussian and self.gaps:
            return self.admissible_terms(x) is not None
        return self.in_domain(x)

    @cached_property
    def _constants(self) -> Array:
        if self.graph.is_gaussian:
            return -np.log(np.sqrt(2 * np.pi) * self.scales) @ self.weight
        if self.graph.family == "ising":
            return np.zeros(self.n_units)
        return (self.weight * DENSITIES["poisson"].constant(self.y, self.y)).sum(0)

    def total(self, terms: NodeTerms) -> float:
        return float(np.vdot(self.weight, terms.kernel) + self._constants.sum())

    def start(self) -> Array:
        graph, x = self.graph, super().start()
        q = graph.n_nodes
        if graph.is_gaussian and len(graph.first) == q * (q - 1) // 2:
            cov = np.cov(self.y, bias=True)  # with all edges, it gives the maximum
            if cov.diagonal().all() and is_positive_definite(cov):
                row, col, factor = graph.entries
                inverse = np.sign(factor) * np.linalg.inv(cov)[row, col]
                return np.append(self.y.mean(1), inverse) / self.unit
        return x

    def value(self, x: Array) -> float:
        terms = self.admissible_terms(x)
        return -np.inf if terms is None else self.total(terms)

    def derivatives(self, x: Array) -> Derivatives | None:
        if (terms := self.admissible_terms(x)) is None:
            return None
        if self._secants:
            score, information = terms.totals()
            information = self._secants.corrected(x, score, information)
        else:
            score, information = terms.derivatives(observed=True)
        return Derivatives(self.total(terms), score, -information)

    def rough(self) -> "GraphObjective | None":
        if self.gaps is None or self._secants:
            return None
        other = copy.copy(self)
        other._secants = Secants()
        return other

    def quick_sensitivity(self, x: Array) -> Array:
        if self.gaps is None:
            return self.sensitivity(x)
        terms = self.terms(x)
        return (terms.totals() if self._secants else terms.derivatives(False))[1]

    def contributions(self, x: Array) -> Array:
        return (self.weight * self.terms(x).kernel).sum(0) + self._constants

    def scores(self, x: Array) -> Iterable[Array]:
        return self.terms(x).scores()

    def sensitivity(self, x: Array) -> Array:
        """Under the joint law where it is at hand; otherwise given the neighbours."""
        try:
            return self._moments(x).sensitivity()
        except UnavailableError:
            return self.terms(x).derivatives(observed=False)[1]

    def deletions(self, x: Array, basis: Array | None) -> Deletions:
        terms, q, n = self.terms(x), self.graph.n_nodes, self.n_units
        whiten = whitener(total := terms.totals()[1], basis)
        inverse = whiten @ whiten.T
        leverages = terms.leverages(inverse)
        slopes = cache(lambda: terms.deleted_slopes(inverse, leverages))
        units = worth(leverages.sum(0))
        # With gaps the leverages are rough, which matters once they are large.
        heavy = np.flatnonzero(leverages.max(0) > (0.3 if self.gaps else np.inf))
        exact = np.empty((0, len(x)))
        if heavy.size:
            whiten = whitener(total := terms.derivatives(observed=True)[1], basis)
            exact = self._exact_steps(x, basis, heavy) @ total

        def scores() -> Iterator[Array]:
            gaussian, rows, plain = self.graph.is_gaussian, heavy, terms.scores()
            for block in terms.scores(slopes()):
                if gaussian:  # a mean is nearly an average, whatever else the row does
                    block[:, :q] = n / (n - 1) * next(plain)[:, :q]
                inside = (rows >= 0) & (rows < len(block))
                block[rows[inside]], rows = exact[inside], rows - len(block)
                if gaussian:  # leverage overstates an edge's error, as simulation shows
                    rest, excess = (
                        slice(q, None),
                        np.repeat([3, -2], [q, len(x) - 2 * q]),
                    )
                    block = allow_for_curvature(block, total, whiten, rest, n, excess)
                yield block

        return Deletions(scores, np.empty((len(x), 0)), (units, units))

    def _exact_steps(self, x: Array, basis: Array | None, rows: Indices) -> Array:
        """(H - H_i)^-1 s_i for these units."""

        def terms(chosen: Any) -> NodeTerms:
            return self._with(self.table[:, self.rows[chosen]]).terms(x)

        def matrices(some: Indices) -> Array:
            return np.array([terms([i]).derivatives(False)[1] for i in rows[some]])

        scores, total = np.vstack(list(terms(rows).scores())), self.quick_sensitivity(x)
        every = np.ones((2, len(rows)))  # leverages that count each row as heavy
        (found,) = enlarge_scores(
            scores, total, basis, lambda _: every, matrices
        ).scores()
        whiten = whitener(total, basis)
        return found @ whiten @ whiten.T

    def repeated(self, counts: Indices) -> "GraphObjective":
        return self._with(self.table[:, np.repeat(self.rows, counts)])

    def weighted_products(self, marks: Array) -> Array:
        return np.array([0.0, 0.0, self.weight.T[self.used.T] @ marks])

    def standardized_residuals(self, x: Array) -> Array:
        terms = self.terms(x)
        return (terms.residual / np.sqrt(terms.variance)).T[self.used.T]

    def class_labels(self) -> list[str]:
        raise UnavailableError(
            "Weights by class are for pairwise components. A graphical model takes "
            "one weight for each node."
        )

    # What follows needs the joint distribution.

    def law(self, x: Array) -> Array:
        graph = self.graph
        if graph.family == "poisson" and (x[graph.n_terms :] > 0).any():
            raise UnavailableError(
                "Poisson conditionals with a positive edge define no joint "
                "distribution."
            )
        if graph.is_gaussian and not is_positive_definite(graph.precision(x)):
            raise UnavailableError(
                "A precision matrix that is not positive definite defines no joint "
                "distribution."
            )
        return x

    @property
    def _is_enumerable(self) -> bool:
        return self.graph.family == "ising" and self.graph.n_nodes <= MOST_ENUMERATED

    def _moments(self, x: Array) -> RowMoments:
        if not (self.graph.is_gaussian or self._is_enumerable):
            raise UnavailableError(
                "The joint distribution is exact only for Gaussian nodes and for at "
                f"most {MOST_ENUMERATED} binary ones. cov_type='simulation' gives its "
                "J by Gibbs sampling."
            )
        which = self.patterns[1][self.rows]
        _, first, counts = np.unique(which, return_index=True, return_counts=True)
        seen, weight = self.seen[:, first], self.weight[:, first]
        return RowMoments(self.graph, self.law(x), self.unit, seen, weight, counts)

    def full(self) -> Objective:
        if not (self.graph.is_gaussian or self._is_enumerable):
            raise UnavailableError(
                "The normalising constant can be computed only for Gaussian nodes and "
                f"for at most {MOST_ENUMERATED} binary ones."
            )
        kind = GaussianLikelihood if self.graph.is_gaussian else IsingLikelihood
        return kind(self.graph, self.table, self.scales)

    def _likelihood_seconds(self) -> float:
        q, p, patterns = self.graph.n_nodes, self.graph.size, len(self.patterns[0])
        if self.graph.is_gaussian:
            return p**2 * (1e-7 * patterns + 2e-10 * (p + q**2 * min(patterns, q)))
        return 2**q * p * patterns * (1e-8 + 1e-10 * p) if self._is_enumerable else 0.0

    def joint_seconds(self) -> float:
        seconds, q = self._likelihood_seconds(), self.graph.n_nodes
        if seconds and self.gaps:
            work = sum(nodes.size * len(nodes) for _, nodes in self.gaps.observed)
            states = q * (2 + q / 20) if self.graph.is_gaussian else 2 ** (q - 1)
            seconds += 1e-6 * len(self.patterns[0]) * states * work / self.n_units
        return seconds

    def full_seconds(self) -> float:
        return (5 if self.graph.is_gaussian else 1) * self._likelihood_seconds()

    def bias(self, x: Array, basis: Array | None) -> Array:
        """A Gaussian node's regression on its neighbours overstates its precision.

        An edge grows with it, but so does its error, which keeps the interval right.
        """
        graph, result = self.graph, np.zeros(len(x))
        if graph.is_gaussian:
            own, together = slice(graph.n_nodes, graph.n_terms), self.together
            lost = graph.symmetric(1 / together[graph.first, graph.second].clip(1))
            lost = np.minimum(lost.sum(1) + 3 / together.diagonal(), 0.75)
            result[own] = -x[own] * np.log1p(-lost)
        return result

    def prior_variability(self, x: Array, seconds: float) -> ScoreBlocks | None:
        gaussian = self.graph.is_gaussian
        return super().prior_variability(x, seconds) if gaussian else None

    def variability_blocks(self, x: Array) -> ScoreBlocks:
        return self._moments(x).score_roots

    def draws(self, x: Array, rng: np.random.Generator, gap: int) -> Iterator[Array]:
        """Tables from ``law(x)``. Gibbs chains run ``gap`` sweeps between two."""
        self.law(x)
        graph, (q, n), unseen = self.graph, self.table.shape, np.isnan(self.table)
        if graph.is_gaussian:
            root = covariance_root(graph, x * self.unit)
            while True:
                states = x[:q, None] + root @ rng.standard_normal((q, n))
                yield np.where(unseen, np.nan, states)
        if self._is_enumerable:
            chances = state_probabilities(graph, x)[0]
            while True:
                states = all_states(q)[:, rng.choice(2**q, n, p=chances)]
                yield np.where(unseen, np.nan, states)
        family = "logit" if graph.family == "ising" else "poisson"
        sampler = GibbsSampler(family, graph.interaction(x), x[:q])
        # The data are nearly a draw from a fitted law, with its modes in proportion.
        states = sampler.run(np.nan_to_num(self.table), BURN_IN - gap, rng)
        while True:
            states = sampler.run(states, gap, rng)
            yield np.where(unseen, np.nan, states)

    def noise(self, x: Array, repetitions: int, rng: np.random.Generator) -> Array:
        """Whole tables, flattened: these responses are no mean plus an error."""
        tables = islice(self.draws(x, rng, BURN_IN), repetitions)
        return np.array([table.ravel() for table in tables]).T

    def with_noise(self, x: Array, noise: Array) -> "GraphObjective":
        return self._with(noise.reshape(self.table.shape))

    def simulated_scores(self, x: Array, rng: np.random.Generator, size: int) -> Array:
        tables = islice(self.draws(x, rng, THINNING), size)
        return np.array([self._with(table).terms(x).score() for table in tables])
