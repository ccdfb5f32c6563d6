"""The exact H and J of a graph's pseudo-likelihood, under its joint distribution."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from compositelik._linalg import chunks
from compositelik._types import Array, Indices, Mask
from compositelik.likelihoods.gap_terms import gaps_to_sum, node_terms
from compositelik.likelihoods.graph_joint import all_states, state_probabilities
from compositelik.likelihoods.node_terms import NodeTerms
from compositelik.structures.graph import Graph


def covariance_root(graph: Graph, theta: Array) -> Array:
    return np.linalg.inv(np.linalg.cholesky(graph.precision(theta))).T


@dataclass
class RowMoments:
    """Gaussian or few binary nodes, with a column for each pattern of ``seen`` ones.

    ``weight`` has the weights of a row's conditionals, and ``counts`` the number of
    rows with each pattern.
    """

    graph: Graph
    x: Array
    unit: Array
    seen: Mask
    weight: Array
    counts: Array

    def _terms(self, states: Array, patterns: Indices, factor: Array) -> NodeTerms:
        weight = self.weight[:, patterns] * factor
        gaps = gaps_to_sum(self.graph, self.seen[:, patterns])
        return node_terms(self.graph, self.x, self.unit, states, weight, gaps)

    def _batches(self, states: int) -> Iterator[Indices]:
        patterns = np.arange(len(self.counts))
        return (patterns[i] for i in chunks(len(patterns), states * self.graph.size))

    def _weighted_states(self) -> Iterator[tuple[Array, Indices, Array]]:
        """States, their patterns, and how many rows each stands for."""
        graph, q = self.graph, self.graph.n_nodes
        if graph.is_gaussian:  # H is quadratic in the states, so 2q points integrate it
            steps = np.sqrt(q) * covariance_root(graph, self.x * self.unit)
            states = self.x[:q, None] + np.hstack([steps, -steps])
            for batch in self._batches(2 * q):
                patterns = batch.repeat(2 * q)
                mass = self.counts[patterns] / (2 * q)
                yield np.tile(states, len(batch)), patterns, mass
            return
        states, chances = all_states(q), state_probabilities(graph, self.x)[0]
        for batch in self._batches(2**q):
            visible = (1 << np.arange(q)) @ self.seen[:, batch]
            keys = batch[:, None] << q | np.arange(2**q) & visible[:, None]
            keys, which = np.unique(keys.ravel(), return_inverse=True)
            rows = np.bincount(which, np.outer(self.counts[batch], chances).ravel())
            yield states[:, keys % 2**q], keys >> q, rows

    def sensitivity(self) -> Array:
        total = np.zeros((self.graph.size,) * 2)
        for states, patterns, mass in self._weighted_states():
            total += self._terms(states, patterns, mass).derivatives(observed=False)[1]
        return total

    def score_roots(self) -> Iterator[Array]:
        """Blocks of rows whose outer products add up to J."""
        if self.graph.is_gaussian:
            for batch in self._batches(self.graph.n_nodes):
                for block in self._gaussian_roots(batch):
                    yield block.reshape(-1, self.graph.size)
        else:
            for states, patterns, mass in self._weighted_states():
                yield from self._terms(states, patterns, np.sqrt(mass)).scores()

    def _gaussian_roots(self, batch: Indices) -> Iterator[Array]:
        """A score c + b'z + z'Az in standard normals has variance b'b + 2 tr(A A)."""
        q = self.graph.n_nodes

        def at(steps: Array) -> Array:
            states = (self.x[:q, None] + steps).repeat(len(batch), 1)
            patterns = np.tile(batch, steps.shape[1])
            terms = self._terms(states, patterns, np.sqrt(self.counts[patterns]))
            return np.vstack(list(terms.scores())).reshape(-1, len(batch), len(self.x))

        root = covariance_root(self.graph, self.x * self.unit)
        centre, up, down = at(np.zeros((q, 1))), at(root), at(-root)
        yield np.vstack([(up - down) / 2, (up + down - 2 * centre) / np.sqrt(2)])
        for j in range(1, q):
            yield at(root[:, [j]] + root[:, :j]) - up[j] - up[:j] + centre
