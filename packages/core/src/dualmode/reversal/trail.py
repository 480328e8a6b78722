"""Drift within a stretch of a scan, for each element and in constant memory.

An error can grow and fade again before the stretch's beginning, where the truth is known. So the forward pass
adds up the carries with random signs, and the backward pass takes away the ones that it rebuilds. What is
left is about √steps times the root mean square of each element's error.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp

from dualmode.primitives.partial import Arrays

_MARGIN = 16
"""How many times the rounding of other elements an error must be, to count as an element's own."""


def empty_sums(carry: Arrays) -> Arrays:
    """Zeros to add the carries to, in float32 at least."""
    return [jnp.zeros_like(x, jnp.promote_types(x.dtype, jnp.float32)) for x in carry]


def added(sums: Arrays, carry: Arrays, step: jax.Array, times: int = 1) -> Arrays:
    """The sums, plus `times` the carry before this step, with that step's random sign.

    Each array here and below is one of the carry's floats.
    """
    count = step.astype(jnp.uint32)
    is_odd = (count * count * jnp.uint32(2654435761)) >> 31  # the top bit of a quadratic Weyl sequence
    sign = jnp.where(is_odd, -times, times)
    return [
        total + sign.astype(total.dtype) * _finite(x).astype(total.dtype)
        for total, x in zip(sums, carry, strict=True)
    ]


class Trail(NamedTuple):
    """What the backward pass has seen of each element in this stretch."""

    remainders: Arrays
    ends: Arrays
    """Its value at the end."""
    swings: Arrays
    """How far it has been from that, at most."""
    weights: Arrays
    """The largest size of its cotangent."""

    @classmethod
    def from_end(cls, sums: Arrays, carry: Arrays, cotangents: Arrays) -> "Trail":
        """The trail at the end of a stretch, where the backward pass enters it."""
        zeros = [jnp.abs(jnp.zeros_like(x)) for x in carry]
        return cls(sums, list(map(_finite, carry)), zeros, _larger(zeros, jax.lax.stop_gradient(cotangents)))

    def past(self, step: jax.Array, carry: Arrays, cotangents: Arrays) -> "Trail":
        """The trail once this step is undone, given the carry that was rebuilt and its cotangents."""
        return self._replace(
            remainders=added(self.remainders, carry, step, -1),
            swings=_larger(self.swings, [x - end for x, end in zip(carry, self.ends, strict=True)]),
            weights=_larger(self.weights, jax.lax.stop_gradient(cotangents)),
        )

    def drift(self, rebuilt: Arrays, true: Arrays, steps: int, rtol: float | None) -> jax.Array:
        """The worst error, in tolerances. As with `Guard.measure`, its tangent is that of the tangents."""

        def measure(errors: Arrays, trail: Trail) -> jax.Array:
            return _worst(errors, trail, steps, rtol)

        def jvp(primals: tuple[Arrays, Trail], dots: tuple[Arrays, Trail]) -> tuple[jax.Array, jax.Array]:
            errors, trail = primals
            error_dots, trail_dots = dots
            return measure(errors, trail), measure(error_dots, trail_dots._replace(weights=trail.weights))

        both = jax.custom_jvp(measure)
        both.defjvp(jvp)
        errors = [_finite(ours) - _finite(theirs) for ours, theirs in zip(rebuilt, true, strict=True)]
        return both(errors, self)


def _worst(errors: Arrays, trail: Trail, steps: int, rtol: float | None) -> jax.Array:
    """The worst error of any element, in tolerances.

    Each element is measured by its own swing, since its size may be a mere offset, as a Julian date's is.
    But one that hardly moves, as a standing wave's node, holds only rounding: its own, and its neighbours'.
    So an error is excused if it is as small as those of the sound elements, both as it stands and times its
    cotangent. The second comparison has no units, so it holds for a state of metres and microns too.
    """
    gaps, own, sound = [], [], []
    for error, remainder, end, swing in zip(errors, trail.remainders, trail.ends, trail.swings, strict=True):
        eps = float(jnp.finfo(swing.dtype).eps)
        swing = swing.astype(float)
        gap = jnp.maximum(jnp.abs(error), jnp.abs(remainder) / steps**0.5).astype(float)
        rounding = eps * steps**0.5 * (jnp.abs(end).astype(float) + swing)
        in_tolerances = _ratio(gap, (rtol or eps**0.5) * swing)
        gaps.append(gap)
        own.append(in_tolerances)
        sound.append(jnp.maximum(jnp.where(in_tolerances <= 1, gap, 0), rounding))
    weights = [weight.astype(float) for weight in trail.weights]
    noise = _MARGIN * _largest(sound)
    weighted_noise = _MARGIN * _largest([x * weight for x, weight in zip(sound, weights, strict=True)])
    unexcused = []
    for in_tolerances, gap, weight in zip(own, gaps, weights, strict=True):
        above_noise = jnp.maximum(_ratio(gap, noise), _ratio(gap * weight, weighted_noise))
        unexcused.append(jnp.minimum(in_tolerances, above_noise))
    return _largest(unexcused)


def _ratio(gap: jax.Array, allowed: jax.Array) -> jax.Array:
    ratio = jnp.where(gap == 0, 0, gap / allowed)
    return jnp.where(jnp.isnan(ratio), jnp.inf, ratio)


def _largest(arrays: Arrays) -> jax.Array:
    return functools.reduce(jnp.maximum, [x.max(initial=0) for x in arrays], jnp.zeros(()))


def _finite(x: jax.Array) -> jax.Array:
    """x with 0 for what isn't finite. A carry may rightly hold -inf, as a log probability does."""
    return jnp.where(jnp.isfinite(x), x, 0)


@jax.custom_jvp
def _larger(peaks: Arrays, arrays: Arrays) -> Arrays:
    """The peaks, raised to the arrays' magnitudes. Its tangent is the same of the tangents."""
    return [jnp.maximum(peak, jnp.abs(_finite(x))) for peak, x in zip(peaks, arrays, strict=True)]


_larger.defjvp(lambda primals, dots: (_larger(*primals), _larger(*dots)))
