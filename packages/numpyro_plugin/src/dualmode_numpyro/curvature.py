"""The Hessian of a whole NumPyro model."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from jax.flatten_util import ravel_pytree
from numpyro import handlers
from numpyro.infer import init_to_feasible
from numpyro.infer.util import log_density, potential_energy

from dualmode.plugin import labelled_hessian, require_point


def hessian(
    model: Callable[..., Any],
    point: Mapping[str, Any],
    *,
    unconstrained: bool = False,
    model_args: Sequence[Any] = (),
    model_kwargs: Mapping[str, Any] | None = None,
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
    bound, latent = functools.partial(model, *model_args, **(model_kwargs or {})), {}

    def find_sites() -> None:
        trace = handlers.trace(
            handlers.substitute(handlers.seed(bound, 0), substitute_fn=init_to_feasible)
        ).get_trace()
        for name, site in trace.items():
            if site["type"] == "sample" and not site["is_observed"]:
                latent[name] = site["fn"].support.is_discrete, site.get("labels", {})

    jax.eval_shape(find_sites)
    require_point(point, list(latent))
    names = [name for name, (discrete, _) in latent.items() if not discrete]
    held = handlers.condition(bound, {name: point[name] for name in latent if name not in names})
    start, unravel = ravel_pytree([jnp.asarray(point[name], float) for name in names])

    def density(vector: jax.Array) -> jax.Array:
        values = dict(zip(names, unravel(vector), strict=True))
        return (
            -potential_energy(held, (), {}, values) if unconstrained else log_density(held, (), {}, values)[0]
        )

    labels = {name: rows for name in names for rows in latent[name][1].values()}
    return labelled_hessian(
        jax.jit(jax.hessian(density))(start), {name: np.shape(point[name]) for name in names}, labels
    )
