"""A composite likelihood given as a function with one value for each component."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from compositelik._linalg import gram_matrix, sum_by
from compositelik._types import Array, Indices
from compositelik.errors import UnavailableError, listing
from compositelik.likelihoods.differences import Differences
from compositelik.likelihoods.leverage import whitener, worth
from compositelik.likelihoods.objective import (
    Deletions,
    Derivatives,
    Objective,
    ScoreBlocks,
)
from compositelik.structures.domains import Domain


class ShapeError(ValueError):
    """The user's function returned the wrong number of values."""


@dataclass(frozen=True)
class Functions:
    """The components' log-densities, and whichever derivatives are known."""

    values: Callable[[Array], Array]
    scores: Callable[[Array], Array] | None = None
    # The gradient and the Hessian of the unweighted sum.
    totals: Callable[[Array], tuple[Array, Array]] | None = None
    # From parameters and a generator: these functions on simulated data.
    simulate: Callable[[Array, np.random.Generator], "Functions"] | None = None
    # These functions under other weights, if they profile out a parameter.
    reweighted: Callable[[Array], "Functions"] | None = None
    # At the parameters: what a first stage adds to the score of each block.
    first_stage: Callable[["FunctionObjective", Array], Array] | None = None


@dataclass(frozen=True)
class Dependence:
    """Components fall into blocks: independent units, times within series, or sites."""

    block: Indices
    series_sizes: Indices | None = None
    coords: Array | None = None


class FunctionObjective(Objective):
    """The weighted sum of ``functions.values``; each component is a contribution."""

    n_coef = 0

    def __init__(
        self,
        functions: Functions,
        start: Array,
        domains: list[Domain],
        dependence: Dependence,
        weights: Array | None = None,
    ) -> None:
        self.functions, self._start, self.domains = functions, start, domains
        self.block, self.series_sizes = dependence.block, dependence.series_sizes
        self.coords, self.n_obs = dependence.coords, len(dependence.block)
        self.n_blocks = self.n_units = int(self.block.max()) + 1
        if self.series_sizes is not None:
            self.n_units = len(self.series_sizes)
        elif self.coords is not None:
            self.n_units = 1
        located = self.series_sizes is not None or self.coords is not None
        self.lone_cov_type = (
            "hac" if located or not functions.simulate else "simulation"
        )
        self.plain = weights is None
        self.weights = np.ones(self.n_obs) if weights is None else weights
        if weights is not None and functions.reweighted:
            self.functions = functions.reweighted(weights)
        self.mass = float(self.weights.sum())
        self.lower = np.array([domain.lower for domain in domains])
        self.upper = np.array([domain.upper for domain in domains])

    def _call(self, function: Callable[[Array], Array], x: Array, *width: int) -> Array:
        """The user's function; NaN where it has no value, which the search avoids."""
        shape = (self.n_obs, *width)
        try:
            with np.errstate(all="ignore"):
                values = np.asarray(function(x.copy()), dtype=float)
        except ShapeError:
            raise
        except (ValueError, ArithmeticError):
            return np.full(shape, np.nan)
        if values.size != np.prod(shape) or (width and values.shape != shape):
            raise ShapeError(
                f"{'score_obs' if width else 'loglikeobs'} returned shape "
                f"{values.shape} at ({listing(x.round(6).tolist())}), not {shape}. Its "
                "length is the number of components, and must not change."
            )
        return values.reshape(shape)

    def values(self, x: Array) -> Array:
        return self._call(self.functions.values, x)

    def differences(self, x: Array) -> Differences:
        return Differences(self.values, x, self.lower, self.upper)

    def start(self) -> Array:
        return self._start.copy()

    def value(self, x: Array) -> float:
        if not self.in_domain(x):
            return -np.inf
        with np.errstate(all="ignore"):
            total = float(self.weights @ self.values(x))
        return total if np.isfinite(total) else -np.inf

    def is_admissible(self, x: Array) -> bool:
        return self.value(x) > -np.inf

    def _total_score(self, x: Array) -> Array:
        assert self.functions.scores is not None
        return self.weights @ self._call(self.functions.scores, x, len(x))

    def derivatives(self, x: Array) -> Derivatives | None:
        if (value := self.value(x)) == -np.inf:
            return None
        with np.errstate(all="ignore"):
            if self.functions.totals is not None and self.plain:
                score, hessian = self.functions.totals(x)
            elif self.functions.scores is not None:
                score = self._total_score(x)
                hessian = self.differences(x).jacobian(self._total_score)
                hessian = (hessian + hessian.T) / 2
            else:
                score, hessian = self.differences(x).of_sums(self.weights)
        finite = np.isfinite(score).all() and np.isfinite(hessian).all()
        return Derivatives(value, score, hessian) if finite else None

    def sensitivity(self, x: Array) -> Array:
        # No expectation is known, so take the observed Hessian with its signs mended.
        if (found := self.derivatives(x)) is None:
            raise UnavailableError("The likelihood has no derivatives at this point.")
        scale = np.sqrt(np.abs(found.hessian.diagonal()))
        outer = np.outer(*[np.where(scale > 0, scale, 1.0)] * 2)
        values, vectors = np.linalg.eigh(np.asarray(found.hessian) / outer)
        return (vectors * np.abs(values)) @ vectors.T * outer

    def contributions(self, x: Array) -> Array:
        return self.weights * self.values(x)

    def component_scores(self, x: Array) -> Array:
        with np.errstate(all="ignore"):
            if self.functions.scores is None:
                return self.differences(x).jacobian() * self.weights[:, None]
            scores = self._call(self.functions.scores, x, len(x))
        return scores if self.plain else scores * self.weights[:, None]

    def score(self, x: Array) -> Array:
        return self.component_scores(x).sum(0)

    def scores(self, x: Array) -> list[Array]:
        scores = self.component_scores(x)
        if self.functions.first_stage is not None:
            added = (
                self.functions.first_stage(self, x) / np.bincount(self.block)[:, None]
            )
            scores = scores + added[self.block]
        return [scores]

    def ordered_scores(self, x: Array) -> Array:
        return sum_by(self.block, self.scores(x)[0].T, self.n_blocks)

    def _unit_of_block(self) -> Indices:
        if self.series_sizes is not None:
            return np.repeat(np.arange(self.n_units), self.series_sizes)
        return np.arange(self.n_blocks) * (self.coords is None)

    def unit_scores(self, x: Array) -> list[Array]:
        return [sum_by(self._unit_of_block(), self.ordered_scores(x).T, self.n_units)]

    def _unit_information(self, x: Array, total: Array) -> Array:
        """Minus each unit's own observed Hessian."""
        where = self._unit_of_block()[self.block], np.arange(self.n_obs)
        weights = sparse.csr_array((self.weights, where))
        if self.functions.scores is None:
            return -self.differences(x).of_sums(weights)[1]
        # Leverages need few digits, so one step for each parameter will do.
        steps = 1e-5 * np.sqrt(self.mass / total.diagonal())
        steps *= np.where(x + steps < self.upper, 1, -1)
        points = np.vstack([x, x + np.diag(steps)])
        sums = np.array(
            [weights @ self._call(self.functions.scores, at, len(x)) for at in points]
        )
        slopes = ((sums[0] - sums[1:]) / steps[:, None, None]).transpose(1, 0, 2)
        return (slopes + slopes.transpose(0, 2, 1)) / 2

    def deletions(self, x: Array, basis: Array | None) -> Deletions:
        (scores,), total = self.unit_scores(x), self.sensitivity(x)
        whiten = whitener(total, basis)
        blind = np.empty((len(x), 0))
        if self.n_units > whiten.shape[1] > 0:
            # Where one unit alone determines a direction, no unit's score moves in it.
            values, vectors = np.linalg.eigh(gram_matrix((scores @ whiten).T))
            blind = whiten @ vectors[:, values < 1e-10 * values[-1]]
            blind[np.abs(blind) * np.sqrt(total.diagonal())[:, None] < 1e-4] = 0
        share = np.bincount(self._unit_of_block()[self.block], self.weights) / self.mass
        enlarged = scores / (1 - share[:, None])
        if worth(share) < 300 and whiten.size and self.n_units * total.size < 1e7:
            own = whiten.T @ self._unit_information(x, total) @ whiten
            if np.isfinite(own).all():
                # An observed leverage can pass one, where one step means nothing.
                values, vectors = np.linalg.eigh(own)
                values, directions = np.clip(values, 0, 0.9), whiten @ vectors
                along = (scores[:, None] @ directions)[:, 0] * values / (1 - values)
                enlarged = scores + (directions @ along[:, :, None])[:, :, 0] @ total
                share = values.sum(1)
        return Deletions([enlarged].copy, blind, (worth(share),) * 2)

    def variability_blocks(self, x: Array) -> ScoreBlocks:
        raise UnavailableError(
            "A function has no exact J; give a simulator, and use 'simulation'."
        )

    def _other(self, **changes: object) -> Self:
        if self.functions.first_stage is not None:
            raise UnavailableError("A refit would leave out the first stage's error.")
        other = copy.copy(self)
        other.__dict__.update(changes)
        return other

    def repeated(self, counts: Indices) -> Self:
        weights = self.weights * counts[self._unit_of_block()[self.block]]
        own = self.functions
        functions = own.reweighted(weights) if own.reweighted else own
        return self._other(weights=weights, plain=False, functions=functions)

    def law(self, x: Array) -> Array:
        if self.functions.simulate is None:
            raise UnavailableError("This needs a simulator, and the model has none.")
        return x

    def simulated(self, x: Array, rng: np.random.Generator) -> Self:
        self.law(x)
        assert self.functions.simulate is not None
        return self._other(functions=self.functions.simulate(x.copy(), rng), _start=x)
