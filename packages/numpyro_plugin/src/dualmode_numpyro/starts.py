"""The `init` of a NumPyro model, as a value for each latent site that it concerns."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from dualmode.plugin import Floats, InputError, unknown_name
from dualmode_numpyro.annotations import Parameters, Site


class _Place(NamedTuple):
    """Where one entry of a named group of parameters is sampled."""

    entry: int
    site: str
    element: int


class _Group(NamedTuple):
    """The parameters that one name stands for. Those that aren't sampled have no place."""

    size: int
    places: list[_Place]


def starting_values(latent: Mapping[str, Site], init: Mapping[str, ArrayLike]) -> dict[str, Floats]:
    """The starting value of each latent site that `init` concerns.

    A key of `init` names a latent site; or one, some or all of the parameters from `priors`. Where two keys
    concern one parameter, the later one holds.
    """
    groups = _parameter_groups(latent)
    values: dict[str, Floats] = {}
    for name, given in init.items():
        if name in latent:
            values[name] = _broadcast(name, given, np.shape(latent[name]["value"]))
            continue
        if name not in groups:
            raise InputError(f"init: {unknown_name('continuous latent site', name, [*latent, *groups])}")
        size, places = groups[name]
        if not places:
            raise InputError(f"init moves {name!r}, which is fixed or given as a value; leave it out")
        entries = _broadcast(name, given, (size,))
        for place in places:
            if place.site not in values:
                site = latent[place.site]
                values[place.site] = np.array(site["fn"].support.feasible_like(site["value"]), float)
            if _has_parameter_axis(latent[place.site]):
                values[place.site][..., place.element] = entries[place.entry]
            else:
                values[place.site][...] = entries[place.entry]
    return values


def _has_parameter_axis(site: Site) -> bool:
    return bool(site["fn"].event_shape)


def _parameter_groups(latent: Mapping[str, Site]) -> dict[str, _Group]:
    groups: dict[str, _Group] = {}
    for name, site in latent.items():
        if (held := site.get("parameters")) is None:
            continue
        scope = name.removesuffix(held.site)
        elements = {index: element for element, index in enumerate(held.indices)}
        for group_name, indices in _indices_by_name(held).items():
            group = groups.setdefault(scope + group_name, _Group(len(indices), []))
            group.places.extend(
                _Place(entry, name, elements[index])
                for entry, index in enumerate(indices)
                if index in elements
            )
    return groups


def _indices_by_name(held: Parameters) -> dict[str, list[int]]:
    """The indices that each name stands for: a per-bin modifier's, a parameter's, or the whole vector's."""
    modifiers = defaultdict(list)
    for index, name in enumerate(held.names):
        if name.endswith("]"):
            modifier, _, _ = name.rpartition("[")
            modifiers[held.prefix + modifier].append(index)
    parameters = {held.prefix + name: [index] for index, name in enumerate(held.names)}
    return {**modifiers, **parameters, held.vector: list(range(len(held.names)))}


def _broadcast(name: str, given: ArrayLike, shape: tuple[int, ...]) -> Floats:
    """`init[name]` as floats of this shape, in a copy that can be written to."""
    try:
        value = np.asarray(given, float)
    except (TypeError, ValueError):
        raise InputError(f"init[{name!r}] must be a number or an array of numbers, not {given!r}") from None
    try:
        return np.broadcast_to(value, shape).copy()
    except ValueError:
        raise InputError(f"init[{name!r}] has shape {value.shape}, not {shape}") from None
