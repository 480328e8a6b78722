import warnings

import arviz
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr
from scipy import signal

import dualmode as dm
from dualmode import _host, native
from dualmode.density.chart import Chart
from dualmode.density.charted import Charted
from dualmode.sampling.convergence import convergence, quantile_error
from dualmode.sampling.diagnostics import Evidence, concerns
from dualmode.sampling.nuts.circuit import wire
from dualmode.sampling.settings import Settings
from support.kernels import small_model


@pytest.mark.parametrize("shape", [(4, 1000), (2, 51), (1, 300), (3, 8)])
def test_r_hat_and_ess_are_arvizs(shape):
    noise = np.random.default_rng(0).normal(size=(6, *shape))
    memory = [signal.lfilter([1], [1, -phi], row) for phi, row in zip((0, 0.95, -0.6), noise, strict=False)]
    chain = np.arange(shape[0])[:, None]
    draws = np.stack([*memory, noise[3] + chain, noise[4] * (1 + chain), noise[5].round()], axis=-1)
    found, dataset = convergence(draws), xr.Dataset({"x": (("chain", "draw", "entry"), draws)})
    np.testing.assert_allclose(found.ess_bulk, arviz.ess(dataset, method="bulk")["x"], rtol=1e-9)
    expected = arviz.rhat(dataset)["x"] if shape[0] > 1 else np.nan
    np.testing.assert_allclose(found.r_hat, expected, rtol=1e-9)


@pytest.mark.parametrize("shape", [(4, 1000), (2, 51), (1, 300), (3, 8)])
@pytest.mark.parametrize("level", [0.5, 0.95, 0.9999])
def test_a_quantiles_error_is_arvizs(shape, level):
    draws = np.exp(signal.lfilter([1], [1, -0.7], np.random.default_rng(0).normal(size=shape)))
    expected = arviz.mcse(xr.Dataset({"x": (("chain", "draw"), draws)}), method="quantile", prob=level)
    assert quantile_error(draws, level) == pytest.approx(float(expected["x"]), rel=1e-9)


def evidence(**changes):
    draws, none = np.random.default_rng(0).normal(size=(4, 1000, 3)), np.zeros((4, 1000), bool)
    return Evidence(["a", "b", "c"], draws, none, none, Settings(), 0.8)._replace(**changes)


def test_a_good_run_raises_no_concern():
    assert concerns(evidence()) == []
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert native.sample(small_model(), progress=False)["posterior"].attrs["concerns"] == ""


@pytest.mark.parametrize(
    ("done", "advice"),
    [
        ({"could_be_native": True}, "Use the sampler native"),
        ({"settings": Settings(precondition=False)}, "Leave preconditioning on"),
        ({}, "--target-accept 0.95"),
        ({"target_accept": 0.95}, "--target-accept 0.99"),
        ({"target_accept": 0.99}, "a funnel or a hard edge"),
    ],
)
def test_divergences_are_placed_and_the_advice_is_new(done, advice):
    [text] = concerns(evidence(diverging=evidence().draws[..., 1] < -2.5, **done))
    assert "diverged, where b is low, so" in text
    assert advice in text


def test_advice_is_not_to_try_harder_where_that_is_hopeless():
    [at_an_edge] = concerns(evidence(diverging=evidence().draws[..., 1] < 0))
    assert "Shorter steps won't help" in at_an_edge
    draws = evidence().draws
    draws[0, :, 2] += 100
    assert all("a chain in each mode" in text for text in concerns(evidence(draws=draws)))


def test_chains_that_disagree_are_named():
    draws = evidence().draws
    draws[0, :, 2] += 1
    unmixed, scarce = concerns(evidence(draws=draws))
    assert "for 1 of 3 parameters" in unmixed
    assert " for c:" in unmixed
    assert scarce.startswith("c has only")


def test_exhausted_trees_warn_from_python_and_are_recorded():
    problem = dm.Problem(lambda x: -((x / jnp.array([1.0, 1e3])) ** 2).sum(), [0.0, 0.0], names=["a", "wide"])
    with pytest.warns(dm.ConvergenceWarning) as caught:
        posterior = native.sample(problem, precondition=False, warmup=20, max_tree_depth=2, progress=False)
    assert "greatest depth, 2, so the chains move slowly, most of all in wide" in str(caught[0].message)
    assert caught[0].filename == __file__
    assert posterior["posterior"].attrs["concerns"].splitlines() == [str(each.message) for each in caught]


def test_a_chain_refuses_a_start_that_is_not_finite():
    problem = dm.Problem(lambda x: jnp.log(x).sum(), [1.0])
    with pytest.raises(ValueError, match="not finite where a chain starts"):
        _host.Team(wire(Charted(problem.density(), Chart.of(problem)), np.array([[-50.0]])), [0], 10, 0.1)


@pytest.mark.parametrize("width", [1e-7, 1e7])
def test_the_first_step_size_is_searched_for(width):
    problem = dm.Problem(lambda x: -((x / width) ** 2).sum() / 2, [0.0])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        posterior = native.sample(
            problem, init=[width], precondition=False, warmup=0, chains=1, progress=False
        )
    assert posterior["posterior"]["pars"].std() == pytest.approx(width, rel=0.3)
