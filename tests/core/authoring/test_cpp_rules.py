"""The rules that the header derives, against plain JAX, and those that an author writes."""

import functools
import subprocess

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy import stats

import dualmode as dm
from support import builds
from support.agreement import assert_agree

X = np.array([0.3, -1.2, 2.0])


@functools.cache
def kernel(name):
    return dm.load_kernel(builds.ahead_of_time("models"), name)


def assert_same_derivatives(ours, plain, *args):
    def everything(f):
        by_all = tuple(range(len(args)))
        forward, reverse = (functools.partial(mode, argnums=by_all) for mode in (jax.jacfwd, jax.jacrev))
        ways = [f, forward(f), reverse(f), forward(reverse(f)), forward(forward(f))]
        return jax.jit(lambda *xs: [way(*xs) for way in ways])(*args)

    assert_agree(everything(ours), everything(plain), 1e-11)


def plain_kalman(transition, noise, seen, variance, ys):
    def step(state, y):
        mean, cov = state
        spread = seen @ cov @ seen + variance
        gain = cov @ seen / spread
        logp = stats.norm.logpdf(y, seen @ mean, spread**0.5)
        mean, cov = mean + gain * (y - seen @ mean), cov - spread * jnp.outer(gain, gain)
        return (transition @ mean, transition @ cov @ transition.T + noise), logp

    return jax.lax.scan(step, (jnp.zeros(len(seen)), noise), ys)[1].sum()


@pytest.mark.parametrize("states", [1, 2, 4], ids=["lanes", "two passes", "tape"])
@pytest.mark.sampled(one_in=2)
def test_a_kalman_filter(states):
    rng = np.random.default_rng(states)
    root, ys = rng.normal(size=(states, states)), rng.normal(size=40)
    args = 0.3 * rng.normal(size=(states, states)), root @ root.T, rng.normal(size=states), np.array(0.5)
    assert_same_derivatives(lambda *xs: kernel("kalman")(*xs, ys), lambda *xs: plain_kalman(*xs, ys), *args)
    assert kernel("kalman")(*args[:3], -1e3, ys) == -np.inf


def iterated(update, start):
    return jax.lax.fori_loop(0, 100, lambda _, x: update(x), start)


def test_a_root_from_bisection():
    def plain(mean, e):
        return iterated(lambda x: mean + e * jnp.sin(x), mean)

    assert_same_derivatives(lambda *xs: kernel("kepler")(*xs)[0], plain, 1.1, 0.6)
    assert kernel("kepler")(1.1, 0.6)[1] == 53


@pytest.mark.parametrize("size", [2, 5])
@pytest.mark.sampled(one_in=2)
def test_the_root_of_a_system(size):
    rng = np.random.default_rng(0)
    args = 0.25 * rng.normal(size=(size, size)), rng.normal(size=size)
    assert_same_derivatives(kernel("settle"), lambda w, b: iterated(lambda x: jnp.tanh(w @ x + b), b), *args)


@pytest.mark.parametrize(
    ("name", "factors"),
    [
        ("by_grad", [2, 2, 2, 2]),
        ("by_products", [5, 3, 3, 5]),
        ("by_second", [1, 1, 7, 11]),
        ("by_hessian", [1, 1, 13, 13]),
    ],
)
def test_a_rule_by_hand_wins_and_gives_the_next_order(name, factors):
    def f(x):
        return kernel(name)(x).sum()

    found = [jax.jacfwd(f), jax.grad(f), jax.jacfwd(jax.grad(f)), jax.jacfwd(jax.jacfwd(f))]
    true = [3 * X**2, 3 * X**2, np.diag(6 * X), np.diag(6 * X)]
    assert_agree([g(X) for g in found], [factor * x for factor, x in zip(factors, true, strict=True)])
    with pytest.raises(dm.RuleError, match="disagrees"):
        dm.check(kernel(name), X)


@pytest.mark.parametrize(("wanted", "told"), [((0,), 1), ((1,), 2), ((0, 1), 3)])
def test_a_rule_is_told_which_derivatives_are_wanted(wanted, told):
    assert jax.jit(jax.grad(kernel("telling"), wanted))(np.ones(1), np.ones(1))[0] == told


def test_a_length_that_no_input_has_is_a_keyword_and_leading_axes_are_a_batch():
    expected = X[:, None] ** np.arange(4) + np.array([0, 0, 10, 0])
    assert_agree(kernel("powers")(X.tolist(), 10, count=4), expected)
    assert_agree(jax.grad(lambda x: kernel("powers")(x, 10.0, count=4).sum())(X), 1 + 2 * X + 3 * X**2)
    assert kernel("powers")(np.float32(X), 10.0, count=2).dtype == np.float32


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: kernel("powers")(2.0, 1.0, count=1), "index -1 is out of range for a length of 1"),
        (lambda: kernel("powers")(2.0, 1.0), "count"),
        (lambda: kernel("powers")(2j, 1.0, count=2), "argument 0 must be real"),
        (lambda: jax.grad(lambda y: kernel("powers")(2.0, y, count=2)[0])(1.0), "make it a T"),
        (
            lambda: kernel("settle")(np.eye(2), X),
            r"argument 1 has 3 as a length.*\(n,n\),\(n\)->\(n\) needs 2",
        ),
        (lambda: kernel("settle")(X, X), "axes"),
    ],
)
def test_misuse_is_named(call, message):
    with pytest.raises(Exception, match=message):
        jax.block_until_ready(call())


@pytest.mark.slow
def test_the_header_under_the_sanitizers(tmp_path):
    flags = [
        "-std=c++20",
        "-g1",
        "-w",
        "-fsanitize=address,undefined,float-cast-overflow",
        "-fno-sanitize-recover=all",
    ]
    source = builds.ROOT / "tests/native/header_host.cpp"
    subprocess.run(["g++", *flags, f"-I{dm.include_dir()}", source, "-o", tmp_path / "host"], check=True)
    answered, rejected, failed = map(int, subprocess.check_output([tmp_path / "host"]).split())
    assert answered > 5000
    assert min(rejected, failed) > 10
