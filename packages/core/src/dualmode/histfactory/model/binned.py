"""A binned likelihood, as every reader gives it and the packer takes it.

A bin's rate is a sum over its channel's samples:

    rate = Σ morph(nominal + Σ shifts) × Π scalings × Π factors × Π formulas

Most samples have no morph, and only a datacard's have the errors that `BinErrors` and `Channel` add to this.
Each bin has a Poisson term, and each constrained parameter its constraint. Modifiers point to parameters by
index, and each has its own interpolation. So how a format names, shares and orders its parameters is for
its reader alone, and a new kind of modifier is one more field of `Sample`.
"""

import enum
import functools
import hashlib
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import msgspec
import numpy as np

from dualmode.arrays import Floats, Indices, Mask
from dualmode.density.priors import Distribution
from dualmode.histfactory.model.formulas import Formula, Operation
from dualmode.histfactory.model.parameters import Parameters
from dualmode.tables import counted

LARGEST = 1e100
"""Any number in a model is smaller, so that squares and sums can't overflow."""

NONE = -1
"""In place of a parameter, for a bin that has none."""
POOLED_ERRORS = "(MC statistics)"
"""Where yields are split by sample, what a channel's pooled errors add stands as a sample of this name."""

_LOG_OF_EMPTY = -999.0


class Interpolation(enum.StrEnum):
    """How a modifier goes from its variation at α = -1, through none at 0, to that at +1 and beyond."""

    LINEAR = "code0"
    """A shift, with a kink at 0."""
    EXPONENTIAL = "code1"
    """A scaling, with a kink at 0."""
    QUADRATIC = "code2"
    """A shift: a parabola within ±1, and straight lines beyond."""
    SMOOTH_EXPONENTIAL = "code4"
    """A scaling: a sextic within ±1, and exponentials beyond."""
    SMOOTH_LINEAR = "code4p"
    """A shift: a sextic within ±1, and straight lines beyond."""
    SMOOTH_LOGARITHM = "lnN"
    """A scaling, as in Combine: its logarithm is a sextic within ±½, and straight lines beyond."""

    @property
    def has_kink(self) -> bool:
        return self in (Interpolation.LINEAR, Interpolation.EXPONENTIAL)


BENDS = {
    Interpolation.LINEAR: Operation.ABSOLUTE,
    Interpolation.QUADRATIC: Operation.PARABOLIC_BEND,
    Interpolation.SMOOTH_LINEAR: Operation.SEXTIC_BEND,
}
"""What the even part of each shift is proportional to."""


class Shift(NamedTuple):
    """Adds to a sample's yields, so that they are `up` at α = +1 and `down` at -1."""

    parameter: int
    up: Sequence[float]
    down: Sequence[float]
    interpolation: Interpolation
    through: Formula | None = None
    """α as a function of the parameter, if it isn't the parameter itself."""

    @property
    def argument(self) -> Formula:
        return self.through or Formula.parameter(self.parameter)


class Scaling(NamedTuple):
    """Multiplies all of a sample's yields by `up` at α = +1, and by `down` at -1."""

    parameter: int
    up: float
    down: float
    interpolation: Interpolation
    through: Formula | None = None
    """α as a function of the parameter, if it isn't the parameter itself."""

    @property
    def argument(self) -> Formula:
        return self.through or Formula.parameter(self.parameter)


class Morph(NamedTuple):
    """What becomes of a sample's shifted yields before its factors apply, in this order."""

    is_logarithmic: bool = False
    """The shifts interpolate the yields' logarithms, in the bins where both templates are positive."""
    floor: float = -math.inf
    keeps_total: bool = False
    """They are scaled back to the sum of the nominal yields."""


class BinErrors(NamedTuple):
    """A sample's statistical errors, as Combine's autoMCStats has them. Each array has an entry per bin."""

    sizes: Floats
    """They never morph, but the sample's factors multiply them."""
    added: Indices
    """A parameter that adds so many errors to the yield, or `NONE`."""
    counted: Indices
    """A parameter n that multiplies the yield by n / `events`, or `NONE`."""
    events: Floats
    """1 where nothing is counted."""


class Sample(NamedTuple):
    """One process in one channel."""

    name: str
    nominal: Sequence[float]
    shifts: Sequence[Shift]
    scalings: Sequence[Scaling]
    factors: Sequence[int | Indices]
    """Parameters that multiply the yields themselves: one for all bins, or one for each."""
    formulas: Sequence[Formula] = ()
    """Further factors, for all bins."""
    morph: Morph | None = None
    errors: BinErrors | None = None

    def linear_templates(self) -> tuple[Sequence[float], Sequence[Shift]]:
        """The nominal yields and the shifts, on the scale on which those add."""
        if not (self.morph and self.morph.is_logarithmic):
            return self.nominal, self.shifts

        def logarithm(template: Sequence[float], otherwise: Floats | float) -> Floats:
            is_usable = np.minimum(template, self.nominal) > 0
            return np.where(is_usable, np.log(np.where(is_usable, template, 1)), otherwise)

        logs = logarithm(self.nominal, _LOG_OF_EMPTY)
        return logs.tolist(), [
            shift._replace(up=logarithm(shift.up, logs).tolist(), down=logarithm(shift.down, logs).tolist())
            for shift in self.shifts
        ]


class Channel(NamedTuple):
    """A region of the analysis. A histogram of several dimensions is flattened."""

    name: str
    n_bins: int
    samples: Sequence[Sample]
    pooled_errors: Indices | None = None
    """For each bin `NONE`, or a parameter that adds so many times its samples' errors in quadrature."""
    floor: float = -math.inf
    """Of each bin's rate."""
    edges: tuple[Floats, ...] = ()
    """Along each axis, if the format has them. The last axis runs fastest."""

    def per_bin_parameters(self) -> Iterator[Indices]:
        """Each has a parameter or `NONE` for each bin."""
        if self.pooled_errors is not None:
            yield self.pooled_errors
        for sample in self.samples:
            yield from (factor for factor in sample.factors if isinstance(factor, np.ndarray))
            if sample.errors:
                yield from (sample.errors.added, sample.errors.counted)


class Source(NamedTuple):
    """What a reader has to say of where a model came from. None of it enters the mathematics."""

    measurement: str
    measurements: tuple[str, ...]
    """All that there are to choose from."""
    declared_poi: str | list[str] | None
    """As it was written, whether or not it is a parameter."""
    modifiers: Mapping[str, int]
    """How many there are of each type, by the format's names for those."""
    interpolations: Mapping[str, str]
    """Likewise by type, for those that have a choice."""
    ignored_settings: tuple[str, ...]
    content: tuple[bytes, ...]
    """All that the likelihood depends on, as MessagePack items, however the file was formatted."""
    groups: tuple[tuple[str, tuple[str, ...]], ...] = ()
    """Names for sets of parameters, each with its members."""
    formulas: tuple[str, ...] = ()
    """The names that stand for formulas of the parameters."""

    def changed(self, *change: object) -> "Source":
        """With a record of something that was done to the model, so that its digest differs."""
        return self._replace(content=(*self.content, msgspec.msgpack.encode(change)))


class Replaced(NamedTuple):
    """A sample, and the channels in which one array gives its yields."""

    sample: str
    channels: tuple[str, ...]


class PriorOn(NamedTuple):
    """A prior that has replaced the constraints and bounds of some parameters."""

    parameters: tuple[int, ...]
    distribution: Distribution


@dataclass(frozen=True, eq=False)
class BinnedModel:
    """A binned likelihood with its observations. Two are equal if their digests are."""

    channels: Sequence[Channel]
    parameters: Parameters
    counts: Floats | None
    """None for a source that has no observations, such as a `pyhf.Model`."""
    poi_index: int | None
    source: Source
    overrides: tuple[tuple[str, str | float], ...] = ()
    """Priors and fixed values by name, as they were given. `parameters` and `priors` hold their effect."""
    priors: tuple[PriorOn, ...] = ()
    replaced: tuple[Replaced, ...] = ()

    def samples(self) -> Iterator[Sample]:
        return (sample for channel in self.channels for sample in channel.samples)

    def is_per_bin(self) -> Mask:
        """Whether each parameter is one of those that a channel has for each of its bins."""
        is_per_bin = np.zeros(len(self.parameters.names), bool)
        for channel in self.channels:
            for indices in channel.per_bin_parameters():
                is_per_bin[indices[indices != NONE]] = True
        return is_per_bin

    @functools.cached_property
    def sample_names(self) -> list[str]:
        names = sorted({sample.name for sample in self.samples()})
        return [*names, POOLED_ERRORS] if self.pools_errors else names

    @property
    def pools_errors(self) -> bool:
        return any(channel.pooled_errors is not None for channel in self.channels)

    @functools.cached_property
    def channel_slices(self) -> dict[str, slice]:
        ends = itertools.accumulate(channel.n_bins for channel in self.channels)
        pairs = zip(self.channels, ends, strict=True)
        return {channel.name: slice(end - channel.n_bins, end) for channel, end in pairs}

    @functools.cached_property
    def n_bins(self) -> int:
        return sum(channel.n_bins for channel in self.channels)

    @functools.cached_property
    def bin_names(self) -> list[str]:
        return [f"{channel.name}[{index}]" for channel in self.channels for index in range(channel.n_bins)]

    @functools.cached_property
    def kinked(self) -> Mask:
        """The parameters whose slope may jump at 0."""
        kinks = {interpolation for interpolation in Interpolation if interpolation.has_kink}
        kinked = np.zeros(len(self.parameters.names), bool)
        for sample in self.samples():
            kinked[[each.parameter for each in sample.shifts if each.interpolation in kinks]] = True
            kinked[[each.parameter for each in sample.scalings if each.interpolation in kinks]] = True
        kinked.flags.writeable = False
        return kinked

    @functools.cached_property
    def one_sided(self) -> Mask:
        """The parameters that move some yield the same way, whether they go up or down."""
        one_sided = np.zeros(len(self.parameters.names), bool)
        for sample in self.samples():
            for scaling in sample.scalings:
                one_sided[scaling.parameter] |= (scaling.up - 1) * (scaling.down - 1) > 0
            if sample.shifts:
                up, down = np.array([(each.up, each.down) for each in sample.shifts]).swapaxes(0, 1)
                agree = ((up - sample.nominal) * (down - sample.nominal) > 0).any(1)
                one_sided[np.array([each.parameter for each in sample.shifts])[agree]] = True
        one_sided.flags.writeable = False
        return one_sided

    @functools.cached_property
    def data(self) -> Floats | None:
        """The counts, and then the auxiliary data."""
        if self.counts is None:
            return None
        data = np.concatenate([self.counts, [term.auxdata for term in self.parameters.constraints]])
        data.flags.writeable = False
        return data

    @functools.cached_property
    def digest(self) -> str:
        """SHA-256 of the source's content and of what has been changed since. Posterior files record it."""
        changes = (self.overrides, self.replaced) if self.overrides or self.replaced else ()
        items = [*map(msgspec.Raw, self.source.content), *changes]
        return hashlib.sha256(msgspec.msgpack.encode(items)).hexdigest()

    # It is the static part of a `Model`'s pytree, so equal workspaces share compiled code.
    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, BinnedModel) and self.digest == other.digest)

    def __hash__(self) -> int:
        return hash(self.digest)

    def __repr__(self) -> str:
        return f"BinnedModel({self.describe()})"

    def describe(self) -> str:
        sizes = {"channel": len(self.channels), "bin": self.n_bins, "parameter": len(self.parameters.names)}
        return ", ".join(counted(count, noun) for noun, count in sizes.items())
