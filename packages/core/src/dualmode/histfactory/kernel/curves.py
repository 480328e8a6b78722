"""The curves that interpolate modifiers. `csrc/kernels/histfactory/interpolation.h` has the same."""

from typing import NamedTuple

import numpy as np

from dualmode.arrays import Floats, Mask, Namespace, Tensor
from dualmode.histfactory.model.binned import BENDS, Interpolation
from dualmode.histfactory.model.formulas import ONE_OPERAND

LOG_OF_ZERO = -1e30
"""Stands for log 0, so that exp(α × it) is 0 and its derivatives, 0 × it, are 0 as well."""

_LEAST_DIVISOR = 0.01  # dividing by it costs second derivatives two digits


def bend(interpolation: Interpolation, alpha: Tensor, xp: Namespace) -> Floats:
    """A shift is α (up - down) / 2 + bend(α) (up + down) / 2, with up and down less the nominal yield."""
    return ONE_OPERAND[BENDS[interpolation]](alpha, xp)


class ScalingCurves(NamedTuple):
    """The coefficients of some scalings. Where a variation is 0, terms like 0 log 0 are 0, as in ROOT."""

    up: Floats
    """The logarithm's slope above α = 0, or beyond +1."""
    down: Floats
    at_kink: Floats
    """The lower side's, but finite."""
    sextic: Floats
    """The coefficients of α to α⁶, along axis 1."""

    @classmethod
    def through(cls, variations: Floats) -> "ScalingCurves":
        """`variations` has the factors at α = +1 and -1 along axis 1."""
        logs = np.log(np.where(variations > 0, variations, 1.0))
        up, down = np.moveaxis(np.where(variations > 0, logs, LOG_OF_ZERO), 1, 0)
        # The sextic meets up^α at 1 and down^-α at -1 in value, slope and curvature. Its odd and even
        # parts each meet half the difference and half the sum of those.
        above, below = np.moveaxis(
            np.stack([variations - 1, variations * logs, variations * logs**2], axis=1), 2, 0
        )
        sextic = np.zeros((len(variations), 6, variations.shape[2]))
        for first, ends in ((1, above - below), (2, above + below)):
            powers = np.arange(first, 7, 2)
            sextic[:, powers - 1] = np.linalg.inv([powers**0, powers, powers * (powers - 1)]) @ (ends / 2)
        return cls(up, -down, -logs[:, 1], sextic)

    def at(self, interpolation: Interpolation, alpha: Tensor, xp: Namespace) -> Floats:
        if interpolation is Interpolation.EXPONENTIAL:
            return xp.exp(alpha * xp.where(alpha > 0, self.up, xp.where(alpha < 0, self.down, self.at_kink)))
        if interpolation is Interpolation.SMOOTH_LOGARITHM:
            bent = bend(Interpolation.SMOOTH_LINEAR, 2 * alpha, xp) / 2
            return xp.exp(alpha * (self.up + self.down) / 2 + bent * (self.up - self.down) / 2)
        inside = 1 + sum(self.sextic[:, power - 1] * alpha**power for power in range(1, 7))
        return xp.where(xp.abs(alpha) < 1, inside, xp.exp(alpha * xp.where(alpha > 0, self.up, self.down)))


def comes_near_zero(sextic: Floats) -> Mask:
    """For each row, whether one of its sextics may be too small to divide by somewhere within ±1."""
    grid, spacing = np.linspace(-1, 1, 81, retstep=True)
    powers = grid[:, None] ** np.arange(1, 7)
    pieces = np.array_split(sextic, len(sextic) // 4096 + 1)  # to bound the memory
    least = 1 + np.concatenate([(powers @ piece).min(1) for piece in pieces])
    # Between grid points h apart, a curve lies at most h² / 8 × its largest curvature below them.
    sag = np.array([0, 2, 6, 12, 20, 30]) @ np.abs(sextic) * spacing**2 / 8
    return (least - sag < _LEAST_DIVISOR).any(1)
