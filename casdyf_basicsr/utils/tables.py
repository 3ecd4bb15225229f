"""Tables as CSV, Markdown and LaTeX, in which names stay text."""

import csv
import io
import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from .files import write_atomically

_GREEK = {
    letter: unicodedata.name(letter).split()[-1].lower().replace("lamda", "lambda")
    for letter in "αβγδεζηθικλμνξπρστυφχψω"
}
_LATEX = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        **{letter: f"$\\{name}$" for letter, name in _GREEK.items()},  # pdflatex has no Greek text
        **{letter.upper(): f"$\\{_GREEK[letter].title()}$" for letter in "γδθλξπσυφψω"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        "'": r"\textquotesingle{}",
        '"': r"\texttt{\char34}",
        "[": "{[}",
        "*": "{*}",
        "±": r"$\pm$",
        "↑": r"$\uparrow$",
        "↓": r"$\downarrow$",
    }
)


@dataclass(frozen=True)
class Column:
    title: str
    group: str = ""
    """A heading that it shares with its neighbours."""


@dataclass(frozen=True)
class Cell:
    text: str
    rank: int | None = None
    """1 marks the best of its column, and 2 the second best."""


@dataclass(frozen=True)
class Table:
    """The first column holds names, and the others numbers."""

    columns: Sequence[Column]
    rows: Sequence[Sequence[Cell]]

    @property
    def groups(self) -> list[tuple[str, int]]:
        """Each heading with the number of columns below it, or nothing if no column has one."""
        spans = [(group, len(list(run))) for group, run in groupby(column.group for column in self.columns)]
        return spans if any(group for group, _ in spans) else []


def printable(text: str) -> str:
    """Return `text` on one line, with a file name's undecodable bytes replaced."""
    return re.sub(r"[\x00-\x1f\x7f]", " ", text).encode(errors="replace").decode()


def write_text(path: Path, text: str) -> None:
    write_atomically(path, text.encode("utf-8", "replace"))


def write_csv(path: Path, rows: Sequence[Mapping[str, object]]) -> None:
    text = io.StringIO()
    columns = list(dict.fromkeys(key for row in rows for key in row))
    writer = csv.DictWriter(text, columns)
    writer.writerow({key: _not_a_formula(key) for key in writer.fieldnames})
    writer.writerows({key: _not_a_formula(value) for key, value in row.items()} for row in rows)
    write_text(path, text.getvalue())


def markdown(table: Table) -> str:
    """Return a Markdown table, in which the best is bold and the second best italic."""
    # Markdown can't join cells, so a title starts with its group.
    header = [Cell(f"{column.group} {column.title}".strip()) for column in table.columns]
    alignment = "|---" + "|--:" * (len(header) - 1) + "|\n"
    return _markdown_row(header) + alignment + "".join(map(_markdown_row, table.rows))


def _markdown_row(cells: Sequence[Cell]) -> str:
    texts = []
    for cell in cells:
        mark = {1: "**", 2: "*"}.get(cell.rank or 0, "")
        escaped = re.sub(r"([\\`*_\[\]<>|&$~])", r"\\\1", printable(cell.text))
        texts.append(mark + escaped + mark)
    return f"| {' | '.join(texts)} |\n"


def latex(table: Table) -> str:
    """Return a tabular that needs no package, in which the best is bold and the second best underlined."""
    groups = table.groups[1:]  # the first is above the names
    if groups:
        alignment = "l" + "".join("|" + "c" * span for _, span in groups)
    else:
        alignment = "l" + "r" * (len(table.columns) - 1)
    lines = [rf"\begin{{tabular}}{{{alignment}}}", r"\hline", *_latex_group_headings(groups)]
    lines.append(_latex_row([_latex_text(column.title) for column in table.columns]))
    lines.append(r"\hline")
    for name, *cells in table.rows:
        lines.append(_latex_row([_latex_text(name.text), *map(_latex_number, cells)]))
    lines += [r"\hline", r"\end{tabular}"]
    return "\n".join(lines) + "\n"


def _latex_group_headings(groups: Sequence[tuple[str, int]]) -> list[str]:
    """Return the row of headings that span several columns, with a line of source for each."""
    lines = []
    for number, (group, span) in enumerate(groups, 1):
        is_last = number == len(groups)
        alignment = "c" if is_last else "c|"
        ending = r" \\" if is_last else ""
        lines.append(rf"  & \multicolumn{{{span}}}{{{alignment}}}{{{_latex_text(group)}}}{ending}")
    return lines


def _latex_row(cells: Sequence[str]) -> str:
    return " & ".join(cells) + r" \\"


def _latex_text(text: str) -> str:
    return re.sub("-(?=-)", "-{}", printable(text).translate(_LATEX))  # LaTeX would join hyphens into a dash


def _latex_number(cell: Cell) -> str:
    form = {1: r"\textbf{%s}", 2: r"\underline{%s}"}.get(cell.rank or 0, "%s")
    return form % _latex_text(cell.text).replace("-", "$-$")


def _not_a_formula(value: object) -> object:
    """Put a quote before text that a spreadsheet would run as a formula."""
    return f"'{value}" if isinstance(value, str) and value.lstrip(" ").startswith(tuple("=+-@\t\r")) else value
