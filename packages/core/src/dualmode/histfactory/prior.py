"""The default prior, for every framework: each constraint term, and flat within the bounds."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import scipy

from dualmode.arrays import Floats, Indices, Namespace, SameTensor
from dualmode.contract import is_traced
from dualmode.density.bounds import FAR, SoftBounds
from dualmode.density.priors import Distribution
from dualmode.errors import InputError
from dualmode.histfactory.likelihood import Likelihood
from dualmode.histfactory.model.overrides import find_each
from dualmode.histfactory.model.poisson import peak


class Prior(NamedTuple):
    """Independent priors for a vector of parameters, each cut to its bounds and normalised.

    A normal constraint gives a normal distribution, and a Poisson one Gamma(auxdata + 1, τ). Both are
    cases of `dualmode.density.priors.Distribution`, which has the formula.
    """

    bounds: SoftBounds
    centre: Floats
    precision: Floats
    """1 / σ² for a normal constraint, and otherwise 0."""
    poisson: Indices
    """Which elements have a Poisson constraint; `count` and `tau` have one entry for each."""
    count: Floats  # type: ignore[assignment]  # it hides tuple.count
    tau: Floats
    constant: Floats | float

    def log_density(self, x: SameTensor, xp: Namespace = np) -> SameTensor:
        """Returns the log density of `x`, (..., n) within the bounds, summed over the last axis."""
        normal = Distribution(loc=self.centre, squares=self.precision)
        total = normal.log_density(x, xp).sum(-1) + self.constant
        if not self.poisson.size:
            return total
        # Each is taken relative to its mode, so that nothing cancels at a huge τ.
        mode = xp.where(self.count > 0, self.count / self.tau, 1.0)
        gamma = Distribution(loc=mode, power=self.count, rate=self.tau)
        return total + (gamma.log_density(x[..., self.poisson], xp) - gamma.log_density(mode, xp)).sum(-1)

    def quantile(self, probability: Floats) -> Floats:
        """Turns uniform draws, (..., n), into draws from the prior."""
        below, mass = self._cut()
        level = np.clip(below + probability * mass, 1e-300, 1 - 1e-16)
        lower, upper = self.bounds.lower, self.bounds.upper
        flat = lower + probability * (upper - lower)
        x = np.where(self.precision > 0, self.centre + scipy.special.ndtri(level) * self._sigma(), flat)
        x[..., self.poisson] = scipy.special.gammaincinv(self.count + 1, level[..., self.poisson]) / self.tau
        return np.clip(x, lower, upper)

    def normalised(self) -> "Prior":
        """Returns the same prior, with the `constant` at which it integrates to 1 within its bounds."""
        lengths = np.minimum(self.bounds.upper - self.bounds.lower, FAR)
        logs = -np.log(np.where(self.precision > 0, self._sigma() * np.sqrt(2 * np.pi), lengths))
        logs[self.poisson] = np.log(self.tau) + np.where(self.count > 0, peak(self.count), -self.tau)
        _, mass = self._cut()
        return self._replace(constant=(logs - np.log(np.maximum(mass, 1e-300))).sum())

    def _sigma(self) -> Floats:
        return np.where(self.precision > 0, self.precision, 1.0) ** -0.5

    def _cut(self) -> tuple[Floats, Floats]:
        """The probability below the lower bound, and between the bounds, before cutting."""
        ends = np.array([self.bounds.lower, self.bounds.upper], float)
        levels = np.where(
            self.precision > 0, scipy.special.ndtr((ends - self.centre) / self._sigma()), [[0], [1]]
        )
        levels[:, self.poisson] = scipy.special.gammainc(
            self.count + 1, self.tau * ends[:, self.poisson].clip(0)
        )
        below, up_to_upper = levels
        return below, up_to_upper - below


class Partition(NamedTuple):
    """A model's parameters, split into those with the default prior, the overridden and the fixed."""

    default: Indices
    overridden: dict[str, Indices]
    """An index for a single parameter, and a vector of them for a per-bin modifier."""
    fixed: Indices

    @property
    def order(self) -> Indices:
        """The permutation that puts the three parts, concatenated, back into the model's order."""
        return np.argsort(
            np.concatenate([self.default, *map(np.ravel, self.overridden.values()), self.fixed])
        )


def partition(model: Likelihood, overrides: Iterable[str] = ()) -> Partition:
    """Splits the parameters by what gives their prior. An override frees one that the workspace fixes.

    >>> from dualmode import histfactory
    >>> parts = partition(histfactory.load(histfactory.example()), overrides=["mu"])
    >>> len(parts.default), list(parts.overridden), len(parts.fixed)
    (71, ['mu'], 0)
    """
    parameters = model.binned.parameters
    overridden = {}
    is_left = np.ones(len(parameters.names), bool)
    for name, indices in find_each(parameters, overrides).items():
        overridden[name] = np.array(indices[0] if name in parameters.names else indices)
        is_left[indices] = False
    return Partition(np.flatnonzero(is_left & ~model.held), overridden, np.flatnonzero(is_left & model.held))


def default_bounds(model: Likelihood, indices: Sequence[int] | Indices) -> SoftBounds:
    """Returns the transform that keeps the parameters at `indices` within their bounds.

    Its coordinates are 0 at the starting point, and in units of each constraint's width.
    """
    return SoftBounds.around(model.init[indices], model.bounds[indices], model.widths[indices])


def default_prior(model: Likelihood, indices: Indices) -> Prior:
    """Returns the `Prior` of the parameters at `indices`: each one's constraint, or flat within its bounds.

    It follows the auxiliary data of `model.data`, so its log density plus `main_logpdf` is `logpdf`, up to a
    constant.

    >>> from dualmode import histfactory
    >>> model = histfactory.load(histfactory.example())
    >>> prior = default_prior(model, partition(model).default)
    >>> prior.log_density(np.array([model.init, model.init])).shape
    (2,)
    """
    if model.binned.priors:
        raise InputError(
            "this model has priors from with_priors; in a framework, give them as overrides instead"
        )
    size = len(model.par_names)
    datum, precision, tau = np.zeros(size, int), np.zeros(size), np.zeros(size)
    for place, term in enumerate(model.constraints):
        datum[term.index] = place
        if term.kind == "normal":
            precision[term.index] = term.width**-2
        else:
            tau[term.index] = term.factor
    bounds = default_bounds(model, indices)
    poisson = np.flatnonzero(tau[indices])

    def given(auxdata: Floats) -> Prior:
        own = auxdata[datum[indices]] if model.constraints else np.zeros(len(indices))
        centre = own * (precision[indices] > 0)
        return Prior(bounds, centre, precision[indices], poisson, own[poisson], tau[indices][poisson], 0.0)

    nominal = np.array([term.auxdata for term in model.constraints])
    if model.data is None:
        return given(nominal).normalised()
    if is_traced(model.data):  # then off by a constant, which no sampler sees
        return given(model.data[model.n_bins :])._replace(constant=given(nominal).normalised().constant)
    return given(np.asarray(model.data, float)[model.n_bins :]).normalised()
