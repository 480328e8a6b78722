"""Native code that the tests compile, kept in `build/tests` until its sources or the compiler change."""

import functools
import hashlib
import os
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import dualmode as dm

ROOT = Path(__file__).resolve().parents[2]
FOLDER = ROOT / "build/tests"


def shared_library(name, command, sources, libraries=()):
    """`command` is the compiler with its flags. Any file of `csrc/` or `tests/native/` may be included."""
    digest = hashlib.sha256(subprocess.check_output([command[0], "--version"]))
    digest.update(repr((command, sorted(sources), libraries)).encode())
    for path in sorted({*sources, *ROOT.glob("csrc/**/*.*"), *ROOT.glob("tests/native/**/*.*")}):
        digest.update(path.read_bytes())
    library = FOLDER / f"{name}-{digest.hexdigest()[:16]}.so"
    if not library.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=FOLDER) as scratch:  # another test process may be doing the same
            os.replace(_compile(command, sources, libraries, Path(scratch)), library)
        for stale in set(FOLDER.glob(f"{name}-*.so")) - {library}:
            stale.unlink(missing_ok=True)
    return library


@functools.cache
def ahead_of_time(source):
    """The library of a file in `tests/native/` that exports kernels with `DM_KERNEL`."""
    command = [
        "g++",
        "-std=c++20",
        "-O1",
        "-Wall",
        "-Wextra",
        "-Werror",
        "-Wno-psabi",
        f"-I{dm.include_dir()}",
    ]
    return shared_library(source, command, [ROOT / f"tests/native/{source}.cpp"])


def cpp(source, name, signature, **settings):
    """`dm.cpp`, with a cache that outlasts the test run."""
    with mock.patch.dict(os.environ, XDG_CACHE_HOME=str(FOLDER)):
        return dm.cpp(source, name, signature, **{"flags": ["-O1"], **settings})


def _compile(command, sources, libraries, folder):
    def one(index, source):
        subprocess.run([*command, "-fPIC", "-c", source, "-o", folder / f"{index}.o"], check=True)
        return folder / f"{index}.o"

    with ThreadPoolExecutor(2) as pool:
        objects = list(pool.map(one, range(len(sources)), sources))
    subprocess.run([*command, "-shared", *objects, *libraries, "-o", folder / "built.so"], check=True)
    return folder / "built.so"
