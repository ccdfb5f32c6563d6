"""The part of the results that rests on the sandwich: errors and Wald inference."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from statsmodels.base.model import LikelihoodModelResults
from statsmodels.stats.contrast import ContrastResults

from compositelik._types import Array, Indices, Mask
from compositelik.base.constraints import (
    fixed_values,
    in_working_coordinates,
    independent,
    parse_constraints,
    positions,
)
from compositelik.base.design import Coordinates
from compositelik.base.storage import kept
from compositelik.errors import UnavailableError
from compositelik.inference import intervals
from compositelik.inference.optimize import Maximum
from compositelik.inference.sandwich import Sandwich, godambe
from compositelik.inference.subspace import Constraints
from compositelik.likelihoods.objective import DENSE_LIMIT, as_dense, check_dense
from compositelik.structures import domains


class SandwichResults(LikelihoodModelResults):
    """An estimate with its Godambe covariance.

    The covariance stays in working coordinates until a variance is asked for, so
    that large offsets in the regressors cancel nothing.
    """

    model: Any
    params: Array
    cov_type: str
    cov_kwds: dict[str, Any]
    df_resid_inference: float
    converged: bool
    llf: Any
    _x: Array
    _at_edge: list[int]
    _constraints: Constraints
    _coordinates: Coordinates
    _blind: Array  # columns: directions whose variance is withheld
    _withheld: bool  # all of it is

    @cached_property
    def _maximum(self) -> Maximum:
        working = in_working_coordinates(self._constraints, self._coordinates)
        objective = self.model._objective
        return Maximum(objective, self._x, working, self.converged, 0, self._at_edge)

    @cached_property
    def _sandwich(self) -> Sandwich:
        return Sandwich(self._maximum, self.cov_type, self.cov_kwds)

    @cached_property
    def _cheapest_sandwich(self) -> Sandwich:
        """One with the same covariance, though perhaps another H and J."""
        fit = self._maximum
        if fit.objective.start_is_exact and fit.converged and not fit.constraints:
            equations = fit.objective.equations()
            if equations is not fit.objective:
                same = Maximum(equations, fit.x, fit.constraints)
                return Sandwich(same, self.cov_type, self.cov_kwds)
        return self._sandwich

    @property
    def _streams(self) -> bool:
        return len(self.params) > DENSE_LIMIT

    @cached_property
    def _fixed(self) -> Mask:
        return fixed_values(self._constraints)[0]

    @property
    def _df(self) -> float:
        return self.df_resid_inference if self.use_t else np.inf

    @kept
    def _working_cov(self) -> Array:
        check_dense(len(self.params))
        if self._withheld:
            return np.full((len(self.params),) * 2, np.nan)
        return self._cheapest_sandwich.matrix

    def _variances_of(self, rows: Any) -> Array:
        """Variances of linear functions of x, given as dense or sparse rows."""
        if self._streams and not self._withheld:
            result = self._cheapest_sandwich.variances(lambda columns: rows @ columns)
        elif self._withheld:
            result = np.full(rows.shape[0], np.nan)
        else:
            result = np.asarray(((rows @ self._working_cov) * rows).sum(1)).ravel()
        return np.where(self._blind_rows(rows), np.nan, np.maximum(result, 0))

    def _variances_in(self, place: Indices, rows: Array) -> Array:
        """Variances of many linear functions of the few entries of x in ``place``."""
        cov = self._leading_cov(max(len(self._coordinates.origin), place.max() + 1))
        result = np.einsum("ij,ij->i", rows @ cov[np.ix_(place, place)], rows)
        blind = self._blind_rows(rows, place)
        return np.where(blind, np.nan, np.maximum(result, 0))

    def _leading_cov(self, size: int) -> Array:
        """The covariance of the first entries of x, which may take a pass to find."""
        if len(self.__dict__.get("_leading", ())) < size:
            self._leading = self._working_cov_of(
                sparse.eye_array(size, len(self.params))
            )
        return self._leading

    def _working_cov_of(self, rows: Any) -> Array:
        if self._withheld:
            return np.full((rows.shape[0],) * 2, np.nan)
        if self._streams:
            return self._cheapest_sandwich.covariance_of(rows)
        return rows @ self._working_cov @ rows.T

    def _blind_rows(self, rows: Any, place: Indices | slice = slice(None)) -> Mask:
        """Whether linear functions of x lean on a direction with no valid variance."""
        if not self._blind.size:
            return np.zeros(rows.shape[0], dtype=bool)
        coefficient = np.arange(len(self._blind)) < len(self._coordinates.origin)
        # Working coefficients share one scale, so compare with the whole block.
        reach = np.abs(self._blind)
        reach[coefficient] = reach[coefficient].max(0, initial=0)
        lean = np.abs(rows @ self._blind[place])
        return (lean > 1e-6 * (abs(rows) @ reach[place])).any(1)

    def _cov_of(self, rows: Array) -> Array:
        """The covariance of linear functions of the natural parameters."""
        working = self._coordinates.working_rows(rows * ~self._fixed)
        result = self._working_cov_of(working)
        blind = self._blind_rows(working)
        result[blind] = result[:, blind] = np.nan
        return result

    def _natural_rows(self) -> Any:
        """T: the natural parameters as linear functions of x."""
        p, block = len(self.params), self._coordinates.block
        if not self._streams:
            return self._coordinates.push(np.eye(p))
        n = len(self._coordinates.origin)
        blocks = [block] * (n // len(block) if n else 0) + [sparse.eye_array(p - n)]
        return sparse.csr_array(sparse.block_diag(blocks))

    @kept
    def bse(self) -> Array:
        """Godambe standard errors: 0 if fixed, NaN if withheld."""
        errors = np.sqrt(self._variances_of(self._natural_rows()))
        return np.where(self._fixed, 0.0, errors)

    @property
    def tvalues(self) -> Array:
        """``params / bse``, on the natural scale."""
        return self.params / np.where(self.bse > 0, self.bse, np.nan)

    @kept
    def _interval_scales(self) -> list[tuple[int, str, dict[str, float]]]:
        objective, errors = self.model._objective, np.nan_to_num(self.bse)
        scales = {
            i: objective.interval_scale(self._x, i, errors[i])
            for i, _ in objective.bounded
        }
        return [(i, type(each).__name__, vars(each)) for i, each in scales.items()]

    def _scales(self) -> dict[int, domains.Domain]:
        """The scale of each bounded parameter's interval."""
        saved = self._interval_scales
        return {i: getattr(domains, kind)(**fields) for i, kind, fields in saved}

    @kept
    def _bias(self) -> Array:
        """How far below its estimate each interval is centred."""
        bias, fit = np.zeros(len(self.params)), self._maximum
        if not self._withheld and self._cheapest_sandwich.estimate.recenter:
            objective, rest = fit.objective, slice(fit.objective.n_coef, None)
            point = objective.nearest_joint(fit.x)
            found = objective.bias_given(point, fit.basis, lambda: self._working_cov)
            bias[rest] = found[rest]
            for i, scale in self._scales().items():
                # The log of an estimate is low.
                if isinstance(scale, domains.Positive | domains.ClosedScale):
                    variance = np.nan_to_num(self.bse[i]) ** 2
                    bias[i] -= variance and variance / (2 * scale.slope(self.params[i]))
        # A first-order correction cannot be trusted beyond about one error.
        limit = 1.5 * np.nan_to_num(self.bse)
        return np.clip(bias, -limit, limit)

    def _on_interval_scales(self, function: Any, *args: float) -> Array:
        columns = self.params, self.bse, self._bias
        result = function(domains.REAL, *columns, *args)
        for i, scale in self._scales().items():
            result[i] = function(scale, *(each[i] for each in columns), *args)
        return result

    @property
    def pvalues(self) -> Array:
        """Tests of zero that invert ``conf_int``; NaN where zero is not possible."""
        statistic = self._on_interval_scales(intervals.wald_statistic)
        return intervals.two_sided(statistic, self._df)

    def _wald_intervals(self, alpha: float) -> Array:
        critical = intervals.quantile(alpha, self._df)
        return self._on_interval_scales(intervals.wald_interval, critical)

    @property
    def normalized_cov_params(self) -> Array:
        """The same as ``cov_params()``, since ``scale`` is one."""
        return self.cov_params()

    def cov_params(
        self,
        r_matrix: Any = None,
        column: Any = None,
        scale: float | None = None,
        cov_p: Any = None,
        other: Any = None,
    ) -> Array:
        """The Godambe covariance H^-1 J H^-1, or a part of it.

        Parameters
        ----------
        r_matrix : array_like, optional
            Return the covariance of these linear functions.
        column : int or array_like, optional
            Return the covariance of these parameters.
        scale : float, optional
            Multiply by this.
        cov_p : array_like, optional
            Use this covariance of the parameters instead.
        other : array_like, optional
            With ``r_matrix``, return ``r_matrix @ cov @ other.T``.

        Returns
        -------
        DataFrame or ndarray
        """
        p = len(self.params)
        if cov_p is not None or (column is not None and r_matrix is not None):
            whole = np.empty((p, 0)) if cov_p is None else np.asarray(cov_p)
            return super().cov_params(r_matrix, column, None, whole, other)
        if r_matrix is not None:
            left = np.asarray(r_matrix, dtype=float)
            right = left if other is None else np.asarray(other, dtype=float)
            n = len(np.atleast_2d(left))
            both = self._cov_of(np.vstack([left] if other is None else [left, right]))
            result = both[:n, -len(np.atleast_2d(right)) :]
            result = result.reshape(left.shape[:-1] + right.shape[:-1])[()]
        elif column is not None:
            if np.asarray(column).dtype.kind in "OU":
                found = positions(
                    np.ravel(column).tolist(), self.model.param_names, "column"
                )
                column = np.reshape(found, np.shape(column))
            rows = np.arange(p)[column, None] == np.arange(p)
            return self.cov_params(rows, scale=scale)
        else:
            result = self._coordinates.natural_cov(self._working_cov)
            result[self._fixed] = result[:, self._fixed] = 0.0
            result[np.isnan(self.bse)] = result[:, np.isnan(self.bse)] = np.nan
        return result if scale is None else result * scale

    @kept
    def sensitivity(self) -> Array:
        """H: minus the observed Hessian, as a total."""
        hessian = as_dense(self._maximum.derivatives.hessian)
        return self._coordinates.natural_information(-hessian)

    @kept
    def variability(self) -> Array:
        """J: the estimated covariance of the score, as a total."""
        return self._coordinates.natural_information(self._sandwich.variability)

    @kept
    def godambe(self) -> Array:
        """G = H J^-1 H, with zeros for a fixed parameter."""
        fit = self._maximum
        hessian = as_dense(fit.derivatives.hessian)
        matrix = godambe(-hessian, self._sandwich.variability, fit.basis)
        return self._coordinates.natural_information(matrix)

    @kept
    def effective_params(self) -> float:
        """tr(H^-1 J), which the information criteria charge."""
        if self._withheld or np.isnan(self.llf):
            return np.nan
        if self._streams:
            return self._sandwich.penalty
        return float(
            -(as_dense(self._maximum.derivatives.hessian) * self._working_cov).sum()
        )

    def t_test(
        self, r_matrix: Any, cov_p: Any = None, use_t: bool | None = None
    ) -> ContrastResults:
        """Test each of some linear hypotheses, on the natural scale.

        Parameters
        ----------
        r_matrix : str, dict, array_like or tuple
            Hypotheses in any form that ``fit_constrained`` takes.
        cov_p : array_like, optional
            Use this covariance of the parameters instead.
        use_t : bool, optional
            Override the results' ``use_t``.

        Returns
        -------
        ContrastResults
        """
        given = parse_constraints(r_matrix, self.model.param_names)
        effect = given.matrix @ self.params
        variance = self.cov_params(given.matrix, cov_p=cov_p).diagonal()
        error = np.sqrt(np.maximum(variance, 0))
        statistic = (effect - given.values) / np.where(error > 0, error, np.nan)
        shared = {"effect": effect, "sd": error, "df_denom": self.df_resid_inference}
        if self.use_t if use_t is None else use_t:
            return ContrastResults(t=statistic, **shared)
        return ContrastResults(statistic=statistic, distribution="norm", **shared)

    def t_test_pairwise(self, term_name: str, *args: Any, **kwargs: Any) -> Any:
        """Compare each pair of a categorical term's levels, as in statsmodels."""
        if self.model.data.model_spec is None:
            raise UnavailableError("This needs the model's formula and its data.")
        return super().t_test_pairwise(term_name, *args, **kwargs)

    def _check_supported(self, d: int) -> None:
        if d > self.df_resid_inference:
            raise UnavailableError(
                f"A joint test of {d} constraints needs a J with at least {d} degrees "
                f"of freedom, and this one has {self.df_resid_inference:g}: there are "
                "too few independent units. Test fewer constraints."
            )

    def wald_test(
        self,
        r_matrix: Any,
        cov_p: Any = None,
        invcov: Any = None,
        use_f: bool | None = None,
        df_constraints: int | None = None,
        scalar: bool = True,
    ) -> ContrastResults:
        """Test linear hypotheses jointly, on the natural scale.

        With d constraints and a J on v degrees of freedom, the F form is
        Hotelling's: W (v - d + 1) / (v d) on d and v - d + 1 degrees of freedom.

        Parameters
        ----------
        r_matrix : str, dict, array_like or tuple
            Hypotheses in any form that ``fit_constrained`` takes.
        cov_p, invcov : array_like, optional
            Use this covariance of the parameters, or this inverse covariance of
            the constraints.
        use_f : bool, optional
            False refers W itself to chi-square. The default follows ``use_t``.
        df_constraints : int, optional
            Override d.
        scalar : bool
            False returns the statistic as a 1 by 1 array.

        Returns
        -------
        ContrastResults

        Raises
        ------
        UnavailableError
            If the units are too few, or a tested quantity has no valid variance.
        """
        given = parse_constraints(r_matrix, self.model.param_names)
        given = given if invcov is not None else independent(given)
        gap, d = given.matrix @ self.params - given.values, df_constraints or len(given)
        if invcov is not None:
            statistic = gap @ np.atleast_2d(invcov) @ gap
        else:
            if cov_p is None:
                self._check_supported(len(given))
            statistic = self._quadratic_form(given.matrix, gap, cov_p)
        statistic = float(statistic) if scalar else np.array([[statistic]])
        if not (self.use_t if use_f is None else use_f):
            return ContrastResults(
                statistic=statistic, df_denom=d, distribution="chi2", distargs=(d,)
            )
        v = self.df_resid_inference
        rest = max(v - d + 1, 1)
        return ContrastResults(F=statistic * rest / (v * d), df_denom=rest, df_num=d)

    def _quadratic_form(self, rows: Array, gap: Array, cov_p: Any) -> float:
        cov = self.cov_params(rows, cov_p=cov_p)
        scale = np.sqrt(np.maximum(cov.diagonal(), 0))
        if (scale > 0).all():
            correlation = cov / np.outer(scale, scale)
            if np.linalg.eigvalsh(correlation)[0] > 1e-13:
                return float(gap / scale @ np.linalg.solve(correlation, gap / scale))
        raise UnavailableError(
            "The constraints have no regular covariance: they involve a fixed "
            "parameter, a withheld standard error, or more than the units can support."
        )
