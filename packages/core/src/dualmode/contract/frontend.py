"""Which framework a kernel call belongs to: JAX, unless a plugin claims one of its operands."""

import functools
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dualmode.contract.kernel import Kernel


@dataclass(frozen=True)
class Frontend:
    """What a framework supplies so that kernels, and functions made of kernels, accept its arrays."""

    as_array: Callable[[Any], Any]
    as_float: Callable[[Any], Any]
    """Like `as_array`, with integers cast to the framework's default float."""
    apply: Callable[["Kernel", Sequence[Any]], list[Any]]
    with_specs: Callable[[Callable[..., Any], Sequence[Any]], Any]
    """(f, arrays) -> f(their Specs), for a framework whose arrays may not know their lengths."""
    is_wide: Callable[[], bool] = lambda: True
    """Whether it has 64-bit types just now."""
    xp: Any = None
    """Its NumPy-like module."""
    settle_weak: Callable[[Sequence[Any]], list[Any] | None] = lambda arrays: None
    """If Python numbers stand beside arrays of less precision: all the operands, in that precision."""
    ready_to_join: Callable[[Sequence[Any]], list[Any]] = list
    """The arrays, such that they can be joined along their last axes wherever they lie."""


_frontends: dict[type, Frontend] = {}
_load_default: Callable[[], Frontend]


def set_default_frontend(load: Callable[[], Frontend]) -> None:
    """For operands that no front end claims. It loads on first use, so other frameworks never start JAX."""
    global _load_default
    _load_default = functools.cache(load)


def register_frontend(array_type: type, frontend: Frontend) -> None:
    _frontends[array_type] = frontend


def frontend_for(*operands: Any) -> Frontend:
    for array_type, frontend in _frontends.items():
        if any(isinstance(operand, array_type) for operand in operands):
            return frontend
    return _load_default()


def is_traced(x: Any) -> bool:
    """Whether it holds a JAX tracer, which it can't before JAX is imported."""
    jax = sys.modules.get("jax")
    return jax is not None and any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(x))
