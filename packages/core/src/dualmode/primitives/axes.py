"""Which axes of a call are independent, and what that means for the types of its results.

A call can be cut along an axis of its batch, and along any axis that its kernel doesn't mix. Those
*free* axes may be sharded or symbolic. A kernel needs every other axis whole, and of known length.
"""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.core import ShapedArray

from dualmode.contract import Call, Spec

Batch = tuple[int, ...]
MeshAxes = str | tuple[str, ...] | None
"""One entry of a `PartitionSpec`."""


def type_of(x: Any) -> ShapedArray:
    return x if isinstance(x, ShapedArray) else jax.typeof(x)


def free_axes(call: Call, batch: Batch, shape: Sequence[int]) -> list[int]:
    """Of an operand or a result. It lacks those along which the batch shares it."""
    own = [axis for axis, size in enumerate(batch) if shape[axis] == size]
    if call.kernel.along is None:
        return own
    return own + [axis for axis in range(len(batch), len(shape)) if axis != len(batch) + call.kernel.along]


def require_known_lengths(shape: Sequence[int]) -> None:
    if any(map(jax.export.is_symbolic_dim, shape)):
        raise TypeError(
            "a kernel works out its results' shapes from actual lengths, so it can't take the "
            f"symbolic shape {tuple(shape)}. Only a batch can be symbolic: map over that axis with jax.vmap"
        )


def point_specs(call: Call, operands: Sequence[Any], batch: Batch) -> list[Spec]:
    """The primals' shapes without the batch axes. A free axis of symbolic length counts as 1."""
    specs = []
    for primal in map(type_of, call.bind(operands).primals):
        free = free_axes(call, batch, primal.shape)
        shape = tuple(
            1 if axis in free and jax.export.is_symbolic_dim(size) else size
            for axis, size in enumerate(primal.shape)
        )[len(batch) :]
        if call.kernel.traced_types is None:
            require_known_lengths(shape)
        specs.append(Spec(shape, primal.dtype))
    return specs


def common_split(call: Call, batch: Batch, placed: Sequence[tuple[Sequence[int], jax.P]]) -> dict[int, Any]:
    """The mesh axes that cut each free axis, from the shapes and partition specs of some of the arrays.

    Where they disagree, the first counts.
    """
    split: dict[int, MeshAxes] = {}
    taken: set[str] = set()
    for shape, spec in placed:
        for axis in free_axes(call, batch, shape):
            names = spec[axis] if axis < len(spec) else None
            members = {names} if isinstance(names, str) else set(names or ())
            if members and axis not in split and taken.isdisjoint(members):
                split[axis] = names
                taken |= members
    return split


def partition_spec(call: Call, batch: Batch, shape: Sequence[int], split: dict[int, MeshAxes]) -> jax.P:
    free = free_axes(call, batch, shape)
    return jax.P(*(split.get(axis) if axis in free else None for axis in range(len(shape))))


def explicit_split(call: Call, batch: Batch, operands: Sequence[ShapedArray]) -> dict[int, MeshAxes]:
    """The split that the operands' types state, on a mesh with explicit axes."""
    return common_split(call, batch, [(x.shape, x.sharding.spec) for x in operands])


def with_mesh(operands: Sequence[ShapedArray]) -> ShapedArray:
    """An operand that knows the mesh, if any does."""
    return next((x for x in operands if not x.sharding.mesh.empty), operands[0])


def result_types(*operands: ShapedArray, call: Call, batch: Batch) -> list[ShapedArray]:
    """The primitives' abstract evaluation."""
    meshed, split = with_mesh(operands), explicit_split(call, batch, operands)
    primals = call.bind(operands).primals
    inexact = [x for x in primals if np.dtype(x.dtype).kind in "fc"]
    all_weak = bool(inexact) and all(x.weak_type for x in inexact)
    results = []
    for index, spec in zip(call.wanted, call.result_specs(point_specs(call, operands, batch)), strict=True):
        shape, like = (*batch, *spec.shape), meshed
        if call.kernel.along is not None:
            free = free_axes(call, batch, primals[0].shape)
            shape = tuple(primals[0].shape[axis] if axis in free else n for axis, n in enumerate(shape))
        partitions = tuple(partition_spec(call, batch, shape, split))
        if call.kernel.traced_types is not None:
            primal = call.primal_like(index)
            like = call.kernel.traced_types[index] if primal is None else primals[primal]
            core = tuple(like.sharding.spec)[like.ndim - len(spec.shape) :]
            partitions = partitions[: len(batch)] + core
        results.append(
            ShapedArray(
                shape,
                _available(spec.dtype, call),
                weak_type=all_weak and any(spec.dtype == x.dtype for x in inexact),
                sharding=meshed.sharding.update(spec=jax.P(*partitions)),
                manual_axis_type=like.manual_axis_type,
            )
        )
    return results


def _available(dtype: np.dtype, call: Call) -> np.dtype:
    if jax.dtypes.canonicalize_dtype(dtype) != dtype:
        raise TypeError(f"kernel '{call.kernel.label}' gives {dtype}, which needs jax_enable_x64 turned on")
    return dtype


def varying_axes(*arrays: Any) -> frozenset[str]:
    """Under `shard_map`, the mesh axes along which any of them differs from device to device."""
    return frozenset().union(*(type_of(x).manual_axis_type.varying for x in arrays))


def varying(x: Any, axes: frozenset[str]) -> Any:
    """x, marked as differing along these mesh axes too. Transposing that sums over the devices."""
    missing = axes - varying_axes(x)
    return jax.lax.pcast(x, tuple(sorted(missing, key=str)), to="varying") if missing else x


def placed_like(x: Any, like: Any) -> Any:
    """x, with the explicit sharding of an array or type, and varying wherever that does."""
    sharding = type_of(like).sharding
    if tuple(type_of(x).sharding.spec) != tuple(sharding.spec):
        x = jax.sharding.reshard(
            x, with_mesh([type_of(like), type_of(x)]).sharding.update(spec=sharding.spec)
        )
    return varying(x, varying_axes(like))
