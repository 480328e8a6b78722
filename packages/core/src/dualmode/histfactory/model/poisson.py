"""The continuous Poisson distribution, accurate at any count. With x = rate / n - 1,

    n log(rate) - rate - lgamma(n + 1) = n (log(1 + x) - x) + peak(n)

and neither part cancels, as the left side does once n is large. NumPy, JAX and PyTensor all use these
lines, each with its own `xp` and `lgamma`. `csrc/kernels/histfactory/terms.h` has the same in C++.
"""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from dualmode.arrays import Floats, Namespace, SameTensor, Tensor

LogGamma: TypeAlias = Callable[[Any], Any]

_STIRLING_FROM = 16


def _lgamma(x: Floats) -> Floats:
    """The log gamma function without SciPy, whose import would be most of the time that loading takes."""
    distinct, places = np.unique(x, return_inverse=True)
    return np.array([math.lgamma(each) for each in distinct])[places].reshape(np.shape(x))


def log_poisson(n: Tensor, rate: SameTensor, xp: Namespace = np, lgamma: LogGamma = _lgamma) -> SameTensor:
    """Returns the Poisson log density of each count `n` at its `rate`. The two broadcast.

    It is -inf for a negative count or rate, and for a positive count at rate 0. Counts needn't be whole. For
    JAX or PyTensor, pass its namespace as `xp` and its `lgamma`. Each branch gets harmless arguments where it
    isn't taken, so that no derivative is NaN.

    >>> log_poisson(np.array([0.0, 2.0, 2.0]), np.array([1.0, 1.0, 0.0])).round(3).tolist()
    [-1.0, -1.693, -inf]
    """
    is_counted = (n > 0) & (rate > 0) & (rate < np.inf)
    count, mean = xp.where(is_counted, n, 1), xp.where(is_counted, rate, 1)
    excess = (mean - count) / count
    is_near = excess > -0.5  # further down, 1 + x has lost the rate's digits
    log_ratio = xp.where(is_near, xp.log1p(xp.where(is_near, excess, 0)), xp.log(mean / count))
    counted = count * (log_ratio - excess) + peak(count, xp, lgamma)

    zero = xp.where(_is_zero(n), n, 0)  # it stays in the formula for the sake of the derivatives by n
    by_count = zero * xp.log(xp.where(rate > 0, rate, 1)) - lgamma(zero + 1)
    empty = xp.where(rate > 0, by_count, 0) - rate + 0 * n  # the last term passes a NaN count on

    is_impossible = (rate < 0) | (n < 0) | (_is_zero(rate) & (n > 0)) | (rate >= np.inf)
    return xp.where(is_impossible, -np.inf, xp.where(is_counted, counted, empty))


def peak(n: Tensor, xp: Namespace = np, lgamma: LogGamma = _lgamma) -> Floats:
    """The log density at rate = n."""
    small = xp.where((n > 0) & (n < _STIRLING_FROM), n, 1)
    exact = small * xp.log(small) - small - lgamma(small + 1)
    large = xp.where(n < _STIRLING_FROM, _STIRLING_FROM, n)
    r2 = large**-2.0
    remainder = (1 / 12 - r2 * (1 / 360 - r2 * (1 / 1260 - r2 * (1 / 1680 - r2 / 1188)))) / large
    stirling = -xp.log(2 * math.pi * large) / 2 - remainder
    return xp.where(_is_zero(n), 0, xp.where(n < _STIRLING_FROM, exact, stirling))


def _is_zero(x: Tensor) -> Any:
    """x == 0, which PyTensor would take for a comparison of variables and not of their values."""
    return (x >= 0) & (x <= 0)
