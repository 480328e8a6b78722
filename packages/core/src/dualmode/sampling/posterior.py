"""The posterior container: the installed ArviZ's own, with one layout whichever sampler ran."""

from collections.abc import Mapping, Sequence
from importlib import metadata
from typing import TypeAlias

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from dualmode.sampling.attributes import Attributes
from dualmode.sampling.naming import SAMPLE_DIMS, Axes, Naming
from dualmode.sampling.statistics import OUTCOMES

Posterior: TypeAlias = xr.DataTree
"""Before ArviZ 1 it is an `InferenceData`, whose groups are found by name in the same way."""

Variables: TypeAlias = Mapping[str, ArrayLike]


def make_posterior(
    variables: Variables,
    statistics: Variables,
    *,
    naming: Naming,
    attrs: Attributes,
    observed: Variables | None = None,
    constant: Variables | None = None,
    log_likelihood: Variables | None = None,
) -> Posterior:
    """Lays out a run's arrays in the installed ArviZ's container, under the names of `naming`.

    `variables`, `statistics` and `log_likelihood` have the leading axes (chain, draw), and `observed` and
    `constant` have none. `attrs` become those of the group "posterior".
    """
    groups = {
        "posterior": _dataset(variables, SAMPLE_DIMS, naming).assign_attrs(attrs),
        "sample_stats": _dataset(statistics, SAMPLE_DIMS, Naming.of(dict.fromkeys(statistics, ()))),
    }
    if "outcome" in statistics:  # as the CF conventions name the values of a flag
        flags = {"flag_values": np.arange(len(OUTCOMES), dtype=np.int8), "flag_meanings": " ".join(OUTCOMES)}
        groups["sample_stats"]["outcome"].attrs.update(flags)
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


def _dataset(arrays: Variables, leading: Sequence[str], naming: Naming) -> xr.Dataset:
    variables = {}
    for name, given in arrays.items():
        values = np.asarray(given)
        axes: Axes = {dim: range(size) for dim, size in zip(leading, values.shape, strict=False)}
        axes |= naming.axes_of(name, values.shape[len(leading) :])
        coords = {dim: list(labels) for dim, labels in axes.items()}
        variables[naming.stored[name]] = xr.DataArray(values, coords, list(axes))
    return xr.Dataset(variables)
