"""Signal hypotheses: pyhf's patchsets, and plain JSON Patches."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias, TypeVar

import msgspec

from dualmode.errors import InputError, errors_in, unknown_name
from dualmode.histfactory.formats.files import Json, is_path, name_of, read_document
from dualmode.histfactory.formats.pyhf_json.checks import refuse_repeats
from dualmode.histfactory.formats.pyhf_json.json_patch import Operations, apply
from dualmode.histfactory.formats.pyhf_json.schema import half_a_pair

Value: TypeAlias = float | str
"""One of a patch's coordinates, such as a mass."""
PatchKey: TypeAlias = str | Sequence[Value]
"""A patch's name, or its values."""
Checked = TypeVar("Checked")


class _PatchMetadata(msgspec.Struct):
    name: str
    values: list[Value]


class Patch(msgspec.Struct):
    """One signal hypothesis of a patchset, as the file has it."""

    metadata: _PatchMetadata
    patch: Operations

    @property
    def name(self) -> str:
        return self.metadata.name

    @property
    def values(self) -> list[Value]:
        return self.metadata.values


class _PatchsetMetadata(msgspec.Struct):
    digests: dict[str, str]
    labels: list[str]


class _PatchsetFile(msgspec.Struct):
    metadata: _PatchsetMetadata
    patches: list[Patch]
    version: str = "1.0.0"


@dataclass(frozen=True, repr=False)
class Patchset:
    """A grid of signal hypotheses, each a patch for one background-only workspace."""

    labels: list[str]
    """What each of a patch's `values` is, such as a mass."""
    digests: dict[str, str]
    """That workspace's, by algorithm."""
    patches: list[Patch]

    def find(self, key: PatchKey) -> Patch:
        """Returns the patch with this name, or with these values: `(200, 100)` or `"200,100"`."""
        if isinstance(key, str):
            for patch in self.patches:
                if patch.name == key:
                    return patch
        wanted = _values_in(key)
        found = [patch for patch in self.patches if _values_in(patch.values) == wanted]
        if len(found) > 1:
            raise InputError(
                f"{found[0].name!r} and {found[1].name!r} both have the values {key}; give a name"
            )
        if found:
            return found[0]
        if isinstance(key, str) and all(isinstance(value, str) for value in wanted):
            raise unknown_name("patch", key, (patch.name for patch in self.patches))
        nearest = sorted(self.patches, key=lambda patch: _distance(_values_in(patch.values), wanted))
        listed = ", ".join(f"{patch.name!r} at {patch.values}" for patch in nearest[:3])
        raise InputError(f"no patch has {', '.join(self.labels)} = {key}; the nearest are {listed}")

    def verify(self, workspace: Json) -> None:
        """Raises an `InputError` unless this is the workspace that the patchset was made for.

        Patches address samples by position, so on any other they would quietly go astray.
        """
        for algorithm, expected in self.digests.items():
            found = digest(workspace, algorithm)
            if found != expected.lower():
                raise InputError(
                    f"the patchset is for the workspace with the {algorithm} digest {expected}, and this one "
                    f"has {found}; give the background-only file that was published with it, unedited"
                )

    def __repr__(self) -> str:
        return f"Patchset({len(self.patches)} patches over {', '.join(self.labels)})"


def digest(document: Json, algorithm: str = "sha256") -> str:
    """A JSON document's digest, as `pyhf digest` computes it."""
    text = json.dumps(document, sort_keys=True, ensure_ascii=False)
    return hashlib.new(algorithm, text.encode(errors="surrogatepass"), usedforsecurity=False).hexdigest()


def read_patchset(source: Json) -> Patchset:
    """Reads and checks a patchset, from a path, a dict or a `pyhf.PatchSet`.

    >>> metadata = {"digests": {"md5": "0" * 32}, "labels": ["mass"]}
    >>> light = {"metadata": {"name": "light", "values": [200]}, "patch": []}
    >>> read_patchset({"metadata": metadata, "patches": [light]}).find([200]).name
    'light'
    """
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
        parsed = _convert(document, _PatchsetFile, "patchset")
        _check_patchset(parsed)
    return Patchset(parsed.metadata.labels, parsed.metadata.digests, parsed.patches)


def _check_patchset(parsed: _PatchsetFile) -> None:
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
            raise InputError(f"patch {patch.name!r} has {len(patch.values)} values for the labels {labels}")


def patched(workspace: Json, patchset: object, patch: Json, measurement: str | None = None) -> Json:
    """The workspace with a signal hypothesis applied.

    With a patchset, `patch` picks one of its patches. Without, it is a JSON Patch or its path, or several.
    """
    if patchset is not None:
        return _patched_from_set(workspace, read_patchset(patchset), patch, measurement)
    for source in _listed(patch):
        with errors_in(name_of(source)):
            workspace = apply(workspace, _read_operations(source), measurement)
    return workspace


def _patched_from_set(
    workspace: Json, patchset: Patchset, key: PatchKey | None, measurement: str | None
) -> Json:
    patchset.verify(workspace)
    if key is None:
        raise InputError(f"choose one of the patchset's patches, such as {patchset.patches[0].name!r}")
    chosen = patchset.find(key)
    with errors_in(f"patch {chosen.name!r}"):
        return apply(workspace, chosen.patch, measurement)


def _listed(patch: object) -> Sequence[object]:
    """None, one or several JSON Patches, as a list. One by itself is a list too, but of mappings."""
    if patch is None:
        return []
    if isinstance(patch, list | tuple) and not any(isinstance(each, Mapping) for each in patch):
        return patch
    return [patch]


def _read_operations(source: object) -> Operations:
    """A JSON Patch, from a path, a list, or an object that holds one as its `patch`, as pyhf's do."""
    document = read_document(source if is_path(source) else getattr(source, "patch", source))
    if isinstance(document, dict) and "patches" in document:
        raise InputError("this is a patchset; give it as the patchset, and name one of its patches")
    return _convert(document, Operations, "JSON Patch")


def _convert(document: Json, schema: type[Checked], what: str) -> Checked:
    try:
        return msgspec.convert(document, schema)
    except msgspec.ValidationError as error:
        raise InputError(f"not a {what}: {error}") from None
    except UnicodeEncodeError as error:
        raise half_a_pair(error) from None


def _values_in(key: PatchKey | float) -> list[Value]:
    """The values that a key spells, in a form that can be compared."""
    if isinstance(key, str):
        return [_normalised(part) for part in key.strip("()[] ").split(",")]
    if hasattr(key, "__iter__"):
        return [_normalised(part) for part in key]
    return [_normalised(key)]


def _normalised(value: Value) -> Value:
    """A number if it reads as one, and otherwise text."""
    try:
        return float(value)
    except (TypeError, ValueError):
        return str(value).strip()


def _distance(values: Sequence[Value], wanted: Sequence[Value]) -> float:
    """The sum of the differences, where texts that differ count as 1."""
    total = 0.0
    for value, target in zip(values, wanted, strict=False):
        if isinstance(value, float) and isinstance(target, float):
            total += abs(value - target)
        elif value != target:
            total += 1
    return total
