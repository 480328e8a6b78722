"""Data over stacked yields."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.typing import ColorType
from scipy import special

from dualmode.arrays import Floats
from dualmode.histfactory.likelihood import Likelihood
from dualmode.histfactory.plots.figures import label_plainly, new_figure, shortened

_MOST_SAMPLES = 11
_MOST_DRAWS = 1000
_MOST_PANELS = 120
_BINS_PER_PANEL = 24
_BAND_STYLE: dict[str, Any] = {"facecolor": "none", "edgecolor": "0.2", "hatch": "////", "linewidth": 0}


class _Panel(NamedTuple):
    """The bins of one channel, or of several channels that have one bin each."""

    title: str
    bins: slice | list[int]
    bin_labels: list[str] | None = None


class _Layer(NamedTuple):
    """One sample of the stack."""

    name: str
    rates: Floats
    colour: ColorType


def yields(model: Likelihood, draws: Floats, *, caveat: str | None = None) -> Figure:
    """The data over each sample's posterior mean yields, with a 68% band and their ratio, by channel."""
    stride = math.ceil(len(draws) / _MOST_DRAWS)
    draws = draws[::stride]
    model = replace(model, yields=tuple(rows[::stride] if rows.ndim > 1 else rows for rows in model.yields))
    band = np.quantile(model.numpy_yields(draws), [0.16, 0.84], axis=0)
    stack = _stack({name: rates.mean(axis=0) for name, rates in model.numpy_yields_by_sample(draws).items()})
    counts = np.asarray(model.counts)

    panels = _panels(model.channel_slices)
    shown = panels[:_MOST_PANELS]
    n_labels = sum(len(panel.bin_labels) for panel in panels if panel.bin_labels)
    figure, axes_pairs = _lay_out(len(shown), n_labels)
    for panel, (top, bottom) in zip(shown, axes_pairs, strict=True):
        layers = [layer._replace(rates=layer.rates[panel.bins]) for layer in stack]
        _draw_bins(top, bottom, counts[panel.bins], layers, band[:, panel.bins])
        top.set_title(shortened(panel.title))
        _label_bins(bottom, panel.bin_labels)
    _add_legend(figure, stack)
    notes = [f"The first {len(shown)} of {len(panels)} panels"] if len(shown) < len(panels) else []
    if caveat:
        notes.append(f"Nominal yields, but {caveat}")
    figure.suptitle("\n".join(notes))
    return figure


def _stack(means: dict[str, Floats]) -> list[_Layer]:
    """The samples that matter most in any bin, and the rest as one.

    The smallest comes first, so that a log scale shows them all.
    """
    total = np.maximum(sum(np.abs(rates) for rates in means.values()), 1e-300)
    largest_share = {name: (np.abs(rates) / total).max() for name, rates in means.items()}
    ranked = sorted(means, key=lambda name: -largest_share[name])
    rest = ranked[_MOST_SAMPLES:] if len(ranked) > _MOST_SAMPLES + 1 else []
    kept = {name: rates for name, rates in means.items() if name not in rest}
    if rest:
        kept[f"{len(rest)} other samples"] = np.sum([means[name] for name in rest], axis=0)
    names = sorted(kept, key=lambda name: kept[name].sum())
    palette = matplotlib.colormaps["Set3"].colors  # type: ignore[attr-defined]
    return [_Layer(name, kept[name], colour) for name, colour in zip(names, palette, strict=False)]


def _panels(slices: dict[str, slice]) -> list[_Panel]:
    """A panel per channel. Channels of one bin stand side by side, since a panel each would say less."""
    single = [name for name, bins in slices.items() if bins.stop - bins.start == 1]
    panels = []
    if single:
        for names in np.array_split(single, math.ceil(len(single) / _BINS_PER_PANEL)):
            panels.append(_Panel("", [slices[name].start for name in names], list(names)))
    return panels + [_Panel(name, bins) for name, bins in slices.items() if name not in single]


def _lay_out(n_panels: int, n_labels: int) -> tuple[Figure, list[tuple[Axes, Axes]]]:
    """A figure with upper and lower axes for each panel. Bins that are labelled by name need more room."""
    if n_labels > 8:
        most_columns, width = 2, 7.0
    else:
        most_columns, width = max(3, math.ceil(n_panels**0.5)), 4.2
    height = 5.6 if n_labels else 3.6
    columns = min(n_panels, most_columns)
    rows = math.ceil(n_panels / columns)
    figure = new_figure(width * columns + 2.4, height * rows)
    grid = figure.subplots(2 * rows, columns, squeeze=False, height_ratios=[3, 1] * rows)
    pairs = list(zip(grid[0::2].flat, grid[1::2].flat, strict=True))
    for top, bottom in pairs[n_panels:]:
        top.remove()
        bottom.remove()
    return figure, pairs[:n_panels]


def _draw_bins(top: Axes, bottom: Axes, counts: Floats, stack: list[_Layer], band: Floats) -> None:
    """The stack, the band and the data on `top`, and the last two as ratios to the stack on `bottom`."""
    centres = np.arange(len(counts))
    edges = np.arange(len(counts) + 1) - 0.5
    total = np.zeros(len(counts))
    for layer in stack:
        if layer.rates.any():
            top.stairs(total + layer.rates, edges, baseline=total, fill=True, color=layer.colour)
        total = total + layer.rates

    errors = _poisson_errors(counts)
    for axes, unit in ((top, np.ones(len(counts))), (bottom, np.where(total > 0, total, np.nan))):
        low, high = np.nan_to_num(band / unit, nan=1.0)
        axes.stairs(high, edges, baseline=low, fill=True, **_BAND_STYLE)
        axes.errorbar(centres, counts / unit, errors / unit, fmt="o", color="k", markersize=3, linewidth=0.8)
        axes.set_xlim(edges[0], edges[-1])

    positive = total[total > 0]
    if positive.size and total.max() > 30 * positive.min():
        top.set_yscale("log")
        label_plainly(top.yaxis)
        top.set_ylim(max(positive.min() / 10, total.max() * 1e-7), 3 * max(total.max(), counts.max()))
    top.set(ylabel="events", xticks=[])
    bottom.axhline(1, color="0.5", linewidth=0.6)
    bottom.set(ylabel="data / model", ylim=np.clip(bottom.get_ylim(), 0, 3))


def _poisson_errors(counts: Floats) -> Floats:
    """How far Garwood's central 68% interval reaches below and above each count."""
    low = np.where(counts > 0, special.gammaincinv(np.maximum(counts, 1e-300), 0.1587), 0)
    high = special.gammaincinv(counts + 1, 0.8413)
    return np.abs([counts - low, high - counts])


def _label_bins(axes: Axes, labels: list[str] | None) -> None:
    if labels is None:
        axes.set_xlabel("bin")
        axes.locator_params(axis="x", integer=True)
    else:
        axes.set_xticks(
            range(len(labels)), [shortened(label, 36) for label in labels], rotation=90, fontsize=8
        )


def _add_legend(figure: Figure, stack: list[_Layer]) -> None:
    handles = [
        Line2D([], [], color="k", marker="o", ls="", label="data"),
        Patch(**_BAND_STYLE, label="68% posterior band"),
    ]
    for layer in reversed(stack):
        # The space keeps Matplotlib from hiding a name that starts with an underscore.
        handles.append(Patch(color=layer.colour, label=" " + shortened(layer.name, 26)))
    figure.legend(handles=handles, loc="outside right upper", frameon=False)
