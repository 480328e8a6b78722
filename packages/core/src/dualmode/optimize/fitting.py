"""`fit`: the maximum of a problem's log density, with its errors."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from dualmode.arrays import Floats, Mask
from dualmode.contract import is_traced
from dualmode.density.problem import ByName, MakesProblem, Problem, as_problem
from dualmode.errors import InputError
from dualmode.optimize.in_numpy import climb
from dualmode.optimize.result import Fit, as_fit

MOST_PARAMETERS = 5_000
"""A fit holds several dense matrices."""

OFF_KINK = 1e-30
"""Far enough from a kink to have one side's slope, even in float32."""


class Search(NamedTuple):
    """Where a fit starts, and where it may go."""

    start: Floats
    bounds: Floats
    held: Mask

    @classmethod
    def of(
        cls,
        problem: Problem,
        init: ByName | None = None,
        bounds: ByName | None = None,
        fixed: Mapping[str, ArrayLike | None] | None = None,
    ) -> "Search":
        """The problem's own, as the arguments of `fit` change it."""
        start, limits, held = problem.with_init(init), problem.with_bounds(bounds), problem.fixed
        if init is None and bounds is not None and not is_traced((start, limits)):
            start = np.where(held, start, np.clip(start, *limits.T))
        fixed = {} if fixed is None else fixed
        if not isinstance(fixed, Mapping) or any(isinstance(value, bool) for value in fixed.values()):
            raise InputError(
                "fixed must be a dict from names to the values to hold them at, as in {'mu': 0.0}"
            )
        for name, value in fixed.items():
            held[problem.find(name)] = value is not None
        values = {name: value for name, value in fixed.items() if value is not None}
        return cls(problem.with_init(values, "fixed", start), limits, held)


def fit(
    model: Problem | MakesProblem,
    *,
    data: ArrayLike | None = None,
    init: ByName | None = None,
    bounds: ByName | None = None,
    fixed: Mapping[str, ArrayLike | None] | None = None,
) -> Fit:
    """Maximises the log density of a workspace or a `Problem`, by Newton's method on the exact Hessian.

    `init` and `bounds` are whole arrays, or dicts that change some parameters by name. `fixed` holds
    parameters at the given values, besides those that a workspace fixes; a value of None frees one.
    It works under `jit` and `vmap`, and leading axes of `init` and of a workspace's `data` are a batch of
    fits. A single fit of a kernel outside those compiles nothing.

    >>> import jax
    >>> from dualmode import histfactory
    >>> model = histfactory.load(histfactory.example())
    >>> scan = jax.vmap(lambda mu: fit(model, fixed={"mu": mu}))(np.linspace(0, 2, 5))
    >>> bool(scan.converged.all()), int(scan.logpdf.argmax())
    (True, 2)
    """
    import jax

    from dualmode.optimize.in_jax import fit_in_jax
    from dualmode.primitives.precision import warn_unless_float64

    problem = as_problem(model, data)
    wide, search = warn_unless_float64("the fit"), Search.of(problem, init, bounds, fixed)
    _require_fittable(problem)
    density = problem.density(in_jax=True)
    if not is_traced((density.operands, search)) and not density.is_batch and search.start.ndim == 1:
        _check_start(problem, search)
        if wide:
            return jax.device_put(maximise(problem, search))
    return fit_in_jax(density, search.start, _off_kinks(problem, search.bounds), search.held)


def numpy_fit(problem: Problem) -> Fit:
    """`fit`, with its defaults and without JAX."""
    search = Search.of(problem)
    _check_start(problem, search)
    return maximise(problem, search)


def maximise(problem: Problem, search: Search) -> Fit:
    """One fit in NumPy, with no check of its start. It fails to converge from an impossible one."""
    _require_fittable(problem)
    lower, upper = (np.where(search.held, search.start, end) for end in _off_kinks(problem, search.bounds).T)
    with np.errstate(invalid="ignore"):
        return as_fit(climb(problem.density(), search.start, lower, upper), np)


def _off_kinks(problem: Problem, bounds: Floats) -> Floats:
    """At a lower bound of 0, a kinked density would give the slope of the side that is out of bounds."""
    return bounds + (bounds == 0) * np.outer(problem.kinked, [OFF_KINK, 0])


def _require_fittable(problem: Problem) -> None:
    if problem.size > MOST_PARAMETERS:
        raise InputError(
            f"there are {problem.size:,} parameters in this fit, and dualmode's limit is "
            f"{MOST_PARAMETERS:,}; merge some, or leave out those that matter least"
        )


def _check_start(problem: Problem, search: Search) -> None:
    problem.check_bounds(*search)
    problem.check_point(search.start, search.held | (search.bounds[:, 0] == search.bounds[:, 1]))
