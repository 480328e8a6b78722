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
    """In pyhf's order. pyhf has one interpolation for each type of modifier, and the file omits it."""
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
    chosen = _choose(workspace.measurements, measurement)
    implied = find_parameters(channels, chosen.config.parameters)
    parameters = implied.parameters
    poi_index = _default_poi(parameters, chosen.config.poi) if poi is None else _given_poi(parameters, poi)

    content = channels, None if counts is None else counts.tolist(), chosen, poi_index, normsys, histosys
    kinds = Counter(
        type(each) for channel in channels for sample in channel.samples for each in sample.modifiers
    )
    source = Source(
        measurement=chosen.name,
        measurements=tuple(each.name for each in workspace.measurements),
        declared_poi=chosen.config.poi,
        modifiers={kind.__name__.lower(): count for kind, count in kinds.items()},
        interpolations=codes,
        ignored_settings=implied.ignored_settings,
        content=_encoded(content),
    )
    neutral = [_channel(each, implied, Interpolation(normsys), Interpolation(histosys)) for each in channels]
    return BinnedModel(neutral, parameters, counts, poi_index, source)


def _channel(
    channel: schema.Channel, implied: Implied, normsys: Interpolation, histosys: Interpolation
) -> Channel:
    samples, slices = [], implied.parameters.slices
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


def _choose(measurements: Sequence[schema.Measurement], name: str | None) -> schema.Measurement:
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
    """Background-only workspaces name a POI that they don't have, and some files list several."""
    listed = [names] if isinstance(names, str) else names or []
    try:
        return _given_poi(parameters, listed[0]) if len(listed) == 1 else None
    except InputError:
        return None
