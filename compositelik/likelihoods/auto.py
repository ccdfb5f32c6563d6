"""Besag's pseudo-likelihood: each site of a lattice given its neighbours."""

import copy
from abc import abstractmethod
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.csgraph import connected_components

from compositelik._linalg import chunks
from compositelik._types import Array, Mask
from compositelik.components.lattice import Lattice
from compositelik.densities.glm import RESPONSES
from compositelik.errors import UnavailableError, check_count, check_memory
from compositelik.likelihoods.gibbs import GibbsSampler
from compositelik.likelihoods.leverage import whitener
from compositelik.likelihoods.objective import Derivatives, Objective, ScoreBlocks
from compositelik.structures.domains import REAL

MOST_SWEEPS = 500
ONE = np.ones(())


class AutoObjective(Objective):
    """The weighted sum of the observed sites' full conditionals.

    x holds the coefficients, the interactions and, if there is one, a variance.
    ``design`` is k by n. A site with an unobserved neighbour has weight zero.
    """

    n_units = 1
    lone_cov_type = "hac"
    has_window = True
    repetitions = 500
    _prepared: tuple[bytes, Any] = (b"", None)

    def __init__(
        self, y: Array, design: Array, lattice: Lattice, weights: Array
    ) -> None:
        self.y, self.design, self.lattice, self.weights = y, design, lattice, weights
        self.n_coef, self.n_obs = len(design), int(np.count_nonzero(weights))
        self.mass = float(weights.sum())
        self.links = slice(self.n_coef, self.n_coef + len(lattice.layers))
        self.domains = [REAL] * self.links.stop
        self.batch = int(np.clip(100_000 // lattice.size, 1, 100))

    @abstractmethod
    def predictor(self, x: Array) -> tuple[Array, Array]:
        """Each site's linear predictor, and its gradient (parameters by sites)."""

    @abstractmethod
    def moments(self, x: Array, eta: Array) -> tuple[Array, Array]:
        """The conditional mean and variance."""

    @abstractmethod
    def site_scores(self, x: Array, errors: Array, slopes: Array) -> Array:
        """Unweighted scores, from the responses less their conditional means."""

    @abstractmethod
    def draw(self, x: Array, count: int, rng: np.random.Generator) -> Array:
        """Values of ``y`` from ``law(x)``: sites by repetitions."""

    @abstractmethod
    def obstacle(self, x: Array) -> str | None:
        """Why no joint distribution has the conditionals at ``x``, if none has."""

    def scores(self, x: Array) -> Iterable[Array]:
        eta, slopes = self.predictor(x)
        errors = self.y - self.moments(x, eta)[0]
        return [(self.site_scores(x, errors, slopes) * self.weights).T]

    def standardized_residuals(self, x: Array) -> Array:
        mean, variance = self.moments(x, self.predictor(x)[0])
        known = self.lattice.surrounded[self.lattice.observed]
        return np.where(known, (self.y - mean) / np.sqrt(variance), np.nan)

    def weighted_products(self, marks: Array) -> Array:
        # Each component is given all other sites, whichever of them matter.
        return np.array([self.weights @ marks])

    def window_variability(
        self, x: Array, bandwidth: float | None
    ) -> tuple[Array, float, str]:
        """J from the products of each site's score with its own and its neighbours'.

        The score of site i has mean zero given the rest, so it is uncorrelated with
        all that is free of y_i: the scores of other than its neighbours, and theirs
        with y_i replaced by its conditional mean. Subtracting the latter removes
        most of the noise, however many neighbours there are.
        """
        steps = 1 if bandwidth is None else check_count("bandwidth", bandwidth)
        inner, (eta, slopes) = self.lattice.inner, self.predictor(x)
        mean, variance = self.moments(x, eta)
        scores = self.site_scores(x, self.y - mean, slopes) * self.weights
        errors = self._restored(self.y - mean, slopes, variance)
        enlarged = self.site_scores(x, errors, slopes) * self.weights
        own = enlarged @ enlarged.T
        total, edges = own.copy(), inner.graph.tocoo()
        for part in chunks(edges.nnz, len(x), 200_000):
            i, j = edges.row[part], edges.col[part]
            shifts = np.array([w[i, j] for w in inner.layers]) * errors[i]
            moved = slopes[:, j]
            moved[self.links] -= shifts
            other = self.y[j] - self.moments(x, eta[j] - x[self.links] @ shifts)[0]
            free = self.site_scores(x, other, moved) * self.weights[j]
            total += enlarged[:, i] @ (scores[:, j] - free).T
        df, description = self.n_obs - len(x), "the scores of neighbouring sites"
        if steps > 1:
            far = self._beyond_neighbours(steps)
            total += enlarged @ (far @ scores.T)
            df = round(df / (1 + far.nnz / len(eta)))
            description = f"the scores of sites up to {steps} steps apart"
        frame = whitener(own, None)
        values, vectors = linalg.eigh(frame.T @ (total + total.T) @ frame / 2)
        if values[0] < 0:
            return self._instead_of(x, description)
        root = own @ frame @ vectors * np.sqrt(values)
        return root @ root.T, max(df, 1), description

    def _instead_of(self, x: Array, failed: str) -> tuple[Array, float, str]:
        """The model's own J, in place of an estimate that is no covariance."""
        cause = f"{failed} gave a negative variance"
        if self.obstacle(x):
            raise UnavailableError(
                f"For J, {cause}, and there is no joint distribution to take it from. "
                "The data may be smoother than the model allows: add regressors for "
                "a trend, or a second ring of neighbours."
            )
        if self.exact_moments:
            matrix, source = self.variability(x), "the model"
        else:
            draws = self.simulated_scores(x, np.random.default_rng(0), self.repetitions)
            matrix, source = draws.T @ draws / len(draws), "simulations of the model"
        description = f"{source}, which must then hold in full, since {cause}"
        return matrix, max(self.n_obs - len(x), 1), description

    def _restored(self, errors: Array, slopes: Array, variance: Array) -> Array:
        """Errors whose squares regain the share of variance that the fit absorbed."""
        rows = slopes * np.sqrt(self.weights * variance)
        leverage = ((whitener(rows @ rows.T, None).T @ rows) ** 2).sum(0)
        dispersion = self.weights @ errors**2 / (self.weights * variance).sum()
        sizes = np.sqrt(errors**2 + leverage * dispersion * variance)
        return np.where(errors < -1e-6 * sizes, -sizes, sizes)

    def _beyond_neighbours(self, steps: int) -> Any:
        """One for the observed sites that are two to so many steps apart."""
        lattice = self.lattice
        step = (lattice.graph + sparse.eye_array(lattice.size)).astype(bool)
        reach = near = step[lattice.observed]
        for _ in range(steps - 1):
            size = min(reach.nnz * step.nnz / lattice.size, lattice.size**2)
            check_memory(size, "This bandwidth", "Use a smaller one.")
            reach = reach @ step
            if reach.nnz > reach.shape[0] * lattice.size / 4:
                raise ValueError(
                    f"bandwidth={steps} reaches over a quarter of the sites, whose "
                    "scores sum to zero. It counts steps between neighbours; use fewer."
                )
        return (reach != near)[:, lattice.observed].astype(float)

    def law(self, x: Array) -> Array:
        if reason := self.obstacle(x):
            raise UnavailableError(f"No joint distribution exists here: {reason}.")
        return x

    def alerts(self, x: Array) -> list[str]:
        if not (reason := self.obstacle(x)):
            return []
        return [
            f"The estimates define no joint distribution: {reason}. They still "
            "describe each site given its neighbours, but nothing can be simulated "
            "from them."
        ]

    def at(self, x: Array, prepare: Callable[[], Any]) -> Any:
        """What ``draw`` prepares at ``x``, kept from one batch to the next."""
        prepared = self._prepared
        if prepared[0] != x.tobytes():
            prepared = self._prepared = x.tobytes(), prepare()
        return prepared[1]

    def __getstate__(self) -> dict[str, Any]:
        # A sparse factor cannot be pickled for a worker.
        return {name: each for name, each in vars(self).items() if name != "_prepared"}

    def with_responses(self, y: Array) -> Self:
        other = copy.copy(self)
        other.y = y
        return other

    def simulated(self, x: Array, rng: np.random.Generator) -> Self:
        return self.with_responses(self.draw(x, 1, rng)[:, 0])

    def simulated_scores(self, x: Array, rng: np.random.Generator, size: int) -> Array:
        draws = np.ascontiguousarray(self.draw(x, size, rng).T)
        return np.array([self.with_responses(y).score(x) for y in draws])


class AutoDiscrete(AutoObjective):
    """The autologistic or auto-Poisson model: a GLM on the neighbours' sums.

    ``everywhere`` is the design on all sites and then the offset, NaN where unknown.
    """

    exact_moments = False
    initial: Array

    def __init__(
        self, y: Array, everywhere: Array, lattice: Lattice, weights: Array, family: str
    ) -> None:
        super().__init__(y, everywhere[:-1, lattice.observed], lattice, weights)
        self.everywhere, self.family = everywhere, family
        self.response = RESPONSES[family]

    def start(self) -> Array:
        return self.initial

    def predictor(self, x: Array) -> tuple[Array, Array]:
        slopes = np.vstack([self.design, self.lattice.inner.sums(self.y)])
        return x @ slopes + self.everywhere[-1, self.lattice.observed], slopes

    def moments(self, x: Array, eta: Array) -> tuple[Array, Array]:
        _, slope, bend = self.response.log_density(0 * ONE, ONE, eta, 2)
        return -slope, -bend

    def site_scores(self, x: Array, errors: Array, slopes: Array) -> Array:
        return slopes * errors

    def contributions(self, x: Array) -> Array:
        (kernel,) = self.response.log_density(self.y, ONE, self.predictor(x)[0])
        return self.weights * (kernel + self.response.constant(self.y, ONE))

    def derivatives(self, x: Array) -> Derivatives | None:
        eta, slopes = self.predictor(x)
        kernel, slope, bend = self.response.log_density(self.y, ONE, eta, 2)
        if self.family == "poisson":
            kernel += self.response.constant(self.y, ONE)
        weighted = slopes * self.weights
        return Derivatives(
            float(self.weights @ kernel), weighted @ slope, (weighted * bend) @ slopes.T
        )

    def sensitivity(self, x: Array) -> Array:
        """Each site's information given its neighbours; the mean has no closed form."""
        eta, slopes = self.predictor(x)
        return (slopes * (self.weights * self.moments(x, eta)[1])) @ slopes.T

    def obstacle(self, x: Array) -> str | None:
        if self.family == "poisson" and self.lattice.coupling(x[self.links]).max() > 0:
            return "Poisson counts allow only negative interactions"
        return None

    def full(self) -> Objective:
        raise UnavailableError(
            "The full likelihood needs a sum over all states of the lattice."
        )

    def variability_blocks(self, x: Array) -> ScoreBlocks:
        raise UnavailableError(
            "The exact J needs a sum over all states of the lattice; "
            "cov_type='simulation' estimates it."
        )

    def joint_seconds(self) -> float:
        return 4e-4 * self.lattice.size

    @cached_property
    def free(self) -> Mask:
        """The sites to simulate; the others keep their observed values.

        A site with no regressors has no conditional law. Nor have the unobserved
        sites that join up with it, nor the neighbours of all those.
        """
        graph, hidden = self.lattice.graph, self.lattice.hidden
        lost = np.isnan(self.everywhere[-1])
        if lost.any():
            patch = connected_components(graph[hidden][:, hidden], directed=False)[1]
            lost[hidden] = np.isin(patch, patch[lost[hidden]])
        return ~lost & (graph @ lost.astype(float) == 0)

    def _sampler(self, x: Array) -> tuple[GibbsSampler, int]:
        """The sampler at ``x``, and the sweeps that it needs to forget its start."""
        rows = self.lattice.coupling(self.law(x)[self.links])[self.free]
        linear = np.append(x[: self.n_coef], 1) @ self.everywhere[:, self.free]
        linear += rows @ (self.lattice.spread(self.y) * ~self.free)
        coupling = rows[:, self.free]
        sampler = GibbsSampler(self.family, coupling, linear)
        spread: Any = 0.5  # the largest that a binary site can have
        if self.family == "poisson":
            empty = np.zeros((len(linear), 1))
            pilot = sampler.run(empty, 20, np.random.default_rng(0))
            spread = np.sqrt(self.moments(x, linear + coupling @ pilot[:, 0])[1])
        # The share of a disturbance that outlives a sweep, by the power method.
        reach, wave = abs(coupling), np.ones(len(linear))
        for _ in range(20):
            wave = spread * (reach @ (spread * wave / (np.linalg.norm(wave) or 1.0)))
        rate = np.clip(np.linalg.norm(wave), 0.6, 0.999)
        return sampler, min(int(np.log(1e-3) / np.log(rate)), MOST_SWEEPS)

    def draw(self, x: Array, count: int, rng: np.random.Generator) -> Array:
        sampler, sweeps = self.at(x, lambda: self._sampler(x))
        state = np.repeat(self.lattice.spread(self.y)[:, None], count, axis=1)
        for part in chunks(count, self.lattice.size, 100_000):
            state[self.free, part] = sampler.run(state[self.free, part], sweeps, rng)
        return state[self.lattice.observed]
