"""Posterior draws: by ensemble MCMC, and by ABC on the composite score.

Both work in coordinates z in which the estimate is 0 and its covariance is I.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import stats

from compositelik._types import Array, Seed
from compositelik.errors import UnavailableError
from compositelik.inference.replicate import replicate


def split_r_hat(chains: Array) -> Array:
    """Gelman and Rubin's ratio over the halves of steps by walkers by parameters."""
    half = len(chains) // 2
    parts = np.concatenate([chains[:half], chains[half : 2 * half]], axis=1)
    within = parts.var(0, ddof=1).mean(0)
    return np.sqrt((half - 1) / half + parts.mean(0).var(0, ddof=1) / within)


def ensemble_draws(
    log_density: Callable[[Array], float], size: int, draws: int, rng: Seed
) -> tuple[Array, dict[str, Any]]:
    """Nearly independent draws, as steps by walkers by parameters, and diagnostics."""
    try:
        import emcee
    except ImportError:
        raise ImportError("sample_posterior needs emcee: pip install emcee") from None
    generator, least = np.random.default_rng(rng), max(2 * size + 2, 8)
    walkers = next((n for n in range(least, 2 * least) if draws % n == 0), least)
    starts = (
        z
        for z in generator.normal(size=(200 * walkers, size))
        if np.isfinite(log_density(z))
    )
    start = np.array([z for z, _ in zip(starts, range(walkers), strict=False)])
    if len(start) < walkers:
        raise ValueError(
            "log_prior is minus infinity nearly everywhere that the likelihood allows."
        )
    # A posterior near its normal approximation takes independent proposals, and the
    # differential move finds any other.
    wide = stats.multivariate_t(np.zeros(size), df=8 + size)

    def propose(here: Array, state: Any) -> tuple[Array, Array]:
        there = wide.rvs(len(here), random_state=state).reshape(here.shape)
        return there, wide.logpdf(here) - wide.logpdf(there)

    moves = [(emcee.moves.MHMove(propose), 0.6), (emcee.moves.DEMove(), 0.4)]
    sampler = emcee.EnsembleSampler(walkers, size, log_density, moves=moves)
    legacy = np.random.RandomState(generator.integers(2**32))  # emcee's kind of state
    state = emcee.State(start, random_state=legacy.get_state())
    state = sampler.run_mcmc(state, 100 + 20 * size)
    memory = np.nanmax(sampler.get_autocorr_time(discard=50, tol=0))
    thin, steps = int(np.clip(np.ceil(memory), 2, 50)), -(-draws // walkers)
    sampler.reset()
    state = sampler.run_mcmc(state, max(steps * thin, 200))
    for _ in range(4):  # double the run while the walkers disagree
        if split_r_hat(sampler.get_chain()).max() < 1.05:
            break
        state = sampler.run_mcmc(state, sampler.iteration)
    chains = sampler.get_chain()
    thin = len(chains) // steps
    memory = np.maximum(emcee.autocorr.integrated_time(chains, tol=0), thin)
    diagnostics = {"ess": draws * thin / memory, "chains": chains}
    diagnostics["acceptance"] = float(sampler.acceptance_fraction.mean())
    return chains[::-1][::thin][:steps][::-1], diagnostics


def _proposal(
    summary: Callable[[Array, np.random.Generator], Array],
    log_prior: Callable[[Array], float],
    size: int,
    rng: np.random.Generator,
) -> Array:
    """A draw z from a wide t distribution, its log weight, and its data's summary."""
    z = 1.5 * rng.standard_normal(size) * np.sqrt(5 / rng.chisquare(5))
    weight = log_prior(z) + (5 + size) / 2 * np.log1p(z @ z / (5 * 1.5**2))
    try:
        found = summary(z, rng) if np.isfinite(weight) else np.full(size, np.inf)
    except UnavailableError:  # z defines no distribution, so its prior is zero
        found = np.full(size, np.inf)
    return np.concatenate([z, found, [weight]])


def abc_draws(
    summary: Callable[[Array, np.random.Generator], Array],
    log_prior: Callable[[Array], float],
    size: int,
    draws: int,
    simulations: int,
    rng: Seed,
    n_jobs: int | None,
) -> tuple[Array, dict[str, float]]:
    """Importance ABC for a summary that is zero at the observed data."""
    generator = np.random.default_rng(rng)
    task = partial(_proposal, summary, log_prior, size)
    rows = np.array(replicate(task, simulations, generator, n_jobs, "ABC"))
    z, found, weight = rows[:, :size], rows[:, size:-1], rows[:, -1]
    distance = np.nan_to_num(np.linalg.norm(found, axis=1), nan=np.inf, posinf=np.inf)
    near = np.argsort(distance)[: max(simulations // 10, 10 * size)]
    if len(near) < 10 * size or not np.isfinite(distance[near]).all():
        raise UnavailableError(
            "Too few proposals could be simulated; raise simulations."
        )
    weight = np.exp(weight[near] - weight[near].max())
    weight /= weight.sum()
    # Take out the linear effect of the distance that remains (Beaumont's adjustment).
    design = np.column_stack([np.ones(len(near)), found[near]])
    root = np.sqrt(weight)[:, None]
    adjusted = (
        z[near] - found[near] @ np.linalg.lstsq(design * root, z[near] * root)[0][1:]
    )
    weight *= np.isfinite([log_prior(each) for each in adjusted])
    weight /= weight.sum()
    diagnostics = {
        "ess": float(1 / (weight @ weight)),
        "tolerance": float(distance[near[-1]]),
    }
    return adjusted[generator.choice(len(near), draws, p=weight)], diagnostics
