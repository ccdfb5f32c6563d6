"""Gaussian likelihoods over an explicit list of pairs and margins."""

import numpy as np
from scipy import sparse

from compositelik._linalg import sum_by
from compositelik._types import Array, Indices
from compositelik.components.pairs import Pairs
from compositelik.likelihoods.contrasts import ContrastObjective
from compositelik.structures.domains import Domain


class PairedObjective(ContrastObjective):
    """Pairs with correlation ``rho ** gap``, and margins.

    The classes are the sums at each distinct gap, then the differences, then
    the added and the subtracted margins where there are any.
    """

    def __init__(
        self,
        data: Array,
        pairs: Pairs,
        gaps: Array,
        rho_domain: Domain,
        rho_first: bool = False,
    ) -> None:
        self.first, self.second, self.weight = pairs.first, pairs.second, pairs.weight
        if gaps.min() == gaps.max():
            self.gaps, self.gap_counts = gaps[:1], np.array([len(gaps)])
        else:
            order = np.argsort(gaps, kind="stable")
            self.gaps, self.gap_counts = np.unique(gaps[order], return_counts=True)
            self.first, self.second = self.first[order], self.second[order]
            self.weight = None if self.weight is None else self.weight[order]
        order = np.argsort(pairs.margin_weight < 0, kind="stable")
        self.margin = pairs.margin[order]
        self.margin_weight = np.abs(pairs.margin_weight[order])
        counts = np.bincount(pairs.margin_weight < 0, minlength=2)
        signs, counts = np.array([1.0, -1.0])[counts > 0], counts[counts > 0]

        ones = np.ones(len(self.gaps))
        self._sign = np.concatenate([ones, -ones, 0 * signs])[None]
        self._gap = np.concatenate([self.gaps, self.gaps, signs**2])[None]
        if self.weight is None and (self.margin_weight == 1).all():
            mass = np.broadcast_to(1.0, 2 * len(gaps) + len(self.margin))
        else:
            weight = np.ones(len(gaps)) if self.weight is None else self.weight
            mass = np.concatenate([weight, weight, self.margin_weight])
        super().__init__(
            data,
            np.concatenate([ones, ones, signs])[None],
            np.concatenate([self.gap_counts, self.gap_counts, counts]),
            mass,
            rho_domain,
            rho_first,
        )

    def members(self, values: Array) -> tuple[Array, Array]:
        """The values at the first and the second member of each pair."""
        return values.take(self.first, axis=-1), values.take(self.second, axis=-1)

    def contrast(self, data: Array) -> Array:
        m = len(self.first)
        result = np.empty((len(data), 2 * m + len(self.margin)))
        left, right = self.members(data)
        np.add(left, right, out=result[:, :m])
        np.subtract(left, right, out=result[:, m : 2 * m])
        weight = 0.5 if self.weight is None else np.tile(self.weight / 2, 2)
        result[:, : 2 * m] *= np.sqrt(weight)
        result[:, 2 * m :] = data[:, self.margin] * np.sqrt(self.margin_weight)
        return result

    def shape(self, rho: float | Array) -> tuple[Array, Array, Array]:
        gap = self._gap
        power = rho**gap
        if np.all(rho):
            first = gap * power / rho
            second = (gap - 1) * first / rho
        else:
            first, second = power + (gap == 1), power + 2.0 * (gap == 2)
        h = 1 + self._sign * power
        first = self._sign * first / h
        return h, first, self._sign * second / h - first * first

    def owners(self) -> Indices:
        return np.concatenate([self.second, self.second, self.margin])

    def class_variances(self, x: Array) -> Array:
        _, scale, rho = self.split(x)
        return scale * self.shape(rho)[0][0]

    def precision_times(self, by_class: Array, rows: Array) -> Array:
        diagonal, between = self.as_matrix(by_class[None])
        return self.apply(diagonal[0], between[0], rows)

    def covariance_times(self, x: Array, rows: Array) -> Array:
        return self.colour(x, self.colour(x, rows, transposed=True))

    def score_covariances(self, x: Array) -> Array:
        linear = self.precision_times(self.precision_derivatives(x)[0], self.data[:-1])
        return self.contrast(self.covariance_times(x, linear))

    def weighted_products(self, marks: Array) -> Array:
        left, right = self.members(marks)
        products = left * right * (1.0 if self.weight is None else self.weight)
        signs = self.by_row(self.coef[0])[2 * len(left) :]
        return np.array(
            [marks[self.margin] @ (signs * self.margin_weight), products.sum(), 0]
        )

    def as_matrix(self, by_class: Array) -> tuple[Array, Array]:
        """Diagonal and pair entries of the forms sum(by_class * contrast ** 2).

        ``by_class`` has one row for each form.
        """
        g = len(self.gaps)
        sums, differences = by_class[:, :g], by_class[:, g : 2 * g]
        own = np.repeat((sums + differences) / 2, self.gap_counts, axis=1)
        between = np.repeat((sums - differences) / 2, self.gap_counts, axis=1)
        if self.weight is not None:
            own, between = own * self.weight, between * self.weight
        alone = np.repeat(by_class[:, 2 * g :], self.class_sizes[2 * g :], axis=1)
        diagonal = self.scatter(own, own)
        diagonal += sum_by(self.margin, alone * self.margin_weight, self.n_obs).T
        return diagonal, between

    def scatter(self, at_first: Array, at_second: Array | None = None) -> Array:
        """Add rows of values by pair into rows of values by observation."""
        total = sum_by(self.first, at_first, self.n_obs).T
        if at_second is not None:
            total += sum_by(self.second, at_second, self.n_obs).T
        return total

    def apply(self, diagonal: Array, between: Array, vectors: Array) -> Array:
        """One matrix from ``as_matrix`` times each of the rows of ``vectors``."""
        if len(vectors) > 4:
            where, shape = (self.first, self.second), (self.n_obs, self.n_obs)
            upper = sparse.coo_array((between, where), shape=shape)
            columns = np.ascontiguousarray(vectors.T)
            return diagonal * vectors + (upper @ columns + upper.T @ columns).T
        if not len(vectors):
            return vectors
        left, right = self.members(vectors)
        return diagonal * vectors + self.scatter(between * right, between * left)
