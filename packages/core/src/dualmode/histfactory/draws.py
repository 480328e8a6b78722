"""Finds a workspace's parameters and yields in a posterior, which may be that of a user's own model."""

import json
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from dualmode.arrays import Floats
from dualmode.errors import InputError, unknown_name
from dualmode.histfactory.model.binned import BinnedModel
from dualmode.histfactory.replacement import REPLACED_YIELDS
from dualmode.sampling.variables import variables_of

if TYPE_CHECKING:
    from xarray import DataArray

    from dualmode.sampling.posterior import Posterior


def draws_of(names: Sequence[str], posterior: "Posterior") -> "DataArray":
    """The (chain, draw, parameter) draws of the one variable whose last axis has all these labels."""
    holders = {
        str(name): draws
        for name, draws in variables_of(posterior).items()
        if draws.ndim == 3 and set(names) <= set(draws[draws.dims[-1]].values.tolist())
    }
    # A plugin's `priors` records the whole vector as NAME, and the part that it samples as NAME_free.
    for name in list(holders):
        holders.pop(f"{name}_free", None)
    if len(holders) != 1:
        found = f"each of {', '.join(map(repr, holders))} has" if holders else "no variable has"
        raise InputError(
            f"in this posterior, {found} the workspace's parameters, such as {names[0]!r}, along its last "
            "axis, and exactly one must; sample the workspace itself, or take its parameters from "
            "dualmode_numpyro.priors or dualmode_pymc.priors and sample with that plugin's `sample`"
        )
    [draws] = holders.values()
    draws = draws.rename({draws.dims[-1]: "parameter"})
    is_in_order = draws["parameter"].values.tolist() == list(names)
    return draws if is_in_order else draws.sel(parameter=list(names))  # which copies them


def doubt_about_yields(binned: BinnedModel, posterior: "Posterior", *, vouched_for: bool) -> str | None:
    """Why this model's yields may not be those that the posterior was sampled with."""
    group = posterior["posterior"]
    if REPLACED_YIELDS in group.attrs:
        replaced_here = {place.sample for place in binned.replaced}
        missing = [name for name in json.loads(group.attrs[REPLACED_YIELDS]) if name not in replaced_here]
        return f"the sampled model replaced the yields of {missing[0]!r}" if missing else None
    if "workspace_digest" in group.attrs or binned.replaced or vouched_for:
        return None
    return "this posterior doesn't record whether its model replaced any yields"


def yields_in(posterior: "Posterior", variables: Mapping[str, str]) -> dict[str, Floats]:
    """For each sample, its variable's draws, with all chains as one: (draw, bin)."""
    group, found = posterior["posterior"], {}
    for sample, name in variables.items():
        if name not in group.data_vars:
            raise unknown_name("variable of the posterior", name, list(map(str, group.data_vars)))
        values = np.asarray(group[name], float)
        found[sample] = values.reshape(values.shape[0] * values.shape[1], -1)
    return found
