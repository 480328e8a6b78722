"""`dualmode.plugin.SoftBounds` as a NumPyro support, with its transform."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from numpyro.distributions import biject_to, constraints
from numpyro.distributions.transforms import Transform

from dualmode.plugin import SoftBounds


class _HoldsBounds:
    """Makes a constraint or a transform a pytree of its bounds, and compares it by them."""

    def __init__(self, bounds: SoftBounds) -> None:
        self.bounds = bounds

    def tree_flatten(self) -> tuple[tuple[SoftBounds], tuple[tuple[str], dict[str, object]]]:
        """NumPyro's form: the leaves; then their attributes' names, and the static attributes."""
        return (self.bounds,), (("bounds",), {})

    def eq(self, other: object, static: bool = False) -> bool | jax.Array:
        if not isinstance(other, type(self)):
            return False
        pairs = list(zip(self.bounds, other.bounds, strict=True))
        if static:
            return all(ours is theirs for ours, theirs in pairs)
        return jnp.all(jnp.array([jnp.array_equal(ours, theirs) for ours, theirs in pairs]))


class Box(_HoldsBounds, constraints.Constraint):
    """Vectors whose elements each lie within their bounds."""

    event_dim = 1

    def __call__(self, x: jax.Array) -> jax.Array:
        return ((x >= self.bounds.lower) & (x <= self.bounds.upper)).all(-1)

    def feasible_like(self, prototype: ArrayLike) -> jax.Array:
        origin, _ = self.bounds.constrain(jnp.zeros_like(prototype), jnp)
        return origin

    def __repr__(self) -> str:
        return "Box()"


class BoxTransform(_HoldsBounds, Transform):
    """The map from unconstrained vectors u to the vectors x of a `Box`."""

    domain = constraints.real_vector

    @property
    def codomain(self) -> Box:
        return Box(self.bounds)

    def __call__(self, u: jax.Array) -> jax.Array:
        x, _ = self.bounds.constrain(u, jnp)
        return x

    def _inverse(self, x: jax.Array) -> jax.Array:
        return self.bounds.unconstrain(x, jnp)

    def log_abs_det_jacobian(self, u: jax.Array, x: jax.Array, intermediates: object = None) -> jax.Array:
        _, log_slopes = self.bounds.constrain(u, jnp)
        return log_slopes.sum(-1)


biject_to.register(Box, lambda support: BoxTransform(support.bounds))
