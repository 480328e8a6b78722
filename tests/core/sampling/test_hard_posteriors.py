"""Modes, walls, funnels and bent ridges, against quadrature and exact draws."""

import functools
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pytest
from scipy import stats

import dualmode as dm
import dualmode_numpyro as dn
from dualmode import histfactory, native
from dualmode.histfactory.kernel import from_table
from dualmode.sampling import metric
from dualmode.sampling.convergence import convergence
from dualmode.sampling.registry import find_sampler, installed
from dualmode.sampling.statistics import OUTCOMES
from support import published
from support.agreement import assert_agree
from support.workspaces import MU, modifier, sample, workspace

# Each kind of processor rounds differently, and so has other draws. A warning fails a test unless it is
# one that a sound run raises by chance: an R-hat just past its limit, or a framework's stray divergence.
pytestmark = pytest.mark.filterwarnings(
    r"error:(?!R-hat is above 1\.01.* at worst 1\.01|\d transitions? diverged.* Use the sampler native)"
    ":dualmode.ConvergenceWarning"
)

every_sampler = pytest.mark.parametrize(
    "sampler",
    [pytest.param(name, marks=[pytest.mark.slow] * (name != "native")) for name in sorted(installed())],
)


def pars_of(posterior):
    return posterior["posterior"]["pars"].values


def on_a_grid(model, *axes):
    """The posterior's mass at each point, and the points."""
    points = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)
    log_density = np.asarray(model.logpdf(points))
    mass = np.exp(log_density - log_density.max())
    return mass / mass.sum(), points


def one_sided():
    """The control region needs `a` at about +1 or -1, and the signal region's background depends on which."""
    shift = modifier("histosys", "a", {"hi_data": [1200.0], "lo_data": [1180.0]})
    scaling = modifier("normsys", "a", {"hi": 1.2, "lo": 0.8})
    control = [1200], sample("s", [0.001], MU), sample("b", [1000.0], shift)
    signal = [40], sample("s", [5.0], MU), sample("b", [30.0], scaling)
    return histfactory.load(workspace({"CR": control, "SR": signal}))


def walled(scale=1.0):
    """The empty bin's rate is 0 at a = -0.5."""
    shift = modifier("histosys", "a", {"hi_data": [1.5 * scale], "lo_data": [-0.5 * scale]})
    empty = [0], sample("b", [0.5 * scale], shift)
    return histfactory.load(workspace({"empty": empty, "SR": ([4], sample("s", [2.0], MU))}))


@pytest.mark.parametrize("seed", range(3))
def test_two_modes_get_their_weights(seed):
    model = one_sided()
    mass, points = on_a_grid(model, np.linspace(-3, 3, 600), np.linspace(0.01, 9.99, 500))
    posterior = native.sample(model, seed=seed, draws=4000, progress=False)
    assert (pars_of(posterior)[..., 0] < 0).mean() == pytest.approx(mass[points[..., 0] < 0].sum(), abs=0.025)
    limit = np.interp(0.95, mass.sum(0).cumsum(), points[0, :, 1])
    assert dm.credible_limit(model, posterior).value == pytest.approx(limit, abs=0.15)


def test_two_modes_without_preconditioning():
    model = one_sided()
    mass, points = on_a_grid(model, np.linspace(-3, 3, 600), np.linspace(0.01, 9.99, 500))
    a = pars_of(native.sample(model, draws=4000, precondition=False, init={"a": 1.0}, progress=False))[..., 0]
    assert (a < 0).mean() == pytest.approx(mass[points[..., 0] < 0].sum(), abs=0.03)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.sampled(one_in=3)
def test_eight_one_sided_systematics_make_256_modes(seed):
    def region(name):
        return [2330], sample(
            "b", [2000.0], modifier("histosys", name, {"hi_data": [2300], "lo_data": [2250]})
        )

    signal = {"SR": ([4], sample("s", [2.0], MU))}
    alone = histfactory.load(workspace({"a": region("a"), **signal}))
    mass, points = on_a_grid(alone, np.linspace(-3, 3, 3000), np.ones(1))
    model = histfactory.load(workspace({name: region(name) for name in "abcdefgh"} | signal))
    is_up = pars_of(native.sample(model, seed=seed, draws=3000, progress=False))[..., :8] > 0
    assert is_up.mean((0, 1)) == pytest.approx(np.full(8, mass[points[..., 0] > 0].sum()), abs=0.04)
    assert len(np.unique(is_up.reshape(-1, 8), axis=0)) > 240


def mixture(weights, means, sds):
    def logdensity(x):
        terms = jax.scipy.stats.norm.logpdf(x, np.array(means), np.array(sds)).sum(1)
        return jax.nn.logsumexp(terms + np.log(weights))

    return logdensity


@pytest.mark.parametrize(
    ("means", "sds", "start", "init"),
    [
        ([[-3, 0], [0, 2], [3, -1]], [[0.05, 0.1], [0.4, 0.4], [0.2, 0.1]], [0.0, 0.0], None),
        ([[0.01], [0.02], [0.03]], [[0.0005]] * 3, [0.012], None),
        ([[-300], [2], [500]], [[0.01], [1], [0.01]], [0.0], [[2.0], [500.0], [-300.0], [-300.0]]),
    ],
    ids=["narrow", "close", "declared"],
)
@pytest.mark.sampled(one_in=3)
def test_three_modes_are_found(means, sds, start, init):
    problem = dm.Problem(mixture([0.2, 0.5, 0.3], means, sds), start)
    x = pars_of(native.sample(problem, init=init, seed=1, draws=1500, progress=False))
    nearest = np.linalg.norm(x[..., None, :] - np.array(means), axis=-1).argmin(-1)
    assert np.bincount(nearest.ravel(), minlength=3) / nearest.size == pytest.approx(
        [0.2, 0.5, 0.3], abs=0.04
    )


@pytest.mark.slow
def test_modes_of_unlike_shapes_get_their_weights():
    def mixture(x):
        narrow = np.log(0.2) + jax.scipy.stats.norm.logpdf(x, 3, jnp.array([0.02, 0.3])).sum()
        return jnp.logaddexp(narrow, np.log(0.8) + jax.scipy.stats.norm.logpdf(x, -2, 0.3).sum())

    x = pars_of(native.sample(dm.Problem(mixture, [0.0, 0.0]), draws=3000, progress=False))
    assert (x[..., 0] > 0).mean() == pytest.approx(0.2, abs=0.025)
    assert x[x[..., 0] > 0].std(0) == pytest.approx([0.02, 0.3], rel=0.1)


@pytest.mark.parametrize(
    "sampler",
    [pytest.param(name, marks=pytest.mark.slow) for name in ("numpyro", "pymc", "nutpie")] + ["blackjax"],
)
def test_a_sampler_that_cannot_jump_names_what_differs(sampler):
    with pytest.warns(dm.ConvergenceWarning, match=r"second mode.* differ in a \(.*sampler native"):
        posterior = find_sampler(sampler)(one_sided(), draws=300, warmup=300, progress=False)
    assert sorted(pars_of(posterior)[..., 0].mean(1) > 0) == [False, False, True, True]


@every_sampler
def test_a_wall_at_zero_rate(sampler):
    model = walled()
    mass, points = on_a_grid(model, np.linspace(-0.4975, 4.9975, 1100), np.linspace(0.01, 9.99, 100))
    posterior = find_sampler(sampler)(model, draws=3000, progress=False)
    a = pars_of(posterior)[..., 0]
    assert a.shape == (4, 3000)
    assert a.min() >= -0.5
    cdf = functools.partial(np.interp, xp=points[:, 0, 0], fp=mass.sum(1).cumsum())
    assert stats.kstest(a.ravel(), cdf).statistic < 0.03


@every_sampler
def test_a_barrier_before_zero_rate(sampler):
    """One event, and a rate of 1 + 2a: a tenth of the posterior lies where the term is continued."""
    shift = modifier("histosys", "a", {"hi_data": [3.0], "lo_data": [-1.0]})
    model = histfactory.load(
        workspace({"few": ([1], sample("b", [1.0], shift)), "SR": ([4], sample("s", [2.0], MU))})
    )
    mass, points = on_a_grid(model, np.linspace(-0.4995, 4.9995, 5500), np.linspace(0.01, 9.99, 20))
    posterior = find_sampler(sampler)(model, draws=5000, progress=False)
    a = pars_of(posterior)[..., 0]
    cdf = functools.partial(np.interp, xp=points[:, 0, 0], fp=mass.sum(1).cumsum())
    assert stats.kstest(a.ravel(), cdf).statistic < 0.02
    assert (a < -0.4).mean() == pytest.approx(cdf(-0.4), rel=0.25)


@pytest.mark.parametrize("sampler", ["native", pytest.param("numpyro", marks=pytest.mark.slow)])
def test_chains_that_are_past_a_barrier_when_it_is_made_true(sampler):
    """Another bin presses `a` against the rate of 0, so the continued density has much of its mass beyond."""
    shift = modifier("histosys", "a", {"hi_data": [0.35], "lo_data": [0.05]})
    pull = modifier("histosys", "a", {"hi_data": [110.0], "lo_data": [90.0]})
    channels = {"few": ([1], sample("b", [0.2], shift)), "many": ([85], sample("b", [100.0], pull))}
    model = histfactory.load(workspace(channels | {"SR": ([4], sample("s", [2.0], MU))}))
    mass, points = on_a_grid(model, np.linspace(-1.333, 4.999, 3000), np.linspace(0.01, 9.99, 20))
    with warnings.catch_warnings():
        if sampler != "native":  # their fixed steps diverge at a true barrier, and they say so
            warnings.simplefilter("ignore", dm.ConvergenceWarning)
        a = pars_of(find_sampler(sampler)(model, chains=16, draws=500, progress=False))[..., 0]
    cdf = functools.partial(np.interp, xp=points[:, 0, 0], fp=mass.sum(1).cumsum())
    assert stats.kstest(a.ravel(), cdf).statistic < 0.03


def test_one_event_where_next_to_none_can_be_expected():
    """The posterior lies deep within the barrier. mu has the density mu / 50."""
    model = histfactory.load(workspace({"SR": ([1], sample("s", [1e-6], MU))}))
    mu = pars_of(native.sample(model, draws=3000, progress=False))
    assert stats.kstest(mu.ravel(), lambda x: (x / 10) ** 2).statistic < 0.03


@pytest.mark.parametrize("a", [-0.3, -0.9])
def test_the_kernel_at_a_barrier(build, a):
    shift = modifier("histosys", "a", {"hi_data": [3.0], "lo_data": [-1.0]})
    model = histfactory.load(workspace({"few": ([4], sample("b", [1.0], shift, MU))}))
    continued, x = model.as_problem().past_walls(0, barriers=True), np.array([a, 1.0])
    density = continued.density()

    def plain(x):
        rate = (1 + 2 * x[0]) * x[1]
        return 4 * (rate - 1 - (rate - 1) ** 2 / 2) - rate - np.log(24) + jax.scipy.stats.norm.logpdf(x[0])

    def reference(x):
        return from_table.logpdf(density.formula.kernel.options, x, *map(jnp.asarray, density.operands))[0]

    expected = jax.value_and_grad(plain)(x)
    assert_agree(density.value_and_grad(x), expected)
    assert_agree(jax.jit(jax.value_and_grad(reference))(x), expected)
    assert_agree(density.hessian(x), jax.hessian(plain)(x))
    assert continued.log_chance(x[None, None]) == pytest.approx(float(model.logpdf(x) - plain(x)))


@pytest.mark.parametrize("precondition", [True, False])
def test_a_wall_in_a_bin_with_a_tiny_rate(precondition):
    """The data say next to nothing, so `a` is a normal variable that is cut off."""
    a = pars_of(native.sample(walled(1e-3), draws=3000, precondition=precondition, progress=False))[..., 0]
    assert a.shape == (4, 3000)
    assert stats.kstest(a.ravel(), stats.truncnorm(-0.5, 5).cdf).statistic < 0.04


def test_the_kernel_past_a_wall(build):
    model, x = walled(), np.array([-0.8, 1.5])
    density = model.as_problem().past_walls(1).density()

    def plain(x):
        rate = 0.5 + x[0]
        in_bins = -rate - (40 * rate) ** 2 / 2 + jax.scipy.stats.poisson.logpmf(4, 2 * x[1])
        return in_bins + jax.scipy.stats.norm.logpdf(x[0])

    def reference(x):
        return from_table.logpdf(density.formula.kernel.options, x, *map(jnp.asarray, density.operands))[0]

    assert model.logpdf(x) == -np.inf
    expected = jax.value_and_grad(plain)(x)
    assert_agree(density.value_and_grad(x), expected)
    assert_agree(jax.jit(jax.value_and_grad(reference))(x), expected)
    assert_agree(density.hessian(x), jax.hessian(plain)(x))
    assert_agree(jax.jvp(jax.grad(density), (x,), (x,))[1], jax.hessian(plain)(x) @ x)


@pytest.mark.slow
def test_the_neck_of_neals_funnel():
    def value_and_grad(x):
        precision, squares = np.exp(-x[0]), (x[1:] ** 2).sum()
        gradient = -precision * x
        gradient[0] = -x[0] / 9 - 1 + precision * squares / 2
        return -(x[0] ** 2) / 18 - x[0] - precision * squares / 2, (gradient,)

    funnel = dm.kernel(
        value_and_grad=value_and_grad, out=lambda x: np.zeros(()), thread_safe=True, backend="numba"
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", dm.ConvergenceWarning)  # of the deep trees in its mouth
        posterior = native.sample(
            dm.Problem(funnel, np.ones(3)), draws=60_000, precondition=False, progress=False
        )
    log_variance = pars_of(posterior)[..., 0]
    assert (log_variance < stats.norm.ppf(0.01, scale=3)).mean() == pytest.approx(0.01, abs=0.004)
    assert log_variance.std() == pytest.approx(3, abs=0.12)
    outcome = posterior["sample_stats"]["outcome"]
    assert outcome.attrs["flag_meanings"].split() == list(OUTCOMES)
    assert (outcome == OUTCOMES.index("irreversible")).any()


def test_a_warp_straightens_a_bent_ridge(monkeypatch):
    """Only the product of the two factors is well measured."""
    product = sample("s", [400.0], modifier("normsys", "a", {"hi": 1.5, "lo": 1 / 1.5}), MU)
    model = histfactory.load(workspace({"SR": ([800], product)}))
    mass, points = on_a_grid(model, np.linspace(0.0025, 9.9975, 2000), np.linspace(-5, 5, 800))

    def cost_and_mean():
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", dm.ConvergenceWarning)
            posterior = native.sample(model, draws=4000, progress=False)
        least = convergence(pars_of(posterior)).ess_bulk.min()
        return float(posterior["sample_stats"]["n_steps"].sum()) / least, pars_of(posterior).mean((0, 1))

    warped, mean = cost_and_mean()
    assert mean == pytest.approx((mass[..., None] * points).sum((0, 1)), abs=0.06)
    monkeypatch.setattr(metric, "_NEARLY_NORMAL", np.inf)
    straight, _ = cost_and_mean()
    assert warped < straight / 2


def test_a_parameter_a_million_widths_from_its_start():
    """2 × 10⁻⁶ mu is a gamma variable."""
    settings = [{"name": "mu", "bounds": [[0, 1e8]]}]
    model = histfactory.load(workspace({"SR": ([5], sample("s", [2e-6], MU))}, settings=settings))
    mu = pars_of(native.sample(model, draws=2000, progress=False))
    assert stats.kstest(2e-6 * mu.ravel(), stats.gamma(6).cdf).statistic < 0.035


def test_a_prior_over_twelve_decades():
    document = workspace({"SR": ([3], sample("s", [1.0], MU), sample("b", [3.0]))})
    model = histfactory.load(document).with_priors({"mu": "LogUniform(1e-10, 100)"})
    decades = np.linspace(-10, 2, 2400)
    mass = stats.poisson.pmf(3, 3 + 10**decades).cumsum()
    draws = np.log10(pars_of(native.sample(model, draws=3000, progress=False))).ravel()
    assert stats.kstest(draws, lambda x: np.interp(x, decades, mass / mass[-1])).statistic < 0.04


@pytest.mark.sampled(one_in=3)
@pytest.mark.parametrize("name", ["staus_bkg", "1Lbb_700_250", "compressed_ewkinos_bkg"])
def test_published_models_do_not_diverge(name):
    assert not native.sample(published.model(name), progress=False)["sample_stats"]["diverging"].any()


@pytest.mark.slow
def test_a_workspace_in_a_numpyro_model_is_preconditioned_and_has_a_limit():
    inner = published.model("1Lbb_700_250")

    def model():
        numpyro.sample("n", dn.HistFactory(inner, dn.priors(inner, name="theta")), obs=inner.counts)

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", dm.ConvergenceWarning)
        posterior = dn.sample(model, draws=500, warmup=300, chains=2, progress=False)
    assert posterior["posterior"].attrs["preconditioned"]
    expected = dm.credible_limit(inner, native.sample(inner, progress=False)).value
    assert dm.credible_limit(inner, posterior).value == pytest.approx(expected, rel=0.15)
    with pytest.raises(dm.InputError, match="no variable has the workspace's parameters, such as 'a'"):
        dm.credible_limit(one_sided(), posterior)
