"""The names under which a posterior keeps a model's variables and their axes.

ArviZ's container has one namespace for both, keeps "chain" and "draw" for itself, and reads "/" as a path.
It also aligns axes of one name, filling in NaN where their labels differ. All that is settled here, before
a run, so that no draws are lost to a name.
"""

import itertools
import warnings
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass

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
    axes: dict[str, Axes]

    @classmethod
    def of(cls, shapes: Mapping[str, Shape], labels: Labels | None = None) -> "Naming":
        """`shapes` are those of one draw. It warns of each variable that needs another name."""
        known: Axes = {}
        axes = {
            name: _named_axes(name, shape, (labels or {}).get(name, {}), known)
            for name, shape in shapes.items()
        }
        reserved = {*SAMPLE_DIMS, *known}
        stored = {name: name for name in shapes if name == _storable(name) and name not in reserved}
        renamed = [name for name in shapes if name not in stored]
        taken = {*reserved, *stored}
        for name in renamed:
            stored[name] = next(each for each in _numbered(_storable(name)) if each not in taken)
            taken.add(stored[name])
        if renamed:
            listed = ", ".join(f"{name!r} as {stored[name]!r}" for name in renamed[:3])
            rest = f", and {len(renamed) - 3} more likewise" if len(renamed) > 3 else ""
            warnings.warn(f"ArviZ refuses some names, so the posterior keeps {listed}{rest}.", stacklevel=4)
        return cls(stored, axes)

    def axes_of(self, name: str, shape: Shape) -> Axes:
        """A log-likelihood has a term per event, so it may have only the first of its variable's axes."""
        own = list(self.axes[name].items())[: len(shape)]
        if tuple(len(labels) for _, labels in own) == shape:
            return dict(own)
        return {f"{self.stored[name]}_term_{i}": range(size) for i, size in enumerate(shape)}


def given_labels(
    shapes: Mapping[str, Shape], dims: Mapping[str, Sequence[str]], coords: Mapping[str, Sequence[Hashable]]
) -> Labels:
    """Checks ArviZ's `dims` and `coords` against the model. The dims name a variable's first axes."""
    labels, lengths = {}, {dim: len(values) for dim, values in coords.items()}
    for name, given in dims.items():
        if name not in shapes:
            raise InputError(f"dims: {unknown_name('site', name, shapes)}")
        own, shape = [given] if isinstance(given, str) else list(given), shapes[name]
        if len(own) > len(shape) or len(set(own)) < len(own):
            raise InputError(f"dims[{name!r}] is {own}; give at most one name per axis of its shape {shape}")
        for dim, size in zip(own, shape, strict=False):
            if lengths.setdefault(dim, size) != size:
                raise InputError(
                    f"the axis {dim!r} has length {size} in {name!r}, and {lengths[dim]} in coords or in "
                    "another site"
                )
        own += [f"{name}_dim_{i}" for i in range(len(own), len(shape))]
        labels[name] = {dim: coords.get(dim) for dim in own}
    return labels


def _named_axes(name: str, shape: Shape, last: Mapping[str, Sequence[Hashable] | None], known: Axes) -> Axes:
    """Adds them to `known`. An axis is numbered if another of its name has other labels."""
    if len(last) > len(shape):  # as for a number that was observed where the model has a vector
        last = {}
    unnamed = [(f"{name}_dim_{i}", None) for i in range(len(shape) - len(last))]
    axes: Axes = {}
    for (dim, given), size in zip([*unnamed, *last.items()], shape, strict=True):
        labels = list(range(size) if given is None or len(given) != size else given)
        free = next(
            candidate
            for candidate in _numbered(_storable(dim))
            if candidate not in (*SAMPLE_DIMS, *axes) and known.get(candidate, labels) == labels
        )
        axes[free] = known[free] = labels
    return axes


def _storable(name: str) -> str:
    return name.replace("/", ".")


def _numbered(name: str) -> Iterator[str]:
    return itertools.chain([name], (f"{name}_{number}" for number in itertools.count(2)))
