"""Newton's method in JAX: under `jit` and `vmap`, in batches, and on any device."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax.scipy.linalg import cho_solve

from dualmode.arrays import Mask, Tensor
from dualmode.density.densities import Density, Formula
from dualmode.optimize.newton import FINE, ROUGH, Newton, Point
from dualmode.optimize.result import Fit, as_fit

T = TypeVar("T")


@dataclass(frozen=True)
class JaxArithmetic:
    """Newton's method is annotated for NumPy, so the arrays here are `Any`."""

    anchor: Any
    """A boolean that depends on the whole problem. On a mesh, a loop's state must have its type at once."""

    xp = jnp

    def while_loop(self, condition: Callable[[T], Any], body: Callable[[T], T], state: T) -> T:
        anchored = jax.tree.map(lambda x: jnp.where(self.anchor, x, x), state)
        return jax.lax.while_loop(condition, body, anchored)

    def cholesky(self, matrix: Any) -> Any:
        return jax.lax.linalg.cholesky(matrix, symmetrize_input=False)

    def cho_solve(self, root: Any, right: Any) -> Any:
        return cho_solve((root, True), right)


def fit_in_jax(density: Density, start: Tensor, bounds: Tensor, held: Mask) -> Fit:
    """Leading axes of `start`, and of the density's vectors, are a batch."""
    return _fits(density.formula, density.vectors, density.operands, start, bounds, held)


@jax.jit(static_argnums=(0, 1))
def _fits(
    formula: Formula,
    vectors: tuple[int, ...],
    operands: Sequence[jax.Array],
    start: jax.Array,
    bounds: jax.Array,
    held: jax.Array,
) -> Fit:
    def one(start: Any, *rows: jax.Array) -> tuple[jax.Array, ...]:
        by_position = dict(zip(vectors, rows, strict=True))
        own = [by_position.get(position, operand) for position, operand in enumerate(operands)]

        def cost(x: Any) -> Any:
            return -formula(x, *own)

        def evaluate(x: Any) -> Point:
            return Point(x, *jax.value_and_grad(cost)(x), jax.hessian(cost)(x))

        lower, upper = (jnp.where(held, start, bound) for bound in bounds.T)
        anchor = cost(start) + lower.sum() + upper.sum() > 0
        tolerance = FINE if start.dtype == jnp.float64 else ROUGH
        newton = Newton(cost, evaluate, lower, upper, tolerance, JaxArithmetic(anchor))  # type: ignore[arg-type]
        return tuple(as_fit(newton.minimise(start), jnp))  # type: ignore[arg-type]

    inputs = ",".join(["(p)", *(f"(n{position})" for position in vectors)])
    batched = jnp.vectorize(one, signature=f"{inputs}->(p),(p),(p,p),(),()")
    return Fit(*batched(start, *(operands[position] for position in vectors)))
