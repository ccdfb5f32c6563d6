"""The results of a max-stable fit: return levels, joint risks and dependence."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import exprel
from scipy.stats import rankdata

from compositelik._types import Array, Seed
from compositelik.base.intake import as_container, as_floats
from compositelik.base.prediction import PredictionResults
from compositelik.base.results import CompositeLikelihoodResults
from compositelik.base.stations import MARGINS, distinct_sites
from compositelik.densities import gev
from compositelik.errors import check_choice, check_count, check_level, listing
from compositelik.graphics import extremes, plots
from compositelik.inference import intervals
from compositelik.likelihoods import storms
from compositelik.likelihoods.extremal_pairs import madogram
from compositelik.likelihoods.gev_margins import Surfaces
from compositelik.structures.domains import POSITIVE, Between, Domain, Positive

COLUMNS = ["estimate", "se", "lower", "upper"]


def _numbers(values: Any, name: str, allowed: Any, meaning: str) -> Array:
    array = as_floats(np.ravel(as_container(values)), name)
    if not array.size or not (np.isfinite(array) & allowed(array)).all():
        raise ValueError(f"{name} must be {meaning}, not {listing(array.tolist())}.")
    return array


def _periods(period: Any) -> Array:
    meaning = "finite and above 1, as in 100 for the level with a 1% chance a year"
    return _numbers(period, "period", lambda array: array > 1, meaning)


class ExtremesResults(CompositeLikelihoodResults):
    """The results of ``MaxStable``.

    Where a method takes ``sites``, they are labels of fitted sites, or a DataFrame
    of any sites with the columns that the formulas and ``coords`` name.

    Examples
    --------
    >>> import numpy as np
    >>> import pandas as pd
    >>> import compositelik as cl
    >>> rng = np.random.default_rng(0)
    >>> sites = pd.DataFrame(rng.uniform(0, 100, (12, 2)), columns=["x", "y"])
    >>> design = cl.MaxStable(rng.gumbel(size=(60, 12)), sites, coords=["x", "y"])
    >>> maxima = design.simulate([30, 8, 0.1, 40, 1], rng=rng)
    >>> results = cl.MaxStable(maxima, sites, coords=["x", "y"], loc="x").fit()
    >>> list(results.return_level(100, {"x": [50.0]}))
    ['estimate', 'se', 'lower', 'upper']
    >>> both = results.joint_exceedance([0, 1], period=100)
    >>> bool(both["if_independent"] < both["probability"] < 0.01)
    True
    """

    plot_extremal_coefficient = extremes.plot_extremal_coefficient
    plot_return_levels = extremes.plot_return_levels

    @property
    def _dependence(self) -> Array:
        return self.params[len(self._coordinates.origin) :]

    def _scales(self) -> dict[int, Domain]:
        """A constant scale or shape that comes out low has too small an error, too."""
        scales, names = super()._scales(), self.model.param_names
        for margin, terms in zip(MARGINS, self.model._stations.terms, strict=False):
            if margin != "loc" and terms["names"] == ["Intercept"]:
                i = names.index(f"{margin}.Intercept")
                room = 0.75 * np.sqrt(max(self.n_units, 20)) * self.bse[i]
                if room > 0:
                    shape = Positive(-1.0, floor=min(self.params[i], 0) - room)
                    scales[i] = POSITIVE if margin == "scale" else shape
        return scales

    def margins(self, sites: Any = None) -> pd.DataFrame:
        """The GEV ``loc``, ``scale`` and ``shape`` at ``sites``; by default all."""
        values, _, index = self.model._margins(self.params, sites)
        return pd.DataFrame(values.T, index, list(MARGINS))

    def _margin_cov(self, designs: list[Array], n: int) -> Array:
        """The covariance of loc, scale and shape at each of n sites."""
        if not designs:
            return np.zeros((n, 3, 3))
        surfaces = Surfaces(designs)
        rows = np.zeros((n, 3, k := surfaces.size))
        for a, block in enumerate(surfaces.blocks):
            rows[:, a] = designs[a] @ self._coordinates.block[block]
        return rows @ self._working_cov[:k, :k] @ rows.transpose(0, 2, 1)

    def return_level(
        self, period: Any, sites: Any = None, alpha: float = 0.05
    ) -> pd.DataFrame:
        """The level that is exceeded with probability 1 / period in a year.

        The error covers all the margins' coefficients. It grows with the level, so
        the interval is built on the scale that makes it constant, and reaches
        further up than down.

        Parameters
        ----------
        period : float or array_like
            In rows of ``endog``; above 1.
        sites : list or DataFrame, optional
            By default all fitted sites.
        alpha : float
            One minus the coverage.

        Returns
        -------
        DataFrame
            ``estimate``, ``se``, ``lower`` and ``upper`` by site; for an array of
            periods, by site and period.
        """
        periods = _periods(period)
        critical = intervals.quantile(check_level(alpha), self._df)
        values, designs, index = self.model._margins(self.params, sites)
        u, (loc, scale, shape) = gev.gumbel_level(periods), values[..., None]
        cov = self._margin_cov(designs, len(index))
        gradient = gev.level_gradient(u, scale, shape)
        pull = gradient @ cov
        error = np.sqrt(np.maximum(np.vecdot(gradient, pull), 0))
        # Move a little in the direction that changes the level most, to see how the
        # error follows. Errors of loc and scale are proportional to the scale.
        safe, step = np.where(error > 0, error, np.inf), 1e-4
        move = step * pull / safe[..., None]
        moved = gev.level_gradient(u, scale + move[..., 1], shape + move[..., 2])
        moved[..., :2] *= (1 + move[..., 1] / scale)[..., None]
        growth = (np.vecdot(moved, moved @ cov) - error**2) / (2 * step * safe**2)
        level = gev.from_gumbel(u, loc, scale, shape)
        # A record that lacks the largest storms understates both the shape and its
        # error. Simulation set this allowance, which follows the shape's part and
        # is larger under a bounded tail.
        spread = np.sqrt(np.maximum(cov[:, 2, 2:], 0) * max(self.n_units, 20))
        lean = 1.8 * pull[..., 2] / safe / np.where(spread > 0, spread, np.inf)
        lean = np.clip(lean * (1 - 3 * shape.clip(-0.3, 0)), -0.35, 0.35)
        growth = (growth + lean).clip(-1, 1)
        ends = (sign * critical * (1 + abs(lean) / 2) + lean / 3 for sign in (-1, 1))
        lower, upper = ends
        # Far out, what is left is nearly all in the upper limit.
        extra = (4 - 40 * shape.clip(-0.3, 0)) * np.clip(u / 4.6, 0, 1)
        upper = upper * (1 + extra / max(self.n_units, 20))
        limits = [level + z * error * exprel(z * growth) for z in (lower, upper)]
        if np.ndim(period):
            names = [index.name or "site", "period"]
            index = pd.MultiIndex.from_product(
                [index.to_flat_index(), periods], names=names
            )
        table = np.reshape([level, error, *limits], (4, -1)).T
        return pd.DataFrame(table, index, COLUMNS)

    def predict(self, exog: Any = None, transform: bool = True) -> Any:
        """The median maximum at the sites ``exog``; by default shaped as ``endog``."""
        if exog is not None:
            return self.get_prediction(exog, transform).predicted_mean
        medians = self.model.predict(self.params)
        return pd.DataFrame(medians, self.model.data.index, self.model._stations.index)

    def get_prediction(
        self, exog: Any = None, transform: bool = True
    ) -> PredictionResults:
        """The median maximum at the sites ``exog``, or all, with its interval."""
        if not transform:
            raise ValueError(
                "There are three designs; give sites, with transform=True."
            )
        table = self.return_level(2, exog)
        median, error = table.to_numpy().T[:2]
        data = self.model.data
        return PredictionResults(median, error**2, None, self._df, table.index, data)

    def joint_exceedance(
        self,
        sites: Any,
        levels: Any = None,
        *,
        period: Any = None,
        how: str = "all",
        repetitions: int = 100_000,
        rng: Seed = 0,
    ) -> pd.Series:
        """The probability that sites exceed their levels in the same year.

        It is exact for one or two sites. For more, the storms that exceed some level
        are simulated exactly, so rare levels cost no precision.

        Parameters
        ----------
        sites : list or DataFrame
            None means all fitted sites.
        levels : float, array_like, dict or Series, optional
            One for all sites, one for each in order, or by label.
        period : float or array_like, optional
            In place of ``levels``, each site's own return level.
        how : {"all", "any"}
            Whether every site must exceed, or at least one.
        repetitions, rng
            The size and the seed of the simulation.

        Returns
        -------
        Series
            The ``probability`` at the estimates, its ``simulation_se``, and what it
            would be ``if_independent``.
        """
        every = check_choice("how", how, ("all", "any")) == "all"
        count, model = check_count("repetitions", repetitions, 100), self.model
        u, index = self._gumbel_levels(sites, levels, period)
        metric, process = model._description.settings["metric"], model._process
        places = distinct_sites(model._stations.coords_at(sites), index, metric)
        # Beyond these, a level is certain to be exceeded, or certain not to be.
        rates = np.exp(-u.clip(-4, 700)) * (u < 700)
        chances = -np.expm1(-rates)
        found = apart = chances.prod() if every else -np.expm1(-rates.sum())
        open_, error = np.flatnonzero((chances > 0) & (chances < 1)), 0.0
        settled = (chances == (0 if every else 1)).any()
        u, places = u[open_], places.take(open_)
        if len(u) == 2 and not settled:
            with np.errstate(all="ignore"):
                exponent = process.exponent(self._dependence, u, places)
            shared = max(rates[open_].sum() - exponent, 0)
            found = -np.expm1(-exponent)
            if every:
                found = apart - np.exp(-exponent) * np.expm1(-shared)
        elif len(u) > 2 and not settled:
            draw = process.storms(self._dependence, places)
            estimate = storms.all_exceed if every else storms.any_exceeds
            found, error = estimate(draw, u, count, np.random.default_rng(rng))
        labels = ["probability", "simulation_se", "if_independent"]
        return pd.Series([found, error, apart], labels)

    def _gumbel_levels(
        self, sites: Any, levels: Any, period: Any
    ) -> tuple[Array, pd.Index]:
        if (levels is None) == (period is None):
            raise ValueError("Give either levels or period.")
        (loc, scale, shape), _, index = self.model._margins(self.params, sites)
        name, given = ("period", period) if levels is None else ("levels", levels)
        if isinstance(given, dict | pd.Series):
            if absent := [site for site in index if site not in given]:
                raise ValueError(f"{name} has no value for {listing(absent)}.")
            given = [given[site] for site in index]
        if np.size(given) not in (1, len(index)):
            raise ValueError(f"{name} must be one number, or one for each site.")
        if levels is None:
            return gev.gumbel_level(_periods(given)) + 0 * loc, index
        excess = _numbers(given, name, np.isfinite, "finite") - loc
        with np.errstate(all="ignore"):
            u = gev.to_gumbel(excess, scale, shape, False)[0].value
        return np.where(np.isnan(u), np.copysign(np.inf, excess), u), index

    def extremal_coefficient(
        self, distance: Any, alpha: float = 0.05, *, angle: float = 0.0
    ) -> pd.DataFrame:
        """How many independent sites two sites are worth: from 1 to 2.

        Parameters
        ----------
        distance : float or array_like
        alpha : float
            One minus the coverage.
        angle : float
            The direction, in degrees from the x axis. It matters only for the Smith
            process and under anisotropy.

        Returns
        -------
        DataFrame
            ``estimate``, ``se``, ``lower`` and ``upper``, by distance.
        """
        apart = _numbers(distance, "distance", lambda d: d >= 0, "finite, from 0 up")
        process, k = self.model._process, len(self._coordinates.origin)
        separation = process.along(np.where(apart > 0, apart, 1.0), angle)

        def curve(params: Any) -> Array:
            found = process.coefficient(np.asarray(params)[k:], separation)
            return np.where(apart > 0, found, 1.0)

        with np.errstate(invalid="ignore"):  # a step may leave the domain at its edge
            value, error = self.delta_method(curve, alpha).to_numpy().T[:2]
        error = np.where(self._withheld, np.nan, error)
        critical, inside = (
            intervals.quantile(alpha, self._df),
            (value > 1) & (value < process.weakest),
        )
        limits = intervals.wald_interval(
            Between(1.0, process.weakest), value, error * inside, 0.0, critical
        )
        table = np.column_stack([value, error, limits])
        return pd.DataFrame(table, pd.Index(apart, name="distance"), COLUMNS)

    def madogram(self, bins: int | None = None) -> pd.DataFrame:
        """The F-madogram, and the extremal coefficients that it implies.

        It uses each site's ranks, so it does not rest on the fitted margins. All pairs
        that share two years count, fitted or not; beyond 1,000 sites, only those
        among an evenly spaced selection of the columns.

        Parameters
        ----------
        bins : int, optional
            Average over so many classes of distance, with equally many pairs.

        Returns
        -------
        DataFrame
            ``distance``, the ``years`` in common, ``madogram``, the
            ``extremal_coefficient`` and the ``fitted`` one; by pair, or by class.
        """
        objective, labels = self.model._objective, self.model._stations.index
        sites, process = objective.network.sites, objective.process
        ranks = rankdata(objective.values, axis=1, nan_policy="omit")
        uniform = ranks / (objective.seen.sum(1, keepdims=True) + 1)
        chosen = np.arange(0, len(sites), -(-len(sites) // 1000))
        ends = [chosen[end] for end in np.triu_indices(len(chosen), 1)]
        spread, years = madogram(uniform, *ends)
        separation = sites.separation(*ends, process.directed)
        columns = {"distance": sites.separation(*ends), "years": years.astype(int)}
        columns["madogram"] = spread
        columns["fitted"] = process.coefficient(self._dependence, separation)
        flat = labels.to_flat_index()
        index = pd.MultiIndex.from_arrays(
            [flat[e] for e in ends], names=["first", "second"]
        )
        table = pd.DataFrame(columns, index)[years > 1]
        if bins is not None:
            place = table["distance"].rank(method="min").to_numpy() - 1
            classes = place * check_count("bins", bins) // max(len(table), 1)
            totals = table.mul(table["years"], axis=0).assign(years=table["years"])
            totals = totals.groupby(classes).sum().reset_index(drop=True)
            table = totals.div(totals["years"], axis=0).assign(years=totals["years"])
        implied = (1 + 2 * table["madogram"]) / (1 - 2 * table["madogram"])
        table.insert(3, "extremal_coefficient", implied)
        return table

    def plot_diagnostics(self, *, fig: Any = None) -> Any:
        """Plot the normal scores of the fitted margins, and each year's influence."""
        fig = plots.plot_diagnostics(self, fig=fig)
        fig.axes[-3].set_xlabel("Fitted median")
        return fig
