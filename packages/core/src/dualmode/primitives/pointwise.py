"""Rules that are computed in JAX, one point at a time: from a reference, or from other rules."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from dualmode.contract import Call, Rule, Spec, Term
from dualmode.primitives.axes import Batch
from dualmode.primitives.binding import bind

PointRule = Callable[[Term], Sequence[jax.Array]]


def over_batch(rule: PointRule, call: Call, batch: Batch) -> Callable[..., Sequence[jax.Array]]:
    """`rule` as a function of a primitive's operands."""

    def apply(*operands: jax.Array, depth: int = 0) -> Sequence[jax.Array]:
        if depth == len(batch):
            return list(rule(call.bind(operands)))
        axes = [None if x.shape[0] == 1 else 0 for x in operands]
        inner = [x[0] if axis is None else x for x, axis in zip(operands, axes, strict=True)]
        mapped = jax.vmap(lambda *xs: apply(*xs, depth=depth + 1), tuple(axes), axis_size=batch[depth])
        return mapped(*inner)

    return apply


def from_reference(term: Term) -> list[jax.Array]:
    """Any rule, by differentiating the kernel's `jax.numpy` reference."""
    kernel = term.kernel
    point = {i: x for i, x in enumerate(term.primals) if kernel.is_differentiable(i, x.dtype)}

    def value(at: Mapping[int, Any]) -> list[jax.Array]:
        assert kernel.reference is not None
        return list(kernel.reference(kernel.options, *(at.get(i, x) for i, x in enumerate(term.primals))))

    def push(f: Callable[[Any], Any], at: Mapping[int, Any], tangents: Mapping[int, Any]) -> Any:
        return jax.jvp(
            lambda moving: f({**at, **moving}), ({i: at[i] for i in tangents},), (dict(tangents),)
        )[1]

    def pull(at: Mapping[int, Any]) -> Any:
        def weighted(moving: Mapping[int, Any]) -> dict[int, jax.Array]:
            outputs = value({**at, **moving})
            return {i: outputs[i] for i in term.cotangents}

        return jax.vjp(weighted, {i: at[i] for i in term.wanted})[1](dict(term.cotangents))[0]

    results: Any
    match term.rule:
        case Rule.value:
            results = value(point)
        case Rule.jvp:
            results = push(value, point, term.tangents)
        case Rule.vjp:
            results = pull(point)
        case Rule.hvp:
            results = push(pull, point, term.tangents)
        case Rule.d2:
            results = push(lambda at: push(value, at, term.tangents), point, term.tangents2)
        case _:
            gradients, outputs = jax.grad(lambda at: ((y := value(at))[0], y), has_aux=True)(point)
            results = [*outputs, *map(gradients.get, range(len(term.primals)))]
    return [results[i] for i in term.wanted]


def d2_from_hvp(term: Term) -> list[jax.Array]:
    """d2(t, t2)ᵢ = hvp(eᵢ, t) · t2: one batched call over the elements of each output."""
    outputs = term.kernel.signature([Spec(x.shape, x.dtype) for x in term.primals]).outputs

    def one_output(index: int) -> jax.Array:
        shape, dtype = outputs[index].shape, jax.dtypes.canonicalize_dtype(outputs[index].dtype)

        def element(cotangent: jax.Array) -> jax.Array:
            pulled = bind(term.transposed("tangents2", term.tangents2, {index: cotangent.reshape(shape)}))
            return jnp.sum(jnp.stack([jnp.sum(pulled[i] * t).real for i, t in term.tangents2.items()]))

        basis = jnp.eye(math.prod(shape), dtype=dtype)
        result = jax.vmap(element)(basis)
        if jnp.iscomplexobj(basis):  # a cotangent c picks out Re(c y), so -i picks out Im(y)
            result = result + 1j * jax.vmap(element)(-1j * basis)
        return result.reshape(shape).astype(dtype)

    return [one_output(index) for index in term.wanted]
