"""Tables, JSON and files, as every subcommand writes them."""

import json
import math
import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from dualmode.errors import InputError


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]], text_columns: int = 1) -> None:
    """The first columns are text, aligned left. No cell is ever cut, so names can be copied."""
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
    """Strict JSON, in which a number that isn't finite is null."""

    def strict(node: Any) -> Any:
        if isinstance(node, dict):
            return {key: strict(value) for key, value in node.items()}
        if isinstance(node, list | tuple):
            return [strict(value) for value in node]
        return None if isinstance(node, float) and not math.isfinite(node) else node

    print(json.dumps(strict(document), indent=2))


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yields a temporary file that takes the place of `path` once the block succeeds.

    It is created on entry, so an unwritable place is found before the work is done.
    """
    target = Path(path).resolve()
    if (target.exists() and not target.is_file()) or os.fspath(path).endswith(os.sep):
        raise InputError(f"can't write {path}: it is not a regular file; give a file name")
    if target.exists() and not os.access(target, os.W_OK):
        raise InputError(f"can't write {path}: it is read-only")
    try:
        folder = tempfile.TemporaryDirectory(prefix=".dualmode-", dir=target.parent)
    except OSError as error:
        raise InputError(f"can't write {path}: {error.strerror}: {target.parent}") from None
    with folder:
        yield (partial := Path(folder.name, target.name))
        with partial.open("rb") as written:
            os.fsync(written.fileno())
        partial.replace(target)
