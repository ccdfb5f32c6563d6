"""Each node given the observed nodes of its row, with the missing ones summed out."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy.special import expit

from compositelik._linalg import chunks
from compositelik._types import Array, Indices, Mask
from compositelik.components.gaps import Cells, Gaps
from compositelik.densities.hidden import HiddenBinary, HiddenNormal, factors
from compositelik.errors import UnavailableError
from compositelik.likelihoods.node_terms import CERTAIN, NodeTerms
from compositelik.structures.graph import Graph

# The most hidden nodes of one conditional. Binary ones cost 2^m and Gaussian ones m^4.
# Counts have no finite sum once an edge is positive.
MOST_HIDDEN = {"ising": 12, "gaussian": 30, "poisson": 0}


def find_gaps(graph: Graph, seen: Mask) -> Gaps:
    adjacency = graph.symmetric(np.ones(len(graph.first), dtype=bool))
    return Gaps(adjacency, seen, MOST_HIDDEN[graph.family])


def gaps_to_sum(graph: Graph, seen: Mask) -> Gaps | None:
    some = MOST_HIDDEN[graph.family] and not seen.all()
    return find_gaps(graph, seen) if some else None


class GapTerms(NodeTerms):
    """The conditionals of binary or Gaussian rows with ``gaps``.

    The inherited designs are those of the rows filled with their conditional means.
    They give only the leverages and the information in ``totals``, which are thus
    approximate. Values, scores and ``information`` are exact.

    Derivatives are first taken in the energy's coefficients, each of which
    multiplies the two columns ``graph.factors`` of a row and a constant.
    """

    def __init__(
        self, graph: Graph, x: Array, unit: Array, y: Array, weight: Array, gaps: Gaps
    ) -> None:
        self.graph, self.gaps = graph, gaps
        theta, q, n = x * unit, graph.n_nodes, y.shape[1]
        centre = theta[:q, None] * graph.is_gaussian
        self.known = np.vstack([np.where(gaps.seen, y - centre, 0.0), np.ones(n)])
        if graph.is_gaussian:
            self.couplings = -graph.precision(theta)
            self.fields = self.couplings @ self.known[:q]
            filled = self.fields / theta[q : 2 * q, None]
        else:
            self.couplings = graph.interaction(theta)
            self.fields = self.couplings @ self.known[:q] + theta[:q, None]
            filled = expit(self.fields)
        for rows, nodes, density in self._densities(gaps.missing):
            filled[nodes[0], rows] = -density.residual
        filled = np.where(gaps.seen, self.known[:q], filled)
        self.filled = filled + centre
        super().__init__(graph, x, unit, self.filled, weight)
        self.direct = NodeTerms(graph, x, unit, self.filled, weight * ~gaps.touched)
        self.variance = self.variance.copy()

        pulls, pairs = np.zeros((q, n)), np.zeros((q + 1, q + 1))
        for rows, nodes, density in self._densities(gaps.observed):
            own, size = (nodes[0], rows), len(nodes)
            self.kernel[own], self.residual[own] = density.kernel, density.residual
            self.variance[own] = density.variance
            slopes = weight[own] * density.slopes
            gradient = np.einsum("tc,tdc->dc", slopes, density.designs)
            np.add.at(
                pulls.ravel(), (nodes * n + rows).ravel(), gradient[:size].ravel()
            )
            # The product with the filled rows, below, serves the missing nodes that are
            # independent of this cell. For the hidden ones it is taken back.
            local = -gradient[:size, None] * filled[nodes, rows]
            local[:, 0] = 0.0
            i, j = (each[size:] for each in factors(size, graph.is_gaussian))
            local[i, j] += gradient[size:] / (1 + (i == j))[:, None]
            places = nodes[:, None] * (q + 1) + nodes
            np.add.at(pairs.ravel(), places.ravel(), local.ravel())
        pairs[:q] += pulls @ np.vstack([filled, np.ones(n)]).T
        self.pairs = pairs + pairs.T

    def _densities(
        self, groups: list[Cells], span: slice | None = None
    ) -> Iterator[tuple[Indices, Indices, HiddenBinary | HiddenNormal]]:
        """Batches of the cells in this span of rows: rows, nodes and local density."""
        graph = self.graph
        kind = HiddenNormal if graph.is_gaussian else HiddenBinary
        for rows, nodes in groups:
            if span:
                inside = slice(*rows.searchsorted([span.start, span.stop]))
                rows, nodes = rows[inside], nodes[:, inside]
            size = len(nodes)
            width = size**2 if graph.is_gaussian else max(size**2, 2**size)
            for part in chunks(len(rows), width, 200_000):
                row, node = rows[part], nodes[:, part]
                couplings = self.couplings[node[:, None], node]
                own = self.known[node[0], row]
                yield row, node, kind(self.fields[node, row], couplings, own)

    @cached_property
    def _places(self) -> Indices:
        """The parameter of any two nodes; one past the last where they have none."""
        graph, (first, second) = self.graph, self.graph.factors
        places = np.full((graph.n_nodes + 1,) * 2, graph.size)
        places[first, second] = places[second, first] = np.arange(graph.size)
        return places

    def _coupled(self, nodes: Indices) -> Indices:
        """The parameter of each local statistic that is a product of two nodes."""
        size = len(nodes)
        left, right = factors(size, self.graph.is_gaussian)
        return self._places[nodes[left[size:]], nodes[right[size:]]]

    def _through_fields(self, slopes: Array, known: Array) -> Array:
        """Derivatives in the coefficients, from those in the fields of some rows."""
        first, second = self.graph.factors
        return slopes[first] * known[second] + slopes[second] * known[first]

    def _to_params(self, derivatives: Array) -> Array:
        """From the coefficients to ``x``, along the last axis."""
        result, q = derivatives * self.unit, self.graph.n_nodes
        if self.graph.is_gaussian:
            result[..., :q] = -result[..., :q] @ self.couplings
            result[..., q : 2 * q] /= -2
        return result

    def pair_scores(self) -> Array:
        return self.direct.pair_scores() + self.pairs[:-1, :-1]

    def score(self) -> Array:
        return self.direct.score() + self._to_params(self.pairs[self.graph.factors])

    def totals(self) -> tuple[Array, Array]:
        return self.score(), super().totals()[1]

    def scores(self, slope: Array | None = None) -> Iterator[Array]:
        slope = self.slope if slope is None else slope
        (q, n), p = self.gaps.seen.shape, self.graph.size
        by_term = slope.reshape(-1, q, n)
        direct = self.direct.scores((by_term * ~self.gaps.touched).reshape(-1, n))
        for span, rest in zip(chunks(n, p), direct, strict=True):
            block = np.zeros((q + 1 + p + 1, len(rest)))
            for rows, nodes, density in self._densities(self.gaps.observed, span):
                slopes = by_term[:, nodes[0], rows]
                gradient = np.einsum("tc,tdc->dc", slopes, density.designs)
                targets = np.vstack([nodes, q + 1 + self._coupled(nodes)])
                places = targets * len(rest) + rows - span.start
                np.add.at(block.ravel(), places.ravel(), gradient.ravel())
            total = block[q + 1 : -1] + self._through_fields(block, self.known[:, span])
            yield rest + self._to_params(total.T)

    def derivatives(self, observed: bool) -> tuple[Array, Array]:
        graph, (q, n), p = self.graph, self.gaps.seen.shape, self.graph.size
        half, width = np.zeros((p + 1, p + 1)), q + 1 + p + 1
        for rows, nodes, density in self._densities(self.gaps.observed):
            size, coupled = len(nodes), self._coupled(nodes)
            counts = graph.is_gaussian | (density.variance > CERTAIN)
            local = density.information(observed)
            local *= counts * self.weight[nodes[0], rows]
            places = coupled[:, None] * (p + 1) + coupled
            np.add.at(half.ravel(), places.ravel(), local[size:, size:].ravel() / 2)
            # A slot is the field of one node in one row.
            keys, slots = np.unique(nodes * n + rows, return_inverse=True)
            targets = np.vstack([nodes, q + 1 + coupled])
            places = targets * len(keys) + slots.reshape(nodes.shape)[:, None]
            block = np.bincount(
                places.ravel(), local[:size].ravel(), width * len(keys)
            ).reshape(width, -1)
            known = self.known[:, keys % n]
            total = block[q + 1 : -1] + self._through_fields(block[: q + 1] / 2, known)
            ends = keys.searchsorted(n * np.arange(q + 1))
            for j in np.flatnonzero(np.diff(ends)):
                others = np.flatnonzero(self._places[j] < p)
                own = slice(ends[j], ends[j + 1])
                design = known[others, own] * (1 + (others == j))[:, None]
                half[self._places[j, others], :p] += design @ total[:, own].T
        information = self._to_params(self._to_params((half + half.T)[:p, :p]).T)
        if observed and graph.is_gaussian:
            self._bend_means(information, self.pairs[:q, q])
        return self.score(), information + self.direct.derivatives(observed)[1]


def node_terms(
    graph: Graph, x: Array, unit: Array, y: Array, weight: Array, gaps: Gaps | None
) -> NodeTerms:
    if gaps is None:
        return NodeTerms(graph, x, unit, y, weight)
    return GapTerms(graph, x, unit, y, weight, gaps)


def conditional_means(graph: Graph, params: Array, table: Array) -> Array:
    """Each node's mean given the other observed ones; NaN where too many are hidden."""
    q, edges = graph.n_nodes, np.flatnonzero(params[graph.n_terms :])
    graph, x = (
        graph.keeping(edges),
        params[np.r_[: graph.n_terms, graph.n_terms + edges]],
    )
    gaps, terms = find_gaps(graph, ~np.isnan(table)), x[:q, None]
    scale = np.ones((q, 1))
    if graph.is_gaussian:  # in units that give each node the precision 1
        scale, (row, col, _) = x[q : 2 * q, None] ** -0.5, graph.entries
        x = np.append(np.zeros(q), x[q:] * scale[row, 0] * scale[col, 0])
        known = np.nan_to_num(table - terms) / scale
        means = graph.interaction(x) @ known
    else:
        known = np.nan_to_num(table)
        eta = graph.interaction(x) @ known + terms
        means = expit(eta) if graph.family == "ising" else np.exp(eta.clip(max=700))
    if gaps.observed or gaps.missing:
        try:
            found = GapTerms(graph, x, np.ones(len(x)), known, 0 * known, gaps)
        except np.linalg.LinAlgError:
            raise UnavailableError(
                "The precision matrix is not positive definite on the missing nodes, "
                "so they have no mean. Predict rows with fewer missing cells."
            ) from None
        summed = np.where(gaps.seen, known - found.residual, found.filled)
        means = np.where(gaps.touched, summed, means)
    return np.where(gaps.lost, np.nan, means * scale + terms * graph.is_gaussian)
