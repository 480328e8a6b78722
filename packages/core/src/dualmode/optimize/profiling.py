"""The maximum where only its place and height matter, as in a likelihood ratio.

`fit` wants a peak with errors. A ratio is also well defined if the maximum lies on a kink, or along a
direction that the data leave open.
"""

import numpy as np

from dualmode.density.densities import Density
from dualmode.density.problem import Problem
from dualmode.optimize.fitting import OFF_KINK, Search, maximise
from dualmode.optimize.result import Fit
from dualmode.threads import one_blas_thread

_MOST_FLIPS, _FLAT, _ENOUGH = 50, 1e-8, 1e-7


def summit(problem: Problem, search: Search) -> Fit:
    """Like `maximise`. On a kink or an open direction it can converge too, and then has NaN errors."""
    density, (start, bounds, held) = problem.density(), search
    kinked = problem.kinked & ~held & (bounds[:, 0] < 0) & (bounds[:, 1] > 0)
    side = np.where(start > 0, 1.0, -1.0)
    # Each kink is a bound between two smooth problems. Cross it wherever the far side rises.
    for _ in range(_MOST_FLIPS):
        box = bounds.copy()
        box[kinked & (side > 0), 0] = OFF_KINK
        box[kinked & (side < 0), 1] = -OFF_KINK
        one_side = Search(start, box, held)
        fit = maximise(problem, one_side)
        if not (fit.converged or _is_stationary(density, fit, one_side)):
            return fit
        on_kink = kinked & (np.abs(fit.pars) <= 2 * OFF_KINK)
        start = np.where(on_kink, -fit.pars, fit.pars)
        _, slope = density.value_and_grad(start)
        crossing = on_kink & (slope * side < -1e-6)
        if not crossing.any():
            unknown = np.nan if on_kink.any() else 0.0
            return Fit(fit.pars, fit.errors + unknown, fit.covariance + unknown, fit.logpdf, np.array(True))
        side[crossing] *= -1
    return fit._replace(converged=np.array(False))


def _is_stationary(density: Density, fit: Fit, search: Search) -> bool:
    """Whether no direction curves upward, and a Newton step would gain nothing even along the flat ones."""
    (lower, upper), (_, gradient) = search.bounds.T, density.value_and_grad(fit.pars)
    stopped = search.held | ((fit.pars <= lower) & (gradient < 0)) | ((fit.pars >= upper) & (gradient > 0))
    free = np.flatnonzero(~stopped)
    curvature = -density.hessian(fit.pars)[np.ix_(free, free)]
    if not (np.isfinite(fit.logpdf) and np.isfinite(curvature).all()):
        return False
    unit = np.maximum(np.abs(np.diag(curvature)), _FLAT) ** -0.5
    with one_blas_thread():
        values, vectors = np.linalg.eigh(unit[:, None] * curvature * unit)
    gain = (((unit * gradient[free]) @ vectors) ** 2 / np.maximum(values, _FLAT)).sum() / 2
    return bool(values.min(initial=0) > -1e-6 and gain < _ENOUGH)
