"""`KernelOp` under Numba: straight into the C ABI, with no Python and no GIL.

The generated code holds names only, of two C functions and of the kernel. An address in cached code
would crash the next process.
"""

import hashlib
from collections.abc import Callable, Sequence
from typing import Any

import llvmlite.binding
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic
from pytensor.graph import Apply

from dualmode.plugin import API_VERSION, dtype_code, entry_points
from dualmode_pymc.broadcasting import RUNTIME_BROADCAST, full_operands
from dualmode_pymc.op import KernelOp

_INT, _POINTER = ir.IntType(64), cgutils.voidptr_t


def register(dispatch: Any) -> None:
    for symbol, address in entry_points().items():
        llvmlite.binding.add_symbol(symbol, address)
    dispatch.basic.register_funcify_and_cache_key(KernelOp)(_convert)


def _convert(op: KernelOp, node: Apply, **_: Any) -> tuple[Callable[..., Any], str]:
    from pytensor.link.numba.cache import compile_numba_function_src
    from pytensor.link.numba.dispatch.basic import numba_njit

    name, plan = op.call.kernel.name, op.call.runnable().plan(op.batch_rank)
    inputs, outputs = (
        [f"{p}{i}" for i in range(len(xs))] for p, xs in (("x", node.inputs), ("y", node.outputs))
    )
    lines = _batch_checks(op, node, inputs)
    lines += [
        f"{x}_ = np.{'ascontiguousarray' if variable.ndim else 'asarray'}({x})"
        for x, variable in zip(inputs, node.inputs, strict=True)
    ]
    operands = "".join(f"{x}_, " for x in inputs)
    static = [size for y in node.outputs for size in y.type.shape]
    if None in static:
        lines.append(f"lengths = result_shapes(({operands}))")
    lengths = (f"lengths[{i}]" if size is None else size for i, size in enumerate(static))
    for y, variable in zip(outputs, node.outputs, strict=True):
        shape = "".join(f"{next(lengths)}, " for _ in range(variable.ndim))
        lines.append(f"{y} = np.empty(({shape}), np.{variable.dtype.replace('bool', 'bool_')})")
    lines += [f"run(({operands}{', '.join(outputs)}))", f"return {', '.join(outputs)}"]
    source = "\n    ".join([f"def kernel({', '.join(inputs)}):", *lines])

    names = {
        "np": np,
        "run": _native_call("dualmode_run_1", name, plan, 0),
        "result_shapes": _native_call("dualmode_result_shapes_1", name, plan, len(static)),
    }
    key = hashlib.sha256(repr((API_VERSION, name, plan, source)).encode()).hexdigest()
    return numba_njit(compile_numba_function_src(source, "kernel", names)), key


def _batch_checks(op: KernelOp, node: Apply, names: Sequence[str]) -> list[str]:
    """`broadcasting.check_batch` as lines of source, for the lengths that the types leave open."""
    message, lines = f"{op.call.kernel.label}: {RUNTIME_BROADCAST}.", []
    for axis in range(op.batch_rank):
        full = full_operands(node.inputs, axis)
        if len(full) > 1 and any(node.inputs[position].type.shape[axis] is None for position in full):
            agree = " == ".join(f"{names[position]}.shape[{axis}]" for position in full)
            lines.append(f"if not ({agree}): raise ValueError({message!r})")
    return lines


def _native_call(symbol: str, name: str, plan: Sequence[int], n_lengths: int) -> Any:
    """A Numba function of a tuple of arrays, which calls one of `entry_points()`."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> Any:
        def on_stack(value: ir.Value) -> ir.Value:
            return builder.bitcast(cgutils.alloca_once_value(builder, value), _POINTER)

        words = []
        for kind, value in zip(signature.args[0], cgutils.unpack_tuple(builder, arguments[0]), strict=True):
            array = context.make_array(kind)(context, builder, value)
            words += [builder.ptrtoint(array.data, _INT), _INT(dtype_code(kind.dtype.name)), _INT(kind.ndim)]
            words += cgutils.unpack_tuple(builder, array.shape, kind.ndim)
        lengths = cgutils.alloca_once(builder, ir.ArrayType(_INT, n_lengths))
        values = [
            context.insert_const_string(builder.module, name),
            on_stack(ir.ArrayType(_INT, len(plan))(list(plan))),
            _INT(len(plan)),
            on_stack(cgutils.pack_array(builder, words, _INT)),
            _INT(len(signature.args[0])),
            builder.bitcast(lengths, _POINTER),
            _INT(n_lengths),
        ]
        prototype = ir.FunctionType(_INT, [value.type for value in values])
        failed = builder.call(cgutils.get_or_insert_function(builder.module, prototype, symbol), values)
        with cgutils.if_unlikely(builder, cgutils.is_not_null(builder, failed)):
            context.call_conv.return_exc(builder)  # the C function has set Python's exception
        return builder.load(lengths) if n_lengths else context.get_dummy_value()

    @intrinsic
    def call(_: Any, arrays: Any) -> Any:
        return (types.UniTuple(types.int64, n_lengths) if n_lengths else types.none)(arrays), generate

    return call
