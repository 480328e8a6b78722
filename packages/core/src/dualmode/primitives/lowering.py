"""How the primitives become XLA's operations.

On the CPU every rule is one custom call, and so is every rule that the CUDA build has on a GPU. Elsewhere it
is the kernel's `jax.numpy` reference. A `JaxKernel` is traced into the caller on every platform.
"""

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import jax
import numpy as np
from jax.extend.mlir import ir
from jax.interpreters import mlir

from dualmode import _host
from dualmode.contract import Call, Rule
from dualmode.primitives import partitioning
from dualmode.primitives.axes import Batch
from dualmode.primitives.binding import PRIMITIVES
from dualmode.primitives.jax_kernels import JaxKernel, TypedKernel
from dualmode.primitives.partitioning import Lowered
from dualmode.primitives.pointwise import PointRule, d2_from_hvp, from_reference, over_batch

Lowering: TypeAlias = Callable[..., Lowered]

TARGET = "dualmode"

jax.ffi.register_ffi_target(TARGET, _host.xla_handler(), platform="cpu")
jax.ffi.register_ffi_target(TARGET, _host.xla_device_handler(), platform="CUDA")


def _inline(
    rule: PointRule, ctx: mlir.LoweringRuleContext, operands: Sequence[ir.Value], call: Call, batch: Batch
) -> Lowered:
    """Lowers a rule that is written in JAX for one point."""

    def apply(*arrays: jax.Array) -> Sequence[jax.Array]:
        return over_batch(rule, call, batch)(*partitioning.batched_alike(arrays, call, batch))

    if not isinstance(call.kernel, TypedKernel):
        ctx = partitioning.untyped(ctx)
    return mlir.lower_fun(apply)(ctx, *operands)


def _lacks_d2(call: Call) -> bool:
    return call.rule is Rule.d2 and not call.kernel.has(Rule.d2)


def _is_custom_call(call: Call) -> bool:
    """Whether native code runs it, rather than operations that XLA can see into."""
    return not call.kernel.calls_jax and not _lacks_d2(call)


def _lower_cpu(ctx: mlir.LoweringRuleContext, *operands: ir.Value, call: Call, batch: Batch) -> Lowered:
    if not _is_custom_call(call):
        return _lower_elsewhere(ctx, *operands, call=call, batch=batch)
    plan = np.array(call.runnable().plan(len(batch)), np.int64)
    return jax.ffi.ffi_lowering(TARGET)(ctx, *operands, kernel=call.kernel.name, plan=plan)


def _lower_cuda(ctx: mlir.LoweringRuleContext, *operands: ir.Value, call: Call, batch: Batch) -> Lowered:
    kernel = call.kernel.on_cuda
    if kernel is None or not kernel.has(call.rule):
        return _lower_elsewhere(ctx, *operands, call=call, batch=batch)
    size = _host.workspace_size(kernel.name, call.rule, kernel.options, math.prod(batch))
    with_workspace = ctx.replace(avals_out=[*ctx.avals_out, jax.core.ShapedArray((size,), np.uint8)])
    plan = np.array(call.plan(len(batch)), np.int64)
    *results, _workspace = jax.ffi.ffi_lowering(TARGET)(
        with_workspace, *operands, kernel=kernel.name, plan=plan
    )
    return results


def _lower_elsewhere(ctx: mlir.LoweringRuleContext, *operands: ir.Value, call: Call, batch: Batch) -> Lowered:
    if _lacks_d2(call):
        return _inline(d2_from_hvp, ctx, operands, call, batch)
    if isinstance(call.kernel, JaxKernel):
        return _inline(call.kernel.trace, ctx, operands, call, batch)
    if call.kernel.reference is None:
        raise NotImplementedError(
            f"kernel '{call.kernel.label}' runs on the CPU only; put its operands there with "
            "jax.device_put(x, jax.devices('cpu')[0])"
        )
    return _inline(from_reference, ctx, operands, call, batch)


def _on_each_device(lower: Lowering) -> Lowering:
    """A lowering that first cuts a sharded call into one per device, each of which comes back to `lower`."""

    def rule(ctx: mlir.LoweringRuleContext, *operands: ir.Value, call: Call, batch: Batch) -> Lowered:
        if isinstance(call.kernel, TypedKernel):  # XLA sees all of it
            return lower(ctx, *operands, call=call, batch=batch)
        if _is_custom_call(call) and partitioning.can_partition(ctx, call, batch):
            return partitioning.lower_partitioned(ctx, operands, call, batch)
        if sharded := partitioning.by_explicit_shards(ctx, call, batch):
            return mlir.lower_fun(sharded)(partitioning.untyped(ctx), *operands)
        return lower(ctx, *operands, call=call, batch=batch)

    return rule


for _primitive in PRIMITIVES.values():
    mlir.register_lowering(_primitive, _on_each_device(_lower_cpu), platform="cpu")
    mlir.register_lowering(_primitive, _on_each_device(_lower_cuda), platform="cuda")
    mlir.register_lowering(_primitive, _on_each_device(_lower_elsewhere))
