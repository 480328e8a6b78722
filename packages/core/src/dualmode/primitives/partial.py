"""Derivatives of a JAX function of flat arrays, by some of its arguments. The others stay as they are."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

import jax

from dualmode.primitives.placement import placed_like

Arrays: TypeAlias = Sequence[jax.Array]
ByIndex: TypeAlias = Mapping[int, jax.Array]
"""Some of a list of arrays, such as the tangents that aren't zero."""


def replaced(args: Arrays, changes: ByIndex) -> list[jax.Array]:
    return [changes.get(i, x) for i, x in enumerate(args)]


def pushed_forward(f: Callable[..., ByIndex], tangents: ByIndex) -> Callable[..., ByIndex]:
    """The derivative of f along the tangents of some arguments, as a function of all the arguments."""

    def derivative(*args: jax.Array) -> ByIndex:
        def moved(moving: ByIndex) -> ByIndex:
            return f(*replaced(args, moving))

        _, pushed = jax.jvp(moved, ({i: args[i] for i in tangents},), (dict(tangents),))
        return pushed

    return derivative


def pull_back(
    f: Callable[..., Arrays | ByIndex], args: Arrays, wanted: Sequence[int], cotangents: ByIndex
) -> dict[int, jax.Array]:
    """The cotangents of the wanted arguments, from those of some results."""

    def weighted_results(moving: ByIndex) -> ByIndex:
        results = f(*replaced(args, moving))
        return {i: results[i] for i in cotangents}

    results, pull = jax.vjp(weighted_results, {i: args[i] for i in wanted})
    [pulled] = pull({i: placed_like(cotangent, results[i]) for i, cotangent in cotangents.items()})
    return pulled
