"""A model's matrices, as users give them and as the kernels take them."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jax.tree_util import register_dataclass

from dualmode.contract import Operand
from dualmode.density.operands import (
    as_real,
    differ,
    frontend_of,
    length_of,
    require_batch,
    require_finite,
    static_shape,
)
from dualmode.errors import InputError

_ONLY_SYSTEMS_ADD = "only a system adds to a system; a constant goes in observation_intercept"


@register_dataclass
@dataclass(frozen=True, eq=False)
class System:
    """A linear Gaussian model of m series, with n hidden states x. It is a pytree.

        the first x ~ N(initial_mean, initial_cov)
        y           = observation @ x + observation_intercept + N(0, observation_cov)
        the next x  = transition @ x + state_intercept + N(0, transition_cov)

    A matrix or intercept that varies with time has one more axis in front, with an entry for each step. Axes
    in front of that are a batch. The covariances may be singular. The sum of two systems is the model of the
    sum of their series, with the states of one after those of the other.

    >>> walk = System(1.0, 0.5, 1.0, 2.0, initial_mean=0.0, initial_cov=100.0)
    >>> (walk + walk).transition
    array([[[1., 0.],
            [0., 1.]]])
    """

    transition: Operand
    transition_cov: Operand
    observation: Operand
    observation_cov: Operand
    initial_mean: Operand
    initial_cov: Operand
    state_intercept: Operand = 0.0
    observation_intercept: Operand = 0.0

    def __add__(self, other: "System") -> "System":
        if not isinstance(other, System):
            raise TypeError(_ONLY_SYSTEMS_ADD)
        return _joined(arrays_of(self), arrays_of(other))

    def __radd__(self, other: int) -> "System":
        """For `sum(systems)`, which starts at 0."""
        if not isinstance(other, int) or other != 0:
            raise TypeError(_ONLY_SYSTEMS_ADD)
        return self


class Arrays(NamedTuple):
    """A system's arrays in the kernels' order, each with all the axes that `CORES` gives it."""

    transition: Operand
    transition_cov: Operand
    state_intercept: Operand
    observation: Operand
    observation_cov: Operand
    observation_intercept: Operand
    initial_mean: Operand
    initial_cov: Operand

    @property
    def n_states(self) -> Operand:
        return length_of(self.transition, -1)

    @property
    def n_observed(self) -> Operand:
        return length_of(self.observation, -2)

    def batch_shapes(self) -> dict[str, tuple[int | None, ...]]:
        return {name: static_shape(x)[: x.ndim - len(CORES[name])] for name, x in self._asdict().items()}


CORES = {
    "transition": "tnn",
    "transition_cov": "tnn",
    "state_intercept": "tn",
    "observation": "tmn",
    "observation_cov": "tmm",
    "observation_intercept": "tm",
    "initial_mean": "n",
    "initial_cov": "nn",
}
"""Each array's last axes, in the order of `Arrays`. The time axis t has the length 1 if it is constant."""

_OF_TRANSITIONS = ("transition", "transition_cov", "state_intercept")


def arrays_of(system: System) -> Arrays:
    """Checks the shapes, and adds the axes that a user may leave out."""
    if not isinstance(system, System):
        raise InputError(f"system must be a dualmode.statespace.System, not {system!r:.60}")
    given = {name: as_real(name, getattr(system, name)) for name in Arrays._fields}
    transition, observation = given["transition"], given["observation"]
    lengths = {
        "n": length_of(transition, -1) if transition.ndim else 1,
        "m": length_of(observation, -2) if observation.ndim > 1 else 1,
    }
    arrays = Arrays(**{name: _with_all_axes(name, x, lengths) for name, x in given.items()})
    require_batch(**arrays.batch_shapes())
    for name, x in given.items():
        is_start = name.startswith("initial")
        remedy = "give a finite width that covers the data" if is_start else "only y may have missing entries"
        require_finite(name, x, remedy)
        if name.endswith("_cov"):
            _require_symmetric(name, x)
    return arrays


def _with_all_axes(name: str, x: Operand, lengths: dict[str, Operand]) -> Operand:
    """One of a system's arrays, checked, with the axes that `CORES` gives it. `lengths` has n and m."""
    dims = CORES[name].removeprefix("t")
    wanted = [lengths[dim] if isinstance(lengths[dim], int) else None for dim in dims]
    given = static_shape(x)
    if len(dims) == 1 and not given:  # one number for every entry
        x = x * frontend_of(lengths[dims]).xp.ones((lengths[dims],))
    elif name.startswith("observation_") and set(wanted) == {1} and len(given) == 1:  # one for each step
        x = x[(..., *[None] * len(dims))]
    elif len(given) < len(dims):
        x = x[(None,) * (len(dims) - len(given))]
    if any(map(differ, static_shape(x)[-len(dims) :], wanted)):
        hint = ". For single numbers, add axes of length 1 at the end" if set(wanted) == {1} else ""
        raise InputError(
            f"{name} has shape {given}, and must end in {tuple(wanted)}: transition gives the system "
            f"{lengths['n']} states, and observation gives it {lengths['m']} series{hint}"
        )
    return x[None] if x.ndim < len(CORES[name]) else x


def _require_symmetric(name: str, x: Operand) -> None:
    """Refuses a NumPy covariance that isn't symmetric.

    `csrc/kernels/statespace/covariances.h` makes the same test, but can only reject the point.
    """
    if not isinstance(x, np.ndarray) or x.ndim < 2 or x.size == 0:
        return
    if np.abs(x - x.mT).max() > 0.05 * np.abs(x).max():
        raise InputError(f"{name} isn't symmetric. If it is a Cholesky factor L, give L @ L.T")


def require_steps(arrays: Arrays, steps: int | None, series: str) -> None:
    """Raises an error unless all that varies with time is given for so many steps. `series` has them."""
    batches = arrays.batch_shapes()
    for name, x in arrays._asdict().items():
        if not CORES[name].startswith("t"):
            continue
        given = static_shape(x)[-len(CORES[name])]
        if given == 1 or given is None or steps is None:
            continue
        remedy = "If that axis is a batch, put an axis of length 1 after it, for time"
        if given != steps and not (name in _OF_TRANSITIONS and given == max(steps - 1, 0)):
            raise InputError(f"{name} is given for {given} steps, and {series} has {steps}. {remedy}")
        of_start = batches["initial_mean"][-1:] + batches["initial_cov"][-1:]
        if given in of_start and not batches[name]:
            raise InputError(
                f"{name} has an axis of length {given}, which could be time or the initial state's batch. "
                f"{remedy}; if it is time, put one before it"
            )


def as_observations(y: Operand, arrays: Arrays) -> Operand:
    """Checks `y`, and returns it with the shape (..., steps, m). A single series may lack the last axis."""
    y = as_real("y", y)
    n_observed = static_shape(arrays.observation)[-2]
    given = static_shape(y)
    if y.ndim == 1 and n_observed == 1:
        y = y[:, None]
    if y.ndim < 2 or differ(static_shape(y)[-1], n_observed):
        raise InputError(
            f"y has shape {given}, and must be (steps, {n_observed}): a column for each row of observation"
        )
    if isinstance(y, np.ndarray) and np.isinf(y).any():
        require_finite("y", np.where(np.isnan(y), 0, y), "mark an entry that is missing with NaN")
    require_batch(**arrays.batch_shapes(), y=static_shape(y)[:-2])
    return y


def padded(x: Operand, axis: int, before: Operand, after: Operand, fill: float = 0.0) -> Operand:
    """x with so many more entries at each end of an axis."""
    xp = frontend_of(x, before, after).xp

    def margin(length: Operand) -> list[Operand]:
        shape = [length_of(x, other) for other in range(x.ndim)]
        shape[axis] = length
        return [] if isinstance(length, int) and length == 0 else [xp.full(shape, fill, dtype=x.dtype)]

    return xp.concatenate([*margin(before), x, *margin(after)], axis=axis)


def _joined(first: Arrays, second: Arrays) -> System:
    """The model of the sum of two systems' series."""
    counts = [static_shape(arrays.observation)[-2] for arrays in (first, second)]
    if differ(*counts):
        raise InputError(f"systems of {counts[0]} and {counts[1]} observed series can't be added")
    joined = {}
    for name, ours, theirs in zip(Arrays._fields, first, second, strict=True):
        dims = CORES[name].removeprefix("t")
        leading = {f"the first system's {name}": ours, f"the second system's {name}": theirs}
        require_batch(**{place: static_shape(x)[: -len(dims)] for place, x in leading.items()})
        for axis, dim in enumerate(dims, -len(dims)):
            if dim == "n":  # each gets zeros in the places of the other's states
                ours = padded(ours, axis, before=0, after=second.n_states)
                theirs = padded(theirs, axis, before=first.n_states, after=0)
        joined[name] = ours + theirs
    return System(**joined)
