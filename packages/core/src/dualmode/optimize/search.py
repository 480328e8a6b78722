"""The search for all of a density's peaks, in an unwhitened chart."""

from collections.abc import Sequence

import numpy as np

from dualmode.arrays import Floats, Mask
from dualmode.density.chart import Chart
from dualmode.optimize.head_start import led_uphill
from dualmode.optimize.large_peaks import LargeTerrain
from dualmode.optimize.peaks import NoLaplaceError, Peak, Terrain, nearest_peak

MOST_PEAKS = 48
"""A list this long may have been cut short."""
FEW_PEAKS = 8
"""Up to this many, combinations of mirror images are searched for too. Jumps reach them in any case."""

_APART = 2.0  # in standard deviations
_NEGLIGIBLE = 1e-4  # of the heaviest peak's mass
_MOST_FURTHER_MIRRORS = 24
_LARGEST_PROBED = 16  # parameters
_PROBE_ROUNDS = 6
_PROBES = 512  # in each round
_CLIMBS = 8  # from the highest of those
_PROBES_AT_ONCE = 32


def find_peaks(
    terrain: Terrain, mirrored: Mask, rng: np.random.Generator, starts: Floats | None = None
) -> list[Peak]:
    """Lists the peaks that it finds, the heaviest first.

    It climbs from the chart's origin, from `starts`, from all around, and from mirror images. `mirrored`
    marks the free parameters whose effect may be the same on both sides of 0.
    """
    size = terrain.charted.chart.size
    dispersed = _dispersed(size, rng)
    if size > _LARGEST_PROBED and not isinstance(terrain, LargeTerrain):
        dispersed = led_uphill(terrain.charted, dispersed)
    around = [*([] if starts is None else starts), *dispersed]
    try:
        peaks = _distinct([terrain.peak_above(np.zeros(size)), *terrain.peaks_above(around)])
    except NoLaplaceError:
        if not (peaks := _distinct(terrain.peaks_above(around))):
            raise
    if size <= _LARGEST_PROBED:
        peaks = _with_those_across_valleys(terrain, peaks, rng)
    return _with_mirror_images(terrain, peaks, mirrored)


def climbed_again(terrain: Terrain, starts: Sequence[Floats]) -> list[Peak]:
    """The peaks after a change of chart, from their old places. The first must still be there."""
    first, *others = starts
    return _distinct([terrain.peak_above(first), *terrain.peaks_above(others)])


def _reach(size: int) -> float:
    """How far from the origin to search. With more parameters, each need be less far out."""
    return max(2, 24 / size**0.75)


def _dispersed(size: int, rng: np.random.Generator) -> Floats:
    """Starts all around the origin: opposite pairs, and fewer of them where a search costs more."""
    if size <= 16:
        pairs = 6
    elif size <= 256:
        pairs = 2
    else:
        pairs = 1
    reach = np.geomspace(2, _reach(size), pairs)
    points = reach[:, None] * rng.choice([-1, 1], (pairs, size)) * rng.uniform(0.5, 1, (pairs, size))
    return np.concatenate([points, -points])


def _with_those_across_valleys(terrain: Terrain, peaks: list[Peak], rng: np.random.Generator) -> list[Peak]:
    """Climbs from probes where the density falls towards the nearest known peak. Each costs one gradient."""
    for _ in range(_PROBE_ROUNDS):
        probes = _probes(peaks, rng)
        values, gradients = _where_possible(terrain, probes)
        towards = np.array([peak.mean for peak in peaks])[nearest_peak(peaks, probes)] - probes
        is_across = np.isfinite(values) & ((gradients * towards).sum(1) < 0)
        highest = np.argsort(-values[is_across])[:_CLIMBS]
        known = peaks
        peaks = _distinct([*known, *terrain.peaks_above(probes[is_across][highest])])
        if not _new(peaks, known) or len(peaks) > FEW_PEAKS * 2:
            break
    return peaks


def _probes(peaks: Sequence[Peak], rng: np.random.Generator) -> Floats:
    """Points to probe. Most fill the space around the origin, and the rest surround each peak."""
    size, near_count = len(peaks[0].mean), _PROBES // 4
    reach = 1.5 * _reach(size)
    everywhere = rng.uniform(-reach, reach, (_PROBES - near_count, size))
    steps = np.geomspace(3, 100, near_count)[:, None] * rng.normal(size=(near_count, size))
    owners = [peaks[index] for index in rng.integers(len(peaks), size=near_count)]
    near = [
        peak.mean + peak.offset(step).clip(-reach, reach) for peak, step in zip(owners, steps, strict=True)
    ]
    return np.concatenate([everywhere, near])


def _where_possible(terrain: Terrain, points: Floats) -> tuple[Floats, Floats]:
    """Values and gradients. They are NaN where a user's rule fails, as it may where no chain would go."""
    values, gradients = np.full(len(points), np.nan), np.full(points.shape, np.nan)
    for first in range(0, len(points), _PROBES_AT_ONCE):
        some = slice(first, first + _PROBES_AT_ONCE)
        try:
            values[some], gradients[some] = terrain.value_and_grad(points[some])
        except RuntimeError:
            continue
    return values, gradients


def _with_mirror_images(terrain: Terrain, peaks: list[Peak], mirrored: Mask) -> list[Peak]:
    """Has every image of the heaviest peak, since the jumps to those combine into all the others."""
    chart = terrain.charted.chart
    for _ in range(MOST_PEAKS):
        images = terrain.peaks_above(_mirror_images(chart, peaks[0], mirrored))
        heaviest, *_lighter = _distinct([peaks[0], *images])
        if _are_one(heaviest, peaks[0]):
            peaks = _distinct([*peaks, *images])
            break
        peaks = [heaviest, *peaks]

    unmirrored, budget = peaks[1:], _MOST_FURTHER_MIRRORS
    while unmirrored and budget > 0 and len(peaks) < FEW_PEAKS:
        starts = _mirror_images(chart, unmirrored.pop(0), mirrored)[:budget]
        budget -= len(starts)
        known = peaks
        peaks = _distinct([*known, *terrain.peaks_above(starts)])
        unmirrored += _new(peaks, known)
    return peaks


def _mirror_images(chart: Chart, peak: Peak, mirrored: Mask) -> list[Floats]:
    """Starts that each change the sign of one of the peak's parameters. Those that move most come first."""
    x = chart.constrain(peak.mean)[chart.index]
    is_inside = (chart.bounds.lower < -x) & (-x < chart.bounds.upper)
    opposite = chart.bounds.unconstrain(np.where(is_inside, -x, x))
    moves = np.where(mirrored & is_inside, np.abs(opposite - peak.mean) / peak.widths, 0)
    chosen = [index for index in np.argsort(-moves) if moves[index] > _APART]
    return [np.where(np.arange(chart.size) == index, opposite, peak.mean) for index in chosen]


def _distinct(peaks: Sequence[Peak]) -> list[Peak]:
    """Those that hold mass, each once, from the heaviest down."""
    kept: list[Peak] = []
    for peak in sorted(peaks, key=lambda peak: -peak.log_mass):
        holds_mass = not kept or peak.log_mass > kept[0].log_mass + np.log(_NEGLIGIBLE)
        if holds_mass and _new([peak], kept):
            kept.append(peak)
    return kept[:MOST_PEAKS]


def _new(peaks: Sequence[Peak], known: Sequence[Peak]) -> list[Peak]:
    return [peak for peak in peaks if not any(_are_one(peak, old) for old in known)]


def _are_one(first: Peak, second: Peak) -> bool:
    return bool(max(first.distances(second.mean[None])[0], second.distances(first.mean[None])[0]) < _APART)
