"""`KernelOp` under Numba: straight into the C ABI, with no Python and no GIL.

The generated code holds names only, of two C functions and of the kernel. An address in cached code
would crash the next process.
"""

import hashlib
from collections.abc import Callable, Sequence
from types import ModuleType

import llvmlite.binding
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import intrinsic
from pytensor.graph import Apply

from dualmode.plugin import API_VERSION, dtype_code, entry_points
from dualmode_pymc.broadcasting import RUNTIME_BROADCAST, full_operands
from dualmode_pymc.op import KernelOp

_INT, _POINTER = ir.IntType(64), cgutils.voidptr_t


def register(dispatch: ModuleType) -> None:
    """Called with `pytensor.link.numba.dispatch`, when that is imported."""
    for symbol, address in entry_points().items():
        llvmlite.binding.add_symbol(symbol, address)
    dispatch.basic.register_funcify_and_cache_key(KernelOp)(_convert)


def _convert(op: KernelOp, node: Apply, **_: object) -> tuple[Callable[..., object], str]:
    """The node as a Numba function, and the key to cache that under."""
    from pytensor.link.numba.cache import compile_numba_function_src
    from pytensor.link.numba.dispatch.basic import numba_njit

    name = op.call.kernel.name
    plan = op.call.runnable().plan(op.batch_rank)
    source = _source(op, node)
    n_lengths = sum(output.ndim for output in node.outputs)
    namespace = {
        "np": np,
        "run": _native_call("dualmode_run_1", name, plan, 0),
        "result_shapes": _native_call("dualmode_result_shapes_1", name, plan, n_lengths),
    }
    key = hashlib.sha256(repr((API_VERSION, name, plan, source)).encode()).hexdigest()
    return numba_njit(compile_numba_function_src(source, "kernel", namespace)), key


def _source(op: KernelOp, node: Apply) -> str:
    """A function that checks the operands, makes them contiguous, allocates the results and calls `run`."""
    inputs = [f"x{index}" for index in range(len(node.inputs))]
    outputs = [f"y{index}" for index in range(len(node.outputs))]
    lines = _batch_checks(op, node, inputs)
    for x, variable in zip(inputs, node.inputs, strict=True):
        contiguous = "ascontiguousarray" if variable.ndim else "asarray"  # which keeps a scalar's rank
        lines.append(f"{x}_ = np.{contiguous}({x})")
    operands = "".join(f"{x}_, " for x in inputs)

    static = [size for output in node.outputs for size in output.type.shape]
    if None in static:
        lines.append(f"lengths = result_shapes(({operands}))")
    lengths = (f"lengths[{index}]" if size is None else size for index, size in enumerate(static))
    for y, variable in zip(outputs, node.outputs, strict=True):
        shape = "".join(f"{next(lengths)}, " for _ in range(variable.ndim))
        lines.append(f"{y} = np.empty(({shape}), np.{variable.dtype.replace('bool', 'bool_')})")

    lines += [f"run(({operands}{', '.join(outputs)}))", f"return {', '.join(outputs)}"]
    return "\n    ".join([f"def kernel({', '.join(inputs)}):", *lines])


def _batch_checks(op: KernelOp, node: Apply, names: Sequence[str]) -> list[str]:
    """`broadcasting.check_batch` as lines of source, for the lengths that the types leave open."""
    message = f"{op.call.kernel.label}: {RUNTIME_BROADCAST}."
    lines = []
    for axis in range(op.batch_rank):
        full = full_operands(node.inputs, axis)
        if len(full) > 1 and any(node.inputs[position].type.shape[axis] is None for position in full):
            agree = " == ".join(f"{names[position]}.shape[{axis}]" for position in full)
            lines.append(f"if not ({agree}): raise ValueError({message!r})")
    return lines


def _native_call(symbol: str, name: str, plan: Sequence[int], n_lengths: int) -> Callable[..., object]:
    """A Numba function of a tuple of arrays, which calls one of `entry_points()`.

    It returns the `n_lengths` integers that the C function writes, if there are any.
    """

    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
    ) -> ir.Value:
        def on_stack(value: ir.Value) -> ir.Value:
            return builder.bitcast(cgutils.alloca_once_value(builder, value), _POINTER)

        [array_types] = signature.args
        [arrays] = arguments
        words = []  # for each array: its address, dtype, rank and shape
        for kind, value in zip(array_types, cgutils.unpack_tuple(builder, arrays), strict=True):
            array = context.make_array(kind)(context, builder, value)
            words += [builder.ptrtoint(array.data, _INT), _INT(dtype_code(kind.dtype.name)), _INT(kind.ndim)]
            words += cgutils.unpack_tuple(builder, array.shape, kind.ndim)
        lengths = cgutils.alloca_once(builder, ir.ArrayType(_INT, n_lengths))
        values = [
            context.insert_const_string(builder.module, name),
            on_stack(ir.ArrayType(_INT, len(plan))(list(plan))),
            _INT(len(plan)),
            on_stack(cgutils.pack_array(builder, words, _INT)),
            _INT(len(array_types)),
            builder.bitcast(lengths, _POINTER),
            _INT(n_lengths),
        ]
        prototype = ir.FunctionType(_INT, [value.type for value in values])
        failed = builder.call(cgutils.get_or_insert_function(builder.module, prototype, symbol), values)
        with cgutils.if_unlikely(builder, cgutils.is_not_null(builder, failed)):
            context.call_conv.return_exc(builder)  # the C function has set Python's exception
        return builder.load(lengths) if n_lengths else context.get_dummy_value()

    @intrinsic
    def call(_: object, arrays: types.BaseTuple) -> tuple[Signature, Callable[..., ir.Value]]:
        returned = types.UniTuple(types.int64, n_lengths) if n_lengths else types.none
        return returned(arrays), generate

    return call
