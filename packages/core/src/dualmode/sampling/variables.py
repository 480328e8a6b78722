"""Finds the draws in what `sample` returns, without importing xarray."""

from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from xarray import DataArray

    from dualmode.sampling.posterior import Posterior


def variables_of(posterior: "Posterior") -> Mapping[Hashable, "DataArray"]:
    """The draws of each variable, or an error that says what was given instead."""
    try:
        return posterior["posterior"].data_vars
    except (TypeError, KeyError, IndexError, ValueError):
        raise TypeError(
            "this takes all of what `sample` returns, with its group 'posterior'; "
            f"this {type(posterior).__name__} has none"
        ) from None
