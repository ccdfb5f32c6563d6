"""Tests of a formula's terms, where its columns and the coefficients do not line up."""

from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.stats.contrast import WaldTestResults, t_test_pairwise

from compositelik.base.formula import term_columns
from compositelik.base.results import CompositeLikelihoodResults
from compositelik.errors import UnavailableError


class OutcomesResults(CompositeLikelihoodResults):
    """Results with coefficients for each of several outcomes, or with no intercept."""

    def wald_test_terms(
        self,
        skip_single: bool = False,
        extra_constraints: list[tuple[str, Any]] | None = None,
        combine_terms: list[str] | None = None,
        scalar: bool = True,
    ) -> Any:
        """Test each term of the mean, jointly over all outcomes.

        The arguments are those of statsmodels.
        """
        model, identity = self.model, np.eye(len(self.params))
        terms = {name: [name] for name in model.exog_names}
        if model.data.terms is not None:
            terms = term_columns(model.data.terms.spec)
        owners = np.resize(model.exog_names, len(model._coefficient_names()))
        rows = {
            n: identity[np.flatnonzero(np.isin(owners, c))] for n, c in terms.items()
        }
        tests = [(name, each) for name, each in rows.items() if len(each) > skip_single]
        for part in combine_terms or ():
            tests.append((part, np.vstack([r for n, r in rows.items() if part in n])))
        tests += extra_constraints or []
        found = [self.wald_test(each, scalar=scalar) for _, each in tests]
        columns = {
            "statistic": "statistic",
            "pvalue": "pvalue",
            "df_constraint": "df_denom",
        }
        if self.use_t:
            columns |= {"df_constraint": "df_num", "df_denom": "df_denom"}
        table = {new: [getattr(t, old) for t in found] for new, old in columns.items()}
        frame = pd.DataFrame(table, [name for name, _ in tests])
        frame["df_constraint"] = frame["df_constraint"].astype(int)
        return WaldTestResults(None, "F" if self.use_t else "chi2", None, table=frame)

    def t_test_pairwise(self, term_name: str, *args: Any, **kwargs: Any) -> Any:
        """Compare each pair of a categorical term's levels, for a single outcome."""
        terms, names = self.model.data.terms, self.model.exog_names
        if len(self.model.data.outcomes) > 1:
            raise UnavailableError(
                "Each outcome has its own effects; name the ones to compare in t_test."
            )
        if terms is None:
            raise UnavailableError("This needs the model's formula and its data.")
        # statsmodels takes the parameters to be the formula's columns.
        place = np.equal.outer(terms.names, names) @ np.eye(
            len(names), len(self.params)
        )
        view = SimpleNamespace(
            model=SimpleNamespace(data=SimpleNamespace(model_spec=terms.spec)),
            params=place @ self.params,
            t_test=lambda rows: self.t_test(rows @ place),
        )
        return t_test_pairwise(view, term_name, *args, **kwargs)
