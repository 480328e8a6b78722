import jax
import numpy as np


def assert_agree(actual, expected, tolerance=1e-9):
    """The largest difference is at most tolerance × max(1, the largest expected entry), leaf by leaf."""
    if isinstance(actual, jax.Array | np.ndarray | np.generic | float):
        actual, expected = [actual], [np.asarray(expected)]
    for got, want in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        got, want = np.asarray(got), np.asarray(want)
        assert got.shape == want.shape
        assert np.isfinite(want).all()
        scale = max(1.0, np.abs(want).max(initial=0))
        np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * scale, equal_nan=False)


def hvp(f, x, direction):
    return jax.jvp(jax.grad(f), (x,), (direction,))[1]


def custom_calls(f, *args):
    """How many native calls the compiled program holds."""
    return jax.jit(f).lower(*args).compile().as_text().count('custom_call_target="dualmode"')
