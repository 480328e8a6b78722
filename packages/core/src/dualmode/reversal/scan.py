"""`reversible_scan`: a loop whose backward pass rebuilds each carry from the next."""

import operator
from collections.abc import Callable

import jax
import jax.numpy as jnp

from dualmode.arrays import PyTree, TreeDef
from dualmode.errors import InputError
from dualmode.reversal.drift import Guard, OnDrift
from dualmode.reversal.hoisting import Hoisted, as_arrays, hoist, without_numbers
from dualmode.reversal.scan_passes import ScanPasses

_ADVICE = (
    "Either `inverse` doesn't undo `step`; or rounding errors have grown, as they do with damping, chaos or "
    "many steps in float32. For those, pass checkpoint_every=k with k small enough, or a larger rtol."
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

    If `step` returns `(carry, y)`, as for `jax.lax.scan`, the result is `(last carry, stacked ys)`.

    `inverse(carry, x)` must give the carry that `step` had. The backward pass rebuilds each carry with it,
    and checks each element against the forward pass. Past `rtol` it raises an error; with
    `on_drift="reject"` it gives a NaN gradient, on which a sampler rejects the point. `checkpoint_every=k`
    stores every k-th carry, so that errors build up over k steps only.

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
    flat_step, step_consts, returned = _hoist_update("step", step, init, x)
    flat_inverse, inverse_consts, _ = _hoist_update("inverse", inverse, init, x)
    carry = jax.tree.leaves(init)
    tree: TreeDef
    shapes, tree = jax.tree.flatten(returned)
    if steps == 0:
        no_ys = [jnp.zeros((0, *y.shape), y.dtype) for y in shapes[len(carry) :]]
        return tree.unflatten([*carry, *no_ys])
    stretch = min(checkpoint_every or steps, steps)
    passes = ScanPasses(flat_step, flat_inverse, len(carry), steps, stretch, guard)
    primals = [*step_consts, *inverse_consts, *carry, *jax.tree.leaves(xs)]
    return tree.unflatten(passes.apply("reversible_scan", *primals))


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
) -> tuple[Hoisted, list[jax.Array], PyTree]:
    """Traces `step` or `inverse`, and checks that it keeps the carry's types. Otherwise as `hoist`."""

    def types(tree: PyTree) -> PyTree:
        return jax.tree.map(lambda leaf: f"{leaf.dtype}{list(leaf.shape)}", tree)

    hoisted, consts, shapes = hoist(update, init, x)
    has_output = isinstance(shapes, tuple) and len(shapes) == 2 and types(shapes[0]) == types(init)
    if not has_output and types(shapes) != types(init):
        raise TypeError(
            f"{name} must return a carry like init, {types(init)}, or (carry, output), "
            f"but returns {types(shapes)}"
        )
    general, numbers = without_numbers(hoisted)
    return general, [*consts, *numbers], shapes
