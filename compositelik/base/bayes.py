"""The part of the results that serves Bayesian analysis."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.tools.sm_exceptions import ConvergenceWarning

from compositelik._types import Array, Seed
from compositelik.base.constraints import read_params
from compositelik.base.limits import IntervalResults
from compositelik.errors import check_count, warn
from compositelik.inference import posterior

LogPrior = Callable[[Any], float] | None


class BayesResults(IntervalResults):
    """Adjusted likelihoods and posteriors."""

    def adjusted_loglike(self, adjustment: str = "curvature") -> Callable[[Any], float]:
        """The composite log-likelihood, rescaled to stand in for a full one.

        Parameters
        ----------
        adjustment : str
            ``"curvature"`` stretches the parameters about the estimate, so that the
            curvature there is the Godambe information. It is the same as
            ``"cholesky"``, while ``"spectral"`` takes symmetric roots. ``"vertical"``
            rescales along each direction. ``"magnitude"`` multiplies by
            p / tr(H^-1 J), which is right only on average. ``"none"`` is the raw one.

        Returns
        -------
        callable
            From all the parameters to a number; minus infinity outside the domain.
            Add a log prior for any sampler. It does not give Bayes factors.
        """
        adjusted, names = self._adjusted(adjustment), self.model.param_names
        to_working = self._coordinates.to_working
        return lambda params: adjusted(to_working(read_params(params, names)))

    def _prior(self, root: Array, log_prior: LogPrior) -> Callable[[Array], float]:
        """The log prior of z, for parameters ``root @ z`` from the estimate."""
        objective, coordinates, x = self.model._objective, self._coordinates, self._x

        def prior(z: Array) -> float:
            if not objective.in_domain(x + root @ z):
                return -np.inf
            value = (
                0.0
                if log_prior is None
                else log_prior(coordinates.to_natural(x + root @ z))
            )
            if np.ndim(value) or np.isnan(value):
                raise ValueError(f"log_prior must return one number, not {value!r}.")
            return float(value)

        return prior

    def _natural_draws(self, z: Array, root: Array) -> Array:
        moves = self._coordinates.push(root @ z.reshape(-1, z.shape[-1]).T).T
        return (self.params + moves * ~self._fixed).reshape(*z.shape[:-1], -1)

    def sample_posterior(
        self,
        log_prior: LogPrior = None,
        draws: int = 2000,
        rng: Seed = None,
        *,
        adjustment: str = "curvature",
    ) -> pd.DataFrame:
        """Draw from the prior times the adjusted likelihood, with emcee.

        Parameters
        ----------
        log_prior : callable, optional
            Of the array of parameters, on their natural scale. None is flat.
        draws : int
            The number to return, after warm-up and thinning.
        rng : int or Generator, optional
        adjustment : str
            As for ``adjusted_loglike``.

        Returns
        -------
        DataFrame
            Indexed by chain and draw, so that ArviZ reads its ``to_xarray()``.
            ``attrs`` holds ``r_hat`` by name, the least ``ess`` and ``acceptance``.
        """
        draws, adjusted = check_count("draws", draws), self._adjusted(adjustment)
        cov = adjusted.cov
        if adjustment in ("none", "magnitude"):  # then the curvature is a multiple of H
            factor = 1.0 if adjustment == "none" else self.effective_params / len(cov)
            cov = np.linalg.inv(adjusted.sensitivity) * factor
        root = adjusted.frame @ np.linalg.cholesky(cov)
        prior = self._prior(root, log_prior)

        def log_density(z: Array) -> float:
            value = prior(z)
            return value + adjusted(self._x + root @ z) if value > -np.inf else value

        z, found = posterior.ensemble_draws(log_density, root.shape[1], draws, rng)
        steps, walkers, _ = z.shape
        index = pd.MultiIndex.from_product(
            [range(walkers), range(steps)], names=["chain", "draw"]
        )
        values = self._natural_draws(z.swapaxes(0, 1), root).reshape(len(index), -1)
        frame = pd.DataFrame(values, index, self.model.param_names).iloc[:draws]
        free = frame.columns[~self._fixed]
        r_hat = posterior.split_r_hat(
            self._natural_draws(found["chains"], root)[..., ~self._fixed]
        )
        frame.attrs = {"r_hat": dict(zip(free, r_hat.tolist(), strict=True))}
        frame.attrs |= {
            "ess": float(found["ess"].min()),
            "acceptance": found["acceptance"],
        }
        if not r_hat.max() < 1.1:
            warn(
                f"The chains disagree (R-hat {r_hat.max():.2f}). Raise draws, and "
                "check that the posterior is proper.",
                ConvergenceWarning,
            )
        return frame

    def sample_abc(
        self,
        log_prior: LogPrior = None,
        draws: int = 2000,
        rng: Seed = None,
        *,
        simulations: int = 10_000,
        n_jobs: int | None = None,
    ) -> pd.DataFrame:
        """Approximate Bayesian computation, with the rescaled score as the summary.

        Data are simulated at proposed parameters. Their summary is the composite
        score at the estimate, scaled to variance I; for the observed data it is zero.
        The nearest tenth are kept, weighted by the prior, and adjusted by regression.

        Parameters
        ----------
        log_prior, draws, rng
            As for ``sample_posterior``.
        simulations : int
        n_jobs : int, optional
            The number of joblib workers.

        Returns
        -------
        DataFrame
            Draws with replacement. ``attrs`` holds their ``ess``, and the
            ``tolerance``: the largest summary kept.
        """
        adjusted, objective, x = self._adjusted("none"), self.model._objective, self._x
        objective.simulated(x, np.random.default_rng(0))  # raises if it cannot
        root = adjusted.frame @ np.linalg.cholesky(adjusted.cov)
        prior = self._prior(root, log_prior)
        rescale = np.linalg.pinv(root, 0) @ self._maximum.bread.solve(np.eye(len(x)))

        def summary(z: Array, generator: np.random.Generator) -> Array:
            if not objective.is_admissible(x + root @ z):
                return np.full(len(z), np.inf)
            return rescale @ objective.simulated(x + root @ z, generator).score(x)

        counts = (
            check_count("draws", draws),
            check_count("simulations", simulations, 100),
        )
        z, found = posterior.abc_draws(
            summary, prior, root.shape[1], *counts, rng, n_jobs
        )
        frame = pd.DataFrame(
            self._natural_draws(z, root), columns=self.model.param_names
        )
        frame.attrs = dict(found)
        if found["ess"] < 100:
            warn(
                f"ABC kept only {found['ess']:.0f} draws' worth; raise simulations.",
                ConvergenceWarning,
            )
        return frame
