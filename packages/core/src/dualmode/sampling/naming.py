"""The names under which a posterior keeps a model's variables and their axes.

ArviZ's container has one namespace for both, keeps "chain" and "draw" for itself, and reads "/" as a path.
It also aligns axes of one name, filling in NaN where their labels differ. All that is settled here, before
a run, so that no draws are lost to a name.
"""

import datetime
import itertools
import warnings
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from dualmode.arrays import Shape
from dualmode.errors import InputError, unknown_name

SAMPLE_DIMS = ("chain", "draw")

Axes = dict[str, Sequence[Hashable]]
"""The labels of each axis of a variable, by the axis's name."""
Labels = Mapping[str, Mapping[str, Sequence[Hashable] | None]]
"""For some variables, the names of their last axes, each with its labels or None."""


@dataclass(frozen=True)
class Naming:
    """Where each of a model's variables goes in the posterior."""

    stored: dict[str, str]
    """The posterior's name for each variable."""
    axes: dict[str, Axes]
    changes: tuple[tuple[str, str], ...] = ()
    """Each name of a variable or an axis that ArviZ refuses, with the one in its place."""

    @classmethod
    def of(cls, shapes: Mapping[str, Shape], labels: Labels | None = None, *, warn: bool = True) -> "Naming":
        """Chooses the names for variables of these `shapes`, which are those of one draw.

        `labels` names the last axes of some variables. It warns of each variable or axis that needs another
        name.

        >>> Naming.of({"a/b": (2,)}, warn=False).stored
        {'a/b': 'a.b'}
        """
        labels = labels or {}
        known: Axes = {}
        axes = {name: _named_axes(name, shape, labels.get(name, {}), known) for name, shape in shapes.items()}
        stored = _stored_names(list(shapes), reserved={*SAMPLE_DIMS, *known})
        changes = [(name, stored[name]) for name in shapes if stored[name] != name]
        for name in shapes:
            changes += _refused_axes(name, list(labels.get(name, {})), list(axes[name]))
        changes = list(dict.fromkeys(changes))
        if changes and warn:
            listed = ", ".join(f"{old!r} as {new!r}" for old, new in changes[:3])
            rest = f", and {len(changes) - 3} more likewise" if len(changes) > 3 else ""
            warnings.warn(f"ArviZ refuses some names, so the posterior keeps {listed}{rest}.", stacklevel=4)
        return cls(stored, axes, tuple(changes))

    def axes_of(self, name: str, shape: Shape) -> Axes:
        """The axes of a variable's values, or of its log-likelihood.

        That has a term per event, so it may lack the variable's last axes. It has more in front where one
        observation is compared with a batch of predictions.
        """
        shared = list(self.axes[name].items())[: len(shape)]
        if tuple(len(labels) for _, labels in shared) != shape[len(shape) - len(shared) :]:
            shared = []
        taken = {*self.stored.values(), *itertools.chain(*self.axes.values())}
        added: Axes = {
            _first_free(f"{self.stored[name]}_term_{axis}", taken): range(size)
            for axis, size in enumerate(shape[: len(shape) - len(shared)])
        }
        return added | dict(shared)


def given_labels(
    shapes: Mapping[str, Shape],
    dims: Mapping[str, Sequence[str]],
    coords: Mapping[str, Sequence[Hashable]],
    built_in: Labels | None = None,
) -> Labels:
    """Returns the labels for `Naming.of`: a model's `built_in` ones, changed by ArviZ's `dims` and `coords`.

    The dims name a variable's first axes. The coords may also label an axis that has a built-in or a default
    name. Both are checked against `shapes`, which are those of one draw.
    """
    for name in dims:
        if name not in shapes:
            raise InputError(f"dims: {unknown_name('site', name, shapes)}")
    lengths = {dim: len(values) for dim, values in coords.items()}
    labels = {}
    for name, shape in shapes.items():
        first = _checked_dims(name, shape, dims.get(name, ()))
        own = _all_axes(name, shape, (built_in or {}).get(name, {}))
        own = [(dim, dict(own).get(dim)) for dim in first] + own[len(first) :]
        for axis, ((dim, _), size) in enumerate(zip(own, shape, strict=True)):
            if (dim in first or dim in coords) and lengths.setdefault(dim, size) != size:
                raise InputError(
                    f"the axis {dim!r} has length {size} in {name!r}, and {lengths[dim]} in coords or in "
                    "another site"
                )
            if axis >= len(first) and dim in first:
                raise InputError(f"dims[{name!r}] has {dim!r}, which is the name of its axis {axis} already")
        labels[name] = {dim: coords.get(dim, default) for dim, default in own}
    every_dim = dict.fromkeys(itertools.chain(*labels.values()))
    for dim in coords:
        if dim not in every_dim:
            raise InputError(f"coords: {unknown_name('axis', dim, every_dim)}")
    return labels


def _checked_dims(name: str, shape: Shape, given: Sequence[str]) -> list[str]:
    dims = [given] if isinstance(given, str) else list(given)
    if len(dims) > len(shape) or len(set(dims)) < len(dims):
        raise InputError(f"dims[{name!r}] is {dims}; give at most one name per axis of its shape {shape}")
    return dims


def _all_axes(
    name: str, shape: Shape, last: Mapping[str, Sequence[Hashable] | None]
) -> list[tuple[str, Sequence[Hashable] | None]]:
    """The last axes, after ArviZ's default names for the others."""
    if len(last) > len(shape):  # as for a number that was observed where the model has a vector
        last = {}
    unnamed = [(f"{name}_dim_{axis}", None) for axis in range(len(shape) - len(last))]
    return [*unnamed, *last.items()]


def _named_axes(name: str, shape: Shape, last: Mapping[str, Sequence[Hashable] | None], known: Axes) -> Axes:
    """Adds them to `known`. An axis is numbered if another of its name has other labels."""
    axes: Axes = {}
    for (dim, given), size in zip(_all_axes(name, shape, last), shape, strict=True):
        labels = _storable_labels(range(size) if given is None or len(given) != size else given)
        free = next(
            candidate
            for candidate in _numbered(_storable(dim))
            if candidate not in (*SAMPLE_DIMS, *axes) and known.get(candidate, labels) == labels
        )
        axes[free] = known[free] = labels
    return axes


def _refused_axes(name: str, last: Sequence[str], stored: Sequence[str]) -> list[tuple[str, str]]:
    """Those of a variable's last axes whose chosen names ArviZ refuses, each with the name that it has."""
    return [
        (dim, new)
        for dim, new in zip(reversed(last), reversed(stored), strict=False)
        if (dim in SAMPLE_DIMS or dim != _storable(dim)) and not dim.startswith(f"{name}_dim_")
    ]


def _stored_names(names: Sequence[str], reserved: set[str]) -> dict[str, str]:
    """A name that can be stored as it is has the first claim to itself."""
    stored = {name: name for name in names if name == _storable(name) and name not in reserved}
    taken = {*reserved, *stored}
    for name in names:
        if name not in stored:
            stored[name] = _first_free(_storable(name), taken)
            taken.add(stored[name])
    return stored


def _storable(name: str) -> str:
    """In netCDF, "/" divides a path, a null ends a name, and "" and "." are the group itself."""
    plain = name.replace("/", ".").replace("\0", ".")
    return plain if plain.strip(".") else "unnamed"


def _storable_labels(given: Sequence[Hashable]) -> list[Hashable]:
    """Numbers, text and times stay as they are. Others, such as a MultiIndex's tuples, become text."""
    labels = list(given)
    if any(isinstance(label, tuple) for label in labels):
        return [", ".join(map(str, label)) if isinstance(label, tuple) else str(label) for label in labels]
    if np.asarray(labels).dtype != object or all(map(_is_plain_time, labels)):
        return labels
    return [str(label) for label in labels]


def _is_plain_time(label: Hashable) -> bool:
    is_naive = isinstance(label, datetime.datetime) and label.tzinfo is None
    return is_naive or isinstance(label, datetime.timedelta)


def _first_free(name: str, taken: set[str]) -> str:
    return next(candidate for candidate in _numbered(name) if candidate not in taken)


def _numbered(name: str) -> Iterator[str]:
    return itertools.chain([name], (f"{name}_{number}" for number in itertools.count(2)))
