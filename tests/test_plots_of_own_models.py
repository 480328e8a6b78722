"""The yields that are plotted for the posterior of a model that replaced some."""

import warnings

import numpy as np
import numpyro
import numpyro.distributions as dist
import pymc as pm
import pytest

import dualmode as dm
import dualmode_numpyro as dn
import dualmode_pymc as dp
from dualmode import histfactory, native
from dualmode.histfactory.analysis.stacks import posterior_stack
from dualmode.histfactory.plots import channels, sets
from support.workspaces import MU, sample, workspace

pytestmark = pytest.mark.filterwarnings("ignore::dualmode.ConvergenceWarning")

SHORT = {"draws": 600, "warmup": 100, "chains": 2, "progress": False}
SHAPE = np.array([0.0, 1.0])


@pytest.fixture
def model():
    samples = sample("signal", [1.0, 1.0]), sample("b", [100.0, 100.0], MU)
    return histfactory.load(workspace({"SR": ([100, 400], *samples)}))


@pytest.fixture
def stacks(monkeypatch):
    """The mean yields by sample, of each plot."""
    seen = []

    def record(*arguments):
        stack = posterior_stack(*arguments)
        seen.append(stack.samples["SR"])
        return stack

    monkeypatch.setattr(channels, "posterior_stack", record)
    monkeypatch.setattr(sets, "save", lambda figure, path: path)
    return seen


def in_numpyro(model):
    def bump():
        yields = numpyro.deterministic("bump", numpyro.sample("height", dist.HalfNormal(500.0)) * SHAPE)
        counts = dn.HistFactory(model.with_yields({"signal": yields}), dn.priors(model))
        numpyro.sample("n", counts, obs=model.counts)

    return dn.sample(bump, **SHORT)


def in_pymc(model):
    with pm.Model():
        yields = pm.Deterministic("bump", pm.HalfNormal("height", 500.0) * SHAPE)
        dp.HistFactory("n", model.with_yields({"signal": yields}), dp.priors(model), observed=model.counts)
        return dp.sample(**SHORT)


@pytest.mark.slow
@pytest.mark.parametrize("run", [in_numpyro, in_pymc])
def test_sampled_yields_are_drawn_or_asked_for(run, model, stacks, tmp_path):
    posterior = run(model)
    with pytest.warns(UserWarning, match="replaced the yields of 'signal'.*pass yields="):
        dm.save_plots(model, posterior, tmp_path)
    with warnings.catch_warnings(action="error"):
        dm.save_plots(model, posterior, tmp_path, yields={"signal": "bump"})
    assert stacks[-1]["signal"] == pytest.approx([0, 300], abs=8)
    with pytest.raises(dm.InputError, match="'bump'"):
        dm.save_plots(model, posterior, tmp_path, yields={"signal": "bumps"})

    del posterior["posterior"].attrs["replaced_yields"]
    with pytest.warns(UserWarning, match="doesn't record whether"):
        dm.save_plots(model, posterior, tmp_path)


def test_constant_yields_come_with_their_model(model, stacks, tmp_path):
    replaced = model.with_yields({"signal": 300 * SHAPE})
    posterior = native.sample(replaced, **SHORT)
    with pytest.warns(UserWarning, match="replaced the yields of 'signal'"):
        dm.save_plots(model, posterior, tmp_path)
    with warnings.catch_warnings(action="error"):
        dm.save_plots(replaced, posterior, tmp_path)
    assert stacks[-1]["signal"] == pytest.approx([0, 300])


@pytest.mark.parametrize(("top", "is_cut"), [(1.0, True), (1000.0, False)])
def test_a_limit_is_judged_by_the_prior_that_was_sampled(top, is_cut, stacks, tmp_path):
    """The workspace's own bound is 10, and without any the limit is about 46."""
    model = histfactory.load(workspace({"SR": ([11], sample("s", [0.2], MU), sample("b", [10.0]))}))
    posterior = native.sample(model.with_priors({"mu": f"Uniform(0, {top})"}), progress=False)
    del posterior["posterior"].attrs["workspace_digest"]  # as for a model of one's own
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        limit = dm.credible_limit(model, posterior)
    assert limit.set_by_bound == any("upper bound, 1," in str(each.message) for each in caught) == is_cut
    assert dm.save_plots(model, posterior, tmp_path, limit=limit, yields={})[-1].name == "poi.png"
