"""`posterior_impacts`: how the POI follows each other parameter in a posterior."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import scipy

from dualmode.arrays import Floats
from dualmode.errors import InputError
from dualmode.histfactory.draws import draws_of
from dualmode.histfactory.likelihood import Likelihood, require_workspace
from dualmode.tables import Rows, some_of, with_error

if TYPE_CHECKING:
    from dualmode.sampling.posterior import Posterior

_BATCHES = 32
_FALSE_ALARM = 0.05  # the chance that any parameter without an impact is ranked
_COLUMNS_AT_ONCE = 500


class PosteriorImpact(NamedTuple):
    """A parameter's mean and standard deviation; and the POI's shift for one of those, with its own error."""

    mean: float
    sd: float
    shift: float
    shift_error: float


class PosteriorImpacts(Rows[PosteriorImpact]):
    """By name and from the largest down, each impact on the `poi` that stands out from the Monte Carlo noise.

    Of the `tested` parameters, the others may shift the POI by as much as `hidden`.
    """

    row_kind = "parameter"

    def __init__(self, poi: str, impacts: Mapping[str, PosteriorImpact], tested: int, hidden: float) -> None:
        super().__init__(impacts, PosteriorImpact._fields)
        self.poi, self.tested, self.hidden = poi, tested, hidden

    def __repr__(self) -> str:
        shifts = [f"{name} {with_error(each.shift, each.shift_error)}" for name, each in self.items()]
        return f"PosteriorImpacts(shifts of {self.poi}: {some_of(shifts, 3) or 'none above the noise'})"


def posterior_impacts(model: Likelihood, posterior: "Posterior") -> PosteriorImpacts:
    """The POI's shift, by regression, when a parameter rises by its posterior standard deviation.

    A shift's Monte Carlo error comes from its spread over 32 stretches of the chains. Only those shifts are
    kept that noise is unlikely to give to any of the model's parameters, so more draws show more of them.
    """
    require_workspace(model, "posterior_impacts")
    return impacts_in(model, np.asarray(draws_of(model.par_names, posterior)))


def impacts_in(model: Likelihood, chains: Floats) -> PosteriorImpacts:
    """`chains` has the axes (chain, draw, parameter)."""
    poi, names, flat = model.free_poi(), model.par_names, chains.reshape(-1, chains.shape[-1])
    batches = min(_BATCHES, len(flat) // 2)
    if batches < 2:
        raise InputError(f"{len(flat)} draws are too few for impacts; draw more")
    others = np.flatnonzero(~model.held & (np.arange(len(names)) != poi))
    table = np.empty((len(others), len(PosteriorImpact._fields)))
    for first in range(0, len(others), _COLUMNS_AT_ONCE):
        some = slice(first, first + _COLUMNS_AT_ONCE)
        table[some] = _regress(flat[:, poi] - flat[:, poi].mean(), flat[:, others[some]], batches)

    _, _, shifts, errors = table.T
    noise = errors * scipy.special.stdtrit(batches - 1, 1 - _FALSE_ALARM / (2 * max(len(others), 1)))
    stands_out = np.abs(shifts) > noise
    order = [row for row in np.argsort(-np.abs(shifts), kind="stable") if stands_out[row]]
    impacts = {names[others[row]]: PosteriorImpact(*table[row].tolist()) for row in order}
    hidden = (np.abs(shifts) + errors)[~stands_out].max(initial=0)
    return PosteriorImpacts(names[poi], impacts, len(others), float(hidden))


def _regress(deviations: Floats, columns: Floats, batches: int) -> Floats:
    """A `PosteriorImpact` for each column, from the POI's deviations from its mean."""
    mean, sd = columns.mean(0), columns.std(0)
    standard = (columns - mean) / np.where(sd > 0, sd, np.inf)
    products = standard * deviations[:, None]
    shift = products.mean(0)
    influence = products - shift * (standard**2 + 1) / 2  # which allows for the error of `sd`
    by_batch = np.array([batch.mean(0) for batch in np.array_split(influence, batches)])
    return np.column_stack([mean, sd, shift, by_batch.std(0, ddof=1) / np.sqrt(batches)])
