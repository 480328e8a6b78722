"""Rules that a Python kernel lacks: derived in JAX, or taken from differences on request."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate

import dualmode as dm
from support.agreement import assert_agree

X = np.array([0.3, -1.2, 2.0])


def plain(x):
    return jnp.sin(x) * x[0]


def frozen(x):
    """Its own derivative is 0, as a bisection's is. So a right one came from a rule."""
    return jax.lax.stop_gradient(plain(x))


def jvp(primals, tangents):
    return jax.jvp(plain, primals, tangents)[1]


def vjp(primals, cotangent):
    return jax.vjp(plain, *primals)[1](cotangent)


def derivatives(f):
    modes = jax.jacfwd, jax.jacrev
    ways = [f, *(mode(f) for mode in modes), *(outer(inner(f)) for outer in modes for inner in modes)]
    return jax.jit(lambda x: [way(x) for way in ways])(X)


@pytest.mark.parametrize(
    ("value", "rules"),
    [pytest.param(plain, {}, marks=pytest.mark.quick), (frozen, {"jvp": jvp}), (frozen, {"vjp": vjp})],
    ids=["value", "jvp", "vjp"],
)
def test_any_one_rule_gives_the_rest(value, rules):
    op = dm.kernel(value, **rules)
    assert_agree(derivatives(op), derivatives(plain))
    dm.check(op, X)


def test_a_fused_gradient_gives_the_hessian():
    def total(x):
        return plain(x).sum()

    op = dm.kernel(value_and_grad=lambda x: (frozen(x).sum(), (jax.grad(total)(x),)))
    assert_agree(derivatives(op), derivatives(total))


def test_a_saved_solution_moves_with_the_primals():
    def value(x):
        root = jax.lax.stop_gradient(jnp.cbrt(x))
        return root, root

    op = dm.kernel(value, residuals=True, vjp=lambda x, c, root: (c / (3 * root**2),))
    assert_agree(derivatives(op), derivatives(jnp.cbrt))


def test_what_jax_cannot_derive_is_a_missing_rule():
    def halved(x):
        return jax.lax.while_loop(lambda y: y > 1, lambda y: y / 2, x)

    assert jax.jacfwd(dm.kernel(halved))(3.0) == 0.25
    with pytest.raises(dm.MissingRuleError, match="no 'vjp' rule, and JAX can't derive"):
        jax.jit(jax.grad(dm.kernel(halved)))(3.0)


def test_check_warns_of_a_derived_rule_that_is_wrong():
    with pytest.warns(UserWarning, match="derived from the others; write it by hand"):
        dm.check(dm.kernel(frozen), X)


@pytest.mark.parametrize("backend", ["numpy", "jax", "numba"])
@pytest.mark.parametrize("scale", [1.0, 1e-6, 1e6])
@pytest.mark.sampled(one_in=4)
def test_differences_suit_any_scale(backend, scale):
    xp = jnp if backend == "jax" else np

    def value_and_grad(x):
        return (xp.log(x) ** 2).sum(), (2 * xp.log(x) / x,)

    def out(x):
        return jax.ShapeDtypeStruct((), x.dtype)

    op = dm.kernel(value_and_grad=value_and_grad, hvp="differences", out=out, backend=backend)
    x = np.array([0.3, 1.2 * scale, 2.0])
    np.testing.assert_allclose(jax.hessian(op)(x), np.diag(2 * (1 - np.log(x)) / x**2), 1e-6)


def decay(tolerance, **more):
    """The log-likelihood of one measurement of y(2), where y' = -rate y², by a foreign solver."""

    def solve(rate):
        def slope(time, state):
            y, sensitivity = state
            return -rate * y**2, -(y**2) - 2 * rate * y * sensitivity

        return integrate.solve_ivp(slope, (0, 2), (1.0, 0.0), rtol=tolerance, atol=tolerance).y[:, -1]

    return dm.kernel(
        lambda rate: -(((solve(rate)[0] - 0.4) / 0.01) ** 2) / 2,
        vjp=lambda x, c: (-c * (solve(x[0])[0] - 0.4) / 0.01**2 * solve(x[0])[1],),
        out=lambda rate: rate,
        backend="numpy",
        **more,
    )


def test_differences_give_a_foreign_solver_a_laplace_approximation():
    def fit(op):
        return dm.fit(dm.Problem(lambda x: op(x[0]), [0.6]))

    found = fit(decay(1e-8, hvp="differences"))
    assert_agree(
        [found.pars[0], found.errors[0]], [0.75, 0.01 / (2 * 0.4**2)], 1e-5
    )  # y(2) = 1 / (1 + 2 rate)
    assert jax.hessian(decay(1e-8, hvp="differences"))(0.75) == pytest.approx(
        -((2 * 0.4**2 / 0.01) ** 2), 1e-5
    )
    with pytest.raises(dm.MissingRuleError, match="hvp"):
        jax.grad(jax.grad(decay(1e-8)))(0.6)


@pytest.mark.parametrize("x", [X, X + 0.5j], ids=["real", "complex"])
def test_a_vjp_and_differences_give_both_modes(x):
    op = dm.kernel(
        np.sin, vjp=lambda x, c: (np.cos(x[0]) * c,), hvp="differences", out=lambda x: x, backend="numpy"
    )
    assert_agree(jax.jvp(op, (x,), (x**2,)), jax.jvp(jnp.sin, (x,), (x**2,)))
    hessians = [jax.hessian(lambda y, f=f: (abs(f(y * x)) ** 2).sum())(X) for f in (op, jnp.sin)]
    assert_agree(*hessians, 1e-8)


def test_check_says_how_far_to_loosen_rtol():
    with pytest.raises(dm.RuleError, match=r"adaptive solver.*pass rtol=") as raised:
        dm.check(decay(1e-4), 0.6)
    dm.check(decay(1e-4), 0.6, rtol=float(str(raised.value).split("rtol=")[1].split()[0]))
    dm.check(decay(1e-10), 0.6)


@pytest.mark.parametrize(
    ("hvp", "message"), [("differences", "give vjp or value_and_grad"), ("yes", "must be")]
)
def test_differences_that_cannot_be_taken(hvp, message):
    with pytest.raises(TypeError, match=message):
        dm.kernel(np.sin, hvp=hvp, out=lambda x: x, backend="numpy")
