"""`reduce_window`, one axis at a time: a box's reduction is the reduction of its rows' reductions."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from dualmode.contract import Kernel, frontend_for

Combine = Callable[[Any, Any], Any]

_PADDINGS = ("VALID", "SAME", "SAME_LOWER")
_NATIVE = {
    "window.product": (1.0, (lax.mul, jnp.multiply, np.multiply, operator.mul)),
    "window.logsumexp": (-np.inf, (jnp.logaddexp, np.logaddexp)),
}


class Window(NamedTuple):
    """The settings of one axis, as in `csrc/kernels/products/products.h`."""

    axis: int
    width: int
    stride: int
    base_dilation: int
    dilation: int
    padding: int
    """An index into `_PADDINGS`; the first means `before` and `after`."""
    before: int
    after: int


def reduce_window(
    operand: Any,
    init_value: Any,
    computation: Combine,
    window_dimensions: Sequence[int],
    window_strides: Sequence[int] | None = None,
    padding: str | Sequence[tuple[int, int]] = "VALID",
    base_dilation: Sequence[int] | None = None,
    window_dilation: Sequence[int] | None = None,
) -> Any:
    """As `jax.lax.reduce_window`, with derivatives in both modes for any associative `computation`.

    `lax.mul` from 1 and `jnp.logaddexp` from -inf run natively, at a cost that doesn't grow with the
    window. Anything else runs in plain JAX. `docs/products.md` says how ties and -inf behave.

    >>> x = jnp.array([2.0, 0.0, 3.0, 5.0])
    >>> jax.grad(lambda x: reduce_window(x, 1.0, lax.mul, (2,)).sum())(x).tolist()
    [0.0, 5.0, 5.0, 3.0]
    """
    tree: Any
    leaves, tree = jax.tree.flatten(operand)
    frontend = frontend_for(*leaves)
    leaves = [frontend.as_array(leaf) for leaf in leaves]
    settings = window_dimensions, window_strides, padding, base_dilation, window_dilation
    windows = _windows(leaves[0].ndim, *settings)
    name = _native_name(init_value, computation) if jax.tree_util.treedef_is_leaf(tree) else None
    if name and np.dtype(leaves[0].dtype) in (np.float32, np.float64):
        [x], reference = leaves, functools.partial(_reference, name)
        for window in windows:
            [x] = Kernel(name, tuple(window), reference=reference, along=window.axis)(x)
        return x
    if frontend is not frontend_for():
        raise TypeError(
            "outside JAX, reduce_window takes floats with lax.mul from 1 or jnp.logaddexp from -inf"
        )

    if tree != jax.tree.structure(init_value):
        raise ValueError(f"Operands must have the same tree structure as init_values: {tree}")
    inits = [jnp.asarray(init, x.dtype) for init, x in zip(jax.tree.leaves(init_value), leaves, strict=True)]
    if any(init.ndim for init in inits) or len({x.shape for x in leaves}) > 1:
        raise TypeError("reduce_window needs scalar init values, and operands of one shape")

    if computation is jnp.logaddexp:
        computation = _logaddexp

    def scalars(*both: Any) -> tuple[Any, ...]:
        return tuple(
            jax.tree.leaves(
                computation(tree.unflatten(both[: len(inits)]), tree.unflatten(both[len(inits) :]))
            )
        )

    def combine(left: Sequence[Any], right: Sequence[Any]) -> list[jax.Array]:
        arrays = jnp.broadcast_arrays(*left, *right)
        return [y.reshape(arrays[0].shape) for y in jax.vmap(scalars)(*(x.ravel() for x in arrays))]

    padded = [_pad(x, init, windows) for x, init in zip(leaves, inits, strict=True)]
    for window in windows:
        padded = _slide(padded, combine, window)
    return tree.unflatten(combine(inits, padded))


def _windows(rank: int, widths: Any, strides: Any, padding: Any, base: Any, dilation: Any) -> list[Window]:
    """For the axes that have any effect, last first, which keeps the elements in row-major order."""
    given = {
        "window_dimensions": widths,
        "window_strides": strides,
        "base_dilation": base,
        "window_dilation": dilation,
    }
    columns = [
        (1,) * rank if values is None else tuple(map(operator.index, values)) for values in given.values()
    ]
    for name, values in zip(given, columns, strict=True):
        if len(values) != rank or min(values, default=1) < 1:
            raise TypeError(
                f"reduce_window needs {name} to be {rank} positive integers, one per axis, got {values}"
            )
    if isinstance(padding, str):
        if padding.upper() not in _PADDINGS:
            raise ValueError(f"Unrecognized padding type: expected one of {_PADDINGS}, got {padding!r}")
        pads = [(_PADDINGS.index(padding.upper()), 0, 0)] * rank
    elif np.shape(padding) == (rank, 2) or not (rank or len(padding)):
        pads = [(0, operator.index(before), operator.index(after)) for before, after in padding]
    else:
        raise TypeError(
            f"reduce_window needs padding to be {rank} pairs (low, high), one per axis, got {padding}"
        )
    rows = zip(zip(*columns, strict=True), pads, strict=True)
    windows = [Window._make((axis, *sizes, *pad)) for axis, (sizes, pad) in enumerate(rows)]
    return [
        w for w in windows[::-1] if (w.width, w.stride, w.base_dilation, w.before, w.after) != (1, 1, 1, 0, 0)
    ]


def _native_name(init_value: Any, computation: Combine) -> str | None:
    for name, (identity, functions) in _NATIVE.items():
        if any(computation is f for f in functions) and not isinstance(init_value, jax.core.Tracer):
            return name if np.ndim(init_value) == 0 and np.asarray(init_value) == identity else None
    return None


def _pad(x: jax.Array, init: jax.Array, windows: Sequence[Window]) -> jax.Array:
    config = [(0, 0, 0)] * x.ndim
    for w in windows:
        reach, length = (w.width - 1) * w.dilation + 1, x.shape[w.axis]
        [ends] = lax.padtype_to_pads((length,), (reach,), (w.stride,), _PADDINGS[w.padding])
        config[w.axis] = (ends[0] + w.before, ends[1] + w.after, w.base_dilation - 1)
    return lax.pad(x, init, config)


def _slide(arrays: Sequence[jax.Array], combine: Combine, w: Window) -> list[jax.Array]:
    """By doubling: windows of width 1, 2, 4, ... are put together by the binary digits of the width."""

    def cut(xs: Sequence[jax.Array], start: int, length: int, stride: int = 1) -> list[jax.Array]:
        return [lax.slice_in_dim(x, start, start + length, stride, w.axis) for x in xs]

    starts = arrays[0].shape[w.axis] - (w.width - 1) * w.dilation
    if starts <= 0:
        return cut(arrays, 0, 0)
    total: list[jax.Array] = []
    for size in (1 << digit for digit in range(w.width.bit_length())):
        if size > 1:
            shift = size // 2 * w.dilation
            length = arrays[0].shape[w.axis] - shift
            arrays = combine(cut(arrays, 0, length), cut(arrays, shift, length))
        if w.width & size:
            part = cut(arrays, (w.width & size - 1) * w.dilation, starts, w.stride)
            total = combine(total, part) if total else part
    return total


def _logaddexp(a: jax.Array, b: jax.Array) -> jax.Array:
    """With the kernel's weights at -inf, where `jnp.logaddexp` has NaN."""
    high, low = jnp.where(a >= b, a, b), jnp.where(a >= b, b, a)
    gap = jnp.where(low == -jnp.inf, -jnp.inf, low - high)
    return jnp.where(high == -jnp.inf, -jnp.inf, high + jnp.log1p(jnp.exp(gap)))


def _reference(name: str, options: Sequence[int], x: jax.Array) -> list[jax.Array]:
    window, identity = Window(*options), jnp.asarray(_NATIVE[name][0], x.dtype)
    combine: Combine = jnp.multiply if name == "window.product" else _logaddexp
    slid = _slide([_pad(x, identity, [window])], lambda a, b: [combine(a[0], b[0])], window)
    return [combine(slid[0], identity)]
