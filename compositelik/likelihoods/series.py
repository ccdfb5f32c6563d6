"""Stationary Gaussian AR(1) series, observed at any times.

The errors are Markov, r_t = phi_t r_(t-1) + e_t, with phi_t the correlation over
the gap. Written in the innovations e_t, the score is a sum of uncorrelated terms

    e_t b_t                               for the coefficients,
    2 e_t h_t + (e_t^2 - var e_t) g_t     for the other parameters,

where h_t is linear in the past. That gives both the exact and the empirical J in
time linear in the pairs.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy import linalg
from scipy.special import chdtrc

from compositelik._linalg import (
    block_diagonal,
    cross_products,
    gram_matrix,
    recur,
    sum_by,
)
from compositelik._types import Array, Indices
from compositelik.components.pairs import Pairs, markov_pairs
from compositelik.errors import UnavailableError
from compositelik.likelihoods.contrast_classes import WeightableContrasts
from compositelik.likelihoods.contrasts import START_GRID
from compositelik.likelihoods.gaussian import comb_probes
from compositelik.likelihoods.innovations import Increments, empirical_variability
from compositelik.likelihoods.leverage import free_span
from compositelik.likelihoods.paired import PairedObjective
from compositelik.structures.domains import (
    SMALLEST_DECAY,
    Autocorrelation,
    Domain,
    autocorrelation,
    curve_length,
)


class Expansion(NamedTuple):
    """The parts of the score that do not depend on the response."""

    phi: Array
    variance: Array  # of each innovation
    linear: Array  # W X, the coefficients' score as weights on the errors
    squares: Array  # g_t
    between: Array  # entries of the quadratic forms, by pair


class SeriesObjective(PairedObjective, WeightableContrasts):
    """Pairs within consecutive series, each sorted by time.

    ``times`` count steps, and ``sizes`` are the lengths of the series.
    """

    series_sizes: Indices
    lone_cov_type = "innovation"

    def __init__(self, data: Array, times: Array, sizes: Indices, pairs: Pairs) -> None:
        self.times, self.series_sizes, self.n_units = times, sizes, len(sizes)
        self.series_starts = np.cumsum(sizes) - sizes
        gaps, distinct, steps = self._spacing(pairs)
        self.typical_gap = float(np.median(steps))
        domain = autocorrelation(steps, distinct)
        super().__init__(data, pairs, gaps, domain, rho_first=True)

    @cached_property
    def steps(self) -> Array:
        """The time since the previous observation; zero at the start of a series."""
        steps = np.diff(self.times, prepend=self.times[0]).astype(float)
        steps[self.series_starts] = 0
        return steps

    def _spacing(self, pairs: Pairs) -> tuple[Array, Array, Array]:
        """The pairs' gaps, the values among them, and those between neighbours."""
        gaps = (self.times[pairs.second] - self.times[pairs.first]).astype(float)
        return gaps, np.unique(gaps), np.delete(self.steps, self.series_starts)

    def shape(self, rho: float | Array) -> tuple[Array, Array, Array]:
        h, first, second = super().shape(rho)
        share = (1 - rho) * (1 + rho)  # of the variance that is new in one step
        return h / share, first + 2 * rho / share, second + 2 * (2 - share) / share**2

    def candidates(self) -> Array:
        assert isinstance(self.rho_domain, Autocorrelation)
        grid = START_GRID[self.rho_domain.lower < START_GRID]
        # Where gaps vary widely, the peak may be at the scale of any of them.
        shortest, typical = self.rho_domain.shortest, self.rho_domain.typical
        gaps = np.geomspace(
            typical,
            shortest,
            1 + min(int(np.log(typical / shortest) / 1.5), 2 * (self.n_obs < 20_000)),
        )
        size = np.abs(grid) ** (1 / gaps[:, None])
        return (np.sign(grid) * np.clip(size, 1e5 * SMALLEST_DECAY, 1 - 1e-13)).ravel()

    def check_identified(self, constraints: Array) -> None:
        if self.n_obs < self.n_coef + 2 - len(constraints):
            raise UnavailableError(
                f"{self.n_obs} observations cannot identify {self.n_coef + 2} "
                "parameters. Use a longer series or fewer regressors."
            )
        if 0.02 < self.typical_gap < 1e10:
            return
        # Otherwise the correlation per step may round to 0 or to 1.
        left, right = self.members(self.data[-1])
        seen = max(2 * (left @ right) / (left @ left + right @ right), 0.01)
        if not 1e-11 < -np.log(seen) / self.typical_gap < 200:
            raise ValueError(
                f"The typical gap in time is {self.typical_gap:.3g} steps, so the "
                "correlation over one step is too near 0 or 1 to be represented. "
                "Set time_step to about the typical gap."
            )

    def full(self) -> "SeriesObjective":
        pairs = markov_pairs(self.series_sizes)
        return type(self)(self.data, self.times, self.series_sizes, pairs)

    def marginal_variance(self, x: Array) -> Array:
        _, scale, rho = self.split(x)
        return np.array([scale / ((1 - rho) * (1 + rho))])

    def _phi(self, rho: float) -> Array:
        phi = np.full(self.n_obs, rho)
        other = np.flatnonzero(self.steps != 1)
        phi[other] **= self.steps[other]
        phi[self.series_starts] = 0.0
        return phi

    def _transition(self, x: Array) -> tuple[Array, Array]:
        phi = self._phi(x[self.i_rho])
        return phi, self.marginal_variance(x) * (1 - phi * phi)

    def _innovations(self, residuals: Array, phi: Array) -> Array:
        innovations = residuals.copy()
        innovations[..., 1:] -= phi[1:] * residuals[..., :-1]
        return innovations

    def standardized_residuals(self, x: Array) -> Array:
        phi, variance = self._transition(x)
        return self._innovations(self.residuals(x, self.data), phi) / np.sqrt(variance)

    def colour(self, x: Array, rows: Array, transposed: bool = False) -> Array:
        phi, variance = self._transition(x)
        if transposed:
            return np.sqrt(variance) * recur(phi, rows, backward=True)
        return recur(phi, rows * np.sqrt(variance))

    def probes(self, x: Array) -> Array:
        position = np.arange(self.n_obs) - np.repeat(
            self.series_starts, self.series_sizes
        )
        near = max(abs(x[self.i_rho]) ** self.typical_gap, 1e-3)
        return comb_probes(
            position, 3 * (self.second - self.first).max() - 25 / np.log(near)
        )

    def resampled_innovations(self, x: Array, rng: np.random.Generator) -> Self:
        pool = self.standardized_residuals(x)
        drawn = rng.choice((pool - pool.mean()) / pool.std(), (1, self.n_obs))
        return self.with_noise(x, self.colour(x, drawn)[0])

    def _expand(self, x: Array) -> Expansion:
        phi, variance = self._transition(x)
        precision, slopes = self.precision_derivatives(x)
        diagonal, between = self.as_matrix(np.vstack([precision, slopes / -2]))
        linear = self.apply(diagonal[0], between[0], self.data[:-1])
        correlation = np.repeat(x[self.i_rho] ** self.gaps, self.gap_counts)
        ahead = diagonal[1:] + self.scatter(between[1:] * (2 * correlation))
        squares = recur(phi * phi, ahead, backward=True)
        return Expansion(phi, variance, linear, squares, between[1:])

    def _past_weights(self, parts: Expansion) -> Iterator[tuple[int, Array]]:
        """The weight of r_(t - lag) in h_t, from the longest lag down to one."""
        span = self.second - self.first
        order = np.argsort(span, kind="stable")
        bounds = np.append(0, np.cumsum(np.bincount(span)))
        # Pairs so distant that their correlation rounds to zero add nothing.
        size = np.abs(parts.between)
        felt = (size >= 1e-17 * size.max(1, keepdims=True)).any(0)
        weights = np.zeros_like(parts.squares)
        for lag in range(span[felt].max(), 0, -1):
            carried = weights[:, 1:] * parts.phi[1:]
            chosen = order[bounds[lag] : bounds[lag + 1]]
            weights = sum_by(
                self.second[chosen], parts.between[:, chosen], self.n_obs
            ).T
            weights[:, :-1] += carried
            yield lag, weights if lag > 1 else weights + parts.squares * parts.phi

    def variability(self, x: Array) -> Array:
        parts, n = self._expand(x), self.n_obs
        loadings = recur(parts.phi, parts.linear, backward=True)
        past = np.zeros((2, 2))
        earlier = np.zeros_like(parts.squares)  # covariance with the longer lags
        for lag, weights in self._past_weights(parts):
            product = (weights * parts.variance) @ (weights + 2 * earlier).T
            past += (product + product.T) / 2
            earlier += weights
            earlier[:, lag - 1 :] *= parts.phi[: n - lag + 1]
        return block_diagonal(
            (loadings * parts.variance) @ loadings.T,
            4 * self.marginal_variance(x) * past
            + 2 * gram_matrix(parts.squares * parts.variance),
        )

    def _increments(self, x: Array, mean_rho: float) -> Iterator[Increments]:
        """The score's increments, with b_t at the autocorrelation ``mean_rho``."""
        parts, residuals = self._expand(x), self.residuals(x, self.data)
        past = np.zeros_like(parts.squares)
        for lag, weights in self._past_weights(parts):
            past[:, lag:] += weights[:, lag:] * residuals[:-lag]
        innovations = self._innovations(residuals, parts.phi)
        loadings = recur(self._phi(mean_rho), parts.linear, backward=True)
        yield Increments(innovations, parts.variance, loadings, past, parts.squares)

    def interval_scale(self, x: Array, i: int, error: float) -> Domain:
        if i != self.i_rho or len(self.gaps) == 1:
            return super().interval_scale(x, i, error)
        return curve_length(self.domains[i].lower, self.gaps, self.gap_counts)

    def class_tables(self) -> tuple[list[str], Array, Array, Array]:
        # Each gap is a class or, if there are many, each band of gaps.
        g, counts = len(self.gaps), self.gap_counts
        band = (
            np.arange(g)
            if g <= 16
            else 16 * (np.cumsum(counts) - counts) // counts.sum()
        )
        member = np.unique(band)[:, None] == band
        ends = [
            dict.fromkeys(f"{gap:.6g}" for gap in self.gaps[each][[0, -1]])
            for each in member
        ]
        labels = [f"gap {' to '.join(each)}" for each in ends]
        lone = len(self.class_sizes) - 2 * g
        tables = linalg.block_diag(np.tile(member, 2), np.eye(lone))
        counts = np.append(member @ counts, self.class_sizes[2 * g :])
        return (
            labels + ["singletons"] * lone,
            tables[:, None],
            counts,
            np.zeros(len(counts), bool),
        )

    def informative_pairs(self, x: Array) -> float:
        # Count at a third of the range, as a few chance pairs overstate the estimate.
        rho, gaps = abs(x[self.i_rho]) ** 3, self.gaps
        if len(gaps) == 1 or not rho:
            return float(self.gap_counts[0])
        # Each gap's information on the correlation, relative to the shortest.
        seen = (rho**gaps) ** 2
        each = (gaps * rho ** (gaps - gaps[0])) ** 2 / (1 - seen)
        pairs = (self.gap_counts @ each) ** 2 / (self.gap_counts @ each**2)
        return float(pairs * min(self.n_obs / self.gap_counts.sum(), 1))

    def innovation_variability(
        self, x: Array, basis: Array | None, corrected: bool
    ) -> Array:
        span = free_span(basis, 0, self.n_coef)
        mean_rho = self._cautious_rho(x, span) if corrected else x[self.i_rho]
        stretches = self._increments(x, mean_rho)
        return empirical_variability(stretches, self.data[:-1], span, corrected)

    def _cautious_rho(self, x: Array, span: Array) -> float:
        """The autocorrelation at which to take the coefficients' variance.

        That variance grows like 1 / (1 - rho)^2, so intervals at the estimate are
        too short: fitting the mean biases it down, and it is noisy. The first
        term of the shift is the REML step, and the second does at the 95% level
        what Satterthwaite's degrees of freedom would.
        """
        rho = x[self.i_rho]
        if not span.size or (rho < 0 and self.typical_gap != 1):
            return rho
        near = rho**self.typical_gap
        design = self.data[:-1]
        product = span.T @ cross_products(design[:, 1:], design[:, :-1]) @ span
        lagged = np.linalg.eigvalsh(product + product.T) / (2 * self.n_obs)
        bias = (1 - near**2) * ((lagged - near) / (1 + near**2 - 2 * near * lagged))
        shift = max(bias.sum() + 2.4 * (1 + near), 0.0) / self.n_obs
        return (1 - (1 - near) ** 2 / (1 - near + shift)) ** (1 / self.typical_gap)

    def innovation_correlations(self, x: Array, lags: int) -> tuple[Array, Array]:
        """The innovations' autocorrelations from lag one, and the pairs behind each."""
        z = self.standardized_residuals(x)
        series = np.repeat(np.arange(self.n_units), self.series_sizes)
        sums, counts = np.zeros((2, min(lags, self.series_sizes.max() - 1)))
        for lag in range(1, len(sums) + 1):
            same = series[lag:] == series[:-lag]
            sums[lag - 1], counts[lag - 1] = (z[lag:] * same) @ z[:-lag], same.sum()
        return sums / counts / np.mean(z**2), counts

    def remarks(self, x: Array) -> list[str]:
        correlations, counts = self.innovation_correlations(x, min(10, self.n_obs // 5))
        lags = len(counts)
        if lags < 2 or chdtrc(lags - 1, counts @ correlations**2) > 0.001:
            return []
        return [
            f"The innovations are autocorrelated (portmanteau test on {lags} lags, "
            "p < 0.001), so the errors are not AR(1). Only standard errors from "
            "cov_type='hac', or from whole series of a panel, allow for that."
        ]
