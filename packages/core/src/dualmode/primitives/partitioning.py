"""A call on several devices: each computes the part of the batch that it holds.

XLA knows nothing of a custom call's axes. Left to itself it gathers the operands, and every device
computes the whole batch.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias, cast

import jax
import numpy as np
from jax.core import ShapedArray
from jax.experimental.custom_partitioning import ArrayMapping, SdyShardingRule, custom_partitioning
from jax.extend.mlir import ir
from jax.interpreters import mlir

from dualmode.contract import Call
from dualmode.primitives.axes import Batch, MeshAxes, common_split, explicit_split, free_axes, partition_spec
from dualmode.primitives.binding import PRIMITIVES
from dualmode.primitives.placement import placed_like, with_mesh

Function: TypeAlias = Callable[..., Sequence[jax.Array]]
Lowered: TypeAlias = Sequence[ir.Value | Sequence[ir.Value]]
"""What a lowering rule returns: MLIR's values for each result."""


class _Partition(NamedTuple):
    """The answer that `custom_partitioning` expects, once XLA has proposed shardings."""

    mesh: jax.sharding.Mesh
    on_one_device: Function
    results: list[jax.NamedSharding]
    operands: tuple[jax.NamedSharding, ...]


def _operand_types(ctx: mlir.LoweringRuleContext) -> Sequence[ShapedArray]:
    return cast(Sequence[ShapedArray], ctx.avals_in)


def untyped(ctx: mlir.LoweringRuleContext) -> mlir.LoweringRuleContext:
    """The same context with operands that don't vary over `shard_map`'s axes.

    By now its checks are done, and a rule that starts a loop from zeros would fail them for nothing.
    """
    invariant = jax.sharding.ManualAxisType()
    return ctx.replace(avals_in=[x.update(manual_axis_type=invariant) for x in _operand_types(ctx)])


def batched_alike(operands: Sequence[jax.Array], call: Call, batch: Batch) -> list[jax.Array]:
    """The operands on one mesh, with each batch axis sharded in one way, as `vmap` requires."""
    types = list(map(jax.typeof, operands))
    split = explicit_split(call, batch, types)
    if not split:
        return list(operands)
    meshed = with_mesh(types)
    resharded = []
    for x, own in zip(operands, types, strict=True):
        of_batch = partition_spec(call, batch, own.shape, split)[: len(batch)]
        of_point = own.sharding.spec[len(batch) :]
        resharded.append(jax.sharding.reshard(x, meshed.sharding.update(spec=jax.P(*of_batch, *of_point))))
    return resharded


def by_explicit_shards(ctx: mlir.LoweringRuleContext, call: Call, batch: Batch) -> Function | None:
    """The call as a `shard_map`, if its operands' types say how they are sharded."""
    types = _operand_types(ctx)
    if not any(names for x in types for names in x.sharding.spec):
        return None
    mesh = with_mesh(types).sharding.mesh
    split = explicit_split(call, batch, types)
    in_specs = [partition_spec(call, batch, x.shape, split) for x in types]
    out_specs = [partition_spec(call, batch, x.shape, split) for x in ctx.avals_out]
    mapped = jax.shard_map(
        _local(call, batch),
        mesh=mesh,
        axis_names=set(mesh.explicit_axes),
        in_specs=tuple(in_specs),
        out_specs=out_specs,
        check_vma=False,
    )

    def sharded(*operands: jax.Array) -> Sequence[jax.Array]:
        pairs = zip(operands, in_specs, strict=True)
        return mapped(*(jax.sharding.reshard(x, jax.NamedSharding(mesh, spec)) for x, spec in pairs))

    return sharded


def can_partition(ctx: mlir.LoweringRuleContext, call: Call, batch: Batch) -> bool:
    """Whether XLA will choose the shardings, and this process will be there when it does."""
    module = ctx.module_context
    mesh = with_mesh(_operand_types(ctx)).sharding.mesh
    return (
        isinstance(module.axis_context, mlir.ShardingContext)
        and module.axis_context.num_devices > 1
        and (mesh.empty or bool(mesh.auto_axes))
        and not module.lowering_parameters.for_export
        and module.backend is not None
        and module.backend.device_count() >= module.axis_context.num_devices
        and bool(free_axes(call, batch, ctx.avals_out[0].shape))
    )


def lower_partitioned(
    ctx: mlir.LoweringRuleContext, operands: Sequence[ir.Value], call: Call, batch: Batch
) -> Lowered:
    """On a mesh with automatic axes: XLA propagates the shardings, and then asks for each device's part."""
    local = _local(call, batch)
    mesh = _stand_in_mesh(ctx)

    # The partitioned program names its callback by address. So that a cache can never take it for another
    # kernel's, the call's description rides along as a last operand.
    description = repr((call.kernel.name, call.runnable().plan(len(batch))))
    identity = np.frombuffer(description.encode(), np.uint8)

    def without_identity(*arrays: jax.Array) -> Sequence[jax.Array]:
        return local(*arrays[:-1])

    def partition(
        _: jax.sharding.Mesh, arrays: Sequence[jax.ShapeDtypeStruct], results: Sequence[jax.ShapeDtypeStruct]
    ) -> _Partition:
        *inputs, _identity = arrays
        proposed = [(x.shape, _nearest_spec(x, mesh)) for x in (*results, *inputs)]
        split = common_split(call, batch, proposed)

        def sharding(x: jax.ShapeDtypeStruct) -> jax.NamedSharding:
            return jax.NamedSharding(mesh, partition_spec(call, batch, x.shape, split))

        everywhere = jax.NamedSharding(mesh, jax.P())
        return _Partition(
            mesh, without_identity, list(map(sharding, results)), (*map(sharding, inputs), everywhere)
        )

    partitioned = custom_partitioning(without_identity)
    partitioned.def_partition(
        partition, decode_shardings=False, sharding_rule=_sharding_rule(ctx, call, batch)
    )

    def whole(*arrays: jax.Array) -> list[jax.Array]:
        return list(map(placed_like, partitioned(*arrays, identity), ctx.avals_out))

    with_devices = mlir.ShardingContext(mesh.size, tuple(mesh.devices.flat))
    module_context = ctx.module_context.replace(axis_context=with_devices)
    return mlir.lower_fun(whole)(ctx.replace(module_context=module_context), *operands)


def _stand_in_mesh(ctx: mlir.LoweringRuleContext) -> jax.sharding.Mesh:
    """The caller's mesh with its axes cut into primes, since a reshape can split one between two axes.

    JAX tells only its own primitives which devices they run on. XLA numbers them from 0, so any will do.
    """
    context, backend = ctx.module_context.axis_context, ctx.module_context.backend
    assert isinstance(context, mlir.ShardingContext)
    assert backend is not None
    count = context.num_devices
    given = with_mesh(_operand_types(ctx)).sharding.mesh
    sizes = given.axis_sizes if given.size == count else (count,)
    primes = [prime for size in sizes for prime in _prime_factors(size)]
    devices = np.reshape(backend.devices()[:count], primes)
    return jax.sharding.Mesh(devices, [f"part{i}" for i in range(len(primes))])


def _prime_factors(number: int) -> list[int]:
    factors = []
    for factor in range(2, number + 1):
        while number % factor == 0:
            factors.append(factor)
            number //= factor
    return factors


def _nearest_spec(x: jax.ShapeDtypeStruct, mesh: jax.sharding.Mesh) -> jax.P:
    """The sharding that XLA proposes, in terms of the mesh. An axis that it would have to pad stays whole."""
    if x.sharding is None:
        return jax.P()
    slices = x.sharding.devices_indices_map((mesh.size,) * x.ndim)
    spec: list[MeshAxes] = []
    for axis, length in enumerate(x.shape):
        # A mesh axis cuts this axis if the devices' slices start elsewhere along it. The coarsest is first.
        starts = [slices[device][axis].start or 0 for device in mesh.devices.flat]
        grid = np.reshape(starts, mesh.axis_sizes)
        strides = {name: np.abs(np.diff(grid, axis=i)).max() for i, name in enumerate(mesh.axis_names)}
        names = [name for name, stride in strides.items() if stride]
        names.sort(key=strides.__getitem__, reverse=True)
        divides = length % math.prod(mesh.shape[name] for name in names) == 0
        spec.append(tuple(names) if names and divides else None)
    return jax.P(*spec)


def _local(call: Call, batch: Batch) -> Function:
    """The same call on whatever part of the batch its operands hold."""

    def run(*operands: jax.Array) -> list[jax.Array]:
        own = jax.numpy.broadcast_shapes(*(x.shape[: len(batch)] for x in operands))
        return list(PRIMITIVES[call.rule].bind(*operands, call=call, batch=own))

    return run


def _sharding_rule(ctx: mlir.LoweringRuleContext, call: Call, batch: Batch) -> SdyShardingRule:
    """A free axis has one name in all the arrays, and every other axis a name of its own."""
    whole: list[str] = []

    def mapping(x: ShapedArray) -> ArrayMapping:
        free = free_axes(call, batch, x.shape)
        names = []
        for axis in range(x.ndim):
            if axis in free:
                names.append(f"free{axis}")
            else:
                name = f"whole{len(whole)}"
                names.append(name)
                whole.append(name)
        return ArrayMapping(*names)

    inputs = (*map(mapping, _operand_types(ctx)), ArrayMapping("identity"))
    whole.append("identity")
    outputs = tuple(map(mapping, ctx.avals_out))
    return SdyShardingRule(inputs, outputs, need_replication_factors=tuple(whole))
