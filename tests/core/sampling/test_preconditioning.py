from dataclasses import replace

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from scipy import special, stats

import dualmode as dm
from dualmode.density.bounds import FAR, SoftBounds
from dualmode.density.chart import Chart, apply_chart, reference
from dualmode.density.charted import Charted
from dualmode.density.low_rank import LowRank
from dualmode.density.warp import Warp
from dualmode.optimize.head_start import led_uphill
from dualmode.optimize.laplace import laplace
from dualmode.optimize.peaks import NoLaplaceError, Terrain
from dualmode.sampling.jax_chains import off_resonance
from dualmode.sampling.metric import refine, widest
from support.agreement import assert_agree

ROOT = np.random.default_rng(0).normal(size=(6, 6)) * np.logspace(-3, 2, 6)
PRECISION, MEAN = np.linalg.inv(ROOT @ ROOT.T), np.arange(6.0)


def whitened(problem):
    plain = Charted(problem.density(), Chart.of(problem))
    return replace(plain, chart=laplace(plain, problem.mirrored, np.random.default_rng(0)).chart)


def normal():
    return dm.Problem(lambda x: -(x - MEAN) @ PRECISION @ (x - MEAN) / 2, np.full(6, 0.3))


def test_a_bend_off_the_centre_is_found():
    """x is a warped normal variable, whose bend is sharper than its spread and lies to one side of it."""
    warp = Warp.of(np.array([0.9]))

    def logdensity(x):
        shifted = x + 3 * warp.sinh
        s = shifted * warp.cosh - jnp.sqrt(shifted**2 + 9) * warp.sinh
        return (-(((s - 1) / 2.5) ** 2) / 2 - jnp.log(warp.slope(s, jnp))).sum()

    problem = dm.Problem(logdensity, np.zeros(1))
    normal_draws = stats.norm.ppf((np.arange(4000)[:, None] + 0.5) / 4000)
    draws = warp.apply(1 + 2.5 * normal_draws)
    plain = Chart.of(problem)
    first = plain.whitened(plain.unconstrain(draws).mean(0), plain.unconstrain(draws).var(0)[:, None])
    points = first.unconstrain(draws)
    chart = refine(Charted(problem.density(), first), points)
    assert np.abs(chart.from_other(first, points) - normal_draws).mean() < 0.02
    assert widest(chart, chart.from_other(first, points)) == pytest.approx(1, abs=0.02)


def test_a_normal_density_becomes_standard():
    u = np.linspace(-1, 1, 6)
    _, gradient = whitened(normal()).value_and_grad(u)
    assert_agree(gradient, -u, 0.02)


def test_refinement_recovers_a_wrong_metric_from_few_draws():
    right = whitened(normal())
    wrong = right.chart.whitened(np.zeros(6), np.diag([0.3, 0.5, 1, 1, 2, 3]))
    draws = MEAN + np.random.default_rng(1).normal(size=(40, 6)) @ ROOT.T
    better = replace(right, chart=refine(replace(right, chart=wrong), wrong.unconstrain(draws)))
    curvature = better.gradients(np.zeros((1, 6))) - better.gradients(np.eye(6))
    np.testing.assert_allclose(np.linalg.eigvalsh(curvature), 1, atol=0.15)


def test_gradients_in_a_chart_include_its_jacobian(example):
    charted, (u, t) = whitened(example.as_problem()), np.random.default_rng(0).normal(size=(2, 72))
    (ahead, behind), _ = charted.value_and_grad(np.array([u + 1e-5 * t, u - 1e-5 * t]))
    _, gradient = charted.value_and_grad(u)
    assert_agree(gradient @ t, (ahead - behind) / 2e-5, 1e-6)
    assert_agree(charted.chart.unconstrain(charted.chart.constrain(u)), u, 1e-8)


def test_the_hessian_in_a_chart_is_that_of_plain_jax(example):
    problem = example.as_problem()
    chart, u = Chart.of(problem), np.random.default_rng(0).normal(size=72)

    def plain(u):
        x, log_jacobian, _ = reference((), u, *chart.operands)
        return example.logpdf(x) + log_jacobian

    assert_agree(Charted(problem.density(), chart).hessian(u), jax.jit(jax.hessian(plain))(u))


def test_the_native_chart_keeps_its_digits_next_to_a_bound(build):
    """x = corner × log(1 + exp(z / corner)) is tiny there, and 1 + exp(z / corner) would round it away."""
    u = -np.geomspace(0.1, 600, 23)
    bounds = SoftBounds.plain(np.zeros(23), np.full(23, FAR), np.ones(23))
    chart = Chart(bounds, np.arange(23), np.zeros(23))
    with mpmath.workdps(300):
        expected = [float(mpmath.log(1 + mpmath.exp(z))) for z in u]
    np.testing.assert_allclose(chart.constrain(u), expected, rtol=1e-13)
    np.testing.assert_allclose(chart.slopes(u), special.expit(u), rtol=1e-13)


@pytest.mark.parametrize("metric", [None, "dense", "low rank"])
def test_the_native_chart_against_its_reference(metric, example, build):
    chart = Chart.of(example.as_problem())
    chart = replace(chart, bounds=type(chart.bounds)(*(x[1:] for x in chart.bounds)), index=chart.index[1:])
    if metric == "low rank":
        directions, _ = np.linalg.qr(np.random.default_rng(2).normal(size=(71, 3)))
        chart = chart.stretched(np.ones(71), np.full(71, 0.7), LowRank(directions.T, np.array([0.1, 2, 5])))
    if metric == "dense":  # the first few stay straight
        chart = replace(
            chart.whitened(np.ones(71), np.eye(71) + 0.5),
            warp=Warp.of(np.linspace(-1, 1, 71) * (np.arange(71) > 7)),
            centre=np.full(71, 0.2),
        )
    if metric:
        inside = np.random.default_rng(1).normal(0, 0.05, 71)
        assert_agree(chart.unconstrain(chart.constrain(inside)), inside, 1e-7)
    u, t = 8 * np.random.default_rng(0).normal(size=(2, 71))  # well past many bounds

    def everything(f):
        y, pull = jax.vjp(f, u)
        _, bent = jax.jvp(jax.grad(lambda u: sum(jnp.sin(part).sum() for part in f(u))), (u,), (t,))
        return y, pull(jax.tree.map(jnp.cos, y)), jax.jvp(f, (u,), (t,))[1], bent

    operands = jax.device_put(chart.operands)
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
    with pytest.raises(NoLaplaceError, match=reason):
        whitened(dm.Problem(logdensity, np.full(10, 0.3)))


def test_without_a_second_order_rule_the_metric_comes_from_gradients():
    @jax.custom_jvp
    def opaque(x):
        return -(x - MEAN) @ PRECISION @ (x - MEAN) / 2

    opaque.defjvps(lambda t, _, x: jax.pure_callback(lambda x: PRECISION @ (MEAN - x), x, x) @ t)
    u = np.linspace(-1, 1, 6)
    _, gradient = whitened(dm.Problem(opaque, np.full(6, 0.3))).value_and_grad(u)
    assert_agree(gradient, -u, 0.02)


def test_step_sizes_are_kept_where_some_tree_spans_between_half_a_period_and_a_whole_one():
    sizes = np.geomspace(0.01, 2, 500)
    safe = np.asarray(off_resonance(sizes))
    spans = safe[:, None] * (2.0 ** np.arange(1, 12) - 1) / np.pi
    assert ((spans > 1.04) & (spans < 1.77)).any(1).all()
    assert ((0.7 * sizes < safe) & (safe <= sizes)).all()


def test_the_native_fit_leads_far_starts_to_the_peak(example):
    problem = example.as_problem()
    charted = Charted(problem.past_walls(0).density(), Chart.of(problem))
    peak = Terrain(charted).peak_above(np.zeros(charted.chart.size))
    starts = np.random.default_rng(0).uniform(-2, 2, (4, charted.chart.size))
    assert peak.distances(starts).min() > 10
    assert peak.distances(led_uphill(charted, starts)).max() < 1
