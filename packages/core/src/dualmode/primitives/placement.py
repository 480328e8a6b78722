"""Where an array lies on a mesh of devices, as its type says, and how to put another in the same place."""

from collections.abc import Sequence
from typing import TypeAlias

import jax
from jax.core import ShapedArray
from jax.typing import ArrayLike

ArrayOrType: TypeAlias = ArrayLike | ShapedArray


def type_of(x: ArrayOrType) -> ShapedArray:
    return x if isinstance(x, ShapedArray) else jax.typeof(x)


def with_mesh(types: Sequence[ShapedArray]) -> ShapedArray:
    """The first type that knows the mesh, or the first of all if none does."""
    return next((x for x in types if not x.sharding.mesh.empty), types[0])


def varying_axes(*arrays: ArrayOrType) -> frozenset[str]:
    """Under `shard_map`, the mesh axes along which any of them differs from device to device."""
    return frozenset().union(*(type_of(x).manual_axis_type.varying for x in arrays))


def varying(x: jax.Array, axes: frozenset[str]) -> jax.Array:
    """x, marked as differing along these mesh axes too. Transposing that sums over the devices."""
    missing = axes - varying_axes(x)
    if not missing:
        return x
    return jax.lax.pcast(x, tuple(sorted(missing, key=str)), to="varying")


def placed_like(x: jax.Array, like: ArrayOrType) -> jax.Array:
    """x, with the explicit sharding of an array or type, and varying wherever that does."""
    own, target = type_of(x), type_of(like)
    if tuple(own.sharding.spec) != tuple(target.sharding.spec):
        sharding = with_mesh([target, own]).sharding.update(spec=target.sharding.spec)
        x = jax.sharding.reshard(x, sharding)
    return varying(x, varying_axes(target))
