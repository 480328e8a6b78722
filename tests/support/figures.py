"""Posteriors to draw, and ways to read a figure."""

import numpy as np
import xarray as xr
from matplotlib.patches import StepPatch
from matplotlib.text import Text


def posterior_of(names, chains):
    """`chains` has the axes (chain, draw, parameter)."""
    pars = xr.DataArray(chains, dims=("chain", "draw", "parameter"), coords={"parameter": list(names)})
    draws = xr.Dataset({"pars": pars}, attrs={"replaced_yields": "[]"})
    return xr.DataTree.from_dict({"posterior": draws})


def normal_posterior(names, mean, covariance, draws=1000, seed=0):
    return posterior_of(names, np.random.default_rng(seed).multivariate_normal(mean, covariance, (4, draws)))


def texts(figure):
    figure.draw_without_rendering()
    return [text.get_text() for text in figure.findobj(Text) if text.get_visible() and text.get_text()]


def row_names(axes):
    """From the top down."""
    return [label.get_text() for label in axes.get_yticklabels()]


def steps(axes):
    """Each histogram's heights, edges and baseline, in the order of drawing."""
    return [patch.get_data() for patch in axes.patches if isinstance(patch, StepPatch)]
