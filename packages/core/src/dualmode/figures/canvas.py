"""Makes and saves figures. They are made without pyplot, so they need no display and leave no state."""

import io
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
import mplhep
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties

from dualmode.errors import InputError
from dualmode.figures.style import Style
from dualmode.storage import replacing
from dualmode.tables import rounded_to

FORMATS = ("png", "pdf", "svg")

GREEN, YELLOW = "#7fc97f", "#ffe066"
BLUE, PALE_BLUE, RED = "#2f6db0", "#a9cbe8", "#c4271c"

_DPI = 150
_MOST_PIXELS = 30e6
_MOST_PIXEL_ROWS = 60_000

# For each root, Matplotlib logs every larger sign that the font lacks, though it needs none of them.
_FORMULA_LOG = logging.getLogger("matplotlib.mathtext")

# An experiment's sizes are for one large plot, and would crush a figure of many panels or rows.
_OF_THE_EXPERIMENT = ("font.family", "font.sans-serif", "font.serif", "mathtext.", "axes.prop_cycle")
_OURS = {
    "font.size": 11,
    "axes.titlesize": 11,
    "axes.labelsize": 12,
    "axes.linewidth": 1.0,
    "axes.titley": 1.0,  # to search for a title's place would measure every tick again
    "axes.formatter.useoffset": False,
    "figure.constrained_layout.w_pad": 0.07,
    "figure.titlesize": 12,
    "savefig.dpi": _DPI,
    "legend.frameon": False,
    "legend.fontsize": 10,
    "xaxis.labellocation": "right",
    "yaxis.labellocation": "top",
    **{f"{axis}tick.direction": "in" for axis in "xy"},
    **{f"{axis}tick.minor.visible": True for axis in "xy"},
    **{f"{axis}tick.major.size": 5.5 for axis in "xy"},
    **{f"{axis}tick.minor.size": 2.5 for axis in "xy"},
    "xtick.top": True,
    "ytick.right": True,
    "text.hinting": "no_hinting",  # so that text is as wide in a PNG as in a PDF
    "text.usetex": False,
    "text.parse_math": True,
}


class StyledFigure(Figure):
    """Matplotlib looks some settings up only as it draws, so this figure brings its own along."""

    settings: dict[str, Any]

    def draw(self, renderer: RendererBase) -> None:
        with _applied(self.settings):
            super().draw(renderer)

    def savefig(self, *args: Any, **kwargs: Any) -> None:
        with _applied(self.settings):
            super().savefig(*args, **kwargs)

    def _repr_png_(self) -> bytes:
        return as_png(self)


@contextmanager
def drawing(style: Style, width: float, height: float, caption: str = "") -> Iterator[Figure]:
    """A figure of so many inches, to be drawn on within the block. Its heading is added to the height."""
    settings = _settings(style.experiment)
    heading = [line for line in (_masthead(style), *caption.splitlines()) if line]
    with _applied(settings):
        figure = StyledFigure((width, height + 0.22 * len(heading)), layout="constrained")
        figure.settings = settings
        if heading:
            figure.suptitle("\n".join(heading), x=0.08 / width, horizontalalignment="left")
        yield figure


def _settings(experiment: str | None) -> dict[str, Any]:
    sheet = getattr(mplhep.style, {None: "ATLAS1", "LHCb": "LHCb2"}.get(experiment, str(experiment)))
    settings = {key: value for key, value in sheet.items() if key.startswith(_OF_THE_EXPERIMENT)} | _OURS
    if settings.get("mathtext.default") == "it":  # which would slant digits too
        del settings["mathtext.default"]
    with _applied(settings):
        font = FontProperties().get_name()
    # The second font has the letters that the first lacks.
    return settings | {"font.family": [font, "DejaVu Sans"], "mathtext.bfit": f"{font}:italic:bold"}


@contextmanager
def _applied(settings: dict[str, Any]) -> Iterator[None]:
    def is_news(record: logging.LogRecord) -> bool:
        return "__radical" not in record.getMessage()

    with matplotlib.rc_context(settings):  # type: ignore[arg-type]
        _FORMULA_LOG.addFilter(is_news)
        try:
            yield
        finally:
            _FORMULA_LOG.removeFilter(is_news)


def _masthead(style: Style) -> str:
    weight = "mathbfit" if style.experiment == "ATLAS" else "mathbf"
    name = rf"$\{weight}{{{style.experiment}}}$ " if style.experiment else ""
    beam = [
        *([rf"$\sqrt{{s}}$ = {style.energy:g} TeV"] if style.energy else []),
        *([rf"{style.luminosity:g} fb$^{{-1}}$"] if style.luminosity else []),
    ]
    return f"{name}{style.status}    {', '.join(beam)}".strip()


def name_rows(axes: Axes, labels: Sequence[str], room: int | None = None) -> None:
    """Labels the heights 0, 1, ... from the top down, and leaves space for `room` of them."""
    axes.set_yticks(range(len(labels)), labels, fontsize=9)
    axes.tick_params(axis="y", which="both", left=False, right=False)
    axes.set_ylim(max(room or len(labels), 1) - 0.3, -0.7)


def with_minus(number: str) -> str:
    """With a minus sign as on the axes, in place of each hyphen."""
    return number.replace("-", "−")


def with_errors(value: float, down: float, up: float) -> str:
    """A formula for a value with two errors, all rounded to the smaller."""
    middle, below, above = (rounded_to(each, min(down, up) or max(down, up)) for each in (value, down, up))
    return f"${middle}^{{+{above}}}_{{-{below}}}$"


def require_format(suffix: str) -> None:
    if suffix not in FORMATS:
        raise InputError(f"figures are saved as {', '.join(FORMATS)}, not as {suffix!r}")


def save(figure: Figure, path: Path) -> Path:
    """Writes the figure in the format of the path's suffix, and returns the path."""
    with replacing(path) as partial:
        figure.savefig(partial, dpi=_resolution(figure))
    return path


def as_png(figure: Figure) -> bytes:
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi=_resolution(figure))
    return content.getvalue()


def _resolution(figure: Figure) -> float:
    """It is lower for a very large figure."""
    width, height = figure.get_size_inches()
    return min(_DPI, (_MOST_PIXELS / width / height) ** 0.5, _MOST_PIXEL_ROWS / height)
