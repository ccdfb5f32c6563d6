"""The wrapper that labels results when the input had labels."""

from typing import Any, ClassVar

import pandas as pd
from statsmodels.base.model import LikelihoodResultsWrapper

from compositelik.base.results import CompositeLikelihoodResults


class CompositeLikelihoodResultsWrapper(LikelihoodResultsWrapper):
    _wrap_attrs: ClassVar[dict[str, str]] = {
        **LikelihoodResultsWrapper._wrap_attrs,
        **dict.fromkeys(["sensitivity", "variability", "godambe"], "cov"),
        "standardized_resid": "rows",
    }
    _wrap_methods: ClassVar[dict[str, str]] = {}

    def cov_params(self, *args: Any, **kwargs: Any) -> Any:
        matrix = self._results.cov_params(*args, **kwargs)
        partial = (*args[:2], kwargs.get("r_matrix"), kwargs.get("column"))
        if any(each is not None for each in partial):
            return matrix
        return self._results.model.data.wrap_output(matrix, "cov")

    cov_params.__doc__ = CompositeLikelihoodResults.cov_params.__doc__

    def conf_int(self, *args: Any, **kwargs: Any) -> Any:
        limits, names, routes = self._results._intervals(*args, **kwargs)
        if not self._results.model.data.labelled:
            return limits
        frame = pd.DataFrame(limits, names)
        frame.attrs |= {"method": routes} if routes else {}
        return frame

    conf_int.__doc__ = CompositeLikelihoodResults.conf_int.__doc__

    def __getstate__(self) -> dict[str, Any]:
        return {"_results": self._results}
