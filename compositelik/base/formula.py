"""Formulas, evaluated by statsmodels' engine on every row, and again for new data.

Each side is evaluated alone, so that a missing response keeps its row.
"""

import importlib
import pickle
import re
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd
import patsy
from statsmodels.formula import handle_formula_data

from compositelik._types import Array, Mask
from compositelik.base.intake import (
    as_floats,
    warn_of_lookalikes,
)
from compositelik.errors import DataWarning, UnavailableError, listing, warn

ROW = "compositelik_row"
# Transforms that learn from the rows they see.
STATEFUL = re.compile(r"\b(center|standardize|scale|bs|cr|cc|te|poly)\s*\(")
NUMBER_LIKE = re.compile(r"\s*[-+]?[$]?[\d.,' ]*\d[.,]?(e[-+]?\d+)?\s*%?\s*", re.I)
QUOTED = re.compile(r"""Q\(\s*(["'])(.*)\1\s*\)|`(.*)`""")


def as_frame(data: Any) -> pd.DataFrame:
    if isinstance(data, pd.DataFrame):
        return data
    if hasattr(data, "to_pandas"):
        return data.to_pandas()
    if isinstance(data, Mapping) and all(map(np.isscalar, data.values())):
        return pd.DataFrame([data])
    return pd.DataFrame(data)


def split_outside_brackets(text: str, separator: str) -> list[str]:
    parts, depth = [""], 0
    for token in re.findall(r"""\"[^"]*"|'[^']*'|`[^`]*`|.""", text, re.S):
        depth += (token in "([{") - (token in ")]}")
        if token == separator and not depth:
            parts.append("")
        else:
            parts[-1] += token
    return [part.strip() for part in parts]


def _names_in(text: str) -> set[str]:
    quoted = re.findall(r"""(["'`])(.*?)\1""", text)
    words = re.findall(r"[^\W\d]\w*", text) + re.findall(r"[^\W\d][\w.]*", text)
    return {*words, *(name for _, name in quoted)}


def _column(frame: pd.DataFrame, name: str) -> pd.Series:
    column = frame[name]
    if column.ndim > 1:
        raise ValueError(f"data has several columns named {name!r}; rename them.")
    return column


def _tidy(column: pd.Series) -> pd.Series:
    """A column in a type that both engines read alike, and fast."""
    dtype = column.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        return column.cat.remove_unused_categories()
    if dtype.kind in "Mm":
        return column
    if dtype.kind in "iub" and not column.hasnans:
        return column.astype(bool if dtype.kind == "b" else np.int64)
    kind = pd.api.types.infer_dtype(column)
    if kind in ("integer", "floating", "mixed-integer-float", "decimal"):
        return pd.Series(as_floats(column, repr(column.name)), column.index)
    coded = column.astype("category")
    levels = coded.cat.categories.tolist()
    coded = coded.cat.rename_categories(pd.Index(levels, dtype=object))
    blank = [each for each in levels if isinstance(each, str) and not each.strip()]
    return coded.cat.remove_categories(blank)


def _check_factor(name: str, column: pd.Series) -> None:
    """Question a column that would silently become a dummy for every value."""
    if column.dtype.kind in "Mm":
        raise ValueError(
            f"The regressor {name!r} holds dates or durations. Convert it to numbers, "
            f"or write C({name}) for one effect per value."
        )
    levels = column.cat.categories.tolist()
    words = [each for each in levels if not NUMBER_LIKE.fullmatch(str(each))]
    numbers, message = (
        len(levels) - len(words),
        (
            f"The regressor {name!r} holds numbers as text, with values such as "
            f"{listing((words + levels)[:4])}. Convert it with pandas.to_numeric, or "
            f"write C({name}) to treat it as categories."
        ),
    )
    if numbers > max(12 if not words else 6, 2 * len(words)):
        raise ValueError(message)
    if numbers > max(2, 2 * len(words)) and not all(
        str(each).isdigit() for each in levels
    ):
        warn(message, DataWarning)
    warn_of_lookalikes(levels, f"The regressor {name!r}")


def _roles(text: str) -> tuple[set[str], set[str]]:
    """The names that are terms by themselves, and those that are computed with."""
    bare: set[str] = set()
    computed: set[str] = set()
    for separator in "+-*:/":
        text = "\0".join(
            split_outside_brackets(text.replace("\0", separator), separator)
        )
    for part in text.split("\0"):
        if quoted := QUOTED.fullmatch(part):
            bare.add(quoted[2] or quoted[3])
        elif part.startswith("(") and part.rfind(")") > 0:
            inner = _roles(part[1 : part.rfind(")")])
            bare, computed = bare | inner[0], computed | inner[1]
        elif part.isidentifier():
            bare.add(part)
        elif not re.match(r"C\(\s*\w+\s*[,)]", part) or "levels" in part:
            computed |= _names_in(part)
    return bare, computed


def columns_of(term: str, spec: Any) -> list[str]:
    """The design columns of a term, whatever its spacing or order of factors."""

    def key(text: str) -> set[str]:
        parts = (re.sub(r"\s", "", part) for part in split_outside_brackets(text, ":"))
        return {re.sub(r"^C\((\w+)(,.*)?\)$", r"\1", part) for part in parts}

    found = term_columns(spec).items()
    return [name for each, names in found if key(each) == key(term) for name in names]


def term_columns(spec: Any) -> dict[str, list[str]]:
    """The design columns of each term."""
    return {
        each.name() if hasattr(each, "name") else str(each): list(spec.column_names[at])
        for each, at in spec.term_slices.items()
    }


@dataclass
class Terms:
    """One side of a formula, with the rows it learned its levels and knots from."""

    text: str
    frame: pd.DataFrame
    namespace: dict[str, Any]
    names: list[str] = field(default_factory=list)
    dropped: list[str] = field(default_factory=list)
    as_text: list[str] = field(default_factory=list)  # an expression needs the strings
    _spec: Any = None

    def _plain_columns(self) -> list[str] | None:
        """The column names, if this is a sum of numeric columns: no engine needed."""
        terms = [t.strip() for t in re.sub(r"-\s*1\s*$", "+ 0", self.text).split("+")]
        columns = [term for term in dict.fromkeys(terms) if term not in ("0", "1")]
        for name in columns:
            known = name.isidentifier() and name != "Intercept" and name in self.frame
            if not known or self.frame[name].dtype.kind not in "fi":
                return None
        constants = ["1", *(term for term in terms if term in ("0", "1"))]
        return ["Intercept"] * (constants[-1] == "1") + columns

    def _engine_frame(self, frame: pd.DataFrame) -> pd.DataFrame:
        frame = frame.reset_index(drop=True).assign(**{ROW: np.arange(len(frame))})
        return frame.astype(dict.fromkeys(self.as_text, object))

    def _learn(self) -> Array:
        try:
            (rows, design), _, self._spec = handle_formula_data(
                self._engine_frame(self.frame),
                None,
                f"{ROW} ~ {self.text}",
                depth=self.namespace,
            )
        except Exception as error:
            reason = str(error).split("\n")[0]
            raise ValueError(
                f"The formula's {self.text!r} cannot be evaluated: {reason}. Check "
                "the column names, and quote those with dots or spaces as Q('a.b')."
            ) from error
        self._spec_names = list(map(str, design.columns))
        return _spread(design, rows.to_numpy(np.intp)[:, 0], len(self.frame))

    @property
    def spec(self) -> Any:
        """The engine's description of the design, rebuilt after loading."""
        if self._spec is None:
            self._learn()
        return self._spec

    def learn(self) -> Array:
        """The design of the frame, with NaN in rows that cannot be evaluated."""
        if (plain := self._plain_columns()) is not None:
            self.names = plain
            return self.evaluate(self.frame)
        design = self._learn()
        self.names = self._spec_names
        return design

    def evaluate(self, data: pd.DataFrame) -> Array:
        """The design of other rows."""
        if absent := [name for name in self.frame if name not in data]:
            raise ValueError(f"exog lacks the formula's columns {listing(absent)}.")
        if (plain := self._plain_columns()) is not None:
            design = np.ones((len(plain), len(data)))
            for row, name in zip(design, plain, strict=True):
                if name != "Intercept":
                    row[:] = as_floats(_column(data, name), f"exog column {name!r}")
            return design.T
        frame = pd.DataFrame(
            {
                name: self._like_learned(name, _column(data, name))
                for name in self.frame
            },
            index=range(len(data)),
        )
        # Rows that lack a category cannot be evaluated, and would change its type.
        unknown = frame[_factors(self)].isna().any(axis=1).to_numpy()
        for name in _factors(self) if unknown.any() else ():
            filled = frame[name].fillna(self.frame[name].dropna().iloc[0])
            frame[name] = filled.astype(self.frame[name].dtype)
        frame, spec = self._engine_frame(frame), self.spec
        try:
            with warnings.catch_warnings():
                # formulaic only warns of a new level, and predicts the baseline.
                warnings.filterwarnings("error", module="formulaic")
                if isinstance(spec, patsy.DesignInfo):
                    (built,) = patsy.build_design_matrices(
                        [spec], frame, return_type="dataframe"
                    )
                else:
                    built = spec.get_model_matrix(frame, context=self.namespace)
        except Exception as error:
            reason = str(error).split("\n")[0]
            raise ValueError(f"The formula fails on exog: {reason}") from error
        if sorted(self._spec_names) != sorted(self.names):
            raise UnavailableError(
                "The formula engine now gives other columns than it did for the fit. "
                "Use the same engine, or pass the design with transform=False."
            )
        order = [self._spec_names.index(name) for name in self.names]
        design = _spread(built, built.index.to_numpy(), len(frame))[:, order]
        design[unknown] = np.nan
        return design

    def _like_learned(self, name: str, column: pd.Series) -> Any:
        learned = self.frame[name].dtype
        if learned.kind in "fi":
            as_floats(column, f"exog column {name!r}")
            column = (
                pd.to_numeric(column.astype(object))
                if column.dtype.kind == "O"
                else column
            )
        if not isinstance(learned, pd.CategoricalDtype):
            return _tidy(column).array
        codes = learned.categories.get_indexer(column.astype(object))
        if (new := column[(codes < 0) & column.notna().to_numpy()]).size:
            raise ValueError(
                f"exog column {name!r} has levels that the fit never saw: "
                f"{listing(new.unique())}. Known: {listing(learned.categories)}."
            )
        return pd.Categorical.from_codes(codes, dtype=learned)

    def state(self) -> dict[str, Any]:
        """Plain values to save. Each name is packed alone, so one can fail alone."""
        packed: dict[str, str | bytes] = {}
        for name, value in self.namespace.items():
            with suppress(pickle.PicklingError, AttributeError, TypeError):
                module = isinstance(value, ModuleType)
                packed[name] = value.__name__ if module else pickle.dumps(value)
        keys = ("text", "frame", "names", "dropped", "as_text")
        return {key: getattr(self, key) for key in keys} | {"namespace": packed}

    @classmethod
    def restore(cls, state: dict[str, Any]) -> "Terms":
        namespace = {}
        for name, packed in state["namespace"].items():
            # Without the caller's function the estimates still load; predict says so.
            with suppress(ImportError, AttributeError):
                load: Any = (
                    importlib.import_module if isinstance(packed, str) else pickle.loads
                )
                namespace[name] = load(packed)
        fields: dict[str, Any] = state | {"namespace": namespace}
        return cls(**fields)


def _spread(design: pd.DataFrame, rows: np.ndarray, n: int) -> Array:
    result = np.full((n, design.shape[1]), np.nan, order="F")
    result[rows if len(rows) < n else slice(None)] = design.to_numpy(float)
    return result


def _terms(text: str, data: pd.DataFrame, scope: Mapping[str, Any]) -> Terms:
    names = _names_in(text)
    used = [name for name in data.columns if name in names]
    frame = pd.DataFrame({name: _tidy(_column(data, name)).array for name in used})
    frame = frame if used else pd.DataFrame(index=range(len(data)))
    outside = {name: scope[name] for name in names if name in scope}
    terms, (bare, computed) = Terms(text, frame, {"np": np, **outside}), _roles(text)
    for name in used:
        declared = isinstance(data[name].dtype, pd.CategoricalDtype)
        if frame[name].dtype.kind in "OMm" and name in bare and not declared:
            _check_factor(name, frame[name])
        # patsy also refuses to give a Categorical other levels.
        needed = name in computed and (not declared or "levels" in text)
        if needed and frame[name].dtype.kind == "O":
            terms.as_text.append(name)
    return terms


def _relearn(terms: Terms, rows: Mask) -> Array:
    """Learn levels and knots from ``rows`` alone, as if the others were absent."""
    whole = terms.frame
    terms.frame = whole[rows].apply(_tidy).reset_index(drop=True)
    learned = terms.learn()
    # Evaluate all rows in their places, since a term such as a lag may count on it.
    known = whole.copy()
    for name in _factors(terms):
        known[name] = whole[name].where(whole[name].isin(terms.frame[name].unique()))
    try:
        return terms.evaluate(known)
    except ValueError:  # an unobserved row lies beyond a spline's knots
        design = np.full((len(whole), learned.shape[1]), np.nan)
        design[rows] = learned
        return design


def _factors(terms: Terms) -> list[str]:
    wrapped = re.findall(r"\bC\(\s*(\w+)", terms.text)
    return [
        name
        for name, dtype in terms.frame.dtypes.items()
        if name in wrapped or dtype.kind in "Ob"
    ]


def _design(terms: Terms, observed: Mask) -> Array:
    if STATEFUL.search(terms.text) or _factors(terms):
        usable = observed & terms.frame.notna().all(axis=1).to_numpy()
        if usable.any() and not usable.all():
            counts = terms.frame[_factors(terms)]
            lost = (counts[usable].nunique() < counts.nunique()).any()
            if lost or STATEFUL.search(terms.text):
                return _relearn(terms, usable)
    return terms.learn()


def _response(
    term: str, data: pd.DataFrame, scope: Mapping[str, Any], as_given: bool
) -> tuple[str, Any]:
    quoted = QUOTED.fullmatch(term)
    name = (quoted[2] or quoted[3]) if quoted else term
    if as_given and (wrapped := re.fullmatch(r"C\(\s*(\w+)\s*\)", term)):
        name = wrapped[1]
    if name in data.columns:
        column = _column(data, name)
        return name, column.array if as_given else as_floats(column, f"endog {name!r}")
    terms = _terms(f"0 + {term}", data, scope)
    design = _design(terms, np.ones(len(data), dtype=bool))
    if [name[len(name.rpartition("[")[0]) :] for name in terms.names] == [
        "[False]",
        "[True]",
    ]:
        return term, design[:, 1]
    if design.shape[1] != 1 or terms.names[0].endswith("]") != term.endswith("]"):
        raise ValueError(f"The response {term!r} is not one numeric column.")
    return term, design[:, 0]


def evaluate_formula(
    formula: str,
    data: pd.DataFrame,
    scope: Mapping[str, Any],
    drop_cols: Sequence[str],
    as_given: bool = False,
) -> tuple[pd.DataFrame, pd.DataFrame, Terms]:
    """Responses and design on all rows of ``data``, and the right-hand side."""
    sides = split_outside_brackets(formula, "~") if isinstance(formula, str) else []
    if len(sides) != 2 or not all(sides):
        raise ValueError(
            f"formula must read 'response ~ regressors', not {formula!r}. "
            "Use 'y ~ 1' for a constant mean."
        )
    left = split_outside_brackets(sides[0], "+")
    names, columns = zip(
        *(_response(term, data, scope, as_given) for term in left), strict=True
    )
    terms = _terms(sides[1], data, scope)
    design = _design(terms, ~np.all([pd.isna(each) for each in columns], axis=0))
    if unknown := [name for name in drop_cols if name not in terms.names]:
        raise ValueError(f"drop_cols names {listing(unknown)}, not in the design.")
    terms.dropped = list(drop_cols)
    exog = pd.DataFrame(design, data.index, terms.names, copy=False)
    table = dict(enumerate(columns)) if as_given else np.array(columns).T
    endog = pd.DataFrame(table, data.index, copy=False)
    endog.columns = list(names)
    return endog, exog.drop(columns=terms.dropped) if drop_cols else exog, terms
