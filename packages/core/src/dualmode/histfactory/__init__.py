"""HistFactory likelihoods, from pyhf's JSON workspaces, on native kernels."""

from dualmode.histfactory.example_workspace import example
from dualmode.histfactory.loading import load
from dualmode.histfactory.model import Model
from dualmode.histfactory.parameters import Constraint
from dualmode.histfactory.poisson import draw as draw_counts
from dualmode.histfactory.prior import Partition, Prior, default_bounds, default_prior, partition

__all__ = [
    "Constraint",
    "Model",
    "Partition",
    "Prior",
    "default_bounds",
    "default_prior",
    "draw_counts",
    "example",
    "load",
    "partition",
]
