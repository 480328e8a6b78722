"""Packs the histosys shifts, a sparse matrix of cell lanes × basis functions, into dense panels."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dualmode.histfactory.kernel.table import LANES, PANEL, groups

_CANDIDATES = 192  # how far ahead to look for a sample that fits a panel, which keeps the search linear


class Shifts(NamedTuple):
    """Those of one sample in one channel."""

    lanes: np.ndarray
    pars: np.ndarray
    nominal: np.ndarray
    templates: np.ndarray
    """(parameter, hi or lo, bin)"""


class _Block(NamedTuple):
    """A dense piece of the matrix."""

    pattern: int  # a bit per basis function
    basis: np.ndarray
    lanes: np.ndarray
    values: np.ndarray


def pack_shifts(samples: Sequence[Shifts], one: int, spare_lane: int) -> dict[str, np.ndarray]:
    """`one` is the source that fills unused columns, and `spare_lane` the cell lane for unused lanes."""
    pars = np.unique(np.concatenate([np.zeros(0, int), *(sample.pars for sample in samples)]))
    blocks = [block for sample in samples if (block := _block(sample, pars)).pattern]
    lanes, bases, entries = [], [np.zeros(0, int)], [np.zeros((0, PANEL))]
    for pieces in _panels(blocks):
        basis = np.unique(np.concatenate([piece.basis for piece in pieces]))
        dense, own, used = np.zeros((len(basis), PANEL)), np.full(PANEL, spare_lane), 0
        for piece in pieces:
            place = slice(used, used := used + len(piece.lanes))
            dense[np.searchsorted(basis, piece.basis), place], own[place] = piece.values, piece.lanes
        moves = dense.any(1)
        lanes.append(own)
        bases.append(basis[moves])
        entries.append(dense[moves])
    return {
        "shift": np.concatenate(entries),
        "shift_par": np.append(pars, [one] * (-len(pars) % LANES)).reshape(groups(len(pars)), LANES),
        "shift_basis": np.concatenate(bases),
        "panel_start": np.cumsum([len(basis) for basis in bases]),
        "panel_lane": np.array(lanes, int).reshape(-1, PANEL),
    }


def _block(sample: Shifts, pars: np.ndarray) -> _Block:
    up, down = np.moveaxis(sample.templates - sample.nominal, 1, 0)
    odd, even = (up - down) / 2, (up + down) / 2
    even[np.abs(even) <= 1e-15 * np.abs(sample.nominal)] = 0  # a symmetric shift, but for rounding
    column = np.searchsorted(pars, sample.pars)
    alpha = column // LANES * 2 * LANES + column % LANES
    basis, values = np.append(alpha, alpha + LANES), np.concatenate([odd, even])
    rows, lanes = values.any(1), values.any(0)
    bits = np.packbits(np.bincount(basis[rows]) > 0, bitorder="little")
    return _Block(
        int.from_bytes(bits.tobytes(), "little"), basis[rows], sample.lanes[lanes], values[rows][:, lanes]
    )


def _panels(blocks: list[_Block]) -> list[list[_Block]]:
    panels: list[list[_Block]] = []
    room = 0
    for i in alike_in_turn(
        [block.pattern for block in blocks], [len(block.lanes) for block in blocks], PANEL
    ):
        block = blocks[i]
        while len(block.lanes):
            if not room:
                panels.append([])
                room = PANEL
            panels[-1].append(block._replace(lanes=block.lanes[:room], values=block.values[:, :room]))
            block = block._replace(lanes=block.lanes[room:], values=block.values[:, room:])
            room -= len(panels[-1][-1].lanes)
    return panels


def alike_in_turn(patterns: Sequence[int], lengths: Sequence[int], width: int) -> list[int]:
    """An order of sparse rows, given as bit patterns, that leaves few zeros in each group of `width`.

    `lengths` says how often each stands. A group starts with the fullest, and takes the nearest next.
    """
    waiting, order, used, union = list(range(len(patterns))), [], 0, 0
    while waiting:
        near = [patterns[i] for i in waiting[:_CANDIDATES]]
        if used:
            costs = [(used + 1) * (p & ~union).bit_count() + (union & ~p).bit_count() for p in near]
        else:
            costs = [-pattern.bit_count() for pattern in near]
        order.append(chosen := waiting.pop(costs.index(min(costs))))
        filled, used = divmod(used + lengths[chosen], width)
        union = (0 if filled else union) | (patterns[chosen] if used else 0)
    return order
