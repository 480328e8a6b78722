"""What a fit finds."""

from typing import NamedTuple

from dualmode.arrays import Floats, Mask, Namespace
from dualmode.optimize.newton import Minimum


class Fit(NamedTuple):
    """A fit's result. A parameter that is fixed, or ends on a bound, has zero error and covariance."""

    pars: Floats
    errors: Floats
    """Infinite for a parameter that the likelihood doesn't depend on, and NaN if the fit failed."""
    covariance: Floats
    """The inverse of minus the Hessian."""
    logpdf: Floats
    converged: Mask

    @property
    def correlations(self) -> Floats:
        """With a row and column of zeros for each parameter that has no finite error."""
        xp = self.errors.__array_namespace__()
        inverse = 1 / xp.where(self.errors == 0, xp.inf, self.errors)
        return inverse[..., :, None] * self.covariance * inverse[..., None, :]


def as_fit(found: Minimum, xp: Namespace) -> Fit:
    covariance = xp.where(found.converged, found.covariance, xp.nan)
    errors = xp.where(found.flat & found.converged, xp.inf, xp.sqrt(xp.diag(covariance)))
    return Fit(xp.array(found.point.x), errors, covariance, -found.point.cost, found.converged)
