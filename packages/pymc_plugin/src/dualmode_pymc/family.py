"""A description of a distribution, and the random variable that answers PyMC's questions from it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions import transforms
from pymc.distributions.distribution import Distribution, _support_point
from pymc.distributions.moments.means import _mean, maybe_resize
from pymc.distributions.shape_utils import _change_dist_size, change_rv_size, rv_size_is_none
from pymc.logprob.abstract import _icdf, _logcdf, _logprob
from pymc.logprob.transforms import Transform
from pymc.pytensorf import constant_fold
from pytensor.graph import Constant, Variable
from pytensor.tensor import TensorVariable
from pytensor.tensor.basic import AllocEmpty
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.subtensor import AdvancedIncSubtensor

from dualmode.plugin import Events
from dualmode_pymc.graphs import Function, Graph, Shape


@dataclass(frozen=True, eq=False)
class Family:
    """All that defines a distribution. It travels inside the Op, so that models pickle.

    Its functions take any batch axes.
    """

    name: str
    events: Events
    logp: Graph
    """(value, *params): one number per event."""
    random: Callable[..., np.ndarray] | None
    """(*params, rng, size)"""
    start: float | np.ndarray | Graph
    """A value within the support; or a function, (rv, *params), that gives one."""
    transform: Transform | None = None
    dtype: str = "floatX"
    logcdf: Graph | None = None
    """(value, *params)"""
    icdf: Graph | None = None
    """(q, *params)"""
    mean: Graph | None = None
    """(*params)"""
    terms: Graph | None = None
    """(value, *params): `logp` before its sum over the event's independent elements, to use in its place.

    PyMC takes a variable's pointwise log-likelihood from its logp, and a mixture takes its components'
    densities from the same place. So only a model's own variable may have terms, never a component.
    """
    is_built_in: bool = True
    """False if `distribution` made it, which can then be given whatever it lacks."""

    def require(self, function: str) -> Function:
        """One of the optional functions. `NotImplementedError` sends PyMC to any other way that it has."""
        if (found := getattr(self, function)) is not None:
            return found
        if self.is_built_in:
            raise NotImplementedError(f"{self.name} has no {function}")
        raise NotImplementedError(
            f"this needs the distribution's {function} function; pass {function}= to distribution()"
        )


class FamilyRV(RandomVariable):
    """The Op of every distribution in this package."""

    __props__ = (*RandomVariable.__props__, "family")

    def __init__(self, *, family: Family, **options: object) -> None:
        self.family = family
        self._print_name = (family.name, rf"\operatorname{{{family.name}}}")
        defaults = {"name": family.name, "signature": family.events.of_draws, "dtype": family.dtype}
        super().__init__(**(defaults | options))

    def _supp_shape_from_params(
        self,
        dist_params: Sequence[TensorVariable],
        param_shapes: Sequence[Sequence[TensorVariable]] | None = None,
    ) -> tuple[TensorVariable, ...]:
        shapes = param_shapes or [tuple(param.shape) for param in dist_params]
        return tuple(pt.as_tensor_variable(n, dtype="int64") for n in self.family.events.event_shape(shapes))

    def draw_shapes(self, size: Sequence[int] | None, param_shapes: Sequence[Shape]) -> tuple[Shape, Shape]:
        """The shapes of the batch and of one event."""
        events = self.family.events
        if size is None:
            pairs = zip(param_shapes, events.params, strict=True)
            size = np.broadcast_shapes(*(shape[: len(shape) - len(dims)] for shape, dims in pairs))
        return tuple(map(int, size)), events.event_shape(param_shapes)

    def rng_fn(self, rng: np.random.Generator, *arguments: Any) -> np.ndarray:
        """Draws in NumPy. PyTensor passes the parameters' values, and then the size or None."""
        *params, size = arguments
        batch, event = self.draw_shapes(size, [np.shape(param) for param in params])
        draws = np.asarray(self.family.require("random")(*params, rng=rng, size=batch))
        if draws.shape != batch + event:
            raise ValueError(
                f"random gave draws of shape {draws.shape} for size={batch}; it must give {batch + event}, "
                "which is size followed by the shape of one event"
            )
        return draws


def is_imputed(value: TensorVariable) -> bool:
    """Whether PyMC has pieced this value together from observed and imputed elements.

    It does so in an empty array of floats, whatever the distribution's dtype.
    """
    while value.owner and isinstance(value.owner.op, AdvancedIncSubtensor | DimShuffle):
        value = value.owner.inputs[0]
    return value.owner is not None and isinstance(value.owner.op, AllocEmpty)


def _over_size(result: TensorVariable, size: Variable) -> TensorVariable:
    """Broadcasts a result per event to the variable's size, if this PyMC does so for its own variables."""
    resize = getattr(pm.distributions.distribution, "maybe_resize", None)
    if resize is None or rv_size_is_none(size):
        return result
    if not isinstance(size, Constant):
        # A mixture's size is the shape of its components' draws. PyMC 5 would leave those in the graph,
        # where their generators stop PyTensor's conversion to JAX.
        lengths = constant_fold(list(size), raise_not_constant=False)
        size = pt.as_tensor_variable(list(lengths), dtype="int64")
    return resize(result, size)


@_logprob.register(FamilyRV)
def _family_logp(
    op: FamilyRV,
    values: Sequence[TensorVariable],
    rng: Variable,
    size: Variable,
    *params: TensorVariable,
    **_: object,
) -> TensorVariable:
    [value] = values
    if op.family.terms is not None:
        return op.family.terms(value, *params)
    return _over_size(op.family.logp(value, *params), size)


@_logcdf.register(FamilyRV)
def _family_logcdf(
    op: FamilyRV, value: TensorVariable, rng: Variable, size: Variable, *params: TensorVariable, **_: object
) -> TensorVariable:
    return _over_size(op.family.require("logcdf")(value, *params), size)


@_icdf.register(FamilyRV)
def _family_icdf(
    op: FamilyRV, q: TensorVariable, rng: Variable, size: Variable, *params: TensorVariable, **_: object
) -> TensorVariable:
    quantile = op.family.require("icdf")(q, *params)
    return quantile if op.ndim_supp else _over_size(quantile, size)


@_mean.register(FamilyRV)
def _family_mean(
    op: FamilyRV, rv: TensorVariable, rng: Variable, size: Variable, *params: TensorVariable
) -> TensorVariable:
    mean = op.family.require("mean")(*params)
    batch = maybe_resize(pt.zeros((), mean.dtype), size)
    return mean + pt.shape_padright(batch, op.ndim_supp)


@_support_point.register(FamilyRV)
def _family_start(
    op: FamilyRV, rv: TensorVariable, rng: Variable, size: Variable, *params: TensorVariable
) -> TensorVariable:
    start = op.family.start
    point = start(rv, *params) if callable(start) else start
    return (pt.zeros(rv.shape) + point).astype(rv.dtype)


@transforms._default_transform.register(FamilyRV)
def _family_transform(op: FamilyRV, rv: TensorVariable) -> Transform | None:
    return op.family.transform


@_change_dist_size.register(FamilyRV)
def _family_resized(
    op: FamilyRV, rv: TensorVariable, new_size: Sequence[TensorVariable | int], expand: bool
) -> TensorVariable:
    """A resized copy, without `terms`: it is no model's own variable, and may go into a mixture."""
    if op.family.terms is not None:
        op = FamilyRV(family=replace(op.family, terms=None), dtype=op.dtype)
        rv = op.make_node(*rv.owner.inputs).default_output()
    return change_rv_size(op, rv, new_size, expand)


def _draw_of(*params: TensorVariable, family: Family, **options: object) -> TensorVariable:
    op = FamilyRV(family=family)
    if not hasattr(pt.random, "shared_rng"):  # PyTensor 2
        return op(*params, **options)
    if options.get("rng") is None:
        options["rng"] = pt.random.shared_rng(seed=None)
    _, draw = op(*params, return_next_rng=True, **options)
    return draw


class FamilyDistribution(Distribution):
    """The PyMC distribution of any `Family`. It takes one, its parameters, and PyMC's usual options."""

    @classmethod
    def dist(cls, family: Family, *params: TensorVariable, **options: object) -> TensorVariable:
        return super().dist(list(params), family=family, **options)

    rv_op = staticmethod(_draw_of)
