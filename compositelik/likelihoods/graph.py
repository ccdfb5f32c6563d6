"""The pseudo-likelihood of a graphical model with independent rows."""

import copy
from collections.abc import Iterable, Iterator
from functools import cache, cached_property
from itertools import islice

import numpy as np

from compositelik._linalg import gram_roots, is_positive_definite
from compositelik._types import Array, Indices, Mask
from compositelik.errors import UnavailableError
from compositelik.likelihoods.gibbs import GibbsSampler
from compositelik.likelihoods.graph_joint import (
    MOST_ENUMERATED,
    GaussianLikelihood,
    IsingLikelihood,
    NodeObjective,
    all_states,
    state_probabilities,
)
from compositelik.likelihoods.leverage import allow_for_curvature, whitener, worth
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
    """The weighted sum over rows and nodes of log f(node | its neighbours).

    A conditional is used where the node and all its neighbours are observed, and
    the units are the ``rows`` that have one.
    """

    def __init__(
        self, graph: Graph, table: Array, scales: Array, node_weights: Array
    ) -> None:
        super().__init__(graph, table, scales)
        self.node_weights, used = node_weights, ~np.isnan(table)
        if not used.all():
            used &= graph.symmetric(np.ones(len(graph.first))) @ ~used == 0
        self.rows = np.flatnonzero(used.any(0))
        self.used = used.take(self.rows, 1)
        self.y = np.nan_to_num(table.take(self.rows, 1), copy=False)
        self.weight = self.used * node_weights[:, None]
        self.n_units, self.n_obs = len(self.rows), int(self.used.sum())
        self.mass = float(self.weight.sum())

    def _with(self, table: Array) -> "GraphObjective":
        return GraphObjective(self.graph, table, self.scales, self.node_weights)

    def keeping(self, edges: Indices) -> "GraphObjective":
        """The same components, with all other edges held at zero."""
        other = object.__new__(GraphObjective)
        vars(other).update(vars(self) | {"_constants": self._constants})
        vars(other).pop("bounded", None)
        other._set_graph(self.graph.keeping(edges))
        return other

    def collapsed(self) -> tuple["GraphObjective", Array]:
        """One with the same totals from the distinct rows, and the count of each."""
        if self.graph.is_gaussian:
            return self, np.ones(self.n_units)
        rows = np.ascontiguousarray(np.where(self.used, self.y, -1 - self.y).T)
        keys = rows.view(f"V{rows[0].nbytes}").ravel()
        _, first, counts = np.unique(keys, return_index=True, return_counts=True)
        other = copy.copy(self)
        other.y, other.used = self.y.take(first, 1), self.used.take(first, 1)
        other.weight = self.weight.take(first, 1) * counts
        vars(other)["_constants"] = self._constants[first] * counts
        return other, counts.astype(float)

    def unbounded_edges(self) -> Mask:
        """Those that an empty cell of their two nodes leaves no finite estimate."""
        graph, y = self.graph, self.y
        levels = {"ising": [y > 0, y == 0], "poisson": [y > 0]}.get(graph.family, [])
        empty = np.zeros((graph.n_nodes,) * 2, dtype=bool)
        for a in levels:
            for b in levels:  # a cell counts if either node's conditional sees it
                seen = (a * self.used) @ b.T.astype(float)
                empty |= seen + a @ (b * self.used).T.astype(float) == 0
        return empty[graph.first, graph.second]

    def terms(self, x: Array) -> NodeTerms:
        return NodeTerms(self.graph, x, self.unit, self.y, self.weight)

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
        return self.total(self.terms(x)) if self.in_domain(x) else -np.inf

    def derivatives(self, x: Array) -> Derivatives | None:
        if not self.in_domain(x):
            return None
        terms, q = self.terms(x), self.graph.n_nodes
        score, information = terms.totals()
        if self.graph.is_gaussian:  # the means enter through the precision matrix
            cross = self.graph.precision_slopes(terms.slope[:q].sum(1)) * self.unit[q:]
            information[:q, q:] -= cross
            information[q:, :q] -= cross.T
        return Derivatives(self.total(terms), score, -information)

    def contributions(self, x: Array) -> Array:
        return (self.weight * self.terms(x).kernel).sum(0) + self._constants

    def scores(self, x: Array) -> Iterable[Array]:
        return self.terms(x).scores()

    def sensitivity(self, x: Array) -> Array:
        """Under the joint law where it is at hand; otherwise given the neighbours."""
        graph, q = self.graph, self.graph.n_nodes
        try:
            self._need_moments(x)
        except UnavailableError:
            return self.terms(x).totals()[1]
        if graph.is_gaussian:  # H is quadratic in the states, so 2q points integrate it
            steps = np.sqrt(q) * self._root(x)
            states = x[:q, None] + np.hstack([steps, -steps])
            chances = np.full(2 * q, 0.5 / q)
        else:
            states, chances = all_states(q), state_probabilities(graph, x)[0]
        weight = np.outer(self.weight.sum(1), chances)
        return NodeTerms(graph, x, self.unit, states, weight).totals()[1]

    def deletions(self, x: Array, basis: Array | None) -> Deletions:
        terms = self.terms(x)
        whiten = whitener(total := terms.totals()[1], basis)
        inverse = whiten @ whiten.T
        leverages = terms.leverages(inverse)
        slopes = cache(lambda: terms.deleted_slopes(inverse, leverages))
        units = worth(leverages.sum(0))

        def scores() -> Iterator[Array]:
            blocks = terms.scores(slopes())
            if not self.graph.is_gaussian:
                yield from blocks
                return
            q, n = self.graph.n_nodes, self.n_units
            # Leverage overstates an edge's error, by an amount that simulation shows.
            rest, excess = slice(q, None), np.repeat([3, -2], [q, len(x) - 2 * q])
            for block, plain in zip(blocks, terms.scores(), strict=True):
                # A mean is nearly an average, whatever the row does to the other terms.
                block[:, :q] = n / (n - 1) * plain[:, :q]
                yield allow_for_curvature(block, total, whiten, rest, n, excess)

        return Deletions(scores, np.empty((len(x), 0)), (units, units))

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

    def _need_moments(self, x: Array | None = None) -> None:
        if not (self.graph.is_gaussian or self._is_enumerable):
            raise UnavailableError(
                "The joint distribution is exact only for Gaussian nodes and for at "
                f"most {MOST_ENUMERATED} binary ones. cov_type='simulation' gives its "
                "J by Gibbs sampling."
            )
        if x is not None:
            self.law(x)

    def _root(self, x: Array) -> Array:
        """A root of the covariance matrix of the standardised Gaussian nodes."""
        return np.linalg.inv(np.linalg.cholesky(self.graph.precision(x * self.unit))).T

    def full(self) -> Objective:
        if not (self.graph.is_gaussian or self._is_enumerable):
            raise UnavailableError(
                "The normalising constant can be computed only for Gaussian nodes and "
                f"for at most {MOST_ENUMERATED} binary ones."
            )
        kind = GaussianLikelihood if self.graph.is_gaussian else IsingLikelihood
        return kind(self.graph, self.table, self.scales)

    def joint_seconds(self) -> float:
        q, p, patterns = self.graph.n_nodes, self.graph.size, len(self.patterns[0])
        if self.graph.is_gaussian:
            return p**2 * (1e-7 * patterns + 2e-10 * (p + q**2 * min(patterns, q)))
        return 2**q * p * patterns * (1e-8 + 1e-10 * p) if self._is_enumerable else 0.0

    def full_seconds(self) -> float:
        return (5 if self.graph.is_gaussian else 1) * self.joint_seconds()

    def bias(self, x: Array, basis: Array | None) -> Array:
        """A Gaussian node's regression on its neighbours overstates its precision.

        An edge grows with it, but so does its error, which keeps the interval right.
        """
        graph, result = self.graph, np.zeros(len(x))
        if graph.is_gaussian:
            degrees = np.array([len(others) for others, _ in graph.links])
            own = slice(graph.n_nodes, graph.n_terms)
            lost = np.minimum((degrees + 3) / self.used.sum(1), 0.75)
            result[own] = -x[own] * np.log1p(-lost)
        return result

    def prior_variability(self, x: Array, seconds: float) -> ScoreBlocks | None:
        gaussian = self.graph.is_gaussian
        return super().prior_variability(x, seconds) if gaussian else None

    def variability_blocks(self, x: Array) -> ScoreBlocks:
        self._need_moments(x)
        # J is quadratic in the rows' weights, so a root of their Gram matrix will do.
        roots = gram_roots((self.weight @ self.weight.T)[None])[0].T
        sizes = np.abs(roots / self.node_weights).max(1)
        roots = roots[sizes > 1e-6 * sizes.max(), :, None]
        return lambda: (b for root in roots for b in self._score_roots(x, root))

    def _score_roots(self, x: Array, weight: Array) -> Iterator[Array]:
        """Rows whose outer products add up to the variance of one row's score."""
        graph, q = self.graph, self.graph.n_nodes

        def scores(states: Array, factor: Array) -> Iterator[Array]:
            return NodeTerms(graph, x, self.unit, states, weight * factor).scores()

        def at(steps: Array) -> Array:
            ones = np.ones(steps.shape[1])
            return np.vstack(list(scores(x[:q, None] + steps, ones)))

        if not graph.is_gaussian:
            yield from scores(all_states(q), np.sqrt(state_probabilities(graph, x)[0]))
            return
        # A score c + b'z + z'Az in standard normals has variance b'b + 2 tr(A A).
        root = self._root(x)
        centre, up, down = at(np.zeros((q, 1))), at(root), at(-root)
        yield np.vstack([(up - down) / 2, (up + down - 2 * centre) / np.sqrt(2)])
        for j in range(1, q):
            yield at(root[:, [j]] + root[:, :j]) - up[j] - up[:j] + centre

    def draws(self, x: Array, rng: np.random.Generator, gap: int) -> Iterator[Array]:
        """Tables from ``law(x)``. Gibbs chains run ``gap`` sweeps between two."""
        self.law(x)
        graph, (q, n), unseen = self.graph, self.table.shape, np.isnan(self.table)
        if graph.is_gaussian:
            root = self._root(x)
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
