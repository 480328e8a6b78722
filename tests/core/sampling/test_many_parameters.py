"""Preconditioning above the size at which a dense metric is used."""

import tracemalloc
import warnings

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import dualmode as dm
from dualmode import histfactory, native
from dualmode.density.charted import Charted
from dualmode.optimize import laplace
from dualmode.optimize.peaks import NoLaplaceError
from dualmode.sampling.convergence import convergence
from dualmode.sampling.registry import find_sampler, installed
from dualmode.sampling.starts import checked_chart
from support.workspaces import MU, modifier, sample, workspace

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def whitened(problem):
    plain = Charted(problem.density(), checked_chart(problem))
    found = laplace.laplace(plain, problem.mirrored, np.random.default_rng(0))
    return Charted(plain.density, found.chart)


def many_bins(count):
    """A factor for each bin, and two normalisations that nearly cancel."""
    shape = np.linspace(0, 1, count)
    signal, background = 200 + 40 * shape, 1000 - 100 * shape
    factors = modifier("shapesys", "each", (0.02 * background).tolist())
    samples = (
        sample("s", signal.tolist(), MU),
        sample("b", background.tolist(), modifier("normfactor", "k"), factors),
    )
    return histfactory.load(workspace({"SR": ((signal + background).tolist(), *samples)}))


@pytest.mark.slow
def test_a_normal_density_becomes_standard_in_linear_memory():
    size, rng = 6000, np.random.default_rng(0)
    widths, mean, ties = np.geomspace(1e-3, 1e2, size), rng.normal(size=size), rng.normal(size=(5, size))

    def value_and_grad(x):
        z = (x - mean) / widths
        pulled = z + ties @ z @ ties
        return -z @ pulled / 2, (-pulled / widths,)

    op = dm.kernel(value_and_grad=value_and_grad, out=lambda x: np.zeros(()), backend="numpy")
    tracemalloc.start()
    charted = whitened(dm.Problem(op, np.zeros(size)))
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < size**2 * 8 / 2
    u = rng.normal(size=size)
    for _ in range(20):  # toward the direction that is furthest from standard
        u = charted.value_and_grad(u)[1] - charted.value_and_grad(0 * u)[1]
        steepest = np.linalg.norm(u)
        u /= steepest
    assert 0.5 < steepest < 3  # with scales alone it would be over 1,000
    assert np.abs((charted.chart.constrain(0 * u) - mean) / widths).max() < 0.1


@pytest.mark.slow
def test_a_workspace_with_a_factor_for_each_of_2000_bins():
    model = many_bins(2000)
    posterior = native.sample(model, warmup=300, progress=False)
    poi = posterior["posterior"]["pars"].values[..., [model.poi_index]]
    expected_sd = (
        np.linalg.inv(-model.as_problem().density().hessian(model.init))[(model.poi_index,) * 2] ** 0.5
    )
    assert posterior["posterior"].attrs["preconditioned"]
    assert poi.std() == pytest.approx(expected_sd, rel=0.08)
    assert float(posterior["sample_stats"]["n_steps"].sum()) / convergence(poi).ess_bulk[0] < 60


@pytest.mark.parametrize(
    "sampler",
    [pytest.param(name, marks=[pytest.mark.slow] * (name != "native")) for name in sorted(installed())],
)
def test_every_sampler_takes_a_low_rank_metric(sampler, monkeypatch):
    """It can't straighten this model's ridge, on which a sampler with fixed steps diverges now and then."""
    model = many_bins(40)
    dense = native.sample(model, progress=False)["posterior"]["pars"].values[..., model.poi_index]
    monkeypatch.setattr(laplace, "LARGEST_DENSE", 10)
    assert not whitened(model.as_problem()).chart.is_dense
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* diverged", dm.ConvergenceWarning)
        posterior = find_sampler(sampler)(model, warmup=300, progress=False)
    poi = posterior["posterior"]["pars"].values[..., model.poi_index]
    assert stats.ks_2samp(poi.ravel(), dense.ravel()).statistic < 0.06
    assert posterior["sample_stats"]["n_steps"].mean() < 20
    assert posterior["sample_stats"]["diverging"].mean() <= (0 if sampler == "native" else 0.005)


@pytest.mark.slow
def test_two_modes_get_their_weights(monkeypatch):
    def mixture(x):
        in_each = jnp.log(jnp.array([0.3, 0.7])) - (x[0] - jnp.array([1.0, -1.0])) ** 2 / 0.02
        return jnp.logaddexp(*in_each) - (x[1:] ** 2).sum() / 2

    monkeypatch.setattr(laplace, "LARGEST_DENSE", 10)
    posterior = native.sample(dm.Problem(mixture, np.full(20, 0.1)), warmup=200, progress=False)
    assert (posterior["posterior"]["pars"].values[..., 0] > 0).mean() == pytest.approx(0.3, abs=0.04)


def test_a_funnel_is_refused():
    def funnel(x):
        return -(x[0] ** 2) / 0.02 - (len(x) - 1) / 2 * x[0] - (x[1:] ** 2).sum() * jnp.exp(-x[0]) / 2

    with pytest.raises(NoLaplaceError, match="from the bulk, as in a funnel"):
        whitened(dm.Problem(funnel, np.full(1600, 0.3)))
