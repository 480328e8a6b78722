"""`maximise`: hands a task to the code that suits its density, and to JAX if anything is traced."""

import math

import numpy as np

from dualmode.arrays import Floats, Namespace
from dualmode.contract import frontend_for, is_traced
from dualmode.density.kernels import KernelFormula
from dualmode.density.problem import Problem
from dualmode.errors import InputError
from dualmode.optimize.native import fit_kernel, run_kernel
from dualmode.optimize.task import Detail, Maximum, Task
from dualmode.threads import usable_cores

MOST_PARAMETERS = 5_000
"""Of those that are in no block: a fit holds several dense matrices of them."""

MOST_IN_A_COVARIANCE = 15_000

_MOST_IN_TURN = 200  # fits of a JAX function; so many take less time than compiling their loop


def maximise(
    problem: Problem, starts: Floats, box: Floats, detail: Detail = Detail.HEIGHT, threads: int | None = None
) -> Maximum:
    """The best that can be found from `starts` (..., starts, parameters) in `box` (..., parameters, 2).

    Leading axes are a batch, as are those of a workspace's data. Unless something is traced, the fit of a
    kernel runs on `threads` threads, in float64, and neither starts JAX nor compiles anything.
    """
    if detail is Detail.COVARIANCE and problem.size > MOST_IN_A_COVARIANCE:
        raise InputError(
            f"a covariance of {problem.size:,} parameters is over dualmode's limit of "
            f"{MOST_IN_A_COVARIANCE:,}; use the fit's errors alone, outside jit, or merge bins"
        )
    task = Task.of(problem, starts, box)
    density = problem.density(in_jax=is_traced(task))
    in_jax = is_traced((density.operands, task))
    if isinstance(density.formula, KernelFormula) and (not in_jax or frontend_for().is_wide()):
        _require_fittable(int((problem.blocks < 0).sum()))
        relaxed = problem.relaxed_density()
        density = relaxed or density
        assert isinstance(density.formula, KernelFormula)
        kernel = fit_kernel(density.formula, has_walls=relaxed is not None)
        if not in_jax:
            return run_kernel(kernel, density, task, detail, threads or usable_cores())
    else:
        _require_fittable(problem.size)
        kernel = None
        is_small = 0 < math.prod(task.batch) <= _MOST_IN_TURN and not density.is_batch
        if not in_jax and is_small and frontend_for().is_wide():
            from dualmode.optimize.in_numpy import climb_task

            return climb_task(density, task)

    from dualmode.optimize.implicit import maximise_in_jax

    return maximise_in_jax(density, kernel, task, detail)


def holding(box: Floats, index: int, values: Floats | float) -> Floats:
    """The box with one parameter held. The axes of `values` are a batch."""
    xp = namespace_for(box, values)
    is_it = (np.arange(box.shape[-2]) == index)[:, None]
    return xp.where(is_it, xp.asarray(values, float)[..., None, None], box)


def namespace_for(*arrays: object) -> Namespace:
    """NumPy, unless JAX is tracing one of these."""
    return frontend_for().xp if is_traced(arrays) else np


def _require_fittable(count: int) -> None:
    if count > MOST_PARAMETERS:
        raise InputError(
            f"there are {count:,} parameters in this fit that act together, and dualmode's limit is "
            f"{MOST_PARAMETERS:,}; merge some, or leave out those that matter least"
        )
