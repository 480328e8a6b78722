"""Collects the parameters and channels of a format that names its parameters as it goes."""

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from dualmode.arrays import Floats
from dualmode.errors import InputError, errors_in, unknown_name
from dualmode.histfactory.formats import ceilings
from dualmode.histfactory.model.binned import LARGEST, POOLED_ERRORS, BinnedModel, Channel, Source
from dualmode.histfactory.model.parameters import Constraint, Parameters

UNBOUNDED = -math.inf, math.inf
ALPHA_RANGE, FREE_BIN_RANGE = (-5.0, 5.0), (0.0, 1000.0)
"""ROOT's, in XML and HS3 alike: of a systematic, and of a per-bin factor that has no constraint."""


class Term(NamedTuple):
    """A `Constraint` that has no parameter yet."""

    kind: Literal["normal", "poisson"]
    centre: float
    width: float
    auxdata: float
    factor: float

    @classmethod
    def normal(cls, centre: float = 0.0, width: float = 1.0) -> "Term":
        return cls("normal", centre, _require_width(width), centre, 1.0)

    @classmethod
    def poisson(cls, count: float, factor: float) -> "Term":
        if count < 0 or not factor > 0:
            raise InputError(f"a Poisson constraint can't have {count:g} events, or a factor of {factor:g}")
        return cls("poisson", count / factor, _require_width(math.sqrt(count or 1) / factor), count, factor)

    @classmethod
    def relative(cls, width: float, *, is_poisson: bool) -> "Term":
        """On a factor near 1."""
        events = _require_width(width) ** -2
        return cls.poisson(events, events) if is_poisson else cls.normal(1.0, width)


def _require_width(width: float) -> float:
    if not 1e-50 < width < 1e50:
        raise InputError(f"a constraint can't have a width of {width:g}; give a positive one")
    return width


@dataclass
class Declared:
    """One parameter, as its format declares it."""

    name: str
    kind: str
    """What the format calls its type."""
    init: float
    bounds: tuple[float, float]
    term: Term | None = None
    fixed: bool = False
    family: str | None = None
    """The name of all the bins of its modifier together."""


class Description(NamedTuple):
    """What a reader says of its file, for the model's `Source`."""

    measurement: str
    measurements: tuple[str, ...]
    poi: str | None
    interpolations: Mapping[str, str]
    groups: tuple[tuple[str, tuple[str, ...]], ...] = ()
    formulas: tuple[str, ...] = ()


class Declarations:
    """A model under construction. The first declaration of a name is the one that counts."""

    def __init__(self) -> None:
        self.parameters: list[Declared] = []
        self.indices: dict[str, int] = {}
        self.modifiers: Counter[str] = Counter()
        self.channels: list[Channel] = []
        self._counts: list[Floats] = []
        self._entries = 0

    def declare(self, parameter: Declared) -> int:
        if parameter.name not in self.indices:
            ceilings.require_at_most(len(self.parameters) + 1, ceilings.PARAMETERS, "parameters")
            lower, upper = parameter.bounds
            if not lower <= upper:
                raise InputError(
                    f"{parameter.name!r} runs from {lower:g} to {upper:g}; swap or correct those"
                )
            self.indices[parameter.name] = len(self.parameters)
            self.parameters.append(parameter)
        return self.indices[parameter.name]

    def index(self, name: str) -> int:
        if name not in self.indices:
            raise unknown_name("parameter", name, self.indices)
        return self.indices[name]

    def count(self, kind: str | None, entries: int = 1) -> None:
        """Takes note of a modifier, or of a sample's yields, before its memory is spent."""
        if kind:
            self.modifiers[kind] += 1
        self._entries += entries
        ceilings.require_at_most(self._entries, ceilings.ENTRIES, "pairs of a modifier and a bin")

    def add_channel(self, channel: Channel, counts: Floats) -> None:
        names = [sample.name for sample in channel.samples]
        ceilings.require_at_most(len(names), ceilings.SAMPLES_IN_A_CHANNEL, "samples", "merge some")
        if not names:
            raise InputError("it has no sample with any yield; add one, or leave the channel out")
        _require_distinct("sample", [*names, POOLED_ERRORS])
        if (counts < 0).any():
            raise InputError(f"bin {(counts < 0).argmax()} has {counts[counts < 0][0]:g} observed events")
        for sample in channel.samples:
            with errors_in(f"sample {sample.name!r}"):
                as_numbers(
                    [sample.nominal, *(side for each in sample.shifts for side in (each.up, each.down))]
                )
        self.channels.append(channel)
        self._counts.append(counts)
        ceilings.require_at_most(sum(map(len, self._counts)), ceilings.BINS, "bins")

    def model(self, description: Description, poi: str | None) -> BinnedModel:
        """The finished model. `poi` is the user's choice, if any."""
        if not self.channels or not self.parameters:
            raise InputError(f"it has no {'parameter' if self.channels else 'channel'}, so it is no model")
        _require_distinct("channel", [channel.name for channel in self.channels])
        poi_index = self.indices.get(description.poi or "") if poi is None else self.index(poi)
        counts = np.concatenate(self._counts)
        content = msgspec.msgpack.encode(
            [self.channels, self.parameters, counts, poi_index], enc_hook=lambda array: array.tolist()
        )
        source = Source(
            description.measurement,
            description.measurements,
            description.poi,
            dict(self.modifiers),
            description.interpolations,
            ignored_settings=(),
            content=(content,),
            groups=description.groups,
            formulas=description.formulas,
        )
        return BinnedModel(self.channels, self._finished_parameters(), counts, poi_index, source)

    def _finished_parameters(self) -> Parameters:
        own = self.parameters
        slices: dict[str, slice] = {}
        start = 0
        for family, run in itertools.groupby(own, lambda each: each.family):
            names = [each.name for each in run]
            if family and family not in slices and family not in self.indices:
                slices[family] = slice(start, start + len(names))
            else:
                slices |= {name: slice(index, index + 1) for index, name in enumerate(names, start)}
            start += len(names)
        return Parameters(
            names=tuple(self.indices),
            init=as_numbers([each.init for each in own]),
            bounds=np.array([each.bounds for each in own], float),
            fixed=np.array([each.fixed for each in own]),
            constraints=tuple(
                Constraint(each.name, i, *each.term) for i, each in enumerate(own) if each.term
            ),
            slices=slices,
            kinds={name: own[part.start].kind for name, part in slices.items()},
        )


def bin_factor(name: str, kind: str, family: str, width: float, *, is_poisson: bool) -> Declared:
    """One of HistFactory's constrained per-bin factors, in ROOT's range. It is fixed if it has no width."""
    fixed = Declared(name, kind, 1.0, (0.0, 10.0), fixed=True, family=family)
    if not width > 0:
        return fixed
    return replace(
        fixed, bounds=(0.0, 1 + 5 * width), term=Term.relative(width, is_poisson=is_poisson), fixed=False
    )


def bin_suffixes(shape: Sequence[int]) -> list[str]:
    """What ROOT puts after the name of a per-bin modifier, with the last axis running fastest."""
    return ["_bin_" + "_".join(map(str, place)) for place in np.ndindex(*shape)]


def relative_errors(yields: Iterable[Floats], errors: Iterable[Floats]) -> Floats:
    """Bin by bin, the relative error of the sum of some samples; 0 where that sum isn't positive."""
    total, error = np.sum(list(yields), axis=0), np.linalg.norm(list(errors), axis=0)
    return np.divide(error, total, out=np.zeros_like(error), where=total > 1 / LARGEST)


def as_number(text: str, what: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not abs(number) < LARGEST:
        hint = "; write it with a decimal point" if "," in text else ""
        raise InputError(f"{what} is {text!r}, which is not a finite number{hint}")
    return number


def as_numbers(values: ArrayLike) -> Floats:
    numbers = np.asarray(values, float)
    if not (is_usable := np.abs(numbers) < LARGEST).all():
        raise InputError(f"it holds {numbers[~is_usable][0]:g}; every number must be finite, and below 1e100")
    return numbers


def _require_distinct(kind: str, names: list[str]) -> None:
    [(name, count)] = Counter(names).most_common(1)
    if count > 1:
        raise InputError(f"there are {count} {kind}s named {name!r}; rename or remove one")
