"""The results of a Gaussian field: kriging, and the variogram."""

from typing import Any

import numpy as np
import pandas as pd

from compositelik._types import Array
from compositelik.base import places
from compositelik.base.core import NO_DATA
from compositelik.base.formula import as_frame
from compositelik.base.intake import PANDAS, as_container, check_alignment
from compositelik.base.prediction import PredictionResults, read_exog
from compositelik.base.results import CompositeLikelihoodResults
from compositelik.errors import (
    DataWarning,
    UnavailableError,
    check_count,
    listing,
    warn,
)
from compositelik.graphics import maps
from compositelik.inference.kriging import krige


class FieldResults(CompositeLikelihoodResults):
    """The results of ``GaussianField``."""

    def krige(
        self,
        exog: Any = None,
        coords: Any = None,
        *,
        groups: Any = None,
        neighbors: int | None = None,
        transform: bool = True,
    ) -> PredictionResults:
        """Predict the field at new places from the responses around them.

        The intervals include the error of the coefficients, and take the correlation
        as known. Those for the mean are for the field without its nugget; those for
        a new response include it.

        Parameters
        ----------
        exog : DataFrame, dict or array_like, optional
            The regressors of the new places; not needed for a constant mean. With
            neither this nor ``coords``, the model's own rows, observed or not.
        coords : array_like or list of str, optional
            The new places. By default, the columns of ``exog`` that bear the names
            of the fit's coordinates.
        groups : array_like or label, optional
            For replicated fields, the one that each place belongs to; by default a
            column of ``exog`` likewise. An unknown label gets the mean alone.
        neighbors : int, optional
            Use only so many nearest sites. By default all are used, or 40 in a field
            of more than 2,000.
        transform : bool
            False takes rows of the design, even if the model has a formula.

        Returns
        -------
        PredictionResults
        """
        model, objective = self.model, self.model._objective
        design, index, coords, groups = self._new_rows(exog, coords, groups, transform)
        usable, k = np.isfinite(coords).all(1), objective.n_coef
        field = np.zeros(len(coords), dtype=np.intp)
        if model._fields is not None:
            field = model._fields.get_indexer(groups)
            if field.max() < 0:
                warn(
                    "None of these groups is in the fit; they get the mean.",
                    DataWarning,
                )
        sites = places.make_sites(
            coords[usable], field[usable], model._options["metric"]
        )
        count = None if neighbors is None else check_count("neighbors", neighbors)
        rows = np.vstack([objective.data[:-1], objective.residuals(self._x)])
        carried, left = (
            np.full((k + 1, len(coords)), np.nan),
            np.full(len(coords), np.nan),
        )
        rest = self._x[k + 1 :]
        carried[:, usable], left[usable] = krige(
            objective.field, rest, rows, sites, count
        )
        gradient = design @ self._coordinates.block - carried[:-1].T
        nugget = objective.field.values(rest)["nugget"]
        variance = self._x[k] * np.maximum(left - nugget, 0)
        if k:
            variance += self._variances_in(np.arange(k), gradient)
        mean = design @ self.params[:k] + carried[-1]
        return PredictionResults(
            mean, variance, self._x[k] * nugget, self._df, index, model.data
        )

    def _new_rows(
        self, exog: Any, coords: Any, groups: Any, transform: bool
    ) -> tuple[Array, Any, Array, Any]:
        """The design, the labels, the coordinates and the groups of the new places."""
        model, sample = self.model, self.model._sample
        if sample is None:
            raise UnavailableError(NO_DATA)
        axes, own_groups = model._options["axes"], sample.all_extras.get("groups")
        if exog is None and coords is None:
            rows = np.arange(len(sample.endog))
            own = None if own_groups is None else sample.take("groups", rows)
            return (
                model.exog,
                model.data.index,
                places.coordinates(sample, axes, rows),
                own,
            )
        frame = (
            as_frame(exog)
            if hasattr(exog, "to_pandas") or isinstance(exog, dict)
            else exog
        )
        found = places.new_coordinates(frame, coords, axes)
        if exog is None:
            if np.ptp(model.exog, axis=0).any():
                raise ValueError(
                    f"exog must give {listing(model.exog_names)} at the new places."
                )
            design = np.tile(model.exog[0], (len(found), 1))
            index = coords.index if isinstance(coords, PANDAS) else None
        else:
            design, index = read_exog(model, frame, transform)
        if not len(found):
            raise ValueError("There are no new places to predict.")
        if isinstance(frame, pd.DataFrame) and isinstance(groups, str):
            groups = frame.get(groups, groups)
        given = {"exog": frame, "coords": coords, "groups": groups}
        given = {k: v for k, v in given.items() if isinstance(v, PANDAS)}
        shapes = {"coords": found, "exog": design}
        if np.ndim(groups):
            shapes["groups"] = as_container(groups)
        check_alignment(shapes | given, list(given))
        if own_groups is None:
            if groups is not None:
                raise ValueError("The model has one field, so leave groups out.")
            return design, index, found, None
        if groups is None and isinstance(frame, pd.DataFrame):
            groups = frame.get(getattr(own_groups, "name", None))
        if groups is None:
            raise ValueError(
                "The model has several fields; give the groups of the new places."
            )
        return design, index, found, np.broadcast_to(as_container(groups), len(found))

    def predict(
        self,
        exog: Any = None,
        transform: bool = True,
        *,
        coords: Any = None,
        **options: Any,
    ) -> Any:
        """The regression mean or, with ``coords``, the kriged field.

        Parameters
        ----------
        exog, transform
            New regressors, as in statsmodels; by default the model's own.
        coords, **options
            As for ``krige``.

        Returns
        -------
        Series or ndarray
        """
        if coords is None and not options:
            return super().predict(exog, transform)
        return self.krige(exog, coords, transform=transform, **options).predicted_mean

    def get_prediction(
        self,
        exog: Any = None,
        transform: bool = True,
        *,
        coords: Any = None,
        **options: Any,
    ) -> PredictionResults:
        """``predict``, with intervals for it and for a new response.

        Parameters
        ----------
        exog, transform, coords, **options
            As for ``predict``.

        Returns
        -------
        PredictionResults
        """
        if coords is None and not options:
            return super().get_prediction(exog, transform)
        return self.krige(exog, coords, transform=transform, **options)

    def variogram(self, max_dist: float | None = None, bins: int = 15) -> pd.DataFrame:
        """The residuals' semivariance by distance, beside the fitted one.

        Parameters
        ----------
        max_dist : float, optional
            By default four times the distance at which K is exp(-1), within half of
            the sites' extent.
        bins : int

        Returns
        -------
        DataFrame
            ``distance``, ``pairs``, ``empirical`` and ``fitted``, averaged over the
            pairs of each bin. A large field gives a fixed sample of its pairs.
        """
        objective, k = self.model._objective, self.model._objective.n_coef
        field, rest = objective.field, self._x[k + 1 :]
        sites, residuals = field.sites, objective.residuals(self._x)
        if places.spatial_options(None, max_dist, "euclidean")["max_dist"] is None:
            grid = np.geomspace(sites.spacing / 10, sites.extent, 200)
            inside = grid[field.structure.curve(rest, grid) > np.exp(-1)]
            max_dist = min(4 * inside.max(initial=2 * sites.spacing), sites.span / 2)
        max_dist = min(
            max_dist or np.inf, 2 * sites.extent if sites.spherical else sites.extent
        )
        first, second = sites.sampled_pairs(max_dist, 2_000_000)
        if not len(first):
            raise ValueError(f"No two sites lie within max_dist={max_dist:g}.")
        apart = sites.separation(first, second)
        rho = field.correlation(rest, field.separation(first, second), 0).value
        columns = {
            "distance": apart,
            "empirical": (residuals[first] - residuals[second]) ** 2 / 2,
            "fitted": self._x[k] * (1 - rho),
        }
        count = check_count("bins", bins)
        binned = pd.DataFrame(columns).groupby(
            np.minimum(apart * count // max_dist, count - 1)
        )
        table = binned.mean().assign(pairs=binned.size()).reset_index(drop=True)
        return table[["distance", "pairs", "empirical", "fitted"]]

    plot_variogram = maps.plot_variogram
    plot_map = maps.plot_map
