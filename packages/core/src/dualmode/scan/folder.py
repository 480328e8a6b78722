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

import dualmode
from dualmode.errors import InputError
from dualmode.scan.point import EXPECTED
from dualmode.storage import to_json, writable_folder, write_text

FORMAT_VERSION = 1

COLUMNS = (
    *("status", "poi", "poi_fit", "poi_error", "logpdf", "converged", "poi_mean", "poi_sd"),
    *("credible_limit", "credible_error", "set_by_bound", "cls_observed", *EXPECTED),
    *("ess_bulk", "r_hat", "divergences", "seed", "warnings", "error"),
)

Point = dict[str, Any]


class Folder:
    def __init__(self, path: Path, inputs: Mapping[str, Any]) -> None:
        self.path = path
        self.fingerprint = hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()

    def file_of(self, name: str) -> Path:
        """The hash keeps apart names that differ only in case, or in characters that are replaced."""
        digest = hashlib.sha256(name.encode(errors="surrogatepass")).hexdigest()[:12]
        return self.path / "points" / f"{re.sub(r'[^A-Za-z0-9_]', '_', name)[:80]}-{digest}.json"

    def read(self, name: str) -> Point | None:
        if not (file := self.file_of(name)).exists():
            return None
        stored = _read(file, "delete it, and the point is computed again")
        if (
            stored.get("fingerprint") != self.fingerprint
            or stored.get("name") != name
            or "point" not in stored
        ):
            raise InputError(f"{file} comes from another scan; move it away")
        return dict(stored["point"])

    def write(self, name: str, point: Point) -> None:
        _write(self.file_of(name), {"fingerprint": self.fingerprint, "name": name, "point": point})

    def write_table(self, labels: Sequence[str], points: Mapping[str, Point]) -> None:
        writer = csv.writer(text := io.StringIO(), quoting=csv.QUOTE_NONNUMERIC)
        headings = (f"value_{label}" if label in ("name", *COLUMNS) else label for label in labels)
        writer.writerow(map(_cell, ["name", *headings, *COLUMNS]))
        for name, point in points.items():
            writer.writerow(map(_cell, [name, *point["values"].values(), *map(point.get, COLUMNS)]))
        write_text(self.path / "limits.csv", text.getvalue())


@contextmanager
def opened(path: str | os.PathLike[str], inputs: Mapping[str, Any]) -> Iterator[Folder]:
    """A new folder, or one that was made from the same `inputs`, for this process alone."""
    path, inputs = writable_folder(path), json.loads(json.dumps(inputs))
    with _locked(path):
        if (manifest := path / "scan.json").exists():
            earlier = _read(manifest, "give another folder").get("inputs", {})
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
    stamp = {"dualmode_scan_format": FORMAT_VERSION, "dualmode_version": dualmode.__version__}
    write_text(file, to_json({**stamp, **content}) + "\n")


def _read(file: Path, remedy: str) -> dict[str, Any]:
    try:
        stored: dict[str, Any] = json.loads(file.read_bytes())
        newer = stored["dualmode_scan_format"] > FORMAT_VERSION
    except (OSError, ValueError, KeyError, TypeError):
        raise InputError(f"{file} is damaged, or is not dualmode's; {remedy}") from None
    if newer:
        raise InputError(f"{file} has format {stored['dualmode_scan_format']}; upgrade dualmode to read it")
    return stored


def _cell(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula, so that gets an apostrophe."""
    value = " ".join(value) if isinstance(value, list) else str(value) if isinstance(value, bool) else value
    return f"'{value}" if isinstance(value, str) and re.match(r"[\t\r']|\s*[=+\-@]", value) else value
