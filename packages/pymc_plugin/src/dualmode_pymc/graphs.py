"""Names for what the parts of this package pass to each other."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from pytensor.tensor import TensorVariable

Shape: TypeAlias = tuple[int, ...]
SymbolicShape: TypeAlias = Sequence[TensorVariable]

TensorLike: TypeAlias = TensorVariable | ArrayLike
"""A variable, or whatever can become a constant."""

Graph: TypeAlias = Callable[..., TensorVariable]
"""A function that builds a graph from PyTensor variables."""

PyTree: TypeAlias = Any
"""A variable, or any nesting of dicts, lists and tuples of them."""

Function: TypeAlias = Callable[..., PyTree]
"""A user's: a kernel, or a function of PyTensor variables."""

Storage: TypeAlias = Sequence[list[np.ndarray | None]]
"""Where an Op's `perform` puts its results: a list of one element for each."""
