"""Each node given its neighbours, as regressions that share their coefficients."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from compositelik._linalg import chunks
from compositelik._types import Array, Indices
from compositelik.densities.glm import RESPONSES
from compositelik.likelihoods.leverage import FULL_LEVERAGE
from compositelik.structures.graph import Graph

DENSITIES = {"ising": RESPONSES["logit"], "poisson": RESPONSES["poisson"]}
# A cell with less variance is predicted perfectly. It gets no curvature, so that
# separation leaves the Hessian singular rather than merely small.
CERTAIN = 1e-9
# Below this leverage, the nodes of a row are deleted as if they did not interact.
LIGHT = 0.02


class NodeTerms:
    """The conditionals of the states ``y`` (nodes by rows), with these weights.

    Each term has a design Z over a few parameters. It adds Z ``slope`` to the score
    and Z diag(``curvature``) Z' to the information. A node is one term, and a
    Gaussian node has a second for its precision. ``x * unit`` are the parameters on
    the scale of ``y``.
    """

    def __init__(
        self, graph: Graph, x: Array, unit: Array, y: Array, weight: Array
    ) -> None:
        self.graph, self.unit, self.weight = graph, unit, weight
        self.theta = theta = x * unit
        q, ones = graph.n_nodes, np.ones((1, y.shape[1]))
        if graph.is_gaussian:
            y, precision = y - theta[:q, None], theta[q : 2 * q, None]
            mean = graph.interaction(theta) @ y / precision
            self.residual = y - mean
            self.variance = np.broadcast_to(1 / precision, y.shape)
            self.kernel = (np.log(precision) - precision * self.residual**2) / 2
            self.columns = np.vstack([y, ones, -mean])
        else:
            eta = graph.interaction(theta) @ y + theta[:q, None]
            found = DENSITIES[graph.family].log_density(y, np.ones(()), eta, 2)
            self.kernel, self.residual, self.variance = found[0], found[1], -found[2]
            self.columns = np.vstack([y, ones])

    @cached_property
    def slope(self) -> Array:
        first = self.weight * self.residual
        if not self.graph.is_gaussian:
            return first
        return np.vstack([first, self.weight * (self.variance - self.residual**2) / 2])

    @cached_property
    def curvature(self) -> Array:
        first = self.weight * self.variance
        if not self.graph.is_gaussian:
            return first * (self.variance > CERTAIN)
        return np.vstack([first, first * self.variance / 2])

    @cached_property
    def terms(self) -> list[tuple[Indices, Indices, Array]]:
        """For each term: its parameters, their columns, and a factor for each."""
        graph, unit, q = self.graph, self.unit, self.graph.n_nodes
        terms = []
        matrix = graph.precision(self.theta) if graph.is_gaussian else None
        for j, (others, edges) in enumerate(graph.links):
            if matrix is None:
                place, source = np.append(j, edges), np.append(q, others)
                factor = unit[place]
            else:
                means = np.append(j, others)
                place = np.concatenate([means, edges, [q + j]])
                source = np.concatenate([np.full(len(means), q), others, [q + 1 + j]])
                factor = np.append(matrix[j, means], unit[place[len(means) :]])
            terms.append((place, source, factor))
        for place in np.arange(q, graph.n_terms)[:, None]:
            terms.append((place, np.array([q]), unit[place]))
        return terms

    def _designs(self, rows: slice | Indices) -> Iterator[tuple[Indices, Array]]:
        columns = self.columns[:, rows]
        for place, source, factor in self.terms:
            design = columns[source]
            if self.graph.is_gaussian:
                design *= factor[:, None]
            yield place, design

    def pair_scores(self) -> Array:
        """The score of an edge between any two nodes, on the scale of ``y``."""
        q = self.graph.n_nodes
        one_way = self.slope[:q] @ self.columns[:q].T
        return one_way + one_way.T

    def score(self) -> Array:
        result = np.zeros(self.graph.size)
        for t, (place, design) in enumerate(self._designs(slice(None))):
            result[place] += design @ self.slope[t]
        return result

    def totals(self) -> tuple[Array, Array]:
        """The score, and the information that each node has given its neighbours."""
        p, root = self.graph.size, np.sqrt(self.curvature)
        score, information = np.zeros(p), np.zeros((p, p))
        for t, (place, design) in enumerate(self._designs(slice(None))):
            score[place] += design @ self.slope[t]
            design *= root[t]
            information[place[:, None], place] += design @ design.T
        return score, information

    def derivatives(self, observed: bool) -> tuple[Array, Array]:
        """The score, and minus the Hessian or its mean over each node's own value."""
        score, information = self.totals()
        if observed and self.graph.is_gaussian:
            self._bend_means(information, self.slope[: self.graph.n_nodes].sum(1))
        return score, information

    def _bend_means(self, information: Array, pulls: Array) -> None:
        """Add in place what comes of the means entering through the precision."""
        q = self.graph.n_nodes
        cross = self.graph.precision_slopes(pulls) * self.unit[q:]
        information[:q, q:] -= cross
        information[q:, :q] -= cross.T

    def scores(self, slope: Array | None = None) -> Iterator[Array]:
        """The score of each row, in blocks."""
        slope = self.slope if slope is None else slope
        for rows in chunks(slope.shape[1], self.graph.size):
            block = np.zeros((self.graph.size, rows.stop - rows.start))
            for t, (place, design) in enumerate(self._designs(rows)):
                design *= slope[t, rows]
                block[place] += design
            yield block.T

    def leverages(self, inverse: Array) -> Array:
        """The leverage of each term in each row, given the inverse information."""
        forms = [
            np.einsum("ij,ij->j", inverse[place[:, None], place] @ design, design)
            for place, design in self._designs(slice(None))
        ]
        return self.curvature * forms

    def deleted_slopes(self, inverse: Array, leverages: Array) -> Array:
        """Slopes whose scores are H (H - H_i)^-1 s_i, by Woodbury's identity."""
        result = self.slope / (1 - np.minimum(leverages, LIGHT))
        heavy, size = np.flatnonzero(leverages.max(0) > LIGHT), len(self.terms)
        for part in chunks(len(heavy), max(size**2, len(inverse)), 2_000_000):
            rows = heavy[part]
            designs, forms = (
                list(self._designs(rows)),
                np.empty((size, size, len(rows))),
            )
            for t, (place, design) in enumerate(designs):
                reach = inverse[place].T @ design
                for u, (other, theirs) in enumerate(designs[: t + 1]):
                    forms[t, u] = forms[u, t] = np.einsum(
                        "ij,ij->j", reach[other], theirs
                    )
            forms *= FULL_LEVERAGE * self.curvature[:, None, rows]
            left = np.eye(size) - forms.transpose(2, 0, 1)
            right = self.slope[:, rows].T[:, :, None]
            result[:, rows] = np.linalg.solve(left, right)[:, :, 0].T
        return result
