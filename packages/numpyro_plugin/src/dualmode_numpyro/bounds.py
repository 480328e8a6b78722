"""`dualmode.plugin.SoftBounds` as a NumPyro support, with its transform."""

from typing import Any

import jax
import jax.numpy as jnp
from numpyro.distributions import biject_to, constraints
from numpyro.distributions.transforms import Transform

from dualmode.plugin import SoftBounds


class _HoldsBounds:
    def __init__(self, bounds: SoftBounds) -> None:
        self.bounds = bounds

    def tree_flatten(self) -> tuple[Any, Any]:
        return (self.bounds,), (("bounds",), {})

    def eq(self, other: object, static: bool = False) -> Any:
        if not isinstance(other, type(self)):
            return False
        pairs = list(zip(self.bounds, other.bounds, strict=True))
        if static:
            return all(ours is theirs for ours, theirs in pairs)
        return jnp.all(jnp.array([jnp.array_equal(ours, theirs) for ours, theirs in pairs]))


class Box(_HoldsBounds, constraints.Constraint):
    """Vectors whose elements each lie within their bounds."""

    event_dim = 1

    def __call__(self, x: Any) -> Any:
        return ((x >= self.bounds.lower) & (x <= self.bounds.upper)).all(-1)

    def feasible_like(self, prototype: Any) -> jax.Array:
        return self.bounds.constrain(jnp.zeros_like(prototype), jnp)[0]

    def __repr__(self) -> str:
        return "Box()"


class BoxTransform(_HoldsBounds, Transform):
    domain = constraints.real_vector

    @property
    def codomain(self) -> Box:
        return Box(self.bounds)

    def __call__(self, u: Any) -> jax.Array:
        return self.bounds.constrain(u, jnp)[0]

    def _inverse(self, x: Any) -> jax.Array:
        return self.bounds.unconstrain(x, jnp)

    def log_abs_det_jacobian(self, u: Any, x: Any, intermediates: Any = None) -> jax.Array:
        return self.bounds.constrain(u, jnp)[1].sum(-1)


biject_to.register(Box, lambda support: BoxTransform(support.bounds))
