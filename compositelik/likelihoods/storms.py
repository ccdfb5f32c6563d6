"""Exact simulation of max-stable processes, on standard Gumbel margins."""

import numpy as np

from compositelik._linalg import chunks
from compositelik._types import Array
from compositelik.structures.extremal import Storms


def draw_maxima(storms: Storms, n: int, count: int, rng: np.random.Generator) -> Array:
    """Repetitions by n sites: algorithm 2 of Dombry, Engelke and Oesting (2016)."""
    result = np.full((count, n), -np.inf)
    for part in chunks(count, n, 200_000):
        maxima = result[part]
        for site in range(n):
            rows = np.arange(len(maxima))
            arrival = rng.standard_exponential(len(rows))
            while (higher := -np.log(arrival) > maxima[rows, site]).any():
                rows, arrival = rows[higher], arrival[higher]
                storm = storms(site, len(rows), rng) - np.log(arrival)[:, None]
                # One that tops an earlier site has been accounted for there.
                new = (storm[:, :site] < maxima[rows, :site]).all(1)
                maxima[rows[new]] = np.maximum(maxima[rows[new]], storm[new])
                rows, arrival = rows[~new], arrival[~new]
                arrival += rng.standard_exponential(len(rows))
    return result


def _exceeded(
    storms: Storms, levels: Array, site: int, count: int, rng: np.random.Generator
) -> Array:
    """Where each of so many storms that exceed the level at ``site`` exceeds."""
    height = levels[site] + rng.standard_exponential((count, 1))
    return storms(site, count, rng) + height > levels


def any_exceeds(
    storms: Storms, levels: Array, count: int, rng: np.random.Generator
) -> tuple[float, float]:
    """The probability, and its Monte Carlo error.

    Storms over a site's level come at a known rate; each is shared equally among
    the sites where it exceeds.
    """
    rates, exponent, variance = np.exp(-levels), 0.0, 0.0
    for site, rate in enumerate(rates):
        size = max(round(count * rate / rates.sum()), 100)
        shares = 1 / np.hstack(
            [
                _exceeded(storms, levels, site, part.stop - part.start, rng).sum(1)
                for part in chunks(size, len(levels))
            ]
        )
        exponent += rate * shares.mean()
        variance += rate**2 * shares.var() / size
    return -np.expm1(-exponent), np.exp(-exponent) * np.sqrt(variance)


def all_exceed(
    storms: Storms, levels: Array, count: int, rng: np.random.Generator
) -> tuple[float, float]:
    """The probability, and its Monte Carlo error.

    Years are drawn given that the rarest level is exceeded, so the relative error
    does not grow as the levels rise.
    """
    rates, order, hits = np.exp(-levels), np.argsort(-levels), 0
    given = -np.expm1(-rates[order[0]])
    for part in chunks(count, int(len(levels) * (1 + rates.max()))):
        covered = np.zeros((size := part.stop - part.start, len(levels)), dtype=bool)
        for rank, site in enumerate(order):
            if rank:
                counts = rng.poisson(rates[site], size)
            else:  # a first arrival, and those in the time that it leaves
                left = rates[site] + np.log1p(-given * rng.random(size))
                counts = 1 + rng.poisson(np.maximum(left, 0))
            found = _exceeded(storms, levels, site, counts.sum(), rng)
            found[found[:, order[:rank]].any(1)] = False  # drawn at an earlier site
            storm, where = np.nonzero(found)
            covered[np.repeat(np.arange(size), counts)[storm], where] = True
        hits += int(covered.all(1).sum())
    share = hits / count
    return given * share, given * np.sqrt(max(hits, 1) * (1 - share)) / count
