"""Tests of the POI: CLs, its limit, and the significance of an excess. Each is asymptotic, or from toys."""

import math
import numbers
import warnings
from typing import TYPE_CHECKING

import numpy as np
import scipy
from numpy.typing import ArrayLike

from dualmode.arrays import Floats
from dualmode.contract import is_traced
from dualmode.errors import AsymptoticWarning, FitWarning, InputError, require_level
from dualmode.histfactory.analysis.asymptotics import AsymptoticTest, asimov_at, doubt_about
from dualmode.histfactory.analysis.ratios import PoiProfile, is_traced_model, likelihood_for
from dualmode.histfactory.analysis.results import CLs, Significance
from dualmode.histfactory.analysis.toy_runs import ToySettings, running_toys
from dualmode.histfactory.analysis.toy_tests import toy_cls, toy_limits, toy_significance
from dualmode.histfactory.likelihood import Likelihood

if TYPE_CHECKING:
    from distributed import Client


def cls(
    model: Likelihood,
    mu: float,
    *,
    data: ArrayLike | None = None,
    toys: int | None = None,
    seed: int = 0,
    scheduler: "str | Client | None" = None,
    progress: bool = True,
) -> CLs:
    """Computes the observed and expected CLs at one value of the POI, as `pyhf.infer.hypotest` gives them.

    They are asymptotic, with an `AsymptoticWarning` if there are few events, and then work under `jit`,
    `vmap` and `grad`. With `toys`, so many are fitted for each hypothesis, on all cores or on the Dask
    cluster of `scheduler`.

    >>> from dualmode import histfactory
    >>> round(cls(histfactory.load(histfactory.example()), 3.0).observed, 2)
    0.0
    """
    model = likelihood_for("CLs", model, data)
    subject = f"at {model.par_names[model.free_poi()]}"
    if not is_traced(mu):
        mu = as_poi(mu)
        subject += f" = {mu:g}"
    if toys is not None:
        with running_toys(model, ToySettings(toys, seed, scheduler, progress)) as runner:
            values, errors = toy_cls(runner, PoiProfile(model, "observed", model.init), mu)
        return CLs.of(subject, values.tolist(), toys, errors.tolist())
    test = AsymptoticTest(model)
    found = CLs.of(subject, test.cls(mu))
    if not is_traced(found):
        _warn_if_doubtful(model, test.background, mu)
    return found


def cls_limit(
    model: Likelihood,
    *,
    level: float = 0.95,
    data: ArrayLike | None = None,
    toys: int | None = None,
    seed: int = 0,
    scheduler: "str | Client | None" = None,
    progress: bool = True,
) -> CLs:
    """Finds the observed and expected upper limits: the values of the POI at which CLs falls to 1 - `level`.

    The POI's own bounds play no part. The other arguments are as for `cls`. Toys are fitted at about ten
    values of the POI.

    >>> from dualmode import histfactory
    >>> observed, expected = cls_limit(histfactory.load(histfactory.example()))
    >>> 1 < observed < 3, len(expected)
    (True, 5)
    """
    require_level(level)
    model = _untraced("a limit", likelihood_for("CLs", model, data))
    settings = None if toys is None else ToySettings(toys, seed, scheduler, progress)
    subject = f"{100 * level:.4g}% limit on {model.par_names[model.free_poi()]}"
    test = AsymptoticTest(model)
    limits = test.limits(level)
    if settings is None:
        _warn_if_doubtful(model, test.background, limits[0])
        return CLs.of(subject, limits)
    with running_toys(model, settings) as runner:
        values, errors = toy_limits(runner, test, level, limits)
    return CLs.of(subject, values.tolist(), toys, errors.tolist())


def significance(
    model: Likelihood,
    *,
    data: ArrayLike | None = None,
    toys: int | None = None,
    seed: int = 0,
    scheduler: "str | Client | None" = None,
    progress: bool = True,
) -> Significance:
    """Computes how strongly the data reject a POI of 0, and how strongly they are expected to if it is 1.

    The other arguments are as for `cls`.

    >>> from dualmode import histfactory
    >>> significance(histfactory.load(histfactory.example())).observed > 2
    True
    """
    model = _untraced("a significance", likelihood_for("a significance", model, data))
    profile = PoiProfile(model, "observed", model.init)
    if toys is not None:
        with running_toys(model, ToySettings(toys, seed, scheduler, progress)) as runner:
            return toy_significance(runner, profile)
    with_signal = profile.at(1.0).pars
    expected = math.sqrt(PoiProfile(asimov_at(model, with_signal), "Asimov", with_signal).q_zero())
    observed = math.sqrt(profile.q_zero())
    if observed < math.inf:
        _warn_if_doubtful(model, profile.at(0.0).pars, profile.best.pars[profile.poi] or 1.0)
    else:
        without = model.numpy_yields(np.where(np.arange(len(with_signal)) == profile.poi, 0, with_signal))
        place = model.bin_names[((without <= 0) & (model.counts > 0)).argmax()]
        message = f"{place} has events and no background, so the significance is infinite; check its yields"
        warnings.warn(message, FitWarning, stacklevel=2)
    return Significance(
        observed, expected, float(scipy.special.ndtr(-observed)), float(scipy.special.ndtr(-expected))
    )


def as_poi(mu: object) -> float:
    value = mu.item() if getattr(mu, "shape", None) == () and hasattr(mu, "item") else mu
    if not isinstance(value, numbers.Real) or isinstance(value, bool):
        raise InputError(f"CLs tests one number for the POI, not {mu!r}; for several, call it for each")
    if not 0 <= float(value) < math.inf:
        raise InputError(f"CLs tests a finite value of the POI that isn't negative, not {mu}")
    return float(value)


def _untraced(result: str, model: Likelihood) -> Likelihood:
    if is_traced_model(model):
        raise InputError(f"{result} can't be found under jit, grad or vmap; `cls` and `fit` can")
    return model


def _warn_if_doubtful(model: Likelihood, background: Floats, mu: float) -> None:
    if doubt := doubt_about(model, background, mu):
        warnings.warn(doubt, AsymptoticWarning, stacklevel=3)
