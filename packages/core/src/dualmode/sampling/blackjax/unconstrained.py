"""A workspace's posterior as a plain JAX density over real vectors."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from dualmode import histfactory
from dualmode.sampling.running import default_chart


class Unconstrained(NamedTuple):
    logdensity: Callable[[Any], jax.Array]
    """`model.logpdf` and the transform's Jacobian, which makes the prior flat within the bounds."""
    init: np.ndarray
    """The workspace's starting point, moved off any bound."""
    constrain: Callable[[Any], jax.Array]
    """To all of the model's parameters, the fixed ones included."""
    unconstrain: Callable[[Any], jax.Array]
    names: list[str]
    """Of the parameters that are sampled."""


def unconstrained(model: histfactory.Model) -> Unconstrained:
    """The functions take leading batch axes, and have derivatives to second order.

    >>> density = unconstrained(histfactory.load(histfactory.example()))
    >>> jax.grad(density.logdensity)(density.init).shape
    (72,)
    """
    chart = default_chart(model)
    source = np.zeros(len(model.init), int)  # for each parameter that is sampled, its place in u
    source[chart.index] = np.arange(chart.size)

    def constrain(u: Any) -> jax.Array:
        return jnp.where(model.held, model.init, chart.bounds.constrain(u, jnp)[0][..., source])

    return Unconstrained(
        lambda u: model.logpdf(constrain(u)) + chart.bounds.constrain(u, jnp)[1].sum(-1),
        np.zeros(chart.size),
        constrain,
        lambda pars: chart.bounds.unconstrain(pars[..., chart.index], jnp),
        [model.spec.parameters.names[index] for index in chart.index],
    )
