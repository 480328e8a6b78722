"""A better chart from a stage's draws."""

from dataclasses import replace

import numpy as np

from dualmode.arrays import Floats, Indices
from dualmode.density.chart import Chart
from dualmode.density.charted import Charted
from dualmode.density.warp import Warp
from dualmode.sampling.balance import Metric, balanced
from dualmode.sampling.bending import best_bends

_NEARLY_NORMAL = 1.02  # the measure for each parameter, below which no warp is worth its cost
_FEWEST_POINTS = 200  # for a warp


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


def _metric(points: Floats, gradients: Floats) -> Metric:
    return balanced(*(np.atleast_2d(np.cov(rows, rowvar=False)) for rows in (points, gradients)))


def _warped(charted: Charted, points: Floats) -> Chart:
    """A chart with a new warp, which is about as white as the present one."""
    straight = charted.chart.standardised(points)
    assert isinstance(straight.factor, np.ndarray)
    unmixed = replace(straight, factor=None)
    w = unmixed.from_other(charted.chart, points)
    bends = best_bends(w, replace(charted, chart=unmixed).gradients(w), straight.factor)
    angles, places, log_units = bends
    origin, scale = straight.bounds.origin, straight.bounds.scale
    bounds = straight.bounds._replace(origin=origin + scale * places, scale=scale * np.exp(log_units))
    warp = Warp.of(angles)
    spread = warp.undo((w - places) / np.exp(log_units)).std(0)
    return replace(straight, bounds=bounds, warp=warp, factor=straight.factor * spread[:, None])
