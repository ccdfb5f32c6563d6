"""What inference needs of a max-stable fit: starts, deletions and simulation."""

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import ndtri_exp

from compositelik._types import Array, Indices
from compositelik.densities.gev import from_gumbel
from compositelik.errors import UnavailableError
from compositelik.likelihoods.extremal_pairs import Evaluation, ExtremalPairs, madogram
from compositelik.likelihoods.leverage import allow_for_curvature, whitener
from compositelik.likelihoods.objective import (
    Deletions,
    Derivatives,
    Objective,
    ScoreBlocks,
)
from compositelik.likelihoods.storms import draw_maxima
from compositelik.structures.domains import REAL, BoxCox, Closed, Domain
from compositelik.structures.extremal import ExtremalT, Schlather, Smith, Storms

# With n years, the influence on loc, scale, shape and the rest grows by these over n.
MARGIN_YEARS, DEPENDENCE_YEARS = (2.0, 4.0, 6.0), 6.0
SMOOTHNESS_YEARS = 10.0
FEW_SITES = 25
NO_DENSITY = (
    "These parameters give the data no density: a response lies beyond an end point "
    "of its GEV law, or two sites are perfectly dependent."
)


def _roundness(x: Array) -> float:
    """One minus the squared correlation within a storm of the Smith process."""
    return 1 - x[-2] / x[-3] * x[-2] / x[-1]


class ExtremesObjective(ExtremalPairs, Objective):
    """The pairwise likelihood of ``MaxStable``. Each year is a unit."""

    exact_moments = False
    smooth_at_zero = condenses_scores = True
    lone_cov_type = "simulation"
    repetitions = 100

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        sites = self.network.sites
        self.domains = [REAL] * self.n_coef
        self.domains += self.process.domains(sites.spacing, sites.extent)
        self.n_units, self.n_obs = self.values.shape[1], int(self.seen.sum())
        self.mass = float(self.degree.sum())
        self.batch = int(np.clip(100_000 // self.values.size, 1, 50))
        self._last: tuple[bytes, Evaluation | None] = b"", None
        self._sampler: tuple[bytes, Storms] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_sampler": None}

    def _like(self, values: Array) -> "ExtremesObjective":
        return type(self)(values, self.network, self.process, self.surfaces)

    def defines_law(self, x: Array) -> bool:
        if not self.in_domain(x) or (self.surfaces and not self.surfaces.allows(x)):
            return False
        return not isinstance(self.process, Smith) or _roundness(x) > 1e-10

    def is_admissible(self, x: Array) -> bool:
        """Whether ``x`` defines a law whose support holds these data."""
        if not (valid := self.defines_law(x)) or self.surfaces is None:
            return valid
        loc, scale, shape = self.surfaces.at(x)[..., None]
        return not (shape * (self.values - loc) <= -scale).any()

    def _at(self, x: Array) -> Evaluation | None:
        if (last := self._last)[0] != x.tobytes():
            found = self.evaluate(x) if self.is_admissible(x) else None
            last = self._last = x.tobytes(), found
        return last[1]

    def _point(self, x: Array) -> Evaluation:
        if (found := self._at(x)) is None:
            raise UnavailableError(NO_DENSITY)
        return found

    def derivatives(self, x: Array) -> Derivatives | None:
        if (found := self._at(x)) is None:
            return None
        return Derivatives(
            float(found.values.sum()), found.scores.sum(0), found.hessian
        )

    def contributions(self, x: Array) -> Array:
        return self._point(x).values

    def scores(self, x: Array) -> Iterable[Array]:
        return [self._point(x).scores]

    def sensitivity(self, x: Array) -> Array:
        """The observed H, with any direction of the wrong curvature turned over.

        The squared scores of pairs estimate H only if their law is right. Under the
        Smith process they can overstate it many times.
        """
        hessian = self._point(x).hessian
        size = np.sqrt(np.abs(hessian.diagonal()))
        size[size < 1e-150] = 1.0
        values, vectors = np.linalg.eigh(hessian / size / size[:, None])
        vectors *= size[:, None]
        return vectors * np.abs(values) @ vectors.T

    def expected_sensitivity(self, x: Array) -> Array:
        """H, averaged over some 2,000 years that are simulated with a fixed seed."""
        rng, count = np.random.default_rng(0), -(-2000 // self.n_units)
        samples = (self.simulated(x, rng) for _ in range(count))
        return -np.mean([each._point(x).hessian for each in samples], axis=0)

    def _by_madogram(self, coef: Array) -> list[Array]:
        """Points of a grid, from the best fit to the extremal coefficients down."""
        network, process, sites = self.network, self.process, self.network.sites
        uniform = np.exp(-np.exp(-self.gumbel(coef)))
        some = slice(None, None, 1 + len(network.first) // 2000)
        ends = network.first[some], network.second[some]
        spread, count = madogram(uniform, *ends)
        log = np.log(sites.separation(*ends))
        bins = np.unique(np.round(4 * (log - log.min())), return_inverse=True)[1]
        weight = np.bincount(bins, count) + 1e-9
        spread = np.bincount(bins, np.nan_to_num(spread) * count) / weight
        apart = process.along(np.exp(np.bincount(bins, log) / np.bincount(bins)))
        steps = int(np.log(60 * sites.extent / sites.spacing) / 0.6)
        ranges = np.geomspace(sites.spacing / 2, 30 * sites.extent, steps)
        points = [point for reach in ranges for point in process.candidates(reach)]
        fitted = np.array([process.coefficient(point, apart) for point in points])
        misfit = (0.5 - 1 / (1 + fitted) - spread) ** 2 @ weight
        return [np.append(coef, points[i]) for i in np.argsort(misfit, kind="stable")]

    @cached_property
    def _start(self) -> Array:
        coef = np.empty(0)
        if self.surfaces:
            coef = self.surfaces.start(self.values, self.seen, self.degree)
        points = self._by_madogram(coef)
        return next((x for x in points if not self.idle(x) and self._at(x)), points[0])

    def start(self) -> Array:
        return self._start.copy()

    def restarts(self, x: Array) -> list[Array]:
        """A few close pairs can give Smith storms a peak for each direction."""
        if not isinstance(self.process, Smith) or len(self.values) > FEW_SITES:
            return []
        size, turns = self._start[-1], np.radians([0, 120, 240])
        # Axes in the ratio 3 to 1, with the area of the round start.
        cos, sin = 4 * np.cos(turns), 4 * np.sin(turns)
        shapes = size / 3 * np.column_stack([5 + cos, sin, 5 - cos])
        points = [np.append(x[: self.n_coef], shape) for shape in shapes]
        return [point for point in points if self._at(point)]

    def idle(self, x: Array) -> list[int]:
        """Those that no longer matter, once the closest pair has no dependence left."""
        process, params = self.process, x[self.n_coef :]
        link = process.link(params, self.separation, 0).value
        closest = self.separation[..., [link.argmin()]]
        if process.coefficient(params, closest)[0] > 2 - 1e-4:
            return list(range(self.n_coef, len(x)))
        if isinstance(process, Schlather) and link.min() > 1 - 1e-4:
            return list(range(self.n_coef, self.n_coef + len(process.structure.names)))
        return []

    def alerts(self, x: Array) -> list[str]:
        found, k = [], self.n_coef
        if self.idle(x):
            found.append(
                "Even the closest sites are as independent as this process allows, so "
                "the data do not determine its spatial parameters."
            )
        elif isinstance(self.process, ExtremalT) and any(
            x[i] == self.domains[i].upper for i in (k, -1)
        ):
            found.append(
                "The range and df grow together without limit, towards the "
                "Brown-Resnick process. Use process='brown_resnick', or fix df."
                if x[-1] > 10
                else "The dependence barely changes over the distances of these pairs, "
                "so they do not determine the range. Take pairs further apart, or fix "
                "the smoothness in cov_struct."
            )
        elif isinstance(self.process, Smith) and _roundness(x) < 1e-3:
            found.append(
                "The storms shrink to a line, which suggests that few pairs of sites "
                "are dependent. Use process='brown_resnick'."
            )
        if self.surfaces and (lowest := self.surfaces.at(x)[2].min()) < -0.5:
            found.append(
                f"The shape falls to {lowest:.2f}. Below -0.5 the estimates are not "
                "normal, so intervals are unreliable. Check for capped or miscoded "
                "values, and negate minima."
            )
        return found

    def doubts(
        self, x: Array, limits: Callable[[], tuple[Array, Array]]
    ) -> dict[str, bool]:
        if isinstance(self.process, ExtremalT) and limits()[0][-1] > 100:
            return {"The data allow a df so large that Brown-Resnick may do.": False}
        return {}

    def interval_scale(self, x: Array, i: int, error: float) -> Domain:
        name = self.process.names[i - self.n_coef]
        if name == "smoothness" and self.process.structure.smoothest == 2:
            return Closed(0.0, 2.0).interval_scale(x[i], error)
        if name == "range":  # whose error grows faster than it does
            return BoxCox(power=-0.5, unit=float(x[i]))
        return super().interval_scale(x, i, error)

    def deletions(self, x: Array, basis: Array | None) -> Deletions:
        """A year's influence has a long tail, so most records understate its spread.

        The allowances come from simulation, and are the same for every process so
        that information criteria stay comparable.
        """
        n, point = self.n_units, self._point(x)
        extra = np.full(len(x), DEPENDENCE_YEARS)
        if "smoothness" in self.process.names:
            extra[self.n_coef + self.process.names.index("smoothness")] = (
                SMOOTHNESS_YEARS
            )
        for block, years in zip(
            self.surfaces.blocks if self.surfaces else (), MARGIN_YEARS, strict=False
        ):
            extra[block] = years
        frame = whitener(sensitivity := self.sensitivity(x), basis)
        plain = point.scores * n / (n - 1)
        scores = allow_for_curvature(plain, sensitivity, frame, slice(None), n, extra)
        return Deletions([scores].copy, np.empty((len(x), 0)), (n, n))

    def repeated(self, counts: Indices) -> Objective:
        return self._like(np.repeat(self.values, counts, axis=1))

    def weighted_products(self, marks: Array) -> Array:
        table = self._table(marks, 0.0)
        pairs = (table * self.network.partners(table)).sum() / 2
        return np.array([table[self.alone].sum(), pairs, 0.0])

    def _table(self, cells: Array, blank: float = np.nan) -> Array:
        """Sites by years, from observations that run year by year."""
        table = np.full(self.seen.T.shape, blank)
        table[self.seen.T] = cells
        return table.T

    def standardized_residuals(self, x: Array) -> Array:
        return ndtri_exp(-np.exp(-self.gumbel(x).T[self.seen.T]))

    def full(self) -> Objective:
        raise UnavailableError(
            f"The full density of a year sums over all partitions of its "
            f"{len(self.values):,} sites into storms, with multivariate integrals in "
            "each term; beyond about ten sites that is out of reach, and it is not "
            "computed."
        )

    def variability_blocks(self, x: Array) -> ScoreBlocks:
        raise UnavailableError(
            "The exact J needs the law of four sites; cov_type='simulation' "
            "estimates it."
        )

    def prior_variability(self, x: Array, seconds: float) -> None:
        """Simulating enough years would cost many times the fit."""

    def joint_seconds(self) -> float:
        return 2e-7 * self.repetitions * len(self.network.first) * self.n_units

    def _maxima(self, x: Array, count: int, rng: np.random.Generator) -> Array:
        """Responses at every site, in ``count`` runs of all the years."""
        params, sites = x[self.n_coef :], self.network.sites
        if (sampler := self._sampler) is None or sampler[0] != params.tobytes():
            sampler = params.tobytes(), self.process.storms(params, sites)
            self._sampler = sampler
        u = draw_maxima(sampler[1], len(sites), count * self.n_units, rng)
        drawn = from_gumbel(u, *self.surfaces.at(x)) if self.surfaces else np.exp(u)
        return drawn.reshape(count, self.n_units, -1)

    def noise(self, x: Array, repetitions: int, rng: np.random.Generator) -> Array:
        return self._maxima(x, repetitions, rng)[:, self.seen.T].T

    def simulated(self, x: Array, rng: np.random.Generator) -> "ExtremesObjective":
        return self._like(self._table(self.noise(x, 1, rng)[:, 0]))

    def simulated_scores(self, x: Array, rng: np.random.Generator, size: int) -> Array:
        """Years are independent, so their scores' outer products add up to J's.

        Each year's score is a row; that is far more precise than their totals.
        """
        drawn = np.where(self.seen.T, self._maxima(x, size, rng), np.nan)
        found = self._like(np.vstack(list(drawn)).T).evaluate(x, second=False)
        if found is None:
            raise UnavailableError(NO_DENSITY)
        return found.scores
