"""The continuous Poisson distribution, accurate at any count. With u = rate / n,

    n log(rate) - rate - lgamma(n + 1) = n (log u - (u - 1)) + peak(n)

and neither part cancels, as the left side does once n is large.
"""

import math
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

_STIRLING_FROM = 16


def _lgamma(x: np.ndarray) -> np.ndarray:
    """Without SciPy, whose import would be most of the time that loading takes."""
    distinct, places = np.unique(x, return_inverse=True)
    return np.array([math.lgamma(each) for each in distinct])[places].reshape(np.shape(x))


def log_density(n: Any, rate: Any, xp: ModuleType = np, lgamma: Callable[[Any], Any] = _lgamma) -> Any:
    """Of each count. It is -inf for a negative count or rate, and for a positive count at rate 0."""
    counted = (n > 0) & (rate > 0)
    safe_n, safe_rate = xp.where(counted, n, 1), xp.where(rate > 0, rate, 1)
    u = xp.where(counted, rate, 1) / safe_n
    full = safe_n * (xp.log(u) - (u - 1)) + peak(safe_n, xp, lgamma)
    at_zero = xp.where(n == 0, n, 0)  # written out, so that the derivatives by n are right
    empty = xp.where(rate > 0, at_zero * xp.log(safe_rate) - lgamma(at_zero + 1), 0) - rate
    impossible = (rate < 0) | (n < 0) | ((rate == 0) & (n > 0)) | (rate == np.inf)
    return xp.where(impossible, -np.inf, xp.where(counted, full, empty + 0 * n))


def peak(n: Any, xp: ModuleType = np, lgamma: Callable[[Any], Any] = _lgamma) -> Any:
    """The log density at rate = n."""
    small, large = (
        xp.where((n > 0) & (n < _STIRLING_FROM), n, 1),
        xp.where(n < _STIRLING_FROM, _STIRLING_FROM, n),
    )
    r2 = large**-2.0
    remainder = (1 / 12 - r2 * (1 / 360 - r2 * (1 / 1260 - r2 * (1 / 1680 - r2 / 1188)))) / large
    stirling = -xp.log(2 * math.pi * large) / 2 - remainder
    exact = small * xp.log(small) - small - lgamma(small + 1)
    return xp.where(n == 0, 0, xp.where(n < _STIRLING_FROM, exact, stirling))
