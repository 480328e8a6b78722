"""Finds a workspace's parameters in a posterior, which may be that of a user's own model."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from dualmode.errors import InputError

if TYPE_CHECKING:
    from xarray import DataArray

    from dualmode.sampling.posterior import Posterior


def draws_of(names: Sequence[str], posterior: "Posterior") -> "DataArray":
    """With the axes (chain, draw, parameter), from the one variable whose last axis has all these labels."""
    holders = {
        str(name): draws
        for name, draws in posterior["posterior"].data_vars.items()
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
    return draws.rename({draws.dims[-1]: "parameter"}).sel(parameter=list(names))
