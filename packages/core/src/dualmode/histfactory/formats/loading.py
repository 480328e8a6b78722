"""From a file, a dict or a pyhf object to the neutral model. A new format's reader is chosen here."""

from collections.abc import Mapping

from dualmode.errors import errors_in
from dualmode.histfactory.formats.files import is_path, name_of, read_document
from dualmode.histfactory.formats.pyhf_json.objects import as_workspace, interpolation_codes, is_pyhf_model
from dualmode.histfactory.formats.pyhf_json.reader import read_workspace
from dualmode.histfactory.formats.pyhf_json.schema import refuse_other_formats
from dualmode.histfactory.model.binned import BinnedModel


def read_model(
    source: object,
    *,
    measurement: str | None = None,
    poi: str | None = None,
    patchset: object = None,
    patch: object = None,
    normsys: str | None = None,
    histosys: str | None = None,
) -> BinnedModel:
    """The arguments are those of `histfactory.load`."""
    codes, observed = {"normsys": "code4", "histosys": "code4p"}, True
    if is_pyhf_model(source):
        codes |= interpolation_codes(source)
        source, observed = as_workspace(source), False
    elif not is_path(source) and not isinstance(source, Mapping):
        raise TypeError(f"load takes a path, dict, pyhf.Workspace or pyhf.Model, not {type(source).__name__}")
    name = name_of(source)
    with errors_in(name):
        document = read_document(source)
        refuse_other_formats(document)
    if patchset is not None or patch is not None:
        from dualmode.histfactory.formats.pyhf_json.patches import patched

        document = patched(document, patchset, patch, measurement)
        name = name and f"{name}, once patched"
    with errors_in(name):
        return read_workspace(
            document,
            measurement=measurement,
            poi=poi,
            normsys=normsys or codes["normsys"],
            histosys=histosys or codes["histosys"],
            observed=observed,
        )
