"""The test statistics: likelihood ratios in which the POI is not negative, and has no other bound.

    q̃(μ) = -2 log [L(μ) / L(best)]  if the best POI is below μ, and otherwise 0
    q₀   = -2 log [L(0) / L(best)]

Every other parameter is fitted on both sides.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from dualmode.arrays import Floats
from dualmode.contract import is_traced
from dualmode.errors import InputError, NoLimitError
from dualmode.histfactory.likelihood import Likelihood, require_unbatched, require_workspace
from dualmode.optimize.maxima import holding, maximise, namespace_for
from dualmode.optimize.profiler import HIGHER, Profiler
from dualmode.optimize.task import Detail, Maximum


def likelihood_for(task: str, model: Likelihood, data: ArrayLike | None) -> Likelihood:
    """The model with these data, once it is known to be one likelihood, without priors."""
    if require_workspace(model, task).binned.priors:
        raise InputError(f"{task} needs the likelihood without priors; use the model from before with_priors")
    require_unbatched(model)
    return model if data is None else model.with_data(data)


def is_traced_model(model: Likelihood) -> bool:
    return is_traced((model.table, model.data, model.yields))


def _box(model: Likelihood) -> Floats:
    box = np.where(model.held[:, None], model.init[:, None], model.bounds)
    box[model.free_poi()] = 0, math.inf
    return box


class PoiProfile:
    """One data set's profile likelihood. Under JAX a failed fit gives NaN, and otherwise an error."""

    def __init__(self, model: Likelihood, name: str, start: Floats) -> None:
        self.poi, self.name = model.free_poi(), name
        self._profiler = Profiler(model.as_problem(), start[None], _box(model))
        if not is_traced(self.best):
            if not np.isfinite(self.best.logpdf):
                model.check_rates()
            self._require_converged(self.best, "free")

    @property
    def best(self) -> Maximum:
        return self._profiler.best

    def at(self, mu: float) -> Maximum:
        fit = self._profiler.at(self.poi, mu)
        if not is_traced(fit):
            self._require_converged(fit, f"at {mu:g}")
        return fit

    def q_tilde(self, mu: float) -> Floats:
        q = self._q(self.at(mu)) if is_traced((self.best, mu)) else self._untraced_q(mu)
        return namespace_for(q).where(self.best.pars[self.poi] >= mu, 0.0, q)

    def q_zero(self) -> Floats:
        return self._untraced_q(0.0)

    def _untraced_q(self, mu: float) -> Floats:
        """-2 log of the likelihood ratio, which is infinite where the data are impossible."""
        fit = self._profiler.at(self.poi, mu)
        return self._q(self.at(mu)) if np.isfinite(fit.logpdf) else np.array(math.inf)

    def _q(self, fit: Maximum) -> Floats:
        return namespace_for(fit).where(fit.converged & self.best.converged, self._profiler.q(fit), math.nan)

    def _require_converged(self, fit: Maximum, where: str) -> None:
        if not fit.converged:
            raise NoLimitError(
                f"the fit of the {self.name} data with the POI {where} did not converge, so there is no "
                "test; look for a bin that has events and no positive rate there"
            )


def toy_statistics(model: Likelihood, toys: Floats, start: Floats, mu: float, threads: int) -> Floats:
    """q̃(mu) of each row of `toys`, or q₀ if `mu` is 0. NaN where a fit fails."""
    free, held = fit_pairs(model, toys, start, mu, threads)
    q = np.maximum(2 * (free.logpdf - held.logpdf), 0)
    if mu:
        q[free.pars[:, model.free_poi()] >= mu] = 0
    return np.where(free.converged & (held.converged | (held.logpdf == -math.inf)), q, math.nan)


def fit_pairs(
    model: Likelihood, toys: Floats, start: Floats, mu: float, threads: int
) -> tuple[Maximum, Maximum]:
    """Each toy's free fit, and that with the POI at `mu`. A lower free fit starts again from that."""
    box, problem = _box(model), model.as_problem(toys)
    free = maximise(problem, start[None], box, threads=threads)
    held = maximise(problem, free.pars[:, None], holding(box, model.free_poi(), mu), threads=threads)
    is_outdone = held.converged & (~free.converged | (held.logpdf > free.logpdf + HIGHER))
    if is_outdone.any():
        again = maximise(
            model.as_problem(toys[is_outdone]), held.pars[is_outdone, None], box, threads=threads
        )
        for field, better in zip(free[: Detail.HEIGHT], again[: Detail.HEIGHT], strict=True):
            field[is_outdone] = better
    return free, held
