"""Catches a reconstruction that has strayed, which would otherwise give a wrong gradient in silence."""

import functools
from dataclasses import dataclass
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np

from dualmode.errors import InputError
from dualmode.primitives.placement import placed_like, varying_axes
from dualmode.reversal.traced import Arrays, ByIndex, is_smooth

OnDrift = Literal["raise", "reject"]


@dataclass(frozen=True)
class Guard:
    rtol: float | None
    """None is the square root of each array's machine epsilon."""
    on_drift: OnDrift
    advice: str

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

        def jvp(primals: Any, dots: Any) -> tuple[jax.Array, jax.Array]:
            return self._measure(*primals), self._measure(
                *([x for x in part if is_smooth(x)] for part in dots)
            )

        measure = jax.custom_jvp(self._measure)
        measure.defjvp(jvp)
        return measure(list(rebuilt), list(true), list(later))

    def _measure(self, rebuilt: Arrays, true: Arrays, later: Arrays) -> jax.Array:
        """Each array is measured by its own size. One that starts near 0, as a momentum may, is measured by
        its `later` size instead, but not beyond the size of the whole true state.
        """

        def size(x: jax.Array) -> jax.Array:
            return jnp.max(jnp.abs(x), initial=0).astype(float)

        whole = functools.reduce(jnp.maximum, [size(x) for x in true if is_smooth(x)], jnp.zeros(()))
        worst = jnp.zeros(())
        for ours, theirs, after in zip(rebuilt, true, later, strict=True):
            if is_smooth(theirs):
                scale = jnp.maximum(
                    size(theirs), jnp.minimum(size(after), jnp.where(whole > 0, whole, jnp.inf))
                )
                gap = size(jnp.where(ours == theirs, 0, ours - theirs))
                error = jnp.where(
                    gap == 0, 0, gap / scale / (self.rtol or jnp.finfo(theirs.dtype).eps ** 0.5)
                )
            else:
                error = jnp.where((ours == theirs).all(), 0, jnp.inf)
            worst = jnp.maximum(worst, jnp.where(jnp.isnan(error), jnp.inf, error))
        return worst

    def enforce(self, worst: jax.Array, cotangents: ByIndex) -> ByIndex:
        """Past the tolerance, raises or makes the cotangents NaN, which a sampler takes as a divergence."""

        def jvp(primals: Any, dots: Any) -> tuple[ByIndex, ByIndex]:
            return self._enforce(*primals), self._enforce(jnp.maximum(primals[0], dots[0]), dots[1])

        enforce = jax.custom_jvp(self._enforce)
        enforce.defjvp(jvp)
        return enforce(worst, dict(cotangents))

    def _enforce(self, worst: jax.Array, cotangents: ByIndex) -> ByIndex:
        strayed = worst > 1
        if self.on_drift == "raise":
            strayed &= self._report(worst) > 1
        return {
            i: x * jnp.where(_on_any_device(strayed, x), jnp.nan, 1).astype(x.dtype)
            for i, x in cotangents.items()
        }

    def _report(self, worst: jax.Array) -> jax.Array:
        """Raises on the host if need be. A batch reports its worst, so it needs no callback per point."""

        @jax.custom_batching.custom_vmap
        def report(worst: jax.Array) -> jax.Array:
            def complain(worst: jax.Array) -> jax.Array:
                like = jax.ShapeDtypeStruct(worst.shape, worst.dtype)
                return placed_like(jax.pure_callback(self._complain, like, worst), worst)

            return jax.lax.cond(worst > 1, complain, lambda worst: worst, worst)

        report.def_vmap(lambda size, batched, worst: (report(worst.max(initial=0)), False))
        return report(worst)

    def _complain(self, worst: np.ndarray) -> np.ndarray:
        if worst > 1:
            raise FloatingPointError(
                f"the backward pass drifted: a rebuilt value is off by {worst:.2g} times the tolerance, so "
                f"the gradient would be wrong. {self.advice}"
            )
        return worst


def _on_any_device(strayed: jax.Array, cotangent: jax.Array) -> jax.Array:
    """Under `shard_map`, a cotangent that the devices share is wrong if any of them strayed."""
    summed = tuple(sorted(varying_axes(strayed) - varying_axes(cotangent), key=str))
    return jax.lax.psum(strayed.astype(int), summed) > 0 if summed else strayed


@jax.custom_jvp
def worst_of(arrays: Arrays) -> jax.Array:
    """The largest magnitude. As with `Guard.measure`, its tangent is the same of their tangents."""
    return functools.reduce(jnp.maximum, [jnp.max(jnp.abs(x), initial=0) for x in arrays], jnp.zeros(()))


worst_of.defjvp(lambda primals, dots: (worst_of(*primals), worst_of(*dots)))
