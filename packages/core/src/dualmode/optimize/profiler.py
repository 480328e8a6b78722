"""Fits with some parameters held, beside the free fit that their heights are compared with."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import scipy

from dualmode.arrays import Floats
from dualmode.contract import is_traced
from dualmode.density.problem import Problem
from dualmode.errors import NoLimitError
from dualmode.optimize.maxima import holding, maximise, namespace_for
from dualmode.optimize.task import Detail, Maximum

HIGHER = 1e-7
"""Two maxima whose log densities differ by less are the same."""

_MOST_FAILURES = 10


class Profiler:
    """A profile likelihood. `best` is never below any fit that has been made with something held.

    Such a fit has found a better maximum than the free one did, which then starts again from there.
    """

    def __init__(self, problem: Problem, starts: Floats, box: Floats) -> None:
        self.problem, self.box = problem, box
        self._starts = starts
        self._fits: dict[int, dict[float, Maximum]] = {}
        self.best = maximise(problem, starts, box)

    def at(self, index: int, value: float) -> Maximum:
        """The fit with one parameter held. It starts from the nearest such fit so far, and the free one."""
        if is_traced((self.best, value)):
            return self._at_traced(index, value)
        fits = self._fits.setdefault(index, {})
        if value not in fits:
            starts = [self.best.pars, *self._starts]
            if usable := [other for other, fit in fits.items() if fit.converged]:
                starts.insert(0, fits[min(usable, key=lambda other: abs(other - value))].pars)
            fits[value] = maximise(self.problem, np.array(starts), holding(self.box, index, value))
            self._outdo(fits[value])
        return fits[value]

    def on_grid(self, indices: Sequence[int], axes: Sequence[Floats]) -> Maximum:
        """The fits with these parameters held at every combination of the values, in that grid's shape.

        Each point is fitted again from its neighbours, in case they have found a better branch.
        """
        box = self.box
        for index, values in zip(indices, np.meshgrid(*axes, indexing="ij"), strict=True):
            box = holding(box, index, values)
        first = maximise(self.problem, self.best.pars[None], box)
        neighbours = [np.roll(first.pars, step, axis) for axis in range(len(axes)) for step in (-1, 1)]
        fits = maximise(self.problem, np.stack([first.pars, *neighbours], axis=-2), box)
        self._outdo(fits)
        return fits

    def errors(self) -> Floats:
        """Each parameter's error at the best fit, from the Hessian."""
        return maximise(self.problem, self.best.pars[None], self.box, Detail.ERRORS).errors

    def q(self, fit: Maximum) -> Floats:
        """Twice the distance of a fit's log density below the best fit's."""
        return namespace_for(self.best, fit).maximum(2 * (self.best.logpdf - fit.logpdf), 0)

    def _outdo(self, fits: Maximum) -> None:
        """Makes the free fit again from the highest of these, if that is higher or the free fit failed."""
        heights = np.where(fits.converged, fits.logpdf, -np.inf)
        inside = ((self.box[:, 0] <= fits.pars) & (fits.pars <= self.box[:, 1])).all(-1)
        highest = np.unravel_index(np.where(inside, heights, -np.inf).argmax(), heights.shape)
        if inside[highest] and (heights[highest] > self.best.logpdf + HIGHER or not self.best.converged):
            self.best = maximise(self.problem, np.array([self.best.pars, fits.pars[highest]]), self.box)

    def _at_traced(self, index: int, value: float) -> Maximum:
        """`at` under JAX. Nothing can branch there, so the free fit is always made again."""
        xp = namespace_for(self.best, value)
        starts = xp.concatenate([self.best.pars[None], self._starts])
        fit = maximise(self.problem, starts, holding(self.box, index, value))
        self.best = maximise(self.problem, xp.stack([self.best.pars, fit.pars]), self.box)
        return fit


def find_crossing(rising: Callable[[float], float], guess: float, furthest: float) -> float | None:
    """Where a function that is negative at 0 crosses 0, or None if it doesn't up to `furthest`.

    It is bracketed in growing steps from `guess`. The function may raise `NoLimitError` some way beyond the
    crossing. The search then never goes more than halfway there again.
    """
    low, high = 0.0, min(guess, furthest)
    growth = 1.3
    failures, failed_at = 0, math.inf
    while True:
        try:
            if rising(high) >= 0:
                return float(scipy.optimize.brentq(rising, low, high, xtol=1e-300, rtol=1e-6))
        except NoLimitError:
            if failures >= _MOST_FAILURES:
                raise
            failures += 1
            failed_at = high
            high = (low + high) / 2 if low else high / 4
            continue
        if high >= furthest:
            return None
        low, high = high, min(high * growth, (high + failed_at) / 2, furthest)
        growth = min(growth**2, 100)
