"""A map from the real line onto an interval that is linear except near the bounds.

A sigmoid bends the whole interval, and with it the narrow straight ridges of a HistFactory posterior.
This map is the identity with two rounded corners: with z = origin + scale × u,

    x = z + corner × softplus((lower - z) / corner) - corner × softplus((z - upper) / corner)

Its functions take `xp`, a NumPy-like module, so that every framework uses the same formulas.
"""

from typing import Any, NamedTuple

import numpy as np

FAR = 1e30
"""Stands for an infinite bound."""


class SoftBounds(NamedTuple):
    lower: Any
    upper: Any
    corner: Any
    origin: Any
    scale: Any

    @classmethod
    def around(cls, start: np.ndarray, bounds: np.ndarray, width: np.ndarray) -> "SoftBounds":
        """With u = 0 at `start`, or just inside the bounds, and steps of about `width` per unit of u."""
        lower, upper = np.clip(bounds, -FAR, FAR).T
        corner = np.minimum((upper - lower) / 20, width)
        unscaled = cls(lower, upper, corner, 0.0, 1.0)
        origin = unscaled.unconstrain(np.clip(start, lower + corner / 4, upper - corner / 4))
        return cls(lower, upper, corner, origin, np.minimum(2 * corner, width))

    def constrain(self, u: Any, xp: Any = np) -> tuple[Any, Any]:
        """x, and log dx/du for each element."""
        z = self.origin + self.scale * u
        below, above = z < self.lower, z > self.upper
        # `where`, not abs and clip, whose derivatives disagree with each other exactly on a bound.
        from_lower = xp.where(below, self.lower - z, z - self.lower) / self.corner
        from_upper = xp.where(above, z - self.upper, self.upper - z) / self.corner
        lift, drop = xp.log1p(xp.exp(-from_lower)), xp.log1p(xp.exp(-from_upper))
        x = xp.where(below, self.lower, xp.where(above, self.upper, z)) + self.corner * (lift - drop)
        outside = xp.where(below, from_lower, xp.where(above, from_upper, 0))
        steepest = self.scale * -xp.expm1((self.lower - self.upper) / self.corner)
        return x, xp.log(steepest) - lift - drop - outside

    def derivatives(self, u: np.ndarray) -> tuple[np.ndarray, ...]:
        """The first and second derivative of x by u, and then those of log dx/du."""
        z, rate = self.origin + self.scale * u, self.scale / self.corner
        a, b = (z - self.lower) / self.corner, (self.upper - z) / self.corner
        with np.errstate(over="ignore"):
            in_a, in_b, out_a, out_b = (1 / (1 + np.exp(x)) for x in (-a, -b, a, b))  # sigmoids
        slope, tilt = self.scale * (in_a * in_b - out_a * out_b), rate * (out_a - out_b)
        return slope, slope * tilt, tilt, -(rate**2) * (in_a * out_a + in_b * out_b)

    def unconstrain(self, x: Any, xp: Any = np) -> Any:
        lift = xp.log(-xp.expm1((self.lower - x) / self.corner))
        drop = xp.log(-xp.expm1((x - self.upper) / self.corner))
        return (x + self.corner * (lift - drop) - self.origin) / self.scale
