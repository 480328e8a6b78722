"""The metric of MGVI and geoVI, without a matrix."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from dualmode.arrays import PyTree
from dualmode.primitives.placement import placed_like


def metric(f: Callable[[PyTree], PyTree], x: PyTree, weight: PyTree = 1.0) -> Callable[[PyTree], PyTree]:
    """The Fisher metric of f at x, as the function `t -> Jᵀ weight(J t)` of a tangent shaped like x.

    J is f's Jacobian. f is linearised once, so applying the metric never evaluates it again.

    `weight` is N⁻¹, as a function or as its diagonal. x and the outputs may be pytrees. For complex
    values Jᵀ is the adjoint, so the result is Hermitian, as conjugate gradients need.

    >>> apply = metric(jnp.exp, jnp.zeros(2), lambda y: 4 * y)
    >>> jax.scipy.sparse.linalg.cg(lambda t: apply(t) + t, jnp.ones(2))[0].round(3).tolist()
    [0.2, 0.2]
    """
    _, push = jax.linearize(f, x)
    pull = jax.linear_transpose(push, x)

    def apply(tangent: PyTree) -> PyTree:
        pushed = push(jax.tree.map(placed_like, tangent, x))
        weighted = weight(pushed) if callable(weight) else jax.tree.map(_scaled, weight, pushed)
        [pulled] = pull(_conjugated(weighted))  # the adjoint is the transpose between two conjugations
        return _conjugated(pulled)

    return apply


def _scaled(factor: ArrayLike, tree: PyTree) -> PyTree:
    return jax.tree.map(lambda y: (factor * y).astype(y.dtype), tree)


def _conjugated(tree: PyTree) -> PyTree:
    return jax.tree.map(jnp.conj, tree)
