"""CLs, limits and significance from toys, with their Monte Carlo errors.

Each hypothesis draws its counts and its auxiliary data at the other parameters' best fit to the observed
data, as pyhf does. A p-value is the share of toys whose statistic is at least the observed one. Errors are
the spread of a result when the toys are drawn again from among themselves.
"""

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy

from dualmode.arrays import Floats, Indices
from dualmode.errors import FitWarning, NoLimitError
from dualmode.histfactory.analysis.asymptotics import BANDS, AsymptoticTest
from dualmode.histfactory.analysis.ratios import PoiProfile, toy_statistics
from dualmode.histfactory.analysis.results import ROWS, Significance
from dualmode.histfactory.analysis.toy_runs import ToyRunner

_TIE = 1e-6  # equal counts must give equal statistics, whatever the fits' rounding
_RESAMPLINGS = 100
_GRID_RATIO = 1.3  # of one value of the POI to the last
_MOST_GRID_POINTS = 60
_NUDGE = 1.02  # of the POI, for a slope
_FEWEST_IN_A_TAIL = 2
_WITH_SIGNAL, _BACKGROUND_ONLY, _RESAMPLING = range(3)  # random streams


class Estimates(NamedTuple):
    values: Floats
    errors: Floats


class _Ensembles(NamedTuple):
    """One test statistic of the observed data, and of the toys of both hypotheses."""

    observed: float
    with_signal: Floats
    background_only: Floats

    def resampled(self, rows: Indices) -> "_Ensembles":
        of_signal, of_background = rows
        return _Ensembles(self.observed, self.with_signal[of_signal], self.background_only[of_background])

    def thresholds(self) -> Floats:
        """The observed statistic, and then the background's quantiles."""
        quantiles = np.nanquantile(self.background_only, scipy.special.ndtr(BANDS), method="inverted_cdf")
        return np.append(self.observed, quantiles)

    def background_tails(self) -> Floats:
        return tail(self.background_only, self.thresholds())

    def cls(self) -> Floats:
        q = self.thresholds()
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.minimum(tail(self.with_signal, q) / tail(self.background_only, q), 1)

    def p_values(self) -> Floats:
        """Without a signal: of the observed data, and of the median with one."""
        median = np.nanquantile(self.with_signal, 0.5, method="inverted_cdf")
        return tail(self.background_only, np.array([self.observed, median]))


def tail(statistics: Floats, thresholds: Floats) -> Floats:
    """The share of the toys that reach each threshold, among those whose fits converged."""
    return (statistics >= thresholds[:, None] - _TIE).sum(1) / (~np.isnan(statistics)).sum()


def toy_cls(runner: ToyRunner, profile: PoiProfile, mu: float) -> Estimates:
    """CLs at one value of the POI: the observed value, and then the expected ones."""
    if mu == 0:  # the two hypotheses are one
        return Estimates(np.ones(1 + len(BANDS)), np.zeros(1 + len(BANDS)))
    toys = _exclusion(runner, profile, mu)
    values, errors = _estimated(runner, lambda rows: toys.resampled(rows).cls())
    # A share of no toys has no spread, and is known no better than to one toy.
    one_toy = 1 / (runner.settings.toys * toys.background_tails())
    return Estimates(values, np.where(values == 0, one_toy, errors))


def toy_limits(runner: ToyRunner, test: AsymptoticTest, level: float, asymptotic: list[float]) -> Estimates:
    """The six limits, from a grid of the POI that grows from the `asymptotic` median until it spans them."""
    target = 1 - level
    profile = test.observed
    guess = asymptotic[ROWS.index("expected")]
    if runner.settings.toys * target < 5:
        raise NoLimitError(f"a limit at this level needs at least {5 / target:.0f} toys")
    grid = {guess: _exclusion(runner, profile, guess)}
    while True:
        lowest, highest = min(grid), max(grid)
        if (grid[highest].cls() > target).any():
            mu = highest * _GRID_RATIO
        elif (grid[lowest].cls() <= target).any():
            mu = lowest / _GRID_RATIO
        else:
            break
        if len(grid) >= _MOST_GRID_POINTS:
            raise NoLimitError(f"the toys' CLs doesn't cross {target:g} between {lowest:g} and {highest:g}")
        grid[mu] = _exclusion(runner, profile, mu)

    mus = np.array(sorted(grid))

    def limits(rows: Indices) -> Floats:
        curves = np.array([grid[mu].resampled(rows).cls() for mu in mus]).T
        observed, *expected = (_crossing(mus, curve, target) for curve in curves)
        # The bands are in order. Where noise says otherwise, the higher one rests on more toys.
        return np.append(observed, np.minimum.accumulate(expected[::-1])[::-1])

    values, errors = _estimated(runner, limits)

    # Resampling can't see what a few toys have missed. So an error is at least that of the count of signal
    # toys that is expected at the limit, carried along the slope of the asymptotic curve.
    nearest = [grid[mus[np.abs(mus - value).argmin()]] for value in values]
    background_tails = np.array([toys.background_tails()[i] for i, toys in enumerate(nearest)])
    counts = runner.settings.toys * target * background_tails
    falls = [np.log(target / max(test.cls(_NUDGE * mu)[i], 1e-300)) for i, mu in enumerate(asymptotic)]
    least = values * np.log(_NUDGE) / np.maximum(falls, np.log(_NUDGE)) / np.sqrt(counts)
    if counts.min() < _FEWEST_IN_A_TAIL:
        rows = ", ".join(np.array(ROWS)[counts < _FEWEST_IN_A_TAIL])
        enough = runner.settings.toys * _FEWEST_IN_A_TAIL / counts.min()
        warnings.warn(
            f"some limits ({rows}) rest on fewer than {_FEWEST_IN_A_TAIL} toys each, so they are rough; "
            f"use at least {enough:.0f} toys",
            FitWarning,
            stacklevel=3,
        )
    return Estimates(values, np.maximum(errors, least))


def toy_significance(runner: ToyRunner, profile: PoiProfile) -> Significance:
    statistic = partial(toy_statistics, mu=0.0)
    count = runner.settings.toys
    with_signal = runner.run(statistic, profile.at(1.0).pars, _WITH_SIGNAL, "Toys with the signal")
    background_only = runner.run(statistic, profile.at(0.0).pars, _BACKGROUND_ONLY, "Toys without it")
    toys = _Ensembles(float(profile.q_zero()), with_signal, background_only)

    def in_sigmas(p_values: Floats) -> Floats:
        return np.maximum(-scipy.special.ndtri(p_values), 0)

    p_values, p_errors = _estimated(runner, lambda rows: toys.resampled(rows).p_values())
    _, errors = _estimated(
        runner, lambda rows: in_sigmas(np.maximum(toys.resampled(rows).p_values(), 1 / count))
    )
    for which in np.array(["observed", "expected"])[p_values == 0]:
        least = -scipy.special.ndtri(3 / count)
        warnings.warn(
            f"none of the {count} toys reaches the {which} excess, so they say only that its significance is "
            f"above about {least:.1f}; it is given as infinite. Use more toys, or none",
            FitWarning,
            stacklevel=3,
        )
    observed, expected = in_sigmas(p_values).tolist()
    p_value, expected_p_value = p_values.tolist()
    observed_error, expected_error = np.where(p_values == 0, np.inf, errors).tolist()
    p_value_error = float(p_errors[0]) if p_value else 1 / count
    return Significance(
        observed, expected, p_value, expected_p_value, count, observed_error, expected_error, p_value_error
    )


def _exclusion(runner: ToyRunner, profile: PoiProfile, mu: float) -> _Ensembles:
    statistic = partial(toy_statistics, mu=mu)
    with_signal = runner.run(statistic, profile.at(mu).pars, _WITH_SIGNAL, f"Toys with the POI at {mu:.3g}")
    background_only = runner.run(statistic, profile.at(0.0).pars, _BACKGROUND_ONLY, "Toys without a signal")
    toys = _Ensembles(float(profile.q_tilde(mu)), with_signal, background_only)
    if not tail(background_only, np.array([toys.observed])).all():
        raise NoLimitError(
            f"none of the {len(background_only)} background toys has as large a deficit as the data, so CLs "
            "would divide by 0; use more toys, or check the background model"
        )
    return toys


def _estimated(runner: ToyRunner, compute: Callable[[Indices], Floats]) -> Estimates:
    """A result with its bootstrap errors. `compute` takes the toys to use, in a row for each hypothesis."""
    count = runner.settings.toys
    random = np.random.default_rng([runner.settings.seed, _RESAMPLING])
    again = [compute(random.integers(count, size=(2, count))) for _ in range(_RESAMPLINGS)]
    return Estimates(compute(np.tile(np.arange(count), (2, 1))), np.nanstd(again, axis=0, ddof=1))


def _crossing(mus: Floats, curve: Sequence[float] | Floats, target: float) -> float:
    """Above which POI the curve stays below the target. Its logarithm is nearly straight between points."""
    logs = np.log(np.maximum(np.nan_to_num(curve, nan=1.0), target / 20) / target)
    above = np.flatnonzero(logs > 0)
    if not above.size or above[-1] == len(mus) - 1:  # a resampling can cross just outside the grid
        return float(mus[-1] if above.size else mus[0])
    last = above[-1]
    return float(mus[last] + (mus[last + 1] - mus[last]) * logs[last] / (logs[last] - logs[last + 1]))
