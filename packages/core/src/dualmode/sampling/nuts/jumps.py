"""Maps from one mode onto another, which the native sampler proposes between its orbits."""

from typing import NamedTuple

import numpy as np

from dualmode.optimize.peaks import DensePeak, Peak


class AffineMap(NamedTuple):
    """u -> to + matrix (u - start), as `csrc/sampler/nuts.h` takes it."""

    start: list[float]
    to: list[float]
    matrix: list[float]
    """Empty for the identity."""
    log_determinant: float


def jump_between(first: Peak, second: Peak) -> tuple[AffineMap, AffineMap]:
    """The map from one peak onto another, and the map back.

    Of the maps that take one normal distribution to the other, it changes shapes least. So parameters in
    which the modes agree stay as they are, however far from normal they may be.
    """
    if not (isinstance(first, DensePeak) and isinstance(second, DensePeak)):
        here, there = first.mean.tolist(), second.mean.tolist()
        return AffineMap(here, there, [], 0.0), AffineMap(there, here, [], 0.0)

    relative = np.linalg.solve(first.root, second.root)
    axes, stretches, _ = np.linalg.svd(relative)

    def mapping(start: Peak, to: Peak, factors: np.ndarray) -> AffineMap:
        matrix = first.root @ np.linalg.solve(first.root.T, (axes * factors) @ axes.T).T
        return AffineMap(
            start.mean.tolist(), to.mean.tolist(), matrix.ravel().tolist(), np.log(factors).sum()
        )

    return mapping(first, second, stretches), mapping(second, first, 1 / stretches)
