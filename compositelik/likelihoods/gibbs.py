"""Gibbs sampling of Markov random fields, many chains at once."""

from typing import Any

import numpy as np
from scipy import sparse

from compositelik._types import Array, Indices
from compositelik.densities.glm import RESPONSES
from compositelik.errors import check_choice


def colour_classes(graph: Any) -> list[Indices]:
    """Split the nodes into maximal sets with no edge inside, by Luby's method."""
    links = sparse.triu(sparse.coo_array(graph), 1)
    rank = np.random.default_rng(0).permutation(links.shape[0])
    ends = np.array([links.row, links.col])[:, links.data != 0]
    ends = np.where(rank[ends[0]] < rank[ends[1]], ends, ends[::-1])
    left = np.ones(len(rank), dtype=bool)
    classes: list[Indices] = []
    while left.any():
        free, chosen = left.copy(), np.zeros_like(left)
        low, high = ends = ends[:, left[ends].all(0)]
        while free.any():
            wins = free.copy()
            wins[low] = False
            chosen |= wins
            free &= ~wins
            free[low[wins[high]]] = False
            both = free[low] & free[high]
            low, high = low[both], high[both]
        classes.append(np.flatnonzero(chosen))
        left &= ~chosen
    return classes


class GibbsSampler:
    """Chains for the law proportional to exp(b'y + y'Wy / 2) times a base measure.

    Given the rest, node i has the natural parameter ``eta = b_i + (W y)_i``. Nodes
    of one colour are independent given the others, so they are drawn together.
    The caller makes sure that the joint law exists.

    Parameters
    ----------
    family : {"logit", "poisson", "gaussian"}
        A node is 0 or 1 with log-odds ``eta``, Poisson with mean ``exp(eta)``, or
        normal with mean ``variance * eta``.
    interaction : sparse array or ndarray
        W: symmetric, with a zero diagonal.
    linear : ndarray
        b: one for each node.
    variance : float or ndarray
        The conditional variance of each Gaussian node.

    Examples
    --------
    >>> sampler = GibbsSampler("logit", np.array([[0, 1.0], [1.0, 0]]), np.zeros(2))
    >>> sampler.run(np.zeros((2, 500)), 20, np.random.default_rng(0)).shape
    (2, 500)
    """

    def __init__(
        self,
        family: str,
        interaction: Any,
        linear: Array,
        variance: float | Array = 1.0,
    ) -> None:
        self.family = check_choice("family", family, ("logit", "poisson", "gaussian"))
        matrix = sparse.csr_array(interaction, dtype=float)
        classes = colour_classes(matrix)
        self._order = np.concatenate(classes)
        matrix = matrix[self._order][:, self._order]
        self._linear = np.asarray(linear, dtype=float)[self._order, None]
        self._variance = np.broadcast_to(variance, len(linear))[self._order, None]
        stops = np.cumsum([len(each) for each in classes])
        parts = map(slice, [0, *stops[:-1]], stops)
        self._blocks = [(part, matrix[part]) for part in parts]

    def run(self, start: Array, sweeps: int, rng: np.random.Generator) -> Array:
        """The states (nodes by chains) after so many sweeps from ``start``."""
        state = np.asarray(start, dtype=float)[self._order]
        for _ in range(sweeps):
            for part, rows in self._blocks:
                eta = rows @ state
                eta += self._linear[part]
                state[part] = self._draw(eta, self._variance[part], rng)
        result = np.empty_like(state)
        result[self._order] = state
        return result

    def _draw(self, eta: Array, variance: Array, rng: np.random.Generator) -> Array:
        if self.family == "logit":  # several times faster than a binomial draw
            odds = np.exp(np.minimum(eta, 700.0, out=eta), out=eta)
            return rng.random(eta.shape) * (1 + odds) < odds
        if self.family == "poisson":
            return RESPONSES["poisson"].draw(np.ones(()), eta, rng)
        return variance * eta + np.sqrt(variance) * rng.standard_normal(eta.shape)
