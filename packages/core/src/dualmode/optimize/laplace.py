"""The Laplace approximation, as the chart in which it is standard. It needs only NumPy."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dualmode.arrays import Floats, Mask
from dualmode.density.bounds import SoftBounds
from dualmode.density.chart import Chart
from dualmode.density.charted import Charted
from dualmode.optimize.large_peaks import LargeTerrain
from dualmode.optimize.peaks import NoLaplaceError, Peak, Terrain
from dualmode.optimize.search import climbed_again, find_peaks
from dualmode.threads import one_blas_thread

LARGEST_DENSE = 1500
"""Beyond this many parameters a dense metric costs more per step than it saves, so it is of low rank."""

_CORNER = 0.3  # in posterior standard deviations: a sharper one limits the step, a softer one bends ridges
# Chains hardly meet a bound that is far off, and away from a sharp corner the kernel skips its exp and log.
_FAR_OFF = 4.5
_SHARP_CORNER = 0.06
_MANY_DECADES = 2.0  # a standard deviation of the logarithm
_WIDENING = 1e6  # of the corner of a parameter that spans so many
_LARGEST_SHIFT = 3.0  # from the mode to the mean, in standard deviations
_PROBES = 64  # random directions that measure that shift where the chart isn't dense


class Laplace(NamedTuple):
    """A chart in which the heaviest peak is standard."""

    chart: Chart
    modes: tuple[Peak, ...]
    """All the peaks in that chart, from the heaviest down; or none, if there is only one."""


def laplace(
    charted: Charted, mirrored: Mask, rng: np.random.Generator, starts: Floats | None = None
) -> Laplace:
    """Searches an unwhitened chart for peaks, and rounds each bound's corner to suit them.

    `mirrored` marks the parameters whose effect may be the same on both sides of 0. `starts` are more
    places to search from.
    """
    chart = charted.chart
    terrain = Terrain(charted) if chart.size <= LARGEST_DENSE else LargeTerrain(charted)
    with np.errstate(all="ignore"), one_blas_thread():
        peaks = find_peaks(terrain, mirrored[chart.index], rng, starts)
        for _ in range(2 if chart.bounds.has_a_bound else 0):  # the modes move with the corners
            places = [chart.constrain(peak.mean) for peak in peaks]
            chart = _with_fitting_corners(chart, peaks)
            terrain = replace(terrain, charted=Charted(charted.density, chart))
            peaks = climbed_again(terrain, list(map(chart.unconstrain, places)))
        whitened = peaks[0].whiten(chart)
        if not chart.bounds.has_a_bound:
            _refuse_funnel(Charted(charted.density, whitened))
        modes = tuple(peak.moved(chart, whitened) for peak in peaks) if len(peaks) > 1 else ()
        return Laplace(whitened, modes)


def modes_of(charted: Charted, mirrored: Mask, rng: np.random.Generator) -> tuple[Peak, ...]:
    """The peaks in the chart as it is, for a run that keeps that; or none, unless there are several."""
    if charted.chart.size > LARGEST_DENSE:
        return ()
    with np.errstate(all="ignore"), one_blas_thread():
        try:
            peaks = find_peaks(Terrain(charted), mirrored[charted.chart.index], rng)
        except NoLaplaceError:
            return ()
    return tuple(peaks) if len(peaks) > 1 else ()


def _with_fitting_corners(chart: Chart, peaks: Sequence[Peak]) -> Chart:
    """The chart with corners that suit the peaks, and with the first peak's place and widths for units."""
    lower, upper = chart.bounds.lower, chart.bounds.upper
    sds = np.array([chart.slopes(peak.mean) * peak.widths for peak in peaks])
    places = np.array([chart.constrain(peak.mean)[chart.index] for peak in peaks])
    gaps = np.minimum(places - lower, upper - places)
    is_far = (gaps > _FAR_OFF * sds).all(0)
    corner = np.minimum(np.where(is_far, _SHARP_CORNER, _CORNER) * sds[0], (upper - lower) / 4)

    # Within a corner the chart is a logarithm. A parameter that spans decades gets one that holds all of it.
    log_widths = sds[0] / gaps[0]
    spans_decades = (gaps[0] < chart.bounds.corner) & (log_widths > _MANY_DECADES)
    corner = np.where(
        spans_decades, np.minimum(_WIDENING * chart.bounds.corner, (upper - lower) / 20), corner
    )
    scale = np.where(spans_decades, corner * log_widths, sds[0])
    plain = SoftBounds.plain(lower, upper, corner)
    return replace(chart, bounds=plain._replace(origin=plain.unconstrain(places[0]), scale=scale))


def _refuse_funnel(whitened: Charted) -> None:
    """Raises a `NoLaplaceError` if the mode is far from the mass, as it is in the neck of a funnel.

    To first order the mean lies at half the Laplacian of the gradient from the mode, in whitened
    coordinates. That shift is at most 0.5 sd for a log-gamma variable, and 13.5 sd for Neal's funnel. Over
    short steps a sharp corner exaggerates it, and over long ones a steep tail, so both must show it.
    """
    distance = np.fmin(_shift_of_the_mean(whitened, 0.05), _shift_of_the_mean(whitened, 1.0))
    if not distance < _LARGEST_SHIFT:
        raise NoLaplaceError(
            f"the mode is about {distance:.0f} standard deviations from the bulk, as in a funnel"
        )


def _shift_of_the_mean(whitened: Charted, step: float) -> float:
    """The largest distance of any parameter's mean from its mode, in its standard deviations."""
    size = whitened.chart.size
    _, centre = whitened.value_and_grad(np.zeros(size))
    if whitened.chart.is_dense:
        axes, weight = np.eye(size), 1.0
    else:  # their outer products have the same sum, on average
        axes, weight = np.random.default_rng(0).choice([-1, 1], (_PROBES, size)).astype(float), 1 / _PROBES
    bends = whitened.gradients(step * np.concatenate([axes, -axes])) - centre
    shift = weight * bends.sum(0) / (2 * step**2)
    return float(np.abs(whitened.chart.mix(shift)).max())
