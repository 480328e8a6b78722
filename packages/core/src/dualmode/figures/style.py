"""What a user may choose of a figure: an experiment's look, and the words and units on its axes."""

import os
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from fnmatch import fnmatchcase
from pathlib import Path

import msgspec
import numpy as np

from dualmode.errors import InputError, errors_in, printable, unknown_name

EXPERIMENTS = ("ALICE", "ATLAS", "CMS", "DUNE", "LHCb")

_BY_FOLDED_NAME = {name.casefold(): name for name in EXPERIMENTS}


@dataclass(frozen=True)
class Axis:
    """The horizontal axis of a channel's histogram."""

    label: str = ""
    unit: str = ""
    edges: Sequence[float] | None = None
    """One more than the channel has bins. By default they are the file's, if its format has any."""
    log: bool | None = None
    """Whether the yields are on a logarithmic scale. By default, if they span a factor of 30 and pass 1."""

    def __post_init__(self) -> None:
        if self.edges is not None and not (np.isfinite(self.edges).all() and (np.diff(self.edges) > 0).all()):
            raise InputError(f"bin edges must be finite and rise, and these are {list(self.edges)}")


@dataclass(frozen=True)
class Style:
    r"""How figures look. Text that you give here may have formulas between dollar signs.

    >>> style = Style("ATLAS", "Internal", energy=13, luminosity=139, labels={"ttbar": r"$t\bar{t}$"})
    >>> print(style.label("ttbar"), style.label("cost_$"))
    $t\bar{t}$ cost_\$
    """

    experiment: str | None = None
    """ALICE, ATLAS, CMS, DUNE or LHCb, whose fonts and colours come from mplhep."""
    status: str = ""
    """Follows the experiment's name, as "Preliminary" does."""
    energy: float | None = None
    """√s, in TeV."""
    luminosity: float | None = None
    """In fb⁻¹."""
    labels: Mapping[str, str] = field(default_factory=dict)
    """What to show in place of the name of a sample, a channel, a parameter or a scan's axis."""
    axes: Mapping[str, Axis] = field(default_factory=dict)
    """By a channel's name, or by a pattern such as "SR*"."""
    signal: Sequence[str] | None = None
    """The samples to draw as signal. By default they are those that the POI scales."""

    def __post_init__(self) -> None:
        if self.experiment is not None:
            if (spelled := _BY_FOLDED_NAME.get(str(self.experiment).casefold())) is None:
                raise unknown_name("experiment", str(self.experiment), EXPERIMENTS)
            object.__setattr__(self, "experiment", spelled)
        for name, axis in self.axes.items():
            if not isinstance(axis, Axis):
                raise InputError(f"the axis of {name!r} must be a dualmode.plots.Axis, not {axis!r}")
        axis_texts = (text for axis in self.axes.values() for text in (axis.label, axis.unit))
        for text in (self.status, *self.labels.values(), *axis_texts):
            _require_drawable(text)

    def label(self, name: str, longest: int = 44) -> str:
        """The label that was given for a name; or else the name itself, as plain text."""
        return self.labels[name] if name in self.labels else plain(shortened(name, longest))

    def axis(self, channel: str) -> Axis:
        if channel in self.axes:
            return self.axes[channel]
        return next((axis for pattern, axis in self.axes.items() if fnmatchcase(channel, pattern)), Axis())


def require_style(style: object) -> None:
    if not isinstance(style, Style):
        raise TypeError(f"style must be a dualmode.plots.Style, as in Style('ATLAS'), not {style!r}")


def read_style(source: str | os.PathLike[str]) -> Style:
    """The style of an experiment by its name, or that of a TOML file whose keys are `Style`'s fields."""
    if os.fspath(source).casefold() in _BY_FOLDED_NAME:
        return Style(os.fspath(source))
    with errors_in(os.fspath(source)):
        try:
            document = tomllib.loads(Path(source).read_text("utf-8-sig"))
            style = msgspec.convert(document, Style)
        except OSError as error:
            choices = ", ".join(EXPERIMENTS)
            raise InputError(f"{error.strerror}; a style is a TOML file, or one of {choices}") from None
        except UnicodeDecodeError as error:
            raise InputError(f"{error}; save the file as UTF-8") from None
        except tomllib.TOMLDecodeError as error:
            raise InputError(
                f"not valid TOML: {error}; put text in straight 'single quotes', which keep a backslash"
            ) from None
        except msgspec.ValidationError as error:
            raise InputError(str(error)) from None
        for kind, table in [(Style, document), *((Axis, axis) for axis in document.get("axes", {}).values())]:
            known = [each.name for each in fields(kind)]
            if unknown := table.keys() - known:
                raise unknown_name("setting", min(unknown), known)
        if misplaced := style.labels.keys() & {"experiment", "status"}:
            raise InputError(f"{min(misplaced)!r} stands in [labels]; move it above the first [table]")
    return style


def plain(text: str) -> str:
    """Text from a file, in which Matplotlib will find no formula."""
    return printable(text).replace("$", r"\$")


def shortened(name: str, length: int) -> str:
    """The name, without its middle if it is too long. Names differ at their ends more often than there."""
    if len(name) <= length:
        return name
    half = length // 2
    return f"{name[: half - 1]}…{name[-half:]}"


def _require_drawable(text: str) -> None:
    """Matplotlib would otherwise find a broken formula only when all the work is done."""
    if not isinstance(text, str):
        raise InputError(f"a label must be text, not {text!r}")
    if any(character in text for character in "\a\b\f\r\t\v"):
        raise InputError(
            f"the label {text!r} has an escape where a backslash was meant; write it as r'...' in Python, "
            "or in 'single quotes' in TOML"
        )
    if "$" not in text:
        return
    from matplotlib.mathtext import MathTextParser

    try:
        MathTextParser("path").parse(text)
    except ValueError as error:
        reason = str(error).strip().splitlines()[-1]
        raise InputError(f"Matplotlib can't draw the label {text}: {reason}") from None


PLAIN = Style()
