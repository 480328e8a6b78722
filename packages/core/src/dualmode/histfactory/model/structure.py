"""What a fit can use of a model's structure: which parameters act apart, and which may have two maxima."""

import functools
from collections.abc import Callable
from typing import TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from dualmode.arrays import Floats, Indices, Mask
from dualmode.histfactory.model.binned import NONE, BinnedModel

Found = TypeVar("Found", bound=np.ndarray)

_LARGEST_BLOCK = 32  # a fit gives every block the room of the largest
_FAINT_BEND = 0.1  # in standard deviations of the counts
_FEW_SCALES = 16


def _once_per_model(find: Callable[[BinnedModel], Found]) -> Callable[[BinnedModel], Found]:
    found: WeakKeyDictionary[BinnedModel, Found] = WeakKeyDictionary()

    @functools.wraps(find)
    def cached(model: BinnedModel) -> Found:
        if model not in found:
            found[model] = find(model)
            found[model].flags.writeable = False
        return found[model]

    return cached


@_once_per_model
def blocks(model: BinnedModel) -> Indices:
    """For a per-bin parameter, the first of the bins that such parameters link it to; -1 for the others."""
    labels = np.full(len(model.parameters.names), -1)
    per_bin = [
        np.stack([each, np.arange(bins.start, bins.stop)])[:, each != NONE]
        for channel, bins in zip(model.channels, model.channel_slices.values(), strict=True)
        for each in channel.per_bin_parameters()
    ]
    if not any(pairs.size for pairs in per_bin):
        return labels
    parameters, bins = np.concatenate(per_bin, axis=1)
    linked = bins
    while not np.array_equal(linked, further := _least_by(bins, _least_by(parameters, linked))):
        linked = further
    labels[parameters] = linked
    for sample in model.samples():
        labels[[each.parameter for each in sample.shifts]] = -1
        labels[[each.parameter for each in sample.scalings]] = -1
        labels[[factor for factor in sample.factors if not isinstance(factor, np.ndarray)]] = -1
        labels[[index for formula in sample.formulas for index in formula.parameters]] = -1
    labels[np.bincount(labels + 1)[labels + 1] > _LARGEST_BLOCK] = -1
    return labels


def _least_by(groups: Indices, values: Indices) -> Indices:
    """For each value, the least of its group's."""
    least = np.full(groups.max() + 1, values.max())
    np.minimum.at(least, groups, values)
    return least[groups]


@_once_per_model
def lopsided(model: BinnedModel) -> Mask:
    """The parameters whose two variations don't cancel, by an amount that the counts could notice."""
    noticed = np.zeros(len(model.parameters.names))
    for channel in model.channels:
        bends: dict[int, Floats | float] = {}
        for sample in channel.samples:
            nominal = np.asarray(sample.nominal)
            for shift in sample.shifts:
                bend = np.add(shift.up, shift.down) / 2 - nominal
                bends[shift.parameter] = bends.get(shift.parameter, 0) + bend
            for scaling in sample.scalings:
                bend = ((scaling.up + scaling.down) / 2 - 1) * nominal
                bends[scaling.parameter] = bends.get(scaling.parameter, 0) + bend
        if bends:
            variances = np.abs([sample.nominal for sample in channel.samples]).sum(0) + 1e-3
            noticed[list(bends)] += (np.array(list(bends.values())) ** 2 / variances).sum(1)
    return noticed > _FAINT_BEND**2


@_once_per_model
def free_scales(model: BinnedModel) -> Mask:
    """The factors that have no constraint: those of whole samples, and those of bins if they are few."""
    is_free = ~model.parameters.is_constrained
    of_samples, of_bins = np.zeros((2, len(is_free)), bool)
    for sample in model.samples():
        for factor in sample.factors:
            if np.ndim(factor):
                of_bins[factor] = True
            else:
                of_samples[factor] = True
        of_samples[[index for formula in sample.formulas for index in formula.parameters]] = True
    if (of_bins & is_free).sum() > _FEW_SCALES:
        return is_free & of_samples
    return is_free & (of_samples | of_bins)
