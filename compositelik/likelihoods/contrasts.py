"""Gaussian composite likelihoods with one variance and one correlation.

A pair of equal variance splits into an independent sum and difference, and a
cluster into its mean and the deviations from it. So each such likelihood is

    -1/2 sum_j sum_s coef_sj (mass_j log(2 pi v_sj) + e_j^2 / v_sj),

where e_j is a weighted linear contrast of the residuals and v = sigma2 h(rho).
Contrasts fall into a few classes that share ``coef`` and ``h``. A large class is
replaced by a root of its Gram matrix, so an evaluation does not touch the rows.
"""

import copy
from abc import abstractmethod
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import numpy as np

from compositelik._linalg import block_diagonal, gram_matrix, gram_roots, sum_by
from compositelik._types import Array, Indices
from compositelik.likelihoods.batch import batch_maxima
from compositelik.likelihoods.gaussian import GaussianForms, check_size
from compositelik.likelihoods.leverage import enlarge_scores, free_span
from compositelik.likelihoods.objective import (
    Deletions,
    Derivatives,
    Objective,
    ScoreBlocks,
)
from compositelik.structures.domains import POSITIVE, REAL, Domain

# Correlations tried before Newton's method, since the profile can have two peaks.
START_GRID = np.array(
    [-0.9, -0.6, -0.3, -0.1, 0.01, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.97, 0.997]
)


class ClassTerms(NamedTuple):
    """By class: sum(coef / h) and sum(coef log h), each with two derivatives."""

    precision: Array
    log_shape: Array
    slope_squared: Array


class ContrastObjective(Objective):
    """The likelihood of the module's formula.

    Parameters
    ----------
    data : ndarray, (k + 1, n)
        The regressors and, in the last row, the response.
    coef : ndarray, (slots, classes)
    class_sizes : ndarray
        The number of contrasts in each class; a class's contrasts are adjacent.
    row_mass : ndarray
        For each contrast, its weight times its degrees of freedom.
    rho_domain : Domain or None
        None drops the correlation from the parameters.
    rho_first : bool
        Whether the correlation stands before the variance.
    """

    orthogonal = True

    def __init__(
        self,
        data: Array,
        coef: Array,
        class_sizes: Indices,
        row_mass: Array,
        rho_domain: Domain | None,
        rho_first: bool = False,
    ) -> None:
        k = self.n_coef = len(data) - 1
        self.n_obs = data.shape[1]
        self.coef, self.class_sizes = coef, class_sizes
        self.class_starts = np.cumsum(class_sizes) - class_sizes
        self.rho_domain = rho_domain
        self.i_scale, self.i_rho = (k + 1, k) if rho_first else (k, k + 1)
        self.domains = [REAL] * k + [POSITIVE]
        if rho_domain is not None:
            self.domains.insert(self.i_rho, rho_domain)
        self._load(data, row_mass)

    @abstractmethod
    def contrast(self, data: Array) -> Array:
        """The contrasts of each row of ``data``, times the root of their weight."""

    @abstractmethod
    def shape(self, rho: float | Array) -> tuple[Array, Array, Array]:
        """h by slot and class, and the first two derivatives of log h."""

    @abstractmethod
    def owners(self) -> Indices:
        """The contribution that each contrast belongs to."""

    @abstractmethod
    def score_covariances(self, x: Array) -> Array:
        """The covariance of the coefficients' score (rows) with each contrast."""

    @abstractmethod
    def class_variances(self, x: Array) -> Array:
        """The variance of each class's contrasts, per unit of mass."""

    @abstractmethod
    def precision_times(self, by_class: Array, rows: Array) -> Array:
        """The matrix of the form sum(by_class * contrast ** 2), times each row."""

    @abstractmethod
    def colour(self, x: Array, rows: Array, transposed: bool = False) -> Array:
        """A root of the errors' covariance matrix, times each row."""

    @abstractmethod
    def probes(self, x: Array) -> Array:
        """See ``GaussianForms``."""

    def candidates(self) -> Array:
        """Correlations to start from."""
        assert self.rho_domain is not None
        return START_GRID * np.where(START_GRID < 0, -self.rho_domain.lower, 1.0)

    @cached_property
    def contrasts(self) -> Array:
        return self.contrast(self.data)

    def _load(self, data: Array, row_mass: Array) -> None:
        self.data, self.row_mass = data, row_mass
        self.class_mass = np.add.reduceat(row_mass, self.class_starts)
        self.mass = float(self.coef.sum(0) @ self.class_mass)
        self._rows, self._row_class = self._compress()

    def _compress(self) -> tuple[Array, Indices]:
        width, sizes = len(self.contrasts), self.class_sizes
        large = sizes > max(256, 4 * width)
        small = np.flatnonzero(~large)
        classes = np.repeat(small, sizes[small])
        if not large.any():
            return self.contrasts, classes
        shift = self.class_starts[small] - (np.cumsum(sizes[small]) - sizes[small])
        kept = np.arange(len(classes)) + np.repeat(shift, sizes[small])
        grams = np.empty((large.sum(), width, width))
        for gram, index in zip(grams, np.flatnonzero(large), strict=True):
            begin = self.class_starts[index]
            part = self.contrasts[:, begin : begin + sizes[index]]
            gram[:] = gram_matrix(part)
        roots = gram_roots(grams).transpose(1, 0, 2).reshape(width, -1)
        return (
            np.hstack([self.contrasts[:, kept], roots]),
            np.concatenate([classes, np.repeat(np.flatnonzero(large), width)]),
        )

    def split(self, x: Array) -> tuple[Array, float, float]:
        """Coefficients, variance and correlation."""
        rho = 0.0 if self.rho_domain is None else x[self.i_rho]
        return x[: self.n_coef], x[self.i_scale], rho

    def residuals(self, x: Array, rows: Array) -> Array:
        return np.append(-x[: self.n_coef], 1.0) @ rows

    def class_terms(self, rho: float) -> ClassTerms:
        h, first, second = self.shape(rho)
        inverse, squared = 1 / h, first * first
        terms = [inverse, -inverse * first, inverse * (squared - second)]
        terms += [np.log(h), first, second, squared]
        sums = (np.array(terms) * self.coef).sum(1)
        return ClassTerms(sums[:3], sums[3:6], sums[6])

    def precision_derivatives(self, x: Array) -> tuple[Array, Array]:
        """Each class's precision, and its derivatives in the other parameters."""
        _, scale, rho = self.split(x)
        precision = self.class_terms(rho).precision[:2] / scale
        return precision[0], self.in_order(-precision[0] / scale, precision[1])

    def in_order(self, for_scale: Array, for_rho: Array) -> Array:
        if self.rho_domain is None:
            return np.array([for_scale])
        if self.i_rho < self.i_scale:
            return np.array([for_rho, for_scale])
        return np.array([for_scale, for_rho])

    def start(self) -> Array:
        grid = np.zeros(1) if self.rho_domain is None else self.candidates()
        pieces = min(len(grid), 1 + self._rows.size // 20_000)
        profile = np.vstack([self._profile(g) for g in np.array_split(grid, pieces)])
        return profile[np.nanargmax(profile[:, 0]), 1:]

    def _profile(self, grid: Array) -> Array:
        """For each correlation, the profile value and the parameters that give it."""
        k, rows = self.n_coef, self._rows
        h = self.shape(grid[:, None, None])[0]
        precision = (self.coef / h).sum(1).take(self._row_class, axis=1)
        gram = (rows * precision[:, None, :]) @ rows.T
        beta = np.linalg.solve(gram[:, :k, :k], gram[:, :k, k:])[:, :, 0]
        scale = (gram[:, k, k] - (gram[:, k, :k] * beta).sum(1)) / self.mass
        scale = np.maximum(scale, 1e-15 * gram[:, k, k] / self.mass)
        value = -self.mass * np.log(scale)
        value -= (self.coef * np.log(h)).sum(1) @ self.class_mass
        return np.column_stack([value, beta, self.in_order(scale, grid).T])

    def rivals(self, x: Array) -> list[Array]:
        if self.rho_domain is None:
            return []
        mirrored = x.copy()
        mirrored[self.i_rho] *= -1
        return [mirrored]

    def derivatives(self, x: Array) -> Derivatives | None:
        if not self.in_domain(x):
            return None
        _, scale, rho = self.split(x)
        k, s, r = self.n_coef, self.i_scale, self.i_rho
        terms = self.class_terms(rho)
        precision = terms.precision.take(self._row_class, axis=1) / scale
        design, error = self._rows[:k], self.residuals(x, self._rows)
        weighted = precision * error
        squares = (weighted @ error).tolist()
        cross = weighted[:2] @ design.T
        log_shape = (terms.log_shape @ self.class_mass).tolist()

        value = self.mass * np.log(2 * np.pi * scale) + log_shape[0] + squares[0]
        score, hessian = np.empty(k + 2), np.empty((k + 2, k + 2))
        score[:k] = cross[0]
        score[s] = (squares[0] - self.mass) / (2 * scale)
        score[r] = -(log_shape[1] + squares[1]) / 2
        hessian[:k, :k] = (design * -precision[0]) @ design.T
        hessian[s, :k] = hessian[:k, s] = cross[0] / -scale
        hessian[r, :k] = hessian[:k, r] = cross[1]
        hessian[s, s] = (self.mass / 2 - squares[0]) / scale**2
        hessian[s, r] = hessian[r, s] = squares[1] / (2 * scale)
        hessian[r, r] = -(log_shape[2] + squares[2]) / 2
        p = len(x)
        return Derivatives(float(-value / 2), score[:p], hessian[:p, :p])

    def score(self, x: Array) -> Array:
        found = self.derivatives(x)
        assert found is not None
        return found.score

    def _class_information(self, x: Array) -> tuple[Array, Array]:
        """Each class's precision, and its information per unit of mass."""
        _, scale, rho = self.split(x)
        terms = self.class_terms(rho)
        mixed = terms.log_shape[1] / scale
        information = self.in_order(
            self.in_order(self.coef.sum(0) / scale**2, mixed),
            self.in_order(mixed, terms.slope_squared),
        )
        return terms.precision[0] / scale, information / 2

    def sensitivity(self, x: Array) -> Array:
        precision, information = self._class_information(x)
        design = self._rows[: self.n_coef]
        return block_diagonal(
            (design * precision[self._row_class]) @ design.T,
            information @ self.class_mass,
        )

    def by_row(self, by_class: Array) -> Array:
        return np.repeat(by_class, self.class_sizes, axis=-1)

    def _by_owner(self, rows: Array) -> Array:
        size = self.n_units if self.series_sizes is None else self.n_obs
        return sum_by(self.owners(), rows, size)

    def _units(self) -> Indices:
        if self.series_sizes is None:
            return self.owners()
        return np.repeat(np.arange(self.n_units), self.series_sizes)[self.owners()]

    def contributions(self, x: Array) -> Array:
        _, scale, rho = self.split(x)
        terms = self.class_terms(rho)
        constant = self.coef.sum(0) * np.log(2 * np.pi * scale) + terms.log_shape[0]
        squares = self.residuals(x, self.contrasts) ** 2
        rows = self.by_row(constant) * self.row_mass
        rows += self.by_row(terms.precision[0] / scale) * squares
        return self._by_owner(rows[None])[:, 0] / -2

    def scores(self, x: Array) -> list[Array]:
        k, (_, scale, rho) = self.n_coef, self.split(x)
        terms = self.class_terms(rho)
        precision = terms.precision[:2] / scale
        slopes = self.in_order(precision[0] / scale, -precision[1]) / 2
        offsets = self.in_order(self.coef.sum(0) / scale, terms.log_shape[1]) / 2
        error = self.residuals(x, self.contrasts)
        rows = np.empty((len(x), len(error)))
        np.multiply(self.contrasts[:k], self.by_row(precision[0]) * error, out=rows[:k])
        rows[k:] = self.by_row(slopes) * error**2 - self.by_row(offsets) * self.row_mass
        return [self._by_owner(rows)]

    def deletions(self, x: Array, basis: Array | None) -> Deletions:
        k, unit = self.n_coef, self._units()
        precision, information = self._class_information(x)
        design, weight = self.contrasts[:k], self.by_row(precision)

        def traces(inverse: Array) -> Array:
            rows = np.einsum("ij,ij->j", inverse[:k, :k] @ design, design) * weight
            by_class = np.einsum("ab,abc->c", inverse[k:, k:], information)
            parts = rows, self.by_row(by_class) * self.row_mass
            return np.array([np.bincount(unit, each, self.n_units) for each in parts])

        def matrices(chosen: Indices) -> Array:
            place = np.full(self.n_units, -1)
            place[chosen] = np.arange(len(chosen))
            rows = np.flatnonzero(place[unit] >= 0)
            owner, part = place[unit[rows]], design[:, rows]
            result = np.zeros((len(chosen), len(x), len(x)))
            for j, weighted in enumerate(part * weight[rows]):
                sums = sum_by(owner, part[: j + 1] * weighted, len(chosen))
                result[:, j, : j + 1] = result[:, : j + 1, j] = sums
            classes = np.searchsorted(self.class_starts, rows, side="right") - 1
            rest = information[:, :, classes] * self.row_mass[rows]
            sums = sum_by(owner, rest.reshape(-1, len(rows)), len(chosen))
            result[:, k:, k:] = sums.reshape(len(chosen), *rest.shape[:2])
            return result

        (scores,) = self.unit_scores(x)
        return enlarge_scores(scores, self.sensitivity(x), basis, traces, matrices)

    def bias(self, x: Array, basis: Array | None) -> Array:
        k, result = self.n_coef, np.zeros(len(x))
        replicates = self.n_units if self.series_sizes is None else self.n_obs
        if not k or replicates > 2000 * k:  # then it is lost in the standard error
            return result
        total, free = self.sensitivity(x), np.eye(len(x)) if basis is None else basis
        inverse = free @ np.linalg.solve(free.T @ total @ free, free.T)
        precision, slopes = self.precision_derivatives(x)
        design = self.contrasts[:k]
        moved = inverse[:k, :k] @ self.score_covariances(x)
        cov = (moved * self.by_row(precision)) @ design.T @ inverse[:k, :k]
        # By how much fitting the mean shrinks each squared contrast, on average.
        lost = np.einsum("ij,ij->j", design, 2 * moved - cov @ design)
        result[k:] = slopes @ np.add.reduceat(lost, self.class_starts) / 2
        return inverse @ result

    def repeated(self, counts: Indices) -> Self:
        counts = counts[self._units()]
        other = copy.copy(self)
        other.contrasts = self.contrasts * np.sqrt(counts)
        other._load(self.data, self.row_mass * counts)
        return other

    @abstractmethod
    def variability(self, x: Array) -> Array: ...

    def variability_blocks(self, x: Array) -> ScoreBlocks:
        return [gram_roots(self.variability(x)[None])[0].T].copy

    def noise(self, x: Array, repetitions: int, rng: np.random.Generator) -> Array:
        return self.colour(x, rng.standard_normal((repetitions, self.n_obs))).T

    def batch_maxima(
        self, x: Array, rng: np.random.Generator, size: int, constraint_sets: list[Any]
    ) -> list[Array] | None:
        return batch_maxima(self, x, rng, size, constraint_sets)

    def gaussian_forms(self, x: Array) -> GaussianForms:
        check_size(len(x), len(x) - self.n_coef)
        squares = self.class_variances(x) * self.class_mass

        def entries(points: Array) -> tuple[Array, Array]:
            scale = points[:, self.i_scale - self.n_coef]
            rho = (
                0 * scale
                if self.rho_domain is None
                else points[:, self.i_rho - self.n_coef]
            )
            h = self.shape(rho[:, None, None])[0]
            precision = (self.coef / h).sum(1) / scale[:, None]
            logs = (
                self.mass * np.log(scale)
                + (self.coef * np.log(h)).sum(1) @ self.class_mass
            )
            return precision, (logs + precision @ squares) / -2

        return GaussianForms(
            self.data[:-1],
            self.probes(x),
            partial(self.colour, x),
            partial(self.colour, x, transposed=True),
            entries,
            self.precision_times,
        )

    def profiles_only_rho(self, row: Array, basis: Array | None) -> bool:
        """Whether ``row`` picks rho, with no constraint on it or on the variance."""
        if self.rho_domain is None or np.flatnonzero(row).tolist() != [self.i_rho]:
            return False
        k = self.n_coef
        return basis is None or basis.shape[1] == free_span(basis, 0, k).shape[1] + 2

    def with_noise(self, x: Array, noise: Array) -> Self:
        data = self.data.copy()
        data[-1] = x[: self.n_coef] @ data[:-1] + noise
        other = copy.copy(self)
        other.__dict__.pop("contrasts", None)
        other._load(data, self.row_mass)
        return other
