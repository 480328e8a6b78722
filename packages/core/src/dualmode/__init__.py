"""Numerical kernels with their own forward and reverse derivatives, under every JAX transformation."""

import importlib
from typing import TYPE_CHECKING, Any

from dualmode import simd
from dualmode.errors import InputError

if TYPE_CHECKING:
    from dualmode import histfactory
    from dualmode.contract import MissingRuleError, RuleError
    from dualmode.inference.fitting import Fit, fit

__version__ = "0.1.0"

__all__ = ["Fit", "InputError", "MissingRuleError", "RuleError", "fit", "histfactory", "simd"]

# Imported on first use, so that `dualmode --help` doesn't wait for JAX.
_HOMES = {
    "MissingRuleError": "contract",
    "RuleError": "contract",
    "fit": "inference.fitting",
    "Fit": "inference.fitting",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'dualmode' has no attribute {name!r}")
    module = importlib.import_module(f"dualmode.{_HOMES.get(name, name)}")
    return getattr(module, name) if name in _HOMES else module


def __dir__() -> list[str]:
    return sorted(__all__)
