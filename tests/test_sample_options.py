"""`init`, `log_likelihood` and names, under every sampler."""

import arviz
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pymc as pm
import pytest
import xarray
from scipy import stats

import dualmode as dm
import dualmode.blackjax
import dualmode_numpyro as dn
import dualmode_pymc as dp
from dualmode import histfactory, native
from dualmode.sampling.registry import find_sampler, installed
from support.agreement import assert_agree
from support.kernels import small_model
from support.workspaces import counting, modifier, sample, workspace

SHORT = {"draws": 200, "warmup": 100, "chains": 2, "progress": False}
DATA = np.array([0.3, -0.4, 1.2])

every_sampler = pytest.mark.parametrize(
    "sampler",
    [pytest.param(name, marks=[] if name == "native" else [pytest.mark.slow]) for name in installed()],
)


def two_peaks():
    """A systematic that raises the yield on both sides, so that a = ±1 fit equally, far apart."""
    both_up = modifier("histosys", "a", {"hi_data": [2000.0], "lo_data": [2000.0]})
    return histfactory.load(workspace({"SR": ([2000], sample("b", [1000.0], both_up))}))


@every_sampler
@pytest.mark.parametrize("sign", [-1, 1])
def test_a_workspace_starts_at_init_and_gives_a_term_per_bin(sampler, sign):
    model = two_peaks()
    result = find_sampler(sampler)(model, init={"a": 1.5 * sign}, log_likelihood=True, **SHORT)
    pars = result["posterior"]["pars"].values
    peaks = np.sign(pars) if sampler == "native" else sign  # which jumps between them
    assert np.abs(pars - peaks).max() < 0.25
    terms = result["log_likelihood"]["counts"]
    assert terms["bin"].values.tolist() == ["SR[0]"]
    assert_agree(terms.values, stats.poisson.logpmf(2000, model.numpy_yields(pars)))


@pytest.mark.parametrize(("sampler", "precondition"), [("blackjax", True), ("native", False)])
def test_each_chain_may_have_its_own_start(sampler, precondition):
    """A chain shows where it started, since neither of these jumps between the modes of a plain problem."""
    problem = dm.Problem(two_peaks().logpdf, [0.5])
    result = find_sampler(sampler)(problem, init=[[-1.0], [1.0]], precondition=precondition, **SHORT)
    assert result["posterior"]["pars"].mean("draw").values.ravel() == pytest.approx([-1, 1], abs=0.05)


def test_a_start_on_a_bound_or_where_the_workspaces_own_is_impossible():
    model = histfactory.load(
        counting(3, -1.0, 0.5, settings=[{"name": "mu", "bounds": [[-20, 0]], "inits": [0.9]}])
    )
    rate = 0.5 - native.sample(model, init=[0.0], **SHORT)["posterior"]["pars"]
    assert float(rate.mean()) == pytest.approx(4, abs=0.6)


@pytest.mark.parametrize(
    ("init", "message"),
    [
        ({"muu": 1.0}, "nearest names are 'mu'"),
        ({"mu": -1.0}, "'mu' starts at -1, outside its bounds"),
        ({"mu": np.nan}, "'mu' starts at nan"),
        ({"lumi": 1.1}, "'lumi', which is fixed"),
        (np.ones(3), r"has shape \(3,\)"),
        (np.ones((3, 7)), "each of the 2 chains"),
    ],
)
def test_a_bad_start(init, message):
    with pytest.raises(dm.InputError, match=message):
        native.sample(small_model().with_priors({"lumi": 1.0}), init=init, **SHORT)


@pytest.mark.filterwarnings("ignore")
def test_loo_prefers_the_model_with_the_signal():
    signal, background = [1.0, 20.0, 40.0, 20.0, 1.0], [30.0] * 5
    document = workspace(
        {
            "SR": (
                [31, 52, 68, 47, 33],
                sample("s", signal, modifier("normfactor", "mu")),
                sample("b", background, modifier("normsys", "n", {"hi": 1.1, "lo": 0.9})),
            )
        }
    )
    model = histfactory.load(document)
    results = {
        name: native.sample(each, log_likelihood=True, progress=False)
        for name, each in (("none", model.with_priors({"mu": 0.0})), ("signal", model))
    }
    assert results["signal"]["log_likelihood"]["counts"].shape == (4, 1000, 5)
    assert list(arviz.compare(results).index) == ["signal", "none"]


@every_sampler
def test_a_run_that_cant_fit_in_memory_is_refused(sampler):
    with pytest.raises(dm.InputError, match="of memory"):
        find_sampler(sampler)(small_model(), draws=10**9, chains=10**6)


def mirrored():
    x = numpyro.sample("x", dist.Normal(0, 5))
    numpyro.sample("size", dist.Normal(x**2, 0.1), obs=9.0)
    with numpyro.plate("rows", 3):
        shift = numpyro.sample("shift", dist.Normal())
        numpyro.sample("y", dist.Normal(shift), obs=DATA)


def test_a_numpyro_model_with_a_start_terms_and_labels():
    labels = {"dims": {"shift": ["row"], "y": ["row"]}, "coords": {"row": np.array(["a", "b", "c"])}}
    result = dn.sample(mirrored, init={"x": -2.5}, log_likelihood=True, **labels, **SHORT)
    posterior = result["posterior"]
    assert np.abs(posterior["x"] + 3).max() < 0.2
    assert result["observed_data"]["y"].sel(row="c") == 1.2
    terms = result["log_likelihood"]
    assert_agree(terms["y"].sel(row="b").values, stats.norm.logpdf(-0.4, posterior["shift"].sel(row="b")))
    assert_agree(terms["size"].values, stats.norm.logpdf(9, posterior["x"] ** 2, 0.1))


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (mirrored, {"init": {"X": 1.0}}, "nearest names are 'x'"),
        (mirrored, {"init": {"shift": np.ones(2)}}, r"shape \(2,\), not \(3,\)"),
        (mirrored, {"dims": {"shifts": ["row"]}}, "nearest names are 'shift'"),
        (mirrored, {"init": {"x": "a"}}, r"init\['x'\] must be a number"),
        (mirrored, {"dims": {"y": ["row"]}, "coords": {"Row": "abc"}}, "nearest names are 'row'"),
        (lambda: (mirrored(), numpyro.deterministic("d", {"a": "text"})), {}, "can keep only numbers"),
        (
            lambda: (mirrored(), numpyro.deterministic("d", {"a": 1}), numpyro.deterministic("d_a", 2)),
            {},
            "both be recorded as 'd_a'",
        ),
        (lambda: dn.priors(small_model(), {"lumi": 1.0}), {"init": {"lumi": 1.1}}, "'lumi', which is fixed"),
        (lambda: dn.priors(small_model()), {"init": {"muu": 1.0}}, "nearest names are 'mu'"),
        (lambda: dn.priors(small_model()), {"init": {"pars": [1.0, 1.0]}}, r"shape \(2,\), not \(7,\)"),
        (mirrored, {"dims": {"x": ["row"]}}, "one name per axis"),
        (mirrored, {"dims": {"y": ["row"]}, "coords": {"row": "ab"}}, "length 3 in 'y', and 2"),
        (lambda: numpyro.sample("x", dist.HalfNormal()), {"init": {"x": -1.0}}, "isn't finite at init"),
        (lambda: numpyro.sample("x", dist.Normal()), {"log_likelihood": True}, "needs an observed site"),
        (lambda: numpyro.sample("x", dist.Bernoulli(0.5)), {}, "no continuous latent site"),
        (mirrored, {"draws": 10**9, "chains": 10**6}, "of memory"),
    ],
)
def test_refusals_in_numpyro(model, options, message):
    with pytest.raises(dm.InputError, match=message):
        dn.sample(model, **SHORT | options)


@pytest.mark.slow
def test_names_that_arviz_refuses_keep_their_draws(tmp_path):
    one_bin = histfactory.load(counting(5, 1.0, 2.0))

    def model():
        for name, mean in (("chain", 1.0), ("run1.x", 2.0)):
            numpyro.sample(name, dist.Normal(mean, 0.01))
        for prefix, each in (("run1", small_model()), ("run2", one_bin)):
            with numpyro.handlers.scope(prefix=prefix):
                numpyro.sample("x", dist.Normal(10.0, 0.01))
                numpyro.sample("n", dn.HistFactory(each, dn.priors(each)), obs=each.counts)

    with pytest.warns(UserWarning, match="'chain' as 'chain_2', 'run1/x' as 'run1.x_2'"):
        result = dn.sample(model, log_likelihood=True, **SHORT)
    result.to_netcdf(str(tmp_path / "posterior.nc"), engine="h5netcdf")
    stored = xarray.load_datatree(tmp_path / "posterior.nc", engine="h5netcdf")
    means = [float(stored["posterior"][name].mean()) for name in ("chain_2", "run1.x", "run1.x_2", "run2.x")]
    assert means == pytest.approx([1, 2, 10, 10], abs=0.01)
    assert stored["posterior"]["run2.pars"]["parameter_2"].values.tolist() == ["mu"]
    rates = one_bin.numpy_yields(stored["posterior"]["run2.pars"].values)
    assert_agree(stored["log_likelihood"]["run2.n"].values, stats.poisson.logpmf(5, rates))
    assert stored["log_likelihood"]["run1.n"].shape == (2, 200, 3)


@pytest.mark.slow
def test_trees_odd_names_and_odd_labels_can_be_saved(tmp_path):
    def model():
        x = numpyro.sample("x", dist.Normal(jnp.zeros((2, 2))))
        numpyro.deterministic("d", {"a": x[0, 0], "b": [2 * x[0], 3 * x[1]]})
        numpyro.deterministic("", x[1, 1])

    coords = {"g": pd.MultiIndex.from_tuples([("a", 1), ("b", 2)]), "a/b": pd.interval_range(0, 2)}
    with pytest.warns(UserWarning, match="'' as 'unnamed', 'a/b' as 'a.b'"):
        result = dn.sample(model, dims={"x": ["g", "a/b"]}, coords=coords, **SHORT)
    result.to_netcdf(str(tmp_path / "posterior.nc"), engine="h5netcdf")
    stored = xarray.load_datatree(tmp_path / "posterior.nc", engine="h5netcdf")["posterior"]
    assert_agree(stored["d_b_1"].values, 3 * stored["x"].sel(g="b, 2").values)
    assert_agree(stored["d_a"].values, stored["x"].values[..., 0, 0])
    assert_agree(stored["unnamed"].values, stored["x"].sel({"g": "b, 2", "a.b": "(1, 2]"}).values)


@pytest.mark.slow
def test_wrapped_counts_have_a_term_per_bin():
    counts, mask = np.array([[50.0, 44.0, 20.0], [40.0, 41.0, 25.0]]), np.array([True, False])

    def model():
        predicted = dn.HistFactory(small_model(), dn.priors(small_model()))
        numpyro.sample("masked", predicted.mask(mask), obs=counts)
        numpyro.sample("joined", predicted.expand([2]).to_event(1), obs=counts)
        numpyro.sample("both", predicted.expand([2]).to_event(1).mask(True), obs=counts)
        with numpyro.plate("runs", 2):
            numpyro.sample("shared", predicted, obs=counts[0])

    result = dn.sample(model, log_likelihood=True, coords={"bin": ["x", "y", "z"]}, **SHORT)
    rates = small_model().numpy_yields(result["posterior"]["pars"].values)[..., None, :]
    terms = stats.poisson.logpmf(counts, rates)
    expected = {
        "masked": terms * mask[:, None],
        "joined": terms,
        "both": terms,
        "shared": terms[..., [0, 0], :],
    }
    for name, values in expected.items():
        assert_agree(result["log_likelihood"][name].sel(bin=["x", "y", "z"]).values, values)


@pytest.mark.slow
@pytest.mark.parametrize("init", [{"a": -1.0}, {"pars": [1.0]}, {"pars": [1.0], "a": -1.0}])
def test_a_workspace_within_a_model_starts_at_init(init):
    peaks = two_peaks()

    def model():
        numpyro.sample("counts", dn.HistFactory(peaks, dn.priors(peaks)), obs=peaks.counts)

    pars = dn.sample(model, init=init, **SHORT)["posterior"]["pars"]
    assert np.abs(pars - init.get("a", 1.0)).max() < 0.25


def test_a_plain_density_takes_a_function_for_its_terms():
    def terms(x):
        return -((DATA - x) ** 2) / 2

    result = dualmode.blackjax.sample(
        lambda x: terms(x).sum(), init=jnp.zeros(()), log_likelihood=terms, **SHORT
    )
    assert_agree(result["log_likelihood"]["y"].values, terms(result["posterior"]["x"].values[..., None]))
    with pytest.raises(dm.InputError, match="pass log_likelihood= a function"):
        dualmode.blackjax.sample(jnp.sin, init=0.0, log_likelihood=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sampler", "precondition"), [("pymc", True), ("pymc", False), ("nutpie", True), ("nutpie", False)]
)
def test_a_pymc_model_with_a_start_and_terms(sampler, precondition):
    with pm.Model() as model:
        pm.Normal("size", pm.Normal("x", 0, 5) ** 2, 0.1, observed=[9.0, 9.1])
    options = {"nuts_sampler": sampler, "precondition": precondition}
    result = dp.sample(model, init={"x": -2.5}, log_likelihood=True, **options, **SHORT)
    x = result["posterior"]["x"].values
    assert np.abs(x + 3).max() < 0.2
    assert_agree(result["log_likelihood"]["size"].values, stats.norm.logpdf([9, 9.1], x[..., None] ** 2, 0.1))


@pytest.mark.slow
@pytest.mark.parametrize("sampler", ["pymc", "nutpie"])
def test_without_preconditioning_a_pymc_model_starts_at_init_and_keeps_its_names(sampler, tmp_path):
    with pm.Model(coords={"a/b": [1, 2]}) as model:
        x = pm.NormalMixture("x", [1 / 3] * 3, [-0.6, 0, 0.6], 0.001, shape=2)
        pm.Normal("y", x + pm.Normal("x_dim_0"), observed=[1.0, 2.0], dims="a/b")
    options = {"init": {"x": 0.0}, "precondition": False, "log_likelihood": True, "nuts_sampler": sampler}
    with pytest.warns(UserWarning, match="'x_dim_0' as 'x_dim_0_2', 'a/b' as 'a.b'"):
        result = dp.sample(model, **options, **SHORT)
    result.to_netcdf(str(tmp_path / "posterior.nc"), engine="h5netcdf")
    x, shift = result["posterior"]["x"].values, result["posterior"]["x_dim_0_2"].values
    assert np.abs(x).max() < 0.1
    terms = result["log_likelihood"]["y"].sel({"a.b": 2})
    assert_agree(terms.values, stats.norm.logpdf(2, x[..., 1] + shift))


@pytest.mark.slow
def test_the_terms_of_a_pymc_model_are_those_that_pymc_computes():
    with pm.Model(coords={"row": ["a", "b"], "part": [1, 2, 3]}) as model:
        pars = dp.priors(small_model(), {"mu": pm.HalfNormal.dist(2.0)})
        dp.HistFactory("counts", small_model(), pars, observed=small_model().counts)
        pm.Dirichlet("shares", pars[4:], observed=[[0.2, 0.3, 0.5], [0.1, 0.1, 0.8]], dims=("row", "part"))
        with pytest.warns(UserWarning, match="missing values"):
            pm.Normal("gappy", pars[0], observed=np.array([0.3, np.nan, 1.0]))
    result = dp.sample(model, log_likelihood=True, nuts_sampler="numpyro", **SHORT | {"draws": 10})
    expected = pm.compute_log_likelihood(result, model=model, extend_inferencedata=False, progressbar=False)
    assert set(result["log_likelihood"].data_vars) == set(expected.data_vars)
    for name, terms in expected.data_vars.items():
        assert result["log_likelihood"][name].dims == terms.dims
        assert_agree(result["log_likelihood"][name].values, terms.values)


@pytest.mark.slow
@pytest.mark.parametrize("precondition", [True, False])
def test_pymcs_recorded_step_size_is_the_one_it_used(precondition, monkeypatch):
    used, step = [], pm.NUTS._hamiltonian_step
    monkeypatch.setattr(pm.NUTS, "_hamiltonian_step", lambda *args: used.append(args[-1]) or step(*args))
    with pm.Model() as model:
        pm.Normal("x")
    result = dp.sample(model, precondition=precondition, **SHORT | {"chains": 1})
    assert {"tree_depth", "max_energy_error"} < set(result["sample_stats"].data_vars)  # PyMC's own
    assert_agree(result["sample_stats"]["step_size"].values[0], used[-200:][0] * np.ones(200))


@pytest.mark.parametrize(
    ("variable", "options", "message"),
    [
        (lambda: pm.Poisson("n", 3), {}, "all of its free variables are discrete; pm.sample"),
        (lambda: pm.Normal("y", observed=1.0), {}, "no free variable"),
        (lambda: pm.Normal("draw"), {}, "rename that variable"),
        (lambda: pm.Normal("x"), {"init": {"X": 1.0}}, "nearest names are 'x'"),
        (
            lambda: pm.Normal("x", shape=2),
            {"init": {"x": [1, 2, 3]}},
            r"\['x'\] has shape \(3,\), not \(2,\)",
        ),
        (lambda: pm.Normal("x"), {"init": {"x": "a"}}, r"init\['x'\] must be a finite number"),
        (lambda: pm.Normal("x", pm.Poisson("n", 3)), {"init": {"n": 0.5}}, "must be whole"),
        pytest.param(
            lambda: pm.HalfNormal("x"), {"init": {"x": -1}}, "finite at init", marks=pytest.mark.slow
        ),
        pytest.param(
            lambda: pm.Normal("x", pm.Poisson("x_dim_0", 3), shape=2),
            {},
            "refuses the name 'x_dim_0'",
            marks=pytest.mark.slow,
        ),
        pytest.param(
            lambda: (
                pm.modelcontext(None).add_coord("g", pd.MultiIndex.from_tuples([("a", 1), ("b", 2)])),
                pm.Normal("x", pm.Poisson("n", 3), dims="g"),
            ),
            {},
            "'g' has tuples for labels",
            marks=pytest.mark.slow,
        ),
        (lambda: pm.Normal("x"), {"log_likelihood": True}, "needs an observed variable"),
        (lambda: pm.Normal("x"), {"draws": 10**9, "chains": 10**6}, "of memory"),
    ],
)
def test_refusals_in_pymc(variable, options, message):
    with pm.Model():
        variable()
        with pytest.raises(dm.InputError, match=message):
            dp.sample(**options)
