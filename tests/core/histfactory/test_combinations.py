"""Masked, Asimov and combined models, against pyhf's pruning, Asimov data and combination."""

import jax
import numpy as np
import pyhf
import pytest

import dualmode as dm
from dualmode import histfactory
from support import formats
from support.agreement import assert_agree
from support.workspaces import LUMI, MU, modifier, random_point, random_workspace, sample, small, workspace


def other(*modifiers, settings=(LUMI,), channel="other"):
    rate = modifier("normsys", "rate", {"hi": 1.2, "lo": 0.9})
    samples = sample("signal", [3.0], MU, modifier("lumi", "lumi")), sample("b", [20.0], rate, *modifiers)
    return workspace({channel: ([26], *samples)}, settings=settings)


@pytest.mark.parametrize("seed", range(5))
def test_a_combination_is_pyhfs(seed):
    first, second = random_workspace(seed), random_workspace(seed + 10)
    theirs = pyhf.Workspace(second)
    own = {name: f"second {name}" for name, kind in theirs.modifiers if kind in ("staterror", "shapesys")}
    renamed = theirs.rename(channels={name: f"d{name}" for name in theirs.channels}, modifiers=own)
    joined = pyhf.Workspace.combine(pyhf.Workspace(first), renamed, join="outer")
    peer, model = joined.model(), histfactory.combine([histfactory.load(first), histfactory.load(renamed)])
    assert sorted(model.par_names) == sorted(peer.config.par_names)
    point = random_point(model, np.random.default_rng(seed))
    reordered = point[[model.par_names.index(name) for name in peer.config.par_names]]
    assert_agree(model.logpdf(point), peer.logpdf(reordered, joined.data(peer))[0])


def test_two_runs_of_one_analysis_share_all_but_their_own_statistics():
    model = histfactory.load(small())
    both = histfactory.combine({"a": model, "b": model.asimov({"mu": 2.0})}, apart="je?")
    assert list(both.channel_slices) == ["a/CR", "a/SR", "b/CR", "b/SR"]
    assert [name for name in both.par_names if "/" not in name] == ["lumi", "mu", "rate"]
    assert {"a/jes", "b/jes", "a/stat[1]", "b/shape[0]"} < set(both.par_names)
    assert_agree(both.counts[3:], model.asimov({"mu": 2.0}).counts)
    assert dm.fit(both).error("mu") < 0.8 * dm.fit(model).error("mu")


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (other(channel="SR"), "have a channel 'SR'"),
        (other(settings=[LUMI | {"sigmas": [0.05]}]), "'lumi' has different constraints in models 1 and 2"),
        (other(modifier("normfactor", "jes")), "'jes' has different constraints"),
        (other(settings=[LUMI, {"name": "rate", "fixed": True}]), "fixed only once"),
        (other(settings=[LUMI, {"name": "mu", "bounds": [[20, 30]], "inits": [25]}]), "don't overlap"),
    ],
)
def test_conflicts_are_named(second, message):
    with pytest.raises(dm.InputError, match=message):
        histfactory.combine([histfactory.load(small()), histfactory.load(second)])


def test_other_refusals():
    model = histfactory.load(small())
    with pytest.raises(dm.InputError, match="load them alike"):
        histfactory.combine([model, histfactory.load(other(), normsys="code1")])
    with pytest.raises(TypeError, match="a list or a dict"):
        histfactory.combine(model)
    with pytest.raises(dm.InputError, match="every channel"):
        model.without("*")
    with pytest.raises(dm.InputError, match="nearest names are 'SR'"):
        model.without(["sr"])


def test_a_masked_channel_is_not_seen_and_can_be_predicted():
    model = histfactory.load(small()).with_priors({"mu": 0.0})
    blind, changed = model.without("S*"), model.with_data(model.data + np.array([0, 9, 9, 0, 0, 0, 0, 0, 0]))
    assert_agree(changed.without(["SR"]).data, blind.data)
    pruned = histfactory.load(workspace({"CR": ([190], small()["channels"][1]["samples"][0])}))
    fit, expected = dm.fit(blind), dm.fit(pruned)
    assert_agree([fit["rate"], fit.error("rate")], [expected["rate"], expected.error("rate")], 1e-6)
    assert dm.yield_table(model, fit)["SR"][0] == pytest.approx(model.expected_yields(fit.pars)[1:].sum())
    assert jax.tree.structure(blind) != jax.tree.structure(model.without("CR"))  # or they would share code


def test_asimov_data_give_back_their_parameters():
    model = histfactory.load(small())
    fit = dm.fit(model.asimov({"mu": 2.0}))
    assert (fit["mu"], fit["lumi"], fit["jes"]) == pytest.approx((2.0, 1.02, 0.0), abs=1e-6)
    assert_agree(model.asimov(model.init).data, pyhf.Workspace(small()).model().expected_data(model.init))
    with pytest.raises(dm.InputError, match=r"SR\[0\] expects -"):
        model.asimov({"mu": -20.0})


def test_combined_datacards_keep_their_groups(tmp_path):
    rates = "bin a\nobservation 14\nbin a a\nprocess s b\nprocess 0 1\nrate 6 8\n"
    nuisances = "jes lnN - 1.1\nlumi lnN 1.05 1.05\nexp group = jes lumi\n"
    card = formats.loaded(tmp_path, rates + nuisances)
    both = histfactory.combine({"x": card, "y": card}, apart="lumi").with_bounds({"r": (-5, 5)})
    by_hand = dm.breakdown(both, {"exp": ["jes", "x/lumi", "y/lumi"]})
    assert dm.breakdown(both)["exp"] == by_hand["exp"]
