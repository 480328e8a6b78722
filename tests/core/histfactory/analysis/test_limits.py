import json

import numpy as np
import pyhf
import pytest
from scipy import optimize, stats

import dualmode as dm
from dualmode import histfactory
from support import published
from support.agreement import assert_agree
from support.workspaces import MU, counting, modifier, sample, saved, small, workspace


@pytest.fixture(autouse=True)
def _pyhf_as_it_was():
    before = pyhf.get_backend()
    yield
    pyhf.set_backend(*before)


def test_a_counting_experiment_in_closed_form(dualmode, tmp_path):
    n, s, b = 7, 2.0, 5.0
    [file] = saved(tmp_path, counting=counting(n, s, b, settings=[{"name": "mu", "bounds": [[0, 50]]}]))
    outcome = dualmode("sample", file, "--limit", "--draws", 4000, "--json", "--no-progress")
    found, rate = outcome.json["limits"], stats.gamma(n + 1)
    exact = (rate.isf(0.05 * rate.sf(b)) - b) / s
    assert found["credible"]["value"] == pytest.approx(exact, abs=4 * found["credible"]["error"])
    assert 0.002 * exact < found["credible"]["error"] < 0.02 * exact
    assert not found["credible"]["set_by_bound"]
    assert "bound" not in outcome.err

    def root(count, mu):  # √q
        return (2 * (mu * s + b - count - count * np.log((mu * s + b) / count))) ** 0.5

    observed = optimize.brentq(
        lambda mu: stats.norm.sf(root(n, mu)) / stats.norm.cdf(root(b, mu) - root(n, mu)) - 0.05, 1.1, 20
    )
    median = optimize.brentq(lambda mu: root(b, mu) - stats.norm.isf(0.025), 0.1, 20)
    assert (found["cls"]["observed"], found["cls"]["expected"][2]) == pytest.approx(
        (observed, median), rel=1e-5
    )

    [file] = saved(tmp_path, bounded=counting(n, s, b, settings=[{"name": "mu", "bounds": [[0, 3]]}]))
    _, out, err = dualmode("sample", file, "--limit", "--draws", 4000, "--json", "--no-progress")
    assert "depends on its prior's upper bound, 3" in err
    assert '"set_by_bound": true' in out
    assert f"mu < {observed:.4g}" in dualmode("fit", file, "--limit").out


def hypotest(workspace, peer, mu):
    observed, expected = pyhf.infer.hypotest(mu, workspace.data(peer), peer, return_expected_set=True)
    return np.array([observed, *expected], float)


@pytest.mark.parametrize("counts", [[58, 44.5], [41, 22]], ids=["excess", "deficit"])
def test_cls_against_pyhf(counts):
    document = small()
    document["observations"][0]["data"] = counts
    workspace, model = pyhf.Workspace(document), histfactory.load(document)
    limits = dm.cls_limit(model)
    for mu, band in ((0.5, None), (limits.observed, 0), (limits.expected[0], 1), (limits.expected[3], 4)):
        pyhf.set_backend("numpy", pyhf.optimize.scipy_optimizer(tolerance=1e-12))
        expected = hypotest(workspace, workspace.model(), mu)
        assert band is None or expected[band] == pytest.approx(0.05, rel=1e-3)
        np.testing.assert_allclose(np.hstack(dm.cls(model, mu)), expected, rtol=1e-3)
        pyhf.set_backend("numpy", dm.PyhfOptimizer())
        np.testing.assert_allclose(hypotest(workspace, workspace.model(), mu), expected, rtol=1e-3)


@pytest.mark.slow
def test_cls_against_pyhf_on_a_published_workspace():
    workspace = pyhf.Workspace(json.loads(published.path("sbottom_C_signal").read_text()), validate=False)
    peer = workspace.model(validate=False)
    pyhf.set_backend("jax", pyhf.optimize.scipy_optimizer(tolerance=1e-12))
    expected = hypotest(workspace, peer, 6.0)
    np.testing.assert_allclose(
        np.hstack(dm.cls(published.model("sbottom_C_signal"), 6.0)), expected, rtol=1e-3
    )
    pyhf.set_backend("numpy", dm.PyhfOptimizer())
    np.testing.assert_allclose(hypotest(workspace, peer, 6.0), expected, rtol=1e-3)


def test_the_optimiser_returns_what_pyhfs_own_do():
    workspace = pyhf.Workspace(small())
    peer, asked = (
        workspace.model(),
        dict.fromkeys(("return_uncertainties", "return_correlations", "return_fitted_val"), True),
    )
    pyhf.set_backend("numpy", pyhf.optimize.minuit_optimizer(tolerance=1e-5, strategy=2))
    expected = pyhf.infer.mle.fixed_poi_fit(1.0, workspace.data(peer), peer, **asked)
    pyhf.set_backend("numpy", dm.PyhfOptimizer())
    found = pyhf.infer.mle.fixed_poi_fit(1.0, workspace.data(peer), peer, **asked)
    for ours, theirs, tolerance in zip(found, expected, (1e-2, 1e-2, 1e-6), strict=True):
        assert_agree(ours, theirs, tolerance)
    with pytest.raises(dm.InputError, match="clipped"):
        pyhf.infer.mle.fit(workspace.data(peer), workspace.model(clip_bin_data=0))


@pytest.mark.parametrize("command", ["fit", "sample"])
def test_a_missing_or_fixed_poi_is_refused(dualmode, tmp_path, command):
    missing, present = saved(tmp_path, missing=counting(3, 1, 1, poi="other"), present=counting(3, 1, 1))
    for arguments, message in (
        ([missing], "name one with --poi"),
        ([present, "--fix", "mu=1"], "'mu' is fixed"),
    ):
        status, out, err = dualmode(command, *arguments, "--limit")
        assert (status, out) == (2, "")
        assert message in err


def test_a_signal_without_yields_has_no_limit():
    with pytest.raises(dm.InputError, match="check that the signal has yields"):
        dm.cls_limit(histfactory.load(counting(3, 0.0, 2.0)))


def test_kinks_and_open_directions_as_in_pyhf():
    """jes ends on the kink of code0. In the second model only mu + 4 k is measured."""
    older = {"normsys": {"interpcode": "code1"}, "histosys": {"interpcode": "code0"}}
    open_ended = workspace(
        {"SR": ([50], sample("s", [10.0], MU), sample("b", [40.0], modifier("normfactor", "k")))}
    )
    for document, mu in ((small(), 3.0), (open_ended, 8.0)):
        theirs = pyhf.Workspace(document)
        peer = theirs.model(modifier_settings=older)
        pyhf.set_backend("numpy", pyhf.optimize.scipy_optimizer(tolerance=1e-12))
        expected = hypotest(theirs, peer, mu)
        pyhf.set_backend("numpy", dm.PyhfOptimizer())
        np.testing.assert_allclose(hypotest(theirs, peer, mu), expected, rtol=2e-3)
    model = histfactory.load(histfactory.example(), normsys="code1", histosys="code0")
    assert dm.cls(model, dm.cls_limit(model).observed).observed == pytest.approx(0.05, rel=1e-3)


def test_the_search_backs_off_from_negative_rates():
    samples = sample("s", [10.0, -25.0], MU), sample("b", [50.0, 20.0])
    model = histfactory.load(
        workspace({"SR": ([50, 20], *samples)}, settings=[{"name": "mu", "inits": [0.1]}])
    )
    assert dm.cls(model, dm.cls_limit(model).observed).observed == pytest.approx(0.05, rel=1e-4)
