"""Inverse rules: how to get a primitive's missing inputs back from its outputs."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Primitive

from dualmode.contract import Call, Rule, Spec
from dualmode.primitives import PRIMITIVES

InverseRule = Callable[..., Sequence[Any] | None]

RULES: dict[Primitive, InverseRule] = {}


def definverse(primitive: Primitive, rule: InverseRule) -> None:
    """Teaches `invertible` to undo a primitive, with `rule(inputs, outputs, **params) -> inputs`.

    Both are lists. An input that isn't known yet is a `jax.ShapeDtypeStruct`. The rule returns all the
    inputs, of which only the unknown ones are read; or None, if it can't rebuild those.

    >>> definverse(lax.sinh_p, lambda inputs, outputs, **_: [jnp.arcsinh(outputs[0])])
    """
    RULES[primitive] = rule


def is_unknown(x: Any) -> bool:
    return isinstance(x, jax.ShapeDtypeStruct)


def _unary(undo: Callable[[jax.Array], jax.Array]) -> InverseRule:
    return lambda inputs, outputs, **_: [undo(outputs[0])]


def _binary(
    left: Callable[..., Any], right: Callable[..., Any], *, needs_nonzero: bool = False
) -> InverseRule:
    """`left(result, b)` is a, and `right(result, a)` is b."""

    def rule(inputs: Sequence[Any], outputs: Sequence[Any], **_: Any) -> Sequence[Any] | None:
        (a, b), [result] = inputs, outputs
        known = b if is_unknown(a) else a
        if is_unknown(known) or (
            needs_nonzero and not isinstance(known, jax.core.Tracer) and not np.all(known)
        ):
            return None
        return [left(result, b), b] if is_unknown(a) else [a, right(result, a)]

    return rule


def _exp(inputs: Sequence[Any], outputs: Sequence[Any], **_: Any) -> Sequence[Any] | None:
    return None if jnp.iscomplexobj(outputs[0]) else [jnp.log(outputs[0])]


def _reshape(inputs: Sequence[Any], outputs: Sequence[Any], **params: Any) -> Sequence[Any] | None:
    same = outputs[0].size == inputs[0].size and params.get("dimensions") is None
    return [outputs[0].reshape(inputs[0].shape)] if same else None


def _kernel(inputs: Sequence[Any], outputs: Sequence[Any], *, call: Call, batch: tuple[int, ...]) -> Any:
    """For a kernel that declares `inverse`."""
    if call.wanted[: call.kernel.description.n_outputs] != tuple(range(call.kernel.description.n_outputs)):
        return None
    specs = [Spec(jnp.shape(x)[len(batch) :], x.dtype) for x in inputs]
    undo = call.kernel.inverter(specs)
    if undo is None:
        return None
    for _ in batch:
        undo = jax.vmap(undo)
    return undo(*outputs[: call.kernel.description.n_outputs])


definverse(lax.add_p, _binary(jnp.subtract, jnp.subtract))
definverse(lax.sub_p, _binary(jnp.add, lambda result, a: a - result))
definverse(lax.mul_p, _binary(jnp.divide, jnp.divide, needs_nonzero=True))
definverse(lax.div_p, _binary(jnp.multiply, lambda result, a: a / result, needs_nonzero=True))
definverse(lax.neg_p, _unary(jnp.negative))
definverse(lax.exp_p, _exp)
definverse(lax.log_p, _unary(jnp.exp))
definverse(lax.copy_p, _unary(lambda y: y))
definverse(lax.reshape_p, _reshape)
definverse(lax.broadcast_in_dim_p, _reshape)
definverse(lax.squeeze_p, lambda inputs, outputs, **_: [outputs[0].reshape(inputs[0].shape)])
definverse(lax.rev_p, lambda inputs, outputs, dimensions: [lax.rev(outputs[0], dimensions)])
definverse(
    lax.transpose_p, lambda inputs, outputs, permutation: [outputs[0].transpose(np.argsort(permutation))]
)
definverse(lax.split_p, lambda inputs, outputs, axis, **_: [jnp.concatenate(outputs, axis)])
definverse(
    lax.concatenate_p,
    lambda inputs, outputs, dimension: lax.split(outputs[0], [x.shape[dimension] for x in inputs], dimension),
)
definverse(PRIMITIVES[Rule.value], _kernel)
