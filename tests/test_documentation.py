"""Runs the Python blocks of the manual and the docstrings' examples."""

import csv
import doctest
import importlib
import inspect
import re
import runpy
import shlex
import sys
from pathlib import Path

import pytest

from dualmode import plots, plugin
from support.figures import texts

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
MODULES = [path for path in sorted(ROOT.glob("packages/*/src/**/*.py")) if ">>> " in path.read_text()]


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "page", [p for p in PAGES if "```python" in p.read_text()], ids=lambda path: path.name
)
@pytest.mark.sampled(one_in=6)
def test_page(page, tmp_path):
    code = "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.S))
    (script := tmp_path / "page.py").write_text(code)
    runpy.run_path(str(script), run_name="__main__")
    for picture in re.findall(r'savefig\("(.*?)"', code):
        assert Path(picture).stat().st_size > 5_000


def test_the_style_file_of_the_manual_suits_the_example(example, tmp_path):
    [text] = re.findall(r"```toml\n(.*?)```", (ROOT / "docs/figures.md").read_text(), re.S)
    (file := tmp_path / "style.toml").write_text(text)
    figure = plots.yields(example, channels="SR_tight", style=plots.read_style(file))
    assert {"Signal region", "Events / 75 GeV"} <= set(texts(figure))


@pytest.mark.parametrize("path", MODULES, ids=lambda path: "/".join(path.parts[-2:]))
def test_docstrings(path):
    parts = path.with_suffix("").relative_to(ROOT).parts[3:]
    failed, attempted = doctest.testmod(importlib.import_module(".".join(parts)))
    assert attempted
    assert not failed


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.S)
    for target, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", prose):
        file = page.parent / target if target else page
        assert file.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text(), re.M)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
            ]


@pytest.mark.slow
def test_the_tutorial(dualmode, monkeypatch):
    first, *commands = map(
        shlex.split, re.findall(r"```sh\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.S)
    )
    monkeypatch.setattr(sys, "argv", first[1:])
    runpy.run_path(str(ROOT / first[1]), run_name="__main__")
    outcomes = [dualmode(*command[1:]) for command in commands]
    assert [outcome.status for outcome in outcomes] == [0] * 5
    assert "Problem" not in outcomes[0].out
    assert "95% CLs limit" in outcomes[1].out
    named = re.findall(r"`(\w+\.png)`", (ROOT / "docs/tutorial.md").read_text())
    assert {path.name for path in Path("plots").iterdir()} == set(named)
    assert Path("fit/cls.png").exists()
    assert Path("report/index.html").exists()
    limits = [
        float(row["cls_observed"])
        for row in csv.DictReader(Path("results/limits.csv").read_text().splitlines())
    ]
    assert min(limits) < 1 < max(limits)


@pytest.mark.parametrize(
    "module", re.findall(r"^\| `(dualmode[\w.]*)`", (ROOT / "docs/api.md").read_text(), re.M)
)
def test_every_public_function_and_class_has_a_docstring_for_the_reference(module):
    package = importlib.import_module(module)
    members = {name: getattr(package, name) for name in package.__all__}
    documented = {
        name: each.__doc__
        for name, each in members.items()
        if inspect.isclass(each) or inspect.isfunction(each)
    }
    assert documented
    # A dataclass or named tuple without a docstring gets its signature as one.
    assert [name for name, text in documented.items() if not text or text.startswith(f"{name}(")] == []


def test_the_plugin_page_has_every_name_that_a_plugin_may_import():
    page = (ROOT / "docs/plugins.md").read_text()
    assert all(hasattr(plugin, name) for name in plugin.__all__)
    assert [name for name in [*plugin.__all__, *plugin.entry_points()] if f"`{name}`" not in page] == []


@pytest.mark.parametrize(("version", "older"), [(0, "dualmode-walk"), (plugin.API_VERSION + 1, "dualmode")])
def test_a_plugin_for_another_version_is_told_what_to_upgrade(version, older):
    with pytest.raises(ImportError, match=f"upgrade {older}$"):
        plugin.require_api(version, "dualmode-walk")
