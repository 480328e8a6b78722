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
from typing import cast

import jax

from dualmode import _host
from dualmode.arrays import PyTree
from dualmode.contract import Kernel, Operand, frontend_for
from dualmode.errors import InputError

_libraries: dict[str, ctypes.CDLL] = {}  # by content
_opened: set[Path] = set()


def include_dir() -> str:
    """The folder to add to a compiler's include path, for `#include <dualmode/kernel.h>`."""
    return str(Path(_host.__file__).parent / "include")


@dataclass(frozen=True)
class LibraryKernel(Kernel):
    """A library's kernel with its options set, as the contract has it."""

    op: "LibraryOp" = field(kw_only=True, compare=False, repr=False)  # loads the library when unpickled

    @property
    def label(self) -> str:
        return self.op.symbol


@dataclass(frozen=True)
class LibraryOp:
    """A kernel from `load_kernel`. Call it with its primals, in any pytrees, and its options as keywords."""

    path: Path
    symbol: str
    digest: str
    """Of the library's content, so that a rebuilt library's kernel has another name."""

    @property
    def name(self) -> str:
        return f"{self.symbol}-{self.digest}"

    @property
    def has_aux(self) -> bool:
        return Kernel(self.name).description.n_aux > 0

    def __call__(self, *args: PyTree, **options: float) -> PyTree:
        kernel = LibraryKernel(self.name, self._packed(options), op=self)
        described = kernel.description
        primals = jax.tree.leaves(args)
        if len(primals) != described.n_primals:
            raise TypeError(f"kernel '{self.symbol}' takes {described.n_primals} arrays, not {len(primals)}")
        results = kernel(*_in_one_precision(kernel, primals))
        value = _one_or_tuple(results[: described.n_outputs])
        if self.has_aux:
            return value, _one_or_tuple(results[described.n_outputs :])
        return value

    def _packed(self, options: dict[str, float]) -> tuple[int, ...]:
        """The keywords as the words of `dm_call.options`, in the order that the kernel declares."""
        kinds = _declared_options(Kernel(self.name))
        if options.keys() != kinds.keys():
            raise TypeError(f"kernel '{self.symbol}' takes the options {list(kinds)}, not {list(options)}")
        return tuple(_as_word(options[name], kind) for name, kind in kinds.items())

    def __reduce__(self) -> tuple[object, ...]:
        return _reload, (self.path, self.symbol, self.digest)


def _declared_options(kernel: Kernel) -> dict[str, str]:
    """Each option's kind by its name, from a list of `name: kind`."""
    kinds = {}
    for entry in kernel.description.options.replace(" ", "").split(","):
        if entry:
            name, _, kind = entry.partition(":")
            kinds[name] = kind
    return kinds


def _as_word(option: float, kind: str) -> int:
    """An integer as it is, and a real as the bits of a double."""
    if kind == "integer":
        return operator.index(cast(int, option))
    [bits] = struct.unpack("q", struct.pack("d", option))
    return bits


def _one_or_tuple(arrays: list[Operand]) -> PyTree:
    return arrays[0] if len(arrays) == 1 else tuple(arrays)


def _in_one_precision(kernel: Kernel, primals: list[Operand]) -> list[Operand]:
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
        address = _address(op)
    except ValueError:
        raise InputError(
            f"{library} exports no {name!r}; define it as `DM_EXPORT const dm_kernel {name}`"
        ) from None
    try:
        _host.add_kernel(op.name, address)
    except ValueError as error:
        raise InputError(f"{library}: {error}") from None
    return op


def _address(op: LibraryOp) -> int:
    """Where its `dm_kernel` is, in a library that is already open."""
    return ctypes.addressof(ctypes.c_char.in_dll(_libraries[op.digest], op.symbol))


def _open(path: Path) -> ctypes.CDLL:
    if path not in _opened:
        loaded = ctypes.CDLL(str(path))
        _opened.add(path)
        return loaded
    with tempfile.TemporaryDirectory() as folder:  # rebuilt since: by its path, we would get the old code
        return ctypes.CDLL(str(shutil.copy(path, folder)))


def _reload(path: Path, symbol: str, digest: str) -> LibraryOp:
    """Unpickles a `LibraryOp`, with the very code that it had."""
    op = LibraryOp(path, symbol, digest)
    if digest in _libraries:
        _host.add_kernel(op.name, _address(op))
    elif load_kernel(path, symbol).digest != digest:
        raise InputError(f"{path} has changed since the kernel {symbol!r} was pickled; load it again")
    return op
