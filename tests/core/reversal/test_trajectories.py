"""`reversible_scan` with an output per step, its drift check, and its eager calls."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import dualmode as dm
from support.agreement import assert_agree
from support.compilations import compilations

THETA = np.array([0.3, -1.2, 2.0])


def plain(step, inverse, init, xs=None, length=None):
    return jax.lax.scan(step, init, xs, length)


def misfit(scan, theta, steps=23, width=4):
    def leapfrog(dt, state, _):
        angle = state[0] + dt / 2 * state[1]
        speed = state[1] - dt * theta[2] * jnp.sin(angle)
        seen = {"height": theta[1] * jnp.cos(angle).sum(), "is_rising": speed[0] > 0}
        return (angle + dt / 2 * speed, speed), seen

    init = theta[0] * np.linspace(1, 2, width), np.zeros(width)
    (angle, _), seen = scan(
        functools.partial(leapfrog, 0.05), functools.partial(leapfrog, -0.05), init, length=steps
    )
    return ((seen["height"] - jnp.sin(jnp.arange(steps))) ** 2 * (1 + seen["is_rising"])).sum() + angle.sum()


@pytest.mark.parametrize("every", [pytest.param(None, marks=pytest.mark.quick), 7])
@pytest.mark.sampled(one_in=2)
def test_a_fitted_trajectory_has_the_derivatives_of_scan(every):
    def derivatives(scan):
        f = functools.partial(misfit, scan)
        return jax.jit(lambda x: (f(x), jax.jacfwd(f)(x), jax.grad(f)(x), jax.hessian(f)(x)))(THETA)

    assert_agree(
        derivatives(functools.partial(dm.reversible_scan, checkpoint_every=every)), derivatives(plain)
    )


def test_no_steps_give_no_outputs():
    last, ys = dm.reversible_scan(lambda c, _: (c + 1, c * np.ones(3)), lambda c, _: c - 1, 2.0, length=0)
    assert (last, ys.shape) == (2, (0, 3))


def test_memory_grows_only_by_the_outputs():
    def memory(steps):
        f = functools.partial(misfit, dm.reversible_scan, steps=steps, width=500)
        return jax.jit(jax.grad(f)).lower(THETA).compile().memory_analysis().temp_size_in_bytes

    assert (memory(200_000) - memory(100_000)) / 100_000 <= 4 * 8  # where a carry has 1,000 × 8 bytes


def relaxation(scan, rate, scale, rates):
    """Two elements of one array. The second is driven, and multiplied by each of `rates` in turn."""

    def step(x, factor):
        return jnp.array([1, factor]) * x + jnp.array([0, rate * scale]), (x[1] / scale) ** 2

    def inverse(x, factor):
        return (x - jnp.array([0, rate * scale])) / jnp.array([1, factor])

    return scan(step, inverse, jnp.array([1, scale]), rates)[1].sum()


def assert_caught_and_cured(f, x):
    with pytest.raises(Exception, match="drifted"):
        jax.block_until_ready(jax.grad(f, 1)(dm.reversible_scan, x))
    cured = functools.partial(dm.reversible_scan, checkpoint_every=10)
    assert_agree(jax.grad(f, 1)(cured, x), jax.grad(f, 1)(plain, x))


@pytest.mark.parametrize("scale", [1e-30, 1e-9])
@pytest.mark.sampled(one_in=2)
def test_a_small_element_that_drifts_beside_a_large_one(scale):
    assert_caught_and_cured(functools.partial(relaxation, scale=scale, rates=np.full(300, 0.9)), 0.37)


def test_a_small_signal_on_a_large_offset():
    def f(scan, signal, date=2459000.0):
        def step(x, _):
            return date + 0.9 * (x - date), (x - date) ** 2

        return scan(step, lambda x, _: date + (x - date) / 0.9, date + signal, length=150)[1].sum()

    with pytest.raises(Exception, match="drifted"):
        jax.grad(f, 1)(dm.reversible_scan, 0.01).block_until_ready()
    cured = jax.grad(f, 1)(functools.partial(dm.reversible_scan, checkpoint_every=10), 0.01)
    assert cured == pytest.approx(2 * 0.01 / (1 - 0.81), 1e-6)


def test_an_error_that_fades_before_the_start():
    """The state rests on a repelling point, and then is drawn to another. Going back, that draws it home."""

    def f(scan, target):
        def step(x, given):
            factor, drive = given
            return factor * x + drive * target, x**2

        xs = np.repeat([2.0, 0.7], [200, 110]), np.repeat([0.0, 1.0], [200, 110])
        init = jnp.array([0.0, 1.0])
        first_only = np.array([1.0, 0.0])
        xs = xs[0][:, None] ** first_only, xs[1][:, None] * first_only
        return scan(step, lambda x, given: (x - given[1] * target) / given[0], init, xs)[1].sum()

    assert_caught_and_cured(f, 0.37)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("shape", ["standing", "pulse"])
@pytest.mark.sampled(one_in=3)
def test_elements_that_hold_only_rounding_are_no_drift(shape, dtype):
    """A standing wave's nodes, and a string that a pulse hasn't reached."""
    places = np.arange(128)
    start = np.sin(np.pi * places / 16) if shape == "standing" else np.exp(-((places - 64.0) ** 2) / 4)

    def f(scan, stiffness):
        def leapfrog(dt, state, _):
            u = state[0] + dt / 2 * state[1]
            v = state[1] + dt * (stiffness * (jnp.roll(u, 1) - 2 * u + jnp.roll(u, -1)) - u**3)
            return (u + dt / 2 * v, v), u[70]

        init = start.astype(dtype), np.zeros(128, dtype)
        (u, _), seen = scan(
            functools.partial(leapfrog, 0.05), functools.partial(leapfrog, -0.05), init, length=400
        )
        return (u**2).sum() + (seen**2).sum()

    ours, theirs = (
        jax.value_and_grad(jax.grad(f, 1), 1)(scan, dtype(0.8)) for scan in (dm.reversible_scan, plain)
    )
    assert_agree(ours, theirs, 1e-9 if dtype is np.float64 else 1e-3)


def test_an_infinite_element_is_no_drift():
    def f(shift):
        init = jnp.array([0.5, -np.inf])
        return jnp.exp(
            dm.reversible_scan(lambda c, _: c + shift, lambda c, _: c - shift, init, length=4)
        ).sum()

    assert jax.grad(f)(0.1) == pytest.approx(4 * np.exp(0.9))


def spring(scan, stiffness, force=jnp.sin):
    def step(state, _):
        speed = state[1] - 0.1 * stiffness * force(state[0])
        return (state[0] + 0.1 * speed, speed), None

    def inverse(state, _):
        angle = state[0] - 0.1 * state[1]
        return angle, state[1] + 0.1 * stiffness * force(angle)

    return scan(step, inverse, (1.0, 0.0), length=20)[0][0]


@pytest.mark.quick
@pytest.mark.parametrize("transform", [lambda f: f, jax.grad], ids=["value", "grad"])
def test_eager_calls_with_new_closures_compile_once(transform):
    ours, theirs = (transform(functools.partial(spring, scan)) for scan in (dm.reversible_scan, plain))
    with compilations() as first:
        ours(2.0)
    with compilations() as second:
        found = ours(3.0)
    assert (bool(first), second) == (True, [])
    assert_agree(found, theirs(3.0))


def test_so_do_those_of_an_invertible_function():
    slope = jax.grad(lambda x: dm.invertible(lambda y: jnp.exp(2 * y + 1))(x))
    slope(2.0)
    with compilations() as second:
        assert slope(3.0) == pytest.approx(2 * np.exp(7))
    assert second == []


def test_steps_that_differ_only_inside_share_no_code():
    def with_slope(slope):
        sine = jax.custom_jvp(jnp.sin)
        sine.defjvps(lambda t, y, x: slope * t)
        return sine

    def nested(factor):
        return lambda x: jax.lax.fori_loop(0, 2, lambda _, y: factor * y, x)

    for force in (lambda x: x**2, lambda x: x**3, with_slope(1.0), with_slope(2.0), nested(0.5), nested(0.7)):
        assert_agree(*(jax.grad(spring, 1)(scan, 2.0, force) for scan in (dm.reversible_scan, plain)))
