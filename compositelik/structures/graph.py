"""The edges of a graphical model, and where its parameters stand."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from compositelik._types import Array, Indices


@dataclass(frozen=True)
class Graph:
    """Nodes of one ``family``: "ising", "poisson" or "gaussian".

    The parameters are a term for each node (a Gaussian one has its mean there, and
    the precisions follow), then the edges from ``first`` to ``second``.
    """

    family: str
    n_nodes: int
    first: Indices
    second: Indices

    @property
    def is_gaussian(self) -> bool:
        return self.family == "gaussian"

    @property
    def n_terms(self) -> int:
        """The number of parameters before the edges."""
        return self.n_nodes * (1 + self.is_gaussian)

    @property
    def size(self) -> int:
        return self.n_terms + len(self.first)

    def keeping(self, edges: Indices) -> "Graph":
        return Graph(self.family, self.n_nodes, self.first[edges], self.second[edges])

    def symmetric(self, by_edge: Array) -> Array:
        matrix = np.zeros((self.n_nodes,) * 2, by_edge.dtype)
        matrix[self.first, self.second] = matrix[self.second, self.first] = by_edge
        return matrix

    def interaction(self, x: Array) -> Array:
        return self.symmetric(x[self.n_terms :])

    def precision(self, x: Array) -> Array:
        return np.diag(x[self.n_nodes : self.n_terms]) - self.interaction(x)

    @cached_property
    def links(self) -> list[tuple[Indices, Indices]]:
        """For each node, its neighbours and the places of those edges."""
        places = self.symmetric(np.arange(self.n_terms, self.size))
        return [(np.flatnonzero(row), row[row > 0]) for row in places]

    @cached_property
    def entries(self) -> tuple[Indices, Indices, Array]:
        """Rows i, columns j and factors c of the parameters after the means.

        The precision matrix has the derivative c (e_i e_j' + e_j e_i') in each.
        """
        nodes = np.arange(self.n_nodes)
        factor = np.repeat([0.5, -1.0], [self.n_nodes, len(self.first)])
        return np.r_[nodes, self.first], np.r_[nodes, self.second], factor

    @cached_property
    def factors(self) -> tuple[Indices, Indices]:
        """The two nodes of each parameter; node ``n_nodes`` is the constant 1."""
        q = self.n_nodes
        nodes, squared = np.arange(q), np.arange(self.n_terms - q)
        first = np.r_[nodes, squared, self.first]
        return first, np.r_[np.full(q, q), squared, self.second]

    def precision_slopes(self, vector: Array) -> Array:
        """The derivatives of the precision matrix times ``vector``, as columns."""
        row, col, factor = self.entries
        result, each = np.zeros((self.n_nodes, len(row))), np.arange(len(row))
        result[row, each] += factor * vector[col]
        result[col, each] += factor * vector[row]
        return result

    def names(self, nodes: list[str]) -> list[str]:
        kinds = ("mean", "precision") if self.is_gaussian else ("node",)
        ends = zip(self.first.tolist(), self.second.tolist(), strict=True)
        terms = [f"{kind}({node})" for kind in kinds for node in nodes]
        return terms + [f"edge({nodes[j]},{nodes[k]})" for j, k in ends]
