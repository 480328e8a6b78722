"""Rules that are computed in JAX, one point at a time: from a reference, or from other rules."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import jax
import jax.numpy as jnp

from dualmode.contract import Call, Rule, Spec, Term
from dualmode.primitives.axes import Batch
from dualmode.primitives.binding import bind
from dualmode.primitives.partial import ByIndex, pull_back, pushed_forward, replaced

PointRule: TypeAlias = Callable[[Term], Sequence[jax.Array]]


def over_batch(rule: PointRule, call: Call, batch: Batch) -> Callable[..., Sequence[jax.Array]]:
    """`rule` as a function of a primitive's operands."""

    def apply(*operands: jax.Array, depth: int = 0) -> Sequence[jax.Array]:
        if depth == len(batch):
            return list(rule(call.bind(operands)))
        axes = [None if x.shape[0] == 1 else 0 for x in operands]
        inner = [x[0] if axis is None else x for x, axis in zip(operands, axes, strict=True)]
        mapped = jax.vmap(functools.partial(apply, depth=depth + 1), tuple(axes), axis_size=batch[depth])
        return mapped(*inner)

    return apply


def from_reference(term: Term) -> list[jax.Array]:
    """Any rule, by differentiating the kernel's `jax.numpy` reference."""
    kernel, primals = term.kernel, term.primals

    def value(*at: jax.Array) -> ByIndex:
        assert kernel.reference is not None
        return dict(enumerate(kernel.reference(kernel.options, *at)))

    def pull(*at: jax.Array) -> ByIndex:
        return pull_back(value, at, term.wanted, term.cotangents)

    def value_and_grad(*at: jax.Array) -> ByIndex:
        def output_and_all(moving: ByIndex) -> tuple[jax.Array, ByIndex]:
            outputs = value(*replaced(at, moving))
            return outputs[0], outputs

        smooth = {i: x for i, x in enumerate(at) if kernel.is_differentiable(i, x.dtype)}
        gradients, outputs = jax.grad(output_and_all, has_aux=True)(smooth)
        return {**outputs, **{len(outputs) + i: gradient for i, gradient in gradients.items()}}

    rules = {
        Rule.value: value,
        Rule.jvp: pushed_forward(value, term.tangents),
        Rule.vjp: pull,
        Rule.hvp: pushed_forward(pull, term.tangents),
        Rule.d2: pushed_forward(pushed_forward(value, term.tangents), term.tangents2),
    }
    results = rules.get(term.rule, value_and_grad)(*primals)
    return [results[i] for i in term.wanted]


def d2_from_hvp(term: Term) -> list[jax.Array]:
    """d2(t, t2)ᵢ = hvp(eᵢ, t) · t2: one batched call over the elements of each output."""
    outputs = term.kernel.signature([Spec(x.shape, x.dtype) for x in term.primals]).outputs

    def one_output(index: int) -> jax.Array:
        shape = outputs[index].shape
        dtype = jax.dtypes.canonicalize_dtype(outputs[index].dtype)

        def element(cotangent: jax.Array) -> jax.Array:
            hvp = term.transposed("tangents2", term.tangents2, {index: cotangent.reshape(shape)})
            pulled = bind(hvp)
            parts = [jnp.sum(pulled[i] * tangent).real for i, tangent in term.tangents2.items()]
            return jnp.sum(jnp.stack(parts))

        basis = jnp.eye(math.prod(shape), dtype=dtype)
        result = jax.vmap(element)(basis)
        if jnp.iscomplexobj(basis):  # a cotangent c picks out Re(c y), so -i picks out Im(y)
            result = result + 1j * jax.vmap(element)(-1j * basis)
        return result.reshape(shape).astype(dtype)

    return [one_output(index) for index in term.wanted]
