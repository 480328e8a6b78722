"""A better chart from a stage's draws.

With C the covariance of the draws and P that of their gradients, tr √(C P) measures how far the density is
from normal: it is the number of parameters for a normal one, and more for any other. It is also the least
that (tr(M⁻¹ C) + tr(M P)) / 2 can be, which it is for M the geometric mean of C and P⁻¹. So M is the best
metric, and the best warp is the one that makes this measure least.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dualmode.arrays import Floats, Indices
from dualmode.density.chart import Chart
from dualmode.density.charted import Charted
from dualmode.density.warp import Warp

_SHRINKAGE = 0.05
_NEARLY_NORMAL = 1.02  # the measure for each parameter, below which no warp is worth its cost
_ANGLE_STEPS, _SHAPE_STEPS = 6, 10
_LARGEST_BEND, _LARGEST_TURN, _DAMPING = 1.5, 0.3, 0.01
_MOST_SHAPED, _LEAST_SHAPED_ANGLE = 16, 0.15
_FEWEST_POINTS = 200  # for a warp


class _Metric(NamedTuple):
    covariance: Floats
    measure: float
    """tr √(C P), for each parameter."""


def refine(charted: Charted, points: Floats, modes: Indices | None = None) -> Chart:
    """Warps a whitened chart if that helps, and whitens it again.

    For a normal distribution the metric is exact from any draws, so few suffice. Otherwise it balances the
    width that a chain must cross against the curvature that limits its steps.

    `modes` says which mode each point is in. The distance between those is no width, since no orbit spans it.
    """
    gradients = charted.gradients(points)
    if not np.isfinite(gradients).all():
        return charted.chart
    if modes is not None:
        deviations = points.copy()
        for mode in np.unique(modes):
            deviations[modes == mode] -= points[modes == mode].mean(0)
        centre = points[modes == np.bincount(modes).argmax()].mean(0)
        return charted.chart.whitened(centre, _metric(deviations, gradients).covariance)

    metric = _metric(points, gradients)
    if metric.measure > _NEARLY_NORMAL and len(points) >= _FEWEST_POINTS and np.ptp(points, axis=0).all():
        warped = replace(charted, chart=_warped(charted, points))
        points = warped.chart.from_other(charted.chart, points)
        return warped.chart.whitened(points.mean(0), _metric(points, warped.gradients(points)).covariance)
    return charted.chart.whitened(points.mean(0), metric.covariance)


def widest(chart: Chart, points: Floats) -> float:
    """The largest standard deviation of any parameter, over what a whitened chart gives it.

    It is above 1 along a bent ridge, where the metric is narrower than the draws.
    """
    assert isinstance(chart.factor, np.ndarray)
    return float((chart.mix(points).std(0) / np.linalg.norm(chart.factor, axis=1)).max())


def _metric(points: Floats, gradients: Floats) -> _Metric:
    """Both covariances are shrunk toward the identity, which directions that weren't explored then keep."""
    spread, steepness = _shrunk_covariance(points), _shrunk_covariance(gradients)
    root = np.linalg.cholesky(steepness)  # solves M steepness M = spread
    values, vectors = np.linalg.eigh(root.T @ spread @ root)
    values = np.maximum(values, 1e-12)
    half = np.linalg.solve(root.T, vectors * values**0.25)
    return _Metric(half @ half.T, float(np.sqrt(values).mean()))


def _shrunk_covariance(rows: Floats) -> Floats:
    covariance = np.atleast_2d(np.cov(rows, rowvar=False))
    return (1 - _SHRINKAGE) * covariance + _SHRINKAGE * np.eye(len(covariance))


def _warped(charted: Charted, points: Floats) -> Chart:
    """A chart with a new warp, which is about as white as the present one."""
    straight = charted.chart.standardised(points)
    assert isinstance(straight.factor, np.ndarray)
    unmixed = replace(straight, factor=None)
    w = unmixed.from_other(charted.chart, points)
    bends = _best_bends(w, replace(charted, chart=unmixed).gradients(w), straight.factor)
    angles, places, log_units = bends
    origin, scale = straight.bounds.origin, straight.bounds.scale
    bounds = straight.bounds._replace(origin=origin + scale * places, scale=scale * np.exp(log_units))
    warp = Warp.of(angles)
    spread = warp.undo((w - places) / np.exp(log_units)).std(0)
    return replace(straight, bounds=bounds, warp=warp, factor=straight.factor * spread[:, None])


def _straightened(bends: Floats, w: Floats, by_w: Floats) -> tuple[Floats, Floats]:
    """Draws and their gradients, with the bends undone. The draws are standardised, the gradients centred.

    The rows of `bends` are each parameter's angle, the place where it bends, and the logarithm of its unit.
    """
    angles, places, log_units = bends
    warp, units = Warp.of(angles), np.exp(log_units)
    s = warp.undo((w - places) / units)
    by_s, spread = warp.pull(s, by_w * units), s.std(0)
    return (s - s.mean(0)) / spread, (by_s - by_s.mean(0)) * spread


def _best_bends(w: Floats, by_w: Floats, factor: Floats) -> Floats:
    """First the angles of all parameters, and then the places and units too of those that bend most.

    `w` are standardised draws, `by_w` their gradients, and `factor` whitens them roughly.
    """
    size, unfactor, nudge = w.shape[1], np.linalg.inv(factor), 1e-4

    def improved(bends: Floats, rows: range, columns: Indices) -> Floats:
        """After a Gauss-Newton step in these entries, for the metric that is best before it."""
        s, by_s = _straightened(bends, w, by_w)
        white = _metric(s @ unfactor.T, by_s @ factor).covariance
        metric, precision = factor @ white @ factor.T, unfactor.T @ np.linalg.solve(white, unfactor)
        nudged = [bends[:, columns] + nudge * np.eye(len(bends))[row, :, None] for row in rows]
        ahead = [_straightened(each, w[:, columns], by_w[:, columns]) for each in nudged]
        owners = np.tile(columns, len(rows))
        moves = (np.hstack([each for each, _ in ahead]) - s[:, owners]) / nudge
        turns = (np.hstack([each for _, each in ahead]) - by_s[:, owners]) / nudge

        slope = (moves * (s @ precision[:, owners]) + turns * (by_s @ metric[:, owners])).mean(0)
        pairs = np.ix_(owners, owners)
        curvature = (precision[pairs] * (moves.T @ moves) + metric[pairs] * (turns.T @ turns)) / len(w)
        step = np.linalg.solve(curvature + _DAMPING * np.eye(len(owners)), -slope)
        step *= min(1, _LARGEST_TURN / np.abs(step).max())
        moved = bends.copy()
        moved[np.ix_(rows, columns)] += step.reshape(len(rows), -1)
        return np.clip(moved, -_LARGEST_BEND, _LARGEST_BEND)

    bends: Floats = np.zeros((3, size))
    for _ in range(_ANGLE_STEPS):
        bends = improved(bends, range(1), np.arange(size))
    most_bent = np.argsort(-np.abs(bends[0]))[:_MOST_SHAPED]
    most_bent = most_bent[np.abs(bends[0, most_bent]) > _LEAST_SHAPED_ANGLE]
    for _ in range(_SHAPE_STEPS if len(most_bent) else 0):
        bends = improved(bends, range(3), most_bent)
    return bends
