"""`reduce_window`, one axis at a time: a box's reduction is the reduction of its rows' reductions."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from dualmode.arrays import PyTree, TreeDef
from dualmode.contract import Kernel, frontend_for
from dualmode.primitives.partial import Arrays
from dualmode.products.sliding import Padding, Window, pad, parse_windows, slide

Computation: TypeAlias = Callable[[PyTree, PyTree], PyTree]


def _logaddexp(a: jax.Array, b: jax.Array) -> jax.Array:
    """`jnp.logaddexp`, with the kernel's derivatives at -inf, where JAX's are NaN."""
    high, low = jnp.where(a >= b, a, b), jnp.where(a >= b, b, a)
    gap = jnp.where(low == -jnp.inf, -jnp.inf, low - high)
    return jnp.where(high == -jnp.inf, -jnp.inf, high + jnp.log1p(jnp.exp(gap)))


class _Monoid(NamedTuple):
    """A reduction that has a native kernel."""

    identity: float
    combine: Computation
    spellings: tuple[Computation, ...]
    """The functions by which a user may ask for it."""


_NATIVE = {
    "window.product": _Monoid(1.0, jnp.multiply, (lax.mul, jnp.multiply, np.multiply, operator.mul)),
    "window.logsumexp": _Monoid(-np.inf, _logaddexp, (jnp.logaddexp, np.logaddexp)),
}


def reduce_window(
    operand: PyTree,
    init_value: PyTree,
    computation: Computation,
    window_dimensions: Sequence[int],
    window_strides: Sequence[int] | None = None,
    padding: Padding = "VALID",
    base_dilation: Sequence[int] | None = None,
    window_dilation: Sequence[int] | None = None,
) -> PyTree:
    """Reduces each window that slides over an array, with the arguments of `jax.lax.reduce_window`.

    It has derivatives in both modes for any associative `computation`.

    `lax.mul` from 1 and `jnp.logaddexp` from -inf run natively, at a cost that doesn't grow with the
    window. Anything else runs in plain JAX. `docs/products.md` says how ties and -inf behave.

    >>> x = jnp.array([2.0, 0.0, 3.0, 5.0])
    >>> jax.grad(lambda x: reduce_window(x, 1.0, lax.mul, (2,)).sum())(x).tolist()
    [0.0, 5.0, 5.0, 3.0]
    """
    tree: TreeDef
    leaves, tree = jax.tree.flatten(operand)
    frontend = frontend_for(*leaves)
    leaves = [frontend.as_array(leaf) for leaf in leaves]
    windows = parse_windows(
        leaves[0].ndim, window_dimensions, window_strides, padding, base_dilation, window_dilation
    )
    name = _native_name(init_value, computation) if jax.tree_util.treedef_is_leaf(tree) else None
    if name and np.dtype(leaves[0].dtype) in (np.float32, np.float64):
        [x] = leaves
        reference = functools.partial(_reference, name)
        for window in windows:
            [x] = Kernel(name, tuple(window), reference=reference, along=window.axis)(x)
        return x
    if frontend is not frontend_for():
        raise TypeError(
            "outside JAX, reduce_window takes floats with lax.mul from 1 or jnp.logaddexp from -inf"
        )
    return _reduce_in_jax(leaves, tree, init_value, computation, windows)


def _native_name(init_value: PyTree, computation: Computation) -> str | None:
    """The kernel for this computation, if there is one and `init_value` is known to be its identity."""
    if isinstance(init_value, jax.core.Tracer):
        return None
    for name, monoid in _NATIVE.items():
        if any(computation is spelling for spelling in monoid.spellings):
            is_identity = np.ndim(init_value) == 0 and np.asarray(init_value) == monoid.identity
            return name if is_identity else None
    return None


def _reduce_in_jax(
    leaves: Arrays, tree: TreeDef, init_value: PyTree, computation: Computation, windows: Sequence[Window]
) -> PyTree:
    """For any associative computation, on pytrees of scalars."""
    if tree != jax.tree.structure(init_value):
        raise ValueError(f"Operands must have the same tree structure as init_values: {tree}")
    inits = [jnp.asarray(init, x.dtype) for init, x in zip(jax.tree.leaves(init_value), leaves, strict=True)]
    if any(init.ndim for init in inits) or len({x.shape for x in leaves}) > 1:
        raise TypeError("reduce_window needs scalar init values, and operands of one shape")
    if computation is jnp.logaddexp:
        computation = _logaddexp

    def combine_scalars(left: Arrays, right: Arrays) -> Arrays:
        return jax.tree.leaves(computation(tree.unflatten(left), tree.unflatten(right)))

    def combine(left: Arrays, right: Arrays) -> Arrays:
        both = jnp.broadcast_arrays(*left, *right)
        flat = [x.ravel() for x in both]
        combined = jax.vmap(combine_scalars)(flat[: len(left)], flat[len(left) :])
        return [y.reshape(both[0].shape) for y in combined]

    reduced: Arrays = [pad(x, init, windows) for x, init in zip(leaves, inits, strict=True)]
    for window in windows:
        reduced = slide(reduced, combine, window)
    return tree.unflatten(combine(inits, reduced))


def _reference(name: str, options: Sequence[int], x: jax.Array) -> Arrays:
    monoid, window = _NATIVE[name], Window(*options)
    identity = jnp.asarray(monoid.identity, x.dtype)

    def combine(left: Arrays, right: Arrays) -> Arrays:
        return [monoid.combine(*left, *right)]

    reduced = slide([pad(x, identity, [window])], combine, window)
    return combine(reduced, [identity])
