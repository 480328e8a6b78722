"""A problem as a plain JAX density over real vectors, for any of BlackJAX's algorithms."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from dualmode.arrays import Floats, Tensor
from dualmode.density.problem import MakesProblem, Problem, as_problem
from dualmode.sampling.starts import checked_chart


class Unconstrained(NamedTuple):
    """A log density with no bounds, and the maps to and from the model's parameters."""

    logdensity: Callable[[Tensor], jax.Array]
    """The model's and the transform's Jacobian, which makes the prior flat within the bounds."""
    init: Floats
    """The model's starting point, moved off any bound."""
    constrain: Callable[[Tensor], jax.Array]
    """To all of the model's parameters, the fixed ones included."""
    unconstrain: Callable[[Tensor], Tensor]
    names: list[str]
    """Of the parameters that are sampled."""


def unconstrained(model: Problem | MakesProblem) -> Unconstrained:
    """Turns a workspace or a `Problem` into a log density without bounds, for any BlackJAX algorithm.

    The density takes (..., n_free), with an entry for each parameter that isn't held. Its functions have
    derivatives to second order.

    >>> from dualmode import histfactory
    >>> density = unconstrained(histfactory.load(histfactory.example()))
    >>> jax.grad(density.logdensity)(density.init).shape
    (72,)
    """
    problem = as_problem(model)
    chart = checked_chart(problem)
    source = np.zeros(problem.size, int)  # for each parameter that is sampled, its place in u
    source[chart.index] = np.arange(chart.size)

    def constrain(u: Tensor) -> jax.Array:
        free, _ = chart.bounds.constrain(u, jnp)
        return jnp.where(problem.held, problem.init, free[..., source])

    def logdensity(u: Tensor) -> jax.Array:
        _, log_slopes = chart.bounds.constrain(u, jnp)
        density = jnp.vectorize(problem.density(in_jax=True), signature="(n)->()")
        return density(constrain(u)) + log_slopes.sum(-1)

    def unconstrain(pars: Tensor) -> Tensor:
        return chart.bounds.unconstrain(pars[..., chart.index], jnp)

    names = [problem.names[index] for index in chart.index]
    return Unconstrained(logdensity, np.zeros(chart.size), constrain, unconstrain, names)
