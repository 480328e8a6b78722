"""The Hessian of a whole NumPyro model."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from jax.flatten_util import ravel_pytree
from jax.typing import ArrayLike
from numpyro import handlers
from numpyro.infer import init_to_feasible
from numpyro.infer.util import log_density, potential_energy

from dualmode.plugin import labelled_hessian, require_point


def hessian(
    model: Callable[..., object],
    point: Mapping[str, ArrayLike],
    *,
    unconstrained: bool = False,
    model_args: Sequence[object] = (),
    model_kwargs: Mapping[str, object] | None = None,
) -> xr.DataArray:
    """The Hessian of the model's log density (not negated), with named rows and columns.

    `point` holds the latent sites by name; other entries are ignored. With `unconstrained`, its values
    are unconstrained ones, and the density includes the transforms' Jacobians.

    >>> import numpyro
    >>> def model():
    ...     numpyro.sample("x", numpyro.distributions.Normal(0, 0.5))
    >>> hessian(model, {"x": 0.0}).sel(row="x", column="x").item()
    -4.0
    """
    bound = functools.partial(model, *model_args, **(model_kwargs or {}))
    latent = _latent_sites(bound)
    require_point(point, list(latent))
    names = [name for name, site in latent.items() if not site.is_discrete]
    held = handlers.condition(bound, {name: point[name] for name in latent if name not in names})
    start, unravel = ravel_pytree([jnp.asarray(point[name], float) for name in names])

    def density(vector: jax.Array) -> jax.Array:
        values = dict(zip(names, unravel(vector), strict=True))
        if unconstrained:
            return -potential_energy(held, (), {}, values)
        total, _ = log_density(held, (), {}, values)
        return total

    shapes = {name: np.shape(point[name]) for name in names}
    labels = {name: rows for name in names for rows in latent[name].labels.values()}
    return labelled_hessian(jax.jit(jax.hessian(density))(start), shapes, labels)


class _Latent(NamedTuple):
    is_discrete: bool
    labels: dict[str, list[str]]
    """Of its last axis, by that axis's name, if it comes from `priors`."""


def _latent_sites(model: Callable[[], object]) -> dict[str, _Latent]:
    """The unobserved sample sites, by name. The model is traced for shapes alone, so nothing is computed."""
    latent = {}

    def find() -> None:
        started = handlers.substitute(handlers.seed(model, 0), substitute_fn=init_to_feasible)
        for name, site in handlers.trace(started).get_trace().items():
            if site["type"] == "sample" and not site["is_observed"]:
                latent[name] = _Latent(site["fn"].support.is_discrete, site.get("labels", {}))

    jax.eval_shape(find)
    return latent
