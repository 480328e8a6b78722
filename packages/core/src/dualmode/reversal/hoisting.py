"""Turns a user's function into one of flat arrays alone, with nothing hidden in its closure."""

import functools
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import ShapedArray
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal, Var

from dualmode.arrays import PyTree
from dualmode.primitives.partial import Arrays


@dataclass(frozen=True, eq=False)
class Hoisted:
    """A traced function of flat arrays. What it closed over is passed in, so that it gets derivatives too.

    Two that compute alike are equal, so an eager call with a new closure finds the code of the last one.
    """

    jaxpr: Jaxpr
    n_consts: int

    def __call__(self, consts: Arrays, *args: jax.Array) -> list[jax.Array]:
        operands = [*consts, *args]
        split = len(self.jaxpr.constvars)
        return jax.core.eval_jaxpr(self.jaxpr, operands[:split], *operands[split:])

    @functools.cached_property
    def _identity(self) -> Hashable:
        return self.n_consts, _structure_of_jaxpr(self.jaxpr)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Hoisted) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)


def hoist(f: Callable[..., PyTree], *args: PyTree) -> tuple[Hoisted, list[jax.Array], PyTree]:
    """The traced function, the values that it closed over, and the shapes of its result."""
    closed, shapes = jax.make_jaxpr(f, return_shape=True)(*args)
    return Hoisted(closed.jaxpr, len(closed.consts)), list(closed.consts), shapes


def without_numbers(hoisted: Hoisted) -> tuple[Hoisted, list[jax.Array]]:
    """The function with its floats as further consts, and those. JAX writes a scalar into the code."""
    if not jax.sharding.get_abstract_mesh().empty:  # where a literal fits any placement, and an array doesn't
        return hoisted, []
    jaxpr = hoisted.jaxpr
    numbers: dict[Var, jax.Array] = {}

    def as_variable(atom: Var | Literal) -> Var | Literal:
        aval = cast(ShapedArray, atom.aval)
        if not (isinstance(atom, Literal) and jnp.issubdtype(aval.dtype, jnp.inexact)):
            return atom
        variable = Var(aval)
        numbers[variable] = cast(jax.Array, np.asarray(atom.val, aval.dtype))
        return variable

    eqns = [eqn.replace(invars=list(map(as_variable, eqn.invars))) for eqn in jaxpr.eqns]
    constvars = [*jaxpr.constvars, *numbers]
    general = Jaxpr(
        [],
        [*constvars, *jaxpr.invars],
        jaxpr.outvars,
        eqns,
        jaxpr.effects,
        jaxpr.debug_info.with_unknown_names(),
    )
    return Hoisted(general, len(constvars)), list(numbers.values())


def _structure(part: object) -> Hashable:
    """All that decides what a jaxpr, or a parameter of one of its equations, computes."""
    if isinstance(part, Jaxpr | ClosedJaxpr):
        return _structure_of_jaxpr(getattr(part, "jaxpr", part)), _structure(getattr(part, "consts", ()))
    if isinstance(part, tuple | list):
        return type(part), *map(_structure, part)
    if isinstance(part, np.ndarray):
        return part.dtype, part.shape, part.tobytes()
    return (type(part), part) if isinstance(part, Hashable) else object()


def _structure_of_jaxpr(jaxpr: Jaxpr) -> Hashable:
    places: dict[Var, int] = {}

    def atom(x: Var | Literal) -> Hashable:
        """A literal by its value, and a variable by the order in which it first appears."""
        if isinstance(x, Literal):
            return x.aval, np.asarray(x.val).tobytes()
        return x.aval, places.setdefault(x, len(places))

    def atoms(*listed: Var | Literal) -> Hashable:
        return tuple(map(atom, listed))

    inputs = atoms(*jaxpr.constvars, *jaxpr.invars)
    eqns = tuple(
        (eqn.primitive, _structure(sorted(eqn.params.items())), atoms(*eqn.invars, *eqn.outvars))
        for eqn in jaxpr.eqns
    )
    return inputs, eqns, atoms(*jaxpr.outvars)


def as_arrays(tree: PyTree) -> PyTree:
    """Each leaf as an array with no weak type, which would change between a step's input and its output."""
    return jax.tree.map(lambda x: jnp.asarray(x, jnp.asarray(x).dtype), tree)


def is_smooth(x: jax.Array | jax.ShapeDtypeStruct) -> bool:
    """Whether it has a derivative, as floats of every width have."""
    return jnp.issubdtype(x.dtype, jnp.inexact)
