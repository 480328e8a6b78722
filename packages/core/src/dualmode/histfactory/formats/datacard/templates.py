"""Finds the histograms that a card's `shapes` lines point to."""

from pathlib import Path

from dualmode.errors import InputError, errors_in
from dualmode.histfactory.formats.datacard.card import Card, Column, ShapesLine
from dualmode.histfactory.formats.neighbours import find_file
from dualmode.histfactory.formats.root_files import Histogram, RootFiles


class Templates:
    def __init__(self, card: Card, path: Path, files: RootFiles, mass: float | None) -> None:
        self._card, self._path, self._files, self._mass = card, path, files, mass
        self._found: dict[str, Path] = {}

    def line_for(self, column: Column) -> ShapesLine | None:
        """The shapes line that covers a column, or None if the column is only counted."""
        if not self._card.shapes:
            return None
        for channel in (column.channel, "*"):
            for process in (column.process, "*"):
                if line := self._card.shapes.get(Column(channel, process)):
                    return None if line.file == "FAKE" else line
        raise InputError(
            f"no shapes line covers {column.process!r}; add one, or 'shapes * {column.channel} FAKE'"
        )

    def has(self, column: Column, variation: str) -> bool:
        line = self.line_for(column)
        return bool(line and line.varied) and self._files.has(*self._place(column, variation))

    def read(self, column: Column, variation: str = "") -> Histogram:
        """The nominal histogram, or a variation such as `jesUp`."""
        file, name = self._place(column, variation)
        histogram = self._files.histogram(file, name)
        if len(histogram.shape) > 1:
            raise InputError(f"{name!r} has {len(histogram.shape)} axes, and Combine takes one; flatten it")
        return histogram

    def _place(self, column: Column, variation: str) -> tuple[Path, str]:
        line = self.line_for(column)
        if line is None:
            raise InputError(
                f"{column.process!r} has no histograms here; give it a shapes line, or use a lnN"
            )
        with errors_in(f"line {line.line}"):
            pattern = line.varied if variation else line.nominal
            if pattern is None:
                raise InputError("it has no pattern for the variations; add one such as $PROCESS_$SYSTEMATIC")
            if ":" in pattern:
                raise InputError(
                    f"{pattern!r} is in a RooWorkspace or a tree, which dualmode doesn't read; give a TH1"
                )
            file = self._filled(line.file, column, variation)
            if file not in self._found:
                self._found[file] = find_file(file, self._path)
            return self._found[file], self._filled(pattern, column, variation)

    def _filled(self, pattern: str, column: Column, variation: str) -> str:
        if "$MASS" in pattern:
            if self._mass is None:
                raise InputError(f"{pattern!r} needs a mass; give one with --mass (mass= in Python)")
            pattern = pattern.replace("$MASS", repr(self._mass).removesuffix(".0"))
        keywords = {"$PROCESS": column.process, "$CHANNEL": column.channel, "$SYSTEMATIC": variation}
        for key, value in keywords.items():
            pattern = pattern.replace(key, value)
        return pattern
