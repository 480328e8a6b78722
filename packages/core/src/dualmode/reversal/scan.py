"""`reversible_scan`: a loop whose backward pass rebuilds each carry from the next."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp

from dualmode.arrays import PyTree, TreeDef
from dualmode.errors import InputError
from dualmode.primitives.partial import Arrays, ByIndex, pull_back
from dualmode.primitives.placement import placed_like
from dualmode.reversal.drift import Guard, OnDrift, worst_of
from dualmode.reversal.hoisting import Hoisted, as_arrays, hoist, is_smooth
from dualmode.reversal.passes import Passes

State = TypeVar("State")

_ADVICE = (
    "Either `inverse` doesn't undo `step`, or the step loses information, as damping does; "
    "for the second, pass checkpoint_every=k, with k small enough."
)


def reversible_scan(
    step: Callable[[PyTree, PyTree], PyTree],
    inverse: Callable[[PyTree, PyTree], PyTree],
    init: PyTree,
    xs: PyTree = None,
    length: int | None = None,
    *,
    checkpoint_every: int | None = None,
    rtol: float | None = None,
    on_drift: OnDrift = "raise",
) -> PyTree:
    """The last carry of `carry = step(carry, x)`, with derivatives whose memory doesn't grow with the steps.

    `inverse(step(carry, x), x)` must be `carry`. The backward pass rebuilds each carry with it, and at the
    start compares the result with `init`. Past `rtol` it raises an error; with `on_drift="reject"` it gives
    a NaN gradient, on which a sampler rejects the point. `checkpoint_every=k` stores every k-th carry,
    so that errors build up over k steps only.

    >>> def total(rate):
    ...     return reversible_scan(lambda c, x: c + rate * x, lambda c, x: c - rate * x, 0.0, jnp.arange(4.0))
    >>> float(jax.grad(total)(2.0))
    6.0
    """
    init, xs = as_arrays((init, xs))
    steps = _count_steps(xs, length)
    if checkpoint_every is not None and operator.index(checkpoint_every) < 1:
        raise InputError(f"checkpoint_every must be at least 1, not {checkpoint_every}")
    guard = Guard(rtol, on_drift, _ADVICE)
    x = jax.tree.map(_like_one_row, xs)
    flat_step, step_consts = _hoist_update("step", step, init, x)
    flat_inverse, inverse_consts = _hoist_update("inverse", inverse, init, x)
    if steps == 0:
        return init
    tree: TreeDef
    carry, tree = jax.tree.flatten(init)
    stretch = min(checkpoint_every or steps, steps)
    passes = _ScanPasses(flat_step, flat_inverse, len(carry), steps, stretch, guard)
    last = passes.apply("reversible_scan", *step_consts, *inverse_consts, *carry, *jax.tree.leaves(xs))
    return tree.unflatten(last)


def _count_steps(xs: PyTree, length: int | None) -> int:
    lengths = {x.shape[0] if x.ndim else None for x in jax.tree.leaves(xs)}
    if length is not None:
        lengths.add(operator.index(length))
    steps = lengths.pop() if len(lengths) == 1 else None
    if steps is None or steps < 0:
        raise InputError("reversible_scan needs `length`, or `xs` whose leading axes all have one length")
    return steps


def _like_one_row(xs: jax.Array) -> jax.Array:
    """Zeros with the whole type of `xs[0]`, even if there are no rows."""
    return jnp.zeros_like(xs[:1].sum(0), xs.dtype)


def _hoist_update(
    name: str, update: Callable[[PyTree, PyTree], PyTree], init: PyTree, x: PyTree
) -> tuple[Hoisted, list[jax.Array]]:
    """Traces `step` or `inverse`, and checks that it keeps the carry's types."""

    def types(tree: PyTree) -> PyTree:
        return jax.tree.map(lambda leaf: f"{leaf.dtype}{list(leaf.shape)}", tree)

    hoisted, consts, shapes = hoist(update, init, x)
    if types(shapes) != types(init):
        raise TypeError(f"{name} must return a carry like init, {types(init)}, but returns {types(shapes)}")
    return hoisted, consts


class _Unwinding(NamedTuple):
    """The state of the backward pass, between two steps."""

    carry: Arrays
    cotangents: ByIndex
    """By primal: the carry's at this step, and the totals so far for the consts and xs."""


class _Checkpoint(NamedTuple):
    """The beginning of a stretch, as the forward pass saw it."""

    start: jax.Array
    carry: Arrays


@dataclass(frozen=True, eq=False)
class _ScanPasses(Passes):
    """The passes of a `reversible_scan`, which goes in stretches from one stored carry to the next.

    The primals are what `step` closes over, then what `inverse` does, then the first carry, then xs.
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
        row = [jax.lax.dynamic_index_in_dim(x, i, keepdims=False, allow_negative_indices=False) for x in xs]
        return [*consts, *carry, *row]

    def _advance(self, *arguments: jax.Array) -> Arrays:
        return self.step(arguments[: self.step.n_consts], *arguments[self.carry_slots.start :])

    def _retreat(self, *arguments: jax.Array) -> Arrays:
        first = self.carry_slots.start
        return self.inverse(arguments[self.step.n_consts : first], *arguments[first:])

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

    def forward(self, *primals: jax.Array) -> tuple[Arrays, Arrays]:
        """The residuals are the last carry, and the carry at the beginning of each stretch."""

        def one_step(i: jax.Array, carry: Arrays) -> Arrays:
            return self._advance(*self._arguments_at(primals, carry, i))

        def one_stretch(carry: Arrays, start: jax.Array) -> tuple[Arrays, Arrays]:
            return self._over_stretch(start, one_step, carry, reverse=False), carry

        first: Arrays = list(primals[self.carry_slots])
        last, checkpoints = jax.lax.scan(one_stretch, first, self._starts())
        return last, [*last, *checkpoints]

    def backward(
        self, primals: Arrays, residuals: Arrays, cotangents: ByIndex, wanted: Sequence[int]
    ) -> ByIndex:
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
            pulled = pull_back(self._advance, arguments, moving, weights)
            for j in of_consts:
                pulled[j] = after.cotangents[j] + pulled[j]
            for j in of_xs:
                pulled[j] = jax.lax.dynamic_update_index_in_dim(after.cotangents[j], pulled[j], i, 0)
            return _Unwinding(carry, pulled)

        def undo_stretch(
            state: tuple[_Unwinding, jax.Array], checkpoint: _Checkpoint
        ) -> tuple[tuple[_Unwinding, jax.Array], None]:
            after, worst = state
            before = self._over_stretch(checkpoint.start, undo_step, after, reverse=True)
            drift = self.guard.measure(before.carry, checkpoint.carry, after.carry)
            return (before._replace(carry=checkpoint.carry), worst_of([worst, drift])), None

        last = list(residuals[: self.n_carry])
        checkpoints = _Checkpoint(self._starts(), list(residuals[self.n_carry :]))
        seeds = {j: jnp.zeros_like(primals[j]) for j in moving}
        for output, cotangent in cotangents.items():
            seeds[first_carry + output] = placed_like(cotangent, primals[first_carry + output])
        no_drift = self.guard.measure(last, last, last)  # 0, with the type that it has on a mesh
        (unwound, worst), _ = jax.lax.scan(
            undo_stretch, (_Unwinding(last, seeds), no_drift), checkpoints, reverse=True
        )
        pulled = {j: unwound.cotangents.get(j, jnp.zeros_like(primals[j])) for j in wanted}
        return self.guard.enforce(worst, pulled)
