"""Newton's method as a JAX loop: for any JAX function, and as the native fit's reference on any device."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax.scipy.linalg import cho_solve

from dualmode.arrays import Tensor
from dualmode.density.densities import Formula
from dualmode.density.kernels import KernelFormula
from dualmode.density.priors import Distribution
from dualmode.optimize.newton import FINE, ROUGH, Newton, Point
from dualmode.optimize.task import Maximum, Task

T = TypeVar("T")


@dataclass(frozen=True)
class JaxArithmetic:
    """JAX's `Arithmetic`. Newton's method is annotated for NumPy, so the arrays here are `Any`."""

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


def run_loop(formula: Formula, task: Task, operands: Sequence[Tensor]) -> Maximum:
    """The best of the fits from each start."""
    if len(task.starts) == 1:
        return _fit_from(task.starts[0], formula, task, operands)
    fits = jax.lax.map(lambda start: _fit_from(start, formula, task, operands), task.starts)
    best = jnp.where(fits.converged, fits.logpdf, -jnp.inf).argmax()
    found: Maximum = jax.tree.map(lambda field: field[best], fits)
    return found


def _fit_from(given: Any, formula: Formula, task: Task, operands: Sequence[Tensor]) -> Maximum:
    """The fit from one start. The first spare that is possible stands in for a start that isn't."""

    def cost(x: Any) -> Any:
        return -formula(x, *operands)

    def evaluate(x: Any) -> Point:
        return Point(x, *jax.value_and_grad(cost)(x), jax.hessian(cost)(x))

    lower, upper = task.smooth_box(jnp)
    choices = jnp.clip(jnp.vstack([given, task.spares]), lower, upper)
    arithmetic = JaxArithmetic(anchor=cost(choices[0]) + lower.sum() + upper.sum() > 0)

    def is_impossible(index: Any) -> Any:
        value, gradient = jax.value_and_grad(cost)(choices[index])
        is_usable = jnp.isfinite(value) & (jnp.isfinite(gradient) | (lower == upper)).all()
        return (index < len(choices)) & ~is_usable

    first_possible = arithmetic.while_loop(is_impossible, lambda index: index + 1, jnp.array(0))
    start = choices[first_possible % len(choices)]  # the given one, if none is possible
    tolerance = FINE if start.dtype == jnp.float64 else ROUGH
    newton = Newton(cost, evaluate, lower, upper, tolerance, arithmetic)
    return Maximum.at(newton.minimise(start), jnp)  # type: ignore[arg-type]


def as_reference(formula: KernelFormula, has_walls: bool, primals: Sequence[Any]) -> list[Any]:
    """The fit kernel's results from its primals. Its walls stay as they are, and it seeks no other maxima."""
    starts, box, spares, traits, tail, places, rows, *others = primals

    def with_priors(x: Any, *operands: Any) -> Any:
        each = Distribution(0.0, 1.0, -jnp.inf, jnp.inf, *rows.T)
        has_logs = (each.power != 0) | (each.log_precision != 0)
        without_logs = each._replace(power=0.0, log_precision=0.0).log_density(x[places], jnp)
        with_logs = each.log_density(jnp.where(has_logs, x[places], 1), jnp)
        return bare(x, *operands) + jnp.where(has_logs, with_logs, without_logs).sum()

    bare = replace(formula, has_tail=True, priors=())
    found = run_loop(with_priors, Task(starts, box, spares, traits), [*others, tail])  # type: ignore[arg-type]
    return list(found._replace(give=others[-1] if has_walls else jnp.zeros((2, 0))))
