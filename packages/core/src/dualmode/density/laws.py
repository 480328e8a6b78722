"""What a family says of its distribution, so that each plugin can make one of its own from it."""

from typing import Protocol

from dualmode.arrays import Shape
from dualmode.contract import Operand
from dualmode.density.operands import Key
from dualmode.density.signatures import Events


class Law(Protocol):
    """A distribution over real arrays, without its parameters. It is hashable, and holds no array.

    The methods take any framework's arrays, and any batch axes in front of those that `events` names.
    """

    def __hash__(self) -> int: ...

    @property
    def name(self) -> str:
        """The name that a framework shows for the distribution."""

    @property
    def events(self) -> Events:
        """The core dimensions of its value and of each parameter."""

    @property
    def allows_missing(self) -> bool:
        """Whether the density leaves out the entries of a value that are NaN."""

    def as_value(self, value: Operand, *params: Operand) -> Operand:
        """Checks observations as a user gives them, and returns them with the axes of an event."""

    def logpdf(self, value: Operand, *params: Operand) -> Operand:
        """The log density, with one number for each event."""

    def mean(self, *params: Operand) -> Operand:
        """The mean of an event. It may lack batch axes that don't change it."""

    def draw(self, key: Key, batch: Shape, *params: Operand) -> Operand:
        """An event for each element of `batch`, to which the parameters' own batches broadcast."""
