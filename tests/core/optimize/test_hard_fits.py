"""Walls, impossible starts, open directions, second maxima, and very many per-bin parameters."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize

import dualmode as dm
from dualmode import histfactory
from dualmode.histfactory.analysis.ratios import fit_pairs
from dualmode.histfactory.analysis.toy_runs import draw_toys
from dualmode.histfactory.model.structure import blocks
from support import published
from support.agreement import assert_agree
from support.workspaces import MU, counting, modifier, random_workspace, sample, workspace

EAGER_AND_JIT = pytest.mark.parametrize("transform", [lambda f: f, jax.jit], ids=["eager", "jit"])


def shift(name, up, down):
    return modifier("histosys", name, {"hi_data": up, "lo_data": down})


def against_a_wall(count=0.0):
    """The first bin's rate is 1 + a + b / 2, and the second bin pulls `a` down."""
    a, b = shift("a", [2.0, 30.0], [0.0, 10.0]), shift("b", [1.5, 20.0], [0.5, 20.0])
    return histfactory.load(workspace({"SR": ([count, 4], sample("bkg", [1.0, 20.0], a, b))}))


@pytest.mark.quick
def test_a_wall_gives_the_maximum_and_the_errors_along_it():
    def cost(a):  # on the wall, where b = -2 (1 + a)
        return a**2 / 2 + 2 * (1 + a) ** 2 + (20 + 10 * a) - 4 * np.log(20 + 10 * a)

    a = optimize.minimize_scalar(cost, bounds=(-1.9, 0), options={"xatol": 1e-10}).x
    error = (5 + 400 / (20 + 10 * a) ** 2) ** -0.5
    with pytest.warns(dm.FitWarning, match=r"where the rate of SR\[0\] is 0"):
        fit = dm.fit(against_a_wall())
    assert fit.converged
    assert_agree(fit.pars, [a, -2 * (1 + a)], 1e-6)
    assert_agree(fit.errors, [error, 2 * error], 1e-5)
    assert_agree(fit.logpdf, against_a_wall().logpdf(fit.pars))


@pytest.mark.filterwarnings("ignore::dualmode.FitWarning")
@pytest.mark.parametrize("count", [1e-12, 1e-6, 1e-3, 0.04, 0.06, 1.0])
def test_a_barrier_of_any_steepness(count):
    """Asimov data can hold any fraction of an event. In the logarithm of the rate there is no wall."""

    def cost(x):
        a, rate = x[0], np.exp(x[1])
        b = 2 * (rate - 1 - a)
        return (a**2 + b**2) / 2 + rate - count * x[1] + 10 * a - 4 * np.log(20 + 10 * a)

    best = optimize.minimize(cost, [-1, -1], method="Nelder-Mead", options={"xatol": 1e-9, "fatol": 1e-14})
    fit = dm.fit(against_a_wall(count))
    assert fit.converged
    assert_agree(fit["a"], best.x[0], 1e-5)


def test_a_start_with_a_negative_rate_is_mended_unless_none_is_positive():
    model = histfactory.load(counting(25, 2.0, 9.0))
    assert_agree(dm.fit(model, init={"mu": -30.0}, bounds={"mu": (-50, 50)}).pars, [8.0], 1e-7)
    with pytest.raises(dm.InputError, match="channel 'SR', bin 0: 25 observed"):
        dm.fit(model, bounds={"mu": (-50, -10)})


@EAGER_AND_JIT
def test_an_impossible_start_of_a_function_is_mended(transform):
    problem = dm.Problem(lambda x: 4 * jnp.log(x[0] - 3) - x[0], [1.0])
    assert_agree(transform(lambda init: dm.fit(problem, init=init).pars)(np.ones(1)), [7.0], 1e-5)


@pytest.mark.parametrize("bends", [False, True], ids=["straight", "bent"])
def test_an_open_direction_is_named_and_the_rest_keep_their_errors(bends):
    k, other = modifier("normfactor", "k"), sample("c", [4.0], modifier("normfactor", "measured"))
    samples = [sample("s", [10.0], MU, k)] if bends else [sample("s", [10.0], MU), sample("b", [40.0], k)]
    model = histfactory.load(workspace({"SR": ([70], *samples), "CR": ([9], other)}))
    with pytest.warns(dm.FitWarning, match="the data leave 'k', 'mu' open|the data leave 'mu', 'k' open"):
        fit = dm.fit(model)
    assert fit.converged
    assert sorted(fit.open) == ["k", "mu"]
    assert_agree(fit.error("measured"), 0.75, 1e-5)
    assert_agree(model.expected_yields(fit.pars), [9.0, 70.0], 1e-6)


@pytest.mark.filterwarnings("ignore::dualmode.FitWarning")
@EAGER_AND_JIT
@pytest.mark.parametrize("join", [jnp.add, jnp.multiply])
def test_an_open_direction_of_a_function(transform, join):
    problem = dm.Problem(lambda x: -((join(x[0], x[1]) - 6) ** 2) - (x[2] - 1) ** 2 / 8, [1.0, 2.0, 0.0])
    fit = transform(lambda init: dm.fit(problem, init=init))(problem.init)
    assert fit.converged
    assert fit.errors.tolist() == [np.inf, np.inf, pytest.approx(2)]


def test_a_narrow_valley_is_not_taken_for_an_open_one():
    """A straight line against Julian dates, whose two parameters are correlated to within 1e-12."""
    t = 2.46e6 + np.linspace(0, 20, 11)
    fit = dm.fit(dm.Problem(lambda x: -jnp.sum((x[0] + x[1] * t - (t - t[0])) ** 2) / 2, [0.0, 0.0]))
    assert fit.converged
    assert_agree(fit.errors[1], (11 * t.var()) ** -0.5, 1e-3)


@pytest.mark.parametrize("start", [-1.0, 0.0, 1.0])
def test_the_higher_of_two_mirrored_maxima_is_found(start):
    model = histfactory.load(workspace({"SR": ([80], sample("b", [50.0], shift("a", [62.0], [65.0])))}))
    grid = np.linspace(-3, 3, 6001)
    assert_agree(dm.fit(model, init=[start]).pars, [grid[model.logpdf(grid[:, None]).argmax()]], 1e-3)


def test_a_maximum_on_a_kink():
    spec = workspace({"SR": ([40], sample("b", [50.0], shift("a", [60.0], [55.0])))})
    fit = dm.fit(histfactory.load(spec, histosys="code0"))
    assert fit.converged
    assert abs(fit["a"]) < 1e-20
    assert 0.5 < fit.error("a") < 1


def test_six_thousand_per_bin_parameters_against_their_closed_form():
    rng, bins = np.random.default_rng(0), 3000
    signal, first, second = rng.uniform(1, 5, bins), *rng.uniform(20, 60, (2, bins))
    counts = rng.poisson(signal + first + second)
    stat = modifier("staterror", "stat", (0.1 * first).tolist())
    shape = modifier("shapesys", "shape", (0.2 * second).tolist())
    samples = sample("s", signal, MU), sample("a", first, stat), sample("b", second, shape)
    model = histfactory.load(workspace({"SR": (counts.tolist(), *samples)}))
    fit = dm.fit(model)
    assert fit.converged
    assert np.abs(jax.grad(model.logpdf)(fit.pars) * fit.errors).max() < 1e-5

    # Each bin's two factors add their variances to that of its count.
    rates = model.expected_yields(fit.pars)
    variances = rates**2 / counts + (0.1 * first) ** 2 + (0.2 * second * fit["shape"]) ** 2
    assert_agree(fit.error("mu"), (signal**2 / variances).sum() ** -0.5, 1e-6)


@pytest.mark.filterwarnings("ignore::dualmode.FitWarning")
@pytest.mark.parametrize(
    "seed", [*range(12), 23, 26, 116]
)  # 3, 9 and 26 have bent valleys, 23 two zero factors
def test_blocks_have_no_mixed_derivative_and_the_covariance_is_the_inverse_hessian(seed):
    model = histfactory.load(random_workspace(seed))
    fit, labels = dm.fit(model), blocks(model.binned)
    hessian = model.as_problem().density().hessian(np.asarray(fit.pars))
    assert fit.converged
    assert not hessian[(labels[:, None] != labels) & (labels[:, None] >= 0) & (labels >= 0)].any()
    free = np.ix_(*[np.flatnonzero(fit.errors)] * 2)
    if not fit.open and model.expected_yields(fit.pars).min() > 1e-5:
        assert_agree(np.asarray(fit.covariance)[free], np.linalg.inv(-hessian[free]), 1e-4)


@pytest.mark.filterwarnings("ignore::dualmode.FitWarning", "ignore::dualmode.AsymptoticWarning")
@pytest.mark.parametrize("emptied", [0, 4, 5, 8])
def test_a_published_search_with_an_empty_bin(emptied):
    model = published.model("1Lbb_700_250")
    data = np.where(np.arange(model.data.size) == emptied, 0, model.data)
    assert dm.fit(model, data=data).converged
    assert 0 < dm.cls_limit(model, data=data).observed < 2


@pytest.mark.filterwarnings("ignore::dualmode.AsymptoticWarning")
def test_cls_uses_the_highest_maximum():
    """A lower maximum gives 0.2694, and pyhf stops at one that gives 0.2749."""
    assert dm.cls(published.model("sbottom_C_signal"), 8.728).observed == pytest.approx(0.2771, abs=5e-4)


@pytest.mark.parametrize("name", published.NAMES)
def test_toys_of_published_workspaces_converge_with_no_negative_statistic(name):
    """`benchmarks/convergence.py` fits more. Without a POI, a free normalisation or parameter stands in."""
    model = published.model(name)
    if model.poi_index is None:
        merit = ~model.held * (1 + model.as_problem().scales)
        model = histfactory.load(published.path(name), poi=model.par_names[merit.argmax()])
    best = np.asarray(dm.fit(model).pars)
    toys = draw_toys(model, best, np.random.default_rng(0), 30)
    free, held = fit_pairs(model, toys, model.init, mu=1.0, threads=2)
    assert free.converged.all()
    assert held.converged.all()
    assert (free.logpdf >= held.logpdf - 1e-6).all()
