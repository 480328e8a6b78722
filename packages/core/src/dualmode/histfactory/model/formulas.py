"""Formulas of the parameters, as lists of steps. `csrc/kernels/histfactory/formulas.h` runs the same."""

import enum
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dualmode.arrays import Floats, Indices, Namespace, Tensor


class Operation(enum.IntEnum):
    """In the order that the kernels number them."""

    PARAMETER = -1
    CONSTANT = 0
    SUM = 1
    PRODUCT = 2
    GATE = 3
    """The left operand, or 0 if the right one is 0."""
    POWER = 4
    """To the step's number."""
    EXP = 5
    LOG = 6
    SINE = 7
    COSINE = 8
    ARCSINE = 9
    ARCTANGENT = 10
    ABSOLUTE = 11
    """At 0 it has the slope of the lower side."""
    PARABOLIC_BEND = 12
    """x² within ±1, and its tangents beyond."""
    SEXTIC_BEND = 13
    """|x| beyond ±1, and within that the sextic that meets it in value, slope and curvature."""
    IS_POSITIVE = 14


def _absolute(x: Tensor, xp: Namespace) -> Floats:
    return xp.where(x > 0, x, -x)


ONE_OPERAND: Mapping[Operation, Callable[[Tensor, Namespace], Floats]] = {
    Operation.EXP: lambda x, xp: xp.exp(x),
    Operation.LOG: lambda x, xp: xp.log(x),
    Operation.SINE: lambda x, xp: xp.sin(x),
    Operation.COSINE: lambda x, xp: xp.cos(x),
    Operation.ARCSINE: lambda x, xp: xp.arcsin(x),
    Operation.ARCTANGENT: lambda x, xp: xp.arctan(x),
    Operation.ABSOLUTE: _absolute,
    Operation.PARABOLIC_BEND: lambda x, xp: xp.where(xp.abs(x) <= 1, x**2, 2 * _absolute(x, xp) - 1),
    Operation.SEXTIC_BEND: lambda x, xp: xp.where(
        xp.abs(x) < 1, x**2 * (15 - 10 * x**2 + 3 * x**4) / 8, _absolute(x, xp)
    ),
    Operation.IS_POSITIVE: lambda x, xp: xp.where(x > 0, xp.ones_like(x), 0),
}


def operate(
    operation: Operation, operands: Sequence[Tensor], number: Tensor | float, xp: Namespace
) -> Tensor:
    match operation:
        case Operation.CONSTANT:
            return xp.asarray(number)
        case Operation.SUM:
            return operands[0] + operands[1]
        case Operation.PRODUCT:
            return operands[0] * operands[1]
        case Operation.GATE:
            return xp.where(operands[1] != 0, operands[0], 0)
        case Operation.POWER:
            return operands[0] ** number
    return ONE_OPERAND[operation](operands[0], xp)


class Step(NamedTuple):
    operation: Operation
    operands: tuple[int, ...] = ()
    """The places of earlier steps."""
    number: float = 0.0
    """A constant, a power, or a parameter's index."""


class Steps:
    """A growing list of steps, in which none stands twice."""

    def __init__(self) -> None:
        self.places: dict[Step, int] = {}

    def add(self, steps: Iterable[Step]) -> int:
        """Takes a formula's steps, and returns the place of its value."""
        own: list[int] = []
        for step in steps:
            moved = step._replace(operands=tuple(own[operand] for operand in step.operands))
            own.append(self.places.setdefault(moved, len(self.places)))
        return own[-1]


@dataclass(frozen=True)
class Formula:
    """A function of the parameters, as steps of which the last gives its value.

    Arithmetic with numbers and other formulas makes new ones.

    >>> float((1 / (Formula.parameter(0) + 2) ** 2).at(np.array([2.0])))
    0.0625
    """

    steps: tuple[Step, ...]

    @classmethod
    def parameter(cls, index: int) -> "Formula":
        return cls((Step(Operation.PARAMETER, (), index),))

    @classmethod
    def of(cls, value: "Formula | float") -> "Formula":
        return value if isinstance(value, Formula) else cls((Step(Operation.CONSTANT, (), float(value)),))

    @property
    def parameters(self) -> list[int]:
        return [int(step.number) for step in self.steps if step.operation is Operation.PARAMETER]

    def then(
        self, operation: Operation, other: "Formula | float | None" = None, number: float = 0
    ) -> "Formula":
        """An operation on this formula, and on another if it takes two."""
        steps = Steps()
        operands = [steps.add(Formula.of(each).steps) for each in (self, other) if each is not None]
        found = Formula((*steps.places, Step(operation, tuple(operands), float(number))))
        return found if found.parameters else Formula.of(float(found.at(np.zeros(0))))

    def at(self, pars: Tensor, xp: Namespace = np) -> Any:
        """Its value at `pars`, as a scalar of `xp`."""
        values: list[Tensor] = []
        with np.errstate(all="ignore"):
            for operation, operands, number in self.steps:
                if operation is Operation.PARAMETER:
                    values.append(pars[int(number)])
                else:
                    values.append(operate(operation, [values[i] for i in operands], number, xp))
        return values[-1]

    def moved(self, places: Indices) -> "Formula":
        """With each parameter's index in another model."""
        steps = []
        for step in self.steps:
            if step.operation is Operation.PARAMETER:
                step = step._replace(number=int(places[int(step.number)]))
            steps.append(step)
        return Formula(tuple(steps))

    def __add__(self, other: "Formula | float") -> "Formula":
        return self.then(Operation.SUM, other)

    def __mul__(self, other: "Formula | float") -> "Formula":
        return self.then(Operation.PRODUCT, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> "Formula":
        return self * -1

    def __sub__(self, other: "Formula | float") -> "Formula":
        return self + -other

    def __rsub__(self, other: float) -> "Formula":
        return -self + other

    def __pow__(self, other: "Formula | float") -> "Formula":
        power = Formula.of(other)
        if power.parameters:
            return (self.then(Operation.LOG) * power).then(Operation.EXP)
        return self.then(Operation.POWER, number=power.steps[-1].number)

    def __truediv__(self, other: "Formula | float") -> "Formula":
        return self * Formula.of(other) ** -1

    def __rtruediv__(self, other: float) -> "Formula":
        return other * self**-1


def choose(condition: Formula, if_true: Formula | float, if_zero: Formula | float) -> Formula:
    is_zero = 1 - is_nonzero(condition)
    where_true = Formula.of(if_true).then(Operation.GATE, condition)
    where_zero = Formula.of(if_zero).then(Operation.GATE, is_zero)
    return where_true + where_zero


def is_nonzero(x: Formula) -> Formula:
    return Formula.of(1).then(Operation.GATE, x)
