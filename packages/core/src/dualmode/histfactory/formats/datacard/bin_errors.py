"""`autoMCStats`: a parameter for each bin's statistical error, or for each process's if events are few."""

import math
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

import numpy as np
import scipy

from dualmode.arrays import Floats
from dualmode.errors import InputError, errors_in
from dualmode.histfactory.formats.datacard.card import Card
from dualmode.histfactory.formats.datacard.columns import FLOOR
from dualmode.histfactory.formats.declarations import Declarations, Declared, Term, as_number
from dualmode.histfactory.model.binned import NONE, BinErrors, Channel, Sample

KIND = "autoMCStats"
_RANGE = 7.0  # in standard deviations


class Settings(NamedTuple):
    """The options of one autoMCStats line."""

    threshold: float
    """A bin with more effective events than this gets one parameter. If it is negative, none gets any."""
    includes_signal: bool
    mode: int


def settings_by_channel(card: Card) -> dict[str, Settings]:
    found: dict[str, Settings] = {}
    for line, pattern, words in card.statements[KIND]:
        with errors_in(f"line {line}"):
            settings = _read_settings(words)
            channels = [channel for channel in card.channels if fnmatchcase(channel, pattern)]
            if not channels:
                raise InputError(f"no channel matches {pattern!r}; correct it, or remove the line")
        found |= dict.fromkeys(channels, settings)
    return found


def _read_settings(words: list[str]) -> Settings:
    numbers = [as_number(word, f"an option of {KIND}") for word in words]
    includes_signal = numbers[1] if len(numbers) > 1 else 0
    mode = numbers[2] if len(numbers) > 2 else 1
    if not 1 <= len(numbers) <= 3 or includes_signal not in (0, 1) or mode not in (1, 2):
        raise InputError(f"it must read: CHANNEL {KIND} THRESHOLD [0 or 1 for the signal] [mode 1 or 2]")
    return Settings(threshold=numbers[0], includes_signal=bool(includes_signal), mode=int(mode))


def with_bin_errors(
    channel: Channel,
    sizes: Sequence[Floats],
    signals: set[str],
    settings: Settings,
    declarations: Declarations,
) -> Channel:
    """The channel with the parameters of its statistical errors, which it also declares.

    `sizes` are each sample's errors. Which parameters there are is settled at the starting values.
    """
    channel = channel._replace(floor=FLOOR)
    if settings.threshold < 0 or not channel.samples:
        return channel
    yields = np.maximum([sample.nominal for sample in channel.samples], FLOOR)
    start = np.array([parameter.init for parameter in declarations.parameters])
    weights = np.array([_factor_at(start, sample) for sample in channel.samples])
    weights *= [settings.includes_signal or sample.name not in signals for sample in channel.samples]
    totals = weights @ yields
    variances = ((weights[:, None] * sizes) ** 2).sum(0)

    def no_parameters() -> np.ndarray:
        return np.full(channel.n_bins, NONE)

    pooled = no_parameters()
    errors = [BinErrors(own, no_parameters(), no_parameters(), np.ones(channel.n_bins)) for own in sizes]
    family = f"prop_bin{channel.name}"
    for place in np.flatnonzero(variances > 0):
        name = f"{family}_bin{place}"
        if _effective_events(totals[place], math.sqrt(variances[place])) > settings.threshold:
            pooled[place] = declarations.declare(_pull(name, family))
            continue
        for sample, own, content in zip(channel.samples, errors, yields[:, place], strict=True):
            if not (size := own.sizes[place]):
                continue
            events = _effective_events(content, size)
            if content >= 0.999 * size and events <= settings.threshold:
                own.counted[place] = declarations.declare(_count(f"{name}_{sample.name}", family, events))
                own.events[place] = events
            else:
                own.added[place] = declarations.declare(_pull(f"{name}_{sample.name}", family))
    declarations.count(KIND, channel.n_bins * len(errors))
    samples = [sample._replace(errors=own) for sample, own in zip(channel.samples, errors, strict=True)]
    return channel._replace(samples=samples, pooled_errors=pooled if (pooled != NONE).any() else None)


def _factor_at(start: Floats, sample: Sample) -> float:
    """What multiplies a sample at the starting values, where its scalings are 1."""
    factor = math.prod([*start[np.array(sample.factors, int)], *(each.at(start) for each in sample.formulas)])
    if not abs(factor) < 1e30:
        raise InputError(f"the factors of {sample.name!r} start at {factor:g}; correct their starting values")
    return float(factor)


def _effective_events(content: float, error: float) -> float:
    return math.floor(0.5 + min(abs(content) / error, 1e20) ** 2)


def _pull(name: str, family: str) -> Declared:
    return Declared(name, KIND, 0.0, (-_RANGE, _RANGE), Term.normal(), family=family)


def _count(name: str, family: str, events: float) -> Declared:
    tail = scipy.special.ndtr(-_RANGE)
    bounds = (
        float(scipy.special.gammaincinv(events, tail)),
        float(scipy.special.gammainccinv(events + 1, tail)),
    )
    return Declared(name, KIND, events, bounds, Term.poisson(events, 1.0), family=family)
