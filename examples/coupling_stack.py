"""The gradient of a deep stack of coupling blocks, with no activation stored."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import dualmode as dm


def stack(weights: Sequence[jax.Array], x: jax.Array) -> jax.Array:
    """Each block shifts one half by a function of the other. tanh has no inverse rule, and needs none."""
    a, b = jnp.split(x, 2, axis=1)
    for w in weights:
        a, b = b, a + 0.3 * jnp.tanh(b @ w)
    return jnp.concatenate([a, b], axis=1)


def problem(depth: int, rows: int) -> tuple[list[np.ndarray], np.ndarray]:
    rng = np.random.default_rng(0)
    return list(rng.normal(0, 0.25, (depth, 16, 16))), rng.normal(size=(rows, 32))


def compiled_gradient(f: Callable[..., Any], *args: Any) -> Any:
    return jax.jit(jax.grad(lambda *args: (f(*args) ** 2).mean())).lower(*args).compile()


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    args = problem(depth=24, rows=4096)
    print(f"operations that can't be inverted: {dm.invertible(stack).explain(*args)}")
    for name, f in (("plain", stack), ("invertible", dm.invertible(stack))):
        gradient = compiled_gradient(f, *args)
        megabytes, norm = gradient.memory_analysis().temp_size_in_bytes / 1e6, np.linalg.norm(gradient(*args))
        print(f"{name}: {megabytes:.1f} MB, gradient norm {norm:.10f}")
