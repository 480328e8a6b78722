"""A PyMC model as a plain JAX log density."""

import sys
import warnings
from collections.abc import Callable, Mapping
from typing import NamedTuple

import jax
import numpy as np
import pymc as pm
import pytensor
from jax.typing import ArrayLike
from pymc.util import get_default_varnames


class JaxModel(NamedTuple):
    """A PyMC model as JAX functions of a position, and the position to start at.

    A position is a dict of unconstrained values, under PyMC's names for them, such as `sigma_log__`.
    """

    logdensity: Callable[[Mapping[str, ArrayLike]], jax.Array]
    """With the Jacobians of the transforms."""
    init: dict[str, np.ndarray]
    constrain: Callable[[Mapping[str, ArrayLike]], dict[str, jax.Array]]
    """The free and deterministic variables at a position."""


def to_jax(model: pm.Model | None = None) -> JaxModel:
    """Converts a model, kernels included, with PyMC's own conversion. `pm.Data` keep their present values.

    >>> with pm.Model() as model:
    ...     _ = pm.HalfNormal("sigma")
    >>> logdensity, init, constrain = to_jax(model)
    >>> list(jax.grad(logdensity)(init))
    ['sigma_log__']
    """
    model = pm.modelcontext(model)
    floatx = pytensor.config.floatX
    if floatx == "float32" and jax.dtypes.canonicalize_dtype(float) == "float64":
        switched = "" if "pytensor.link.jax.dispatch" in sys.modules else ", and PyTensor now turns it off"
        warnings.warn(
            f"PyTensor's floatX is float32, so this density has float32 digits although JAX has float64 on"
            f'{switched}. Set pytensor.config.floatX = "float64" before building the model.',
            stacklevel=2,
        )
    from pymc.sampling.jax import get_jaxified_graph

    require_precision(floatx)
    recorded = list(get_default_varnames(model.unobserved_value_vars, include_transformed=False))
    logp = get_jaxified_graph(model.value_vars, [model.logp()])
    expand = get_jaxified_graph(model.value_vars, recorded)
    dtypes = {value.name: value.dtype for value in model.value_vars}

    def values(position: Mapping[str, ArrayLike]) -> list[jax.Array]:
        require_precision(floatx)
        return [
            jax.numpy.asarray(position[name], jax.dtypes.canonicalize_dtype(dtype))
            for name, dtype in dtypes.items()
        ]

    def logdensity(position: Mapping[str, ArrayLike]) -> jax.Array:
        [total] = logp(*values(position))
        return total

    def constrain(position: Mapping[str, ArrayLike]) -> dict[str, jax.Array]:
        arrays = expand(*values(position))
        return {variable.name: array for variable, array in zip(recorded, arrays, strict=True)}

    return JaxModel(logdensity, model.initial_point(), constrain)


def require_precision(dtype: str) -> None:
    """Raises an error if JAX would round a graph of this dtype to a narrower one."""
    if np.dtype(dtype).kind in "fc" and jax.dtypes.canonicalize_dtype(dtype) != dtype:
        raise TypeError(
            f"the PyTensor graph is in {dtype}, but JAX has float64 off and would drop half the digits. Call "
            'jax.config.update("jax_enable_x64", True), or build the model with floatX = "float32".'
        )
