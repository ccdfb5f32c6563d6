"""Probit regression for binary and ordered responses with latent correlation."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from compositelik._types import Array
from compositelik.base.arrange import Arranger
from compositelik.base.constraints import read_params
from compositelik.base.description import Description
from compositelik.base.design import Coordinates, check_rank, orthonormal
from compositelik.base.formula import Terms
from compositelik.base.intake import Sample
from compositelik.base.latent_model import LatentModel
from compositelik.base.levels import code_levels, number_levels
from compositelik.base.ordinal_results import OrdinalResults
from compositelik.base.prediction import read_exog
from compositelik.errors import check_memory
from compositelik.likelihoods.responses import Ordinal, level_probabilities

MOST_LEVELS = 100


class PairwiseOrdinal(LatentModel):
    r"""Ordered probit with correlated latent errors, fitted from pairs.

    A response is in level c if :math:`\tau_{c-1} < x'\beta + e \le \tau_c`, where
    the errors e are jointly standard normal. The objective is

    .. math:: \sum_{i<j} w_{ij} \log P(y_i, y_j),

    over the pairs of a group, a row or a neighbourhood. A response in no pair adds
    its margin. For a binary response, the threshold is minus the probit intercept.

    Parameters
    ----------
    endog : array_like
        Whole numbers, booleans or an ordered Categorical; NaN is unobserved. One
        column shares thresholds and slopes. Several columns each have their own, and
        each row is then an independent unit.
    exog : array_like, optional
        The regressors. A constant named ``const`` or ``Intercept`` is dropped.
    groups : array_like, optional
        The independent unit of each row.
    time : array_like, optional
        Times as in ``PairwiseAR1``; for ``"unstructured"``, any labels of occasions.
    coords : array_like, optional
        The place of each row, with one column for each coordinate.
    cov_struct : str or spatial structure, optional
        ``"exchangeable"`` (the default for groups alone), ``"ar1"`` (with time),
        ``"unstructured"`` (for several columns), ``"toeplitz"``, ``"exponential"``
        (with coords), ``"matern"``, ``"powered_exponential"``, or an object such as
        ``Exponential(nugget=0)``.
    max_lag : int, optional
        Pair each response with only so many later ones of its group. By default all
        pairs count, but series of more than 12 times use 3 lags.
    time_step : float, str or Timedelta, optional
        The time that ``rho`` refers to, as in ``PairwiseAR1``.
    neighbors, max_dist, metric
        Which sites are paired, as in ``GaussianField``; by default 10 neighbours.
    weights : {"adaptive", "equal"} or array_like, optional
        By default they are 1, except that exchangeable groups of unequal size are
        weighted as in ``IntraclassPairwise``. Or give one for each group; in a
        series, for each lag; with ``pairs``, for each pair.
    pairs : array_like, optional
        (m, 2) row positions, used exactly as given.
    missing : {"none", "drop", "raise"}
        Whether rows with no observed response stay in ``endog`` as NaN, leave it,
        or are an error. The first two give the same fit.

    References
    ----------
    Varin, C. and Czado, C. (2010). A mixed autoregressive probit model for ordinal
    longitudinal data. Biostatistics 11, 127-138.

    Examples
    --------
    >>> import compositelik as cl
    >>> from statsmodels.datasets import anes96
    >>> data = anes96.load_pandas().data
    >>> results = cl.PairwiseOrdinal.from_formula("selfLR + PID ~ educ", data).fit()
    >>> round(float(results.params["corr(selfLR,PID)"]), 2)
    0.65
    """

    results_class = OrdinalResults
    _ordered_responses = _drops_constant = True
    _in_groups = "exchangeable"
    _inadmissible = "thresholds that do not increase, or a latent correlation of one"

    def __init__(
        self,
        endog: Any,
        exog: Any = None,
        *,
        groups: Any = None,
        time: Any = None,
        coords: Any = None,
        cov_struct: Any = None,
        max_lag: int | None = None,
        time_step: Any = None,
        neighbors: int | None = None,
        max_dist: float | None = None,
        metric: str = "euclidean",
        weights: Any = None,
        pairs: Any = None,
        missing: str = "none",
    ) -> None:
        options = {
            "groups": groups,
            "time": time,
            "coords": coords,
            "cov_struct": cov_struct,
            "max_lag": max_lag,
            "time_step": time_step,
            "neighbors": neighbors,
            "max_dist": max_dist,
            "metric": metric,
            "weights": weights,
            "pairs": pairs,
        }
        endog, declared = (None, {}) if endog is None else code_levels(endog)
        sample, options = self._read(endog, exog, missing, options)
        slopes = [
            j
            for j, name in enumerate(sample.exog_names)
            if name not in ("const", "Intercept") or np.ptp(sample.exog[:, j])
        ]
        names = [sample.exog_names[j] for j in slopes]
        sample = replace(sample, exog=sample.exog[:, slopes], exog_names=names)
        self._build(sample, declared=declared, **options)

    def _build(self, sample: Sample, **options: Any) -> None:
        outcomes, table = (
            sample.endog_names,
            sample.endog.reshape(len(sample.endog), -1),
        )
        numbered = [
            number_levels(column, name, options["declared"].get(j))
            for j, (name, column) in enumerate(zip(outcomes, table.T, strict=True))
        ]
        levels = [labels for _, labels in numbered]
        for name, labels in zip(outcomes, levels, strict=True):
            if len(labels) > MOST_LEVELS:
                raise ValueError(
                    f"endog {name!r} has {len(labels):,} levels, each of which would "
                    "need a threshold. Merge them, or use a model for counts."
                )
        values = [np.unique(each[~np.isnan(each)]).tolist() for each in table.T]
        description = Description({}, settings={"levels": levels, "values": values})
        description.nobs = int((~np.isnan(table)).any(1).sum())
        arranged = Arranger(sample, options, description, False).arrange()
        rows, outcome = np.divmod(arranged[1].cells, len(outcomes))

        # With a constant first, the other columns come out centred.
        exog, columns = np.insert(sample.exog[rows], 0, 1, 1), ["thresholds"]
        design, whole = orthonormal(exog, columns + sample.exog_names)
        for j, name in enumerate(outcomes * (len(outcomes) > 1)):
            where = f" where {name!r} is observed"
            check_rank(exog[outcome == j], columns + sample.exog_names, where)
        n_cuts = np.array([len(each) - 1 for each in levels])
        y = np.array([codes for codes, _ in numbered])[outcome, rows]
        responses = Ordinal(y, np.ascontiguousarray(design[:, 1:]), outcome, n_cuts)

        names, own = sample.exog_names, [""]
        if len(outcomes) > 1:
            names = [f"{y}.{x}" for y in outcomes for x in sample.exog_names]
            own = [f"({y})" for y in outcomes]
        cuts = [
            f"cut{c + 1}{y}" for y, n in zip(own, n_cuts, strict=True) for c in range(n)
        ]
        coordinates = _coordinates(whole, n_cuts)
        self._finish(
            sample,
            options,
            responses,
            arranged,
            coordinates,
            names + cuts,
            False,
            description,
        )

    def _attach_formula(self, formula: str, terms: Terms) -> None:
        terms.dropped = [name for name in terms.names if name not in self.exog_names]
        super()._attach_formula(formula, terms)

    @property
    def levels(self) -> Any:
        """The levels in use, lowest first; for several outcomes, a dict of them."""
        levels = self._description.settings["levels"]
        outcomes = self.data.outcomes
        return dict(zip(outcomes, levels, strict=True)) if levels[1:] else levels[0]

    def _parts(self) -> list[tuple[slice, slice]]:
        """Where each outcome's slopes and thresholds stand among the parameters."""
        levels, k = self._description.settings["levels"], len(self.exog_names)
        ends = len(levels) * k + np.cumsum([0, *(len(each) - 1 for each in levels)])
        return [
            (slice(j * k, (j + 1) * k), slice(ends[j], ends[j + 1]))
            for j in range(len(levels))
        ]

    def _probabilities(self, params: Array, exog: Array) -> list[tuple[Array, Array]]:
        return [
            level_probabilities(params[cuts], exog @ params[slopes])
            for slopes, cuts in self._parts()
        ]

    def _mean(self, params: Array, exog: Array) -> Array:
        found, values = self._probabilities(params, exog), self._description.settings
        means = [p @ v for (p, _), v in zip(found, values["values"], strict=True)]
        return np.array(means).T if means[1:] else means[0]

    def predict(self, params: Any, exog: Any = None) -> Array:
        """The probability of each level.

        Parameters
        ----------
        params : array_like or dict
        exog : array_like, optional
            Rows of the design; by default the model's own.

        Returns
        -------
        ndarray
            One column for each level of the first outcome, then of the next.
        """
        design = read_exog(self, exog, transform=False)[0]
        found = self._probabilities(read_params(params, self.param_names), design)
        return np.hstack([each for each, _ in found])

    def _draw(self, params: Array, count: int, rng: np.random.Generator) -> Array:
        codes = self._latent.draw(self._working(params), count, rng)
        values = self._description.settings["values"]
        starts = np.cumsum([0, *map(len, values)])[self._latent.responses.outcome]
        return np.concatenate(values)[starts[:, None] + codes]

    def _coefficient_names(self) -> list[str]:
        return self.param_names[: self._parts()[-1][0].stop]


def _coordinates(whole: Coordinates, n_cuts: Any) -> Coordinates:
    """Slopes, and thresholds that take up what centring removed from the regressors."""
    q, cuts = len(n_cuts), np.eye(n_cuts.sum())
    check_memory(4 * (q * len(whole.block) + len(cuts)) ** 2, "The model", "Split it.")
    outcome = np.repeat(np.eye(q), n_cuts, axis=0)
    blocks = []
    for matrix in (whole.block, whole.inverse):
        block = block_diag(np.kron(np.eye(q), matrix[1:, 1:]), cuts)
        block[-len(cuts) :, : -len(cuts)] = -np.kron(outcome, matrix[:1, 1:])
        blocks.append(block)
    return Coordinates(blocks[0], blocks[1], np.zeros(len(blocks[0])))
