"""The default prior, for every framework: each constraint term, and flat within the bounds."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from dualmode.contract import is_traced
from dualmode.density.bounds import FAR, SoftBounds
from dualmode.errors import InputError
from dualmode.histfactory.likelihood import Likelihood
from dualmode.histfactory.model.overrides import find_each
from dualmode.histfactory.model.poisson import peak


class Prior(NamedTuple):
    """Independent priors for a vector of parameters, each cut to its bounds and normalised.

    A normal constraint gives a normal distribution, and a Poisson one Gamma(auxdata + 1, τ).
    """

    bounds: SoftBounds
    centre: Any
    precision: Any
    """1 / σ² for a normal constraint, and otherwise 0."""
    poisson: Any
    """Which elements have a Poisson constraint; `count` and `tau` have one entry for each."""
    count: Any
    tau: Any
    constant: Any

    def log_density(self, x: Any, xp: Any = np) -> Any:
        """Summed over the last axis, for x within the bounds."""
        total = self.constant - (self.precision * (x - self.centre) ** 2).sum(-1) / 2
        if not self.poisson.shape[-1]:
            return total
        mode = xp.where(self.count > 0, self.count / self.tau, 1.0)
        u = x[..., self.poisson] / mode  # as in poisson.py, so that nothing cancels at a huge τ
        return total + (self.count * xp.log(u) - self.tau * mode * (u - 1)).sum(-1)

    def quantile(self, probability: np.ndarray) -> np.ndarray:
        """Turns uniform draws into draws from the prior."""
        below, mass = self._cut()
        level = np.clip(below + probability * mass, 1e-300, 1 - 1e-16)
        lower, upper = self.bounds.lower, self.bounds.upper
        flat = lower + probability * (upper - lower)
        x = np.where(self.precision > 0, self.centre + special.ndtri(level) * self._sigma(), flat)
        x[..., self.poisson] = special.gammaincinv(self.count + 1, level[..., self.poisson]) / self.tau
        return np.clip(x, lower, upper)

    def normalised(self) -> "Prior":
        lengths = np.minimum(self.bounds.upper - self.bounds.lower, FAR)
        logs = -np.log(np.where(self.precision > 0, self._sigma() * np.sqrt(2 * np.pi), lengths))
        logs[self.poisson] = np.log(self.tau) + np.where(self.count > 0, peak(self.count), -self.tau)
        return self._replace(constant=(logs - np.log(np.maximum(self._cut()[1], 1e-300))).sum())

    def _sigma(self) -> np.ndarray:
        return np.where(self.precision > 0, self.precision, 1.0) ** -0.5

    def _cut(self) -> tuple[np.ndarray, np.ndarray]:
        """The probability below the lower bound, and between the bounds, before cutting."""
        ends = np.array([self.bounds.lower, self.bounds.upper], float)
        levels = np.where(self.precision > 0, special.ndtr((ends - self.centre) / self._sigma()), [[0], [1]])
        levels[:, self.poisson] = special.gammainc(self.count + 1, self.tau * ends[:, self.poisson].clip(0))
        return levels[0], levels[1] - levels[0]


class Partition(NamedTuple):
    """A model's parameters, split into those with the default prior, the overridden and the fixed."""

    default: np.ndarray
    overridden: dict[str, np.ndarray]
    """An index for a single parameter, and a vector of them for a per-bin modifier."""
    fixed: np.ndarray

    @property
    def order(self) -> np.ndarray:
        """Puts the three, concatenated in that order, back into the model's order."""
        return np.argsort(
            np.concatenate([self.default, *map(np.ravel, self.overridden.values()), self.fixed])
        )


def partition(model: Likelihood, overrides: Iterable[str] = ()) -> Partition:
    """An override frees a parameter that the workspace fixes."""
    parameters, overridden, rest = model.spec.parameters, {}, np.ones(len(model.fixed), bool)
    for name, indices in find_each(parameters, overrides).items():
        overridden[name], rest[indices] = np.array(indices[0] if name in parameters.names else indices), False
    held = model.held
    return Partition(np.flatnonzero(rest & ~held), overridden, np.flatnonzero(rest & held))


def default_bounds(model: Likelihood, indices: Sequence[int] | np.ndarray) -> SoftBounds:
    """The transform of the given parameters: 0 at the starting point, in units of the constraint's width."""
    width = np.maximum(1, np.abs(model.init)) / 4
    for constraint in model.constraints:
        width[constraint.index] = constraint.width
    for own, prior in model.spec.priors:
        width[list(own)] = np.minimum(width[list(own)], prior.width)
    return SoftBounds.around(model.init[indices], model.bounds[indices], width[indices])


def default_prior(model: Likelihood, indices: np.ndarray) -> Prior:
    """It follows the auxiliary data in `model.data`, so prior × counts is proportional to `logpdf`."""
    if model.spec.priors:
        raise InputError(
            "this model has priors from with_priors; in a framework, give them as overrides instead"
        )
    terms = {constraint.index: (datum, constraint) for datum, constraint in enumerate(model.constraints)}
    rows = [terms.get(index, (0, None)) for index in indices]
    datum = np.array([datum for datum, _ in rows], int)
    precision = np.array([c.width**-2 if c and c.kind == "normal" else 0.0 for _, c in rows])
    poisson = np.flatnonzero([bool(c and c.kind == "poisson") for _, c in rows])
    tau = np.array([c.factor if c else 0.0 for _, c in rows])[poisson]

    def given(auxdata: Any) -> Prior:
        centre = auxdata[datum] * (precision > 0) if terms else precision
        return Prior(
            default_bounds(model, indices), centre, precision, poisson, auxdata[datum[poisson]], tau, 0.0
        )

    nominal = np.array([constraint.auxdata for constraint in model.constraints])
    if is_traced(model.data):  # then off by a constant, which no sampler sees
        return given(model.data[model.n_bins :])._replace(constant=given(nominal).normalised().constant)
    return given(
        nominal if model.data is None else np.asarray(model.data, float)[model.n_bins :]
    ).normalised()
