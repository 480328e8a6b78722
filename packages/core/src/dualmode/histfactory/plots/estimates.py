"""A workspace's parameters as a fit or a posterior has them."""

from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np

from dualmode.arrays import Floats, Mask
from dualmode.errors import InputError
from dualmode.figures.correlations import require_one_converged
from dualmode.figures.draws import Draws, divergences_in
from dualmode.histfactory.draws import draws_of
from dualmode.histfactory.likelihood import Likelihood, require_workspace
from dualmode.optimize.result import Fit

if TYPE_CHECKING:
    from dualmode.sampling.posterior import Posterior

Result: TypeAlias = "Fit | Posterior | Draws"

PULL = r"$(\hat{\theta} - \theta_0)\,/\,\Delta\theta$"

_COLUMNS_AT_ONCE = 500


def draws_for(model: Likelihood, posterior: "Posterior | Draws") -> Draws:
    """Of the model's parameters alone, and in its order."""
    if isinstance(posterior, Draws):
        return posterior
    chains = np.asarray(draws_of(model.par_names, posterior))
    return Draws(model.par_names, chains, divergences_in(posterior, chains))


def values_and_errors(model: Likelihood, result: Result) -> tuple[Floats, Floats]:
    """Those of a posterior are its means and standard deviations."""
    require_workspace(model, "this figure")
    if isinstance(result, Fit):
        require_one_converged(result)
        if list(result.names) != model.par_names:
            raise InputError("the fit is not of this model's parameters; give the model that was fitted")
        return np.asarray(result.pars), np.asarray(result.errors)
    flat = draws_for(model, result).flat
    firsts = range(0, flat.shape[1], _COLUMNS_AT_ONCE)
    return flat.mean(0), np.concatenate(
        [flat[:, first : first + _COLUMNS_AT_ONCE].std(0) for first in firsts]
    )


class Units(NamedTuple):
    """What turns a value into a pull. A parameter without a constraint has the centre 0 and the width 1."""

    centres: Floats
    widths: Floats
    is_constrained: Mask

    @classmethod
    def of(cls, model: Likelihood) -> "Units":
        size = len(model.init)
        units = cls(np.zeros(size), np.ones(size), np.zeros(size, bool))
        for term in model.constraints:
            units.centres[term.index], units.widths[term.index] = term.centre, term.width
            units.is_constrained[term.index] = True
        return units
