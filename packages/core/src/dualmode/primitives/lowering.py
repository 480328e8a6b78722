"""On the CPU every rule is one custom call, and so is every rule that the CUDA build has on a GPU.
Elsewhere it is the kernel's `jax.numpy` reference.

A kernel that is written in JAX is traced into the caller on every platform.
"""

import math
from typing import Any

import jax
import numpy as np
from jax.interpreters import mlir

from dualmode import _native
from dualmode.contract import Call, Rule
from dualmode.primitives.binding import PRIMITIVES, Batch
from dualmode.primitives.pointwise import PointRule, d2_from_hvp, from_reference, over_batch

TARGET = "dualmode"

jax.ffi.register_ffi_target(TARGET, _native.xla_handler(), platform="cpu")
jax.ffi.register_ffi_target(TARGET, _native.xla_device_handler(), platform="CUDA")


def _inline(rule: PointRule, ctx: mlir.LoweringRuleContext, operands: Any, call: Call, batch: Batch) -> Any:
    return mlir.lower_fun(over_batch(rule, call, batch), multiple_results=True)(ctx, *operands)


def _lacks_d2(call: Call) -> bool:
    return call.rule is Rule.d2 and not call.kernel.has(Rule.d2)


def _lower_cpu(ctx: mlir.LoweringRuleContext, *operands: Any, call: Call, batch: Batch) -> Any:
    if call.kernel.calls_jax or _lacks_d2(call):
        return _lower_elsewhere(ctx, *operands, call=call, batch=batch)
    plan = np.array(call.runnable().plan(len(batch)), np.int64)
    return jax.ffi.ffi_lowering(TARGET)(ctx, *operands, kernel=call.kernel.name, plan=plan)


def _lower_cuda(ctx: mlir.LoweringRuleContext, *operands: Any, call: Call, batch: Batch) -> Any:
    kernel = call.kernel.on_cuda
    if kernel is None or not kernel.has(call.rule):
        return _lower_elsewhere(ctx, *operands, call=call, batch=batch)
    size = _native.workspace_size(kernel.name, call.rule, kernel.options, math.prod(batch))
    with_workspace = ctx.replace(avals_out=[*ctx.avals_out, jax.core.ShapedArray((size,), np.uint8)])
    plan = np.array(call.plan(len(batch)), np.int64)
    return jax.ffi.ffi_lowering(TARGET)(with_workspace, *operands, kernel=kernel.name, plan=plan)[:-1]


def _lower_elsewhere(ctx: mlir.LoweringRuleContext, *operands: Any, call: Call, batch: Batch) -> Any:
    if _lacks_d2(call):
        return _inline(d2_from_hvp, ctx, operands, call, batch)
    if call.kernel.calls_jax:
        return _inline(call.kernel.trace, ctx, operands, call, batch)
    if call.kernel.reference is None:
        raise NotImplementedError(
            f"kernel '{call.kernel.label}' runs on the CPU only; put its operands there with "
            "jax.device_put(x, jax.devices('cpu')[0])"
        )
    return _inline(from_reference, ctx, operands, call, batch)


for _primitive in PRIMITIVES.values():
    mlir.register_lowering(_primitive, _lower_cpu, platform="cpu")
    mlir.register_lowering(_primitive, _lower_cuda, platform="cuda")
    mlir.register_lowering(_primitive, _lower_elsewhere)
