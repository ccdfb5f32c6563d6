"""Exchangeable Gaussian clusters, whose rows are adjacent and sorted by size."""

from typing import Self

import numpy as np
from scipy import sparse

from compositelik._linalg import block_diagonal
from compositelik._types import Array, Indices
from compositelik.components.pairs import Pairs
from compositelik.components.weights import pilot_correlation
from compositelik.errors import UnavailableError
from compositelik.likelihoods.contrast_classes import WeightableContrasts
from compositelik.likelihoods.contrasts import ContrastObjective
from compositelik.likelihoods.gaussian import comb_probes
from compositelik.likelihoods.leverage import free_span
from compositelik.likelihoods.objective import Objective, RatioForms
from compositelik.likelihoods.paired import PairedObjective
from compositelik.structures.domains import Domain, IntraclassCorrelation, Positive


def cluster_terms(
    m: Array, components: str, margin_weight: float
) -> tuple[Array, Array, Array]:
    """Write the components of clusters of size ``m`` in their sums of squares.

    Each slot has variance sigma2 (1 + slope rho), and takes so many times the
    between and the within sum of squares. Returns slope, between and within.
    """
    one, zero = np.ones_like(m), np.zeros_like(m)
    if components == "independence":
        slots = [(zero, one, one)]
    elif components == "full":
        slots = [(m - 1, one, zero), (-one, zero, one)]
    elif components == "full_conditional":
        # m times the whole cluster, less each of its subsets of m - 1.
        rest = np.maximum(m - 1, 1)
        slots = [(m - 1, m, zero), (m - 2, 1 - m, -1 / rest), (-one, zero, m / rest)]
    else:
        # Both conditionals of a pair are twice the pair, less its margins.
        pairs, margins = (
            (1, margin_weight * one) if components == "pairwise" else (2, m - 1)
        )
        margins = np.where(m > 1, margins, -1.0)
        slots = [
            (one, pairs * (m - 1), pairs * (m - 2) / 2),
            (-one, zero, pairs * m / 2),
            (zero, -margins, -margins),
        ]
    slope, between, within = np.array(slots).transpose(1, 0, 2)
    return slope, between, within * (m > 1)


def correlation_domain(sizes: Indices, share: Array, lower: float) -> Domain:
    """The domain of rho, for an estimate to which clusters add these shares."""
    partners = sizes[sizes > 1] - 1.0
    weight = share[sizes > 1] ** 2 * partners / (partners + 1)
    weight /= weight.sum()
    pole = -weight @ (1 / partners)
    spread = np.sqrt(weight @ (1 / partners + pole) ** 2)
    return IntraclassCorrelation(lower, 1.0, float(pole), float(spread))


class Exchangeability(ContrastObjective):
    """The joint law N(X beta, sigma2 ((1 - rho) I + rho 11')) of each cluster."""

    sizes: Indices

    def _set_clusters(self, sizes: Indices) -> None:
        self.sizes, self.n_units = sizes, len(sizes)
        self.starts = np.cumsum(sizes) - sizes
        self.cluster = np.repeat(np.arange(len(sizes)), sizes)
        self.joint_limit = -1 / max(int(sizes[-1]) - 1, 1)

    def totals(self, rows: Array) -> Array:
        return np.add.reduceat(rows, self.starts, axis=-1)

    def check_identified(self, constraints: Array) -> None:
        if self.rho_domain is None or len(constraints) or self.n_units > self.n_coef:
            return
        # The design is orthonormal, so this is the share of each cluster's
        # indicator that the regressors reproduce.
        explained = (self.totals(self.data[:-1]) ** 2).sum(0) / self.sizes / self.n_obs
        if (explained > 1 - 1e-8).all():
            raise UnavailableError(
                f"rho cannot be identified: the regressors give each of the "
                f"{self.n_units} group(s) its own mean. It needs more groups, or fewer "
                "group-level regressors; components='independence' has no rho."
            )

    def full(self) -> "ClusterObjective":
        if self.sizes[-1] == 1:
            raise UnavailableError("No group has two observations to correlate.")
        return ClusterObjective(self.data, self.sizes, "full")

    def law(self, x: Array) -> Array:
        if self.rho_domain is None:
            residuals = self.residuals(x, self.data)
            return np.append(x, pilot_correlation(residuals, self.sizes))
        if x[-1] <= self.joint_limit:
            raise UnavailableError(
                f"No joint distribution exists at rho = {x[-1]:.4g}: a group of "
                f"{self.sizes[-1]} needs rho above {self.joint_limit:.4g}."
            )
        return x

    def interval_scale(self, x: Array, i: int, error: float) -> Domain:
        if i != self.i_scale or not isinstance(self.rho_domain, IntraclassCorrelation):
            return super().interval_scale(x, i, error)
        # The error of sigma2 comes mostly from its between-cluster part, so it grows
        # faster than sigma2 does: by this power, in clusters of the typical size.
        rho, partners = max(x[-1], 0.0), -1 / self.rho_domain.pole
        growth = partners * rho**2 * (1 - rho) * (1 + partners * rho)
        power = 1 + growth / (1 + partners * rho**2) ** 2
        return Positive(floor=x[i] * (1 - 1 / power))

    def remarks(self, x: Array) -> list[str]:
        try:
            self.law(x)
        except UnavailableError as error:
            return [f"{error} The estimates and their empirical errors still hold."]
        return []

    def nearest_joint(self, x: Array) -> Array:
        if self.rho_domain is None:
            return x
        return np.append(x[:-1], max(x[-1], 0.9 * self.joint_limit))

    def marginal_variance(self, x: Array) -> Array:
        return x[[self.i_scale]]

    def standardized_residuals(self, x: Array) -> Array:
        return self.residuals(x, self.data) / np.sqrt(x[self.i_scale])

    def colour(self, x: Array, rows: Array, transposed: bool = False) -> Array:
        scale, rho = self.law(x)[-2:]
        stretch = np.sqrt(1 + (self.sizes - 1) * rho) - np.sqrt(1 - rho)
        shared = (self.totals(rows) * stretch / self.sizes)[:, self.cluster]
        return np.sqrt(scale) * (np.sqrt(1 - rho) * rows + shared)


class ClusterObjective(Exchangeability, WeightableContrasts):
    """All components of one kind in each cluster, at a cost linear in the rows.

    The classes are the cluster means for each size, then the deviations.
    """

    def __init__(
        self,
        data: Array,
        sizes: Indices,
        components: str,
        margin_weight: float = 0.0,
        weights: Array | None = None,
    ) -> None:
        self._set_clusters(sizes)
        self.components, self.margin_weight = components, margin_weight
        self.weights = np.ones(len(sizes)) if weights is None else weights
        self.distinct, counts = np.unique(sizes, return_counts=True)
        slope, between, within = cluster_terms(
            self.distinct.astype(float), components, margin_weight
        )
        self._slope = np.hstack([slope, slope])
        domain = None
        if components != "independence":
            joint = components in ("full", "full_conditional")
            # A cluster's share of the estimate, which is even in a joint density.
            share = self.weights * (1 if joint else sizes * (sizes - 1.0))
            domain = correlation_domain(sizes, share, self.joint_limit if joint else -1)
        within_mass = np.repeat(self.weights * (sizes - 1) / sizes, sizes)
        super().__init__(
            data,
            np.hstack([between, within]),
            np.concatenate([counts, counts * self.distinct]),
            np.concatenate([self.weights, within_mass]),
            domain,
        )

    def contrast(self, data: Array) -> Array:
        n = self.n_units
        result = np.empty((len(data), n + data.shape[1]))
        means = self.totals(data) / self.sizes
        result[:, :n] = means * np.sqrt(self.sizes * self.weights)
        np.subtract(data, np.repeat(means, self.sizes, axis=1), out=result[:, n:])
        result[:, n:] *= np.repeat(np.sqrt(self.weights), self.sizes)
        return result

    def shape(self, rho: float | Array) -> tuple[Array, Array, Array]:
        h = 1 + self._slope * rho
        first = self._slope / h
        return h, first, -first * first

    def owners(self) -> Indices:
        return np.concatenate([np.arange(self.n_units), self.cluster])

    def class_variances(self, x: Array) -> Array:
        (scale, rho), m = self.law(x)[-2:], self.distinct
        return scale * np.append(1 + (m - 1) * rho, np.full(len(m), 1 - rho))

    def precision_times(self, by_class: Array, rows: Array) -> Array:
        kind = np.searchsorted(self.distinct, self.sizes)
        between, within = by_class.reshape(2, -1)[:, kind] * self.weights
        shared = self.totals(rows) * (between - within) / self.sizes
        return rows * within[self.cluster] + shared[:, self.cluster]

    def probes(self, x: Array) -> Array:
        # Each cluster's mean, and one deviation that stands for all m - 1.
        size = self.sizes[self.cluster]
        deviation = -np.ones(self.n_obs)
        deviation[self.starts] += self.sizes
        return np.array([np.ones(self.n_obs), deviation]) / np.sqrt(size)

    def ratio_forms(
        self, x: Array, row: Array, basis: Array | None
    ) -> RatioForms | None:
        plain = (
            self.components == "pairwise"
            and not self.margin_weight
            and self.reweighted_by is None
        )
        equal = len(self.distinct) == 1 and np.ptp(self.weights) == 0
        if not (plain and equal and self.profiles_only_rho(row, basis)):
            return None
        # The fitted mean is free of rho if no regressor varies at both levels.
        n, q = self.n_units, self.sizes[0]
        means = free_span(basis, 0, self.n_coef).T @ self.totals(self.data[:-1])
        share = np.linalg.eigvalsh(means @ means.T) / (q * self.n_obs)
        if (share * (1 - share) > 1e-10).any():
            return None
        between, within = self.class_variances(x)
        return RatioForms(
            np.reshape([2 * (q - 1) * between, (q - 2) * within], (2, 1, 1)),
            np.reshape([0, q * within], (2, 1, 1)),
            np.array([n - (share > 0.5).sum(), n * (q - 1.0) - (share < 0.5).sum()]),
            self.weights[0] * n * q * (q - 1) / 2,
        )

    def weighted_products(self, marks: Array) -> Array:
        total, squares = self.totals(np.array([marks, marks**2]))
        m, pairs = self.sizes, self.weights @ (total**2 - squares) / 2
        margins: dict[str, float | Array] = {
            "pairwise": -self.margin_weight,
            "pairwise_conditional": 1.0 - m,
        }
        own = np.where(m > 1, margins.get(self.components, 0.0), 1.0)
        if self.components == "independence":
            return np.array([self.weights @ total, 0, 0])
        kinds = {"pairwise": [pairs, 0], "pairwise_conditional": [2 * pairs, 0]}
        return np.array(
            [self.weights @ (own * total), *kinds.get(self.components, [0, pairs])]
        )

    def class_tables(self) -> tuple[list[str], Array, Array, Array]:
        if self.components != "pairwise" or self.margin_weight:
            Objective.class_labels(self)
        m, counts = self.distinct, self.class_sizes[: len(self.distinct)]
        # The tables undo the default weights, which depend on the size alone.
        own = np.eye(len(m)) / self.weights[np.searchsorted(self.sizes, m)]
        _, *pairs = cluster_terms(m.astype(float), "pairwise", 0.0)
        margins = np.outer([0, 0, 1], np.append(np.ones(len(m)), m > 1))
        tables = [
            np.tile(own, 2)[:, None, :] * table for table in (np.hstack(pairs), margins)
        ]
        paired = m > 1
        labels = [f"pairs, size {size}" if size > 1 else "singletons" for size in m]
        labels += [f"margins, size {size}" for size in m[paired]]
        return (
            labels,
            np.concatenate([tables[0], tables[1][paired]]),
            np.append(counts * np.maximum(m * (m - 1) / 2, 1), (counts * m)[paired]),
            np.arange(len(labels)) >= len(m),
        )

    def weighting_point(self, x: Array) -> Array:
        # Too low a rho gives a few large clusters all of the weight, which costs far
        # more than too high a one. So go up by a part of its standard error.
        solved = np.linalg.solve(self.sensitivity(x), np.eye(len(x))[-1])
        rho = max(x[-1], 0.0) + 0.5 * np.sqrt(solved @ self.variability(x) @ solved)
        return np.append(x[:-1], min(rho, (1 + x[-1]) / 2))

    def reweighted(self, weights: Array) -> Self:
        other, m = super().reweighted(weights), self.sizes
        share = np.abs(weights[np.searchsorted(self.distinct, m)]) * m * (m - 1.0)
        if share.any():
            other.rho_domain = correlation_domain(m, share, -1)
            other.domains = [*self.domains[:-1], other.rho_domain]
        return other

    def form_covariances(
        self, x: Array, linear: Array, quadratic: Array
    ) -> list[Array]:
        weight, variance = self.weights[self.owners()], self.class_variances(x)
        sizes = weight * np.array([(self.contrasts[:-1] ** 2).sum(0), self.row_mass])
        design, mass = np.add.reduceat(sizes, self.class_starts, axis=1)
        spreads = [design * variance, *[mass * variance**2 / 2] * len(quadratic)]
        return [
            (f * s) @ f.T for f, s in zip([linear, *quadratic], spreads, strict=True)
        ]

    def score_covariances(self, x: Array) -> Array:
        factor = self.precision_derivatives(x)[0] * self.class_variances(x)
        return self.contrasts[:-1] * (self.by_row(factor) * self.weights[self.owners()])

    def variability(self, x: Array) -> Array:
        # Means and deviations are independent, so their variances add.
        variance = self.class_variances(x)
        precision, slopes = self.precision_derivatives(x)
        weight = self.weights[self.owners()]
        design = self.contrasts[: self.n_coef]
        spread = np.add.reduceat(weight * self.row_mass, self.class_starts)
        return block_diagonal(
            (design * (weight * self.by_row(precision**2 * variance))) @ design.T,
            (slopes * (spread * variance**2 / 2)) @ slopes.T,
        )


class ClusterPairsObjective(Exchangeability, PairedObjective):
    """Chosen pairs within clusters."""

    def __init__(self, data: Array, sizes: Indices, pairs: Pairs) -> None:
        self._set_clusters(sizes)
        paired = np.unique(self.cluster[pairs.first])
        typical = max(2 * len(pairs.first) / sizes[paired].sum(), 1.0)
        domain = IntraclassCorrelation(pole=-1 / typical)
        PairedObjective.__init__(self, data, pairs, np.ones(len(pairs.first)), domain)

    def owners(self) -> Indices:
        return self.cluster[super().owners()]

    def probes(self, x: Array) -> Array:
        return comb_probes(np.arange(self.n_obs) - self.starts[self.cluster], np.inf)

    def variability(self, x: Array) -> Array:
        scale, rho = self.law(x)[-2:]
        own, shared = scale * (1 - rho), scale * rho
        diagonals, betweens = self.as_matrix(np.vstack(self.precision_derivatives(x)))
        linear = self.apply(diagonals[0], betweens[0], self.data[:-1])

        # tr(A S B S) for S = own I + shared 11'; a pair may be listed twice.
        diagonal, between = diagonals[1:], betweens[1:]
        merged = [
            sparse.csr_array((each, (self.first, self.second))) for each in between
        ]
        off_diagonal = np.array([[(a * b).sum() for a in merged] for b in merged])
        row_sums = diagonal + self.scatter(between, between)
        totals = self.totals(row_sums)
        traces = own**2 * (diagonal @ diagonal.T + 2 * off_diagonal)
        traces += 2 * own * shared * row_sums @ row_sums.T
        traces += shared**2 * totals @ totals.T
        return block_diagonal(
            linear @ self.covariance_times(x, linear).T,
            traces / 2,
        )
