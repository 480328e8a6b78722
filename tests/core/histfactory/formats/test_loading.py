"""Files as people have them, and what is said about the bad ones."""

import bz2
import gzip
import json
import lzma
import re

import numpy as np
import pytest

import dualmode as dm
from dualmode import histfactory
from support.agreement import assert_agree
from support.workspaces import MU, counting, modifier, sample, small, workspace

TEXT = json.dumps(small(), indent=1).replace("jes", "jés_μ")


@pytest.mark.parametrize(
    "content",
    [
        gzip.compress(TEXT.encode()),
        bz2.compress(TEXT.encode()),
        lzma.compress(TEXT.encode()),
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        TEXT.encode("utf-16-be"),
        TEXT.replace("\n", "\r\n").encode(),
    ],
    ids=["gzip", "bzip2", "xz", "bom", "utf-16", "utf-16-be", "crlf"],
)
def test_encodings(content, tmp_path):
    (path := tmp_path / "workspace.json").write_bytes(content)
    model, plain = histfactory.load(path), histfactory.load(json.loads(TEXT))
    assert model.par_names[0] == "jés_μ"
    assert model.binned.digest == plain.binned.digest
    assert (model.table == plain.table).all()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "line 1 column 1 .* at the end of the file"),
        (b'{"metadata": {}, "patches": []}', "is a patchset"),
        (b'[{"op": "add"}]', "JSON Patch"),
        (b'{"distributions": []}', "HS3"),
        (b"<!DOCTYPE Combination>", "not valid XML"),
        (str(small()).encode(), "enclosed in double quotes"),
        (TEXT.encode()[:301], "Unterminated string starting at: line 21"),
        (gzip.compress(TEXT.encode())[:50], "decompress the file: .* ended"),
        (
            bytes(byte ^ (40 < at < 60) * 255 for at, byte in enumerate(gzip.compress(TEXT.encode()))),
            "decompress",
        ),
        (lzma.compress(TEXT.encode())[:30] + bytes(50), "decompress"),
        (bz2.compress(TEXT.encode())[:30] + bytes(50), "decompress"),
        ('{"é": 1}'.encode("latin-1"), "saved as UTF-8"),
        (b"[" * 100000, "nested"),
        (b'{"a": [' * 32 + b"{}" + b"]}" * 32, "nested more than 64"),
        (b'{"a": [' * 32 + b"1.5" + b"]}" * 32, "it has no 'channels'"),
        (b"// a note\n{}", "line 1 .* at .// a note"),
        (b"```json\n{}\n```", "line 1 .* at .```json"),
        (b'{"a": [1, ]}', "not valid JSON: .*line 1 column"),
        (TEXT.replace('"mu"', r'"\ud800"').encode(), "surrogate"),
        (b'{"name": "SR", "data": [1], "data": [2]}', "'SR' has the key 'data' twice"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_files_are_named(content, message, tmp_path):
    (path := tmp_path / "given.json").write_bytes(content)
    with pytest.raises(dm.InputError, match=f"given.json: .*{message}"):
        histfactory.load(path)


@pytest.mark.parametrize("spelling", ["rate ", "Rate", "rate.", "ｒate"])
def test_a_name_that_is_spelt_two_ways_is_pointed_out(spelling):
    with pytest.warns(UserWarning, match="modifiers .* count as two"):
        histfactory.load(json.loads(TEXT.replace('"rate"', json.dumps(spelling), 1)))


def one_sample(*modifiers, data=(5.0, 6.0), **options):
    return workspace({"SR": ([4, 7], sample("ttbar", data, *modifiers))}, **options)


SHAPE = modifier("shapesys", "shape", [1.0, 1.0])
HERE = "channel 'SR', sample 'ttbar'"


@pytest.mark.parametrize(
    ("document", "message"),
    [
        (one_sample(MU, MU), f"{HERE}, normfactor 'mu': the sample has this modifier twice"),
        (
            workspace({"SR": ([1, 1], sample("a", [1, 1], SHAPE), sample("ttbar", [1, 1], SHAPE))}),
            f"{HERE}, shapesys 'shape': a shapesys can't be shared",
        ),
        (
            one_sample(modifier("histosys", "jes", {"hi_data": [1.0], "lo_data": [1.0, 2.0]})),
            f"{HERE}, histosys 'jes': hi_data has 1 bin, the sample has 2",
        ),
        (one_sample(modifier("normsys", "n", {"hi": 1, "lo": -0.1})), f"{HERE}, normsys 'n': lo is -0.1"),
        (one_sample(modifier("staterror", "s", [1, np.nan])), f"{HERE}, staterror 's': data is nan in bin 1"),
        (one_sample(MU, data=(np.inf, 1)), f"{HERE}: data is inf in bin 0"),
        (
            one_sample(modifier("normsys", "n", {"hi": "1", "lo": 1})),
            f"{HERE}, normsys 'n', data.hi: expected",
        ),
        (one_sample(modifier("normsis", "n")), "the nearest names are 'normsys'"),
        (one_sample(MU, modifier("shapefactor", "mu")), f"{HERE}, shapefactor 'mu': the name is taken"),
        (one_sample(modifier("lumi", "lumi")), "lumi 'lumi': the measurement must give its 'inits'"),
        (one_sample(MU, settings=[{"name": "mu", "bounds": [[2, 1]]}]), "normfactor 'mu': bounds[0]"),
        (
            one_sample(MU, settings=[{"name": "mu", "bound": [[0, 1]]}]),
            "parameter 'mu': object contains unknown",
        ),
        (one_sample(MU) | {"observations": []}, "channel 'SR' has no observation"),
        (counting(-1, 1, 1), "channel 'SR', bin 0: the observed count -1 is negative"),
        (one_sample(), "no modifiers"),
    ],
    ids=lambda value: value[-30:] if isinstance(value, str) else "",
)
def test_errors_name_the_place(document, message):
    with pytest.raises(dm.InputError, match=re.escape(message)):
        histfactory.load(document)


def test_unknown_names_get_the_nearest():
    with pytest.raises(dm.InputError, match="nearest names are 'first'"):
        histfactory.load(small(), measurement="frist")
    with pytest.raises(dm.InputError, match="nearest names are 'mu'"):
        histfactory.load(small(), poi="Mu")


@pytest.mark.parametrize("poi", ["mu_SIG", "", "mu,jes", ["mu", "jes"], None])
def test_a_poi_that_is_no_single_parameter(poi):
    assert histfactory.load(counting(1, 1, 1, poi=poi)).poi_index is None
    assert histfactory.load(counting(1, 1, 1, poi=poi), poi="mu").poi_index == 0


def test_settings_for_missing_parameters_are_ignored():
    model = histfactory.load(counting(1, 1, 1, settings=[{"name": "ghost", "fixed": True}]))
    assert model.binned.source.ignored_settings == ("ghost",)


def test_empty_bins_fix_their_parameters():
    errors = modifier("staterror", "stat", [1, 0, 1]), modifier("shapesys", "shape", [1, 0, 1])
    model = histfactory.load(workspace({"SR": ([0, 1, 2], sample("s", [0, 2, 3], *errors))}))
    assert model.fixed.tolist() == [True, True, False] * 2
    assert model.init.tolist() == [1] * 6


def test_one_staterror_name_in_several_channels():
    def channel(*nominal):
        return list(nominal), sample("s", nominal, modifier("staterror", "stat", [2.0] * len(nominal)))

    model = histfactory.load(workspace({"B": channel(10.0), "A": channel(20.0, 40.0)}))
    assert [(c.name, c.width) for c in model.constraints] == [
        ("stat[0]", 0.1),
        ("stat[1]", 0.05),
        ("stat[2]", 0.2),
    ]
    assert_agree(model.expected_yields([2.0, 3.0, 5.0]), [40.0, 120.0, 50.0])


def test_modifiers_that_change_nothing_keep_their_constraints():
    idle = (
        modifier("normsys", "n", {"hi": 1, "lo": 1}),
        modifier("histosys", "h", {"hi_data": [5, 6], "lo_data": [5, 6]}),
    )
    model = histfactory.load(one_sample(*idle))
    assert model.sizes.norms == model.sizes.shifts == 0
    assert_agree(model.logpdf([1.0, 2.0]) - model.logpdf([0.0, 0.0]), -2.5)


def test_numpy_values_in_a_dict():
    document = one_sample(MU)
    document["channels"][0]["samples"][0]["data"] = np.array([5, 6])
    document["observations"][0]["data"] = [np.int64(4), np.float32(7)]
    assert histfactory.load(document).binned.digest == histfactory.load(one_sample(MU)).binned.digest


def test_the_example_is_a_realistic_pyhf_workspace(example):
    import pyhf

    assert len({kind for _, kind in pyhf.Workspace(histfactory.example()).modifiers}) == 7
    assert len(example.par_names) >= 50
