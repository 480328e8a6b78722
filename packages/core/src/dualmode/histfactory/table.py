"""The layout of a packed model. `csrc/kernels/histfactory/table.h` reads it.

Everything comes in groups of four, one vector each:

- A *cell* is one sample's yield in four consecutive bins. Bins run through all channels, so one-bin
  channels fill vectors too.
- A *shift* adds odd × α + even × bend(α) to a cell. Shifts stand in *columns*, one per parameter.
- A *block* is the product of a sample's normsys factors; a *norm* multiplies four blocks, again by column.
- A *source* is a parameter, the constant 1 or a block, in that order. A *quad* gathers four sources,
  and a *factor* multiplies a cell by a quad.
- The *terms* of the likelihood are the bins, the Poisson constraints and the normal constraints.

The table is one opaque byte array: as an ordinary operand it works with the compilation cache, export
and pickling, and its float64 numbers stay whole when JAX runs in float32. Unused lanes change nothing,
so any section can be padded.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

LANES = 4

LOG_OF_ZERO = -1e30
"""Stands for log 0, so that exp(α × it) is 0 and its derivatives, 0 × it, are 0 as well."""


class Sizes(NamedTuple):
    """The kernels' static options. From `cells` on, they count groups of four."""

    pars: int
    bins: int
    data: int
    normsys_code: int
    histosys_code: int
    shift_columns: int
    norm_columns: int
    factor_layers: int
    cells: int
    blocks: int
    quads: int
    shifts: int
    norms: int
    factors: int
    poissons: int
    normals: int

    @property
    def rates(self) -> int:
        return groups(self.bins)

    def sections(self) -> dict[str, tuple[type, tuple[int, ...]]]:
        """The dtype and shape of each section, in storage order."""
        constraints, real, index = self.poissons + self.normals, np.float64, np.uint32
        return {
            "nominal": (real, (self.cells, LANES)),
            "shift": (real, (self.shifts, 2, LANES)),  # odd, even
            "polynomial": (real, (self.norms, 6, LANES)),  # code4's coefficients of α to α⁶
            "up": (real, (self.norms, LANES)),  # log hi
            "down": (real, (self.norms, LANES)),  # -log lo
            "scale": (real, (constraints, LANES)),  # τ, or 1 / σ²
            "arranged": (real, (self.rates + constraints, LANES)),  # the observed data, by term
            "observed": (real, (self.data,)),
            "constant": (real, (2,)),  # their normalisation, without and with the constraints
            "cell_rate": (index, (self.cells,)),
            "shift_par": (index, (self.shift_columns,)),
            "shift_start": (index, (self.shift_columns + 1,)),
            "shift_cell": (index, (self.shifts,)),
            "norm_par": (index, (self.norm_columns,)),
            "norm_start": (index, (self.norm_columns + 1,)),
            "norm_block": (index, (self.norms,)),
            "quad_source": (index, (self.quads, LANES)),
            "factor_cell": (index, (self.factors,)),
            "factor_quad": (index, (self.factors,)),
            "factor_layer": (index, (self.factors,)),  # a cell has one factor per layer at most
            "constraint_par": (index, (constraints, LANES)),
            "term_datum": (index, (self.rates + constraints, LANES)),  # `data` for an unused lane
        }

    def byte_ranges(self) -> dict[str, slice]:
        ranges, start = {}, 0
        for name, (dtype, shape) in self.sections().items():
            ranges[name] = slice(start, start := start + math.prod(shape) * np.dtype(dtype).itemsize)
        return ranges


def groups(count: int) -> int:
    return -(-count // LANES)


def write_table(sizes: Sizes, sections: Mapping[str, np.ndarray]) -> np.ndarray:
    ranges = sizes.byte_ranges()
    size = max(part.stop for part in ranges.values())
    size += -size % 8  # so that every row of a stack of tables is aligned too
    room = np.zeros(size + 64, np.uint8)
    table = room[-room.ctypes.data % 64 :][:size]  # JAX takes an aligned array without copying it
    for name, (dtype, shape) in sizes.sections().items():
        table[ranges[name]].view(dtype).reshape(shape)[...] = np.reshape(sections[name], shape)
    table.flags.writeable = False
    return table
