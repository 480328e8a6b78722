"""Kernels from a shared library that is built against `kernel.h` or `kernel.hpp`."""

import contextlib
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
import numpy as np

from dualmode import _host
from dualmode.arrays import PyTree
from dualmode.contract import Description, Kernel, Operand, frontend_for
from dualmode.contract.gufunc import Gufunc
from dualmode.errors import InputError, errors_in

_libraries: dict[str, ctypes.CDLL] = {}  # by content
_opened: set[Path] = set()


def include_dir() -> str:
    """The folder to add to a compiler's include path, for `#include <dualmode/kernel.h>` or `kernel.hpp`.

    >>> Path(include_dir(), "dualmode", "kernel.h").is_file()
    True
    """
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
        """Its name in the native host's registry."""
        return f"{self.symbol}-{self.digest}"

    @property
    def has_aux(self) -> bool:
        """Whether a call returns `(value, aux)`."""
        return Kernel(self.name).description.n_aux > 0

    @property
    def gufunc(self) -> Gufunc | None:
        """Its signature, if it declares one."""
        return Kernel(self.name).description.gufunc

    def __call__(self, *args: PyTree, **options: float) -> PyTree:
        cores = self.gufunc.core_shapes if self.gufunc else None
        kernel = LibraryKernel(self.name, self._packed(options), cores, op=self)
        described = kernel.description
        # With one argument for each primal of a signature, a list of numbers is an array and no pytree.
        is_leaf = _is_list_of_numbers if cores and len(args) == len(cores) else None
        primals = jax.tree.leaves(args, is_leaf=is_leaf)
        primals = [np.array(x) if isinstance(x, list) else x for x in primals]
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


def _is_list_of_numbers(node: object) -> bool:
    return isinstance(node, list) and all(isinstance(x, int | float | complex) for x in jax.tree.leaves(node))


def _in_one_precision(kernel: Kernel, primals: list[Operand]) -> list[Operand]:
    """Python numbers take the precision of the arrays beside them, unless the kernel refuses that."""
    frontend = frontend_for(*primals)
    settled = frontend.settle_weak([frontend.as_array(x) for x in primals])
    if settled is None:
        return primals
    if kernel.core_shapes is not None:  # they may be a batch, which has no one signature to try
        return settled
    try:
        frontend.with_specs(kernel.signature, settled)
    except ValueError:
        return primals
    return settled


def load_kernel(library: str | os.PathLike[str], name: str) -> LibraryOp:
    """Loads the `dm_kernel` that a shared library exports as `name`, as a function of arrays.

    That function returns one array or a tuple of them; and `(that, aux)` if the kernel has aux outputs.
    `examples/c_kernel/` is a whole example.
    """
    path = Path(library).resolve()
    try:
        op = LibraryOp(path, name, hashlib.sha256(path.read_bytes()).hexdigest()[:16])
    except OSError as error:
        raise InputError(f"can't load {library}: {error.strerror or error}") from None
    register(op)
    return op


def register(op: LibraryOp) -> None:
    """Opens its library unless that is open, and adds its kernel to the host's."""
    try:
        if op.digest not in _libraries:
            _libraries[op.digest] = _open(op.path)
    except OSError as error:
        raise InputError(f"can't load {op.path}: {error.strerror or error}") from None
    with errors_in(str(op.path)):
        try:
            _host.add_kernel(op.name, _address(op))
            _check_signature(Kernel(op.name).description)
        except ValueError as error:
            raise InputError(str(error)) from None


def _address(op: LibraryOp) -> int:
    """Where its `dm_kernel` is. `DM_KERNEL` adds a prefix, since the function itself has the name."""
    for symbol in (f"dm_kernel_{op.symbol}", op.symbol):
        with contextlib.suppress(ValueError):
            return ctypes.addressof(ctypes.c_char.in_dll(_libraries[op.digest], symbol))
    raise InputError(
        f"it exports no {op.symbol!r}; define it as `DM_EXPORT const dm_kernel {op.symbol}`, "
        "or with DM_KERNEL"
    )


def _check_signature(described: Description) -> None:
    gufunc = described.gufunc
    if gufunc and (len(gufunc.inputs), len(gufunc.outputs)) != (described.n_primals, described.n_values):
        raise InputError(f"the signature {gufunc} must list each primal, and then each output and aux output")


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
        register(op)
    elif load_kernel(path, symbol).digest != digest:
        raise InputError(f"{path} has changed since the kernel {symbol!r} was pickled; load it again")
    return op
