"""Runs a rule on NumPy arrays, with no framework in between."""

import functools

import numpy as np

from dualmode import _host
from dualmode.contract.call import Call, Term
from dualmode.contract.kernel import Spec


def evaluate(term: Term, batch_rank: int = 0) -> list[np.ndarray]:
    """The wanted results. Every operand starts with `batch_rank` axes, which broadcast."""
    arrays = map(np.asarray, term.operands)
    operands = [x if x.flags.c_contiguous and x.flags.aligned else x.copy() for x in arrays]
    primals = tuple(Spec(x.shape[batch_rank:], x.dtype) for x in operands[: len(term.primals)])
    plan, specs = _prepare(term.call, primals, batch_rank)
    batch = np.broadcast_shapes(*(x.shape[:batch_rank] for x in operands)) if batch_rank else ()
    results = [np.empty(batch + spec.shape, spec.dtype) for spec in specs]
    _host.run(term.kernel.name, plan, operands, results)
    return results


def entry_points() -> dict[str, int]:
    """For compiled callers: the C functions of `csrc/host/entry_points.h`, by the name to bind each to."""
    return _host.entry_points()


@functools.lru_cache(maxsize=256)
def _prepare(call: Call, primals: tuple[Spec, ...], batch_rank: int) -> tuple[list[int], list[Spec]]:
    """The host's plan for a call, and the specs of its results."""
    specs = call.result_specs(primals)
    return call.runnable().plan(batch_rank), specs
