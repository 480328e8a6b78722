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
    return Draws(model.par_names, chains, divergences_in(posterior, chains), _mismatch(model, posterior))


def _mismatch(model: Likelihood, posterior: "Posterior") -> str:
    """Another model's posterior may be meant, as when control regions predict the rest. But it must show."""
    if model.data is not None and "observed_data" in posterior and "counts" in posterior["observed_data"]:
        sampled, own = np.asarray(posterior["observed_data"]["counts"]), np.asarray(model.counts)
        if sampled.shape != own.shape or not np.allclose(sampled, own):
            return "The posterior is of other data or channels"
    if posterior["posterior"].attrs.get("workspace_digest", model.binned.digest) != model.binned.digest:
        return "The posterior is of another model, or of other priors"
    return ""


def caveat_of(model: Likelihood, fit: Fit) -> str:
    """Says so if the fit's maximum is not this model's value at its parameters."""
    if model.data is None or any(rows.ndim > 1 for rows in model.yields):
        return ""
    value, _ = model.as_problem().density().value_and_grad(np.asarray(fit.pars, float))
    is_own = np.isclose(value, float(fit.logpdf), rtol=1e-5, atol=1e-3)
    return "" if is_own else "The fit is of other data, channels or yields"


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
