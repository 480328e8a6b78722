"""A scan's folder. `docs/scans.md` describes the format."""

import csv
import fcntl
import hashlib
import io
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec

from dualmode.errors import InputError
from dualmode.histfactory.analysis.scan.point import EXPECTED
from dualmode.storage import to_json, writable_folder, write_text
from dualmode.version import __version__

FORMAT_VERSION = 1

COLUMNS = (
    *("status", "poi", "poi_fit", "poi_error", "logpdf", "converged", "poi_mean", "poi_sd"),
    *("credible_limit", "credible_error", "set_by_bound", "cls_observed", *EXPECTED),
    *("ess_bulk", "r_hat", "divergences", "seed", "warnings", "error"),
)

Point = dict[str, Any]

Number = float | None
"""A number that isn't finite is stored as null."""


class _StoredPoint(msgspec.Struct, tag_field="status"):
    values: dict[str, Number | str]


class _Failed(_StoredPoint, tag="failed", forbid_unknown_fields=True):
    error: str


class _Computed(_StoredPoint, tag="ok"):
    poi: str
    poi_fit: Number
    poi_error: Number
    logpdf: Number
    converged: bool
    poi_mean: Number
    poi_sd: Number
    credible_limit: Number
    credible_error: Number
    set_by_bound: bool
    cls_observed: Number
    cls_expected_minus2: Number
    cls_expected_minus1: Number
    cls_expected: Number
    cls_expected_plus1: Number
    cls_expected_plus2: Number
    ess_bulk: Number
    r_hat: Number
    divergences: int
    seed: int
    warnings: list[str]


class _PointFile(msgspec.Struct):
    fingerprint: str
    name: str
    point: _Computed | _Failed


class _Manifest(msgspec.Struct):
    inputs: dict[str, Any]


def as_stored(fields: Mapping[str, Any]) -> dict[str, Any]:
    """What these fields are once they have been written and read back."""
    return dict(json.loads(to_json(dict(fields))))


class Folder:
    def __init__(self, path: Path, inputs: Mapping[str, Any]) -> None:
        self.path = path
        self.fingerprint = hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()

    def file_of(self, name: str) -> Path:
        """The hash keeps apart names that differ only in case, or in characters that are replaced."""
        digest = hashlib.sha256(name.encode(errors="surrogatepass")).hexdigest()[:12]
        return self.path / "points" / f"{re.sub(r'[^A-Za-z0-9_]', '_', name)[:80]}-{digest}.json"

    def read(self, name: str, values: Mapping[str, float | str]) -> Point | None:
        """The stored point of the patch with this name and these values, if there is one."""
        if not (file := self.file_of(name)).exists():
            return None
        remedy = "delete it, and the point is computed again"
        stored = _read(file, _PointFile, remedy)
        if stored["fingerprint"] != self.fingerprint or stored["name"] != name:
            raise InputError(f"{file} comes from another scan; move it away")
        point: Point = stored["point"]
        if point["values"] != as_stored(values):
            raise InputError(f"{file} is damaged: its values are not the patch's, {values}; {remedy}")
        return point

    def write(self, name: str, point: Point) -> None:
        _write(self.file_of(name), {"fingerprint": self.fingerprint, "name": name, "point": point})

    def write_table(self, labels: Sequence[str], points: Mapping[str, Point]) -> None:
        writer = csv.writer(text := io.StringIO(), quoting=csv.QUOTE_NONNUMERIC)
        headings = (f"value_{label}" if label in ("name", *COLUMNS) else label for label in labels)
        writer.writerow(map(_cell, ["name", *headings, *COLUMNS]))
        for name, point in points.items():
            values = [point["values"][label] for label in labels]
            writer.writerow(map(_cell, [name, *values, *map(point.get, COLUMNS)]))
        write_text(self.path / "limits.csv", text.getvalue())


@contextmanager
def opened(path: str | os.PathLike[str], inputs: Mapping[str, Any]) -> Iterator[Folder]:
    """A new folder, or one that was made from the same `inputs`, for this process alone."""
    path, inputs = writable_folder(path), json.loads(json.dumps(inputs))
    with _locked(path):
        if (manifest := path / "scan.json").exists():
            earlier = _read(manifest, _Manifest, "give another folder")["inputs"]
            if changed := [key for key in inputs | earlier if earlier.get(key) != inputs.get(key)]:
                listed = "; ".join(
                    f"{key} was {earlier.get(key)!r}, now {inputs.get(key)!r}" for key in changed
                )
                raise InputError(
                    f"{path} holds a scan with other inputs or settings ({listed}); give another folder"
                )
        elif any((path / name).exists() for name in ("points", "limits.csv", "map.png")):
            raise InputError(
                f"{path} holds results but no scan.json to say what made them; give another folder"
            )
        else:
            _write(manifest, {"inputs": inputs})
        writable_folder(path / "points")
        yield Folder(path, inputs)


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    handle = os.open(path, os.O_RDONLY)
    try:
        try:
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(
                f"another scan is writing into {path}; wait for it, or give another folder"
            ) from None
        except OSError:  # some network file systems have no locks; each file is still written whole
            pass
        yield
    finally:
        os.close(handle)


def _write(file: Path, content: Mapping[str, Any]) -> None:
    stamp = {"dualmode_scan_format": FORMAT_VERSION, "dualmode_version": __version__}
    write_text(file, to_json({**stamp, **content}) + "\n")


def _read(file: Path, shape: type[msgspec.Struct], remedy: str) -> dict[str, Any]:
    try:
        stored: dict[str, Any] = json.loads(file.read_bytes())
        newer = stored["dualmode_scan_format"] > FORMAT_VERSION
    except (OSError, ValueError, KeyError, TypeError, RecursionError):
        raise InputError(f"{file} is damaged, or is not dualmode's; {remedy}") from None
    if newer:
        raise InputError(f"{file} has format {stored['dualmode_scan_format']}; upgrade dualmode to read it")
    try:
        msgspec.convert(stored, shape)
    except msgspec.ValidationError as error:
        raise InputError(f"{file} is damaged: {error}; {remedy}") from None
    return stored


def _cell(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula, so that gets an apostrophe."""
    value = " ".join(value) if isinstance(value, list) else str(value) if isinstance(value, bool) else value
    return f"'{value}" if isinstance(value, str) and re.match(r"[\t\r']|\s*[=+\-@]", value) else value
