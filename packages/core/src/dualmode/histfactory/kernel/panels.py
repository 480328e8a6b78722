"""Packs the histosys shifts, a sparse matrix of cell lanes × basis functions, into dense panels."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dualmode.arrays import Floats, Indices
from dualmode.histfactory.kernel.table import LANES, PANEL, groups

_CANDIDATES = 192  # how far ahead to look for a sample that fits a panel, which keeps the search linear


class Shifts(NamedTuple):
    """The histosys modifiers of one sample in one channel."""

    lanes: Indices
    """The cell lane of each bin."""
    pars: Indices
    nominal: Floats
    templates: Floats
    """(parameter, hi or lo, bin)"""


class _Piece(NamedTuple):
    """A dense piece of the matrix."""

    pattern: int
    """A bit for each of the functions in `basis`."""
    basis: Indices
    lanes: Indices
    values: Floats
    """(basis function, lane)"""

    def take(self, part: slice) -> "_Piece":
        """The same piece with only some of its lanes."""
        return self._replace(lanes=self.lanes[part], values=self.values[:, part])


class _Panel(NamedTuple):
    """`PANEL` lanes of the matrix, with the basis functions that move any of them."""

    basis: Indices
    lanes: Indices
    values: Floats


def pack_shifts(samples: Sequence[Shifts], one: int, spare_lane: int) -> dict[str, np.ndarray]:
    """The table's sections for the histosys shifts.

    `one` is the source that fills unused columns, and `spare_lane` the cell lane for unused lanes.
    """
    no_indices = np.zeros(0, int)  # lets a model without shifts be concatenated too
    pars = np.unique(np.concatenate([no_indices, *(sample.pars for sample in samples)]))
    pieces = [_piece_of(sample, pars) for sample in samples]
    moving = [piece for piece in pieces if piece.pattern]
    panels = [_merge(members, spare_lane) for members in _deal_into_panels(moving)]
    unused_columns = -len(pars) % LANES
    return {
        "shift": np.concatenate([np.zeros((0, PANEL)), *(panel.values for panel in panels)]),
        "shift_par": np.append(pars, [one] * unused_columns).reshape(groups(len(pars)), LANES),
        "shift_basis": np.concatenate([no_indices, *(panel.basis for panel in panels)]),
        "panel_start": np.cumsum([0, *(len(panel.basis) for panel in panels)]),
        "panel_lane": np.array([panel.lanes for panel in panels], int).reshape(-1, PANEL),
    }


def _piece_of(sample: Shifts, pars: Indices) -> _Piece:
    """A sample's part of the matrix, without its rows and lanes of zeros. `pars` are those of all shifts."""
    up, down = np.moveaxis(sample.templates - sample.nominal, 1, 0)
    odd = (up - down) / 2  # the coefficient of α
    even = (up + down) / 2  # the coefficient of bend(α)
    even[np.abs(even) <= 1e-15 * np.abs(sample.nominal)] = 0  # a symmetric shift, but for rounding

    # In the basis, each group of α is followed by the group of their bends.
    column = np.searchsorted(pars, sample.pars)
    alpha = column // LANES * 2 * LANES + column % LANES
    bend = alpha + LANES

    values = np.concatenate([odd, even])
    used_rows, used_lanes = values.any(axis=1), values.any(axis=0)
    basis = np.append(alpha, bend)[used_rows]
    return _Piece(_bit_pattern(basis), basis, sample.lanes[used_lanes], values[used_rows][:, used_lanes])


def _bit_pattern(indices: Indices) -> int:
    """The integer in which these bits are set."""
    bits = np.packbits(np.bincount(indices) > 0, bitorder="little")
    return int.from_bytes(bits.tobytes(), "little")


def _deal_into_panels(pieces: list[_Piece]) -> list[list[_Piece]]:
    """Fills one panel after another with alike pieces, and cuts a piece where a panel is full."""
    patterns = [piece.pattern for piece in pieces]
    lengths = [len(piece.lanes) for piece in pieces]
    panels: list[list[_Piece]] = []
    room = 0
    for index in alike_in_turn(patterns, lengths, PANEL):
        rest = pieces[index]
        while len(rest.lanes):
            if not room:
                panels.append([])
                room = PANEL
            fitting = rest.take(slice(room))
            rest = rest.take(slice(room, None))
            panels[-1].append(fitting)
            room -= len(fitting.lanes)
    return panels


def _merge(pieces: list[_Piece], spare_lane: int) -> _Panel:
    """Sets the pieces side by side, over all the basis functions that they use."""
    basis = np.unique(np.concatenate([piece.basis for piece in pieces]))
    values = np.zeros((len(basis), PANEL))
    lanes = np.full(PANEL, spare_lane)
    start = 0
    for piece in pieces:
        stop = start + len(piece.lanes)
        values[np.searchsorted(basis, piece.basis), start:stop] = piece.values
        lanes[start:stop] = piece.lanes
        start = stop
    moves = values.any(axis=1)  # a piece that was cut may have left a function's entries in another panel
    return _Panel(basis[moves], lanes, values[moves])


def alike_in_turn(patterns: Sequence[int], lengths: Sequence[int], width: int) -> list[int]:
    """An order of sparse rows, given as bit patterns, that leaves few zeros in each group of `width`.

    `lengths` says how often each stands. A group starts with the fullest, and takes the nearest next.
    """
    waiting = list(range(len(patterns)))
    order = []
    used = 0  # how many places of the open group are taken
    union = 0  # the bits that any of its rows has
    while waiting:
        candidates = [patterns[index] for index in waiting[:_CANDIDATES]]
        if used:
            # A bit that is new to the group costs a zero in each row so far; one that the row lacks, one.
            costs = [
                (used + 1) * (pattern & ~union).bit_count() + (union & ~pattern).bit_count()
                for pattern in candidates
            ]
        else:
            costs = [-pattern.bit_count() for pattern in candidates]
        chosen = waiting.pop(costs.index(min(costs)))
        order.append(chosen)

        groups_filled, used = divmod(used + lengths[chosen], width)
        if groups_filled:
            union = 0
        if used:
            union |= patterns[chosen]
    return order
