"""Adds to the MkDocs site the README, the API's pages, and the sources that pages link to.

The pages' links are written for a reader of the repository, and are redirected here.
"""

import importlib
import inspect
import posixpath
import re
from pathlib import Path

from markdown import Extension, Markdown
from markdown.preprocessors import Preprocessor
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.plugins import event_priority
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).resolve().parents[1]

_LINK = re.compile(r"(?<=\]\()[^)#:\s]+(?=(?:#[^)]*)?\))")
_MODULE = re.compile(r"^\| `(dualmode[\w.]*)` \|", re.MULTILINE)
_DOCTEST = re.compile(r"^>>> .*(?:\n.+)*", re.MULTILINE)


class Doctests(Extension, Preprocessor):
    """Shows a docstring's examples as code. Markdown would take each `>>>` for three quotations."""

    def extendMarkdown(self, md: Markdown) -> None:
        md.preprocessors.register(self, "doctests", priority=28)  # just before the fences are read

    def run(self, lines: list[str]) -> list[str]:
        return _DOCTEST.sub("```pycon\n\\g<0>\n```", "\n".join(lines)).split("\n")


@event_priority(50)  # before mkdocstrings takes its copy of the list
def on_config(config: MkDocsConfig) -> None:
    config.markdown_extensions.append(Doctests())


def on_files(files: Files, config: MkDocsConfig) -> Files:
    made: dict[str, str] = {}

    def redirected(text: str, folder: str) -> str:
        def redirect(link: re.Match[str]) -> str:
            target = posixpath.normpath(posixpath.join(folder, link[0]))
            if target.startswith("docs/"):
                return target.removeprefix("docs/")
            if target == "README.md":
                return "index.md"
            made[f"source/{target}.md"] = _listing(ROOT / target)
            return f"source/{target}.md"

        pieces = text.split("```")
        pieces[::2] = [_LINK.sub(redirect, prose) for prose in pieces[::2]]
        return "```".join(pieces)

    for page in files.documentation_pages():
        made[page.src_uri] = redirected(page.content_string, "docs")
        files.remove(page)
    made["index.md"] = redirected((ROOT / "README.md").read_text("utf-8"), ".")
    made |= {f"api/{module}.md": _reference(module) for module in _MODULE.findall(made["api.md"])}
    made["api.md"] = _MODULE.sub(r"| [`\1`](api/\1.md) |", made["api.md"])
    for name, text in made.items():
        page = File(name, None, config.site_dir, config.use_directory_urls)
        page.content_string = text
        files.append(page)
    return files


def _listing(source: Path) -> str:
    return f"# {source.relative_to(ROOT)}\n\n````{source.suffix[1:]}\n{source.read_text('utf-8')}````\n"


def _reference(module_name: str) -> str:
    """Names load lazily, which hides them from mkdocstrings, so each is given by where it is defined."""
    module = importlib.import_module(module_name)
    parts = [f"# `{module_name}`"]
    for name in sorted(module.__all__, key=str.lower):
        member = inspect.unwrap(getattr(module, name))
        if (inspect.isclass(member) or inspect.isfunction(member)) and member.__module__.startswith(
            "dualmode"
        ):
            labels = f"heading: {module_name}.{name}\n      toc_label: {name}"
            parts.append(f"::: {member.__module__}.{member.__qualname__}\n    options:\n      {labels}")
    return "\n\n".join(parts)
