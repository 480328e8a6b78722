"""JVP and transpose rules. Each binds the primitives again, so that transformations compose.

A *dot* is the tangent that JAX's forward mode brings for an operand, or wants for a result. The word keeps it
apart from a rule's own `tangents`, which are operands and have dots too.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TypeAlias

import jax
import jax.numpy as jnp
from jax.interpreters import ad

from dualmode.contract import LINEAR_GROUPS, Call, MissingRuleError, Operand, Rule, Term, is_inexact
from dualmode.primitives.axes import Batch, point_specs
from dualmode.primitives.binding import PRIMITIVES, bind
from dualmode.primitives.partial import ByIndex
from dualmode.primitives.placement import placed_like

MaybeZero: TypeAlias = jax.Array | ad.Zero
ResultsAndDots: TypeAlias = tuple[list[jax.Array], list[MaybeZero]]


def _nonzero(indexed: Iterable[tuple[int, MaybeZero]]) -> dict[int, jax.Array]:
    return {
        i: x for i, x in indexed if not isinstance(x, ad.Zero) and jax.typeof(x).dtype != jax.dtypes.float0
    }


def _moves(term: Term, dots: Term) -> dict[int, jax.Array]:
    """The dots of the primals that have a derivative."""
    return {
        i: dot
        for i, dot in _nonzero(enumerate(dots.primals)).items()
        if term.kernel.is_differentiable(i, jax.typeof(term.primals[i]).dtype)
    }


def _select(wanted: Sequence[int], results: ByIndex, dots: ByIndex) -> ResultsAndDots:
    """What a JVP rule returns: the wanted results, and their dots with symbolic zeros for absent ones."""

    def dot_of(i: int) -> MaybeZero:
        return dots[i] if i in dots else ad.Zero(jax.typeof(results[i]).to_tangent_aval())

    return [results[i] for i in wanted], [dot_of(i) for i in wanted]


def _value_jvp(
    operands: Sequence[jax.Array], dots: Sequence[MaybeZero], *, call: Call, batch: Batch
) -> ResultsAndDots:
    """ẏ = J ẋ, by the jvp rule, with the residuals that the value saves for it."""
    kernel, term = call.kernel, call.bind(operands)
    moves = _moves(term, call.bind(dots))
    if kernel.has(Rule.value_and_grad):
        return _fused_jvp(term, moves, batch)
    outputs = kernel.signature(point_specs(call, operands, batch)).outputs
    smooth = tuple(i for i in call.wanted if i < len(outputs) and is_inexact(outputs[i].dtype))
    if not moves or not smooth:
        return _select(call.wanted, bind(term, batch), {})
    saved = range(call.n_values, call.n_values + kernel.description.n_residuals)
    with_residuals = replace(term, wanted=tuple(sorted({*call.wanted, *saved})))
    results = bind(with_residuals, batch)
    residuals = tuple(results[i] for i in saved)
    linear = Term(kernel, Rule.jvp, smooth, term.primals, residuals, tangents=moves)
    return _select(call.wanted, results, bind(linear, batch))


def _fused_jvp(term: Term, moves: ByIndex, batch: Batch) -> ResultsAndDots:
    """ẏ = g · ẋ and ġ = H ẋ. The first transposes in plain JAX, so a gradient is one native call."""
    first_gradient = term.call.n_values
    wants_output = 0 in term.wanted
    needed = set(term.wanted)
    if wants_output:
        needed.update(first_gradient + i for i in moves)
    results = bind(replace(term, rule=Rule.value_and_grad, wanted=tuple(sorted(needed))), batch)
    if not moves:
        return _select(term.wanted, results, {})

    [output] = term.kernel.signature(point_specs(term.call, term.operands, batch)).outputs
    dtype = jax.dtypes.canonicalize_dtype(output.dtype)
    dots: dict[int, jax.Array] = {}
    if wants_output:
        first, *rest = [
            _inner_product(results[first_gradient + i], move, len(batch)).real.astype(dtype)
            for i, move in moves.items()
        ]
        dots[0] = sum(rest, first)
    gradients = tuple(i - first_gradient for i in term.wanted if i >= first_gradient)
    if gradients:
        one = jnp.ones((1,) * len(batch), dtype)
        curvature = Term(term.kernel, Rule.hvp, gradients, term.primals, cotangents={0: one}, tangents=moves)
        if (saving := curvature.saving()).wanted:
            saved = bind(replace(saving, primals=jax.lax.stop_gradient(term.primals)), batch)
            curvature = replace(curvature, residuals=tuple(saved.values()))
        dots |= {first_gradient + i: dot for i, dot in bind(curvature, batch).items()}
    return _select(term.wanted, results, dots)


def _inner_product(gradient: jax.Array, tangent: jax.Array, batch_rank: int) -> jax.Array:
    """Σ gradient · tangent, for each point of the batch.

    The tangent is first sharded as the gradient is, except along the axes where the batch shares it.
    """
    like, own = jax.typeof(gradient), jax.typeof(tangent)
    spec = [
        names if length == own_length else None
        for names, length, own_length in zip(like.sharding.spec, like.shape, own.shape, strict=True)
    ]
    sharding = like.sharding.update(spec=jax.P(*spec))
    tangent = placed_like(tangent, own.update(sharding=sharding))
    return jnp.sum(gradient * tangent, axis=range(batch_rank, own.ndim))


def _product_jvp(
    operands: Sequence[jax.Array], dots: Sequence[MaybeZero], *, call: Call, batch: Batch
) -> ResultsAndDots:
    """The derivative of a derivative rule, which is the sum of `Term.product_rule`'s terms."""
    term, dotted = call.bind(operands), call.bind(dots)
    groups = {group: _nonzero(getattr(dotted, group).items()) for group in LINEAR_GROUPS}
    results = bind(term, batch)
    total: dict[int, jax.Array] = {}
    for part in term.product_rule(_moves(term, dotted), groups):
        for i, dot in bind(part, batch).items():
            dot = placed_like(dot, results[i])
            total[i] = total[i] + dot if i in total else dot
    return _select(call.wanted, results, total)


def _transpose(
    cotangents: Sequence[MaybeZero], *operands: Operand, call: Call, batch: Batch
) -> list[jax.Array | None]:
    """The cotangents of the operands that JAX has left undefined, and None for the others."""
    if call.kernel.is_linear and call.rule is Rule.value:
        return _transpose_linear_value(cotangents, operands, call, batch)
    term = call.bind(operands)
    group = _undefined_group(term)
    members = getattr(term, group)
    undefined = {i: x.aval for i, x in members.items() if ad.is_undefined_primal(x)}
    weights = _nonzero(zip(call.wanted, cotangents, strict=True))
    pulled = bind(term.transposed(group, undefined, weights), batch) if weights else {}
    for i, x in pulled.items():
        shared = [axis for axis, size in enumerate(batch) if undefined[i].shape[axis] != size]
        if shared:  # an operand that the batch shares collects from all of it
            x = jnp.sum(x, axis=shared, keepdims=True)
        pulled[i] = placed_like(x, undefined[i])
    blank = call.bind([None] * len(operands))
    return blank.with_group(group, {i: pulled.get(i) for i in members}).operands


def _undefined_group(term: Term) -> str:
    """The one linear group in which JAX asks for the transpose."""

    def any_undefined(operands: Iterable[Operand]) -> bool:
        return any(map(ad.is_undefined_primal, operands))

    groups = [group for group in LINEAR_GROUPS if any_undefined(getattr(term, group).values())]
    if len(groups) != 1 or any_undefined(term.primals + term.residuals):
        raise MissingRuleError(
            f"kernel '{term.kernel.label}' is not linear, so it has no transpose; "
            "transpose its linearisation (jax.linearize) instead"
        )
    return groups[0]


def _transpose_linear_value(
    cotangents: Sequence[MaybeZero], operands: Sequence[Operand], call: Call, batch: Batch
) -> list[jax.Array | None]:
    """A linear kernel is its own jvp, at any point."""
    point = [ad.zeros_like_aval(x.aval) if ad.is_undefined_primal(x) else x for x in operands]
    as_jvp = replace(call, rule=Rule.jvp, tangents=tuple(range(len(operands))))
    pulled = _transpose(cotangents, *point, *operands, call=as_jvp, batch=batch)
    return pulled[len(point) :]


for _rule, _primitive in PRIMITIVES.items():
    ad.primitive_jvps[_primitive] = _value_jvp if _rule in (Rule.value, Rule.value_and_grad) else _product_jvp
    ad.primitive_transposes[_primitive] = _transpose
