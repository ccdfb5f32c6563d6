"""Discrete responses that depend on a latent normal variable each."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from scipy.special import ndtr, ndtri

from compositelik._types import Array, Indices
from compositelik.components.cliques import Cliques
from compositelik.densities import quadrature
from compositelik.densities.cliques import CliqueJet, clique_jet, spans
from compositelik.densities.conditional import (
    Conditional,
    ExchangeableProbit,
    RandomIntercept,
)
from compositelik.densities.glm import RESPONSES
from compositelik.densities.jet import Jet
from compositelik.densities.latent import latent_pairs
from compositelik.densities.rectangle import interval, rectangle
from compositelik.structures.domains import REAL, ClosedScale, Domain

LATENT_VARIANCE = ClosedScale(0.0, 1e4, shift=0.1)


@dataclass(frozen=True)
class Responses(ABC):
    """Observations, and the arguments of their densities.

    The arguments are linear in the responses' own parameters, which come first in x:
    ``design @ x + constant``. A ``y`` of -1 is a blank, whose density is one.
    """

    y: Indices
    exog: Array
    chunk: ClassVar[int] = 16_000  # the number of pairs to evaluate at a time

    @property
    @abstractmethod
    def domains(self) -> list[Domain]: ...

    @property
    @abstractmethod
    def linear(self) -> tuple[Any, Array]:
        """The sparse design, and the constant."""

    @abstractmethod
    def nodes(self, first: Indices, second: Indices) -> list[Indices]:
        """Where each argument of a pair's density stands among all arguments."""

    @abstractmethod
    def pairs(
        self,
        arguments: Array,
        first: Indices,
        second: Indices,
        rho: Array,
        order: int,
        rough: bool = False,
    ) -> Jet:
        """Log-densities, with derivatives in the ``nodes`` and then in rho."""

    @abstractmethod
    def location(self) -> tuple[Any, Array]:
        """The design of the latent means, and its columns as directions in x."""

    @abstractmethod
    def guess(self) -> Array:
        """Own parameters from which a fit of the margins can start."""

    @abstractmethod
    def margins(self, arguments: Array) -> Jet:
        """Log-densities with no latent effect, up to a constant, by observation."""

    @abstractmethod
    def latent_residuals(self, x: Array) -> tuple[Array, Array]:
        """Rough values of the latent variables, and the precision of each."""

    @abstractmethod
    def standardized(self, x: Array) -> Array:
        """Residuals of mean zero and variance one."""

    @abstractmethod
    def given_effect(self) -> Conditional:
        """The density given one effect that a unit shares."""

    def information(self, x: Array) -> Array:
        """How much each response tells of its latent mean, up to a factor."""
        return np.ones(len(self.y))

    @abstractmethod
    def improves(self, direction: Array) -> Array:
        """How fast a direction in x makes each response more likely without end.

        A value is negative where it would make one less likely instead.
        """

    @abstractmethod
    def draw(self, x: Array, latent: Array, rng: np.random.Generator) -> Indices:
        """Responses, from standard normal observations by repetitions."""

    def is_admissible(self, x: Array, rho: Array) -> bool:
        return True

    def traits(self) -> list[Any]:
        """Columns on which two observations agree only if their densities do."""
        return [*self.exog.T, self.y]

    def take(self, rows: Any, y: Indices) -> Self:
        return replace(self, y=y, exog=self.exog[rows])

    def arguments(self, x: Array) -> Array:
        design, constant = self.linear
        return design @ x[: design.shape[1]] + constant


def _rows_of(values: Array, columns: Indices, width: int) -> Any:
    """A sparse matrix with the same number of entries in each row."""
    starts = np.arange(len(values) + 1) * values.shape[1]
    shape = len(values), width
    return sparse.csr_array((values.ravel(), columns.ravel(), starts), shape)


@dataclass(frozen=True)
class Ordinal(Responses):
    """Probit: y is the number of its outcome's thresholds below x'b + error.

    Each outcome's slopes come first, then each outcome's thresholds. The arguments
    are all lower limits of the errors, then all upper ones.
    """

    outcome: Indices
    n_cuts: Indices

    @cached_property
    def domains(self) -> list[Domain]:
        return [REAL] * int(self.first_cut[-1] + self.n_cuts[-1])

    @cached_property
    def first_cut(self) -> Indices:
        slopes = len(self.n_cuts) * self.exog.shape[1]
        return slopes + np.cumsum(self.n_cuts) - self.n_cuts

    def _with_slopes(self, last: Indices, sign: float, width: int) -> Any:
        k = self.exog.shape[1]
        columns = np.column_stack([self.outcome[:, None] * k + np.arange(k), last])
        values = np.column_stack([sign * self.exog, np.ones(len(last))])
        return _rows_of(values, columns, width)

    @cached_property
    def linear(self) -> tuple[Any, Array]:
        top, start = self.n_cuts[self.outcome], self.first_cut[self.outcome]
        sides = [
            self._with_slopes(start + np.clip(cut, 0, top - 1), -1, len(self.domains))
            for cut in (self.y - 1, self.y)
        ]
        lower = np.where(self.y > 0, 0.0, -np.inf)
        upper = np.where((self.y >= 0) & (self.y < top), 0.0, np.inf)
        return sparse.vstack(sides, format="csr"), np.append(lower, upper)

    def nodes(self, first: Indices, second: Indices) -> list[Indices]:
        return [first, first + len(self.y), second, second + len(self.y)]

    def pairs(
        self,
        arguments: Array,
        first: Indices,
        second: Indices,
        rho: Array,
        order: int,
        rough: bool = False,
    ) -> Jet:
        a, b, c, d = (arguments[node] for node in self.nodes(first, second))
        return rectangle(a, b, c, d, rho, order)

    def location(self) -> tuple[Any, Array]:
        q, slopes = len(self.n_cuts), self.first_cut[0]
        column = np.append(np.arange(slopes), slopes + np.repeat(range(q), self.n_cuts))
        directions = np.eye(slopes + q)[column]
        directions[slopes:] *= -1
        return self._with_slopes(slopes + self.outcome, 1, slopes + q), directions

    def guess(self) -> Array:
        counts = (
            np.bincount(self.y[self.outcome == j]) for j in range(len(self.n_cuts))
        )
        cuts = [ndtri(np.cumsum(each)[:-1] / each.sum()) for each in counts]
        return np.concatenate([np.zeros(self.first_cut[0]), *cuts])

    def margins(self, arguments: Array) -> Jet:
        return interval(arguments[: len(self.y)], arguments[len(self.y) :], 2)

    def latent_residuals(self, x: Array) -> tuple[Array, Array]:
        scores = -self.margins(self.arguments(x)).gradient.sum(0)
        mean = np.bincount(self.outcome, scores**2) / np.bincount(self.outcome)
        return scores / mean[self.outcome], mean[self.outcome]

    def standardized(self, x: Array) -> Array:
        result, means = np.empty(len(self.y)), self.latent_means(x)
        for j, (start, count) in enumerate(
            zip(self.first_cut, self.n_cuts, strict=True)
        ):
            rows = self.outcome == j
            p = level_probabilities(x[start : start + count], means[rows])[0]
            gaps = np.arange(count + 1) - (p @ np.arange(count + 1))[:, None]
            own = gaps[np.arange(len(p)), self.y[rows]]
            result[rows] = own / np.sqrt(np.vecdot(p, gaps**2))
        return result

    def given_effect(self) -> Conditional:
        return ExchangeableProbit()

    def improves(self, direction: Array) -> Array:
        design, constant = self.linear
        outward = np.repeat([-1, 1], len(self.y)) * (design @ direction)
        return outward[constant == 0]

    def latent_means(self, x: Array) -> Array:
        slopes = x[: self.first_cut[0]].reshape(len(self.n_cuts), -1)
        return np.vecdot(self.exog, slopes[self.outcome])

    def draw(self, x: Array, latent: Array, rng: np.random.Generator) -> Indices:
        values = latent + self.latent_means(x)[:, None]
        y = np.empty(values.shape, dtype=np.intp)
        for j, (start, count) in enumerate(
            zip(self.first_cut, self.n_cuts, strict=True)
        ):
            rows = self.outcome == j
            y[rows] = np.searchsorted(x[start : start + count], values[rows])
        return y

    def is_admissible(self, x: Array, rho: Array) -> bool:
        rising = np.diff(x[self.first_cut[0] : len(self.domains)]) > 0
        rising[self.first_cut[1:] - self.first_cut[0] - 1] = True
        return bool(rising.all() and (np.abs(rho) < 1 - 1e-10).all())

    def traits(self) -> list[Any]:
        return [*super().traits(), self.outcome]

    def take(self, rows: Any, y: Indices) -> Self:
        return replace(super().take(rows, y), outcome=self.outcome[rows])


def level_probabilities(cuts: Array, means: Array) -> tuple[Array, Array]:
    """Rows by levels: probabilities, and the normal density at each threshold."""
    limits = np.concatenate([[-np.inf], cuts, [np.inf]]) - means[:, None]
    lower, upper = limits[:, :-1], limits[:, 1:]
    # The upper tail keeps its digits when taken from above.
    found = np.where(lower > 0, ndtr(-lower) - ndtr(-upper), ndtr(upper) - ndtr(lower))
    return found, np.exp(-(limits[:, 1:-1] ** 2) / 2) / np.sqrt(2 * np.pi)


@dataclass(frozen=True)
class Counts(Responses):
    """Poisson or binomial, with a normal effect in the linear predictor.

    The coefficients come first, then the effect's variance. The arguments are the
    linear predictors, then that variance.
    """

    trials: Array
    offset: Array
    family: str
    chunk: ClassVar[int] = 130_000  # they share the work on each observation

    @cached_property
    def domains(self) -> list[Domain]:
        return [*[REAL] * self.exog.shape[1], LATENT_VARIANCE]

    @cached_property
    def linear(self) -> tuple[Any, Array]:
        (n, k), last = self.exog.shape, np.eye(1, self.exog.shape[1] + 1)[:, ::-1]
        rows = _rows_of(self.exog, np.tile(np.arange(k), (n, 1)), k + 1)
        design = sparse.vstack([rows, sparse.csr_array(last)], format="csr")
        return design, np.append(self.offset, 0.0)

    @cached_property
    def observed(self) -> tuple[Array, Array]:
        """Counts and trials, both zero for a blank."""
        return np.maximum(self.y, 0.0), self.trials * (self.y >= 0)

    def nodes(self, first: Indices, second: Indices) -> list[Indices]:
        return [first, second, np.full(len(first), len(self.y))]

    def pairs(
        self,
        arguments: Array,
        first: Indices,
        second: Indices,
        rho: Array,
        order: int,
        rough: bool = False,
    ) -> Jet:
        eta, variance = arguments[:-1], float(arguments[-1])
        return latent_pairs(
            RESPONSES[self.family],
            *self.observed,
            eta,
            first,
            second,
            variance,
            rho,
            order,
            rough,
        )

    def clique_jets(
        self, x: Array, batches: list[Cliques], rho: Array
    ) -> Iterator[tuple[Cliques, CliqueJet]]:
        """The batches that shared nodes can serve, given each class's correlation."""
        arguments = self.arguments(x)
        data = quadrature.Counts(RESPONSES[self.family], *self.observed, arguments[:-1])
        variance = max(float(arguments[-1]), 1e-60)
        with np.errstate(all="ignore"):
            reach = spans(data, np.sqrt(variance))
        for cliques in batches:
            own, span = data.take(cliques.members), reach[:, cliques.members]
            with np.errstate(all="ignore"):
                jet = clique_jet(own, variance, rho[cliques.kind], span, cliques.weight)
            if jet:
                yield cliques, jet

    def location(self) -> tuple[Any, Array]:
        k = self.exog.shape[1]
        return self.linear[0][:-1, :k], np.eye(k + 1, k)

    def _peaks(self) -> Array:
        return RESPONSES[self.family].peak(*self.observed)

    def guess(self) -> Array:
        return (self._peaks() - self.offset) @ self.exog / len(self.y)

    def margins(self, arguments: Array) -> Jet:
        terms = RESPONSES[self.family].log_density(*self.observed, arguments[:-1], 2)
        return Jet(terms[0], terms[1][None], terms[2][None, None])

    def latent_residuals(self, x: Array) -> tuple[Array, Array]:
        # One Newton step towards the effect, or the whole way where that overshoots.
        arguments = self.arguments(x)
        _, score, bend = self.margins(arguments)
        precision = np.maximum(-bend[0, 0], 1e-9)
        step, whole = score[0] / precision, self._peaks() - arguments[:-1]
        (y, trials), inner = self.observed, self.family == "poisson"
        use_whole = (y > 2) & (inner | (y < trials - 2))
        return np.where(use_whole, whole, step.clip(-8, 8)), precision.clip(max=20)

    def information(self, x: Array) -> Array:
        eta, variance = (arguments := self.arguments(x))[:-1], arguments[-1]
        mean, (slope, _), _ = RESPONSES[self.family].marginal_mean(eta, variance)
        spread = mean if self.family == "poisson" else mean * (1 - mean)
        precision = self.trials * slope**2 / spread.clip(1e-300)
        return precision / (1 + variance * precision)

    def standardized(self, x: Array) -> Array:
        eta, variance = (arguments := self.arguments(x))[:-1], arguments[-1]
        nodes, weights = np.polynomial.hermite_e.hermegauss(60)
        shifted = eta[:, None] + np.sqrt(variance) * nodes
        given = RESPONSES[self.family].marginal_mean(shifted, 0.0).value
        mean, square = np.array([given, given**2]) @ weights / weights.sum()
        noise = mean - square * (self.family != "poisson")
        total = self.trials * (noise + self.trials * (square - mean**2))
        return (self.y - self.trials * mean) / np.sqrt(total)

    def given_effect(self) -> Conditional:
        return RandomIntercept(RESPONSES[self.family], *self.observed)

    def improves(self, direction: Array) -> Array:
        (y, trials), change = self.observed, self.exog @ direction[:-1]
        full = (y == trials) & (self.family != "poisson")
        return np.where(y == 0, -change, np.where(full, change, -np.abs(change)))

    def draw(self, x: Array, latent: Array, rng: np.random.Generator) -> Indices:
        arguments = self.arguments(x)[:, None]
        eta = arguments[:-1] + np.sqrt(arguments[-1]) * latent
        drawn = RESPONSES[self.family].draw(self.trials[:, None], eta, rng)
        return np.asarray(drawn, dtype=np.intp)

    def traits(self) -> list[Any]:
        return [*super().traits(), self.trials, self.offset]

    def take(self, rows: Any, y: Indices) -> Self:
        taken = super().take(rows, y)
        return replace(taken, trials=self.trials[rows], offset=self.offset[rows])
