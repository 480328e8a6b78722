"""Reads a JSON file however it was saved, and says what a file is when it isn't JSON."""

import gzip
import io
import json
import os
import re
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import msgspec
import numpy as np

from dualmode.errors import InputError
from dualmode.histfactory.formats import ceilings

_BEST_COMPRESSION = 1032  # of deflate
_NO_MARK = bytes(set(range(256)) - set(b'[]{}"'))
_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")

_NOT_JSON = {
    b"root\0": "a ROOT file; convert the XML configuration that goes with it, with `pyhf xml2json`",
    b"PK\x03\x04": "a zip archive; unpack it and give the JSON file inside",
    b"\x89HDF": "an HDF5 or netCDF file, such as a saved posterior; give a JSON file",
    b"BZh": "compressed with bzip2; unpack it, or compress it with gzip",
    b"\xfd7zXZ": "compressed with xz; unpack it, or compress it with gzip",
}


def is_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike)


@contextmanager
def naming(source: Any) -> Iterator[None]:
    """Starts the block's errors with a file's name, or any other text. A dict has none."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{os.fspath(source)}: {error}" if is_path(source) else str(error)) from None


def read_document(source: Any) -> Any:
    """A file's content; or a dict or list, with NumPy's and JAX's arrays and scalars as Python's own."""

    def convert(value: Any) -> Any:
        if not hasattr(value, "tolist"):
            raise InputError(f"it holds a {type(value).__name__}, which JSON has no place for")
        return value.tolist()

    if is_path(source):
        return read_json(source)
    try:
        return msgspec.to_builtins(dict(source) if isinstance(source, Mapping) else source, enc_hook=convert)
    except RecursionError:
        raise InputError("it is nested too deeply, or holds itself") from None


def read_json(path: str | os.PathLike[str]) -> Any:
    """Plain or gzipped JSON, in UTF-8, UTF-16 or UTF-32, with or without a byte-order mark."""
    text = _decode(_read_bytes(Path(path)))
    if _depth(text) > ceilings.NESTING:
        raise InputError(f"it is nested more than {ceilings.NESTING} deep, which no workspace or patchset is")
    try:
        document = json.loads(text, object_pairs_hook=_without_repeats)
        if "\\ud" in text or "\\uD" in text:
            json.dumps(document, ensure_ascii=False).encode()
        return document
    except UnicodeEncodeError as error:
        near = error.object[max(0, error.start - 20) : error.end + 20]
        raise InputError(
            f"a name holds half of a surrogate pair, near {near!a}; correct its escapes"
        ) from None
    except json.JSONDecodeError as error:
        raise InputError(_explain(text, error)) from None
    except InputError:
        raise
    except ValueError as error:  # an integer of thousands of digits
        raise InputError(f"not valid JSON: {error}") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) == len(pairs):
        return found
    [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
    where = f"the object named {found['name']!r}" if isinstance(found.get("name"), str) else "one object"
    raise InputError(f"{where} has the key {key!r} twice; remove one")


def _depth(text: str) -> int:
    """Of the brackets outside strings."""
    unescaped = text.encode().replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = unescaped.translate(None, _NO_MARK).replace(b'""', b"")
    steps = np.frombuffer(b"".join(marks.split(b'"')[::2]).translate(_STEPS), np.int8)
    return int(np.cumsum(steps, dtype=np.int32).max(initial=0))


def _chunks(file: IO[bytes] | gzip.GzipFile, what: str) -> Iterator[bytes]:
    size = 0
    while chunk := file.read(2**22):
        _check_length(size := size + len(chunk), what)
        yield chunk


def _check_length(size: int, what: str) -> None:
    if size > ceilings.FILE_BYTES:
        raise InputError(
            f"{what} is over dualmode's limit of {ceilings.FILE_BYTES >> 20:,} MiB; if it is the right file, "
            "split it, or read it yourself and pass the dict"
        )


def _read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            _check_length(os.fstat(file.fileno()).st_size, "the file")
            raw = b"".join(_chunks(file, "the file"))  # a pipe has no size
    except OSError as error:
        raise InputError(f"can't read the file: {error.strerror}") from None
    if raw.startswith(b"\x1f\x8b"):
        try:
            if len(raw) > ceilings.FILE_BYTES // _BEST_COMPRESSION:  # then measure it, before keeping any
                sum(map(len, _chunks(gzip.GzipFile(fileobj=io.BytesIO(raw)), "its decompressed size")))
            raw = gzip.decompress(raw)
        except (OSError, EOFError, zlib.error) as error:
            raise InputError(f"the gzip data are damaged ({error}); fetch the file again") from None
    if raw[257:262] == b"ustar":
        raise InputError("this is a tar archive; unpack it and give the JSON file inside")
    for magic, what in _NOT_JSON.items():
        if raw.startswith(magic):
            raise InputError(f"this is {what}")
    return raw


def _decode(raw: bytes) -> str:
    encoding = json.detect_encoding(raw)
    try:
        return raw.decode(encoding)
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise InputError(f"line {line} is not {encoding.upper()} text; save the file as UTF-8") from None


def _explain(text: str, error: json.JSONDecodeError) -> str:
    start, here = text.lstrip()[:200], text[error.pos : error.pos + 20]
    if not start:
        return "the file is empty"
    if start.lower().startswith(("<!doctype html", "<html")):
        return "this is a web page; download the raw JSON file instead"
    if start.startswith("<"):
        return "this is XML; convert a HistFactory XML configuration with `pyhf xml2json`"
    if start.startswith("version https://git-lfs"):
        return "this is a Git LFS pointer; fetch the real file with `git lfs pull`"
    if re.match(r"u?'|(None|True|False)\b", here):
        return (
            f"this is a Python dict dump, not JSON (line {error.lineno}, column {error.colno}); "
            "write it with json.dump rather than print or str"
        )
    if here.startswith(("//", "/*", "#")):
        return f"line {error.lineno} has a comment, which JSON doesn't allow; remove it"
    if here.startswith("```"):
        return f"line {error.lineno} is a Markdown fence; keep only the JSON inside it"
    if re.match(r",\s*[]}]", text[error.pos :][:200]) or (
        here[:1] in ("]", "}") and text[: error.pos].rstrip().endswith(",")
    ):
        return f"a comma stands before the closing bracket at line {error.lineno}; remove it"
    cut = "; the file seems to be cut short" if error.pos >= len(text.rstrip()) else ""
    return f"not valid JSON at line {error.lineno}, column {error.colno}: {error.msg}{cut}"
