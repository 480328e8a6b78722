"""Keeps compiled code between runs."""

import os
from pathlib import Path

import jax

from dualmode.errors import InputError
from dualmode.storage import writable_folder


def keep_compiled_code() -> None:
    """Turns JAX's compilation cache on for the whole process, unless its user has set one up.

    A model's table is an argument of the compiled code, so an entry serves every model of its shape.
    """
    if jax.config.jax_compilation_cache_dir or not jax.config.jax_enable_compilation_cache:
        return
    try:
        folder = writable_folder(Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "dualmode"))
    except (InputError, RuntimeError):  # a read-only home, or none, costs only time
        return
    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
