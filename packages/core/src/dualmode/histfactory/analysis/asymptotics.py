"""CLs from the asymptotic distribution of q̃, the one-sided profile likelihood ratio for μ ≥ 0.

With q from the data and q_A from the background-only Asimov data, the test statistic is

    t = √q - √q_A  if q ≤ q_A,  and otherwise  (q - q_A) / (2 √q_A)

and CLs = Φ(-t - √q_A) / Φ(-t). Without a signal t is standard normal, which gives the expected bands.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize, special

from dualmode.errors import InputError, NoLimitError
from dualmode.histfactory.likelihood import Likelihood
from dualmode.optimize.fitting import Search
from dualmode.optimize.profiling import summit
from dualmode.optimize.result import Fit

_BANDS = (2, 1, 0, -1, -2)
_LARGEST_POI, _MOST_FAILURES = 1e9, 10


class CLs(NamedTuple):
    observed: float
    expected: tuple[float, ...]
    """At -2σ, -1σ, the median, +1σ and +2σ, as pyhf orders them."""


def cls(model: Likelihood, mu: float, *, data: Any = None) -> CLs:
    """The CLs values for one value of the POI, as `pyhf.infer.hypotest` gives them.

    >>> from dualmode import histfactory
    >>> round(cls(histfactory.load(histfactory.example()), 3.0).observed, 2)
    0.0
    """
    if not 0 <= mu < math.inf:
        raise InputError(f"CLs tests a finite value of the POI that isn't negative, not {mu}")
    test = _Test(model, data)
    return CLs(math.exp(test.log_observed(mu)), tuple(math.exp(test.log_expected(t, mu)) for t in _BANDS))


def cls_limit(model: Likelihood, *, level: float = 0.95, data: Any = None) -> CLs:
    """The values of the POI at which CLs falls to 1 - `level`. The POI's own bounds play no part."""
    require_level(level)
    test, target = _Test(model, data), math.log1p(-level)

    def expected_limit(t: float, guess: float) -> float:
        """An expected CLs depends on √q_A alone, which is nearly proportional to μ."""
        root = optimize.brentq(lambda r: _log_cls(t, r) - target, 0, 50)
        return _solve(lambda mu: test.asimov.root(mu) - root, guess)

    expected: list[float] = []
    guess = 1.0
    for t in _BANDS:
        expected.append(expected_limit(t, guess))
        guess = 1.4 * expected[-1]
    guess = max(expected[2], 1.2 * test.observed.best_poi)
    return CLs(_solve(lambda mu: target - test.log_observed(mu), guess), tuple(expected))


def require_level(level: float) -> None:
    if not 0 < level < 1:
        raise InputError(f"level must lie between 0 and 1, such as 0.95, not {level!r}")


def _log_cls(t: float, root_asimov: float) -> float:
    return float(special.log_ndtr(-t - root_asimov) - special.log_ndtr(-t))


def _solve(rising: Callable[[float], float], guess: float) -> float:
    """Where a function that is negative at 0 crosses 0. It may fail some way beyond that."""
    low, high, step, failures = 0.0, guess, 1.3, [math.inf]
    while True:
        try:
            if rising(high) >= 0:
                break
        except NoLimitError:  # as when a signal's negative bin takes a rate below 0
            if len(failures) > _MOST_FAILURES:
                raise
            failures.append(high)
            high = (low + high) / 2 if low else high / 4
            continue
        if high > _LARGEST_POI:
            raise NoLimitError(
                f"CLs excludes no POI up to {_LARGEST_POI:g}; check that the signal has yields"
            )
        low, high, step = high, min(high * step, (high + failures[-1]) / 2), min(step**2, 10)
    return float(optimize.brentq(rising, low, high, xtol=1e-300, rtol=1e-6))


class _Profile:
    """Fits of one data set with the POI held, each started from the nearest earlier one."""

    def __init__(self, model: Likelihood, data: np.ndarray, name: str, start: np.ndarray) -> None:
        self.problem, self.name, self.poi = model.as_problem(data), name, model.free_poi()
        self.best = self._fit([start, model.init], None)
        self.fits = {self.best_poi: self.best}

    @property
    def best_poi(self) -> float:
        return float(self.best.pars[self.poi])

    def at(self, mu: float) -> Fit:
        if mu not in self.fits:
            nearest = min(self.fits, key=lambda other: abs(other - mu))
            self.fits[mu] = self._fit([self.fits[nearest].pars, self.problem.init], mu)
        return self.fits[mu]

    def root(self, mu: float) -> float:
        """√q̃"""
        if mu <= self.best_poi:
            return 0.0
        return math.sqrt(max(0.0, 2 * float(self.best.logpdf - self.at(mu).logpdf)))

    def _fit(self, starts: list[np.ndarray], mu: float | None) -> Fit:
        bounds, held = self.problem.bounds.copy(), self.problem.held
        bounds[self.poi], held[self.poi] = (0, math.inf), mu is not None
        for start in map(np.copy, starts):
            start[self.poi] = max(0, start[self.poi]) if mu is None else mu
            if (fit := summit(self.problem, Search(start, bounds, held))).converged:
                return fit
        where = "free" if mu is None else f"at {mu:g}"
        raise NoLimitError(
            f"the fit of the {self.name} data with the POI {where} did not converge, so there is no CLs; "
            "look for a bin whose rate reaches 0 there"
        )


class _Test:
    def __init__(self, model: Likelihood, data: Any) -> None:
        if model.binned.priors:
            raise InputError("CLs needs the likelihood without priors; use the model from before with_priors")
        self.model = model if data is None else model.with_data(data)
        self.model.check_rates()
        self.observed = _Profile(self.model, np.asarray(self.model.observed()), "observed", model.init)
        background = self.observed.at(0.0).pars
        self.asimov = _Profile(self.model, self.model.numpy_expected_data(background), "Asimov", background)

    def log_expected(self, t: float, mu: float) -> float:
        return _log_cls(t, self.asimov.root(mu))

    def log_observed(self, mu: float) -> float:
        root, root_asimov = self.observed.root(mu), self.asimov.root(mu)
        if root_asimov == 0:
            return 0.0
        t = root - root_asimov if root <= root_asimov else (root**2 - root_asimov**2) / (2 * root_asimov)
        return _log_cls(t, root_asimov)
