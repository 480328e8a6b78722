"""The primitives, with their shapes, batching and pruning.

Each takes a `Call` and a batch shape. Every operand starts with the batch's axes, of length 1 where it
is shared, so that nested batches copy nothing. Results have the whole batch shape.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace

import jax
import jax.numpy as jnp
from jax.extend.core import JaxprEqn, Primitive
from jax.interpreters import batching, partial_eval
from jax.typing import ArrayLike

from dualmode.contract import Call, Rule, Term
from dualmode.primitives.axes import Batch, result_types
from dualmode.primitives.jax_kernels import TypedKernel
from dualmode.primitives.placement import varying, varying_axes

PRIMITIVES = {rule: Primitive(f"dualmode_{rule.name}") for rule in Rule}


def bind(term: Term, batch: Batch = ()) -> dict[int, jax.Array]:
    """Runs a term in JAX, under any transformation, and returns its wanted results by index.

    Every operand starts with the axes of `batch`, of length 1 where it is shared. Results have them in full.
    """
    if not term.wanted:
        return {}
    operands = term.operands
    if not isinstance(term.kernel, TypedKernel):  # to `shard_map`, every result depends on every operand
        anywhere = varying_axes(*operands)
        operands = [varying(x, anywhere) for x in operands]
    results = PRIMITIVES[term.rule].bind(*operands, call=term.call, batch=batch)
    return dict(zip(term.wanted, results, strict=True))


@functools.lru_cache(maxsize=1024)
def _compiled(call: Call, batch: Batch) -> Callable[..., list[jax.Array]]:
    return jax.jit(functools.partial(PRIMITIVES[call.rule].bind, call=call, batch=batch))


def _eager(*operands: ArrayLike, call: Call, batch: Batch) -> list[jax.Array]:
    # Under debug_nans, jit reruns its function eagerly, which is this function again.
    with jax.disable_jit(False), jax.debug_nans(False), jax.debug_infs(False):
        return _compiled(call, batch)(*operands)


def _batch(
    operands: Sequence[jax.Array], axes: Sequence[int | None], *, call: Call, batch: Batch
) -> tuple[list[jax.Array], list[int]]:
    """The rule for `vmap`: the mapped axis becomes the first of the batch."""
    pairs = list(zip(operands, axes, strict=True))
    size = next(x.shape[axis] for x, axis in pairs if axis is not None)
    moved = [jnp.expand_dims(x, 0) if axis is None else jnp.moveaxis(x, axis, 0) for x, axis in pairs]
    results = bind(call.bind(moved), (size, *batch))
    return list(results.values()), [0] * len(results)


def _prune(used: list[bool], *rest: object) -> tuple[list[bool], JaxprEqn | None]:
    """Stops asking for results that nothing reads."""
    eqn = rest[-1]  # what comes between differs from one JAX to the next
    assert isinstance(eqn, JaxprEqn)
    if not any(used):
        return [False] * len(eqn.invars), None
    call = eqn.params["call"]
    kept = [i for i, keep in enumerate(used) if keep]
    pruned = replace(call, wanted=tuple(call.wanted[i] for i in kept))
    outvars = [eqn.outvars[i] for i in kept]
    return [True] * len(eqn.invars), eqn.replace(outvars=outvars, params={**eqn.params, "call": pruned})


for _primitive in PRIMITIVES.values():
    _primitive.multiple_results = True
    _primitive.def_abstract_eval(result_types)
    _primitive.def_impl(_eager)
    batching.primitive_batchers[_primitive] = _batch
    partial_eval.dce_rules[_primitive] = _prune
