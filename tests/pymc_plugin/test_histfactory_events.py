"""A workspace's bins are one event to a mixture, and separate terms to the pointwise log-likelihood."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import stats

import dualmode as dm
import dualmode_pymc as dp
from dualmode import histfactory
from support import workspaces
from support.agreement import assert_agree
from support.pytensor_graphs import BACK_ENDS, kernel_calls, without_c  # noqa: F401

QUICK = {"mode": BACK_ENDS["perform"]}
WEIGHTS, MUS = np.array([0.3, 0.7]), np.array([[3.0], [0.0]])
MASSES = stats.poisson.pmf([66, 50], MUS * [10, 6] + [50, 44])

pytestmark = [pytest.mark.quick, pytest.mark.usefixtures("without_c")]


@pytest.fixture(scope="module")
def two_bins():
    samples = workspaces.sample("signal", [10.0, 6.0], workspaces.MU), workspaces.sample("bkg", [50.0, 44.0])
    return histfactory.load(workspaces.workspace({"SR": ([66, 50], *samples)}))


def test_a_mixture_picks_one_component_for_all_bins(two_bins):
    with pm.Model():
        of_another_model = [dp.HistFactory(f"counts{i}", two_bins, mu) for i, mu in enumerate(MUS)]
    listed = [dp.HistFactory.dist(two_bins, mu) for mu in MUS]
    for components in (listed, dp.HistFactory.dist(two_bins, MUS), of_another_model):
        logp = pm.logp(pm.Mixture.dist(WEIGHTS, components), two_bins.counts)
        assert_agree(logp.eval(**QUICK), np.log(WEIGHTS @ MASSES.prod(-1)))


def test_a_batched_mixture_and_its_gradient_are_one_kernel_call(two_bins):
    with pm.Model() as model:
        components = dp.HistFactory.dist(two_bins, pm.Flat("mu", shape=(2, 1)))
        pm.Mixture("counts", WEIGHTS, components, observed=two_bins.counts)
    logp = model.logp()
    function = pm.compile(model.value_vars, [logp, *pytensor.grad(logp, model.value_vars)], **QUICK)
    assert kernel_calls(function) == ["histfactory.logpdf.value_and_grad"]


def test_a_variable_observed_later_has_a_term_per_bin(two_bins):
    with pm.Model() as model:
        dp.HistFactory("counts", two_bins, MUS[0])
    observed = pm.observe(model, {"counts": two_bins.counts})
    [terms] = observed.logp(sum=False)
    assert list(observed.named_vars_to_dims["counts"]) == ["bin"]
    assert_agree(terms.eval(**QUICK), np.log(MASSES[0]))


@pytest.mark.parametrize("mode", [QUICK["mode"], pytensor.Mode("py", None)], ids=["rewritten", "as written"])
def test_the_terms_never_broadcast_behind_shape_inference(two_bins, mode):
    pars, counts = pt.dmatrix(), pt.dmatrix()
    with pm.Model():
        terms = pm.logp(dp.HistFactory("counts", two_bins, pars), counts)
    function = pytensor.function([pars, counts], terms, mode=mode)
    assert_agree(function(MUS, np.tile(two_bins.counts, (2, 1))), np.log(MASSES))
    with pytest.raises(ValueError, match="broadcast"):
        function(MUS, two_bins.counts[None])


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning", "ignore:invalid value encountered")
def test_missing_counts_are_imputed_as_integers_or_refused(two_bins):
    missing = np.array([66, np.nan])
    with pm.Model() as model:
        dp.HistFactory("counts", two_bins, MUS[0], observed=missing.tolist())
        with pytest.raises(dm.InputError, match=r"fractional count 66.5 in bin SR\[0\]"):
            dp.HistFactory("asimov", two_bins, MUS[0], observed=missing + 0.5)
    assert model["counts_unobserved"].dtype == "int64"
    assert model.named_vars_to_dims["counts"] == ("bin",)
    assert_agree(model.compile_logp(**QUICK)({"counts_unobserved": [50]}), np.log(MASSES[0].prod()))

    for components in (dp.HistFactory.dist(two_bins, MUS), [dp.HistFactory.dist(two_bins, mu) for mu in MUS]):
        with pm.Model() as model:
            pm.Mixture("counts", WEIGHTS, components, observed=missing)
        with pytest.raises(dm.InputError, match="missing counts can't be imputed"):
            model.logp()
