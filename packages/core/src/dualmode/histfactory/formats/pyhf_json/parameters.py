"""The parameters that a workspace's modifiers imply, with pyhf's names, order and defaults."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from dualmode.errors import InputError
from dualmode.histfactory.formats.pyhf_json.checks import refuse_repeats
from dualmode.histfactory.formats.pyhf_json.schema import (
    KINDS,
    PER_BIN,
    Channel,
    Modifier,
    Sample,
    Setting,
    Shapesys,
    place,
)
from dualmode.histfactory.model.binned import LARGEST
from dualmode.histfactory.model.parameters import Constraint, Parameters


class Use(NamedTuple):
    """One place where a modifier stands."""

    channel: Channel
    sample: Sample
    modifier: Modifier


class Implied(NamedTuple):
    """The parameters that a workspace implies, and what else is learnt in finding them."""

    parameters: Parameters
    staterror_starts: dict[tuple[str, str], int]
    """The first parameter by modifier and channel, since each channel gets its own."""
    ignored_settings: tuple[str, ...]


@dataclass
class _ParameterSet:
    """The parameters of one modifier name, with the fields that a measurement's setting can override."""

    inits: list[float] | None
    bounds: list[tuple[float, float]] | None
    fixed: list[bool]
    auxdata: list[float] | None = None
    sigmas: list[float] | None = None
    factors: list[float] | None = None
    channel_offsets: dict[str, int] = field(default_factory=dict)
    """Where each channel's parameters start, in a staterror."""


def find_parameters(channels: Sequence[Channel], settings: Sequence[Setting]) -> Implied:
    """The parameters of these channels, with a measurement's settings applied.

    `channels` must be checked, and in pyhf's order.
    """
    refuse_repeats("the setting for parameter", (setting.name for setting in settings))
    by_name = {setting.name: setting for setting in settings}
    names: list[str] = []
    inits: list[float] = []
    bounds: list[tuple[float, float]] = []
    fixed: list[bool] = []
    constraints: list[Constraint] = []
    slices, kinds = {}, {}
    staterror_starts: dict[tuple[str, str], int] = {}
    for name, uses in _uses_by_name(channels).items():
        kind = uses[0].modifier.kind
        start = len(names)
        paramset = _defaults(uses)
        _apply_setting(paramset, kind, by_name.get(name, Setting(name)))
        assert paramset.inits is not None
        assert paramset.bounds is not None
        names += [f"{name}[{i}]" for i in range(len(paramset.fixed))] if kind in PER_BIN else [name]
        inits += paramset.inits
        bounds += paramset.bounds
        fixed += paramset.fixed
        constraints += _constraints(paramset, names, start)
        slices[name] = slice(start, len(names))
        kinds[name] = kind
        for channel, offset in paramset.channel_offsets.items():
            staterror_starts[name, channel] = start + offset
    if not names:
        raise InputError("the workspace has no modifiers, so there is no parameter to infer")
    refuse_repeats("parameter", names)
    parameters = Parameters(
        tuple(names),
        _read_only(inits),
        _read_only(bounds),
        _read_only(fixed),
        tuple(constraints),
        slices,
        kinds,
    )
    ignored = tuple(name for name in by_name if name not in slices)
    return Implied(parameters, staterror_starts, ignored)


def _read_only(values: Sequence[object]) -> np.ndarray:
    array = np.array(values)
    array.flags.writeable = False
    return array


def _uses_by_name(channels: Sequence[Channel]) -> dict[str, list[Use]]:
    """Where each modifier name is used, in the order of pyhf's parameters.

    That is by type, then by first use; staterrors go by name. A normsys joins the histosys of its name.
    """
    by_kind: dict[str, dict[str, list[Use]]] = {kind: {} for kind in KINDS}
    for channel in channels:
        for sample in channel.samples:
            for modifier in sorted(sample.modifiers, key=lambda modifier: modifier.name):
                by_kind[modifier.kind].setdefault(modifier.name, []).append(Use(channel, sample, modifier))
    by_kind["staterror"] = dict(sorted(by_kind["staterror"].items()))
    merged: dict[str, list[Use]] = {}
    for kind, named in by_kind.items():
        for name, uses in named.items():
            first = merged.setdefault(name, uses)[0]
            may_share = (first.modifier.kind, kind) == ("histosys", "normsys")
            if first.modifier.kind != kind and not may_share:
                raise InputError(
                    f"{place(*uses[0])}: the name is taken by {place(*first)}; only a histosys and a normsys "
                    "can share a parameter, so rename one"
                )
    return merged


def _defaults(uses: Sequence[Use]) -> _ParameterSet:
    """What pyhf gives a modifier that the measurement says nothing about."""
    _, sample, modifier = uses[0]
    if modifier.kind in ("histosys", "normsys"):
        return _ParameterSet(inits=[0.0], bounds=[(-5.0, 5.0)], fixed=[False], auxdata=[0.0], sigmas=[1.0])
    if modifier.kind == "normfactor":
        return _ParameterSet(inits=[1.0], bounds=[(0.0, 10.0)], fixed=[False])
    if modifier.kind == "lumi":
        return _ParameterSet(inits=None, bounds=None, fixed=[False])
    if modifier.kind == "shapefactor":
        size = max(use.channel.n_bins for use in uses)  # a shorter channel shares the first parameters
        return _ParameterSet(inits=[1.0] * size, bounds=[(0.0, 10.0)] * size, fixed=[False] * size)
    if isinstance(modifier, Shapesys):
        return _shapesys_defaults(sample.data, modifier.data)
    return _staterror_defaults(uses)


def _shapesys_defaults(nominals: list[float], errors: list[float]) -> _ParameterSet:
    """A Poisson constraint per bin, with τ = (nominal / error)². A bin that lacks either is fixed."""
    fixed = [not (nominal > 0 and error > 0) for nominal, error in zip(nominals, errors, strict=True)]
    with np.errstate(all="ignore"):  # _apply_setting refuses what overflows
        tau = np.where(fixed, 1.0, np.square(nominals) / np.square(errors)).tolist()
    size = len(fixed)
    return _ParameterSet(
        inits=[1.0] * size, bounds=[(1e-10, 10.0)] * size, fixed=fixed, auxdata=tau, factors=tau
    )


def _staterror_defaults(uses: Sequence[Use]) -> _ParameterSet:
    """A normal constraint per bin of each channel. A bin with no error, or no yield, is fixed."""
    by_channel: dict[str, list[Use]] = {}
    for use in uses:
        by_channel.setdefault(use.channel.name, []).append(use)
    widths: list[float] = []
    offsets = {}
    for channel, sharing in by_channel.items():
        offsets[channel] = len(widths)
        widths += _relative_errors(sharing)
    size = len(widths)
    return _ParameterSet(
        inits=[1.0] * size,
        bounds=[(1e-10, 10.0)] * size,
        fixed=[width == 0 for width in widths],
        auxdata=[1.0] * size,
        sigmas=[width or 1.0 for width in widths],
        channel_offsets=offsets,
    )


def _relative_errors(uses: Sequence[Use]) -> list[float]:
    """Bin by bin, the samples' errors in quadrature over their total yield; 0 unless that is positive."""
    pairs = np.array([(use.sample.data, use.modifier.data) for use in uses])
    nominals, errors = np.moveaxis(pairs, 1, 0)
    total = nominals.sum(axis=0)
    with np.errstate(over="ignore"):
        return (np.sqrt((errors**2).sum(axis=0)) / np.where(total > 0, total, np.inf)).tolist()


_SETTABLE = {
    "histosys": ("auxdata",),
    "normsys": ("auxdata",),
    "lumi": ("auxdata", "sigmas"),
    "staterror": ("auxdata", "sigmas"),
    "shapesys": ("auxdata", "factors"),
}
"""What a measurement may set for each type of modifier, besides `inits`, `bounds` and `fixed`."""


def _apply_setting(paramset: _ParameterSet, kind: str, setting: Setting) -> None:
    """Overrides the defaults with what the measurement gives, and checks the values that result."""
    where = f"{kind} {setting.name!r}"
    size = len(paramset.fixed)
    for key in ("inits", "bounds", "auxdata", "sigmas", "factors"):
        settable = key in ("inits", "bounds", *_SETTABLE.get(kind, ()))
        given = getattr(setting, key)
        if given is not None:
            if not settable:
                raise InputError(f"{where}: a {kind} has no use for '{key}'; remove it from the measurement")
            if len(given) != size:
                raise InputError(f"{where}: the measurement gives {len(given)} {key}, and it needs {size}")
            setattr(paramset, key, given)
        values = getattr(paramset, key)
        if values is None and settable:
            raise InputError(f"{where}: the measurement must give its '{key}' under config.parameters")
        for i, value in enumerate(values or ()):
            if requirement := _unmet_requirement(key, kind, value):
                raise InputError(f"{where}: {key}[{i}] is {value}; it must be {requirement}")
    if isinstance(setting.fixed, list):
        if len(setting.fixed) != size:
            raise InputError(f"{where}: 'fixed' has {len(setting.fixed)} entries, and it needs {size}")
        paramset.fixed = setting.fixed
    elif setting.fixed is not None:
        paramset.fixed = [setting.fixed] * size


def _unmet_requirement(key: str, kind: str, value: float | tuple[float, float]) -> str | None:
    """What one value of a setting must be, if it isn't."""
    if isinstance(value, tuple):
        lower, upper = value
        return None if lower <= upper else "a lower and then an upper bound"
    if key in ("sigmas", "factors"):
        return None if 1 / LARGEST < value < LARGEST else f"between {1 / LARGEST:g} and {LARGEST:g}"
    if key == "auxdata" and kind == "shapesys" and value < 0:
        return "a count, not negative"
    return None if abs(value) < LARGEST else "finite"


def _constraints(paramset: _ParameterSet, names: Sequence[str], start: int) -> list[Constraint]:
    """The constraint terms of a set whose first parameter is `names[start]`."""
    if paramset.auxdata is None:
        return []
    if paramset.factors:
        return [
            Constraint(names[i], i, "poisson", centre=aux / tau, width=tau**-0.5, auxdata=aux, factor=tau)
            for i, (aux, tau) in enumerate(zip(paramset.auxdata, paramset.factors, strict=True), start)
        ]
    assert paramset.sigmas is not None
    return [
        Constraint(names[i], i, "normal", centre=aux, width=sigma, auxdata=aux, factor=1.0)
        for i, (aux, sigma) in enumerate(zip(paramset.auxdata, paramset.sigmas, strict=True), start)
    ]
