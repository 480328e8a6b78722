"""A validated workspace: one measurement of it, in pyhf's order."""

import functools
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from dualmode.density.priors import Distribution
from dualmode.errors import InputError, unknown_name
from dualmode.histfactory.formats.ceilings import check_size
from dualmode.histfactory.formats.pyhf_json import schema
from dualmode.histfactory.formats.pyhf_json.checks import (
    checked_channels,
    checked_counts,
    refuse_repeats,
    warn_of_lookalikes,
)
from dualmode.histfactory.formats.pyhf_json.parameters import Parameters, find_parameters

Replaced = tuple[str, tuple[str, ...]]
"""A sample, and the channels in which one array gives its yields."""

NORMSYS_CODES = ("code1", "code4")
HISTOSYS_CODES = ("code0", "code2", "code4p")


@dataclass(frozen=True, eq=False)
class Spec:
    channels: Sequence[schema.Channel]
    counts: np.ndarray | None
    """None for a `pyhf.Model`, which has no observations."""
    measurement: schema.Measurement
    measurement_names: tuple[str, ...]
    parameters: Parameters
    poi_index: int | None
    normsys: str
    histosys: str
    overrides: tuple[tuple[str, str | float], ...] = ()
    """Priors and fixed values as they were given. `parameters` and `priors` hold their effect."""
    priors: tuple[tuple[tuple[int, ...], Distribution], ...] = ()
    replaced: tuple[Replaced, ...] = ()

    @functools.cached_property
    def sample_names(self) -> list[str]:
        return sorted({sample.name for channel in self.channels for sample in channel.samples})

    @functools.cached_property
    def channel_slices(self) -> dict[str, slice]:
        ends = np.cumsum([channel.n_bins for channel in self.channels]).tolist()
        return {c.name: slice(end - c.n_bins, end) for c, end in zip(self.channels, ends, strict=True)}

    @functools.cached_property
    def n_bins(self) -> int:
        return sum(channel.n_bins for channel in self.channels)

    @functools.cached_property
    def data(self) -> np.ndarray | None:
        if self.counts is None:
            return None
        data = np.concatenate([self.counts, [c.auxdata for c in self.parameters.constraints]])
        data.flags.writeable = False
        return data

    @functools.cached_property
    def digest(self) -> str:
        """SHA-256 of all that the likelihood depends on, however the file was formatted."""
        counts = None if self.counts is None else self.counts.tolist()
        content = self.channels, counts, self.measurement, self.poi_index, self.normsys, self.histosys
        changes = (self.overrides, self.replaced) if self.overrides or self.replaced else ()
        return hashlib.sha256(msgspec.msgpack.encode(content + changes)).hexdigest()

    # A model's spec is the static part of its pytree, so equal workspaces share compiled code.
    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Spec) and self.digest == other.digest)

    def __hash__(self) -> int:
        return hash(self.digest)

    def __repr__(self) -> str:
        n_pars = len(self.parameters.names)
        return f"Spec({len(self.channels)} channels, {self.n_bins} bins, {n_pars} parameters)"


def make_spec(
    document: Any,
    *,
    measurement: str | None,
    poi: str | None,
    normsys: str,
    histosys: str,
    observed: bool = True,
) -> Spec:
    for kind, code, known in (("normsys", normsys, NORMSYS_CODES), ("histosys", histosys, HISTOSYS_CODES)):
        if code not in known:
            raise InputError(f"{kind}={code!r} is no interpolation code; choose from {', '.join(known)}")
    workspace = schema.parse(document)
    check_size(workspace.channels)
    channels = checked_channels(workspace.channels)
    warn_of_lookalikes(channels)
    counts = checked_counts(channels, workspace.observations) if observed else None
    chosen = _choose(workspace.measurements, measurement)
    parameters = find_parameters(channels, chosen.config.parameters)
    names = tuple(each.name for each in workspace.measurements)
    poi_index = (
        _given_poi(parameters, poi) if poi is not None else _default_poi(parameters, chosen.config.poi)
    )
    return Spec(channels, counts, chosen, names, parameters, poi_index, normsys, histosys)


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
