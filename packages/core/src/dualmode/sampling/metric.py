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
_WARP_STEPS, _LARGEST_ANGLE, _LARGEST_TURN = 6, 1.5, 0.3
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
    assert straight.factor is not None
    unmixed = replace(straight, factor=None)
    w = unmixed.from_other(charted.chart, points)
    angles = _best_angles(w, replace(charted, chart=unmixed).gradients(w), straight.factor)
    warp = Warp.of(angles)
    return replace(straight, warp=warp, factor=straight.factor / warp.cosh[:, None])


def _best_angles(w: Floats, by_w: Floats, factor: Floats) -> Floats:
    """By turns the best metric for the angles, and a Gauss-Newton step in the angles for that metric.

    `w` are standardised draws, `by_w` their gradients, and `factor` whitens them roughly.
    """
    count, size = w.shape
    angles, unfactor, nudge = np.zeros(size), np.linalg.inv(factor), 1e-4

    def straightened(angles: Floats) -> tuple[Floats, Floats]:
        """The draws and their gradients, centred, and in units of w near the middle."""
        warp = Warp.of(angles)
        s = warp.undo(w)
        by_s = warp.pull(s, by_w)
        return (s - s.mean(0)) * warp.cosh, (by_s - by_s.mean(0)) / warp.cosh

    for _ in range(_WARP_STEPS):
        (s, by_s), (s_ahead, by_s_ahead) = straightened(angles), straightened(angles + nudge)
        white = _metric(s @ unfactor.T, by_s @ factor).covariance
        metric, precision = factor @ white @ factor.T, unfactor.T @ np.linalg.solve(white, unfactor)
        moves, turns = (s_ahead - s) / nudge, (by_s_ahead - by_s) / nudge
        slope = (moves * (s @ precision) + turns * (by_s @ metric)).mean(0)
        curvature = (precision * (moves.T @ moves) + metric * (turns.T @ turns)) / count
        step = np.linalg.solve(curvature + 0.01 * np.eye(size), -slope)
        step *= min(1, _LARGEST_TURN / np.abs(step).max())
        angles = np.clip(angles + step, -_LARGEST_ANGLE, _LARGEST_ANGLE)
    return angles
