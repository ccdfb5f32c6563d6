"""The full-likelihood fit, and the efficiency of the composite one against it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from compositelik._types import Array
from compositelik.base.constraints import fixed_values, in_working_coordinates
from compositelik.errors import UnavailableError
from compositelik.inference.efficiency import expected_information, widen
from compositelik.inference.optimize import Maximum, maximize
from compositelik.inference.sandwich import Sandwich, godambe
from compositelik.inference.subspace import Constraints
from compositelik.likelihoods.objective import DENSE_LIMIT
from compositelik.structures.domains import Closed


@dataclass(frozen=True)
class Efficiency:
    """What the composite likelihood keeps of the full likelihood's information.

    Attributes
    ----------
    overall : float
        (det G / det I) ** (1 / p) over the p free parameters.
    by_param : Series
        For each of them, the MLE's asymptotic variance over the MCLE's.
    sensitivity, variability, fisher : DataFrame
        The expected H, J and I of those parameters, as totals.
    godambe : DataFrame
        G = H J^-1 H.
    """

    overall: float
    by_param: pd.Series
    sensitivity: pd.DataFrame
    variability: pd.DataFrame
    fisher: pd.DataFrame

    @property
    def godambe(self) -> pd.DataFrame:
        matrix = godambe(self.sensitivity.to_numpy(), self.variability.to_numpy(), None)
        return pd.DataFrame(matrix, self.fisher.index, self.fisher.columns)

    def __repr__(self) -> str:
        return f"Efficiency: {self.overall:.4f} overall\n{self.by_param.to_string()}"


def efficiency_at(model: Any, x: Array, constraints: Constraints) -> Efficiency:
    coordinates = model._coordinates
    working = in_working_coordinates(constraints, coordinates)
    found = expected_information(model._objective, x, working)
    free = ~fixed_values(constraints)[0]
    names = pd.Index(model.param_names)[free]
    mcle, mle = (
        coordinates.natural_cov(cov).diagonal()[free]
        for cov in (found.mcle_cov, found.mle_cov)
    )
    matrices = (
        pd.DataFrame(coordinates.natural_information(each)[free][:, free], names, names)
        for each in (found.sensitivity, found.variability, found.fisher)
    )
    by_param = pd.Series(mle / mcle, names, name="efficiency")
    return Efficiency(found.overall(), by_param, *matrices)


@dataclass(frozen=True)
class MLEResults:
    """The maximum of the full likelihood, on the same data.

    Attributes
    ----------
    params : Series or ndarray
        With independence components, this also holds the dependence parameters.
    bse : Series or ndarray
        From the observed information, so they assume the whole model.
    llf : float
        The full log-likelihood. It cannot be compared with a composite one.
    aic : float
    param_names : list of str
    """

    params: Any
    bse: Any
    llf: float
    aic: float
    param_names: list[str]
    _cov: Array | None

    def cov_params(self) -> Any:
        """The inverse of the observed information."""
        if self._cov is None:
            raise UnavailableError("There are too many parameters; use bse.")
        if isinstance(self.params, pd.Series):
            return pd.DataFrame(self._cov, self.param_names, self.param_names)
        return self._cov.copy()

    def __repr__(self) -> str:
        table = pd.DataFrame({"mle": self.params, "mle_se": self.bse}, self.param_names)
        return f"Full likelihood: maximum {self.llf:.4f}\n{table}"


def fit_mle(model: Any, fit: Maximum, constraints: Constraints) -> dict[str, Any]:
    """The fields of ``MLEResults``, under the constraints of the composite fit."""
    objective, coordinates = fit.objective, model._coordinates
    full = objective.full()
    size = len(full.domains)
    working = widen(fit.constraints, objective, size)
    full.check_identified(working.matrix)
    found = maximize(full, working)
    closed = objective.smooth_at_zero and all(
        isinstance(objective.domains[i], Closed) for i in found.at_edge
    )
    if not found.converged or (found.at_edge and not (fit.at_edge or closed)):
        raise UnavailableError(
            "The full likelihood has no maximum inside the parameters' domain."
        )
    cov = None
    if full.start_is_exact and not constraints:
        exact = Sandwich(Maximum(full.equations(), found.x, working), "model", {})
        variances = exact.variances(coordinates.push)
        cov = coordinates.natural_cov(exact.matrix) if size <= DENSE_LIMIT else None
    else:
        cov = coordinates.natural_cov(found.bread.solve(np.eye(size)))
        variances = cov.diagonal()
    params = coordinates.to_natural(found.x)
    fixed, point = fixed_values(widen(constraints, objective, size))
    errors = np.sqrt(np.where(fixed, 0.0, variances))
    errors[found.held] = np.nan
    return {
        "params": np.where(fixed, point, params),
        "bse": errors,
        "llf": found.value,
        "aic": 2 * (size - len(constraints) - found.value),
        "param_names": model._full_names(),
        "_cov": cov,
    }
