"""Kernels on PyTensor variables, and as the terms of a PyMC model."""

import functools
import hashlib
import weakref
from collections.abc import Mapping, Sequence
from typing import TypeAlias

import jax
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.graph import Variable
from pytensor.tensor import TensorVariable

from dualmode.plugin import (
    Frontend,
    Kernel,
    Rule,
    Term,
    named_aux,
    named_leaves,
    register_frontend,
    split_aux,
)
from dualmode_pymc.graphs import Function, PyTree, TensorLike
from dualmode_pymc.op import bind
from dualmode_pymc.shapes import with_specs

AxisNames: TypeAlias = str | Sequence[str | None] | None
"""PyMC's `dims`."""

_LARGEST_CONSTANT = 500_000  # bytes
_shared: weakref.WeakValueDictionary[str, TensorVariable] = weakref.WeakValueDictionary()


def as_op(op: Function) -> Function:
    """`op` as a function of PyTensor variables, with derivatives, on every back end.

    `op` is a kernel, a method such as `model.logpdf`, a function that passes its arguments to those, or any
    JAX function.

    >>> from dualmode import histfactory
    >>> model = histfactory.load(histfactory.example())
    >>> as_op(model.expected_yields)(pt.dvector("pars")).type.shape
    (36,)
    """
    return functools.partial(_call_on_tensors, op)


def _call_on_tensors(op: Function, /, *args: PyTree, **options: object) -> PyTree:
    def is_array(node: object) -> bool:
        return isinstance(node, list) and all(isinstance(x, int | float) for x in node)

    tensors = jax.tree.map(as_tensor, args, is_leaf=is_array)
    try:
        return op(*tensors, **options)
    except (TypeError, ValueError, AttributeError, NotImplementedError) as error:  # as JAX refuses a variable
        try:
            return _as_kernel(op)(*tensors, **options)
        except Exception as in_jax:
            error.add_note(f"Tried as a JAX function, it gives {type(in_jax).__name__}: {in_jax}")
            raise error from None


@functools.cache
def _as_kernel(function: Function) -> Function:
    from dualmode.plugin import kernel  # here, since it imports the JAX front end

    return kernel(function, has_aux=getattr(function, "has_aux", False))


def Potential(
    name: str, op: Function, /, *args: PyTree, dims: AxisNames = None, **options: object
) -> TensorVariable:
    """Adds `op(*args, **options)` to the model's log density, as `pm.Potential` does.

    Aux outputs are recorded as `name_aux`, or `name_aux_key` for the entries of a dict.

    >>> with pm.Model() as model:
    ...     _ = Potential("penalty", lambda x: -(x**4), pm.Normal("x"))
    >>> [each.name for each in model.potentials]
    ['penalty']
    """
    return pm.Potential(name, _recording_aux(name, op, args, options), dims=dims)


def Deterministic(
    name: str,
    op: Function,
    /,
    *args: PyTree,
    dims: AxisNames | dict[str, AxisNames] = None,
    **options: object,
) -> PyTree:
    """Returns `op(*args, **options)` and records it, as `pm.Deterministic` does.

    Several outputs are recorded as `name_0` or `name_key`, and aux outputs as in `Potential`. For those,
    `dims` may be a dict by recorded name.

    >>> with pm.Model() as model:
    ...     _ = Deterministic("range", lambda x: {"max": x.max(), "min": x.min()}, pm.Normal("x", shape=3))
    >>> [each.name for each in model.deterministics]
    ['range_max', 'range_min']
    """
    value = _recording_aux(name, op, args, options)
    leaves = [
        pm.Deterministic(site, leaf, dims=dims.get(site) if isinstance(dims, dict) else dims)
        for site, leaf in named_leaves(name, value).items()
    ]
    return jax.tree.unflatten(jax.tree.structure(value), leaves)


def _recording_aux(name: str, op: Function, args: Sequence[PyTree], options: Mapping[str, object]) -> PyTree:
    """The value of the call, after its aux outputs have become deterministic variables."""
    value, aux = split_aux(op, as_op(op)(*args, **options))
    for site, leaf in named_aux(name, aux).items():
        pm.Deterministic(site, leaf)
    return value


def as_tensor(x: TensorLike) -> TensorVariable:
    """An operand as a variable of its own dtype. Tables and large arrays become shared variables."""
    if isinstance(x, Variable):
        return pt.as_tensor_variable(x)
    if isinstance(x, list | tuple) and any(isinstance(leaf, Variable) for leaf in jax.tree.leaves(x)):
        return pt.stack([as_tensor(entry) for entry in x])
    # Not as_tensor_variable, which would make 0.5 a float32 and 3 an int8.
    array = np.asarray(x, pytensor.config.floatX if type(x) is float else None)
    if array.dtype != np.uint8 and array.nbytes < _LARGEST_CONSTANT:
        return pt.as_tensor_variable(array)
    # A constant over 1 MB turns off the graph's Numba cache, and Numba doesn't align a constant's bytes.
    # Equal arrays share one variable, so that their nodes merge.
    digest = hashlib.sha256(f"{array.dtype}{array.shape}".encode() + array.tobytes()).hexdigest()
    name = f"table_{digest[:24]}"
    if (variable := _shared.get(name)) is None:
        variable = pytensor.shared(array, name, borrow=not array.flags.writeable, shape=array.shape)
        _shared[name] = variable
    return variable


def as_float_tensor(x: TensorLike) -> TensorVariable:
    """An operand as a variable, with integers cast to `floatX`."""
    x = as_tensor(x)
    return x if x.type.numpy_dtype.kind in "fc" else x.astype(pytensor.config.floatX)


def _apply(kernel: Kernel, operands: Sequence[TensorLike]) -> list[TensorVariable]:
    """The kernel's values. The node also has what their first derivatives need, until that is pruned."""
    primals = [as_tensor(x) for x in operands]
    ranks = kernel.batch_ranks([x.ndim for x in primals])
    batch_rank = max(ranks)
    for index, core in enumerate(kernel.core_shapes or ()):
        x = _with_core_shape(primals[index], ranks[index], core)
        missing_axes = batch_rank - ranks[index]
        primals[index] = pt.shape_padleft(x, missing_axes) if missing_axes else x
    term = Term(kernel, Rule.value, (), tuple(primals)).complete([x.dtype for x in primals])
    results = list(bind(term, batch_rank).values())
    return results[: term.call.n_values]


def _with_core_shape(x: TensorVariable, batch_rank: int, core: Sequence[int | None]) -> TensorVariable:
    """Gives the kernel's lengths to those core axes that the variable's type leaves open."""
    static = x.type.shape[batch_rank:]
    if None not in static or len(static) != len(core):
        return x
    specified = [length if known is None else None for length, known in zip(core, static, strict=True)]
    return pt.specify_shape(x, [None] * batch_rank + specified)


register_frontend(
    Variable,
    Frontend(as_tensor, as_float_tensor, _apply, with_specs, xp=pt, static_shape=lambda x: x.type.shape),
)
