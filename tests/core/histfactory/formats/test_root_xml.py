"""What no real XML file with a reference has; and files as people keep them."""

import numpy as np
import pytest

import dualmode as dm
from dualmode import histfactory
from support.agreement import assert_agree
from support.formats import CHANNEL_XML, HISTOGRAMS, TOP_XML, point, write_root


@pytest.fixture
def load(tmp_path):
    write_root(tmp_path / "shapes.root", HISTOGRAMS | {"relative": [0.1, 0.5, 0], "short": [1, 2]})

    def with_change(old="", new="", encoding="utf-8", **options):
        for name, text in {"channel.xml": CHANNEL_XML, "top.xml": TOP_XML}.items():
            (tmp_path / name).write_text(text.replace(old, new), encoding)
        return histfactory.load(tmp_path / "top.xml", **options)

    return with_change


def widths(model):
    return {term.name: (term.kind, round(term.width, 6)) for term in model.constraints}


def test_a_sample_is_floored_and_a_small_error_is_fixed(load):
    model = load()
    assert model.numpy_yields(point(model, alpha_jes=-3))[2] == 1  # the signal alone
    assert [name for name, fixed in zip(model.par_names, model.fixed, strict=True) if fixed] == [
        "gamma_stat_SR_bin_0"
    ]
    assert widths(model)["gamma_stat_SR_bin_1"] == ("poisson", 0.15)
    assert model.with_priors({"gamma_stat_SR": 1.0}).fixed.sum() == 3


def test_constraint_terms_and_settings(load):
    def with_setting(setting):
        return load("</POI>", f"</POI>{setting}")

    uniform = with_setting('<ConstraintTerm Type="Uniform" RelativeUncertainty="1">xs jes</ConstraintTerm>')
    assert widths(uniform)["alpha_xs"] == widths(uniform)["alpha_jes"] == ("normal", 100)
    assert "alpha_xs" not in with_setting('<ConstraintTerm Type="NoConstraint">xs</ConstraintTerm>').par_names
    model = with_setting(
        '<ParamSetting Val="3">mu</ParamSetting><ParamSetting Val="2" Const="true">mu</ParamSetting>'
    )
    assert (model.init[model.poi_index], model.fixed[model.poi_index]) == (2, True)
    with pytest.warns(UserWarning, match="no parameter is named 'xs'"):
        with_setting('<ParamSetting Const="True">xs</ParamSetting>')
    assert load('LumiRelErr="0.02"', 'LumiRelErr="0"').fixed[0]
    assert_agree(load('Lumi="1"', 'Lumi="2"').numpy_yields(), 2 * load().numpy_yields())


@pytest.mark.parametrize(("attribute", "kind"), [("", "normal"), ('ConstraintType="Poisson"', "poisson")])
def test_a_shapesys(load, attribute, kind):
    model = load('<StatError Activate="True"/>', f'<ShapeSys Name="s" HistoName="relative" {attribute}/>')
    assert [widths(model).get(f"gamma_s_bin_{i}") for i in range(3)] == [(kind, 0.1), (kind, 0.5), None]
    assert np.array(model.par_names)[model.fixed].tolist() == ["gamma_s_bin_2"]


def test_functions_of_each_other_and_of_a_normfactor(load, tmp_path):
    functions = (
        '<Function Name="mu" Expression="@0 * c" Dependents="square, c[2]"/>'
        '<Function Name="square" Expression="g^2" Dependents="g[1,-3,3]"/><Input>'
    )
    model = load("<Input>", functions, poi="g")
    assert_agree(
        model.numpy_yields(point(model, g=3)) - model.numpy_yields(point(model, g=0)),
        18.0 * np.array([2, 4, 1]),
    )


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_as_people_keep_them(load, encoding):
    assert load("\n", "\r\n<!-- μ -->\r\n", encoding).binned == load().binned


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("</Channel>", "", "channel.xml: not valid XML: .*line 11"),
        ("'HistFactorySchema.dtd'", "'x.dtd' [<!ENTITY a SYSTEM 'channel.xml'>]", "declares entities"),
        ("<OverallSys", "<HistoFactor", "Sample 'bkg': no supported element is named 'HistoFactor'"),
        ('Low="0.9"', 'Lo="0.9"', "OverallSys 'xs': no supported attribute is named 'Lo'"),
        ("1.2", "1,2", "OverallSys 'xs': High is '1,2'"),
        ("bkg_jesUp", "short", "HistoSys 'jes': the histogram has 2 bins, and the channel's data have 3"),
        ("bkg_jesUp", "bkg_jesup", "nearest names are 'bkg_jesUp'"),
        ('Activate="True"', 'Activate="yes"', "Activate is 'yes'; write True or False"),
        ('<Data HistoName="data_obs"/>', "", "Channel 'SR': it has no <Data>"),
        ('Name="sig" H', 'Name="bkg" H', "2 samples named 'bkg'"),
        ("config/channel", "config/lost", "can't find './config/lost.xml'; put it in one of these places"),
    ],
)
def test_faults_are_named(load, old, new, message):
    with pytest.raises(dm.InputError, match=f"top.xml: .*{message}"):
        load(old, new)
