"""What a user says about a kernel that is written in Python: its rules, and how to treat them."""

import functools
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from dualmode.arrays import PyTree
from dualmode.contract import Rule

Backend: TypeAlias = Literal["jax", "numpy", "numba"]
Function: TypeAlias = Callable[..., PyTree]
"""One of a user's rules."""


class Reject(Exception):
    """The exception by which a NumPy or Numba rule says that it has no answer at this point.

    Raise it after a failed solve, for example. A density becomes -inf and any other result NaN, so a sampler
    moves on.

    >>> import numpy as np, dualmode as dm
    >>> def log(x):
    ...     if x <= 0:
    ...         raise Reject
    ...     return np.log(x)
    >>> float(dm.kernel(log, out=lambda x: x, density=True, backend="numpy")(-1.0))
    -inf
    """


@dataclass(frozen=True, eq=False, repr=False)
class Definition:
    """A user's rules, with the settings that `kernel` and `linear` describe."""

    rules: Mapping[Rule, Function]
    out: Function | None
    backend: Backend
    has_aux: bool = False
    residuals: bool = False
    nondiff: tuple[int, ...] = ()
    density: bool = False
    thread_safe: bool = False
    is_linear: bool = False
    inverse: Function | None = None
    differences: bool = False
    """Whether its hvp is taken from differences of its gradient."""
    token: str = field(default_factory=lambda: uuid.uuid4().hex)
    """Tells it from every other definition, and survives pickling."""
    owner: str | None = None
    """The token of a definition whose lock it shares, as an inverse shares its kernel's."""

    @functools.cached_property
    def __name__(self) -> str:
        function = self.rules.get(Rule.value) or self.rules[Rule.value_and_grad]
        function = getattr(function, "func", function)  # of a `functools.partial`
        return getattr(function, "__name__", "kernel").strip("<>")

    def __repr__(self) -> str:
        return f"<{self.backend} kernel {self.__name__} with {', '.join(rule.name for rule in self.rules)}>"
