"""CLs from the asymptotic distribution of q̃, the one-sided profile likelihood ratio for μ ≥ 0.

With q from the data and q_A from the background-only Asimov data, the test statistic is

    t = √q - √q_A  if q ≤ q_A,  and otherwise  (q - q_A) / (2 √q_A)

and CLs = Φ(-t - √q_A) / Φ(-t). Without a signal t is standard normal, which gives the expected bands.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize, special

from dualmode.arrays import Floats
from dualmode.errors import InputError, NoLimitError
from dualmode.histfactory.likelihood import Likelihood
from dualmode.optimize.fitting import Search
from dualmode.optimize.profiling import summit
from dualmode.optimize.result import Fit

_BANDS = (2, 1, 0, -1, -2)
"""The values of t that give the expected results."""

_LARGEST_POI = 1e9
_MOST_FAILURES = 10


class CLs(NamedTuple):
    """An observed result and its expected bands: values of CLs from `cls`, or limits from `cls_limit`."""

    observed: float
    expected: tuple[float, ...]
    """At -2σ, -1σ, the median, +1σ and +2σ, as pyhf orders them."""


def cls(model: Likelihood, mu: float, *, data: ArrayLike | None = None) -> CLs:
    """The CLs values for one value of the POI, as `pyhf.infer.hypotest` gives them.

    >>> from dualmode import histfactory
    >>> round(cls(histfactory.load(histfactory.example()), 3.0).observed, 2)
    0.0
    """
    if not 0 <= mu < math.inf:
        raise InputError(f"CLs tests a finite value of the POI that isn't negative, not {mu}")
    test = _HypothesisTest(model, data)
    observed = math.exp(test.log_observed(mu))
    expected = tuple(math.exp(test.log_expected(t, mu)) for t in _BANDS)
    return CLs(observed, expected)


def cls_limit(model: Likelihood, *, level: float = 0.95, data: ArrayLike | None = None) -> CLs:
    """The values of the POI at which CLs falls to 1 - `level`. The POI's own bounds play no part."""
    require_level(level)
    test = _HypothesisTest(model, data)
    log_target = math.log1p(-level)

    def expected_limit(t: float, guess: float) -> float:
        # An expected CLs depends on √q_A alone, which is nearly proportional to μ.
        needed = optimize.brentq(lambda sqrt_q_asimov: _log_cls(t, sqrt_q_asimov) - log_target, 0, 50)
        return _find_crossing(lambda mu: test.asimov.sqrt_q(mu) - needed, guess)

    expected: list[float] = []
    guess = 1.0
    for t in _BANDS:
        limit = expected_limit(t, guess)
        expected.append(limit)
        guess = 1.4 * limit  # about the ratio of one band's limit to the last
    median = expected[_BANDS.index(0)]
    guess = max(median, 1.2 * test.observed.best_poi)
    observed = _find_crossing(lambda mu: log_target - test.log_observed(mu), guess)
    return CLs(observed, tuple(expected))


def require_level(level: float) -> None:
    if not 0 < level < 1:
        raise InputError(f"level must lie between 0 and 1, such as 0.95, not {level!r}")


def _log_cls(t: float, sqrt_q_asimov: float) -> float:
    return float(special.log_ndtr(-t - sqrt_q_asimov) - special.log_ndtr(-t))


def _find_crossing(rising: Callable[[float], float], guess: float) -> float:
    """Where a function of the POI that is negative at 0 crosses 0."""
    low, high = _bracket(rising, guess)
    return float(optimize.brentq(rising, low, high, xtol=1e-300, rtol=1e-6))


def _bracket(rising: Callable[[float], float], guess: float) -> tuple[float, float]:
    """Values of the POI on either side of the crossing, found in growing steps from `guess`.

    The function may fail some way beyond the crossing, as when a signal's negative bin takes a rate below 0.
    Then the search steps back, and never again goes more than halfway to where it failed.
    """
    low, high = 0.0, guess
    growth = 1.3
    failed_at, failures = math.inf, 0
    while True:
        try:
            if rising(high) >= 0:
                return low, high
        except NoLimitError:
            if failures >= _MOST_FAILURES:
                raise
            failures += 1
            failed_at = high
            high = (low + high) / 2 if low else high / 4
            continue
        if high > _LARGEST_POI:
            raise NoLimitError(
                f"CLs excludes no POI up to {_LARGEST_POI:g}; check that the signal has yields"
            )
        low = high
        high = min(low * growth, (low + failed_at) / 2)
        growth = min(growth**2, 10)


class _Profile:
    """One data set's profile likelihood: fits with the POI held, each started from the nearest so far."""

    def __init__(self, model: Likelihood, data: Floats, name: str, start: Floats) -> None:
        self.problem = model.as_problem(data)
        self.name = name
        self.poi = model.free_poi()
        self.best = self._fit([start, model.init], mu=None)
        self.fits = {self.best_poi: self.best}

    @property
    def best_poi(self) -> float:
        return float(self.best.pars[self.poi])

    def at(self, mu: float) -> Fit:
        if mu not in self.fits:
            nearest = min(self.fits, key=lambda other: abs(other - mu))
            self.fits[mu] = self._fit([self.fits[nearest].pars, self.problem.init], mu)
        return self.fits[mu]

    def sqrt_q(self, mu: float) -> float:
        """√q̃, which is 0 up to the best fit."""
        if mu <= self.best_poi:
            return 0.0
        q = 2 * float(self.best.logpdf - self.at(mu).logpdf)
        return math.sqrt(max(0.0, q))

    def _fit(self, starts: list[Floats], mu: float | None) -> Fit:
        """The first fit from `starts` that converges, with the POI held at `mu`, or free if that is None."""
        bounds = self.problem.bounds.copy()
        bounds[self.poi] = 0, math.inf
        held = self.problem.held
        held[self.poi] = mu is not None
        for start in map(np.copy, starts):
            start[self.poi] = max(0, start[self.poi]) if mu is None else mu
            fit = summit(self.problem, Search(start, bounds, held))
            if fit.converged:
                return fit
        where = "free" if mu is None else f"at {mu:g}"
        raise NoLimitError(
            f"the fit of the {self.name} data with the POI {where} did not converge, so there is no CLs; "
            "look for a bin whose rate reaches 0 there"
        )


class _HypothesisTest:
    """CLs as a function of the POI, from the profiles of the observed and the Asimov data."""

    def __init__(self, model: Likelihood, data: ArrayLike | None) -> None:
        if model.binned.priors:
            raise InputError("CLs needs the likelihood without priors; use the model from before with_priors")
        if data is not None:
            model = model.with_data(data)
        model.check_rates()
        self.observed = _Profile(model, np.asarray(model.observed()), "observed", model.init)
        background = self.observed.at(0.0).pars
        self.asimov = _Profile(model, model.numpy_expected_data(background), "Asimov", background)

    def log_expected(self, t: float, mu: float) -> float:
        return _log_cls(t, self.asimov.sqrt_q(mu))

    def log_observed(self, mu: float) -> float:
        sqrt_q = self.observed.sqrt_q(mu)
        sqrt_q_asimov = self.asimov.sqrt_q(mu)
        if sqrt_q_asimov == 0:
            return 0.0
        if sqrt_q <= sqrt_q_asimov:
            t = sqrt_q - sqrt_q_asimov
        else:
            t = (sqrt_q**2 - sqrt_q_asimov**2) / (2 * sqrt_q_asimov)
        return _log_cls(t, sqrt_q_asimov)
