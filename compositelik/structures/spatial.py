"""Spatial correlation structures: the objects that ``cov_struct`` takes."""

import numbers
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from compositelik._types import Array
from compositelik.densities.jet import Jet
from compositelik.structures import kernels
from compositelik.structures.domains import REAL, Closed, ClosedScale, Domain

ANISOTROPY = ["aniso.cos", "aniso.sin"]


@dataclass(frozen=True, kw_only=True)
class SpatialStructure:
    """The correlation (1 - nugget) K(distance / range) of two different rows."""

    nugget: float | None = None
    smoothness: float | None = None
    anisotropy: bool = False
    label: ClassVar[str]
    smoothest: ClassVar[float]
    # The smoothness at which K is exp(-distance / range).
    exponential: ClassVar[float]

    def __post_init__(self) -> None:
        nugget, smoothness = self.nugget, self.smoothness
        if nugget is not None and not (_is_number(nugget) and 0 <= nugget < 1):
            raise ValueError(
                f"nugget={nugget!r} must be None, to estimate it, or a fixed share of "
                "the variance from 0 up to 1."
            )
        if smoothness is not None and not (
            _is_number(smoothness) and 0 < smoothness <= self.smoothest
        ):
            raise ValueError(
                f"smoothness={smoothness!r} must be None, to estimate it, or a fixed "
                f"value above 0 and at most {self.smoothest:g}."
            )

    @property
    def names(self) -> list[str]:
        """The parameters that are estimated."""
        free = [name for name in ("nugget", "smoothness") if vars(self)[name] is None]
        return ["range", *free, *ANISOTROPY * self.anisotropy]

    def values(self, params: Any) -> dict[str, Any]:
        """All parameters by name, estimated or fixed."""
        fixed = {"nugget": self.nugget, "smoothness": self.smoothness}
        named = dict(zip(self.names, params, strict=True))
        return fixed | dict.fromkeys(ANISOTROPY, 0.0) | named

    def embed(self, other: "SpatialStructure", params: Array) -> Array:
        """The parameters here that come nearest to another structure's."""
        values = other.values(params)
        values["smoothness"] += self.exponential - other.exponential
        return np.array([values[name] for name in self.names])

    def describe(self) -> str:
        """The name, and what is held fixed."""
        held = {"nugget": self.nugget, "smoothness": self.smoothness}
        if self.smoothest == self.exponential:
            del held["smoothness"]
        return ", ".join(
            [self.label, *(f"{k} {v:g}" for k, v in held.items() if v is not None)]
        )

    def curve(self, params: Array, distance: Array) -> Array:
        """K at these distances, with no nugget and no anisotropy."""
        at = self.values(params)
        return self.kernel(distance / at["range"], at["smoothness"], 0)[0]

    def domains(self, spacing: float, extent: float) -> list[Domain]:
        """For sites this far apart, ranges beyond these bounds all look alike."""
        bounds = {
            "range": ClosedScale(spacing / 100, 1000 * extent),
            "nugget": Closed(0.0, 1.0),
            "smoothness": ClosedScale(0.05, self.smoothest),
        }
        return [bounds.get(name, REAL) for name in self.names]

    def kernel(self, scaled: Array, smoothness: float, order: int) -> list[Any]:
        return kernels.powered_exponential(
            scaled, smoothness, order, self.smoothness is None
        )

    def correlation(self, params: Array, separation: Array, order: int) -> Jet:
        """At distances or, with anisotropy, at offsets with x and y on the first axis.

        Derivatives are in the estimated parameters, on leading axes.
        """
        at, names = self.values(params), self.names
        reach, share = at["range"], 1 - at["nugget"]
        # Derivatives of t, the log of the scaled distance, by parameter.
        slopes: dict[int, Any] = {0: -1 / reach}
        bends: dict[tuple[int, int], Any] = {(0, 0): reach**-2}
        distance = separation
        if self.anisotropy:
            distance = _stretch(params, separation, order, slopes, bends)
        terms = self.kernel(distance / reach, at["smoothness"], order)
        if not order:
            return Jet(share * terms[0])
        gradient = np.empty((len(names), *distance.shape))
        for i, slope in slopes.items():
            np.multiply(terms[1], slope, out=gradient[i])
        if self.smoothness is None:
            gradient[s := names.index("smoothness")] = terms[2]
        hessian: Any = None
        if order > 1:
            hessian = np.zeros((len(names), *gradient.shape))
            for (i, j), bend in bends.items():
                hessian[i, j] = hessian[j, i] = terms[1] * (share * bend)
            for i, slope in slopes.items():
                for j, other in slopes.items():
                    hessian[i, j] += terms[3] * (share * slope * other)
                if self.smoothness is None:
                    hessian[i, s] = hessian[s, i] = terms[4] * (share * slope)
            if self.smoothness is None:
                hessian[s, s] = share * terms[5]
        if self.nugget is None:
            gradient[1] = 0
            if order > 1:
                hessian[1] = hessian[:, 1] = -gradient
        gradient *= share
        if self.nugget is None:
            gradient[1] = -terms[0]
        return Jet(share * terms[0], gradient, hessian)

    def candidates(self, spacing: float, extent: float) -> list[Array]:
        """Starting points that span the scales of the sites."""
        steps = max(int(np.log(2 * extent / spacing) / 0.5), 2)
        start = {"smoothness": self.exponential} | dict.fromkeys(ANISOTROPY, 0.0)
        return [
            np.array([(start | point)[name] for name in self.names])
            for reach in np.geomspace(spacing / 2, extent, steps)
            for share in (
                (0.01, 0.1, 0.25, 0.5, 0.8) if self.nugget is None else (0.0,)
            )
            for point in [{"range": reach, "nugget": share}]
        ]


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def _stretch(
    params: Array, offsets: Array, order: int, slopes: dict, bends: dict
) -> Array:
    """Distances in an ellipse of unit area; their log's derivatives join the dicts."""
    (dx, dy), shape, last = offsets, params[-2:], len(params) - 2
    root, plain = np.sqrt(1 + shape @ shape), dx**2 + dy**2
    waves = [dy**2 - dx**2, -2 * dx * dy]
    square = root * plain + shape[0] * waves[0] + shape[1] * waves[1]
    half = 0.5 / np.where(square > 0, square, np.inf)
    for a in range(2 * bool(order)):
        slopes[last + a] = (shape[a] / root * plain + waves[a]) * half
        for b in range((a + 1) * (order > 1)):
            bend = ((a == b) - shape[a] * shape[b] / root**2) / root * plain * half
            bends[last + a, last + b] = bend - 2 * slopes[last + a] * slopes[last + b]
    return np.sqrt(square)


def ellipse(cos: float, sin: float) -> tuple[float, float]:
    """The longest range over the shortest, and its direction in degrees from x."""
    size = np.hypot(cos, sin)
    return size + np.hypot(1, size), np.degrees(np.arctan2(sin, cos)) / 2 % 180


@dataclass(frozen=True, kw_only=True)
class PoweredExponential(SpatialStructure):
    """The correlation (1 - nugget) exp(-(distance / range) ** smoothness).

    Parameters
    ----------
    nugget : float, optional
        A fixed share of the variance that no two rows share. None estimates it.
    smoothness : float, optional
        A fixed power above 0 and at most 2. None estimates it.
    anisotropy : bool
        Let the range depend on the direction, along an ellipse. ``range`` is then
        the geometric mean of its axes. ``aniso.cos`` and ``aniso.sin`` are
        sinh(log r) times the cosine and the sine of twice the long axis' angle, for
        an axis ratio r. Both are zero under isotropy, so that it can be tested.

    Examples
    --------
    >>> import compositelik as cl
    >>> cl.PoweredExponential(nugget=0).names
    ['range', 'smoothness']
    """

    label = "powered exponential"
    smoothest = 2.0
    exponential = 1.0


@dataclass(frozen=True, kw_only=True)
class Exponential(SpatialStructure):
    """The correlation (1 - nugget) exp(-distance / range).

    Parameters
    ----------
    nugget, anisotropy
        As for ``PoweredExponential``.

    Examples
    --------
    >>> import compositelik as cl
    >>> cl.Exponential(anisotropy=True).names
    ['range', 'nugget', 'aniso.cos', 'aniso.sin']
    """

    smoothness: float | None = 1.0
    label = "exponential"
    smoothest = exponential = 1.0

    def __post_init__(self) -> None:
        if self.smoothness != 1:
            raise ValueError(
                "Exponential has no smoothness; use Matern or PoweredExponential."
            )
        super().__post_init__()


@dataclass(frozen=True, kw_only=True)
class Matern(SpatialStructure):
    r"""The Matérn correlation, times (1 - nugget).

    It is :math:`2^{1-\nu} u^\nu K_\nu(u) / \Gamma(\nu)`, where u is distance over
    ``range``, with no factor :math:`\sqrt{2\nu}`.

    Parameters
    ----------
    smoothness : float, optional
        A fixed :math:`\nu` of at most 10; 0.5 is the exponential. None estimates it.
    nugget, anisotropy
        As for ``PoweredExponential``.

    Examples
    --------
    >>> import compositelik as cl
    >>> cl.Matern(smoothness=1.5).names
    ['range', 'nugget']
    """

    label = "Matérn"
    smoothest = 10.0
    exponential = 0.5

    def kernel(self, scaled: Array, smoothness: float, order: int) -> list[Any]:
        return kernels.matern(scaled, smoothness, order, self.smoothness is None)


SPATIAL: dict[str, type[SpatialStructure]] = {
    "exponential": Exponential,
    "matern": Matern,
    "powered_exponential": PoweredExponential,
}
