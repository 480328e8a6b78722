"""A table of a report, for reading, for a spreadsheet and for LaTeX."""

import csv
import io
import math
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from dualmode.errors import printable
from dualmode.tables import rounded_to, spreadsheet_text, with_error

_SMALL_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa mu nu xi pi rho sigma tau upsilon "
    "phi chi psi omega"
)
_LARGE_GREEK = "Gamma Delta Theta Xi Pi Sigma Upsilon Phi Psi Omega"

_IN_LATEX = str.maketrans(
    {
        **{character: f"\\{character}" for character in "#$%&_{}"},
        # A row's end would take these for its options.
        **{character: f"{{{character}}}" for character in "[]*"},
        **{unicodedata.lookup(f"GREEK SMALL LETTER {name}"): f"$\\{name}$" for name in _SMALL_GREEK.split()},
        **{
            unicodedata.lookup(f"GREEK CAPITAL LETTER {name}"): f"$\\{name}$" for name in _LARGE_GREEK.split()
        },
        "λ": r"$\lambda$",  # Unicode spells it without the b
        "Λ": r"$\Lambda$",
        "\\": r"\textbackslash{}",
        "^": r"\textasciicircum{}",
        "~": r"\textasciitilde{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "-": "-{}",  # two would be a dash
    }
)


class Number(NamedTuple):
    """It is shown to the second digit of `precision`, and a spreadsheet gets all its digits."""

    value: float
    precision: float = math.nan

    def __str__(self) -> str:
        return rounded_to(self.value, self.precision) if math.isfinite(self.value) else _name_of(self.value)


class Measured(NamedTuple):
    """A value with its error, which a spreadsheet gets in a column of its own."""

    value: float
    error: float

    def __str__(self) -> str:
        if not math.isfinite(self.error):
            return f"{Number(self.value)} ± {_name_of(self.error)}"
        return with_error(self.value, self.error)


Cell: TypeAlias = str | Number | Measured


class Sheet(NamedTuple):
    name: str
    """Of its files."""
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    """All cells of a column are of one kind, or empty."""

    @property
    def is_text(self) -> list[bool]:
        return [all(isinstance(row[column], str) for row in self.rows) for column in range(len(self.header))]

    def as_csv(self) -> str:
        columns = range(len(self.header))
        is_pair = [any(isinstance(row[column], Measured) for row in self.rows) for column in columns]
        text = io.StringIO()
        writer = csv.writer(text)
        titles = []
        for title, has_errors in zip(self.header, is_pair, strict=True):
            titles += [title, f"{title} error"] if has_errors else [title]
        writer.writerow(map(spreadsheet_text, titles))
        for row in self.rows:
            writer.writerow(
                field for cell, pair in zip(row, is_pair, strict=True) for field in _fields(cell, pair)
            )
        return text.getvalue()

    def as_latex(self) -> str:
        """A `tabular`, which needs no package."""
        header, *rows = (" & ".join(map(_in_latex, row)) + r" \\" for row in (self.header, *self.rows))
        alignment = "".join("l" if is_text else "r" for is_text in self.is_text)
        lines = [rf"\begin{{tabular}}{{{alignment}}}", r"\hline", header, r"\hline", *rows, r"\hline"]
        return "\n".join([*lines, r"\end{tabular}", ""])


def _name_of(value: float) -> str:
    return "n/a" if math.isnan(value) else "∞" if value > 0 else "-∞"


def _fields(cell: Cell, is_pair: bool) -> list[object]:
    """One for a spreadsheet, or two in a column that has errors."""
    if isinstance(cell, str):
        return [spreadsheet_text(cell), ""] if is_pair else [spreadsheet_text(cell)]
    numbers = cell if is_pair else [cell.value]
    return ["" if math.isnan(number) else float(number) for number in numbers]


def _in_latex(cell: Cell) -> str:
    if isinstance(cell, str):
        return printable(cell).translate(_IN_LATEX)
    symbols = {"±": r"\pm", "∞": r"\infty", "n/a": r"\mathrm{n/a}", "e": r"\mathrm{e}"}
    text = str(cell)
    for symbol, command in symbols.items():
        text = text.replace(symbol, command)
    return f"${text}$"
