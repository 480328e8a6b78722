"""`reversible_scan`"""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

from dualmode.errors import InputError
from dualmode.primitives.placement import placed_like
from dualmode.reversal.drift import Guard, OnDrift, worst_of
from dualmode.reversal.traced import Arrays, ByIndex, Passes, Program, as_arrays, hoist, is_smooth, pull_back

_ADVICE = (
    "Either `inverse` doesn't undo `step`, or the step loses information, as damping does; "
    "for the second, pass checkpoint_every=k, with k small enough."
)


def reversible_scan(
    step: Callable[[Any, Any], Any],
    inverse: Callable[[Any, Any], Any],
    init: Any,
    xs: Any = None,
    length: int | None = None,
    *,
    checkpoint_every: int | None = None,
    rtol: float | None = None,
    on_drift: OnDrift = "raise",
) -> Any:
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
    lengths = {x.shape[0] if x.ndim else None for x in jax.tree.leaves(xs)}
    lengths |= set() if length is None else {operator.index(length)}
    if len(lengths) != 1 or (steps := lengths.pop()) is None or steps < 0:
        raise InputError("reversible_scan needs `length`, or `xs` whose leading axes all have one length")
    if checkpoint_every is not None and operator.index(checkpoint_every) < 1:
        raise InputError(f"checkpoint_every must be at least 1, not {checkpoint_every}")
    guard = Guard(rtol, on_drift, _ADVICE)
    one_x = jax.tree.map(lambda x: jnp.zeros_like(x[:1].sum(0), x.dtype), xs)

    def types(tree: Any) -> Any:
        return jax.tree.map(lambda x: f"{x.dtype}{list(x.shape)}", tree)

    programs, consts = [], []
    for name, function in (("step", step), ("inverse", inverse)):
        program, closed_over, shapes = hoist(function, init, one_x)
        if types(shapes) != types(init):
            raise TypeError(
                f"{name} must return a carry like init, {types(init)}, but returns {types(shapes)}"
            )
        programs.append(program)
        consts += closed_over
    if not steps:
        return init
    tree: Any
    carry, tree = jax.tree.flatten(init)
    passes = _Scan(programs[0], programs[1], len(carry), steps, min(checkpoint_every or steps, steps), guard)
    return tree.unflatten(passes("reversible_scan", *consts, *carry, *jax.tree.leaves(xs)))


@dataclass(frozen=True, eq=False)
class _Scan(Passes):
    """The primals are what `step` closes over, what `inverse` does, the carry, and xs."""

    step: Program
    inverse: Program
    n_carry: int
    length: int
    stretch: int
    guard: Guard

    @property
    def carry(self) -> slice:
        first = self.step.n_consts + self.inverse.n_consts
        return slice(first, first + self.n_carry)

    def at_step(self, primals: Arrays, carry: Arrays, i: jax.Array) -> list[jax.Array]:
        xs = (
            jax.lax.dynamic_index_in_dim(x, i, keepdims=False, allow_negative_indices=False)
            for x in primals[self.carry.stop :]
        )
        return [*primals[: self.carry.start], *carry, *xs]

    def advance(self, *args: jax.Array) -> Arrays:
        return self.step(args[: self.step.n_consts], *args[self.carry.start :])

    def over_stretch(
        self, start: jax.Array, body: Callable[[Any, Any], Any], state: Any, *, reverse: bool
    ) -> Any:
        count = (
            self.stretch
            if self.length % self.stretch == 0
            else jnp.minimum(self.stretch, self.length - start)
        )
        return jax.lax.fori_loop(
            0, count, lambda k, s: body(start + (count - 1 - k if reverse else k), s), state
        )

    def starts(self) -> jax.Array:
        return jnp.arange(0, self.length, self.stretch)

    def forward(self, *primals: jax.Array) -> tuple[Arrays, Arrays]:
        """The residuals are the carry at both ends of each stretch."""

        def stretch(carry: Any, start: jax.Array) -> tuple[Any, Any]:
            after = self.over_stretch(
                start, lambda i, c: self.advance(*self.at_step(primals, c, i)), carry, reverse=False
            )
            return after, carry

        last, firsts = jax.lax.scan(stretch, list(primals[self.carry]), self.starts())
        return last, [*last, *firsts]

    def backward(
        self, primals: Arrays, residuals: Arrays, cotangents: ByIndex, wanted: Sequence[int]
    ) -> ByIndex:
        first, stop = self.carry.start, self.carry.stop
        flowing = [i for i in range(first, stop) if is_smooth(primals[i])]
        collected = [i for i in wanted if i < self.step.n_consts or i >= stop]

        def undo(i: jax.Array, state: tuple[Arrays, ByIndex]) -> tuple[Arrays, ByIndex]:
            after, totals = state
            args = self.at_step(primals, after, i)
            rebuilt = self.inverse(args[self.step.n_consts : first], *args[first:])
            args[self.carry] = before = list(map(placed_like, rebuilt, after))
            pulled = pull_back(
                self.advance, args, [*flowing, *collected], {j - first: totals[j] for j in flowing}
            )
            for j in collected:
                pulled[j] = (
                    totals[j] + pulled[j]
                    if j < first
                    else jax.lax.dynamic_update_index_in_dim(totals[j], pulled[j], i, 0)
                )
            return before, pulled

        def stretch(
            state: tuple[Arrays, ByIndex, jax.Array], row: tuple[jax.Array, Arrays]
        ) -> tuple[Any, None]:
            (after, totals, worst), (start, true) = state, row
            rebuilt, totals = self.over_stretch(start, undo, (after, totals), reverse=True)
            worst = worst_of([worst, self.guard.measure(rebuilt, true, after)])
            return (true, totals, worst), None

        totals = {j: jnp.zeros_like(primals[j]) for j in (*flowing, *collected)} | {
            first + j: placed_like(c, primals[first + j]) for j, c in cotangents.items()
        }
        last = list(residuals[: self.n_carry])
        no_drift = self.guard.measure(last, last, last)  # 0, with the type that it has on a mesh
        state = last, totals, no_drift
        _, totals, worst = jax.lax.scan(
            stretch, state, (self.starts(), list(residuals[self.n_carry :])), reverse=True
        )[0]
        return self.guard.enforce(worst, {j: totals.get(j, jnp.zeros_like(primals[j])) for j in wanted})
