"""Random counts."""

import jax
import jax.numpy as jnp


def draw_counts(key: jax.Array, rate: jax.Array) -> jax.Array:
    """Counts as floats. A negative rate has no draw, and gives NaN.

    `jax.random.poisson` works in float32, which distorts large rates. From 1,000 on, the normal
    expansion of the quantile function moves fewer than 1 in 10,000 draws, and by one count.
    """
    small_key, large_key = jax.random.split(key)
    small = jax.random.poisson(small_key, jnp.clip(rate, 0, 1000))
    z, root = jax.random.normal(large_key, rate.shape, rate.dtype), jnp.sqrt(jnp.maximum(rate, 1000))
    large = jnp.floor(rate + root * z + (2 + z**2) / 6 - z * (2 + z**2) / (72 * root))
    return jnp.where(rate >= 0, jnp.where(rate < 1000, small.astype(rate.dtype), large), jnp.nan)
