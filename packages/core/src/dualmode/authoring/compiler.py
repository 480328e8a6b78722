"""Compiles C++ into a shared library, once for each content, compiler and instruction set.

The cache has two files for a build. `KEY.json` lists the other files that the compiler read, and the library
is named for the key and for what those hold now. So an edited header gives another library, and finding a
library starts no process.
"""

import contextlib
import fcntl
import functools
import hashlib
import json
import os
import platform
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from dualmode import simd
from dualmode.authoring.library import include_dir
from dualmode.errors import CompileError, InputError
from dualmode.storage import cache_folder, replacing, write_text

_FLAGS = ("-std=c++20", "-O3", "-shared", "-fPIC", "-fvisibility=hidden", "-fno-math-errno", "-Wno-psabi")
_INSTRUCTIONS = {
    "avx2": ("-mavx2", "-mfma"),
    "avx512": ("-mavx2", "-mfma", "-mavx512f", "-mavx512vl", "-mavx512dq"),
}
_HOW_TO_INSTALL = (
    "Install GCC 11 or Clang 14, or a later one: `apt install g++`, `dnf install gcc-c++`, "
    "`conda install -c conda-forge cxx-compiler`, or on macOS `xcode-select --install`. CXX chooses another."
)
_MOST_LINES = 30


class Source(NamedTuple):
    """A translation unit, in three parts, so that the compiler's messages point at the user's own lines."""

    name: str
    text: str
    origin: str | None
    """The file that the text is from, beside which its `#include "..."` are sought."""
    export: str
    """The line that follows it."""
    flags: tuple[str, ...]


class Built(NamedTuple):
    """A shared library in the cache."""

    library: Path
    digest: str
    """Of the source and what it includes. It is the same for every compiler, machine and folder."""


def build(source: Source) -> Built:
    """The source's library, from the cache or the compiler. Processes that need the same one take turns."""
    command = [*_compiler(), *_FLAGS, *_INSTRUCTIONS.get(simd.current(), ()), f"-I{include_dir()}"]
    binary = Path(command[0]).resolve().stat()
    machine = platform.node() if any("native" in flag for flag in source.flags) else platform.machine()
    folder = cache_folder("kernels") or Path(_folder_of_process().name)
    manifest = folder / f"{_hash(source, command, binary.st_size, binary.st_mtime_ns, machine)}.json"
    if found := _cached(source, manifest):
        return found
    with _turn(manifest.with_suffix(".lock")):
        return _cached(source, manifest) or _compile(source, command, manifest)


def _compiler() -> list[str]:
    chosen = shlex.split(os.environ.get("CXX", ""))
    candidates = [chosen] if chosen else [["c++"], ["g++"], ["clang++"]]
    for program, *arguments in candidates:
        if path := shutil.which(program):
            return [path, *arguments]
    missing = f"CXX names {chosen[0]!r}, which isn't found" if chosen else "there is none on the PATH"
    raise InputError(f"dualmode.cpp needs a C++20 compiler, and {missing}. {_HOW_TO_INSTALL}")


@functools.cache
def _folder_of_process() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="dualmode-")


def _hash(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


def _named(source: Source, manifest: Path, inputs: Sequence[str]) -> Built:
    """The library for this source, given what its other input files hold now. It may not exist yet."""
    contents = sorted(hashlib.sha256(Path(path).read_bytes()).hexdigest() for path in inputs)
    digest = _hash(source._replace(origin=None), contents)
    return Built(manifest.with_name(f"{manifest.stem}-{digest}.so"), digest)


def _cached(source: Source, manifest: Path) -> Built | None:
    try:
        built = _named(source, manifest, json.loads(manifest.read_bytes()))
    except (OSError, ValueError):
        return None
    return built if built.library.exists() else None


@contextlib.contextmanager
def _turn(path: Path) -> Iterator[None]:
    """Holds a lock on this file. That only saves work, so a file system without locks is as safe."""
    with path.open("a") as lock:
        with contextlib.suppress(OSError):
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _compile(source: Source, command: Sequence[str], manifest: Path) -> Built:
    with tempfile.TemporaryDirectory(prefix="dualmode-") as scratch:
        unit = Path(scratch, "unit.cpp")
        own = Path(scratch, f"{source.name}.cxx")
        output = Path(scratch, "built.so")
        shown = source.origin or str(own)  # the compiler quotes a line from the file that this names
        own.write_text(source.text, "utf-8")
        lines = ["#include <dualmode/kernel.hpp>", f"#line 1 {json.dumps(shown, ensure_ascii=False)}"]
        lines += [source.text, "", '#line 1 "<signature>"', source.export, ""]
        unit.write_text("\n".join(lines), "utf-8")
        beside = ["-iquote", str(Path(source.origin).parent) if source.origin else "."]
        done = subprocess.run(
            [*command, *beside, "-MMD", "-MF", "-", str(unit), *source.flags, "-o", str(output)],
            capture_output=True,
            text=True,
            errors="replace",
        )
        if done.returncode:
            raise CompileError(_explained(source.name, done.stderr.replace(str(own), f"{source.name}.cpp")))
        inputs = {*_prerequisites(done.stdout), *filter(os.path.isfile, source.flags)}
        listed = sorted(path for path in inputs - {str(unit), shown} if os.path.isfile(path))
        built = _named(source, manifest, listed)
        with replacing(built.library) as partial:
            shutil.copy(output, partial)
    write_text(manifest, json.dumps(listed))
    return built


def _prerequisites(rules: str) -> list[str]:
    """The words of a makefile's rules."""
    words = re.findall(r"(?:\\[ #]|\S)+", rules.replace("\\\n", " "))
    return [re.sub(r"\\([ #])", r"\1", word).replace("$$", "$") for word in words]


def _explained(name: str, output: str) -> str:
    """The compiler's message from its first error on, without the trail through our own templates."""
    blocks = re.split(r"\n(?=\S)", output.strip())  # each with the lines that it quotes
    first = next((index for index, block in enumerate(blocks) if "error:" in block), 0)
    error = blocks[first]
    if "static assert" in error or "static_assert" in error:
        _, _, reason = error.splitlines()[0].partition("error: ")
        return f"kernel '{name}' doesn't fit its signature: {reason}"
    ours = include_dir(), "/usr/include/", "In file included", "<signature>:"
    causes: list[str] = []
    if error.startswith(ours):  # an error inside a header comes after the line of the user's that led there
        causes = [each for each in blocks[:first] if "required from" in each and not each.startswith(ours)]
    rest = [block for block in blocks[first + 1 :] if not block.startswith(ours) and ": In " not in block]
    distinct = dict.fromkeys([*causes[:2], error, *rest])
    lines = "\n".join(distinct).splitlines()[:_MOST_LINES]
    headline = " ".join([f"kernel '{name}' doesn't compile.", *_hints(name, error)])
    return "\n".join([headline, *lines])


def _hints(name: str, error: str) -> list[str]:
    if "c++20" in error:
        return [_HOW_TO_INSTALL]
    if error.startswith("<signature>") or "&function<T>" in error:
        return [
            f"{name}, and any rule such as {name}_vjp, must each be one `template <class T> void`, "
            "outside any namespace."
        ]
    if re.search(r"dm::(Dual|Taped)|\b(Dual|Taped)<", error):
        return [
            "T is not always a double. Write exp(x) and max(x, 0), without std::; keep results in a T; give "
            "an at_root equation each T as an argument; and use value_of(x) for a double without derivatives."
        ]
    return []
