"""Writes a report's folder: `index.html`, `figures/` and `tables/`."""

import base64
import re
from collections.abc import Mapping, Sequence
from importlib import resources
from pathlib import Path
from typing import NamedTuple

import jinja2

from dualmode.errors import InputError, printable
from dualmode.figures.canvas import as_png, save
from dualmode.histfactory.report.sections import Picture, Section
from dualmode.storage import writable_folder, write_text
from dualmode.version import __version__

_PIXELS_AN_INCH = 92  # on the page
_MOST_ROWS = 500  # likewise; the files have all
_MARK = b'<meta name="generator" content="dualmode">'
_OWN_FILE = re.compile(r'<a class="file" href="((?:figures|tables)/\w+\.\w+)">')


class _Image(NamedTuple):
    png: str
    """In base 64, so that the page is whole without the folder."""
    width: int


def report_folder(path: str) -> Path:
    """Makes the folder, unless writing a report there would replace somebody's own page."""
    index = Path(path) / "index.html"
    if index.is_file() and _MARK not in index.read_bytes():
        raise InputError(f"{index} is not a report, and would be replaced; give --out another folder")
    return writable_folder(path)


def write_report(
    folder: Path, title: str, facts: Mapping[str, str], sections: Sequence[Section], remarks: Sequence[str]
) -> Path:
    """Returns the page's path. `facts` describe the model, and `remarks` are the warnings."""
    figures, tables = writable_folder(folder / "figures"), writable_folder(folder / "tables")
    for sheet in (sheet for section in sections for sheet in section.sheets):
        write_text(tables / f"{sheet.name}.csv", "\ufeff" + sheet.as_csv())  # by the mark Excel knows UTF-8
        write_text(tables / f"{sheet.name}.tex", sheet.as_latex())
    images = {each.name: _drawn(each, figures) for section in sections for each in section.pictures}

    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        finalize=lambda value: printable(str(value)),
    )
    template = environment.from_string(resources.files(__package__).joinpath("page.html").read_text("utf-8"))
    page = template.render(
        title=title,
        facts=facts,
        sections=[each for each in sections if each.pictures or each.sheets],
        findings=[finding for each in sections for finding in each.findings.items()],
        remarks=remarks,
        images=images,
        most_rows=_MOST_ROWS,
        version=__version__,
    )
    index = folder / "index.html"
    earlier = index.read_text("utf-8", errors="replace") if index.is_file() else ""
    write_text(index, page)
    for stale in set(_OWN_FILE.findall(earlier)) - set(_OWN_FILE.findall(page)):
        (folder / stale).unlink(missing_ok=True)  # it would pass for a result of this report
    return index


def _drawn(picture: Picture, folder: Path) -> _Image:
    figure = picture.draw()
    png = base64.b64encode(as_png(figure)).decode()
    figure.set_layout_engine("none")  # it has its layout now, which is most of the work of a drawing
    save(figure, folder / f"{picture.name}.pdf")
    return _Image(png, round(figure.get_figwidth() * _PIXELS_AN_INCH))
