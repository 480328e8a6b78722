"""Where a distribution's values lie, read from the `support` argument of `distribution`."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pytensor.tensor as pt
from pymc.distributions import transforms
from pymc.logprob.transforms import Transform
from pytensor.tensor import TensorVariable

from dualmode.plugin import InputError, unknown_name


@dataclass(frozen=True)
class Support:
    """The bounds and dtype of a distribution's values, and the transform that frees a sampler of them."""

    transform: Transform | None
    inner: float | Callable[[TensorVariable], TensorVariable]
    """A value well inside; or a function that gives one for a variable."""
    lower: float = -np.inf
    upper: float = np.inf
    dtype: str = "floatX"

    @property
    def is_discrete(self) -> bool:
        return self.dtype != "floatX"

    @property
    def is_bounded(self) -> bool:
        return self.lower > -np.inf or self.upper < np.inf

    def inner_point(self, variable: TensorVariable) -> TensorVariable:
        point = self.inner(variable) if callable(self.inner) else np.float64(self.inner)
        return pt.as_tensor_variable(point).astype(variable.dtype)


def _centre_of_simplex(variable: TensorVariable) -> TensorVariable:
    return 1 / variable.shape[-1]


def _origin_of_transform(transform: Transform, rv: TensorVariable) -> TensorVariable:
    origin = pt.zeros(transform.forward(rv, *rv.owner.inputs).shape)
    return transform.backward(origin, *rv.owner.inputs)


_SUPPORTS = {
    "real": Support(None, 0.0),
    "positive": Support(transforms.log, 1.0, lower=0),
    "nonnegative": Support(transforms.log, 1.0, lower=0),
    "unit_interval": Support(transforms.logodds, 0.5, lower=0, upper=1),
    "simplex": Support(transforms.simplex, _centre_of_simplex, lower=0, upper=1),
    # A larger float might not fit an int64.
    "nonnegative_integer": Support(None, 0, lower=0, upper=2.0**62, dtype="int64"),
}


def read_support(support: str | tuple[float | None, float | None] | Transform) -> Support:
    """The support that a name, a tuple of two bounds or a transform stands for."""
    if isinstance(support, tuple | list):
        return _interval(*(None if end is None or np.isinf(end) else float(end) for end in support))
    if isinstance(support, Transform):
        return Support(support, functools.partial(_origin_of_transform, support))
    if support not in _SUPPORTS:
        raise unknown_name("support", support, _SUPPORTS)
    return _SUPPORTS[support]


def _interval(lower: float | None, upper: float | None) -> Support:
    """The support between two bounds. Its inner point is the one that the transform takes to 0."""
    if lower is not None and upper is not None:
        if not lower < upper:
            raise InputError(f"a support's lower bound comes first, and ({lower:g}, {upper:g}) is empty")
        return Support(transforms.Interval(lower, upper), (lower + upper) / 2, lower, upper)
    if lower is not None:
        return Support(transforms.Interval(lower, None), lower + 1, lower=lower)
    if upper is not None:
        return Support(transforms.Interval(None, upper), upper - 1, upper=upper)
    return _SUPPORTS["real"]
