"""All that `dualmode fit` can add to a fit is what Python gives."""

import dataclasses

import numpy as np
import pytest

import dualmode as dm
from dualmode import histfactory
from support.workspaces import MU, counting, modifier, sample, saved, small, workspace

EVERYTHING = (
    *("--limit", "--significance", "--intervals", "--goodness", "--ranking", "--yields", "--cls", 2),
    *("--group", "jets=je*,rate", "--profile", "mu=0,2,3", "--bounds", "mu=-10,10"),
)


def test_json(dualmode, small_file):
    report, model = dualmode("fit", small_file, *EVERYTHING, "--json").json, histfactory.load(small())
    model = model.with_bounds({"mu": (-10, 10)})
    assert report["warnings"] == []
    assert report["limits"]["cls"]["observed"] == dm.cls_limit(model).observed
    assert report["cls"]["observed"] == dm.cls(model, 2).observed
    assert report["significance"] == dataclasses.asdict(dm.significance(model))
    assert report["goodness_of_fit"] == dataclasses.asdict(dm.goodness_of_fit(model))
    assert report["intervals"]["mu"]["upper"] == dm.interval(model).upper
    assert [row["name"] for row in report["ranking"]] == list(dm.ranking(model))
    assert report["breakdown"]["jets"] == dm.breakdown(model, {"jets": ["jes", "rate"]})["jets"]._asdict()
    assert report["profile"]["q"] == dm.profile(model, {"mu": [0, 1, 2]}).q.tolist()
    value, error = dm.yield_table(model, dm.fit(model))["SR", "bkg"]
    assert report["yields"]["SR"]["samples"]["bkg"]["postfit"] == {"value": value, "error": error}


def test_text(dualmode, small_file):
    status, out, err = dualmode("fit", small_file, *EVERYTHING, "--toys", 200)
    assert (status, err.count("Warning"), "rest on fewer than 2 toys" in err) == (0, 1, True)
    titles = (
        "Yields:",
        "intervals:",
        "Profile",
        "Shifts of mu",
        "Uncertainty of mu",
        "Goodness",
        "Significance",
    )
    assert all(title in out for title in titles)
    assert out.count("200 toys") == 4


def test_toys_have_errors_and_a_seed(dualmode, small_file):
    found = dualmode("fit", small_file, "--cls", 2, "--toys", 100, "--seed", 5, "--json").json["cls"]
    expected = dm.cls(histfactory.load(small()), 2, toys=100, seed=5)
    assert (found["observed"], found["observed_error"]) == (expected.observed, expected.observed_error)


@pytest.mark.parametrize("blinding", [["--asimov"], ["--inject", "mu=0"], ["--mask", "S*", "--fix", "mu=0"]])
def test_a_blind_fit_shows_nothing_of_the_signal_region(dualmode, tmp_path, blinding):
    changed = small()
    changed["observations"][0]["data"] = [99, 7]
    first, second = (
        dualmode("fit", file, *blinding, "--yields") for file in saved(tmp_path, a=small(), b=changed)
    )
    assert first == second
    assert first.status == 0


def test_two_counting_experiments_combine_into_their_sum(dualmode, tmp_path):
    first, second = saved(tmp_path, first=counting(30, 2.0, 20.0), second=counting(48, 4.0, 40.0))
    report = dualmode("fit", first, "--combine", second, "--yields", "--json").json
    assert report["parameters"]["mu"] == pytest.approx({"value": 3.0, "error": np.sqrt(78) / 6})
    assert list(report["yields"]) == ["first/SR", "second/SR"]


def test_very_many_per_bin_parameters_need_no_covariance(dualmode, tmp_path):
    bins = 16_000
    samples = sample("s", [1] * bins, MU), sample("b", [9] * bins, modifier("staterror", "g", [1] * bins))
    [file] = saved(tmp_path, wide=workspace({"SR": ([11] * bins, *samples)}))
    status, out, err = dualmode("fit", file, "--yields")
    assert "POI: mu = 2.0" in out
    assert (status, "a covariance of 16,001 parameters" in err) == (1, True)


def test_one_failure_costs_no_other_answer(dualmode, tmp_path):
    [file] = saved(tmp_path, few=counting(3, 2.0, 2.0))
    status, out, err = dualmode("fit", file, "--goodness", "--limit")
    assert status == 1
    assert "No goodness of fit" in err
    assert "too few to trust the asymptotic" in err
    assert "95% CLs limit" in out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--toys", 100], "needs something to test"),
        (["--limit", "--toys", 0], "whole number"),
        (["--mask", "sr"], "nearest names are 'SR'"),
        (["--bounds", "mu=3"], "not 2 numbers"),
        (["--profile", "mu=0,1,0.1"], "counts the points"),
        (["--group", "jets=JES"], "group 'jets'"),
        (["--apart", "lumi"], "--combine"),
        (["--cls", -1], "isn't negative"),
        (["--ranking", "--fix", "mu=1"], "'mu' is fixed"),
    ],
)
def test_refusals_come_before_any_work(dualmode, small_file, arguments, message):
    status, out, err = dualmode("fit", small_file, *arguments)
    assert (status, out) == (2, "")
    assert message in err
