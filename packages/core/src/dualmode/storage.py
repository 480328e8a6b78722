"""Writes results: files whole or not at all, and JSON that any reader accepts."""

import errno
import io
import json
import math
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from dualmode.errors import InputError, WriteError

if TYPE_CHECKING:
    import xarray as xr

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_PREFIX = ".dualmode-"


def require_writable(path: str | os.PathLike[str]) -> None:
    """Finds out now, before the work is done, whether a file can be written there."""
    target = Path(path).resolve()
    names_a_folder = os.fspath(path).endswith(os.sep)
    if names_a_folder or (target.exists() and not target.is_file()):
        raise InputError(f"can't write {path}: it is not a regular file; give a file name")
    if target.exists() and not os.access(target, os.W_OK):
        raise InputError(f"can't write {path}: it is read-only")
    try:
        tempfile.TemporaryFile(prefix=_PREFIX, dir=target.parent).close()
    except OSError as error:
        if error.errno in _NO_ROOM:
            raise _write_error(path, error) from None
        raise InputError(f"can't write {path}: {error.strerror}: {target.parent}") from None


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yields a temporary file that takes the place of `path` once the block succeeds.

    A failure to write it is a `WriteError`, and leaves whatever was at `path`.
    """
    require_writable(path)
    target = Path(path).resolve()
    try:
        with tempfile.TemporaryDirectory(prefix=_PREFIX, dir=target.parent) as folder:
            partial = Path(folder, target.name)
            yield partial
            with partial.open("rb") as written:
                os.fsync(written.fileno())
            if target.exists():
                shutil.copymode(target, partial)
            partial.replace(target)
    except OSError as error:
        raise _write_error(path, error) from None


def _write_error(path: str | os.PathLike[str], error: OSError) -> WriteError:
    remedy = "; make room, or write somewhere else" if error.errno in _NO_ROOM else ""
    return WriteError(f"can't write {path}: {error.strerror or error}{remedy}")


def writable_folder(path: str | os.PathLike[str]) -> Path:
    """Makes the folder if need be, and finds out now whether it takes files."""
    try:
        Path(path).mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path).close()
    except OSError as error:
        reason = "it is a file; give a folder" if isinstance(error, FileExistsError) else error.strerror
        raise InputError(f"can't write into {path}: {reason}") from None
    return Path(path)


def cache_folder(*parts: str) -> Path | None:
    """The user's folder for compiled code. None with a read-only home, or none, which costs only time."""
    try:
        home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
        return writable_folder(Path(home, "dualmode", *parts))
    except (InputError, RuntimeError):
        return None


def write_text(path: Path, text: str) -> None:
    """Writes a text file in UTF-8, whole or not at all."""
    with replacing(path) as partial:
        partial.write_text(text, "utf-8", errors="backslashreplace", newline="")


def write_posterior(path: str | os.PathLike[str], posterior: "xr.DataTree") -> None:
    """Writes either of ArviZ's containers as netCDF.

    The file is made in memory, because HDF5 crashes the process if one of its own writes fails.
    """
    tree = posterior.to_datatree() if hasattr(posterior, "to_datatree") else posterior
    # Not the view that xarray returns without a target: Python 3.12 can crash when it collects one of those.
    content = io.BytesIO()
    tree.to_netcdf(content, engine="h5netcdf")
    with replacing(path) as partial:
        partial.write_bytes(content.getvalue())


def to_json(document: object) -> str:
    """Strict JSON, in which a number that isn't finite is null."""
    return json.dumps(_finite_only(document), indent=2)


def _finite_only(node: object) -> object:
    if isinstance(node, dict):
        return {key: _finite_only(value) for key, value in node.items()}
    if isinstance(node, list | tuple):
        return [_finite_only(value) for value in node]
    if isinstance(node, float) and not math.isfinite(node):
        return None
    return node
