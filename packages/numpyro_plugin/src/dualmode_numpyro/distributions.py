"""Any kernel as a NumPyro distribution."""

import functools
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from numpyro.distributions import constraints
from numpyro.distributions.util import validate_sample

from dualmode.plugin import Events, bind_parameters, check_names, declared_signature, split_aux
from dualmode_numpyro.batches import (
    Batched,
    batch_shapes_of_bounds,
    bounds_with_batch_rank,
    leading_shape,
    with_rank,
)

Function = Callable[..., Any]
"""A kernel or a JAX function of one event. It gives an array, or with `has_aux` a pair."""


class KernelDistribution(Batched):
    """A distribution whose log density is a kernel. `distribution` makes these, and describes the arguments.

    `params` holds the parameters in order. Those with names are also attributes.
    """

    pytree_data_fields = ("params", "_support")
    pytree_aux_fields = ("op", "events", "random", "names", "arg_constraints", "_logcdf", "_icdf", "_mean")

    def __init__(
        self,
        *params: ArrayLike,
        op: Function,
        support: constraints.Constraint,
        signature: str | None,
        random: Function | None,
        validate_args: bool | None = None,
        names: tuple[str, ...] | None = None,
        domains: Mapping[str, constraints.Constraint] | None = None,
        logcdf: Function | None = None,
        icdf: Function | None = None,
        mean: Function | None = None,
        **named: ArrayLike,
    ) -> None:
        self.op = op
        self.random = random
        self.names = names
        self.arg_constraints = dict.fromkeys(names or (), constraints.real) | dict(domains or {})
        self._logcdf = logcdf
        self._icdf = icdf
        self._mean = mean
        self.params = tuple(map(_as_array, bind_parameters(names, params, named)))
        self.events = Events.parse(signature, len(self.params))
        event_shape = self.events.event_shape([param.shape for param in self.params])
        missing_axes = len(event_shape) - support.event_dim
        if missing_axes < 0:
            raise ValueError(
                f"the support {support} has more axes than signature={signature!r} gives the value"
            )
        self._support = constraints.independent(support, missing_axes) if missing_axes else support
        batch_shape = self.current_batch_shape()
        self.params = tuple(
            with_rank(param, len(batch_shape) + len(dims))
            for param, dims in zip(self.params, self.events.params, strict=True)
        )
        if batch_shape or event_shape:
            self._support = bounds_with_batch_rank(self._support, len(batch_shape), len(event_shape))
        super().__init__(batch_shape, event_shape, validate_args=validate_args)

    def leaf_batch_shapes(self) -> list[tuple[int, ...]]:
        pairs = zip(self.params, self.events.params, strict=True)
        of_params = [leading_shape(param, len(dims)) for param, dims in pairs]
        return of_params + batch_shapes_of_bounds(self._support, len(self.events.value))

    def __getattr__(self, name: str) -> Any:  # a type checker takes every inherited attribute from here
        names = vars(self).get("names") or ()
        if name not in names:
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return self.params[names.index(name)]

    def get_args(self) -> dict[str, jax.Array]:
        """The parameters that have names, by name."""
        return dict(zip(self.names or (), self.params, strict=False))

    @property
    def support(self) -> constraints.Constraint:
        """The constraint on one event."""
        return self._support

    @property
    def has_rsample(self) -> bool:
        """Whether draws have derivatives, as NumPyro takes those of a continuous distribution to have."""
        return not self.support.is_discrete

    @validate_sample
    def log_prob(self, value: ArrayLike) -> jax.Array:
        """The log density of each event. The value's leading axes broadcast with the batch."""
        return self._per_event(self.op, self._as_value(value))

    def log_cdf(self, value: ArrayLike) -> jax.Array:
        """The logarithm of the distribution function. It needs `distribution`'s `logcdf`."""
        return self._per_event(_required(self._logcdf, "logcdf"), self._as_value(value))

    def cdf(self, value: ArrayLike) -> jax.Array:
        """The distribution function. It needs `distribution`'s `logcdf`."""
        return jnp.exp(self.log_cdf(value))

    def icdf(self, q: ArrayLike) -> jax.Array:
        """The quantile at the level q. It needs `distribution`'s `icdf`."""
        return self._per_event(_required(self._icdf, "icdf"), _as_array(q))

    @property
    def mean(self) -> jax.Array:
        """The mean, of the shape `batch_shape + event_shape`. It needs `distribution`'s `mean`."""
        function = _required(self._mean, "mean")
        if not self.params:
            return jnp.broadcast_to(_without_aux(function)(), self.shape())
        means = jnp.vectorize(_without_aux(function), signature=self.events.of_draws)(*self.params)
        return jnp.broadcast_to(means, self.current_batch_shape() + self.event_shape)

    def sample(self, key: jax.Array, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        """Draws of the shape `sample_shape + batch_shape + event_shape`, from `random` or else `icdf`."""
        shape = self.shape_of_draws(sample_shape)
        if self.random is None:
            if self._icdf is None or self.event_shape:
                raise NotImplementedError("to draw from this distribution, pass random= to distribution()")
            return self.icdf(jax.random.uniform(key, shape, minval=jnp.finfo(float).tiny))
        count = math.prod(shape)
        rows = []
        for param, dims in zip(self.params, self.events.params, strict=True):
            core = param.shape[param.ndim - len(dims) :]
            rows.append(jnp.broadcast_to(param, shape + core).reshape(count, *core))
        draws = jax.vmap(self.random)(jax.random.split(key, count), *rows)
        if draws.shape[1:] != self.event_shape:
            raise ValueError(f"random must give one draw of shape {self.event_shape}, not {draws.shape[1:]}")
        return draws.reshape(shape + self.event_shape)

    @property
    def has_enumerate_support(self) -> bool:
        """Whether its values can be listed, as those of a boolean or `integer_interval` support can."""
        return self.support is constraints.boolean or isinstance(self.support, constraints.integer_interval)

    def enumerate_support(self, expand: bool = True) -> jax.Array:
        """All its values, along a first axis. The batch's axes follow, of length 1 unless `expand`."""
        if not self.has_enumerate_support:
            raise NotImplementedError("only a boolean or integer_interval support can be enumerated")
        ends = (0, 1) if self.support is constraints.boolean else jax.tree.leaves(self.support)
        lower, upper = map(np.unique, ends)
        if lower.size > 1 or upper.size > 1:
            raise NotImplementedError("to be enumerated, the support must be the same in the whole batch")
        batch_of_one = (1,) * len(self.batch_shape)
        values = jnp.arange(int(lower[0]), int(upper[0]) + 1).reshape(-1, *batch_of_one)
        return jnp.broadcast_to(values, (len(values), *self.batch_shape)) if expand else values

    def _as_value(self, value: ArrayLike) -> jax.Array:
        """A value as an array. Integers become floats, unless the distribution is discrete."""
        array = jnp.asarray(value)
        keeps_dtype = self.support.is_discrete or jnp.issubdtype(array.dtype, jnp.inexact)
        return array if keeps_dtype else array * 1.0

    def _per_event(self, function: Function, value: jax.Array) -> jax.Array:
        found = jnp.vectorize(_without_aux(function), signature=self.events.of_density)(value, *self.params)
        return jnp.broadcast_to(found, jnp.broadcast_shapes(found.shape, self.current_batch_shape()))


def _without_aux(function: Function) -> Callable[..., jax.Array]:
    def value_alone(*args: jax.Array) -> jax.Array:
        value, _ = split_aux(function, function(*args))
        return value

    return value_alone


def _required(function: Function | None, keyword: str) -> Function:
    if function is None:
        raise NotImplementedError(
            f"this needs the distribution's {keyword}; pass {keyword}= to distribution()"
        )
    return function


def _as_array(param: ArrayLike) -> jax.Array:
    """A parameter as an array. A bare Python integer means a real number, as in `Normal(0, 1)`."""
    return jnp.asarray(float(param) if type(param) is int else param)


class _Definition(NamedTuple):
    """What makes a family, apart from its constraints."""

    op: Function
    signature: str | None
    random: Function | None
    names: tuple[str, ...] | None
    logcdf: Function | None
    icdf: Function | None
    mean: Function | None


def _is_loc_scale(definition: _Definition, support: constraints.Constraint) -> bool:
    """Whether `LocScaleReparam` applies. It shifts and scales real values element by element."""
    names = definition.names or ()
    while isinstance(support, constraints.independent):
        support = support.base_constraint
    if not ({"loc", "scale"} <= set(names) and support is constraints.real):
        return False
    events = Events.parse(definition.signature, len(names))
    dims = dict(zip(names, events.params, strict=True))
    is_elementwise = dims["loc"] == dims["scale"] == events.value
    can_be_cached = all(isinstance(x, Hashable) for x in definition)
    return is_elementwise and can_be_cached


@functools.cache
def _loc_scale_class(definition: _Definition) -> type[KernelDistribution]:
    """The class of one family that has a location and a scale.

    `LocScaleReparam` calls `type(d)(loc=..., scale=...)`, so the class must know the definition. JAX keeps
    every class of distribution for good, which is why other families share one.
    """

    class LocScaleKernelDistribution(KernelDistribution):
        def __init__(self, *params: ArrayLike, **keywords: Any) -> None:
            super().__init__(*params, **{**definition._asdict(), "support": constraints.real, **keywords})

        def __reduce__(self) -> tuple[object, ...]:
            return _blank_loc_scale, (definition,), vars(self)

    return LocScaleKernelDistribution


def _loc_scale(definition: _Definition, /, *params: ArrayLike, **keywords: Any) -> KernelDistribution:
    """A distribution of `_loc_scale_class`. This function can be pickled, and that class can't."""
    return _loc_scale_class(definition)(*params, **keywords)


def _blank_loc_scale(definition: _Definition) -> KernelDistribution:
    return object.__new__(_loc_scale_class(definition))


_RESERVED = {
    *dir(KernelDistribution),
    *KernelDistribution.pytree_data_fields,
    *KernelDistribution.pytree_aux_fields,
    *("self", "signature", "domains", "logcdf"),
}
"""A parameter is a keyword and an attribute, so it can't have one of these names."""


def distribution(
    op: Function,
    *,
    support: constraints.Constraint = constraints.real,
    signature: str | None = None,
    random: Function | None = None,
    params: Sequence[str] | Mapping[str, constraints.Constraint] | None = None,
    logcdf: Function | None = None,
    icdf: Function | None = None,
    mean: Function | None = None,
) -> Callable[..., KernelDistribution]:
    """A family of distributions with the log density `op(value, *params)`. Call it with the parameters.

    `op` handles one event; further leading axes are the batch, which is one native call. `signature`
    gives the event shapes, as `"(n),(n),()->()"` does for a vector with a vector and a scalar
    parameter; by default it is the kernel's own, or all are scalars. `params` names the parameters, so that
    they can be given as keywords; a dict also gives each the constraint that NumPyro checks.

    The other functions handle one event too. `random(key, *params)` makes a draw. `logcdf(value, *params)`
    allows censoring and truncation. `icdf(q, *params)` is the quantile function, which makes the draws if
    there is no `random`, and `mean(*params)` the mean.

    >>> Laplace = distribution(lambda x, scale: -jnp.abs(x) / scale - jnp.log(2 * scale), params=["scale"])
    >>> Laplace(scale=jnp.ones(3)).log_prob(0.5).shape
    (3,)
    """
    domains = dict(params) if isinstance(params, Mapping) else None
    names = check_names(list(params) if isinstance(params, Mapping) else params, _RESERVED)
    definition = _Definition(op, signature or declared_signature(op), random, names, logcdf, icdf, mean)
    if _is_loc_scale(definition, support):
        return functools.partial(_loc_scale, definition, support=support, domains=domains)
    return functools.partial(KernelDistribution, **definition._asdict(), support=support, domains=domains)
