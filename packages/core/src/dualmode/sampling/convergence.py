"""R-hat and the bulk effective sample size of Vehtari and others (2021), for all parameters at once.

They are ArviZ's numbers. Every run is checked, and importing ArviZ takes longer than most native runs.
"""

from typing import NamedTuple

import numpy as np
from scipy import fft, special

from dualmode.arrays import Floats

FEWEST_DRAWS = 4
"""Per chain."""

_BLOCK = 2**21  # numbers at a time, which keeps the copies small


class Convergence(NamedTuple):
    """An entry per parameter. What too few draws or chains can't give is NaN."""

    r_hat: Floats
    ess_bulk: Floats


def convergence(draws: Floats) -> Convergence:
    """`draws` has the axes (chain, draw, parameter)."""
    chains, length, size = draws.shape
    r_hat, ess = np.full((2, size), np.nan)
    if length < FEWEST_DRAWS:
        return Convergence(r_hat, ess)
    at_a_time = max(1, _BLOCK // (chains * length))
    for first in range(0, size, at_a_time):
        block = slice(first, first + at_a_time)
        halves = _halves(np.moveaxis(draws[..., block], -1, 0))
        with np.errstate(invalid="ignore", divide="ignore"):  # for a parameter that never moved
            scores = _normal_scores(halves)
            ess[block] = _effective_size(scores)
            if chains > 1:
                folded = np.abs(halves - np.median(halves, axis=(1, 2), keepdims=True))
                r_hat[block] = np.fmax(_r_hat(scores), _r_hat(_normal_scores(folded)))
    return Convergence(r_hat, ess)


# From here on, the axes are (parameter, chain, draw).


def _halves(draws: Floats) -> Floats:
    """Each chain as two, so that a drift shows as a disagreement."""
    half = draws.shape[-1] // 2
    return np.concatenate([draws[..., :half], draws[..., -half:]], axis=1)


def _normal_scores(draws: Floats) -> Floats:
    """The normal quantile of each draw's rank among all of its parameter's. Ties share their mean rank."""
    pooled = draws.reshape(len(draws), -1)
    count, order = pooled.shape[1], pooled.argsort(axis=1)
    ascending, places = np.take_along_axis(pooled, order, axis=1), np.arange(count)
    differs = ascending[:, 1:] != ascending[:, :-1]
    begins, ends = (np.pad(differs, ((0, 0), side), constant_values=True) for side in ((1, 0), (0, 1)))
    first = np.maximum.accumulate(np.where(begins, places, 0), axis=1)
    last = np.minimum.accumulate(np.where(ends, places, count)[:, ::-1], axis=1)[:, ::-1]
    ranks = 1 + np.arange(2 * count - 1) / 2  # by first + last
    scores = np.empty(pooled.shape)
    np.put_along_axis(scores, order, special.ndtri((ranks - 3 / 8) / (count + 1 / 4))[first + last], axis=1)
    return scores.reshape(draws.shape)


def _r_hat(scores: Floats) -> Floats:
    length = scores.shape[-1]
    within, between = scores.var(-1, ddof=1).mean(-1), scores.mean(-1).var(-1, ddof=1)
    return np.sqrt((length - 1) / length + between / within)


def _effective_size(scores: Floats) -> Floats:
    """By Geyer's initial monotone sequence: pairs of autocorrelations count while they are positive."""
    size, chains, length = scores.shape
    means, padded = scores.mean(-1, keepdims=True), fft.next_fast_len(2 * length, real=True)
    power = (np.abs(fft.rfft(scores - means, padded)) ** 2).mean(1)
    autocovariance = fft.irfft(power, padded)[:, :length] / length
    within = autocovariance[:, :1] * length / (length - 1)
    correlation = 1 - (within - autocovariance) / (autocovariance[:, :1] + means.var(1, ddof=1))
    correlation[:, 0] = 1

    n_pairs = max(1, (length - 1) // 2)
    even, odd = correlation[:, : 2 * n_pairs : 2], correlation[:, 1 : 2 * n_pairs : 2]
    counts = np.logical_and.accumulate(even + odd > 0, axis=1)
    counts[:, -1] = False
    total = np.where(counts, np.minimum.accumulate(even + odd, axis=1), 0).sum(1)
    next_even = even[np.arange(size), counts.sum(1)]
    time = 2 * total - 1 + np.maximum(next_even, 0)
    return chains * length / np.maximum(time, 1 / np.log10(chains * length))
