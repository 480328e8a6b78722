"""From a file, a dict or a pyhf object to the neutral model. The format is told by the content."""

import json
import numbers
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Literal, NamedTuple

from dualmode.errors import InputError, errors_in
from dualmode.histfactory.formats.files import Json, is_path, name_of, parse_json, read_bytes, read_document
from dualmode.histfactory.formats.pyhf_json.objects import as_workspace, interpolation_codes, is_pyhf_model
from dualmode.histfactory.formats.pyhf_json.reader import read_workspace
from dualmode.histfactory.formats.pyhf_json.schema import refuse_other_formats
from dualmode.histfactory.model.binned import LARGEST, BinnedModel

_DATACARD_LINE = re.compile(r"(?:^|[\r\n])[ \t]*(?:imax|rate|process)[ \t]")


class _Choices(NamedTuple):
    """The arguments of `histfactory.load` that only some formats have a use for."""

    measurement: str | None
    patchset: object
    patch: object
    normsys: str | None
    histosys: str | None
    mass: float | None
    signals: str | None

    def require_only(self, what: str, *usable: str) -> None:
        for name, value in self._asdict().items():
            if value is not None and name not in usable:
                raise InputError(f"this is {what}, which has no use for a choice of {name}; leave that out")


def read_model(
    source: object,
    *,
    measurement: str | None = None,
    poi: str | None = None,
    patchset: object = None,
    patch: object = None,
    normsys: str | None = None,
    histosys: str | None = None,
    mass: float | None = None,
    signals: str | None = None,
) -> BinnedModel:
    """Reads any source, with the arguments of `histfactory.load`. A reader is imported only if needed."""
    choices = _Choices(measurement, patchset, patch, normsys, histosys, mass, signals)
    if is_pyhf_model(source):
        document = as_workspace(source)
        return _read_pyhf(document, None, choices, poi, interpolation_codes(source), observed=False)
    if not is_path(source) and not isinstance(source, Mapping):
        raise TypeError(f"load takes a path, dict, pyhf.Workspace or pyhf.Model, not {type(source).__name__}")
    with errors_in(name_of(source)):
        if is_path(source):
            content = read_bytes(Path(source))
            if model := _read_unless_json(content, Path(source), choices, poi):
                return model
            document = parse_json(content)
        else:
            document = read_document(source)
        if isinstance(document, Mapping) and "distributions" in document and "channels" not in document:
            from dualmode.histfactory.formats.hs3.reader import read_hs3

            choices.require_only("an HS3 file", "measurement")
            return read_hs3(document, measurement=measurement, poi=poi)
        refuse_other_formats(document)
    return _read_pyhf(document, name_of(source), choices, poi, {}, observed=True)


def format_of(content: bytes) -> Literal["json", "root", "xml", "datacard"]:
    """A file's format. Whatever is none of the others is taken for JSON, whose parser says what is wrong."""
    first = _as_text(content[:4096]).lstrip()[:1]
    if first in ("{", "["):
        return "json"
    if content.startswith(b"root\0"):
        return "root"
    if first == "<":
        return "xml"
    return "datacard" if _DATACARD_LINE.search(_as_text(content)) else "json"


def _as_text(content: bytes) -> str:
    return content.decode(json.detect_encoding(content), "replace")


def _read_unless_json(content: bytes, path: Path, choices: _Choices, poi: str | None) -> BinnedModel | None:
    kind = format_of(content)
    if kind == "json":
        return None
    if kind == "root":
        raise InputError(
            "this is a ROOT file; give the datacard or the XML file that names it, or export its "
            "RooWorkspace as HS3 with RooJSONFactoryWSTool"
        )
    if kind == "xml":
        from dualmode.histfactory.formats.root_xml.reader import read_xml

        choices.require_only("HistFactory XML", "measurement")
        return read_xml(content, path, measurement=choices.measurement, poi=poi)

    from dualmode.histfactory.formats.datacard.reader import read_datacard

    choices.require_only("a datacard", "mass", "signals")
    if choices.signals not in (None, "together", "each"):
        raise InputError(f"signals must be 'together' or 'each', not {choices.signals!r}")
    if not (choices.mass is None or (isinstance(choices.mass, numbers.Real) and abs(choices.mass) < LARGEST)):
        raise InputError(f"mass must be a finite number, not {choices.mass!r}")
    mass = None if choices.mass is None else float(choices.mass)
    return read_datacard(_as_text(content), path, poi=poi, mass=mass, each_signal=choices.signals == "each")


def _read_pyhf(
    document: Json,
    name: str | None,
    choices: _Choices,
    poi: str | None,
    codes: Mapping[str, str],
    observed: bool,
) -> BinnedModel:
    with errors_in(name):
        choices.require_only("a pyhf workspace", "measurement", "patchset", "patch", "normsys", "histosys")
    if choices.patchset is not None or choices.patch is not None:
        from dualmode.histfactory.formats.pyhf_json.patches import patched

        document = patched(document, choices.patchset, choices.patch, choices.measurement)
        name = name and f"{name}, once patched"
    with errors_in(name):
        return read_workspace(
            document,
            measurement=choices.measurement,
            poi=poi,
            normsys=choices.normsys or codes.get("normsys", "code4"),
            histosys=choices.histosys or codes.get("histosys", "code4p"),
            observed=observed,
        )
