import jax
import numpy as np


def assert_agree(actual, expected, tolerance=None):
    """Leaf by leaf, each entry has 9 right digits, apart from the rounding of a sum of the largest ones.

    With a `tolerance`, for results that are only approximate, it applies to max(1, the largest entry).
    """
    for got, want in _pairs(actual, expected):
        largest = max(1.0, np.abs(want).max(initial=0))
        relative, absolute = (1e-9, 1e-13) if tolerance is None else (0, tolerance)
        np.testing.assert_allclose(got, want, rtol=relative, atol=absolute * largest, equal_nan=False)


def assert_each_agrees(actual, expected, tolerance=1e-11):
    """Every entry by its own size, however small it is beside the others."""
    for got, want in _pairs(actual, expected):
        np.testing.assert_allclose(got, want, rtol=tolerance, atol=0, equal_nan=False)


def assert_hessians_agree(actual, expected, tolerance=1e-10):
    """In units that make the diagonal 1, so that a stiff parameter hides no error in a loose one."""
    diagonal = np.abs(np.diag(expected))
    units = np.where(diagonal > 0, diagonal, 1) ** -0.5
    assert_agree(units[:, None] * actual * units, units[:, None] * expected * units, tolerance)


def _pairs(actual, expected):
    if isinstance(actual, jax.Array | np.ndarray | np.generic | float):
        actual, expected = [actual], [np.asarray(expected)]
    for got, want in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        got, want = np.asarray(got), np.asarray(want)
        assert got.shape == want.shape
        assert np.isfinite(want).all()
        yield got, want


def hvp(f, x, direction):
    return jax.jvp(jax.grad(f), (x,), (direction,))[1]


def custom_calls(f, *args):
    """How many native calls the compiled program holds."""
    return jax.jit(f).lower(*args).compile().as_text().count('custom_call_target="dualmode"')
