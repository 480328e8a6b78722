"""`cumprod`, on the kernel in `csrc/kernels/products/cumprod.simd.cpp`."""

import operator
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike
from numpy.lib.array_utils import normalize_axis_index

from dualmode.contract import Kernel, frontend_for

_FLATTENED = -1  # the kernel's option for axis=None


def cumprod(x: ArrayLike, axis: int | None = None, dtype: DTypeLike | None = None) -> jax.Array:
    """The cumulative product along an axis, as `jnp.cumprod` gives it. With no axis, x is flattened first.

    Its native derivatives, to second order, take linear time and never divide, so they are exact at zeros.

    Dtypes other than float32 and float64 go to `jnp.cumprod` itself.

    >>> jax.grad(lambda x: cumprod(x).sum())(jnp.array([2.0, 0.0, 3.0])).tolist()
    [1.0, 8.0, 0.0]
    """
    frontend = frontend_for(x)
    array = frontend.as_array(x)
    if axis is not None:
        axis = normalize_axis_index(operator.index(axis), max(1, array.ndim))
    is_native = np.dtype(array.dtype if dtype is None else dtype) in (np.float32, np.float64)
    is_jax = frontend is frontend_for()
    if is_jax and not is_native:
        return jnp.cumprod(array, axis, dtype)
    if dtype is not None:
        array = array.astype(np.dtype(dtype).name)
    along = axis if array.ndim else None
    options = (_FLATTENED if along is None else along,)
    [products] = Kernel("cumprod", options, reference=reference, along=along)(frontend.as_float(array))
    return products


def reference(options: Sequence[int], x: jax.Array) -> list[jax.Array]:
    """The kernel in plain `jax.numpy`."""
    [axis] = options
    return [jnp.cumprod(x, None if axis == _FLATTENED else axis)]
