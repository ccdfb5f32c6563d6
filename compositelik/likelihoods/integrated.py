"""The full likelihood of independent units that each share one standard normal z.

Observations are sorted by unit and are independent given z. Each has k arguments
that are linear in the parameters::

    arguments = (design @ x + constant).reshape(k, n_obs)

So ``design`` stacks k blocks of n_obs rows, and ``constant`` holds offsets, fixed
values and infinite limits. The density, from ``densities.conditional``, names them:

======================================== =============================================
``ExchangeableProbit()``                 lower, upper, rho
``LoadedProbit()``                       lower, upper, loading
``LoadedGaussian(y)``                    mean, marginal variance, standardised loading
``MixedItems(y, continuous)``            either of the last two, by observation
``RandomIntercept(response, y, trials)`` eta with any offset, sigma2
======================================== =============================================

Here ``y``, ``trials`` and the mask ``continuous`` have an entry for each observation,
``response`` is one of ``densities.glm.RESPONSES``, and missing responses are left out.
The limits are those of a latent response with marginal variance one: a threshold
minus the linear predictor. Give rho the domain ``Closed(0, 1)`` and sigma2
``Closed(0, inf)``; both work at zero. A model's ``full()`` returns an
``IntegratedLikelihood``, and its ``full_seconds()`` returns ``rough_seconds``.

The integrand is log-concave. Each unit gets the trapezoid rule over the range where
its integrand matters, with the step shortened until the error is about 1e-12.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from compositelik._types import Array, Indices
from compositelik.densities.conditional import ByVariance, Conditional
from compositelik.likelihoods.objective import Derivatives, Objective, outer_sum
from compositelik.likelihoods.quadrature import Units, runs
from compositelik.structures.domains import Domain

_BLOCK = 8192  # observations
# Below this product of a variance and a unit's information, rounding spoils the
# derivatives in the variance, and they are extrapolated from just above.
_NEAR_ZERO = 1e-5


def rough_seconds(n_obs: int, n_units: int, n_params: int) -> float:
    """A rough cost of a whole fit, from the sizes alone."""
    return 4e-5 * n_obs + 2e-8 * n_units * n_params**2


class _Block(NamedTuple):
    """Consecutive units, with their rows of the design."""

    rows: Indices
    sizes: Indices
    design: Any
    constant: Array

    def arguments(self, x: Array) -> Array:
        return (self.design @ x + self.constant).reshape(-1, len(self.rows))


class IntegratedLikelihood(Objective):
    """The full log-likelihood, with one integral for each unit.

    Parameters
    ----------
    density : Conditional
        Any data that it holds have one entry for each observation.
    design : ndarray or sparse matrix, (k * n_obs, p)
    constant : ndarray, (k * n_obs,) or (k, n_obs)
    sizes : ndarray of int
        The number of observations in each unit. An empty unit adds nothing.
    domains : list of Domain
    n_coef : int
        The number of leading parameters that are regression coefficients.
    start : ndarray
        A point in the domain, such as the composite estimate.

    Examples
    --------
    Two binary responses, both zero, with the parameters (threshold, rho):

    >>> from compositelik.densities.conditional import ExchangeableProbit
    >>> from compositelik.structures.domains import REAL, Closed
    >>> design = np.repeat([[0, 0], [1, 0], [0, 1]], 2, axis=0)
    >>> constant = np.repeat([-np.inf, 0, 0], 2)
    >>> x = np.array([0, 0.5])
    >>> full = IntegratedLikelihood(
    ...     ExchangeableProbit(), design, constant, [2], [REAL, Closed(0, 1)], 1, x
    ... )
    >>> print(np.exp(full.value(x)).round(8))
    0.33333333
    """

    def __init__(
        self,
        density: Conditional,
        design: Any,
        constant: Array,
        sizes: Any,
        domains: list[Domain],
        n_coef: int,
        start: Array,
    ) -> None:
        sizes = np.asarray(sizes, dtype=np.intp)
        self.density, self.domains, self.n_coef = density, list(domains), n_coef
        self.n_units, self.n_obs = len(sizes), int(sizes.sum())
        self.mass = float(self.n_obs)
        self._start = np.array(start, dtype=float)
        self._observed = sizes > 0
        sizes = sizes[self._observed]
        constant = np.ravel(constant)
        design = sparse.csr_array(design, dtype=float)
        if design.shape != (constant.size, len(domains)) or constant.size % self.n_obs:
            raise ValueError(
                f"design has the shape {design.shape} and constant {constant.size} "
                f"entries. Both need a row for each argument of {self.n_obs} "
                f"observations, and design needs {len(domains)} columns."
            )
        ends = np.cumsum(sizes)
        self._blocks = []
        for units in runs(sizes, _BLOCK):
            rows = np.arange((ends - sizes)[units][0], ends[units][-1])
            at = np.add.outer(np.arange(0, constant.size, self.n_obs), rows).ravel()
            self._blocks.append(_Block(rows, sizes[units], design[at], constant[at]))

    def start(self) -> Array:
        return self._start.copy()

    def is_admissible(self, x: Array) -> bool:
        return (
            bool(np.isfinite(x).all())
            and self.in_domain(x)
            and all(
                self.density.admits(block.rows, block.arguments(x)).all()
                for block in self._blocks
            )
        )

    def value(self, x: Array) -> float:
        total = self.contributions(x).sum() if self.is_admissible(x) else np.nan
        return float(total) if np.isfinite(total) else -np.inf

    def contributions(self, x: Array) -> Array:
        values = np.zeros(self.n_units)
        with np.errstate(all="ignore"):
            found = [self._values(each, each.arguments(x)) for each in self._blocks]
        values[self._observed] = np.concatenate(found)
        return values

    def derivatives(self, x: Array) -> Derivatives | None:
        if not self.is_admissible(x):
            return None
        value, score, hessian = 0.0, np.zeros(len(x)), np.zeros((len(x), len(x)))
        for block in self._blocks:
            values, scores, curvature = self._differentiate(block, x)
            if not all(np.isfinite(a).all() for a in (values, scores, curvature)):
                return None
            value += float(values.sum())
            score += scores.sum(0)
            hessian += curvature
        return Derivatives(value, score, (hessian + hessian.T) / 2)

    def scores(self, x: Array) -> Iterable[Array]:
        places, done = np.flatnonzero(self._observed), 0
        for block in self._blocks:
            own, places = np.split(places, [len(block.sizes)])
            stop = places[0] if places.size else self.n_units
            scores = np.zeros((stop - done, len(x)))
            scores[own - done] = self._differentiate(block, x)[1]
            done = stop
            yield scores

    def sensitivity(self, x: Array) -> Array:
        """The outer product of the units' scores, which estimates the information."""
        return outer_sum(lambda: self.scores(x), len(x))

    def _units(self, block: _Block, arguments: Array) -> Units:
        return Units(self.density, block.rows, arguments, block.sizes)

    def _values(self, block: _Block, arguments: Array) -> Array:
        values = np.empty(len(block.sizes))
        for posterior in self._units(block, arguments).integrate():
            values[posterior.units] = posterior.values
        return values

    def _differentiate(self, block: _Block, x: Array) -> list[Array]:
        """The units' values and scores, and their summed Hessian."""
        arguments = block.arguments(x)
        with np.errstate(all="ignore"):
            step = self._step_from_zero(block, arguments)
            if step is None:
                return self._louis(block, arguments)
            near, far = (self._louis(block, arguments + i * step) for i in (1, 2))
            values = self._values(block, arguments)
            return [values, 2 * near[1] - far[1], 2 * near[2] - far[2]]

    def _step_from_zero(self, block: _Block, arguments: Array) -> Array | None:
        """A small rise in the variance, if that is too near zero to work at."""
        least = arguments[-1].min()
        if not isinstance(self.density, ByVariance) or least >= _NEAR_ZERO:
            return None
        probe = arguments.copy()
        probe[-1] = 1e-20
        origin = np.zeros((len(block.sizes), 1))
        _, slope, curvature = self._units(block, probe).summed(origin)
        information = max(1.0, -curvature.min() * 1e20, np.abs(slope).max() * 1e10)
        step = np.zeros((len(arguments), 1))
        step[-1] = _NEAR_ZERO / information
        return step if least < step[-1, 0] else None

    def _louis(self, block: _Block, arguments: Array) -> list[Array]:
        """Louis's identity: the posterior mean Hessian plus the score's variance."""
        (k, m), p = arguments.shape, len(self.domains)
        values, scores = np.empty(len(block.sizes)), np.empty((len(block.sizes), p))
        hessian, mean = np.zeros((p, p)), np.zeros((k, k, m))
        for posterior in self._units(block, arguments).integrate():
            count, n = posterior.weights.shape
            at_nodes = np.zeros((p * count, n))
            for at, owner, nodes in posterior.pieces:
                gradient, mean[..., at] = nodes.partials(posterior.weights[owner])
                rows = block.design[np.add.outer(m * np.arange(k), at).ravel()]
                # One product applies the design and sums over each unit.
                place = np.repeat(np.tile(owner, k), np.diff(rows.indptr))
                gather = sparse.csc_array(
                    (rows.data, rows.indices * count + place, rows.indptr),
                    shape=(p * count, rows.shape[0]),
                )
                at_nodes += gather @ gradient.reshape(-1, n)
            at_nodes = at_nodes.reshape(p, count, n)
            average = np.einsum("pun,un->pu", at_nodes, posterior.weights)
            at_nodes -= average[..., None]
            at_nodes *= np.sqrt(posterior.weights * posterior.final[:, None])
            at_nodes = at_nodes.reshape(p, -1)
            hessian += at_nodes @ at_nodes.T
            values[posterior.units] = posterior.values
            scores[posterior.units] = average.T
        columns = np.tile(np.arange(k * m).reshape(k, m).T.ravel(), k)
        middle = sparse.csr_array(
            (mean.swapaxes(1, 2).ravel(), columns, k * np.arange(k * m + 1))
        )
        if p <= 50:
            design = block.design.toarray()
            hessian += design.T @ (middle @ design)
        else:
            hessian += (block.design.T @ (middle @ block.design)).toarray()
        return [values, scores, hessian]
