"""Keeps compiled code between runs."""

import contextlib
import importlib
import zlib
from pathlib import Path

import jax

from dualmode.storage import cache_folder

_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"


def keep_compiled_code() -> None:
    """Turns JAX's compilation cache on for the whole process, unless its user has set one up.

    A model's table is an argument of the compiled code, so an entry serves every model of its shape.
    """
    if jax.config.jax_compilation_cache_dir or not jax.config.jax_enable_compilation_cache:
        return
    if (folder := cache_folder()) is None:
        return
    with contextlib.suppress(OSError):  # a full disk, or another run doing the same, costs only time too
        _remove_damaged_entries(folder)
    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


def _remove_damaged_entries(folder: Path) -> None:
    """Reads the entries that have changed since the last check, and removes those that are cut short.

    JAX writes an entry in place, so a full disk or a killed run leaves part of one. It never replaces that,
    and would warn and compile again on every run.
    """
    last_check, this_check = folder / "checked", folder / "checking"
    since = last_check.stat().st_mtime_ns if last_check.exists() else 0
    this_check.touch()  # the file system's clock may not be this machine's
    for entry in folder.glob("*-cache"):
        if entry.stat().st_ctime_ns >= since and _is_damaged(entry.read_bytes()):
            entry.unlink(missing_ok=True)
    this_check.replace(last_check)


def _is_damaged(entry: bytes) -> bool:
    """JAX compresses with Zstandard if it finds a module for that, and otherwise with zlib."""
    if not entry.startswith(_ZSTD_MAGIC):
        try:
            zlib.decompress(entry)
        except zlib.error:
            return True
        return False
    for name in ("compression.zstd", "zstandard"):
        try:
            zstd = importlib.import_module(name)
        except ModuleNotFoundError:
            continue
        try:
            zstd.decompress(entry)
        except zstd.ZstdError:
            return True
        return False
    return False  # it was written from another environment, which can check it
