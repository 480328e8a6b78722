"""Datacards, XML and HS3: the real files in `../shared/formats`, and small ones that are written here."""

import json
from pathlib import Path

import numpy as np
import pytest
import uproot
from uproot.writing.identify import to_TAxis, to_TH1x

from dualmode import histfactory

FOLDER = Path(__file__).resolve().parents[3] / "shared" / "formats"


def path(name):
    if not (FOLDER / name).exists():
        pytest.skip("the real datacards, XML and HS3 files are not in ../shared/formats")
    return FOLDER / name


def references(kind="*"):
    """Their names; or one that skips, if there are none."""
    found = sorted(FOLDER.glob(f"reference/{kind}/*.json"))
    return [f"{file.parent.name}/{file.stem}" for file in found] or ["absent"]


def answers(name):
    return json.loads(path(f"reference/{name}.json").read_text())


def model(name):
    given = answers(name)
    return histfactory.load(path(given["file"]), mass=given.get("mass"), measurement=given.get("measurement"))


def point(model, **values):
    """The start, with some parameters changed by name."""
    pars = model.init
    pars[[model.par_names.index(name) for name in values]] = list(values.values())
    return pars


def histogram(contents, errors=None):
    contents = np.pad(np.array(contents, float), 1)
    variances = np.abs(contents) if errors is None else np.pad(np.array(errors, float), 1) ** 2
    axis = to_TAxis("xaxis", "", len(contents) - 2, 0.0, 10.0 * (len(contents) - 2))
    return to_TH1x(None, "", contents, 1.0, 1.0, 1.0, 1.0, 1.0, variances, axis)


def write_root(file, histograms):
    """Each is a list of contents, or a pair of those and their errors."""
    with uproot.recreate(file) as written:
        for name, given in histograms.items():
            written[name] = histogram(*given) if isinstance(given, tuple) else histogram(given)


def loaded(folder, text, name="card.txt", **options):
    (folder / name).write_text(text)
    return histfactory.load(folder / name, **options)


HISTOGRAMS = {
    "data_obs": [31, 14, 0],
    "sig": ([2, 4, 1], [0.2, 0.3, 0.1]),
    "bkg": ([30, 10, 0.5], [1.0, 1.5, 0.4]),
    "fake": ([1, 1, 0.25], [0.5, 0.5, 0.5]),
    "bkg_jesUp": [33, 12, 1.5],
    "bkg_jesDown": [29, 8, 0.1],
    "bkg_resUp": [28, 12, 0.5],
    "bkg_resDown": [31, 9, 0.5],
}

COUNTING_CARD = """imax 2
jmax 1
kmax *
bin          SR  CR
observation  12  40
bin      SR   SR   CR
process  sig  bkg  bkg
process  0    1    1
rate     3    10   42
"""

SHAPES_CARD = """imax 1
shapes * * shapes.root $PROCESS $PROCESS_$SYSTEMATIC
bin          SR
observation  45
bin      SR   SR    SR
process  sig  bkg   fake
process  0    1     2
rate     7    40.5  -1
"""

CHANNEL_XML = """<!DOCTYPE Channel SYSTEM 'HistFactorySchema.dtd'>
<Channel Name="SR" InputFile="shapes.root">
  <Data HistoName="data_obs"/>
  <Sample Name="sig" HistoName="sig"><NormFactor Name="mu" Val="1" Low="0" High="10"/></Sample>
  <Sample Name="bkg" HistoName="bkg">
    <StatError Activate="True"/>
    <OverallSys Name="xs" High="1.2" Low="0.9"/>
    <HistoSys Name="jes" HistoNameHigh="bkg_jesUp" HistoNameLow="bkg_jesDown"/>
  </Sample>
</Channel>
"""

TOP_XML = """<!DOCTYPE Combination SYSTEM 'HistFactorySchema.dtd'>
<Combination OutputFilePrefix="out">
  <Input>./config/channel.xml</Input>
  <Measurement Name="first" Lumi="1" LumiRelErr="0.02"><POI>mu</POI></Measurement>
</Combination>
"""


def hs3(*modifiers, version="0.1.90", **sections):
    """A signal, and a background with these modifiers, in two bins."""
    axes = [{"name": "x", "min": 0, "max": 2, "nbins": 2}]
    samples = [
        {"name": "sig", "data": {"contents": [3, 1]}, "modifiers": [{"type": "normfactor", "name": "mu"}]},
        {"name": "bkg", "data": {"contents": [20, 10], "errors": [2, 2]}, "modifiers": list(modifiers)},
    ]
    channel = {"name": "model_SR", "type": "histfactory_dist", "axes": axes, "samples": samples}
    return sections | {
        "metadata": {"hs3_version": version},
        "distributions": [channel, *sections.get("distributions", [])],
        "data": [{"name": "observed", "type": "binned", "axes": axes, "contents": [25, 9]}],
        "likelihoods": [{"name": "all", "distributions": ["model_SR"], "data": ["observed"]}],
        "analyses": [{"name": "main", "likelihood": "all", "parameters_of_interest": ["mu"]}],
    }
