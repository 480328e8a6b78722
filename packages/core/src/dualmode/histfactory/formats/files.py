"""Reads a file, which may be compressed; and a JSON document, from that or from Python's own objects."""

import gc
import io
import json
import lzma
import os
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias, TypeGuard

import msgspec
import xopen
from isal.igzip_lib import IsalError

from dualmode.errors import InputError
from dualmode.histfactory.formats import ceilings

Json: TypeAlias = Any
"""Whatever a file holds. Nothing is known of it until a schema has checked it."""
FilePath: TypeAlias = str | os.PathLike[str]

_CHUNK = 2**22


def is_path(source: object) -> TypeGuard[FilePath]:
    return isinstance(source, str | os.PathLike)


def name_of(source: object) -> str | None:
    """What errors call a file. A dict has no name."""
    return os.fspath(source) if is_path(source) else None


def read_document(source: object) -> Json:
    """A file's content; or a dict or list, with NumPy's and JAX's arrays and scalars as Python's own."""

    def convert(value: object) -> Json:
        if not hasattr(value, "tolist"):
            raise InputError(f"it holds a {type(value).__name__}, which JSON has no place for")
        return value.tolist()

    if is_path(source):
        return read_json(source)
    try:
        return msgspec.to_builtins(dict(source) if isinstance(source, Mapping) else source, enc_hook=convert)
    except RecursionError:
        raise InputError("it is nested too deeply, or holds itself") from None


def read_json(path: FilePath) -> Json:
    return parse_json(read_bytes(Path(path)))


def parse_json(content: bytes) -> Json:
    """Parses JSON in UTF-8, UTF-16 or UTF-32, with or without a byte-order mark."""
    try:
        document = json.loads(content, object_pairs_hook=_without_repeats)
    except InputError:
        raise
    except json.JSONDecodeError as error:
        found = error.doc[error.pos : error.pos + 30]
        place = f"at {found!r}" if found else "at the end of the file"
        raise InputError(
            f"not valid JSON: {error}, {place}; correct it there, or write the file with json.dump"
        ) from None
    except UnicodeDecodeError as error:
        raise InputError(f"not JSON text: {error}; give a JSON file, saved as UTF-8") from None
    except ValueError as error:  # an integer of thousands of digits
        raise InputError(f"not valid JSON: {error}") from None
    except RecursionError:
        raise _too_deep() from None
    _check_nesting(document)
    return document


def read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            _check_length(os.fstat(file.fileno()).st_size, "the file")
            stored = b"".join(_chunks(file, "the file"))  # a pipe has no size
    except OSError as error:
        raise InputError(f"can't read the file: {error.strerror}") from None

    def content() -> Iterator[bytes]:
        with xopen.xopen(io.BytesIO(stored), "rb", threads=0) as file:
            yield from _chunks(file, "its decompressed size")

    try:
        for _ in content():  # measures it before any is kept
            pass
        return b"".join(content())
    except (OSError, EOFError, ImportError, zlib.error, IsalError, lzma.LZMAError) as error:  # type: ignore[misc]
        raise InputError(f"can't decompress the file: {error}; fetch it again, or unpack it") from None


def _chunks(file: BinaryIO, what: str) -> Iterator[bytes]:
    size = 0
    while chunk := file.read(_CHUNK):
        size += len(chunk)
        _check_length(size, what)
        yield chunk


def _check_length(size: int, what: str) -> None:
    if size > ceilings.FILE_BYTES:
        raise InputError(
            f"{what} is over dualmode's limit of {ceilings.FILE_BYTES >> 20:,} MiB; if it is the right file, "
            "split it, or read it yourself and pass the dict"
        )


def _without_repeats(pairs: list[tuple[str, Json]]) -> dict[str, Json]:
    found = dict(pairs)
    if len(found) == len(pairs):
        return found
    [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
    where = f"the object named {found['name']!r}" if isinstance(found.get("name"), str) else "one object"
    raise InputError(f"{where} has the key {key!r} twice; remove one")


def _check_nesting(document: Json) -> None:
    level: list[Json] = [document]
    for _ in range(ceilings.NESTING):
        level = gc.get_referents(*level)  # the members of its lists and dicts, without a loop in Python
    if any(isinstance(node, dict | list) for node in level):
        raise _too_deep()


def _too_deep() -> InputError:
    return InputError(f"it is nested more than {ceilings.NESTING} deep, which no workspace or patchset is")
