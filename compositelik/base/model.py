"""The base of every model: the statsmodels interface around an objective."""

import copy
import re
import sys
from collections import ChainMap, Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from statsmodels.base.model import GenericLikelihoodModel

from compositelik._types import Array, Indices, Seed
from compositelik.base import storage
from compositelik.base.comparison import Efficiency, efficiency_at
from compositelik.base.constraints import (
    fixed_values,
    in_working_coordinates,
    independent,
    parse_constraints,
    read_params,
)
from compositelik.base.description import Description, Layout
from compositelik.base.design import Coordinates
from compositelik.base.formula import (
    Terms,
    as_frame,
    columns_of,
    evaluate_formula,
)
from compositelik.base.intake import (
    PANDAS,
    Sample,
    as_container,
    check_alignment,
    code_groups,
    take_rows,
)
from compositelik.base.labels import LabelledData
from compositelik.base.nesting import fingerprint, regression_embedding
from compositelik.base.prediction import read_exog
from compositelik.base.results import CompositeLikelihoodResults
from compositelik.base.rows import row_values, subset_rows, with_local_variables
from compositelik.base.weighting import apply_class_weights
from compositelik.base.wrapper import CompositeLikelihoodResultsWrapper
from compositelik.components.pairs import read_pairs
from compositelik.components.weights import is_default
from compositelik.errors import (
    UnavailableError,
    check_choice,
    check_count,
    check_memory,
    listing,
)
from compositelik.inference import variability
from compositelik.inference.optimize import SCIPY_METHODS, maximize
from compositelik.inference.subspace import Constraints
from compositelik.likelihoods.objective import Objective, as_dense

NO_DATA = "This needs the data, which remove_data() deleted or the saved file lacks."


class CompositeLikelihoodModel(GenericLikelihoodModel):
    """A model fitted by maximising a weighted sum of component log-densities.

    A subclass reads its data, builds an objective and calls ``_setup``. Fitting,
    standard errors and the comparison with the MLE are the same for all.

    Attributes
    ----------
    endog : ndarray
        The responses in the order given, with NaN where one is unobserved.
    exog : ndarray
        The regressors of the same rows.
    param_names : list of str
        The regression coefficients, then the other parameters.
    nobs : int
        The number of observed responses; for several outcomes, of rows.
    n_units : int
        The number of independent units.
    class_weights : DataFrame or None
        Weights by class of component, where they were estimated or given so.
    """

    results_class: ClassVar[type[CompositeLikelihoodResults]] = (
        CompositeLikelihoodResults
    )
    # Options with one value for each row, which from_formula takes by column name.
    _row_options: ClassVar[tuple[str, ...]] = ()
    # Whether a formula's responses reach the constructor with their declared levels.
    _ordered_responses: ClassVar[bool] = False
    _drops_constant: ClassVar[bool] = False
    _inadmissible: ClassVar[str] = (
        "a component a covariance matrix that is not positive definite"
    )
    formula: str | None = None
    class_weights: pd.DataFrame | None = None
    endog: Any
    exog: Any

    def _setup(
        self,
        sample: Sample,
        options: dict[str, Any],
        objective: Objective,
        coordinates: Coordinates,
        layout: Layout,
        param_names: list[str],
        k_constant: bool,
        description: Description,
    ) -> None:
        """Finish construction. It replaces the inherited one, which runs an SVD."""
        if len(set(param_names)) < len(param_names):
            repeated = [name for name, n in Counter(param_names).items() if n > 1]
            raise ValueError(
                f"More than one parameter would be named {listing(repeated)}. Rename "
                "that column of exog or endog."
            )
        if (
            options.get("pairs") is not None
            and options["weights"] is not None
            and is_default(options["weights"])
        ):
            raise ValueError(
                "pairs is used exactly as given; give its weights as an array."
            )
        objective, self.class_weights = apply_class_weights(
            objective, options.get("weights"), param_names, description
        )
        description.nobs = description.nobs or objective.n_obs
        description.n_units = objective.n_units
        if sample.n_missing:
            description.notes.append(
                f"{sample.n_missing:,} missing responses are treated as unobserved, "
                f"and {description.missing}."
            )
        if sample.n_dropped:
            description.notes.append(
                f"{sample.n_dropped:,} rows with a missing regressor, group, time, "
                "coordinate or offset were dropped."
            )
        labelled = sample.index is not None
        names = sample.endog_names, sample.exog_names, param_names
        self._describe(LabelledData(*names, labelled, int(k_constant)), description)
        self._sample: Sample | None = sample
        self._built: Objective | None = objective
        self._options, self._coordinates, self._layout = options, coordinates, layout
        self.endog = self.data.endog = sample.endog
        self.exog = self.data.exog = sample.exog
        self.data.index = sample.index

    def _describe(self, data: LabelledData, description: Description) -> None:
        self.data, self._description = data, description
        self.nobs, self.n_units = description.nobs, description.n_units
        self.k_constant, self.nparams = data.k_constant, len(data.param_names)
        self.df_model = len(data.xnames) - data.k_constant
        self.df_resid = self.nobs - len(data.xnames)

    @property
    def param_names(self) -> list[str]:
        return self.data.param_names

    @property
    def _objective(self) -> Objective:
        if self._built is None:
            raise UnavailableError(NO_DATA)
        return self._built

    @classmethod
    def from_formula(
        cls,
        formula: str,
        data: Any,
        subset: Any = None,
        drop_cols: Sequence[str] | None = None,
        *,
        eval_env: int | Mapping[str, Any] = 0,
        **options: Any,
    ) -> Self:
        """Create the model from a formula and a data frame.

        Parameters
        ----------
        formula : str
            Such as ``"y ~ x"``; ``"y1 + y2 ~ x"`` for several responses, and
            ``"y ~ 0"`` for a zero mean.
        data : DataFrame
            A pandas or polars frame, or a dict of columns.
        subset : array_like, optional
            A boolean mask or index labels, as for ``data.loc``. In a series, the
            rows left out are gaps.
        drop_cols : sequence of str, optional
            Columns to remove from the design.
        eval_env : int or dict
            Where the formula finds names that are not columns: so many frames
            above the caller, or in this dict.
        **options
            The constructor's options. ``groups`` and ``time`` may name a column or
            an index level; ``pairs`` counts the rows of ``data``.

        Returns
        -------
        model
        """
        scope: Mapping[str, Any] = {}
        if not isinstance(eval_env, int):
            scope = eval_env
        elif eval_env >= 0:
            caller = sys._getframe(eval_env + 1)
            scope = ChainMap(caller.f_locals, caller.f_globals)
        frame = as_frame(data)
        for name in cls._row_options:
            if options.get(name) is not None:
                options[name] = row_values(name, options[name], frame)
        rows = None if subset is None else subset_rows(frame, subset)
        if rows is not None:
            options = cls._subset_options(frame, rows, options)
        frame, outside = with_local_variables(formula, frame, rows, scope)
        endog, exog, terms = evaluate_formula(
            formula, frame, outside, drop_cols or (), cls._ordered_responses
        )
        model = cls(endog, exog, **options)
        model._attach_formula(formula, terms)
        return model

    @classmethod
    def _subset_options(
        cls, frame: pd.DataFrame, rows: Indices, options: dict[str, Any]
    ) -> dict[str, Any]:
        for name in cls._row_options:
            if options.get(name) is not None:
                options[name] = take_rows(options[name], rows)
        if options.get("pairs") is not None:
            place = np.full(len(frame), -1)
            place[rows] = np.arange(len(rows))
            pairs = place[read_pairs(options["pairs"], len(frame))]
            inside = (pairs >= 0).all(1)
            options["pairs"] = pairs[inside]
            if np.shape(options.get("weights", ())) == inside.shape:
                options["weights"] = np.asarray(options["weights"])[inside]
        return options

    def _attach_formula(self, formula: str, terms: Terms) -> None:
        self.formula = self.data.formula = formula
        self.data.terms, self.data.frame = terms, terms.frame

    def _working(self, params: Any, argument: str = "params") -> Array:
        """Working coordinates of parameters that must lie in the domain."""
        values = read_params(params, self.param_names, argument)
        for i, domain in enumerate(self._objective.domains):
            if not domain.contains(values[i]):
                raise ValueError(
                    f"{argument} has {self.param_names[i]} = {values[i]:g}, outside "
                    f"its domain ({domain.lower:.4g}, {domain.upper:.4g})."
                )
        x = self._coordinates.to_working(values)
        if not self._objective.is_admissible(x):
            raise ValueError(f"{argument} gives {self._inadmissible}.")
        return x

    def _by_slot(self, contributions: Array) -> Array:
        result = np.zeros((self._layout.n_slots, *contributions.shape[1:]))
        result[self._layout.slots] = contributions
        return result

    def loglike(self, params: Any) -> float:
        """The composite log-likelihood, with all constants.

        Parameters
        ----------
        params : array_like or dict
            In the order of ``param_names``, or by name.

        Returns
        -------
        float
            Minus infinity outside the parameters' domain.
        """
        objective, values = self._objective, read_params(params, self.param_names)
        return objective.value(self._coordinates.to_working(values))

    def loglikeobs(self, params: Any) -> Array:
        """The terms of ``loglike``, one for each row of ``score_obs``."""
        return self._by_slot(self._objective.contributions(self._working(params)))

    def nloglikeobs(self, params: Any) -> Array:
        """Minus ``loglikeobs``."""
        return -self.loglikeobs(params)

    def score(self, params: Any) -> Array:
        """The gradient of ``loglike``."""
        score = self._objective.score(self._working(params))
        return self._coordinates.natural_scores(score)

    def score_obs(self, params: Any) -> Array:
        """The gradients of ``loglikeobs``.

        Returns
        -------
        ndarray
            For clusters, one row for each, in the order of the sorted labels.
            Otherwise one row for each row of ``endog``. In a series that row holds
            the pairs that end there, and the rows are not independent.
        """
        x = self._working(params)
        size = self._layout.n_slots * len(x)
        if size > 20 * self.endog.size + self.exog.size:
            check_memory(size, "score_obs", "Use score for their sum.")
        scores = np.vstack(list(self._objective.scores(x)))
        return self._by_slot(self._coordinates.natural_scores(scores))

    def hessian(self, params: Any) -> Array:
        """The observed second derivatives of ``loglike``."""
        found = self._objective.derivatives(self._working(params))
        assert found is not None
        return self._coordinates.natural_information(as_dense(found.hessian))

    def information(self, params: Any) -> Array:
        """The sensitivity H: the expectation of minus ``hessian``."""
        expected = self._objective.sensitivity(self._working(params))
        return self._coordinates.natural_information(as_dense(expected))

    def fit(
        self,
        start_params: Any = None,
        method: str = "newton",
        maxiter: int = 200,
        full_output: bool = True,
        disp: bool = False,
        callback: Callable[[Array], object] | None = None,
        retall: bool = False,
        *,
        cov_type: str | None = None,
        cov_kwds: dict[str, Any] | None = None,
        use_t: bool | None = None,
        tol: float = 1e-10,
        gtol: float | None = None,
        skip_hessian: bool = False,
        warn_convergence: bool = True,
        constraints: Any = None,
    ) -> Any:
        """Maximise the composite likelihood.

        Parameters
        ----------
        start_params : array_like or dict, optional
            By default they come from the data.
        method : str
            ``"newton"``; or ``"bfgs"``, ``"lbfgs"``, ``"cg"``, ``"ncg"``, ``"nm"``
            or ``"powell"``, whose result Newton's method then finishes.
        maxiter : int
            The most iterations.
        full_output, skip_hessian : bool
            Taken for statsmodels' sake; the output is always complete.
        disp : bool
            Print a line on convergence.
        callback : callable, optional
            Called with the parameters after each Newton step.
        retall : bool
            Keep those parameters in ``mle_retvals["allvecs"]``.
        cov_type : str, optional
            How to estimate J, the variance of the score. The default suits the
            design: a calibrated jackknife over units, or the innovations of a series.

            - ``"cluster"``: the scores of independent units. Options
              ``use_correction`` (n / (n - 1); True) and ``groups`` (coarser units).
            - ``"jackknife"``: delete one unit, by a refit where that is quick and
              otherwise in one step. Option ``calibrate``
              adds the default's small-sample corrections.
            - ``"innovation"``: for series. Option ``use_correction`` (True).
            - ``"hac"``: for series. Equally weighted cosines (option ``terms``),
              or Newey-West with the option ``maxlags``.
            - ``"model"``: exact under the model's joint distribution.
            - ``"simulation"``, ``"bootstrap"``: simulated scores, or refits to
              resampled units or innovations. Options ``repetitions``, ``rng`` and
              ``n_jobs``.
        cov_kwds : dict, optional
            The options of ``cov_type``.
        use_t : bool, optional
            False uses the normal distribution for intervals and tests, not t.
        tol, gtol : float
            Two names for the bound on the last step, in standard errors of one
            observation.
        warn_convergence : bool
            Warn if the search does not converge.
        constraints : optional
            As for ``fit_constrained``.

        Returns
        -------
        CompositeLikelihoodResults
        """
        objective, coordinates = self._objective, self._coordinates
        check_choice("method", method, ("newton", *SCIPY_METHODS))
        chosen_type, options = variability.resolve(objective, cov_type, cov_kwds)
        if options.get("groups") is not None:
            options["groups"] = self._coarser_units(options["groups"])
        natural = self._read_constraints(constraints)
        working = in_working_coordinates(natural, coordinates)
        objective.check_identified(working.matrix)
        path: list[Array] = []

        def report(x: Array) -> None:
            path.append(coordinates.to_natural(x))
            if callback is not None:
                callback(path[-1])

        start = start_params
        fit = maximize(
            objective,
            working,
            None if start is None else self._working(start, "start_params"),
            method=method,
            maxiter=check_count("maxiter", maxiter, 0),
            tol=tol if gtol is None else gtol,
            callback=report if callback or retall else None,
        )
        results = self.results_class(self, fit, natural, chosen_type, options, use_t)
        results.mle_settings = {"optimizer": method, "maxiter": maxiter}
        results.mle_retvals |= {"allvecs": path} if retall else {}
        results._review(cov_type is None, warn_convergence)
        if disp:
            print(
                f"{'Converged' if fit.converged else 'Did not converge'} in "
                f"{fit.iterations} iterations; composite log-lik. {fit.value:.6f}"
            )
        return CompositeLikelihoodResultsWrapper(results)

    def fit_constrained(
        self, constraints: Any, start_params: Any = None, **fit_kwds: Any
    ) -> Any:
        """Fit under linear equality constraints.

        Parameters
        ----------
        constraints : dict, str or tuple
            Values by name, as in ``{"rho": 0}``; a string such as
            ``"x1 = x2, rho = 0"``; or ``(R, q)`` for ``R @ params = q``.
        start_params : array_like or dict, optional
            They need not meet the constraints.
        **fit_kwds
            As for ``fit``.

        Returns
        -------
        CompositeLikelihoodResults
            A fixed parameter has standard error 0 and no p-value. The MLE beside
            it is under the same constraints.
        """
        return self.fit(start_params, constraints=constraints, **fit_kwds)

    def _read_constraints(self, given: Any) -> Constraints:
        if given is None:
            return Constraints.none(self.nparams)
        constraints = independent(parse_constraints(given, self.param_names))
        fixed, point = fixed_values(constraints)
        for i, domain in self._objective.bounded:
            if fixed[i] and not domain.contains(point[i]):
                raise ValueError(
                    f"The constraints put {self.param_names[i]} at {point[i]:g}, "
                    f"outside its domain ({domain.lower:.4g}, {domain.upper:.4g})."
                )
        return constraints

    def _coarser_units(self, groups: Any) -> Indices:
        """For each contribution, its group among labels given by row."""
        assert self._sample is not None
        labels, sample = as_container(groups), self._sample
        if not labels.ndim:
            raise ValueError(
                "cov_kwds['groups'] takes a label for each row, not a name."
            )
        if labels.shape == (sample.n_input,):
            labels = take_rows(labels, sample.rows)
        given = {"endog": self.data.orig_endog, "groups": labels}
        check_alignment(given, [n for n, v in given.items() if isinstance(v, PANDAS)])
        rows = self._layout.cells // (self.endog.size // len(self.endog))
        codes = code_groups(take_rows(labels, rows), "cov_kwds['groups']")[0]
        result = np.zeros(len(self._layout.slots), dtype=np.intp)
        result[self._layout.contribution] = codes
        nested = (result[self._layout.contribution] == codes).all()
        if codes.min() < 0 or codes.max() < 1 or not nested:
            raise ValueError(
                "cov_kwds['groups'] must give every row one of at least two labels, "
                "and must not split any of the model's own groups."
            )
        return result

    def efficiency(self, params: Any, fixed: Sequence[str] | str = ()) -> Efficiency:
        """The asymptotic efficiency against the MLE, on this design.

        Parameters
        ----------
        params : array_like or dict
            The true parameters. With independence components, the dependence is
            estimated from the data.
        fixed : sequence of str
            Parameters that count as known.

        Returns
        -------
        Efficiency

        Raises
        ------
        UnavailableError
            If no joint distribution has these parameters.
        """
        known = [fixed] if isinstance(fixed, str) else list(fixed or ())
        held = parse_constraints(dict.fromkeys(known, 0.0), self.param_names)
        return efficiency_at(self, self._working(params), held)

    def _mean(self, params: Array, exog: Array) -> Array:
        k, outcomes = exog.shape[1], len(self.data.outcomes)
        coef = params[: len(self._coordinates.origin)]
        if outcomes == 1:
            return exog @ coef
        means = exog @ coef.reshape(len(coef) // k if k else 1, k).T
        return np.broadcast_to(means, (len(exog), outcomes)).copy()

    def predict(self, params: Any, exog: Any = None) -> Array:
        """The mean response.

        Parameters
        ----------
        params : array_like or dict
        exog : array_like, optional
            Rows of the design; by default the model's own.

        Returns
        -------
        ndarray
            One value for each row, or one for each row and response column.
        """
        design = read_exog(self, exog, transform=False)[0]
        return self._mean(read_params(params, self.param_names), design)

    def simulate(
        self, params: Any, repetitions: int | None = None, rng: Seed = None
    ) -> Array:
        """Draw responses on the model's own design and missing pattern.

        Parameters
        ----------
        params : array_like or dict
            With independence components, the dependence is estimated from the data.
        repetitions : int, optional
            If given, the length of an extra last axis.
        rng : int or Generator, optional

        Returns
        -------
        ndarray
            Shaped as ``endog``, with NaN where it has NaN.
        """
        self._working(params)
        count = 1 if repetitions is None else check_count("repetitions", repetitions)
        check_memory(
            (count - 1) * self.endog.size / 2,
            f"{count:,} repetitions",
            "Draw fewer repetitions at a time.",
        )
        draws = np.full((self.endog.size, count), np.nan)
        values = read_params(params, self.param_names)
        draws[self._layout.cells] = self._draw(
            values, count, np.random.default_rng(rng)
        )
        shape = self.endog.shape
        return draws.reshape(shape if repetitions is None else (*shape, count))

    def _draw(self, params: Array, count: int, rng: np.random.Generator) -> Array:
        """Responses in the order of the layout's cells, by repetitions."""
        noise = self._objective.noise(self._working(params), count, rng)
        return noise + self.predict(params).ravel()[self._layout.cells, None]

    def __getstate__(self) -> dict[str, Any]:
        data, sample = self.data, self._sample
        names = data.outcomes, data.xnames, data.param_names
        return storage.versioned(
            {
                "labels": (*names, data.labelled, data.k_constant),
                "description": asdict(self._description),
                "coordinates": asdict(self._coordinates),
                "sample": sample and vars(sample),
                "options": storage.pack(self._options),
                "formula": data.terms and (self.formula, data.terms.state()),
            }
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        storage.check_version(state)
        options = storage.unpack(state["options"]) if state["sample"] else None
        if options is None:
            self._sample = self._built = self.endog = self.exog = None
            self._options = {}
            self._coordinates = Coordinates(**state["coordinates"])
            description = Description(**state["description"])
            self._describe(LabelledData(*state["labels"]), description)
        else:
            self._build(Sample(**state["sample"]), **options)
        if state["formula"] is not None:
            formula, terms = state["formula"]
            self._attach_formula(formula, Terms.restore(terms))

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        # Saving drops local functions from the formula; a copy can keep them.
        other = copy.copy(self)
        if self.data.terms is not None:
            other._attach_formula(self.data.formula, self.data.terms)
        return other

    def _without_data(self) -> Self:
        other = object.__new__(type(self))
        blank: dict[str, Any] = {"sample": None, "formula": None, "options": {}}
        other.__setstate__(self.__getstate__() | blank)
        return other

    def _fingerprint(self) -> dict[str, Array]:
        return fingerprint(self)

    def _simulated(self, params: Array, rng: np.random.Generator) -> Any:
        return self._with_endog(self.simulate(params, rng=rng))

    def _with_endog(self, endog: Array) -> Self:
        """The same design and options, for other responses."""
        assert self._sample is not None
        other = object.__new__(type(self))
        other._build(replace(self._sample, endog=endog), **self._options)
        return other

    def _term_params(self, term: str) -> list[str]:
        """The coefficients of a formula's term or of a regressor, if it is one."""
        names, k = self.exog_names, len(self.exog_names)
        columns = [term] if term in names else []
        if (
            not columns
            and self.data.terms is not None
            and "=" not in re.sub(r"\(.*\)", "", term)
        ):
            columns = columns_of(term, self.data.terms.spec)
        coefs = self._coefficient_names()
        return [name for i, name in enumerate(coefs) if names[i % k] in columns]

    def _coefficient_names(self) -> list[str]:
        return self.param_names[: len(self._coordinates.origin)]

    def _embedding(self, other: Any) -> Callable[[Array], Array] | None:
        """A map from another model's x to the x here that gives the same law."""
        return regression_embedding(self, other)

    def _embed_rest(self, other: Any, rest: Array) -> Array:
        """The parameters after the coefficients, from those of a nested model."""
        return rest

    def _full_names(self) -> list[str]:
        """The names of the full likelihood's parameters."""
        return self.param_names

    def _build(self, sample: Sample, **options: Any) -> None:
        """Build the objective from checked data, and call ``_setup``."""
        raise NotImplementedError
