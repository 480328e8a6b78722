"""Missing, wrong and misbehaving rules; residuals, linear maps and the metric."""

import ctypes
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numba
import numpy as np
import numpyro
import pytest
from scipy import stats

import dualmode as dm
import dualmode_numpyro as dn
from dualmode.authoring.bridge import Bridge
from support import authored
from support.agreement import assert_agree

X = np.array([0.3, -1.2, 2.0])
SINES = {
    "value": lambda x: np.sin(x).sum(),
    "jvp": lambda x, t: np.cos(x[0]) @ t[0],
    "vjp": lambda x, c: (c * np.cos(x[0]),),
    "hvp": lambda x, c, t: (-c * np.sin(x[0]) * t[0],),
    "d2": lambda x, t, s: -(np.sin(x[0]) * t[0]) @ s[0],
    "value_and_grad": lambda x: (np.sin(x).sum(), (np.cos(x),)),
    "hessian": lambda x: np.diag(-np.sin(x)),
}


def sines(*names, **replaced):
    rules = {name: SINES[name] for name in names or SINES} | replaced
    return dm.kernel(**rules, out=lambda x: jax.ShapeDtypeStruct((), x.dtype), backend="numpy")


@pytest.mark.parametrize("rule", list(SINES)[1:])
def test_check_names_a_rule_that_is_off_by_a_ten_thousandth(rule):
    def wrong(*args):
        result = SINES[rule](*args)
        return (
            (result[0], (result[1][0] * 1.0001,))
            if rule == "value_and_grad"
            else jax.tree.map(lambda y: y * 1.0001, result)
        )

    with pytest.raises(dm.RuleError, match=f"the {rule} rule"):
        dm.check(sines(**{rule: wrong}), X)


def test_check_finds_a_missing_conjugate_a_stateful_value_and_a_wrong_float32_rule():
    dm.check(sines(), X.astype(np.float32))
    with pytest.raises(dm.RuleError, match="the vjp rule"):
        dm.check(sines(vjp=lambda x, c: (c * np.sin(x[0]),)), X.astype(np.float32))
    with pytest.raises(dm.RuleError, match="the vjp rule"):
        dm.check(
            dm.linear(np.fft.fft, lambda y: np.fft.ifft(y) * len(y), out=lambda x: x, backend="numpy"), X + 1j
        )
    with pytest.raises(dm.RuleError, match="the value rule"):
        dm.check(sines(value=lambda x: np.random.default_rng().random()), X)


@pytest.mark.parametrize(
    ("given", "transform", "missing"),
    [(["vjp"], jax.jacfwd, "jvp"), (["jvp"], jax.grad, "vjp"), (["value_and_grad"], jax.hessian, "hvp")],
)
def test_a_missing_rule_is_named(given, transform, missing):
    with pytest.raises(dm.MissingRuleError, match=f"no '{missing}' rule"):
        transform(sines("value", *given))(X)


def test_one_rule_gives_its_own_mode():
    assert_agree(jax.grad(sines("value", "vjp"))(X), np.cos(X))
    assert_agree(jax.jacfwd(sines("value", "jvp"))(X), np.cos(X))
    assert_agree(jax.jacfwd(sines("value_and_grad"))(X), np.cos(X))


@pytest.mark.parametrize("backend", ["jax", "numpy", "numba"])
@pytest.mark.parametrize(
    ("value", "message"),
    [
        (lambda x: x[:2], r"gave float64\[2\] as result 0, where float64\[3\] is needed"),
        (lambda x: x.astype(np.float32), r"gave float32\[3\]"),
    ],
    ids=["shape", "dtype"],
)
def test_a_wrong_result_is_an_error(value, message, backend):
    with pytest.raises(Exception, match=message):
        dm.kernel(value, out=lambda x: x, backend=backend)(X).block_until_ready()


@pytest.mark.parametrize("backend", ["jax", "numpy", "numba"])
def test_float32_and_a_declared_constant(backend):
    op = dm.kernel(
        lambda x, w: x * w, vjp=lambda p, c: (c * p[1], None), out=lambda x, w: x, nondiff=1, backend=backend
    )
    with jax.enable_x64(False):
        by_x, by_w = jax.grad(lambda x, w: op(x, w).sum(), (0, 1))(X, 2 * X)
    assert by_x.dtype == np.float32
    assert_agree((by_x, by_w), (2 * X, 0 * X), 1e-6)


def test_compiled_numba_rules_never_enter_python():
    op, entered = authored.kernel("wave", "numba"), []
    gradient = jax.jit(jax.grad(lambda x: op((x, 1.5), np.int32(3), gain=0.7)[0][1]))
    gradient(X)
    sys.setprofile(lambda frame, *_: entered.append(frame.f_code.co_filename))
    try:
        found = gradient(X).block_until_ready()
    finally:
        sys.setprofile(None)
    assert_agree(found, 3 * X)
    assert not [file for file in entered if "authoring/layout" in file]


def test_nuts_goes_on_past_rejected_points():
    def half_normal(x):
        if x < 0:
            raise dm.Reject
        return -x * x / 2, (-x,)

    op = dm.kernel(value_and_grad=half_normal, out=lambda x: x, density=True, backend="numpy")

    def model():
        dn.factor("term", op, numpyro.sample("x", numpyro.distributions.Normal(0, 100)))

    draws = dn.sample(model, draws=3000, warmup=200, chains=2, precondition=False, progress=False)[
        "posterior"
    ]["x"]
    assert draws.min() >= 0
    assert draws.mean() == pytest.approx(stats.halfnorm.mean(), abs=0.1)


def test_a_rejected_value_that_is_no_density_is_nan():
    def refuse(x):
        raise dm.Reject

    assert np.isnan(dm.kernel(refuse, out=lambda x: x, backend="numpy")(X)).all()


def test_calls_are_serialised_unless_thread_safe():
    busy = threading.Lock()

    def exclusive(x):
        assert busy.acquire(blocking=False)
        time.sleep(0.002)
        busy.release()
        return x

    batched = jax.jit(jax.vmap(dm.kernel(exclusive, out=lambda x: x, backend="numpy")))
    with ThreadPoolExecutor(3) as pool:
        assert_agree(
            list(pool.map(lambda x: batched(x).block_until_ready(), [np.arange(8.0)] * 6)),
            [np.arange(8.0)] * 6,
        )


def test_kernels_that_no_hash_tells_apart_and_cleared_caches():
    class Scale:
        def __init__(self, factor):
            self.factor = factor

        def __call__(self, x):
            return self.factor * x

    double, triple = (dm.kernel(Scale(factor), out=lambda x: x, backend="numpy") for factor in (2, 3))
    both = jax.jit(lambda x: (double(x), triple(x)))
    assert_agree(both(X), (2 * X, 3 * X))
    jax.clear_caches()
    assert_agree(both(X), (2 * X, 3 * X))


def test_the_metric_reuses_residuals_in_conjugate_gradients():
    calls, matrix = [], np.random.default_rng(0).normal(size=(5, 3)) + 1j

    def value(x):
        calls.append(x)
        return {"y": np.exp(x)}, np.exp(x)

    op = dm.kernel(
        value,
        jvp=lambda x, t, saved: {"y": saved * t[0]},
        vjp=lambda x, c, saved: (saved * c["y"],),
        out=lambda x: ({"y": x}, x),
        residuals=True,
        backend="numpy",
    )
    weights, jacobian = np.arange(1.0, 6), matrix * np.exp(X)
    dense = (jacobian.conj().T * weights @ jacobian).real
    apply = dm.metric(lambda x: matrix @ op(x)["y"], X, lambda y: weights * y)
    assert_agree(jax.scipy.sparse.linalg.cg(apply, X, tol=1e-14)[0], np.linalg.solve(dense, X))
    assert len(calls) == 1
    assert_agree(
        dm.metric(lambda z: matrix @ z, X + 1j, weights)(X + 2j),
        matrix.conj().T * weights @ matrix @ (X + 2j),
    )


@pytest.mark.parametrize("real", [False, True])
@pytest.mark.quick
def test_linear_has_jaxs_complex_convention_and_every_order(real):
    x = X if real else X + 1j * X[::-1]
    transpose = (lambda y: np.fft.fft(y).real) if real else np.fft.fft
    ours = dm.linear(
        np.fft.fft, transpose, out=lambda x: jax.ShapeDtypeStruct(x.shape, complex), backend="numpy"
    )

    def everything(fft):
        def cost(s):
            return (jnp.abs(fft(jnp.sin(s * x))) ** 3).sum()

        fourth = jax.jit(jax.grad(jax.jacfwd(jax.grad(jax.grad(cost)))))(0.7)
        return jax.linear_transpose(fft, x)(X + 2j), jax.grad(lambda x: fft(x**2)[1].imag)(x), fourth

    assert_agree(everything(ours), everything(jnp.fft.fft))


def test_a_c_function_through_ctypes_gets_both_modes():
    cosine = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(("cos", ctypes.CDLL("libm.so.6")))
    op = dm.kernel(value_and_grad=lambda x: (np.sin(x), cosine(x)), out=lambda x: x, backend="numpy")
    assert_agree([jax.grad(op)(0.5), jax.jacfwd(op)(0.5)], [np.cos(0.5)] * 2)


@pytest.mark.parametrize(
    ("name", "message"), [("from_the_future", "ABI version 99"), ("absent", "exports no 'absent'")]
)
def test_libraries_that_cannot_be_loaded(name, message):
    with pytest.raises(dm.InputError, match=message):
        dm.load_kernel(authored.library(), name)


def test_a_numba_rule_that_writes_to_its_argument_leaves_the_callers_array_alone():
    def in_place(y):
        y += 0.5 * y
        return y

    def by_element(y):
        y[0] = 7.0
        return y

    @numba.njit
    def spoil(y):
        y.flat[1] = 3.0

    def by_iterator(y):
        spoil(y)
        return y

    for rule, expected in ((in_place, [1.5, 1.5]), (by_element, [7.0, 1.0]), (by_iterator, [1.0, 3.0])):
        ones = jnp.ones(2)
        assert dm.kernel(rule, out=lambda x: x, backend="numba")(ones).tolist() == expected
        assert ones.tolist() == [1, 1]


def test_a_numba_rule_that_widens_float32_stays_compiled(monkeypatch):
    monkeypatch.delattr(Bridge, "conform")  # which the way through Python would need
    with jax.enable_x64(False):
        assert (
            dm.kernel(lambda x: 0.5 * x * x, out=lambda x: x, backend="numba")(jnp.ones(2)).tolist()
            == [0.5] * 2
        )


def test_check_never_passes_for_want_of_digits():
    with pytest.raises(ValueError, match="can't be checked"):
        dm.check(dm.kernel(value_and_grad=lambda x: (1e15 + jnp.sum(x**2), (-2 * x,))), np.ones(3))
    with pytest.raises(dm.RuleError, match="the jvp rule"):
        dm.check(dm.kernel(lambda x: jnp.where(x > 0.99, x**2, -jnp.inf), jvp=lambda p, t: -77 * t[0]), 1.0)


def test_scratch_is_aligned_and_each_piece_is_a_threads_own():
    _, whole = jax.jit(jax.vmap(dm.load_kernel(authored.library(), "cubes")))(np.ones((5000, 3)))
    assert (whole == 20).all()
