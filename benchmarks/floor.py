"""The least time that one core could take for a gradient, from a table's non-zero entries."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import blas

import harness
from dualmode import histfactory
from dualmode.threads import one_blas_thread

_INSIDE = 0.68  # the share of normsys factors that are on their polynomial


class Core(NamedTuple):
    bytes_a_second: float
    multiply_adds_a_second: float


def measure_core() -> Core:
    """BLAS's best: a matrix of 256 kB times a vector, from the second-level cache, and a matrix product."""
    wide, square = np.ones((256, 128), order="F"), np.ones((384, 384), order="F")
    with one_blas_thread():
        streaming = min(
            harness.seconds(lambda: blas.dgemv(1.0, wide, wide[:, 0], trans=1)) for _ in range(3000)
        )
        computing = min(harness.seconds(lambda: blas.dgemm(1.0, square, square)) for _ in range(30))
    return Core(wide.nbytes / streaming, len(square) ** 3 / computing)


def entries(model: histfactory.Model) -> tuple[int, int, int]:
    """How many shifts, normsys factors and other factors change something."""
    ranges = model.sizes.byte_ranges()
    shift, up, down = (model.table[ranges[name]].view(float) for name in ("shift", "up", "down"))
    quads, factors = (model.table[ranges[name]].view(np.uint32) for name in ("quad_source", "factor_quad"))
    sources = quads.reshape(-1, 4)[factors]
    return (
        np.count_nonzero(shift),
        np.count_nonzero((up != 0) | (down != 0)),
        (sources != model.sizes.pars).sum(),
    )


def seconds(model: histfactory.Model, core: Core) -> float:
    shifts, norms, factors = entries(model)
    poissons = model.n_bins + sum(c.kind == "poisson" for c in model.constraints)
    steps = [  # (how many, bytes, multiply-adds), forward and backward together
        (shifts, 16, 2),
        (norms * _INSIDE, 64, 14),
        (norms * (1 - _INSIDE), 16, 2),
        (factors, 0, 3),
        (poissons, 8, 30),
    ]
    return sum(
        n * max(size / core.bytes_a_second, work / core.multiply_adds_a_second) for n, size, work in steps
    )
