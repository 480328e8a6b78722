"""Time series in a NumPyro model: Gaussian processes and state-space models."""

from typing import ClassVar

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from numpyro.distributions import constraints
from numpyro.distributions.transforms import IdentityTransform, biject_to

from dualmode.plugin import Covariance, Law, System, process_law, system_law
from dualmode_numpyro.batches import Batched, leading_shape, with_rank


class _RealOrMissing(constraints.ParameterFreeConstraint):
    """Any real number, or NaN."""

    def __call__(self, x: ArrayLike) -> jax.Array:
        return ~jnp.isinf(x)

    def feasible_like(self, prototype: ArrayLike) -> jax.Array:
        return jnp.zeros_like(prototype)


biject_to.register(_RealOrMissing, lambda _: IdentityTransform())


class LawDistribution(Batched):
    """A family's `Law`, with its parameters."""

    arg_constraints: ClassVar[dict[str, constraints.Constraint]] = {}
    pytree_data_fields = ("params",)
    pytree_aux_fields = ("law",)
    has_rsample = True

    def __init__(self, law: Law, params: list[ArrayLike], validate_args: bool | None) -> None:
        self.law = law
        self.params = tuple(params)
        batch_shape = self.current_batch_shape()
        pairs = zip(params, law.events.params, strict=True)
        self.params = tuple(with_rank(param, len(batch_shape) + len(dims)) for param, dims in pairs)
        event_shape = law.events.event_shape([jnp.shape(param) for param in params])
        super().__init__(batch_shape, event_shape, validate_args=validate_args)

    def leaf_batch_shapes(self) -> list[tuple[int, ...]]:
        pairs = zip(self.params, self.law.events.params, strict=True)
        return [leading_shape(param, len(dims)) for param, dims in pairs]

    @property
    def support(self) -> constraints.Constraint:
        """Real arrays, in which NaN is allowed if the law leaves out what is missing."""
        entries = _RealOrMissing() if self.law.allows_missing else constraints.real
        return constraints.independent(entries, len(self.law.events.value))

    def log_prob(self, value: ArrayLike) -> jax.Array:
        """The log density, with one number for each event."""
        return self.law.logpdf(jnp.asarray(self.law.as_value(value, *self.params)), *self.params)

    def sample(self, key: jax.Array, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        """Draws of the shape `sample_shape + batch_shape + event_shape`."""
        return self.law.draw(key, self.shape_of_draws(sample_shape), *self.params)

    @property
    def mean(self) -> jax.Array:
        """The mean, of the shape `batch_shape + event_shape`."""
        return jnp.broadcast_to(self.law.mean(*self.params), self.current_batch_shape() + self.event_shape)


class GaussianProcess(LawDistribution):
    """A process's measurements at the times `t`: one event, as long as the last axis of `t`.

    `term` is one of `dualmode.gp`'s. `diag`, the variance of the noise, and `mean` are each one number, or
    one for each time.

    >>> from dualmode import gp
    >>> GaussianProcess(gp.Matern32(sigma=1.0, scale=jnp.ones(2)), jnp.arange(5.0), diag=0.1).shape()
    (2, 5)
    """

    def __init__(
        self,
        term: Covariance,
        t: ArrayLike,
        *,
        diag: ArrayLike = 0.0,
        mean: ArrayLike = 0.0,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(*process_law(term, t, diag, mean), validate_args)


class StateSpace(LawDistribution):
    """So many steps of a system's observations: one event of the shape (steps, m).

    The states are integrated out, and so are observations that are NaN.

    >>> from dualmode import statespace
    >>> StateSpace(statespace.arma([0.5], sd=1.0), steps=100).event_shape
    (100, 1)
    """

    def __init__(self, system: System, steps: int, *, validate_args: bool | None = None) -> None:
        super().__init__(*system_law(system, steps), validate_args)
