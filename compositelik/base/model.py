"""The base of every model: the statsmodels interface around an objective."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from typing import Any, ClassVar, Self

import numpy as np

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
from compositelik.base.description import Description
from compositelik.base.design import Coordinates
from compositelik.base.formula import (
    Terms,
)
from compositelik.base.formula_model import FormulaModel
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
from compositelik.base.wrapper import CompositeLikelihoodResultsWrapper
from compositelik.errors import (
    check_choice,
    check_count,
    check_memory,
)
from compositelik.inference import variability
from compositelik.inference.optimize import SCIPY_METHODS, maximize
from compositelik.inference.subspace import Constraints


class CompositeLikelihoodModel(FormulaModel):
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
    _drops_constant: ClassVar[bool] = False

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
                    f"outside its domain, {domain.lower:.4g} to {domain.upper:.4g}."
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

    def _embedding(self, other: Any) -> Callable[[Array], Array] | None:
        """A map from another model's x to the x here that gives the same law."""
        return regression_embedding(self, other)

    def _embed_rest(self, other: Any, rest: Array) -> Array:
        """The parameters after the coefficients, from those of a nested model."""
        return rest

    def _full_names(self) -> list[str]:
        """The names of the full likelihood's parameters."""
        return self.param_names
