"""Max-stable processes for yearly maxima at many sites."""

import sys
from collections import ChainMap
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from compositelik._types import Array
from compositelik.base.constraints import read_params
from compositelik.base.description import Description, Layout
from compositelik.base.design import Coordinates, orthonormal
from compositelik.base.extremes_results import ExtremesResults
from compositelik.base.formula import Terms, as_frame, columns_of
from compositelik.base.intake import Sample, as_container, read_sample
from compositelik.base.model import CompositeLikelihoodModel
from compositelik.base.places import read_structure, spatial_options
from compositelik.base.stations import (
    MARGINS,
    Stations,
    check_maxima,
    choose_pairs,
    distinct_sites,
    match_sites,
    read_coords,
    read_surface,
)
from compositelik.densities.gev import from_gumbel, gumbel_level
from compositelik.errors import UnavailableError, check_choice, listing
from compositelik.likelihoods.extremes import ExtremesObjective
from compositelik.likelihoods.gev_margins import Surfaces
from compositelik.structures.extremal import PROCESSES, ExtremalT, Process, Schlather
from compositelik.structures.spatial import SPATIAL, Matern, SpatialStructure


class MaxStable(CompositeLikelihoodModel):
    r"""A max-stable process with GEV margins, fitted from pairs of sites.

    Years are independent. At each site the maximum has the law

    .. math:: P(Y \le y) = \exp[-\{1 + \xi (y - \mu) / \sigma\}^{-1/\xi}],

    so a positive shape :math:`\xi` is a heavy tail. The objective is the sum of
    :math:`w_{jk} \log f(y_{ij}, y_{ik})` over years and pairs of sites, with all
    constants (Padoan, Ribatet and Sisson 2010). A value in no pair adds its margin.

    The parameters are the coefficients (``loc.Intercept``, ..., ``scale.*``,
    ``shape.*``), then ``range``, ``smoothness`` and, for the extremal-t process,
    ``df``. The Smith process has ``cov11``, ``cov12`` and ``cov22`` instead.

    Parameters
    ----------
    endog : DataFrame or array_like
        Maxima, years by sites, with NaN for gaps. Column labels are matched to the
        index of ``sites``, or else to the one column of it that holds them; the
        columns of an array, to its rows in order.
    sites : DataFrame
        A row for each site, with its coordinates and covariates.
    coords : list of str or array_like
        Columns of ``sites``, or a row of coordinates for each of its rows.
    process : {"brown_resnick", "schlather", "extremal_t", "smith"}
    loc, scale, shape : str
        Formulas over ``sites``, such as ``"x + y"``, all with the identity link.
    margins : {"gev", "frechet"}
        ``"frechet"`` takes the values as unit Fréchet, with no coefficients.
    cov_struct : str or structure, optional
        The correlation of the Schlather and extremal-t processes. A name means no
        nugget; the default is ``"powered_exponential"``. For Brown-Resnick, whose
        semivariogram is (distance / range) ** smoothness and has no nugget, a
        ``PoweredExponential`` can fix the smoothness or add anisotropy.
    neighbors : int, optional
        Pair each site with so many nearest ones. By default all pairs are used.
    max_dist : float, optional
        Use only pairs this close.
    metric : {"euclidean", "great_circle"}
        The second takes longitude and latitude in degrees, and gives kilometres.
    weights : "equal" or array_like, optional
        A symmetric sites by sites matrix of weights for the pairs; by default 1.
    missing : {"none", "drop", "raise"}
        Whether years with no value stay in ``endog`` or leave it, or whether any
        gap is an error.

    Examples
    --------
    >>> import numpy as np
    >>> import pandas as pd
    >>> import compositelik as cl
    >>> rng = np.random.default_rng(0)
    >>> sites = pd.DataFrame(rng.uniform(0, 100, (12, 2)), columns=["x", "y"])
    >>> design = cl.MaxStable(rng.gumbel(size=(200, 12)), sites, coords=["x", "y"])
    >>> maxima = design.simulate([30, 8, 0.1, 40, 1], rng=rng)
    >>> results = cl.MaxStable(maxima, sites, coords=["x", "y"]).fit()
    >>> results.params[:2].round(-1).to_dict()
    {'loc.Intercept': 30.0, 'scale.Intercept': 10.0}
    """

    results_class = ExtremesResults
    _inadmissible = (
        "a site a scale that is not positive, a shape of -1 or less or an end point "
        "that excludes a response; or Smith storms a singular covariance"
    )

    def __init__(
        self,
        endog: Any,
        sites: Any,
        *,
        coords: Any,
        process: str = "brown_resnick",
        loc: str = "1",
        scale: str = "1",
        shape: str = "1",
        margins: str = "gev",
        cov_struct: Any = None,
        neighbors: int | None = None,
        max_dist: float | None = None,
        metric: str = "euclidean",
        weights: Any = None,
        missing: str = "none",
    ) -> None:
        options = spatial_options(neighbors, max_dist, metric)
        structure = _structure(check_choice("process", process, PROCESSES), cov_struct)
        formulas = dict(zip(MARGINS, (loc, scale, shape), strict=True))
        if check_choice("margins", margins, ("gev", "frechet")) == "frechet":
            if given := [name for name, text in formulas.items() if text != "1"]:
                raise ValueError(
                    f"margins='frechet' has no {listing(given)}; use margins='gev'."
                )
            formulas = {}
        table, frame = as_container(endog), as_frame(sites)
        order = match_sites(table, frame, isinstance(sites, pd.DataFrame))
        places, axes = read_coords(coords, frame)
        frame = frame.iloc[order]
        if not isinstance(table, pd.DataFrame):
            table = pd.DataFrame(table, columns=frame.index)
        sample = read_sample(table, None, missing)
        check_maxima(sample, not formulas)
        caller = sys._getframe(1)
        scope = ChainMap(caller.f_locals, caller.f_globals)
        read = [read_surface(*each, frame, scope) for each in formulas.items()]
        self._terms = [terms for _, terms in read]
        states = [terms.state() for terms in self._terms]
        designs = [design for design, _ in read]
        stations = Stations(table.columns, places[order], axes, designs, states)
        kind = next(
            name for name, each in SPATIAL.items() if isinstance(structure, each)
        )
        self._build(
            sample,
            stations=vars(stations),
            process=(process, kind, vars(structure)),
            weights=weights,
            **options,
        )

    def _build(self, sample: Sample, **options: Any) -> None:
        settings = {key: options[key] for key in ("stations", "process", "metric")}
        description = self._description = Description({}, settings=settings)
        stations, process = self._stations, self._process
        sites = distinct_sites(stations.coords, stations.index, options["metric"])
        seen = ~np.isnan(sample.endog)
        years = np.flatnonzero(seen.any(1))
        values, surfaces = sample.endog[years].T, None
        coordinates = Coordinates(np.empty((0, 0)), np.empty((0, 0)), np.empty(0))
        facts, notes = description.facts, description.notes
        facts["Process"] = process.label
        facts["Margins"] = "GEV" if stations.designs else "unit Fréchet"
        facts["Sites"] = str(len(sites))
        network = choose_pairs(sites, process, sample, options, description)
        names = [
            [f"{margin}.{column}" for column in terms["names"]]
            for margin, terms in zip(MARGINS, stations.terms, strict=False)
        ]
        if stations.designs:
            values, surfaces, coordinates = _centred(values, stations.designs, names)
            notes.append(
                "A positive shape means a heavy upper tail. SciPy's genextreme has the "
                "opposite sign: c = -shape."
            )
        else:
            notes.append("The margins are taken as known, so errors leave out theirs.")
        if isinstance(process, Schlather):
            notes.append(
                f"The correlation is {process.structure.describe()}. In this process "
                "even distant sites stay dependent; plot_extremal_coefficient shows "
                "whether the data agree."
            )
        contribution = np.repeat(np.arange(len(years)), seen[years].sum(1))
        self._setup(
            sample,
            options,
            ExtremesObjective(values, network, process, surfaces),
            coordinates,
            Layout(np.flatnonzero(seen), contribution, years, len(seen)),
            [name for block in names for name in block] + process.names,
            True,
            description,
        )

    @property
    def _stations(self) -> Stations:
        return Stations(**self._description.settings["stations"])

    @property
    def _process(self) -> Process:
        name, kind, fields = self._description.settings["process"]
        return PROCESSES[name](SPATIAL[kind](**fields))

    @cached_property
    def _terms(self) -> list[Terms]:
        return [Terms.restore(state) for state in self._stations.terms]

    @classmethod
    def from_formula(cls, *args: Any, **options: Any) -> NoReturn:
        """Not available: the constructor takes a formula for each margin parameter."""
        raise UnavailableError(
            "MaxStable takes its formulas directly: "
            "MaxStable(maxima, sites, coords=['x', 'y'], loc='x + y', scale='x')."
        )

    def _margins(
        self, params: Array, sites: Any
    ) -> tuple[Array, list[Array], pd.Index]:
        """Loc, scale and shape by site, with their designs and the sites' labels."""
        designs, index = self._stations.designs_at(sites, self._terms)
        values = Surfaces(designs).at(params) if designs else np.ones((3, len(index)))
        if (wrong := values[1] <= 0).any():
            raise ValueError(
                f"The scale is not positive at the sites {listing(index[wrong])}: its "
                "linear formula does not reach that far from the fitted sites."
            )
        return values, designs, index

    def _mean(self, params: Array, exog: Array) -> Array:
        return np.tile(self.predict(params, self._stations.index), (len(exog), 1))

    def predict(self, params: Any, exog: Any = None) -> Array:
        """The median maximum; the mean is infinite from a shape of 1 on.

        Parameters
        ----------
        params : array_like or dict
        exog : DataFrame or list, optional
            New sites, or labels of fitted ones.

        Returns
        -------
        ndarray
            One value for each site given; by default shaped as ``endog``.
        """
        values = read_params(params, self.param_names)
        if exog is None:
            self._objective  # noqa: B018 - raises if the data are gone
            return self._mean(values, self.exog)
        return from_gumbel(gumbel_level(2), *self._margins(values, exog)[0])

    def _working(self, params: Any, argument: str = "params") -> Array:
        # To simulate, parameters need not allow the model's own data.
        objective: Any = self._objective
        x = self._coordinates.to_working(
            read_params(params, self.param_names, argument)
        )
        if argument == "params" and objective.defines_law(x):
            return x
        return super()._working(params, argument)

    def hessian(self, params: Any) -> Array:
        """The observed second derivatives of ``loglike``."""
        self.loglikeobs(params)  # raises where the data have no density
        return super().hessian(params)

    def information(self, params: Any) -> Array:
        """The sensitivity H, from about 2,000 years simulated with a fixed seed."""
        objective: Any = self._objective
        expected = objective.expected_sensitivity(self._working(params))
        return self._coordinates.natural_information(expected)

    def _draw(self, params: Array, count: int, rng: np.random.Generator) -> Array:
        draws = self._objective.noise(self._working(params), count, rng)
        if designs := self._stations.designs:
            centre = Surfaces(designs).at(self._coordinates.origin)[0]
            draws += centre[self._layout.cells % len(centre), None]
        return draws

    def _term_params(self, term: str) -> list[str]:
        """A term in every margin, or in one if it is written as ``loc.term``."""
        found = []
        for margin, terms in zip(MARGINS, self._terms, strict=False):
            own = term.removeprefix(f"{margin}.")
            columns = [own] if own in terms.names else []
            if not columns and "=" not in own:
                columns = columns_of(own, terms.spec)
            found += [f"{margin}.{column}" for column in columns]
        return found

    def _embedding(self, other: Any) -> Callable[[Array], Array] | None:
        if type(other) is not type(self):
            return None
        large, small = self._process, other._process
        here, there = self._stations, other._stations
        frees_df = isinstance(large, ExtremalT) and type(small) is Schlather
        if not (frees_df or type(large) is type(small)):
            return None
        if len(here.designs) != len(there.designs):
            return None
        own: Any = self._objective
        matched = there.designs_at(here.index, [])[0]
        k, j = len(other._coordinates.origin), len(small.structure.names)

        def embed(x: Array) -> Array:
            rest, coef = x[k:], []
            if "range" in small.names:
                spatial = large.structure.embed(small.structure, rest[:j])
                rest = np.r_[spatial, rest[j:], [1.0] * frees_df]
            if matched:
                targets = Surfaces(matched).at(other._coordinates.to_natural(x))
                targets -= Surfaces(here.designs).at(self._coordinates.origin)
                both = zip(own.surfaces.designs, targets, strict=True)
                coef = [np.linalg.lstsq(*each)[0] for each in both]
            return np.hstack([*coef, rest])

        return embed


def _structure(process: str, given: Any) -> SpatialStructure:
    if process == "smith" and given is not None:
        raise ValueError(
            "cov_struct does not apply to process='smith', whose storms have the "
            "covariance cov11, cov12, cov22. Leave it out."
        )
    structure = read_structure("powered_exponential" if given is None else given)
    if process == "brown_resnick" and (
        isinstance(structure, Matern) or structure.nugget
    ):
        raise ValueError(
            "process='brown_resnick' has a power variogram, so cov_struct can only be "
            "a PoweredExponential without a nugget. For others, use 'extremal_t'."
        )
    as_given = structure is given and process != "brown_resnick"
    return structure if as_given else replace(structure, nugget=0.0)


def _centred(
    values: Array, designs: list[Array], names: list[list[str]]
) -> tuple[Array, Surfaces, Coordinates]:
    """Centred responses, and orthonormal designs in the unit of their spread."""
    try:
        bases, frames = zip(*map(orthonormal, designs, names), strict=True)
    except ValueError as error:
        reason = (
            str(error).replace("exog", "A formula").replace("observations", "sites")
        )
        raise ValueError(reason) from None
    centre = np.nanmedian(values, axis=1) @ bases[0] / len(values)
    values = values - (bases[0] @ centre)[:, None]
    spread = np.abs(values[~np.isnan(values)])
    unit = np.median(spread) or spread.mean()
    if not 1e-60 < unit < 1e60:
        raise ValueError(
            f"endog varies by {unit:.3g} about its location. Change its unit, or use "
            "fewer terms in loc."
        )
    units = list(zip((unit, unit, 1.0), bases, frames, strict=True))
    block = block_diag(*(size * frame.block for size, _, frame in units))
    inverse = block_diag(*(frame.inverse / size for size, _, frame in units))
    origin = np.pad(frames[0].block @ centre, (0, len(block) - len(centre)))
    surfaces = Surfaces([size * basis for size, basis, _ in units])
    return values, surfaces, Coordinates(block, inverse, origin)
