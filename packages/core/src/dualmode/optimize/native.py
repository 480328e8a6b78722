"""The fit as a kernel, for a density that is one: the whole search runs in `csrc/kernels/fit/`."""

import functools
import math
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np

from dualmode import _host
from dualmode.arrays import Namespace, Tensor
from dualmode.contract import Call, Kernel, Rule, Term, evaluate
from dualmode.density.densities import Density
from dualmode.density.kernels import KernelFormula
from dualmode.density.priors import prior_rows
from dualmode.optimize.lapack import connect_lapack
from dualmode.optimize.task import Detail, Maximum, Task

_LARGEST_PIECE = 256  # an interrupt waits for the pieces that have begun
_OWN_RANKS = (2, 2, 2, 2, 1, 1, 2)  # of the task's four arrays, the tail, and the priors' places and rows


@dataclass(frozen=True)
class FitKernel(Kernel):
    """The fit of one `KernelFormula`. Its primals are what `primals` gives."""

    formula: KernelFormula = field(kw_only=True)
    has_walls: bool = field(kw_only=True)

    @property
    def label(self) -> str:
        return f"the fit of {self.formula.kernel.label}"

    def prepare(self, rule: Rule) -> None:
        density = self.formula.kernel
        second = Rule.hessian if density.has(Rule.hessian) else Rule.hvp
        Call(density, second, (0,)).runnable()  # raises if there is neither
        for needed in (Rule.value, Rule.value_and_grad, Rule.vjp, Rule.hvp, Rule.hessian):
            if density.has(needed):
                density.prepare(needed)

    def primals(self, task: Task, operands: Sequence[Tensor], xp: Namespace) -> tuple[Tensor, ...]:
        others, tail, indices = self.formula.split(operands)
        rows = prior_rows(self.formula.priors, tuple(index.shape[0] for index in indices))
        places = xp.concatenate([np.zeros(0, np.int32), *indices])
        return *task, np.zeros(0) if tail is None else tail, places, rows, *others

    def __reduce__(self) -> tuple[object, ...]:
        return fit_kernel, (self.formula, self.has_walls)


def fit_kernel(formula: KernelFormula, has_walls: bool) -> FitKernel:
    """The kernel that fits `formula`, which is registered with the host when it is first needed."""
    density = formula.kernel
    name = f"fit:{density.name}"
    if not _host.has_kernel(name):
        connect_lapack()
        _host.add_fit_kernel(name, density.name)
    options = (formula.position, has_walls, *density.options)
    reference = functools.partial(_reference, formula, has_walls)
    return FitKernel(name, options, reference=reference, formula=formula, has_walls=has_walls)


def _reference(formula: KernelFormula, has_walls: bool, _: Sequence[int], *primals: Tensor) -> list[Tensor]:
    from dualmode.optimize.in_jax import as_reference

    return as_reference(formula, has_walls, primals)


def run_kernel(kernel: FitKernel, density: Density, task: Task, detail: Detail, threads: int) -> Maximum:
    """Runs fits from NumPy. Leading axes of the starts, the box and the density's vectors are a batch."""
    operands = [np.asarray(operand) for operand in density.operands]
    batch = np.broadcast_shapes(task.batch, *(operands[i].shape[:-1] for i in density.vectors))
    count = math.prod(batch)

    def as_rows(array: np.ndarray, rank: int) -> np.ndarray:
        """With one batch axis, of length 1 if all points share it."""
        core = array.shape[array.ndim - rank :]
        if math.prod(array.shape[: array.ndim - rank]) == 1:
            return array.reshape(1, *core)
        return np.broadcast_to(array, batch + core).reshape(count, *core)

    ranks = [1 if i in density.vectors else operand.ndim for i, operand in enumerate(operands)]
    other_ranks, _, _ = kernel.formula.split(ranks)  # type: ignore[arg-type]
    primals = kernel.primals(task, operands, np)
    rows = list(map(as_rows, primals, (*_OWN_RANKS, *other_ranks)))  # type: ignore[arg-type]

    def fit_piece(piece: slice) -> list[np.ndarray]:
        own = tuple(array if len(array) == 1 else array[piece] for array in rows)
        return evaluate(Term(kernel, Rule.value, tuple(range(detail)), own), batch_rank=1)

    if count > 1:
        with ThreadPoolExecutor(threads) as pool:
            by_piece = pool.map(fit_piece, _pieces(count, threads))
            results = [np.concatenate(parts) for parts in zip(*by_piece, strict=True)]
    else:
        results = fit_piece(slice(None))
    return Maximum(*(result.reshape(batch + result.shape[1:]) for result in results))


def _pieces(count: int, threads: int) -> Iterator[slice]:
    """Divides a batch among threads. Fits differ in length, so the last pieces are small, to end together."""
    begin = 0
    while begin < count:
        end = begin + min(math.ceil((count - begin) / (2 * threads - 1)), _LARGEST_PIECE)
        yield slice(begin, end)
        begin = end
