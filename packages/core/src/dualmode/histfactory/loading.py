"""From a file, a dict or a pyhf object to a model."""

import os
from collections.abc import Mapping
from typing import Any

import msgspec

from dualmode.errors import InputError
from dualmode.histfactory.files import read_json
from dualmode.histfactory.model import Model
from dualmode.histfactory.packing import pack
from dualmode.histfactory.spec import Spec, make_spec


def load(
    source: Any,
    *,
    measurement: str | None = None,
    poi: str | None = None,
    normsys: str | None = None,
    histosys: str | None = None,
) -> Model:
    """Loads a workspace from a path, a dict, a `pyhf.Workspace` or a `pyhf.Model`.

    `measurement` defaults to the first, and `poi` to the measurement's. `normsys` is "code4" or "code1",
    and `histosys` "code4p", "code0" or "code2". They default to the first of those, or to a
    `pyhf.Model`'s own. Anything wrong with the input raises `dualmode.InputError`.

    >>> from dualmode import histfactory
    >>> model = histfactory.load(histfactory.example())
    >>> model.par_names[model.poi_index]
    'mu'
    """
    codes, observed = {"normsys": "code4", "histosys": "code4p"}, True
    path = os.fspath(source) if isinstance(source, str | os.PathLike) else None
    if hasattr(source, "spec") and hasattr(source, "config"):
        settings = source.config.modifier_settings
        # Where its settings leave a type out, pyhf falls back on the older code.
        older = {"normsys": "code1", "histosys": "code0"}
        codes = {kind: settings.get(kind, {}).get("interpcode", code) for kind, code in older.items()}
        source, observed = _as_workspace(source), False
    elif path is None and not isinstance(source, Mapping):
        raise TypeError(f"load takes a path, dict, pyhf.Workspace or pyhf.Model, not {type(source).__name__}")
    try:
        spec = make_spec(
            _plain(source) if path is None else read_json(path),
            measurement=measurement,
            poi=poi,
            normsys=normsys or codes["normsys"],
            histosys=histosys or codes["histosys"],
            observed=observed,
        )
    except InputError as error:
        raise InputError(f"{path}: {error}" if path else str(error)) from None
    return from_spec(spec)


def from_spec(spec: Spec) -> Model:
    return Model(spec, *pack(spec), spec.data)


def _as_workspace(model: Any) -> dict[str, Any]:
    config = {"poi": model.config.poi_name, "parameters": model.spec.get("parameters", [])}
    measurements = [{"name": "measurement", "config": config}]
    return {"channels": model.spec["channels"], "observations": [], "measurements": measurements}


def _plain(document: Mapping[str, Any]) -> Any:
    """With NumPy's and JAX's arrays and scalars as Python's own."""

    def convert(value: Any) -> Any:
        if not hasattr(value, "tolist"):
            raise InputError(f"the workspace holds a {type(value).__name__}, which JSON has no place for")
        return value.tolist()

    return msgspec.to_builtins(dict(document), enc_hook=convert)
