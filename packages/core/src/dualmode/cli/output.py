"""All that the subcommands print goes through here, so no control character reaches the terminal."""

import math
import sys
from collections.abc import Sequence
from typing import Any

from dualmode.errors import printable
from dualmode.storage import to_json


def print_line(text: str = "") -> None:
    """One line of the results."""
    print(printable(text))


def print_remark(text: str) -> None:
    """One line on standard error, which follows the results so far if both go to one place."""
    sys.stdout.flush()
    print(printable(text), file=sys.stderr, flush=True)


def print_error(text: str) -> None:
    print_remark(f"dualmode: error: {text}")


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]], text_columns: int = 1) -> None:
    """The first columns are text, aligned left. No cell is ever cut, so names can be copied."""
    rows = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    for row in (header, *rows):
        cells = enumerate(zip(row, widths, strict=True))
        print("  ".join(c.ljust(w) if i < text_columns else c.rjust(w) for i, (c, w) in cells).rstrip())


def to_precision(value: float, error: float) -> str:
    """With as many decimals as give the error two significant figures."""
    if not math.isfinite(value):
        return "n/a"
    if not 0 < error < math.inf:
        return f"{value:.4g}"
    return f"{value:z.{min(12, max(0, 1 - math.floor(math.log10(error))))}f}"


def print_json(document: Any) -> None:
    print(to_json(document))
