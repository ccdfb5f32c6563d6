"""Besag's auto-models on a lattice, fitted by pseudo-likelihood."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from compositelik._types import Array, Indices, Mask
from compositelik.base.auto_results import AutoResults
from compositelik.base.constraints import read_params
from compositelik.base.description import Description, Layout
from compositelik.base.design import (
    Coordinates,
    check_rank,
    orthonormal,
    spans_constant,
    working_data,
)
from compositelik.base.families import (
    fit_margins,
    read_family,
    refuse_non_counts,
    total_offset,
)
from compositelik.base.fitted_rows import (
    NEW_ROWS,
    are_fitted_rows,
    named_columns,
    same_values,
)
from compositelik.base.intake import Sample, as_container, as_floats, read_sample
from compositelik.base.model import CompositeLikelihoodModel
from compositelik.base.prediction import read_exog
from compositelik.components.lattice import Lattice, read_adjacency
from compositelik.components.weights import check_weights
from compositelik.densities.glm import RESPONSES
from compositelik.errors import UnavailableError, check_choice, listing
from compositelik.likelihoods.auto import AutoDiscrete, AutoObjective
from compositelik.likelihoods.auto_normal import AutoNormal
from compositelik.likelihoods.responses import Counts

TITLES = {"gaussian": "auto-normal", "logit": "autologistic", "poisson": "auto-Poisson"}


class _Subset(NamedTuple):
    """A lattice of ``size`` sites, of which the data hold only ``sites``."""

    adjacency: Any
    sites: Indices
    size: int


class AutoModel(CompositeLikelihoodModel):
    r"""A Markov random field on one lattice: each site given its neighbours.

    With adjacency :math:`w_{ij}` and the interaction :math:`\theta`, the logit of a
    binary response, or the log of a Poisson mean, is

    .. math:: x_i'\beta + \theta \sum_j w_{ij} y_j,

    and a normal response has variance ``sigma2`` and mean

    .. math:: x_i'\beta + \theta \sum_j w_{ij} (y_j - x_j'\beta).

    The objective is the sum of these conditional log-densities, with all constants.
    They are not independent, so the default standard errors allow for the
    covariances of neighbours' scores. Time and memory are linear in the edges.

    Parameters
    ----------
    endog : array_like
        One response for each site. NaN is unobserved: its neighbours then have no
        conditional of their own, and enter only in those of other sites.
    exog : array_like, optional
        The regressors. None means a constant.
    adjacency : sparse matrix or array_like, or a dict or list of them
        Symmetric with a zero diagonal, in the order of the rows; entries may be
        weights. Each matrix has its own interaction. See ``grid_adjacency``.
    family : statsmodels family, optional
        ``Gaussian()``, the default; ``Binomial()`` for 0 and 1; or ``Poisson()``.
    offset : array_like, optional
        Added to the logit or the log mean, such as the log of an exposure.
    weights : array_like, optional
        One for each site's conditional. A site of weight zero is still a neighbour.
    missing : {"none", "drop", "raise"}
        Whether rows with no observed response stay in ``endog`` as NaN, leave it,
        or are an error. The first two give the same fit.

    References
    ----------
    Besag, J. (1974). Spatial interaction and the statistical analysis of lattice
    systems. Journal of the Royal Statistical Society B 36, 192-236.

    Examples
    --------
    >>> import numpy as np
    >>> import compositelik as cl
    >>> y = np.random.default_rng(0).integers(2, size=(20, 20))
    >>> grid = cl.grid_adjacency(y.shape)
    >>> model = cl.AutoModel(y.ravel(), adjacency=grid, family="binomial")
    >>> model.param_names
    ['const', 'interaction']
    """

    results_class = AutoResults
    _row_options = ("offset",)

    def __init__(
        self,
        endog: Any,
        exog: Any = None,
        *,
        adjacency: Any,
        family: Any = None,
        offset: Any = None,
        weights: Any = None,
        missing: str = "none",
    ) -> None:
        kind = read_family(family, tuple(TITLES))
        if offset is not None and kind == "gaussian":
            raise ValueError("offset is for counts and 0/1; subtract it from endog.")
        sample = read_sample(endog, exog, missing, offset=offset)
        if sample.endog.ndim > 1:
            raise ValueError(
                f"endog has {sample.endog.shape[1]} columns; give one response for "
                "each site. For a grid of values, use values.ravel()."
            )
        sites, size = sample.rows, sample.n_input
        if isinstance(adjacency, _Subset):
            adjacency, sites, size = adjacency[0], adjacency[1][sites], adjacency[2]
        elif isinstance(endog, pd.Series | pd.DataFrame):
            _check_labels(adjacency, endog.index)
        layers = read_adjacency(adjacency, size)
        self._build(sample, family=kind, layers=layers, sites=sites, weights=weights)
        if isinstance(column := getattr(offset, "name", None), str):
            self._description.settings["offset_column"] = column

    @classmethod
    def _subset_options(
        cls, frame: pd.DataFrame, rows: Indices, options: dict[str, Any]
    ) -> dict[str, Any]:
        if len(np.unique(rows)) < len(rows):
            raise ValueError("subset selects a site twice; give a boolean mask.")
        if "adjacency" in options:
            _check_labels(options["adjacency"], frame.index)
            options["adjacency"] = _Subset(options["adjacency"], rows, len(frame))
        return super()._subset_options(frame, rows, options)

    def _build(self, sample: Sample, **options: Any) -> None:
        kind, layers, sites = options["family"], options["layers"], options["sites"]
        cells = np.flatnonzero(~np.isnan(sample.endog))
        lattice = Lattice(list(layers.values()), sites[cells])
        names = [*sample.exog_names, *layers, *["sigma2"] * (kind == "gaussian")]
        given = check_weights(options["weights"], (lattice.size,), "one for each site")
        weights = (lattice.surrounded * (1.0 if given is None else given))[sites[cells]]
        if given is not None:
            options["weights"] = given
        if (used := np.count_nonzero(weights)) <= len(names):
            raise ValueError(
                f"Only {used} sites are observed together with all of their "
                f"neighbours, too few for {len(names)} parameters. Use smaller "
                "neighbourhoods, or leave cells that do not exist out of adjacency."
            )
        self._offset = np.zeros(len(sites))
        if "offset" in sample.all_extras:
            every = np.arange(len(sites))
            self._offset = as_floats(sample.take("offset", every), "offset")
        if kind == "gaussian":
            objective, coordinates = _normal(sample, cells, lattice, weights, names)
        else:
            _check_responses(sample, kind, cells[weights > 0])
            coordinates = orthonormal(sample.exog[cells], sample.exog_names)[1]
            design = np.full((len(sample.exog_names) + 1, lattice.size), np.nan)
            design[:-1, sites] = (sample.exog @ coordinates.block).T
            design[-1, sites] = self._offset
            y = np.rint(sample.endog[cells])
            objective = AutoDiscrete(y, design, lattice, weights, kind)
            objective.initial = coordinates.to_working(
                _glm_estimate(objective, sample.exog[cells], names)
            )
        own = np.arange(len(cells))
        self._setup(
            sample,
            options,
            objective,
            coordinates,
            Layout(cells, own, cells, len(sites)),
            names,
            spans_constant(objective.design),
            _describe(objective, kind, given is not None),
        )
        self._description.settings["has_offset"] = "offset" in sample.all_extras

    @property
    def _auto(self) -> Any:
        return self._objective

    def _neighbor_sums(self, values: Array) -> Array:
        """For each interaction and row, the sum over its neighbours; else NaN."""
        lattice, sites = self._auto.lattice, self._options["sites"]
        sums = lattice.sums(lattice.spread(values[self._layout.cells]))[:, sites]
        sums[:, ~lattice.surrounded[sites]] = np.nan
        return sums

    def _read_sites(
        self, exog: Any, transform: bool, offset: Any
    ) -> tuple[Array, pd.Index | None, bool, Any]:
        """The design, its labels, whether these are the fitted rows, and the offset."""
        design, index = read_exog(self, exog, transform)
        frame = named_columns(exog)
        if isinstance(offset, str):
            if offset not in frame:
                raise ValueError(
                    f"offset={offset!r} is not a column of exog. Give a table that has "
                    "it, or the values themselves."
                )
            offset = frame[offset]
        if offset is not None:
            offset = as_floats(np.asarray(offset), "offset")
        own = exog is None or are_fitted_rows(self, design, index, frame)
        column = self._description.settings.get("offset_column")
        if own and offset is None and column in frame:
            own = same_values(frame[column], self._offset)
        return design, index, own, offset

    def _predicted(
        self,
        params: Array,
        design: Array,
        own: bool = True,
        which: str | None = None,
        sums: Any = None,
        offset: Any = None,
    ) -> tuple[Array, Array, Array | None]:
        """Means, their gradients in the leading parameters, and a normal variance."""
        kind, (n, k) = self._description.settings["family"], design.shape
        normal = kind == "gaussian"
        coef, links = params[:k], params[k : len(params) - normal]
        if offset is None:
            if not own and self._description.settings["has_offset"]:
                raise ValueError(
                    "The fit has an offset, so new rows need one too. Give it by that "
                    f"keyword; offset=0 predicts rates. {NEW_ROWS}"
                )
            offset = self._offset if own else 0.0
        eta = design @ coef + total_offset(n, False, offset)
        which = which or ("marginal" if normal and sums is None else "conditional")
        if check_choice("which", which, ("conditional", "marginal")) == "marginal":
            if not normal:
                raise UnavailableError(
                    "The marginal mean has no closed form; average draws of simulate."
                )
            return eta, np.pad(design, [(0, 0), (0, len(links))]), None
        if sums is not None:
            sums = _read_sums(sums, n, len(links))
        elif not own:
            raise UnavailableError(
                "The mean of a new site depends on its neighbours; give neighbor_sums."
                f" {NEW_ROWS}"
            )
        elif normal:
            sums = self._neighbor_sums(self.endog - self.exog @ coef).T
            design = design - np.tensordot(links, self._neighbor_sums(self.exog), 1)
        else:
            sums = self._neighbor_sums(self.endog).T
        eta, gradient = eta + sums @ links, np.hstack([design, sums])
        if normal:
            return eta, gradient, params[-1]
        terms = RESPONSES[kind].log_density(0 * eta, np.ones(n), np.nan_to_num(eta), 2)
        mean = np.where(np.isnan(eta), np.nan, -terms[1])
        return mean, -terms[2][:, None] * gradient, None

    def _mean(self, params: Array, exog: Array) -> Array:
        return self._predicted(params, exog)[0]

    def predict(
        self,
        params: Any,
        exog: Any = None,
        *,
        which: str | None = None,
        neighbor_sums: Any = None,
        offset: Any = None,
    ) -> Array:
        """The mean of each site; for counts and 0/1, given its neighbours.

        Parameters
        ----------
        params : array_like or dict
        exog : array_like, optional
            Rows of the design; by default the model's own.
        which, neighbor_sums, offset
            As for the results' ``predict``.

        Returns
        -------
        ndarray
        """
        values = read_params(params, self.param_names)
        design, _, own, offset = self._read_sites(exog, False, offset)
        return self._predicted(values, design, own, which, neighbor_sums, offset)[0]

    def _draw(self, params: Array, count: int, rng: np.random.Generator) -> Array:
        if isinstance(self._objective, AutoNormal):
            return super()._draw(params, count, rng)
        return self._auto.draw(self._working(params), count, rng)

    def _embed_rest(self, other: Any, rest: Array) -> Array:
        """Express the other model's matrices in this one's, as nearly as can be."""
        large, small = self._auto.lattice.layers, other._auto.lattice.layers
        result = np.zeros(self.nparams - len(self.exog_names))
        result[len(large) :] = rest[-1]
        if large[0].shape == small[0].shape:
            gram = np.array([[(a * b).sum() for b in large + small] for a in large])
            mixes = np.linalg.solve(gram[:, : len(large)], gram[:, len(large) :])
            result[: len(large)] = mixes @ rest[: len(small)]
        return result


def _check_labels(adjacency: Any, index: pd.Index) -> None:
    """Matrices match rows by position, so the same labels must be in one order."""
    several = adjacency if isinstance(adjacency, list | tuple) else [adjacency]
    for each in adjacency.values() if isinstance(adjacency, dict) else several:
        for labels in each.axes if isinstance(each, pd.DataFrame) else ():
            if not labels.equals(index) and set(labels) == set(index):
                raise ValueError(
                    "adjacency has the labels of the data in another order. Align it "
                    "with .loc[index, index], or pass an array to match by position."
                )


def _check_responses(sample: Sample, kind: str, used: Indices) -> None:
    y, name = sample.endog, f"endog {sample.endog_names[0]!r}"
    if kind == "poisson":
        advice = "For rates, give the counts with offset=log(size of each site)."
        refuse_non_counts(y, sample.labels, name, advice)
    elif (wrong := np.flatnonzero((y != 0) & (y != 1) & ~np.isnan(y))).size:
        raise ValueError(
            f"{name} is not 0 or 1 at rows {listing(sample.labels(wrong))}, such as "
            f"{y[wrong[0]]:g}. Recode it, with NaN for a missing response."
        )
    if np.ptp(y[used]) == 0:
        raise ValueError(f"{name} is constant. Check that it is the right column.")


def _normal(
    sample: Sample, cells: Indices, lattice: Lattice, weights: Array, names: list[str]
) -> tuple[Any, Coordinates]:
    data, coordinates = working_data(
        sample.endog[cells], sample.exog[cells], sample.endog_names[0], names
    )
    objective, used = AutoNormal(data[-1], data[:-1], lattice, weights), weights > 0
    slopes = objective.predictor(np.zeros(len(names)))[1][:, used]
    check_rank(slopes[objective.links].T, names[objective.links], _SUMS)
    if not used.all() and len(design := data[:-1]):
        reached: Mask = used | (lattice.inner.graph @ used.astype(float) > 0)
        check_rank(sample.exog[cells[reached]], names[: len(design)], _USED)
    if objective.start()[-1] < 1e-20 * data[-1].var():
        raise ValueError(
            f"The neighbours fit endog {sample.endog_names[0]!r} exactly, so its "
            "variance cannot be estimated. Check adjacency."
        )
    return objective, coordinates


_SUMS = " with the neighbours' sums"
_USED = " on the sites in use"


def _glm_estimate(objective: AutoDiscrete, exog: Array, names: list[str]) -> Array:
    """The unweighted estimate. Raises if the data are collinear or separated."""
    used, lattice = objective.weights > 0, objective.lattice
    columns = np.hstack([exog, lattice.inner.sums(objective.y).T])[used]
    check_rank(columns, names, _SUMS)
    design, coordinates = orthonormal(columns, names)
    y, offset = objective.y[used], objective.everywhere[-1, lattice.observed[used]]
    counts = Counts(y.astype(int), design, np.ones(len(y)), offset, objective.family)
    return coordinates.to_natural(fit_margins(counts, coordinates, names)[:-1])


def _read_sums(sums: Any, n: int, k: int) -> Array:
    values = as_floats(np.asarray(as_container(sums)), "neighbor_sums")
    try:
        return np.broadcast_to(values.reshape(-1, k), (n, k))
    except ValueError:
        raise ValueError(
            f"neighbor_sums must have shape ({n}, {k}): a row for each site and a "
            f"column for each interaction. It has {values.shape}."
        ) from None


def _describe(objective: AutoObjective, kind: str, weighted: bool) -> Description:
    lattice = objective.lattice
    facts = {"Family": TITLES[kind], "Components": "full_conditional"}
    facts["Weights"] = "given" if weighted else "equal"
    facts["Neighbor pairs"] = str(lattice.graph.nnz // 2)
    description = Description(facts, nobs=len(objective.y), settings={"family": kind})
    if hidden := np.count_nonzero(lattice.hidden):
        beside = np.count_nonzero(~lattice.surrounded[lattice.observed])
        description.notes.append(
            f"{hidden:,} sites of the lattice are unobserved. The {beside:,} observed "
            "sites next to them have no conditional of their own, and enter only as "
            f"neighbours; {objective.n_obs:,} conditionals remain."
        )
    return description
