"""Count and binomial responses given their linear predictor."""

from abc import ABC, abstractmethod

import numpy as np
from scipy.special import erfcx, expit, gammaln, ndtr, ndtri

from compositelik._types import Array
from compositelik.densities.jet import Jet
from compositelik.densities.tails import LOG_ROOT

__all__ = ["RESPONSES", "Response"]

# exp(eta) continues as a straight line from here, so its fourth power is finite.
_CAP = 150.0
# Far below zero, phi(x) / Phi(x) is -x + sum(_MILLS / x ** (_POWERS + 1)).
_MILLS = np.array([-1.0, 2, -10, 74, -706, 8162, -110410])
_POWERS = 2 * np.arange(_MILLS.size)


class Response(ABC):
    """The law of a count ``y`` given ``trials`` and the linear predictor ``eta``.

    Arguments broadcast. ``trials`` is 1 for a Poisson count. In every family,
    ``trials == 0`` with ``y == 0`` has density 1. Every density is log-concave
    in ``eta``.

    Examples
    --------
    >>> [float(d) for d in RESPONSES["poisson"].log_density(3.0, 1.0, 0.0, 2)]
    [-1.0, 2.0, -1.0]
    """

    @abstractmethod
    def log_density(
        self, y: Array, trials: Array, eta: Array, order: int = 0
    ) -> list[Array]:
        """The kernel, then its derivatives in ``eta`` up to ``order`` (at most 4)."""

    @abstractmethod
    def constant(self, y: Array, trials: Array) -> Array:
        """The log-density less its kernel."""

    @abstractmethod
    def draw(self, trials: Array, eta: Array, rng: np.random.Generator) -> Array:
        """Random responses, as floats."""

    @abstractmethod
    def marginal_mean(self, eta: Array, sigma2: float) -> Jet:
        """Mean per trial over a N(0, sigma2) effect; gradient in (eta, sigma2)."""

    @abstractmethod
    def peak(self, y: Array, trials: Array) -> Array:
        """A finite ``eta`` near which the density peaks, or levels off."""

    def steepness(self, y: Array, trials: Array) -> Array:
        """How abruptly the density can fall, relative to exp(-exp(eta))."""
        return 1 - 0.35 / np.maximum(trials, 1.0)


class _Poisson(Response):
    def log_density(
        self, y: Array, trials: Array, eta: Array, order: int = 0
    ) -> list[Array]:
        rate, slope = _exp(eta)
        out = [y * eta - trials * rate]
        if order:
            slope = -trials * slope
            out.append(y + slope)
            out += [np.broadcast_to(slope, np.shape(out[0]))] * (order - 1)
        return out

    def constant(self, y: Array, trials: Array) -> Array:
        return -gammaln(y + 1.0)

    def draw(self, trials: Array, eta: Array, rng: np.random.Generator) -> Array:
        # The generator refuses means near the largest integer.
        return np.asarray(rng.poisson(trials * np.exp(np.minimum(eta, 43.0))), float)

    def marginal_mean(self, eta: Array, sigma2: float) -> Jet:
        mean = np.exp(np.minimum(eta + sigma2 / 2, 700.0))
        return Jet(mean, np.array([mean, mean / 2]))

    def peak(self, y: Array, trials: Array) -> Array:
        return np.log(np.maximum(y, 0.5))

    def steepness(self, y: Array, trials: Array) -> Array:
        return np.ones_like(y)


class _Binomial(Response):
    @abstractmethod
    def probability(self, eta: Array) -> Array:
        """The inverse of the link."""

    def constant(self, y: Array, trials: Array) -> Array:
        return gammaln(trials + 1.0) - gammaln(y + 1.0) - gammaln(trials - y + 1.0)

    def draw(self, trials: Array, eta: Array, rng: np.random.Generator) -> Array:
        counts = np.asarray(trials).astype(np.int64)
        return np.asarray(rng.binomial(counts, self.probability(eta)), float)

    def marginal_mean(self, eta: Array, sigma2: float) -> Jet:
        sigma = np.sqrt(sigma2)
        step = 0.3 / max(sigma, 0.5)
        half = np.ceil((8 + min(sigma, 8)) / step)
        total = np.zeros((3, *np.shape(eta)))
        one = np.ones(())
        for z in step * np.arange(-half, half + 1):
            log_p, a, b = self.log_density(one, one, eta + sigma * z, 2)
            mass = step * np.exp(log_p - z * z / 2 - LOG_ROOT)
            total += [mass, mass * a, mass * (a * a + b) / 2]
        return Jet(np.minimum(total[0], 1.0), total[1:])

    def peak(self, y: Array, trials: Array) -> Array:
        return self.link((y + 0.5) / (trials + 1.0))

    @abstractmethod
    def link(self, p: Array) -> Array:
        """The linear predictor that gives probability ``p``."""


class _Logit(_Binomial):
    def probability(self, eta: Array) -> Array:
        return expit(eta)

    def link(self, p: Array) -> Array:
        return np.log(p / (1 - p))

    def log_density(
        self, y: Array, trials: Array, eta: Array, order: int = 0
    ) -> list[Array]:
        odds = np.exp(-np.minimum(np.abs(eta), 700.0))
        slope = y - trials * (eta > 0)
        out = [slope * eta - trials * np.log1p(odds)]
        if order:
            rarer = odds / (1 + odds)
            sign = 2.0 * (eta > 0) - 1
            out.append(slope + trials * (sign * rarer))
        if order > 1:
            variance = rarer * (1 - rarer)
            out.append(np.broadcast_to(-trials * variance, np.shape(out[0])))
        if order > 2:
            out += [out[2] * (sign * (2 * rarer - 1)), out[2] * (1 - 6 * variance)]
        return out[: order + 1]


class _Probit(_Binomial):
    def probability(self, eta: Array) -> Array:
        return ndtr(eta)

    def link(self, p: Array) -> Array:
        return ndtri(p)

    def steepness(self, y: Array, trials: Array) -> Array:
        return np.maximum(0.9 * np.abs(self.peak(y, trials)), 0.65)

    def log_density(
        self, y: Array, trials: Array, eta: Array, order: int = 0
    ) -> list[Array]:
        # One special function serves both outcomes: the rarer has limit x <= 0.
        x = -np.minimum(np.abs(eta), 1e50)
        sign = 1 - 2.0 * (eta > 0)
        rare = np.where(eta > 0, trials - y, y)
        common = trials - rare
        scaled, exponent = erfcx(x / -np.sqrt(2)) / 2, -0.5 * x * x
        bell = np.exp(np.maximum(exponent, -600.0))
        tail = scaled * bell
        out = [rare * (np.log(scaled) + exponent) + common * np.log1p(-tail)]
        if order:
            low = _log_ndtr_slopes(x, np.exp(-LOG_ROOT) / scaled, order)
            high = _log_ndtr_slopes(
                np.minimum(-x, 35.0), np.exp(-LOG_ROOT) * bell / (1 - tail), order
            )
            for k in range(order):
                a, b = rare * low[k], common * high[k]
                out.append(a + b if k % 2 else sign * (a - b))
        return out

    def marginal_mean(self, eta: Array, sigma2: float) -> Jet:
        scale = np.sqrt(1 + sigma2)
        x = np.clip(eta / scale, -40.0, 40.0)
        slope = np.exp(-x * x / 2 - LOG_ROOT) / scale
        return Jet(ndtr(x), np.array([slope, -slope * x / (2 * scale)]))


class _CLogLog(_Binomial):
    def probability(self, eta: Array) -> Array:
        return -np.expm1(-np.exp(np.minimum(eta, _CAP)))

    def link(self, p: Array) -> Array:
        return np.log(-np.log1p(-p))

    def steepness(self, y: Array, trials: Array) -> Array:
        return np.maximum(0.8 * np.exp(self.peak(y, trials)), 1.0)

    def log_density(
        self, y: Array, trials: Array, eta: Array, order: int = 0
    ) -> list[Array]:
        rate, slope = _exp(eta)
        t = np.clip(rate, np.exp(-_CAP), 700.0)
        p = -np.expm1(-t)
        out = [y * (np.log(p) + np.minimum(eta + _CAP, 0.0)) - (trials - y) * rate]
        if order:
            a = t * np.exp(-t) / p
            success = [a]
            if order > 1:
                b = 1 - t - a
                success.append(np.minimum(a * b, 0.0))
            if order > 2:
                c = -t - success[1]
                success.append(success[1] * b + a * c)
                success.append(success[2] * (b - a) + 2 * success[1] * c - a * t)
            failure = (trials - y) * slope
            out += [y * d - failure for d in success[:order]]
        return out


def _exp(eta: Array) -> tuple[Array, Array]:
    """exp(eta) and its slope, kept finite."""
    slope = np.exp(np.clip(eta, -700.0, _CAP))
    if np.max(eta, initial=0.0) <= _CAP:
        return slope, slope
    return slope * (1 + np.clip(eta - _CAP, 0.0, 1e100)), slope


def _log_ndtr_slopes(x: Array, ratio: Array, order: int) -> list[Array]:
    """Derivatives 1 to ``order`` of log Phi(x), given the first."""
    out = [ratio]
    if order > 1:
        out.append(-ratio * (x + ratio))
    if order > 2:
        out.append(-out[1] * (x + 2 * ratio) - ratio)
        out.append(-out[2] * (x + 2 * ratio) - 2 * out[1] * (1 + out[1]))
    far = np.asarray(x < -15)
    if order > 1 and far.any():
        # The recurrence cancels here, so differentiate the expansion instead.
        r = 1 / np.asarray(x)[far]
        series = _MILLS
        for k in range(1, order):
            series = -(_POWERS + k) * series
            out[k] = np.asarray(out[k])
            out[k][far] = r ** (k + 1) * np.polyval(series[::-1], r * r) - (k == 1)
    return out


RESPONSES: dict[str, Response] = {
    "poisson": _Poisson(),
    "logit": _Logit(),
    "probit": _Probit(),
    "cloglog": _CLogLog(),
}
