"""R-hat, the bulk effective sample size and a quantile's error, after Vehtari and others (2021).

They are ArviZ's numbers. Every run is checked, and importing ArviZ takes longer than most native runs.
"""

import functools
from concurrent.futures import ThreadPoolExecutor
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
import scipy

from dualmode.arrays import Floats
from dualmode.threads import usable_cores

FEWEST_DRAWS = 4
"""Per chain."""

_BLOCK = 2**16  # numbers at a time, which keeps the copies within the cache


class Convergence(NamedTuple):
    """How well the chains mixed, with an entry per parameter. What too few draws can't give is NaN."""

    r_hat: Floats
    ess_bulk: Floats


def convergence(draws: Floats) -> Convergence:
    """Measures R-hat and the bulk effective sample size. `draws` has the axes (chain, draw, parameter)."""
    chains, length, size = draws.shape
    r_hat, ess = np.full((2, size), np.nan)
    if length < FEWEST_DRAWS:
        return Convergence(r_hat, ess)
    at_a_time = max(1, _BLOCK // (chains * length))

    def measure(first: int) -> None:
        block = slice(first, first + at_a_time)
        halves = _halves(np.moveaxis(draws[..., block], -1, 0))
        with np.errstate(invalid="ignore", divide="ignore"):  # for a parameter that never moved
            scores = _normal_scores(halves)
            ess[block] = _effective_size(scores)
            if chains > 1:
                folded = np.abs(halves - np.median(halves, axis=(1, 2), keepdims=True))
                r_hat[block] = np.fmax(_r_hat(scores), _r_hat(_normal_scores(folded)))

    with ThreadPoolExecutor(usable_cores()) as pool:
        list(pool.map(measure, range(0, size, at_a_time)))
    return Convergence(r_hat, ess)


def quantile_error(draws: Floats, level: float) -> float:
    """The Monte Carlo standard error of one parameter's quantile. `draws` has the axes (chain, draw)."""
    if draws.shape[1] < FEWEST_DRAWS:
        return np.nan
    is_below = _halves((draws[None] <= np.quantile(draws, level)).astype(float))
    ess = _effective_size(is_below)[0] if np.ptp(is_below) else is_below.size
    # The share of the posterior below the quantile has a beta distribution, of which this is ±1σ.
    one_sigma = [NormalDist().cdf(-1), NormalDist().cdf(1)]
    low, high = draws.size * scipy.special.betaincinv(ess * level + 1, ess * (1 - level) + 1, one_sigma) - 1
    ascending = np.sort(draws, axis=None)
    return float(ascending[min(int(np.ceil(high)), draws.size - 1)] - ascending[max(int(low), 0)]) / 2


# From here on, the axes are (parameter, chain, draw).


def _halves(draws: Floats) -> Floats:
    """Each chain as two, so that a drift shows as a disagreement."""
    half = draws.shape[-1] // 2
    return np.concatenate([draws[..., :half], draws[..., -half:]], axis=1)


def _normal_scores(draws: Floats) -> Floats:
    """The normal quantile of each draw's rank among all of its parameter's. Ties share their mean rank."""
    pooled = draws.reshape(len(draws), -1)
    count = pooled.shape[1]
    order = pooled.argsort(axis=1)
    ascending = np.take_along_axis(pooled, order, axis=1)

    # The first and the last place of the run of ties that each sorted draw is in.
    places = np.arange(count)
    differs = ascending[:, 1:] != ascending[:, :-1]
    begins, ends = np.ones((2, *pooled.shape), bool)
    begins[:, 1:] = ends[:, :-1] = differs
    first = np.maximum.accumulate(begins * places, axis=1)
    last = np.minimum.accumulate(np.where(ends, places, count)[:, ::-1], axis=1)[:, ::-1]

    scores = np.empty(pooled.shape)
    np.put_along_axis(scores, order, _scores_by_rank(count)[first + last], axis=1)
    return scores.reshape(draws.shape)


@functools.lru_cache(1)
def _scores_by_rank(count: int) -> Floats:
    """For the ranks 1, 1½, 2 and so on. SciPy's quantile function would take longer to import."""
    ranks = 1 + np.arange(count) / 2
    lower = np.fromiter(map(NormalDist().inv_cdf, ((ranks - 3 / 8) / (count + 1 / 4)).tolist()), float)
    return np.concatenate([lower, -lower[-2::-1]])


def _r_hat(scores: Floats) -> Floats:
    length = scores.shape[-1]
    within, between = scores.var(-1, ddof=1).mean(-1), scores.mean(-1).var(-1, ddof=1)
    return np.sqrt((length - 1) / length + between / within)


def _effective_size(scores: Floats) -> Floats:
    """By Geyer's initial monotone sequence: pairs of autocorrelations count while they are positive."""
    size, chains, length = scores.shape
    means = scores.mean(-1, keepdims=True)
    padded = 2 ** (2 * length - 1).bit_length()  # a power of two at which the lags don't wrap around
    spectra = np.fft.rfft(scores - means, padded)
    power = (spectra.real**2 + spectra.imag**2).mean(1)
    autocovariance = np.fft.irfft(power, padded)[:, :length] / length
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
