"""The layout of a packed model. `csrc/kernels/histfactory/table.h` reads it.

Everything comes in groups of four, one vector each:

- A *cell* is one sample's yield in four consecutive bins. Bins run through all channels, so one-bin
  channels fill vectors too.
- The histosys shifts are a sparse matrix times a *basis*: α and bend(α) for each parameter, in alternate
  groups. A *panel* is 16 cell lanes that have much the same shifts, and a *shift* is one basis function's
  coefficients in one panel, so a panel's sums stay in registers.
- A *block* is the product of a sample's normsys factors; a *norm* multiplies four blocks. Norms stand
  in *columns*, one per parameter.
- A *source* is a parameter, the constant 1, a *derived* number or a block, in that order. Each derived one
  is a *step* of a formula. A *quad* gathers four sources, and a *factor* multiplies a cell by a quad. Factors
  stand by cell.
- A *morph* floors one cell, takes its exponential, or divides it by a *sum* over its sample, between its
  shifts and its factors. An *end* floors four bins, and adds their pooled errors. If there are ends, cells
  add to the bins' variances too, which follow the bins.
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
from numpy.typing import NDArray

from dualmode.arrays import Indices, Shape
from dualmode.histfactory.model.binned import Interpolation

LANES = 4
PANEL = 16

_JAX_ALIGNMENT = 64  # JAX takes an array that is aligned to this many bytes without copying it

SCALING_CODES = (Interpolation.EXPONENTIAL, Interpolation.SMOOTH_EXPONENTIAL)
SHIFT_CODES = (Interpolation.LINEAR, Interpolation.QUADRATIC, Interpolation.SMOOTH_LINEAR)
"""In the order that the kernels number them."""


class Section(NamedTuple):
    """The form of one of the table's arrays."""

    dtype: type[np.generic]
    shape: Shape

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize


class Pointers(NamedTuple):
    """The extent of a section of indices that has a list."""

    length: int
    targets: int
    """How many things there are to point to."""


class Sizes(NamedTuple):
    """The counts that fix a table's layout, which are the kernels' static options.

    From `shift_columns` to `ends`, they count groups of four.
    """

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
    morphs: int = 0
    ends: int = 0
    derived: int = 0
    sums: int = 0

    @property
    def is_plain(self) -> bool:
        """Whether the kernel has a dense Hessian for it, as for every pyhf workspace."""
        return not (self.morphs or self.ends or self.derived)

    @property
    def rates(self) -> int:
        """How many groups the bins fill."""
        return groups(self.bins)

    def sections(self) -> dict[str, Section]:
        """The dtype and shape of each section, in storage order."""
        real, index = np.float64, np.uint32
        constraints = self.poissons + self.normals
        sections = {
            "shift": Section(real, (self.shifts, PANEL)),
            "polynomial": Section(real, (self.norms, 6, LANES)),  # code4's coefficients of α to α⁶
            "nominal": Section(real, (self.cells, LANES)),
            "up": Section(real, (self.norms, LANES)),  # log hi
            "down": Section(real, (self.norms, LANES)),  # -log lo
            "scale": Section(real, (constraints, LANES)),  # τ, or 1 / σ²
            "arranged": Section(real, (self.rates + constraints, LANES)),  # the observed data, by term
            "observed": Section(real, (self.data,)),
            "constant": Section(real, (2,)),  # their normalisation, without and with the constraints
            "step_number": Section(real, (self.derived,)),
            "morph_floor": Section(real, (self.morphs, LANES)),
            "morph_gain": Section(real, (self.morphs, LANES)),
            "morph_is_log": Section(real, (self.morphs, LANES)),
            "end_floor": Section(real, (self.ends, LANES)),
            "step_operation": Section(index, (self.derived,)),
            "step_source": Section(index, (self.derived, 2)),
            "morph_cell": Section(index, (self.morphs,)),
            "morph_sum": Section(index, (self.morphs, LANES)),  # `sums` if it isn't scaled back
            "end_pull": Section(index, (self.ends, LANES)),
            "cell_rate": Section(index, (self.cells,)),
            "shift_par": Section(index, (self.shift_columns, LANES)),
            "shift_basis": Section(index, (self.shifts,)),
            "panel_start": Section(index, (self.panels + 1,)),
            "panel_lane": Section(index, (self.panels, PANEL)),  # a lane past the cells if unused
            "norm_par": Section(index, (self.norm_columns,)),
            "norm_delicate": Section(index, (self.norm_columns,)),  # 1 if a factor is too near 0 to divide by
            "norm_start": Section(index, (self.norm_columns + 1,)),
            "norm_block": Section(index, (self.norms,)),
            "quad_source": Section(index, (self.quads, LANES)),
            "factor_start": Section(index, (self.cells + 1,)),
            "factor_quad": Section(index, (self.factors,)),
            "constraint_par": Section(index, (constraints, LANES)),
            "term_datum": Section(index, (self.rates + constraints, LANES)),  # `data` for an unused lane
            "shift_panel": Section(index, (self.shifts,)),
            "norm_column": Section(index, (self.norms,)),
            "factor_cell": Section(index, (self.factors,)),
        }
        for name, pointers in self.lists().items():
            sections[f"{name}_list_start"] = Section(index, (pointers.targets + 1,))
            sections[f"{name}_list"] = Section(index, (pointers.length,))
        return sections

    def lists(self) -> dict[str, Pointers]:
        """The sections that have a list, which gives for each target the entries that point to it."""
        return {
            "cell_rate": Pointers(self.cells, self.rates + self.ends),
            "shift_basis": Pointers(self.shifts, 2 * LANES * self.shift_columns),
            "norm_block": Pointers(self.norms, self.blocks),
            "factor_quad": Pointers(self.factors, self.quads),
            "quad_source": Pointers(LANES * self.quads, self.pars + 1 + self.derived + LANES * self.blocks),
            "morph_sum": Pointers(LANES * self.morphs, self.sums + 1),
        }

    def byte_ranges(self) -> dict[str, slice]:
        """Where each section lies in the table."""
        ranges = {}
        start = 0
        for name, section in self.sections().items():
            stop = start + section.nbytes
            ranges[name] = slice(start, stop)
            start = stop
        return ranges


def groups(count: int) -> int:
    """How many groups of four it takes to hold `count` things."""
    return (count + LANES - 1) // LANES


def write_table(sizes: Sizes, sections: Mapping[str, np.ndarray]) -> NDArray[np.uint8]:
    """The read-only table with these sections, and with those that read them backward."""
    sections = {**sections, **_read_backward(sizes, sections)}
    ranges = sizes.byte_ranges()
    size = max(part.stop for part in ranges.values())
    size += -size % 8  # so that every row of a stack of tables is aligned too
    table = _aligned_zeros(size)
    for name, (dtype, shape) in sizes.sections().items():
        stored = table[ranges[name]].view(dtype).reshape(shape)
        stored[...] = np.reshape(sections[name], shape)
    table.flags.writeable = False
    return table


def _aligned_zeros(size: int) -> NDArray[np.uint8]:
    room = np.zeros(size + _JAX_ALIGNMENT, np.uint8)
    start = -room.ctypes.data % _JAX_ALIGNMENT
    return room[start : start + size]


def _read_backward(sizes: Sizes, sections: Mapping[str, np.ndarray]) -> dict[str, Indices]:
    """The sections that only the GPU uses: each entry's owner, and the lists.

    Entries past the last start are padding, and on no list.
    """
    backward: dict[str, Indices] = {}
    n_used = {}
    for owner_name, start_name, entry_name in (
        ("shift_panel", "panel_start", "shift_basis"),
        ("norm_column", "norm_start", "norm_block"),
        ("factor_cell", "factor_start", "factor_quad"),
    ):
        entries_per_owner = np.diff(sections[start_name]).astype(int)
        owners = np.repeat(np.arange(len(entries_per_owner)), entries_per_owner)
        backward[owner_name] = _padded(owners, len(sections[entry_name]))
        n_used[entry_name] = len(owners)
    for name, pointers in sizes.lists().items():
        targets = np.ravel(sections[name])[: n_used.get(name)].astype(int)
        entries_per_target = np.bincount(targets, minlength=pointers.targets)
        backward[f"{name}_list"] = _padded(np.argsort(targets, kind="stable"), pointers.length)
        backward[f"{name}_list_start"] = np.append(0, np.cumsum(entries_per_target))
    return backward


def _padded(indices: Indices, length: int) -> Indices:
    return np.pad(indices, (0, length - len(indices)))
