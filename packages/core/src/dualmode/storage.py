"""Writes files whole or not at all."""

import json
import math
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from dualmode.errors import InputError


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
        if target.exists():
            shutil.copymode(target, partial)
        partial.replace(target)


def writable_folder(path: str | os.PathLike[str]) -> Path:
    """Makes the folder if need be, and finds out now whether it takes files."""
    try:
        Path(path).mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path).close()
    except OSError as error:
        reason = "it is a file; give a folder" if isinstance(error, FileExistsError) else error.strerror
        raise InputError(f"can't write into {path}: {reason}") from None
    return Path(path)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, "utf-8", errors="backslashreplace", newline="")


def to_json(document: Any) -> str:
    """Strict JSON, in which a number that isn't finite is null."""

    def strict(node: Any) -> Any:
        if isinstance(node, dict):
            return {key: strict(value) for key, value in node.items()}
        if isinstance(node, list | tuple):
            return [strict(value) for value in node]
        return None if isinstance(node, float) and not math.isfinite(node) else node

    return json.dumps(strict(document), indent=2)
