"""Packs the two stages that only some models have. `csrc/kernels/histfactory/morphing.h` runs them."""

from collections.abc import Sequence

import numpy as np

from dualmode.histfactory.kernel.rows import Row
from dualmode.histfactory.kernel.table import LANES, groups
from dualmode.histfactory.model.binned import NONE, POOLED_ERRORS, BinnedModel


def count_sums(rows: Sequence[Row]) -> int:
    return sum(row.morph.keeps_total for row in rows if row.morph)


def pack_morphs(rows: Sequence[Row]) -> dict[str, np.ndarray]:
    """For the cells that hold a morphing row. Their other lanes pass through unchanged."""
    cells = np.unique([lane // LANES for row in rows if row.morph for lane in row.lanes.tolist()]).astype(int)
    length = LANES * len(cells)
    floor, gain, is_log = np.full(length, -np.inf), np.ones(length), np.zeros(length)
    sums = np.full(length, count_sums(rows))
    next_sum = 0
    for row in rows:
        if row.morph:
            own = LANES * np.searchsorted(cells, row.lanes // LANES) + row.lanes % LANES
            floor[own] = row.morph.floor
            gain[own] = row.gain
            is_log[own] = row.morph.is_logarithmic
            if row.morph.keeps_total:
                sums[own] = next_sum
                next_sum += 1
    return {
        "morph_cell": cells,
        "morph_floor": floor,
        "morph_gain": gain,
        "morph_is_log": is_log,
        "morph_sum": sums,
    }


def pack_ends(model: BinnedModel, one: int, by_sample: bool) -> dict[str, np.ndarray]:
    """Each bin's floor and pooled error, or nothing if no channel has either. A sample has no floor."""
    first = model.sample_names.index(POOLED_ERRORS) * model.n_bins if by_sample and model.pools_errors else 0
    length = LANES * groups(model.n_bins * (len(model.sample_names) if by_sample else 1))
    floor, pull = np.full(length, -np.inf), np.full(length, one)
    for channel, bins in zip(model.channels, model.channel_slices.values(), strict=True):
        if not by_sample:
            floor[bins] = channel.floor
        if channel.pooled_errors is not None:
            pull[first:][bins] = np.where(channel.pooled_errors == NONE, one, channel.pooled_errors)
    if not model.pools_errors and (floor == -np.inf).all():
        floor, pull = floor[:0], pull[:0]
    return {"end_floor": floor, "end_pull": pull}
