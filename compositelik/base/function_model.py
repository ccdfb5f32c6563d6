"""What the models that are built on a user's function share."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from compositelik._types import Array, Indices
from compositelik.base.clock import read_times
from compositelik.base.constraints import positions
from compositelik.base.description import Description, Layout
from compositelik.base.design import Coordinates
from compositelik.base.intake import (
    Sample,
    as_container,
    as_table,
    code_groups,
    refuse_infinities,
)
from compositelik.base.model import CompositeLikelihoodModel
from compositelik.base.nesting import named_embedding
from compositelik.base.results import CompositeLikelihoodResults
from compositelik.components.weights import check_weights
from compositelik.errors import (
    StandardErrorWarning,
    UnavailableError,
    check_choice,
    listing,
)
from compositelik.likelihoods.function import Dependence, FunctionObjective, Functions
from compositelik.structures.domains import REAL, Closed, Domain

NO_MEAN = "The model is a likelihood alone, with no mean to predict; use delta_method."


def read_start(params: Any, bounds: Any) -> tuple[list[str], Array, list[Domain]]:
    """Names, start values and domains."""
    if not isinstance(params, Mapping | pd.Series) or not len(params):
        raise ValueError("params must map each parameter's name to its start value.")
    names = [str(name) for name in params.keys()]  # noqa: SIM118
    start = np.array([params[name] for name in params.keys()], dtype=float)  # noqa: SIM118
    if bounds is not None and not isinstance(bounds, Mapping):
        if len(bounds) != len(names):
            raise ValueError(
                "bounds must be a dict by name, or one pair for each parameter."
            )
        bounds = dict(zip(names, bounds, strict=True))
    domains: list[Domain] = [REAL] * len(names)
    for i in positions(list(bounds or ()), names, "bounds"):
        lower, upper = bounds[names[i]] or (None, None)
        limits = -np.inf if lower is None else lower, np.inf if upper is None else upper
        if not limits[0] < limits[1]:
            raise ValueError(
                f"bounds of {names[i]!r} must be (lower, upper), not {limits}."
            )
        domains[i] = Closed(*map(float, limits)) if np.isfinite(limits).any() else REAL
    for name, value, domain in zip(names, start, domains, strict=True):
        if not (np.isfinite(value) and domain.contains(value)):
            raise ValueError(
                f"params starts {name!r} at {value:g}, outside its bounds."
            )
    return names, start, domains


def first_values(function: Callable[[Array], Any], start: Array, name: str) -> Array:
    """The function's values at the start, where its own errors should show."""
    with np.errstate(all="ignore"):
        values = np.asarray(function(start.copy()), dtype=float)
    if values.size < 2:
        raise ValueError(
            f"{name} returned one total. Return one log-density for each component, "
            "unsummed: the standard errors come from how those vary."
        )
    if not np.isfinite(values).all():
        where = np.flatnonzero(~np.isfinite(values.reshape(len(values), -1)).all(1))
        raise ValueError(
            f"{name} returned NaN or infinity at the start values, for components "
            f"{listing(where.tolist())}. Leave out those with missing data, and start "
            "where every density is positive."
        )
    return values


def _dependence(sample: Sample, coords: Any) -> tuple[Dependence, pd.Index, str]:
    """The blocks of the rows, the blocks' labels, and a word for the summary."""
    rows = np.arange(len(sample.endog))
    given = {name: sample.take(name, rows) for name in sample.all_extras}
    if coords is not None:
        sites = as_table(as_container(coords), "coords")[0]
        if given or len(sites) != sample.n_input:
            raise ValueError(
                f"coords must have {sample.n_input} rows, one for each component, and "
                "cannot be combined with groups or time."
            )
        sites = sites.reshape(len(sites), -1)[sample.rows]
        refuse_infinities(sites, "coords", list(map(str, range(sites.shape[1]))), None)
        if np.isnan(sites).any():
            raise ValueError("coords has missing values; give every component a place.")
        sites, block = np.unique(sites, axis=0, return_inverse=True)
        return (
            Dependence(block.ravel(), coords=sites),
            pd.MultiIndex.from_arrays(sites.T),
            "in space",
        )
    unit: Indices = np.zeros(len(rows), dtype=np.intp)
    labels = [0]
    if "groups" in given:
        unit, labels = code_groups(given["groups"])
    if "time" not in given:
        return (
            Dependence(unit),
            pd.Index(labels),
            "within groups" if given else "simulated",
        )
    moment, times = pd.factorize(read_times(given["time"]).values, sort=True)
    keys, block = np.unique(unit * len(times) + moment, return_inverse=True)
    series, moment = np.divmod(keys, len(times))
    index = pd.MultiIndex.from_arrays([pd.Index(labels)[series], times[moment]])
    return Dependence(block, np.bincount(series)), index, "in time"


class FunctionResults(CompositeLikelihoodResults):
    """The results of a model that is given as a function."""

    def _review(self, default_cov: bool, warn_convergence: bool) -> None:
        super()._review(default_cov, warn_convergence)
        if self._withheld or not self.model._true_densities:
            return
        # The rows' scores should vary about as much as H says, in every direction.
        objective, fit = self.model._objective, self._maximum
        scores = objective.component_scores(fit.x)
        ratios = np.linalg.eigvals(fit.bread.solve(scores.T @ scores)).real
        free = len(fit.x) - len(fit.constraints) - len(fit.at_edge)
        if (ratios > 1e-8 * objective.weights.mean()).sum() < free and np.isfinite(
            self.bse
        ).all():
            self._withheld = True
            self._kept = {"llf": self.llf}
            self._alert(
                "Standard errors are withheld: the regressors separate the responses "
                "or fit some exactly, so an estimate is infinite or rests on one row.",
                StandardErrorWarning,
            )

    @property
    def fittedvalues(self) -> Any:
        """The wrapped model's predictions, if there is one."""
        return self.model.predict(self.params) if self.model._sample else None

    @property
    def resid(self) -> Any:
        """The response less ``fittedvalues``."""
        if (fitted := self.fittedvalues) is not None and np.ndim(fitted) > 1:
            raise UnavailableError(
                "A model with several categories has no one residual."
            )
        return None if fitted is None else self.model.endog - fitted

    def predict(self, exog: Any = None, *args: Any, **kwargs: Any) -> Any:
        """The wrapped model's predictions, with that model's own options."""
        return self.model._predict_new(self.params, exog, *args, **kwargs)

    def get_prediction(self, exog: Any = None, transform: bool = True) -> Any:
        """Not available; ``delta_method`` gives an interval for any prediction."""
        raise UnavailableError("Use delta_method for the interval of a prediction.")


class FunctionModel(CompositeLikelihoodModel):
    """A model with one log-density for each row of its sample."""

    results_class = FunctionResults
    # Whether each value is known to be a whole log-density, with its true scale.
    _true_densities = False

    def _setup_functions(
        self,
        sample: Sample,
        options: dict[str, Any],
        functions: Functions,
        parameters: tuple[list[str], Array, list[Domain]],
        components: str,
        coordinates: Coordinates | None = None,
    ) -> None:
        names, start, domains = parameters
        if not (
            sample.all_extras or options.get("coords") is not None or functions.simulate
        ):
            raise ValueError(
                "Say how the components depend on each other, since the standard "
                "errors rest on it: give groups (independent units), time, coords or "
                "simulate. If they are all independent, give each its own group."
            )
        dependence, self._blocks, word = _dependence(sample, options.get("coords"))
        if options.get("weights") is not None and np.ndim(options["weights"]) == 0:
            check_choice("weights", options["weights"], ("equal", "adaptive"))
        weights = check_weights(
            options.get("weights"), (sample.n_input,), "one for each component"
        )
        objective = FunctionObjective(
            functions,
            start,
            domains,
            dependence,
            None if weights is None else weights[sample.rows],
        )
        if objective.n_blocks < 2 and not functions.simulate:
            raise ValueError(
                "All components share one group, time or place, so nothing measures "
                "the score's variance. Give finer ones, or a simulator."
            )
        facts = {
            "Components": components,
            "Weights": "equal" if weights is None else "given",
        }
        rows, none = np.arange(len(sample.endog)), np.empty((0, 0))
        self._setup(
            sample,
            options,
            objective,
            coordinates or Coordinates(none, none, np.empty(0)),
            Layout(rows, rows, rows, len(rows)),
            names,
            False,
            Description(facts | {"Dependence": word}),
        )
        self.data.labelled = True  # the parameters have names, whatever the data are

    def score_obs(self, params: Any) -> Array:
        """The gradients of ``loglikeobs``: one row for each of its values."""
        objective: Any = self._objective
        scores = objective.component_scores(self._working(params))
        return self._coordinates.natural_scores(scores)

    def predict(self, params: Any, exog: Any = None) -> Any:
        """Not available, unless a subclass defines it."""
        raise UnavailableError(NO_MEAN)

    def _predict_new(self, params: Array, exog: Any, *args: Any, **kwargs: Any) -> Any:
        return self.predict(params, exog, *args, **kwargs)

    def _term_params(self, term: str) -> list[str]:
        return [term] if term in self.param_names else []

    def _row_weights(self) -> Any:
        return getattr(self._objective, "weights")  # noqa: B009

    def _fingerprint(self) -> dict[str, Array]:
        # Nothing identifies a function's rows but their order, so the order counts.
        objective: Any = self._objective
        y = np.nansum(2 + np.sin(self.endog.reshape(objective.n_obs, -1)), axis=1)
        order = 2 + np.sin(np.arange(len(y)))
        units = np.sum(np.bincount(objective.block, order) ** 2)
        return {
            "rows": np.array([len(y), order @ y, units, 0]),
            "components or weights": np.array([order @ self._row_weights(), 0, 0, 0]),
        }

    def _embedding(self, other: Any) -> Callable[[Array], Array] | None:
        return named_embedding(self, other, self.nparams, other.nparams)
