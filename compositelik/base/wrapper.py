"""The wrapper that labels results when the input had labels."""

from typing import Any, ClassVar

from statsmodels.base import wrapper
from statsmodels.base.model import LikelihoodResultsWrapper

from compositelik.base.results import CompositeLikelihoodResults


class CompositeLikelihoodResultsWrapper(LikelihoodResultsWrapper):
    _wrap_attrs: ClassVar[dict[str, str]] = {
        **LikelihoodResultsWrapper._wrap_attrs,
        **dict.fromkeys(["sensitivity", "variability", "godambe"], "cov"),
    }
    _wrap_methods: ClassVar[dict[str, str]] = {"conf_int": "columns"}

    def cov_params(self, *args: Any, **kwargs: Any) -> Any:
        matrix = self._results.cov_params(*args, **kwargs)
        partial = (*args[:2], kwargs.get("r_matrix"), kwargs.get("column"))
        if any(each is not None for each in partial):
            return matrix
        return self._results.model.data.wrap_output(matrix, "cov")

    cov_params.__doc__ = CompositeLikelihoodResults.cov_params.__doc__

    def __getstate__(self) -> dict[str, Any]:
        return {"_results": self._results}


wrapper.populate_wrapper(CompositeLikelihoodResultsWrapper, CompositeLikelihoodResults)
