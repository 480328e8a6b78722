"""What the primitives compile to, and how they fail."""

import pickle
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest

import dualmode as dm
from dualmode import _host
from dualmode.contract import Call, Rule, Term, evaluate
from support.agreement import assert_agree, custom_calls, hvp
from support.kernels import SMALL_POINT, small_logpdf, small_model


def native_calls(f, *args):
    return [
        line for line in jax.jit(f).lower(*args).as_text().splitlines() if "custom_call @dualmode" in line
    ]


@pytest.mark.quick
def test_a_batch_of_points_and_tangents_is_one_call_that_shares_the_table(example):
    def products(points, tangents):
        return jax.vmap(lambda x: jax.vmap(lambda t: hvp(example.logpdf, x, t))(tangents))(points)

    [call] = native_calls(products, np.tile(example.init, (5, 1)), np.ones((3, 72)))
    assert f"tensor<1x1x{example.table.size}xui8>" in call
    assert "tensor<5x1x72xf64>" in call


@pytest.mark.quick
def test_gradient_in_scan_and_hessian_are_one_call_each(example):
    def descend(x):
        return jax.lax.scan(lambda x, _: jax.value_and_grad(example.logpdf)(x)[::-1], x, length=3)

    assert custom_calls(descend, example.init) == 1
    assert custom_calls(jax.hessian(example.logpdf), example.init) == 1


def test_symbolic_zeros_are_not_passed(example):
    [call] = native_calls(
        lambda x, data: hvp(lambda p: example.logpdf(p, data), x, x), example.init, example.data
    )
    assert len(re.findall(f"tensor<{example.data.size}xf64>", call)) == 1  # no tangent or result for the data


def test_a_third_derivative_is_refused():
    with pytest.raises(dm.MissingRuleError, match="third derivative"):
        jax.jacfwd(jax.hessian(small_model().logpdf))(SMALL_POINT)


def test_a_nonlinear_kernel_has_no_transpose():
    with pytest.raises(dm.MissingRuleError, match="not linear"):
        jax.linear_transpose(small_model().expected_yields, SMALL_POINT)(np.ones(3))


@pytest.mark.quick
def test_a_batch_on_several_threads_equals_single_points(example):
    points = example.init + 0.01 * np.random.default_rng(0).normal(size=(600, 72))
    single = jax.jit(jax.value_and_grad(example.logpdf))
    with ThreadPoolExecutor(3) as pool:
        expected = jax.tree.map(lambda *rows: np.stack(rows), *pool.map(single, points))
    assert_agree(jax.jit(jax.vmap(single))(points), expected, 0)


def test_the_likelihoods_own_jvp():
    model, rng = small_model(), np.random.default_rng(0)
    tangents = rng.normal(size=7), rng.normal(size=9)
    primals = SMALL_POINT, model.table, model.data
    [found] = evaluate(
        Term(model.density_kernel(), Rule.jvp, (0,), primals, tangents={0: tangents[0], 2: tangents[1]})
    )
    assert_agree(found, jax.jvp(small_logpdf, (SMALL_POINT, model.data), tangents)[1])


def test_models_are_pytrees_that_pickle_and_export():
    model, traces = small_model(), []
    expected = small_logpdf(SMALL_POINT, model.data)
    logpdf = jax.jit(lambda m, x: traces.append(1) or m.logpdf(x))
    assert_agree(logpdf(model, SMALL_POINT), expected)
    assert_agree(logpdf(pickle.loads(pickle.dumps(model)), SMALL_POINT), expected)
    assert len(traces) == 1
    exported = jax.export.export(
        jax.jit(model.logpdf), disabled_checks=[jax.export.DisabledSafetyCheck.custom_call("dualmode")]
    )(SMALL_POINT)
    assert_agree(exported.call(SMALL_POINT), expected)


def test_eager_calls_work_with_jit_disabled():
    with jax.disable_jit():
        assert_agree(small_model().logpdf(SMALL_POINT), small_logpdf(SMALL_POINT, small_model().data))


def test_a_damaged_table_is_an_error():
    model = small_model()
    kernel = model.yields_kernel
    with pytest.raises(ValueError, match="cut short"):
        kernel(SMALL_POINT, model.table[:-8])
    with pytest.raises(Exception, match="table is damaged"):
        kernel(SMALL_POINT, np.full_like(model.table, 255))[0].block_until_ready()


def test_a_result_of_the_wrong_size_is_never_written():
    model, result = small_model(), np.zeros(2)
    plan = Call(model.yields_kernel, Rule.value, (0,)).plan(0)
    with pytest.raises(ValueError, match="wrong shape"):
        _host.run("histfactory.yields", plan, [SMALL_POINT, model.table], [result])
    assert not result.any()


def test_a_call_that_has_passed_its_checks_vouches_for_no_other():
    model = small_model()
    plan = Call(model.yields_kernel, Rule.value, (0,)).plan(0)

    def yields(point, result):
        _host.run("histfactory.yields", plan, [point, model.table], [result])
        return result

    kept = [yields(SMALL_POINT * scale, np.zeros(model.n_bins)) for scale in (1.0, 1.1, 1.2)]
    assert_agree(np.array(kept), model.expected_yields(np.outer([1.0, 1.1, 1.2], SMALL_POINT)))
    for point, result in (
        (SMALL_POINT[:-1].copy(), np.zeros(model.n_bins)),
        (SMALL_POINT, np.zeros(model.n_bins - 1)),
        (SMALL_POINT, np.zeros(model.n_bins, np.float32)),
    ):
        with pytest.raises((TypeError, ValueError)):
            yields(point, result)
        assert not result.any()


def test_more_call_sites_in_a_loop_than_a_thread_remembers():
    def totals(cumprod):
        def step(x, _):
            return 1.01 * x, sum(cumprod(x[:length]).sum() for length in range(1, 21))

        return jax.lax.scan(step, np.linspace(0.5, 1.5, 20), length=3)[1]

    assert_agree(totals(dm.cumprod), totals(lambda x: jax.numpy.exp(jax.numpy.log(x).cumsum())))


def test_importing_changes_no_jax_setting():
    code = (
        "import jax; before = dict(jax.config.values); import dualmode.primitives, dualmode.histfactory;"
        "assert all(jax.config.values[key] == value for key, value in before.items())"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_an_unknown_build_is_refused():
    with pytest.raises(ValueError, match=dm.simd.current()):
        dm.simd.select("avx1024")
