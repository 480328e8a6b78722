"""One measurement of a pyhf workspace, as the neutral model."""

from collections import Counter
from collections.abc import Sequence

import msgspec
import numpy as np

from dualmode.arrays import Indices
from dualmode.errors import InputError, unknown_name
from dualmode.histfactory.formats.files import Json
from dualmode.histfactory.formats.pyhf_json import schema
from dualmode.histfactory.formats.pyhf_json.checks import (
    check_size,
    checked_channels,
    checked_counts,
    refuse_repeats,
    warn_of_lookalikes,
)
from dualmode.histfactory.formats.pyhf_json.parameters import Implied, find_parameters
from dualmode.histfactory.model.binned import (
    BinnedModel,
    Channel,
    Interpolation,
    Sample,
    Scaling,
    Shift,
    Source,
)
from dualmode.histfactory.model.parameters import Parameters

_CODES = {"normsys": ("code1", "code4"), "histosys": ("code0", "code2", "code4p")}


def read_workspace(
    document: Json,
    *,
    measurement: str | None,
    poi: str | None,
    normsys: str,
    histosys: str,
    observed: bool = True,
) -> BinnedModel:
    """A workspace as the neutral model, with channels, samples and parameters in pyhf's order.

    `normsys` and `histosys` are interpolation codes: pyhf has one for each type, and the file omits them.
    Unless `observed`, the workspace needs no observations, and the model has no counts.
    """
    codes = {"normsys": normsys, "histosys": histosys}
    for kind, code in codes.items():
        if code not in _CODES[kind]:
            raise InputError(
                f"{kind}={code!r} is no interpolation code; choose from {', '.join(_CODES[kind])}"
            )
    workspace = schema.parse(document)
    check_size(workspace.channels)
    channels = checked_channels(workspace.channels)
    warn_of_lookalikes(channels)
    counts = checked_counts(channels, workspace.observations) if observed else None
    chosen = _choose_measurement(workspace.measurements, measurement)
    implied = find_parameters(channels, chosen.config.parameters)
    parameters = implied.parameters
    poi_index = _default_poi(parameters, chosen.config.poi) if poi is None else _given_poi(parameters, poi)

    # The model's digest is made from these, so their order and form must stay as they are.
    listed_counts = None if counts is None else counts.tolist()
    content = channels, listed_counts, chosen, poi_index, normsys, histosys
    source = Source(
        measurement=chosen.name,
        measurements=tuple(each.name for each in workspace.measurements),
        declared_poi=chosen.config.poi,
        modifiers=_count_modifiers(channels),
        interpolations=codes,
        ignored_settings=implied.ignored_settings,
        content=_encoded(content),
    )
    neutral = [
        _neutral_channel(each, implied, Interpolation(normsys), Interpolation(histosys)) for each in channels
    ]
    return BinnedModel(neutral, parameters, counts, poi_index, source)


def _count_modifiers(channels: Sequence[schema.Channel]) -> dict[str, int]:
    samples = [sample for channel in channels for sample in channel.samples]
    by_class = Counter(type(modifier) for sample in samples for modifier in sample.modifiers)
    return {modifier_class.__name__.lower(): count for modifier_class, count in by_class.items()}


def _neutral_channel(
    channel: schema.Channel, implied: Implied, normsys: Interpolation, histosys: Interpolation
) -> Channel:
    """The channel, with each modifier as a shift, a scaling or a factor, on parameters given by index."""
    slices = implied.parameters.slices
    samples = []
    for sample in channel.samples:
        shifts, scalings = [], []
        factors: list[int | Indices] = []
        for modifier in sample.modifiers:
            first = slices[modifier.name].start
            if isinstance(modifier, schema.Normsys):
                scalings.append(Scaling(first, modifier.data.hi, modifier.data.lo, normsys))
            elif isinstance(modifier, schema.Histosys):
                shifts.append(Shift(first, modifier.data.hi_data, modifier.data.lo_data, histosys))
            elif modifier.kind in schema.PER_BIN:
                first = implied.staterror_starts.get((modifier.name, channel.name), first)
                factors.append(first + np.arange(channel.n_bins))
            else:
                factors.append(first)
        samples.append(Sample(sample.name, sample.data, shifts, scalings, factors))
    return Channel(channel.name, channel.n_bins, samples)


def _encoded(items: Sequence[object]) -> tuple[bytes, ...]:
    try:
        return tuple(map(msgspec.msgpack.encode, items))
    except UnicodeEncodeError as error:
        raise schema.half_a_pair(error) from None


def _choose_measurement(measurements: Sequence[schema.Measurement], name: str | None) -> schema.Measurement:
    if not measurements:
        raise InputError("the workspace has no measurement; add one, with a 'name' and a 'config'")
    if name is None:
        return measurements[0]
    matches = [each for each in measurements if each.name == name]
    if not matches:
        raise unknown_name("measurement", name, (each.name for each in measurements))
    refuse_repeats("measurement", (each.name for each in matches))
    return matches[0]


def _given_poi(parameters: Parameters, name: str) -> int:
    first, *others = parameters.find(name)
    if others:
        raise InputError(f"the POI {name!r} has a parameter per bin; name one, such as '{name}[0]'")
    return first


def _default_poi(parameters: Parameters, names: str | list[str] | None) -> int | None:
    """The measurement's POI, if that is exactly one of the parameters.

    Background-only workspaces name a POI that they don't have, and some files list several.
    """
    listed = [names] if isinstance(names, str) else names
    if listed is None or len(listed) != 1:
        return None
    try:
        return _given_poi(parameters, listed[0])
    except InputError:
        return None
