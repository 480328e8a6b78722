"""`dualmode report`: its page in a real browser, and its tables in a CSV reader and in LaTeX."""

import csv
import re
import shutil
import subprocess

import pytest
from playwright.sync_api import sync_playwright

import dualmode as dm
from dualmode import histfactory
from dualmode.cli import main
from support import formats
from support.workspaces import MU, counting, modifier, sample, saved, small, workspace

MARKUP = "</td><script>document.title='run'</script><img src=x>"
MACRO = r"\input{x} $a_1^2$ 5% & #~ [γ] a--b"
FORMULA = "=HYPERLINK(1)"


def program(name):
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


def rows_of(file):
    with file.open(encoding="utf-8-sig", newline="") as lines:
        return list(csv.DictReader(lines))


def odd_names():
    def systematic(name):
        return modifier("normsys", name, {"hi": 1.1, "lo": 0.9})

    background = sample(MACRO, [50.0, 30.0], systematic(MARKUP), systematic(FORMULA))
    return workspace({MARKUP: ([58, 47], sample("signal", [6.0, 14.0], MU), background)})


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    [file] = saved(folder, odd=odd_names())
    assert main(["report", str(file), "--out", str(folder / "out"), "--draws", "20", "--no-progress"]) == 0
    return folder / "out"


@pytest.mark.slow
def test_the_page_in_a_browser(report, tmp_path):
    alone = shutil.copy(report / "index.html", tmp_path)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=program("chromium")).new_page(offline=True)
        requests, complaints = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.goto(f"file://{alone}")

        assert (requests, complaints, page.title()) == ([f"file://{alone}"], [], "odd.json")
        widths = page.locator("img").evaluate_all("images => images.map(image => image.naturalWidth)")
        assert len(widths) == 15
        assert min(widths) > 500
        assert {MARKUP, MACRO, FORMULA} <= set(page.locator("td").all_text_contents())
        limit = dm.cls_limit(histfactory.load(odd_names())).observed
        assert f"mu < {limit:.2f}" in page.locator("#findings").inner_text()
        assert "effective" in page.locator("#remarks").inner_text()  # of so few draws

        links = page.locator("main a").evaluate_all("links => links.map(link => link.getAttribute('href'))")
        assert {report / link for link in links} == set(report.glob("*/*"))
        page.set_viewport_size({"width": 400, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= 400


@pytest.mark.slow
def test_a_spreadsheet_gets_every_digit_and_no_formula(report):
    fit = dm.fit(histfactory.load(odd_names()))
    rows = {row["parameter"]: row for row in rows_of(report / "tables/parameters.csv")}
    assert set(rows) == {"mu", MARKUP, f"'{FORMULA}"}
    assert [float(rows["mu"][key]) for key in ("value", "value error")] == pytest.approx(
        [float(fit["mu"]), float(fit.error("mu"))]
    )


@pytest.mark.slow
def test_latex_sets_every_table_and_the_names_stay_text(report, tmp_path):
    tables = "".join(rf"\input{{{file}}}\par " for file in sorted(report.glob("tables/*.tex")))
    preamble = r"\documentclass{article}\pdfpagewidth=50cm"
    (tmp_path / "paper.tex").write_text(rf"{preamble}\begin{{document}}{tables}\end{{document}}")
    subprocess.run([program("pdflatex"), "-halt-on-error", "paper.tex"], cwd=tmp_path, check=True)
    text = subprocess.check_output([program("pdftotext"), "paper.pdf", "-"], cwd=tmp_path, text=True)
    for part in (r"\input{x}", "5% & #", "[γ] a--b", "<script>"):
        assert part in text


@pytest.mark.slow
def test_without_a_poi(dualmode, tmp_path):
    document = small()
    document["measurements"][0]["config"]["poi"] = ""
    [file] = saved(tmp_path, small=document)
    found = dualmode("report", file, "--out", tmp_path / "out", "--json").json
    assert (list(found["findings"]), found["missing"]) == (["Fit", "Goodness of fit", "Sampling"], [])
    assert "Name one with --poi" in (tmp_path / "out/index.html").read_text()


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "combine/paper_CAT23001__datacard-2-template-analysis",
        "xml/root_examples__example__GaussExample",
        "hs3/pyhs3_correlated",
    ],
)
def test_of_each_format(dualmode, tmp_path, name):
    given = formats.answers(name)
    mass = ("--mass", given["mass"]) if given.get("mass") else ()
    found = dualmode(
        "report", formats.path(given["file"]), *mass, "--out", tmp_path, "--skip", "posterior", "--json"
    ).json
    limit = float(re.search(r"< (\S+)", found["findings"]["95% CLs limit"])[1])
    assert limit == pytest.approx(dm.cls_limit(formats.model(name)).observed, rel=0.01)
    assert (tmp_path / "figures/ranking.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.slow
def test_a_masked_channel_stays_unseen_and_nothing_of_an_earlier_report_stays(dualmode, small_file, tmp_path):
    assert dualmode("report", small_file, "--out", tmp_path / "out", "--skip", "posterior").status == 0
    (tmp_path / "out/figures/mine.pdf").touch()
    options = "--mask", "SR", "--fix", "mu=0", "--skip", "posterior"
    assert dualmode("report", small_file, "--out", tmp_path / "out", *options).status == 0
    assert {row["channel"] for row in rows_of(tmp_path / "out/tables/yields.csv")} == {"CR"}
    figures = {path.stem for path in (tmp_path / "out/figures").iterdir()}
    assert figures == {"prefit", "postfit", "pulls", "correlations", "mine"}
    assert "<dt>Masked channels</dt><dd>SR</dd>" in (tmp_path / "out/index.html").read_text()


@pytest.mark.slow
def test_a_poi_that_the_data_leave_open_gets_no_numbers(dualmode, small_file, tmp_path):
    found = dualmode(
        "report", small_file, "--out", tmp_path, "--mask", "SR", "--skip", "posterior", "--json"
    ).json
    assert list(found["findings"]) == ["Fit", "Goodness of fit", "mu"]
    assert found["findings"]["mu"].startswith("not measured")
    for answer in (dm.ranking, dm.breakdown):
        with pytest.raises(dm.InputError, match="the data leave 'mu' open"):
            answer(histfactory.load(small_file).without("SR"))


@pytest.mark.slow
def test_a_counting_experiment_with_a_deficit(dualmode, tmp_path):
    [file] = saved(tmp_path, one=counting(80, 20.0, 100.0))
    assert dualmode("report", file, "--out", tmp_path, "--draws", 100, "--json").json["missing"] == []
    assert rows_of(tmp_path / "tables/breakdown.csv")[-1]["error"] == ""
    assert "1 channel, 1 bin, 1 parameter<" in (tmp_path / "index.html").read_text()


def test_somebody_elses_page_is_not_replaced(dualmode, small_file, tmp_path):
    (tmp_path / "index.html").write_text("my home page")
    status, _, err = dualmode("report", small_file, "--out", tmp_path)
    assert (status, (tmp_path / "index.html").read_text()) == (2, "my home page")
    assert "is not a report" in err
