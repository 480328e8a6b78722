"""Data over stacked yields."""

import math
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from scipy import special

from dualmode.histfactory.likelihood import Likelihood
from dualmode.histfactory.plots.figures import new_figure, shortened

_MOST_SAMPLES, _MOST_DRAWS, _BINS_PER_PANEL, _MOST_PANELS = 11, 1000, 24, 120
_BAND: dict[str, Any] = {"facecolor": "none", "edgecolor": "0.2", "hatch": "////", "linewidth": 0}


def yields(model: Likelihood, draws: np.ndarray) -> Figure:
    """A panel per channel. Channels of one bin stand side by side, since a panel each would say less."""
    draws = draws[:: math.ceil(len(draws) / _MOST_DRAWS)]
    band = np.quantile(model.numpy_yields(draws), [0.16, 0.84], axis=0)
    means = _largest({name: rates.mean(0) for name, rates in model.numpy_yields_by_sample(draws).items()})
    palette = matplotlib.colormaps["Set3"].colors  # type: ignore[attr-defined]
    colours = dict(zip(means, palette, strict=False))

    slices = model.channel_slices
    single = [name for name, bins in slices.items() if bins.stop - bins.start == 1]
    groups = np.array_split(single, math.ceil(len(single) / _BINS_PER_PANEL)) if single else []
    panels: list[tuple[str, Any, Any]] = [("", [slices[name].start for name in g], g) for g in groups]
    panels += [(name, bins, None) for name, bins in slices.items() if name not in single]
    title = f"The first {_MOST_PANELS} of {len(panels)} panels" if len(panels) > _MOST_PANELS else ""
    panels = panels[:_MOST_PANELS]
    columns = min(len(panels), 2 if len(single) > 8 else max(3, math.ceil(len(panels) ** 0.5)))
    rows, width = math.ceil(len(panels) / columns), 7.0 if len(single) > 8 else 4.2
    figure = new_figure(width * columns + 2.4, (5.6 if single else 3.6) * rows)
    grid = figure.subplots(2 * rows, columns, squeeze=False, height_ratios=[3, 1] * rows)
    for i in range(rows * columns):
        top, bottom = grid[2 * (i // columns) :, i % columns][:2]
        if i >= len(panels):
            top.remove(), bottom.remove()
            continue
        name, bins, labels = panels[i]
        stack = {sample: (rates[bins], colours[sample]) for sample, rates in means.items()}
        _panel(top, bottom, np.asarray(model.counts)[bins], stack, band[:, bins])
        top.set_title(shortened(name))
        if labels is None:
            bottom.set_xlabel("bin")
            bottom.locator_params(axis="x", integer=True)
        else:
            bottom.set_xticks(range(len(labels)), [shortened(x, 36) for x in labels], rotation=90, fontsize=8)
    handles = [
        Line2D([], [], color="k", marker="o", ls="", label="data"),
        Patch(**_BAND, label="68% posterior band"),
    ]
    handles += [
        Patch(color=colour, label=" " + shortened(name, 26)) for name, colour in reversed(colours.items())
    ]
    figure.legend(handles=handles, loc="outside right upper", frameon=False)
    figure.suptitle(title)
    return figure


def _largest(means: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The samples that matter most in any bin, smallest first so that a log scale shows them all."""
    total = np.maximum(sum(np.abs(rates) for rates in means.values()), 1e-300)
    ranked = sorted(means, key=lambda name: -(np.abs(means[name]) / total).max())
    rest = ranked[_MOST_SAMPLES:] if len(ranked) > _MOST_SAMPLES + 1 else []
    kept = {name: rates for name, rates in means.items() if name not in rest}
    if rest:
        kept[f"{len(rest)} other samples"] = np.sum([means[name] for name in rest], axis=0)
    return dict(sorted(kept.items(), key=lambda item: item[1].sum()))


def _panel(top: Any, bottom: Any, counts: np.ndarray, stack: dict[str, Any], band: np.ndarray) -> None:
    x, edges, total = np.arange(len(counts)), np.arange(len(counts) + 1) - 0.5, np.zeros(len(counts))
    for rates, colour in stack.values():
        if rates.any():
            top.stairs(total + rates, edges, baseline=total, fill=True, color=colour)
        total = total + rates
    # Garwood's central 68% interval
    low = np.where(counts > 0, special.gammaincinv(np.maximum(counts, 1e-300), 0.1587), 0)
    errors = np.abs([counts - low, special.gammaincinv(counts + 1, 0.8413) - counts])
    for axes, scale in ((top, np.ones(len(x))), (bottom, np.where(total > 0, total, np.nan))):
        low, high = np.nan_to_num(band / scale, nan=1.0)
        axes.stairs(high, edges, baseline=low, fill=True, **_BAND)
        axes.errorbar(x, counts / scale, errors / scale, fmt="o", color="k", markersize=3, linewidth=0.8)
        axes.set_xlim(edges[0], edges[-1])
    if (total > 0).any() and total.max() > 30 * (least := total[total > 0].min()):
        top.set_yscale("log")
        top.yaxis.set_major_formatter("{x:g}")
        top.yaxis.set_minor_formatter("")
        top.set_ylim(max(least / 10, total.max() * 1e-7), 3 * max(total.max(), counts.max()))
    top.set(ylabel="events", xticks=[])
    bottom.axhline(1, color="0.5", linewidth=0.6)
    bottom.set(ylabel="data / model", ylim=np.clip(bottom.get_ylim(), 0, 3))
