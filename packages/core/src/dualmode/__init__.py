"""Numerical kernels with their own forward and reverse derivatives, under every JAX transformation."""

import importlib
from typing import TYPE_CHECKING, Any

from dualmode import simd
from dualmode.errors import InputError

if TYPE_CHECKING:
    from dualmode import histfactory
    from dualmode.authoring.checking import check
    from dualmode.authoring.definition import Reject, kernel, linear
    from dualmode.authoring.library import include_dir, load_kernel
    from dualmode.contract import MissingRuleError, RuleError
    from dualmode.inference.fisher import metric
    from dualmode.inference.fitting import Fit, fit
    from dualmode.products.cumulative import cumprod
    from dualmode.products.windows import reduce_window
    from dualmode.reversal.custom import custom_ivjp
    from dualmode.reversal.inverses import definverse
    from dualmode.reversal.scan import reversible_scan
    from dualmode.reversal.walking import invertible

__version__ = "0.1.0"

__all__ = [
    "Fit",
    "InputError",
    "MissingRuleError",
    "Reject",
    "RuleError",
    "check",
    "cumprod",
    "custom_ivjp",
    "definverse",
    "fit",
    "histfactory",
    "include_dir",
    "invertible",
    "kernel",
    "linear",
    "load_kernel",
    "metric",
    "reduce_window",
    "reversible_scan",
    "simd",
]

# Imported on first use, so that `dualmode --help` doesn't wait for JAX.
_HOMES = {
    "authoring.checking": ["check"],
    "authoring.definition": ["Reject", "kernel", "linear"],
    "authoring.library": ["include_dir", "load_kernel"],
    "contract": ["MissingRuleError", "RuleError"],
    "inference.fisher": ["metric"],
    "inference.fitting": ["Fit", "fit"],
    "products.cumulative": ["cumprod"],
    "products.windows": ["reduce_window"],
    "reversal.custom": ["custom_ivjp"],
    "reversal.inverses": ["definverse"],
    "reversal.scan": ["reversible_scan"],
    "reversal.walking": ["invertible"],
}


def __getattr__(name: str) -> Any:
    if name == "histfactory":
        return importlib.import_module("dualmode.histfactory")
    for home, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"dualmode.{home}"), name)
    raise AttributeError(f"module 'dualmode' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
