"""Poisson and binomial regression with a latent Gaussian effect."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from compositelik._types import Array
from compositelik.base.arrange import Arranger
from compositelik.base.constraints import read_params
from compositelik.base.description import Description
from compositelik.base.design import orthonormal, spans_constant
from compositelik.base.families import (
    NO_OFFSET,
    read_family,
    refuse_non_counts,
    total_offset,
)
from compositelik.base.formula import as_frame
from compositelik.base.glmm_results import GLMMResults
from compositelik.base.intake import Sample, as_container, as_floats, as_table
from compositelik.base.latent_model import LatentModel
from compositelik.base.levels import code_levels
from compositelik.base.prediction import read_exog
from compositelik.base.rows import COLUMN
from compositelik.components.arrangement import Arrangement
from compositelik.densities.glm import RESPONSES
from compositelik.errors import listing
from compositelik.likelihoods.responses import Counts
from compositelik.structures.dependence import Effects, Serial
from compositelik.structures.field import Field
from compositelik.structures.spatial import SpatialStructure


class PairwiseGLMM(LatentModel):
    r"""A GLM with a correlated normal effect in its predictor, fitted from pairs.

    Given the effects u, the responses are independent with linear predictor
    :math:`x'\beta + \text{offset} + u`. Each u has variance ``sigma2``. The objective,
    with all constants, is

    .. math:: \sum_{i<j} w_{ij} \log \iint f(y_i \mid u_i) f(y_j \mid u_j)
              \phi(u_i, u_j) \, du_i \, du_j.

    A response in no pair adds its margin. Coefficients are conditional on the effect,
    as in any mixed model.

    Parameters
    ----------
    endog : array_like
        Counts; for the binomial, 0 and 1, or two columns of successes and failures.
        NaN is unobserved. ``model.endog`` then holds the share of successes.
    exog : array_like, optional
        The regressors. None means a constant.
    family : statsmodels family, optional
        ``Poisson()``, the default, or ``Binomial()`` with the logit, probit or
        cloglog link.
    groups : array_like, optional
        Alone, the rows that share one effect: a random intercept. Several columns
        give crossed or nested effects, and each but the last gets its share of
        ``sigma2`` as a parameter. With time or coords, the independent series or
        fields.
    time, coords, max_lag, time_step, neighbors, max_dist, metric, weights, pairs
        As for ``PairwiseOrdinal``.
    cov_struct : str or spatial structure, optional
        As for ``PairwiseOrdinal``. ``"exchangeable"`` adds to the random intercept an
        effect for each row, and ``rho`` is the intercept's share. Responses of 0 and 1
        cannot show such a part, so for them a spatial structure has no nugget.
    offset, exposure : array_like, optional
        Added to the predictor: the one as it is, the other, for Poisson, as its log.
    missing : {"none", "drop", "raise"}
        Whether rows with no observed response stay in ``endog`` as NaN, leave it,
        or are an error. The first two give the same fit.

    References
    ----------
    Bellio, R. and Varin, C. (2005). A pairwise likelihood approach to generalized
    linear models with crossed random effects. Statistical Modelling 5, 217-227.

    Examples
    --------
    >>> import compositelik as cl
    >>> from statsmodels.datasets import sunspots
    >>> data = sunspots.load_pandas().data.round()
    >>> model = cl.PairwiseGLMM.from_formula("SUNACTIVITY ~ 1", data, time="YEAR")
    >>> model.param_names
    ['Intercept', 'sigma2', 'rho']
    """

    results_class = GLMMResults
    _row_options = (*LatentModel._row_options, "offset", "exposure")
    _ordered_responses = True
    _in_groups = "effects"
    _inadmissible = "shares of the latent variance that add up to more than one"

    def __init__(
        self,
        endog: Any,
        exog: Any = None,
        *,
        family: Any = None,
        groups: Any = None,
        time: Any = None,
        coords: Any = None,
        cov_struct: Any = None,
        max_lag: int | None = None,
        offset: Any = None,
        exposure: Any = None,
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
        link, trials = (
            read_family(family, ("poisson", "logit", "probit", "cloglog")),
            None,
        )
        if np.ndim(endog) == 2 and np.shape(endog)[1] > 1:
            endog, trials = _shares(endog, link)
        elif link != "poisson" and endog is not None:
            endog = code_levels(endog)[0]
        if exposure is not None and link != "poisson":
            raise ValueError("exposure is for Poisson counts; use offset.")
        extras = {"offset": offset, "exposure": exposure}
        sample, options = self._read(
            endog, exog, missing, options, trials=trials, **extras
        )
        columns = {
            name: getattr(each, "attrs", {}).get(COLUMN)
            for name, each in extras.items()
            if each is not None
        }
        self._build(sample, family=link, offset_columns=columns, **options)

    def _build(self, sample: Sample, **options: Any) -> None:
        link, everyone = options["family"], np.arange(len(sample.endog))
        by_row = {
            name: as_floats(sample.take(name, everyone), name)
            for name in ("trials", "offset", "exposure")
            if name in sample.all_extras
        }
        trials = by_row.pop("trials", np.ones(len(everyone)))
        self.offset = total_offset(len(everyone), ~np.isnan(sample.endog), **by_row)
        counts = _read_counts(sample, trials, link)
        binary, kind = link != "poisson" and trials.max() == 1, options["cov_struct"]
        if binary and isinstance(kind, SpatialStructure) and kind.nugget is None:
            options["cov_struct"] = replace(kind, nugget=0)
        family = "Poisson" if link == "poisson" else f"Binomial, {link}"
        settings = {"family": link, "offset_columns": options["offset_columns"]}
        description = Description({"Family": family}, settings=settings)
        arranged = Arranger(sample, options, description, True).arrange()
        cells, dependence = arranged[1].cells, arranged[0].dependence
        if binary:
            _check_binary(arranged[0])
        if isinstance(dependence, Effects):
            settings["effects"] = dependence.groupings
        design, coordinates = orthonormal(sample.exog[cells], sample.exog_names)
        responses = Counts(
            counts[cells].astype(np.intp),
            design,
            trials[cells],
            self.offset[cells],
            link,
        )
        self._finish(
            sample,
            options,
            responses,
            arranged,
            coordinates,
            [*sample.exog_names, "sigma2"],
            spans_constant(design.T),
            description,
        )

    def _offset_of(self, given: Any, n: int, offset: Any, exposure: Any) -> Array:
        """The offset of the model's own rows, if ``given`` is None, or of new ones."""
        if given is None and offset is None and exposure is None:
            return self.offset
        parts = {"offset": offset, "exposure": exposure}
        for name, column in self._description.settings["offset_columns"].items():
            if parts[name] is None and (
                hasattr(given, "columns") or isinstance(given, dict)
            ):
                parts[name] = as_frame(given).get(column)
        arrays = {
            name: as_floats(as_container(each), name)
            for name, each in parts.items()
            if each is not None
        }
        wanted = self._description.settings["offset_columns"].keys()
        if offset is None and exposure is None and wanted - arrays.keys():
            raise ValueError(NO_OFFSET)
        return total_offset(n, np.ones(n, dtype=bool), **arrays)

    def _marginal(self, params: Array, exog: Array, offset: Array) -> Any:
        k, link = exog.shape[1], self._description.settings["family"]
        return RESPONSES[link].marginal_mean(
            exog @ params[:k] + offset, float(params[k])
        )

    def _mean(self, params: Array, exog: Array) -> Array:
        return self._marginal(params, exog, self.offset).value

    def predict(
        self, params: Any, exog: Any = None, offset: Any = None, exposure: Any = None
    ) -> Array:
        """The mean count or probability, averaged over the latent effect.

        Parameters
        ----------
        params : array_like or dict
        exog : array_like, optional
            Rows of the design; by default the model's own, with their offset.
        offset, exposure : array_like, optional

        Returns
        -------
        ndarray
        """
        design = read_exog(self, exog, transform=False)[0]
        shift = self._offset_of(exog, len(design), offset, exposure)
        return self._marginal(
            read_params(params, self.param_names), design, shift
        ).value

    def _draw(self, params: Array, count: int, rng: np.random.Generator) -> Array:
        counts = self._latent.draw(self._working(params), count, rng)
        return counts / self._latent.responses.trials[:, None]


def _shares(endog: Any, link: str) -> tuple[Any, Array]:
    """From successes and failures, the share of successes and the trials."""
    given = as_container(endog)
    table, names = as_table(given, "endog")
    if link == "poisson" or table.shape[1] != 2:
        raise ValueError(
            f"endog has {table.shape[1]} columns. It must be one or, with "
            "family=Binomial(), two: successes and failures."
        )
    index = getattr(given, "index", np.arange(len(table)))
    refuse_non_counts(table, lambda rows: index[rows[:20]].tolist(), "endog")
    trials = table.sum(1)
    share = table[:, 0] / np.where(trials > 0, trials, np.nan)
    if isinstance(endog, pd.DataFrame):
        share = pd.Series(share, index, name=(names or ["y"])[0])
    return share, np.where(trials > 0, trials, 1.0)


def _read_counts(sample: Sample, trials: Array, link: str) -> Array:
    counts, name = sample.endog * trials, f"endog {sample.endog_names[0]!r}"
    refuse_non_counts(counts, sample.labels, name)
    if link != "poisson" and (above := np.flatnonzero(sample.endog > 1)).size:
        raise ValueError(
            f"{name} exceeds 1 at rows {listing(sample.labels(above))}. A binomial "
            "response is 0 or 1, or two columns: successes and failures."
        )
    if np.nanmin(sample.endog) == np.nanmax(sample.endog):
        raise ValueError(f"{name} is constant. Check that it is the right column.")
    return np.rint(counts)


def _check_binary(arrangement: Arrangement) -> None:
    """One binary response shows no variance, so only the covariances are known."""
    dependence, apart = arrangement.dependence, arrangement.classes[0]
    distinct = apart.shape[-1]
    if isinstance(dependence, Field):
        distinct = len(np.unique(np.round(apart / dependence.sites.spacing, 5)))
    if not isinstance(dependence, Effects | Serial | Field):
        advice = "Leave cov_struct out for a random intercept, or use PairwiseOrdinal."
    elif distinct <= len(dependence.names):
        advice = "Use pairs at more lags or distances, or fewer groupings."
    else:
        return
    raise ValueError(
        f"Responses of 0 and 1 cannot identify both sigma2 and "
        f"{listing(dependence.names)} on these pairs. {advice}"
    )
