"""Numerical kernels with their own forward and reverse derivatives, under every JAX transformation."""

from typing import TYPE_CHECKING

from dualmode import simd
from dualmode.errors import InputError
from dualmode.lazy import importer

if TYPE_CHECKING:
    from dualmode import histfactory
    from dualmode.authoring.checking import check
    from dualmode.authoring.definition import Reject, kernel, linear
    from dualmode.authoring.library import include_dir, load_kernel
    from dualmode.contract import MissingRuleError, RuleError
    from dualmode.inference.asymptotics import CLs, cls, cls_limit
    from dualmode.inference.credible import CredibleLimit, credible_limit
    from dualmode.inference.fisher import metric
    from dualmode.inference.fitting import Fit, fit
    from dualmode.inference.pyhf_optimizer import PyhfOptimizer
    from dualmode.plots import save_plots
    from dualmode.products.cumulative import cumprod
    from dualmode.products.windows import reduce_window
    from dualmode.reversal.custom import custom_ivjp
    from dualmode.reversal.inverses import definverse
    from dualmode.reversal.scan import reversible_scan
    from dualmode.reversal.walking import invertible

__version__ = "0.1.0"

__all__ = [
    "CLs",
    "CredibleLimit",
    "Fit",
    "InputError",
    "MissingRuleError",
    "PyhfOptimizer",
    "Reject",
    "RuleError",
    "check",
    "cls",
    "cls_limit",
    "credible_limit",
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
    "save_plots",
    "simd",
]

_HOMES = {
    "": ["histfactory"],
    "authoring.checking": ["check"],
    "authoring.definition": ["Reject", "kernel", "linear"],
    "authoring.library": ["include_dir", "load_kernel"],
    "contract": ["MissingRuleError", "RuleError"],
    "inference.asymptotics": ["CLs", "cls", "cls_limit"],
    "inference.credible": ["CredibleLimit", "credible_limit"],
    "inference.fisher": ["metric"],
    "inference.fitting": ["Fit", "fit"],
    "inference.pyhf_optimizer": ["PyhfOptimizer"],
    "plots": ["save_plots"],
    "products.cumulative": ["cumprod"],
    "products.windows": ["reduce_window"],
    "reversal.custom": ["custom_ivjp"],
    "reversal.inverses": ["definverse"],
    "reversal.scan": ["reversible_scan"],
    "reversal.walking": ["invertible"],
}


if not TYPE_CHECKING:
    __getattr__ = importer(__name__, _HOMES)


def __dir__() -> list[str]:
    return sorted(__all__)
