"""One evenly spaced series in adjacent pairs: closed forms that spare memory."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from compositelik._linalg import (
    STRETCH,
    cross_products,
    gram_matrix,
    gram_roots,
    recur,
)
from compositelik._types import Array, Indices
from compositelik.components.pairs import Pairs
from compositelik.likelihoods.innovations import Increments
from compositelik.likelihoods.leverage import free_span
from compositelik.likelihoods.objective import RatioForms
from compositelik.likelihoods.series import SeriesObjective


def series_objective(
    data: Array, times: Array, sizes: Indices, pairs: Pairs
) -> SeriesObjective:
    """The fastest objective that suits these pairs."""
    regular = pairs.adjacent and len(sizes) == 1
    # Distinct whole times that span n - 1 need no further look.
    consecutive = times.dtype.kind == "i" and times[-1] - times[0] == len(times) - 1
    regular = regular and (consecutive or np.ptp(np.diff(times)) == 0)
    return (RegularSeries if regular else SeriesObjective)(data, times, sizes, pairs)


class RegularSeries(SeriesObjective):
    """It replaces the evaluation only; the tests hold it to ``SeriesObjective``."""

    def _spacing(self, pairs: Pairs) -> tuple[Array, Array, Array]:
        gap = np.array([self.times[1] - self.times[0]], dtype=float)
        return np.broadcast_to(gap, len(pairs.first)), gap, gap

    def members(self, values: Array) -> tuple[Array, Array]:
        return values[..., :-1], values[..., 1:]

    def _compress(self) -> tuple[Array, Indices]:
        left, right = self.members(self.data)
        own = (gram_matrix(left) + gram_matrix(right)) / 2
        between = cross_products(left, right)
        between = (between + between.T) / 2
        grams = [own + between, own - between]
        if len(self.margin):  # the inner observations, in the full likelihood
            grams.append(gram_matrix(self.data[:, 1:-1]))
        roots, width = gram_roots(np.array(grams)), len(self.data)
        return np.hstack(list(roots)), np.repeat(np.arange(len(grams)), width)

    def ratio_forms(
        self, x: Array, row: Array, basis: Array | None
    ) -> RatioForms | None:
        n, design = self.n_obs, free_span(basis, 0, self.n_coef).T @ self.data[:-1]
        # The fitted mean is free of rho only if it is constant. The forms are dense.
        suitable = (
            n <= 150 and self.gaps[0] == 1 and (np.ptp(design, axis=1) < 1e-9).all()
        )
        if not (suitable and self.profiles_only_rho(row, basis)):
            return None
        left, right = self.members(self.colour(x, np.eye(n)))
        sums, differences = left + right, left - right
        if len(design):
            sums -= sums.mean(1, keepdims=True)
        plus, minus = (gram_matrix(each)[None] for each in (sums, differences))
        return RatioForms(plus, minus, np.ones(1), n - 1.0)

    def _entries(self, by_class: Array) -> tuple[Array, Array]:
        """What one pair adds to the diagonal of a quadratic form, and beside it."""
        sums, differences = by_class[..., :1], by_class[..., 1:2]
        return (sums + differences) / 2, (sums - differences) / 2

    def _loadings(
        self, precision: Array, mean_phi: float, edges: list[int]
    ) -> Iterator[Array]:
        """b_t for the stretches between these falling ``edges``."""
        n, design, (own, between) = self.n_obs, self.data[:-1], self._entries(precision)
        # With a constant mean, it soon settles.
        flat = (design == design[:, :1]).all()
        settled = 2 * (own + between) * design[:, :1] / (1 - mean_phi)
        last: Array = np.zeros((len(design), 1))
        for end, begin in pairwise(edges):
            near = (abs(last - settled) <= 1e-13 * abs(settled)).all()
            if flat and near and begin > 0 and end < n:
                yield settled
                continue
            before, after = max(begin - 1, 0), min(end + 1, n)
            linear = design[:, begin:end] * (2 * own)
            linear[:, [0] * (begin == 0) + [-1] * (end == n)] /= 2
            linear[:, begin == 0 :] += between * design[:, before : end - 1]
            linear[:, : after - begin - 1] += between * design[:, begin + 1 : after]
            linear[:, -1:] += mean_phi * last
            loadings = recur(np.full(end - begin, mean_phi), linear, backward=True)
            last = loadings[:, :1]
            yield loadings

    def _increments(self, x: Array, mean_rho: float) -> Iterator[Increments]:
        n, k, phi = self.n_obs, self.n_coef, x[self.i_rho] ** self.gaps[0]
        total = self.marginal_variance(x)[0]
        precision, slopes = self.precision_derivatives(x)
        own, between = self._entries(slopes / -2)
        # g_t is steady but for the first observation and the last few.
        steady = 2 * (own + between * phi) / (1 - phi * phi)
        tail = int(40 / -np.log(max(phi * phi, 1e-17))) + 1
        inner = [*range(1, n - tail, STRETCH), n - tail] if n > 2 * tail + 1000 else []
        # Where it is steady, h_t is a multiple of the last residual.
        mix, one = np.zeros((k + 4, k + 2)), np.ones((1, 1))
        mix[:k, :k], mix[k + 2 :, -1:] = np.eye(k), steady
        mix[k : k + 2, -2:-1] = between + steady * phi
        edges = [n, *inner[::-1], 0]
        every = self._loadings(precision, mean_rho ** self.gaps[0], edges)
        for (end, begin), loadings in zip(pairwise(edges), every, strict=True):
            residuals = self.residuals(x, self.data[:, max(begin - 1, 0) : end])
            squares, variance = steady, np.array([total * (1 - phi * phi)])
            if begin > 0 and end < n:
                last = residuals[:-1]
                innovations = residuals[1:] - phi * last
                yield Increments(innovations, variance, loadings, last[None], one, mix)
                continue
            if end == n:
                decay = (phi * phi) ** np.arange(n - 1.0 - begin, -1, -1)
                squares = steady + (own - steady) * decay
            if begin == 0:
                residuals = np.append(0.0, residuals)
                squares = squares - own * np.eye(1, end)
                variance = np.append(total, np.repeat(variance, end - 1))
            past = (between + squares * phi) * residuals[:-1]
            innovations = residuals[1:] - phi * residuals[:-1]
            yield Increments(innovations, variance, loadings, past, squares)
