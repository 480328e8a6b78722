"""A first metric from the Hessian at the mode. It needs only NumPy callables, so PyMC's path has no JAX."""

import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import linalg, optimize

from dualmode.density.bounds import FAR, SoftBounds
from dualmode.density.chart import Chart
from dualmode.threads import one_blas_thread, usable_cores

LARGEST_DENSE = 1500
"""Beyond this many parameters, a dense metric costs more per step than it is likely to save."""

_CORNER = 0.3  # in posterior standard deviations: a sharper one limits the step, a softer one bends ridges
# Chains hardly meet a bound that is far off, and away from a sharp corner the kernel skips its exp and log.
_FAR_OFF, _SHARP_CORNER = 4.5, 0.06
_LARGEST_SHIFT = 3.0


@dataclass(frozen=True)
class Target:
    """A log density over x, with the chart and the starting points to use if there is no better one."""

    value_and_grad: Callable[[np.ndarray], Any]
    hessian: Callable[[np.ndarray], Any]
    chart: Chart
    starts: np.ndarray
    batched: bool = False
    """Whether `value_and_grad` takes many points at once, on any thread."""
    starts_are_chosen: bool = False
    """Then the user gave them, and the chains start there in any chart."""

    def in_chart(self, chart: Chart, u: np.ndarray) -> tuple[float, np.ndarray]:
        """The value and gradient by u, with the chart's Jacobian."""
        x, log_jacobian, saved = chart.apply(u)
        value, gradient = self.value_and_grad(x)
        return float(value) + float(log_jacobian), chart.pull(u, saved, gradient)

    def gradients(self, chart: Chart, points: np.ndarray) -> np.ndarray:
        def of_batch(points: np.ndarray) -> np.ndarray:
            xs, _, saved = chart.apply(points)
            found = self.value_and_grad(xs)[1] if self.batched else [self.value_and_grad(x)[1] for x in xs]
            return chart.pull(points, saved, found)

        if not self.batched:
            return of_batch(points)
        with ThreadPoolExecutor(cores := usable_cores()) as pool:
            return np.concatenate(list(pool.map(of_batch, np.array_split(points, cores))))

    def possible(self, chart: Chart, points: np.ndarray) -> np.ndarray:
        """The points, each drawn toward 0 until the density is positive there."""

        def shrunk(u: np.ndarray) -> np.ndarray:
            tries = (u * 0.5**halvings for halvings in range(50))
            return next((v for v in tries if np.isfinite(self.in_chart(chart, v)[0])), 0 * u)

        return np.array([shrunk(u) for u in points])


class _NoMetricError(Exception):
    pass


def try_laplace(target: Target) -> Chart | None:
    """The chart in which the Laplace approximation is standard; or None, after a warning that says why."""
    try:
        with np.errstate(all="ignore"), one_blas_thread():
            return _laplace(target)
    except _NoMetricError as reason:
        warnings.warn(
            f"Not preconditioning: {reason}. The sampler's own adaptation is in charge.", stacklevel=4
        )
        return None


def _laplace(target: Target) -> Chart:
    chart = target.chart
    if chart.size > LARGEST_DENSE:
        raise _NoMetricError(f"a dense metric is too costly for more than {LARGEST_DENSE} parameters")
    mode, covariance = _mode(target, chart)
    bounded = (chart.bounds.lower > -FAR) | (chart.bounds.upper < FAR)
    if not bounded.any():
        whitened = chart.whitened(mode, covariance)
        _refuse_funnel(target, whitened)
        return whitened
    for _ in range(2):  # the mode moves with the corners
        lower, upper = chart.bounds.lower, chart.bounds.upper
        sd = chart.bounds.derivatives(mode)[0] * np.sqrt(np.diag(covariance))
        x = chart.bounds.constrain(mode)[0]
        corner = np.where(np.minimum(x - lower, upper - x) > _FAR_OFF * sd, _SHARP_CORNER, _CORNER) * sd
        bounds = SoftBounds(lower, upper, np.minimum(corner, (upper - lower) / 4), 0.0, 1.0)
        origin = bounds.unconstrain(x)
        chart = replace(chart, bounds=bounds._replace(origin=origin, scale=sd))
        mode, covariance = _mode(target, chart)
    return chart.whitened(mode, covariance)


def _mode(target: Target, chart: Chart) -> tuple[np.ndarray, np.ndarray]:
    """The mode in an unwhitened chart, and the inverse of the curvature there."""

    def cost(u: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = target.in_chart(chart, u)
        return (-value, -gradient) if np.isfinite([value, *gradient]).all() else (np.inf, 0 * u)

    def curvature(u: np.ndarray) -> np.ndarray:
        x = chart.constrain(u)
        try:
            hessian = np.asarray(target.hessian(x), float)[np.ix_(chart.index, chart.index)]
        except Exception as error:  # each framework has its own way of lacking a second derivative
            reason = (str(error).strip() or type(error).__name__).splitlines()[0]
            raise _NoMetricError(f"the model has no Hessian ({reason})") from None
        slope, bend, _, log_bend = chart.bounds.derivatives(u)
        diagonal = np.asarray(target.value_and_grad(x)[1])[chart.index] * bend + log_bend
        total = -(slope[:, None] * hessian * slope + np.diag(diagonal))
        return total if np.isfinite(total).all() and np.abs(total).max() < 1e100 else np.eye(len(u))

    options = {
        "maxiter": 200,
        "gtol": 1e-3,
        "initial_trust_radius": np.sqrt(chart.size),
        "max_trust_radius": 1e8,
    }
    try:
        found = optimize.minimize(
            cost, np.zeros(chart.size), jac=True, hess=curvature, method="trust-exact", options=options
        )
        covariance = linalg.cho_solve(linalg.cho_factor(found.hess), np.eye(chart.size))
        linalg.cholesky(covariance)
    except (linalg.LinAlgError, ValueError):
        raise _NoMetricError("the density has no peak") from None
    if not (np.isfinite(found.fun) and found.jac @ covariance @ found.jac < 1):
        raise _NoMetricError("the search for a mode didn't converge, as in a funnel or against a hard edge")
    return found.x, covariance


def _refuse_funnel(target: Target, whitened: Chart) -> None:
    """A funnel's mode is in its neck, far from its mass.

    To first order the mean lies at half the Laplacian of the gradient from the mode, in whitened
    coordinates. That shift is at most 0.5 sd for a log-gamma variable, and 13.5 sd for Neal's funnel.
    """
    step, centre = 0.05, target.in_chart(whitened, np.zeros(whitened.size))[1]
    axes = step * np.eye(whitened.size)
    shift = (target.gradients(whitened, np.concatenate([axes, -axes])) - centre).sum(0) / (2 * step**2)
    if not (distance := np.abs(whitened.mix(shift)).max()) < _LARGEST_SHIFT:
        raise _NoMetricError(
            f"the mode is about {distance:.0f} standard deviations from the bulk, as in a funnel"
        )
