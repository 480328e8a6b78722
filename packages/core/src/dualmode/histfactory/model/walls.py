"""A bin's Poisson term, continued past the rate of 0 at which samplers would diverge.

With no events the term is highest at 0 and impossible below: a wall. With n events, n log(rate) is a barrier,
ever steeper towards 0. Both can go on as parabolas that are nowhere below the true term. A draw of that
density, if it is kept with the chance true / continued, is a draw of the true one.
`csrc/kernels/histfactory/terms.h` has the same in C++.
"""

from typing import NamedTuple

import numpy as np

from dualmode.arrays import Floats, Namespace, SameTensor, Tensor
from dualmode.histfactory.model.poisson import LogGamma, log_poisson

_BARRIER = 0.5  # the parabola's width in events, and for n events it starts at this rate times √n


class Walls(NamedTuple):
    """How the terms go on. The default is the true likelihood."""

    soft_barriers: bool = False
    stiffness: int = 0
    """With s for it, a bin with no events may have a negative rate, at a cost of (s × rate)² / 2."""

    @classmethod
    def decode(cls, word: int) -> "Walls":
        stiffness, soft_barriers = divmod(word, 2)
        return cls(bool(soft_barriers), stiffness)

    def encode(self) -> int:
        """The walls as one of a kernel's integer options."""
        return 2 * self.stiffness + int(self.soft_barriers)

    def log_terms(self, n: Tensor, rate: SameTensor, xp: Namespace, lgamma: LogGamma) -> SameTensor:
        is_soft = (n > 0) & self.soft_barriers
        start = xp.where(is_soft, _BARRIER * xp.sqrt(xp.where(is_soft, n, 1)), 0)
        is_past = (rate < start) & (is_soft | ((n == 0) & (self.stiffness > 0)))
        past = xp.where(is_past, rate - start, 0)
        x = past / xp.where(is_soft, start, 1)
        parabola = xp.where(is_soft, n * (x - x * x / 2), -((self.stiffness * past) ** 2) / 2)
        return log_poisson(n, xp.where(is_past, start, rate), xp, lgamma) + parabola - past

    def log_chance(self, n: Floats, rates: Floats) -> Floats:
        """The log of the chance that a draw is kept, given its rates along the last axis."""
        logs = np.where(rates < 0, -np.inf, 0.0)
        if self.soft_barriers:
            counts = np.broadcast_to(n, rates.shape)
            is_near = (rates >= 0) & (rates < _BARRIER * np.sqrt(n))
            ratio = rates[is_near] / (_BARRIER * np.sqrt(counts[is_near]))
            with np.errstate(divide="ignore"):
                logs[is_near] = counts[is_near] * (np.log(ratio) - (ratio - 1) + (ratio - 1) ** 2 / 2)
        return logs.sum(-1)
