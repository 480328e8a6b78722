"""The Laplace approximation, as the chart in which it is standard. It needs only NumPy."""

from dataclasses import replace

import numpy as np
from scipy import linalg

from dualmode.arrays import Floats
from dualmode.contract import MissingRuleError
from dualmode.density.bounds import SoftBounds
from dualmode.density.chart import Chart
from dualmode.density.charted import Charted
from dualmode.density.densities import Density
from dualmode.optimize.in_numpy import climb
from dualmode.optimize.newton import ROUGH
from dualmode.threads import one_blas_thread

LARGEST_DENSE = 1500
"""Beyond this many parameters, a dense metric costs more per step than it is likely to save."""

_CORNER = 0.3  # in posterior standard deviations: a sharper one limits the step, a softer one bends ridges
# Chains hardly meet a bound that is far off, and away from a sharp corner the kernel skips its exp and log.
_FAR_OFF, _SHARP_CORNER = 4.5, 0.06
_LARGEST_SHIFT = 3.0


class NoLaplaceError(Exception):
    """The density has no usable normal approximation. The message says why."""


def laplace(density: Density, chart: Chart) -> Chart:
    """Searches from the origin of an unwhitened chart, and rounds each bound's corner to suit the peak."""
    if chart.size > LARGEST_DENSE:
        raise NoLaplaceError(f"a dense metric is too costly for more than {LARGEST_DENSE} parameters")
    with np.errstate(all="ignore"), one_blas_thread():
        mode, covariance = _mode(Charted(density, chart))
        if not chart.bounds.has_a_bound:
            whitened = chart.whitened(mode, covariance)
            _refuse_funnel(Charted(density, whitened))
            return whitened
        for _ in range(2):  # the mode moves with the corners
            chart = _with_fitting_corners(chart, mode, covariance)
            mode, covariance = _mode(Charted(density, chart))
        return chart.whitened(mode, covariance)


def _with_fitting_corners(chart: Chart, mode: Floats, covariance: Floats) -> Chart:
    """With its origin at the mode, and each parameter's standard deviation for a unit."""
    lower, upper = chart.bounds.lower, chart.bounds.upper
    sd = chart.slopes(mode) * np.sqrt(np.diag(covariance))
    x = chart.constrain(mode)[chart.index]
    is_far = np.minimum(x - lower, upper - x) > _FAR_OFF * sd
    corner = np.minimum(np.where(is_far, _SHARP_CORNER, _CORNER) * sd, (upper - lower) / 4)
    plain = SoftBounds.plain(lower, upper, corner)
    return replace(chart, bounds=plain._replace(origin=plain.unconstrain(x), scale=sd))


def _mode(charted: Charted) -> tuple[Floats, Floats]:
    """The mode, and the inverse of the curvature there."""
    everywhere = np.full(charted.chart.size, np.inf)
    try:
        found = climb(charted, np.zeros_like(everywhere), -everywhere, everywhere, ROUGH)
    except MissingRuleError as error:
        reason = (str(error).strip() or "a second derivative is missing").splitlines()[0]
        raise NoLaplaceError(f"the model has no Hessian ({reason})") from None
    try:
        linalg.cholesky(found.covariance)
    except (linalg.LinAlgError, ValueError):  # the latter for NaN
        raise NoLaplaceError("the density has no peak") from None
    # On a kink the search can't converge, but within a standard deviation of the mode is near enough.
    gradient = found.point.gradient
    if not (np.isfinite(found.point.cost) and gradient @ found.covariance @ gradient < 1):
        raise NoLaplaceError("the search for a mode didn't converge, as in a funnel or against a hard edge")
    return found.point.x, found.covariance


def _refuse_funnel(whitened: Charted) -> None:
    """A funnel's mode is in its neck, far from its mass.

    To first order the mean lies at half the Laplacian of the gradient from the mode, in whitened
    coordinates. That shift is at most 0.5 sd for a log-gamma variable, and 13.5 sd for Neal's funnel.
    """
    step, size = 0.05, whitened.chart.size
    _, centre = whitened.value_and_grad(np.zeros(size))
    axes = step * np.eye(size)
    shift = (whitened.gradients(np.concatenate([axes, -axes])) - centre).sum(0) / (2 * step**2)
    distance = np.abs(whitened.chart.mix(shift)).max()
    if not distance < _LARGEST_SHIFT:
        raise NoLaplaceError(
            f"the mode is about {distance:.0f} standard deviations from the bulk, as in a funnel"
        )
