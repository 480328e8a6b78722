"""Several models as one, in which modifiers of the same name share their parameters."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np

from dualmode.arrays import Floats, Indices, Mask
from dualmode.errors import InputError, matching
from dualmode.histfactory.model.binned import NONE, BinnedModel, Channel, Sample, Scaling, Shift, Source
from dualmode.histfactory.model.parameters import Constraint, Parameters

Modifier = TypeVar("Modifier", Shift, Scaling)


class Part(NamedTuple):
    model: BinnedModel
    data: Floats


class _Modifier(NamedTuple):
    """One modifier's parameters, with their constraints indexed from its first."""

    label: str
    kind: str
    names: tuple[str, ...]
    init: Floats
    bounds: Floats
    fixed: Mask
    constraints: list[Constraint]


def combine(
    parts: Mapping[str, Part], label_channels: bool, apart: str | Iterable[str], poi: str | None
) -> BinnedModel:
    """Joins models, given by label. `apart` and `poi` are as for `histfactory.combine`."""
    if not parts:
        raise InputError("there is no model to combine")
    own = {label: _modifiers(label, part) for label, part in parts.items()}
    uses = Counter(name for modifiers in own.values() for name in modifiers)
    separate = set(matching("parameter", apart, uses))
    for label, part in parts.items():
        separate |= _constrained_per_bin(part.model, own[label])
        if unshared := (uses.keys() - separate) & set(part.model.source.formulas):
            name = min(unshared)
            raise InputError(
                f"{name!r} is a formula or a two-sided param in model {label}, and a parameter in another; "
                f"make them agree, or keep them separate with apart={name!r} (--apart on the command line)"
            )

    merged: dict[str, _Modifier] = {}
    new_names: dict[str, list[str]] = {label: [] for label in parts}
    for label, modifiers in own.items():
        for name, modifier in modifiers.items():
            prefix = f"{label}/" if name in separate and uses[name] > 1 else ""
            modifier = modifier._replace(names=tuple(prefix + each for each in modifier.names))
            earlier = merged.get(prefix + name)
            merged[prefix + name] = _shared(name, earlier, modifier) if earlier else modifier
            new_names[label].append(prefix + name)
    parameters = _joined(merged)

    channels, pois = [], []
    for label, (model, _) in parts.items():
        places = np.array([index for name in new_names[label] for index in parameters.find(name)], int)
        for channel in model.channels:
            name = f"{label}/{channel.name}" if label_channels else channel.name
            channels.append(_moved_channel(channel, places)._replace(name=name))
        if model.poi_index is not None:
            pois.append(parameters.names[places[model.poi_index]])
    _require_distinct(channels)

    poi = next(iter(pois), None) if poi is None else poi
    if poi is not None and len(parameters.find(poi)) > 1:
        raise InputError(f"the POI must be one parameter, and {poi!r} has one for each bin")
    counts = np.concatenate([data[: model.n_bins] for model, data in parts.values()])
    source = _source(parts, poi).changed(label_channels, sorted(separate))
    source = source._replace(groups=_groups(parts, own, new_names))
    poi_index = None if poi is None else parameters.find(poi)[0]
    return BinnedModel(channels, parameters, counts, poi_index, source)


def _modifiers(label: str, part: Part) -> dict[str, _Modifier]:
    """By name, in the order of their parameters, and with the auxiliary data that the model now has."""
    parameters = part.model.parameters
    auxdata = part.data[part.model.n_bins :].tolist()
    terms = {
        term.index: replace(term, auxdata=datum, centre=term.centre + (datum - term.auxdata) / term.factor)
        for term, datum in zip(parameters.constraints, auxdata, strict=True)
    }
    modifiers = {}
    for name, own in sorted(parameters.slices.items(), key=lambda item: item[1].start):
        constraints = [
            replace(terms[i], index=i - own.start) for i in range(own.start, own.stop) if i in terms
        ]
        settings = parameters.init[own], parameters.bounds[own], parameters.fixed[own]
        modifiers[name] = _Modifier(
            label, parameters.kinds[name], parameters.names[own], *settings, constraints
        )
    return modifiers


def _constrained_per_bin(model: BinnedModel, modifiers: Mapping[str, _Modifier]) -> set[str]:
    """The names of the constrained per-bin factors, which stand for one model's own template statistics."""
    is_per_bin = model.is_per_bin()
    slices = model.parameters.slices
    return {name for name, each in modifiers.items() if each.constraints and is_per_bin[slices[name]].any()}


def _shared(name: str, first: _Modifier, second: _Modifier) -> _Modifier:
    """One modifier for two of the same name. It starts as the first does, within the bounds of both."""

    def conflict(what: str) -> InputError:
        return InputError(
            f"{name!r} has {what} in models {first.label} and {second.label}; make them agree, or keep them "
            f"separate with apart={name!r} (--apart on the command line)"
        )

    def numbers(modifier: _Modifier) -> list[tuple[int, bool, float, float]]:
        return [
            (term.index, term.kind == "normal", term.width, term.auxdata) for term in modifier.constraints
        ]

    if first.names != second.names:
        raise conflict("different numbers of parameters")
    ours, theirs = numbers(first), numbers(second)
    if len(ours) != len(theirs) or not np.allclose(ours, theirs, rtol=1e-9, atol=0):
        raise conflict("different constraints")
    if (first.fixed != second.fixed).any() or (first.init != second.init)[first.fixed].any():
        raise conflict("different fixed values, or is fixed only once,")
    lower = np.maximum(first.bounds[:, 0], second.bounds[:, 0])
    upper = np.minimum(first.bounds[:, 1], second.bounds[:, 1])
    if (lower > upper).any():
        raise conflict("bounds that don't overlap")
    init = np.where(first.fixed, first.init, np.clip(first.init, lower, upper))
    return first._replace(init=init, bounds=np.stack([lower, upper], axis=1))


def _joined(modifiers: Mapping[str, _Modifier]) -> Parameters:
    names: list[str] = []
    slices, constraints = {}, []
    for name, modifier in modifiers.items():
        for term in modifier.constraints:
            constraints.append(replace(term, name=modifier.names[term.index], index=len(names) + term.index))
        slices[name] = slice(len(names), len(names) + len(modifier.names))
        names += modifier.names
    return Parameters(
        names=tuple(names),
        init=np.concatenate([each.init for each in modifiers.values()]),
        bounds=np.concatenate([each.bounds for each in modifiers.values()]),
        fixed=np.concatenate([each.fixed for each in modifiers.values()]),
        constraints=tuple(constraints),
        slices=slices,
        kinds={name: each.kind for name, each in modifiers.items()},
    )


def _moved_channel(channel: Channel, places: Indices) -> Channel:
    """With each parameter's index in the combination."""

    def per_bin(indices: Indices) -> Indices:
        return np.where(indices == NONE, NONE, places[indices])

    def moved(each: Modifier) -> Modifier:
        through = each.through and each.through.moved(places)
        return each._replace(parameter=int(places[each.parameter]), through=through)

    def moved_sample(sample: Sample) -> Sample:
        errors = sample.errors
        return sample._replace(
            shifts=[moved(each) for each in sample.shifts],
            scalings=[moved(each) for each in sample.scalings],
            factors=[places[factor] if np.ndim(factor) else int(places[factor]) for factor in sample.factors],
            formulas=[each.moved(places) for each in sample.formulas],
            errors=errors and errors._replace(added=per_bin(errors.added), counted=per_bin(errors.counted)),
        )

    pooled = None if channel.pooled_errors is None else per_bin(channel.pooled_errors)
    return channel._replace(samples=[moved_sample(each) for each in channel.samples], pooled_errors=pooled)


def _require_distinct(channels: list[Channel]) -> None:
    [(name, count)] = Counter(channel.name for channel in channels).most_common(1)
    if count > 1:
        raise InputError(
            f"{count} of the models have a channel {name!r}; if they hold the same events, mask it in all "
            "but one, and otherwise label the models, as in combine({'a': first, 'b': second})"
        )


def _groups(
    parts: Mapping[str, Part], old_names: Mapping[str, Iterable[str]], new_names: Mapping[str, list[str]]
) -> tuple[tuple[str, tuple[str, ...]], ...]:
    """Groups of the same name become one. There are none unless every model has some."""
    if not all(model.source.groups for model, _ in parts.values()):
        return ()
    groups: dict[str, list[str]] = {}
    for label, (model, _) in parts.items():
        renamed = dict(zip(old_names[label], new_names[label], strict=True))
        for name, members in model.source.groups:
            groups.setdefault(name, []).extend(renamed[member] for member in members)
    return tuple((name, tuple(dict.fromkeys(members))) for name, members in groups.items())


def _source(parts: Mapping[str, Part], poi: str | None) -> Source:
    sources = [model.source for model, _ in parts.values()]
    interpolations = dict(sources[0].interpolations)
    for label, source in zip(parts, sources, strict=True):
        for kind, code in source.interpolations.items():
            if interpolations.setdefault(kind, code) != code:
                raise InputError(
                    f"model {label} interpolates {kind} by {code}, and an earlier one by "
                    f"{interpolations[kind]}; load them alike"
                )
    measurement = " + ".join(source.measurement for source in sources)
    modifiers = sum((Counter(source.modifiers) for source in sources), Counter[str]())
    formulas = tuple(name for source in sources for name in source.formulas)
    empty = Source(measurement, (measurement,), poi, modifiers, interpolations, (), (), formulas=formulas)
    return empty.changed(
        poi, [(label, model.digest, data.tolist()) for label, (model, data) in parts.items()]
    )
