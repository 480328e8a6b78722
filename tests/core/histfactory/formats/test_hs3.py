"""The spellings of HS3 that no real file here has."""

import numpy as np
import pytest

import dualmode as dm
from dualmode import histfactory
from support.formats import hs3, point

NORMSYS = {"type": "normsys", "name": "a", "parameter": "a", "data": {"hi": 1.5, "lo": 0.8}}
HISTOSYS = NORMSYS | {
    "type": "histosys",
    "data": {"hi": {"contents": [30, 10]}, "lo": {"contents": [16, 10]}},
}
SEXTIC = 0.25 * (15 - 10 * 0.25 + 3 * 0.0625) / 8  # at ½


def terms(model):
    return {term.name: (term.kind, term.centre, pytest.approx(term.width)) for term in model.constraints}


@pytest.mark.parametrize(
    ("modifier", "interpolation", "inside", "beyond"),
    [
        (NORMSYS, "log", 1.5**0.5, 2.25),
        (NORMSYS, 1, 1.5**0.5, 2.25),
        (NORMSYS, "lin", 1.25, 2),
        (NORMSYS, 6, 1.175 + 0.15 * SEXTIC, 2),
        (HISTOSYS, "lin", 1.25, 2),
        (HISTOSYS, "parabolic", 1.175 + 0.15 / 4, 2.15),
        (HISTOSYS, {"type": "add", "in": "poly6", "out": "poly1"}, 1.175 + 0.15 * SEXTIC, 2),
    ],
)
def test_each_modifier_has_its_own_interpolation(modifier, interpolation, inside, beyond):
    others = [each | {"name": "b", "parameter": "b"} for each in (HISTOSYS, NORMSYS)]
    document = hs3(modifier | {"interpolation": interpolation})
    document["distributions"][0]["samples"][0]["modifiers"] += others
    model = histfactory.load(document)
    for a, factor in ((0.5, inside), (2, beyond)):
        assert model.numpy_yields(point(model, a=a))[0] == pytest.approx(3 + 20 * factor)


def test_the_spelling_of_version_three():
    exponential = {"interpolation": {"type": "mult", "in": "poly6", "out": "exp"}}
    model = histfactory.load(
        hs3(
            NORMSYS | exponential | {"constraint": "on_a"},
            NORMSYS | exponential | {"parameter": "free"},
            {"type": "shapesys", "name": "g", "parameters": ["g0", "g1"], "constraints": ["on_g0", None]},
            version="0.3",
            distributions=[
                {"name": "on_a", "type": "gaussian_dist", "x": "nom_a", "mean": "a", "sigma": 2},
                {"name": "on_g0", "type": "poisson_dist", "x": 30, "mean": "events"},
            ],
            functions=[{"name": "events", "type": "product", "factors": ["g0", "tau"]}],
            parameter_points=[
                {
                    "name": "default_values",
                    "parameters": [
                        {"name": "nom_a", "value": 0.5, "const": True},
                        {"name": "tau", "value": 25},
                    ],
                }
            ],
        )
    )
    assert model.par_names == ["mu", "a", "free", "g0", "g1"]
    assert not model.fixed.any()
    assert terms(model) == {"a": ("normal", 0.5, 2), "g0": ("poisson", 1.2, 30**0.5 / 25)}


def test_a_missing_constraint_in_version_two_is_pointed_out():
    with pytest.warns(UserWarning, match="'a' names no constraint"):
        assert terms(histfactory.load(hs3(NORMSYS, version="0.2"))) == {"a": ("normal", 0, 1)}


def test_an_auxiliary_distribution_and_constant_bins():
    shape = {"type": "shapesys", "name": "g", "constraint": "Const", "data": {"vals": [0.1, 0.1]}}
    normal = {"name": "extra", "type": "gaussian_dist", "x": "k", "mean": 1, "sigma": 0.2}
    document = hs3({"type": "normfactor", "name": "k"}, shape, distributions=[normal])
    document["likelihoods"][0]["aux_distributions"] = ["extra"]
    model = histfactory.load(document)
    assert terms(model)["k"] == ("normal", 1, 0.2)
    assert model.fixed.tolist() == [False, False, True, True]


def test_the_observed_data_are_the_default():
    document = hs3()
    document["data"].append(document["data"][0] | {"name": "asimovData", "contents": [23, 11]})
    document["likelihoods"].append({"name": "blind", "distributions": ["model_SR"], "data": ["asimovData"]})
    document["analyses"].insert(0, {"name": "blind", "likelihood": "blind"})
    assert histfactory.load(document).counts.tolist() == [25, 9]
    assert histfactory.load(document, measurement="blind").counts.tolist() == [23, 11]


@pytest.mark.parametrize(
    ("document", "message"),
    [
        (hs3({"type": "lumi", "name": "a"}), "sample 'bkg': lumi 'a': no supported type of modifier"),
        (hs3(NORMSYS | {"weight": 2}), r"unknown field `weight` - at `\$.samples\[1\].modifiers\[0\]`"),
        (hs3(NORMSYS | {"constraint": "LogNormal"}), "no distribution is named 'LogNormal'"),
        (hs3(NORMSYS | {"data": {"hi": np.nan, "lo": 1}}), "must be finite"),
        (hs3(HISTOSYS | {"interpolation": "log"}), "doesn't support the interpolation 'log' on a histosys"),
        (hs3(NORMSYS, NORMSYS | {"interpolation": 0}), "both add and multiply"),
        (hs3(NORMSYS, version="0.3"), "needs an interpolation"),
        (hs3({"type": "shapesys", "name": "g", "data": {"vals": [1]}}), "1 vals, and the channel has 2 bins"),
        (
            hs3({"type": "custom", "name": "f"}, functions=[{"name": "f", "type": "spline"}]),
            "support this spline",
        ),
        (
            hs3(
                {"type": "custom", "name": "f"},
                functions=[{"name": "f", "type": "generic_function", "expression": "Mu"}],
            ),
            "'Mu', which has no value",
        ),
    ],
)
def test_faults_are_named(document, message):
    with pytest.raises(dm.InputError, match=message):
        histfactory.load(document)
