"""The pairwise likelihood of a factor model, and of the saturated model above it."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np
from scipy import sparse

from compositelik._linalg import gram_roots
from compositelik._types import Array, Indices
from compositelik.densities.conditional import MixedItems
from compositelik.errors import UnavailableError, listing
from compositelik.likelihoods.integrated import IntegratedLikelihood, rough_seconds
from compositelik.likelihoods.item_pairs import ItemPairs
from compositelik.likelihoods.items import Sums
from compositelik.likelihoods.leverage import allow_for_curvature, whitener
from compositelik.likelihoods.objective import (
    ArrowMatrix,
    Deletions,
    Derivatives,
    Matrix,
    Objective,
    ScoreBlocks,
    as_dense,
)
from compositelik.structures.domains import POSITIVE, REAL, Between, Domain
from compositelik.structures.factor import FactorStructure


class SaturatedObjective(Objective):
    """Item pairs with a free correlation for each pair that is observed."""

    n_coef = 0

    def __init__(self, data: ItemPairs) -> None:
        self.data, self.items = data, data.items
        self.n_units, self.n_obs = len(data.answers), int(data.counts[:-1].sum())
        self.mass = float(data.totals[:-1].sum())
        self.known = data.totals[self.items.pairs] > 0
        c = len(self.items.continuous)
        margins = [REAL] * (self.items.n_cuts + c) + [POSITIVE] * c
        self.domains = self._dependence() + margins
        self.n_dependence = len(self.domains) - len(margins)

    def _dependence(self) -> list[Domain]:
        return [Between(margin=1e-9)] * int(self.known.sum())

    def point(self, x: Array) -> Array:
        """The correlation of every pair, then the margins."""
        rho = np.zeros(len(self.known))
        rho[self.known] = x[: self.n_dependence]
        return np.append(rho, x[self.n_dependence :])

    def jacobian(self, x: Array) -> Array | sparse.csr_array:
        """The correlations' derivatives."""
        return sparse.eye_array(len(self.known), format="csr")[:, self.known]

    def _matrix(self, x: Array, sums: Sums, observed: bool) -> Matrix:
        mixed = sums.mixed.tocsr()[self.known]
        diagonal = sparse.diags_array(sums.among_rho[self.known])
        blocks = [[diagonal, mixed], [mixed.T, sparse.csr_array(sums.among_margins)]]
        leaves = np.arange(self.n_dependence)
        return ArrowMatrix(sparse.block_array(blocks, format="csr"), leaves)

    def _chained(self, x: Array, score: Array) -> Array:
        m = len(self.known)
        return np.append(score[:m] @ self.jacobian(x), score[m:])

    def start(self) -> Array:
        rho, margins = np.split(self.data.from_moments(), [len(self.known)])
        return np.append(rho[self.known], margins)

    def is_admissible(self, x: Array) -> bool:
        return self.in_domain(x) and self.items.allows(self.point(x))

    def value(self, x: Array) -> float:
        inside = self.is_admissible(x)
        return self.data.sums(self.point(x), 0).value if inside else -np.inf

    def score(self, x: Array) -> Array:
        return self._chained(x, self.data.sums(self.point(x), 1).score)

    def derivatives(self, x: Array) -> Derivatives | None:
        if np.count_nonzero(self.data.counts[:-1]) < self.items.absent - 1:
            raise UnavailableError("A level that no row takes has no threshold.")
        if not self.is_admissible(x):
            return None
        sums = self.data.sums(self.point(x), 2)
        hessian = self._matrix(x, sums, observed=True)
        return Derivatives(sums.value, self._chained(x, sums.score), hessian)

    def sensitivity(self, x: Array) -> Matrix:
        return -self._matrix(x, self.data.expected_sums(self.point(x)), observed=False)

    def contributions(self, x: Array) -> Array:
        return self.data.row_values(self.point(x))

    def scores(self, x: Array) -> Iterable[Array]:
        chain = sparse.csr_array(self.jacobian(x).T)
        for rho, margins in self.data.row_scores(self.point(x)):
            yield np.vstack([chain @ rho, margins]).T


class FactorObjective(SaturatedObjective):
    """Item pairs whose correlations follow ``structure``; ``names`` are for messages.

    ``guess`` replaces the start from moments.
    """

    exact_moments = False
    smooth_at_zero = is_mirrored = True

    def __init__(
        self,
        data: ItemPairs,
        structure: FactorStructure,
        names: list[str],
        guess: Array | None = None,
    ) -> None:
        self.structure, self.names, self.guess = structure, names, guess
        super().__init__(data)

    def _dependence(self) -> list[Domain]:
        return self.structure.domains

    def interval_scale(self, x: Array, i: int, error: float) -> Domain:
        if i < self.n_dependence:
            return self.structure.interval_scale(i, x[i], error)
        return super().interval_scale(x, i, error)

    def point(self, x: Array) -> Array:
        rho = self.structure.correlations(x) * self.known
        return np.append(rho, x[self.n_dependence :])

    def jacobian(self, x: Array) -> Array:
        return self.structure.jacobian(x)

    def _matrix(self, x: Array, sums: Sums, observed: bool) -> Array:
        slopes = self.jacobian(x)
        own, mixed = slopes.T * sums.among_rho @ slopes, sums.mixed.T @ slopes
        if observed:
            own += self.structure.curvature(x, sums.score[: len(slopes)])
        return np.block([[own, mixed.T], [mixed, sums.among_margins]])

    @cached_property
    def _from_moments(self) -> Array:
        rho, margins = np.split(self.data.from_moments(), [len(self.known)])
        weights = self.data.totals[self.items.pairs]
        return np.append(self.structure.nearest(rho, weights), margins)

    def start(self) -> Array:
        return (self._from_moments if self.guess is None else self.guess).copy()

    def rivals(self, x: Array) -> list[Array]:
        return [self.start()]

    def check_identified(self, constraints: Array) -> None:
        if (loose := self.structure.undetermined(self.known, constraints)).size:
            raise ValueError(
                f"{listing(self.names[i] for i in loose)} cannot be identified from "
                "the pairs of items that are answered together. A factor needs three "
                "items, or two and a correlation with another factor, and some items "
                "of its own. Change factors, or fix parameters with fit_constrained."
            )

    def weighted_products(self, marks: Array) -> Array:
        data, table = self.data, np.zeros(self.data.seen.shape)
        table[data.seen] = marks
        sums = (table * data.alone.T).sum(1), (table @ data.weights * table).sum(1) / 2
        return np.append(np.array(sums) @ data.row_weight, 0.0)

    def deletions(self, x: Array, basis: Array | None) -> Deletions:
        plain, n = super().deletions(x, basis), self.n_units
        if n > 3000:  # the allowance is then below 0.1%, and not worth its cost
            return plain
        frame = whitener(total := as_dense(self.sensitivity(x)), basis)
        chosen = [i for i, domain in enumerate(self.domains) if domain is not REAL]
        return plain._replace(
            scores=lambda: (
                allow_for_curvature(block, total, frame, chosen, n)
                for block in plain.scores()
            )
        )

    def bias(self, x: Array, basis: Array | None) -> Array:
        """A continuous item's variance is taken about its fitted mean."""
        result, continuous = np.zeros(len(x)), self.items.continuous
        own = slice(len(x) - len(continuous), None)
        result[own] = -x[own] / self.data.seen[:, continuous].sum(0)
        return result

    def _with_answers(self, answers: Array, guess: Array | None) -> "FactorObjective":
        data = self.data.with_answers(answers)
        return FactorObjective(data, self.structure, self.names, guess)

    def repeated(self, counts: Indices) -> "FactorObjective":
        return self._with_answers(np.repeat(self.data.answers, counts, axis=0), None)

    def standardized_residuals(self, x: Array) -> Array:
        mean, variance = self.items.moments(x[self.n_dependence :])
        return ((self.data.answers - mean) / np.sqrt(variance))[self.data.seen]

    def law(self, x: Array) -> Array:
        self.structure.check_proper(x)
        return x

    def variability_blocks(self, x: Array) -> ScoreBlocks:
        raise UnavailableError(
            "The exact J of item pairs needs four-dimensional normal integrals. "
            "cov_type='simulation' estimates the same matrix."
        )

    def noise(self, x: Array, repetitions: int, rng: np.random.Generator) -> Array:
        """The answers themselves: ranks, and standardised measurements."""
        loadings, corr = self.structure.matrices(self.law(x))
        items, (n, q) = self.items, self.data.seen.shape
        factors = rng.standard_normal((repetitions, n, len(corr)))
        latent = rng.standard_normal((repetitions, n, q))
        latent *= np.sqrt(self.structure.uniquenesses(x))
        latent += factors @ (loadings @ gram_roots(corr[None])[0]).T
        lower, upper = items.limits(x[self.n_dependence :])
        for j, (first, size) in enumerate(zip(items.first, items.sizes, strict=True)):
            if size > 1:
                latent[..., j] = upper[first : first + size].searchsorted(
                    latent[..., j]
                )
            else:
                latent[..., j] = lower[first] + np.sqrt(upper[first]) * latent[..., j]
        return latent[:, self.data.seen].T

    def with_noise(self, x: Array, noise: Array) -> "FactorObjective":
        answers = self.data.answers.copy()
        answers[self.data.seen] = noise
        return self._with_answers(answers, x)

    def full(self) -> Objective:
        if (k := self.structure.shape[1]) > 1:
            raise UnavailableError(
                f"With {k} factors, each row's full likelihood is a {k}-dimensional "
                "integral, which the pairwise likelihood is there to avoid."
            )
        items, seen, q = self.items, self.data.seen, self.n_dependence
        level, size = self.data.level.T[seen], len(self.domains)
        item, scale = items.item[level], np.exp(items.log_scale[level])
        loading = np.argsort(self.structure.item)[item]
        columns = np.append(q + items.slots[:, level], loading)
        rows = np.flatnonzero(columns < size)
        factors = np.concatenate([scale, scale**2, np.ones(len(item))])
        design = sparse.csr_array(
            (factors[rows], (rows, columns[rows])), (len(columns), size)
        )
        start = self.start()
        inside: Domain = Between(margin=5e-4)
        start[:q] = start[:q].clip(-0.95, 0.95)
        return IntegratedLikelihood(
            MixedItems(self.data.answers[seen] * scale, level > items.whole),
            design,
            np.append(np.zeros(size), [-np.inf, np.inf])[columns],
            seen.sum(1),
            [inside] * q + self.domains[q:],
            0,
            start,
        )

    def full_seconds(self) -> float:
        if self.structure.shape[1] > 1:
            return 0.0
        return rough_seconds(self.n_obs, self.n_units, len(self.domains))

    def joint_seconds(self) -> float:
        samples = max(1, max(2000, 100 * len(self.domains)) / self.n_units)
        return samples * (self.full_seconds() / 4 + 0.004)
