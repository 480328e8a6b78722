"""The warp of each parameter that makes a density most nearly normal, by the measure of `balance.py`."""

from collections.abc import Iterator

import numpy as np

from dualmode.arrays import Floats, Indices
from dualmode.density.warp import Warp
from dualmode.sampling.balance import balanced

_ANGLE_STEPS = 6  # at most, for the angles alone
_SHAPE_STEPS = 10  # at most, for the angles, places and units together
_MOST_SHAPED = 16  # parameters that get a place and a unit
_LEAST_SHAPED_ANGLE = 0.15
_LARGEST_BEND = 1.5  # of any entry of the bends
_LARGEST_TURN = 0.3  # likewise, in one step
_DAMPING = 0.01
_MOST_SOLVES = 6  # for one step, with more and more damping
_NUDGE = 1e-4  # of the differences
_WORTH_A_STEP, _WORTH_FOR_EACH = 0.05, 5e-4  # of tr √(C P): in all, and for each of few parameters
_BLOCK = 2**13  # numbers at a time, so that a warp's many temporaries stay in the cache


def best_bends(w: Floats, by_w: Floats, factor: Floats) -> Floats:
    """Fits a warp: (3, parameters), with each one's angle, the place where it bends, and its log unit.

    First it fits the angles of all parameters, and then the places and units too of those that bend most.
    `w` are standardised draws, `by_w` their gradients, and `factor` whitens them roughly.
    """
    fit = _Bending(w, by_w, factor)
    fit.improve(range(1), np.arange(w.shape[1]), _ANGLE_STEPS)
    most_bent = np.argsort(-np.abs(fit.bends[0]))[:_MOST_SHAPED]
    most_bent = most_bent[np.abs(fit.bends[0, most_bent]) > _LEAST_SHAPED_ANGLE]
    if len(most_bent):
        fit.improve(range(3), most_bent, _SHAPE_STEPS)
    return fit.bends


def _short_step(slope: Floats, curvature: Floats) -> Floats:
    """An entry that would move too far is damped more, so that it doesn't hold back the others."""
    damping = np.full(len(slope), _DAMPING)
    for _ in range(_MOST_SOLVES):
        step = np.linalg.solve(curvature + np.diag(damping), -slope)
        excess = np.abs(step) / _LARGEST_TURN
        if excess.max() <= 1:
            return step
        damping *= np.where(excess > 1, 2 * excess, 1)
    return step / excess.max()


class _Bending:
    """The bends so far, and the draws and gradients with those undone. These have a row per parameter."""

    def __init__(self, w: Floats, by_w: Floats, factor: Floats) -> None:
        self.count, size = w.shape
        self.w, self.by_w = w.T.copy(), by_w.T.copy()
        self.factor, self.unfactor = factor, np.linalg.inv(factor)
        self.bends: Floats = np.zeros((3, size))
        self.s, self.by_s = np.empty((2, size, self.count))
        self.spread, self.steepness = np.empty((2, size, size))  # their covariances
        self.stale: Indices = np.arange(size)

    def improve(self, kinds: range, parameters: Indices, most_steps: int) -> None:
        """Fits these entries of the bends, until a step gains too little to be worth another."""
        least_gain = min(_WORTH_A_STEP, _WORTH_FOR_EACH * len(self.w))
        for _ in range(most_steps):
            if self._step(kinds, parameters) < least_gain:
                return

    def _step(self, kinds: range, parameters: Indices) -> float:
        """Gauss-Newton's, for the metric that is best before it. Returns the gain that it expects."""
        self._refresh()
        factor, unfactor = self.factor, self.unfactor
        white = balanced(unfactor @ self.spread @ unfactor.T, factor.T @ self.steepness @ factor)
        root, unroot = factor @ white.root, unfactor.T @ white.inverse_root
        metric, precision = root @ root.T, unroot @ unroot.T

        owners = np.tile(parameters, len(kinds))
        moves, turns = np.empty((2, len(kinds), len(parameters), self.count))
        for kind in kinds:
            nudged = self.bends + _NUDGE * np.eye(len(self.bends))[kind, :, None]
            for part, s, by_s in self._straightened(nudged, parameters):
                moves[kind, part] = s - self.s[parameters[part]]
                turns[kind, part] = by_s - self.by_s[parameters[part]]
        moves, turns = moves.reshape(len(owners), -1), turns.reshape(len(owners), -1)

        slope = (moves @ self.s.T * precision[owners] + turns @ self.by_s.T * metric[owners]).sum(1) / _NUDGE
        pairs = np.ix_(owners, owners)
        curvature = (precision[pairs] * (moves @ moves.T) + metric[pairs] * (turns @ turns.T)) / _NUDGE**2
        step = _short_step(slope / self.count, curvature / self.count)
        self.bends[np.ix_(kinds, parameters)] += step.reshape(len(kinds), -1)
        self.bends = np.clip(self.bends, -_LARGEST_BEND, _LARGEST_BEND)
        self.stale = parameters
        return float(-(slope + curvature @ step / 2) @ step / self.count)

    def _refresh(self) -> None:
        """Brings up to date what belongs to the parameters that the last step bent."""
        stale = self.stale
        for part, s, by_s in self._straightened(self.bends, stale):
            self.s[stale[part]], self.by_s[stale[part]] = s, by_s
        for rows, covariance in ((self.s, self.spread), (self.by_s, self.steepness)):
            if len(stale) == len(rows):
                covariance[:] = rows @ rows.T / (self.count - 1)
            else:
                covariance[stale] = rows[stale] @ rows.T / (self.count - 1)
                covariance[:, stale] = covariance[stale].T

    def _straightened(self, bends: Floats, parameters: Indices) -> Iterator[tuple[slice, Floats, Floats]]:
        """For one part of the parameters after another, standardised draws and centred gradients."""
        at_a_time = max(1, _BLOCK // self.count)
        for first in range(0, len(parameters), at_a_time):
            part = slice(first, first + at_a_time)
            angles, places, log_units = bends[:, parameters[part], None]
            warp, units = Warp.of(angles), np.exp(log_units)
            s = warp.undo((self.w[parameters[part]] - places) / units)
            by_s = warp.pull(s, self.by_w[parameters[part]] * units)
            s -= s.mean(1, keepdims=True)
            by_s -= by_s.mean(1, keepdims=True)
            width = np.sqrt(np.vecdot(s, s) / self.count)[:, None]
            yield part, s * (1 / width), by_s * width
