"""A posterior as one array with a name for each column, however its model laid it out."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np

from dualmode.arrays import Floats, Indices, Mask
from dualmode.errors import matching
from dualmode.sampling.variables import variables_of

if TYPE_CHECKING:
    from xarray import DataArray

    from dualmode.sampling.posterior import Posterior

Names: TypeAlias = str | Iterable[str] | None
"""Parameters by name, or by patterns such as "JES*"."""


class Draws(NamedTuple):
    """The draws of a posterior, and which of them diverged."""

    names: Sequence[str]
    chains: Floats
    """(chain, draw, parameter)"""
    diverging: Mask
    """(chain, draw)"""
    caveat: str = ""
    """For the heading of a figure that shows them beside a model's data."""

    @classmethod
    def of(cls, posterior: "Posterior | Draws") -> "Draws":
        """With a column for each number of each variable."""
        if isinstance(posterior, Draws):
            return posterior
        variables = variables_of(posterior)
        names = [label for name, values in variables.items() for label in _labels(str(name), values)]
        parts = [np.asarray(values).reshape(*values.shape[:2], -1) for values in variables.values()]
        chains = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-1)
        return cls(names, chains, divergences_in(posterior, chains))

    @property
    def flat(self) -> Floats:
        """All chains as one: (draw, parameter)."""
        return self.chains.reshape(-1, len(self.names))

    @property
    def moving(self) -> Indices:
        return np.flatnonzero(np.ptp(self.flat, axis=0) > 0)


def divergences_in(posterior: "Posterior", chains: Floats) -> Mask:
    if "sample_stats" in posterior and "diverging" in posterior["sample_stats"]:
        return np.asarray(posterior["sample_stats"]["diverging"], bool)
    return np.zeros(chains.shape[:2], bool)


def chosen(patterns: str | Iterable[str], names: Sequence[str]) -> Indices:
    """The places of the names that match, in the order of the patterns. A vector's name matches all of it."""
    places = {name: index for index, name in enumerate(names)}
    patterns = [patterns] if isinstance(patterns, str) else patterns
    vectors = {name.rpartition("[")[0] for name in names} - places.keys()
    patterns = [f"{pattern}[*]" if pattern in vectors else pattern for pattern in patterns]
    found = dict.fromkeys(name for pattern in patterns for name in matching("parameter", pattern, names))
    return np.array([places[name] for name in found], int)


def starting_with(first: str, indices: Indices, names: Sequence[str]) -> Indices:
    """The indices, with that of the name `first` put or moved to the front."""
    return np.array(list(dict.fromkeys([*chosen(first, names), *indices])))


def largest(scores: Floats, count: int) -> Indices:
    """The indices of the `count` largest scores, the largest first."""
    return np.argsort(-scores, kind="stable")[:count]


def _labels(name: str, values: "DataArray") -> list[str]:
    axes = [[str(label) for label in values[dim].values.tolist()] for dim in values.dims[2:]]
    if values.dims[2:] == ("parameter",):
        return axes[0]
    places = np.ndindex(*values.shape[2:])
    indices = (", ".join(axis[at] for axis, at in zip(axes, place, strict=True)) for place in places)
    return [f"{name}[{index}]" if axes else name for index in indices]
