"""Random counts, for toy data sets."""

import jax
import jax.numpy as jnp

_LARGE_RATE = 1000


def draw_counts(key: jax.Array, rate: jax.Array) -> jax.Array:
    """Draws Poisson counts at these rates, as floats of the same shape. A negative rate gives NaN.

    `jax.random.poisson` works in float32, which distorts large rates. From 1,000 on, the normal
    expansion of the quantile function moves fewer than 1 in 10,000 draws, and by one count.

    >>> draw_counts(jax.random.key(0), jnp.array([0.0, -1.0])).tolist()
    [0.0, nan]
    """
    small_key, large_key = jax.random.split(key)
    small = jax.random.poisson(small_key, jnp.clip(rate, 0, _LARGE_RATE)).astype(rate.dtype)

    z = jax.random.normal(large_key, rate.shape, rate.dtype)
    sd = jnp.sqrt(jnp.maximum(rate, _LARGE_RATE))
    large = jnp.floor(rate + sd * z + (2 + z**2) / 6 - z * (2 + z**2) / (72 * sd))

    counts = jnp.where(rate < _LARGE_RATE, small, large)
    return jnp.where(rate >= 0, counts, jnp.nan)
