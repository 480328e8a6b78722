"""Compiles a Numba rule into a `dm_rule`, which XLA and PyTensor call with no Python and no GIL."""

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numba
import numpy as np
from numba.core import cgutils, types
from numba.core.imputils import impl_ret_borrowed
from numba.extending import intrinsic, overload

from dualmode.authoring.definition import Function
from dualmode.authoring.layout import arranger, flattener
from dualmode.contract import Rule, Spec

if TYPE_CHECKING:
    from dualmode.authoring.bridge import Bridge

# Where things are in kernel.h's structs, in 8-byte words.
_PRIMALS, _RESULTS = 1, 6  # in dm_call; the other operands follow the primals
_ARRAY_WORDS, _DATA, _SHAPE = 5, 0, 1


@functools.cache
def jitted(function: Function) -> Any:
    """Division by zero gives inf, as in NumPy. A function that is already jitted keeps its settings."""
    return function if numba.extending.is_jitted(function) else numba.njit(function, error_model="numpy")


class _Source(str):
    """An expression, which prints as itself inside a tuple."""

    def __repr__(self) -> str:
        return str(self)


def compile_rule(bridge: "Bridge", rule: Rule) -> Any:
    """A cfunc that returns 0, or 2 if the rule raised or gave a result that doesn't fit."""
    op, layout = bridge.op, bridge.layout
    alike = [Spec((1,) * rank, dtype) for rank, dtype in layout.ranks]  # lengths are read at each call
    primals, values = alike[: layout.arguments.num_leaves], alike[layout.arguments.num_leaves :]
    outputs, residuals = (
        values[: layout.outputs.num_leaves],
        values[layout.outputs.num_leaves + layout.aux.num_leaves :],
    )
    moving = [spec if smooth else None for spec, smooth in zip(primals, bridge.differentiable, strict=True)]
    weighted = [spec if spec.dtype.kind in "fc" else None for spec in outputs]
    slots = [*primals, *residuals, *weighted, *moving, *moving]
    arguments = arranger(op, layout, rule)([spec and _operand(i, spec) for i, spec in enumerate(slots)])
    if "{" in (listed := ", ".join(map(repr, arguments))):
        raise TypeError(f"kernel '{op.__name__}': Numba rules take arrays and tuples of them, not dicts")

    options = {f"option_{name}": value for name, value in layout.options}
    keywords = "".join(f", {name}=option_{name}" for name, _ in layout.options)
    names = {"numba": numba, "np": np, "word": _word, "pointer": _pointer, "store": _store, **options}
    names |= {"function": bridge.functions[rule], **{cls.__name__: cls for cls in _named_tuples(arguments)}}
    body = f"def f(operands):\n    return function({listed}{keywords})"
    try:
        compute = _compile(body, names | {"protect": _read_only})
    except Exception:  # a write to an argument fails in many ways; the rule's own errors surface here
        compute = _compile(body, names | {"protect": _copy})
    returned = _expressions(compute.nopython_signatures[0].return_type, "y")

    by_rule: dict[Rule, Sequence[Spec | None]] = {
        Rule.value: values,
        Rule.value_and_grad: [*values, *moving],
        Rule.vjp: moving,
        Rule.hvp: moving,
        Rule.hessian: [a and b and Spec(a.shape + b.shape, a.dtype) for a in moving for b in moving],
    }
    specs = by_rule.get(rule, outputs)
    try:
        results = flattener(op, layout, rule)(returned)
    except (ValueError, TypeError):
        results = [None] * len(specs)  # so every call fails, and Python says what is wrong
    stores = []
    for i, (result, spec) in enumerate(zip(results, specs, strict=True)):
        if spec:
            kind = f"np.{spec.dtype.type.__name__}, {len(spec.shape)}, {int(layout.casts)}"
            stores.append(f"store({result!r}, results + {8 * _ARRAY_WORDS * i}, {kind})")
    source = f"""def f(call):
    results = word(call, {_RESULTS})
    try:
        y = compute(word(call, {_PRIMALS}))
    except Exception:
        return 2
    return 0 if {" and ".join(stores)} else 2"""
    scope = {**names, "compute": compute}
    exec(source, scope)
    return numba.cfunc(types.int32(types.int64))(scope["f"])


def _compile(source: str, names: dict[str, Any]) -> Any:
    scope = dict(names)
    exec(source, scope)
    return numba.njit([(types.int64,)])(scope["f"])


def _operand(slot: int, spec: Spec) -> _Source:
    """A view of an array, or a number for a scalar."""
    start, dtype = _ARRAY_WORDS * slot, f"np.{spec.dtype.type.__name__}"
    shape = "".join(f"word(word(operands, {start + _SHAPE}), {axis}), " for axis in range(len(spec.shape)))
    view = f"numba.carray(pointer(word(operands, {start + _DATA})), ({shape or '1, '}), {dtype})"
    return _Source(f"protect({view})" if shape else f"{view}[0]")


def _named_tuples(tree: Any) -> list[type]:
    if not isinstance(tree, tuple | list):
        return []
    return [type(tree)] * hasattr(tree, "_fields") + [cls for item in tree for cls in _named_tuples(item)]


def _expressions(kind: Any, source: str) -> Any:
    """A value of this Numba type, as a pytree of the expressions for its leaves."""
    if not isinstance(kind, types.BaseTuple):
        return None if kind is types.none else _Source(source)
    items = [_expressions(item, f"{source}[{i}]") for i, item in enumerate(kind)]
    return kind.instance_class(*items) if isinstance(kind, types.BaseNamedTuple) else tuple(items)


@intrinsic
def _read_only(_: Any, array: Any) -> Any:
    """The caller's buffers must not change."""
    frozen = array.copy(readonly=True)

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return impl_ret_borrowed(context, builder, frozen, args[0])

    return frozen(array), generate


@numba.njit
def _copy(array: np.ndarray) -> np.ndarray:
    return array.copy()


@intrinsic
def _pointer(_: Any, address: Any) -> Any:
    return types.voidptr(types.int64), lambda _, builder, __, args: builder.inttoptr(
        args[0], cgutils.voidptr_t
    )


@intrinsic
def _word(_: Any, address: Any, index: Any) -> Any:
    def generate(_: Any, builder: Any, __: Any, args: Any) -> Any:
        return builder.load(builder.gep(builder.inttoptr(args[0], cgutils.intp_t.as_pointer()), [args[1]]))

    return types.int64(types.int64, types.int64), generate


def _store(value: Any, result: int, dtype: Any, rank: int, casts: int) -> bool:
    """Copies a value into a `dm_array`, if its shape and dtype are right."""
    raise NotImplementedError("only for compiled code")


@overload(_store, prefer_literal=True)
def _compile_store(value, result, dtype, rank, casts):  # type: ignore[no-untyped-def]  # Numba compares annotations
    if not isinstance(rank, types.IntegerLiteral) or not isinstance(casts, types.IntegerLiteral):
        return None
    wanted = numba.np.numpy_support.as_dtype(dtype.instance_type)
    if isinstance(value, types.Array) and value.ndim == rank.literal_value:
        found = numba.np.numpy_support.as_dtype(value.dtype)
        if found != wanted and (not casts.literal_value or found.kind != wanted.kind):  # as in Bridge.conform
            return lambda value, result, dtype, rank, casts: False

        def store_array(value, result, dtype, rank, casts):  # type: ignore[no-untyped-def]
            for axis, length in enumerate(value.shape + (0,)):  # noqa: RUF005  (never empty)
                if axis < rank and length != _word(_word(result, _SHAPE), axis):
                    return False
            out = numba.carray(_pointer(_word(result, _DATA)), (value.size,), dtype)
            for i, element in enumerate(value.flat):
                out[i] = element
            return True

        return store_array
    is_number = isinstance(value, types.Number | types.Boolean) and not rank.literal_value
    if is_number and np.can_cast(numba.np.numpy_support.as_dtype(value), wanted, "same_kind"):

        def store_number(value, result, dtype, rank, casts):  # type: ignore[no-untyped-def]
            numba.carray(_pointer(_word(result, _DATA)), (1,), dtype)[0] = value
            return True

        return store_number
    return lambda value, result, dtype, rank, casts: False
