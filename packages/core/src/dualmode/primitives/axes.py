"""Which axes of a call are independent, and what that means for the types of its results.

A call can be cut along an axis of its batch, and along any axis that its kernel doesn't mix. Those
*free* axes may be sharded or symbolic. A kernel needs every other axis whole, and of known length.
"""

from collections.abc import Sequence
from typing import TypeAlias

import jax
import numpy as np
from jax.core import ShapedArray

from dualmode.arrays import Shape
from dualmode.contract import Call, Spec, is_inexact
from dualmode.primitives.jax_kernels import TypedKernel
from dualmode.primitives.placement import ArrayOrType, type_of, with_mesh

Batch: TypeAlias = Shape
MeshAxes: TypeAlias = str | tuple[str, ...] | None
"""One entry of a `PartitionSpec`."""
Split: TypeAlias = dict[int, MeshAxes]
"""For each free axis that is cut, the mesh axes that cut it."""


def free_axes(call: Call, batch: Batch, shape: Sequence[int]) -> list[int]:
    """The free axes of an operand or a result, less those along which the batch shares it."""
    free = [axis for axis, size in enumerate(batch) if shape[axis] == size]
    if call.kernel.along is not None:
        mixed = len(batch) + call.kernel.along
        free += [axis for axis in range(len(batch), len(shape)) if axis != mixed]
    return free


def require_known_lengths(shape: Sequence[int]) -> None:
    if any(map(jax.export.is_symbolic_dim, shape)):
        raise TypeError(
            "a kernel works out its results' shapes from actual lengths, so it can't take the "
            f"symbolic shape {tuple(shape)}. Only a batch can be symbolic: map over that axis with jax.vmap"
        )


def point_specs(call: Call, operands: Sequence[ArrayOrType], batch: Batch) -> list[Spec]:
    """The primals' shapes without the batch axes. A free axis of symbolic length counts as 1."""
    specs = []
    for primal in map(type_of, call.bind(operands).primals):
        free = free_axes(call, batch, primal.shape)
        lengths = [
            1 if axis in free and jax.export.is_symbolic_dim(size) else size
            for axis, size in enumerate(primal.shape)
        ]
        shape = tuple(lengths[len(batch) :])
        if not isinstance(call.kernel, TypedKernel):
            require_known_lengths(shape)
        specs.append(Spec(shape, primal.dtype))
    return specs


def common_split(call: Call, batch: Batch, placed: Sequence[tuple[Sequence[int], jax.P]]) -> Split:
    """The mesh axes that cut each free axis, from the shapes and partition specs of some of the arrays.

    Where they disagree, the first counts.
    """
    split: Split = {}
    taken: set[str] = set()
    for shape, spec in placed:
        for axis in free_axes(call, batch, shape):
            names = spec[axis] if axis < len(spec) else None
            members = {names} if isinstance(names, str) else set(names or ())
            if members and axis not in split and taken.isdisjoint(members):
                split[axis] = names
                taken |= members
    return split


def partition_spec(call: Call, batch: Batch, shape: Sequence[int], split: Split) -> jax.P:
    """How a split cuts an array of this shape."""
    free = free_axes(call, batch, shape)
    return jax.P(*(split.get(axis) if axis in free else None for axis in range(len(shape))))


def explicit_split(call: Call, batch: Batch, operands: Sequence[ShapedArray]) -> Split:
    """The split that the operands' types state, on a mesh with explicit axes."""
    return common_split(call, batch, [(x.shape, x.sharding.spec) for x in operands])


def result_types(*operands: ShapedArray, call: Call, batch: Batch) -> list[ShapedArray]:
    """The primitives' abstract evaluation."""
    kernel, primals = call.kernel, call.bind(operands).primals
    meshed = with_mesh(operands)
    split = explicit_split(call, batch, operands)
    inexact = [x for x in primals if is_inexact(x.dtype)]
    all_weak = all(x.weak_type for x in inexact)

    def result_type(index: int, spec: Spec) -> ShapedArray:
        shape = (*batch, *spec.shape)
        if kernel.along is not None:  # the free axes get back the lengths that `point_specs` hid
            free = free_axes(call, batch, primals[0].shape)
            shape = tuple(primals[0].shape[axis] if axis in free else n for axis, n in enumerate(shape))
        partitions = tuple(partition_spec(call, batch, shape, split))
        like = meshed
        if isinstance(kernel, TypedKernel):  # a point lies as it did when it was traced
            primal = call.primal_like(index)
            like = kernel.types[index] if primal is None else primals[primal]
            of_point = tuple(like.sharding.spec)[like.ndim - len(spec.shape) :]
            partitions = partitions[: len(batch)] + of_point
        _require_available(spec.dtype, call)
        return ShapedArray(
            shape,
            spec.dtype,
            weak_type=all_weak and any(spec.dtype == x.dtype for x in inexact),
            sharding=meshed.sharding.update(spec=jax.P(*partitions)),
            manual_axis_type=like.manual_axis_type,
        )

    specs = call.result_specs(point_specs(call, operands, batch))
    return [result_type(index, spec) for index, spec in zip(call.wanted, specs, strict=True)]


def _require_available(dtype: np.dtype, call: Call) -> None:
    if jax.dtypes.canonicalize_dtype(dtype) != dtype:
        raise TypeError(f"kernel '{call.kernel.label}' gives {dtype}, which needs jax_enable_x64 turned on")
