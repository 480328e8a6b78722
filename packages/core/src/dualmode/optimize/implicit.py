"""Fits inside JAX programs, with derivatives from the implicit function theorem.

At the maximum x of f(x, θ), the gradient g by the free parameters stays 0 as θ and the bounds move. A
parameter on a bound moves with it, and for the others

    H dx + (∂g/∂θ) dθ + (∂g/∂bounded) d(bounded) = 0.

For the same reason the height changes as if the free parameters stayed put. The rule is linear in the
tangents, so JAX transposes it for reverse mode. No derivative ever passes through the search.
"""

import contextlib
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jax.scipy.linalg import cho_solve

from dualmode.contract import MissingRuleError
from dualmode.density.densities import Density, Formula
from dualmode.optimize.in_jax import run_loop
from dualmode.optimize.native import FitKernel
from dualmode.optimize.task import OFF_KINK, Detail, Maximum, Task
from dualmode.primitives.partial import ByIndex, replaced

_RIDGE = 1e-9  # a share of the diagonal, only where a direction is open


@dataclass(frozen=True)
class _Solver:
    """Finds one maximum, with the fit kernel or with the JAX loop."""

    formula: Formula
    kernel: FitKernel | None
    """None for the JAX loop."""

    def __call__(self, task: Task, operands: Sequence[jax.Array]) -> Maximum:
        if self.kernel is None:
            return run_loop(self.formula, task, operands)
        return Maximum(*self.kernel(*self.kernel.primals(task, operands, jnp)))

    def operands_at(self, found: Maximum, operands: Sequence[jax.Array]) -> list[jax.Array]:
        """The operands with the walls as the search left them, so that the maximum is a stationary point."""
        if self.kernel is None or not self.kernel.has_walls:
            return list(operands)
        return replaced(operands, {self.kernel.formula.kernel.description.n_primals - 2: found.give})


def maximise_in_jax(density: Density, kernel: FitKernel | None, task: Task, detail: Detail) -> Maximum:
    """A differentiable fit. Leading axes of the starts, the box and the density's vectors are a batch."""
    return _batch(_Solver(density.formula, kernel), density.vectors, detail, task, density.operands)


@jax.jit(static_argnums=(0, 1, 2))
def _batch(
    solver: _Solver, vectors: tuple[int, ...], detail: Detail, task: Task, operands: Sequence[jax.Array]
) -> Maximum:
    def one(starts: Any, box: Any, *rows: jax.Array) -> tuple[Any, ...]:
        own = replaced(operands, dict(zip(vectors, rows, strict=True)))
        found = _maximum(solver, detail, task._replace(starts=starts, box=box), own)
        return found._replace(converged=found.converged.astype(bool))[:detail]

    inputs = ",".join(["(k,p)", "(p,two)", *(f"(n{position})" for position in vectors)])
    outputs = ",".join(["(p)", "()", "()", "(p)", "(p,p)"][:detail])
    batched = jnp.vectorize(one, signature=f"{inputs}->{outputs}")
    return Maximum(*batched(task.starts, task.box, *(operands[position] for position in vectors)))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _maximum(solver: _Solver, detail: Detail, task: Task, operands: list[jax.Array]) -> Maximum:
    """One fit, whose derivative rule follows.

    `converged` is a float here: under `shard_map`, a boolean's tangent can't be given the right type.
    """
    found = solver(task, operands)
    return found._replace(converged=found.converged.astype(found.pars.dtype))


@functools.partial(_maximum.defjvp, symbolic_zeros=True)
def _maximum_jvp(
    solver: _Solver, detail: Detail, primals: tuple[Task, list[jax.Array]], tangents: tuple[Any, Any]
) -> tuple[Maximum, Maximum]:
    task, operands = primals
    task_moves, operand_moves = tangents
    found = _maximum(solver, detail, task, operands)
    operands = solver.operands_at(found, operands)
    moves = {i: move for i, move in enumerate(operand_moves) if not isinstance(move, SymbolicZero)}
    moving = {i: operands[i] for i in moves}

    def height(x: Any, changes: ByIndex) -> Any:
        return solver.formula(x, *replaced(operands, changes))

    x = found.pars
    lower, upper = task.box.T
    is_bounded = (x <= lower) | (x >= upper) | (task.kinked & (jnp.abs(x) <= OFF_KINK))
    dragged = jnp.zeros_like(x)
    if not isinstance(task_moves.box, SymbolicZero):
        lower_moves, upper_moves = task_moves.box.T
        dragged = jnp.where(x <= lower, lower_moves, jnp.where(x >= upper, upper_moves, 0))

    def along(function: Any, x_moves: Any) -> Any:
        return jax.jvp(function, (x, moving), (x_moves, moves))[1]

    validity = jnp.where(found.converged, 1, jnp.nan).astype(x.dtype)
    pull = along(jax.grad(height), dragged)
    curvature = -jax.hessian(height)(x, moving)
    x_moves: Any = validity * (dragged + _solve(curvature, pull, ~is_bounded, jnp.isinf(found.errors).any()))

    # The covariance moves with the third derivative, which kernels lack.
    covariance_moves = jnp.nan * found.covariance * x_moves
    if detail > Detail.HEIGHT and solver.kernel is None:
        with contextlib.suppress(MissingRuleError):
            covariance_moves = found.covariance @ along(jax.hessian(height), x_moves) @ found.covariance
    has_error = (found.errors > 0) & (found.errors < jnp.inf)
    error_moves = jnp.diagonal(covariance_moves) / jnp.where(has_error, 2 * found.errors, jnp.inf)
    return found, Maximum(
        pars=x_moves,
        logpdf=validity * along(height, dragged),
        converged=jnp.zeros_like(found.converged),  # type: ignore[arg-type]
        errors=error_moves,
        covariance=covariance_moves,
        give=None if found.give is None else jnp.zeros_like(found.give),
    )


def _solve(curvature: jax.Array, pull: jax.Array, may_move: Any, is_open: jax.Array) -> jax.Array:
    """Solves curvature × x = pull for the parameters that may move and have some curvature; 0 elsewhere."""
    diagonal = jnp.diagonal(curvature)
    is_free = may_move & (diagonal != 0)
    extra = jnp.where(is_free, jnp.where(is_open, _RIDGE, 0) * diagonal, 1)
    matrix = jnp.where(is_free[:, None] & is_free, curvature, 0) + jnp.diag(extra)
    return cho_solve((jnp.linalg.cholesky(matrix), True), jnp.where(is_free, pull, 0))
