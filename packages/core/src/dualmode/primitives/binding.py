"""The primitives, with their shapes, batching and pruning.

Each takes a `Call` and a batch shape. Every operand starts with the batch's axes, of length 1 where it
is shared, so that nested batches copy nothing. Results have the whole batch shape.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import ShapedArray
from jax.extend.core import JaxprEqn, Primitive
from jax.interpreters import batching, partial_eval

from dualmode.contract import Call, Frontend, Kernel, Rule, Spec, Term

Batch = tuple[int, ...]

PRIMITIVES = {rule: Primitive(f"dualmode_{rule.name}") for rule in Rule}


def bind(term: Term, batch: Batch = ()) -> dict[int, jax.Array]:
    """The wanted results of a term, by index."""
    if not term.wanted:
        return {}
    results = PRIMITIVES[term.rule].bind(*_vary_together(term.operands), call=term.call, batch=batch)
    return dict(zip(term.wanted, results, strict=True))


def _vary_together(operands: Sequence[Any]) -> list[Any]:
    """Under `shard_map`, marks all operands as varying over the same axes; transposing that sums."""
    varying = [jax.typeof(x).manual_axis_type.varying for x in operands]
    anywhere = frozenset().union(*varying)
    return [
        x if own == anywhere else jax.lax.pcast(x, tuple(sorted(anywhere - own, key=str)), to="varying")
        for x, own in zip(operands, varying, strict=True)
    ]


def point_specs(call: Call, operands: Sequence[Any], batch: Batch) -> list[Spec]:
    """The primals' shapes without the batch axes."""
    types = (x if isinstance(x, ShapedArray) else jax.typeof(x) for x in call.bind(operands).primals)
    return [Spec(x.shape[len(batch) :], x.dtype) for x in types]


def _available(dtype: np.dtype, call: Call) -> np.dtype:
    if jax.dtypes.canonicalize_dtype(dtype) != dtype:
        raise TypeError(f"kernel '{call.kernel.label}' gives {dtype}, which needs jax_enable_x64 turned on")
    return dtype


def _abstract_eval(*operands: ShapedArray, call: Call, batch: Batch) -> list[ShapedArray]:
    meshed = next((x for x in operands if not x.sharding.mesh.empty), operands[0])
    split = [
        next((x.sharding.spec[axis] for x in operands if x.sharding.spec[axis] is not None), None)
        for axis in range(len(batch))
    ]
    return [
        ShapedArray(
            batch + spec.shape,
            _available(spec.dtype, call),
            sharding=meshed.sharding.update(spec=jax.P(*split, *[None] * len(spec.shape))),
            manual_axis_type=meshed.manual_axis_type,
        )
        for spec in call.result_specs(point_specs(call, operands, batch))
    ]


@functools.lru_cache(maxsize=1024)
def _compiled(call: Call, batch: Batch) -> Callable[..., list[jax.Array]]:
    return jax.jit(functools.partial(PRIMITIVES[call.rule].bind, call=call, batch=batch))


def _eager(*operands: Any, call: Call, batch: Batch) -> list[jax.Array]:
    # Under debug_nans, jit reruns its function eagerly, which is this function again.
    with jax.disable_jit(False), jax.debug_nans(False), jax.debug_infs(False):
        return _compiled(call, batch)(*operands)


def _batch(
    operands: Sequence[jax.Array], axes: Sequence[int | None], *, call: Call, batch: Batch
) -> tuple[list[jax.Array], list[int]]:
    pairs = list(zip(operands, axes, strict=True))
    size = next(x.shape[axis] for x, axis in pairs if axis is not None)
    moved = [jnp.expand_dims(x, 0) if axis is None else jnp.moveaxis(x, axis, 0) for x, axis in pairs]
    results = bind(call.bind(moved), (size, *batch))
    return list(results.values()), [0] * len(results)


def _prune(used: list[bool], *rest: Any) -> tuple[list[bool], JaxprEqn | None]:
    """Stops asking for results that nothing reads."""
    eqn: JaxprEqn = rest[-1]  # what comes between differs from one JAX to the next
    if not any(used):
        return [False] * len(eqn.invars), None
    call = eqn.params["call"]
    kept = [i for i, keep in enumerate(used) if keep]
    params = {**eqn.params, "call": replace(call, wanted=tuple(call.wanted[i] for i in kept))}
    return [True] * len(eqn.invars), eqn.replace(outvars=[eqn.outvars[i] for i in kept], params=params)


for _primitive in PRIMITIVES.values():
    _primitive.multiple_results = True
    _primitive.def_abstract_eval(_abstract_eval)
    _primitive.def_impl(_eager)
    batching.primitive_batchers[_primitive] = _batch
    partial_eval.dce_rules[_primitive] = _prune


def _as_array(x: Any) -> Any:
    # A NumPy array stays one: converting a large table would copy it on every eager call.
    return x if isinstance(x, np.ndarray | jax.Array) else jnp.asarray(x)


def _as_float(x: Any) -> Any:
    x = _as_array(x)
    return x if jnp.issubdtype(x.dtype, jnp.inexact) else x.astype(float)


def _apply(kernel: Kernel, primals: Sequence[Any]) -> list[jax.Array]:
    primals = [_as_array(x) for x in primals]
    leading = [
        x.shape[:n] for x, n in zip(primals, kernel.batch_ranks([x.ndim for x in primals]), strict=True)
    ]
    try:
        batch = np.broadcast_shapes(*leading)
    except ValueError:
        shapes = " and ".join(str(shape) for shape in leading if shape)
        raise ValueError(f"{kernel.label}: the leading axes {shapes} don't broadcast") from None
    aligned = tuple(
        x.reshape((1,) * (len(batch) - len(own)) + x.shape) if len(own) < len(batch) else x
        for x, own in zip(primals, leading, strict=True)
    )
    wanted = tuple(range(kernel.description.n_outputs + kernel.description.n_aux))
    return list(bind(Term(kernel, Rule.value, wanted, aligned), batch).values())


def _with_specs(use: Callable[[list[Spec]], Any], arrays: Sequence[Any]) -> Any:
    return use([Spec(x.shape, jax.dtypes.canonicalize_dtype(x.dtype)) for x in arrays])


FRONTEND = Frontend(_as_array, _as_float, _apply, _with_specs, lambda: bool(jax.enable_x64.value), jnp)
