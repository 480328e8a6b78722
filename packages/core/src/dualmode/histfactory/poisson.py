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
_lgamma = np.vectorize(math.lgamma, otypes=[float])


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
