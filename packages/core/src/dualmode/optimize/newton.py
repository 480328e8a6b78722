"""Newton's method in a box, with Levenberg-Marquardt damping, written once for NumPy and for JAX."""

from collections.abc import Callable
from typing import Any, NamedTuple

_MOST_STEPS, _MOST_DAMPING = 400, 1e14


class Arithmetic(NamedTuple):
    """What NumPy and JAX spell differently."""

    xp: Any
    while_loop: Callable[..., Any]
    cholesky: Callable[[Any], Any]
    """The lower factor, or NaN if there is none."""
    cho_solve: Callable[[Any, Any], Any]


class Point(NamedTuple):
    x: Any
    cost: Any
    gradient: Any
    hessian: Any


class Minimum(NamedTuple):
    x: Any
    cost: Any
    covariance: Any
    """The inverse Hessian of the parameters that can move, and 0 for the others."""
    flat: Any
    """Parameters that the cost doesn't depend on."""
    converged: Any


class _State(NamedTuple):
    point: Point
    damping: Any
    indefinite: Any  # the undamped Hessian has failed to factor at this point
    steps: Any
    converged: Any


def minimise(
    cost: Callable[[Any], Any],
    derivatives: Callable[[Any], tuple[Any, Any, Any]],
    start: Any,
    lower: Any,
    upper: Any,
    arithmetic: Arithmetic,
) -> Minimum:
    """`derivatives` gives the cost, its gradient and its Hessian.

    A parameter whose bounds are equal is held. An infinite cost is a wall that steps back off from.

    It has converged only where the undamped Hessian is positive definite and a full Newton step would
    gain next to nothing.
    """
    xp, while_loop, cholesky, cho_solve = arithmetic
    double = start.dtype == xp.float64
    enough, noise = (1e-11, 1e-7) if double else (1e-3, 1e-2)
    reach = xp.clip(upper - lower, 1e-6, 1e6)

    def evaluate(x: Any) -> Point:
        return Point(x, *derivatives(x))

    def stopped(p: Point) -> Any:
        return (lower >= upper) | ((p.x <= lower) & (p.gradient > 0)) | ((p.x >= upper) & (p.gradient < 0))

    def flat(p: Point) -> Any:
        return (lower < upper) & (p.gradient == 0) & ((p.hessian == 0) | stopped(p)[:, None]).all(0)

    def held(p: Point) -> Any:
        return stopped(p) | flat(p)

    def factor(p: Point, pinned: Any, damping: Any | float) -> tuple[Any, Any]:
        """The Cholesky factor, NaN if there is none, in units that make the diagonal 1; and those units."""
        unit = xp.where(pinned, 0, xp.maximum(xp.abs(xp.diag(p.hessian)), reach**-2) ** -0.5)
        scaled = unit[:, None] * p.hessian * unit + xp.diag(xp.where(pinned, 1, damping))
        return cholesky(scaled), unit

    def propose(state: _State) -> tuple[Any, ...]:
        """The next point, and the gain that the damped model expects if no bound is in the way."""
        p = state.point

        def solve(carry: tuple[Any, ...]) -> tuple[Any, ...]:
            pinned, target, gain, _, passes = carry
            root, unit = factor(p, pinned, state.damping)
            forced = xp.where(pinned, target - p.x, 0)
            step = -unit * cho_solve(root, unit * (p.gradient + p.hessian @ forced))
            gain = xp.where(passes == 0, -p.gradient @ step / 2, gain)
            # At a saddle the gradient is no guide, but inverse iteration finds the way down.
            at_saddle = state.indefinite & (gain < noise)
            guess = xp.where(at_saddle & ~pinned, xp.cos(xp.arange(p.x.size) + 1.0), 0).astype(p.x.dtype)
            _, way = while_loop(
                lambda now: at_saddle & (now[0] < 8),
                lambda now: (now[0] + 1, (w := cho_solve(root, now[1])) / xp.linalg.norm(w)),
                (0, guess),
            )
            target = xp.where(pinned, target, p.x + step + unit * way / (1 + state.damping))
            crossed = (target < lower) | (target > upper)
            return pinned | crossed, xp.clip(target, lower, upper), gain, crossed.any(), passes + 1

        # Parameters that the step takes past a bound stop there, and the others are solved for again.
        first: tuple[Any, ...] = held(p), p.x, xp.zeros_like(p.cost), xp.array(True), xp.array(0)
        return while_loop(lambda carry: carry[3] & (carry[4] < 4), solve, first)[1:3]

    def advance(state: _State) -> _State:
        p, damping = state.point, state.damping
        x, gain = propose(state)
        factored, step = xp.isfinite(gain), x - p.x
        converged = (damping == 0) & (gain < enough)
        expected = -(p.gradient + p.hessian @ step / 2) @ step
        gained = p.cost - cost(xp.where(factored, x, p.x))
        within_noise = (xp.abs(expected) < noise) & (gained > -noise) & ~state.indefinite
        accept = factored & ~converged & (within_noise | ((expected > 0) & (gained > 1e-3 * expected)))
        eased = xp.where(gained > expected / 2, damping / 20, damping)
        damping = xp.where(
            accept, xp.where(within_noise | (eased < 1e-7), 0, eased), xp.maximum(6 * damping, 1e-4)
        )
        return _State(
            evaluate(xp.where(accept, x, p.x)),  # not cond, which under vmap copies the model per fit
            damping,
            ~accept & (state.indefinite | ~factored),
            state.steps + 1,
            converged,
        )

    def unfinished(state: _State) -> Any:
        hopeless = (
            (state.steps >= _MOST_STEPS) | (state.damping > _MOST_DAMPING) | ~xp.isfinite(state.point.cost)
        )
        return ~state.converged & ~hopeless

    no = xp.array(False)
    first = _State(evaluate(xp.clip(start, lower, upper)), xp.asarray(1e-2, start.dtype), no, xp.array(0), no)
    last = while_loop(unfinished, advance, first)
    root, unit = factor(last.point, held(last.point), 0.0)
    covariance = unit[:, None] * cho_solve(root, xp.diag(unit))
    return Minimum(last.point.x, last.point.cost, covariance, flat(last.point), last.converged)
