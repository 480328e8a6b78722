"""All that the subcommands print goes through here, so no control character reaches the terminal."""

import math
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from dualmode.errors import printable
from dualmode.storage import to_json

_MOST_DECIMALS = 12


def print_line(text: str = "") -> None:
    """One line of the results."""
    print(printable(text))


def print_remark(text: str) -> None:
    """One line on standard error, which follows the results so far if both go to one place."""
    sys.stdout.flush()
    print(printable(text), file=sys.stderr, flush=True)


def print_error(text: str) -> None:
    print_remark(f"dualmode: error: {text}")


@contextmanager
def noting_warnings() -> Iterator[list[str]]:
    """Each is shown once, and kept for the JSON."""
    notes: list[str] = []

    def note(message: Warning | str, *_: object, **__: object) -> None:
        if str(message) not in notes:
            notes.append(str(message))
            print_remark(f"Warning: {message}")

    with warnings.catch_warnings():
        warnings.showwarning = note
        yield notes


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]], text_columns: int = 1) -> None:
    """Prints aligned columns: the first `text_columns` to the left, and the numbers to the right.

    No cell is ever cut, so names can be copied.
    """
    rows = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    for row in (header, *rows):
        cells = [
            cell.ljust(width) if column < text_columns else cell.rjust(width)
            for column, (cell, width) in enumerate(zip(row, widths, strict=True))
        ]
        print("  ".join(cells).rstrip())


def to_precision(value: float, error: float) -> str:
    """`value`, with as many decimals as give `error` two significant figures."""
    if not math.isfinite(value):
        return "n/a"
    if not 0 < error < math.inf:
        return f"{value:.4g}"
    decimals = 1 - math.floor(math.log10(error))
    decimals = min(max(decimals, 0), _MOST_DECIMALS)
    return f"{value:z.{decimals}f}"


def print_json(document: object) -> None:
    print(to_json(document))
