"""The kernel contract, free of any framework. Plugins build on these names."""

from dualmode.contract.call import Call, Term
from dualmode.contract.direct import evaluate
from dualmode.contract.frontend import Frontend, frontend_for, register_frontend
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
    "evaluate",
    "frontend_for",
    "register_frontend",
]
