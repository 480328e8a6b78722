"""What a workspace must satisfy beyond its shape."""

import math
import unicodedata
import warnings
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from dualmode.arrays import Floats
from dualmode.errors import InputError, unknown_name
from dualmode.histfactory.formats import ceilings
from dualmode.histfactory.formats.ceilings import require_at_most
from dualmode.histfactory.formats.pyhf_json.schema import (
    PER_BIN,
    Channel,
    Histosys,
    Modifier,
    Normsys,
    Observation,
    Sample,
    Shapesys,
    Staterror,
    place,
)
from dualmode.histfactory.model.binned import LARGEST


def check_size(channels: Sequence[Channel]) -> None:
    """Refuses a workspace that is over a ceiling, from its lengths alone.

    The file's size is no guide: a modifier of a few bytes can stand for an entry in every bin.
    """
    channels = [channel for channel in channels if channel.samples]
    require_at_most(sum(channel.n_bins for channel in channels), ceilings.BINS, "bins")
    parameters: dict[tuple[str, str], int] = {}  # how many, by modifier and, for a staterror, by channel
    entries = 0
    for channel in channels:
        samples = f"samples in {channel.name!r}"
        require_at_most(len(channel.samples), ceilings.SAMPLES_IN_A_CHANNEL, samples, "merge some")
        bins = channel.n_bins
        for modifier in (modifier for sample in channel.samples for modifier in sample.modifiers):
            if isinstance(modifier, Normsys):
                parameters[modifier.name, ""] = 1
                entries += 1
                continue
            kind = modifier.kind
            key = modifier.name, (channel.name if kind == "staterror" else "")
            size = bins if kind in PER_BIN else 1
            parameters[key] = max(parameters.get(key, 0), size)
            entries += bins
    require_at_most(sum(parameters.values()), ceilings.PARAMETERS, "parameters")
    require_at_most(entries, ceilings.ENTRIES, "pairs of a modifier and a bin")


def checked_channels(channels: Sequence[Channel]) -> list[Channel]:
    """The channels, checked and in pyhf's order: they and their samples by name."""
    if not channels:
        raise InputError("the workspace has no channels")
    refuse_repeats("channel", (channel.name for channel in channels))
    shapesys_places: dict[str, str] = {}
    for channel in channels:
        if not channel.samples or not channel.n_bins:
            raise InputError(f"channel {channel.name!r} needs at least one sample, with at least one bin")
        refuse_repeats(f"channel {channel.name!r}: sample", (sample.name for sample in channel.samples))
        for sample in channel.samples:
            _check_sample(channel, sample, shapesys_places)
    return [
        Channel(channel.name, sorted(channel.samples, key=lambda sample: sample.name))
        for channel in sorted(channels, key=lambda channel: channel.name)
    ]


def _check_sample(channel: Channel, sample: Sample, shapesys_places: dict[str, str]) -> None:
    """Checks a sample's yields and modifiers, and adds its shapesys to those that have been met."""
    n_bins = channel.n_bins
    if fault := _numbers_fault("data", sample.data, n_bins, "the channel's first sample"):
        raise InputError(f"{place(channel, sample)}: {fault}")
    seen = set()
    for modifier in sample.modifiers:
        key = type(modifier), modifier.name
        is_shapesys = isinstance(modifier, Shapesys)
        if key in seen:
            fault = "the sample has this modifier twice; remove or rename one"
        elif is_shapesys and modifier.name in shapesys_places:
            fault = f"a shapesys can't be shared, and {shapesys_places[modifier.name]} has it; rename one"
        else:
            fault = _modifier_fault(modifier, n_bins)
        if fault:
            raise InputError(f"{place(channel, sample, modifier)}: {fault}")
        seen.add(key)
        if is_shapesys:
            shapesys_places[modifier.name] = place(channel, sample)


def checked_counts(channels: Sequence[Channel], observations: Sequence[Observation]) -> Floats:
    """The observed counts of all bins, in the order of `channels`."""
    refuse_repeats("observation", (observation.name for observation in observations))
    by_name = {observation.name: observation.data for observation in observations}
    for channel in channels:
        where = f"channel {channel.name!r}"
        if channel.name not in by_name:
            raise InputError(
                f"{where} has no observation: {unknown_name('observation', channel.name, by_name)}"
            )
        counts = by_name[channel.name]
        if fault := _numbers_fault("the observation", counts, channel.n_bins, "the channel"):
            raise InputError(f"{where}: {fault}")
        if min(counts) < 0:
            raise InputError(
                f"{where}, bin {np.argmin(counts)}: the observed count {min(counts):g} is negative"
            )
    return np.concatenate([by_name[channel.name] for channel in channels])


def warn_of_lookalikes(channels: Sequence[Channel]) -> None:
    """Warns of samples or modifiers whose names differ only in case, Unicode form or stray spaces and dots.

    Names must match exactly, as in pyhf, so a stray space would quietly split one parameter in two.
    """
    samples = [sample for channel in channels for sample in channel.samples]
    modifiers = {modifier.name for sample in samples for modifier in sample.modifiers}
    modifiers.discard("lumi")  # published files also have a normsys named "Lumi"
    for kind, names in (("samples", {sample.name for sample in samples}), ("modifiers", modifiers)):
        if lookalikes := _first_lookalikes(names):
            first, second = lookalikes
            warnings.warn(
                f"The {kind} {first!a} and {second!a} count as two. If they are one, spell them alike.",
                stacklevel=5,
            )


def _first_lookalikes(names: set[str]) -> tuple[str, str] | None:
    by_look: dict[str, str] = {}
    for name in sorted(names):
        look = unicodedata.normalize("NFKC", name).casefold().strip(" \t.")
        if look in by_look:
            return by_look[look], name
        by_look[look] = name
    return None


def refuse_repeats(kind: str, names: Iterable[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise InputError(f"{kind} {name!r} appears {count} times; give each its own name")


def _numbers_fault(
    field: str, numbers: Sequence[float], n_bins: int, owner: str = "the sample"
) -> str | None:
    """What is wrong with a list that should have a finite number for each of `owner`'s bins, if anything."""
    if len(numbers) != n_bins:
        noun = "bin" if len(numbers) == 1 else "bins"
        return f"{field} has {len(numbers)} {noun}, {owner} has {n_bins}"
    if math.hypot(*numbers) < LARGEST:  # false for NaN too
        return None
    worst = int(np.argmax(np.abs(numbers)))  # the first NaN, if there is one
    return f"{field} is {numbers[worst]} in bin {worst}; it must be a finite number below {LARGEST:g}"


def _modifier_fault(modifier: Modifier, n_bins: int) -> str | None:
    if isinstance(modifier, Normsys):
        for side, factor in (("hi", modifier.data.hi), ("lo", modifier.data.lo)):
            if not 0 <= factor < LARGEST:
                return f"{side} is {factor}; a normsys factor must be finite and not negative"
    elif isinstance(modifier, Histosys):
        hi, lo = modifier.data.hi_data, modifier.data.lo_data
        return _numbers_fault("hi_data", hi, n_bins) or _numbers_fault("lo_data", lo, n_bins)
    elif isinstance(modifier, Shapesys | Staterror):
        return _numbers_fault("data", modifier.data, n_bins)
    return None
