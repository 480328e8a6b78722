"""Newton's method in a box, with Levenberg-Marquardt damping, in one `while_loop`."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.linalg import cho_solve

_MOST_STEPS, _MOST_DAMPING = 400, 1e14


class Point(NamedTuple):
    x: jax.Array
    cost: jax.Array
    gradient: jax.Array
    hessian: jax.Array


class Minimum(NamedTuple):
    x: jax.Array
    cost: jax.Array
    covariance: jax.Array
    """The inverse Hessian of the parameters that can move, and 0 for the others."""
    flat: jax.Array
    """Parameters that the cost doesn't depend on."""
    converged: jax.Array


class _State(NamedTuple):
    point: Point
    damping: jax.Array
    indefinite: jax.Array  # the undamped Hessian has failed to factor at this point
    steps: jax.Array
    converged: jax.Array


def minimise(
    cost: Callable[[jax.Array], jax.Array], start: jax.Array, lower: jax.Array, upper: jax.Array
) -> Minimum:
    """A parameter whose bounds are equal is held. An infinite cost is a wall that steps back off from.

    It has converged only where the undamped Hessian is positive definite and a full Newton step would
    gain next to nothing.
    """
    double = start.dtype == jnp.float64
    enough, noise = (1e-11, 1e-7) if double else (1e-3, 1e-2)
    reach = jnp.clip(upper - lower, 1e-6, 1e6)

    def evaluate(x: jax.Array) -> Point:
        return Point(x, *jax.value_and_grad(cost)(x), jax.hessian(cost)(x))

    def stopped(p: Point) -> jax.Array:
        return (lower >= upper) | ((p.x <= lower) & (p.gradient > 0)) | ((p.x >= upper) & (p.gradient < 0))

    def flat(p: Point) -> jax.Array:
        return (lower < upper) & (p.gradient == 0) & ((p.hessian == 0) | stopped(p)[:, None]).all(0)

    def held(p: Point) -> jax.Array:
        return stopped(p) | flat(p)

    def factor(p: Point, pinned: jax.Array, damping: jax.Array | float) -> tuple[jax.Array, jax.Array]:
        """The Cholesky factor, NaN if there is none, in units that make the diagonal 1; and those units."""
        unit = jnp.where(pinned, 0, jax.lax.rsqrt(jnp.maximum(jnp.abs(jnp.diag(p.hessian)), reach**-2)))
        scaled = unit[:, None] * p.hessian * unit + jnp.diag(jnp.where(pinned, 1, damping))
        return jax.lax.linalg.cholesky(scaled, symmetrize_input=False), unit

    def propose(state: _State) -> tuple[jax.Array, ...]:
        """The next point, and the gain that the damped model expects if no bound is in the way."""
        p = state.point

        def solve(carry: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
            pinned, target, gain, _, passes = carry
            root, unit = factor(p, pinned, state.damping)
            forced = jnp.where(pinned, target - p.x, 0)
            step = -unit * cho_solve((root, True), unit * (p.gradient + p.hessian @ forced))
            gain = jnp.where(passes == 0, -p.gradient @ step / 2, gain)
            # At a saddle the gradient is no guide, but inverse iteration finds the way down.
            way = jax.lax.fori_loop(
                0,
                jnp.where(state.indefinite & (gain < noise), 8, 0),
                lambda _, v: (w := cho_solve((root, True), v)) / jnp.linalg.norm(w),
                jnp.where(
                    state.indefinite & (gain < noise) & ~pinned, jnp.cos(jnp.arange(p.x.size) + 1.0), 0
                ).astype(p.x.dtype),
            )
            target = jnp.where(pinned, target, p.x + step + unit * way / (1 + state.damping))
            crossed = (target < lower) | (target > upper)
            return pinned | crossed, jnp.clip(target, lower, upper), gain, crossed.any(), passes + 1

        # Parameters that the step takes past a bound stop there, and the others are solved for again.
        first: tuple[jax.Array, ...] = held(p), p.x, jnp.zeros_like(p.cost), jnp.array(True), jnp.array(0)
        return jax.lax.while_loop(lambda carry: carry[3] & (carry[4] < 4), solve, first)[1:3]

    def advance(state: _State) -> _State:
        p, damping = state.point, state.damping
        x, gain = propose(state)
        factored, step = jnp.isfinite(gain), x - p.x
        converged = (damping == 0) & (gain < enough)
        expected = -(p.gradient + p.hessian @ step / 2) @ step
        gained = p.cost - cost(jnp.where(factored, x, p.x))
        within_noise = (jnp.abs(expected) < noise) & (gained > -noise) & ~state.indefinite
        accept = factored & ~converged & (within_noise | ((expected > 0) & (gained > 1e-3 * expected)))
        eased = jnp.where(gained > expected / 2, damping / 8, damping)
        damping = jnp.where(
            accept, jnp.where(within_noise | (eased < 1e-7), 0, eased), jnp.maximum(6 * damping, 1e-4)
        )
        return _State(
            evaluate(jnp.where(accept, x, p.x)),  # not cond, which under vmap copies the model per fit
            damping,
            ~accept & (state.indefinite | ~factored),
            state.steps + 1,
            converged,
        )

    def unfinished(state: _State) -> jax.Array:
        hopeless = (
            (state.steps >= _MOST_STEPS) | (state.damping > _MOST_DAMPING) | ~jnp.isfinite(state.point.cost)
        )
        return ~state.converged & ~hopeless

    no = jnp.array(False)
    first = _State(
        evaluate(jnp.clip(start, lower, upper)), jnp.asarray(1e-3, start.dtype), no, jnp.array(0), no
    )
    last = jax.lax.while_loop(unfinished, advance, first)
    root, unit = factor(last.point, held(last.point), 0.0)
    covariance = unit[:, None] * cho_solve((root, True), jnp.diag(unit))
    return Minimum(last.point.x, last.point.cost, covariance, flat(last.point), last.converged)
