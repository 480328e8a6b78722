"""The POI's credible upper limit."""

import warnings
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from dualmode.arrays import Floats
from dualmode.errors import printable, require_level
from dualmode.histfactory.draws import draws_of
from dualmode.histfactory.likelihood import Likelihood

if TYPE_CHECKING:
    from dualmode.sampling.posterior import Posterior

_FEWEST_DRAWS = 4  # per chain, for ArviZ to estimate an error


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
    """The `level` quantile of the POI, from a `sample` of `model`. Warns if a bound decides it."""
    import arviz
    import xarray as xr

    require_level(level)
    poi = model.free_poi()
    name = model.par_names[poi]
    draws = draws_of(model.par_names, posterior).sel(parameter=name)
    _, bound = model.bounds[poi]
    is_own_model = "workspace_digest" not in posterior["posterior"].attrs
    if is_own_model:  # whose prior may end elsewhere
        bound = min(bound if draws.max() <= bound else np.inf, _edge(np.asarray(draws)))
    median, limit = np.quantile(draws, [0.5, level]).tolist()
    error = np.nan
    if draws.sizes["draw"] >= _FEWEST_DRAWS:
        error = float(arviz.mcse(xr.Dataset({"poi": draws}), method="quantile", prob=level)["poi"])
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
            stacklevel=2,
        )
    return CredibleLimit(limit, error, set_by_bound)


def _edge(draws: Floats) -> float:
    """Where they end, to three digits, if they end abruptly; and otherwise infinity.

    The top 30 span half as much as the next 60 do at an edge, and about three times as much in a tail.
    """
    descending = np.unique(draws)[::-1]
    if len(descending) <= 90:
        return np.inf
    top, middle, bottom = descending[[0, 30, 90]]
    return float(f"{top:.3g}") if top - middle < 1.2 * (middle - bottom) else np.inf
