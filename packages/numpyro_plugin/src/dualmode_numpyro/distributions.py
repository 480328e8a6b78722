"""Any kernel as a NumPyro distribution."""

import functools
import math
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from numpyro.distributions import Distribution, constraints
from numpyro.distributions.util import validate_sample

from dualmode.contract.sites import Events, split_aux


class KernelDistribution(Distribution):
    """A distribution whose log density is a kernel. `distribution` makes these."""

    arg_constraints: ClassVar[dict[str, Any]] = {}
    pytree_data_fields = ("params", "_support")
    pytree_aux_fields = ("op", "events", "random")

    def __init__(
        self,
        *params: Any,
        op: Callable[..., Any],
        support: constraints.Constraint,
        signature: str | None,
        random: Callable[..., jax.Array] | None,
        validate_args: bool | None = None,
    ) -> None:
        self.op, self.random = op, random
        self.params = tuple(_as_array(param) for param in params)
        self.events = Events.parse(signature, len(params))
        event_shape = self.events.event_shape([param.shape for param in self.params])
        if (missing := len(event_shape) - support.event_dim) < 0:
            raise ValueError(
                f"the support {support} has more axes than signature={signature!r} gives the value"
            )
        self._support = constraints.independent(support, missing) if missing else support
        batch_shape = jnp.broadcast_shapes(*self._param_batch_shapes())
        super().__init__(batch_shape, event_shape, validate_args=validate_args)

    @property
    def support(self) -> constraints.Constraint:
        return self._support

    @validate_sample
    def log_prob(self, value: Any) -> jax.Array:
        value = jnp.asarray(value)
        if not self.support.is_discrete and not jnp.issubdtype(value.dtype, jnp.inexact):
            value = value.astype(float)

        def density(*args: jax.Array) -> jax.Array:
            return split_aux(self.op, self.op(*args))[0]

        return jnp.vectorize(density, signature=self.events.of_density)(value, *self.params)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        if self.random is None:
            raise NotImplementedError("to draw from this distribution, pass random= to distribution()")
        shape = (*sample_shape, *jnp.broadcast_shapes(*self._param_batch_shapes()))
        flat = []
        for param, dims in zip(self.params, self.events.params, strict=True):
            core = param.shape[param.ndim - len(dims) :]
            flat.append(jnp.broadcast_to(param, shape + core).reshape(math.prod(shape), *core))
        draws = jax.vmap(self.random)(jax.random.split(key, math.prod(shape)), *flat)
        if draws.shape[1:] != self.event_shape:
            raise ValueError(f"random must give one draw of shape {self.event_shape}, not {draws.shape[1:]}")
        return draws.reshape(shape + self.event_shape)

    def _param_batch_shapes(self) -> list[tuple[int, ...]]:
        return [
            x.shape[: x.ndim - len(dims)] for x, dims in zip(self.params, self.events.params, strict=True)
        ]


def _as_array(param: Any) -> jax.Array:
    """A bare Python integer means a real number, as in `Normal(0, 1)`."""
    return jnp.asarray(float(param) if type(param) is int else param)


def distribution(
    op: Callable[..., Any],
    *,
    support: constraints.Constraint = constraints.real,
    signature: str | None = None,
    random: Callable[..., jax.Array] | None = None,
) -> Callable[..., KernelDistribution]:
    """A family of distributions with the log density `op(value, *params)`. Call it with the parameters.

    `op` handles one event; further leading axes are the batch, which is one native call. `signature`
    gives the event shapes, as `"(n),(n),()->()"` does for a vector with a vector and a scalar
    parameter; by default all are scalars. `random(key, *params)` makes one draw, for `Predictive`.

    >>> Laplace = distribution(lambda x, scale: -jnp.abs(x) / scale - jnp.log(2 * scale))
    >>> Laplace(jnp.ones(3)).log_prob(0.5).shape
    (3,)
    """
    return functools.partial(KernelDistribution, op=op, support=support, signature=signature, random=random)
