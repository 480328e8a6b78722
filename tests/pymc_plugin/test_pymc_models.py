"""Workspaces and kernels behave as PyMC's own variables do."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import cloudpickle
import jax
import numpy as np
import pymc as pm
import pytensor
import pytest
from scipy import special, stats

import dualmode as dm
import dualmode_pymc as dp
from support.agreement import assert_agree
from support.kernels import SMALL_POINT, small_logpdf, small_model
from support.posteriors import small_posterior_moments
from support.pytensor_graphs import BACK_ENDS, kernel_calls

QUICK = {"mode": BACK_ENDS["perform"]}


def posterior(overrides=None):
    with pm.Model() as model:
        counts = pm.Data("observed", small_model().counts)
        dp.HistFactory("counts", small_model(), dp.priors(small_model(), overrides), observed=counts)
    return model


@pytest.mark.quick
def test_logp_and_dlogp_are_one_kernel_call():
    model = posterior()
    [u], logp = model.value_vars, model.logp()
    for gradient in (model.dlogp(), pytensor.grad(logp, u)):
        function = pytensor.function([u], [logp, gradient], **QUICK)
        assert kernel_calls(function) == ["histfactory.logpdf.value_and_grad"]


def test_start_data_and_find_map():
    workspace, model = small_model(), posterior()
    assert_agree(
        model.compile_fn(model.unobserved_value_vars[-1], **QUICK)(model.initial_point()), workspace.init
    )
    data = workspace.data + np.array([0, 7.25, 9.5, 0, 0, 0, 0, 0, 0])
    pm.set_data({"observed": data[:3]}, model=model)
    found = pm.find_MAP(model=model, progressbar=False, tol=1e-12)
    assert_agree(found["pars"], dm.fit(workspace, data=data).pars, 1e-4)


@pytest.mark.quick
def test_overrides():
    with pm.Model() as model:
        rate = pm.StudentT("own", nu=3)
        overrides = {
            "rate": rate,
            "stat": pm.LogNormal.dist(0, 0.1),
            "lumi": 1.01,
            "mu": pm.HalfNormal.dist(2),
        }
        pars = dp.priors(small_model(), overrides)
    assert [rv.name for rv in model.free_RVs] == ["own", "pars_free", "stat", "mu"]
    given = {model["pars_free"]: [0.4, 0.9], rate: 1.4, model["stat"]: [1.03, 0.97], model["mu"]: 0.8}
    assert_agree(pars.eval(given, **QUICK), SMALL_POINT)
    with pytest.raises(dm.InputError, match="nearest names are 'mu'"):
        posterior({"muu": 1.0})


@pytest.mark.quick
@pytest.mark.slow
def test_predictive_draws_and_log_likelihood_per_bin():
    workspace, model = small_model(), posterior()
    prior = pm.sample_prior_predictive(2000, model=model, random_seed=0, compile_kwargs=dict(QUICK))
    assert (
        stats.kstest(
            prior["prior"]["pars"].sel(parameter="shape[0]")[0], stats.gamma(65, 0, 1 / 64).cdf
        ).pvalue
        > 1e-3
    )

    result = dp.sample(model, draws=300, warmup=200, chains=2, progress=False, nuts_sampler="nutpie")
    rates = workspace.numpy_yields(result["posterior"]["pars"].values)
    toys = pm.sample_posterior_predictive(result, model=model, random_seed=0, progressbar=False)
    pulls = (toys["posterior_predictive"]["counts"] - rates) / np.sqrt(rates)
    np.testing.assert_allclose(pulls.std(("chain", "draw")), 1, atol=0.12)
    terms = pm.compute_log_likelihood(result, model=model, progressbar=False)["log_likelihood"]["counts"]
    assert terms["bin"].values.tolist() == ["CR[0]", "SR[0]", "SR[1]"]
    assert_agree(
        terms.values, workspace.counts * np.log(rates) - rates - special.gammaln(workspace.counts + 1)
    )


@pytest.mark.parametrize(
    "options",
    [
        {"nuts_sampler": "pymc", "mp_ctx": "fork"},
        {"nuts_sampler": "pymc", "mp_ctx": "spawn"},
        {"nuts_sampler": "nutpie"},
        {"nuts_sampler": "numpyro"},
    ],
    ids=lambda options: "-".join(options.values()),
)
@pytest.mark.slow
def test_plain_pm_sample(options):
    result = pm.sample(
        500, tune=300, chains=2, cores=2, model=posterior(), random_seed=0, progressbar=False, **options
    )
    mean, sd = small_posterior_moments()
    assert np.abs((result["posterior"]["pars"].mean(("chain", "draw")).values - mean) / sd).max() < 0.25


@pytest.mark.slow
def test_a_pickled_model_in_a_second_process_with_a_warm_cache(tmp_path):
    model = posterior()
    (tmp_path / "model").write_bytes(cloudpickle.dumps(model))
    code = (
        "import pickle, sys; model = pickle.load(open('model', 'rb'));"
        "pickle.dump(model.compile_dlogp(mode='NUMBA')(model.initial_point()), open('gradient', 'wb'));"
        "assert 'dualmode.primitives' not in sys.modules and 'pytensor.link.jax.dispatch' not in sys.modules"
    )
    environment = os.environ | {
        "NUMBA_DEBUG_CACHE": "1",
        "NUMBA_OPT": "1",  # at the tests' 0, Numba can cache nothing of PyTensor's
        "PYTENSOR_FLAGS": f"base_compiledir={tmp_path}",
        "PYTHONPATH": str(Path(__file__).parents[1]),
    }

    def run():
        done = subprocess.run(
            [sys.executable, "-c", code], cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        assert "Cannot cache" not in done.stderr
        return done.stdout, pickle.loads((tmp_path / "gradient").read_bytes())

    (cold_log, compiled), (warm_log, loaded) = run(), run()
    assert "data saved to" in cold_log
    assert "data loaded from" in warm_log
    assert "data saved to" not in warm_log
    assert_agree(loaded, compiled, 0)
    assert_agree(loaded, model.compile_dlogp(**QUICK)(model.initial_point()))


@pytest.mark.quick
def test_potential_deterministic_and_a_vector_distribution():
    workspace = small_model()
    family = dp.distribution(
        lambda data, pars: workspace.logpdf(pars, data),
        signature="(9),(p)->()",
        random=lambda pars, rng, size: rng.random((*size, 9)),
    )
    toys = workspace.data * np.array([[1], [1.1]])
    with pm.Model(coords={"bin": workspace.bin_names}) as model:
        pars = pm.Flat("pars", shape=7)
        dp.Potential("term", workspace.logpdf, pars)
        dp.Deterministic("rates", workspace.expected_yields, pars, dims="bin")
        family("toys", pars, observed=toys)
    assert model.named_vars_to_dims["rates"] == ("bin",)
    expected = sum(small_logpdf(SMALL_POINT, data) for data in (workspace.data, *toys))
    assert_agree(model.compile_logp(**QUICK)({"pars": SMALL_POINT}), expected)
    assert pm.draw(family.dist(SMALL_POINT, size=(4, 2)), **QUICK).shape == (4, 2, 9)


@pytest.mark.parametrize(
    ("support", "twin"),
    [
        ("positive", pm.HalfFlat.dist()),
        ("unit_interval", pm.Beta.dist(1, 1)),
        ((2, 3), pm.Uniform.dist(2, 3)),
    ],
    ids=str,
)
def test_supports_get_pymcs_transforms(support, twin):
    with pm.Model() as ours:
        dp.distribution(lambda x: 0 * x, support=support)("x")
    with pm.Model() as theirs:
        theirs.register_rv(twin, "x")
    assert_agree(ours.initial_point(), theirs.initial_point())
    point = {name: np.array(0.3) for name in ours.initial_point()}
    assert_agree(ours.compile_logp(**QUICK)(point), theirs.compile_logp(**QUICK)(point))
    assert pm.logp(ours["x"], -1.0).eval(**QUICK) == -np.inf


def test_a_precision_mismatch_gets_a_message():
    converted = dp.to_jax(posterior())
    with jax.enable_x64(False), pytest.raises(TypeError, match="float64 off"):
        converted.logdensity(converted.init)
    with pytensor.config.change_flags(floatX="float32"), pytest.warns(UserWarning, match="floatX is float32"):
        dp.to_jax(posterior())


def test_two_workspaces_and_observations_of_the_wrong_length():
    with pm.Model() as model:
        _, pars = (dp.priors(small_model(), {"mu": pm.HalfNormal.dist()}, name=name) for name in "ab")
        with pytest.raises(dm.InputError, match="needs 3 bins"):
            dp.HistFactory("counts", small_model(), pars, observed=[55.0])
    assert [rv.name for rv in model.free_RVs] == ["a_free", "a_mu", "b_free", "b_mu"]
