"""What a datacard says, before any histogram is read."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from dualmode.errors import InputError
from dualmode.histfactory.formats.declarations import as_number

DATA = "data_obs"
SHAPES = ("shape", "shapeN", "shapeU", "shape?")
ARGUMENTS = {"lnN": 0, "lnU": 0, "gmN": 1, "gmM": 0, "trG": 0, "unif": 2} | dict.fromkeys(SHAPES, 0)
"""The types that have an entry for each column, and how many numbers stand before those."""


class Column(NamedTuple):
    channel: str
    process: str


class Entry(NamedTuple):
    """A nuisance's effect on one column."""

    up: float
    """The only number, unless it is asymmetric."""
    down: float | None = None
    template: str = ""
    """What stands for `$SYSTEMATIC`, if the nuisance has been renamed."""

    @classmethod
    def parse(cls, text: str, kind: str) -> "Entry | None":
        """Reads an entry such as `1.1` or `0.9/1.1`. It returns None for one that has no effect."""
        if not text.strip("-"):
            return None
        numbers = [as_number(part, "an entry") for part in text.split("/", 1)]
        *down, up = numbers
        if down and kind not in ("lnN", "lnU", "shape?"):
            raise InputError(f"{text} is asymmetric, and a {kind} can't be; give one number")
        is_positive = all(number > 1e-50 for number in numbers)
        if not (is_positive or numbers == [0] or kind in ("trG", "unif")):
            raise InputError(f"the entry {text} of a {kind} must be positive; write - for no effect")
        if numbers == [0] or (kind == "lnN" and numbers == [1]):
            return None
        return cls(up, down[0] if down else None)

    @property
    def factors(self) -> tuple[float, float]:
        """At +1 and -1, for a lnN."""
        return self.up, 1 / self.up if self.down is None else self.down


@dataclass
class Nuisance:
    line: int
    name: str
    kind: str
    arguments: list[float] = field(default_factory=list)
    entries: dict[Column, Entry] = field(default_factory=dict)


class Statement(NamedTuple):
    """A line whose words are read when the model is built."""

    line: int
    name: str
    words: list[str]
    """Those after its type."""


class ShapesLine(NamedTuple):
    line: int
    file: str
    nominal: str
    varied: str | None


@dataclass
class Card:
    channels: list[str] = field(default_factory=list)
    observations: dict[str, float] = field(default_factory=dict)
    """-1, like a rate of -1, stands for the histogram's integral."""
    rates: dict[Column, float] = field(default_factory=dict)
    signals: set[str] = field(default_factory=set)
    shapes: dict[Column, ShapesLine] = field(default_factory=dict)
    """Either name may be `*`."""
    nuisances: list[Nuisance] = field(default_factory=list)
    statements: dict[str, list[Statement]] = field(
        default_factory=lambda: {
            kind: [] for kind in ("param", "rateParam", "extArg", "autoMCStats", "group")
        }
    )
    frozen: set[str] = field(default_factory=set)
    renamed: list[tuple[str, str]] = field(default_factory=list)
    """Each old name with a new one, in the order of the edits."""

    def with_new_names(self, names: Iterable[str]) -> list[str]:
        """These nuisances, and those that they have been renamed to."""
        found = dict.fromkeys(names)
        for old, new in self.renamed:
            if old in found:
                found[new] = None
        return list(found)
