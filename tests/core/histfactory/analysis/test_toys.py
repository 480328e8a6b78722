"""Toys against the exact Poisson sums of a counting experiment."""

import warnings

import distributed
import numpy as np
import pyhf
import pytest
from scipy import optimize, stats

import dualmode as dm
from dualmode import histfactory
from dualmode.histfactory.analysis.toy_runs import draw_toys
from support.workspaces import MU, counting, modifier, sample, small, workspace


def exact_cls(count, signal, background):
    return stats.poisson.cdf(count, signal + background) / stats.poisson.cdf(count, background)


def counts_of_the_bands(background):
    return stats.poisson.ppf(stats.norm.cdf([-2, -1, 0, 1, 2]), background)


@pytest.mark.parametrize(("count", "background"), [(0, 0.8), (2, 3.1), (5, 3.1)])
def test_cls(count, background):
    found = dm.cls(histfactory.load(counting(count, 2.0, background)), 2.5, toys=20_000)
    exact = exact_cls(np.append(count, counts_of_the_bands(background)), 5.0, background)
    errors = np.array([found.observed_error, *found.expected_errors])
    assert (np.abs(np.hstack(found) - exact) < 4 * errors).all()
    assert errors[0] < 0.15 * exact[0]


def test_the_errors_are_the_spread_between_seeds():
    model = histfactory.load(counting(2, 2.0, 3.1))
    runs = [dm.cls(model, 1.5, toys=500, seed=seed) for seed in range(60)]
    spread = np.std([run.observed for run in runs])
    assert np.mean([run.observed_error for run in runs]) == pytest.approx(spread, rel=0.3)


@pytest.mark.parametrize(("count", "background"), [(0, 0.5), (4, 3.1)])
@pytest.mark.sampled(one_in=2)
def test_limits(count, background):
    found = dm.cls_limit(histfactory.load(counting(count, 2.0, background)), toys=10_000)
    exact = [
        optimize.brentq(lambda mu, n=n: exact_cls(n, 2 * mu, background) - 0.05, 0, 50)
        for n in (count, *counts_of_the_bands(background))
    ]
    errors = np.array([found.observed_error, *found.expected_errors])
    assert (np.abs(np.hstack(found) - exact) < 4 * errors).all()
    assert errors[0] < 0.03 * exact[0]


def test_limits_from_few_toys_are_in_order_within_their_errors_and_pointed_out():
    model = histfactory.load(counting(3, 1.0, 3.0))
    exact = [optimize.brentq(lambda mu, n=n: exact_cls(n, mu, 3.0) - 0.05, 0, 50) for n in (3, 0, 1, 3, 5, 7)]
    for seed in range(5):
        with pytest.warns(dm.FitWarning, match="expected -2σ.* rest on fewer than 2 toys"):
            found = dm.cls_limit(model, toys=300, seed=seed)
        assert list(found.expected) == sorted(found.expected)
        assert (np.abs(np.hstack(found) - exact) < 4 * found.to_frame()["error"]).all()


def test_significance():
    found = dm.significance(histfactory.load(counting(7, 4.0, 2.3)), toys=20_000)
    assert found.p_value == pytest.approx(stats.poisson.sf(6, 2.3), abs=4 * found.p_value_error)
    assert found.observed == pytest.approx(stats.norm.isf(found.p_value))
    median = stats.poisson.median(6.3)
    assert found.expected == pytest.approx(
        stats.norm.isf(stats.poisson.sf(median - 1, 2.3)), abs=4 * found.expected_error
    )


def test_an_excess_that_no_toy_reaches_is_pointed_out():
    with pytest.warns(dm.FitWarning, match="none of the 100 toys reaches the observed excess"):
        assert dm.significance(histfactory.load(counting(30, 1.0, 2.3)), toys=100).p_value == 0
    with pytest.raises(dm.InputError, match="as large a deficit"):
        dm.cls(histfactory.load(counting(0, 1.0, 50.0)), 1.0, toys=100)


def test_goodness_of_fit():
    model = histfactory.load(workspace({"SR": ([5], sample("b", [1.7], MU))})).with_priors({"mu": 1.0})
    found, counts = dm.goodness_of_fit(model, toys=20_000), np.arange(40)
    deviance = stats.poisson.logpmf(counts, counts) - stats.poisson.logpmf(counts, 1.7)
    exact = stats.poisson.pmf(counts, 1.7)[deviance >= deviance[5]].sum()
    assert found.p_value == pytest.approx(exact, abs=4 * found.p_value_error)


def test_with_many_events_and_systematics_toys_agree_with_the_formulae():
    model = histfactory.load(small())
    found, asymptotic = dm.cls(model, 2.0, toys=4000), dm.cls(model, 2.0)
    assert found.observed == pytest.approx(asymptotic.observed, abs=4 * found.observed_error)
    assert found.expected[2] == pytest.approx(asymptotic.expected[2], abs=4 * found.expected_errors[2])


def test_toys_have_the_means_and_widths_of_pyhfs():
    model, peer = histfactory.load(small()), pyhf.Workspace(small()).model()
    np.random.seed(0)
    theirs = peer.make_pdf(model.init + 0.05).sample((20_000,))
    ours = draw_toys(model, model.init + 0.05, np.random.default_rng(0), 20_000)
    assert (np.abs(ours.mean(0) - theirs.mean(0)) < 0.05 * theirs.std(0)).all()
    np.testing.assert_allclose(ours.std(0), theirs.std(0), rtol=0.04)


def test_a_seed_gives_the_same_toys_here_and_on_a_cluster():
    model = histfactory.load(small())
    here = dm.cls(model, 2.0, toys=600, seed=3)
    options = {"n_workers": 2, "processes": False, "dashboard_address": "127.0.0.1:0", "host": "127.0.0.1"}
    with (
        distributed.LocalCluster(protocol="tcp", **options) as cluster,
        distributed.Client(cluster) as client,
    ):
        for scheduler in (client, cluster.scheduler_address):
            assert dm.cls(model, 2.0, toys=600, seed=3, scheduler=scheduler) == here
    assert dm.cls(model, 2.0, toys=600, seed=4) != here


def test_a_terminal_gets_a_progress_bar(capsys, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    model = histfactory.load(small())
    dm.cls(model, 2.0, toys=50, progress=False)
    assert not capsys.readouterr().err
    dm.cls(model, 2.0, toys=50)
    assert "Toys without a signal" in capsys.readouterr().err


def test_few_events_are_pointed_out_even_beside_a_large_control_region():
    k = modifier("normfactor", "k")
    control = [5000], sample("b", [5000.0], k)
    for background, count in ((2.0, 1), (200.0, 0)):
        signal_region = [background], sample("s", [3.0], MU), sample("b", [background], k)
        model = histfactory.load(workspace({"SR": signal_region, "CR": control}))
        for test in (dm.cls_limit, dm.significance, lambda model: dm.cls(model, 1.0)):
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                test(model)
            assert [each.category for each in caught] == [dm.AsymptoticWarning] * count
            assert all(
                "about 2 background events, most of all in SR[0]" in str(each.message) for each in caught
            )


def test_pyhfs_own_toy_loop_runs_to_its_end_past_walls():
    shift = modifier("histosys", "a", {"hi_data": [1.3], "lo_data": [0.0]})
    document = workspace({"SR": ([1], sample("s", [2.0], MU), sample("b", [0.6], shift))})
    peer, before = pyhf.Workspace(document).model(), pyhf.get_backend()
    pyhf.set_backend("numpy", dm.PyhfOptimizer())
    np.random.seed(0)
    try:
        # `hypotest` would go on to the expected values, for which pyhf 0.7.6 needs an older NumPy.
        calculator = pyhf.infer.calculators.ToyCalculator([1, 0], peer, ntoys=400, track_progress=False)
        *_, theirs = calculator.pvalues(calculator.teststatistic(1.0), *calculator.distributions(1.0))
    finally:
        pyhf.set_backend(*before)
    assert theirs == pytest.approx(dm.cls(histfactory.load(document), 1.0, toys=10_000).observed, abs=0.1)
