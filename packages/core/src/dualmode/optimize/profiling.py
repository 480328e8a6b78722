"""The maximum where only its place and height matter, as in a likelihood ratio.

`fit` wants a peak with errors. A ratio is also well defined if the maximum lies on a kink of code0 or
code1, or along a direction that the data leave open.
"""

from typing import Any

import numpy as np

from dualmode.histfactory.likelihood import Likelihood
from dualmode.optimize.fitting import OFF_KINK, Fit, maximise
from dualmode.threads import one_blas_thread

_MOST_FLIPS, _FLAT, _ENOUGH = 50, 1e-8, 1e-7


def summit(model: Likelihood, data: Any, start: np.ndarray, bounds: np.ndarray, held: np.ndarray) -> Fit:
    """Like `maximise`. On a kink or an open direction it can converge too, and then has NaN errors."""
    kinked = model.kinked & ~held & (bounds[:, 0] < 0) & (bounds[:, 1] > 0)
    side, operands = np.where(start > 0, 1.0, -1.0), model.numpy_operands(data)
    # Each kink is a bound between two smooth problems. Cross it wherever the far side rises.
    for _ in range(_MOST_FLIPS):
        box = bounds.copy()
        box[kinked & (side > 0), 0], box[kinked & (side < 0), 1] = OFF_KINK, -OFF_KINK
        fit = maximise(model, data, start, box, held)
        if not (fit.converged or _is_stationary(model, operands, fit, box, held)):
            return fit
        on_kink = kinked & (np.abs(fit.pars) <= 2 * OFF_KINK)
        start = np.where(on_kink, -fit.pars, fit.pars)
        slope = model.density.value_and_grad(model.numpy_inputs(start), *operands)[1][: len(start)]
        if not (crossing := on_kink & (slope * side < -1e-6)).any():
            unknown = np.nan if on_kink.any() else 0.0
            return Fit(fit.pars, fit.errors + unknown, fit.covariance + unknown, fit.logpdf, np.True_)
        side[crossing] *= -1
    return fit._replace(converged=np.False_)


def _is_stationary(model: Likelihood, operands: Any, fit: Fit, box: np.ndarray, held: np.ndarray) -> bool:
    """Whether no direction curves upward, and a Newton step would gain nothing even along the flat ones."""
    x = model.numpy_inputs(fit.pars)
    gradient = model.density.value_and_grad(x, *operands)[1][: len(held)]
    stopped = held | ((fit.pars <= box[:, 0]) & (gradient < 0)) | ((fit.pars >= box[:, 1]) & (gradient > 0))
    free = np.flatnonzero(~stopped)
    curvature = -model.density.hessian(x, *operands)[np.ix_(free, free)]
    if not (np.isfinite(fit.logpdf) and np.isfinite(curvature).all()):
        return False
    unit = np.maximum(np.abs(np.diag(curvature)), _FLAT) ** -0.5
    with one_blas_thread():
        values, vectors = np.linalg.eigh(unit[:, None] * curvature * unit)
    gain = (((unit * gradient[free]) @ vectors) ** 2 / np.maximum(values, _FLAT)).sum() / 2
    return bool(values.min(initial=0) > -1e-6 and gain < _ENOUGH)
