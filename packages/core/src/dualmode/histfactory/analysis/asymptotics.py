"""CLs from the asymptotic distribution of q̃, and whether there are enough events to trust that.

With q from the data and q_A from the background-only Asimov data, the test statistic is

    t = √q - √q_A  if q ≤ q_A,  and otherwise  (q - q_A) / (2 √q_A)

and CLs = Φ(-t - √q_A) / Φ(-t). Without a signal t is standard normal, which gives the expected bands.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy

from dualmode.arrays import Floats
from dualmode.contract import is_traced
from dualmode.errors import NoLimitError
from dualmode.histfactory.analysis.ratios import PoiProfile, is_traced_model
from dualmode.histfactory.likelihood import Likelihood
from dualmode.optimize.maxima import namespace_for
from dualmode.optimize.profiler import HIGHER, find_crossing

BANDS = (2, 1, 0, -1, -2)
"""The values of t that give the expected results."""

_FEW_EVENTS = 10
_BEYOND_DOUBT = 1e12  # times the POI that the counts alone would exclude


class AsymptoticTest:
    """CLs as a function of the POI, from the profiles of the observed and the Asimov data."""

    def __init__(self, model: Likelihood) -> None:
        self.model = model
        self.observed = PoiProfile(model, "observed", model.init)
        self.background = self.observed.at(0.0).pars
        self.asimov = PoiProfile(asimov_at(model, self.background), "Asimov", self.background)

    def cls(self, mu: float) -> list[Any]:
        """The observed value, and then the expected ones."""
        q, q_asimov = self.observed.q_tilde(mu), self.asimov.q_tilde(mu)
        logs = [_log_observed(q, q_asimov), *(_log_cls(t, _root(q_asimov)) for t in BANDS)]
        return list(map(namespace_for(logs).exp, logs))

    def limits(self, level: float) -> list[float]:
        """The observed limit, and then the expected ones."""
        log_target = math.log1p(-level)
        scale = poi_scale(self.model, self.background)

        def crossing(rising: Callable[[float], float], guess: float) -> float:
            found = find_crossing(rising, guess, _BEYOND_DOUBT * scale)
            if found is None:
                raise NoLimitError(
                    f"CLs excludes no POI, even at {_BEYOND_DOUBT * scale:.2g}; look for a free parameter "
                    "that can make up for the signal"
                )
            return found

        def expected_limit(t: float, guess: float) -> float:
            # An expected CLs depends on √q_A alone, which is nearly proportional to μ.
            needed = scipy.optimize.brentq(lambda root: _log_cls(t, root) - log_target, 0, 50)
            return crossing(lambda mu: float(_root(self.asimov.q_tilde(mu))) - needed, guess)

        def observed_excess(mu: float) -> float:
            return log_target - float(_log_observed(self.observed.q_tilde(mu), self.asimov.q_tilde(mu)))

        expected = [expected_limit(BANDS[0], scale)]
        for t in BANDS[1:]:
            expected.append(expected_limit(t, 1.4 * expected[-1]))  # about the ratio of one band to the last
        while True:  # until the way to the limit leads over no better maximum
            best = self.observed.best
            guess = max(expected[BANDS.index(0)], 1.2 * best.pars[self.observed.poi])
            observed = crossing(observed_excess, guess)
            if self.observed.best.logpdf <= best.logpdf + HIGHER:
                return [observed, *expected]


def asimov_at(model: Likelihood, pars: Floats) -> Likelihood:
    """The model with the data that it expects at fitted parameters."""
    if is_traced(pars) or is_traced_model(model):
        xp = namespace_for(pars, model.table, model.data, model.yields)
        [rates] = model.yields_kernel(model.inputs(pars), model.table)
        return model.with_data(xp.concatenate([xp.maximum(rates, 0), model.auxiliary(pars)]))
    return model.with_data(model.numpy_expected_data(pars))


def poi_scale(model: Likelihood, background: Floats) -> float:
    """About the POI's error if nothing else were uncertain."""
    without, signal = _background_and_signal(model, background, 1.0)
    if not signal.any():  # it may be lost in the rounding of the background
        _, magnified = _background_and_signal(model, background, 1e100)
        signal = magnified / 1e100
    if not signal.any():
        raise NoLimitError(
            "CLs excludes no POI, since no rate depends on it; check that the signal has yields"
        )
    return 1 / math.hypot(*(signal / np.sqrt(without + 1)))


def doubt_about(model: Likelihood, background: Floats, mu: float) -> str | None:
    """Why the asymptotic formulae can't be trusted at this POI, if they can't.

    The log-likelihood ratio is a sum of counts with weights w = log(1 + s / b). It is as skewed as one count
    that expects (Σ b w²)³ / (Σ b |w|³)² events, and the formulae take it to be normal.
    """
    without, signal = _background_and_signal(model, background, mu)
    without = np.maximum(without, 1e-9)
    weights = np.abs(np.log(np.maximum(1 + signal / without, 1e-9)))
    if not weights.any():
        return None
    weights /= weights.max()
    events = (without @ weights**2) ** 3 / (without @ weights**3) ** 2
    if events >= _FEW_EVENTS:
        return None
    return (
        f"the test rests on about {max(round(events, 1), 0):g} background events, most of all in "
        f"{model.bin_names[(without * weights**2).argmax()]}, which is too few to trust the asymptotic "
        "formulae; check it with toys, as in toys=2000 or --toys 2000"
    )


def _background_and_signal(model: Likelihood, background: Floats, mu: float) -> tuple[Floats, Floats]:
    with_signal = background.copy()
    with_signal[model.free_poi()] = mu
    without, total = model.numpy_yields(np.array([background, with_signal]))
    return without, total - without


def _root(q: Any) -> Any:
    """√q, with no slope at 0, and no higher than where every probability has vanished."""
    xp = namespace_for(q)
    return xp.where(q == 0, 0, xp.sqrt(xp.where(q == 0, 1, xp.minimum(q, 1e300))))


def _log_cls(t: Any, root_asimov: Any) -> Any:
    if is_traced((t, root_asimov)):
        from jax.scipy.special import log_ndtr
    else:
        log_ndtr = scipy.special.log_ndtr
    return log_ndtr(-1.0 * t - root_asimov) - log_ndtr(-1.0 * t + 0 * root_asimov)


def _log_observed(q: Any, q_asimov: Any) -> Any:
    xp = namespace_for(q, q_asimov)
    root, root_asimov = _root(q), _root(q_asimov)
    beyond = (root**2 - root_asimov**2) / (2 * xp.where(root_asimov == 0, 1, root_asimov))
    t = xp.where(root <= root_asimov, root - root_asimov, xp.minimum(beyond, 1e6))
    return _log_cls(t, root_asimov)
