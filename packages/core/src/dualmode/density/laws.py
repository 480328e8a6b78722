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
    def name(self) -> str: ...

    @property
    def events(self) -> Events: ...

    @property
    def allows_missing(self) -> bool:
        """Whether the density leaves out the entries of a value that are NaN."""

    def as_value(self, value: Operand, *params: Operand) -> Operand:
        """Observations as a user gives them, checked, and with the axes of an event."""

    def logpdf(self, value: Operand, *params: Operand) -> Operand: ...

    def mean(self, *params: Operand) -> Operand:
        """It may lack batch axes that don't change it."""

    def draw(self, key: Key, batch: Shape, *params: Operand) -> Operand:
        """An event for each element of `batch`, to which the parameters' own batches broadcast."""
