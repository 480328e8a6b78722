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
from jax.extend.core import JaxprEqn, Primitive
from jax.interpreters import batching, partial_eval

from dualmode.contract import Call, Frontend, Kernel, Rule, Spec, Term
from dualmode.primitives.axes import (
    Batch,
    require_known_lengths,
    result_types,
    varying,
    varying_axes,
    with_mesh,
)

PRIMITIVES = {rule: Primitive(f"dualmode_{rule.name}") for rule in Rule}


def bind(term: Term, batch: Batch = ()) -> dict[int, jax.Array]:
    """The wanted results of a term, by index."""
    if not term.wanted:
        return {}
    operands = term.operands
    if term.kernel.traced_types is None:  # to `shard_map`, every result depends on every operand
        anywhere = varying_axes(*operands)
        operands = [varying(x, anywhere) for x in operands]
    results = PRIMITIVES[term.rule].bind(*operands, call=term.call, batch=batch)
    return dict(zip(term.wanted, results, strict=True))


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
    _primitive.def_abstract_eval(result_types)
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
        batch = jnp.broadcast_shapes(*leading)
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
    for x in arrays:
        require_known_lengths(x.shape)
    return use([Spec(x.shape, jax.dtypes.canonicalize_dtype(x.dtype)) for x in arrays])


def _settle_weak(arrays: Sequence[Any]) -> list[Any] | None:
    """As in `jax.numpy`, a Python number takes the precision of the arrays beside it."""
    types = [jax.typeof(x) for x in arrays]
    strong = [x.dtype for x in types if not x.weak_type and jnp.issubdtype(x.dtype, jnp.inexact)]
    if not strong or not any(x.weak_type for x in types):
        return None
    real = jnp.finfo(jnp.result_type(*strong)).dtype
    if real == jax.dtypes.canonicalize_dtype(float):
        return None
    by_kind = {"f": real, "c": np.result_type(real, np.complex64)}  # an integer stays one: it may be a count
    return [
        x.astype(by_kind[kind.dtype.kind]) if kind.weak_type and kind.dtype.kind in by_kind else x
        for x, kind in zip(arrays, types, strict=True)
    ]


def _ready_to_join(arrays: Sequence[Any]) -> list[Any]:
    types = [jax.typeof(x) for x in arrays]
    sharding = with_mesh(types).sharding
    if not sharding.mesh.explicit_axes:
        return list(arrays)
    specs = (jax.P(*x.sharding.spec[:-1], None) for x in types)
    return [
        jax.sharding.reshard(x, sharding.update(spec=spec)) for x, spec in zip(arrays, specs, strict=True)
    ]


FRONTEND = Frontend(
    _as_array,
    _as_float,
    _apply,
    _with_specs,
    is_wide=lambda: bool(jax.enable_x64.value),
    xp=jnp,
    settle_weak=_settle_weak,
    ready_to_join=_ready_to_join,
)
