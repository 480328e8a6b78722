"""The posterior container: the installed ArviZ's own, with one layout whichever sampler ran."""

import json
from collections.abc import Mapping, Sequence
from importlib import metadata
from typing import Any

import numpy as np
import xarray as xr

import dualmode
from dualmode.histfactory.likelihood import Likelihood
from dualmode.inference.settings import Settings

Labels = Mapping[str, Mapping[str, Sequence[Any] | None]]
"""For some variables, the names of their last axes, each with its labels or None."""

FORMAT_VERSION = 1

STATISTICS = ("diverging", "energy", "lp", "n_steps", "acceptance_rate", "step_size")
"""What `sample_stats` holds for a workspace."""


def make_posterior(
    variables: Mapping[str, Any],
    statistics: Mapping[str, Any],
    *,
    observed: Mapping[str, Any],
    labels: Labels,
    attrs: Mapping[str, Any],
    constant: Mapping[str, Any] | None = None,
) -> Any:
    groups = {
        "posterior": _dataset(variables, ("chain", "draw"), labels).assign_attrs(attrs),
        "sample_stats": _dataset(statistics, ("chain", "draw"), {}),
    }
    if observed:
        groups["observed_data"] = _dataset(observed, (), labels)
    if constant:
        groups["constant_data"] = _dataset(constant, (), labels)
    if int(metadata.version("arviz").split(".")[0]) >= 1:
        return xr.DataTree.from_dict(groups)
    import arviz

    return arviz.InferenceData(attrs=None, **groups)


def workspace_posterior(
    model: Likelihood, pars: Any, statistics: Mapping[str, Any], attrs: Mapping[str, Any]
) -> Any:
    """`pars` is (chain, draw, parameter), with the fixed parameters."""
    poi = {} if model.poi_index is None else {"poi": model.par_names[model.poi_index]}
    return make_posterior(
        {"pars": pars},
        {name: statistics[name] for name in STATISTICS},
        observed={"counts": model.counts},
        labels={"pars": {"parameter": model.par_names}, "counts": {"bin": model.bin_names}},
        attrs={**attrs, **poi, **_overrides(model), "workspace_digest": model.spec.digest},
    )


def _overrides(model: Likelihood) -> dict[str, str]:
    return {"priors": json.dumps(dict(model.spec.overrides))} if model.spec.overrides else {}


def run_attributes(
    sampler: str, settings: Settings, seconds: float, libraries: Sequence[str], preconditioned: bool
) -> dict[str, Any]:
    """What a posterior records of the run that made it."""
    chosen = {name: value for name, value in settings.keywords().items() if name != "progress"}
    chosen["target_accept"] = settings.target_accept or "auto"
    return {
        "dualmode_format": FORMAT_VERSION,
        "dualmode_version": dualmode.__version__,
        **{f"{library}_version": metadata.version(library) for library in libraries},
        "sampler": sampler,
        "simd": dualmode.simd.current(),
        "seconds": seconds,
        "preconditioned": int(preconditioned),
        **{name: int(value) if isinstance(value, bool) else value for name, value in chosen.items()},
    }


def _dataset(arrays: Mapping[str, Any], leading: Sequence[str], labels: Labels) -> xr.Dataset:
    variables = {}
    for name, values in arrays.items():
        values, last = np.asarray(values), labels.get(name, {})
        unnamed = (f"{name}_dim_{i}" for i in range(values.ndim - len(leading) - len(last)))
        dims = [*leading, *unnamed, *last]
        coords = {
            dim: list(last.get(dim) or range(size)) for dim, size in zip(dims, values.shape, strict=True)
        }
        variables[name] = xr.DataArray(values, coords, dims)
    return xr.Dataset(variables)
