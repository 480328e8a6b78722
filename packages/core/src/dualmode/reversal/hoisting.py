"""Turns a user's function into one of flat arrays alone, with nothing hidden in its closure."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.extend.core import Jaxpr

from dualmode.arrays import PyTree
from dualmode.primitives.partial import Arrays


class Hoisted(NamedTuple):
    """A traced function of flat arrays. What it closed over is passed in, so that it gets derivatives too."""

    jaxpr: Jaxpr
    n_consts: int

    def __call__(self, consts: Arrays, *args: jax.Array) -> list[jax.Array]:
        return jax.core.eval_jaxpr(self.jaxpr, list(consts), *args)


def hoist(f: Callable[..., PyTree], *args: PyTree) -> tuple[Hoisted, list[jax.Array], PyTree]:
    """The traced function, the values that it closed over, and the shapes of its result."""
    closed, shapes = jax.make_jaxpr(f, return_shape=True)(*args)
    return Hoisted(closed.jaxpr, len(closed.consts)), list(closed.consts), shapes


def as_arrays(tree: PyTree) -> PyTree:
    """Each leaf as an array with no weak type, which would change between a step's input and its output."""
    return jax.tree.map(lambda x: jnp.asarray(x, jnp.asarray(x).dtype), tree)


def is_smooth(x: jax.Array | jax.ShapeDtypeStruct) -> bool:
    """Whether it has a derivative, as floats of every width have."""
    return jnp.issubdtype(x.dtype, jnp.inexact)
