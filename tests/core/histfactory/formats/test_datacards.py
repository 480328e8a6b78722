"""What no real card with a reference has, against the formulae; and cards as people keep them."""

import gzip
import sys

import numpy as np
import pytest
import uproot
from scipy import stats

import dualmode as dm
from dualmode import histfactory
from support.agreement import assert_agree
from support.formats import COUNTING_CARD, HISTOGRAMS, SHAPES_CARD, histogram, loaded, point, write_root
from support.workspaces import saved, small

SIG, BKG, FAKE = (np.array(HISTOGRAMS[name][0], float) for name in ("sig", "bkg", "fake"))
UP, DOWN = (np.array(HISTOGRAMS[f"bkg_jes{side}"], float) for side in ("Up", "Down"))


@pytest.fixture
def folder(tmp_path):
    write_root(tmp_path / "shapes.root", HISTOGRAMS)
    return tmp_path


def constraint_at(model, **values):
    """How far the constraints fall from the start."""
    points = np.array([model.init, point(model, **values)])
    return -np.diff(model.logpdf(points) - model.main_logpdf(points)).item()


@pytest.mark.parametrize(
    ("lines", "x", "factor", "fall", "bounds"),
    [
        ("x lnU - 1.5 -", 0.5, 1.5**0.5, 0, (-1, 1)),
        ("x lnN - 0.8/1.1 -", -2, 0.64, 2, (-7, 7)),
        ("x shape? - 1.5 -", 2, 2.25, 2, (-7, 7)),
        ("x unif -1 3 - 0.2 -", 2, 1.4, 0, (-1, 3)),
        ("x trG - 0.25 -", -2, 0.5, 2, (-4, 7)),
        ("x rateParam SR bkg 1\nx param 1 0.1", 1.2, 1.2, 2, (0.6, 1.4)),
        ("x param 1 0.1 [0,2]\nx rateParam S* b?g 5", 1.2, 1.2, 2, (0, 2)),
        ("k rateParam SR bkg @0*@1 x,c\nx extArg 1 [0, 4]\nc extArg 0.5 [const]", 3, 1.5, 0, (0, 4)),
        ("k rateParam SR bkg (1+@0) j\nj rateParam CR bkg 2*x x\nx extArg 1", 3, 7, 0, (-np.inf, np.inf)),
    ],
)
def test_types_of_nuisance(tmp_path, lines, x, factor, fall, bounds):
    model = loaded(tmp_path, COUNTING_CARD + lines)
    assert model.numpy_yields(point(model, x=x))[0] == pytest.approx(3 + 10 * factor)
    assert constraint_at(model, x=x) == pytest.approx(fall, abs=1e-9)
    assert model.bounds[model.par_names.index("x")] == pytest.approx(bounds)


def test_a_two_sided_param_has_the_two_sided_likelihood(tmp_path):
    model = loaded(tmp_path, COUNTING_CARD + "x rateParam SR bkg 1\nx param 1 -0.1/+0.3")
    for pull, x in ((-2, 0.8), (2, 1.6)):
        assert model.numpy_yields(point(model, x_pull=pull))[0] == pytest.approx(3 + 10 * x)
        assert constraint_at(model, x_pull=pull) == pytest.approx(2)


def test_an_empty_sideband_gives_a_column_without_a_rate_its_yield(tmp_path):
    model = loaded(tmp_path, COUNTING_CARD.replace("10   42", "0    42") + "n gmN 0 - 0.3 -")
    assert model.numpy_yields(point(model, n=2))[0] == pytest.approx(3.6)
    assert constraint_at(model, n=2) == pytest.approx(stats.poisson.logpmf(0, 1) - stats.poisson.logpmf(0, 2))


@pytest.mark.parametrize(
    ("edits", "result"),
    [
        ("add bkg CR b lnN 1.3", "a lnN 1.1 1.2 -\nb lnN - 1.4 1.3"),
        ("add sig * a lnN 1.1 addq", f"a lnN {1.1**2**0.5} 1.2 -\nb lnN - 1.4 -"),
        ("drop b.* * a", "a lnN 1.1 - -\nb lnN - 1.4 -"),
        ("drop * * c ifexists", "a lnN 1.1 1.2 -\nb lnN - 1.4 -"),
        ("rename sig SR a c", "a lnN - 1.2 -\nb lnN - 1.4 -\nc lnN 1.1 - -"),
        ("rename (a|b) CMS_\\1", "CMS_a lnN 1.1 1.2 -\nCMS_b lnN - 1.4 -"),
        ("changepdf a lnU", "a lnU 1.1 1.2 -\nb lnN - 1.4 -"),
        ("merge * * a b", f"a lnN 1.1 {np.exp(np.hypot(*np.log([1.2, 1.4])))} -"),
        ("split bkg * b c d 1.1 1.3", "a lnN 1.1 1.2 -\nc lnN - 1.1 -\nd lnN - 1.3 -"),
        ("flip bkg * a p2n", f"a lnN 1.1 {1 / 1.2} -\nb lnN - 1.4 -"),
        ("flip * * a n2p", "a lnN 1.1 1.2 -\nb lnN - 1.4 -"),
    ],
)
def test_edits_give_the_card_that_one_would_write(tmp_path, edits, result):
    edited = loaded(tmp_path, f"{COUNTING_CARD}a lnN 1.1 1.2 -\nb lnN - 1.4 -\nnuisance edit {edits}")
    written = loaded(tmp_path, COUNTING_CARD + result)
    assert edited.par_names == written.par_names
    x = np.linspace(0.4, 0.9, len(written.init))
    assert_agree(edited.logpdf(x), written.logpdf(x))


def test_a_renamed_shape_keeps_its_histograms_and_a_frozen_one_is_fixed(folder):
    edits = "jes shape - 1 -\nnuisance edit rename jes CMS_jes\nnuisance edit freeze CMS_.*"
    model = loaded(folder, SHAPES_CARD + edits)
    assert (model.par_names, model.fixed.tolist()) == (["r", "CMS_jes"], [False, True])
    assert_agree(model.numpy_yields([1, 1]), SIG + UP + FAKE, 1e-6)


@pytest.mark.parametrize("kind", ["shape", "shapeN", "shapeU", "shape?"])
def test_a_shape_reaches_its_templates_where_its_entry_says(folder, kind):
    other = "shapeN" if kind == "shapeN" else "shape"
    model = loaded(folder, f"{SHAPES_CARD}jes {kind} - 0.5 -\nres {other} - 0.25 -")
    for x, template in ((2, UP), (-2, DOWN)):
        assert_agree(model.numpy_yields(point(model, jes=x)), SIG + template + FAKE, 1e-6)
    assert constraint_at(model, jes=1) == pytest.approx(0 if kind == "shapeU" else 0.5, abs=1e-9)
    assert model.binned.channels[0].edges[0].tolist() == [0, 10, 20, 30]


def test_a_floored_shape_is_scaled_back_unless_it_has_bin_errors(folder):
    shape = np.maximum(BKG / BKG.sum() + 3 * (DOWN / DOWN.sum() - BKG / BKG.sum()), 0)
    total = BKG.sum() * (DOWN.sum() / BKG.sum()) ** 3
    expected = {
        "": total * shape / shape.sum(),
        "* autoMCStats -1": total * shape,
        "* autoMCStats -1 0 2": np.maximum(BKG + 3 * (DOWN - BKG), 0),
    }
    for line, background in expected.items():
        model = loaded(folder, f"{SHAPES_CARD}jes shape - 1 -\n{line}")
        assert_agree(model.numpy_yields([1, -3]), SIG + background + FAKE, 1e-5)


def test_each_kind_of_bin_error(folder):
    model = loaded(folder, SHAPES_CARD + "SR autoMCStats 10")
    assert model.par_names[1:] == [f"prop_binSR_bin{end}" for end in ("0", "1", "2_sig", "2_bkg", "2_fake")]
    assert model.init[1:].tolist() == [0, 0, 0, 2, 0]
    first = 2 * 2 + 31 + 0.5 * np.linalg.norm([2 * 0.2, 1, 0.5])
    last = 2 * (1 - 0.1) + 0.5 * 3 / 2 + 0.25 + 2 * 0.5
    assert_agree(model.numpy_yields([2, 0.5, 0, -1, 3, 2]), [first, 19, last])


def test_a_strength_for_each_signal_groups_and_every_command(folder, dualmode):
    text = SHAPES_CARD.replace("0    1     2", "0    1     -1") + (
        "jes shape - 1 -\nxs lnN 1.1 - -\nidle lnN - - -\nSR autoMCStats 0\n"
        "exp group = jes\nexp group += idle"
    )
    model = loaded(folder, text, signals="each", poi="r_fake")
    assert (model.par_names[:2], model.poi_index) == (["r_sig", "r_fake"], 1)
    assert_agree(model.numpy_yields(point(model, r_sig=2, r_fake=3)), 2 * SIG + BKG + 3 * FAKE)

    card = folder / "card.txt"
    report = dualmode("fit", card, "--breakdown", "--yields", "--limit", "--toys", 100, "--json").json
    assert list(report["breakdown"])[:2] == ["exp", "autoMCStats"]
    assert report["limits"]["cls"]["observed"] > report["parameters"]["r"]["value"]
    region = report["yields"]["SR"]
    parts = [sample["postfit"]["value"] for sample in region["samples"].values()]
    assert sum(parts) == pytest.approx(region["total"]["postfit"]["value"])
    assert "r_sig" in dualmode("inspect", card, "--signals", "each").out
    options = "--prior", "r=HalfNormal(3)", "--draws", 200, "--limit", "--plots", folder / "plots"
    assert dualmode("sample", card, *options).status == 0
    assert (folder / "plots/yields.png").stat().st_size > 10_000


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r").encode("utf-16"),
        lambda text: ("Résumé of 2024\n" + text.replace(" ", "\t")).encode("latin-1"),
        lambda text: text.replace("\n", "  # a comment\n\n-----\n").encode(),
        lambda text: gzip.compress(text.replace("- 1 -", "-- 1.0 0 the jets' scale").encode()),
        lambda text: text.replace("shapes.root", "/afs/old/place/shapes.root").encode(),
        lambda text: text.replace("shapes.root", "C:\\cards\\shapes.root").encode(),
    ],
)
def test_cards_as_people_keep_them(folder, save):
    text = SHAPES_CARD + "jes shape - 1 -\n"
    (folder / "kept.dat").write_bytes(save(text))
    assert histfactory.load(folder / "kept.dat").binned == loaded(folder, text).binned


def test_of_several_cycles_the_first_that_is_listed_counts(folder):
    with uproot.update(folder / "shapes.root") as file:
        file["fake"] = histogram([9, 9, 9])
    with uproot.open(folder / "shapes.root") as file:
        first = file[next(key for key in file.keys() if key.startswith("fake;"))].values()  # noqa: SIM118
    assert_agree(loaded(folder, SHAPES_CARD).numpy_yields(), SIG + BKG + first)


def test_a_mass_and_a_rival_in_the_working_directory(folder, monkeypatch):
    (other := folder / "other").mkdir()
    write_root(folder / "m125.root", HISTOGRAMS)
    text = SHAPES_CARD.replace("shapes.root", "m$MASS.root") + "k rateParam SR fake @0/100 MH"
    assert_agree(loaded(folder, text, mass=125).numpy_yields(), SIG + BKG + 1.25 * FAKE)
    write_root(other / "m125.root", HISTOGRAMS | {"fake": [1, 1, 1]})
    monkeypatch.chdir(other)
    with pytest.raises(dm.InputError, match="which differ"):
        loaded(folder, text, mass=125)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("imax 1", "imax 2", "line 1: imax is '2', and the card has 1 channels"),
        ("40.5", "44", "process 'bkg': its rate is 44, and its histogram sums to 40.5"),
        ("40.5", "40,5", "line 8: .*decimal point"),
        ("  45", "  50", "50 events are observed, and data_obs sums to 45"),
        ("  -1", "", "line 8 has 2 columns, and line 5 has 3"),
        ("rate ", "Rate ", "0 'rate' lines"),
        ("shapes.root", "lost.root", "can't find 'lost.root'; put it in one of these places: .*lost.root"),
        ("shapes.root", "card.txt", "can't read it as a ROOT file"),
        ("shapes.root", "root://server/shapes.root", "fetches nothing"),
        ("$PROCESS $", "w:$PROCESS $", "line 2: 'w:.PROCESS' is in a RooWorkspace"),
        (
            "# more",
            "jer shape - 1 -",
            "nuisance 'jer' of line 9: shapes.root: .*no object is named 'bkg_jerUp'",
        ),
        ("# more", "jes shape - 1 -\nres shapeN - 1 -", "both shape and shapeN"),
        ("# more", "x lnN 1.1 1.1", "line 9: 'x' has 2 entries for 3 columns"),
        ("# more", "x lnn 1.1 - -", "nearest names are 'lnN'"),
        ("# more", "x lnN -1.1 - -", "must be positive"),
        ("# more", "x lnN nan - -", "not a finite number"),
        ("# more", "x lnN 1.1 - -\nx lnU 1.1 - -", "line 10: 'x' is a lnN with another constraint"),
        ("# more", "pdf discrete", "line 9: dualmode doesn't support discrete"),
        ("# more", "n gmN 4 - 3 -", "the gmN of line 9 gives 12"),
        ("# more", "k rateParam SR top 1", "no column is 'top' in 'SR'"),
        ("# more", "k rateParam SR bkg @0 k", "'k' is defined by itself"),
        ("# more", "k rateParam SR bkg @0 j", "line 9: .*no parameter is named 'j'"),
        ("# more", "k rateParam SR bkg 1 0,10", "an argument of the formula '1': no parameter is named '0'"),
        ("# more", "g group = jes", "no nuisance is named 'jes'"),
        ("# more", "CR autoMCStats 0", "no channel matches 'CR'"),
        ("# more", "nuisance edit drop * * jes", "line 9: no nuisance matches 'jes'"),
    ],
)
def test_faults_are_named(folder, old, new, message):
    with pytest.raises(dm.InputError, match=f"card.txt: .*{message}"):
        loaded(folder, (SHAPES_CARD + "# more").replace(old, new))


def test_what_combine_drops_in_silence_gets_a_warning(tmp_path):
    with pytest.warns(UserWarning, match="line 10 has 1 more entries"):
        loaded(tmp_path, COUNTING_CARD + "x lnN - - 1.1 1.2")
    with pytest.warns(UserWarning, match="'SR' has no histograms"):
        loaded(tmp_path, COUNTING_CARD + "SR autoMCStats 0")
    with pytest.warns(UserWarning, match="line 1 stands before the rates"):
        loaded(tmp_path, "x lnN - - 1.1\n" + COUNTING_CARD)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("imax 1", "shapes bkgg SR other.root x", "line 1 has no effect, as no column is 'bkgg'"),
        ("imax 1", "nuisance edit freeze a", "line 1 stands before the rates"),
        ("# more", "jse shape? - 1 -", "no histogram for 'jse'"),
        ("# more", "n param 1 0.1", "no rateParam is or uses 'n'"),
        ("# more", "r extArg 1 [-5,5]", "'r' is a signal strength too"),
        ("# more", "a lnN 1.1 - -\nnuisance edit drop bkg SR a", "line 10 changes nothing"),
    ],
)
def test_lines_that_have_no_effect_are_pointed_out(folder, old, new, message):
    with pytest.warns(UserWarning, match=message):
        loaded(folder, (SHAPES_CARD + "# more").replace(old, new))


def test_a_new_name_stays_frozen_and_in_its_groups(tmp_path):
    lines = "a lnN - 1.3 -\ng group = a\nnuisance edit freeze a\nnuisance edit rename a b"
    model = loaded(tmp_path, COUNTING_CARD + lines)
    assert (model.fixed.tolist(), model.binned.source.groups) == ([False, True], (("g", ("b",)),))


def test_a_sidebands_column_takes_replaced_yields_in_events(tmp_path):
    model = loaded(tmp_path, COUNTING_CARD + "n gmN 20 - 0.5 -")
    assert_agree(model.with_yields({"bkg": [8, 42]}).numpy_yields(model.nominal), [11.0, 42.0])


def test_combinations_of_cards_and_of_formats(folder, dualmode):
    free = loaded(folder, COUNTING_CARD + "n rateParam * bkg 1")
    two_sided = loaded(folder, COUNTING_CARD + "n rateParam * bkg 1\nn param 1 -0.1/+0.2")
    with pytest.raises(dm.InputError, match="'n' is a formula or a two-sided param in model b"):
        histfactory.combine({"a": free, "b": two_sided})
    loaded(folder, COUNTING_CARD + "k rateParam * bkg @0/125 MH", mass=125)
    files = [*saved(folder, other=small()), "--combine", folder / "card.txt"]
    assert {"mu", "r"} < set(dualmode("fit", *files, "--mass", 125, "--json").json["parameters"])
    assert (
        "pyhf's JSON only" in dualmode("scan", files[2], "--patchset", files[0], "--out", folder / "out").err
    )


def test_a_missing_uproot_and_options_of_other_formats(folder, monkeypatch):
    with pytest.raises(dm.InputError, match="a datacard, which has no use for a choice of normsys"):
        loaded(folder, COUNTING_CARD, normsys="code1")
    with pytest.raises(dm.InputError, match="a pyhf workspace, which has no use for a choice of mass"):
        histfactory.load(histfactory.example(), mass=125)
    monkeypatch.setitem(sys.modules, "uproot", None)
    assert loaded(folder, COUNTING_CARD).n_bins == 2
    with pytest.raises(dm.InputError, match=r"pip install 'dualmode\[root\]'"):
        loaded(folder, SHAPES_CARD)
