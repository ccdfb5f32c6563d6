"""Polychoric and tetrachoric correlations."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr

from compositelik._linalg import is_positive_definite
from compositelik._types import Array, Mask
from compositelik.base.questionnaire import Questionnaire, as_columns, read_items
from compositelik.densities.tails import LOG_ROOT
from compositelik.errors import BoundaryWarning, DataWarning, check_level, listing, warn
from compositelik.inference.intervals import quantile, wald_interval
from compositelik.likelihoods.item_pairs import ItemPairs
from compositelik.likelihoods.items import Terms
from compositelik.structures.domains import Between

EDGE = 1 - 1e-12


@dataclass(frozen=True)
class PolychoricResults:
    """Latent correlations of ordinal items. ``numpy.asarray`` gives the matrix.

    Attributes
    ----------
    correlation : DataFrame
        NaN for two items that the rows do not compare.
    bse : DataFrame
        Sandwich standard errors, which allow for the estimated thresholds. They
        are 0 on the diagonal, and NaN for a correlation of 1 or -1.
    thresholds, thresholds_bse : DataFrame
        A row for each item, padded with NaN where it has fewer levels.
    nobs : DataFrame
        The number of rows that answer both items.
    """

    correlation: pd.DataFrame
    bse: pd.DataFrame
    thresholds: pd.DataFrame
    thresholds_bse: pd.DataFrame
    nobs: pd.DataFrame

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Each correlation with its interval, on Fisher's scale.

        Parameters
        ----------
        alpha : float
            One minus the coverage.

        Returns
        -------
        DataFrame
            One row for each pair of items, with ``correlation``, ``se``, ``lower``
            and ``upper``.
        """
        names, pairs = self.bse.index, np.triu_indices(len(self.bse), 1)
        value, error = self.correlation.to_numpy()[pairs], self.bse.to_numpy()[pairs]
        critical = quantile(check_level(alpha), np.inf)
        lower, upper = wald_interval(Between(), value, error, 0.0, critical).T
        return pd.DataFrame(
            {"correlation": value, "se": error, "lower": lower, "upper": upper},
            pd.MultiIndex.from_arrays([names[each] for each in pairs]),
        )

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return self.correlation.to_numpy(dtype, copy=True)

    def __repr__(self) -> str:
        return f"Polychoric correlations\n{self.correlation.round(3)!r}"


def polychoric(frame: Any, *, missing: str = "none") -> PolychoricResults:
    """The polychoric correlation matrix; for binary items, the tetrachoric one.

    Thresholds come from each item's own answers. Each correlation then maximises the
    likelihood of its pair's table, over the rows that answer both. Empty cells get
    no continuity correction.

    Parameters
    ----------
    frame : DataFrame or array_like
        A column for each item, of whole numbers or an ordered Categorical. NaN is a
        missing answer.
    missing : {"none", "drop", "raise"}
        ``"raise"`` makes any missing answer an error.

    Returns
    -------
    PolychoricResults

    Examples
    --------
    >>> import numpy as np
    >>> import compositelik as cl
    >>> answers = np.repeat([[0, 0], [0, 1], [1, 0], [1, 1]], [40, 20, 20, 40], axis=0)
    >>> round(float(cl.polychoric(answers).correlation.loc["y1", "y2"]), 6)
    0.5
    """
    table = as_columns(frame)
    sample, declared = read_items(table, list(range(table.shape[1])), [], missing)
    known, answers = Questionnaire.of(
        sample, declared, [], "Leave it out, or recode it."
    )
    items, names = known.items, known.names
    data = ItemPairs(items, answers, 1 - np.eye(len(names)), adaptive=False)

    z, edge = data.from_moments(), data.lacks_discord()
    rho, cuts = np.split(z, [items.n_pairs])
    # A table with one row or one column in use says nothing of the dependence.
    pair, spans = items.places(data.cells.levels)[1], []
    for levels in data.cells.levels:
        owners = np.unique(pair * items.whole + levels) // items.whole
        spans.append(np.bincount(owners, minlength=items.n_pairs) > 1)
    compared = spans[0] & spans[1]
    _maximize(data, z, compared)
    extreme = compared & _is_extreme(data, z, edge)
    errors = np.where(compared & ~extreme, _errors(data, z), np.nan)
    rho[extreme], rho[~compared] = np.sign(rho[extreme]), np.nan

    def square(values: Array, diagonal: Any) -> pd.DataFrame:
        matrix = np.append(values, values[:1])[items.pair[:-1, :-1]]
        np.fill_diagonal(matrix, diagonal)
        return pd.DataFrame(matrix, names, names)

    def pairs(chosen: Mask) -> str:
        return listing((names[j], names[k]) for j, k in np.array(items.pairs).T[chosen])

    matrix, answered = square(rho, 1.0), data.seen.sum(0)
    if extreme.any():
        warn(
            f"The tables of {pairs(extreme)} have empty cells that drive the "
            "correlation to 1 or -1, so its standard error is withheld. Merge levels, "
            "or leave out one item of each pair.",
            BoundaryWarning,
        )
    if not compared.all():
        warn(
            f"The correlations of {pairs(~compared)} are NaN: no rows answer both "
            "items, or one item is constant in those that do.",
            DataWarning,
        )
    elif not extreme.any() and not is_positive_definite(matrix.to_numpy()):
        warn(
            "The polychoric matrix is not positive definite, since each entry is "
            "estimated on its own. The entries and their errors are still valid.",
            BoundaryWarning,
        )
    spread = np.sqrt(ndtr(cuts) * ndtr(-cuts) / answered[items.owner])
    return PolychoricResults(
        matrix,
        square(errors, 0.0),
        known.by_cut(cuts),
        known.by_cut(spread * np.exp(cuts**2 / 2 + LOG_ROOT)),
        square(data.totals[items.pairs].round().astype(int), answered),
    )


def _tables(data: ItemPairs, chosen: Mask) -> Terms:
    at = chosen[data.items.places(data.cells.levels)[1]]
    return Terms(*(each[..., at] for each in data.cells))


def _maximize(data: ItemPairs, z: Array, active: Mask) -> None:
    """Move each correlation in z to its maximum, by Newton steps inside a bracket."""
    rho = z[: len(active)]
    low, high = np.full(len(rho), -EDGE), np.full(len(rho), EDGE)
    for _ in range(100):
        sums = data.items.add_up(z, iter([_tables(data, active)]), 2)
        slope = sums.score[: len(rho)]
        low, high = np.where(slope > 0, rho, low), np.where(slope < 0, rho, high)
        trial = rho + slope / np.maximum(-sums.among_rho, 1e-200)
        trial = np.where((low <= trial) & (trial <= high), trial, (low + high) / 2)
        moved = active & (np.abs(trial - rho) > 1e-6 * (1 - rho**2))
        rho[active], active = trial[active], moved
        if not active.any():
            break


def _is_extreme(data: ItemPairs, z: Array, edge: Array) -> Mask:
    """Whether the likelihood is as high at the boundary as where the search ended."""
    cells, m = _tables(data, edge != 0), len(edge)
    pair = data.items.places(cells.levels)[1]
    here, there = (
        np.bincount(pair, cells.weight * data.items.evaluate(each, cells, 0).value, m)
        for each in (z, np.append(edge * EDGE, z[m:]))
    )
    return (edge * z[:m] > 0) & (there > here - 1e-8)


def _errors(data: ItemPairs, z: Array) -> Array:
    """From each row's influence: its own score, and its pull on the thresholds."""
    items, cells, m = data.items, data.cells, data.items.n_pairs
    sums, cuts, own = data.sums(z, 2), z[m:], items.item[: items.whole]
    counts = data.counts[: items.whole]
    below = np.arange(items.whole) <= items.below_cut[:, None]
    pull = (below - ndtr(cuts)[:, None]) * (own == items.owner[:, None])
    pull *= (np.exp(cuts**2 / 2 + LOG_ROOT) / np.bincount(own, counts)[items.owner])[
        :, None
    ]
    # For each level and partner, the change in that pair's score.
    slopes = np.zeros((len(cuts), len(items.sizes)))
    (pair, cut), ends = sums.mixed.coords, np.array(items.pairs)
    slopes[cut, ends[:, pair].sum(0) - items.owner[cut]] = sums.mixed.data
    shift, (a, b) = pull.T @ slopes, cells.levels

    first, second = shift[a, own[b]], shift[b, own[a]]
    whole = items.evaluate(z, cells, 1).gradient[4] + first + second
    # Rows that answer one item of a pair move its thresholds too.
    paired = cells.weight * (whole**2 - first**2 - second**2)
    variance = np.bincount(items.pair[own[a], own[b]], paired, m + 1)
    variance += np.bincount(
        items.pair[own, :-1].ravel(), (counts[:, None] * shift**2).ravel(), m + 1
    )
    return np.sqrt(variance[:m].clip(0)) / np.maximum(-sums.among_rho, 1e-200)
