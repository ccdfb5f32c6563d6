"""Tables whose labels stay text in HTML, LaTeX and CSV."""

import csv
import html
import io
import re
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from statsmodels.iolib import summary, summary2
from statsmodels.iolib.table import SimpleTable

WIDTH = 78
LATEX = {character: "\\" + character for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # at the start of a row it would be an argument of \\
    "*": "{*}",
    "\n": " ",
}


def escape_latex(text: str) -> str:
    return text.translate(str.maketrans(LATEX))


def _csv(rows: Sequence[Sequence[str]]) -> str:
    def inert(cell: str) -> str:
        # A spreadsheet would run such a label as a formula.
        number = re.fullmatch(r"[-+]?([\d.,]+(e[-+]\d+)?|inf)\**", cell)
        return "'" + cell if re.match(r"\s*[-+=@]", cell) and not number else cell

    output = io.StringIO()
    csv.writer(output, lineterminator="\n").writerows(map(inert, row) for row in rows)
    return output.getvalue().rstrip("\n")


class Table(SimpleTable):
    """Rows of text, in which ``labels`` are the columns that name the others."""

    def __init__(
        self,
        rows: list[list[str]],
        header: list[str] | None = None,
        title: str = "",
        labels: tuple[int, ...] = (0,),
    ) -> None:
        self.body, self.header, self.labels = rows, header, labels
        super().__init__([header, *rows] if header else rows, title=title)

    @property
    def _all_rows(self) -> list[list[str]]:
        return [self.header, *self.body] if self.header else self.body

    def natural_width(self) -> int:
        return sum(self._widths()) + 2 * (len(self.body[0]) - 1)

    def _widths(self) -> list[int]:
        return [max(map(len, column)) for column in zip(*self._all_rows, strict=True)]

    def as_text(self, width: int = WIDTH) -> str:
        width, widths = max(width, self.natural_width()), self._widths()
        values = [j for j in range(len(widths)) if j not in self.labels]
        for extra in range(width - self.natural_width()):
            widths[values[extra % len(values)]] += 1
        lines = [
            "  ".join(
                cell.ljust(size) if j in self.labels else cell.rjust(size)
                for j, (cell, size) in enumerate(zip(row, widths, strict=True))
            ).rstrip()
            for row in self._all_rows
        ]
        if self.header:
            lines.insert(1, "-" * width)
        title = [self.title.center(width).rstrip()] if self.title else []
        return "\n".join([*title, "=" * width, *lines, "=" * width])

    def as_html(self) -> str:
        lines = ['<table class="simpletable tex2jax_ignore mathjax_ignore">']
        if self.title:
            lines.append(f"<caption>{html.escape(self.title)}</caption>")
        for row in self._all_rows:
            tags = [
                "th" if row is self.header or j in self.labels else "td"
                for j in range(len(row))
            ]
            cells = zip(tags, map(html.escape, row), strict=True)
            lines.append(f"<tr>{''.join(f'<{t}>{c}</{t}>' for t, c in cells)}</tr>")
        return "\n".join([*lines, "</table>"])

    def as_latex_tabular(self, center: bool = True) -> str:
        columns = "".join("lr"[j not in self.labels] for j in range(len(self.body[0])))
        rows = [" & ".join(map(escape_latex, row)) + r" \\" for row in self._all_rows]
        if self.header:
            rows.insert(1, r"\hline")
        if self.title:
            title = rf"\textbf{{{escape_latex(self.title)}}}"
            rows[:0] = [
                rf"\multicolumn{{{len(columns)}}}{{c}}{{{title}}} \\",
                r"\hline",
            ]
        lines = [rf"\begin{{tabular}}{{{columns}}}", r"\hline", *rows, r"\hline"]
        lines.append(r"\end{tabular}")
        return "\n".join(
            [r"\begin{center}", *lines, r"\end{center}"] if center else lines
        )

    def as_csv(self) -> str:
        return _csv([[self.title], *self._all_rows] if self.title else self._all_rows)


class Summary(summary.Summary):
    """Tables and notes, as text, HTML, LaTeX or CSV.

    Attributes
    ----------
    tables : list of SimpleTable
    notes : list of str
    """

    def __init__(self, tables: list[Table], notes: list[str]) -> None:
        super().__init__()
        self.tables, self.notes = tables, notes

    def __repr__(self) -> str:
        return self.as_text()

    def _all_notes(self) -> list[str]:
        return self.notes + ([self.extra_txt] if self.extra_txt else [])

    def as_text(self) -> str:
        """The summary as plain text."""
        width = max(WIDTH, *(table.natural_width() for table in self.tables))
        lines: list[str] = []
        for table in self.tables:
            own = table.as_text(width).split("\n")
            lines += ["", *own] if table.title and lines else own[bool(lines) :]
        notes = [
            textwrap.fill(note, width, subsequent_indent="    ", break_on_hyphens=False)
            for note in self._all_notes()
        ]
        return "\n".join([*lines, "", *notes])

    def as_html(self) -> str:
        """The summary as HTML."""
        notes = "<br/>\n".join(map(html.escape, self._all_notes()))
        tables = "\n".join(table.as_html() for table in self.tables)
        return f'{tables}\n<p class="tex2jax_ignore mathjax_ignore">{notes}</p>'

    def as_latex(self) -> str:
        """The summary as LaTeX, which needs no package."""
        notes = [r"\noindent " + escape_latex(note) for note in self._all_notes()]
        return "\n\n".join([table.as_latex_tabular() for table in self.tables] + notes)

    def as_csv(self) -> str:
        """The summary as CSV."""
        notes = _csv([[note] for note in self._all_notes()])
        return "\n".join([*(table.as_csv() for table in self.tables), notes])


def significant(value: float) -> str:
    """At least four significant digits, and every digit before the point."""
    if value == 0 or not np.isfinite(value):
        return f"{value:g}"
    exponent = int(np.floor(np.log10(abs(value))))
    if not -5 < exponent < 9:
        return f"{value:.3e}"
    return f"{value:.{max(3 - exponent, 0)}f}"


class _Significant(str):
    """A format that statsmodels applies with the % operator."""

    def __mod__(self, value: Any) -> str:
        return significant(value)


def summary_col(results: Any, **options: Any) -> Summary:
    """Several fits side by side, with names that stay text in every format.

    statsmodels' own ``summary_col`` also takes our results, but does not escape
    its HTML.

    Parameters
    ----------
    results : list of results
    **options
        As for ``statsmodels.iolib.summary2.summary_col``.

    Returns
    -------
    Summary
    """
    fits = results if isinstance(results, list) else [results]
    names = [each.model.endog_names for each in fits]
    if any(isinstance(each, list) for each in names):
        short = [each if isinstance(each, str) else f"{each[0]}, ..." for each in names]
        options = {"model_names": short, **options}
    plain = summary2.summary_col(results, **{"float_format": _Significant(), **options})
    frame = plain.tables[0]
    rows = [list(map(str, row)) for row in frame.itertuples()]
    return Summary([Table(rows, ["", *map(str, frame.columns)])], plain.extra_txt)
