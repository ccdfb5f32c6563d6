"""Names and row labels, in the place where statsmodels looks for them."""

from typing import Any

import pandas as pd
from statsmodels.base.data import ModelData

from compositelik.base.formula import Terms


class LabelledData(ModelData):
    """``model.data``. Output has labels when the input had.

    The inherited constructor is skipped: intake has done its checks, and its
    search for a constant costs more than a fit.
    """

    def __init__(
        self,
        endog_names: list[str],
        exog_names: list[str],
        param_names: list[str],
        labelled: bool,
        k_constant: int,
    ) -> None:
        self._cache = {
            "ynames": endog_names if len(endog_names) > 1 else endog_names[0],
            "xnames": exog_names,
        }
        self.outcomes, self.param_names = endog_names, param_names
        self.labelled, self.k_constant = labelled, k_constant
        self.endog: Any = None
        self.exog: Any = None
        self.frame: pd.DataFrame | None = None
        self.index: pd.Index | None = None
        self.terms: Terms | None = None

    @property
    def orig_endog(self) -> Any:
        return self.wrap_output(self.endog, "rows")

    @property
    def orig_exog(self) -> Any:
        if self.exog is None or not self.labelled:
            return self.exog
        return pd.DataFrame(self.exog, self.index, self.xnames)

    @property
    def row_labels(self) -> pd.Index | None:
        return self.index

    @property
    def model_spec(self) -> Any:
        if self.terms is None or self.terms.dropped:
            return None
        return self.terms.spec

    def label_rows(
        self, values: Any, index: pd.Index | None, columns: Any = None
    ) -> Any:
        if index is None:
            return values
        if values.ndim == 1:
            return pd.Series(values, index)
        return pd.DataFrame(
            values, index, self.outcomes if columns is None else columns
        )

    def wrap_output(self, obj: Any, how: str = "columns", names: Any = None) -> Any:
        if not self.labelled or obj is None:
            return obj
        if how == "rows":
            return self.label_rows(obj, self.index)
        if how == "cov":
            return pd.DataFrame(obj, self.param_names, self.param_names)
        kind = pd.Series if obj.ndim == 1 else pd.DataFrame
        return kind(obj, self.param_names)
