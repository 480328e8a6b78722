"""The posterior container: the installed ArviZ's own, with one layout whichever sampler ran."""

import json
from collections.abc import Mapping, Sequence
from importlib import metadata
from typing import Any

import numpy as np
import xarray as xr

import dualmode
from dualmode.histfactory.likelihood import Likelihood
from dualmode.histfactory.model import poisson
from dualmode.sampling.naming import SAMPLE_DIMS, Axes, Naming
from dualmode.sampling.settings import Settings

FORMAT_VERSION = 1

STATISTICS = ("diverging", "energy", "lp", "n_steps", "acceptance_rate", "step_size")
"""What `sample_stats` holds for a workspace."""


def make_posterior(
    variables: Mapping[str, Any],
    statistics: Mapping[str, Any],
    *,
    naming: Naming,
    attrs: Mapping[str, Any],
    observed: Mapping[str, Any] | None = None,
    constant: Mapping[str, Any] | None = None,
    log_likelihood: Mapping[str, Any] | None = None,
) -> Any:
    groups = {
        "posterior": _dataset(variables, SAMPLE_DIMS, naming).assign_attrs(attrs),
        "sample_stats": _dataset(statistics, SAMPLE_DIMS, Naming.of(dict.fromkeys(statistics, ()))),
    }
    if observed:
        groups["observed_data"] = _dataset(observed, (), naming)
    if constant:
        groups["constant_data"] = _dataset(constant, (), naming)
    if log_likelihood:
        groups["log_likelihood"] = _dataset(log_likelihood, SAMPLE_DIMS, naming)
    if int(metadata.version("arviz").split(".")[0]) >= 1:
        return xr.DataTree.from_dict(groups)
    import arviz

    return arviz.InferenceData(attrs=None, **groups)


def workspace_posterior(
    model: Likelihood,
    pars: np.ndarray,
    statistics: Mapping[str, Any],
    attrs: Mapping[str, Any],
    log_likelihood: bool,
) -> Any:
    """`pars` is (chain, draw, parameter), with the fixed parameters."""
    poi = {} if model.poi_index is None else {"poi": model.par_names[model.poi_index]}
    shapes = {"pars": pars.shape[2:], "counts": (model.n_bins,)}
    labels = {"pars": {"parameter": model.par_names}, "counts": {"bin": model.bin_names}}
    terms = {}
    if log_likelihood:
        counts = np.asarray(model.counts, float)
        terms["counts"] = np.stack([poisson.log_density(counts, model.numpy_yields(chain)) for chain in pars])
    return make_posterior(
        {"pars": pars},
        {name: statistics[name] for name in STATISTICS},
        naming=Naming.of(shapes, labels),
        attrs={**attrs, **poi, **_overrides(model), "workspace_digest": model.spec.digest},
        observed={"counts": model.counts},
        log_likelihood=terms,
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


def _dataset(arrays: Mapping[str, Any], leading: Sequence[str], naming: Naming) -> xr.Dataset:
    variables = {}
    for name, given in arrays.items():
        values = np.asarray(given)
        axes: Axes = {dim: range(size) for dim, size in zip(leading, values.shape, strict=False)}
        axes |= naming.axes_of(name, values.shape[len(leading) :])
        coords = {dim: list(labels) for dim, labels in axes.items()}
        variables[naming.stored[name]] = xr.DataArray(values, coords, list(axes))
    return xr.Dataset(variables)
