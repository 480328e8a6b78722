"""The POI's credible upper limit."""

import warnings
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from dualmode.arrays import Floats
from dualmode.errors import printable, require_level
from dualmode.histfactory.draws import draws_of
from dualmode.histfactory.likelihood import Likelihood
from dualmode.sampling.convergence import quantile_error

if TYPE_CHECKING:
    from dualmode.sampling.posterior import Posterior


class CredibleLimit(NamedTuple):
    """A Bayesian upper limit on the POI, and how far to trust it."""

    value: float
    error: float
    """Its Monte Carlo standard error; NaN with too few draws."""
    set_by_bound: bool
    """The prior's upper bound cuts into the posterior, so a wider prior would raise the limit."""

    def __float__(self) -> float:
        return self.value


def credible_limit(model: Likelihood, posterior: "Posterior", *, level: float = 0.95) -> CredibleLimit:
    """Finds the POI's Bayesian upper limit: its `level` quantile in a `posterior` of `model`.

    It warns if the prior's upper bound decides the limit.

    >>> from dualmode import histfactory, native
    >>> model = histfactory.load(histfactory.example())
    >>> credible_limit(model, native.sample(model, progress=False)).value > 1
    True
    """
    require_level(level)
    draws = draws_of(model.par_names, posterior).sel(parameter=model.par_names[model.free_poi()])
    is_own_model = "workspace_digest" not in posterior["posterior"].attrs
    return limit_from(model, np.asarray(draws.transpose("chain", "draw")), level, is_own_model=is_own_model)


def limit_from(
    model: Likelihood, draws: Floats, level: float = 0.95, *, is_own_model: bool = False
) -> CredibleLimit:
    """The limit from the POI's (chain, draw) `draws`. `is_own_model` is true for a framework's model."""
    poi = model.free_poi()
    name = model.par_names[poi]
    _, bound = model.bounds[poi]
    if is_own_model:  # whose prior may end elsewhere
        bound = min(bound if draws.max() <= bound else np.inf, _edge(draws))
    median, limit = np.quantile(draws, [0.5, level]).tolist()
    # With this much room, lifting the bound moves the limit by under 4% for an exponential tail, and under
    # 1% for a normal one.
    set_by_bound = bool(bound - limit < limit - median)
    if set_by_bound:
        shown, wider = printable(name), 10 * abs(bound)
        how = (
            "in your model" if is_own_model else f"for instance with --prior '{shown}=Uniform(0, {wider:g})'"
        )
        warnings.warn(
            f"The limit on {shown} depends on its prior's upper bound, {bound:g}, which cuts into the "
            f"posterior. Widen it, {how}.",
            stacklevel=3,
        )
    return CredibleLimit(limit, quantile_error(draws, level), set_by_bound)


def _edge(draws: Floats) -> float:
    """Where they end, to three digits, if they end abruptly; and otherwise infinity.

    The top 30 span half as much as the next 60 do at an edge, and about three times as much in a tail.
    """
    descending = np.unique(draws)[::-1]
    if len(descending) <= 90:
        return np.inf
    top, middle, bottom = descending[[0, 30, 90]]
    return float(f"{top:.3g}") if top - middle < 1.2 * (middle - bottom) else np.inf
