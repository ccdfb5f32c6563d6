"""The composite likelihood of a Gaussian field, and the variance of its score.

The objective is a constant less r'Pr / (2 sigma2), for residuals r and a sparse P.
So each score is linear or quadratic in r, and J follows from P's derivatives.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from compositelik._linalg import block_diagonal, chunks, gram_roots
from compositelik._types import Array, Indices
from compositelik.errors import UnavailableError, check_memory
from compositelik.likelihoods.field_terms import Blocks, Conditionals, Part
from compositelik.likelihoods.leverage import whitener
from compositelik.likelihoods.objective import Derivatives, Objective, ScoreBlocks
from compositelik.likelihoods.structured import Structured
from compositelik.structures.domains import POSITIVE, REAL
from compositelik.structures.field import EXACT_SITES, SINGULAR, Field, sparse_rows

Terms = list[Conditionals | Blocks]


class FieldObjective(Structured):
    """x holds the coefficients, sigma2 and the structure's parameters."""

    orthogonal = condenses_scores = True

    def __init__(self, data: Array, field: Field, terms: Terms, start: Array) -> None:
        self.data, self.dependence, self.terms, self.initial = data, field, terms, start
        self.field = field
        self.n_coef, self.n_obs = len(data) - 1, data.shape[1]
        self.n_own, self.has_variance = len(data), True
        self.domains = [*[REAL] * self.n_coef, POSITIVE, *field.domains]
        self.series_sizes, self.n_units = field.sizes, len(field.sizes)
        self.mass = sum(
            float(t.members.size if isinstance(t, Blocks) else t.weight.sum())
            for t in terms
        )
        self.place_in_space()
        self.lone_cov_type = (
            "model" if field.sizes.max() <= EXACT_SITES else "simulation"
        )
        self.batch = int(np.clip(80_000 // self.n_obs, 4, 32))
        self.repetitions = self.batch * (8 if self.n_obs <= 40_000 else 4)
        self.defers_errors = self.n_obs > 20_000
        self._last: tuple[bytes, Any] = b"", None
        self._forms: tuple[bytes, Any] = b"", None

    def start(self) -> Array:
        return self.initial.copy()

    def _parts(self, x: Array, order: int) -> Iterator[Part]:
        for term in self.terms:
            yield from term.parts(self.field, self.data, x, order)

    def value(self, x: Array) -> float:
        if not self.in_domain(x):
            return -np.inf
        try:
            return float(sum(part.values.sum() for part in self._parts(x, 0)))
        except np.linalg.LinAlgError:
            return -np.inf

    def is_admissible(self, x: Array) -> bool:
        nugget = self.in_domain(x) and self.field.values(x[self.n_own :])["nugget"]
        return bool(nugget > 1e-8 or self.value(x) > -np.inf)

    def _evaluate(self, x: Array) -> tuple[Derivatives, Array] | None:
        key, found = self._last
        if key == x.tobytes():
            return found
        if not self.in_domain(x):
            return None
        value, score, curvatures = 0.0, np.zeros(len(x)), np.zeros((2, len(x), len(x)))
        try:
            for part in self._parts(x, 2):
                value, score = value + part.values.sum(), score + part.scores.sum(1)
                curvatures += part.hessian, part.expected
        except np.linalg.LinAlgError:
            return None
        found = Derivatives(float(value), score, curvatures[0]), curvatures[1]
        self._last = x.tobytes(), found
        return found

    def derivatives(self, x: Array) -> Derivatives | None:
        found = self._evaluate(x)
        return found and found[0]

    def sensitivity(self, x: Array) -> Array:
        found = self._evaluate(x)
        if found is None:
            raise UnavailableError(SINGULAR)
        return found[1]

    def contributions(self, x: Array) -> Array:
        total = np.zeros(self.n_obs)
        for part in self._parts(x, 0):
            np.add.at(total, part.owner, part.values)
        return total

    def _added(self, pieces: Iterable[tuple[Indices, Array]]) -> Array:
        total = np.zeros((len(self.domains), self.n_obs))
        for owner, scores in pieces:
            for row, values in zip(total, scores, strict=True):
                np.add.at(row, owner, values)
        return total.T

    def scores(self, x: Array) -> Iterable[Array]:
        return [self._added((part.owner, part.scores) for part in self._parts(x, 2))]

    def ordered_scores(self, x: Array) -> Array:
        return self._added(part.by_site for part in self._parts(x, 2))

    def check_identified(self, constraints: Array) -> None:
        if self.n_obs <= len(self.domains) - len(constraints):
            raise UnavailableError(
                f"{self.n_obs} observations cannot identify {len(self.domains)} "
                "parameters. Use fewer regressors, or fix some in cov_struct."
            )

    def weighted_products(self, marks: Array) -> Array:
        total = np.zeros(3)
        for term in self.terms:
            size = 3 if isinstance(term, Blocks) else min(len(term.members), 3)
            total[size - 1] += term.products(marks)
        return total

    def standardized_residuals(self, x: Array) -> Array:
        """Each site given its nearest earlier ones, so that they are uncorrelated."""
        members = self.field.given_earlier(20)
        weights, variance = self.field.regressions(x[self.n_own :], members)
        residuals = (weights * self.residuals(x)[members]).sum(0)
        return residuals / np.sqrt(x[self.n_coef] * variance)

    def residuals(self, x: Array) -> Array:
        return self.data[-1] - x[: self.n_coef] @ self.data[:-1]

    def marginal_variance(self, x: Array) -> Array:
        return x[self.n_coef]

    def repeated(self, counts: Indices) -> Objective:
        times = counts[self.field.sites.field]
        terms: Terms = []
        for term in self.terms:
            if isinstance(term, Blocks):
                more = np.repeat(term.members, times[term.members[:, 0]], axis=0)
                terms.append(Blocks(more))
            else:
                terms.append(
                    replace(term, weight=term.weight * times[term.members[-1]])
                )
        return FieldObjective(self.data, self.field, terms, self.initial)

    def _pushed(self, x: Array, columns: Array, only_mean: bool = False) -> Array:
        """Minus the derivatives of P / sigma2 in the parameters after the coefficients,
        times ``columns``; or P / sigma2 itself."""
        key, forms = self._forms
        if key != x.tobytes():
            by_term = (term.forms(self.field, x[self.n_own :]) for term in self.terms)
            forms = [sum(each[1:], each[0]) for each in zip(*by_term, strict=True)]
            self._forms = x.tobytes(), forms
        sigma2, columns = x[self.n_coef], np.ascontiguousarray(columns)
        if only_mean:
            return forms[0].matmat(columns) / sigma2
        factors = [sigma2**-2, *[-1 / sigma2] * len(forms[1:])]
        return np.array(
            [f * form.matmat(columns) for f, form in zip(factors, forms, strict=True)]
        )

    def variability_blocks(self, x: Array) -> ScoreBlocks:
        """Exact, by traces. Fields are independent, so they share dense columns."""
        k, sizes, rest = self.n_coef, self.field.sizes, x[self.n_own :]
        check_memory(
            (len(x) - k + 2) * self.n_obs * float(sizes.max()),
            "The exact J",
            "Use cov_type='simulation'.",
        )
        fields, stacked = self.field.whole_fields(), np.zeros((self.n_obs, sizes.max()))
        for members in fields:
            stacked[members, : members.shape[1]] = x[k] * self.field.matrix(
                rest, members
            )
        pushed, mean, other = (
            self._pushed(x, stacked),
            np.zeros((k, k)),
            np.zeros((len(x) - k,) * 2),
        )
        loadings = self._pushed(x, self.data[:-1].T, True) if k else self.data[:-1].T
        for members in fields:
            size = members.shape[1]
            blocks = pushed[:, members, :size]
            other += np.einsum("afij,bfji->ab", blocks, blocks) / 2
            own = loadings[members]
            mean += (own.mT @ stacked[members, :size] @ own).sum(0)
        return [gram_roots(block_diagonal(mean, other)[None])[0].T].copy

    def simulated_scores(self, x: Array, rng: np.random.Generator, size: int) -> Array:
        """Rows with the expected outer products of ``size`` scores, but far less noise.

        A quadratic score r'Ar / 2 has the variance E(r'A S A r) / 2 for a covariance
        S, and that averages over all parts of each simulated field.
        """
        rest, sigma2 = x[self.n_own :], x[self.n_coef]
        pushed = self._pushed(x, self.noise(x, size, rng))
        columns = np.hstack(
            [*pushed, self._pushed(x, self.data[:-1].T, True)]
            if self.n_coef
            else [*pushed]
        )
        gram = sigma2 * sum(
            each.T @ each for each in self.field.whitened(rest, columns)
        )
        q = len(pushed) * size
        other = np.einsum("aibi->ab", gram[:q, :q].reshape(len(pushed), size, -1, size))
        return gram_roots(block_diagonal(size * gram[q:, q:], other / 2)[None])[0].T

    def bias_given(
        self, x: Array, basis: Array | None, cov: Callable[[], Array]
    ) -> Array:
        k, pull = self.n_coef, np.zeros(len(x))
        if k:
            lost = self.data[:-1].T @ gram_roots(cov()[None, :k, :k])[0]
            for part in chunks(k, self.n_obs, 4_000_000):
                pull[k:] -= (
                    np.einsum(
                        "anj,nj->a", self._pushed(x, lost[:, part]), lost[:, part]
                    )
                    / 2
                )
        frame = whitener(self.sensitivity(x), basis)
        # With few patches the first-order bias grows far faster than the true one.
        limit = 0.5 * np.sqrt(cov().diagonal())
        return np.clip(frame @ (pull @ frame), -limit, limit)

    def mean_variances(self, x: Array, law: Array) -> Array:
        """Those of generalised least squares; and sigma2's goes with a mean's."""
        members = self.field.given_earlier(6)
        weights, variance = self.field.regressions(law[self.n_own :], members)
        whiten = sparse_rows(weights / np.sqrt(variance), members, self.n_obs)
        rows, ones = whiten @ self.data[:-1].T, whiten.sum(1)
        coef = law[self.n_coef] * np.linalg.inv(rows.T @ rows).diagonal()
        return np.append(coef, (ones @ ones) ** -0.5)

    def noise(self, x: Array, repetitions: int, rng: np.random.Generator) -> Array:
        return np.sqrt(x[self.n_coef]) * self.field.draw(
            x[self.n_own :], repetitions, rng
        )

    def with_noise(self, x: Array, noise: Array) -> Objective:
        data = np.vstack([self.data[:-1], x[: self.n_coef] @ self.data[:-1] + noise])
        return FieldObjective(data, self.field, self.terms, x)

    def joint_seconds(self) -> float:
        return self.full_seconds() / 4

    def full_seconds(self) -> float:
        sizes, q = self.field.sizes * 1.0, len(self.field.names)
        return float((2e-7 * q**2 * sizes**2 + 5e-10 * (1 + q) * sizes**3).sum())

    def full(self) -> Objective:
        check_memory(
            (len(self.field.names) + 3) ** 2 * float(self.field.sizes.max()) ** 2 / 2,
            "The full likelihood",
            "More neighbors bring Vecchia's components close to it.",
        )
        terms: Terms = [Blocks(each) for each in self.field.whole_fields()]
        return FieldObjective(self.data, self.field, terms, self.initial)


def variogram_start(
    data: Array, field: Field, first: Indices, second: Indices
) -> Array:
    """The candidate under which these pairs, binned by distance, are most likely."""
    residuals, structure = data[-1], replace(field.structure, anisotropy=False)
    variance, apart = (
        residuals @ residuals / len(residuals),
        field.sites.separation(first, second),
    )
    bins = np.log1p(20 * apart / field.sites.spacing) * 5
    bins = np.unique(bins.astype(np.intp), return_inverse=True)[1]
    counts = np.bincount(bins)
    sums, gaps, apart = (
        np.bincount(bins, each) / counts
        for each in (
            (residuals[first] + residuals[second]) ** 2 / (2 * variance),
            (residuals[first] - residuals[second]) ** 2 / (2 * variance),
            apart,
        )
    )

    def loss(params: Array) -> float:
        rho = np.minimum(structure.correlation(params, apart, 0).value, 1 - 1e-9)
        return float(
            counts @ (np.log1p(-(rho**2)) + sums / (1 + rho) + gaps / (1 - rho))
        )

    best = min(structure.candidates(field.sites.spacing, field.sites.extent), key=loss)
    rest = np.pad(best, (0, len(field.names) - len(best)))
    return np.concatenate([np.zeros(len(data) - 1), [variance], rest])
