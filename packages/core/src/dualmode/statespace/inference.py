"""What a system says of a series.

In each function `y` has the shape (..., steps, m), with NaN where an entry is missing. One series may be a
vector. Leading axes broadcast with the system's batch.
"""

import operator
from typing import NamedTuple

import numpy as np

from dualmode.arrays import Shape
from dualmode.contract import Operand
from dualmode.density.operands import (
    Key,
    as_shape,
    length_of,
    require_accepted,
    standard_normals,
    static_shape,
)
from dualmode.errors import InputError
from dualmode.statespace.kernels import run
from dualmode.statespace.system import Arrays, System, arrays_of, as_observations, padded, require_steps

_REJECTED = (
    "the system gives y no proper distribution: transition_cov, observation_cov and initial_cov must be "
    "positive semidefinite, and must leave each observation some variance given those before. "
    "An initial_sd over a million times the noise leaves it none, through rounding"
)


class Moments(NamedTuple):
    """A normal distribution for each step: `mean` is (..., steps, k), and `cov` is (..., steps, k, k).

    k is the number of states, or of observed series.
    """

    mean: Operand
    """(..., steps, k)"""
    cov: Operand
    """(..., steps, k, k)"""


class Path(NamedTuple):
    """A draw from a system: its `states`, (..., steps, n), and its observations `y`, (..., steps, m)."""

    states: Operand
    y: Operand


def logpdf(system: System, y: Operand, *, per_step: bool = False) -> Operand:
    """The log density of the entries of `y` that are present. It is -inf if a covariance is invalid.

    `y` has the shape (..., steps, m), with NaN where an entry is missing, and the result has (...). One
    series may be a vector.

    With `per_step`, it is that of each step given those before, and NaN if a covariance is invalid.

    >>> from dualmode import statespace
    >>> walk = statespace.local_level(1.0, initial_sd=10.0) + statespace.noise(0.5)
    >>> round(float(logpdf(walk, [1.0, np.nan, 2.5])), 4)
    -5.0563
    """
    [density] = run("per_step" if per_step else "logpdf", *_checked(system, y))
    if per_step:
        require_accepted(density, _REJECTED)
    return density


def filter(system: System, y: Operand) -> Moments:
    """The distribution of the state at each step, given `y` up to and with that step.

    `y` is as in `logpdf`. The means have the shape (..., steps, n), and the covariances (..., steps, n, n).

    >>> from dualmode import statespace
    >>> filter(statespace.local_level(1.0, initial_sd=10.0), [1.0, np.nan, 2.0]).mean.round(6).tolist()
    [[1.0], [1.0], [2.0]]
    """
    mean, cov, _, _ = run("filter", *_checked(system, y))
    return _accepted(mean, cov)


def smooth(system: System, y: Operand) -> Moments:
    """The distribution of the state at each step, given all of `y`. The shapes are as in `filter`.

    >>> from dualmode import statespace
    >>> smooth(statespace.local_level(1.0, initial_sd=10.0), [1.0, np.nan, 2.0]).mean.round(6).tolist()
    [[1.0], [1.5], [2.0]]
    """
    return _accepted(*run("smooth", *_checked(system, y)))


def one_step_ahead(system: System, y: Operand) -> Moments:
    """The distribution of the observation at each step, noise included, given those before it.

    The means have the shape (..., steps, m), and the covariances (..., steps, m, m). Residuals come from
    these.

    >>> from dualmode import statespace
    >>> walk = statespace.local_level(1.0, initial_sd=10.0, initial_level=5.0)
    >>> one_step_ahead(walk, [1.0, 2.0, 4.0]).mean.round(6).tolist()
    [[5.0], [1.0], [2.0]]
    """
    _, _, mean, cov = run("filter", *_checked(system, y))
    return _accepted(mean, cov)


def forecast(system: System, y: Operand, steps: int) -> Moments:
    """The distributions of the next `steps` observations after `y`, noise included.

    The means have the shape (..., steps, m), and the covariances (..., steps, m, m). What varies with time
    must be given for these steps too.

    >>> from dualmode import statespace
    >>> mean, cov = forecast(statespace.local_level(1.0, initial_sd=10.0), [1.0, 2.0], steps=2)
    >>> mean.ravel().round(6).tolist(), cov.ravel().round(6).tolist()
    ([2.0, 2.0], [1.0, 2.0])
    """
    arrays = arrays_of(system)
    y = as_observations(y, arrays)
    extended = padded(y, axis=-2, before=0, after=as_steps(steps), fill=np.nan)
    require_steps(arrays, static_shape(extended)[-2], "y with its forecast")
    _, _, mean, cov = run("filter", arrays, extended)
    first = length_of(y, -2)
    return _accepted(mean[..., first:, :], cov[..., first:, :, :])


def draw_states(key: Key, system: System, y: Operand, shape: int | Shape = ()) -> Operand:
    """A joint draw of all the states given `y`, or `shape` of them.

    `key` is JAX's, or a NumPy generator. The result has the shape (*shape, ..., steps, n).

    >>> from dualmode import statespace
    >>> walk = statespace.local_level(1.0, initial_sd=10.0) + statespace.noise(0.5)
    >>> draw_states(np.random.default_rng(0), walk, [1.0, np.nan, 2.0], shape=4).shape
    (4, 3, 1)
    """
    arrays, y = _checked(system, y)
    batch = (*as_shape(shape), *_batch_of(arrays, y.shape[:-2]))
    [states] = run("draw_states", arrays, y, *_noises(key, batch, arrays, y.shape[-2]))
    require_accepted(states, _REJECTED)
    return states


def simulate(key: Key, system: System, steps: int, shape: int | Shape = ()) -> Path:
    """A draw of the states and the observations from the system alone, or `shape` of them.

    `key` is JAX's, or a NumPy generator. The axes of `shape` come before those of the system's batch.

    >>> from dualmode import statespace
    >>> trend = statespace.local_trend(1.0, 0.1, initial_sd=10.0) + statespace.noise(0.5)
    >>> states, y = simulate(np.random.default_rng(0), trend, steps=10)
    >>> states.shape, y.shape
    ((10, 2), (10, 1))
    """
    arrays = arrays_of(system)
    steps = as_steps(steps)
    require_steps(arrays, steps, "the simulation")
    return simulate_batch(key, (*as_shape(shape), *_batch_of(arrays)), arrays, steps)


def simulate_batch(key: Key, batch: Shape, arrays: Arrays, steps: int) -> Path:
    """A path for each element of `batch`, from arguments that are checked already."""
    states, y = run("simulate", arrays, *_noises(key, batch, arrays, steps))
    require_accepted(y, _REJECTED)
    return Path(states, y)


def as_steps(steps: int) -> int:
    try:
        count = operator.index(steps)
    except TypeError:
        raise InputError(f"steps must be a fixed whole number, not {steps!r:.60}") from None
    if count < 0:
        raise InputError(f"steps is {count}, and can't be negative")
    return count


def _checked(system: System, y: Operand) -> tuple[Arrays, Operand]:
    arrays = arrays_of(system)
    y = as_observations(y, arrays)
    require_steps(arrays, static_shape(y)[-2], "y")
    return arrays, y


def _accepted(mean: Operand, cov: Operand) -> Moments:
    require_accepted(mean, _REJECTED)
    return Moments(mean, cov)


def _batch_of(arrays: Arrays, *others: Shape) -> Shape:
    shapes: list[Operand] = [*arrays.batch_shapes().values(), *others]
    return np.broadcast_shapes(*shapes)


def _noises(key: Key, batch: Shape, arrays: Arrays, steps: int) -> list[Operand]:
    return standard_normals(key, (*batch, steps, arrays.n_states), (*batch, steps, arrays.n_observed))
