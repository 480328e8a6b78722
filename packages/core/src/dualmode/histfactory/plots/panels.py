"""Lays a model's channels out as panels, each a histogram over a narrow strip, and draws the data."""

import math
import warnings
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from scipy import special

from dualmode.arrays import Floats, Indices
from dualmode.errors import InputError, matching
from dualmode.figures.draws import Names
from dualmode.figures.style import Axis, Style
from dualmode.histfactory.likelihood import Likelihood
from dualmode.histfactory.model.binned import Channel
from dualmode.tables import some_of

MOST_PANELS = 48

_BINS_PER_PANEL = 16
_MANY_BINS = 100
_WORTH_A_LOGARITHM = 30


class Panel(NamedTuple):
    """The bins of one channel, or of several channels that have one bin each."""

    title: str
    channels: list[str]
    bins: Indices
    edges: Floats
    x_label: str
    y_label: str
    log: bool | None
    bin_labels: list[str] | None = None


class Layout(NamedTuple):
    """The panels of a figure on a grid, and the figure's size in inches."""

    panels: list[Panel]
    columns: int
    width: float
    height: float
    remark: str
    """Says so if panels were left out."""

    @classmethod
    def of(cls, model: Likelihood, channels: Names, style: Style) -> "Layout":
        """With room for a legend to the right."""
        every = _panels(model, channels, style)
        panels = every[:MOST_PANELS]
        is_wide = any(len(panel.bins) > (8 if panel.bin_labels else _MANY_BINS) for panel in panels)
        longest = max((len(label) for panel in panels for label in panel.bin_labels or ()), default=0)
        width, height = (8.0 if is_wide else 4.6 if len(panels) > 1 else 5.6), 4.3 + 0.05 * longest
        columns = min(len(panels), max(2 if is_wide else 3, math.ceil((len(panels) * height / width) ** 0.5)))
        columns = math.ceil(len(panels) / math.ceil(len(panels) / columns))
        remark = f"; the first {len(panels)} of {len(every)} panels" if len(panels) < len(every) else ""
        return cls(panels, columns, width * columns + 2.2, height * math.ceil(len(panels) / columns), remark)

    def add_axes(self, figure: Figure) -> list[tuple[Panel, Axes, Axes]]:
        """Each panel, with its upper and its lower axes."""
        grid = figure.add_gridspec(math.ceil(len(self.panels) / self.columns), self.columns)
        placed = []
        for index, panel in enumerate(self.panels):
            halves = grid[index].subgridspec(2, 1, height_ratios=[3, 1], hspace=0)
            top, bottom = halves.subplots(sharex=True, squeeze=False).flat
            top.set_title(panel.title, loc="left")
            top.set(ylabel=panel.y_label, xlim=panel.edges[[0, -1]])
            bottom.set_xlabel(panel.x_label)
            if panel.bin_labels:
                slanted = {"rotation": 45, "ha": "right", "rotation_mode": "anchor", "fontsize": 9}
                bottom.set_xticks(range(len(panel.bins)), panel.bin_labels, **slanted)
            elif panel.x_label.startswith("Bin"):
                bottom.locator_params(axis="x", integer=True, min_n_ticks=1)
            else:
                bottom.locator_params(axis="x", nbins=6)
            if panel.bin_labels or panel.x_label.startswith("Bin"):
                bottom.xaxis.minorticks_off()
            placed.append((panel, top, bottom))
        return placed

    def add_legend(self, figure: Figure, handles: Sequence[Artist]) -> None:
        is_one_row = len(self.panels) == self.columns
        figure.legend(handles=handles, loc="outside right center" if is_one_row else "outside right upper")


def check_style(style: Style, model: Likelihood) -> None:
    """Refuses edges and signals that don't fit. Unused names only get a warning, as styles are shared."""
    _panels(model, None, style)
    if style.signal is not None:
        matching("sample", style.signal, model.binned.sample_names)
    known = {*model.channel_slices, *model.binned.sample_names, *model.par_names}
    unused = [name for name in style.labels if name not in known]
    for pattern in style.axes:
        if pattern not in known and not any(fnmatchcase(name, pattern) for name in model.channel_slices):
            unused.append(pattern)
    if unused:
        message = f"The style names {some_of(list(map(repr, unused)))}, which the model doesn't have."
        warnings.warn(message, stacklevel=2)


def _panels(model: Likelihood, patterns: Names, style: Style) -> list[Panel]:
    """Channels of one bin stand side by side, since a panel each would say less."""
    slices = model.channel_slices
    names = set(slices if patterns is None else matching("channel", patterns, slices))
    if not names:
        raise InputError("no channel is chosen, so there is nothing to draw")
    channels = [channel for channel in model.binned.channels if channel.name in names]
    single = [each.name for each in channels if each.n_bins == 1]
    panels = []
    for part in np.array_split(np.arange(len(single)), math.ceil(len(single) / _BINS_PER_PANEL) or 1):
        if some := [single[index] for index in part]:
            bins, edges = np.array([slices[name].start for name in some]), np.arange(len(some) + 1) - 0.5
            labels = [style.label(name, 30) for name in some]
            panels.append(Panel("", some, bins, edges, "", "Events", style.axis(some[0]).log, labels))
    return panels + [_histogram(each, slices[each.name], style) for each in channels if each.n_bins > 1]


def _histogram(channel: Channel, bins: slice, style: Style) -> Panel:
    axis, edges = style.axis(channel.name), _edges(channel, style.axis(channel.name))
    x_label, y_label = axis.label or "Observable", "Events / bin"
    if edges is None:
        edges = np.arange(channel.n_bins + 1) - 0.5
        shape = " × ".join(str(len(each) - 1) for each in channel.edges)
        x_label = "Bin" + (f" of {axis.label}" if axis.label else f" of {shape}" if shape else "")
    elif axis.unit:
        x_label += f" [{axis.unit}]"
        if np.allclose(np.diff(edges), edges[1] - edges[0]):
            y_label = f"Events / {edges[1] - edges[0]:.3g} {axis.unit}"
    title, indices = style.label(channel.name, 40), np.arange(bins.start, bins.stop)
    return Panel(title, [channel.name], indices, edges, x_label, y_label, axis.log)


def _edges(channel: Channel, axis: Axis) -> Floats | None:
    if axis.edges is None:
        return channel.edges[0] if len(channel.edges) == 1 and np.isfinite(channel.edges[0]).all() else None
    if len(axis.edges) != channel.n_bins + 1:
        raise InputError(
            f"channel {channel.name!r} has {channel.n_bins} bins, so the style must give it "
            f"{channel.n_bins + 1} edges, not {len(axis.edges)}"
        )
    return np.array(axis.edges, float)


def draw_points(axes: Axes, panel: Panel, values: Floats, errors: Floats | None = None) -> None:
    size = 4 if len(values) <= 30 else 2.5 if len(values) <= _MANY_BINS else 1
    centres = (panel.edges[1:] + panel.edges[:-1]) / 2
    look: dict[str, Any] = {
        "markersize": size,
        "linewidth": size / 4,
        "rasterized": len(values) > 10 * _MANY_BINS,
    }
    axes.errorbar(centres, values, errors, fmt="o", color="black", zorder=5, **look)


def data_handle(model: Likelihood) -> Line2D:
    label = "Asimov data" if model.is_asimov else "Data"
    return Line2D([], [], color="black", marker="o", markersize=4, linestyle="", label=label)


def poisson_errors(counts: Floats) -> Floats:
    """How far Garwood's central 68% interval reaches below and above each count."""
    low = np.where(counts > 0, special.gammaincinv(np.maximum(counts, 1e-300), 0.1587), 0)
    high = special.gammaincinv(counts + 1, 0.8413)
    return np.abs([counts - low, high - counts])


def scale_yields(axes: Axes, panel: Panel, total: Floats, highs: Sequence[Floats], lowest: float = 0) -> None:
    """Sets the upper axes' scale and range. `lowest` is where negative yields reach, if they matter."""
    positive = total[total > -0.01 * lowest]  # where samples cancel, what is left says nothing of the scale
    highest = max(np.nanmax(np.where(np.isfinite(each), each, 0), initial=1e-12) for each in highs)
    spans_decades = bool(positive.size) and total.max() > max(1, _WORTH_A_LOGARITHM * float(positive.min()))
    if not (positive.size and (spans_decades if panel.log is None else panel.log)):
        axes.set_ylim(1.15 * lowest, 1.15 * highest)
        axes.ticklabel_format(axis="y", scilimits=(-3, 6))
        return
    floor = max(positive.min() / 20, total.max() * 1e-7)
    if lowest < -floor:
        axes.set_yscale("symlog", linthresh=10 ** math.ceil(math.log10(floor)), linscale=0.7)
        axes.set_ylim(2 * lowest, 3 * highest)
    else:
        axes.set(yscale="log", ylim=(floor, 3 * highest))


def mark_outside(axes: Axes, panel: Panel, values: Floats) -> None:
    """An arrow at the edge for each point that lies beyond it."""
    centres, (low, high) = (panel.edges[1:] + panel.edges[:-1]) / 2, axes.get_ylim()
    for is_outside, height, marker in ((values > high, 0.94, "^"), (values < low, 0.06, "v")):
        heights, size = np.full(is_outside.sum(), height), 4 if len(values) <= _MANY_BINS else 1.5
        axes.plot(
            centres[is_outside], heights, marker, c="black", ms=size, transform=axes.get_xaxis_transform()
        )
