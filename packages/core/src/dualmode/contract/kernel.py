"""A kernel: a pure function of flat arrays, with derivative rules. `kernel.h` is the same contract in C."""

import enum
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from dualmode import _host
from dualmode.contract.frontend import frontend_for

if TYPE_CHECKING:
    from dualmode.contract.call import Term

DTYPES = tuple(np.dtype(code) for code in "? i1 i2 i4 i8 u1 u2 u4 u8 f4 f8 c8 c16".split())  # noqa: SIM905
"""The dtypes of `kernel.h`, whose codes count from 1."""


class Rule(enum.IntEnum):
    """The rules, in the order of `dm_kernel`. `kernel.h` says what each reads and gives."""

    value = 0
    jvp = 1
    vjp = 2
    hvp = 3
    d2 = 4
    value_and_grad = 5
    hessian = 6


class RuleError(Exception):
    """A kernel's rule is wrong or missing."""


class MissingRuleError(RuleError, NotImplementedError):
    """A transformation needs a rule that the kernel lacks."""


class Spec(NamedTuple):
    """The shape and dtype of one point of an array."""

    shape: tuple[int, ...]
    dtype: np.dtype


class Signature(NamedTuple):
    """What a kernel gives for certain primals."""

    outputs: tuple[Spec, ...]
    aux: tuple[Spec, ...]
    residuals: tuple[Spec, ...]


class Description(NamedTuple):
    """The fields of `dm_kernel` that callers need."""

    rules: frozenset[Rule]
    n_primals: int
    n_outputs: int
    n_aux: int
    n_residuals: int
    nondifferentiable: int
    options: str = ""


@dataclass(frozen=True)
class Kernel:
    """A registered kernel, with its static options.

    It is identified by name alone, never by address or counter: compiled programs are cached across
    processes, and must find the same code there.
    """

    name: str
    options: tuple[int, ...] = ()
    core_shapes: tuple[tuple[int | None, ...], ...] | None = None
    """Each primal's shape at one point, with None for any length. Further leading axes are then a batch."""
    reference: Callable[..., Sequence[Any]] | None = field(default=None, compare=False, repr=False)
    """`(options, *primals) -> outputs` in `jax.numpy`, for platforms that have no native code."""
    along: int | None = None
    """If it treats each line along this axis on its own, the other axes may be sharded or symbolic."""

    def __call__(self, *primals: Any) -> list[Any]:
        """The outputs and then the aux, as arrays of whichever framework the primals belong to."""
        return frontend_for(*primals).apply(self, primals)

    @property
    def label(self) -> str:
        """The name that messages use."""
        return self.name

    @property
    def description(self) -> Description:
        return _describe(self.name)

    @property
    def calls_jax(self) -> bool:
        """Whether its rules are JAX code, which hangs in a forked process."""
        return False

    @property
    def is_linear(self) -> bool:
        """Then its jvp and vjp don't depend on the primals, and give derivatives of every order."""
        return False

    @property
    def traced_types(self) -> Sequence[Any] | None:
        """For a kernel that is a traced JAX program: the types, shardings included, of all that `value`
        gives. Such a program fits only the types that it was traced with."""
        return None

    @property
    def on_cuda(self) -> "Kernel | None":
        """The same kernel with the rules that it has on a GPU, in a build that has them."""
        return Kernel(f"cuda:{self.name}", self.options) if _host.has_kernel(f"cuda:{self.name}") else None

    def prepare(self, rule: Rule) -> None:
        """Called before a rule is compiled into a caller, for a kernel that compiles rules on demand."""

    def inverter(self, primals: Sequence[Any]) -> Callable[..., list[Any]] | None:
        """If the kernel declares an inverse: a JAX function from its outputs to primals of these shapes."""
        return None

    def trace(self, term: "Term") -> list[Any]:
        """For a kernel that `calls_jax`: the wanted results at one point, traced into the caller."""
        raise NotImplementedError

    def has(self, rule: Rule) -> bool:
        return rule in self.description.rules

    def is_differentiable(self, primal: int, dtype: Any) -> bool:
        return np.dtype(dtype).kind in "fc" and not self.description.nondifferentiable >> primal & 1

    def signature(self, primals: Sequence[Spec]) -> Signature:
        """Checks the primals' shapes and dtypes, and describes the results."""
        described = self.description
        if len(primals) != described.n_primals:
            raise TypeError(f"kernel '{self.label}' takes {described.n_primals} arrays, not {len(primals)}")
        try:
            given = [(spec.shape, dtype_code(spec.dtype)) for spec in primals]
            found = _host.output_specs(self.name, self.options, given)
        except ValueError as error:
            raise ValueError(f"{self.label}: {error}") from None
        specs = tuple(Spec(tuple(shape), DTYPES[code - 1]) for shape, code in found)
        n, m = described.n_outputs, described.n_outputs + described.n_aux
        return Signature(specs[:n], specs[n:m], specs[m:])

    def batch_ranks(self, ranks: Sequence[int]) -> list[int]:
        """How many leading axes of each primal belong to the batch."""
        if self.core_shapes is None:
            return [0] * len(ranks)
        return [max(0, rank - len(core)) for rank, core in zip(ranks, self.core_shapes, strict=True)]


def dtype_code(dtype: Any) -> int:
    if np.dtype(dtype) not in DTYPES:
        raise ValueError(f"kernels take no {np.dtype(dtype)} arrays; cast to float32 or float64")
    return DTYPES.index(np.dtype(dtype)) + 1


@functools.cache
def _describe(name: str) -> Description:
    fields = _host.describe(name)
    return Description(**{**fields, "rules": frozenset(map(Rule, fields["rules"]))})
