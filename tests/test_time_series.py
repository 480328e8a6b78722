"""Gaussian processes and state-space models in whole NumPyro and PyMC models."""

import pickle
from dataclasses import replace

import cloudpickle
import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from numpyro.infer.util import log_density
from scipy import special

import dualmode_numpyro as dn
import dualmode_pymc as dp
from dualmode import InputError, gp, statespace
from support import dense
from support.agreement import assert_agree
from support.pytensor_graphs import without_c  # noqa: F401

pytestmark = pytest.mark.usefixtures("without_c")

T = np.arange(40.0)
Y = gp.draw(np.random.default_rng(0), gp.Exponential(1.5, 4.0), T, 0.25)
GAPPY = np.where(T % 7 == 3, np.nan, Y)
IS_SEEN = ~np.isnan(GAPPY)


def autoregression(sigma):
    """The process of Y, as a system."""
    share = np.exp(-1 / 4)
    return statespace.arma([share], sd=sigma * np.sqrt(1 - share**2)) + statespace.noise(0.5)


def exact(sigma):
    return dense.process_logpdf(gp.Exponential(sigma, 4.0), T[IS_SEEN], Y[IS_SEEN], 0.25)


def in_numpyro(family, y=GAPPY):
    sigma = numpyro.sample("sigma", dist.Uniform(0, 6))
    if family == "gp":
        numpyro.sample(
            "y", dn.GaussianProcess(gp.Exponential(sigma, 4.0), T[IS_SEEN], diag=0.25), obs=Y[IS_SEEN]
        )
    else:
        numpyro.sample("y", dn.StateSpace(autoregression(sigma), len(T), validate_args=True), obs=y)


def in_pymc(family, y=GAPPY):
    with pm.Model() as model:
        sigma = pm.Uniform("sigma", 0, 6)
        if family == "gp":
            dp.GaussianProcess("y", gp.Exponential(sigma, 4.0), T[IS_SEEN], diag=0.25, observed=Y[IS_SEEN])
        else:
            dp.StateSpace("y", autoregression(sigma), observed=y)
    return model


@pytest.mark.parametrize("y", [GAPPY, GAPPY[:, None], np.ma.masked_array(Y, ~IS_SEEN)])
@pytest.mark.quick
def test_missing_observations_are_integrated_out(y):
    found, _ = log_density(in_numpyro, ("statespace", y), {}, {"sigma": 1.2})
    assert_agree(found + np.log(6), exact(1.2))
    model = pickle.loads(cloudpickle.dumps(in_pymc("statespace", y)))
    assert [rv.name for rv in model.free_RVs] == ["sigma"]
    [term] = model.logp([model["y"]], sum=False)
    assert_agree(term.eval({model.value_vars[0]: special.logit(1.2 / 6)}, mode="FAST_COMPILE"), exact(1.2))


@pytest.mark.slow
@pytest.mark.parametrize("family", ["gp", "statespace"])
@pytest.mark.parametrize("framework", ["numpyro", "nutpie"])
def test_the_posterior_is_that_of_quadrature(framework, family):
    settings = {"draws": 1000, "warmup": 300, "chains": 2, "progress": False, "log_likelihood": True}
    if framework == "numpyro":
        result = dn.sample(in_numpyro, model_args=(family,), **settings)
    else:
        result = dp.sample(in_pymc(family), nuts_sampler="nutpie", **settings)
    grid = np.linspace(0.01, 6, 300)
    weights = special.softmax(jax.vmap(exact)(grid))
    mean, draws = weights @ grid, result["posterior"]["sigma"].to_numpy()
    sd = np.sqrt(weights @ (grid - mean) ** 2)
    assert abs(draws.mean() - mean) < 0.2 * sd
    assert draws.std() == pytest.approx(sd, rel=0.15)
    assert_agree(result["log_likelihood"]["y"].to_numpy()[0, 0], exact(draws[0, 0]))


def test_data_that_change_length_and_a_hessian_in_pymc():
    with pm.Model() as model:
        t, y = pm.Data("t", T), pm.Data("seen", Y)
        dp.GaussianProcess("y", gp.Exponential(pm.Flat("sigma"), 4.0), t, diag=0.25, observed=y)
        pm.set_data({"t": T[IS_SEEN], "seen": Y[IS_SEEN]})
    assert_agree(dp.hessian(model, {"sigma": 1.2}).item(), jax.hessian(exact)(1.2))
    assert pm.draw(pm.do(model, {"sigma": 1.2})["y"], mode="FAST_COMPILE").shape == (IS_SEEN.sum(),)


def test_a_series_from_data_with_dims_follows_their_length():
    with pm.Model(coords={"time": T}) as model:
        seen = pm.Data("seen", Y[:7])
        dp.StateSpace("y", autoregression(1.2), observed=seen, dims="time")
        dp.StateSpace("fixed", autoregression(1.2), steps=7, observed=seen)
        seen.set_value(GAPPY)
    assert_agree(model.logp(model["y"]).eval(mode="FAST_COMPILE"), exact(1.2))
    assert pm.draw(model["y"], mode="FAST_COMPILE").shape == T.shape
    with pytest.raises(AssertionError, match="SpecifyShape"):
        model.logp(model["fixed"]).eval(mode="FAST_COMPILE")


def test_every_function_takes_pytensor_variables():
    """Matrices may be lists of variables, and lengths needn't be static."""

    def results(share, sd, y):
        system = statespace.System([[share, 1], [0, 0.5]], sd * np.eye(2), [1, 0], sd, 0.0, np.eye(2))
        system += statespace.arma([share], [0.2], sd=sd) + statespace.seasonal(3, sd, initial_sd=2.0)
        return [
            statespace.logpdf(replace(system, observation_intercept=share * T), y, per_step=True),
            *statespace.smooth(system, y),
            *statespace.forecast(system, y, 3),
            *gp.predict(sd * gp.Rotation(1.0, 3.0, share, 1, 0.5), T, y, sd, [2.5, 50]),
        ]

    variables, values = (pt.dscalar(), pt.dscalar(), pt.dvector()), (0.7, 1.3, Y)
    assert_agree(pytensor.function(variables, results(*variables), "FAST_COMPILE")(*values), results(*values))


def test_observations_of_the_wrong_shape_are_named():
    term, system = gp.Exponential(1.0, 4.0), autoregression(1.0)
    with pytest.raises(InputError, match="y has 39 steps, and the distribution has steps=40"):
        dn.StateSpace(system, 40).log_prob(Y[1:])
    with pytest.raises(InputError, match=r"y\[3\] is nan"):
        dn.GaussianProcess(term, T, diag=0.1).log_prob(GAPPY)
    with pm.Model():
        with pytest.raises(InputError, match=r"y has shape \(40, 1\)"):
            dp.GaussianProcess("y", term, T, diag=0.1, observed=Y[:, None])
        with pytest.raises(InputError, match="StateSpace needs steps"):
            dp.StateSpace("y", system)
