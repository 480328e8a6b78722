from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import dualmode.blackjax
from dualmode.density.chart import Chart, apply_chart, reference
from dualmode.optimize.laplace import Target, try_laplace
from dualmode.sampling.jax_chains import off_resonance
from dualmode.sampling.running import workspace_target
from dualmode.sampling.settings import Settings
from dualmode.sampling.stages import refine
from support.agreement import assert_agree

ROOT = np.random.default_rng(0).normal(size=(6, 6)) * np.logspace(-3, 2, 6)
PRECISION, MEAN = np.linalg.inv(ROOT @ ROOT.T), np.arange(6.0)


def target_of(logdensity, size):
    derivatives = jax.jit(jax.value_and_grad(logdensity)), jax.jit(jax.hessian(logdensity))
    return Target(*derivatives, Chart.unbounded(np.full(size, 0.3)), np.zeros((1, size)))


def normal(x):
    return -(x - MEAN) @ PRECISION @ (x - MEAN) / 2


def test_a_normal_density_becomes_standard():
    target = target_of(normal, 6)
    chart, u = try_laplace(target), np.linspace(-1, 1, 6)
    assert_agree(target.in_chart(chart, u)[1], -u, 0.02)


def test_refinement_recovers_a_wrong_metric_from_few_draws():
    target = target_of(normal, 6)
    wrong = try_laplace(target).whitened(np.zeros(6), np.diag([0.3, 0.5, 1, 1, 2, 3]))
    better = refine(
        target, wrong, wrong.unconstrain(MEAN + np.random.default_rng(1).normal(size=(40, 6)) @ ROOT.T)
    )
    curvature = target.gradients(better, np.zeros((1, 6))) - target.gradients(better, np.eye(6))
    np.testing.assert_allclose(np.linalg.eigvalsh(curvature), 1, atol=0.15)


def test_gradients_in_a_chart_include_its_jacobian(example):
    target = workspace_target(example, Settings())
    chart, (u, t) = try_laplace(target), np.random.default_rng(0).normal(size=(2, 72))
    ahead, behind = (target.in_chart(chart, u + step * t)[0] for step in (1e-5, -1e-5))
    assert_agree(target.in_chart(chart, u)[1] @ t, (ahead - behind) / 2e-5, 1e-6)
    assert_agree(chart.unconstrain(chart.constrain(u)), u, 1e-8)


@pytest.mark.parametrize("whiten", [False, True])
def test_the_native_chart_against_its_reference(whiten, example, build):
    chart = workspace_target(example, Settings()).chart
    chart = replace(chart, bounds=type(chart.bounds)(*(x[1:] for x in chart.bounds)), index=chart.index[1:])
    chart = chart.whitened(np.ones(71), np.eye(71) + 0.5) if whiten else chart
    u, t = 8 * np.random.default_rng(0).normal(size=(2, 71))  # well past many bounds

    def everything(f):
        y, pull = jax.vjp(f, u)
        return y, pull(jax.tree.map(jnp.cos, y)), jax.jvp(f, (u,), (t,))[1]

    operands = jax.device_put(chart.operands())
    expected = jax.jit(lambda: everything(lambda u: reference((), u, *operands)[:2]))()
    assert_agree(everything(lambda u: apply_chart(u, operands)), expected)


@pytest.mark.parametrize(
    ("logdensity", "reason"),
    [
        (lambda x: -(x[0] ** 2) / 18 - 4.5 * x[0] - (x[1:] ** 2).sum() * jnp.exp(-x[0]) / 2, "funnel"),
        (lambda x: x.sum(), "no peak"),
    ],
)
def test_no_usable_mode(logdensity, reason):
    with pytest.warns(UserWarning, match=f"Not preconditioning: .*{reason}"):
        assert try_laplace(target_of(logdensity, 10)) is None


def test_without_a_second_order_rule_the_sampler_adapts_by_itself():
    @jax.custom_jvp
    def opaque(x):
        return -((x / 30) ** 2).sum() / 2

    opaque.defjvps(lambda t, _, x: jax.pure_callback(lambda x: -x / 900, x, x) @ t)
    with pytest.warns(UserWarning, match="has no Hessian"):
        result = dualmode.blackjax.sample(
            opaque, init=np.ones(1), draws=500, warmup=200, chains=1, progress=False
        )
    assert result["posterior"].attrs["preconditioned"] == 0
    assert result["posterior"]["x"].std() == pytest.approx(30, rel=0.25)


def test_step_sizes_are_kept_where_some_tree_spans_between_half_a_period_and_a_whole_one():
    sizes = np.geomspace(0.01, 2, 500)
    safe = np.asarray(off_resonance(sizes))
    spans = safe[:, None] * (2.0 ** np.arange(1, 12) - 1) / np.pi
    assert ((spans > 1.04) & (spans < 1.77)).any(1).all()
    assert ((0.7 * sizes < safe) & (safe <= sizes)).all()
