"""Results as tables of text, for a terminal, Markdown, LaTeX and the page."""

import math
import re
from dataclasses import dataclass

import pandas as pd

from shiftzoo.core.text import printable
from shiftzoo.runs.csv_text import csv_bytes

_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}
_LATEX |= {mark: f"\\{mark}" for mark in "&%$#_{}"} | {mark: f"${mark}$" for mark in "<>|"} | {"[": "{[}", "]": "{]}"}


@dataclass(frozen=True)
class TextTable:
    """A table whose cells are already text."""

    caption: str
    header: list[str]
    rows: list[list[str]]

    def markdown(self) -> str:
        """The caption and the table as Markdown."""
        head, *body = ("| " + " | ".join(map(_markdown, row)) + " |" for row in (self.header, *self.rows))
        return "\n".join([markdown_line(self.caption), head, "|---" * len(self.header) + "|", *body, ""])

    def latex(self) -> str:
        """The table as LaTeX that needs no package. An interval goes under its value, so that it fits a page."""

        def stacked(text: str) -> str:
            value, interval, rest = escaped(text).partition(" (")
            cell = rf"\shortstack{{{value} \\ \scriptsize ({rest}}}" if interval else value
            return re.sub(r"(?<![\w.])-(?=\d)", "$-$", cell)

        head = " & ".join(map(escaped, self.header)) + r" \\"
        body = (" & ".join([escaped(name), *map(stacked, cells)]) + r" \\" for name, *cells in self.rows)
        opening = [
            r"\begin{table}",
            r"\centering\footnotesize\setlength{\tabcolsep}{4pt}",
            rf"\caption{{{escaped(self.caption)}}}",
            rf"\begin{{tabular}}{{l{'c' * (len(self.header) - 1)}}}",
        ]
        return "\n".join([*opening, head, r"\hline", *body, r"\end{tabular}", r"\end{table}", ""])


def booktabs_document(tables: list[TextTable]) -> str:
    """A whole LaTeX document of `tables`, set as papers print them. One that is wider than the page is scaled down."""
    lines = [r"\documentclass{article}", r"\usepackage{booktabs,graphicx}", r"\begin{document}"]
    for count, table in enumerate(tables, start=1):
        lines += ["", r"\begin{table}[htp]", r"\centering", rf"\caption{{{escaped(table.caption)}}}"]
        lines.append(r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%")
        lines += [rf"\begin{{tabular}}{{l{'c' * (len(table.header) - 1)}}}", r"\toprule"]
        lines += [" & ".join(rf"\textbf{{{escaped(name)}}}" for name in table.header) + r" \\", r"\midrule"]
        lines += [" & ".join(map(escaped, row)) + r" \\" for row in table.rows]
        lines += [r"\bottomrule", r"\end{tabular}}", r"\end{table}", *([r"\clearpage"] if count % 10 == 0 else [])]
    return "\n".join([*lines, "", r"\end{document}", ""])


def escaped(text: str) -> str:
    """`text` as one line of LaTeX, in which no character acts as markup."""
    return _one_line(text).translate(str.maketrans(_LATEX))


def number(value: float, percent: bool, signed: bool = False) -> str:
    """`value` as text, times 100 if `percent`, and with its sign if `signed`. NaN is a dash."""
    sign = "+" if signed else ""
    return "-" if math.isnan(value) else f"{100 * value:{sign}.1f}" if percent else f"{value:{sign}.4g}"


def figure(value: float | None, like: float | None = None) -> str:
    """A score as text, with about three digits.

    Beside a score that it is `like`, it has as many places as that, unless the two are of very different sizes.
    """
    if value is None or math.isnan(value):
        return "undefined"
    size, beside = abs(value), abs(like) if like and math.isfinite(like) else 0
    if size < 1e-6 * beside:  # which is rounding
        size = value = 0.0
    if 0 < size < 1e-6 or size >= 1e12:
        return f"{value:.4g}"
    places = own = _places(size)
    if beside:
        for_two_digits = 1 - math.floor(math.log10(size)) if size else 0
        places = min(max(_places(beside), min(for_two_digits, 3)), own + 1)
    return f"{value:z,.{places}f}"


def _places(size: float) -> int:
    if size == 0 or 0.01 <= size < 10:
        return 3
    power = math.floor(math.log10(size))
    return 2 - power if size < 1 else max(0, 3 - power)


def signed_figure(change: float, like: float | None = None) -> str:
    """A change as text, like `figure` but with a plus sign if it is a rise."""
    text = figure(change, like)
    return text if text.startswith("-") or math.isnan(change) else f"+{text}"


def percent(share: float | None, digits: int = 1) -> str:
    """A share as text, or a dash if it is unknown."""
    return "-" if share is None or math.isnan(share) else f"{share:.{digits}%}"


def as_csv(frame: pd.DataFrame) -> bytes:
    """The contents of a CSV file of `frame`, without its index."""
    return csv_bytes([frame.columns, *frame.itertuples(index=False, name=None)])


def markdown_line(text: str) -> str:
    """`text` as one line of Markdown, in which no character acts as markup."""
    return re.sub(r"^[#+=-]", r"\\\g<0>", _markdown(text).lstrip()) + "\n"


def _markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&])", r"\\\1", _one_line(text))


def _one_line(text: str) -> str:
    return printable(text).replace("\n", " ")
