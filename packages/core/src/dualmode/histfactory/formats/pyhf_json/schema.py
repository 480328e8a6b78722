"""The shape of a pyhf JSON workspace, and errors that name a place in it."""

import re
from collections.abc import Mapping

import msgspec

from dualmode.errors import InputError, unknown_name
from dualmode.histfactory.formats.files import Json


class _Record(msgspec.Struct, forbid_unknown_fields=True, frozen=True, gc=False):
    """An object of the file. None can be part of a cycle, so the garbage collector is spared them."""


class Variations(_Record, frozen=True):
    hi: float
    lo: float


class Templates(_Record, frozen=True):
    hi_data: list[float]
    lo_data: list[float]


class _Modifier(_Record, frozen=True, tag_field="type", tag=str.lower):
    name: str

    @property
    def kind(self) -> str:
        return str(self.__struct_config__.tag)


class Histosys(_Modifier, frozen=True):
    data: Templates


class Normsys(_Modifier, frozen=True):
    data: Variations


class Shapesys(_Modifier, frozen=True):
    data: list[float]


class Staterror(_Modifier, frozen=True):
    data: list[float]


class Lumi(_Modifier, frozen=True):
    data: None = None


class Normfactor(_Modifier, frozen=True):
    data: None = None


class Shapefactor(_Modifier, frozen=True):
    data: None = None


Modifier = Histosys | Lumi | Normfactor | Normsys | Shapefactor | Shapesys | Staterror

KINDS = ("histosys", "lumi", "normfactor", "normsys", "shapefactor", "shapesys", "staterror")
"""In the order that pyhf gives their parameters."""

PER_BIN = ("shapefactor", "shapesys", "staterror")
"""The types of modifier that have a parameter for each bin."""


class Sample(_Record, frozen=True):
    name: str
    data: list[float]
    modifiers: list[Modifier]


class Channel(_Record, frozen=True):
    name: str
    samples: list[Sample]

    @property
    def n_bins(self) -> int:
        return len(self.samples[0].data)


class Observation(_Record, frozen=True):
    name: str
    data: list[float]


class Setting(_Record, frozen=True):
    """What a measurement says about the parameters of one modifier name. None keeps the default."""

    name: str
    inits: list[float] | None = None
    bounds: list[tuple[float, float]] | None = None
    auxdata: list[float] | None = None
    factors: list[float] | None = None
    sigmas: list[float] | None = None
    fixed: bool | list[bool] | None = None
    """One flag for all of the modifier's parameters, or one for each."""


class Config(_Record, frozen=True):
    poi: str | list[str] | None = None
    parameters: list[Setting] = []


class Measurement(_Record, frozen=True):
    name: str
    config: Config


class Workspace(msgspec.Struct, frozen=True):
    channels: list[Channel]
    observations: list[Observation]
    measurements: list[Measurement]
    version: str = "1.0.0"


def parse(document: Json) -> Workspace:
    """The document as a `Workspace`, or an `InputError` that names the place where it isn't one."""
    refuse_other_formats(document)
    try:
        workspace = msgspec.convert(document, Workspace)
    except msgspec.ValidationError as error:
        raise _with_names(document, str(error)) from None
    except UnicodeEncodeError as error:
        raise half_a_pair(error) from None
    if workspace.version != "1.0.0":
        raise InputError(f"the workspace has schema version {workspace.version!r}; dualmode reads 1.0.0")
    return workspace


def half_a_pair(error: UnicodeEncodeError) -> InputError:
    """The error for a lone surrogate, which JSON's escapes can spell and no encoding has."""
    near = error.object[max(0, error.start - 20) : error.end + 20]
    return InputError(f"a name holds half of a surrogate pair, near {near!a}; correct its escapes")


def place(channel: Channel, sample: Sample, modifier: Modifier | None = None) -> str:
    """How an error names a sample, or one of its modifiers."""
    where = f"channel {channel.name!r}, sample {sample.name!r}"
    return f"{where}, {modifier.kind} {modifier.name!r}" if modifier else where


def refuse_other_formats(document: Json) -> None:
    """Says what a document is instead, if it is plainly no workspace."""
    if isinstance(document, list) and document and isinstance(document[0], Mapping) and "op" in document[0]:
        raise InputError("this is a JSON Patch, not a workspace; give the workspace that it applies to")
    if not isinstance(document, Mapping):
        raise InputError(f"a workspace is a JSON object with 'channels', not a {type(document).__name__}")
    if "channels" in document:
        return
    if "patches" in document:
        raise InputError("this is a patchset, not a workspace; give the background-only workspace")
    if "distributions" in document:
        raise InputError("this is an HS3 file, and patches apply to pyhf workspaces only; give one of those")
    raise InputError("this JSON file is not a pyhf workspace: it has no 'channels'")


def _with_names(document: Json, message: str) -> InputError:
    """Rewrites msgspec's `$.channels[0].samples[2]...` with the names that stand there."""
    problem, _, path = message.partition(" - at `$")
    node = document
    places: list[str] = []  # the list entries on the way, such as "channel 'SR'"
    field = ""  # the rest of the path, since the last of those
    for key, index in re.findall(r"\.(\w+)|\[(\d+)\]", path):
        node = node[key] if key else node[int(index)]
        if key:
            field += f".{key}"
        elif isinstance(node, Mapping):
            places.append(_entry_name(field, int(index), node))
            field = ""
        else:
            field += f"[{index}]"
    if field == ".type":
        return InputError(f"{', '.join(places)}: {unknown_name('modifier type', node, KINDS)}")
    if field:
        places.append(field.lstrip("."))
    where = ", ".join(places) or "the workspace"
    return InputError(f"{where}: {problem[0].lower()}{problem[1:]}")


def _entry_name(field: str, index: int, entry: Mapping[str, Json]) -> str:
    """`sample 'ttbar'` for an entry of `.samples`, or `sample number 3` if it has no name."""
    _, _, plural = field.rpartition(".")
    noun = plural.removesuffix("s")
    if noun == "modifier" and entry.get("type") in KINDS:
        noun = entry["type"]
    return f"{noun} {entry['name']!r}" if "name" in entry else f"{noun} number {index + 1}"
