"""The continuous Poisson distribution, accurate at any count. With u = rate / n,

    n log(rate) - rate - lgamma(n + 1) = n (log u - (u - 1)) + peak(n)

and neither part cancels, as the left side does once n is large.
"""

import math
from collections.abc import Callable
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

_STIRLING_FROM = 16
_lgamma = np.vectorize(math.lgamma, otypes=[float])


def peak(n: Any, xp: ModuleType = np, lgamma: Callable[[Any], Any] = _lgamma) -> Any:
    """The log density at rate = n."""
    small, large = (
        xp.where((n > 0) & (n < _STIRLING_FROM), n, 1),
        xp.where(n < _STIRLING_FROM, _STIRLING_FROM, n),
    )
    r2 = large**-2.0
    remainder = (1 / 12 - r2 * (1 / 360 - r2 * (1 / 1260 - r2 * (1 / 1680 - r2 / 1188)))) / large
    stirling = -xp.log(2 * math.pi * large) / 2 - remainder
    exact = small * xp.log(small) - small - lgamma(small + 1)
    return xp.where(n == 0, 0, xp.where(n < _STIRLING_FROM, exact, stirling))


def log_density(n: jax.Array, rate: jax.Array) -> jax.Array:
    """-inf for a negative count or rate, and for a positive count at rate 0."""
    counted = (n > 0) & (rate > 0)
    safe_n, safe_rate = jnp.where(counted, n, 1), jnp.where(rate > 0, rate, 1)
    u = jnp.where(counted, rate, 1) / safe_n
    full = safe_n * (jnp.log(u) - (u - 1)) + peak(safe_n, jnp, jax.lax.lgamma)
    at_zero = jnp.where(n == 0, n, 0)  # written out, so that the derivatives by n are right
    empty = jnp.where(rate > 0, at_zero * jnp.log(safe_rate) - jax.lax.lgamma(at_zero + 1), 0) - rate
    impossible = (rate < 0) | (n < 0) | ((rate == 0) & (n > 0)) | (rate == jnp.inf)
    return jnp.where(impossible, -jnp.inf, jnp.where(counted, full, empty + 0 * n))


def draw(key: jax.Array, rate: jax.Array) -> jax.Array:
    """Counts as floats. A negative rate has no draw, and gives NaN.

    `jax.random.poisson` works in float32, which distorts large rates. From 1,000 on, the normal
    expansion of the quantile function moves fewer than 1 in 10,000 draws, and by one count.
    """
    small_key, large_key = jax.random.split(key)
    small = jax.random.poisson(small_key, jnp.clip(rate, 0, 1000))
    z, root = jax.random.normal(large_key, rate.shape, rate.dtype), jnp.sqrt(jnp.maximum(rate, 1000))
    large = jnp.floor(rate + root * z + (2 + z**2) / 6 - z * (2 + z**2) / (72 * root))
    return jnp.where(rate >= 0, jnp.where(rate < 1000, small.astype(rate.dtype), large), jnp.nan)
