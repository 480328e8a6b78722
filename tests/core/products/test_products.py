"""Seeded random shapes and settings against explicit loops in plain JAX."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from scipy import special

import dualmode as dm
from dualmode import simd
from dualmode.products import windows
from support.agreement import assert_agree, assert_each_agrees, custom_calls


def derivatives(f, shape, seed):
    """Value, JVP, VJP and the four second-order compositions, as one compiled function of x."""
    t, s = np.random.default_rng(seed).normal(size=(2, *shape))

    def finite(x):
        y = f(x)
        return jnp.where(y == -jnp.inf, -1e3, y)

    def cost(x):
        return jnp.sin(finite(x) + 1).sum()

    def along(g, direction):
        return lambda x: jax.jvp(g, (x,), (direction,))[1]

    def everything(x):
        first = finite(x), along(finite, t)(x), jax.grad(cost)(x)
        forward = along(along(cost, t), s)(x), along(jax.grad(cost), s)(x)
        return (
            *first,
            *forward,
            jax.grad(along(cost, t))(x),
            jax.grad(lambda x: (jax.grad(cost)(x) * t).sum())(x),
        )

    return jax.jit(everything)


def compare(ours, loop, shape, seed, special):
    """With no, one and several special values, on every build."""
    rng, found, expected = (
        np.random.default_rng(seed),
        derivatives(ours, shape, seed),
        derivatives(loop, shape, seed),
    )
    for count in (0, 1, 1 + np.prod(shape) // 2):
        x = rng.uniform(0.5, 1.4, shape) * rng.choice([-1, 1], shape)
        x.flat[rng.permutation(x.size)[:count]] = special
        for build in simd.available():  # ends on the default
            simd.select(build)
            assert_agree(found(x), expected(x))


def scanned_product(x, axis):
    lines = x.ravel() if axis is None else jnp.moveaxis(x, axis, 0)
    ys = lax.scan(lambda y, row: (y * row,) * 2, jnp.ones(lines.shape[1:]), lines)[1]
    return ys if axis is None else jnp.moveaxis(ys, 0, axis)


@pytest.mark.parametrize(
    ("shape", "axis"), [((1,), 0), ((3, 2), None), ((6, 7), -1), ((9, 4), 1), ((2, 5, 3), 1), ((4, 261), 0)]
)
@pytest.mark.sampled(one_in=2)
def test_cumprod(shape, axis):
    compare(
        functools.partial(dm.cumprod, axis=axis), functools.partial(scanned_product, axis=axis), shape, 0, 0.0
    )


def test_cumprod_keeps_the_digits_of_its_smallest_entries(build):
    """They span 200 decades, and so do their derivatives."""
    x = np.random.default_rng(0).uniform(0.001, 0.02, 100)
    products, pull = jax.vjp(dm.cumprod, x)
    assert_each_agrees(products, np.cumprod(x))
    assert_each_agrees(jax.jvp(dm.cumprod, (x,), (x,))[1], np.arange(1, 101) * np.cumprod(x))
    assert_each_agrees(pull(np.ones(100))[0], np.cumsum(np.cumprod(x)[::-1])[::-1] / x)


@pytest.mark.parametrize(
    ("x", "options"),
    [
        (np.arange(1, 5, dtype=np.int8), {}),
        (np.array([True, False]), {}),
        (np.arange(1, 5), {"dtype": np.float32}),
        (np.array([1.5, 2.5]), {"dtype": int}),
        (np.array([1j, 2]), {}),
        (np.ones((0, 3), np.float32), {"axis": 1}),
        (np.ones((0, 3)), {}),
        (2.0, {}),
    ],
)
def test_cumprod_takes_what_jax_does(x, options):
    np.testing.assert_array_equal(dm.cumprod(x, **options), jnp.cumprod(x, **options), strict=True)


def random_settings(rng):
    rank = rng.integers(1, 4)
    shape, widths = rng.integers(2, 12 // rank + 1, rank), rng.integers(1, 2 + 5 // rank, rank)
    strides, base, dilation = rng.choice([1, 1, 2, 3], (3, rank))
    pads = [tuple(pair) for pair in rng.integers(-1, 5, (rank, 2)).tolist()]
    settings = (
        widths.tolist(),
        strides.tolist(),
        [pads, "SAME", "SAME_LOWER", "VALID"][rng.integers(4)],
        base.tolist(),
    )
    return tuple(shape), (*settings, dilation.tolist())


def looped(x, init, reduce, widths, strides, padding, base, dilation):
    """Gathers every window's elements, one offset at a time."""
    reach = [(w - 1) * d + 1 for w, d in zip(widths, dilation, strict=True)]
    pads = lax.padtype_to_pads(x.shape, reach, strides, padding) if isinstance(padding, str) else padding
    padded = lax.pad(x, init, [(*pair, b - 1) for pair, b in zip(pads, base, strict=True)])
    starts = [np.arange(0, n - r + 1, s) for n, r, s in zip(padded.shape, reach, strides, strict=True)]
    offsets = np.array(list(itertools.product(*map(range, widths)))) * dilation
    index = np.arange(padded.size).reshape(padded.shape)
    return reduce(
        padded.ravel()[np.array([index[np.ix_(*map(np.add, starts, offset))] for offset in offsets])]
    )


def log_sum_exp(stack):
    total = jnp.exp(stack).sum(0)
    return jnp.where(total > 0, jnp.log(jnp.where(total > 0, total, 1)), -jnp.inf)


MONOIDS = {
    "product": (
        1.0,
        lax.mul,
        lambda stack: lax.scan(lambda y, row: (y * row, None), stack[0], stack[1:])[0],
        0.0,
    ),
    "logsumexp": (-np.inf, jnp.logaddexp, log_sum_exp, -np.inf),
    "max": (-np.inf, lax.max, lambda stack: stack.max(0), -np.inf),
    "own": (0.0, lambda a, b: a + b + a * b, lambda stack: (1 + stack).prod(0) - 1, -1.0),
}


@pytest.mark.parametrize(
    ("name", "seed"), [*itertools.product(["product", "logsumexp"], range(6)), ("max", 2), ("own", 3)]
)
@pytest.mark.sampled(one_in=3)
def test_window_derivatives(name, seed):
    (init, computation, reduce, special), rng = MONOIDS[name], np.random.default_rng(seed)

    def ours(x):
        return dm.reduce_window(x, init, computation, *settings)

    shape, settings = random_settings(rng)
    while jax.eval_shape(ours, np.ones(shape)).size < 3:
        shape, settings = random_settings(rng)
    compare(ours, lambda x: looped(x, init, reduce, *settings), shape, seed, special)


@pytest.mark.parametrize("seed", range(100, 130))
def test_window_values_are_jaxs_own(seed):
    rng = np.random.default_rng(seed)
    (shape, settings), (init, computation, _, _) = random_settings(rng), list(MONOIDS.values())[seed % 4]
    x = rng.normal(size=shape)
    found, expected = (
        jax.jit(lambda x, f=f: f(x, init, computation, *settings))(x)
        for f in (dm.reduce_window, lax.reduce_window)
    )
    np.testing.assert_allclose(found, expected, rtol=1e-10, strict=True)


def log_sums(x, width):
    return dm.reduce_window(x, -np.inf, jnp.logaddexp, (width,))


@pytest.mark.parametrize("spread", [1e-3, 30, 3000])
@pytest.mark.parametrize("width", [1, 2, 7, 40])
def test_log_sums_keep_every_entrys_digits(build, spread, width):
    x = np.random.default_rng(width).normal(0, spread, 61)
    stacked = np.lib.stride_tricks.sliding_window_view(x, width)
    slopes = np.zeros_like(x)
    for start, shares in enumerate(special.softmax(stacked, axis=1)):
        slopes[start : start + width] += shares
    found, pull = jax.vjp(functools.partial(log_sums, width=width), x)
    np.testing.assert_allclose(found, special.logsumexp(stacked, axis=1), rtol=1e-13)
    np.testing.assert_allclose(pull(np.ones(len(stacked)))[0], slopes, rtol=1e-11, atol=1e-300)


def test_a_log_sum_near_zero_keeps_its_digits(build):
    np.testing.assert_allclose(log_sums(np.array([0.0, -200, -201]), 3), np.exp(-200) + np.exp(-201), 1e-13)


@pytest.mark.parametrize("extreme", [np.nan, np.inf])
@pytest.mark.parametrize("places", [[0], [4], [5], [5, 6], [12]])
def test_an_extreme_element_reaches_its_own_windows_only(build, extreme, places):
    x = np.linspace(-1, 1, 13)
    x[places] = extreme
    with np.errstate(invalid="ignore"):
        expected = np.logaddexp.reduce(np.lib.stride_tricks.sliding_window_view(x, 3), axis=1)
    np.testing.assert_allclose(log_sums(x, 3), expected, rtol=1e-13)


def test_the_reference_for_other_platforms():
    window = windows.Window(0, 3, 2, 2, 1, 0, 3, 1)
    compare(
        lambda x: dm.reduce_window(x, -np.inf, jnp.logaddexp, (3,), (2,), [(3, 1)], (2,)),
        lambda x: windows._reference("window.logsumexp", window, x)[0],
        (7,),
        0,
        -np.inf,
    )


def test_order_pytrees_ties_and_float32():
    def compose(f, g):  # affine maps, which don't commute
        return f[0] * g[0], f[1] * g[0] + g[1]

    slopes, shifts = np.random.default_rng(0).normal(size=(2, 2, 3))
    found = dm.reduce_window((slopes, shifts), (1.0, 0.0), compose, (2, 3))
    assert_agree(
        [y[0, 0] for y in found], functools.reduce(compose, zip(slopes.flat, shifts.flat, strict=True))
    )
    assert jax.grad(lambda x: dm.reduce_window(x, -np.inf, lax.max, (2,)).sum())(np.ones(2)).tolist() == [
        0.5,
        0.5,
    ]
    gradient = jax.grad(lambda x: dm.reduce_window(x, 1, lax.mul, (2,)).sum())
    np.testing.assert_array_equal(gradient(np.float32([2, 0, 3])), np.float32([0, 5, 0]), strict=True)
    assert custom_calls(gradient, np.ones(3)) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"window_dimensions": (2,)}, "window_dimensions to be 2 positive integers"),
        ({"window_strides": (0, 1)}, "window_strides"),
        ({"window_dilation": (1, -1)}, "window_dilation"),
        ({"padding": "FULL"}, "Unrecognized padding type"),
        ({"padding": [(1, 1)]}, "padding to be 2 pairs"),
    ],
)
def test_bad_windows(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        dm.reduce_window(np.ones((3, 3)), 1.0, lax.mul, **{"window_dimensions": (2, 2)} | options)


def test_a_bad_axis():
    with pytest.raises(ValueError, match="axis 2 is out of bounds for array of dimension 2"):
        dm.cumprod(np.ones((2, 2)), 2)


def test_a_traced_minus_infinity_gives_no_nan():
    def last(x):
        return dm.reduce_window(x, jnp.array(-jnp.inf), jnp.logaddexp, (3,), (1,), [(2, 0)])[-1]

    assert_agree(jax.jit(jax.grad(last))(np.array([-np.inf, -np.inf, 3, 3])), [0, 0, 0.5, 0.5])


def test_float32_products_that_would_overflow_behind_a_zero():
    x = np.float32([3] * 5 + [0] + [3] * 194)
    assert not jax.grad(lambda x: dm.cumprod(x).sum())(x)[6:].any()


def test_padding_that_would_fill_the_memory_is_refused():
    with pytest.raises(ValueError, match="far longer"):
        dm.reduce_window(jnp.ones(3), 1.0, jnp.multiply, (2**28,), (1,), [(2**28, 0)])
