"""The contract between kernels and frameworks. `kernel.h` is the kernel's side of it in C.

A `Kernel` is a pure function of flat arrays, with derivative rules. A `Frontend` is what a framework supplies
so that kernels accept its arrays. Calling a kernel hands it to the front end of its arguments.
"""

import enum
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from dualmode import _host
from dualmode.arrays import Namespace, Shape
from dualmode.contract.gufunc import Gufunc

Operand: TypeAlias = Any
"""An array of whichever framework is calling, or what that framework has in its place: a number, a type or a
symbolic zero. The contract only passes it on."""

Result = TypeVar("Result")

DTYPES = tuple(np.dtype(code) for code in "? i1 i2 i4 i8 u1 u2 u4 u8 f4 f8 c8 c16".split())  # noqa: SIM905
"""The dtypes of `kernel.h`, whose codes count from 1."""


def dtype_code(dtype: DTypeLike) -> int:
    """The number that `kernel.h` has for a dtype."""
    if np.dtype(dtype) not in DTYPES:
        raise ValueError(f"kernels take no {np.dtype(dtype)} arrays; cast to float32 or float64")
    return DTYPES.index(np.dtype(dtype)) + 1


def is_inexact(dtype: DTypeLike) -> bool:
    """Whether it is real or complex floating point, as all that has a derivative is."""
    return np.dtype(dtype).kind in "fc"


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
    """The shape and dtype of an array at one point, which is to say without the axes of a batch."""

    shape: Shape
    dtype: np.dtype

    @classmethod
    def decode(cls, shape: Sequence[int], code: int) -> "Spec":
        """Makes one from the native host's pair of a shape and a dtype's code."""
        return cls(tuple(shape), DTYPES[code - 1])

    def encode(self) -> tuple[Shape, int]:
        """The shape and the dtype's code, as the native host takes them."""
        return self.shape, dtype_code(self.dtype)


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
    """Bit i is set if primal i has no derivative, whatever its dtype."""
    options: str = ""
    """The options' names and kinds, if the kernel declares them."""
    second_order_residuals: bool = False
    signature: str = ""
    """That of a gufunc, if the kernel declares one."""

    @property
    def gufunc(self) -> Gufunc | None:
        """The declared signature, parsed, or None if there is none."""
        return Gufunc.parse(self.signature) if self.signature else None

    def residuals_for(self, rule: Rule) -> range:
        """The results of `value` that this rule reads."""
        is_second_order = rule in (Rule.hvp, Rule.d2)
        reads = rule in (Rule.jvp, Rule.vjp) or (is_second_order and self.second_order_residuals)
        count = self.n_residuals if reads else 0
        return range(self.n_values, self.n_values + count)

    @property
    def n_values(self) -> int:
        """The outputs and the aux together, which is what a caller gets."""
        return self.n_outputs + self.n_aux


@functools.cache
def _describe(name: str) -> Description:
    fields = _host.describe(name)
    rules = frozenset(map(Rule, fields.pop("rules")))
    return Description(rules, **fields)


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
    reference: Callable[..., Sequence[Operand]] | None = field(default=None, compare=False, repr=False)
    """`(options, *primals) -> outputs` in `jax.numpy`, for platforms that have no native code."""
    along: int | None = None
    """If it treats each line along this axis on its own, the other axes may be sharded or symbolic."""

    def __call__(self, *primals: Operand) -> list[Operand]:
        """The outputs and then the aux, as arrays of whichever framework the primals belong to."""
        return frontend_for(*primals).apply(self, primals)

    @property
    def label(self) -> str:
        """The name that messages use."""
        return self.name

    @property
    def description(self) -> Description:
        """Which rules it has, and how many arrays it takes and gives."""
        return _describe(self.name)

    @property
    def calls_jax(self) -> bool:
        """Whether its rules are JAX code, which hangs in a forked process."""
        return False

    @property
    def is_linear(self) -> bool:
        """Whether it is a linear map, whose jvp and vjp ignore the primals and give every order."""
        return False

    @property
    def derived(self) -> frozenset[Rule]:
        """The rules that were made for it from Python ones. Running one may show that it has no such rule."""
        return frozenset()

    @property
    def on_cuda(self) -> "Kernel | None":
        """The same kernel with the rules that it has on a GPU, in a build that has them."""
        name = f"cuda:{self.name}"
        return Kernel(name, self.options) if _host.has_kernel(name) else None

    def prepare(self, rule: Rule) -> None:
        """Makes a rule ready to be compiled into a caller, for a kernel that compiles its rules on demand."""

    def inverter(self, primals: Sequence[Spec]) -> Callable[..., list[Operand]] | None:
        """A JAX function from its outputs back to primals of these shapes, or None if it has no inverse."""
        return None

    def has(self, rule: Rule) -> bool:
        """Whether it has this rule."""
        return rule in self.description.rules

    def is_differentiable(self, primal: int, dtype: DTypeLike) -> bool:
        """Whether the primal at this index has a derivative when it has this dtype."""
        is_fixed = (self.description.nondifferentiable >> primal) & 1
        return is_inexact(dtype) and not is_fixed

    def signature(self, primals: Sequence[Spec]) -> Signature:
        """Checks the primals' shapes and dtypes, and describes the results."""
        described = self.description
        if len(primals) != described.n_primals:
            raise TypeError(f"kernel '{self.label}' takes {described.n_primals} arrays, not {len(primals)}")
        try:
            found = _host.output_specs(self.name, self.options, [spec.encode() for spec in primals])
        except ValueError as error:
            raise ValueError(f"{self.label}: {error}") from None
        specs = tuple(Spec.decode(shape, code) for shape, code in found)
        return Signature(
            outputs=specs[: described.n_outputs],
            aux=specs[described.n_outputs : described.n_values],
            residuals=specs[described.n_values :],
        )

    def batch_ranks(self, ranks: Sequence[int]) -> list[int]:
        """How many leading axes of each primal belong to the batch."""
        if self.core_shapes is None:
            return [0] * len(ranks)
        return [max(0, rank - len(core)) for rank, core in zip(ranks, self.core_shapes, strict=True)]


class WithSpecs(Protocol):
    """Calls `use` on the arrays' `Spec`s. A framework whose arrays may not know their lengths tries some."""

    def __call__(self, use: Callable[[list[Spec]], Result], arrays: Sequence[Operand], /) -> Result: ...


@dataclass(frozen=True)
class Frontend:
    """What a framework supplies so that kernels, and functions made of kernels, accept its arrays."""

    as_array: Callable[[Operand], Operand]
    as_float: Callable[[Operand], Operand]
    """Like `as_array`, with integers cast to the framework's default float."""
    apply: Callable[[Kernel, Sequence[Operand]], list[Operand]]
    """From a kernel and its primals to its outputs and aux."""
    with_specs: WithSpecs
    is_wide: Callable[[], bool] = lambda: True
    """Whether it has 64-bit types just now."""
    xp: Namespace = np
    """Its NumPy-like module."""
    settle_weak: Callable[[Sequence[Operand]], list[Operand] | None] = lambda arrays: None
    """If Python numbers stand beside arrays of less precision: all the operands, in that precision."""
    ready_to_join: Callable[[Sequence[Operand]], list[Operand]] = list
    """The arrays, such that they can be joined along their last axes wherever they lie."""
    static_shape: Callable[[Operand], tuple[int | None, ...]] = np.shape
    """An array's shape before anything runs, with None for a length that isn't known then."""


_frontends: dict[type, Frontend] = {}
_load_default: Callable[[], Frontend]


def set_default_frontend(load: Callable[[], Frontend]) -> None:
    """Sets the front end for operands that no other claims.

    It loads on first use, so other frameworks never start JAX.
    """
    global _load_default
    _load_default = functools.cache(load)


def register_frontend(array_type: type, frontend: Frontend) -> None:
    """Claims for a front end every call that has an operand of this type."""
    _frontends[array_type] = frontend


def frontend_for(*operands: object) -> Frontend:
    """The front end that claims one of the operands, or else the default, which is JAX's."""
    for array_type, frontend in _frontends.items():
        if any(isinstance(operand, array_type) for operand in operands):
            return frontend
    return _load_default()
