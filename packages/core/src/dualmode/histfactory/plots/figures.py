"""The style of every plot. Figures are made without pyplot, so they need no display and leave no state."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from dualmode.storage import replacing

_LARGEST_PIXELS = 60e6


@contextmanager
def drawing() -> Iterator[None]:
    """Names come from files, so none is read as TeX."""
    style = {"text.parse_math": False, "text.usetex": False, "font.size": 9, "axes.titlesize": 9}
    with matplotlib.rc_context(style), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def new_figure(width: float, height: float) -> Figure:
    return Figure(figsize=(width, height), layout="constrained")


def shortened(name: str, length: int = 44) -> str:
    """Names differ at their ends more often than in the middle."""
    return name if len(name) <= length else f"{name[: length // 2 - 1]}…{name[-(length // 2) :]}"


def save(figure: Figure, path: Path) -> Path:
    width, height = figure.get_size_inches()
    with replacing(path) as partial:
        figure.savefig(partial, dpi=min(110, (_LARGEST_PIXELS / width / height) ** 0.5, 60000 / height))
    return path
