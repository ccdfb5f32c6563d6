"""Densities of single observations, given their unit's standard normal z.

``likelihoods.integrated`` says how to use them. Each must be log-concave in z.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from compositelik._types import Array, Indices, Mask
from compositelik.densities.glm import Response
from compositelik.densities.jet import Jet
from compositelik.densities.rectangle import interval
from compositelik.densities.tails import LOG_ROOT


class Nodes(NamedTuple):
    """The log-densities of m observations at n values of z each.

    ``value``, and its ``slope`` and ``curvature`` in z, are (m, n). Given (m, n)
    weights whose rows add up to one, ``partials`` returns the gradient in the k
    arguments at each node, (k, m, n), and the mean Hessian, (k, k, m).
    """

    value: Array
    slope: Array
    curvature: Array
    partials: Callable[[Array], tuple[Array, Array]]


class Conditional(ABC):
    """A density with a few arguments, of which the last scales z."""

    @abstractmethod
    def admits(self, rows: Indices, arguments: Array) -> Mask:
        """Which of these observations have a density; ``arguments`` is (k, m)."""

    @abstractmethod
    def at(self, rows: Indices, arguments: Array, z: Array) -> Nodes:
        """These observations at ``z``, which is (m, n)."""


class ByVariance(Conditional):
    """A density whose last argument is the square of the coefficient of z.

    That has no derivative at zero for a given z, though the integral has one.
    """

    loaded: Conditional

    def admits(self, rows: Indices, arguments: Array) -> Mask:
        rooted = np.vstack([arguments[:-1], np.sqrt(np.abs(arguments[-1]))])
        return (arguments[-1] >= 0) & self.loaded.admits(rows, rooted)

    def at(self, rows: Indices, arguments: Array, z: Array) -> Nodes:
        root = np.sqrt(arguments[-1])
        nodes = self.loaded.at(rows, np.vstack([arguments[:-1], root]), z)

        def partials(weights: Array) -> tuple[Array, Array]:
            gradient, hessian = nodes.partials(weights)
            hessian[-1, -1] -= _mean(weights, gradient[-1]) / root
            gradient[-1] /= 2 * root[:, None]
            hessian[-1] /= 2 * root
            hessian[:, -1] /= 2 * root
            return gradient, hessian

        return nodes._replace(partials=partials)


class LoadedProbit(Conditional):
    """An ordinal item with the arguments (lower, upper, loading).

    Its latent response, of variance one, is loading * z plus an error, and lies
    between the two limits.
    """

    def admits(self, rows: Indices, arguments: Array) -> Mask:
        lower, upper, loading = arguments
        return (lower < upper) & (np.abs(loading) < 1)

    def at(self, rows: Indices, arguments: Array, z: Array) -> Nodes:
        return _residual(lambda t: interval(t[0], t[1], 2), arguments, z)


class ExchangeableProbit(ByVariance):
    """An ordinal response with the arguments (lower, upper, rho), for rho >= 0."""

    loaded = LoadedProbit()


@dataclass(frozen=True)
class LoadedGaussian(Conditional):
    """A continuous item ``y`` with the arguments (mean, variance, loading).

    The variance is the marginal one, and the loading is the correlation with z.
    """

    y: Array

    def admits(self, rows: Indices, arguments: Array) -> Mask:
        return (arguments[1] > 0) & (np.abs(arguments[2]) < 1)

    def at(self, rows: Indices, arguments: Array, z: Array) -> Nodes:
        mean, variance, loading = arguments
        scale, rest = np.sqrt(variance), (1 - loading) * (1 + loading)
        score = (self.y[rows] - mean) / scale
        nodes = _residual(_standard_normal, np.array([score, loading]), z)

        def partials(weights: Array) -> tuple[Array, Array]:
            inner, curved = nodes.partials(weights)
            chain = np.array([-1 / scale, -score / (2 * variance), np.ones_like(mean)])
            source = [0, 0, 1]
            gradient = inner[source] * chain[..., None]
            gradient[1] -= (0.5 / variance)[:, None]
            gradient[2] += (loading / rest)[:, None]
            hessian = curved[np.ix_(source, source)] * chain * chain[:, None]
            pull = _mean(weights, inner[0])
            hessian[0, 1] = hessian[1, 0] = hessian[0, 1] + pull / (2 * scale**3)
            hessian[1, 1] += (0.75 * pull * score + 0.5) / variance**2
            hessian[2, 2] += (1 + loading**2) / rest**2
            return gradient, hessian

        value = nodes.value - 0.5 * np.log(variance * rest)[:, None]
        return nodes._replace(value=value, partials=partials)


@dataclass(frozen=True)
class MixedItems(Conditional):
    """``LoadedGaussian(y)`` where ``continuous`` holds, elsewhere ``LoadedProbit``."""

    y: Array
    continuous: Mask

    def _kinds(self, rows: Indices) -> list[tuple[Conditional, Mask]]:
        chosen = self.continuous[rows]
        kinds = [(LoadedGaussian(self.y), chosen), (LoadedProbit(), ~chosen)]
        return [(density, at) for density, at in kinds if at.any()]

    def admits(self, rows: Indices, arguments: Array) -> Mask:
        admitted = np.empty(len(rows), dtype=bool)
        for density, at in self._kinds(rows):
            admitted[at] = density.admits(rows[at], arguments[:, at])
        return admitted

    def at(self, rows: Indices, arguments: Array, z: Array) -> Nodes:
        parts = [
            (density.at(rows[at], arguments[:, at], z[at]), at)
            for density, at in self._kinds(rows)
        ]
        if len(parts) == 1:
            return parts[0][0]
        value, slope, curvature = np.empty((3, *z.shape))
        for nodes, at in parts:
            value[at], slope[at], curvature[at] = nodes[:3]

        def partials(weights: Array) -> tuple[Array, Array]:
            gradient, hessian = np.empty((3, *z.shape)), np.empty((3, 3, len(z)))
            for nodes, at in parts:
                gradient[:, at], hessian[..., at] = nodes.partials(weights[at])
            return gradient, hessian

        return Nodes(value, slope, curvature, partials)


@dataclass(frozen=True)
class _ShiftedPredictor(Conditional):
    response: Response
    y: Array
    trials: Array
    constant: Array

    def admits(self, rows: Indices, arguments: Array) -> Mask:
        return np.isfinite(arguments[0] + arguments[1])

    def at(self, rows: Indices, arguments: Array, z: Array) -> Nodes:
        eta, scale = arguments[..., None]
        value, first, second = self.response.log_density(
            self.y[rows, None], self.trials[rows, None], eta + scale * z, 2
        )
        value = value + self.constant[rows, None]

        def partials(weights: Array) -> tuple[Array, Array]:
            weighted = weights * second
            cross = _mean(weighted, z)
            hessian = [[weighted.sum(1), cross], [cross, _mean(weighted * z, z)]]
            return np.array([first, first * z]), np.array(hessian)

        return Nodes(value, scale * first, scale**2 * second, partials)


class RandomIntercept(ByVariance):
    """A GLM with the predictor eta + sqrt(sigma2) z; arguments (eta, sigma2).

    ``response`` is one of ``glm.RESPONSES``; ``trials`` is 1 for a Poisson count.
    """

    def __init__(self, response: Response, y: Array, trials: Array | float = 1) -> None:
        y, n = np.array(np.broadcast_arrays(y, trials), dtype=float)
        self.loaded = _ShiftedPredictor(response, y, n, response.constant(y, n))


def _mean(weights: Array, values: Array) -> Array:
    return np.einsum("mn,...mn->...m", weights, values)


def _standard_normal(t: Array) -> Jet:
    return Jet(-0.5 * t[0] ** 2 - LOG_ROOT, -t, np.full((1, *t.shape), -1.0))


def _residual(function: Callable[[Array], Jet], arguments: Array, z: Array) -> Nodes:
    """A function of t = (a - loading z) / sqrt(1 - loading^2), for each leading a."""
    a, loading = arguments[:-1], arguments[-1]
    rest = (1 - loading) * (1 + loading)
    scale = np.sqrt(rest)
    rate = (loading / scale)[:, None]
    value, first, second = function((a / scale)[..., None] - rate * z)

    def partials(weights: Array) -> tuple[Array, Array]:
        finite = np.where(np.isinf(a), 0.0, a)
        # The derivative of t in the loading.
        moved = ((finite * loading)[..., None] - z) / (rest * scale)[:, None]
        along = np.einsum("imn,imn->mn", first, moved)
        gradient = np.concatenate([first / scale[:, None], along[None]])
        pull = _mean(weights, first) / (rest * scale)
        mixed = np.einsum("ijmn,jmn->imn", second, moved)
        hessian = np.empty((len(arguments), len(arguments), len(z)))
        hessian[:-1, :-1] = _mean(weights, second) / rest
        hessian[-1, :-1] = _mean(weights, mixed) / scale + pull * loading
        hessian[:-1, -1] = hessian[-1, :-1]
        own = np.einsum("imn,imn->mn", mixed, moved)
        own += along * (3 * loading / rest)[:, None]
        hessian[-1, -1] = _mean(weights, own) + (pull * finite).sum(0)
        return gradient, hessian

    return Nodes(value, -rate * first.sum(0), rate**2 * second.sum((0, 1)), partials)
