"""A generalised ufunc's signature, such as `(n),()->(n)`, which gives a kernel's shapes without a call."""

import functools
import re
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias, TypeVar

Dims: TypeAlias = tuple[str, ...]
"""The core dimensions of one operand, as a signature writes them: names, or digits for a length."""

Length = TypeVar("Length")
"""That of an axis: an integer, or a framework's symbolic one."""

_OPERAND = r"\((?:\w+(?:,\w+)*)?\)"  # (), (n) or (n,m)
_OPERANDS = rf"{_OPERAND}(?:,{_OPERAND})*"


class Gufunc(NamedTuple):
    """A generalised ufunc's signature: the core dimensions of each input and output.

    >>> Gufunc.parse("(n),()->(n)").inputs
    (('n',), ())
    """

    inputs: tuple[Dims, ...]
    outputs: tuple[Dims, ...]

    @staticmethod
    @functools.cache
    def parse(text: str) -> "Gufunc":
        """Reads a signature from its text, such as `(n),()->(n)`."""
        if not re.fullmatch(rf"(?:{_OPERANDS})?->{_OPERANDS}", text.replace(" ", "")):
            raise ValueError(f"signature={text!r} is no gufunc signature, such as '(n),(n),()->()'")

        def operands(side: str) -> tuple[Dims, ...]:
            return tuple(tuple(re.findall(r"\w+", operand)) for operand in re.findall(r"\((.*?)\)", side))

        inputs, outputs = text.split("->")
        return Gufunc(operands(inputs), operands(outputs))

    def __str__(self) -> str:
        def written(operands: tuple[Dims, ...]) -> str:
            return ",".join(f"({','.join(dims)})" for dims in operands)

        return f"{written(self.inputs)}->{written(self.outputs)}"

    @property
    def core_shapes(self) -> tuple[tuple[int | None, ...], ...]:
        """Each input's shape at one point, with None for any length."""
        return tuple(tuple(int(dim) if dim.isdigit() else None for dim in dims) for dims in self.inputs)

    def lengths(self, shapes: Sequence[Sequence[Length | None]]) -> dict[str, Length | int]:
        """The length of each dimension that is a number, or that these core shapes of the inputs know."""
        every_dim = [dim for dims in self.inputs + self.outputs for dim in dims]
        found: dict[str, Length | int] = {dim: int(dim) for dim in every_dim if dim.isdigit()}
        for dims, shape in zip(self.inputs, shapes, strict=True):
            for dim, length in zip(dims, shape, strict=False):  # the kernel reports a wrong rank
                if length is not None:
                    found.setdefault(dim, length)
        return found
