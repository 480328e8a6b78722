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
from typing import TypeAlias, get_type_hints

import msgspec

from dualmode.errors import InputError
from dualmode.histfactory.formats.files import Json
from dualmode.histfactory.scan.records import CLS_COLUMNS, Number, Point, Results, Values, is_trusted
from dualmode.storage import to_json, writable_folder, write_text
from dualmode.tables import spreadsheet_text
from dualmode.version import __version__

FORMAT_VERSION = 1

COLUMNS = (
    *("status", "poi", "poi_fit", "poi_error", "logpdf", "converged", "poi_mean", "poi_sd"),
    *("credible_limit", "credible_error", "set_by_bound"),
    *CLS_COLUMNS,
    *("ess_bulk", "r_hat", "divergences", "seed", "warnings", "error", "draws", "trusted"),
)
"""Those of `limits.csv`, after the patch's name and values."""

Inputs: TypeAlias = Mapping[str, object]
"""All that a scan's results depend on, in a form that JSON can hold."""


# The schemas that stored files are checked against. msgspec tells structs apart by a tag, but not TypedDicts.
class _PointSchema(msgspec.Struct, tag_field="status"):
    values: dict[str, Number | str]


class _FailedSchema(_PointSchema, tag="failed", forbid_unknown_fields=True):
    error: str


_ComputedSchema = msgspec.defstruct(
    "_ComputedSchema",
    [
        (name, kind, None) if name in Results.__optional_keys__ else (name, kind)
        for name, kind in get_type_hints(Results).items()
    ],
    bases=(_PointSchema,),
    tag="ok",
)


class _PointFileSchema(msgspec.Struct):
    fingerprint: str
    name: str
    point: _ComputedSchema | _FailedSchema  # type: ignore[valid-type]


class _ManifestSchema(msgspec.Struct):
    inputs: dict[str, Json]


def as_stored(fields: Mapping[str, object]) -> Json:
    """What these fields are once they have been written and read back."""
    return json.loads(to_json(dict(fields)))


class Folder:
    """The files of one scan. Each point carries the `fingerprint` of the inputs that it was computed from."""

    def __init__(self, path: Path, inputs: Inputs) -> None:
        self.path = path
        self.fingerprint = hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()

    def file_of(self, name: str) -> Path:
        """Where a patch's point is stored.

        The hash keeps apart names that differ only in case, or in characters that are replaced.
        """
        stem = re.sub(r"[^A-Za-z0-9_]", "_", name)[:80]
        digest = hashlib.sha256(name.encode(errors="surrogatepass")).hexdigest()[:12]
        return self.path / "points" / f"{stem}-{digest}.json"

    def read(self, name: str, values: Values) -> Point | None:
        """The stored point of the patch with this name and these values, if there is one."""
        file = self.file_of(name)
        if not file.exists():
            return None
        remedy = "delete it, and the point is computed again"
        stored = _read(file, _PointFileSchema, remedy)
        if stored["fingerprint"] != self.fingerprint or stored["name"] != name:
            raise InputError(f"{file} comes from another scan; move it away")
        point: Point = stored["point"]
        if point["values"] != as_stored(values):
            raise InputError(f"{file} is damaged: its values are not the patch's, {values}; {remedy}")
        return point

    def write(self, name: str, point: Point) -> None:
        _write(self.file_of(name), {"fingerprint": self.fingerprint, "name": name, "point": point})

    def write_table(self, labels: Sequence[str], points: Mapping[str, Point]) -> None:
        """Writes `limits.csv`, with a row for each point."""
        taken = ("name", *COLUMNS)
        headings = [f"value_{label}" if label in taken else label for label in labels]
        text = io.StringIO()
        writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(map(_cell, ["name", *headings, *COLUMNS]))
        for name, point in points.items():
            values = [point["values"][label] for label in labels]
            fields = {**point, "trusted": is_trusted(point)}
            results = [fields.get(column) for column in COLUMNS]
            writer.writerow(map(_cell, [name, *values, *results]))
        write_text(self.path / "limits.csv", text.getvalue())


@contextmanager
def opened(path: str | os.PathLike[str], inputs: Inputs) -> Iterator[Folder]:
    """A new folder, or one that was made from the same `inputs`, for this process alone."""
    path = writable_folder(path)
    inputs = json.loads(json.dumps(inputs))  # as the manifest will give them back
    manifest = path / "scan.json"
    with _locked(path):
        if manifest.exists():
            earlier = _read(manifest, _ManifestSchema, "give another folder")["inputs"]
            _require_same_inputs(path, earlier, inputs)
        elif any((path / name).exists() for name in ("points", "limits.csv", "map.png")):
            raise InputError(
                f"{path} holds results but no scan.json to say what made them; give another folder"
            )
        else:
            _write(manifest, {"inputs": inputs})
        writable_folder(path / "points")
        yield Folder(path, inputs)


def _require_same_inputs(path: Path, earlier: Inputs, now: Inputs) -> None:
    changes = [
        f"{key} was {earlier.get(key)!r}, now {now.get(key)!r}"
        for key in {**now, **earlier}
        if earlier.get(key) != now.get(key)
    ]
    if changes:
        raise InputError(
            f"{path} holds a scan with other inputs or settings ({'; '.join(changes)}); give another folder"
        )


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


def _write(file: Path, content: Mapping[str, object]) -> None:
    stamp = {"dualmode_scan_format": FORMAT_VERSION, "dualmode_version": __version__}
    write_text(file, to_json({**stamp, **content}) + "\n")


def _read(file: Path, schema: type[msgspec.Struct], remedy: str) -> dict[str, Json]:
    """A file's content, once it is known to fit `schema`. An error ends with `remedy`."""
    try:
        stored: dict[str, Json] = json.loads(file.read_bytes())
        newer = stored["dualmode_scan_format"] > FORMAT_VERSION
    except (OSError, ValueError, KeyError, TypeError, RecursionError):
        raise InputError(f"{file} is damaged, or is not dualmode's; {remedy}") from None
    if newer:
        raise InputError(f"{file} has format {stored['dualmode_scan_format']}; upgrade dualmode to read it")
    try:
        msgspec.convert(stored, schema)
    except msgspec.ValidationError as error:
        raise InputError(f"{file} is damaged: {error}; {remedy}") from None
    return stored


def _cell(value: object) -> object:
    """A value as the table holds it."""
    if isinstance(value, list):
        value = " ".join(value)
    elif isinstance(value, bool):
        value = str(value)
    return spreadsheet_text(value) if isinstance(value, str) else value
