"""Composite likelihoods that users write: as a function, or as a subclass."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from compositelik._types import Array, Seed
from compositelik.base.function_model import FunctionModel, first_values, read_start
from compositelik.base.intake import PANDAS, Sample, read_sample
from compositelik.base.plug_in import FirstStage
from compositelik.errors import UnavailableError, check_count
from compositelik.likelihoods.function import Functions


def _with_argument(function: Callable[..., Any] | None, argument: Any) -> Any:
    return function and (lambda x: function(x, argument))


class CompositeLikelihood(FunctionModel):
    """Any composite likelihood, from a function that returns its components.

    Derivatives are numerical unless given, and need no step size.

    Parameters
    ----------
    loglikeobs : callable
        From an array of parameters to one log-density for each component, unsummed.
    params : dict
        Each parameter's name and start value.
    bounds : dict, optional
        ``(lower, upper)`` by name, with None for no bound. An estimate may lie on one.
    groups, time : array_like, optional
        For each component, its independent unit and its time.
    coords : array_like, optional
        Or, for each component, its place.
    simulate : callable, optional
        ``simulate(params, rng)`` draws a data set from the joint model. It returns
        either a new ``loglikeobs``, or data for ``loglikeobs(params, data)``.
    score_obs : callable, optional
        The gradients of ``loglikeobs``, components by parameters.
    weights : array_like, optional
        One for each component.
    plug_in : results, or a list or dict of them, optional
        First-stage fits on the same groups or times. Their estimates, arranged the
        same way, become the second argument of ``loglikeobs`` and ``score_obs``, and
        the sandwich carries their uncertainty.

    Notes
    -----
    One of ``groups``, ``time``, ``coords`` and ``simulate`` is needed. The default J
    is then a jackknife, a HAC estimate in time or in space, or simulated scores.

    Examples
    --------
    >>> import numpy as np, compositelik as cl
    >>> from scipy import stats
    >>> counts = np.random.default_rng(0).poisson(3, 200)
    >>> model = cl.CompositeLikelihood(
    ...     lambda p: stats.poisson.logpmf(counts, p[0]),
    ...     {"rate": 1.0},
    ...     bounds={"rate": (0, None)},
    ...     groups=np.arange(200) // 4,
    ... )
    >>> bool(np.isclose(model.fit().params["rate"], counts.mean()))
    True
    """

    def __init__(
        self,
        loglikeobs: Callable[..., Any],
        params: Mapping[str, float],
        *,
        bounds: Any = None,
        groups: Any = None,
        time: Any = None,
        coords: Any = None,
        score_obs: Callable[..., Any] | None = None,
        simulate: Callable[[Array, np.random.Generator], Any] | None = None,
        weights: Any = None,
        plug_in: Any = None,
    ) -> None:
        if not callable(loglikeobs):
            raise ValueError("loglikeobs must be a function of the parameters.")
        if plug_in is not None and simulate is not None:
            raise ValueError(
                "simulate cannot repeat the first stage; give groups or time."
            )
        function = loglikeobs
        if plug_in is not None:
            function = _with_argument(loglikeobs, FirstStage(plug_in).estimates())
        values = first_values(function, read_start(params, bounds)[1], "loglikeobs")
        if values.ndim != 1:
            raise ValueError(
                f"loglikeobs returned shape {values.shape}. Return one dimension: "
                "flatten it, or sum the components that share a row."
            )
        for name, labels in {"groups": groups, "time": time}.items():
            if labels is not None and np.shape(labels)[:1] != values.shape:
                raise ValueError(
                    f"{name} has shape {np.shape(labels)}, but loglikeobs returns "
                    f"{len(values)} components. Give one label for each component."
                )
        sample = read_sample(
            np.zeros(len(values)),
            np.empty((len(values), 0)),
            "raise",
            groups=groups,
            time=time,
        )
        indexes = (each.index for each in (groups, time) if isinstance(each, PANDAS))
        self._build(
            replace(sample, endog_names=["(a function)"], index=next(indexes, None)),
            loglikeobs=loglikeobs,
            params=dict(params),
            bounds=bounds,
            coords=coords,
            score_obs=score_obs,
            simulate=simulate,
            weights=weights,
            plug_in=plug_in,
        )

    def _build(self, sample: Sample, **options: Any) -> None:
        values, scores, simulate = map(
            options.get, ("loglikeobs", "score_obs", "simulate")
        )
        assert values is not None

        def simulated(x: Array, rng: np.random.Generator) -> Functions:
            data = options["simulate"](x, rng)
            if callable(data):
                return Functions(data)
            try:
                values(x, data)
            except TypeError as error:
                raise ValueError(
                    "simulate returned data, so loglikeobs must take them as an "
                    "optional second argument. Or return a new loglikeobs."
                ) from error
            return Functions(_with_argument(values, data))

        functions = Functions(values, scores, simulate=simulated if simulate else None)
        if options["plug_in"] is not None:
            stage = FirstStage(options["plug_in"])
            estimates = stage.estimates()
            functions = Functions(
                _with_argument(values, estimates),
                _with_argument(scores, estimates),
                first_stage=lambda objective, x: stage.added_scores(
                    values, objective, x
                ),
            )
        parameters = read_start(options["params"], options["bounds"])
        self._setup_functions(sample, options, functions, parameters, "the user's")
        if options["plug_in"] is not None:
            stage.match(self._blocks, self._objective, sample.index)
            self._description.notes.append(
                f"The errors include those of {stage.size} plugged-in estimates."
            )
        if scores is not None:
            self._check_scores()

    def _check_scores(self) -> None:
        objective: Any = self._objective
        x = objective.start()
        given = objective.component_scores(x)
        found = objective.differences(x).jacobian() * objective.weights[:, None]
        wrong = ~(np.abs(given - found).max(0) <= 1e-3 * np.abs(found).max(0) + 1e-10)
        if wrong.any():
            raise ValueError(
                "score_obs is not the gradient of loglikeobs at the start values, for "
                f"{', '.join(np.array(self.param_names)[wrong])}. Correct it, or leave "
                "it out."
            )

    def simulate(
        self, params: Any, repetitions: int | None = None, rng: Seed = None
    ) -> Any:
        """What the ``simulate`` function returns; with ``repetitions``, a list."""
        x, generator = (
            self._objective.law(self._working(params)),
            np.random.default_rng(rng),
        )
        count = 1 if repetitions is None else check_count("repetitions", repetitions)
        draws = [self._options["simulate"](x, generator) for _ in range(count)]
        return draws[0] if repetitions is None else draws

    def _simulated(self, params: Array, rng: np.random.Generator) -> Any:
        other = object.__new__(type(self))
        other.__dict__.update(self.__dict__)
        other._built = self._objective.simulated(params, rng)
        return other


class ComponentModel(FunctionModel):
    """The base to subclass for a model of your own.

    Define ``start_values`` and ``components``, and if you can, ``bounds`` and ``draw``.
    The subclass then takes arrays and formulas, and has all of the inference.

    Parameters
    ----------
    endog : array_like
        One or several columns. Rows are independent, unless ``groups``, ``time`` or
        ``coords`` says otherwise. Rows with no observed response are dropped.
    exog : array_like, optional
        None means a constant.
    groups, time, coords : array_like, optional
        Each row's independent unit, time or place.
    weights : array_like, optional
        One for the components of each row.
    missing : {"drop", "none", "raise"}

    Attributes
    ----------
    bounds : dict
        ``(lower, upper)`` by parameter name.
    """

    _row_options = ("groups", "time")
    bounds: Any = None

    def __init__(
        self,
        endog: Any,
        exog: Any = None,
        *,
        groups: Any = None,
        time: Any = None,
        coords: Any = None,
        weights: Any = None,
        missing: str = "drop",
    ) -> None:
        if groups is None and time is None and coords is None:
            groups = np.arange(len(endog))
        rule = "drop" if missing == "none" else missing
        sample = read_sample(endog, exog, rule, groups=groups, time=time)
        self._build(sample, coords=coords, weights=weights)

    def start_values(self) -> Mapping[str, float]:
        """Each parameter's name and start value, from ``endog`` and ``exog``."""
        raise NotImplementedError("A subclass must define start_values.")

    def components(self, params: Array, endog: Array) -> Array:
        """The components' log-densities: rows of ``endog`` by components of a row."""
        raise NotImplementedError("A subclass must define components.")

    def draw(self, params: Array, rng: np.random.Generator) -> Array:
        """Responses from the joint model, shaped as ``endog``."""
        raise UnavailableError("This needs a simulator: define draw in the subclass.")

    def _row_values(self, endog: Array, x: Array) -> Array:
        return np.reshape(self.components(x, endog), (len(endog), -1)).sum(1)

    def _build(self, sample: Sample, **options: Any) -> None:
        self.endog, self.exog = sample.endog, sample.exog
        parameters = read_start(self.start_values(), self.bounds)
        values = first_values(
            lambda x: self.components(x, self.endog), parameters[1], "components"
        )
        if len(values) != len(self.endog):
            raise ValueError(
                f"components returned shape {values.shape}; its first axis must be the "
                f"{len(self.endog)} rows of endog."
            )

        def simulated(x: Array, rng: np.random.Generator) -> Functions:
            return Functions(partial(self._row_values, self.simulate(x, rng=rng)))

        draws = type(self).draw is not ComponentModel.draw
        functions = Functions(
            partial(self._row_values, self.endog), simulate=simulated if draws else None
        )
        self._setup_functions(
            sample,
            options,
            functions,
            parameters,
            f"{values.size // len(values)} a row",
        )

    def simulate(
        self, params: Any, repetitions: int | None = None, rng: Seed = None
    ) -> Array:
        """Draw responses with the missing pattern of ``endog``; see ``draw``."""
        x, generator = self._working(params), np.random.default_rng(rng)
        count = 1 if repetitions is None else check_count("repetitions", repetitions)
        gaps = np.where(np.isnan(self.endog), np.nan, 0.0)
        draws = [self.draw(x, generator) + gaps for _ in range(count)]
        return draws[0] if repetitions is None else np.stack(draws, axis=-1)
