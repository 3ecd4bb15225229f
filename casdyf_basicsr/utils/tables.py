"""Tables as CSV, Markdown and LaTeX, in which names stay text."""

import csv
import io
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from .files import write_atomically

_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
    "\n": " ",
}


def write_text(path: Path, text: str) -> None:
    write_atomically(path, text.encode("utf-8", "replace"))


def write_csv(path: Path, rows: Sequence[Mapping[str, object]]) -> None:
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(key for row in rows for key in row)))
    writer.writerow({key: _not_a_formula(key) for key in writer.fieldnames})
    writer.writerows({key: _not_a_formula(value) for key, value in row.items()} for row in rows)
    write_text(path, text.getvalue())


def markdown(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    def line(cells: Sequence[str]) -> str:
        escaped = (re.sub(r"([\\`*_\[\]<>|&$~])", r"\\\1", cell).replace("\n", " ") for cell in cells)
        return f"| {' | '.join(escaped)} |\n"

    return line(header) + "|---" + "|--:" * (len(header) - 1) + "|\n" + "".join(map(line, rows))


def latex(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    def line(cells: Sequence[str]) -> str:
        return " & ".join(cell.translate(str.maketrans(_LATEX)) for cell in cells) + " \\\\\n"

    body = f"\\hline\n{line(header)}\\hline\n{''.join(map(line, rows))}\\hline\n"
    return f"\\begin{{tabular}}{{l{'r' * (len(header) - 1)}}}\n{body}\\end{{tabular}}\n"


def _not_a_formula(value: object) -> object:
    """Spreadsheets run a cell that starts with one of these."""
    return f"'{value}" if isinstance(value, str) and value.lstrip(" ").startswith(tuple("=+-@\t\r")) else value
