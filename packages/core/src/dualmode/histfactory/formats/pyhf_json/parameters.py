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
    Staterror,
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
    """The parameters, and what else is learnt in finding them."""

    parameters: Parameters
    staterror_starts: dict[tuple[str, str], int]
    """The first parameter by modifier and channel, since each channel gets its own."""
    ignored_settings: tuple[str, ...]


@dataclass
class _Group:
    """The parameters of one modifier name. The fields are those of a measurement's settings."""

    inits: list[float] | None
    bounds: list[tuple[float, float]] | None
    fixed: list[bool]
    auxdata: list[float] | None = None
    sigmas: list[float] | None = None
    factors: list[float] | None = None
    channel_offsets: dict[str, int] = field(default_factory=dict)


def find_parameters(channels: Sequence[Channel], settings: Sequence[Setting]) -> Implied:
    """`channels` are checked and in pyhf's order."""
    refuse_repeats("the setting for parameter", (setting.name for setting in settings))
    by_name = {setting.name: setting for setting in settings}
    names: list[str] = []
    inits: list[float] = []
    bounds: list[tuple[float, float]] = []
    fixed: list[bool] = []
    constraints: list[Constraint] = []
    slices, kinds = {}, {}
    starts: dict[tuple[str, str], int] = {}
    for name, uses in _uses_by_name(channels).items():
        kind, start = uses[0].modifier.kind, len(names)
        group = _defaults(uses)
        _apply_setting(group, kind, by_name.get(name, Setting(name)))
        assert group.inits is not None
        assert group.bounds is not None
        names += [f"{name}[{i}]" for i in range(len(group.fixed))] if kind in PER_BIN else [name]
        inits += group.inits
        bounds += group.bounds
        fixed += group.fixed
        constraints += _constraints(group, names, start)
        slices[name], kinds[name] = slice(start, len(names)), kind
        starts |= {(name, channel): start + offset for channel, offset in group.channel_offsets.items()}
    if not names:
        raise InputError("the workspace has no modifiers, so there is no parameter to infer")
    refuse_repeats("parameter", names)
    arrays = np.array(inits), np.array(bounds), np.array(fixed)
    for array in arrays:
        array.flags.writeable = False
    ignored = tuple(name for name in by_name if name not in slices)
    return Implied(Parameters(tuple(names), *arrays, tuple(constraints), slices, kinds), starts, ignored)


def _uses_by_name(channels: Sequence[Channel]) -> dict[str, list[Use]]:
    """By type, then by first use; staterrors by name. A normsys joins the histosys of its name."""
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
            if first.modifier.kind != kind and (first.modifier.kind, kind) != ("histosys", "normsys"):
                raise InputError(
                    f"{place(*uses[0])}: the name is taken by {place(*first)}; only a histosys and a normsys "
                    "can share a parameter, so rename one"
                )
    return merged


def _defaults(uses: Sequence[Use]) -> _Group:
    channel, sample, modifier = uses[0]
    n = channel.n_bins
    if modifier.kind in ("histosys", "normsys"):
        return _Group([0.0], [(-5.0, 5.0)], [False], auxdata=[0.0], sigmas=[1.0])
    if modifier.kind == "normfactor":
        return _Group([1.0], [(0.0, 10.0)], [False])
    if modifier.kind == "lumi":
        return _Group(None, None, [False])
    if modifier.kind == "shapefactor":
        n = max(channel.n_bins for channel, _, _ in uses)  # a shorter channel shares the first parameters
        return _Group([1.0] * n, [(0.0, 10.0)] * n, [False] * n)
    if isinstance(modifier, Shapesys):
        pairs = list(zip(sample.data, modifier.data, strict=True))
        fixed = [not (nominal > 0 and error > 0) for nominal, error in pairs]
        with np.errstate(all="ignore"):  # _apply_setting refuses what overflows
            tau = np.where(fixed, 1.0, np.square(sample.data) / np.square(modifier.data)).tolist()
        return _Group([1.0] * n, [(1e-10, 10.0)] * n, fixed, auxdata=tau, factors=tau)
    return _staterror(uses)


def _staterror(uses: Sequence[Use]) -> _Group:
    by_channel: dict[str, list[tuple[list[float], list[float]]]] = {}
    for channel, sample, modifier in uses:
        assert isinstance(modifier, Staterror)
        by_channel.setdefault(channel.name, []).append((sample.data, modifier.data))
    widths: list[float] = []
    offsets = {}
    for name, pairs in by_channel.items():
        offsets[name] = len(widths)
        nominals, errors = np.moveaxis(np.array(pairs), 1, 0)
        total = nominals.sum(0)
        with np.errstate(over="ignore"):
            widths += (np.sqrt((errors**2).sum(0)) / np.where(total > 0, total, np.inf)).tolist()
    n, fixed = len(widths), [width == 0 for width in widths]
    sigmas = [width or 1.0 for width in widths]
    return _Group([1.0] * n, [(1e-10, 10.0)] * n, fixed, [1.0] * n, sigmas, channel_offsets=offsets)


_SETTABLE = {
    "histosys": ("auxdata",),
    "normsys": ("auxdata",),
    "lumi": ("auxdata", "sigmas"),
    "staterror": ("auxdata", "sigmas"),
    "shapesys": ("auxdata", "factors"),
}


def _apply_setting(group: _Group, kind: str, setting: Setting) -> None:
    where, size = f"{kind} {setting.name!r}", len(group.fixed)
    for key in ("inits", "bounds", "auxdata", "sigmas", "factors"):
        settable = key in ("inits", "bounds", *_SETTABLE.get(kind, ()))
        if (given := getattr(setting, key)) is not None:
            if not settable:
                raise InputError(f"{where}: a {kind} has no use for '{key}'; remove it from the measurement")
            if len(given) != size:
                raise InputError(f"{where}: the measurement gives {len(given)} {key}, and it needs {size}")
            setattr(group, key, given)
        values = getattr(group, key)
        if values is None and settable:
            raise InputError(f"{where}: the measurement must give its '{key}' under config.parameters")
        for i, value in enumerate(values or ()):
            if need := _unmet(key, kind, value):
                raise InputError(f"{where}: {key}[{i}] is {value}; it must be {need}")
    if isinstance(setting.fixed, list):
        if len(setting.fixed) != size:
            raise InputError(f"{where}: 'fixed' has {len(setting.fixed)} entries, and it needs {size}")
        group.fixed = setting.fixed
    elif setting.fixed is not None:
        group.fixed = [setting.fixed] * size


def _unmet(key: str, kind: str, value: float | tuple[float, float]) -> str | None:
    if isinstance(value, tuple):
        return None if value[0] <= value[1] else "a lower and then an upper bound"
    if key in ("sigmas", "factors"):
        return None if 1 / LARGEST < value < LARGEST else f"between {1 / LARGEST:g} and {LARGEST:g}"
    if key == "auxdata" and kind == "shapesys" and value < 0:
        return "a count, not negative"
    return None if abs(value) < LARGEST else "finite"


def _constraints(group: _Group, names: Sequence[str], start: int) -> list[Constraint]:
    if group.auxdata is None:
        return []
    rows = enumerate(zip(group.auxdata, group.factors or group.sigmas or (), strict=True), start)
    if group.factors:
        return [Constraint(names[i], i, "poisson", aux / tau, tau**-0.5, aux, tau) for i, (aux, tau) in rows]
    return [Constraint(names[i], i, "normal", aux, sigma, aux, 1.0) for i, (aux, sigma) in rows]
