"""Kernels from a shared library that is built against `kernel.h`."""

import ctypes
import hashlib
import operator
import os
import shutil
import struct
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jax

from dualmode import _host
from dualmode.contract import Kernel, frontend_for
from dualmode.errors import InputError

_libraries: dict[str, ctypes.CDLL] = {}  # by content
_opened: set[Path] = set()


def include_dir() -> str:
    """The folder to add to a compiler's include path, for `#include <dualmode/kernel.h>`."""
    return str(Path(_host.__file__).parent / "include")


@dataclass(frozen=True)
class LibraryKernel(Kernel):
    op: "LibraryOp" = field(kw_only=True, compare=False, repr=False)  # loads the library when unpickled

    @property
    def label(self) -> str:
        return self.op.symbol


@dataclass(frozen=True)
class LibraryOp:
    """Call it with the kernel's primals, in any pytrees, and with its options as keywords."""

    path: Path
    symbol: str
    digest: str

    @property
    def name(self) -> str:
        return f"{self.symbol}-{self.digest}"

    @property
    def has_aux(self) -> bool:
        return Kernel(self.name).description.n_aux > 0

    def __call__(self, *args: Any, **options: Any) -> Any:
        kernel, primals = LibraryKernel(self.name, self._packed(options), op=self), jax.tree.leaves(args)
        described = kernel.description
        if len(primals) != described.n_primals:
            raise TypeError(f"kernel '{self.symbol}' takes {described.n_primals} arrays, not {len(primals)}")
        results, n = kernel(*_in_one_precision(kernel, primals)), described.n_outputs
        value, aux = (part[0] if len(part) == 1 else tuple(part) for part in (results[:n], results[n:]))
        return (value, aux) if self.has_aux else value

    def _packed(self, options: dict[str, Any]) -> tuple[int, ...]:
        declared = Kernel(self.name).description.options.replace(" ", "")
        kinds = dict(entry.partition(":")[::2] for entry in declared.split(",") if entry)
        if options.keys() != kinds.keys():
            raise TypeError(f"kernel '{self.symbol}' takes the options {list(kinds)}, not {list(options)}")
        return tuple(
            operator.index(options[name])
            if kind == "integer"
            else struct.unpack("q", struct.pack("d", options[name]))[0]
            for name, kind in kinds.items()
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return _reload, (self.path, self.symbol, self.digest)


def _in_one_precision(kernel: Kernel, primals: list[Any]) -> list[Any]:
    """Python numbers take the precision of the arrays beside them, unless the kernel refuses that."""
    frontend = frontend_for(*primals)
    settled = frontend.settle_weak([frontend.as_array(x) for x in primals])
    if settled is None:
        return primals
    try:
        frontend.with_specs(kernel.signature, settled)
    except ValueError:
        return primals
    return settled


def load_kernel(library: str | os.PathLike[str], name: str) -> LibraryOp:
    """The `dm_kernel` that a shared library exports as `name`. `examples/c_kernel/` is a whole example.

    It returns one array or a tuple of them; and `(that, aux)` if the kernel has aux outputs.
    """
    path = Path(library).resolve()
    try:
        digest = hashlib.sha256(path.read_bytes()).hexdigest()[:16]
        if digest not in _libraries:
            _libraries[digest] = _open(path)
    except OSError as error:
        raise InputError(f"can't load {library}: {error.strerror or error}") from None
    op = LibraryOp(path, name, digest)
    try:
        address = ctypes.addressof(ctypes.c_char.in_dll(_libraries[digest], name))
    except ValueError:
        raise InputError(
            f"{library} exports no {name!r}; define it as `DM_EXPORT const dm_kernel {name}`"
        ) from None
    try:
        _host.add_kernel(op.name, address)
    except ValueError as error:
        raise InputError(f"{library}: {error}") from None
    return op


def _open(path: Path) -> ctypes.CDLL:
    if path not in _opened:
        loaded = ctypes.CDLL(str(path))
        _opened.add(path)
        return loaded
    with tempfile.TemporaryDirectory() as folder:  # rebuilt since: by its path, we would get the old code
        return ctypes.CDLL(str(shutil.copy(path, folder)))


def _reload(path: Path, symbol: str, digest: str) -> LibraryOp:
    if digest in _libraries:
        _host.add_kernel(
            f"{symbol}-{digest}", ctypes.addressof(ctypes.c_char.in_dll(_libraries[digest], symbol))
        )
    elif load_kernel(path, symbol).digest != digest:
        raise InputError(f"{path} has changed since the kernel {symbol!r} was pickled; load it again")
    return LibraryOp(path, symbol, digest)
