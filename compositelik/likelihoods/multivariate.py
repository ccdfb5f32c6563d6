"""Independent rows of q Gaussian outcomes: what all their likelihoods share.

Each outcome has its own coefficients. A missing cell holds zero and is masked.
"""

import copy
from abc import abstractmethod
from collections.abc import Iterator
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from compositelik._linalg import (
    chunks,
    gram_by_group,
    gram_roots,
    is_positive_definite,
    padded_precisions,
)
from compositelik._types import Array, Indices, Mask
from compositelik.errors import UnavailableError
from compositelik.likelihoods.gaussian import PROBE_BUDGET, GaussianForms, check_size
from compositelik.likelihoods.leverage import FULL_LEVERAGE, free_span, worth
from compositelik.likelihoods.objective import (
    ArrowMatrix,
    Deletions,
    Derivatives,
    Matrix,
    Objective,
    ScoreBlocks,
)
from compositelik.structures.covariance import CovarianceStructure, Unstructured
from compositelik.structures.domains import REAL


def find_patterns(observed: Mask) -> tuple[Mask, Indices]:
    """The distinct rows of ``observed``, and which one each row is."""
    packed = np.ascontiguousarray(np.packbits(observed, axis=1))
    keys = packed.view(f"V{packed.shape[1]}" if packed.shape[1] > 1 else np.uint8)
    _, first, index = np.unique(keys.ravel(), return_index=True, return_inverse=True)
    return observed[first], index


class MultivariateObjective(Objective):
    """A composite likelihood of ``y`` (n by q) on an orthonormal ``design`` (n by k).

    ``y`` has had its least-squares fit removed. ``joint`` is the covariance
    structure of the full model; ``independent`` keeps only its variances.
    """

    orthogonal = True

    def __init__(
        self,
        y: Array,
        observed: Mask,
        design: Array,
        joint: CovarianceStructure,
        independent: bool = False,
    ) -> None:
        self.joint, self.independent = joint, independent
        self.structure = joint.margins() if independent else joint
        self.q, self.k = y.shape[1], design.shape[1]
        self.n_coef = self.q * self.k
        self.domains = [REAL] * self.n_coef + self.structure.domains
        self.complete = bool(observed.all())
        # Then every composite likelihood is maximised by the sample moments.
        self.saturated = self.complete and isinstance(self.structure, Unstructured)
        self.start_is_exact = self.saturated
        self._load(y, observed, design)

    def _load(self, y: Array, observed: Mask, design: Array) -> None:
        self.y, self.observed, self.design = y, observed, design
        self.n_units, self.n_obs = len(y), int(observed.sum())
        for stale in ("statistics", "patterns"):
            self.__dict__.pop(stale, None)

    @cached_property
    def patterns(self) -> tuple[Mask, Indices]:
        return find_patterns(self.observed)

    @abstractmethod
    def mean_scores(self, matrix: Array, residuals: Array, observed: Mask) -> Array:
        """Each row's gradient in its q means."""

    @abstractmethod
    def entry_scores(self, matrix: Array, residuals: Array, observed: Mask) -> Array:
        """Each row's gradient in the distinct entries of the covariance matrix."""

    def subsets(self, patterns: Mask) -> tuple[Mask, Array]:
        """The sets of outcomes with a joint density, and each pattern's weights."""
        raise UnavailableError("Estimating equations have no components.")

    def split(self, x: Array) -> tuple[Array, Array]:
        """Coefficients (q by k) and the covariance matrix."""
        coef = x[: self.n_coef].reshape(self.q, self.k)
        return coef, self.structure.matrix(x[self.n_coef :])

    def residuals(self, x: Array, rows: slice = slice(None)) -> Array:
        coef = x[: self.n_coef].reshape(self.q, self.k)
        return (self.y[rows] - self.design[rows] @ coef.T) * self.observed[rows]

    def sample_covariance(self, residuals: Array) -> Array:
        """Moments of the available cases, with correlations inside [-1, 1]."""
        products = residuals.T @ residuals
        if self.complete:
            return products / len(residuals)
        squares = (residuals**2).T @ self.observed
        scale = np.sqrt(squares.diagonal() / self.observed.sum(0))
        spread = np.sqrt(squares) * np.sqrt(squares.T)
        return products / np.where(spread > 0, spread, 1.0) * np.outer(scale, scale)

    def _admissible(self, structure: CovarianceStructure, sample: Array) -> Array:
        """Parameters near ``sample``, shrunk until they are positive definite."""
        variances = np.diag(sample.diagonal())
        for share in (0.999, 0.97, 0.9, 0.7, 0.5, 0.2):
            params = structure.nearest(share * sample + (1 - share) * variances)
            if is_positive_definite(structure.matrix(params)):
                return params
        return structure.nearest(variances)

    def start(self) -> Array:
        coef: Array = np.zeros(self.n_coef)
        if self.complete and self.k:
            gram = self.design.T @ self.design
            coef = np.linalg.solve(gram, self.design.T @ self.y).T.ravel()
        sample = self.sample_covariance(self.residuals(coef))
        if self.saturated:
            return np.append(coef, self.structure.nearest(sample))
        return np.append(coef, self._admissible(self.structure, sample))

    def _score_rows(
        self, x: Array, stretch: Array | None = None, factor: float = 1.0
    ) -> Iterator[Array]:
        matrix = self.split(x)[1]
        for rows in chunks(self.n_units, max(self.q**2, len(x))):
            for_mean = for_entries = self.residuals(x, rows)
            if stretch is not None:
                for_mean = for_entries * stretch[rows]
                for_entries = for_entries * np.sqrt(stretch[rows])
            observed = self.observed[rows]
            means = self.mean_scores(matrix, for_mean, observed)
            block = np.empty((len(x), len(means)))
            block[: self.n_coef] = (means.T[:, None] * self.design[rows].T).reshape(
                self.n_coef, len(means)
            )
            entries = self.entry_scores(matrix, for_entries, observed)
            np.multiply(self._chain(x, entries).T, factor, out=block[self.n_coef :])
            yield block.T

    def _chain(self, x: Array, by_entry: Array) -> Array:
        """Gradients in the entries, as gradients in the structure's parameters."""
        if isinstance(self.structure, Unstructured):
            return by_entry
        return by_entry @ self.structure.jacobian(x[self.n_coef :])

    def scores(self, x: Array) -> Iterator[Array]:
        return self._score_rows(x)

    def deletions(self, x: Array, basis: Array | None) -> Deletions:
        # With these residuals the jackknife is exact in the saturated model.
        leverage = np.zeros(self.y.shape)
        blind = [np.empty((len(x), 0))]
        for j in range(self.q if self.k else 0):
            span = free_span(basis, j * self.k, self.k)
            if j == 0 or basis is not None or not self.complete:
                design = (self.design * self.observed[:, [j]]) @ span
                solved = design @ np.linalg.inv(design.T @ design)
                share = np.einsum("ij,ij->i", solved, design)
                alone = share > FULL_LEVERAGE
            leverage[:, j] = np.where(alone, 0.0, share)
            blind.append(np.zeros((len(x), alone.sum())))
            blind[-1][j * self.k : (j + 1) * self.k] = span @ solved[alone].T
        stretch, factor = 1 / (1 - leverage), self.n_units / (self.n_units - 1)
        pairs = self.observed.sum(1) ** 2.0
        return Deletions(
            lambda: self._score_rows(x, stretch, factor),
            np.hstack(blind),
            (worth(leverage.sum(1)), min(worth(pairs), pairs.sum() / self.q**2)),
        )

    def repeated(self, counts: Indices) -> Self:
        drawn = np.repeat(np.arange(self.n_units), counts)
        other = copy.copy(self)
        other._load(self.y[drawn], self.observed[drawn], self.design[drawn])
        return other

    def equations(self) -> Objective:
        if self.saturated:
            return SampleMoments(self.y, self.observed, self.design, self.joint)
        return self

    def joint_seconds(self) -> float:
        n_patterns, p = len(self.patterns[0]), len(self.domains)
        return 7e-9 * n_patterns * self.q**2 * (self.q**2 + p**2 / 200) + p**3 / 2e9

    def full_seconds(self) -> float:
        q, rest = self.q, len(self.joint.names)
        if self.saturated:
            return 5e-9 * rest**2
        each = (
            3e-9
            * q**3
            * (8 + (q / 5 if isinstance(self.joint, Unstructured) else rest / 2))
        )
        return len(self.patterns[0]) * each + len(self.domains) ** 3 / 2e9

    def shared(self) -> Indices:
        place = {name: i for i, name in enumerate(self.joint.names)}
        rest = [self.n_coef + place[name] for name in self.structure.names]
        return np.append(np.arange(self.n_coef), rest)

    def law(self, x: Array) -> Array:
        matrix = self.split(x)[1]
        if self.independent:
            sample = self.sample_covariance(self.residuals(x))
            fitted = self.joint.matrix(self._admissible(self.joint, sample))
            ratio = np.sqrt(matrix.diagonal() / fitted.diagonal())
            rest = self.joint.nearest(fitted * np.outer(ratio, ratio))
            return np.append(x[: self.n_coef], rest)
        if not is_positive_definite(matrix):
            raise UnavailableError(
                "No joint distribution exists: the covariance matrix is not positive "
                "definite, although that of every pair is."
            )
        return x

    def nearest_joint(self, x: Array) -> Array:
        matrix = self.split(x)[1]
        if is_positive_definite(matrix):
            return x
        return np.append(x[: self.n_coef], self._admissible(self.structure, matrix))

    def bias(self, x: Array, basis: Array | None) -> Array:
        spans = (free_span(basis, j * self.k, self.k) for j in range(self.q))
        fitted = np.array([span.shape[1] for span in spans])
        kept = np.sqrt(1 - fitted / np.maximum(self.observed.sum(0), fitted + 1))
        unbiased = self.structure.nearest(self.split(x)[1] / np.outer(kept, kept))
        return np.append(np.zeros(self.n_coef), x[self.n_coef :] - unbiased)

    def _law_matrix(self, x: Array) -> Array:
        return self.joint.matrix(self.law(x)[self.n_coef :])

    def variability_blocks(self, x: Array) -> ScoreBlocks:
        # The score is linear or quadratic in the errors. So its values at the
        # columns of a root of their covariance, and at the sums and differences
        # of those columns, determine its variance exactly.
        matrix, root = self.split(x)[1], np.linalg.cholesky(self._law_matrix(x)).T
        patterns, index = self.patterns
        counts, q, p = np.bincount(index), self.q, len(x)
        a, b = self.joint.row, self.joint.col
        coefficient = np.where(a == b, np.sqrt(2), 2.0) / 4

        def blocks() -> Iterator[Array]:
            roots = gram_roots(gram_by_group(self.design, index, len(patterns)))
            for rows in chunks(len(patterns) * q if self.k else 0, self.k * p):
                which, column = np.divmod(np.arange(rows.start, rows.stop), q)
                mask = patterns[which]
                means = self.mean_scores(matrix, root[column] * mask, mask)
                block = np.zeros((len(which) * self.k, p))
                block[:, : self.n_coef] = np.einsum(
                    "ij,iab->ibja", means, roots[which]
                ).reshape(len(block), -1)
                yield block
            for rows in chunks(len(patterns) * len(a), max(q * q, p)):
                which, pair = np.divmod(np.arange(rows.start, rows.stop), len(a))
                mask = patterns[which]
                left, right = root[a[pair]] * mask, root[b[pair]] * mask
                form = self.entry_scores(matrix, left + right, mask)
                form -= self.entry_scores(matrix, left - right, mask)
                form *= (coefficient[pair] * np.sqrt(counts[which]))[:, None]
                block = np.zeros((p, len(which)))
                block[self.n_coef :] = self._chain(x, form).T
                yield block.T

        return blocks

    def marginal_variance(self, x: Array) -> Array:
        return self.split(x)[1].diagonal()

    def standardized_residuals(self, x: Array) -> Array:
        return (self.residuals(x) / np.sqrt(self.marginal_variance(x)))[self.observed]

    def gaussian_forms(self, x: Array) -> GaussianForms:
        (n, q), (patterns, index) = self.y.shape, self.patterns
        check_size(len(x), len(x) - self.n_coef)
        if len(patterns) * q**4 > 1e6 or n * q * q > PROBE_BUDGET:
            raise UnavailableError("The data are too large for exact cumulants.")
        law, (subsets, weights) = self._law_matrix(x), self.subsets(patterns)
        root, total = np.linalg.cholesky(law), np.bincount(index) @ weights

        def entries(points: Array) -> tuple[Array, Array]:
            matrices = self.structure.unfold(
                np.array([self.structure.entries(p) for p in points])
            )
            inverse, log_det = padded_precisions(matrices, subsets)
            expected = (log_det + (inverse * law).sum((2, 3))) @ total / -2
            return (weights @ inverse.reshape(len(points), -1, q * q)).reshape(
                len(points), -1
            ), expected

        def times(flat: Array, rows: Array) -> Array:
            by_row = rows.reshape(len(rows), n, q).transpose(1, 0, 2)
            product = by_row @ flat.reshape(-1, q, q)[index]
            return product.transpose(1, 0, 2).reshape(rows.shape)

        return GaussianForms(
            np.einsum("jl,ia->jail", np.eye(q), self.design).reshape(
                self.n_coef, n * q
            ),
            np.tile(np.eye(q), n),
            lambda rows: (rows.reshape(-1, q) @ root.T).reshape(rows.shape),
            lambda rows: (rows.reshape(-1, q) @ root).reshape(rows.shape),
            entries,
            times,
        )

    def noise(self, x: Array, repetitions: int, rng: np.random.Generator) -> Array:
        root = np.linalg.cholesky(self._law_matrix(x))
        draws = rng.standard_normal((repetitions, *self.y.shape)) @ root.T
        return draws[:, self.observed].T

    def with_noise(self, x: Array, noise: Array) -> Self:
        y = self.design @ self.split(x)[0].T * self.observed
        y[self.observed] += noise
        other = copy.copy(self)
        other._load(y, self.observed, self.design)
        return other


class SampleMoments(MultivariateObjective):
    """The estimating equations of least squares and the sample covariance.

    In the saturated model these have the influence function of every composite
    likelihood, and a diagonal H.
    """

    def mean_scores(self, matrix: Array, residuals: Array, observed: Mask) -> Array:
        return residuals

    def entry_scores(self, matrix: Array, residuals: Array, observed: Mask) -> Array:
        by_outcome = np.ascontiguousarray(residuals.T)
        result = np.empty((len(self.joint.row), len(residuals)))
        for j, begin in enumerate(np.cumsum(np.arange(self.q))):
            row = result[begin : begin + j + 1]
            np.multiply(by_outcome[: j + 1], by_outcome[j], out=row)
            row -= matrix[j, : j + 1, None]
        return result.T

    def sensitivity(self, x: Array) -> Matrix:
        return ArrowMatrix(
            self.n_units * sparse.eye_array(len(x), format="csr"), np.arange(len(x))
        )

    def derivatives(self, x: Array) -> Derivatives:
        return Derivatives(np.nan, np.zeros(len(x)), -self.sensitivity(x))

    def contributions(self, x: Array) -> Array:
        raise UnavailableError("Estimating equations have no log-likelihood.")
