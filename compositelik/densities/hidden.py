"""The conditional density of a node, with some of its neighbours summed out.

Local variable 0 is the node's change from its value, and the others are the hidden
nodes. Their energy is ``fields @ v + v @ couplings @ v / 2``, which is linear in the
statistics v_i and v_i v_j. Derivatives are in the coefficients of those statistics,
and the last axis of each array runs over cells.
"""

from functools import cache, cached_property

import numpy as np
from scipy.special import expit

from compositelik._linalg import back_substitute, forward_substitute, stacked_cholesky
from compositelik._types import Array, Indices


@cache
def factors(size: int, squares: bool) -> tuple[Indices, Indices]:
    """The two factors of each statistic. Variable ``size`` is the constant 1."""
    i, j = np.triu_indices(size, 0 if squares else 1)
    return np.r_[np.arange(size), i], np.r_[np.full(size, size), j]


@cache
def _monomials(size: int) -> tuple[Indices, Indices, Array]:
    """Each binary statistic's hidden bits, its power of v_0, and its hidden part."""
    left, right = factors(size, False)
    bits = np.r_[0, 1 << np.arange(size - 1), 0]
    sets, states = bits[left] | bits[right], np.arange(2 ** (size - 1))[:, None]
    return sets, (left == 0).astype(np.intp), (states & sets == sets).astype(float)


def _outer(rows: Array) -> Array:
    return rows[:, None] * rows


class HiddenBinary:
    """A binary node with the value ``y``, by a sum over the hidden states.

    Attributes
    ----------
    kernel, residual, variance : ndarray
        The log-probability of ``y``, ``y`` minus its mean, and its variance.
    designs : ndarray
        The gradient of the log-odds, under a leading axis of one term.
    """

    def __init__(self, fields: Array, couplings: Array, y: Array) -> None:
        size, self.sign = len(fields), 1 - 2 * y
        self.sets, self.power, states = _monomials(size)
        left, right = factors(size, False)
        coefficients = np.vstack([fields, couplings[left[size:], right[size:]]])
        # What v_0 makes of each statistic, if the node stays and if it flips.
        own = self.power[:, None] == 1
        scales = np.where(own, [np.zeros((1, len(y))), self.sign[None]], 1.0)
        chances = states @ (scales * coefficients)
        peaks = chances.max(1)
        chances -= peaks[:, None]
        totals = np.exp(chances, out=chances).sum(1)
        odds = peaks[1] - peaks[0] + np.log(totals[1] / totals[0])
        self.chances, self.totals, self.flip = chances, totals, expit(odds)
        self.means = scales * (states.T @ chances) / totals[:, None]
        self.kernel, self.residual = -np.logaddexp(0, odds), -self.sign * self.flip
        self.variance = self.flip * expit(-odds)
        self.designs = self.sign * (self.means[1:] - self.means[0])

    @property
    def slopes(self) -> Array:
        return self.residual[None]

    def information(self, observed: bool) -> Array:
        """Minus the Hessian, or its mean over the node's own value."""
        result = _outer(self.designs[0] * np.sqrt(self.variance))
        if observed:
            moments = self.chances * (self.flip / self.totals)[:, None]
            states, cells = moments.shape[1:]
            for bit in 1 << np.arange(states.bit_length() - 1):  # sums over supersets
                halves = moments.reshape(-1, 2, bit * cells)
                halves[:, 0] += halves[:, 1]
            stay, flip = moments
            by_power = np.array([flip - stay, self.sign * flip, flip])
            sets, power = self.sets, self.power
            result += by_power[power[:, None] + power, sets[:, None] | sets]
            spread = self.means * np.sqrt(self.flip)
            result += _outer(spread[0])
            result -= _outer(spread[1])
        return result


class HiddenNormal:
    """A Gaussian node. Raises ``LinAlgError`` if its local precision is not positive.

    Attributes
    ----------
    kernel, residual, variance : ndarray
        The log-density without its constant, the value minus its mean, and the
        variance.
    designs : ndarray
        For two terms: the gradient of the mean over the variance, and that of the
        precision.
    """

    def __init__(self, fields: Array, couplings: Array, y: Array) -> None:
        self.left, self.right = left, right = factors(len(fields), True)
        self.root = stacked_cholesky(-couplings[1:, 1:])
        means, shifts = self._solve(np.array([fields[1:], couplings[0, 1:]]))
        precision = -couplings[0, 0] - (couplings[0, 1:] * shifts).sum(0)
        if not precision.min() > 0:
            raise np.linalg.LinAlgError
        self.variance = 1 / precision
        self.residual = -(fields[0] + (couplings[0, 1:] * means).sum(0)) / precision
        self.kernel = (np.log(precision) - precision * self.residual**2) / 2
        # How all variables move with the node, and their means if it is unknown too.
        zeros, ones = np.zeros_like(y), np.ones_like(y)
        self.shift = shift = np.vstack([ones, shifts, zeros])
        self.centre = centre = np.vstack([zeros, means, ones]) - self.residual * shift
        of_mean = shift[left] * centre[right] + shift[right] * centre[left]
        self.designs = np.array([of_mean, -2 * shift[left] * shift[right]])

    def _solve(self, right: Array) -> Array:
        return back_substitute(self.root, forward_substitute(self.root, right))

    @cached_property
    def slopes(self) -> Array:
        return np.array([self.residual, (self.variance - self.residual**2) / 2])

    def information(self, observed: bool) -> Array:
        """Minus the Hessian, or its mean over the node's own value."""
        result = _outer(self.designs[0] * np.sqrt(self.variance))
        result += _outer(self.designs[1] * self.variance / np.sqrt(2))
        if observed:
            left, right, shift = self.left, self.right, self.shift
            identity = np.eye(len(self.root))[:, :, None] * np.ones(shift.shape[1])
            cov = np.pad(self._solve(identity), [(1, 1), (1, 1), (0, 0)])
            reach = cov[left] * shift[right, None] + cov[right] * shift[left, None]
            error = self.slopes[1] * shift - self.residual * self.centre
            half = reach[:, left] * error[right]
            half += reach[:, right] * error[left]
            result += half
            result += half.transpose(1, 0, 2)
        return result
