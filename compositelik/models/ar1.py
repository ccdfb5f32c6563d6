"""Regression with AR(1) errors, in one series or a panel."""

from typing import Any

import numpy as np
import pandas as pd

from compositelik._types import Indices
from compositelik.base.description import Description, Layout
from compositelik.base.design import spans_constant, working_data
from compositelik.base.forecast import SeriesResults
from compositelik.base.intake import Sample
from compositelik.base.model import CompositeLikelihoodModel
from compositelik.base.timeline import Timeline, keep_positions, read_series
from compositelik.components.pairs import chosen_pairs, lagged_pairs, read_pairs
from compositelik.components.weights import check_weights
from compositelik.errors import check_count
from compositelik.likelihoods.regular_series import series_objective
from compositelik.structures.domains import Decay


class PairwiseAR1(CompositeLikelihoodModel):
    r"""Gaussian regression with stationary AR(1) errors, fitted from pairs.

    The errors follow :math:`e_t = a e_{t-1} + u_t`, where :math:`a` is ``ar.L1``
    and the innovation :math:`u_t` has variance ``sigma2``. Two responses d steps
    apart have correlation :math:`a^d`. The objective, with all constants, is

    .. math:: \sum_i \sum_{l=1}^{L} w_l \log f(y_i, y_{i+l}),

    over each observation and its next L = ``max_lag`` observed neighbours. An
    observation in no pair adds its margin. Different series are independent.

    Parameters
    ----------
    endog : array_like
        The response. NaN is an unobserved value, and stays a gap.
    exog : array_like, optional
        The regressors. None means a constant, which is the series' mean.
    time : array_like, optional
        Numbers, dates, periods or durations. By default, the index if it holds
        dates, periods or durations; otherwise the row's position in its series.
    time_step : float, str or Timedelta, optional
        The time that ``ar.L1`` refers to. By default, one unit of a numeric time,
        or the coarsest calendar step that fits all the dates. Where the gaps are
        fractional or all even, ``ar.L1`` is kept positive.
    groups : array_like, optional
        The series of each row.
    max_lag : int
        The number of later neighbours that each observation pairs with.
    weights : {"equal", "optimal"}, ClassWeights or array_like, optional
        One weight for each lag; with ``pairs``, one per pair. By default all are 1.
        ``"optimal"`` estimates a weight for each gap in time.
    pairs : array_like, optional
        (m, 2) row positions, used exactly as given in place of ``max_lag``.
    missing : {"none", "drop", "raise"}
        Whether rows with no observed response stay in ``endog`` as NaN, leave it,
        or are an error. The first two give the same fit.

    References
    ----------
    Jin, Z. (2008). Some results of composite likelihoods: efficiency and higher
    order asymptotics. Talk at the University of Warwick.

    Examples
    --------
    >>> import compositelik as cl
    >>> from statsmodels.datasets import nile
    >>> data = nile.load_pandas().data
    >>> results = cl.PairwiseAR1.from_formula("volume ~ 1", data, time="year").fit()
    >>> round(float(results.params["ar.L1"]), 2)
    0.5
    """

    results_class = SeriesResults
    _row_options = ("groups", "time")

    def __init__(
        self,
        endog: Any,
        exog: Any = None,
        *,
        time: Any = None,
        time_step: Any = None,
        groups: Any = None,
        max_lag: int = 1,
        weights: Any = None,
        pairs: Any = None,
        missing: str = "none",
    ) -> None:
        if check_count("max_lag", max_lag) != 1 and pairs is not None:
            raise ValueError("pairs is used exactly as given; leave max_lag out.")
        self._build(
            read_series(endog, exog, missing, time, groups),
            time_step=time_step,
            max_lag=int(max_lag),
            weights=weights,
            pairs=pairs,
        )

    @classmethod
    def _subset_options(
        cls, frame: pd.DataFrame, rows: Indices, options: dict[str, Any]
    ) -> dict[str, Any]:
        keep_positions(frame, options)
        return super()._subset_options(frame, rows, options)

    def _build(self, sample: Sample, **options: Any) -> None:
        if sample.endog.ndim > 1:
            raise ValueError(
                f"endog must be one column, not {sample.endog.shape[1]}. For a panel, "
                "stack the series and give groups."
            )
        self._timeline = timeline = Timeline(sample, options["time_step"])
        cells, sizes = timeline.cells, timeline.sizes
        position = sample.counting(len(cells))
        y, exog = sample.endog, sample.exog
        if not timeline.in_order:
            y, exog = y[cells], exog.T.take(cells, axis=1).T
        data, coordinates = working_data(
            y, exog, sample.endog_names[0], sample.exog_names
        )

        self.max_lag = max_lag = options["max_lag"]
        facts = {"Components": f"pairwise, lags 1 to {max_lag}", "Weights": "equal"}
        facts["Time step"] = str(timeline.step)
        description = Description(facts)
        if options["pairs"] is None:
            weights = check_weights(options["weights"], (max_lag,), "one for each lag")
            pairs = lagged_pairs(position, sizes, max_lag, weights)
            if max_lag == 1:
                facts["Components"] = "pairwise, adjacent"
            if weights is not None:
                facts["Weights"] = "given"
        else:
            pairs = chosen_pairs(
                read_pairs(options["pairs"], sample.n_input),
                options["weights"],
                sample.positions(cells),
                np.repeat(np.arange(len(sizes)), sizes),
            )
            facts["Components"] = "pairwise"
            description.describe_pairs(pairs, len(cells))
        objective = series_objective(data, timeline.counts, sizes, pairs)
        if isinstance(objective.rho_domain, Decay):
            description.notes.append(
                "The time gaps are fractional or all even, so ar.L1 is kept positive."
            )
        self._setup(
            sample,
            options,
            objective,
            coordinates,
            Layout(cells, position, cells, len(sample.endog)),
            [*sample.exog_names, "ar.L1", "sigma2"],
            spans_constant(data[:-1]),
            description,
        )
