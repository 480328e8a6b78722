"""What fits and samplers ask of a log density, however it is computed."""

from dataclasses import dataclass
from typing import Protocol

from dualmode.arrays import Floats, Tensor


class Formula(Protocol):
    """The code of a log density of one vector, apart from its numbers, which are its `operands`.

    It is hashable, and equal wherever the code is the same. So models of one shape share compiled programs.
    """

    @property
    def is_thread_safe(self) -> bool:
        """Whether `value_and_grad` gains from being called on several threads."""

    def __hash__(self) -> int: ...

    def __call__(self, x: Tensor, /, *operands: Tensor) -> Tensor:
        """The log density in the framework that x belongs to, which can then differentiate it."""

    def value_and_grad(self, x: Floats, /, *operands: Tensor) -> tuple[Floats, Floats]:
        """The log density and its gradient in NumPy, of the shapes (...) and (..., n) for x of (..., n)."""

    def hessian(self, x: Floats, /, *operands: Tensor) -> Floats:
        """The (n, n) Hessian in NumPy. Raises `MissingRuleError` if there is no second derivative."""


@dataclass(frozen=True, eq=False)
class Density:
    """A log density of one vector: a formula together with its numbers."""

    formula: Formula
    operands: tuple[Tensor, ...] = ()
    vectors: tuple[int, ...] = ()
    """The operands that are vectors with any leading axes, which stand for a batch of densities."""

    def __call__(self, x: Tensor) -> Tensor:
        """The log density in the framework that x belongs to."""
        return self.formula(x, *self.operands)

    def value_and_grad(self, x: Floats) -> tuple[Floats, Floats]:
        """The log density and its gradient in NumPy, of the shapes (...) and (..., n) for x of (..., n)."""
        return self.formula.value_and_grad(x, *self.operands)

    def hessian(self, x: Floats) -> Floats:
        """The (n, n) Hessian of the log density at one point, in NumPy."""
        return self.formula.hessian(x, *self.operands)

    @property
    def is_batch(self) -> bool:
        """Whether its operands have leading axes, so that it stands for several densities."""
        return any(self.operands[position].ndim > 1 for position in self.vectors)
