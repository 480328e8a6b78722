"""Public names that are imported on first use, so that a command that needs no JAX doesn't wait for it."""

import importlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any


def importer(package: str, homes: Mapping[str, Sequence[str]]) -> Callable[[str], Any]:
    """A package's `__getattr__`. `homes` lists the names by submodule; under "", the submodules."""

    def find(name: str) -> Any:
        for home, names in homes.items():
            if name in names:
                module = importlib.import_module(f"{package}.{home or name}")
                return getattr(module, name) if home else module
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return find
