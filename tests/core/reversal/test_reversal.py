"""Invertible autodiff against plain JAX."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import dualmode as dm
from support.agreement import assert_agree

X, W = np.array([0.3, -1.2, 2.0, 0.7]), np.array([[0.5, -0.2], [0.1, 0.4]])


def assert_same_derivatives(ours, plain, x):
    def everything(f):
        second = [outer(inner(f)) for outer in (jax.jacfwd, jax.jacrev) for inner in (jax.jacfwd, jax.jacrev)]
        batched = jax.grad(lambda xs: jax.vmap(f)(xs).sum())(jnp.stack([x, 0.9 * x]))
        return f(x), jax.jacfwd(f)(x), jax.grad(f)(x), batched, *(g(x) for g in second)

    value, gradient, hessian = jax.jit(lambda x: (plain(x), jax.grad(plain)(x), jax.hessian(plain)(x)))(x)
    expected = (
        value,
        gradient,
        gradient,
        jnp.stack([gradient, jax.jit(jax.grad(plain))(0.9 * x)]),
        *[hessian] * 4,
    )
    assert_agree(jax.jit(everything, static_argnums=0)(ours), expected, 1e-8)


def plain_scan(step, inverse, init, xs=None, length=None):
    return jax.lax.scan(lambda carry, x: (step(carry, x), None), init, xs, length)[0]


def pendulum(scan, theta, steps=30, damping=1.0, driven=True):
    """theta reaches the scan by the carry, by xs and by closure; the carry also counts its steps."""

    def force(q, x):
        return 0.05 * ((x if driven else 0) - theta[2] * jnp.sin(q))

    def step(carry, x):
        q, p, count = carry
        p = damping * p + force(q, x)
        return q + 0.05 * p, p, count + 1

    def inverse(carry, x):
        q, p, count = carry
        q = q - 0.05 * p
        return q, (p - force(q, x)) / damping, count - 1

    xs = jnp.cos(theta[3] * np.arange(steps)) if driven else None
    q, p, _ = scan(step, inverse, (theta[0] * np.linspace(1, 2, 8), theta[1] * np.ones(8), 0), xs, steps)
    return (q * jnp.cos(p)).sum()


@pytest.mark.parametrize("every", [pytest.param(None, marks=pytest.mark.quick), 7])
@pytest.mark.sampled(one_in=2)
def test_scan(every):
    scan = functools.partial(dm.reversible_scan, checkpoint_every=every)
    assert_same_derivatives(functools.partial(pendulum, scan), functools.partial(pendulum, plain_scan), X)


def temporary_bytes(f, x):
    return jax.jit(f).lower(x).compile().memory_analysis().temp_size_in_bytes


@pytest.mark.parametrize(
    "transform",
    [jax.grad, jax.hessian, lambda f: jax.grad(lambda x: jax.vmap(f)(x * np.ones((3, 1))).sum())],
    ids=["grad", "hessian", "grad-of-vmap"],
)
@pytest.mark.sampled(one_in=3)
def test_memory_does_not_grow_with_the_steps(transform):
    short, long = (
        functools.partial(pendulum, dm.reversible_scan, steps=n, driven=False) for n in (100, 100_000)
    )
    assert temporary_bytes(transform(short), X) == temporary_bytes(transform(long), X)


def test_damping_is_caught_rejected_or_cured():
    def gradient(scan):
        return jax.block_until_ready(
            jax.jit(jax.grad(functools.partial(pendulum, scan, steps=400, damping=0.9)))(X)
        )

    with pytest.raises(Exception, match=r"drifted.*checkpoint_every"):
        gradient(dm.reversible_scan)
    assert np.isnan(gradient(functools.partial(dm.reversible_scan, on_drift="reject"))).all()
    assert_agree(
        gradient(functools.partial(dm.reversible_scan, checkpoint_every=50)), gradient(plain_scan), 1e-8
    )


def test_a_wrong_inverse_and_bad_arguments():
    def wrong(x):
        return dm.reversible_scan(lambda c, _: 2 * c, lambda c, _: c / 2.001, x, length=3)

    with pytest.raises(Exception, match="doesn't undo"):
        jax.block_until_ready(jax.vmap(jax.grad(wrong))(X))
    with pytest.raises(dm.InputError, match="needs `length`"):
        dm.reversible_scan(lambda c, _: c, lambda c, _: c, 1.0)
    with pytest.raises(TypeError, match="step must return a carry like init"):
        dm.reversible_scan(lambda c, _: (c, c, c), lambda c, _: c, 1.0, length=2)


def coupling(x, w):
    a, b = jnp.split(x, 2)
    return jnp.concatenate([b, (a - jnp.tanh(w @ b)) * jnp.exp(0.1 * jnp.sin(b))])


def every_rule(x, w):
    x = jax.jit(lambda x: -jnp.log(jnp.exp(x) / 3 + 1))(coupling(x, w))
    return coupling((1 / (2 - x)).reshape(2, 2).T.ravel(), w)


@pytest.mark.quick
def test_invertible_with_closed_over_values():
    def cost(wrap, x):
        return jnp.sin(wrap(lambda y: every_rule(y, W * x[0]))(x)).sum()

    assert {cost.operation for cost in dm.invertible(every_rule).explain(X, W)} <= {"tanh", "sin"}
    assert_same_derivatives(functools.partial(cost, dm.invertible), functools.partial(cost, lambda f: f), X)


def test_what_cannot_be_inverted_is_named_and_still_right():
    def f(x):
        for _ in range(60):
            x = 1.01 * x + 0.01
        return (jax.nn.relu(x) + 0.0 * x).sum() * x[0]

    costs = dm.invertible(f).explain(X)
    assert "stored" in {cost.how for cost in costs}
    assert all("test_reversal.py" in cost.source for cost in costs)
    assert_agree(jax.jit(jax.grad(dm.invertible(f)))(X), jax.jit(jax.grad(f))(X))


def test_definverse_and_a_wrong_rule():
    f = dm.invertible(lambda x: jnp.arcsinh(3 * jnp.cos(x)))
    assert [cost.operation for cost in f.explain(X)] == ["asinh"]
    dm.definverse(jax.lax.asinh_p, lambda inputs, outputs, **_: [jnp.cosh(outputs[0])])
    with pytest.raises(Exception, match="inverse rule is wrong"):
        jax.block_until_ready(jax.jacrev(f)(X))
    dm.definverse(jax.lax.asinh_p, lambda inputs, outputs, **_: [jnp.sinh(outputs[0])])
    assert f.explain(X) == []
    assert_agree(jax.jacrev(f)(X), jax.jacrev(f.function)(X))


@pytest.mark.slow
def test_custom_ivjp_inside_and_outside_invertible():
    def cost(custom, x):
        def block(a, b, w):
            return b, a + x[0] * jnp.tanh(w @ b)

        def ivjp(inputs, outputs, cotangents):
            (b, c), (by_b, by_c), w = outputs, cotangents, inputs[2]
            shift, pull = jax.vjp(lambda b, w: x[0] * jnp.tanh(w @ b), b, w)
            through_b, by_w = pull(by_c)
            return (c - shift, b, w), (by_c, by_b + through_b, by_w)

        def stack(a, b, w):
            return block(*block(*block(a, b, w), w), w)

        if custom:
            block = dm.custom_ivjp(block)
            block.defivjp(ivjp)
            stack = dm.invertible(stack)
            assert stack.explain(x[:2], x[2:], W) == []
        return jnp.sin(sum(block(*stack(x[:2], x[2:], W * x[1]), W))).sum()

    assert_same_derivatives(functools.partial(cost, True), functools.partial(cost, False), X)


@pytest.mark.parametrize("xp", [np, jnp], ids=["numpy", "jax"])
def test_a_kernel_with_an_inverse(xp):
    cube = dm.kernel(
        lambda x: x**3,
        vjp=lambda x, c: (3 * x[0] ** 2 * c,),
        inverse=lambda y: (xp.cbrt(y),),
        out=lambda x: x,
        backend="numpy" if xp is np else "jax",
    )
    f = dm.invertible(lambda x: cube(cube(2 * x)))
    assert f.explain(X) == []
    assert_agree(jax.jacrev(f)(X), np.diag(18 * (2 * X) ** 8))


def test_tangents_that_drift_while_the_values_rest_are_caught():
    def total(p, length):
        def inverse(carry, _):
            before = (carry[0] - p) / 0.7
            return before, carry[1] - before**2

        return dm.reversible_scan(
            lambda c, _: (0.7 * c[0] + p, c[1] + c[0] ** 2), inverse, (0.0, 0.0), length=length
        )[1]

    assert jax.hessian(total)(0.0, 3) == pytest.approx(2 * (1 + 1.7**2))
    with pytest.raises(Exception, match="drifted"):
        jax.hessian(total)(0.0, 200).block_until_ready()


def test_a_custom_rule_gets_weights_that_are_sliced_inside_the_function():
    scaled = dm.custom_ivjp(lambda x, w: x * w)
    scaled.defivjp(lambda inputs, y, c: ((y / inputs[1], inputs[1]), (c * inputs[1], c * y / inputs[1])))

    def f(x, weights):
        for i in range(3):
            x = scaled(x, weights[i])
        return x

    assert_agree(jax.grad(dm.invertible(f), 1)(2.0, np.array([3.0, 5.0, 7.0])), [70.0, 42.0, 30.0])
