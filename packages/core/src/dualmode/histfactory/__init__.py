"""HistFactory likelihoods, from pyhf's JSON workspaces, on native kernels."""

from typing import TYPE_CHECKING

from dualmode.lazy import importer

if TYPE_CHECKING:
    from dualmode.histfactory.example_workspace import example
    from dualmode.histfactory.model import Model, load
    from dualmode.histfactory.parameters import Constraint
    from dualmode.histfactory.patches import Patchset, read_patchset
    from dualmode.histfactory.prior import Partition, Prior, default_bounds, default_prior, partition
    from dualmode.histfactory.toys import draw_counts

_HOMES = {
    "example_workspace": ["example"],
    "model": ["Model", "load"],
    "parameters": ["Constraint"],
    "patches": ["Patchset", "read_patchset"],
    "prior": ["Partition", "Prior", "default_bounds", "default_prior", "partition"],
    "toys": ["draw_counts"],
}

__all__ = [
    "Constraint",
    "Model",
    "Partition",
    "Patchset",
    "Prior",
    "default_bounds",
    "default_prior",
    "draw_counts",
    "example",
    "load",
    "partition",
    "read_patchset",
]

if not TYPE_CHECKING:
    __getattr__ = importer(__name__, _HOMES)


def __dir__() -> list[str]:
    return sorted(__all__)
