"""Inverse rules: how to get a primitive's missing inputs back from its outputs."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Primitive

from dualmode.arrays import Shape
from dualmode.contract import Call, Rule, Spec
from dualmode.primitives import PRIMITIVES
from dualmode.primitives.partial import Arrays

MaybeKnown: TypeAlias = Any
"""An input of an operation to undo: an array, or a `jax.ShapeDtypeStruct` while it is unknown."""
Inputs: TypeAlias = Sequence[MaybeKnown]
InverseRule: TypeAlias = Callable[..., Inputs | None]
_Solve: TypeAlias = Callable[[jax.Array, jax.Array], jax.Array]

RULES: dict[Primitive, InverseRule] = {}


def definverse(primitive: Primitive, rule: InverseRule) -> None:
    """Teaches `invertible` to undo a primitive, with `rule(inputs, outputs, **params) -> inputs`.

    Both are lists. An input that isn't known yet is a `jax.ShapeDtypeStruct`. The rule returns all the
    inputs, of which only the unknown ones are read; or None, if it can't rebuild those.

    >>> definverse(lax.sinh_p, lambda inputs, outputs, **_: [jnp.arcsinh(outputs[0])])
    """
    RULES[primitive] = rule


def is_unknown(x: MaybeKnown) -> bool:
    return isinstance(x, jax.ShapeDtypeStruct)


def _unary(undo: Callable[[jax.Array], jax.Array]) -> InverseRule:
    return lambda inputs, outputs, **_: [undo(outputs[0])]


def _binary(solve_left: _Solve, solve_right: _Solve, *, needs_nonzero: bool = False) -> InverseRule:
    """For `result = a ∘ b`, where `solve_left(result, b)` is a, and `solve_right(result, a)` is b."""

    def rule(inputs: Inputs, outputs: Arrays, **_: object) -> Inputs | None:
        a, b = inputs
        [result] = outputs
        other = b if is_unknown(a) else a
        if is_unknown(other):
            return None
        is_constant = not isinstance(other, jax.core.Tracer)
        if needs_nonzero and is_constant and not np.all(other):
            return None
        return [solve_left(result, b), b] if is_unknown(a) else [a, solve_right(result, a)]

    return rule


def _undo_exp(inputs: Inputs, outputs: Arrays, **_: object) -> Inputs | None:
    """The logarithm, for real numbers. The complex exponential is periodic, so it has no inverse."""
    [y] = outputs
    return None if jnp.iscomplexobj(y) else [jnp.log(y)]


def _undo_reshape(inputs: Inputs, outputs: Arrays, **params: object) -> Inputs | None:
    """For a reshape or a broadcast that neither repeats nor reorders the elements."""
    x, y = inputs[0], outputs[0]
    if y.size != x.size or params.get("dimensions") is not None:
        return None
    return [y.reshape(x.shape)]


def _undo_squeeze(inputs: Inputs, outputs: Arrays, **_: object) -> Inputs:
    return [outputs[0].reshape(inputs[0].shape)]


def _undo_rev(inputs: Inputs, outputs: Arrays, *, dimensions: Sequence[int]) -> Inputs:
    return [lax.rev(outputs[0], dimensions)]


def _undo_transpose(inputs: Inputs, outputs: Arrays, *, permutation: Sequence[int]) -> Inputs:
    return [outputs[0].transpose(np.argsort(permutation))]


def _undo_split(inputs: Inputs, outputs: Arrays, *, axis: int, **_: object) -> Inputs:
    return [jnp.concatenate(outputs, axis)]


def _undo_concatenate(inputs: Inputs, outputs: Arrays, *, dimension: int) -> Inputs:
    return lax.split(outputs[0], [x.shape[dimension] for x in inputs], dimension)


def _undo_kernel(inputs: Inputs, outputs: Arrays, *, call: Call, batch: Shape) -> Inputs | None:
    """For a kernel that declares `inverse`, in a call that gives all of its outputs."""
    n_outputs = call.kernel.description.n_outputs
    if call.wanted[:n_outputs] != tuple(range(n_outputs)):
        return None
    undo = call.kernel.inverter([Spec(jnp.shape(x)[len(batch) :], x.dtype) for x in inputs])
    if undo is None:
        return None
    for _ in batch:
        undo = jax.vmap(undo)
    return undo(*outputs[:n_outputs])


definverse(lax.add_p, _binary(jnp.subtract, jnp.subtract))
definverse(lax.sub_p, _binary(jnp.add, lambda result, a: a - result))
definverse(lax.mul_p, _binary(jnp.divide, jnp.divide, needs_nonzero=True))
definverse(lax.div_p, _binary(jnp.multiply, lambda result, a: a / result, needs_nonzero=True))
definverse(lax.neg_p, _unary(jnp.negative))
definverse(lax.exp_p, _undo_exp)
definverse(lax.log_p, _unary(jnp.exp))
definverse(lax.copy_p, _unary(lambda y: y))
definverse(lax.reshape_p, _undo_reshape)
definverse(lax.broadcast_in_dim_p, _undo_reshape)
definverse(lax.squeeze_p, _undo_squeeze)
definverse(lax.rev_p, _undo_rev)
definverse(lax.transpose_p, _undo_transpose)
definverse(lax.split_p, _undo_split)
definverse(lax.concatenate_p, _undo_concatenate)
definverse(PRIMITIVES[Rule.value], _undo_kernel)
