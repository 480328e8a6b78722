"""A posterior predictive check: the counts that repeats of the experiment would give."""

from typing import NamedTuple

import numpy as np
import scipy

from dualmode.arrays import Floats
from dualmode.histfactory.analysis.stacks import posterior_rates
from dualmode.histfactory.likelihood import Likelihood

_LEVELS = (0.025, 0.1587, 0.8413, 0.975)
_LARGEST_POISSON = 1e15  # NumPy draws no larger
_NUMBERS_AT_ONCE = 2_000_000


class PredictiveCheck(NamedTuple):
    """The arrays have an entry for each bin."""

    mean: Floats
    quantiles: Floats
    """(4, bins): the ends of the central 95% and 68% intervals, from the lowest up."""
    distances: Floats
    """The normal quantile of each observed count's place among the repeats. A tie counts half."""
    p_value: float
    """The share of repeats whose deviance from their own rates is larger than that of the data."""


def predictive_check(model: Likelihood, draws: Floats, seed: int) -> PredictiveCheck:
    """`draws` has a row of parameters for each."""
    all_rates, all_counts = np.maximum(posterior_rates(model, draws), 0), np.asarray(model.counts)
    random, excess = np.random.default_rng(seed), np.zeros(len(all_rates))
    quantiles, below = np.empty((len(_LEVELS), model.n_bins)), np.empty(model.n_bins)
    at_once = max(1, _NUMBERS_AT_ONCE // len(all_rates))
    for first in range(0, model.n_bins, at_once):
        bins = slice(first, first + at_once)
        rates, counts = all_rates[:, bins], all_counts[bins]
        repeats = np.where(
            rates < _LARGEST_POISSON, random.poisson(np.minimum(rates, _LARGEST_POISSON)), rates
        )
        quantiles[:, bins] = np.quantile(repeats, _LEVELS, axis=0)
        excess += (scipy.special.kl_div(repeats, rates) - scipy.special.kl_div(counts, rates)).sum(1)
        # The chance of at most n events is Q(n + 1, rate), which also serves Asimov data.
        fewer = np.where(counts > 0, scipy.special.gammaincc(np.maximum(counts, 1e-300), rates), 0)
        below[bins] = (fewer + scipy.special.gammaincc(counts + 1, rates)).mean(0) / 2
    distances = scipy.special.ndtri(below.clip(1e-15, 1 - 1e-15))
    p_value = (np.mean(excess > 0) + np.mean(excess >= 0)) / 2
    return PredictiveCheck(all_rates.mean(0), quantiles, distances, float(p_value))
