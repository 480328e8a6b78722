"""Runs a rule on NumPy arrays, with no framework in between."""

import functools
from collections.abc import Sequence

import numpy as np

from dualmode import _host
from dualmode.contract.call import Call, Term
from dualmode.contract.kernel import Frontend, Kernel, Rule, Spec


def evaluate(term: Term, batch_rank: int = 0) -> list[np.ndarray]:
    """Runs a term on NumPy arrays, and returns its wanted results in order.

    Every operand starts with `batch_rank` axes, which broadcast. Each result starts with the whole batch.
    """
    arrays = map(np.asarray, term.operands)
    operands = [x if x.flags.c_contiguous and x.flags.aligned else x.copy() for x in arrays]
    primals = tuple(Spec(x.shape[batch_rank:], x.dtype) for x in operands[: len(term.primals)])
    plan, specs = _prepare(term.call, primals, batch_rank)
    batch = np.broadcast_shapes(*(x.shape[:batch_rank] for x in operands)) if batch_rank else ()
    results = [np.empty(batch + spec.shape, spec.dtype) for spec in specs]
    _host.run(term.kernel.name, plan, operands, results)
    return results


def _apply(kernel: Kernel, primals: Sequence[np.ndarray]) -> list[np.ndarray]:
    """The outputs and aux. The primals' leading axes broadcast, and become the batch."""
    arrays = [np.asarray(x) for x in primals]
    ranks = kernel.batch_ranks([x.ndim for x in arrays])
    batch_rank = max(ranks)
    aligned = [x.reshape((1,) * (batch_rank - rank) + x.shape) for x, rank in zip(arrays, ranks, strict=True)]
    wanted = tuple(range(kernel.description.n_values))
    results = evaluate(Term(kernel, Rule.value, wanted, tuple(aligned)), batch_rank)
    return [result[()] for result in results]  # an array with no axes becomes a number


NUMPY = Frontend(
    as_array=np.asarray,
    as_float=functools.partial(np.asarray, dtype=float),
    apply=_apply,
    with_specs=lambda use, arrays: use([Spec(x.shape, x.dtype) for x in arrays]),
)
"""Values alone, in float64 whatever JAX's setting. No operand selects it: a caller asks for it by name."""


def entry_points() -> dict[str, int]:
    """The addresses of the C functions in `csrc/host/entry_points.h`, by the name to bind each to.

    Through them, compiled code runs any kernel with no Python in between.
    """
    return _host.entry_points()


@functools.lru_cache(maxsize=256)
def _prepare(call: Call, primals: tuple[Spec, ...], batch_rank: int) -> tuple[list[int], list[Spec]]:
    """The host's plan for a call, and the specs of its results."""
    specs = call.result_specs(primals)
    return call.runnable().plan(batch_rank), specs
