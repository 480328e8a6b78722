"""What every registered sampler must do."""

import numpy as np
import numpyro
import pymc as pm
import pytest
import xarray
from scipy import stats

import dualmode_numpyro
import dualmode_pymc
from dualmode import histfactory
from dualmode.sampling.registry import find_sampler, installed
from dualmode.sampling.statistics import STATISTICS
from support import published
from support.kernels import small_model
from support.posteriors import assert_is_small_posterior
from support.workspaces import MU, modifier, sample, saved, workspace

every_sampler = pytest.mark.parametrize("sampler", sorted(installed()))
# Numba takes 10 s or more to compile each model.
numba_on_request = pytest.mark.parametrize(
    "sampler",
    [
        pytest.param(name, marks=[pytest.mark.slow] * (name in ("pymc", "nutpie")))
        for name in sorted(installed())
    ],
)


@numba_on_request
def test_layout_and_the_samplers_own_adaptation(sampler):
    model = small_model()
    result = find_sampler(sampler)(
        model, draws=1500, warmup=500, chains=2, precondition=False, progress=False
    )
    assert_is_small_posterior(result)
    posterior = result["posterior"]
    assert posterior.attrs["preconditioned"] == 0
    assert list(posterior.data_vars) == ["pars"]
    assert dict(posterior["pars"].sizes) == {"chain": 2, "draw": 1500, "parameter": 7}
    assert posterior["parameter"].values.tolist() == model.par_names
    assert set(result["sample_stats"].data_vars) - {"outcome"} == set(STATISTICS)
    assert (posterior.attrs["sampler"], posterior.attrs["workspace_digest"]) == (sampler, model.binned.digest)


@numba_on_request
def test_rejected_steps_fixed_parameters_and_seeds(sampler):
    """The rate, 2 mu + 1, is negative over part of mu's range."""
    settings = [{"name": "mu", "bounds": [[-3, 20]]}, {"name": "k", "fixed": True, "inits": [0.5]}]
    samples = sample("s", [2.0], MU), sample("b", [2.0], modifier("normfactor", "k"))
    model = histfactory.load(workspace({"SR": ([3], *samples)}, settings=settings))

    def run(seed):
        return find_sampler(sampler)(model, draws=2500, warmup=300, chains=2, seed=seed, progress=False)[
            "posterior"
        ]

    pars = run(5)["pars"]
    assert (pars.sel(parameter="k") == 0.5).all()
    rate = 2 * pars.sel(parameter="mu").values + 1
    np.testing.assert_allclose(
        np.quantile(rate, [0.1, 0.5, 0.9]), stats.gamma(4).ppf([0.1, 0.5, 0.9]), rtol=0.1
    )
    assert (rate[0] != rate[1]).any()
    assert (run(5)["pars"] == pars).all()


@pytest.mark.parametrize(
    ("name", "poi", "mean", "sd", "rounding"),
    [
        ("sbottom_C_signal", "mu_SIG", 3.4, 2.2, 0.05),
        pytest.param("ttbar_ljets_pruned", "ttbarXsec", 0.997, 0.042, 5e-4, marks=pytest.mark.slow),
    ],
)
@every_sampler
@pytest.mark.slow
def test_published_posteriors_from_the_command_line(sampler, name, poi, mean, sd, rounding, dualmode):
    report = dualmode(
        "sample",
        published.path(name),
        "--sampler",
        sampler,
        "--chains",
        2,
        "--warmup",
        400,
        "--draws",
        600,
        "--json",
    ).json
    found = report["parameters"][poi]
    assert found["ess_bulk"] > 80
    assert (found["mean"], found["sd"]) == pytest.approx(
        (mean, sd), abs=4 * sd / found["ess_bulk"] ** 0.5 + rounding
    )


@numba_on_request
def test_a_users_own_narrow_ridge_is_preconditioned(sampler):
    """x ~ Normal(0, 1) and y ~ Normal(x, 0.001): a diagonal metric needs hundreds of steps per draw."""
    options = {"draws": 600, "warmup": 200, "chains": 2, "progress": False}
    if sampler == "native":
        with pytest.raises(TypeError, match="takes a workspace model"):
            find_sampler(sampler)(lambda x: -x @ x)
        return
    if sampler == "numpyro":
        normal = numpyro.distributions.Normal
        result = dualmode_numpyro.sample(
            lambda: numpyro.sample("y", normal(numpyro.sample("x", normal()), 1e-3)), **options
        )
    else:
        with pm.Model(coords={"one": ["only"]}) as model:
            pm.Normal("y", pm.Normal("x"), 1e-3, dims="one")
        result = dualmode_pymc.sample(model, nuts_sampler=sampler, **options)
        assert result["posterior"]["y"]["one"] == ["only"]
    assert result["sample_stats"]["n_steps"].mean() < 8
    assert result["posterior"]["y"].std() == pytest.approx(1, rel=0.15)


@every_sampler
@pytest.mark.sampled(one_in=5)
def test_a_prior_from_the_command_line(sampler, dualmode, tmp_path):
    """Gamma(2, 1) and 5 counts at the rate 2 mu k, with k fixed at 1.5, give Gamma(7, 4)."""
    signal = sample("s", [2.0], MU, modifier("normfactor", "k"))
    [file] = saved(
        tmp_path, counting=workspace({"SR": ([5], signal)}, settings=[{"name": "mu", "bounds": [[0, 1]]}])
    )
    options = "--prior", "mu=Gamma(2, 1)", "--fix", "k=1.5", "--chains", 2, "--warmup", 140, "--draws", 2000
    [found] = dualmode("sample", file, "--sampler", sampler, *options, "--json").json["parameters"].values()
    assert (found["mean"], found["sd"]) == pytest.approx((7 / 4, 7**0.5 / 4), abs=0.08)


@every_sampler
@pytest.mark.sampled(one_in=2)
def test_vectorised_chains(sampler, dualmode, small_file, tmp_path):
    options = "--chains", 32, "--draws", 100, "--warmup", 200, "--out", tmp_path / "out.nc"
    status, _, err = dualmode(
        "sample", small_file, "--sampler", sampler, "--chain-method", "vectorized", *options
    )
    if sampler not in ("numpyro", "blackjax"):
        assert (status, "can't vectorise" in err) == (2, True)
        return
    result = xarray.load_datatree(tmp_path / "out.nc", engine="h5netcdf")
    assert result["posterior"]["pars"].shape == (32, 100, 7)
    assert len(np.unique(result["posterior"]["pars"][:, -1, 0])) == 32
    assert_is_small_posterior(result)
