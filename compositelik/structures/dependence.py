"""How the observations of a data set are correlated, on a standard normal scale."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from compositelik._linalg import recur
from compositelik._types import Array, Indices
from compositelik.densities.jet import Jet
from compositelik.errors import UnavailableError
from compositelik.structures.domains import Domain


class Dependence(ABC):
    """A correlation for any two observations of one unit.

    A pair's ``separation`` holds all that its correlation depends on. Observations
    are sorted by unit.
    """

    names: list[str]
    domains: list[Domain]
    # Whether each unit shares one normal effect, so that a 1-D integral gives its law.
    one_effect = False

    @abstractmethod
    def separation(self, first: Indices, second: Indices) -> Any:
        """One for each pair, on the last axis."""

    @abstractmethod
    def correlation(self, params: Array, separation: Any, order: int) -> Jet:
        """Derivatives are in the parameters; a Hessian of None is zero."""

    @abstractmethod
    def candidates(self, separation: Any, rough: Array, weight: Array) -> list[Array]:
        """Starting points, given rough estimates of those correlations."""

    @abstractmethod
    def draw(self, params: Array, count: int, rng: np.random.Generator) -> Array:
        """Observations by ``count``; raises if there is no joint distribution."""

    def check_law(self, params: Array) -> None:  # noqa: B027
        """Raise if the correlations are those of no joint distribution."""

    def is_admissible(self, params: Array) -> bool:
        return True

    def idle(self, params: Array) -> list[int]:
        """Parameters that have no effect while others stay where they are."""
        return []

    def dimension(self, sizes: Indices) -> int:
        """The most latent variables that one unit has."""
        return int(sizes.max())

    def alerts(self, params: Array) -> list[str]:
        """What an estimate should be warned of."""
        return []

    def remarks(self, params: Array) -> list[str]:
        return []


def _without_law(dependence: Dependence, params: Array) -> list[str]:
    try:
        dependence.check_law(params)
    except UnavailableError as error:
        return [f"{error} The estimates and their empirical errors still hold."]
    return []


class Tabulated(Dependence):
    """Correlations that are linear in the parameters, by class of pair.

    A separation is a row of ``table``, whose last column is a constant.
    """

    table: Array

    def correlation(self, params: Array, separation: Any, order: int) -> Jet:
        rows = self.table[separation]
        return Jet(rows @ np.append(params, 1), rows[:, :-1].T)

    def nearest(self, separation: Any, target: Array, weight: Array) -> Array:
        rows, root = self.table[separation], np.sqrt(weight)
        left = (target - rows[:, -1]) * root
        return np.linalg.lstsq(rows[:, :-1] * root[:, None], left)[0]

    def candidates(self, separation: Any, rough: Array, weight: Array) -> list[Array]:
        return [self.nearest(separation, np.clip(rough, -0.9, 0.9), weight)]


class Exchangeable(Tabulated):
    """One correlation for all pairs of a unit."""

    one_effect = True

    def __init__(self, sizes: Indices, domain: Domain) -> None:
        self.sizes, self.table = sizes, np.eye(1, 2)
        self.names, self.domains = ["rho"], [domain]

    def separation(self, first: Indices, second: Indices) -> Indices:
        return np.zeros(len(first), dtype=np.intp)

    def check_law(self, params: Array) -> None:
        if 1 + (self.sizes.max() - 1) * params[0] < 0:
            raise UnavailableError(
                f"No joint distribution exists at rho = {params[0]:.4g}: a group of "
                f"{self.sizes.max()} needs rho above {-1 / (self.sizes.max() - 1):.4g}."
            )

    def remarks(self, params: Array) -> list[str]:
        return _without_law(self, params)

    def draw(self, params: Array, count: int, rng: np.random.Generator) -> Array:
        self.check_law(params)
        sizes, noise = self.sizes, rng.normal(size=(self.sizes.sum(), count))
        means = np.add.reduceat(noise, np.cumsum(sizes) - sizes) / sizes[:, None]
        own, whole = np.sqrt(1 - params[0]), np.sqrt(1 + (sizes - 1) * params[0])
        return own * noise + np.repeat(means * (whole - own)[:, None], sizes, axis=0)


class Effects(Tabulated):
    """A sum of one effect for the level of each grouping: crossed or nested.

    The parameters are the shares of the variance of all groupings but the last.
    """

    def __init__(self, levels: Indices, names: list[str], domain: Domain) -> None:
        self.levels, self.groupings, self.one_effect = levels, names, len(levels) == 1
        self.names = [f"share({name})" for name in names[:-1]]
        self.domains = [domain] * len(self.names)
        same = np.arange(2 ** len(levels))[:, None] >> np.arange(len(levels)) & 1
        self.table = np.column_stack([same[:, :-1] - same[:, -1:], same[:, -1]]) * 1.0

    def separation(self, first: Indices, second: Indices) -> Indices:
        same = self.levels[:, first] == self.levels[:, second]
        return 2 ** np.arange(len(same)) @ same

    def candidates(self, separation: Any, rough: Array, weight: Array) -> list[Array]:
        ways, size = len(self.levels), max(rough.max(), 1e-3)
        same = (separation[:, None] >> np.arange(ways) & 1) * np.sqrt(weight)[:, None]
        parts = np.linalg.lstsq(same, rough * np.sqrt(weight))[0].clip(0.05 * size)
        return [parts[:-1] / parts.sum()]

    def dimension(self, sizes: Indices) -> int:
        units = np.split(self.levels, np.cumsum(sizes)[:-1], axis=1)
        return sum(len(np.unique(level)) for level in units[sizes.argmax()])

    def is_admissible(self, params: Array) -> bool:
        return bool(params.sum() <= 1 + 1e-12)

    def draw(self, params: Array, count: int, rng: np.random.Generator) -> Array:
        shares = np.append(params, max(1 - params.sum(), 0))
        total: Any = 0.0
        for share, level in zip(shares, self.levels, strict=True):
            effects = rng.normal(size=(level.max() + 1, count))
            total += np.sqrt(share) * effects[level]
        return total


class Occasions(Tabulated):
    """A matrix over a few occasions; ``entry`` gives each cell's parameter, or -1."""

    def __init__(
        self,
        unit: Indices,
        occasion: Indices,
        entry: Indices,
        names: list[str],
        domain: Domain,
    ) -> None:
        self.unit, self.occasion, self.entry = unit, occasion, entry
        self.names, self.domains = names, [domain] * len(names)
        self.table = np.eye(len(names), len(names) + 1)

    def separation(self, first: Indices, second: Indices) -> Indices:
        return self.entry[self.occasion[first], self.occasion[second]]

    def nearest(self, separation: Any, target: Array, weight: Array) -> Array:
        total = np.bincount(separation, weight, len(self.names)).clip(1e-300)
        return np.bincount(separation, weight * target, len(self.names)) / total

    def matrix(self, params: Array) -> Array:
        matrix = np.append(params, np.nan)[self.entry]
        np.fill_diagonal(matrix, 1.0)
        return matrix

    def check_law(self, params: Array) -> None:
        matrix = self.matrix(params)
        if np.isnan(matrix).any():
            raise UnavailableError(
                "The pairs leave some correlations open, so they define no joint "
                "distribution."
            )
        if (least := np.linalg.eigvalsh(matrix)[0]) < 0:
            raise UnavailableError(
                "The latent correlation matrix is not positive definite (its least "
                f"eigenvalue is {least:.3g}), so no joint distribution has it."
            )

    def alerts(self, params: Array) -> list[str]:
        return [] if np.isnan(self.matrix(params)).any() else _without_law(self, params)

    def draw(self, params: Array, count: int, rng: np.random.Generator) -> Array:
        self.check_law(params)
        values, vectors = np.linalg.eigh(self.matrix(params))
        root = vectors * np.sqrt(values.clip(0)) @ vectors.T
        noise = rng.normal(size=(self.unit[-1] + 1, len(root), count))
        return (root @ noise)[self.unit, self.occasion]


class Serial(Dependence):
    """The correlation rho ** gap, for observations in time order."""

    def __init__(self, counts: Array, sizes: Indices, domain: Domain) -> None:
        self.counts, self.sizes = counts, sizes
        self.names, self.domains = ["rho"], [domain]

    def separation(self, first: Indices, second: Indices) -> Array:
        return np.abs(self.counts[second] - self.counts[first]) * 1.0

    def correlation(self, params: Array, separation: Any, order: int) -> Jet:
        return powers(params[0], separation)

    def candidates(self, separation: Any, rough: Array, weight: Array) -> list[Array]:
        grid = np.array([0.05, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9])
        gaps = separation.min(), separation @ weight / weight.sum()
        sizes = np.concatenate([grid ** (1 / gap) for gap in gaps]).clip(1e-100)
        both = np.append(sizes, -sizes)
        return list(both[both > self.domains[0].lower, None])

    def draw(self, params: Array, count: int, rng: np.random.Generator) -> Array:
        starts = np.cumsum(self.sizes) - self.sizes
        gaps = np.diff(self.counts, prepend=0) * 1.0
        gaps[starts] = 1
        factor = params[0] ** gaps
        factor[starts] = 0
        noise = rng.normal(size=(count, len(factor))) * np.sqrt(1 - factor**2)
        return recur(factor, noise).T


def powers(rho: float, gaps: Array) -> Jet:
    """rho ** gaps. Where a gap is fractional, rho must not be negative."""
    base = rho if abs(rho) > 1e-140 else 1e-140  # keeps the negative powers finite
    first, second = gaps * base ** (gaps - 1), gaps * (gaps - 1) * base ** (gaps - 2)
    return Jet(rho**gaps, first[None], second[None, None])
