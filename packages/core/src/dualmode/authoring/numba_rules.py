"""Compiles a Numba rule into a `dm_rule`, which XLA and PyTensor call with no Python and no GIL.

Numba can't loop over arrays of mixed types, so this writes the source of two small functions for each rule.
For `value(x, scale)` with a vector and a scalar, they are:

    def compute(operands):
        return function(protect(numba.carray(<address>, <shape>, np.float64)), numba.carray(...)[0])

    def entry(call):
        results = word(call, 6)
        try:
            y = compute(word(call, 1))
        except Exception:
            return 2
        return 0 if store(y, results + 0, np.float64, 1, 0) else 2
"""

import functools
import inspect
from collections.abc import Iterator, Mapping, Sequence

import numba
import numpy as np
from numba.core import types
from numba.core.ccallback import CFunc
from numba.core.dispatcher import Dispatcher
from numba.core.errors import NumbaError

from dualmode.arrays import PyTree
from dualmode.authoring import numba_memory as memory
from dualmode.authoring.definition import Definition, Function
from dualmode.authoring.flattening import arranger, flattener
from dualmode.authoring.layout import Layout, Leaf, differentiable
from dualmode.contract import Rule, is_inexact

_OK, _ERROR = 0, 2  # as in kernel.h
_GLOBALS = {"numba": numba, "np": np, "word": memory.word, "pointer": memory.pointer, "store": memory.store}

_REFUSALS = NumbaError, AttributeError
"""How Numba refuses a write to a read-only array. The second is what it raises for one such as `x *= 2`."""

_UNGUARDED = {"flat", "nditer"}
"""Through these, Numba writes even to a read-only array."""


@functools.cache
def jitted(function: Function) -> Dispatcher:
    """A rule under `numba.njit`, where division by zero gives inf as in NumPy.

    A function that is already jitted keeps its settings.
    """
    return function if numba.extending.is_jitted(function) else numba.njit(function, error_model="numpy")


class _Source(str):
    """An expression, which prints as itself inside a tuple."""

    def __repr__(self) -> str:
        return str(self)


def compile_rule(definition: Definition, layout: Layout, rule: Rule, function: Function) -> CFunc:
    """A C function of a `dm_call`. It fails if the rule raises, or gives a result that doesn't fit."""
    operands, results = _slots(definition, layout, rule)
    compute = _compile_compute(definition, layout, rule, function, operands)
    returned = _expressions(compute.nopython_signatures[0].return_type, "y")
    try:
        expressions = flattener(definition, layout, rule)(returned)
    except (ValueError, TypeError):
        expressions = [None] * len(results)  # so every call fails, and Python says what is wrong
    stores = [
        _store(expression, slot, leaf, layout.invocation.casts)
        for slot, (expression, leaf) in enumerate(zip(expressions, results, strict=True))
        if leaf is not None
    ]
    # Compiled code can catch nothing narrower than Exception. It reports no cause: the host runs the point
    # again through Python, which meets the exception itself.
    source = f"""def entry(call):
    results = word(call, {memory.RESULTS})
    try:
        y = compute(word(call, {memory.PRIMALS}))
    except Exception:
        return {_ERROR}
    return {_OK} if {" and ".join(stores)} else {_ERROR}"""
    return numba.cfunc(types.int32(types.int64))(_define("entry", source, {"compute": compute}))


def _slots(
    definition: Definition, layout: Layout, rule: Rule
) -> tuple[Sequence[Leaf | None], Sequence[Leaf | None]]:
    """The operands and the results of a `dm_call`, with None for each derivative that doesn't exist."""
    n_outputs = layout.outputs.num_leaves
    outputs = layout.values[:n_outputs]
    residuals = layout.values[n_outputs + layout.aux.num_leaves :]
    cotangents = [leaf if is_inexact(leaf.dtype) else None for leaf in outputs]
    smooth = differentiable(definition, layout)
    tangents = [leaf if smooth[i] else None for i, leaf in enumerate(layout.primals)]
    operands = [*layout.primals, *residuals, *cotangents, *tangents, *tangents]
    match rule:
        case Rule.value:
            return operands, layout.values
        case Rule.value_and_grad:
            return operands, [*layout.values, *tangents]
        case Rule.jvp | Rule.d2:
            return operands, outputs
        case Rule.vjp | Rule.hvp:
            return operands, tangents
        case Rule.hessian:
            return operands, [_block(row, column) for row in tangents for column in tangents]


def _block(row: Leaf | None, column: Leaf | None) -> Leaf | None:
    """The Hessian's block for two primals."""
    if row is None or column is None:
        return None
    return Leaf(row.rank + column.rank, row.dtype)


def _compile_compute(
    definition: Definition, layout: Layout, rule: Rule, function: Function, operands: Sequence[Leaf | None]
) -> Dispatcher:
    """A function from the address of the operands to what the user's rule returns for them."""
    views = [None if leaf is None else _view(slot, leaf) for slot, leaf in enumerate(operands)]
    arguments = arranger(definition, layout, rule)(views)
    positional = ", ".join(map(repr, arguments))
    if "{" in positional:
        raise TypeError(
            f"kernel '{definition.__name__}': Numba rules take arrays and tuples of them, not dicts"
        )
    options = layout.invocation.options
    keywords = "".join(f", {name}=option_{name}" for name, _ in options)
    source = f"def compute(operands):\n    return function({positional}{keywords})"
    names = {
        "function": function,
        **{f"option_{name}": value for name, value in options},
        **{cls.__name__: cls for cls in _named_tuples(arguments)},
    }

    def compile_with(protect: Function) -> Dispatcher:
        return numba.njit([(types.int64,)])(_define("compute", source, {**names, "protect": protect}))

    if _UNGUARDED & _names_used(function, set()):
        return compile_with(memory.copy)
    try:
        return compile_with(memory.read_only)
    except _REFUSALS:  # the rule may write to an argument; if the fault is another, it comes up again
        return compile_with(memory.copy)


def _names_used(function: Function, seen: set[Function]) -> set[str]:
    """The globals and attributes in the code of a jitted function, and of the jitted ones that it calls."""
    if not isinstance(function, Dispatcher) or function in seen:
        return set()
    seen.add(function)
    code, closure = function.py_func.__code__, function.py_func.__closure__ or ()
    inner = [constant for constant in code.co_consts if inspect.iscode(constant)]
    names = {name for each in (code, *inner) for name in each.co_names}
    reachable = [*map(function.py_func.__globals__.get, names), *(cell.cell_contents for cell in closure)]
    return names.union(*(_names_used(each, seen) for each in reachable))


def _define(name: str, source: str, names: Mapping[str, object]) -> Function:
    """The function that the source defines."""
    scope = {**_GLOBALS, **names}
    exec(source, scope)
    return scope[name]


def _view(slot: int, leaf: Leaf) -> _Source:
    """An expression for an operand: a view of an array, or a number for a scalar."""
    start = memory.ARRAY_WORDS * slot
    data = f"pointer(word(operands, {start + memory.DATA}))"
    dtype = f"np.{leaf.dtype.type.__name__}"
    if leaf.rank == 0:
        return _Source(f"numba.carray({data}, (1,), {dtype})[0]")
    lengths = [f"word(word(operands, {start + memory.SHAPE}), {axis})" for axis in range(leaf.rank)]
    return _Source(f"protect(numba.carray({data}, ({', '.join(lengths)},), {dtype}))")


def _store(value: _Source | None, slot: int, leaf: Leaf, casts: bool) -> str:
    """An expression that copies a value into a result, and says whether it fitted."""
    address = f"results + {memory.WORD_BYTES * memory.ARRAY_WORDS * slot}"
    return f"store({value!r}, {address}, np.{leaf.dtype.type.__name__}, {leaf.rank}, {int(casts)})"


def _named_tuples(tree: PyTree) -> Iterator[type]:
    """The classes of the named tuples in a pytree, which its source mentions."""
    if isinstance(tree, tuple | list):
        if hasattr(tree, "_fields"):
            yield type(tree)
        for item in tree:
            yield from _named_tuples(item)


def _expressions(kind: types.Type, source: str) -> PyTree:
    """A value of this Numba type, as a pytree of the expressions for its leaves."""
    if kind is types.none:
        return None
    if not isinstance(kind, types.BaseTuple):
        return _Source(source)
    items = [_expressions(item, f"{source}[{i}]") for i, item in enumerate(kind)]
    return kind.instance_class(*items) if isinstance(kind, types.BaseNamedTuple) else tuple(items)
