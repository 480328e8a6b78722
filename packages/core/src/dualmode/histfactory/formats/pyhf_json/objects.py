"""Turns a `pyhf.Model` back into a workspace.

A model is more than its `spec`: it has options, and can be changed once it is built. Whatever of that
affects its answers is written into the workspace, or refused by name. pyhf is imported only once one of its
models is at hand.
"""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from dualmode.errors import InputError
from dualmode.histfactory.formats.files import Json, read_document
from dualmode.histfactory.formats.pyhf_json import schema
from dualmode.histfactory.formats.pyhf_json.checks import check_size, checked_channels
from dualmode.histfactory.formats.pyhf_json.parameters import find_parameters
from dualmode.histfactory.model.parameters import Parameters

if TYPE_CHECKING:
    import pyhf

_Values: TypeAlias = list[float] | list[list[float]] | list[bool]
"""One field of a setting: a number, a pair of bounds or a flag for each parameter."""

_LIKELIHOOD_METHODS = ("logpdf", "make_pdf", "expected_data", "expected_actualdata")

# pyhf derives some of these by its own arithmetic, and keeps its tensors in float32 on request.
_TENSOR_TOLERANCE = 1e-6
_TOLERANCES = {"auxdata": 1e-12, "sigmas": _TENSOR_TOLERANCE, "factors": _TENSOR_TOLERANCE}


def is_pyhf_model(source: object) -> bool:
    return hasattr(source, "spec") and hasattr(source, "config")


def refuse_unsupported(model: "pyhf.Model") -> None:
    """Raises an `InputError` if the model's rates are not those of plain HistFactory on its `spec`."""
    import pyhf

    for option in ("clip_sample_data", "clip_bin_data"):
        floor = getattr(model.main_model, option)
        if floor is not None:
            raise InputError(
                f"the pyhf.Model is clipped ({option}={floor}), and dualmode doesn't clip rates; "
                f"build it without {option}"
            )
    for name, kind in model.config.modifiers:
        _, standard_applier = pyhf.modifiers.histfactory_set.get(kind, (None, None))
        if type(model.main_model.modifiers_appliers[kind]) is not standard_applier:
            raise InputError(
                f"{kind} {name!r} is a custom modifier from the pyhf.Model's modifier_set, and dualmode has "
                "only pyhf's own; express it with those, or compute the sample's yields for `with_yields`"
            )
    for method in _LIKELIHOOD_METHODS:
        function = getattr(getattr(model, method), "__func__", None)
        if function is not getattr(pyhf.Model, method):
            raise InputError(f"the model replaces pyhf.Model.{method}; give a plain pyhf.Model")
    _refuse_other_rates(model)


def interpolation_codes(model: "pyhf.Model") -> dict[str, str]:
    """The codes that the model uses, for those of normsys and histosys that its modifier set has."""
    appliers = model.main_model.modifiers_appliers
    return {
        kind: appliers[kind].interpcode
        for kind in ("normsys", "histosys")
        if hasattr(appliers.get(kind), "interpcode")
    }


def as_workspace(model: "pyhf.Model") -> dict[str, Json]:
    """A workspace without observations, whose one measurement has the model's present settings."""
    refuse_unsupported(model)
    config = {"poi": model.config.poi_name, "parameters": model.spec.get("parameters", [])}
    measurements = [{"name": "measurement", "config": config}]
    document: dict[str, Json] = read_document(
        {"channels": model.spec["channels"], "observations": [], "measurements": measurements}
    )
    workspace = schema.parse(document)
    check_size(workspace.channels)
    [measurement] = workspace.measurements
    implied = find_parameters(checked_channels(workspace.channels), measurement.config.parameters).parameters
    _refuse_other_parameters(model, implied)

    config = document["measurements"][0]["config"]
    config["parameters"] = _updated_settings(config["parameters"], model, implied)
    return document


def _updated_settings(written: list[Json], model: "pyhf.Model", implied: Parameters) -> list[Json]:
    """The spec's settings, with whatever has been changed on the model since.

    Only what differs is written, so that an untouched model keeps the digest of its spec.
    """
    settings = {setting["name"]: setting for setting in written}
    implied_settings = _implied_settings(implied)
    for name, key, values in _present_settings(model):
        if _agree(values, implied_settings[name].get(key, []), _TOLERANCES.get(key, 0.0)):
            continue
        is_one_flag = key == "fixed" and len(set(values)) == 1
        setting = settings.setdefault(name, {"name": name})
        setting[key] = values[0] if is_one_flag else values
    return list(settings.values())


def _refuse_other_rates(model: "pyhf.Model") -> None:
    config = model.config
    rates = np.asarray(model.main_model.nominal_rates)[0, :, 0]  # (sample, bin), for any batch size
    rows = dict(zip(config.samples, rates, strict=True))
    for channel in model.spec["channels"]:
        bins = config.channel_slices.get(channel["name"], slice(0))
        for sample in channel["samples"]:
            row = rows.get(sample["name"], np.empty(0))
            if not _agree(row[bins], sample["data"], _TENSOR_TOLERANCE):
                raise InputError(
                    f"channel {channel['name']!r}, sample {sample['name']!r}: the pyhf.Model's nominal_rates "
                    "differ from its spec, so one was changed after it was built; build it again"
                )


def _refuse_other_parameters(model: "pyhf.Model", implied: Parameters) -> None:
    config = model.config
    if config.par_order != list(implied.slices):
        raise InputError(
            "the pyhf.Model's parameters are not those of its spec, in pyhf's usual order; "
            "build it again, with the default modifier_set"
        )
    for name, part in implied.slices.items():
        size = config.param_set(name).n_parameters
        needed = part.stop - part.start
        if size != needed:
            raise InputError(
                f"{implied.kinds[name]} {name!r} needs {needed} parameters, and the pyhf.Model has {size}, "
                "as pyhf counts the bins of the first channel only; load the workspace instead"
            )
    if len(config.auxdata) != len(implied.constraints):
        raise InputError(
            f"the pyhf.Model has {len(config.auxdata)} auxdata for {len(implied.constraints)} constraints; "
            "give one for each"
        )


def _present_settings(model: "pyhf.Model") -> Iterator[tuple[str, str, _Values]]:
    """Each parameter set's name, a key of a measurement's settings, and the values that pyhf now uses."""
    config = model.config
    for name in config.par_order:
        paramset = config.param_set(name)
        yield name, "inits", [float(start) for start in paramset.suggested_init]
        yield name, "bounds", [_as_bounds(*bounds) for bounds in paramset.suggested_bounds]
        yield name, "fixed", [bool(flag) for flag in paramset.suggested_fixed]

    # pyhf copies these out of the parameter sets when it builds the model, and then reads only its copies.
    normal = model.constraint_model.constraints_gaussian
    poisson = model.constraint_model.constraints_poisson
    remaining = {
        "auxdata": iter(config.auxdata),
        "sigmas": iter(np.ravel(normal.sigmas) if normal.has_pdf() else ()),
        "factors": iter(np.ravel(poisson.batched_factors) if poisson.has_pdf() else ()),
    }
    for name in config.auxdata_order:
        paramset = config.param_set(name)
        width_key = "sigmas" if paramset.pdf_type == "normal" else "factors"
        for key in ("auxdata", width_key):
            yield name, key, [float(next(remaining[key])) for _ in range(paramset.n_parameters)]


def _implied_settings(parameters: Parameters) -> dict[str, dict[str, _Values]]:
    """By parameter set, the values that dualmode finds from the spec alone."""
    constraints = {constraint.index: constraint for constraint in parameters.constraints}
    settings = {}
    for name, part in parameters.slices.items():
        terms = [constraints[index] for index in range(part.start, part.stop) if index in constraints]
        settings[name] = {
            "inits": parameters.init[part].tolist(),
            "bounds": parameters.bounds[part].tolist(),
            "fixed": parameters.fixed[part].tolist(),
            "auxdata": [term.auxdata for term in terms],
            "sigmas": [term.width for term in terms if term.kind == "normal"],
            "factors": [term.factor for term in terms if term.kind == "poisson"],
        }
    return settings


def _as_bounds(lower: float | None, upper: float | None) -> list[float]:
    """A pair of bounds, with an infinity where pyhf's optimisers take None for an open end."""
    return [-math.inf if lower is None else float(lower), math.inf if upper is None else float(upper)]


def _agree(first: ArrayLike, second: ArrayLike, tolerance: float) -> bool:
    """Whether two arrays are equal to a relative `tolerance`. Unless that is 0, float32 may underflow."""
    first, second = np.asarray(first, float), np.asarray(second, float)
    tiny = float(np.finfo(np.float32).tiny) if tolerance else 0.0
    return first.shape == second.shape and np.allclose(
        first, second, rtol=tolerance, atol=tiny, equal_nan=True
    )
