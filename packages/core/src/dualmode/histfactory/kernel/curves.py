"""The coefficients with which the kernels interpolate normsys factors."""

import numpy as np

from dualmode.histfactory.kernel.table import LANES, LOG_OF_ZERO

_LEAST_DIVISOR = 0.01  # dividing by it costs second derivatives two digits


def coefficients(factors: np.ndarray, code: str) -> dict[str, np.ndarray]:
    """`factors` holds hi and lo on axis 1. Where one is 0, terms like 0 log 0 are 0, as in ROOT."""
    logs = np.log(np.where(factors > 0, factors, 1.0))
    up, down = np.moveaxis(np.where(factors > 0, logs, LOG_OF_ZERO), 1, 0)
    polynomial = np.zeros((len(factors), 6, LANES))
    if code == "code1":  # at its kink, the slope of the lower side
        polynomial.reshape(-1, LANES)[: len(factors)] = -logs[:, 1]
        return {"up": up, "down": -down, "polynomial": polynomial}
    # code4's sextic meets hi^α at 1 and lo^-α at -1 in value, slope and curvature. Its odd and even
    # parts each meet half the difference and half the sum of those.
    ends = np.stack([factors - 1, factors * logs, factors * logs**2], axis=1)
    for first, sign in ((1, -1), (2, 1)):
        k = np.arange(first, 7, 2)
        solution = np.linalg.inv(np.array([k**0, k, k * (k - 1)]))
        polynomial[:, k - 1] = solution @ ((ends[:, :, 0] + sign * ends[:, :, 1]) / 2)
    return {"up": up, "down": -down, "polynomial": polynomial}


def comes_near_zero(polynomial: np.ndarray) -> np.ndarray:
    """For each entry, whether one of its sextics may be too small to divide by somewhere within ±1."""
    grid, spacing = np.linspace(-1, 1, 81, retstep=True)
    powers = grid[:, None] ** np.arange(1, 7)
    pieces = np.array_split(polynomial, len(polynomial) // 4096 + 1)  # to bound the memory
    least = 1 + np.concatenate([(powers @ piece).min(1) for piece in pieces])
    # Between grid points h apart, a curve lies at most h² / 8 × its largest curvature below them.
    sag = np.array([0, 2, 6, 12, 20, 30]) @ np.abs(polynomial) * spacing**2 / 8
    return (least - sag < _LEAST_DIVISOR).any(1)
