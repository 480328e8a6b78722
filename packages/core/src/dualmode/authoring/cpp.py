"""`cpp`: a kernel from the C++ source of its value."""

import operator
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from dualmode.authoring.compiler import Source, build
from dualmode.authoring.library import LibraryOp, register
from dualmode.contract.gufunc import Gufunc
from dualmode.errors import InputError


@dataclass(frozen=True)
class CppOp(LibraryOp):
    """A kernel from `cpp`. It pickles as its source, so another process or machine can build it too."""

    source: Source = field(repr=False)

    def __reduce__(self) -> tuple[object, ...]:
        return _rebuild, (self.source, self.digest)


def cpp(
    source: str | os.PathLike[str],
    name: str,
    signature: str,
    *,
    nondiff: int | Sequence[int] = (),
    density: bool = False,
    flags: Sequence[str] = (),
) -> CppOp:
    """Compiles the function template `name`, and derives every rule that the source doesn't give.

    `source` is text or a path. `signature` gives the shapes of the inputs and outputs, and further leading
    axes of the arguments are a batch. `nondiff` lists the inputs that have no derivative, besides integers.
    `density` makes a rejected point -inf rather than NaN. `flags` go to the compiler, after the source.
    `docs/cpp.md` has the rest.

    >>> import jax
    >>> cube = cpp("template <class T> void cube(T x, T &y) { y = x * x * x; }", "cube", "()->()")
    >>> float(jax.grad(cube)(2.0)), float(jax.hessian(cube)(2.0))
    (12.0, 12.0)
    """
    if not name.isidentifier():
        raise InputError(f"name must be that of a function outside any namespace, not {name!r}")
    if isinstance(flags, str):
        raise TypeError(f"flags is a list with one entry for each, such as {flags.split()!r}")
    gufunc = Gufunc.parse(signature)
    count = len(gufunc.inputs)
    positions = list(map(operator.index, nondiff if isinstance(nondiff, Sequence) else [nondiff]))
    if not all(-count <= position < count for position in positions):
        raise InputError(f"nondiff has {positions}, but the signature {gufunc} has {count} inputs")
    fixed = ", ".join(str(position) for position in sorted({position % count for position in positions}))
    is_density = "true" if density else "false"
    export = f'DM_KERNEL({name}, "{gufunc}", .nondiff = {{{fixed}}}, .density = {is_density});'
    text, origin = _read(source)
    return _load(Source(name, text, origin, export, tuple(map(os.fspath, flags))))


def _read(source: str | os.PathLike[str]) -> tuple[str, str | None]:
    """The text, and the file that it is from."""
    if isinstance(source, str) and any(mark in source for mark in "{#\n") and not os.path.isfile(source):
        return source, None
    try:
        return Path(source).read_text("utf-8-sig", errors="replace"), str(Path(source).resolve())
    except OSError as error:
        raise InputError(f"can't read {source}: {error.strerror}; give a C++ file, or its text") from None


def _load(source: Source) -> CppOp:
    library, digest = build(source)
    op = CppOp(library, source.name, digest, source)
    register(op)
    return op


def _rebuild(source: Source, digest: str) -> CppOp:
    """Unpickles a `CppOp`, with the very code that it had."""
    if (op := _load(source)).digest != digest:
        raise InputError(
            f"a header of the kernel {source.name!r}, or dualmode itself, has changed since that was "
            "pickled; make it again with dualmode.cpp"
        )
    return op
