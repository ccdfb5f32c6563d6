"""The mean, variance and skewness of the signed root, to second order."""

from typing import NamedTuple

import numpy as np

from compositelik._types import Array
from compositelik.likelihoods.gaussian import Cumulants
from compositelik.likelihoods.leverage import whitener
from compositelik.likelihoods.objective import RatioForms


class Moments(NamedTuple):
    """E r = mean, var r = scale * (1 + v), and the skewness."""

    mean: float
    scale: float
    v: float
    skewness: float

    @property
    def variance(self) -> float:
        return self.scale * (1 + self.v)

    def standardize(self, r: float) -> float:
        return (r - self.mean) / np.sqrt(self.variance) if self.variance > 0 else np.nan

    def normalize(self, r: float) -> float:
        """The standardised root, after a monotone correction for skewness."""
        z, skew = self.standardize(r), self.skewness
        return z - skew * (z * z - 1) / 6 + skew * skew * z**3 / 108


def _transform(tensor: Array, frame: Array) -> Array:
    for _ in range(tensor.ndim):
        tensor = np.tensordot(tensor, frame, (0, 0))
    return tensor


def _expected_gain(cumulants: Cumulants, keep: slice) -> float:
    """E 2(l(maximum) - l(truth)) to order 1 / n, in coordinates where H = I.

    With score U and the likelihood's terms beyond the quadratic called P, the
    maximum is U'U / 2 + P(U) + |grad P(U)|^2 / 2.
    """
    _, nu3, nu4, j, k21, k22, k31, k111, k211 = (
        each[(keep,) * each.ndim] for each in cumulants
    )
    polynomial = np.einsum("rsrs", k211) + (nu3 * k111).sum() / 3
    polynomial += np.einsum("rstr,st", k31, j) + np.einsum("rstu,rs,tu", nu4, j, j) / 4
    drift = np.einsum("rss", k21) + np.einsum("rst,st", nu3, j) / 2
    bent = nu3 @ j
    gradient = (
        drift @ drift + np.einsum("rsrt,st", k22, j) + np.einsum("rst,rts", k21, k21)
    )
    gradient += (
        2 * np.einsum("rst,rts", k21, bent) + np.einsum("rst,rts", bent, bent) / 2
    )
    return float(np.trace(j) + polynomial + gradient)


def tensor_moments(cumulants: Cumulants, row: Array, basis: Array | None) -> Moments:
    """For the parameter ``row @ x``, with the rest of ``basis`` profiled out."""
    whiten = whitener(-cumulants.nu2, basis)
    # Rotate so that the first coordinate is the parameter, and the null fixes it.
    rotation, triangle = np.linalg.qr((row @ whiten)[:, None], mode="complete")
    frame = whiten @ rotation * np.sign(triangle[0, 0])
    white = Cumulants(*(_transform(each, frame) for each in cumulants))
    j, nu3, k21 = white.k11, white.nu3[0], white.k21[0]
    c, b = j[0, 0], j[0, 1:]
    mean = k21[0, 0] / 2 + np.trace(k21[1:, 1:]) + c * nu3[0, 0] / 6
    mean += nu3[0, 1:] @ b / 2 + (nu3[1:, 1:] * j[1:, 1:]).sum() / 2
    third = white.k111[0, 0, 0] + 3 * c * k21[0, 0] + 6 * b @ k21[1:, 0]
    third += c * c * nu3[0, 0] + 3 * c * nu3[0, 1:] @ b + 3 * b @ nu3[1:, 1:] @ b
    square = _expected_gain(white, slice(None)) - _expected_gain(white, slice(1, None))
    return Moments(*map(float, (mean, c, (square - mean**2) / c - 1, third / c**1.5)))


def ratio_moments(forms: RatioForms, rho: float, scale: float) -> Moments:
    """For a correlation whose root depends on the data through Q+ / Q- alone.

    Unlike the general expansion, it allows for the fitted mean exactly.
    """

    def cumulant(first: Array, second: Array, third: Array | None = None) -> float:
        rest = 2 * second if third is None else 8 * second @ third
        return float(forms.repeats @ np.einsum("bij,bji->b", first, rest))

    means = [forms.repeats @ np.einsum("bii->b", q) for q in (forms.plus, forms.minus)]
    plus, minus = forms.plus / means[0], forms.minus / means[1]
    d, m = (plus - minus) / 2, (plus + minus) / 2
    dd, dm = cumulant(d, d), cumulant(d, m)
    offset = np.log(means[0] / means[1]) / 2 - np.arctanh(rho)
    variance = (
        dd - 2 * cumulant(d, d, m) + 3 * dd * cumulant(m, m) + 5 * dm**2 + 1.5 * dd**2
    )
    return Moments(
        float(np.sqrt(forms.pairs) * (offset - dm)),
        scale,
        forms.pairs * variance / scale - 1,
        (cumulant(d, d, d) - 6 * dd * dm) / dd**1.5,
    )
