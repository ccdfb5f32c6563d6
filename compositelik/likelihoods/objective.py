"""What inference may ask of a composite log-likelihood."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from compositelik._types import Array, Indices
from compositelik.errors import UnavailableError, check_memory
from compositelik.likelihoods.gaussian import GaussianForms
from compositelik.likelihoods.window import window_estimate
from compositelik.structures.domains import REAL, Domain

# Above this many parameters, no parameters-by-parameters matrix is formed unasked.
DENSE_LIMIT = 1000

# Blocks of rows (by parameters) whose outer products add up to a matrix.
ScoreBlocks: TypeAlias = Callable[[], Iterable[Array]]


def check_dense(n_params: int) -> None:
    check_memory(
        2 * n_params**2,
        f"A matrix over all {n_params:,} parameters",
        "Use params, bse, conf_int and t_test, or a structure with fewer parameters.",
    )


def outer_sum(blocks: ScoreBlocks, n_params: int) -> Array:
    check_dense(n_params)
    total = np.zeros((n_params, n_params))
    for block in blocks():
        total += block.T @ block
    return total


@dataclass(frozen=True)
class ArrowMatrix:
    """A sparse symmetric matrix that is diagonal on its many ``leaves``."""

    matrix: Any
    leaves: Indices

    def __neg__(self) -> "ArrowMatrix":
        return ArrowMatrix(-self.matrix, self.leaves)

    def diagonal(self) -> Array:
        return self.matrix.diagonal()


Matrix: TypeAlias = Array | ArrowMatrix


def as_dense(matrix: Matrix) -> Array:
    if isinstance(matrix, ArrowMatrix):
        check_dense(matrix.matrix.shape[0])
        return matrix.matrix.toarray()
    return matrix


class Derivatives(NamedTuple):
    value: float
    score: Array
    hessian: Matrix


class Deletions(NamedTuple):
    """Unit scores, enlarged so that H^-1 times one is the effect of deleting it.

    The columns of ``blind`` are directions that one unit alone determines, in
    which no comparison between units can measure the variance. Where units are
    unequal, they are worth fewer equal ones: ``worth`` holds that number for the
    coefficients and for the other parameters.
    """

    scores: ScoreBlocks
    blind: Array
    worth: tuple[float, float]


class RatioForms(NamedTuple):
    """Q+ and Q-, the summed squares of the pairs' sums and differences.

    Each is a stack of quadratic forms in standard normals, taken ``repeats`` times.
    """

    plus: Array
    minus: Array
    repeats: Array
    pairs: float


class Classes(NamedTuple):
    """Classes of components, and their scores' moments for each group of parameters."""

    labels: list[str]
    counts: Array  # of components
    optional: Array  # margins that are not among the model's own components
    source: Indices  # each parameter's group; the coefficients are group 0
    cov: Array  # groups by classes by classes
    gain: Array  # groups by classes: the sensitivity


class Objective(ABC):
    """A composite log-likelihood with its data.

    The parameter vector ``x`` holds ``n_coef`` regression coefficients, then
    the rest. Only the abstract methods are needed for a fit and its empirical
    sandwich; each of the others unlocks the inference that rests on it.

    Attributes
    ----------
    domains : list of Domain
        One for each parameter.
    n_units : int
        The number of independent units.
    n_obs : int
        The number of observed responses.
    mass : float
        The weighted number of observations over all components. It is the
        yardstick for convergence, so that rescaling the weights changes nothing.
    series_sizes : ndarray or None
        Where contributions are consecutive in time, the length of each series.
        Otherwise each contribution is a unit.
    coords : ndarray or None
        Where the data are one field, the place of each of ``ordered_scores``.
    lone_cov_type : str
        The default estimator of J where there are too few units to compare.
    lone_is_calibrated : bool
        Whether that default allows for the error in the fitted dependence.
    start_is_exact : bool
        Whether ``start`` is the maximiser in closed form.
    start_compares_peaks : bool
        Whether ``start`` has seen the ``rivals`` of the free objective.
    smooth_at_zero : bool
        Whether a variance or a share that reaches its bound keeps a standard error.
    is_mirrored : bool
        Whether a parameter's profile can be the same on both sides of zero.
    orthogonal : bool
        Whether H, in expectation, keeps the coefficients apart from the rest.
    exact_moments : bool
        Whether H, J and the full information are exact. Otherwise the efficiency
        comes from simulation.
    is_crossed : bool
        Whether groupings cross, so that ``crossed_scores`` replace those of units.
    has_window : bool
        Whether the spatial HAC estimate is ``window_variability`` by default.
    defers_errors : bool
        Whether the default J is so costly that it waits until it is needed.
    condenses_scores : bool
        Whether ``simulated_scores`` gives, not scores, rows of equal outer products.
    repetitions, batch : int
        The default number of data sets for a simulated J, and how many are drawn
        at a time.
    """

    domains: list[Domain]
    n_coef: int
    n_units: int
    n_obs: int
    mass: float
    series_sizes: Indices | None = None
    coords: Array | None = None
    lone_cov_type = "model"
    lone_is_calibrated = False
    start_is_exact = False
    start_compares_peaks = True
    smooth_at_zero = is_mirrored = orthogonal = False
    exact_moments = True
    is_crossed = has_window = defers_errors = condenses_scores = False
    repetitions = 1000
    batch = 25

    @cached_property
    def bounded(self) -> list[tuple[int, Domain]]:
        return [(i, each) for i, each in enumerate(self.domains) if each is not REAL]

    def in_domain(self, x: Array) -> bool:
        return all(domain.contains(x[i]) for i, domain in self.bounded)

    def is_admissible(self, x: Array) -> bool:
        """Whether every component has a density at ``x``."""
        return self.in_domain(x)

    @abstractmethod
    def start(self) -> Array:
        """A starting point from the data."""

    @abstractmethod
    def derivatives(self, x: Array) -> Derivatives | None:
        """Value, score and Hessian; None outside the domain."""

    @abstractmethod
    def contributions(self, x: Array) -> Array:
        """The value, split by unit or, in a series, by observation."""

    @abstractmethod
    def scores(self, x: Array) -> Iterable[Array]:
        """The gradients of ``contributions``, in blocks of rows."""

    @abstractmethod
    def sensitivity(self, x: Array) -> Matrix:
        """H, the expected negative Hessian."""

    def value(self, x: Array) -> float:
        """The composite log-likelihood; minus infinity outside the domain."""
        found = self.derivatives(x)
        return -np.inf if found is None else found.value

    def score(self, x: Array) -> Array:
        return np.sum([block.sum(0) for block in self.scores(x)], axis=0)

    def quick_sensitivity(self, x: Array) -> Matrix:
        """H, or an estimate of it from these data where that is much cheaper."""
        return self.sensitivity(x)

    def rough(self) -> "Objective | None":
        """The same value and score with a cheaper Hessian, to begin a search on."""
        return None

    def search_slopes(self, x: Array) -> Array | None:
        """The score's Jacobian, if the Hessian of ``derivatives`` is not it."""
        return None

    def rivals(self, x: Array) -> list[Array]:
        """Points that may lie on a higher peak than the local maximum ``x``."""
        return []

    def restarts(self, x: Array) -> list[Array]:
        """Points from which a search may find a higher peak than the maximum ``x``."""
        return []

    def idle(self, x: Array) -> list[int]:
        """Parameters that have no effect, because another is on its boundary."""
        return []

    def check_identified(self, constraints: Array) -> None:  # noqa: B027
        """Raise if the design cannot determine what these constraints leave free."""

    def equations(self) -> "Objective":
        """An objective with the same estimator, whose sandwich is cheapest."""
        return self

    def ordered_scores(self, x: Array) -> Array:
        """The scores of the times of each series in order, or of the places."""
        return np.vstack(list(self.scores(x)))

    def window_variability(
        self, x: Array, bandwidth: float | None
    ) -> tuple[Array, float, str]:
        """J from the scores of nearby sites, its degrees of freedom, and its name."""
        if self.coords is None:
            raise UnavailableError("The data have no coordinates.")
        return window_estimate(self.coords, self.ordered_scores(x), bandwidth)

    def unit_scores(self, x: Array) -> Iterable[Array]:
        if self.series_sizes is None:
            return self.scores(x)
        starts = np.cumsum(self.series_sizes) - self.series_sizes
        return [np.add.reduceat(np.vstack(list(self.scores(x))), starts)]

    def deletions(self, x: Array, basis: Array | None) -> Deletions:
        """Scores for the one-step jackknife, within the span of ``basis``."""
        factor = self.n_units / (self.n_units - 1)
        return Deletions(
            lambda: (factor * block for block in self.unit_scores(x)),
            np.empty((len(x), 0)),
            (self.n_units, self.n_units),
        )

    def crossed_scores(
        self, x: Array, basis: Array | None, enlarged: bool
    ) -> list[Deletions]:
        """For each grouping, then for their cells: the scores that a level touches."""
        raise UnavailableError("The groups do not cross.")

    def innovation_variability(
        self, x: Array, basis: Array | None, corrected: bool
    ) -> Array:
        """J from the score's martingale increments."""
        raise UnavailableError(
            "Only PairwiseAR1 has innovations; use another cov_type."
        )

    def informative_pairs(self, x: Array) -> float:
        """How many equally telling pairs the dependence is estimated from."""
        return self.n_obs

    def repeated(self, counts: Indices) -> "Objective":
        """The same data and weights, with each unit taken so many times."""
        raise UnavailableError("This model's units cannot be resampled.")

    def resampled_innovations(self, x: Array, rng: np.random.Generator) -> "Objective":
        """A series rebuilt from its innovations, drawn with replacement."""
        raise UnavailableError(
            "There are too few independent units to resample; use 'simulation'."
        )

    def interval_scale(self, x: Array, i: int, error: float) -> Domain:
        """The scale on which the estimate of parameter ``i`` is nearly normal."""
        return self.domains[i].interval_scale(x[i], error)

    def weighted_products(self, marks: Array) -> Array:
        """For margins, pairs and larger blocks: sum(weight * a product of marks).

        With one mark for each observation, it identifies components and weights.
        """
        raise UnavailableError(
            "This model cannot tell whether two fits are comparable."
        )

    def standardized_residuals(self, x: Array) -> Array:
        """One for each observation, with mean zero and variance one."""
        raise UnavailableError("This model has no residuals.")

    def alerts(self, x: Array) -> list[str]:
        """What makes the estimate ``x`` doubtful enough for a warning."""
        return []

    def doubts(
        self, x: Array, limits: Callable[[], tuple[Array, Array]]
    ) -> dict[str, bool]:
        """Notes, and whether each warns, given the upper 95% limits and the errors."""
        return {}

    def remarks(self, x: Array) -> list[str]:
        """What the reader of a summary should know about the fit at ``x``."""
        return []

    # What follows needs the joint distribution of the data.

    def full(self) -> "Objective":
        """The full log-likelihood of the same data."""
        raise UnavailableError("The full likelihood is not available.")

    def joint_seconds(self) -> float:
        """A rough cost of the model's J and the efficiency, from the sizes alone."""
        return 0.0

    def full_seconds(self) -> float:
        """A rough cost of the MLE."""
        return 0.0

    def shared(self) -> Indices:
        """Where this objective's parameters stand among those of ``full``."""
        return np.arange(len(self.domains))

    def law(self, x: Array) -> Array:
        """The parameters of ``full`` at ``x``; raises if they define no law."""
        return x

    def nearest_joint(self, x: Array) -> Array:
        """A point near ``x`` that defines a joint distribution."""
        return x

    def bias(self, x: Array, basis: Array | None) -> Array:
        """The bias that fitting the mean gives the estimate: what REML removes."""
        return np.zeros(len(x))

    def bias_given(
        self, x: Array, basis: Array | None, cov: Callable[[], Array]
    ) -> Array:
        """``bias``, for objectives that need the covariance of x to find it."""
        return self.bias(x, basis)

    def mean_variances(self, x: Array, law: Array) -> Array:
        """Roughly, up to factors, the leading estimates' variances under ``law``."""
        raise UnavailableError("This model has no calibration for its J.")

    def variability(self, x: Array) -> Array:
        """J, the exact covariance of the score under ``law(x)``."""
        return outer_sum(self.variability_blocks(x), len(x))

    def variability_blocks(self, x: Array) -> ScoreBlocks:
        """``variability`` as a sum of outer products."""
        raise UnavailableError("The model's exact J is not available.")

    def prior_variability(self, x: Array, seconds: float) -> ScoreBlocks | None:
        """The model's J, which steadies an empirical one; None if it takes longer."""
        return self.variability_blocks(x) if self.joint_seconds() <= seconds else None

    def marginal_variance(self, x: Array) -> Array:
        """The variance of one response, for each outcome."""
        raise UnavailableError("The model gives no variance for a new response.")

    def noise(self, x: Array, repetitions: int, rng: np.random.Generator) -> Array:
        """Errors drawn from ``law(x)``: observations by repetitions."""
        raise UnavailableError("This model has no simulator.")

    def with_noise(self, x: Array, noise: Array) -> "Objective":
        """The same design and weights, with the mean at ``x`` plus ``noise``."""
        raise UnavailableError("This model has no simulator.")

    def class_labels(self) -> list[str]:
        """The classes of components that can be given weights."""
        raise UnavailableError(
            "Weights by class need the model's own pairwise components, with no "
            "margin_weight and no pairs."
        )

    def weighting_point(self, x: Array) -> Array:
        """Where to optimise the weights, given a pilot estimate."""
        return x

    def classes(self, x: Array) -> Classes:
        """The classes' moments under ``law(x)``."""
        self.class_labels()
        raise NotImplementedError

    def reweighted(self, weights: Array) -> "Objective":
        """The sum of the classes with these weights, which may be negative."""
        raise NotImplementedError

    def mixed_variability(
        self, x: Array, parts: list[Any], source: Indices
    ) -> ScoreBlocks:
        """The exact J when parameter i takes its score from ``parts[source[i]]``."""
        sources = [part.variability_blocks(x) for part in parts]
        return lambda: (
            np.choose(source, each)
            for each in zip(*(s() for s in sources), strict=True)
        )

    def batch_maxima(
        self, x: Array, rng: np.random.Generator, size: int, constraint_sets: list[Any]
    ) -> list[Array] | None:
        """A fast path for refits to ``size`` simulated data sets, if there is one.

        For each set of constraints, which ``x`` meets, it gives one row for each
        data set: the maximum and then the maximiser, or NaN.
        """
        return None

    def gaussian_forms(self, x: Array) -> GaussianForms:
        """What the exact cumulants of the derivatives need, under ``law(x)``."""
        raise UnavailableError("The model has no exact cumulants.")

    def ratio_forms(
        self, x: Array, row: Array, basis: Array | None
    ) -> RatioForms | None:
        """If the estimate of ``row @ x`` is (Q+ - Q-) / (Q+ + Q-), those forms."""
        return None

    def simulated(self, x: Array, rng: np.random.Generator) -> "Objective":
        return self.with_noise(x, self.noise(x, 1, rng)[:, 0])

    def simulated_scores(self, x: Array, rng: np.random.Generator, size: int) -> Array:
        """The scores at ``x`` of so many data sets drawn there."""
        return np.array([self.simulated(x, rng).score(x) for _ in range(size)])
