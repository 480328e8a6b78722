"""The kernel contract, free of any framework. Plugins build on these names."""

from dualmode.contract.call import LINEAR_GROUPS, Call, Term
from dualmode.contract.direct import NUMPY, entry_points, evaluate
from dualmode.contract.kernel import (
    DTYPES,
    Description,
    Frontend,
    Kernel,
    MissingRuleError,
    Operand,
    Rule,
    RuleError,
    Signature,
    Spec,
    dtype_code,
    frontend_for,
    is_inexact,
    register_frontend,
)
from dualmode.contract.tracers import is_traced

__all__ = [
    "DTYPES",
    "LINEAR_GROUPS",
    "NUMPY",
    "Call",
    "Description",
    "Frontend",
    "Kernel",
    "MissingRuleError",
    "Operand",
    "Rule",
    "RuleError",
    "Signature",
    "Spec",
    "Term",
    "dtype_code",
    "entry_points",
    "evaluate",
    "frontend_for",
    "is_inexact",
    "is_traced",
    "register_frontend",
]
