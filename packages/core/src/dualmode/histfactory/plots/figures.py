"""The style of every plot. Figures are made without pyplot, so they need no display and leave no state."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import matplotlib
from matplotlib.axis import Axis
from matplotlib.figure import Figure

from dualmode.storage import replacing

_DPI = 110
_MOST_PIXELS = 60e6
_MOST_PIXEL_ROWS = 60_000


@contextmanager
def drawing() -> Iterator[None]:
    """Sets the style for the figures that the block makes and saves.

    Names come from files, so none is read as TeX, and a glyph that the font lacks is no cause for a warning.
    """
    style = {"text.parse_math": False, "text.usetex": False, "font.size": 9, "axes.titlesize": 9}
    with matplotlib.rc_context(style), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def new_figure(width: float, height: float) -> Figure:
    return Figure(figsize=(width, height), layout="constrained")


def shortened(name: str, length: int = 44) -> str:
    """The name, without its middle if it is too long. Names differ at their ends more often than there."""
    if len(name) <= length:
        return name
    half = length // 2
    return f"{name[: half - 1]}…{name[-half:]}"


def label_plainly(axis: Axis) -> None:
    """Labels a logarithmic axis with plain numbers, since `drawing` turns off the TeX for powers of ten."""
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter("")


def save(figure: Figure, path: Path) -> Path:
    """Writes the figure, at a lower resolution if it is very large, and returns `path`."""
    width, height = figure.get_size_inches()
    dpi = min(_DPI, (_MOST_PIXELS / width / height) ** 0.5, _MOST_PIXEL_ROWS / height)
    with replacing(path) as partial:
        figure.savefig(partial, dpi=dpi)
    return path
