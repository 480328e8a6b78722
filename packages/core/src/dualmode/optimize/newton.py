"""Newton's method in a box, with Levenberg-Marquardt damping, written once for NumPy and for JAX.

Nothing here branches on a value, so the same lines run under `jit` and `vmap`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from dualmode.arrays import Floats, Indices, Mask, Namespace

T = TypeVar("T")

_MOST_STEPS, _MOST_DAMPING = 400, 1e14
_MOST_SOLVES = 4  # for one step, as more and more parameters meet their bounds
_INVERSE_ITERATIONS = 8


class Arithmetic(Protocol):
    """What NumPy and JAX spell differently."""

    @property
    def xp(self) -> Namespace: ...

    def while_loop(self, condition: Callable[[T], Mask], body: Callable[[T], T], state: T) -> T: ...

    def cholesky(self, matrix: Floats) -> Floats:
        """The lower factor, or NaN if there is none."""

    def cho_solve(self, root: Floats, right: Floats) -> Floats: ...


class Tolerance(NamedTuple):
    """In units of the cost."""

    enough: float
    """A full step that would gain less than this is not taken."""
    noise: float
    """Changes below this may be rounding, so a step that promises no more is taken on trust."""


FINE = Tolerance(1e-11, 1e-7)
ROUGH = Tolerance(1e-3, 1e-2)
"""All that float32 allows, and all that a metric needs."""


class Point(NamedTuple):
    x: Floats
    cost: Floats
    gradient: Floats
    hessian: Floats


class Minimum(NamedTuple):
    point: Point
    covariance: Floats
    """The inverse Hessian of the parameters that can move, and 0 for the others."""
    flat: Mask
    """Parameters that the cost doesn't depend on."""
    converged: Mask


class _State(NamedTuple):
    point: Point
    damping: Floats
    indefinite: Mask
    """The undamped Hessian has failed to factor at this point."""
    steps: Indices
    converged: Mask


class _Proposal(NamedTuple):
    target: Floats
    gain: Floats
    """What the damped model expects if no bound is in the way; NaN if its Hessian isn't positive."""
    pinned: Mask
    met_a_bound: Mask
    solves: Indices


class _Descent(NamedTuple):
    direction: Floats
    iterations: Indices


@dataclass(frozen=True)
class Newton:
    """A minimisation. A parameter whose bounds are equal is held, and an infinite cost is a wall.

    It has converged only where the undamped Hessian is positive definite and a full step would gain next
    to nothing.
    """

    cost: Callable[[Floats], Floats]
    evaluate: Callable[[Floats], Point]
    lower: Floats
    upper: Floats
    tolerance: Tolerance
    arithmetic: Arithmetic

    def minimise(self, start: Floats) -> Minimum:
        xp = self.arithmetic.xp
        first = _State(
            point=self._at(xp.clip(start, self.lower, self.upper)),
            damping=xp.asarray(1e-2, start.dtype),
            indefinite=xp.array(False),
            steps=xp.array(0),
            converged=xp.array(False),
        )
        last = self.arithmetic.while_loop(self._goes_on, self._advance, first)
        root, unit = self._factor(last.point, self._held(last.point), 0.0)
        covariance = unit[:, None] * self.arithmetic.cho_solve(root, xp.diag(unit))
        converged = last.converged & (self.lower <= self.upper).all()  # traced bounds can't be refused
        return Minimum(last.point, covariance, self._flat(last.point), converged)

    def _at(self, x: Floats) -> Point:
        """Without the derivatives by held parameters, which needn't be finite."""
        xp, point, moves = self.arithmetic.xp, self.evaluate(x), self.lower < self.upper
        hessian = xp.where(moves[:, None] & moves, point.hessian, 0)
        return point._replace(gradient=xp.where(moves, point.gradient, 0), hessian=hessian)

    def _goes_on(self, state: _State) -> Mask:
        has_hope = (state.steps < _MOST_STEPS) & (state.damping <= _MOST_DAMPING)
        return ~state.converged & has_hope & self.arithmetic.xp.isfinite(state.point.cost)

    def _advance(self, state: _State) -> _State:
        """Tries one step, and damps the next one less if it did as the quadratic model said."""
        xp, point, (enough, noise) = self.arithmetic.xp, state.point, self.tolerance
        proposal = self._propose(state)
        factored, step = xp.isfinite(proposal.gain), proposal.target - point.x
        converged = (state.damping == 0) & (proposal.gain < enough)
        expected = -(point.gradient + point.hessian @ step / 2) @ step
        gained = point.cost - self.cost(xp.where(factored, proposal.target, point.x))
        within_noise = (xp.abs(expected) < noise) & (gained > -noise) & ~state.indefinite
        accept = factored & ~converged & (within_noise | ((expected > 0) & (gained > 1e-3 * expected)))
        eased = xp.where(gained > expected / 2, state.damping / 20, state.damping)
        eased = xp.where(within_noise | (eased < 1e-7), 0, eased)
        x = xp.where(accept, proposal.target, point.x)
        return _State(
            point=self._at(x),  # even if it is the same, since under vmap a `cond` would copy the model
            damping=xp.where(accept, eased, xp.maximum(6 * state.damping, 1e-4)),
            indefinite=~accept & (state.indefinite | ~factored),
            steps=state.steps + 1,
            converged=converged,
        )

    def _propose(self, state: _State) -> _Proposal:
        """Parameters that the step takes past a bound stop there, and the others are solved for again."""
        xp, point = self.arithmetic.xp, state.point

        def solve(last: _Proposal) -> _Proposal:
            root, unit = self._factor(point, last.pinned, state.damping)
            forced = xp.where(last.pinned, last.target - point.x, 0)
            step = -unit * self.arithmetic.cho_solve(root, unit * (point.gradient + point.hessian @ forced))
            gain = xp.where(last.solves == 0, -point.gradient @ step / 2, last.gain)
            at_saddle = state.indefinite & (gain < self.tolerance.noise)
            escape = unit * self._way_down(root, at_saddle & ~last.pinned) / (1 + state.damping)
            target = xp.where(last.pinned, last.target, point.x + step + escape)
            crossed = (target < self.lower) | (target > self.upper)
            target = xp.clip(target, self.lower, self.upper)
            return _Proposal(target, gain, last.pinned | crossed, crossed.any(), last.solves + 1)

        first = _Proposal(point.x, xp.zeros_like(point.cost), self._held(point), xp.array(True), xp.array(0))
        return self.arithmetic.while_loop(
            lambda now: now.met_a_bound & (now.solves < _MOST_SOLVES), solve, first
        )

    def _way_down(self, root: Floats, moving: Mask) -> Floats:
        """At a saddle the gradient is no guide, but inverse iteration finds the least curvature."""
        xp = self.arithmetic.xp

        def iterate(now: _Descent) -> _Descent:
            direction = self.arithmetic.cho_solve(root, now.direction)
            return _Descent(direction / xp.linalg.norm(direction), now.iterations + 1)

        def goes_on(now: _Descent) -> Mask:
            return moving.any() & (now.iterations < _INVERSE_ITERATIONS)

        guess = xp.where(moving, np.cos(np.arange(len(root)) + 1.0), 0).astype(root.dtype)
        return self.arithmetic.while_loop(goes_on, iterate, _Descent(guess, xp.array(0))).direction

    def _factor(self, point: Point, pinned: Mask, damping: Floats | float) -> tuple[Floats, Floats]:
        """The Cholesky factor, NaN if there is none, in units that make the diagonal 1; and those units."""
        xp = self.arithmetic.xp
        reach = xp.clip(self.upper - self.lower, 1e-6, 1e6)
        unit = xp.where(pinned, 0, xp.maximum(xp.abs(xp.diag(point.hessian)), reach**-2) ** -0.5)
        scaled = unit[:, None] * point.hessian * unit + xp.diag(xp.where(pinned, 1, damping))
        return self.arithmetic.cholesky(scaled), unit

    def _stopped(self, point: Point) -> Mask:
        """By a bound that the gradient presses against."""
        at_lower = (point.x <= self.lower) & (point.gradient > 0)
        at_upper = (point.x >= self.upper) & (point.gradient < 0)
        return (self.lower >= self.upper) | at_lower | at_upper

    def _flat(self, point: Point) -> Mask:
        uncoupled = ((point.hessian == 0) | self._stopped(point)[:, None]).all(0)
        return (self.lower < self.upper) & (point.gradient == 0) & uncoupled

    def _held(self, point: Point) -> Mask:
        return self._stopped(point) | self._flat(point)
