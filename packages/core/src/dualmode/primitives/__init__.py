"""Kernels in JAX: one primitive per rule, shared by all kernels."""

from dualmode.primitives import derivatives, lowering  # noqa: F401  (they register their rules)
from dualmode.primitives.binding import PRIMITIVES, bind
from dualmode.primitives.frontend import FRONTEND

__all__ = ["FRONTEND", "PRIMITIVES", "bind"]
