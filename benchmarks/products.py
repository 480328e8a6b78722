"""Times the gradient of `cumprod` beside JAX's, and those of windowed products and log-sum-exps."""

import functools
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import dualmode as dm
import harness


def gradient(f: Callable[[Any], Any], x: np.ndarray) -> tuple[Any, float, Callable[[int], Any]]:
    """The gradient of a weighted sum; the time to compile it; and a compiled loop that uses it n times."""
    slope = jax.grad(lambda x, weights: (f(x) * weights).sum())
    arrays = jax.device_put((x, np.random.default_rng(1).uniform(size=jax.eval_shape(f, x).shape)))
    began = time.perf_counter()
    once = jax.jit(slope).lower(*arrays).compile()
    compiling = time.perf_counter() - began
    loop = jax.jit(
        lambda n, x, weights: jax.lax.fori_loop(0, n, lambda _, x: x + 1e-300 * slope(x, weights), x)
    )
    return once(*arrays), compiling, lambda n: loop(n, *arrays).block_until_ready()


def stacked_log_sums(x: jax.Array, width: int) -> jax.Array:
    count = len(x) - width + 1
    return jax.nn.logsumexp(jnp.stack([x[start : start + count] for start in range(width)]), axis=0)


def log_sums(x: np.ndarray) -> None:
    columns = ["width", "dualmode", "JAX on stacked slices", "× JAX"]
    table = harness.Table(f"The gradient of a windowed log-sum-exp of {x.size:,} elements, µs", columns)
    for width in (3, 7, 64):
        options = {"init_value": -np.inf, "computation": jnp.logaddexp, "window_dimensions": (width,)}
        ours = gradient(functools.partial(dm.reduce_window, **options), x)
        theirs = gradient(functools.partial(stacked_log_sums, width=width), x)
        harness.require_equal("the windowed log-sum-exp", ours[0], theirs[0])
        fast, slow = harness.time_per_call({"ours": ours[2], "theirs": theirs[2]}).values()
        table.add(str(width), [1e6 * fast, 1e6 * slow, slow / fast])


def main() -> None:
    harness.describe_machine()
    rng = np.random.default_rng(0)
    for f in (dm.cumprod, jnp.cumprod):  # imports and the compiler's start-up aren't compilation
        gradient(f, np.ones(3))
    columns = ["shape, axis", "dualmode, µs", "JAX, µs", "× JAX", "compiled in, s", "JAX's, s", "× JAX"]
    table = harness.Table("The gradient of cumprod", columns)
    for shape, axis in (((1000,), 0), ((10**6,), 0), ((1000, 1000), 0), ((1000, 1000), 1)):
        x = np.exp(rng.normal(0, 1e-3, shape))
        ours, theirs = (gradient(functools.partial(f, axis=axis), x) for f in (dm.cumprod, jnp.cumprod))
        harness.require_equal("cumprod", ours[0], theirs[0])
        fast, slow = harness.time_per_call({"ours": ours[2], "theirs": theirs[2]}).values()
        table.add(
            f"{shape}, {axis}", [1e6 * fast, 1e6 * slow, slow / fast, ours[1], theirs[1], theirs[1] / ours[1]]
        )

    x, loops = np.exp(rng.normal(0, 1e-3, 10**5)), {}
    for width in (8, 256):
        options = {"init_value": 1.0, "window_dimensions": (width,)}
        native = gradient(functools.partial(dm.reduce_window, computation=jax.lax.mul, **options), x)
        plain = gradient(functools.partial(dm.reduce_window, computation=lambda a, b: a * b, **options), x)
        harness.require_equal("the windowed product", native[0], plain[0])
        loops[str(width)] = native[2]
    narrow, wide = harness.time_per_call(loops).values()
    table = harness.Table(
        "The gradient of a windowed product, µs", ["elements", "width 8", "width 256", "ratio"]
    )
    table.add(f"{x.size:,}", [1e6 * narrow, 1e6 * wide, wide / narrow])
    log_sums(rng.normal(size=x.size))


if __name__ == "__main__":
    main()
