"""The correlations that a confirmatory factor model gives its items."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy import linalg

from compositelik._types import Array, Indices, Mask
from compositelik.errors import UnavailableError
from compositelik.structures.domains import Between, Closed, Domain, WideLogit

# In weak data a loading can grow without end, while others shrink to zero or cancel it,
# with falsely small errors. A Heywood case still shows within this bound.
LARGEST_LOADING = 2.0


class FactorStructure:
    """Off its diagonal, the correlation matrix is L P L'.

    The parameters are the loadings of each factor's ``members`` in turn, then the
    upper triangle of P by rows. Pairs of items are in that order too.
    """

    def __init__(self, members: list[list[int]], n_items: int) -> None:
        self.members, self.shape = members, (n_items, len(members))
        self.item: Indices = np.concatenate(members)
        self.factor = np.repeat(np.arange(len(members)), list(map(len, members)))
        self.factor_pairs = np.triu_indices(len(members), 1)
        self.pairs = np.triu_indices(n_items, 1)
        self.n_loadings = len(self.item)
        self.size = self.n_loadings + len(self.factor_pairs[0])

    @cached_property
    def domains(self) -> list[Domain]:
        loadings = [Closed(-LARGEST_LOADING, LARGEST_LOADING)] * self.n_loadings
        return [*loadings, *[Closed(-1.0, 1.0)] * (self.size - self.n_loadings)]

    def interval_scale(self, i: int, estimate: float, error: float) -> Domain:
        """Fisher's z, with poles that recede with the error.

        A precise estimate is skewed like a correlation. A rough one is less so, and
        may reach 1 or, as a loading, pass it.
        """
        bound = self.domains[i].upper
        if i >= self.n_loadings:
            return WideLogit(-bound, bound, float(2 * error))
        pole = float(max(abs(estimate), 1) + 6 * error)
        if pole < bound:
            return Between(-pole, pole)
        return WideLogit(-bound, bound, pole - bound)

    def matrices(self, theta: Array) -> tuple[Array, Array]:
        """L and P."""
        loadings, corr = np.zeros(self.shape), np.eye(self.shape[1])
        loadings[self.item, self.factor] = theta[: self.n_loadings]
        among = theta[self.n_loadings : self.size]
        corr[self.factor_pairs] = corr.T[self.factor_pairs] = among
        return loadings, corr

    def pack(self, loadings: Array, corr: Array) -> Array:
        return np.append(loadings[self.item, self.factor], corr[self.factor_pairs])

    def correlations(self, theta: Array) -> Array:
        loadings, corr = self.matrices(theta)
        return (loadings @ corr @ loadings.T)[self.pairs]

    def uniquenesses(self, theta: Array) -> Array:
        loadings, corr = self.matrices(theta)
        return 1 - (loadings @ corr * loadings).sum(1)

    def check_proper(self, theta: Array) -> None:
        """Raise unless some factors and errors have these parameters."""
        if self.uniquenesses(theta).min() <= 0:
            raise UnavailableError(
                "An item's uniqueness is not positive (a Heywood case), so no factor "
                "model has these parameters."
            )
        if np.linalg.eigvalsh(self.matrices(theta)[1])[0] < -1e-10:
            raise UnavailableError(
                "The factor correlation matrix is not positive definite, so no factor "
                "model has these parameters."
            )

    def jacobian(self, theta: Array) -> Array:
        """Pairs by parameters."""
        (loadings, corr), (j, k) = self.matrices(theta), self.pairs
        reach, (f, g) = (loadings @ corr)[:, self.factor], self.factor_pairs
        result = np.zeros((len(j), self.size))
        for own, other in ((j, k), (k, j)):
            pair, column = np.nonzero(own[:, None] == self.item)
            result[pair, column] = reach[other[pair], column]
            result[:, self.n_loadings :] += loadings[:, f][own] * loadings[:, g][other]
        return result

    def curvature(self, theta: Array, weights: Array) -> Array:
        """The Hessian of ``weights @ correlations(theta)``."""
        (loadings, corr), (f, g) = self.matrices(theta), self.factor_pairs
        square = np.zeros((self.shape[0],) * 2)
        square[self.pairs] = square.T[self.pairs] = weights
        own = square[self.item][:, self.item] * corr[self.factor][:, self.factor]
        pull, factor = (square @ loadings)[self.item], self.factor[:, None]
        mixed = (factor == f) * pull[:, g] + (factor == g) * pull[:, f]
        return np.block([[own, mixed], [mixed.T, np.zeros((len(f),) * 2)]])

    def reflection(self, signs: Array, size: int) -> Array:
        """What multiplies ``size`` parameters when the factors take these signs."""
        f, g = self.factor_pairs
        rest = np.ones(size - self.size)
        return np.concatenate([signs[self.factor], signs[f] * signs[g], rest])

    def signs(self, theta: Array) -> Array:
        """The sign of each factor's first loading that is not zero."""
        parts = (
            theta[: self.n_loadings][self.factor == f] for f in range(self.shape[1])
        )
        return np.array([np.sign([*each[abs(each) > 1e-12], 1][0]) for each in parts])

    def embedding(
        self, small: "FactorStructure", order: list[int]
    ) -> Callable[[Array], Array]:
        """A map from a structure with merged factors or fewer loadings to this one.

        ``order`` gives the place of each of these items in ``small``.
        """
        own, theirs = (s.matrices(np.ones(s.size))[0] for s in (self, small))
        shared = own.T @ theirs[order]
        source = (shared / (own.sum(0)[:, None] + theirs.sum(0) - shared)).argmax(1)
        # An item on two factors that merge gives its loading to the first.
        earlier = own @ np.triu(source[:, None] == source, 1)
        same = [[order[j] for j in each] for each in self.members] == small.members

        def embed(theta: Array) -> Array:
            loadings, corr = small.matrices(theta)
            kept = loadings[order][:, source] * (earlier == 0)
            found = self.pack(kept, corr[source][:, source])
            return found * (
                1 if same else self.reflection(self.signs(found), self.size)
            )

        return embed

    def undetermined(self, known: Mask, constraints: Array) -> Indices:
        """Parameters that the ``known`` correlations and the constraints leave free."""
        anywhere = np.random.default_rng(0).uniform(0.2, 0.8, self.size)
        rows = self.jacobian(anywhere)[known]
        sizes = np.linalg.norm(constraints, axis=1, keepdims=True)
        held = (constraints / sizes)[:, : self.size]
        values, vectors = np.linalg.eigh(rows.T @ rows + held.T @ held)
        flat = vectors[:, values < 1e-12 * max(values[-1], 1)]
        return np.flatnonzero(np.abs(flat).max(1, initial=0) > 1e-6)

    def nearest(self, rho: Array, weights: Array) -> Array:
        """An interior point whose correlations are near ``rho`` in least squares."""
        theta, damping = self._principal_axes(rho), 0.1
        root = np.sqrt(weights / max(weights.max(), 1e-300))
        gap = root * (rho - self.correlations(theta))
        for _ in range(12):
            slopes = self.jacobian(theta) * root[:, None]
            gram = slopes.T @ slopes + damping * np.eye(self.size)
            step = linalg.cho_solve(linalg.cho_factor(gram), gap @ slopes)
            trial = np.clip(theta + step, -0.95, 0.95)
            left = root * (rho - self.correlations(trial))
            if left @ left < gap @ gap:
                theta, gap, damping = trial, left, damping / 2
            else:
                damping *= 10
            if np.abs(step).max() < 5e-3:
                break
        shared = np.maximum(1 - self.uniquenesses(theta), 0.92)
        theta[: self.n_loadings] *= np.sqrt(0.92 / shared)[self.item]
        while np.abs(self.correlations(theta)).max() > 0.95:
            theta *= 0.9
        return theta * self.reflection(self.signs(theta), self.size)

    def _principal_axes(self, rho: Array) -> Array:
        """Each factor from its own items, whose signs the leading axis gives."""
        square, loadings = np.zeros((self.shape[0],) * 2), np.zeros(self.shape)
        square[self.pairs] = square.T[self.pairs] = rho
        for f, own in enumerate(self.members):
            block = square[own][:, own]
            values, vectors = np.linalg.eigh(block + np.diag(np.abs(block).max(1)))
            axis = vectors[:, -1] * np.sqrt(values[-1])
            loadings[own, f] = np.copysign(np.clip(np.abs(axis), 0.1, 0.9), axis)
        power = loadings**2
        overlap = np.outer(power.sum(0), power.sum(0)) - power.T @ power
        corr = loadings.T @ square @ loadings / np.maximum(overlap, 1e-12)
        loadings /= np.sqrt(np.count_nonzero(loadings, axis=1))[:, None]
        return self.pack(loadings, np.clip(corr, -0.8, 0.8))
