"""What NumPyro expects of a distribution's leaves.

`scan`, plates and the wrappers of other distributions all treat one as a pytree, and add axes in front of
every leaf. So each leaf must start with all of the batch's axes, of length 1 where it is shared, and
whatever has no batch must not be a leaf. Afterward `batch_shape` can be out of date, so densities and
draws take their lengths from the leaves.
"""

import contextlib
import copy
from dataclasses import dataclass
from typing import Generic, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from numpyro.distributions import Distribution, constraints
from numpyro.distributions.batch_util import promote_batch_shape

from dualmode.plugin import is_traced

T = TypeVar("T")


class Batched(Distribution):
    """A distribution that can tell its batch shape from its leaves."""

    def leaf_batch_shapes(self) -> list[tuple[int, ...]]:
        """The shape of each leaf, without the axes that belong to one event."""
        raise NotImplementedError

    def current_batch_shape(self) -> tuple[int, ...]:
        """The batch shape that the leaves have now, which `batch_shape` may lag behind."""
        return jnp.broadcast_shapes(*self.leaf_batch_shapes())

    def shape_of_draws(self, sample_shape: tuple[int, ...]) -> tuple[int, ...]:
        """The axes in front of each drawn event.

        Axes that the leaves gained after `batch_shape` was set broadcast against `sample_shape`, as in
        NumPyro's own distributions. A wrapper that added them asks for them again through `expand`.
        """
        current = self.current_batch_shape()
        gained = max(0, len(current) - len(self.batch_shape))
        return jnp.broadcast_shapes((*sample_shape, *current[gained:]), current)


@promote_batch_shape.register
def _after_a_scan(distribution: Batched) -> Batched:
    promoted = copy.copy(distribution)
    promoted._batch_shape = jnp.broadcast_shapes(distribution.batch_shape, distribution.current_batch_shape())
    return promoted


def with_rank(tree: T, rank: int) -> T:
    """Gives each leaf at least this many axes, by adding some in front. A known value stays known."""

    def padded(x: ArrayLike) -> ArrayLike:
        if np.ndim(x) >= rank:
            return x
        shape = (1,) * (rank - np.ndim(x)) + np.shape(x)
        if isinstance(x, np.ndarray | np.generic):
            return np.reshape(x, shape)
        with contextlib.nullcontext() if is_traced(x) else jax.ensure_compile_time_eval():
            return jnp.reshape(x, shape)  # which keeps a Python number weakly typed

    return jax.tree.map(padded, tree)


def bounds_with_batch_rank(
    support: constraints.Constraint, batch_rank: int, event_rank: int
) -> constraints.Constraint:
    """The support, with at least this many batch axes on each array that it holds."""
    return jax.tree.map(
        lambda bound: with_rank(bound, batch_rank + _event_axes(bound, event_rank)),
        support,
        is_leaf=_is_total,
    )


def batch_shapes_of_bounds(support: constraints.Constraint, event_rank: int) -> list[tuple[int, ...]]:
    """The batch shape of each array that the support holds."""
    return [
        leading_shape(array, _event_axes(bound, event_rank))
        for bound in jax.tree.leaves(support, is_leaf=_is_total)
        for array in jax.tree.leaves(bound)
    ]


def leading_shape(array: ArrayLike, event_rank: int) -> tuple[int, ...]:
    """An array's shape, without the axes of one event."""
    return np.shape(array)[: max(0, np.ndim(array) - event_rank)]


def _is_total(bound: object) -> bool:
    """Of NumPyro's constraints that hold arrays, only this one bounds a sum rather than each element."""
    return isinstance(bound, constraints.multinomial)


def _event_axes(bound: object, event_rank: int) -> int:
    return event_rank - 1 if _is_total(bound) else event_rank


@dataclass(frozen=True, eq=False)
class Constant(Generic[T]):
    """NumPy arrays in the static part of a pytree, where nothing stacks or copies them."""

    value: T

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Constant):
            return False
        ours, theirs = jax.tree.leaves_with_path(self.value), jax.tree.leaves_with_path(other.value)
        return len(ours) == len(theirs) and all(
            place == other_place and (x is y or np.array_equal(x, y))
            for (place, x), (other_place, y) in zip(ours, theirs, strict=True)
        )

    def __hash__(self) -> int:
        return hash(tuple(map(np.shape, jax.tree.leaves(self.value))))
