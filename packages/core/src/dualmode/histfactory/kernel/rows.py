"""The neutral model's samples as the packer takes them, without the modifiers that change nothing."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from dualmode.arrays import Floats, Indices
from dualmode.histfactory.kernel.sources import Sources
from dualmode.histfactory.model.binned import (
    LARGEST,
    NONE,
    POOLED_ERRORS,
    BinnedModel,
    Morph,
    Sample,
    Scaling,
    Shift,
)


@dataclass
class Row:
    """One sample of one channel, or a part of one. Its modifiers point to sources, not to parameters."""

    name: str
    channel: int
    bins: Indices
    nominal: Sequence[float]
    shifts: list[Shift]
    scalings: tuple[Scaling, ...]
    factors: list[int | Indices]
    """The source of each, for all bins or for each."""
    morph: Morph | None = None
    gain: Floats | float = 1.0
    """Multiplies the row once it is morphed."""
    is_variance: bool = False
    """It adds to its bins' variances, and its factors count twice."""
    lanes: Indices = field(init=False)
    """Where its bins lie among all cells' lanes, once the cells are placed."""


def rows_of(model: BinnedModel) -> tuple[list[Row], Sources]:
    """The rows that aren't empty, and their sources. The inputs are the parameters, then replaced yields."""
    n_inputs = len(model.parameters.names)
    replacing = {}
    for sample_name, channel_names in model.replaced:
        for channel_name in channel_names:
            bins = model.channel_slices[channel_name]
            replacing[sample_name, channel_name] = n_inputs + np.arange(bins.stop - bins.start)
            n_inputs += bins.stop - bins.start
    sources = Sources(model, n_inputs)
    rows = []
    for index, channel in enumerate(model.channels):
        own_bins = model.channel_slices[channel.name].start + np.arange(channel.n_bins)
        for sample in channel.samples:
            row = _row(sample, index, own_bins, sources)
            if sample.errors:
                row, *errors = _with_errors(row, sample, channel.pooled_errors, sources.one)
                rows += errors
            inputs = replacing.get((sample.name, channel.name))
            rows += [row] if inputs is None else _per_unit_yield(row, inputs, sample)
    return [row for row in rows if row.shifts or row.morph or any(row.nominal)], sources


def _row(sample: Sample, channel: int, bins: Indices, sources: Sources) -> Row:
    nominal, shifts = sample.linear_templates()
    shifts = [shift for shift in shifts if shift.up != nominal or shift.down != nominal]
    if any(shift.through or shift.interpolation is not sources.shift_code for shift in shifts):
        shifts = [part for shift in shifts for part in sources.shifts(shift, list(nominal))]

    scalings = [scaling for scaling in sample.scalings if scaling.up != 1 or scaling.down != 1]
    factors = [*sample.factors, *map(sources.of, sample.formulas)]
    if any(each.through or each.interpolation is not sources.scaling_code for each in scalings):
        parts = [sources.scalings(scaling) for scaling in scalings]
        scalings = [scaling for own, _ in parts for scaling in own]
        factors += [factor for _, own in parts for factor in own]

    # Per-bin statistical factors have the highest indices. Putting them first lets samples share their quads.
    factors.sort(key=lambda source: source if isinstance(source, int) else source[0])
    row = Row(sample.name, channel, bins, nominal, _merged(shifts, nominal), (), factors[::-1], sample.morph)
    row.scalings = _combined(scalings, sources, row.factors)
    if sample.morph and sample.morph.keeps_total:
        row.gain = float(np.sum(sample.nominal))
    return row


def _merged(shifts: list[Shift], nominal: Sequence[float]) -> list[Shift]:
    """The table has room for one shift of a row by each source."""
    merged: dict[int, Shift] = {}
    for shift in shifts:
        if other := merged.get(shift.parameter):
            up, down = (np.add([shift.up, shift.down], [other.up, other.down]) - nominal).tolist()
            shift = shift._replace(up=up, down=down)
        merged[shift.parameter] = shift
    return list(merged.values())


def _combined(scalings: list[Scaling], sources: Sources, factors: list[int | Indices]) -> tuple[Scaling, ...]:
    """Likewise for scalings. Exponentials multiply into one, and any other becomes one of the `factors`."""
    combined: dict[int, Scaling] = {}
    for scaling in scalings:
        other = combined.setdefault(scaling.parameter, scaling)
        if other is scaling:
            continue
        if scaling.interpolation.has_kink:
            combined[scaling.parameter] = scaling._replace(
                up=scaling.up * other.up, down=scaling.down * other.down
            )
        else:
            factors.append(sources.as_factor(scaling))
    return tuple(sorted(combined.values()))


def _with_errors(row: Row, sample: Sample, pooled: Indices | None, one: int) -> list[Row]:
    """The row with its Poisson factors, and then the rows that its other errors add."""
    errors = sample.errors
    assert errors
    bare = replace(row, shifts=[], morph=None, gain=1.0)
    pulls = np.where(errors.added == NONE, one, errors.added)
    rows = [
        replace(bare, nominal=(errors.sizes * (errors.added != NONE)).tolist(), factors=[pulls, *row.factors])
    ]
    if pooled is not None:
        variances = (errors.sizes**2 * (pooled != NONE)).tolist()
        twice = [*row.factors, *row.factors]
        rows.append(replace(bare, name=POOLED_ERRORS, nominal=variances, factors=twice, is_variance=True))
    if (errors.counted != NONE).any():
        counts = np.where(errors.counted == NONE, one, errors.counted)
        row = replace(
            row, factors=[counts, *row.factors], morph=row.morph or Morph(), gain=row.gain / errors.events
        )
    return [row, *rows]


def _per_unit_yield(row: Row, sources: Indices, sample: Sample) -> list[Row]:
    """The row per unit of yield, times `sources`. Shifts in a bin with no yield can't scale, and stay."""
    is_empty = np.abs(sample.nominal) < 1 / LARGEST
    divisor = np.where(is_empty, 1, sample.nominal)
    if row.morph:
        morphing = replace(row, gain=row.gain * ~is_empty / divisor, factors=[sources, *row.factors])
        if not is_empty.any():
            return [morphing]
        added = replace(morphing, nominal=is_empty.astype(float).tolist(), shifts=[], morph=None, gain=1.0)
        staying = replace(row, gain=row.gain * is_empty)
        return [morphing, *(replace(each, factors=list(each.factors)) for each in (added, staying))]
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
