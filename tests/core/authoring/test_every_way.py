"""What every way of writing a kernel offers, beyond the shared transformations."""

import os
import pickle
import subprocess
import sys

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pymc as pm
import pytest
from numpyro.infer.util import potential_energy
from scipy import stats

import dualmode as dm
import dualmode_numpyro as dn
import dualmode_pymc as dp
from support import authored
from support.agreement import assert_agree, custom_calls
from support.kernels import CASES
from support.pytensor_graphs import BACK_ENDS

all_ways = pytest.mark.parametrize("way", authored.WAYS)
native_ways = pytest.mark.parametrize("way", authored.WAYS[1:])


@pytest.mark.parametrize("name", CASES)
@pytest.mark.sampled(one_in=3)
def test_check_accepts_right_rules(name):
    op, _, args = CASES[name]()
    assert dm.check(op, *args) is None


@all_ways
def test_aux_comes_from_the_same_call(way):
    normal, wave, x = authored.kernel("normal", way), authored.kernel("wave", way), np.array([0.3, -1.2, 2.0])
    assert_agree(jax.grad(normal, has_aux=True)(1.0, 0.0, 2.0), (-0.25, 0.5))
    assert_agree(jax.hessian(normal, has_aux=True)(1.0, 0.0, 2.0), (-0.25, 0.5))
    assert_agree(jax.vmap(normal, (0, None, None))(x, 0.0, 2.0)[1], x / 2)
    assert jax.jvp(lambda x: wave((x, 1.5), np.int32(3), gain=0.7), (x,), (x,), has_aux=True)[2] == 2
    assert jax.vjp(lambda x: wave((x, 1.5), np.int32(3), gain=0.7), x, has_aux=True)[2] == 2
    assert custom_calls(jax.value_and_grad(normal, has_aux=True), 1.0, 0.0, 2.0) == (way != "jax")


POINT = {"a": np.log(np.log(2)), "b": -np.log(3), "x": np.log(2)}
KNOWN = -2.74961873, [0.30685282, 0, 0]


@all_ways
def test_as_a_numpyro_distribution(way):
    def model():
        a, b = numpyro.sample("a", dist.Exponential(1.0)), numpyro.sample("b", dist.InverseGamma(0.5, 0.5))
        numpyro.sample("x", dn.distribution(authored.kernel("normal", way))(a, b))

    value, gradient = jax.jit(jax.value_and_grad(lambda at: -potential_energy(model, (), {}, at)))(POINT)
    assert_agree((value, list(gradient.values())), KNOWN, 1e-8)


@all_ways
@pytest.mark.sampled(one_in=3)
def test_as_a_pymc_distribution_on_each_back_end_and_in_jax(way):
    with pm.Model() as model:
        a, b = pm.Exponential("a", 1), pm.InverseGamma("b", 0.5, 0.5)
        dp.distribution(authored.kernel("normal", way), signature="(),(),()->()")("x", a, b)
    point = dict(zip(model.initial_point(), POINT.values(), strict=True))
    for mode in BACK_ENDS.values():
        value, gradient = model.compile_fn([model.logp(), model.dlogp()], mode=mode)(point)
        assert_agree((value, gradient.tolist()), KNOWN, 1e-8)
    value, gradient = jax.jit(jax.value_and_grad(dp.to_jax(model).logdensity))(point)
    assert_agree((value, list(gradient.values())), KNOWN, 1e-8)


@all_ways
def test_both_plugins_take_it_as_a_term_and_record_its_aux(way):
    normal = authored.kernel("normal", way)
    with numpyro.handlers.trace() as trace:
        dn.factor("term", normal, 1.0, 0.0, 2.0)
        dn.deterministic("value", normal, 1.0, 0.0, 2.0)
    with pm.Model() as model:
        dp.Potential("term", normal, 1.0, 0.0, 2.0)
        dp.Deterministic("value", normal, 1.0, 0.0, 2.0)
    logp = stats.norm.logpdf(1, 0, 2)
    for name, expected in {"term_aux": 0.5, "value_aux": 0.5, "value": logp}.items():
        assert_agree([trace[name]["value"], model[name].eval(mode=BACK_ENDS["perform"])], [expected] * 2)
    assert_agree([trace["term"]["fn"].log_factor, model.logp().eval(mode=BACK_ENDS["perform"])], [logp] * 2)


@native_ways
def test_errors_keep_their_message_and_rejections_stay_in_their_row(way):
    normal = authored.kernel("normal", way)
    with pytest.raises(Exception, match="sd is negative"):
        jax.block_until_ready(jax.jit(normal)(1.0, 0.0, -1.0))
    with pytest.raises(Exception, match="sd is negative"):
        dp.as_op(normal)(1.0, 0.0, -1.0)[0].eval(mode=BACK_ENDS["perform"])
    (values, _), slopes = jax.vmap(jax.value_and_grad(normal, has_aux=True), (0, None, None))(
        np.array([1, 1e4]), 0.0, 2.0
    )
    assert (values[1], slopes.tolist()) == (-np.inf, [-0.25, 0])


@pytest.mark.slow
def test_pickles_and_cached_programs_in_new_processes(tmp_path):
    def scaled(factor):  # different kernels with one name and one source
        return dm.kernel(
            lambda x, *_: (factor * x, x), out=lambda x, *_: (x, x), has_aux=True, backend="numpy"
        )

    ops = [*(authored.kernel("normal", way) for way in authored.WAYS), scaled(2), scaled(3)]
    expected = [stats.norm.logpdf(1, 0, 2)] * 5 + [2, 3]
    code = (
        "import pickle, sys, jax; hits = [];"
        "jax.monitoring.register_event_listener(lambda e, **_: hits.append(e.endswith('/cache_hits')));"
        "ops = pickle.load(sys.stdin.buffer); results = [float(jax.jit(op)(1.0, 0.0, 2.0)[0]) for op in ops];"
        "pickle.dump((results, sum(hits)), sys.stdout.buffer)"
    )
    environment = os.environ | {
        "JAX_ENABLE_X64": "1",
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    for order, least_hits in ((1, 0), (-1, 6)):
        sent = pickle.dumps(ops[::order])
        done = subprocess.run(
            [sys.executable, "-c", code], input=sent, env=environment, stdout=subprocess.PIPE, check=True
        )
        results, hits = pickle.loads(done.stdout)
        assert_agree(results, expected[::order])
        assert hits >= least_hits


@pytest.mark.slow
def test_a_jax_kernel_in_spawned_pymc_chains():
    with pm.Model() as model:
        dp.Potential("term", authored.kernel("normal", "jax"), pm.Flat("x"), 3.0, 2.0)
    posterior = dp.sample(model, draws=600, warmup=100, chains=2, progress=False)["posterior"]
    assert (posterior["x"].mean(), posterior["x"].std()) == pytest.approx((3, 2), abs=0.35)
    assert_agree(posterior["term_aux"].values, (posterior["x"].values - 3) / 2)
