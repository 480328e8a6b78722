"""From a file, a dict or a pyhf object to a validated spec."""

from collections.abc import Mapping
from typing import Any

from dualmode.histfactory.formats.files import is_path, naming, read_document
from dualmode.histfactory.formats.pyhf_json.objects import as_workspace, interpolation_codes, is_pyhf_model
from dualmode.histfactory.formats.pyhf_json.schema import refuse_other_formats
from dualmode.histfactory.model.binned import Spec, make_spec


def load_spec(
    source: Any,
    *,
    measurement: str | None = None,
    poi: str | None = None,
    patchset: Any = None,
    patch: Any = None,
    normsys: str | None = None,
    histosys: str | None = None,
) -> Spec:
    """The arguments are those of `histfactory.load`."""
    codes, observed = {"normsys": "code4", "histosys": "code4p"}, True
    if is_pyhf_model(source):
        codes |= interpolation_codes(source)
        source, observed = as_workspace(source), False
    elif not is_path(source) and not isinstance(source, Mapping):
        raise TypeError(f"load takes a path, dict, pyhf.Workspace or pyhf.Model, not {type(source).__name__}")
    with naming(source):
        document = read_document(source)
    if is_patched := patchset is not None or patch is not None:
        from dualmode.histfactory.formats.pyhf_json.patches import patched

        with naming(source):
            refuse_other_formats(document)
        document = patched(document, patchset, patch, measurement)
    with naming(f"{source}, once patched" if is_patched and is_path(source) else source):
        return make_spec(
            document,
            measurement=measurement,
            poi=poi,
            normsys=normsys or codes["normsys"],
            histosys=histosys or codes["histosys"],
            observed=observed,
        )
