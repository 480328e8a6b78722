"""The neutral model's samples as the packer takes them, without the modifiers that change nothing."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from dualmode.arrays import Indices
from dualmode.errors import InputError
from dualmode.histfactory.model.binned import LARGEST, BinnedModel, Interpolation, Sample, Scaling, Shift


@dataclass
class Row:
    """One sample of one channel."""

    name: str
    channel: int
    bins: Indices
    nominal: Sequence[float]
    shifts: list[Shift]
    scalings: tuple[Scaling, ...]
    factors: list[int | Indices]
    """The source of each, for all bins or for each."""
    lanes: Indices = field(init=False)
    """Where its bins lie among all cells' lanes, once the cells are placed."""


def rows_of(model: BinnedModel) -> tuple[list[Row], int]:
    """The rows that aren't empty, and how many inputs they have: the parameters, then the replaced yields."""
    n_inputs, replacing = len(model.parameters.names), {}
    for sample_name, channel_names in model.replaced:
        for channel_name in channel_names:
            bins = model.channel_slices[channel_name]
            replacing[sample_name, channel_name] = n_inputs + np.arange(bins.stop - bins.start)
            n_inputs += bins.stop - bins.start
    rows = []
    for index, channel in enumerate(model.channels):
        own_bins = model.channel_slices[channel.name].start + np.arange(channel.n_bins)
        for sample in channel.samples:
            row, sources = _row(sample, index, own_bins), replacing.get((sample.name, channel.name))
            rows += [row] if sources is None else _per_unit_yield(row, sources)
    return [row for row in rows if row.shifts or any(row.nominal)], n_inputs


def common_interpolation(
    modifiers: Iterable[Shift | Scaling], codes: Sequence[Interpolation]
) -> Interpolation:
    """The kernels take one interpolation for all shifts, and one for all scalings; by default the last."""
    used = {modifier.interpolation for modifier in modifiers}
    if len(used) > 1 or not used.issubset(codes):
        raise InputError(
            f"the model interpolates by {' and '.join(sorted(used))}, where the kernel takes one of "
            f"{', '.join(codes)} for all such modifiers"
        )
    return used.pop() if used else codes[-1]


def _row(sample: Sample, channel: int, bins: Indices) -> Row:
    nominal = sample.nominal
    shifts = [shift for shift in sample.shifts if shift.up != nominal or shift.down != nominal]
    scalings = sorted(scaling for scaling in sample.scalings if scaling.up != 1 or scaling.down != 1)
    # Per-bin statistical factors have the highest indices. Putting them first lets samples share their quads.
    factors = sorted(sample.factors, key=lambda source: source if isinstance(source, int) else source[0])
    return Row(sample.name, channel, bins, nominal, shifts, tuple(scalings), factors[::-1])


def _per_unit_yield(row: Row, sources: Indices) -> list[Row]:
    """The row per unit of yield, times `sources`. Shifts in a bin with no yield can't scale, and stay."""
    is_empty = np.abs(row.nominal) < 1 / LARGEST
    divisor = np.where(is_empty, 1, row.nominal)
    relative, absolute = [], []
    for shift in row.shifts:
        templates = np.array([shift.up, shift.down])
        up, down = np.where(is_empty, 1, templates / divisor).tolist()
        relative.append(shift._replace(up=up, down=down))
        up, down = (templates * is_empty).tolist()
        absolute.append(shift._replace(up=up, down=down))
    scaled = replace(row, nominal=[1.0] * len(row.bins), shifts=relative, factors=[sources, *row.factors])
    if not any(any(shift.up) or any(shift.down) for shift in absolute):
        return [scaled]
    return [scaled, replace(row, nominal=[0.0] * len(row.bins), shifts=absolute, factors=list(row.factors))]
