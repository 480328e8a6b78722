"""A matrix that stretches a few directions and leaves the rest, so that it costs little at any size."""

from typing import NamedTuple

import numpy as np

from dualmode.arrays import Floats, SameTensor


class LowRank(NamedTuple):
    """The symmetric matrix I + Σ (stretch - 1) v vᵀ, over orthonormal directions v."""

    directions: Floats
    """A row for each."""
    stretches: Floats

    @classmethod
    def identity(cls, size: int) -> "LowRank":
        return cls(np.zeros((0, size)), np.ones(0))

    @property
    def inverse(self) -> "LowRank":
        return LowRank(self.directions, 1 / self.stretches)

    @property
    def row_lengths(self) -> Floats:
        return np.sqrt(np.maximum(1 + (self.stretches**2 - 1) @ self.directions**2, self._least**2))

    @property
    def _least(self) -> float:
        """A lower bound on the rows' lengths, which rounding can make seem shorter."""
        return float(self.stretches.min(initial=1))

    def apply(self, vectors: SameTensor) -> SameTensor:
        """The matrix times each vector. Leading axes are a batch."""
        return vectors + (vectors @ self.directions.T * (self.stretches - 1)) @ self.directions
