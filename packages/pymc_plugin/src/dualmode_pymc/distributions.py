"""Any kernel as a PyMC distribution."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions import transforms
from pymc.distributions.distribution import Distribution, _support_point
from pymc.logprob.abstract import _logprob
from pymc.logprob.transforms import Transform
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.op import RandomVariable

from dualmode.contract import frontend_for
from dualmode.contract.sites import Events, split_aux
from dualmode.errors import unknown_name
from dualmode_pymc.sites import as_op


@dataclass(frozen=True, eq=False)
class Family:
    """All that defines a distribution. It travels inside the Op, so that models pickle."""

    name: str
    events: Events
    logp: Callable[..., TensorVariable]
    """(value, *params), with any batch axes"""
    random: Callable[..., np.ndarray] | None
    """(*params, rng, size)"""
    start: Any
    """A value within the support; or a function of the parameters that gives one."""
    transform: Transform | None = None
    dtype: str = "floatX"


class FamilyRV(RandomVariable):
    __props__ = (*RandomVariable.__props__, "family")

    def __init__(self, *, family: Family, **options: Any) -> None:
        self.family, self._print_name = family, (family.name, rf"\operatorname{{{family.name}}}")
        defaults = {"name": family.name, "signature": family.events.of_draws, "dtype": family.dtype}
        super().__init__(**(defaults | options))

    def _supp_shape_from_params(self, dist_params: Sequence[Any], param_shapes: Any = None) -> Any:
        return self.family.events.event_shape(param_shapes or [tuple(param.shape) for param in dist_params])

    def rng_fn(self, rng: np.random.Generator, *arguments: Any) -> np.ndarray:
        *params, size = arguments
        if self.family.random is None:
            raise NotImplementedError("to draw from this distribution, pass random= to distribution()")
        if size is None:
            cores = zip(params, self.family.events.params, strict=True)
            size = np.broadcast_shapes(*(np.shape(x)[: np.ndim(x) - len(dims)] for x, dims in cores))
        return np.asarray(self.family.random(*params, rng=rng, size=tuple(size)))


@_logprob.register(FamilyRV)
def _family_logp(op: FamilyRV, values: Sequence[Any], rng: Any, size: Any, *params: Any, **_: Any) -> Any:
    return op.family.logp(values[0], *params)


@_support_point.register(FamilyRV)
def _family_start(op: FamilyRV, rv: Any, rng: Any, size: Any, *params: Any) -> TensorVariable:
    start = op.family.start
    return (pt.zeros(rv.shape) + (start(rv, *params) if callable(start) else start)).astype(rv.dtype)


@transforms._default_transform.register(FamilyRV)
def _family_transform(op: FamilyRV, rv: Any) -> Transform | None:
    return op.family.transform


def _draw_of(*params: Any, family: Family, **options: Any) -> TensorVariable:
    return FamilyRV(family=family)(*params, **options)


class FamilyDistribution(Distribution):
    """Takes a `Family` and then its parameters, and otherwise all that PyMC's distributions take."""

    @classmethod
    def dist(cls, family: Family, *params: Any, **options: Any) -> TensorVariable:
        return super().dist(list(params), family=family, **options)

    rv_op = staticmethod(_draw_of)


@dataclass(frozen=True)
class _Support:
    transform: Transform | None
    start: Any
    lower: float = -np.inf
    upper: float = np.inf
    dtype: str = "floatX"


def _centre_of_simplex(rv: TensorVariable, *_: Any) -> TensorVariable:
    return 1 / rv.shape[-1]


def _start_of_transform(transform: Transform, rv: TensorVariable, *_: Any) -> TensorVariable:
    return transform.backward(pt.zeros(transform.forward(rv, *rv.owner.inputs).shape), *rv.owner.inputs)


_SUPPORTS = {
    "real": _Support(None, 0.0),
    "positive": _Support(transforms.log, 1.0, lower=0),
    "nonnegative": _Support(transforms.log, 1.0, lower=0),
    "unit_interval": _Support(transforms.logodds, 0.5, 0, 1),
    "simplex": _Support(transforms.simplex, _centre_of_simplex, 0, 1),
    "nonnegative_integer": _Support(None, 0, lower=0, dtype="int64"),
}


def _read_support(support: Any) -> _Support:
    if isinstance(support, Transform):
        return _Support(support, functools.partial(_start_of_transform, support))
    if isinstance(support, tuple):
        lower, upper = (None if end is None or np.isinf(end) else float(end) for end in support)
        if lower is None and upper is None:
            return _SUPPORTS["real"]
        interval = _read_support(transforms.Interval(lower, upper))
        ends = -np.inf if lower is None else lower, np.inf if upper is None else upper
        return _Support(interval.transform, interval.start, *ends)
    if support not in _SUPPORTS:
        raise unknown_name("support", support, _SUPPORTS)
    return _SUPPORTS[support]


@dataclass(frozen=True)
class KernelDistribution:
    """Used as PyMC's own are: called with a name and the parameters, or through `dist` without a name."""

    op: Callable[..., Any]
    support: _Support
    signature: str | None
    random: Callable[..., np.ndarray] | None

    def __call__(self, name: str, *params: Any, **options: Any) -> TensorVariable:
        return FamilyDistribution(name, *self._arguments(params), **options)

    def dist(self, *params: Any, **options: Any) -> TensorVariable:
        return FamilyDistribution.dist(*self._arguments(params), **options)

    def _arguments(self, params: Sequence[Any]) -> list[Any]:
        events, support = Events.parse(self.signature, len(params)), self.support
        logp = functools.partial(self._logp, events)
        family = Family("Kernel", events, logp, self.random, support.start, support.transform, support.dtype)
        # A bare Python integer means a real number, as in `pm.Normal("x", 0, 1)`.
        as_array = frontend_for(pt.scalar()).as_array
        return [family, *(as_array(float(x) if type(x) is int else x) for x in params)]

    def _logp(self, events: Events, value: TensorVariable, *params: TensorVariable) -> TensorVariable:
        def density(*args: TensorVariable) -> TensorVariable:
            return split_aux(self.op, as_op(self.op)(*args))[0]

        logp = pt.vectorize(density, signature=events.of_density)(value, *params)
        if self.support.lower == -np.inf and self.support.upper == np.inf:
            return logp
        inside = (value >= self.support.lower) & (value <= self.support.upper)
        return pt.switch(inside.all(tuple(range(-len(events.value), 0))), logp, -np.inf)


def distribution(
    op: Callable[..., Any],
    *,
    support: str | tuple[float | None, float | None] | Transform = "real",
    signature: str | None = None,
    random: Callable[..., np.ndarray] | None = None,
) -> KernelDistribution:
    """A family of distributions with the log density `op(value, *params)`.

    `op` handles one event; further leading axes are the batch, which is one native call. `signature`
    gives the event shapes, as `"(n),(n),()->()"` does for a vector with a vector and a scalar
    parameter; by default all are scalars. `support` is "real", "positive", "unit_interval", "simplex",
    "nonnegative_integer", a pair of bounds, or a PyMC transform. `random(*params, rng, size)` makes
    draws, as for `pm.CustomDist`.
    """
    return KernelDistribution(op, _read_support(support), signature, random)
