"""Newton's method in NumPy, which compiles nothing."""

import functools
from collections.abc import Callable
from typing import Protocol, TypeVar

import numpy as np
from scipy.linalg import lapack

from dualmode.arrays import Floats, Mask
from dualmode.optimize.newton import FINE, Minimum, Newton, Point, Tolerance
from dualmode.optimize.task import Detail, Maximum, Task
from dualmode.threads import one_blas_thread

T = TypeVar("T")


class Smooth(Protocol):
    """A log density with two derivatives."""

    def value_and_grad(self, x: Floats, /) -> tuple[Floats, Floats]: ...
    def hessian(self, x: Floats, /) -> Floats: ...


class NumpyArithmetic:
    """NumPy's `Arithmetic`, which calls LAPACK directly."""

    xp = np

    def while_loop(self, condition: Callable[[T], Mask], body: Callable[[T], T], state: T) -> T:
        while condition(state):
            state = body(state)
        return state

    def cholesky(self, matrix: Floats) -> Floats:
        root, failed = lapack.dpotrf(matrix.T, lower=True, overwrite_a=True)
        return np.full_like(root, np.nan) if failed else root

    def cho_solve(self, root: Floats, right: Floats) -> Floats:
        solution, _ = lapack.dpotrs(root, right, lower=True)
        return solution


def climb(
    density: Smooth, start: Floats, lower: Floats, upper: Floats, tolerance: Tolerance = FINE
) -> Minimum:
    """Minimises minus the log density. It fails to converge from an impossible start."""

    # Points are passed as bytes so that they can be cached: every trial is asked for twice.
    @functools.lru_cache(1)
    def first_order(x: bytes) -> tuple[Floats, Floats]:
        value, gradient = density.value_and_grad(np.frombuffer(x))
        is_usable = np.isfinite(gradient[lower < upper]).all() and value < np.inf
        return -value if is_usable else np.array(np.inf), -gradient

    @functools.lru_cache(1)
    def second_order(x: bytes) -> Point:
        return Point(np.frombuffer(x), *first_order(x), -density.hessian(np.frombuffer(x)))

    def cost(x: Floats) -> Floats:
        value, _ = first_order(x.tobytes())
        return value

    newton = Newton(cost, lambda x: second_order(x.tobytes()), lower, upper, tolerance, NumpyArithmetic())
    with np.errstate(all="ignore"), one_blas_thread():
        return newton.minimise(np.asarray(start, float))


def climb_task(density: Smooth, task: Task) -> Maximum:
    """Carries out a task. Leading axes of the starts and the box are a batch, whose fits take turns."""
    batch = task.batch
    starts, boxes = (np.broadcast_to(x, batch + x.shape[-2:]) for x in (task.starts, task.box))
    fits = [_best_of(density, task._replace(starts=starts[i], box=boxes[i])) for i in np.ndindex(batch)]
    fields = zip(*(fit[: Detail.COVARIANCE] for fit in fits), strict=True)
    return Maximum(*(np.reshape(field, batch + np.shape(field[0])) for field in fields))


def _best_of(density: Smooth, task: Task) -> Maximum:
    """The best of the fits from each start. The first possible spare stands in for a start that isn't."""
    lower, upper = task.smooth_box(np)

    def is_possible(x: Floats) -> bool:
        value, gradient = density.value_and_grad(x)
        return bool(np.isfinite(value) and np.isfinite(gradient[lower < upper]).all())

    def fit_from(given: Floats) -> Maximum:
        choices = np.clip(np.vstack([given, task.spares]), lower, upper)
        start = next(filter(is_possible, choices), choices[0])
        with np.errstate(invalid="ignore"):
            return Maximum.at(climb(density, start, lower, upper), np)

    return max(map(fit_from, task.starts), key=lambda fit: (bool(fit.converged), float(fit.logpdf)))
