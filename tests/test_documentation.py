"""Runs the Python blocks of the manual and the docstrings' examples."""

import csv
import doctest
import importlib
import re
import runpy
import shlex
import sys
from pathlib import Path

import pytest

from dualmode import plugin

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
    (script := tmp_path / "page.py").write_text(
        "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.S))
    )
    runpy.run_path(str(script), run_name="__main__")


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
    assert [outcome.status for outcome in outcomes] == [0] * 4
    assert "Problem" not in outcomes[0].out
    assert "95% CLs limit" in outcomes[1].out
    assert len(list(Path("plots").iterdir())) == 6
    limits = [
        float(row["cls_observed"])
        for row in csv.DictReader(Path("results/limits.csv").read_text().splitlines())
    ]
    assert min(limits) < 1 < max(limits)


@pytest.mark.parametrize(
    "module",
    [
        "dualmode",
        "dualmode.gp",
        "dualmode.histfactory",
        "dualmode.statespace",
        "dualmode.native",
        "dualmode.blackjax",
        "dualmode.scan",
        "dualmode_numpyro",
        "dualmode_pymc",
    ],
)
def test_the_reference_has_every_public_name(module):
    reference, package = (ROOT / "docs/api.md").read_text(), importlib.import_module(module)
    assert all(hasattr(package, name) for name in package.__all__)
    assert [name for name in package.__all__ if not re.search(rf"[`.]{name}\b", reference)] == []


def test_the_plugin_page_has_every_name_that_a_plugin_may_import():
    page = (ROOT / "docs/plugins.md").read_text()
    assert all(hasattr(plugin, name) for name in plugin.__all__)
    assert [name for name in [*plugin.__all__, *plugin.entry_points()] if f"`{name}`" not in page] == []


@pytest.mark.parametrize(("version", "older"), [(0, "dualmode-walk"), (plugin.API_VERSION + 1, "dualmode")])
def test_a_plugin_for_another_version_is_told_what_to_upgrade(version, older):
    with pytest.raises(ImportError, match=f"upgrade {older}$"):
        plugin.require_api(version, "dualmode-walk")
