"""Reads histograms from ROOT files, with uproot."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from dualmode.arrays import Floats
from dualmode.errors import InputError, errors_in, unknown_name
from dualmode.histfactory.formats import ceilings
from dualmode.histfactory.formats.declarations import as_numbers

if TYPE_CHECKING:
    from uproot.reading import ReadOnlyDirectory

_BYTES_A_BIN = 64  # its content and its variance, with room for the overflow bins of thin axes


class Histogram(NamedTuple):
    """A histogram, flattened and without its underflow and overflow. The last axis runs fastest."""

    contents: Floats
    errors: Floats
    edges: tuple[Floats, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(axis) - 1 for axis in self.edges)

    def require_shape(self, shape: tuple[int, ...]) -> "Histogram":
        if self.shape != shape:
            own, needed = (" × ".join(map(str, each)) for each in (self.shape, shape))
            raise InputError(f"the histogram has {own} bins, and the channel's data have {needed}")
        return self


class _Folder(NamedTuple):
    directory: "ReadOnlyDirectory"
    keys: dict[str, str]
    """Each name with its cycle. Of several, ROOT takes the first that is listed, and uproot would not."""

    @classmethod
    def of(cls, directory: "ReadOnlyDirectory") -> "_Folder":
        keys = reversed(directory.keys(recursive=False, cycle=True))
        return cls(directory, {key.rpartition(";")[0]: key for key in keys})


class RootFiles(ExitStack):
    """Opens each file once, and closes them all at the end of its `with` block."""

    def __init__(self) -> None:
        super().__init__()
        self._folders: dict[tuple[Path, tuple[str, ...]], _Folder] = {}

    def has(self, file: Path, name: str) -> bool:
        *way, last = _parts(name)
        with _reading(file):
            is_there = all(step in self._folder(file, way[:depth]).keys for depth, step in enumerate(way))
            return is_there and last in self._folder(file, way).keys

    def histogram(self, file: Path, name: str) -> Histogram:
        *way, last = _parts(name)
        with _reading(file), errors_in(f"histogram {name!r}"):
            folder = self._folder(file, way)
            key = folder.directory.key(_key_in(folder, last))
            if not key.classname().startswith(("TH1", "TH2", "TH3")):
                raise InputError(
                    f"it is a {key.classname()}, and dualmode reads binned models only; give a TH1"
                )
            ceilings.require_at_most(key.data_uncompressed_bytes, _BYTES_A_BIN * ceilings.BINS, "bytes in it")
            stored = key.get()
            errors = np.sqrt(np.abs(as_numbers(stored.variances())))
            edges = tuple(np.asarray(axis.edges(), float) for axis in stored.axes)
            return Histogram(as_numbers(stored.values()).ravel(), errors.ravel(), edges)

    def _folder(self, file: Path, way: list[str]) -> _Folder:
        if (file, tuple(way)) not in self._folders:
            if way:
                outer = self._folder(file, way[:-1])
                key = outer.directory.key(_key_in(outer, way[-1]))
                if not key.classname().startswith("TDirectory"):
                    raise InputError(f"{way[-1]!r} is a {key.classname()}, and no directory")
                directory = key.get()
            else:
                directory = self._open(file)
            self._folders[file, tuple(way)] = _Folder.of(directory)
        return self._folders[file, tuple(way)]

    def _open(self, file: Path) -> "ReadOnlyDirectory":
        try:
            import uproot
        except ImportError:
            raise InputError(
                "ROOT files need uproot; install it with: pip install 'dualmode[root]'"
            ) from None
        # As an open file, so that uproot takes no part of its name for a protocol or an object.
        return self.enter_context(uproot.open(self.enter_context(file.open("rb")), object_cache=None))


def _parts(name: str) -> list[str]:
    return [part for part in name.split("/") if part] or [""]


def _key_in(folder: _Folder, name: str) -> str:
    if name in folder.keys:
        return folder.keys[name]
    if name in folder.keys.values() or (";" in name and name in folder.directory):
        return name
    raise unknown_name("object", name, folder.keys)


@contextmanager
def _reading(file: Path) -> Iterator[None]:
    """Turns any error into an `InputError`: a damaged file makes uproot raise errors of every kind."""
    with errors_in(file.name):
        try:
            yield
        except InputError:
            raise
        except Exception as error:
            cause = str(error).strip().partition("\n")[0] or type(error).__name__
            raise InputError(f"can't read it as a ROOT file: {cause}; fetch or write it again") from None
