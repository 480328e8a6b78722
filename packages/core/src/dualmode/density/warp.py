"""A gentle bend of one standardised coordinate, which straightens a ridge that curves through several.

    w = s cosh(a) + (√(s² + 9) - 3) sinh(a)

It is the identity for the angle a = 0, and has the slopes exp(±a) far out on either side. With s = 3 sinh(t)
it is w / 3 + sinh(a) = sinh(t + a), which gives the inverse. `csrc/kernels/chart/warp.h` is the same in C++.
"""

from typing import NamedTuple

import numpy as np

from dualmode.arrays import Floats, Namespace, SameTensor

_REACH = 3.0  # in standard deviations: how far from 0 it bends


class Warp(NamedTuple):
    """The bend from s to w, for each entry of a vector. It holds the cosh and sinh of their angles."""

    cosh: Floats
    sinh: Floats

    @classmethod
    def of(cls, angles: Floats) -> "Warp":
        return cls(np.cosh(angles), np.sinh(angles))

    @property
    def is_identity(self) -> bool:
        return not self.sinh.any()

    def apply(self, s: SameTensor, xp: Namespace = np) -> SameTensor:
        return s * self.cosh + (xp.sqrt(s * s + _REACH**2) - _REACH) * self.sinh

    def slope(self, s: SameTensor, xp: Namespace = np) -> SameTensor:
        return s / xp.sqrt(s * s + _REACH**2) * self.sinh + self.cosh

    def undo(self, w: Floats) -> Floats:
        if self.is_identity:
            return w
        shifted = w + _REACH * self.sinh
        return shifted * self.cosh - np.sqrt(shifted * shifted + _REACH**2) * self.sinh

    def pull(self, s: Floats, gradient: Floats) -> Floats:
        """A log density's gradient by w, as one by s that includes the Jacobian's."""
        slope = self.slope(s)
        squared = s * s + _REACH**2
        return gradient * slope + _REACH**2 * self.sinh / (squared * np.sqrt(squared) * slope)
