"""Recognises JAX's tracers without importing JAX."""

import sys


def is_traced(x: object) -> bool:
    """Whether an array or a pytree holds a JAX tracer, which it can't before JAX is imported."""
    jax = sys.modules.get("jax")
    return jax is not None and any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(x))
