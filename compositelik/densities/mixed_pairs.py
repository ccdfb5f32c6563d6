"""Log-densities of a pair in which one or both members are measured exactly.

As for a rectangle, derivatives are in five arguments: two for each member, then the
correlation. Those of a measured member are its mean and its variance.
"""

import numpy as np

from compositelik._types import Array
from compositelik.densities.jet import Jet
from compositelik.densities.rectangle import interval
from compositelik.densities.tails import LOG_ROOT


def _unstandardize(jet: Jet, at: int, z: Array, variance: Array) -> None:
    """Turn derivatives in z, at place ``at``, into those in a mean and a variance."""
    _, gradient, hessian = jet
    slope, in_z = np.array([-(variance**-0.5), -z / (2 * variance)]), gradient[at] + 0
    both = slice(at, at + 2)
    gradient[both] = slope * in_z
    gradient[at + 1] -= 0.5 / variance
    if hessian is not None:
        hessian[both] = slope[:, None] * hessian[at]
        hessian[:, both] = slope * hessian[:, at, None]
        hessian[[at, at + 1], [at + 1, at]] += in_z / (2 * variance**1.5)
        hessian[at + 1, at + 1] += (0.75 * in_z * z + 0.5) / variance**2


def polyserial(arguments: Array, y: Array, order: int) -> Jet:
    """A standard normal between two limits, and a correlated normal seen at ``y``."""
    limits, (mean, variance, rho) = arguments[:2], arguments[2:]
    z, scale = (y - mean) / np.sqrt(variance), np.sqrt((1 - rho) * (1 + rho))
    lower, upper = (limits - rho * z) / scale
    inner = interval(lower, upper, order)
    value = inner.value - (z * z + np.log(variance)) / 2 - LOG_ROOT
    if not order:
        return Jet(value)
    limits = np.where(np.isinf(limits), 0.0, limits)
    slopes = np.zeros((2, 5, len(z)))
    slopes[0, 0] = slopes[1, 1] = 1 / scale
    slopes[:, 2], slopes[:, 4] = -rho / scale, (rho * limits - z) / scale**3
    gradient, hessian = np.einsum("am,aim->im", inner.gradient, slopes), None
    if order == 2:
        half = np.einsum("abm,bjm->ajm", inner.hessian, slopes)
        hessian = np.einsum("aim,ajm->ijm", slopes, half)
        pull = inner.gradient / scale**3
        mixed = np.vstack([rho * pull, -pull.sum(0)])
        hessian[:3, 4] += mixed
        hessian[4, :3] += mixed
        hessian[4, 4] += (pull * limits).sum(0) + 3 * rho * gradient[4] / scale**2
        hessian[2, 2] -= 1
    gradient[2] -= z
    _unstandardize(jet := Jet(value, gradient, hessian), 2, z, variance)
    return jet


def normal_pair(arguments: Array, y: Array, order: int) -> Jet:
    """Two correlated normals, seen at the two rows of ``y``."""
    mean, variance, rho = arguments[0:4:2], arguments[1:4:2], arguments[4]
    z, rest = (y - mean) / np.sqrt(variance), (1 - rho) * (1 + rho)
    pull = (z - rho * z[::-1]) / rest
    value = -((pull * z).sum(0) + np.log(rest * variance.prod(0))) / 2 - 2 * LOG_ROOT
    if not order:
        return Jet(value)
    gradient, hessian = np.zeros((5, len(rho))), None
    gradient[0:4:2], gradient[4] = -pull, rho / rest + pull.prod(0)
    if order == 2:
        hessian = np.zeros((5, 5, len(rho)))
        hessian[0, 0] = hessian[2, 2] = -1 / rest
        hessian[0, 2] = hessian[2, 0] = rho / rest
        mixed = (pull[::-1] - rho * pull) / rest
        hessian[0:4:2, 4] = hessian[4, 0:4:2] = mixed
        hessian[4, 4] = (1 + rho * rho) / rest**2 - (mixed * pull[::-1]).sum(0)
    jet = Jet(value, gradient, hessian)
    for i in range(2):
        _unstandardize(jet, 2 * i, z[i], variance[i])
    return jet
