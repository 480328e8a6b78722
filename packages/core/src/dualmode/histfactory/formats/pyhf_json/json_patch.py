"""Applies a JSON Patch (RFC 6902) to a workspace, as pyhf does."""

import pickle
from typing import TypeAlias

import jsonpatch
import jsonpointer

from dualmode.errors import InputError, unknown_name
from dualmode.histfactory.formats.ceilings import COPIED_BYTES, require_at_most
from dualmode.histfactory.formats.files import Json

Operation: TypeAlias = dict[str, Json]
Operations: TypeAlias = list[Operation]

_MISFIT_ERRORS = (jsonpatch.JsonPatchException, jsonpointer.JsonPointerException, TypeError, LookupError)
"""What the libraries raise for an operation that doesn't fit the document."""


def apply(workspace: Json, operations: Operations, measurement: str | None = None) -> Json:
    """A patched copy of the workspace.

    As in pyhf's `Workspace.model`, `/parameters` stands for the settings of `measurement`, by default the
    first.
    """
    workspace, operations = pickle.loads(pickle.dumps((workspace, operations)))  # deepcopy, but quick
    copied_bytes = 0
    for number, written in enumerate(operations, 1):
        try:
            operation = _redirected(written, workspace, measurement)
            origin = operation.get("from")
            if operation.get("op") == "copy" and isinstance(origin, str):  # each can double the workspace
                copied_bytes += len(pickle.dumps(jsonpointer.resolve_pointer(workspace, origin, None)))
                require_at_most(
                    copied_bytes, COPIED_BYTES, "bytes that the patch copies", "add the values instead"
                )
            workspace = jsonpatch.JsonPatch([operation]).apply(workspace, in_place=True)
        except _MISFIT_ERRORS as error:
            reason, _, _ = str(error).partition(" in {")  # the rest would quote the whole workspace
            raise InputError(
                f"operation {number} ({written.get('op')} {written.get('path')}) doesn't fit the "
                f"workspace: {reason[:200]}"
            ) from None
    return workspace


def _redirected(operation: Operation, workspace: Json, measurement: str | None) -> Operation:
    """The operation, with its pointers into `/parameters` leading into the measurement instead."""
    redirected = dict(operation)
    for key in ("path", "from"):
        pointer = operation.get(key)
        if isinstance(pointer, str) and pointer.split("/")[:2] == ["", "parameters"]:
            redirected[key] = _config_pointer(workspace, measurement) + pointer
    return redirected


def _config_pointer(workspace: Json, measurement: str | None) -> str:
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
