"""The Hessian of a whole PyMC model."""

from collections.abc import Mapping

import numpy as np
import pymc as pm
import xarray as xr
from numpy.typing import ArrayLike
from pymc.model.transform.conditioning import remove_value_transforms

from dualmode.plugin import labelled_hessian, require_point
from dualmode_pymc.flat import FlatModel, compile_briefly, parameter_names


def hessian(model: pm.Model, point: Mapping[str, ArrayLike], *, unconstrained: bool = False) -> xr.DataArray:
    """The Hessian of the model's log density (not negated), with named rows and columns.

    By default `point` holds the free variables by name. With `unconstrained`, it holds their transformed
    values, as `model.initial_point()` does, and the density includes the transforms' Jacobians. Other
    entries are ignored, so the result of `pm.find_MAP` serves either way.

    >>> with pm.Model() as model:
    ...     _ = pm.Normal("x", sigma=0.5)
    >>> hessian(model, {"x": 0.0}).sel(row="x", column="x").item()
    -4.0
    """
    model = model if unconstrained else remove_value_transforms(model)
    require_point(point, [value.name for value in model.value_vars])
    shapes = {value.name: np.shape(point[value.name]) for value in model.continuous_value_vars}
    flat = FlatModel(model, shapes)
    vector = flat.vector()
    held = model.discrete_value_vars
    function = compile_briefly([vector, *held], flat.hessian(vector))
    matrix = function(flat.ravel(point), *(point[value.name] for value in held))
    return labelled_hessian(matrix, flat.shapes, parameter_names(model))
