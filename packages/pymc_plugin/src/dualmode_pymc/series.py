"""Time series in a PyMC model: Gaussian processes and state-space models."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from dualmode.plugin import Covariance, InputError, Law, System, process_law, system_law
from dualmode_pymc.family import Family, FamilyDistribution
from dualmode_pymc.graphs import Shape, TensorLike
from dualmode_pymc.sites import as_tensor


class GaussianProcess:
    """A process's measurements at the times `t`: one event, as long as the last axis of `t`.

    `term` is one of `dualmode.gp`'s. `diag`, the variance of the noise, and `mean` are each one number, or
    one for each time. The other keywords are PyMC's, such as `observed` and `dims`.

    >>> from dualmode import gp
    >>> GaussianProcess.dist(gp.Matern32(sigma=1.0, scale=2.0), np.arange(5.0), diag=0.1).type.shape
    (5,)
    """

    def __new__(  # as PyMC's distributions do, it gives a variable
        cls,
        name: str,
        term: Covariance,
        t: TensorLike,
        *,
        diag: TensorLike = 0.0,
        mean: TensorLike = 0.0,
        **options: Any,
    ) -> TensorVariable:
        law, params = process_law(term, t, diag, mean)
        return _variable(name, law, params, options)

    @classmethod
    def dist(
        cls,
        term: Covariance,
        t: TensorLike,
        *,
        diag: TensorLike = 0.0,
        mean: TensorLike = 0.0,
        **options: Any,
    ) -> TensorVariable:
        """The measurements as a variable with no name, of the shape (..., n) for `t` of (..., n)."""
        law, params = process_law(term, t, diag, mean)
        return FamilyDistribution.dist(_family(law), *map(as_tensor, params), **options)


class StateSpace:
    """So many steps of a system's observations: one event of the shape (steps, m).

    The states are integrated out, and so are observations that are NaN: PyMC imputes none. `steps` may be
    left to `observed`. If that is a vector, so is the event. The other keywords are PyMC's.

    >>> from dualmode import statespace
    >>> StateSpace.dist(statespace.arma([0.5], sd=1.0), steps=100).type.shape
    (100, 1)
    """

    def __new__(
        cls, name: str, system: System, steps: int | TensorVariable | None = None, **options: Any
    ) -> TensorVariable:
        shape = _shape_of(options.get("observed", 0))
        if steps is None and not shape:
            raise InputError("StateSpace needs steps, or observed to take them from")
        is_vector = len(shape) == 1
        if steps is None:
            steps = shape[0] if is_vector else shape[-2]
        law, params = system_law(system, steps, is_vector=is_vector)
        return _variable(name, law, params, options)

    @classmethod
    def dist(cls, system: System, steps: int | TensorVariable, **options: Any) -> TensorVariable:
        """The observations as a variable with no name, of the shape (..., steps, m)."""
        law, params = system_law(system, steps)
        return FamilyDistribution.dist(_family(law), *map(as_tensor, params), **options)


def _shape_of(observed: TensorLike) -> tuple[int | TensorVariable, ...]:
    if not isinstance(observed, TensorVariable):
        return np.shape(observed)
    return tuple(observed.shape[axis] if n is None else n for axis, n in enumerate(observed.type.shape))


def _variable(name: str, law: Law, params: Sequence[TensorLike], options: dict[str, Any]) -> TensorVariable:
    """Adds the law's variable to the current model, once any observations are checked."""
    if law.allows_missing and options.get("observed") is not None:
        observed = law.as_value(options["observed"], *params)
        # PyMC would impute the NaNs of an array, but leaves those of a constant alone.
        options["observed"] = _as_constant(observed) if isinstance(observed, np.ndarray) else observed
    elif options.get("observed") is not None and not isinstance(options["observed"], TensorVariable):
        law.as_value(np.zeros(np.shape(options["observed"])), *params)  # for the sake of its shape
    return FamilyDistribution(name, _family(law), *map(as_tensor, params), **options)


def _as_constant(observed: np.ndarray) -> TensorVariable:
    return pt.constant(observed.astype(pytensor.config.floatX))


@functools.cache
def _family(law: Law) -> Family:
    return Family(
        law.name,
        law.events,
        logp=functools.partial(_logp, law),
        random=functools.partial(_random, law),
        start=functools.partial(_start, law),
        mean=functools.partial(_mean, law),
    )


def _logp(law: Law, value: TensorVariable, *params: TensorVariable) -> TensorVariable:
    value = law.as_value(value, *params)
    # Data may be set to another length later, and must then still fit.
    lengths = law.events.event_shape([param.type.shape for param in params])
    value = pt.specify_shape(value, [None] * (value.ndim - len(lengths)) + list(lengths))
    return law.logpdf(value, *params)


def _random(law: Law, *params: np.ndarray, rng: np.random.Generator, size: Shape) -> np.ndarray:
    return law.draw(rng, size, *params)


def _mean(law: Law, *params: TensorVariable) -> TensorVariable:
    """The law's mean, with the batch axes of every parameter."""
    pairs = zip(params, law.events.params, strict=True)
    batches = [
        pt.zeros_like(param).sum(range(-len(dims), 0)) for param, dims in pairs if param.ndim > len(dims)
    ]
    return law.mean(*params) + pt.shape_padright(sum(batches, pt.zeros(())), len(law.events.value))


def _start(law: Law, rv: TensorVariable, *params: TensorVariable) -> TensorVariable:
    return law.mean(*params)
