"""The metric of MGVI and geoVI, without a matrix."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from dualmode.primitives.placement import placed_like


def metric(f: Callable[[Any], Any], x: Any, weight: Any = 1.0) -> Callable[[Any], Any]:
    """`t -> Jᵀ weight(J t)`, with f linearised once at x: applying it never evaluates f again.

    `weight` is N⁻¹, as a function or as its diagonal. x and the outputs may be pytrees. For complex
    values Jᵀ is the adjoint, so the result is Hermitian, as conjugate gradients need.

    >>> apply = metric(jnp.exp, jnp.zeros(2), lambda y: 4 * y)
    >>> jax.scipy.sparse.linalg.cg(lambda t: apply(t) + t, jnp.ones(2))[0].round(3).tolist()
    [0.2, 0.2]
    """
    push = jax.linearize(f, x)[1]
    pull = jax.linear_transpose(push, x)

    def apply(tangent: Any) -> Any:
        pushed = push(jax.tree.map(placed_like, tangent, x))
        if callable(weight):
            weighted = weight(pushed)
        else:
            weighted = jax.tree.map(
                lambda w, part: jax.tree.map(lambda y: (w * y).astype(y.dtype), part), weight, pushed
            )
        return jax.tree.map(jnp.conj, pull(jax.tree.map(jnp.conj, weighted))[0])

    return apply
