"""JVP and transpose rules. Each binds the primitives again, so that transformations compose."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jax.interpreters import ad

from dualmode.contract import LINEAR_GROUPS, Call, MissingRuleError, Rule, Term
from dualmode.primitives.axes import Batch, placed_like, point_specs
from dualmode.primitives.binding import PRIMITIVES, bind

Arrays = Mapping[int, jax.Array]
Jvp = tuple[list[jax.Array], list[Any]]


def _nonzero(tangents: Iterable[tuple[int, Any]]) -> dict[int, jax.Array]:
    return {i: t for i, t in tangents if type(t) is not ad.Zero and jax.typeof(t).dtype != jax.dtypes.float0}


def _moves(term: Term, dots: Term) -> dict[int, jax.Array]:
    """The tangents of the primals that have a derivative."""
    moving = _nonzero(enumerate(dots.primals))
    return {
        i: t for i, t in moving.items() if term.kernel.is_differentiable(i, jax.typeof(term.primals[i]).dtype)
    }


def _select(wanted: Sequence[int], results: Arrays, dots: Arrays) -> Jvp:
    tangents = [dots[i] if i in dots else ad.Zero(jax.typeof(results[i]).to_tangent_aval()) for i in wanted]
    return [results[i] for i in wanted], tangents


def _value_jvp(operands: Sequence[Any], dots: Sequence[Any], *, call: Call, batch: Batch) -> Jvp:
    term, kernel = call.bind(operands), call.kernel
    moves = _moves(term, call.bind(dots))
    if kernel.has(Rule.value_and_grad):
        return _fused_jvp(term, moves, batch)
    outputs = kernel.signature(point_specs(call, operands, batch)).outputs
    smooth = tuple(i for i in call.wanted if i < len(outputs) and outputs[i].dtype.kind in "fc")
    if not moves or not smooth:
        return _select(call.wanted, bind(term, batch), {})
    saved = range(call.n_values, call.n_values + kernel.description.n_residuals)
    results = bind(replace(term, wanted=tuple(sorted({*call.wanted, *saved}))), batch)
    linear = Term(kernel, Rule.jvp, smooth, term.primals, tuple(results[i] for i in saved), tangents=moves)
    return _select(call.wanted, results, bind(linear, batch))


def _fused_jvp(term: Term, moves: Arrays, batch: Batch) -> Jvp:
    """ẏ = g · ẋ and ġ = H ẋ. The first transposes in plain JAX, so a gradient is one native call."""
    first = term.call.n_values  # the index of the first gradient
    needed = {*term.wanted, *(first + i for i in moves if 0 in term.wanted)}
    results = bind(replace(term, rule=Rule.value_and_grad, wanted=tuple(sorted(needed))), batch)
    dots: dict[int, jax.Array] = {}
    if not moves:
        return _select(term.wanted, results, dots)
    [output] = term.kernel.signature(point_specs(term.call, term.operands, batch)).outputs
    dtype = jax.dtypes.canonicalize_dtype(output.dtype)
    if 0 in term.wanted:
        parts = [_contract(results[first + i], t, len(batch)).real.astype(dtype) for i, t in moves.items()]
        dots[0] = sum(parts[1:], parts[0])
    if gradients := tuple(i - first for i in term.wanted if i >= first):
        one = jnp.ones((1,) * len(batch), dtype)
        curvature = Term(term.kernel, Rule.hvp, gradients, term.primals, cotangents={0: one}, tangents=moves)
        dots |= {first + i: dot for i, dot in bind(curvature, batch).items()}
    return _select(term.wanted, results, dots)


def _contract(gradient: jax.Array, tangent: jax.Array, batch_rank: int) -> jax.Array:
    """Over a point's axes, with the tangent sharded as the gradient is, except where the batch shares it."""
    like, own = jax.typeof(gradient), jax.typeof(tangent)
    spec = [
        names if n == m else None
        for names, n, m in zip(like.sharding.spec, like.shape, own.shape, strict=True)
    ]
    tangent = placed_like(tangent, own.update(sharding=like.sharding.update(spec=jax.P(*spec))))
    return jnp.sum(gradient * tangent, axis=range(batch_rank, own.ndim))


def _product_jvp(operands: Sequence[Any], dots: Sequence[Any], *, call: Call, batch: Batch) -> Jvp:
    term, dotted = call.bind(operands), call.bind(dots)
    groups = {group: _nonzero(getattr(dotted, group).items()) for group in LINEAR_GROUPS}
    results = bind(term, batch)
    total: dict[int, jax.Array] = {}
    for part in term.product_rule(_moves(term, dotted), groups):
        for i, dot in bind(part, batch).items():
            dot = placed_like(dot, results[i])
            total[i] = total[i] + dot if i in total else dot
    return _select(call.wanted, results, total)


def _transpose_linear_value(
    cotangents: Sequence[Any], operands: Sequence[Any], call: Call, batch: Batch
) -> list[Any]:
    """A linear kernel is its own jvp, at any point."""
    zeros = [ad.zeros_like_aval(x.aval) if ad.is_undefined_primal(x) else x for x in operands]
    as_jvp = replace(call, rule=Rule.jvp, tangents=tuple(range(len(operands))))
    return _transpose(cotangents, *zeros, *operands, call=as_jvp, batch=batch)[len(operands) :]


def _transpose(cotangents: Sequence[Any], *operands: Any, call: Call, batch: Batch) -> list[Any]:
    term = call.bind(operands)
    if call.kernel.is_linear and call.rule is Rule.value:
        return _transpose_linear_value(cotangents, operands, call, batch)
    linear = [g for g in LINEAR_GROUPS if any(map(ad.is_undefined_primal, getattr(term, g).values()))]
    if len(linear) != 1 or any(map(ad.is_undefined_primal, (*term.primals, *term.residuals))):
        raise MissingRuleError(
            f"kernel '{call.kernel.label}' is not linear, so it has no transpose; "
            "transpose its linearisation (jax.linearize) instead"
        )
    [group] = linear
    unknown = {i: x.aval for i, x in getattr(term, group).items() if ad.is_undefined_primal(x)}
    weights = _nonzero(zip(call.wanted, cotangents, strict=True))
    pulled = bind(term.transposed(group, unknown, weights), batch) if weights else {}
    for i, x in pulled.items():  # an operand that the batch shares collects from all of it
        shared = [axis for axis, size in enumerate(batch) if unknown[i].shape[axis] != size]
        pulled[i] = placed_like(jnp.sum(x, axis=shared, keepdims=True) if shared else x, unknown[i])
    blank = call.bind([None] * len(operands))
    return blank.with_group(group, {i: pulled.get(i) for i in getattr(term, group)}).operands


for _rule, _primitive in PRIMITIVES.items():
    ad.primitive_jvps[_primitive] = _value_jvp if _rule in (Rule.value, Rule.value_and_grad) else _product_jvp
    ad.primitive_transposes[_primitive] = _transpose
