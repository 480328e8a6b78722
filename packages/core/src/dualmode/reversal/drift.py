"""Catches a reconstruction that has strayed, which would otherwise give a wrong gradient in silence."""

import functools
from dataclasses import dataclass
from typing import Literal, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from dualmode.errors import InputError
from dualmode.primitives.partial import Arrays, ByIndex
from dualmode.primitives.placement import placed_like, varying_axes
from dualmode.reversal.hoisting import is_smooth

OnDrift: TypeAlias = Literal["raise", "reject"]


@dataclass(frozen=True)
class Guard:
    """Measures how far rebuilt values are from true ones, and refuses the gradient if that is too far."""

    rtol: float | None
    """None is the square root of each array's machine epsilon."""
    on_drift: OnDrift
    advice: str
    """What the error tells the user to do."""

    def __post_init__(self) -> None:
        if self.on_drift not in ("raise", "reject"):
            raise InputError(f"on_drift must be 'raise' or 'reject', not {self.on_drift!r}")
        if self.rtol is not None and not self.rtol > 0:
            raise InputError(f"rtol must be positive, not {self.rtol!r}")

    def measure(self, rebuilt: Arrays, true: Arrays, later: Arrays) -> jax.Array:
        """The worst error, in tolerances. Its tangent is the same measure of the arrays' tangents.

        Second order is forward mode through the backward pass, so it rebuilds tangents too, and those can
        stray where the values don't, as in a damped system at rest.
        """

        def jvp(primals: tuple[Arrays, ...], dots: tuple[Arrays, ...]) -> tuple[jax.Array, jax.Array]:
            smooth_dots = [list(filter(is_smooth, group)) for group in dots]
            return self._measure(*primals), self._measure(*smooth_dots)

        measure = jax.custom_jvp(self._measure)
        measure.defjvp(jvp)
        return measure(list(rebuilt), list(true), list(later))

    def _measure(self, rebuilt: Arrays, true: Arrays, later: Arrays) -> jax.Array:
        """The worst error, in tolerances, with each array measured by its own size.

        One that starts near 0, as a momentum may, is measured by its `later` size instead, but not beyond the
        size of the whole true state.
        """
        whole = functools.reduce(jnp.maximum, [_size(x) for x in true if is_smooth(x)], jnp.zeros(()))
        ceiling = jnp.where(whole > 0, whole, jnp.inf)
        worst = jnp.zeros(())
        for ours, theirs, after in zip(rebuilt, true, later, strict=True):
            if is_smooth(theirs):
                scale = jnp.maximum(_size(theirs), jnp.minimum(_size(after), ceiling))
                rtol = self.rtol or jnp.finfo(theirs.dtype).eps ** 0.5
                gap = _size(jnp.where(ours == theirs, 0, ours - theirs))  # equal infinities are no gap
                error = jnp.where(gap == 0, 0, gap / scale / rtol)
            else:
                error = jnp.where((ours == theirs).all(), 0, jnp.inf)
            worst = jnp.maximum(worst, jnp.where(jnp.isnan(error), jnp.inf, error))
        return worst

    def enforce(self, worst: jax.Array, cotangents: ByIndex) -> ByIndex:
        """Past the tolerance, raises or makes the cotangents NaN, which a sampler takes as a divergence."""

        def jvp(
            primals: tuple[jax.Array, ByIndex], dots: tuple[jax.Array, ByIndex]
        ) -> tuple[ByIndex, ByIndex]:
            worst, cotangents = primals
            worst_dot, cotangent_dots = dots
            enforced = self._enforce(worst, cotangents)
            return enforced, self._enforce(jnp.maximum(worst, worst_dot), cotangent_dots)

        enforce = jax.custom_jvp(self._enforce)
        enforce.defjvp(jvp)
        return enforce(worst, dict(cotangents))

    def _enforce(self, worst: jax.Array, cotangents: ByIndex) -> ByIndex:
        strayed = worst > 1
        if self.on_drift == "raise":
            strayed &= self._report(worst) > 1  # XLA would drop a report that nothing depends on
        return {
            i: x * jnp.where(_on_any_device(strayed, x), jnp.nan, 1).astype(x.dtype)
            for i, x in cotangents.items()
        }

    def _report(self, worst: jax.Array) -> jax.Array:
        """Raises on the host if need be. A batch reports its worst, so it needs no callback per point."""

        def complain(worst: jax.Array) -> jax.Array:
            like = jax.ShapeDtypeStruct(worst.shape, worst.dtype)
            return placed_like(jax.pure_callback(self._complain, like, worst), worst)

        @jax.custom_batching.custom_vmap
        def report(worst: jax.Array) -> jax.Array:
            return jax.lax.cond(worst > 1, complain, lambda worst: worst, worst)

        @report.def_vmap
        def report_batch(size: int, is_batched: list[bool], worst: jax.Array) -> tuple[jax.Array, bool]:
            return report(worst.max(initial=0)), False  # one result, which the batch shares

        return report(worst)

    def _complain(self, worst: np.ndarray) -> np.ndarray:
        if worst > 1:
            raise FloatingPointError(
                f"the backward pass drifted: a rebuilt value is off by {worst:.2g} times the tolerance, so "
                f"the gradient would be wrong. {self.advice}"
            )
        return worst


def _size(x: jax.Array) -> jax.Array:
    return jnp.max(jnp.abs(x), initial=0).astype(float)


def _on_any_device(strayed: jax.Array, cotangent: jax.Array) -> jax.Array:
    """Under `shard_map`, a cotangent that the devices share is wrong if any of them strayed."""
    summed = tuple(sorted(varying_axes(strayed) - varying_axes(cotangent), key=str))
    return jax.lax.psum(strayed.astype(int), summed) > 0 if summed else strayed


@jax.custom_jvp
def worst_of(arrays: Arrays) -> jax.Array:
    """The largest magnitude. As with `Guard.measure`, its tangent is the same of their tangents."""
    return functools.reduce(jnp.maximum, [jnp.max(jnp.abs(x), initial=0) for x in arrays], jnp.zeros(()))


worst_of.defjvp(lambda primals, dots: (worst_of(*primals), worst_of(*dots)))
