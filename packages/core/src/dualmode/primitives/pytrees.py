"""Names for the types of what users pass in and get back."""

from typing import Any, TypeAlias

PyTree: TypeAlias = Any
"""An array, or tuples, dicts and other containers of arrays. Only the user knows which."""

TreeDef: TypeAlias = Any
"""A `jax.tree_util.PyTreeDef`, which JAX doesn't export as a type that can be checked."""
