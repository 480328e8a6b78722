"""Kernels whose rules are JAX code. They are traced into the caller, on every platform."""

from dataclasses import dataclass, field

import jax
from jax.core import ShapedArray

from dualmode.contract import Kernel, Term


class JaxKernel(Kernel):
    """A kernel that JAX lowers by tracing its rules, with no call of native code."""

    @property
    def calls_jax(self) -> bool:
        return True

    def trace(self, term: Term) -> list[jax.Array]:
        """The wanted results at one point."""
        raise NotImplementedError


@dataclass(frozen=True)
class TypedKernel(JaxKernel):
    """A kernel made from a function that JAX has already traced.

    It fits only the types that it was traced with. In return, those may be symbolic or sharded in any way.
    """

    types: tuple[ShapedArray, ...] = field(kw_only=True)
    """The types of all that `value` gives, shardings included."""
