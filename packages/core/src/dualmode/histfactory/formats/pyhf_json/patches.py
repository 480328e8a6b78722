"""Signal hypotheses: pyhf's patchsets, and plain JSON Patches."""

import hashlib
import json
import pickle
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jsonpatch
import jsonpointer
import msgspec

from dualmode.errors import InputError, errors_in, unknown_name
from dualmode.histfactory.formats.ceilings import COPIED_BYTES, require_at_most
from dualmode.histfactory.formats.files import is_path, name_of, read_document
from dualmode.histfactory.formats.pyhf_json.checks import refuse_repeats
from dualmode.histfactory.formats.pyhf_json.schema import half_a_pair

Operations = list[dict[str, Any]]

PatchKey = str | Sequence[float | str]


class _Point(msgspec.Struct):
    name: str
    values: list[float | str]


class Patch(msgspec.Struct):
    metadata: _Point
    patch: Operations

    @property
    def name(self) -> str:
        return self.metadata.name

    @property
    def values(self) -> list[float | str]:
        return self.metadata.values


class _Metadata(msgspec.Struct):
    digests: dict[str, str]
    labels: list[str]


class _Document(msgspec.Struct):
    metadata: _Metadata
    patches: list[Patch]
    version: str = "1.0.0"


@dataclass(frozen=True, repr=False)
class Patchset:
    labels: list[str]
    """What each of a patch's `values` is, such as a mass."""
    digests: dict[str, str]
    patches: list[Patch]

    def find(self, key: str | Sequence[float | str]) -> Patch:
        """By name, or by values: `(200, 100)` or `"200,100"`."""
        if isinstance(key, str):
            if named := [patch for patch in self.patches if patch.name == key]:
                return named[0]
            values = [_value(part) for part in key.strip("()[] ").split(",")]
        else:
            values = [_value(part) for part in (key if hasattr(key, "__iter__") else [key])]
        found = [patch for patch in self.patches if list(map(_value, patch.values)) == values]
        if len(found) > 1:
            raise InputError(
                f"{found[0].name!r} and {found[1].name!r} both have the values {key}; give a name"
            )
        if found:
            return found[0]
        if isinstance(key, str) and all(isinstance(value, str) for value in values):
            raise unknown_name("patch", key, (patch.name for patch in self.patches))

        def distance(patch: Patch) -> float:
            pairs = zip(map(_value, patch.values), values, strict=False)
            return sum(
                abs(a - b) if isinstance(a, float) and isinstance(b, float) else a != b for a, b in pairs
            )

        near = ", ".join(f"{p.name!r} at {p.values}" for p in sorted(self.patches, key=distance)[:3])
        raise InputError(f"no patch has {', '.join(self.labels)} = {key}; the nearest are {near}")

    def verify(self, workspace: Any) -> None:
        """Patches address samples by position, so on any other workspace they would quietly go astray."""
        for algorithm, expected in self.digests.items():
            if (found := digest(workspace, algorithm)) != expected.lower():
                raise InputError(
                    f"the patchset is for the workspace with the {algorithm} digest {expected}, and this one "
                    f"has {found}; give the background-only file that was published with it, unedited"
                )

    def __repr__(self) -> str:
        return f"Patchset({len(self.patches)} patches over {', '.join(self.labels)})"


def digest(document: Any, algorithm: str = "sha256") -> str:
    """As `pyhf digest` computes it."""
    text = json.dumps(document, sort_keys=True, ensure_ascii=False)
    return hashlib.new(algorithm, text.encode(errors="surrogatepass"), usedforsecurity=False).hexdigest()


def read_patchset(source: Any) -> Patchset:
    """From a path, a dict or a `pyhf.PatchSet`."""
    if isinstance(source, Patchset):
        return source
    if hasattr(source, "patches"):
        patches = [{"metadata": each.metadata, "patch": list(each)} for each in source.patches]
        source = {"metadata": source.metadata, "patches": patches}
    with errors_in(name_of(source)):
        document = read_document(source)
        if isinstance(document, list):
            raise InputError("this is a plain JSON Patch; give it as the patch, with no patchset")
        if isinstance(document, dict) and "channels" in document:
            raise InputError("this is a workspace, not a patchset")
        parsed = _convert(document, _Document, "patchset")
        labels, digests = parsed.metadata.labels, parsed.metadata.digests
        if parsed.version != "1.0.0":
            raise InputError(f"the patchset has schema version {parsed.version!r}; dualmode reads 1.0.0")
        if not digests or digests.keys() - {"md5", "sha256"}:
            raise InputError("metadata.digests must give the workspace's sha256 or md5, from `pyhf digest`")
        if not parsed.patches:
            raise InputError("the patchset has no patches")
        refuse_repeats("patch", (patch.name for patch in parsed.patches))
        refuse_repeats("label", labels)
        for patch in parsed.patches:
            if len(patch.values) != len(labels):
                raise InputError(
                    f"patch {patch.name!r} has {len(patch.values)} values for the labels {labels}"
                )
        return Patchset(labels, digests, parsed.patches)


def patched(workspace: Any, patchset: Any, patch: Any, measurement: str | None = None) -> Any:
    """With a patchset, `patch` picks one of it. Without, it is a JSON Patch, its path, or a list."""
    if patchset is not None:
        patchset = read_patchset(patchset)
        patchset.verify(workspace)
        if patch is None:
            raise InputError(f"choose one of the patchset's patches, such as {patchset.patches[0].name!r}")
        chosen = patchset.find(patch)
        with errors_in(f"patch {chosen.name!r}"):
            return apply(workspace, chosen.patch, measurement)
    several = isinstance(patch, list | tuple) and not any(isinstance(each, Mapping) for each in patch)
    for each in [] if patch is None else patch if several else [patch]:
        with errors_in(name_of(each)):
            document = read_document(each if is_path(each) else getattr(each, "patch", each))
            if isinstance(document, dict) and "patches" in document:
                raise InputError("this is a patchset; give it as the patchset, and name one of its patches")
            workspace = apply(workspace, _convert(document, Operations, "JSON Patch"), measurement)
    return workspace


def apply(workspace: Any, operations: Operations, measurement: str | None = None) -> Any:
    """A patched copy of the workspace.

    As in pyhf's `Workspace.model`, `/parameters` stands for the settings of `measurement`, by default the
    first.
    """
    workspace, operations = pickle.loads(pickle.dumps((workspace, operations)))  # deepcopy, but quick
    copied = 0
    for number, written in enumerate(operations, 1):
        try:
            operation = _redirected(written, workspace, measurement)
            if operation.get("op") == "copy" and isinstance(origin := operation.get("from"), str):
                copied += len(pickle.dumps(jsonpointer.resolve_pointer(workspace, origin, None)))
                require_at_most(copied, COPIED_BYTES, "bytes that the patch copies", "add the values instead")
            workspace = jsonpatch.JsonPatch([operation]).apply(workspace, in_place=True)
        except (
            jsonpatch.JsonPatchException,
            jsonpointer.JsonPointerException,
            TypeError,
            LookupError,
        ) as error:
            reason = str(error).split(" in {")[0][:200]  # it would quote the whole workspace
            raise InputError(
                f"operation {number} ({written.get('op')} {written.get('path')}) doesn't fit the "
                f"workspace: {reason}"
            ) from None
    return workspace


def _redirected(operation: dict[str, Any], workspace: Any, measurement: str | None) -> dict[str, Any]:
    """The operation, with its pointers into `/parameters` leading into the measurement instead."""
    redirected = dict(operation)
    for key in ("path", "from"):
        pointer = operation.get(key)
        if isinstance(pointer, str) and pointer.split("/")[:2] == ["", "parameters"]:
            redirected[key] = _config_pointer(workspace, measurement) + pointer
    return redirected


def _config_pointer(workspace: Any, measurement: str | None) -> str:
    """Where the measurement's config is. One that has no list of settings is given an empty one."""
    index = 0
    if measurement is not None:
        names = [each["name"] for each in workspace["measurements"]]
        if measurement not in names:
            raise unknown_name("measurement", measurement, map(str, names))
        index = names.index(measurement)
    pointer = f"/measurements/{index}/config"
    config = jsonpointer.resolve_pointer(workspace, pointer)
    if "parameters" not in config:
        config["parameters"] = []
    return pointer


def _convert(document: Any, shape: Any, what: str) -> Any:
    try:
        return msgspec.convert(document, shape)
    except msgspec.ValidationError as error:
        raise InputError(f"not a {what}: {error}") from None
    except UnicodeEncodeError as error:
        raise half_a_pair(error) from None


def _value(given: Any) -> float | str:
    try:
        return float(given)
    except (TypeError, ValueError):
        return str(given).strip()
