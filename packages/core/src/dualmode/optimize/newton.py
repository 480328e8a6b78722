"""Newton's method in a box, with Levenberg-Marquardt damping, written once for NumPy and for JAX.

Nothing here branches on a value, so the same lines run under `jit` and `vmap`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from dualmode.arrays import Floats, Indices, Mask, Namespace

T = TypeVar("T")

_MOST_STEPS = 400
_MOST_DAMPING = 1e14
_MOST_SOLVES = 4  # for one step, as more and more parameters meet their bounds
_INVERSE_ITERATIONS = 8
_SUSPECT = 1e5  # a variance so many times its value with the others held may come from rounding alone
_FAINT_RIDGE = 1e-13


class Arithmetic(Protocol):
    """What NumPy and JAX spell differently."""

    @property
    def xp(self) -> Namespace: ...

    def while_loop(self, condition: Callable[[T], Mask], body: Callable[[T], T], state: T) -> T: ...

    def cholesky(self, matrix: Floats) -> Floats:
        """The lower factor, or NaN if there is none."""

    def cho_solve(self, root: Floats, right: Floats) -> Floats: ...


class Tolerance(NamedTuple):
    """When a search may stop, in units of the cost."""

    enough: float
    """A full step that would gain less than this is not taken."""
    noise: float
    """Changes below this may be rounding, so a step that promises no more is taken on trust."""
    ridge: float = 0.0
    """So little damping counts as none. It lets the search end in a direction that the data leave open."""


FINE = Tolerance(1e-11, 1e-7, 1e-6)
ROUGH = Tolerance(1e-3, 1e-2)
"""All that float32 allows, and all that a metric needs."""


class Point(NamedTuple):
    """A place, with the cost and its derivatives there."""

    x: Floats
    cost: Floats
    gradient: Floats
    hessian: Floats


class Minimum(NamedTuple):
    """Where a search ended."""

    point: Point
    covariance: Floats
    """The inverse Hessian of the parameters that can move, and 0 for the others."""
    flat: Mask
    """Parameters that can move, alone or together, with no change of the cost."""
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


class _Polish(NamedTuple):
    point: Point
    steps: Indices


class _Descent(NamedTuple):
    direction: Floats
    iterations: Indices


@dataclass(frozen=True)
class Newton:
    """A minimisation. A parameter whose bounds are equal is held, and an infinite cost is a wall.

    It has converged only where no direction curves down and a full step would gain next to nothing.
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
        converged = last.converged & (self.lower <= self.upper).all()  # traced bounds can't be refused
        found = Minimum(last.point, self._inverse(last.point, 0.0), self._flat(last.point), converged)
        return self._with_open_directions(found) if self.tolerance.ridge else found

    def _inverse(self, point: Point, damping: float) -> Floats:
        root, unit = self._factor(point, self._held(point), damping)
        return unit[:, None] * self.arithmetic.cho_solve(root, self.arithmetic.xp.diag(unit))

    def _with_open_directions(self, found: Minimum) -> Minimum:
        """Marks the parameters that the cost leaves open in combination, and clears their covariances.

        An open parameter's variance is set by the damping, so it falls when that grows.

        Along a valley that bends, the curvature is as small as the slope across it. So a few more steps
        first bring that slope down to rounding.
        """
        xp = self.arithmetic.xp
        inflation = xp.diag(found.covariance) * xp.diag(found.point.hessian)
        is_suspect = found.converged & ~(inflation < _SUSPECT).all()

        def polish(now: _Polish) -> _Polish:
            step = -self._inverse(now.point, self.tolerance.ridge) @ now.point.gradient
            return _Polish(self._at(xp.clip(now.point.x + step, self.lower, self.upper)), now.steps + 1)

        first = _Polish(found.point, xp.array(0))
        point = self.arithmetic.while_loop(lambda now: is_suspect & (now.steps < 3), polish, first).point
        soft, stiffer = self._inverse(point, _FAINT_RIDGE), self._inverse(point, 4 * _FAINT_RIDGE)
        is_open = is_suspect & (xp.diag(soft) > 1.5 * xp.diag(stiffer))
        covariance = xp.where(is_open.any(), xp.where(is_open[:, None] | is_open, 0, soft), found.covariance)
        return found._replace(covariance=covariance, flat=found.flat | is_open)

    def _at(self, x: Floats) -> Point:
        """Evaluates a point, without the derivatives by held parameters, which needn't be finite."""
        xp = self.arithmetic.xp
        point = self.evaluate(x)
        moves = self.lower < self.upper
        hessian = xp.where(moves[:, None] & moves, point.hessian, 0)
        return point._replace(gradient=xp.where(moves, point.gradient, 0), hessian=hessian)

    def _goes_on(self, state: _State) -> Mask:
        has_hope = (state.steps < _MOST_STEPS) & (state.damping <= _MOST_DAMPING)
        return ~state.converged & has_hope & self.arithmetic.xp.isfinite(state.point.cost)

    def _advance(self, state: _State) -> _State:
        """Tries one step, and damps the next one less if it did as the quadratic model said."""
        xp, point = self.arithmetic.xp, state.point
        enough, noise, ridge = self.tolerance
        proposal = self._propose(state)
        factored = xp.isfinite(proposal.gain)
        step = proposal.target - point.x
        converged = (state.damping <= ridge) & (proposal.gain < enough)

        expected = -(point.gradient + point.hessian @ step / 2) @ step
        gained = point.cost - self.cost(xp.where(factored, proposal.target, point.x))
        within_noise = (xp.abs(expected) < noise) & (gained > -noise) & ~state.indefinite
        accept = factored & ~converged & (within_noise | ((expected > 0) & (gained > 1e-3 * expected)))

        eased = xp.where(gained > expected / 2, state.damping / 20, state.damping)
        eased = xp.where(within_noise | (eased < 1e-7), 0, eased)
        x = xp.where(accept, proposal.target, point.x)
        raised = xp.where(state.damping < ridge, ridge, xp.maximum(6 * state.damping, 1e-4))
        return _State(
            point=self._at(x),  # even if it is the same, since under vmap a `cond` would copy the model
            damping=xp.where(accept, eased, raised),
            indefinite=~accept & (state.indefinite | (~factored & (state.damping >= ridge))),
            steps=state.steps + 1,
            converged=converged,
        )

    def _propose(self, state: _State) -> _Proposal:
        """The next step. Parameters that it takes past a bound stop there, and the rest are solved again."""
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

        def goes_on(now: _Proposal) -> Mask:
            return now.met_a_bound & (now.solves < _MOST_SOLVES)

        first = _Proposal(
            target=point.x,
            gain=xp.zeros_like(point.cost),
            pinned=self._held(point),
            met_a_bound=xp.array(True),
            solves=xp.array(0),
        )
        return self.arithmetic.while_loop(goes_on, solve, first)

    def _way_down(self, root: Floats, moving: Mask) -> Floats:
        """The direction of least curvature, by inverse iteration: at a saddle the gradient is no guide."""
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
        """The parameters that are held, or on a bound that the gradient presses against."""
        at_lower = (point.x <= self.lower) & (point.gradient > 0)
        at_upper = (point.x >= self.upper) & (point.gradient < 0)
        return (self.lower >= self.upper) | at_lower | at_upper

    def _flat(self, point: Point) -> Mask:
        uncoupled = ((point.hessian == 0) | self._stopped(point)[:, None]).all(0)
        return (self.lower < self.upper) & (point.gradient == 0) & uncoupled

    def _held(self, point: Point) -> Mask:
        return self._stopped(point) | self._flat(point)
