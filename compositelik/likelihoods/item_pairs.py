"""The answers to a questionnaire, as contingency tables and as rows."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy.special import ndtri

from compositelik._linalg import chunks
from compositelik._types import Array, Indices, Mask
from compositelik.densities.tails import LOG_ROOT
from compositelik.likelihoods.items import TERMS, Items, Sums, Terms, scatter


def _sigma_points(levels: Indices, total: Array, mean: Array, cov: Array) -> Terms:
    """Four points for each Gaussian pair, with its means and (co)variances.

    The log-density is quadratic in the data, so they stand in for all of its rows.
    """
    first = np.sqrt(np.maximum(cov[0], 0))
    lean = cov[2] / np.where(first > 0, first, np.inf)
    second = np.sqrt(np.maximum(cov[1] - lean**2, 0))
    axes = np.sqrt(2) * np.array([[first, lean], [0 * first, second]])
    y = np.hstack([mean + sign * axis for axis in axes for sign in (-1, 1)])
    return Terms(np.tile(levels, 4), np.tile(total / 4, 4), y)


class ItemPairs:
    """The answers, and their pairwise log-likelihood at a point z of ``items``.

    ``answers`` holds ranks from 0 or standardised measurements, and NaN. A pair's
    weight is its entry of ``weights``, times that of its row if ``adaptive``.
    """

    def __init__(
        self, items: Items, answers: Array, weights: Array, adaptive: bool
    ) -> None:
        self.items, self.answers = items, answers
        self.weights, self.adaptive = weights, adaptive
        (n, q), self.seen = answers.shape, ~np.isnan(answers)
        partners = np.maximum(self.seen.sum(1) - 1, 1)
        self.row_weight = (q - 1) / partners if adaptive else np.ones(n)
        self.level = np.empty((q, n), dtype=np.int32)
        self.alone: Mask = np.empty((q, n), dtype=bool)
        self.totals = np.zeros((q + 1, q + 1))  # the weight on each pair
        for at in chunks(n, q):
            seen = self.seen[at]
            level = np.where(items.sizes > 1, answers[at], 0) + items.first
            self.level[:, at] = np.where(seen, level, items.absent).T
            self.alone[:, at] = (seen & (seen @ weights == 0)).T
            self.totals[:q, :q] += seen.T * self.row_weight[at] @ seen * weights
        self.totals[q, :q] = self.totals[:q, q] = [
            self.row_weight[each].sum() for each in self.alone
        ]
        self.counts = np.sum(
            [np.bincount(j, None, items.absent + 1) for j in self.level], axis=0
        )

    def with_answers(self, answers: Array) -> "ItemPairs":
        return ItemPairs(self.items, answers, self.weights, self.adaptive)

    @cached_property
    def cells(self) -> Terms:
        """The cells of the ordinal pairs' contingency tables that are not empty."""
        items, size = self.items, self.items.whole
        # Single precision counts a block's rows exactly, in half the time.
        kind = np.float32 if (self.row_weight == 1).all() else np.float64
        table = np.zeros((size, size))
        for at in chunks(len(self.answers), size):
            level = self.level[items.ordinal, at]
            marks = np.zeros((level.shape[1], items.absent + 1), dtype=kind)
            marks[np.arange(len(marks)), level] = np.sqrt(self.row_weight[at])
            table += (marks.T @ marks)[:size, :size]
        table *= self.weights[np.ix_(items.item[:size], items.item[:size])]
        levels = np.array(np.nonzero(np.triu(table)))
        return Terms(levels, table[tuple(levels)], np.empty((0, levels.shape[1])))

    @cached_property
    def _moments(self) -> Terms:
        own = self.items.continuous
        seen, y = self.seen[:, own], np.nan_to_num(self.answers[:, own])
        i, j = np.nonzero(np.triu(self.totals[np.ix_(own, own)]))
        count, first, second, product = (
            (left.T * self.row_weight) @ right
            for left, right in ((seen, seen), (y, seen), (y * y, seen), (y, y))
        )
        mean = np.array([first[i, j], first[j, i]]) / count[i, j]
        cov = np.array([second[i, j], second[j, i], product[i, j]]) / count[i, j]
        cov -= mean[[0, 1, 0]] * mean[[0, 1, 1]]
        levels = self.items.first[own[np.array([i, j])]]
        return _sigma_points(levels, self.totals[own[i], own[j]], mean, cov)

    def collinear(self) -> Indices:
        """The continuous pairs whose rows, if more than two, lie on a line."""
        y = self._moments.y.reshape(2, 4, -1)
        pairs = self.items.item[self._moments.levels[:, : y.shape[2]]].T
        along, across = np.abs(y[1, ::2] - y[1, 1::2])
        flat = pairs[across < 1e-6 * along]
        return flat[self.seen[:, flat].all(2).sum(0) > 2]

    def _by_row(self, at: slice, gaussian: bool) -> Iterator[tuple[Indices, Terms]]:
        """The components of these rows that are in no table, with their rows."""
        items, level, y = self.items, self.level[:, at], self.answers[at].T
        seen, weight = level < items.absent, self.row_weight[at]
        for measured, own in enumerate((items.ordinal, items.continuous)):
            j, rows = np.nonzero(self.alone[own, at])
            if len(j := own[j]):
                levels = np.sort([level[j, rows], np.full(len(j), items.whole)], axis=0)
                yield rows, Terms(levels, weight[rows], y[j, rows][None][:measured])
        for i, k in enumerate(items.continuous):
            for measured, own in enumerate((items.ordinal, items.continuous[:i]), 1):
                own = own[self.weights[k, own] > 0]
                if len(own) and (gaussian or measured == 1):
                    j, rows = np.nonzero(seen[own] & seen[k])
                    both = np.array([own[j], np.full(len(j), k)])
                    share = weight[rows] * self.weights[k, own[j]]
                    yield (
                        rows,
                        Terms(level[both, rows], share, y[both[-measured:], rows]),
                    )

    def _observed(self) -> Iterator[Terms]:
        yield self.cells
        if len(self.items.continuous) or self.totals[-1].any():
            yield self._moments
            for at in chunks(len(self.answers), len(self.level), 8 * TERMS):
                yield from (terms for _, terms in self._by_row(at, gaussian=False))

    def _expected(self, z: Array) -> Iterator[Terms]:
        """All outcomes of each pair, weighted by their chances."""
        items = self.items
        table = np.triu(self.totals[np.ix_(items.item, items.item)])
        every = np.array(np.nonzero(table))
        measured, total = (every > items.whole).sum(0), table[tuple(every)]
        mean, variance = items.limits(z[items.n_pairs :])

        levels = every[:, measured == 0]
        cells = Terms(levels, total[measured == 0], np.empty((0, levels.shape[1])))
        yield cells._replace(
            weight=cells.weight * np.exp(items.evaluate(z, cells, 0).value)
        )
        if not len(items.continuous):
            return
        levels = every[:, measured == 1]
        centre, scale = mean[levels[1]], np.sqrt(variance[levels[1]])
        width = 0.2 * total[measured == 1] * scale * np.exp(items.log_scale[levels[1]])
        for nodes in np.linspace(-6.5, 6.5, 66).reshape(6, -1, 1):
            y = (centre + scale * nodes).reshape(1, -1)
            grid = Terms(np.tile(levels, len(nodes)), np.tile(width, len(nodes)), y)
            yield grid._replace(
                weight=grid.weight * np.exp(items.evaluate(z, grid, 0).value)
            )
        levels = every[:, measured == 2]
        shared = z[items.places(levels)[1]] * np.sqrt(variance[levels].prod(0))
        cov = np.vstack([variance[levels], shared])
        yield _sigma_points(levels, total[measured == 2], mean[levels], cov)

    def sums(self, z: Array, order: int) -> Sums:
        return self.items.add_up(z, self._observed(), order)

    def expected_sums(self, z: Array) -> Sums:
        return self.items.add_up(z, self._expected(z), 2)

    def _table(self, values: Array, mirrored: Array) -> Array:
        """The cells' values by both levels, with the pairs' weights; zero if absent."""
        items, (a, b) = self.items, self.cells.levels
        table = np.zeros((items.absent + 1,) * 2, dtype=values.dtype)
        weight = self.weights[items.item[a], items.item[b]]
        table[a, b], table[b, a] = values * weight, mirrored * weight
        return table.ravel()

    def row_values(self, z: Array) -> Array:
        items, half = self.items, self.items.evaluate(z, self.cells, 0).value / 2
        table, result = self._table(half, half), np.zeros(len(self.answers))
        for at in chunks(len(self.answers), len(self.level), 4 * TERMS):
            level = self.level[items.ordinal, at]
            for own in level:
                result[at] += table.take(own * (items.absent + 1) + level).sum(0)
            result[at] *= self.row_weight[at]
            for rows, terms in self._by_row(at, gaussian=True):
                value = items.evaluate(z, terms, 0).value
                np.add.at(result[at], rows, value * terms.weight)
        return result

    def row_scores(self, z: Array) -> Iterator[tuple[Array, Array]]:
        """Blocks of the gradients in the correlations and the margins, by column."""
        items, g = self.items, self.items.evaluate(z, self.cells, 1).gradient
        # As one complex number, a level's two derivatives take one look-up.
        in_limits = self._table(g[0] + 1j * g[1], g[2] + 1j * g[3])
        in_rho = self._table(g[4], g[4])
        slots = np.hstack([items.slots, items.slots[:, [items.whole]]])
        for at in chunks(len(self.answers), len(self.level), 4 * TERMS):
            level = self.level[items.ordinal, at].astype(np.intp)
            weight, n = self.row_weight[at], level.shape[1]
            rho = np.zeros((items.n_pairs + 1, n))
            margins = np.zeros((items.n_margins + 2, n))
            for i, j in enumerate(items.ordinal):
                cell = level[i] * (items.absent + 1) + level
                later = items.pair[j, items.ordinal[i + 1 :]]
                rho[later] = in_rho.take(cell[i + 1 :]) * weight
                both = in_limits.take(cell).sum(0) * weight
                margins[slots[:, level[i]], np.arange(n)] = both.real, both.imag
            for rows, terms in self._by_row(at, gaussian=True):
                gradient = items.evaluate(z, terms, 1).gradient * terms.weight
                own, pair = items.places(terms.levels)
                scatter(rho, pair * n + rows, gradient[4])
                scatter(margins, own * n + rows, gradient[:4])
            yield rho[:-1], margins[:-2]

    def from_moments(self) -> Array:
        """A point z: margins from each item alone, and rough correlations."""
        items, q = self.items, len(self.level)
        counts = np.maximum(self.counts[: items.absent], 0.5)
        share = counts / np.bincount(items.item, counts)[items.item]
        below = np.cumsum(share)
        below -= (below - share)[np.append(items.first, items.whole)[items.item]]
        y = self.answers[:, items.continuous]
        centre, variance = np.nanmean(y, axis=0), np.nanvar(y, axis=0)
        margins = np.r_[ndtri(below[items.below_cut]), centre, variance]

        # Replace each answer by its latent mean. To first order, the covariance of
        # two such scores is rho times the product of their variances.
        density = np.exp(-0.5 * items.limits(margins) ** 2 - LOG_ROOT)
        latent = np.append((density[0] - density[1]) / share, 0.0)
        gram, squares = np.zeros((2, q, q))
        for at in chunks(*self.answers.shape):
            scores = latent[self.level[:, at]]
            scores[items.continuous] = np.nan_to_num((y[at] - centre) / variance**0.5).T
            gram += scores @ scores.T
            squares += scores**2 @ self.seen[at]
        kept = np.sqrt(squares.diagonal() / self.seen.sum(0))
        size = np.sqrt(squares * squares.T) * np.outer(kept, kept)
        rho = (gram / np.maximum(size, 1e-300))[items.pairs]
        return np.append(np.clip(rho, -0.9, 0.9), margins)

    def lacks_discord(self) -> Array:
        """For each ordinal pair, +1 or -1 if its table allows that correlation.

        Then no two rows order its items in opposite ways (or, for -1, alike).
        """
        items, (a, b) = self.items, self.cells.levels
        pair = items.places(self.cells.levels)[1]
        result, known = np.zeros(items.n_pairs), np.bincount(pair, None, items.n_pairs)
        for sign in (-1, 1):
            order = np.lexsort((sign * b, a, pair))
            turns = (np.diff(pair[order]) == 0) & (sign * np.diff(b[order]) < 0)
            result += sign * (np.bincount(pair[order][1:], turns, items.n_pairs) == 0)
        return result * (known > 0)
