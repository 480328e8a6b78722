"""A model's parameters, and the constraints on them."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from dualmode.arrays import Floats, Mask
from dualmode.errors import unknown_name


@dataclass(frozen=True)
class Constraint:
    """The constraint term of one parameter θ.

    A normal one is Normal(auxdata | θ, width). A Poisson one is Poisson(auxdata | factor × θ).
    """

    name: str
    index: int
    kind: Literal["normal", "poisson"]
    centre: float
    """The value of the parameter that the term prefers."""
    width: float
    auxdata: float
    factor: float
    """The expected auxdata is factor × θ: τ for a Poisson term and 1 for a normal one."""


@dataclass(frozen=True, eq=False)
class Parameters:
    """All of a model's parameters, in the order and under the names that its format gives them."""

    names: tuple[str, ...]
    init: Floats
    bounds: Floats
    fixed: Mask
    constraints: tuple[Constraint, ...]
    """In the order of the auxiliary data."""
    slices: dict[str, slice]
    """The parameters of each modifier, by its name. A per-bin modifier has several."""
    kinds: dict[str, str]
    """What the format calls each modifier's type. It is only ever shown to the user."""

    @property
    def is_constrained(self) -> Mask:
        """Whether each parameter has a constraint."""
        is_constrained = np.zeros(len(self.names), bool)
        is_constrained[[term.index for term in self.constraints]] = True
        return is_constrained

    def constraint_widths(self) -> Floats:
        """A new array with the width of each parameter's constraint, and 0 for one that has none."""
        widths = np.zeros(len(self.names))
        widths[[term.index for term in self.constraints]] = [term.width for term in self.constraints]
        return widths

    def find(self, name: str) -> list[int]:
        """The indices of one parameter, or of all of a per-bin modifier's."""
        if name in self.slices:
            return list(range(len(self.names))[self.slices[name]])
        if name in self.names:
            return [self.names.index(name)]
        raise unknown_name("parameter", name, dict.fromkeys([*self.slices, *self.names]))
