"""A map from the real line onto an interval that is linear except near the bounds.

A sigmoid bends the whole interval, and with it any narrow straight ridge of a posterior. This map is the
identity with two rounded corners: with z = origin + scale × u,

    x = z + corner × softplus((lower - z) / corner) - corner × softplus((z - upper) / corner)

Its functions take `xp`, a NumPy-like module, so that every framework uses the same formulas.
`csrc/kernels/chart/soft_bounds.h` is the same map in C++, with its derivatives.
"""

from typing import NamedTuple

import numpy as np

from dualmode.arrays import Floats, Namespace, SameTensor

FAR = 1e30
"""Stands for an infinite bound."""


class SoftBounds(NamedTuple):
    """A map from the real line onto an interval, for each entry of a vector, with two rounded corners.

    Each field has an entry per parameter. With z = origin + scale × u, x follows z between `lower` and
    `upper`, and levels off within about `corner` of each.

    >>> bounds = SoftBounds.plain(np.zeros(3), np.full(3, 10.0), corner=np.full(3, 0.1))
    >>> x, log_slopes = bounds.constrain(np.array([-100.0, 5.0, 100.0]))
    >>> x.round(6).tolist()
    [0.0, 5.0, 10.0]
    """

    lower: Floats
    upper: Floats
    corner: Floats
    origin: Floats
    scale: Floats

    @classmethod
    def plain(cls, lower: Floats, upper: Floats, corner: Floats) -> "SoftBounds":
        """The map with no shift or scale, so that z = u."""
        return cls(lower, upper, corner, np.zeros_like(corner), np.ones_like(corner))

    @classmethod
    def around(cls, start: Floats, bounds: Floats, width: Floats) -> "SoftBounds":
        """The map with u = 0 at `start`, or just inside the bounds, and steps of about `width` per unit of u.

        `start` and `width` have the shape (n,), and `bounds` has (n, 2).
        """
        lower, upper = np.clip(bounds, -FAR, FAR).T
        corner = np.minimum((upper - lower) / 20, width)
        inside = np.clip(start, lower + corner / 4, upper - corner / 4)
        origin = cls.plain(lower, upper, corner).unconstrain(inside)
        return cls(lower, upper, corner, origin, np.minimum(2 * corner, width))

    @property
    def has_a_bound(self) -> bool:
        """Whether any entry has a finite bound."""
        return bool((self.lower > -FAR).any() or (self.upper < FAR).any())

    @property
    def at_origin(self) -> Floats:
        """The value of x where u is 0."""
        x, _ = self.constrain(np.zeros_like(self.origin))
        return x

    def constrain(self, u: SameTensor, xp: Namespace = np) -> tuple[SameTensor, SameTensor]:
        """Maps u, of the shape (..., n), into the bounds. It returns x, and log dx/du for each element."""
        z = u * self.scale + self.origin
        below, above = z < self.lower, z > self.upper
        # `where`, not abs and clip, whose derivatives disagree with each other exactly on a bound.
        from_lower = xp.where(below, self.lower - z, z - self.lower) / self.corner
        from_upper = xp.where(above, z - self.upper, self.upper - z) / self.corner
        lift, drop = xp.log1p(xp.exp(-from_lower)), xp.log1p(xp.exp(-from_upper))
        x = xp.where(below, self.lower, xp.where(above, self.upper, z)) + self.corner * (lift - drop)
        outside = xp.where(below, from_lower, xp.where(above, from_upper, 0))
        return x, self.log_steepest(xp) - lift - drop - outside

    def log_steepest(self, xp: Namespace = np) -> Floats:
        """The part of log dx/du that is the same everywhere."""
        return xp.log(self.scale * -xp.expm1((self.lower - self.upper) / self.corner))

    def unconstrain(self, x: SameTensor, xp: Namespace = np) -> SameTensor:
        """The u that `constrain` takes to this x, which must lie strictly inside the bounds."""
        lift = xp.log(-xp.expm1((self.lower - x) / self.corner))
        drop = xp.log(-xp.expm1((x - self.upper) / self.corner))
        return (x + self.corner * (lift - drop) - self.origin) / self.scale
