"""`goodness_of_fit`: the best fit against the saturated model, which expects just what was observed."""

import math
import warnings
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import scipy
from numpy.typing import ArrayLike

from dualmode.arrays import Floats
from dualmode.errors import AsymptoticWarning, FitWarning, InputError
from dualmode.histfactory.analysis.ratios import likelihood_for
from dualmode.histfactory.analysis.results import method_of
from dualmode.histfactory.analysis.toy_runs import ToySettings, running_toys
from dualmode.histfactory.analysis.toy_tests import tail
from dualmode.histfactory.likelihood import Likelihood
from dualmode.optimize.fitting import Search, poi_on_bound
from dualmode.optimize.maxima import maximise
from dualmode.optimize.profiles import start_profiler
from dualmode.optimize.task import Detail
from dualmode.tables import Tabular, frame, with_error

if TYPE_CHECKING:
    import pandas as pd
    from distributed import Client

_FEW_EVENTS, _SHARE_OF_BINS = 5, 0.2  # Cochran's rule for when χ² is in doubt


@dataclass(frozen=True, repr=False)
class GoodnessOfFit(Tabular):
    """How likely it is that the fitted model gives data which fit it worse than these do."""

    p_value: float
    statistic: float
    """-2 log of the likelihood ratio to the saturated model."""
    dof: int
    """The bins, less the free parameters that have an effect and no constraint."""
    toys: int | None = None
    p_value_error: float | None = None

    def __float__(self) -> float:
        return self.p_value

    def to_frame(self) -> "pd.DataFrame":
        """Returns a data frame with one row: the statistic, its degrees of freedom and the p-value."""
        columns = {"statistic": self.statistic, "dof": self.dof, "p_value": self.p_value}
        return frame(columns, {"test": ["saturated"]})

    def __repr__(self) -> str:
        p_value = with_error(self.p_value, self.p_value_error or 0)
        method = method_of(self.toys)
        return f"GoodnessOfFit(p = {p_value}; statistic = {self.statistic:.4g}, dof = {self.dof}; {method})"


def goodness_of_fit(
    model: Likelihood,
    *,
    data: ArrayLike | None = None,
    toys: int | None = None,
    seed: int = 0,
    scheduler: "str | Client | None" = None,
    progress: bool = True,
) -> GoodnessOfFit:
    """Tests the best fit against the saturated model, which expects just what was observed.

    The p-value is that of χ², or with `toys` that among toys of the best fit. The other arguments are as for
    `cls`.

    >>> from dualmode import histfactory
    >>> goodness_of_fit(histfactory.load(histfactory.example())).p_value > 0.05
    True
    """
    model = likelihood_for("a goodness of fit", model, data)
    profiler = start_profiler(model.as_problem())
    best = profiler.best.pars
    for caveat in poi_on_bound(profiler.problem, best, profiler.box):
        warnings.warn(caveat, FitWarning, stacklevel=2)
    statistic = float(_deviance(model, np.asarray(model.observed()), best))
    dof = model.n_bins - _free_directions(model, best)

    if toys is not None:
        with running_toys(model, ToySettings(toys, seed, scheduler, progress)) as runner:
            deviances = runner.run(_toy_deviances, best, stream=0, title="Toys of the best fit")
            [p_value] = tail(deviances, np.array([statistic]))
        error = max(math.sqrt(p_value * (1 - p_value) / toys), 1 / toys)
        return GoodnessOfFit(float(p_value), statistic, dof, toys, error)
    if dof < 1:
        raise InputError(
            "the free parameters can match every bin, so χ² has no degree of freedom; fix one, or use toys"
        )
    sparse = int((model.numpy_yields(best) < _FEW_EVENTS).sum())
    if sparse > _SHARE_OF_BINS * model.n_bins:
        warnings.warn(
            f"{sparse} of {model.n_bins} bins expect fewer than {_FEW_EVENTS} events, which is too few to "
            "trust the goodness of fit from χ²; check it with toys, as in toys=2000 or --toys 2000",
            AsymptoticWarning,
            stacklevel=2,
        )
    return GoodnessOfFit(float(scipy.special.chdtrc(dof, statistic)), statistic, dof)


def _deviance(model: Likelihood, data: Floats, pars: Floats) -> Floats:
    """-2 log of the likelihood ratio to the saturated model, along the last axis.

    The constraint of a held parameter has nothing to fit, and is left out.
    """
    held, mean = model.held, model.numpy_expected_data(pars)
    counts = np.array([True] * model.n_bins + [term.kind == "poisson" for term in model.constraints])
    widths = np.array([1.0] * model.n_bins + [term.width for term in model.constraints])
    is_fitted = np.array([True] * model.n_bins + [not held[term.index] for term in model.constraints])
    terms = np.where(counts, 2 * scipy.special.kl_div(data, mean), ((data - mean) / widths) ** 2)
    return np.maximum(terms[..., is_fitted].sum(-1), 0)


def _toy_deviances(model: Likelihood, toys: Floats, start: Floats, threads: int) -> Floats:
    problem = model.as_problem(toys)
    fits = maximise(problem, start[None], Search.of(problem).box, threads=threads)
    return np.where(fits.converged, _deviance(model, toys, fits.pars), np.nan)


def _free_directions(model: Likelihood, best: Floats) -> int:
    """How many independent ways the parameters without a constraint have of changing the rates."""
    is_free = ~model.held & ~model.binned.parameters.is_constrained
    problem = model.as_problem()
    errors = maximise(problem, best[None], Search.of(problem).box, Detail.ERRORS).errors
    is_open = is_free & np.isinf(errors)
    if not is_open.any():
        return int(is_free.sum())
    slopes = model.numpy_slopes(best, np.eye(len(best))[is_open])
    units = np.maximum(np.linalg.norm(slopes, axis=1, keepdims=True), 1e-300)
    return int((is_free & ~is_open).sum() + np.linalg.matrix_rank(slopes / units, 1e-8))
