"""The arguments of a family whose functions take the arrays of NumPy, JAX and PyTensor alike.

Each argument stays with its own framework, and all that belongs to none becomes NumPy's. So a result is
NumPy's unless an argument is JAX's or PyTensor's, and data can be checked when it is handed over.
"""

import warnings
from collections.abc import Sequence
from typing import TypeAlias

import jax
import numpy as np

from dualmode.arrays import Shape
from dualmode.contract import NUMPY, Frontend, Kernel, Operand, frontend_for
from dualmode.errors import InputError

Key: TypeAlias = jax.Array | np.random.Generator
"""A source of random numbers."""


def frontend_of(*operands: Operand) -> Frontend:
    """The front end of the framework whose arrays are among the operands, or in their lists; else NumPy's."""
    leaves = jax.tree.leaves(operands)
    claimed = frontend_for(*leaves)
    is_jax = any(isinstance(leaf, jax.Array) for leaf in leaves)
    return claimed if is_jax or claimed is not frontend_for() else NUMPY


def as_real(name: str, x: Operand) -> Operand:
    """An argument as an array of floats. What a masked array hides becomes NaN."""
    if (frontend := frontend_of(x)) is not NUMPY:
        return frontend.as_float(x)
    try:
        array = np.asanyarray(x)
        if array.dtype.kind in "biufO" and x is not None:
            return np.asarray(np.ma.filled(array.astype(float, copy=False), np.nan))
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of real numbers: {error}") from None
    if array.dtype.kind in "Mm":
        raise InputError(
            f"{name} holds dates or durations. Give numbers in a unit of your choice, such as "
            f"({name} - {name}[0]) / np.timedelta64(1, 'D')"
        )
    raise InputError(f"{name} must be an array of real numbers, not {x!r:.60}")


def static_shape(x: Operand) -> tuple[int | None, ...]:
    """An array's shape, with None for a length that is known only when a graph runs."""
    return frontend_of(x).static_shape(x)


def length_of(x: Operand, axis: int) -> Operand:
    """The length of an axis: an integer if it is known, and otherwise symbolic."""
    known = static_shape(x)[axis]
    return x.shape[axis] if known is None else known


def differ(length: int | None, other: int | None) -> bool:
    """Whether two lengths are known, and aren't equal."""
    return length is not None and other is not None and length != other


def require_finite(name: str, x: Operand, remedy: str) -> None:
    """Refuses NaN and infinity in data. In a framework's array they reject the point instead."""
    if isinstance(x, np.ndarray) and not np.isfinite(x).all():
        first = tuple(np.argwhere(~np.isfinite(x))[0])
        place = f"{name}[{', '.join(map(str, first))}]" if first else name
        raise InputError(f"{place} is {x[first]}; {remedy}")


def require_batch(**shapes: Sequence[int | None]) -> None:
    """Raises an error unless the named arguments' batch shapes broadcast."""
    # A length that isn't known yet fits any other, as 1 does.
    known = [[n if isinstance(n, int) else 1 for n in shape] for shape in shapes.values()]
    try:
        np.broadcast_shapes(*known)
    except ValueError:
        listed = ", ".join(f"{tuple(shape)} of {name}" for name, shape in shapes.items() if shape)
        raise InputError(f"the leading axes are a batch, and these don't broadcast: {listed}") from None


def call(kernel: Kernel, *primals: Operand) -> list[Operand]:
    """Runs a kernel in the operands' framework."""
    frontend = frontend_of(*primals)
    if not frontend.is_wide():
        family, _ = kernel.name.split(".")
        warnings.warn(
            f"float64 is off, so JAX rounds what goes into dualmode.{family} to float32, which is too "
            'coarse for most time series. Call jax.config.update("jax_enable_x64", True) at the start of '
            "your program.",
            stacklevel=4,
        )
    return frontend.apply(kernel, primals)


def require_accepted(result: Operand, cause: str) -> None:
    """Raises an error if a NumPy result holds NaN, as that of a rejected point does.

    A framework's array is let through, since a sampler may be at work.
    """
    if isinstance(result, np.ndarray) and np.isnan(result).any():
        raise InputError(cause)


def as_shape(shape: int | Shape) -> Shape:
    """A shape as a tuple. As in NumPy, a number is one axis."""
    return tuple(np.atleast_1d(shape).tolist())


def standard_normals(key: Key, *shapes: Shape) -> list[Operand]:
    """An independent array of standard normal draws for each shape."""
    if isinstance(key, np.random.Generator):
        return [key.standard_normal(shape) for shape in shapes]
    if not isinstance(key, jax.Array | np.ndarray):
        raise TypeError(f"key must be jax.random.key(seed) or np.random.default_rng(seed), not {key!r:.60}")
    return list(map(jax.random.normal, jax.random.split(key, len(shapes)), shapes))
