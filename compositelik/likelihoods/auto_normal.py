"""The auto-normal model: its pseudo-likelihood, exact moments and full likelihood.

The residuals of all sites have precision A / sigma2, with A = I - sum(rho_k W_k).
"""

from collections.abc import Iterable
from functools import cached_property
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee

from compositelik._linalg import block_diagonal, gram_roots
from compositelik._types import Array
from compositelik.components.lattice import Lattice
from compositelik.errors import UnavailableError
from compositelik.likelihoods import precision
from compositelik.likelihoods.auto import AutoObjective
from compositelik.likelihoods.objective import Derivatives, Objective, ScoreBlocks
from compositelik.structures.domains import POSITIVE

# The most sites for which traces with the inverse of A are taken.
EXACT_SITES = 250_000


class AutoNormal(AutoObjective):
    """Each response has mean x'b + sum(rho_k W_k r), for residuals r, and sigma2."""

    def __init__(
        self, y: Array, design: Array, lattice: Lattice, weights: Array
    ) -> None:
        super().__init__(y, design, lattice, weights)
        self.domains = [*self.domains, POSITIVE]
        # Interactions by coefficients by sites.
        self.design_sums = lattice.inner.sums(design.T).transpose(0, 2, 1).copy()

    def start(self) -> Array:
        x, root = np.zeros(len(self.domains)), np.sqrt(self.weights)
        sums = self.lattice.inner.sums(self.y) * root
        x[self.links] = np.linalg.lstsq(sums.T, self.y * root)[0]
        x[-1] = ((self.y * root - x[self.links] @ sums) ** 2).sum() / self.mass
        return x

    def predictor(self, x: Array) -> tuple[Array, Array]:
        mean, rho = x[: self.n_coef] @ self.design, x[self.links]
        sums = self.lattice.inner.sums(self.y - mean)
        filtered = self.design - np.tensordot(rho, self.design_sums, 1)
        return mean + rho @ sums, np.vstack([filtered, sums])

    def moments(self, x: Array, eta: Array) -> tuple[Array, Array]:
        return eta, x[-1]

    def site_scores(self, x: Array, errors: Array, slopes: Array) -> Array:
        return np.vstack([slopes * errors, (errors**2 / x[-1] - 1) / 2]) / x[-1]

    def contributions(self, x: Array) -> Array:
        errors = self.y - self.predictor(x)[0]
        return -self.weights * (errors**2 / x[-1] + np.log(2 * np.pi * x[-1])) / 2

    def derivatives(self, x: Array) -> Derivatives | None:
        if not self.in_domain(x):
            return None
        eta, slopes = self.predictor(x)
        weighted, k = self.weights * (self.y - eta), self.n_coef
        bend = (slopes * self.weights) @ slopes.T
        bend[self.links, :k] += self.design_sums @ weighted
        bend[:k, self.links] = bend[self.links, :k].T
        squares = weighted @ (self.y - eta)
        return _with_variance(squares, slopes @ weighted, bend, self.mass, x[-1])

    def matrix(self, x: Array) -> Any:
        """A, on all sites."""
        unit = sparse.eye_array(self.lattice.size, format="csr")
        return unit - self.lattice.coupling(x[self.links])

    def obstacle(self, x: Array) -> str | None:
        if precision.is_definite(self.matrix(x)):
            return None
        return (
            "the interaction must lie between the reciprocals of the least and the "
            "greatest eigenvalue of adjacency"
            if len(self.lattice.layers) == 1
            else "the interactions give a precision that is not positive definite"
        )

    def nearest_joint(self, x: Array) -> Array:
        x = x.copy()
        while self.obstacle(x):
            x[self.links] *= 0.98
        return x

    def draw(self, x: Array, count: int, rng: np.random.Generator) -> Array:
        return self.noise(x, count, rng) + (x[: self.n_coef] @ self.design)[:, None]

    def noise(self, x: Array, repetitions: int, rng: np.random.Generator) -> Array:
        factor = self.at(x, lambda: precision.factorize(self.matrix(self.law(x))))
        draws = precision.draw_normal(factor, repetitions, rng)
        return np.sqrt(x[-1]) * draws[self.lattice.observed]

    def _weighted_layers(self) -> tuple[Any, list[Any]]:
        """The diagonal D of the weights on all sites, and each D W_k."""
        weights = sparse.diags_array(self.lattice.spread(self.weights), format="csr")
        return weights, [weights @ layer for layer in self.lattice.layers]

    def _traces(self, matrix: Any, rows: list[Any], middle: Any) -> Array:
        """tr(A^-1 rows_k' middle rows_m), for each k and m."""
        if self.lattice.size > EXACT_SITES:
            raise UnavailableError(
                f"The exact moments are not computed for over {EXACT_SITES:,} sites."
            )
        result = np.zeros((len(rows),) * 2)
        for k, m in combinations_with_replacement(range(len(rows)), 2):
            product = rows[k].T @ middle @ rows[m]
            result[k, m] = result[m, k] = precision.inverse_trace(matrix, product)
        return result

    def sensitivity(self, x: Array) -> Array:
        """Exact where it can be; otherwise given the neighbours, for the search."""
        slopes, links = self.predictor(x)[1], self.links
        result = block_diagonal(
            (slopes * self.weights) @ slopes.T, np.array([[self.mass / x[-1] / 2]])
        )
        result /= x[-1]
        if self.lattice.size <= EXACT_SITES and not self.obstacle(x):
            result[links] = result[:, links] = 0
            weights, layers = self._weighted_layers()[0], self.lattice.layers
            result[links, links] = self._traces(self.matrix(x), layers, weights)
        return result

    def variability_blocks(self, x: Array) -> ScoreBlocks:
        """The errors e = A r have covariance sigma2 A, and sigma2 I with r."""
        matrix, variance, k = self.matrix(self.law(x)), x[-1], self.n_coef
        weights, rows = self._weighted_layers()
        linear = self.lattice.spread((self.predictor(x)[1][:k] * self.weights).T)
        # Each other score is r' W_k D e or e' D e / (2 sigma2), over sigma2.
        rows.append(weights @ matrix / (2 * variance))
        rest = np.array([[(a * b.T).sum() for b in rows] for a in rows])
        rest[-1] *= 2
        rest[:-1, -1] *= 2
        if len(rows) == 2 and np.ptp(weights.diagonal()) == 0:  # W commutes with A
            rest[0, 0] *= 2
        else:
            rest[:-1, :-1] += self._traces(matrix, rows[:-1], matrix)
        whole = block_diagonal(linear.T @ (matrix @ linear) / variance, rest)
        return [gram_roots(whole[None])[0].T].copy

    def full(self) -> Objective:
        return FullAutoNormal(self)

    @cached_property
    def _factor_seconds(self) -> float:
        """One complex factorisation: as on a map, plus a dense block for the band."""
        n, graph = self.lattice.size, self.lattice.graph
        planar = min(1e-9 * graph.nnz**2 / n**0.5, 1e-9 * n**3)
        if planar > 1:
            return planar
        place, edges = np.argsort(reverse_cuthill_mckee(graph, True)), graph.tocoo()
        band = float(abs(place[edges.row] - place[edges.col]).max())
        return 1e-3 + planar + 1e-10 * band**3

    def full_seconds(self) -> float:
        k = len(self.lattice.layers)
        return 8 * k * (k + 1) * self._factor_seconds

    def joint_seconds(self) -> float:
        return self.full_seconds()


def _with_variance(
    squares: float, slope: Array, bend: Array, count: float, variance: float
) -> Derivatives:
    """Those of -(squares / variance + count log(2 pi variance)) / 2.

    ``slope`` is the gradient of -squares / 2, and ``bend`` the Hessian of squares / 2.
    """
    ratio = squares / variance
    hessian = block_diagonal(bend, np.array([[(ratio - count / 2) / variance]]))
    hessian[-1, :-1] = hessian[:-1, -1] = slope / variance
    return Derivatives(
        -float(ratio + count * np.log(2 * np.pi * variance)) / 2,
        np.append(slope, (ratio - count) / 2) / variance,
        -hessian / variance,
    )


class FullAutoNormal(Objective):
    """The likelihood of the observed sites, with the others integrated out."""

    n_units = 1

    def __init__(self, pseudo: AutoNormal) -> None:
        self.pseudo, self.lattice, self.links = pseudo, pseudo.lattice, pseudo.links
        self.domains, self.n_coef = pseudo.domains, pseudo.n_coef
        self.mass = self.n_obs = len(pseudo.y)
        self.hidden = np.flatnonzero(self.lattice.hidden)

    def is_admissible(self, x: Array) -> bool:
        return self.in_domain(x) and not self.pseudo.obstacle(x)

    def start(self) -> Array:
        return self.pseudo.nearest_joint(self.pseudo.start())

    def _among_hidden(self, matrix: Any) -> Any:
        return matrix[self.hidden][:, self.hidden]

    def _solve_hidden(self, matrix: Any, columns: Array) -> Array:
        """The inverse of the hidden sites' block, padded with zeros, times columns."""
        result = np.zeros(columns.shape)
        if len(self.hidden) and columns.size:
            factor = precision.factorize(self._among_hidden(matrix))
            result[self.hidden] = factor.solve(columns[self.hidden])
        return result

    def _filled(self, matrix: Any, columns: Array) -> Array:
        """Columns on all sites, with their conditional means on the hidden ones."""
        spread = self.lattice.spread(columns)
        return spread - self._solve_hidden(matrix, matrix @ spread)

    def _determinants(self, matrix: Any) -> list[Any]:
        """The log-determinants of A and of its hidden block, with two derivatives."""
        directions = [-layer for layer in self.lattice.layers]
        whole = precision.log_determinant(matrix, directions)
        if not len(self.hidden):
            return [(each, 0 * each) for each in whole]
        part = precision.log_determinant(
            self._among_hidden(matrix), list(map(self._among_hidden, directions))
        )
        return list(zip(whole, part, strict=True))

    def derivatives(self, x: Array) -> Derivatives | None:
        if not self.is_admissible(x):
            return None
        pseudo, links, matrix = self.pseudo, self.links, self.pseudo.matrix(x)
        try:
            value, gradient, hessian = (a - b for a, b in self._determinants(matrix))
        except UnavailableError:
            return None
        own = pseudo.y - x[: self.n_coef] @ pseudo.design
        filled = self._filled(matrix, np.column_stack([pseudo.design.T, own]))
        design, residuals = filled[:, :-1], filled[:, -1]
        sums, errors = self.lattice.sums(residuals), matrix @ residuals
        bend = np.block(
            [
                [design.T @ (matrix @ design), (sums @ design).T],
                [sums @ design, -sums @ self._solve_hidden(matrix, sums.T)],
            ]
        )
        slope = np.append(errors @ design, sums @ residuals / 2)
        found: Any = _with_variance(errors @ residuals, slope, bend, self.mass, x[-1])
        found.score[links] += gradient / 2
        found.hessian[links, links] += hessian / 2
        return found._replace(value=found.value + value / 2)

    def contributions(self, x: Array) -> Array:
        return np.array([self.value(x)])

    def scores(self, x: Array) -> Iterable[Array]:
        found = self.derivatives(x)
        assert found is not None
        return [found.score[None]]

    def sensitivity(self, x: Array) -> Array:
        matrix, variance = self.pseudo.matrix(self.pseudo.law(x)), x[-1]
        _, (whole, part), bends = self._determinants(matrix)
        squares = -np.add(*bends)
        if len(self.hidden):  # the traces that hold both inverses
            pair = sparse.block_diag([matrix, self._among_hidden(matrix)], "csr")
            sides = (layer[self.hidden] for layer in self.lattice.layers)
            across = [sparse.block_array([[None, w.T], [w, None]]) for w in sides]
            squares += precision.log_determinant(pair, across)[2]
        rest = block_diagonal(squares, np.array([[self.mass / variance**2]]))
        rest[-1, :-1] = rest[:-1, -1] = (part - whole) / variance
        design = self._filled(matrix, self.pseudo.design.T)
        return block_diagonal(design.T @ (matrix @ design) / variance, rest / 2)
