"""Building a model from a formula and a data frame."""

import re
import sys
from collections import ChainMap
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from compositelik._types import Indices
from compositelik.base.core import ObjectiveModel
from compositelik.base.formula import (
    Terms,
    as_frame,
    columns_of,
    evaluate_formula,
)
from compositelik.base.intake import (
    take_rows,
)
from compositelik.base.rows import row_values, subset_rows, with_local_variables
from compositelik.components.pairs import read_pairs


class FormulaModel(ObjectiveModel):
    """A model that knows the terms of its formula."""

    # Options with one value for each row, which from_formula takes by column name.
    _row_options: ClassVar[tuple[str, ...]] = ()

    # Whether a formula's responses reach the constructor with their declared levels.
    _ordered_responses: ClassVar[bool] = False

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
