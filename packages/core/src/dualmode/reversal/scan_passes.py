"""The forward and backward passes of `reversible_scan`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar, cast

import jax
import jax.numpy as jnp
from jax.core import ShapedArray

from dualmode.primitives.partial import Arrays, ByIndex, pull_back
from dualmode.primitives.placement import placed_like
from dualmode.reversal.drift import Guard, worst_of
from dualmode.reversal.hoisting import Hoisted, is_smooth
from dualmode.reversal.passes import Passes
from dualmode.reversal.trail import Trail, added, empty_sums

State = TypeVar("State")


class _Winding(NamedTuple):
    """The state of the forward pass, between two steps."""

    carry: Arrays
    ys: Arrays
    sums: Arrays
    """Of the carries in this stretch, for its `Trail`."""


class _Unwinding(NamedTuple):
    """The state of the backward pass, between two steps."""

    carry: Arrays
    cotangents: ByIndex
    """By primal: the carry's at this step, and the totals so far for the consts and xs."""
    trail: Trail


class _Boundary(NamedTuple):
    """The state of the backward pass, between two stretches."""

    carry: Arrays
    """The true one, as the forward pass stored it."""
    cotangents: ByIndex
    drift: jax.Array
    """The worst so far, in tolerances."""


class _Checkpoint(NamedTuple):
    """A stretch as the forward pass saw it: its first step, the carry before that, and the sums after it."""

    start: jax.Array
    carry: Arrays
    sums: Arrays


@dataclass(frozen=True)
class ScanPasses(Passes):
    """The passes of a `reversible_scan`, which goes in stretches from one stored carry to the next.

    The primals are what `step` closes over, then what `inverse` does, then the first carry, then xs. The
    outputs are the last carry, then ys.
    """

    step: Hoisted
    inverse: Hoisted
    n_carry: int
    length: int
    stretch_length: int
    guard: Guard

    @property
    def carry_slots(self) -> slice:
        """Where the carry is among the primals."""
        first = self.step.n_consts + self.inverse.n_consts
        return slice(first, first + self.n_carry)

    def _arguments_at(self, primals: Arrays, carry: Arrays, i: jax.Array) -> list[jax.Array]:
        """The primals as step i sees them: with its own carry, and its own row of xs."""
        consts, xs = primals[: self.carry_slots.start], primals[self.carry_slots.stop :]
        return [*consts, *carry, *(_row(x, i) for x in xs)]

    def _advance(self, *arguments: jax.Array) -> Arrays:
        return self.step(arguments[: self.step.n_consts], *arguments[self.carry_slots.start :])

    def _retreat(self, *arguments: jax.Array) -> Arrays:
        first = self.carry_slots.start
        return self.inverse(arguments[self.step.n_consts : first], *arguments[first:])[: self.n_carry]

    def _starts(self) -> jax.Array:
        return jnp.arange(0, self.length, self.stretch_length)

    def _over_stretch(
        self, start: jax.Array, body: Callable[[jax.Array, State], State], state: State, *, reverse: bool
    ) -> State:
        """Runs `state = body(i, state)` for each step i of the stretch that begins at `start`."""
        count: int | jax.Array = self.stretch_length
        if self.length % self.stretch_length:  # the last stretch is shorter
            count = jnp.minimum(count, self.length - start)

        def kth(k: jax.Array, state: State) -> State:
            offset = count - 1 - k if reverse else k
            return body(start + offset, state)

        return jax.lax.fori_loop(0, count, kth, state)

    def _empty_ys(self) -> Arrays:
        types = [cast(ShapedArray, y.aval) for y in self.step.jaxpr.outvars[self.n_carry :]]
        return [jax.lax.broadcast(placed_like(jnp.zeros(y.shape, y.dtype), y), [self.length]) for y in types]

    def forward(self, *primals: jax.Array) -> tuple[Arrays, Arrays]:
        """The residuals are the last carry, and then each stretch's carry and sums."""

        def one_step(i: jax.Array, before: _Winding) -> _Winding:
            results = self._advance(*self._arguments_at(primals, before.carry, i))
            carry, outputs = results[: self.n_carry], results[self.n_carry :]
            ys = [_with_row(rows, y, i) for rows, y in zip(before.ys, outputs, strict=True)]
            return _Winding(carry, ys, added(before.sums, _floats(before.carry), i))

        def one_stretch(before: _Winding, start: jax.Array) -> tuple[_Winding, Arrays]:
            after = self._over_stretch(start, one_step, before, reverse=False)
            return after._replace(sums=before.sums), [*before.carry, *after.sums]

        first = list(primals[self.carry_slots])
        unwound = _Winding(first, self._empty_ys(), empty_sums(_floats(first)))
        last, stored = jax.lax.scan(one_stretch, unwound, self._starts())
        return [*last.carry, *last.ys], [*last.carry, *stored]

    def backward(
        self, primals: Arrays, residuals: Arrays, cotangents: ByIndex, wanted: Sequence[int]
    ) -> ByIndex:
        n_carry = self.n_carry
        first_carry, first_x = self.carry_slots.start, self.carry_slots.stop
        of_carry = [j for j in range(first_carry, first_x) if is_smooth(primals[j])]
        of_consts = [j for j in wanted if j < self.step.n_consts]
        of_xs = [j for j in wanted if j >= first_x]
        moving = [*of_carry, *of_consts, *of_xs]

        def undo_step(i: jax.Array, after: _Unwinding) -> _Unwinding:
            arguments = self._arguments_at(primals, after.carry, i)
            carry = list(map(placed_like, self._retreat(*arguments), after.carry))
            arguments[self.carry_slots] = carry
            weights = {j - first_carry: after.cotangents[j] for j in of_carry}
            weights |= {output: _row(of_ys, i) for output, of_ys in cotangents.items() if output >= n_carry}
            pulled = pull_back(self._advance, arguments, moving, weights)
            for j in of_consts:
                pulled[j] = after.cotangents[j] + pulled[j]
            for j in of_xs:
                pulled[j] = _with_row(after.cotangents[j], pulled[j], i)
            trail = after.trail.past(i, _floats(carry), [pulled[j] for j in of_carry])
            return _Unwinding(carry, pulled, trail)

        def undo_stretch(state: _Boundary, checkpoint: _Checkpoint) -> tuple[_Boundary, None]:
            later, totals, worst = state
            trail = Trail.from_end(checkpoint.sums, _floats(later), [totals[j] for j in of_carry])
            before = self._over_stretch(
                checkpoint.start, undo_step, _Unwinding(later, totals, trail), reverse=True
            )
            of_arrays = self.guard.measure(before.carry, checkpoint.carry, later)
            of_elements = before.trail.drift(
                _floats(before.carry), _floats(checkpoint.carry), self.stretch_length, self.guard.rtol
            )
            drift = worst_of([worst, of_arrays, of_elements])
            return _Boundary(checkpoint.carry, before.cotangents, drift), None

        last, stored = list(residuals[:n_carry]), list(residuals[n_carry:])
        checkpoints = _Checkpoint(self._starts(), stored[:n_carry], stored[n_carry:])
        seeds = {j: jnp.zeros_like(primals[j]) for j in moving}
        for output in cotangents.keys() & range(n_carry):
            seeds[first_carry + output] = placed_like(cotangents[output], primals[first_carry + output])
        no_drift = self.guard.measure(last, last, last)  # 0, with the type that it has on a mesh
        at_start, _ = jax.lax.scan(undo_stretch, _Boundary(last, seeds, no_drift), checkpoints, reverse=True)
        gradients = {j: at_start.cotangents.get(j, jnp.zeros_like(primals[j])) for j in wanted}
        return self.guard.enforce(at_start.drift, gradients)


def _floats(carry: Arrays) -> Arrays:
    return list(filter(is_smooth, carry))


def _row(rows: jax.Array, i: jax.Array) -> jax.Array:
    return jax.lax.dynamic_index_in_dim(rows, i, keepdims=False, allow_negative_indices=False)


def _with_row(rows: jax.Array, row: jax.Array, i: jax.Array) -> jax.Array:
    return jax.lax.dynamic_update_index_in_dim(rows, row, i, 0, allow_negative_indices=False)
