"""Max-stable processes: from parameters and separations to the law of a pair.

Each pair has one number, its link, through which the spatial parameters act.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, TypeAlias

import numpy as np
from scipy.special import ndtr, stdtr

from compositelik._types import Array
from compositelik.densities import maxstable
from compositelik.densities.chain import Partials, variable
from compositelik.densities.jet import Jet
from compositelik.densities.maxstable import DF, GAP, LEVEL, LINK, Factors
from compositelik.errors import UnavailableError, check_memory
from compositelik.structures.domains import POSITIVE, REAL, ClosedScale, Domain
from compositelik.structures.sites import Sites
from compositelik.structures.spatial import PoweredExponential, SpatialStructure

# Draws the logs of so many storms (rows) over all sites, each 1 at the given site.
Storms: TypeAlias = Callable[[int, int, np.random.Generator], Array]


@dataclass(frozen=True, kw_only=True)
class LogVariogram(PoweredExponential):
    """In place of a correlation, the log of (distance / range) ** smoothness."""

    def kernel(self, scaled: Array, smoothness: float, order: int) -> list[Any]:
        log = np.log(scaled)
        return [smoothness * log, smoothness, log, 0.0, 1.0, 0.0]


def _root(cov: Array) -> Array:
    """Rows whose outer products add up to a covariance, which may be singular."""
    values, vectors = np.linalg.eigh(cov)
    if values[0] < -1e-4 * values[-1]:
        raise UnavailableError(
            "No process has this dependence over so much of the sphere. Fix a lower "
            "smoothness in cov_struct."
        )
    used = values > 1e-14 * values[-1]
    return (vectors[:, used] * np.sqrt(values[used])).T


@dataclass(frozen=True)
class Process(ABC):
    """The parameters are those of ``structure``, then the process's own."""

    structure: SpatialStructure
    label: ClassVar[str]
    weakest: ClassVar[float] = 2.0  # the extremal coefficient stays below this

    @property
    def names(self) -> list[str]:
        return self.structure.names

    @property
    def directed(self) -> bool:
        """Whether a separation is an offset, with x and y on its first axis."""
        return self.structure.anisotropy

    def domains(self, spacing: float, extent: float) -> list[Domain]:
        return self.structure.domains(spacing, extent)

    def candidates(self, reach: float) -> list[Array]:
        """Starting points with this range."""
        structure = self.structure
        shared = dict.fromkeys(structure.names, 0.0) | {"range": reach, "nugget": 0.05}
        powers = (0.5, 0.9, 1.5) if structure.smoothness is None else (1.0,)
        points = [shared | {"smoothness": s * structure.exponential} for s in powers]
        return [np.array([each[name] for name in structure.names]) for each in points]

    def along(self, distance: Array, angle: float = 0.0) -> Array:
        """The separations at these distances, so many degrees from the x axis."""
        turn = np.radians(angle)
        direction = [np.cos(turn), np.sin(turn)]
        return np.outer(direction, distance) if self.directed else distance

    @abstractmethod
    def link(self, params: Array, separation: Array, order: int) -> Jet:
        """With derivatives in the spatial parameters."""

    @abstractmethod
    def factors(self, params: Array, gap: Partials, link: Partials) -> Factors: ...

    @abstractmethod
    def coefficient(self, params: Array, separation: Array) -> Array:
        """The extremal coefficient: 1 for equal maxima, 2 for independent ones."""

    @abstractmethod
    def storms(self, params: Array, sites: Sites) -> Storms:
        """The extremal functions of Dombry, Engelke and Oesting (2016)."""

    def log_density(
        self, params: Array, u: Array, v: Array, link: Array, free: bool, second: bool
    ) -> Partials:
        """Of pairs by years; with ``free`` margins, also derived in u and v - u."""
        gap = variable(v - u, GAP if free else None, second)
        factors = self.factors(params, gap, variable(link, LINK, second))
        level = variable(u, LEVEL if free else None, second)
        return maxstable.log_density(level, gap, factors)

    def exponent(self, params: Array, u: Array, sites: Sites) -> float:
        """Minus the log probability that two sites stay below these Gumbel values."""
        link = self.link(params, sites.separation([0], [1], self.directed), 0).value
        gap = variable(u[1:] - u[:1], None)
        forward, backward, _ = self.factors(params, gap, variable(link, None))
        return float(np.exp(np.append(forward.value, backward.value) - u).sum())

    def _links(self, params: Array, sites: Sites, convert: Any) -> Array:
        """A function of the link for all pairs of sites, with a zero diagonal."""
        n = len(sites)
        check_memory(8 * n * n, f"Simulating {n:,} sites", "Use fewer sites.")
        first, second = np.triu_indices(n, 1)
        link = self.link(params, sites.separation(first, second, self.directed), 0)
        matrix = np.zeros((n, n))
        matrix[first, second] = matrix[second, first] = convert(link.value)
        return matrix


class BrownResnick(Process):
    """The link is log a, where a^2 is twice the semivariogram."""

    label = "Brown-Resnick"

    def link(self, params: Array, separation: Array, order: int) -> Jet:
        variogram = LogVariogram(**vars(self.structure))
        value, *rest = variogram.correlation(params, separation, order)
        return Jet((value + np.log(2)) / 2, *(each / 2 for each in rest[:order]))

    def factors(self, params: Array, gap: Partials, link: Partials) -> Factors:
        return maxstable.husler_reiss(gap, link)

    def coefficient(self, params: Array, separation: Array) -> Array:
        return 2 * ndtr(np.exp(self.link(params, separation, 0).value) / 2)

    def storms(self, params: Array, sites: Sites) -> Storms:
        variogram = self._links(params, sites, lambda link: np.exp(2 * link) / 2)
        means = variogram.mean(0)
        root = _root(means + means[:, None] - means.mean() - variogram)

        def draw(site: int, count: int, rng: np.random.Generator) -> Array:
            field = rng.standard_normal((count, len(root))) @ root
            return field - field[:, [site]] - variogram[site]

        return draw


class Smith(BrownResnick):
    """Here a^2 = h' inverse(cov) h, at the offset h."""

    label = "Smith"

    @property
    def names(self) -> list[str]:
        return ["cov11", "cov12", "cov22"]

    @property
    def directed(self) -> bool:
        return True

    def domains(self, spacing: float, extent: float) -> list[Domain]:
        return [POSITIVE, REAL, POSITIVE]

    def candidates(self, reach: float) -> list[Array]:
        return [np.array([size, 0.0, size]) for size in reach**2 * np.array([0.1, 0.2])]

    def link(self, params: Array, separation: Array, order: int) -> Jet:
        (a, b, c), (dx, dy) = params, separation
        # a^2 is a form that is linear in the parameters, over their determinant.
        parts = np.array([dy * dy, -2 * dx * dy, dx * dx])
        form, det = params @ parts, a * c - b * b
        value = (np.log(form) - np.log(det)) / 2
        if not order:
            return Jet(value)
        top, bottom = parts / form, np.array([c, -2 * b, a]) / det
        fixed = np.outer(bottom, bottom) - np.fliplr(np.diag([1, -2, 1])) / det
        hessian = fixed[..., None] - top * top[:, None]
        return Jet(value, (top - bottom[:, None]) / 2, hessian / 2)


class Schlather(Process):
    """The link is one minus the correlation."""

    label = "Schlather"
    weakest = 1 + 0.5**0.5

    def df(self, params: Array) -> Partials:
        return variable(1.0, None)

    def link(self, params: Array, separation: Array, order: int) -> Jet:
        own = params[: len(self.structure.names)]
        value, *rest = self.structure.correlation(own, separation, order)
        return Jet(1 - value, *(-each for each in rest[:order]))

    def factors(self, params: Array, gap: Partials, link: Partials) -> Factors:
        return maxstable.extremal_t(gap, link, self.df(params))

    def log_density(
        self, params: Array, u: Array, v: Array, link: Array, free: bool, second: bool
    ) -> Partials:
        if free or self.df(params).first:
            return super().log_density(params, u, v, link, free, second)
        return maxstable.schlather_known_margins(u, v, link)

    def coefficient(self, params: Array, separation: Array) -> Array:
        link, df = self.link(params, separation, 0).value, self.df(params).value + 1
        return 2 * stdtr(df, np.sqrt(df * np.maximum(link, 0) / (2 - link)))

    def storms(self, params: Array, sites: Sites) -> Storms:
        correlation = 1 - self._links(params, sites, np.asarray)
        root, df = _root(correlation), self.df(params).value

        def draw(site: int, count: int, rng: np.random.Generator) -> Array:
            field = rng.standard_normal((count, len(root))) @ root
            field -= field[:, [site]] * correlation[site]
            field /= np.sqrt(rng.chisquare(df + 1, (count, 1)))
            with np.errstate(divide="ignore"):
                return df * np.log(np.maximum(field + correlation[site], 0))

        return draw


class ExtremalT(Schlather):
    label = "extremal-t"
    weakest = 2.0

    @property
    def names(self) -> list[str]:
        return [*self.structure.names, "df"]

    def df(self, params: Array) -> Partials:
        return variable(float(params[-1]), DF)

    def domains(self, spacing: float, extent: float) -> list[Domain]:
        return [*super().domains(spacing, extent), ClosedScale(0.2, 100.0)]

    def candidates(self, reach: float) -> list[Array]:
        points = super().candidates(reach)
        return [np.append(point, df) for point in points for df in (1.5, 3.0, 6.0)]


PROCESSES: dict[str, type[Process]] = {
    "smith": Smith,
    "schlather": Schlather,
    "brown_resnick": BrownResnick,
    "extremal_t": ExtremalT,
}
