"""Every public function on meshes, with Python numbers and under export, as JAX's own ops behave."""

import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import dualmode as dm
import dualmode.blackjax
from support.agreement import assert_agree
from support.kernels import CASES, GRID, SMALL_POINT, Case, small_model

AUTO, EXPLICIT = jax.sharding.AxisType.Auto, jax.sharding.AxisType.Explicit
VECTOR = np.array([0.3, -1.2, 2.0])


def pendulum(scan, state, stiffness):
    def step(state, kick):
        speed = state[1] - 0.1 * stiffness * jnp.sin(state[0]) + kick
        return (state[0] + 0.1 * speed, speed), speed**2

    def inverse(state, kick):
        angle = state[0] - 0.1 * state[1]
        return angle, state[1] + 0.1 * stiffness * jnp.sin(angle) - kick

    return scan(step, inverse, (state, jnp.zeros_like(state)), np.linspace(0, 0.1, 5))


def plain_scan(step, inverse, init, xs):
    return jax.lax.scan(step, init, xs)


def flow(x, weight):
    return jnp.sin(jnp.exp(x * weight + 1) - weight)


@dm.custom_ivjp
def stretch(x, weight):
    return x * weight


stretch.defivjp(lambda inputs, y, c: ((y / inputs[1], inputs[1]), (c * inputs[1], (c * y / inputs[1]).sum())))


def iterating():
    """A JAX rule whose loop starts from a constant, which `shard_map`'s checks refuse in plain code."""

    def value(x):
        return jax.lax.fori_loop(0, 3, lambda _, total: total + x * x, jnp.zeros(3))

    rules = {"jvp": lambda x, t: 6 * x[0] * t[0], "vjp": lambda x, c: (6 * x[0] * c,)}
    return Case(
        dm.kernel(value, **rules, hvp=lambda x, c, t: (6 * t[0] * c,)), lambda x: 3 * x * x, (VECTOR,)
    )


def alone(function, *args):
    """With no twin: on one device, other tests hold it to an independent answer."""
    return Case(function, function, args)


SMOOTH = CASES | {
    "iterating": iterating,
    "reversible_scan": lambda: Case(
        functools.partial(pendulum, dm.reversible_scan),
        functools.partial(pendulum, plain_scan),
        (VECTOR, np.array(2.0)),
    ),
    "invertible": lambda: Case(dm.invertible(flow), flow, (VECTOR, np.array(0.5))),
    "custom_ivjp": lambda: Case(
        dm.invertible(lambda x, w: stretch(stretch(x, w), w), on_drift="reject"),
        lambda x, w: x * w * w,
        (VECTOR, np.array(0.5)),
    ),
    "any window": lambda: Case(
        lambda x: dm.reduce_window(x, 0.0, lambda a, b: a + b + a * b, (1, 2)),
        lambda x: (1 + x[:, 1:]) * (1 + x[:, :-1]) - 1,
        (GRID,),
    ),
    "metric": lambda: Case(
        lambda x, t: dm.metric(authored_sine(), x, 4.0)(t),
        lambda x, t: 4 * jnp.cos(x) ** 2 * t,
        (VECTOR, VECTOR + 1),
    ),
    "main_logpdf": lambda: alone(small_model().main_logpdf, SMALL_POINT, small_model().counts),
    "by_sample": lambda: alone(small_model().expected_yields_by_sample, SMALL_POINT),
    "expected_data": lambda: alone(small_model().expected_data, SMALL_POINT),
    "with_data": lambda: alone(
        lambda n, x: small_model().with_data(n).logpdf(x), small_model().data, SMALL_POINT
    ),
    "with_yields": lambda: alone(
        lambda s, x: small_model().with_yields({"signal": s}).logpdf(x), np.array([5.0, 9.0]), SMALL_POINT
    ),
    "with_priors": lambda: alone(small_model().with_priors({"mu": "LogNormal(0, 1)"}).logpdf, SMALL_POINT),
    "unconstrained": lambda: alone(dualmode.blackjax.unconstrained(small_model()).logdensity, SMALL_POINT),
}

VALUE_ONLY = {
    "fit": lambda: alone(lambda data: tuple(dm.fit(small_model(), data=data)), small_model().data),
    "fisher_information": lambda: alone(small_model().fisher_information, SMALL_POINT),
    "sample_data": lambda: alone(
        lambda x: small_model().sample_data(jax.random.key((1000 * x[0]).astype(int)), x), SMALL_POINT
    ),
}

EVERYTHING = SMOOTH | VALUE_ONLY
# The other ways of writing a kernel reach XLA as these do.
SAMPLE = ["logpdf", "cumprod", "wave-jax", "normal-numpy", "reversible_scan", "invertible"]


def every(cases):
    marked = [pytest.param(name, marks=[] if name in SAMPLE else [pytest.mark.slow]) for name in cases]
    return pytest.mark.parametrize("name", marked)


@functools.cache
def authored_sine():
    return dm.kernel(
        np.sin,
        jvp=lambda x, t: np.cos(x[0]) * t[0],
        vjp=lambda x, c: (np.cos(x[0]) * c,),
        hvp=lambda x, c, t: (-np.sin(x[0]) * c * t[0],),
        out=lambda x: x,
        backend="numpy",
    )


def four(x):
    return np.stack([x * (1 + 0.01 * i) for i in range(4)])


def over_first(f):
    return lambda first, *shared: jax.vmap(lambda x: f(x, *shared))(first)


def derivatives(batched, name):
    """The values; and if there are any, a gradient by all arguments and its own derivative."""
    if name in VALUE_ONLY:
        return batched

    def total(*args):
        return sum(jnp.sin(0.1 * y).real.sum() for y in jax.tree.leaves(batched(*args)))

    def both(*args):
        gradient = jax.grad(total, tuple(range(len(args))))
        return batched(*args), gradient(*args) if name == "metric" else jax.jvp(gradient, args, args)

    return both


@functools.cache
def on_one_device(name):
    _, plain, (first, *shared) = EVERYTHING[name]()
    return jax.device_get(jax.jit(derivatives(over_first(plain), name))(four(first), *shared))


@every(EVERYTHING)
@pytest.mark.parametrize("kind", [AUTO, EXPLICIT], ids=str)
@pytest.mark.sampled(one_in=2)
@pytest.mark.covering("name", "kind")
def test_a_sharded_batch_is_never_gathered(name, kind):
    op, _, (first, *shared) = EVERYTHING[name]()
    expected = on_one_device(name)
    with jax.set_mesh(jax.make_mesh((2,), ("d",), (kind,))):
        args = jax.device_put(four(first), jax.P("d")), *shared
        compiled = jax.jit(derivatives(over_first(op), name)).lower(*args).compile()
        found = compiled(*args)
    assert_agree(found, expected)
    assert "all-gather" not in compiled.as_text()
    whole_batches = re.findall(r"= \(?\w+\[4[],].* custom_call_target=\"dualmode\"", compiled.as_text())
    assert whole_batches == []
    assert jax.tree.leaves(found)[0].addressable_shards[0].data.shape[0] == 2


@every(EVERYTHING)
@pytest.mark.parametrize("kind", [AUTO, pytest.param(EXPLICIT, marks=pytest.mark.slow)], ids=str)
@pytest.mark.covering("name", "kind")
def test_shard_map_with_its_checks(name, kind):
    op, _, (first, *shared) = EVERYTHING[name]()
    expected, specs = on_one_device(name), (jax.P("d"), *[jax.P()] * len(shared))
    with jax.set_mesh(jax.make_mesh((2,), ("d",), (kind,))):
        mapped = jax.shard_map(over_first(op), in_specs=specs, out_specs=jax.P("d"))
        found = jax.jit(derivatives(mapped, name))(jax.device_put(four(first), jax.P("d")), *shared)
    assert_agree(found, expected, 1e-6 if name == "fit" else 1e-9)  # rounding can change a fit's last step


ANY_LENGTH = ["reversible_scan", "invertible", "custom_ivjp", "metric", "linear", "wave-jax", "wave-c"]


@every([*ANY_LENGTH, "cumprod", "window", "any window", "swirl-numpy", "with_yields"])
@pytest.mark.parametrize("kind", [AUTO, EXPLICIT], ids=str)
@pytest.mark.sampled(one_in=2)
@pytest.mark.covering("name", "kind")
def test_the_operand_of_one_point_may_be_sharded(name, kind):
    op, plain, args = SMOOTH[name]()
    first, *shared = (x[:2] if name in ANY_LENGTH and x.ndim else x for x in args)
    expected = jax.jit(derivatives(plain, name))(first, *shared)
    with jax.set_mesh(jax.make_mesh((2,), ("d",), (kind,))):
        found = jax.jit(derivatives(op, name))(jax.device_put(first, jax.P("d")), *shared)
    assert_agree(found, expected)


@pytest.mark.parametrize("name", ["cumprod", "window"])
@pytest.mark.parametrize("kind", [AUTO, EXPLICIT], ids=str)
def test_the_other_axes_of_a_product_stay_sharded(name, kind):
    op, _, _ = CASES[name]()
    with jax.set_mesh(jax.make_mesh((2,), ("d",), (kind,))):
        x = jax.device_put(GRID, jax.P("d"))
        compiled = jax.jit(derivatives(op, name)).lower(x).compile()
        assert {y.addressable_shards[0].data.shape[0] for y in jax.tree.leaves(compiled(x))} == {1}
    assert "all-gather" not in compiled.as_text()


@pytest.mark.parametrize("kind", [AUTO, EXPLICIT], ids=str)
@pytest.mark.parametrize("transform", [jax.jit, lambda f: f], ids=["jit", "eager"])
def test_each_point_of_a_sharded_batch_is_computed_once(kind, transform):
    seen = []
    op = dm.kernel(lambda x: seen.append(float(x[0])) or 2 * x, out=lambda x: x, backend="numpy")
    x = np.arange(24.0).reshape(8, 3)
    sharding = jax.NamedSharding(jax.make_mesh((2,), ("d",), (kind,)), jax.P("d"))
    assert_agree(transform(jax.vmap(op))(jax.device_put(x, sharding)), 2 * x)
    assert sorted(seen) == x[:, 0].tolist()


@pytest.mark.parametrize("kind", [AUTO, EXPLICIT], ids=str)
def test_leading_axes_of_a_models_arguments_are_a_sharded_batch(kind):
    model = small_model().with_priors({"mu": "HalfNormal(2)"})

    def methods(pars, signal):
        varied = model.with_yields({"signal": signal})
        return model.logpdf(pars), varied.logpdf(pars[0]), varied.expected_data(pars)

    def placed(pars, signal):
        varied = model.with_yields({"signal": signal})
        return model.logpdf(pars), varied.logpdf(SMALL_POINT), varied.expected_data(pars)

    args = four(SMALL_POINT), four(np.array([5.0, 9.0]))
    expected = jax.jit(methods)(*args)
    with jax.set_mesh(jax.make_mesh((2,), ("d",), (kind,))):
        args = jax.device_put(args, jax.P("d"))
        compiled = jax.jit(placed).lower(*args).compile()
        assert_agree(compiled(*args), expected)
    assert "all-gather" not in compiled.as_text()


def test_a_batch_that_doesnt_divide_among_the_devices_has_no_padding():
    seen = []
    op = dm.kernel(lambda x: seen.append(float(x)) or 2 * x, out=lambda x: x, backend="numpy")
    with jax.set_mesh(jax.make_mesh((2,), ("d",), (AUTO,))):
        found = jax.jit(lambda x: jax.vmap(op)(x[:3]))(jax.device_put(np.arange(1.0, 5), jax.P("d")))
    assert_agree(found, [2.0, 4, 6])
    assert set(seen) == {1, 2, 3}


def test_drift_on_one_device_is_caught():
    def final(rate):
        return dm.reversible_scan(lambda x, _: x * rate + 1, lambda x, _: (x - 1) / rate, rate, length=200)

    rates = np.array([1.0, 0.5])
    with jax.set_mesh(jax.make_mesh((2,), ("d",), (AUTO,))):
        mapped = jax.shard_map(jax.vmap(jax.grad(final)), in_specs=jax.P("d"), out_specs=jax.P("d"))
        with pytest.raises(Exception, match="drifted"):
            jax.block_until_ready(jax.jit(mapped)(rates))


@pytest.mark.parametrize("way", ["jax", "numpy", "numba"])
@pytest.mark.parametrize(("dtype", "number"), [(np.float32, 2.5), (np.float32, 2), (np.complex64, 2.5)])
def test_a_python_number_takes_the_precision_beside_it(way, dtype, number):
    op = dm.kernel(
        lambda x, a: x * a, jvp=lambda x, t: t[0] * x[1], out=lambda x, a: x, nondiff=1, backend=way
    )
    x = jnp.arange(3, dtype=dtype)
    for found in (op(x, number), *jax.jit(lambda a: jax.jvp(lambda x: op(x, a), (x,), (x,)))(number)):
        assert (found.dtype, found.tolist()) == (dtype, (x * number).tolist())


def test_python_numbers_alone_give_a_weak_result():
    for sine in (jnp.sin, authored_sine()):
        assert (sine(2.0) * np.ones(3, np.float32)).dtype == np.float32
        assert (sine(np.float64(2)) * np.ones(3, np.float32)).dtype == np.float64


def exported(f, *specs):
    allowed = [jax.export.DisabledSafetyCheck.custom_call("dualmode")]
    return jax.export.export(jax.jit(f), disabled_checks=allowed)(*specs)


def symbolic(x, shape):
    return jax.ShapeDtypeStruct(jax.export.symbolic_shape(shape, like=x.shape), x.dtype)


@every([name for name in SMOOTH if name not in ("reversible_scan", "invertible")])
def test_export_with_a_symbolic_batch(name):
    op, _, (first, *shared) = SMOOTH[name]()
    program = exported(derivatives(over_first(op), name), symbolic(four(first), "b, ..."), *shared)
    assert_agree(program.call(four(first), *shared), on_one_device(name))


def test_export_of_a_scan_needs_no_callback_when_it_rejects():
    scan = functools.partial(dm.reversible_scan, on_drift="reject")
    function = derivatives(over_first(functools.partial(pendulum, scan)), "reversible_scan")
    program = exported(function, symbolic(four(VECTOR), "b, 3"), np.array(2.0))
    assert_agree(program.call(four(VECTOR), np.array(2.0)), on_one_device("reversible_scan"))


def test_export_with_symbolic_leading_axes():
    model, pars = small_model(), four(SMALL_POINT)
    assert_agree(exported(model.logpdf, symbolic(pars, "b, 7")).call(pars[:3]), model.logpdf(pars[:3]))
    rows = exported(lambda x: dm.cumprod(x, 1), symbolic(pars, "b, 7"))
    assert_agree(rows.call(pars[:3]), np.cumprod(pars[:3], 1))


@pytest.mark.parametrize("op", [dm.cumprod, authored_sine()], ids=["built in", "authored"])
def test_export_says_why_a_points_own_length_cant_be_symbolic(op):
    with pytest.raises(TypeError, match="Only a batch can be symbolic"):
        exported(op, symbolic(VECTOR, "n"))
