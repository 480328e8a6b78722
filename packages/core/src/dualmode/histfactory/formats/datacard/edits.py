"""The `nuisance edit` lines, which change those above them. Their names are regular expressions."""

import math
import re
import warnings
from collections.abc import Callable, Iterable
from typing import NamedTuple

from dualmode.errors import InputError, unknown_name
from dualmode.histfactory.formats.datacard.card import ARGUMENTS, SHAPES, Card, Column, Entry, Nuisance

_LOGNORMAL = ("lnN", "lnU")


class _NothingMatches(InputError):
    """The option `ifexists` forgives this."""


class _Edit(NamedTuple):
    card: Card
    line: int
    options: list[str]

    def columns(self, process: str, channel: str) -> list[Column]:
        channels = _matching("channel", channel.replace("+", r"\+"), self.card.channels)
        processes = _matching("process", process, {column.process for column in self.card.rates})
        found = [each for each in self.card.rates if each.channel in channels and each.process in processes]
        if not found:
            raise _NothingMatches(
                f"no column is {process!r} in {channel!r}; correct it, or add the option ifexists"
            )
        return found

    def nuisances(self, name: str) -> list[Nuisance]:
        names = _matching("nuisance", name, {each.name for each in self.card.nuisances})
        return [each for each in self.card.nuisances if each.name in names]

    def taken(self, process: str, channel: str, name: str) -> list[tuple[Nuisance, Column, Entry]]:
        """Removes the entries that match, and returns them."""
        columns = self.columns(process, channel)
        places = [
            (each, column) for each in self.nuisances(name) for column in columns if column in each.entries
        ]
        if not places and "ifexists" not in self.options:
            warnings.warn(
                f"line {self.line} changes nothing, as {name!r} has no entry in those columns", stacklevel=1
            )
        return [(each, column, each.entries.pop(column)) for each, column in places]

    def put(self, name: str, kind: str, column: Column, entry: Entry | None, options: list[str]) -> None:
        if ARGUMENTS.get(kind) != 0:
            raise InputError(f"an edit can't make a {kind}; give it a line of its own")
        target = next((each for each in self.card.nuisances if (each.name, each.kind) == (name, kind)), None)
        if target is None:
            target = Nuisance(self.line, name, kind)
            self.card.nuisances.append(target)
        if entry is None:
            return
        if column in target.entries and "overwrite" not in options:
            if "addq" not in options or kind not in _LOGNORMAL:
                raise InputError(
                    f"{name!r} acts on {column.process!r} in {column.channel!r} already; add the option "
                    "overwrite or, for a lnN, addq"
                )
            entry = _in_quadrature(target.entries[column], entry)
        target.entries[column] = entry

    def add(self, process: str, channel: str, name: str, kind: str, value: str) -> None:
        for column in self.columns(process, channel):
            self.put(name, kind, column, Entry.parse(value, kind), self.options)

    def drop(self, process: str, channel: str, name: str) -> None:
        self.taken(process, channel, name)

    def rename(self, process: str, channel: str, old: str, new: str) -> None:
        for nuisance, column, entry in self.taken(process, channel, old):
            try:
                name = re.sub(f"^(?:{old})$", new, nuisance.name)
            except (re.error, IndexError) as error:
                raise InputError(f"{new!r} is no replacement for {old!r}: {error}") from None
            if (nuisance.name, name) not in self.card.renamed:
                self.card.renamed.append((nuisance.name, name))
            if nuisance.name in self.card.frozen:
                self.card.frozen.add(name)
            with_template = entry._replace(template=entry.template or nuisance.name)
            self.put(name, nuisance.kind, column, with_template, ["addq"])

    def rename_everywhere(self, old: str, new: str) -> None:
        if any(each.name == old for statements in self.card.statements.values() for each in statements):
            raise InputError(
                f"dualmode renames only nuisances that have columns; rename {old!r} in its own lines"
            )
        self.rename("*", "*", old, new)

    def merge(self, process: str, channel: str, kept: str, merged: str) -> None:
        for nuisance, column, entry in self.taken(process, channel, merged):
            self.put(kept, nuisance.kind, column, entry, ["addq"])

    def split(self, process: str, channel: str, old: str, *parts: str) -> None:
        for nuisance, column, _ in self.taken(process, channel, old):
            for name, value in zip(parts[:2], parts[2:], strict=True):
                self.put(name, nuisance.kind, column, Entry.parse(value, nuisance.kind), ["overwrite"])

    def flip(self, process: str, channel: str, name: str) -> None:
        if not {"p2n", "n2p"} & set(self.options):
            raise InputError("flip needs the option p2n or n2p")
        for nuisance, column, entry in self.taken(process, channel, name):
            if nuisance.kind != "lnN":
                raise InputError(f"only a lnN can be flipped, and {nuisance.name!r} is a {nuisance.kind}")
            _, down = entry.factors
            if ("p2n" if down < 1 else "n2p") in self.options and down != 1:
                entry = Entry(1 / entry.up, entry.down and 1 / entry.down)
            nuisance.entries[column] = entry

    def changepdf(self, name: str, kind: str) -> None:
        for nuisance in self.nuisances(name):
            kinds, entries = {nuisance.kind, kind}, nuisance.entries
            is_symmetric = all(entry.down is None for entry in entries.values())
            if nuisance.kind in _LOGNORMAL and kind == "trG" and is_symmetric:
                nuisance.entries = {column: Entry(math.log(entry.up)) for column, entry in entries.items()}
            elif (
                nuisance.kind == "trG"
                and kind in _LOGNORMAL
                and all(abs(e.up) < 100 for e in entries.values())
            ):
                nuisance.entries = {column: Entry(math.exp(entry.up)) for column, entry in entries.items()}
            elif not (len(kinds) == 1 or kinds <= set(_LOGNORMAL) or (kinds <= set(SHAPES) and is_symmetric)):
                raise InputError(f"{nuisance.name!r} can't change from this {nuisance.kind} to {kind}")
            nuisance.kind = kind

    def freeze(self, name: str) -> None:
        names = {each.name for each in self.card.nuisances}
        for kind in ("param", "rateParam", "extArg"):
            names |= {each.name for each in self.card.statements[kind]}
        self.card.frozen |= _matching("nuisance", name, names)


_VERBS: dict[str, tuple[Callable[..., None], str]] = {
    "add": (_Edit.add, "PROCESS CHANNEL NAME TYPE VALUE"),
    "drop": (_Edit.drop, "PROCESS CHANNEL NAME"),
    "rename": (_Edit.rename, "PROCESS CHANNEL OLD NEW"),
    "changepdf": (_Edit.changepdf, "NAME TYPE"),
    "merge": (_Edit.merge, "PROCESS CHANNEL KEPT MERGED"),
    "split": (_Edit.split, "PROCESS CHANNEL OLD FIRST SECOND VALUE VALUE"),
    "freeze": (_Edit.freeze, "NAME"),
    "flip": (_Edit.flip, "PROCESS CHANNEL NAME"),
}
_OPTIONS = ("ifexists", "overwrite", "addq", "p2n", "n2p")


def edit(card: Card, line: int, words: list[str]) -> None:
    """Carries out one edit on the card. `words` are those after `nuisance edit`."""
    verb, *rest = words or [""]
    if verb not in _VERBS:
        raise unknown_name("edit", verb, _VERBS)
    arguments = [word for word in rest if word not in _OPTIONS]
    options = [word for word in rest if word in _OPTIONS]
    carry_out, usage = _VERBS[verb]
    if verb == "rename" and len(arguments) == 2:
        carry_out = _Edit.rename_everywhere
    elif len(arguments) != len(usage.split()):
        raise InputError(f"it must read: nuisance edit {verb} {usage}, and then any of {', '.join(_OPTIONS)}")
    try:
        carry_out(_Edit(card, line, options), *arguments)
    except _NothingMatches:
        if "ifexists" not in options:
            raise


def _matching(kind: str, pattern: str, names: Iterable[str]) -> set[str]:
    try:
        expression = re.compile(".*" if pattern == "*" else pattern)
    except (re.error, OverflowError) as error:
        raise InputError(f"{pattern!r} is no regular expression: {error}") from None
    if not (found := set(filter(expression.fullmatch, names))):
        raise _NothingMatches(f"no {kind} matches {pattern!r}; correct it, or add the option ifexists")
    return found


def _in_quadrature(first: Entry, second: Entry) -> Entry:
    def joined(a: float, b: float) -> float:
        logs = math.log(a), math.log(b)
        if logs[0] * logs[1] < 0:
            raise InputError(f"{a:g} and {b:g} go opposite ways, so they can't be added in quadrature")
        return math.exp(math.copysign(min(math.hypot(*logs), 200), sum(logs)))

    up, down = map(joined, first.factors, second.factors)
    return Entry(up, None if first.down is None and second.down is None else down)
