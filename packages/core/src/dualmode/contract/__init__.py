"""The kernel contract, free of any framework. Plugins build on these names."""

from dualmode.contract.call import LINEAR_GROUPS, Call, Term
from dualmode.contract.direct import entry_points, evaluate
from dualmode.contract.frontend import Frontend, frontend_for, is_traced, register_frontend
from dualmode.contract.kernel import (
    DTYPES,
    Kernel,
    MissingRuleError,
    Rule,
    RuleError,
    Signature,
    Spec,
    dtype_code,
)

__all__ = [
    "DTYPES",
    "LINEAR_GROUPS",
    "Call",
    "Frontend",
    "Kernel",
    "MissingRuleError",
    "Rule",
    "RuleError",
    "Signature",
    "Spec",
    "Term",
    "dtype_code",
    "entry_points",
    "evaluate",
    "frontend_for",
    "is_traced",
    "register_frontend",
]
