"""From a datacard's text to a `Card`."""

import re
import warnings
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from dualmode.errors import InputError, errors_in, unknown_name
from dualmode.histfactory.formats.datacard.card import (
    ARGUMENTS,
    DATA,
    Card,
    Column,
    Entry,
    Nuisance,
    ShapesLine,
    Statement,
)
from dualmode.histfactory.formats.datacard.edits import edit
from dualmode.histfactory.formats.declarations import as_number

_ENTRY = re.compile(r"-+|[-+]?[0-9.]+(?:[eE][-+]?[0-9]+)?(?:/\S+)?")
_UNSUPPORTED = ("discrete", "constr", "dFD", "dFD2", "shape2", "shape2N", "shapeN2", "shapeL")


class _Line(NamedTuple):
    number: int
    words: list[str]


def parse_card(text: str) -> Card:
    lines, card = _lines(text), Card()
    counts = _read_head(lines, card)
    for number, words in lines:
        with errors_in(f"line {number}"):
            if words[:2] == ["nuisance", "edit"]:
                counts.pop("kmax", None)
                edit(card, number, words[2:])
            else:
                _read_nuisance(card, number, words)
    _check_counts(card, counts)
    return card


def _lines(text: str) -> Iterator[_Line]:
    for number, line in enumerate(re.split(r"\r\n?|\n", text), 1):
        words = line.partition("#")[0].split()
        if words and not words[0].startswith("--") and words != ["-"]:
            yield _Line(number, words)


def _read_head(lines: Iterator[_Line], card: Card) -> dict[str, _Line]:
    """Reads the lines up to the rates, and returns those of imax, jmax and kmax.

    As in Combine, a line that starts with no keyword is a comment.
    """
    found: dict[str, list[_Line]] = {word: [] for word in ("bin", "observation", "process", "rate")}
    counts = {}
    for number, (first, *words) in lines:
        keyword = "observation" if first == "Observation" else first
        if keyword in found:
            found[keyword].append(_Line(number, words))
        elif keyword in ("imax", "jmax", "kmax") and words[:1] != ["*"]:
            counts[keyword] = _Line(number, words)
        elif keyword == "shapes":
            with errors_in(f"line {number}"):
                _read_shapes(card, number, words)
        elif words and words[0] in (*ARGUMENTS, *card.statements, "edit"):
            warnings.warn(f"line {number} stands before the rates, so it is only a comment", stacklevel=1)
        if keyword == "rate":
            break
    for keyword, allowed in {"rate": [1], "process": [2], "bin": [1, 2], "observation": [0, 1]}.items():
        if len(found[keyword]) not in allowed:
            raise InputError(
                f"the datacard has {len(found[keyword])} {keyword!r} lines up to its rates, and needs "
                + " or ".join(map(str, allowed))
            )
    _read_columns(card, found["bin"][-1], found["process"], found["rate"][0])
    _warn_of_idle_shapes(card)
    _read_observations(card, found["bin"][:-1], found["observation"])
    return counts


def _read_shapes(card: Card, number: int, words: list[str]) -> None:
    if len(words) < 4 and words[2:] != ["FAKE"]:
        raise InputError("it must read: shapes PROCESS CHANNEL FILE NOMINAL [VARIED]")
    process, channel, file, *names = words
    column = Column(_channel_name(channel), process)
    if column in card.shapes:
        raise InputError(f"line {card.shapes[column].line} gives these shapes already; remove one")
    nominal = names[0] if names else ""
    varied = names[1] if len(names) > 1 else None
    card.shapes[column] = ShapesLine(number, file, nominal, varied)


def _warn_of_idle_shapes(card: Card) -> None:
    """A line with a wildcard would stand in for one whose names are misspelt."""
    processes = {"*", DATA, *(column.process for column in card.rates)}
    for (channel, process), line in card.shapes.items():
        if process not in processes or channel not in ("*", *card.channels):
            warnings.warn(
                f"line {line.line} has no effect, as no column is {process!r} in {channel!r}", stacklevel=1
            )


def _channel_name(word: str) -> str:
    """Old cards number their channels."""
    return f"bin{word}" if word.isdigit() else word


def _read_columns(card: Card, channels: _Line, processes: list[_Line], rates: _Line) -> None:
    names, numbers = processes
    if not (numbers.words and re.fullmatch(r"-?[0-9]+", numbers.words[0])):  # they may stand in either order
        names, numbers = numbers, names
    for line in (names, numbers, rates):
        _require_as_long(line, channels)
    is_signal: dict[str, bool] = {}
    for channel, process, number, rate in zip(
        channels.words, names.words, numbers.words, rates.words, strict=True
    ):
        column = Column(_channel_name(channel), process)
        with errors_in(f"line {numbers.number}"):
            if column in card.rates:
                raise InputError(f"{process!r} stands twice in channel {column.channel!r}; remove one")
            here = as_number(number, f"the number of {process!r}") <= 0
            if is_signal.setdefault(process, here) != here:
                raise InputError(f"{process!r} is a signal in one channel and a background in another")
        with errors_in(f"line {rates.number}"):
            card.rates[column] = as_number(rate, f"the rate of {process!r}")
    card.signals = {process for process, flag in is_signal.items() if flag}
    card.channels = list(dict.fromkeys(column.channel for column in card.rates))


def _read_observations(card: Card, channels: list[_Line], observations: list[_Line]) -> None:
    for line in channels:
        listed = list(map(_channel_name, line.words))
        if odd := Counter(listed) - Counter(card.channels) or Counter(card.channels) - Counter(listed):
            raise InputError(f"line {line.number}: {min(odd)!r} must stand here once, and have columns")
        card.channels = listed
    for line in observations:
        if len(line.words) != len(card.channels):
            raise InputError(
                f"line {line.number} has {len(line.words)} entries for {len(card.channels)} channels"
            )
        with errors_in(f"line {line.number}"):
            numbers = [as_number(word, "an observation") for word in line.words]
        card.observations = dict(zip(card.channels, numbers, strict=True))


def _require_as_long(line: _Line, other: _Line) -> None:
    if len(line.words) != len(other.words):
        raise InputError(
            f"line {line.number} has {len(line.words)} columns, "
            f"and line {other.number} has {len(other.words)}"
        )


def _read_nuisance(card: Card, number: int, words: list[str]) -> None:
    if len(words) < 2:
        raise InputError(f"{words[0]!r} has no type; add one, or start the line with #")
    name, kind, *rest = words
    if name == "shapes" and kind not in ARGUMENTS:
        raise InputError("a shapes line must stand above the rates; move it there")
    if kind in _UNSUPPORTED or name.endswith("[nofloat]"):
        what = kind if kind in _UNSUPPORTED else "[nofloat]"
        raise InputError(
            f"dualmode doesn't support {what}; it reads {', '.join([*ARGUMENTS, *card.statements])}"
        )
    if name[0].isdigit() and kind not in ("autoMCStats", "group"):
        name = f"theta{name}"
    if kind in card.statements:
        card.statements[kind].append(Statement(number, name, rest))
    elif kind in ARGUMENTS:
        card.nuisances.append(_with_entries(Nuisance(number, name, kind), rest, list(card.rates)))
    elif kind != "flatParam":  # which only says of a parameter that it has no constraint
        raise unknown_name("type of nuisance", kind, [*ARGUMENTS, *card.statements, "flatParam"])


def _with_entries(nuisance: Nuisance, words: list[str], columns: list[Column]) -> Nuisance:
    """Whatever follows the last column is a comment."""
    first = ARGUMENTS[nuisance.kind]
    if len(words) < first + len(columns):
        raise InputError(
            f"{nuisance.name!r} has {max(len(words) - first, 0)} entries for {len(columns)} columns"
        )
    nuisance.arguments = [as_number(word, f"an argument of {nuisance.kind}") for word in words[:first]]
    for column, word in zip(columns, words[first:], strict=False):
        if entry := Entry.parse(word, nuisance.kind):
            nuisance.entries[column] = entry
    surplus = words[first + len(columns) :]
    if surplus and all(map(_ENTRY.fullmatch, surplus)):
        warnings.warn(
            f"line {nuisance.line} has {len(surplus)} more entries than there are columns; as in Combine, "
            "the last are left out",
            stacklevel=1,
        )
    return nuisance


def _check_counts(card: Card, counts: dict[str, _Line]) -> None:
    """Compares imax, jmax and kmax with what the card has, which catches one that was cut short."""
    found = {
        "imax": (len(card.channels), "channels"),
        "jmax": (len({column.process for column in card.rates}) - 1, "processes besides the first"),
        "kmax": (len(card.nuisances) + len(card.statements["param"]), "nuisances"),
    }
    for keyword, (number, words) in counts.items():
        count, what = found[keyword]
        if words[:1] != [str(count)]:
            raise InputError(
                f"line {number}: {keyword} is {''.join(words[:1])!r}, and the card has {count} {what}; "
                f"correct it, or write {keyword} *"
            )
