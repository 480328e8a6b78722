"""Peaks in so many dimensions that no Hessian is ever formed: time and memory are linear in their number.

The covariance is a scale for each parameter, and a few directions that are wider or narrower than those
scales say. That is exact where many parameters each touch a few shared ones, as per-bin factors do.
"""

from dataclasses import dataclass, field, replace

import numpy as np
import scipy

from dualmode.arrays import Floats
from dualmode.density.chart import Chart
from dualmode.density.low_rank import LowRank
from dualmode.optimize.peaks import NO_PEAK, NOT_CONVERGED, NoLaplaceError, Peak, Terrain

_MOST_DIRECTIONS = 64  # of the steep ones, and again of the wide
_LEAST_STRETCH = 1.4  # or its inverse: a direction that is off by less is not worth its cost
_BLOCK, _BLOCKS = 16, 24  # of the Krylov space
_PROBES = 32  # rows of random signs, which measure the rows of the Hessian
_SCALINGS = 3  # steps of Ruiz's iteration
_RESCALINGS = 2  # further steps, with the steep directions flattened
_STEEP = 0.5  # a stretch
_STEP = 1e-3  # of the differences, in standard deviations
_MOST_ROUNDS = 6  # of climbing and measuring
_MOST_STEPS = 500  # of L-BFGS in one round


@dataclass(frozen=True)
class LargePeak(Peak):
    """A peak whose deviations are scale × (factor z), for a standard normal z."""

    scale: Floats
    factor: LowRank

    @property
    def widths(self) -> Floats:
        return self.scale * self.factor.row_lengths

    @property
    def log_volume(self) -> float:
        return float(np.log(self.scale).sum() + np.log(self.factor.stretches).sum())

    def offset(self, standard: Floats) -> Floats:
        return self.scale * self.factor.apply(standard)

    def pull(self, gradient: Floats) -> Floats:
        """A gradient by the deviation, as one by z."""
        return self.factor.apply(self.scale * gradient)

    def distances(self, points: Floats) -> Floats:
        return np.linalg.norm(self.factor.inverse.apply((points - self.mean) / self.scale), axis=-1)

    def whiten(self, chart: Chart) -> Chart:
        return chart.stretched(self.mean, self.scale, self.factor)

    def moved(self, old: Chart, new: Chart) -> Peak:
        """It takes the shape of the peak that whitened the chart."""
        return _round(new.from_other(old, self.mean), self.log_mass)


def _round(mean: Floats, log_mass: float = 0.0) -> LargePeak:
    """A peak with the identity for its covariance."""
    return LargePeak(mean, log_mass, np.ones(len(mean)), LowRank.identity(len(mean)))


@dataclass
class LargeTerrain(Terrain):
    """Climbs by L-BFGS, and measures the curvature by differences of gradients."""

    _known: list[LargePeak] = field(default_factory=list, init=False)

    def peak_above(self, start: Floats) -> Peak:
        """By turns it climbs in the best metric so far, and finds a better one."""
        guess = replace(self._known[0], mean=start) if self._known else self._scaled(_round(start))
        for _ in range(_MOST_ROUNDS):
            guess = self._climbed(guess)
            for peak in self._known:
                if peak.distances(guess.mean) < 1:
                    return peak
            guess, is_concave = self._measured(guess)
            value, gradient = self.value_and_grad(guess.mean)
            if is_concave and np.linalg.norm(guess.pull(gradient)) < 0.5:
                self._known.append(replace(guess, log_mass=float(value) + guess.log_volume))
                return self._known[-1]
        raise NoLaplaceError(NOT_CONVERGED)

    def _climbed(self, guess: LargePeak) -> LargePeak:
        first, _ = self.value_and_grad(guess.mean)

        def cost(z: Floats) -> tuple[float, Floats]:
            value, gradient = self.value_and_grad(guess.mean + guess.offset(z))
            if np.isfinite(value) and np.isfinite(gradient).all():
                return float(first - value), -guess.pull(gradient)
            return 1.0, np.zeros_like(z)  # worse than the start, and finite, so that the search backs off

        options = {"maxiter": _MOST_STEPS, "ftol": 0, "gtol": 0.1 / len(guess.mean) ** 0.5}
        found = scipy.optimize.minimize(cost, 0 * guess.mean, jac=True, method="L-BFGS-B", options=options)
        return replace(guess, mean=guess.mean + guess.offset(found.x))

    def _measured(self, guess: LargePeak) -> tuple[LargePeak, bool]:
        """With the metric at its mean; and whether the density curves down there in every direction.

        A steep direction that runs through many parameters lengthens all their rows of the Hessian, and
        so hides their own scales. Those are measured again with such directions flattened.
        """
        guess, is_concave = self._stretched(self._scaled(guess))
        for _ in range(_RESCALINGS):
            is_steep = guess.factor.stretches < _STEEP
            if not is_steep.any():
                break
            steep = LowRank(guess.factor.directions[is_steep], guess.factor.stretches[is_steep])
            guess, is_concave = self._stretched(self._rescaled(guess, steep))
        return guess, is_concave

    def _curvature(self, guess: LargePeak, rows: Floats) -> Floats:
        """Minus the Hessian times each row, in units of the guess's scales."""
        steps = _STEP * guess.scale * rows
        ahead, behind = np.split(self.charted.gradients(guess.mean + np.concatenate([steps, -steps])), 2)
        products = (behind - ahead) * guess.scale / (2 * _STEP)
        if not np.isfinite(products).all():
            raise NoLaplaceError(NOT_CONVERGED)
        return products

    def _scaled(self, guess: LargePeak) -> LargePeak:
        """With scales in which each row of the Hessian has length 1, by Ruiz's iteration."""
        for _ in range(_SCALINGS):
            guess = self._rescaled(guess, LowRank.identity(len(guess.mean)))
        return guess

    def _rescaled(self, guess: LargePeak, factor: LowRank) -> LargePeak:
        """One step of that, for the Hessian that `factor` leaves. Random signs measure its rows."""
        size = len(guess.mean)
        signs = np.random.default_rng(0).choice([-1, 1], (_PROBES, size)).astype(float)
        lengths = np.sqrt((factor.apply(self._curvature(guess, factor.apply(signs))) ** 2).mean(0))
        scale = guess.scale / np.sqrt(np.where(lengths > 0, lengths, 1))
        return replace(guess, scale=scale, factor=LowRank.identity(size))

    def _stretched(self, guess: LargePeak) -> tuple[LargePeak, bool]:
        """With the extreme eigenvectors of the Hessian, by block Lanczos; and whether all curve down."""
        size = len(guess.mean)
        basis, products = np.empty((0, size)), np.empty((0, size))
        block: Floats = np.random.default_rng(1).normal(size=(_BLOCK, size))
        for _ in range(min(_BLOCKS, size // _BLOCK)):
            for _twice in range(2):  # once leaves too much, if the block nearly lies in the basis
                block = block - block @ basis.T @ basis
                block = scipy.linalg.qr(block.T, mode="economic")[0].T
            basis = np.concatenate([basis, block])
            block = self._curvature(guess, block)
            products = np.concatenate([products, block])
        projected = basis @ products.T
        values, vectors = np.linalg.eigh((projected + projected.T) / 2)
        if not values.all():
            raise NoLaplaceError(NO_PEAK)
        stretches = np.abs(values) ** -0.5
        order = np.argsort(stretches)
        steep = order[stretches[order] < 1 / _LEAST_STRETCH][:_MOST_DIRECTIONS]
        wide = order[stretches[order] > _LEAST_STRETCH][-_MOST_DIRECTIONS:]
        chosen = np.concatenate([steep, wide])
        factor = LowRank(vectors[:, chosen].T @ basis, stretches[chosen])
        return replace(guess, factor=factor), bool(values[0] > 0)
