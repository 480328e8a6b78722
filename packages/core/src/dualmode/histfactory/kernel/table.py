"""The layout of a packed model. `csrc/kernels/histfactory/table.h` reads it.

Everything comes in groups of four, one vector each:

- A *cell* is one sample's yield in four consecutive bins. Bins run through all channels, so one-bin
  channels fill vectors too.
- The histosys shifts are a sparse matrix times a *basis*: α and bend(α) for each parameter, in alternate
  groups. A *panel* is 16 cell lanes that have much the same shifts, and a *shift* is one basis function's
  coefficients in one panel, so a panel's sums stay in registers.
- A *block* is the product of a sample's normsys factors; a *norm* multiplies four blocks. Norms stand
  in *columns*, one per parameter.
- A *source* is a parameter, the constant 1 or a block, in that order. A *quad* gathers four sources,
  and a *factor* multiplies a cell by a quad. Factors stand by cell.
- The *terms* of the likelihood are the bins, the Poisson constraints and the normal constraints.
- The *lists* at the end read the indices backward, so that each GPU thread gathers its own sum. That needs
  no atomics, and rounds the same in every run. The CPU never touches them.

The table is one opaque byte array: as an ordinary operand it works with the compilation cache, export
and pickling, and its float64 numbers stay whole when JAX runs in float32. Unused lanes change nothing,
so any section can be padded.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from dualmode.histfactory.model.binned import Interpolation

LANES, PANEL = 4, 16

SCALING_CODES = (Interpolation.EXPONENTIAL, Interpolation.SMOOTH_EXPONENTIAL)
SHIFT_CODES = (Interpolation.LINEAR, Interpolation.QUADRATIC, Interpolation.SMOOTH_LINEAR)
"""In the order that the kernels number them."""


class Sizes(NamedTuple):
    """The kernels' static options. From `shift_columns` on, they count groups of four."""

    pars: int
    bins: int
    data: int
    normsys_code: int
    histosys_code: int
    norm_columns: int
    factor_layers: int
    """The most factors that a cell has."""
    panels: int
    shifts: int
    shift_columns: int
    cells: int
    blocks: int
    quads: int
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
            "shift": (real, (self.shifts, PANEL)),
            "polynomial": (real, (self.norms, 6, LANES)),  # code4's coefficients of α to α⁶
            "nominal": (real, (self.cells, LANES)),
            "up": (real, (self.norms, LANES)),  # log hi
            "down": (real, (self.norms, LANES)),  # -log lo
            "scale": (real, (constraints, LANES)),  # τ, or 1 / σ²
            "arranged": (real, (self.rates + constraints, LANES)),  # the observed data, by term
            "observed": (real, (self.data,)),
            "constant": (real, (2,)),  # their normalisation, without and with the constraints
            "cell_rate": (index, (self.cells,)),
            "shift_par": (index, (self.shift_columns, LANES)),
            "shift_basis": (index, (self.shifts,)),
            "panel_start": (index, (self.panels + 1,)),
            "panel_lane": (index, (self.panels, PANEL)),  # a lane past the cells if unused
            "norm_par": (index, (self.norm_columns,)),
            "norm_delicate": (index, (self.norm_columns,)),  # 1 if a factor comes too near 0 to divide by
            "norm_start": (index, (self.norm_columns + 1,)),
            "norm_block": (index, (self.norms,)),
            "quad_source": (index, (self.quads, LANES)),
            "factor_start": (index, (self.cells + 1,)),
            "factor_quad": (index, (self.factors,)),
            "constraint_par": (index, (constraints, LANES)),
            "term_datum": (index, (self.rates + constraints, LANES)),  # `data` for an unused lane
            "shift_panel": (index, (self.shifts,)),
            "norm_column": (index, (self.norms,)),
            "factor_cell": (index, (self.factors,)),
            **{
                name: (index, (length,))
                for key, (members, owners) in self.lists().items()
                for name, length in ((f"{key}_list_start", owners + 1), (f"{key}_list", members))
            },
        }

    def lists(self) -> dict[str, tuple[int, int]]:
        """The sections that have a list: their length, and how many things they point to."""
        return {
            "cell_rate": (self.cells, self.rates),
            "shift_basis": (self.shifts, 2 * LANES * self.shift_columns),
            "norm_block": (self.norms, self.blocks),
            "factor_quad": (self.factors, self.quads),
            "quad_source": (LANES * self.quads, self.pars + 1 + LANES * self.blocks),
        }

    def byte_ranges(self) -> dict[str, slice]:
        ranges, start = {}, 0
        for name, (dtype, shape) in self.sections().items():
            ranges[name] = slice(start, start + math.prod(shape) * np.dtype(dtype).itemsize)
            start = ranges[name].stop
        return ranges


def groups(count: int) -> int:
    return -(-count // LANES)


def _read_backward(sizes: Sizes, sections: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Each entry's owner, and the lists. Entries past the last start are padding, and on no list."""
    found, used = {}, {}
    for owner, start, pointer in (
        ("shift_panel", "panel_start", "shift_basis"),
        ("norm_column", "norm_start", "norm_block"),
        ("factor_cell", "factor_start", "factor_quad"),
    ):
        owners = np.repeat(np.arange(len(sections[start]) - 1), np.diff(sections[start]).astype(int))
        found[owner], used[pointer] = np.pad(owners, (0, len(sections[pointer]) - len(owners))), len(owners)
    for key, (members, n_owners) in sizes.lists().items():
        pointed = np.ravel(sections[key])[: used.get(key)].astype(int)
        found[f"{key}_list"] = np.pad(np.argsort(pointed, kind="stable"), (0, members - len(pointed)))
        found[f"{key}_list_start"] = np.append(0, np.cumsum(np.bincount(pointed, minlength=n_owners)))
    return found


def write_table(sizes: Sizes, sections: Mapping[str, np.ndarray]) -> np.ndarray:
    ranges, sections = sizes.byte_ranges(), {**sections, **_read_backward(sizes, sections)}
    size = max(part.stop for part in ranges.values())
    size += -size % 8  # so that every row of a stack of tables is aligned too
    room = np.zeros(size + 64, np.uint8)
    table = room[-room.ctypes.data % 64 :][:size]  # JAX takes an aligned array without copying it
    for name, (dtype, shape) in sizes.sections().items():
        table[ranges[name]].view(dtype).reshape(shape)[...] = np.reshape(sections[name], shape)
    table.flags.writeable = False
    return table
