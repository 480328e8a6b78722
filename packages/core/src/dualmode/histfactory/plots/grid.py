"""A scan's limits over the patchset's values."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from scipy import interpolate, spatial

from dualmode.arrays import Floats, Indices, Mask
from dualmode.errors import InputError
from dualmode.figures.canvas import BLUE, GREEN, RED, YELLOW, drawing, name_rows
from dualmode.figures.style import PLAIN, Style, require_style


class _Line(NamedTuple):
    label: str
    colour: str
    dashes: str
    marker: str


_LINES = {
    "cls_observed": _Line("Observed CLs", RED, "-", "s"),
    "cls_expected": _Line("Expected CLs", "black", "--", "|"),
    "credible_limit": _Line("Credible", BLUE, "-.", "o"),
}
_BANDS = {sigmas: (f"cls_expected_minus{sigmas}", f"cls_expected_plus{sigmas}") for sigmas in (1, 2)}
_LIMIT = "95% upper limit on the POI"
_FINE = 240
_NEIGHBOURS = 300  # a spline through more points than this is made of local ones


class _Limits(NamedTuple):
    by_key: dict[str, Floats]
    """For each patch, or NaN."""
    is_doubtful: Mask
    """Of the credible limit."""

    @property
    def lines(self) -> list[tuple[Floats, _Line]]:
        return [(self.by_key[key], line) for key, line in _LINES.items() if (self.by_key[key] > 0).any()]

    def band(self, sigmas: int) -> list[Floats] | None:
        ends = [self.by_key[key] for key in _BANDS[sigmas]]
        return ends if (ends[0] > 0).any() else None


def exclusion(points: Mapping[str, Mapping[str, Any]], *, style: Style = PLAIN) -> Figure:
    """The limits that `dualmode.scan.scan` returns, with their expected band.

    If two numbers tell the patches apart, it draws the contours on which the limits are 1. If the patches
    lie on a line, it draws the limits as curves, and otherwise as a row for each patch.
    """
    require_style(style)
    if not points:
        raise InputError("there are no points to draw; give what `scan` returns")
    keys = (*_LINES, *_BANDS[1], *_BANDS[2])
    by_key = {key: np.array([point.get(key) for point in points.values()], float) for key in keys}
    is_trusted = np.array([point.get("trusted", not point.get("warnings")) for point in points.values()])
    limits = _Limits(by_key, ~is_trusted & (by_key["credible_limit"] > 0))
    values = [point["values"] for point in points.values()]
    varying = [label for label in values[0] if len({each[label] for each in values}) > 1]
    places = [tuple(each[label] for label in varying) for each in values]
    is_grid = len(set(places)) == len(places) and not any(
        isinstance(x, str) for place in places for x in place
    )
    labels = [style.label(label) for label in varying]
    if is_grid and len(varying) in (1, 2):
        numbers = np.array(places, float)
        if np.linalg.matrix_rank(numbers - numbers[0]) == 1:  # as along a diagonal of the plane
            return _curve(labels[0], numbers[:, 0], limits, style)
        return _plane(labels, numbers, limits, style)
    return _rows(list(points), limits, style)


def _rows(names: Sequence[str], limits: _Limits, style: Style) -> Figure:
    with drawing(style, 8, 1.7 + 0.18 * len(names)) as figure:
        axes, rows = figure.subplots(), np.arange(len(names))
        for sigmas, colour in ((2, YELLOW), (1, GREEN)):
            if band := limits.band(sigmas):
                low, high = band
                axes.barh(rows, high - low, left=low, color=colour, zorder=0, label=f"± {sigmas}σ")
        for values, line in limits.lines:
            axes.plot(values, rows, line.marker, color=line.colour, markersize=5, label=line.label)
        _ring(axes, limits.by_key["credible_limit"], rows, limits.is_doubtful)
        axes.axvline(1, color="0.4", linewidth=1)
        name_rows(axes, [style.label(name) for name in names])
        axes.use_sticky_edges = False
        axes.set(xlabel=_LIMIT, xscale="log")
        if limits.lines:
            figure.legend(loc="outside lower right", ncols=6, columnspacing=1)
    return figure


def _curve(label: str, places: Floats, limits: _Limits, style: Style) -> Figure:
    order = np.argsort(places)
    with drawing(style, 6.8, 5) as figure:
        axes, x = figure.subplots(), places[order]
        for values, line in limits.lines:
            axes.plot(
                x, values[order], color=line.colour, linestyle=line.dashes, marker=".", label=line.label
            )
        for sigmas, colour in ((1, GREEN), (2, YELLOW)):
            if band := limits.band(sigmas):
                low, high = (end[order] for end in band)
                axes.fill_between(x, low, high, color=colour, zorder=-sigmas, label=f"Expected ± {sigmas}σ")
        _ring(axes, places, limits.by_key["credible_limit"], limits.is_doubtful)
        axes.axhline(1, color="0.4", linewidth=1)
        axes.set(xlabel=label, ylabel=_LIMIT, yscale="log")
        axes.margins(x=0)
        if limits.lines:
            axes.legend(borderaxespad=1.2)
    return figure


def _plane(labels: Sequence[str], places: Floats, limits: _Limits, style: Style) -> Figure:
    """`places` has the shape (patch, 2)."""
    x, y = places.T
    mesh = np.meshgrid(*(np.linspace(axis.min(), axis.max(), _FINE) for axis in (x, y)))
    with drawing(style, 7.6, 6) as figure:
        axes = figure.subplots()
        axes.use_sticky_edges = False
        handles: list[Artist] = []
        for values, line in limits.lines:
            logs = smooth_logs(places, values, mesh)
            if (logs < 0).any() and (logs > 0).any():
                axes.contour(*mesh, logs, [0], colors=line.colour, linestyles=line.dashes, linewidths=2)
                handles.append(Line2D([], [], color=line.colour, ls=line.dashes, lw=2, label=line.label))
        if band := limits.band(1):
            low, high = (smooth_logs(places, end, mesh) for end in band)
            if ((outside := np.maximum(low, -high)) < 0).any():
                axes.contourf(*mesh, outside, [-1e3, 0], colors=YELLOW, zorder=0)
                handles.append(Patch(color=YELLOW, label="Expected ± 1σ"))

        observed, line = (
            limits.lines[0] if limits.lines else (np.full(len(x), np.nan), _LINES["cls_observed"])
        )
        is_known = observed > 0
        look: dict[str, Any] = {"s": 22, "cmap": "RdBu", "norm": LogNorm(0.1, 10), "ec": "0.4", "lw": 0.5}
        dots = axes.scatter(x[is_known], y[is_known], c=observed[is_known], **look)
        figure.colorbar(dots, extend="both", format="{x:g}", label=f"{line.label} limit on the POI")
        if not is_known.all():
            handles += axes.plot(x[~is_known], y[~is_known], "kx", label="No result")
        handles += _ring(axes, x, y, limits.is_doubtful)
        axes.set(xlabel=labels[0], ylabel=labels[1])
        if handles:
            axes.legend(handles=handles, title="Excluded at 95%", alignment="left", borderaxespad=1.2)
    return figure


def smooth_logs(places: Floats, limits: Floats, mesh: Sequence[Floats]) -> Floats:
    """A thin-plate spline through the logarithms of the known limits, and NaN outside their hull."""
    is_known, logs = limits > 0, np.full(mesh[0].shape, np.nan)
    origin, scale = places.min(0), np.ptp(places, axis=0)
    known, wanted = (places[is_known] - origin) / scale, (np.stack(mesh, axis=-1) - origin) / scale
    if len(known) < 3 or np.linalg.matrix_rank(known - known[0]) < 2:
        return logs
    is_inside = spatial.Delaunay(known).find_simplex(wanted, tol=1e-9) >= 0
    # A limit far from 1 says little of where the contour is, and would make the spline ring.
    heights = np.arcsinh(2 * np.log(limits[is_known]))
    neighbours = None if len(known) <= _NEIGHBOURS else 40
    logs[is_inside] = interpolate.RBFInterpolator(known, heights, neighbours)(wanted[is_inside])
    return np.sinh(logs) / 2


def _ring(axes: Axes, x: Floats, y: Floats | Indices, is_doubtful: Mask) -> list[Line2D]:
    if not is_doubtful.any():
        return []
    look: dict[str, Any] = {
        "markersize": 12,
        "fillstyle": "none",
        "color": "darkorange",
        "label": "Not trusted",
    }
    return axes.plot(x[is_doubtful], y[is_doubtful], "o", **look)
