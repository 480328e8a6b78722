"""Fits in JAX: under `jit` and `vmap`, in batches, and on any device."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.scipy.linalg import cho_solve

from dualmode.density.kernels import Density
from dualmode.optimize.fitting import Fit, as_fit
from dualmode.optimize.newton import Arithmetic, minimise


def _arithmetic(*inputs: jax.Array) -> Arithmetic:
    """For a fit of these inputs. On a mesh, a loop's state must have their type from its first step."""
    anchor = sum(x.sum() for x in inputs) > 0

    def while_loop(condition: Callable[[Any], Any], body: Callable[[Any], Any], state: Any) -> Any:
        return jax.lax.while_loop(condition, body, jax.tree.map(lambda x: jnp.where(anchor, x, x), state))

    return Arithmetic(
        jnp,
        while_loop,
        lambda matrix: jax.lax.linalg.cholesky(matrix, symmetrize_input=False),
        lambda root, b: cho_solve((root, True), b),
    )


@jax.jit(static_argnums=0)
def compiled_fits(
    density: Density, table: Any, data: Any, indices: Any, start: Any, bounds: Any, held: Any
) -> Fit:
    """Leading axes of `data` and `start` are a batch. `start` goes on with the replaced yields."""
    n = len(held)

    def one(data: jax.Array, start: jax.Array) -> tuple[jax.Array, ...]:
        def cost(x: jax.Array) -> jax.Array:
            return -density(x, table, data, *indices)

        def derivatives(x: jax.Array) -> tuple[Any, Any, Any]:
            return *jax.value_and_grad(cost)(x), jax.hessian(cost)(x)

        lower, upper = (start.at[:n].set(jnp.where(held, start[:n], bound)) for bound in bounds.T)
        found = minimise(cost, derivatives, start, lower, upper, _arithmetic(data, start, bounds, table[:1]))
        return tuple(as_fit(found, n, jnp))

    return Fit(*jnp.vectorize(one, signature="(d),(i)->(p),(p),(p,p),(),()")(data, start))
