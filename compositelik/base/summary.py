"""What the summary of a fit says."""

from itertools import zip_longest
from typing import Any

import numpy as np

from compositelik.base.tables import Summary, Table, significant
from compositelik.errors import UnavailableError, listing

MOST_ROWS = 500


def _header(results: Any, yname: str | None, title: str | None) -> Table:
    model, outcomes = results.model, results.model.data.outcomes
    response = ", ".join(outcomes) if len(outcomes) < 3 else f"{outcomes[0]}, ..."
    left = {"Dep. Variable": yname or response, "Model": type(model).__name__}
    left |= model._description.facts | {"Covariance Type": results.cov_type}
    right = {
        "No. Observations": str(results.nobs),
        "Independent units": model._description.units or str(results.n_units),
        "Composite log-lik.": f"{results.llf:.3f}",
    }
    if np.isnan(results.llf):
        right["Composite log-lik."] = "none"
    elif results._criteria_are_quick or "effective_params" in results._kept:
        right["CL-AIC"], right["CL-BIC"] = f"{results.aic:.3f}", f"{results.bic:.3f}"
        right["Effective params"] = significant(results.effective_params)
    right["Converged"] = str(results.converged)
    sides = (
        [[f"{key}:", value] for key, value in side.items()] for side in (left, right)
    )
    rows = [a + b for a, b in zip_longest(*sides, fillvalue=["", ""])]
    return Table(rows, title=title or "Composite Likelihood Results", labels=(0, 2))


def _estimates(results: Any, names: list[str], alpha: float) -> Table:
    kind = "t" if results.use_t else "z"
    limits = results.conf_int(alpha).T
    columns = [results.params, results.bse, results.tvalues, results.pvalues, *limits]
    rows = []
    for name, fixed, *numbers in zip(names, results._fixed, *columns, strict=False):
        estimate, error, statistic, pvalue, low, high = numbers
        test = ["" if np.isnan(pvalue) else f"{v:.3f}" for v in (statistic, pvalue)]
        rest = [significant(error), *test, significant(low), significant(high)]
        rows.append(
            [name, significant(estimate), *(["fixed", *[""] * 4] if fixed else rest)]
        )
    header = [
        "coef",
        "std err",
        kind,
        f"P>|{kind}|",
        f"[{alpha / 2:g}",
        f"{1 - alpha / 2:g}]",
    ]
    return Table(rows, ["", *header])


def _comparison(
    results: Any, names: list[str], notes: list[str], wait: bool
) -> list[Table]:
    try:
        wait = wait or results._efficiency_is_quick or "efficiency" in results._kept
        frame = results._comparison(with_efficiency=wait)
    except UnavailableError as error:
        notes.append(f"There is no MLE to compare with. {error}")
        return []
    note = (
        f"The MLE has full log-lik. {results._mle['llf']:.3f}, and its errors assume "
    )
    note += "the whole model. "
    try:
        if not wait:
            raise UnavailableError("It would be slow; summary(mle=True) computes it.")
        note += (
            "Efficiency is the MLE's asymptotic variance over the MCLE's if that model "
            f"holds; overall it is {results._efficiency['overall']:.3f}."
        )
    except UnavailableError as error:
        note += f"The efficiency is withheld. {error}"
    notes.append(note)
    rows = [
        [name, *map(significant, row[:4]), "" if np.isnan(row[4]) else f"{row[4]:.3f}"]
        for name, row in zip(names, frame.to_numpy(), strict=False)
    ]
    header = ["", "MCLE", "std err", "MLE", "std err", "Efficiency"]
    return [Table(rows, header, "Comparison with the full likelihood")]


def summarize(
    results: Any,
    yname: str | None,
    xname: list[str] | None,
    title: str | None,
    alpha: float,
    mle: bool | None,
) -> Summary:
    all_names = results.model.param_names
    if xname is not None and len(xname) != len(all_names):
        raise ValueError(
            f"xname must hold {len(all_names)} names, for {listing(all_names)}."
        )
    names = list(map(str, all_names if xname is None else xname))[:MOST_ROWS]
    withheld = results._withheld  # first, since errors that were deferred bring notes
    notes = [f"Warning: {alert}" for alert in results._alerts] + results._notes
    intervals = [f"Intervals use t({results._df:g})."] if results.use_t else []
    if results._interval_scales:
        intervals.append(
            "Those of bounded parameters stay inside their domain, and the "
            "p-values agree with them."
        )
    if intervals and not withheld:
        notes.append(" ".join(intervals))
    if results._constraints:
        notes.append(
            f"The fit is under {len(results._constraints)} linear constraint(s)."
        )
    notes += results.model._description.notes + results._remarks
    if len(all_names) > MOST_ROWS:
        notes.append(
            f"Only the first {MOST_ROWS} of {len(all_names):,} parameters are shown; "
            "params, bse and conf_int() hold them all."
        )
    tables = [_header(results, yname, title), _estimates(results, names, alpha)]
    if mle or (mle is None and (results._mle_is_quick or "mle" in results._kept)):
        tables += _comparison(results, names, notes, bool(mle))
    elif mle is None:
        notes.append(
            "The comparison with the MLE is left out, because it would be slow at this "
            "size. summary(mle=True) or compare_mle() computes it."
        )
    return Summary(tables, [f"[{i}] {note}" for i, note in enumerate(notes, 1)])
