"""The metric that balances the width of a density against its curvature.

With C the covariance of the draws and P that of their gradients, tr √(C P) measures how far the density is
from normal: it is the number of parameters for a normal one, and more for any other. It is also the least
that (tr(M⁻¹ C) + tr(M P)) / 2 can be, which it is for M the geometric mean of C and P⁻¹. So M is the best
metric, and the best warp is the one that makes this measure least.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from dualmode.arrays import Floats

_SHRINKAGE = 0.05


class Metric(NamedTuple):
    root: Floats
    """Its product with its own transpose is M."""
    inverse_root: Floats
    """Likewise for M⁻¹."""
    measure: float
    """tr √(C P), for each parameter."""

    @property
    def covariance(self) -> Floats:
        return self.root @ self.root.T


def balanced(spread: Floats, steepness: Floats) -> Metric:
    """Solves M P M = C. Both are shrunk toward the identity, which unexplored directions then keep."""
    spread, steepness = (
        (1 - _SHRINKAGE) * each + _SHRINKAGE * np.eye(len(each)) for each in (spread, steepness)
    )
    root = np.linalg.cholesky(steepness)
    values, vectors = np.linalg.eigh(root.T @ spread @ root)
    scales = np.maximum(values, 1e-12) ** 0.25
    half = linalg.solve_triangular(root.T, vectors * scales, check_finite=False)
    return Metric(half, root @ (vectors / scales), float((scales**2).mean()))
