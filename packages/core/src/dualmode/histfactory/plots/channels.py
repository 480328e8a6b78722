"""The data beside a model's yields, channel by channel."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import mplhep
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator
from matplotlib.typing import ColorType

from dualmode.arrays import Floats
from dualmode.errors import matching
from dualmode.figures.canvas import BLUE, PALE_BLUE, RED, drawing
from dualmode.figures.draws import Draws, Names
from dualmode.figures.style import PLAIN, Style, plain, require_style
from dualmode.histfactory.analysis.predictions import predictive_check
from dualmode.histfactory.analysis.stacks import Stack, fitted_stack, posterior_stack, stack_at
from dualmode.histfactory.likelihood import Likelihood, require_workspace
from dualmode.histfactory.model.binned import POOLED_ERRORS
from dualmode.histfactory.plots import panels
from dualmode.histfactory.plots.estimates import Result, caveat_of, draws_for, values_and_errors
from dualmode.histfactory.plots.panels import Layout, Panel
from dualmode.optimize.result import Fit

if TYPE_CHECKING:
    from dualmode.sampling.posterior import Posterior

_MOST_BACKGROUNDS = 9
_COLOURS = ("#3f90da", "#ffa90e", "#94a4a2", "#832db6", "#a96b59", "#92dadd", "#b9ac70", "#2e9b62", "#f4a7c8")
_OTHERS, _PALEST_BLUE = "#d5d5d5", "#d8e8f6"
_BAND: dict[str, Any] = {"facecolor": "none", "edgecolor": "0.2", "hatch": "/////", "linewidth": 0}
_SIGNAL_LINE: dict[str, Any] = {"color": "#7a0c05", "linestyle": "--", "linewidth": 1.6}


class _Layer(NamedTuple):
    """Some samples that the stack shows as one."""

    label: str
    samples: Sequence[str]
    colour: ColorType

    def handle(self) -> Patch:
        """Its entry in the legend, where Matplotlib would hide a label that starts with an underscore."""
        return Patch(color=self.colour, label=f" {self.label}" if self.label.startswith("_") else self.label)


def yields(
    model: Likelihood,
    result: "Result | None" = None,
    channels: Names = None,
    *,
    show_data: bool = True,
    caveat: str = "",
    style: Style = PLAIN,
) -> Figure:
    """The data over the stacked yields and their uncertainty, with the ratio below.

    The yields are those before any fit, or those of `result`: a fit or a posterior. `channels` chooses some
    by name or pattern. The signal is on top in red, and a small one is also a dashed line at its nominal
    size. Negative yields hang below 0. `show_data=False` keeps blinded channels unseen, and `caveat` is a
    line to add to the heading.
    """
    require_style(style)
    require_workspace(model, "this figure")
    layout = Layout.of(model, channels, style)
    stack, stage, mismatch = _stack_of(model, result)
    shown = [stack.samples[channel] for panel in layout.panels for channel in panel.channels]
    signals = _signals(model, style)
    layers, nominal = _layers(shown, signals, style), _nominal_stack(model) if signals else None
    counts = np.asarray(model.counts) if show_data and model.data is not None else None
    caption = f"{stage}{layout.remark}\n{mismatch}\n{plain(caveat)}"
    with drawing(style, layout.width, layout.height, caption) as figure:
        has_line = False
        for panel, top, bottom in layout.add_axes(figure):
            rates = np.array([_summed(stack, panel, layer.samples) for layer in layers])
            total = _summed(stack, panel, None)
            band = None if stack.band is None else stack.band[:, panel.bins]
            observed = None if counts is None else counts[panel.bins]
            lowest = _draw_stack(top, panel, rates, total, [layer.colour for layer in layers])
            highs = [total, np.maximum(rates, 0).sum(0), *_compare(top, bottom, panel, total, band, observed)]
            panels.scale_yields(top, panel, total, highs, lowest)
            if observed is not None:
                panels.mark_outside(top, panel, observed)  # as no events are, on a log scale
            if nominal:
                has_line |= _draw_signal(top, panel, _summed(nominal, panel, signals), total)
        handles = [
            *([] if counts is None else [panels.data_handle(model)]),
            *([Line2D([], [], label="Signal, nominal", **_SIGNAL_LINE)] if has_line else []),
            *(layer.handle() for layer in layers[::-1]),
            *([] if stack.band is None else [Patch(label="Uncertainty", **_BAND)]),
        ]
        layout.add_legend(figure, handles)
    return figure


def predictive(
    model: Likelihood,
    posterior: "Posterior | Draws",
    channels: Names = None,
    *,
    seed: int = 0,
    caveat: str = "",
    style: Style = PLAIN,
) -> Figure:
    """A posterior predictive check: the data beside the counts that a repeat of the experiment would give.

    Below each bin is how far out the data lie, in standard deviations. The heading has the share of repeats
    that fit their own parameters worse than the data do. `channels` and `caveat` are as for `yields`.
    """
    require_style(style)
    require_workspace(model, "this figure")
    layout = Layout.of(model, channels, style)
    draws = draws_for(model, posterior)
    check, counts = predictive_check(model, draws.flat, seed), np.asarray(model.counts)
    p_value = f"= {check.p_value:.2f}" if check.p_value >= 0.01 else "< 0.01"
    caption = f"Posterior predictive check, p {p_value}{layout.remark}\n{draws.caveat}\n{plain(caveat)}"
    with drawing(style, layout.width, layout.height, caption) as figure:
        for panel, top, bottom in layout.add_axes(figure):
            outer_low, low, high, outer_high = check.quantiles[:, panel.bins]
            mean, distances = check.mean[panel.bins], check.distances[panel.bins]
            top.stairs(outer_high, panel.edges, baseline=outer_low, fill=True, color=_PALEST_BLUE, zorder=0)
            top.stairs(high, panel.edges, baseline=low, fill=True, color=PALE_BLUE, zorder=0)
            mplhep.histplot(mean, panel.edges, yerr=False, edges=False, color=BLUE, ax=top, flow="none")
            panels.draw_points(top, panel, counts[panel.bins])
            panels.scale_yields(top, panel, mean, [outer_high, counts[panel.bins]])
            panels.mark_outside(top, panel, counts[panel.bins])
            bottom.axhspan(-2, 2, color=_PALEST_BLUE, zorder=0)
            bottom.axhspan(-1, 1, color=PALE_BLUE, zorder=0)
            panels.draw_points(bottom, panel, distances)
            bottom.set(ylim=(-3.9, 3.9), yticks=[-2, 0, 2], xlim=panel.edges[[0, -1]])
            bottom.set_ylabel("σ", loc="center")
            panels.mark_outside(bottom, panel, distances)
        handles = [
            panels.data_handle(model),
            Line2D([], [], color=BLUE, label="Predicted mean"),
            Patch(color=PALE_BLUE, label="68% of repeats"),
            Patch(color=_PALEST_BLUE, label="95% of repeats"),
        ]
        layout.add_legend(figure, handles)
    return figure


def _stack_of(model: Likelihood, result: "Result | None") -> tuple[Stack, str, str]:
    """The yields, what they are, and any caveat on where they came from."""
    if result is None:
        return fitted_stack(model, None), "Pre-fit", ""
    if isinstance(result, str | list):
        raise TypeError(
            f"the second argument is a fit or a posterior; for channels, write channels={result!r}"
        )
    if isinstance(result, Fit):
        values_and_errors(model, result)  # refuses a fit that can't be drawn
        stack = fitted_stack(model, result)
        stage = "Post-fit, of too many parameters for a band" if stack.band is None else "Post-fit"
        return stack, stage, caveat_of(model, result)
    draws = draws_for(model, result)
    return posterior_stack(model, draws.flat), "Posterior mean, with its 68% interval", draws.caveat


def _signals(model: Likelihood, style: Style) -> list[str]:
    """None, if that would be every sample."""
    if style.signal is not None:
        return matching("sample", style.signal, model.binned.sample_names)
    poi, samples = model.poi_index, list(model.binned.samples())
    scaled = {
        sample.name
        for sample in samples
        if any(np.ndim(factor) == 0 and factor == poi for factor in sample.factors)
        or any(poi in formula.parameters for formula in sample.formulas)
    }
    return sorted(scaled) if any(sample.name not in scaled for sample in samples) else []


def _nominal_stack(model: Likelihood) -> Stack | None:
    """With the POI at 1. There is none if the yields were sampled."""
    if any(rows.ndim > 1 for rows in model.yields):
        return None
    pars = model.nominal
    if model.poi_index is not None and not model.held[model.poi_index]:
        pars[model.poi_index] = 1
    return stack_at(model, pars)


def _layers(channels: Sequence[Mapping[str, Floats]], signals: Sequence[str], style: Style) -> list[_Layer]:
    """From the bottom up: the least backgrounds first, so that a log scale shows them all, and signal last.

    Those that matter least in any bin are merged.
    """
    shares: dict[str, float] = {}
    sums: dict[str, float] = {}
    for samples in channels:
        total = np.maximum(sum(np.abs(rates) for rates in samples.values()), 1e-300)
        for name, rates in samples.items():
            shares[name] = max(shares.get(name, 0), (np.abs(rates) / total).max())
            sums[name] = sums.get(name, 0) + float(rates.sum())
    present = [name for name in signals if name in shares]
    backgrounds = [name for name in shares if name not in (*present, POOLED_ERRORS) and shares[name]]
    ranked = sorted(backgrounds, key=lambda name: -shares[name])
    rest = ranked[_MOST_BACKGROUNDS - 1 :] if len(ranked) > _MOST_BACKGROUNDS else []
    kept = sorted(ranked[: len(ranked) - len(rest)], key=lambda name: -sums[name])
    layers = [
        _Layer(style.label(name, 24), [name], colour) for name, colour in zip(kept, _COLOURS, strict=False)
    ]
    if rest:
        layers.append(_Layer(f"{len(rest)} other samples", rest, _OTHERS))
    layers.reverse()
    if present:
        label = style.label(present[0], 24) if len(present) == 1 else f"{len(present)} signals"
        layers.append(_Layer(label, present, RED))
    return layers


def _summed(stack: Stack, panel: Panel, names: Sequence[str] | None) -> Floats:
    """The yields of some samples, or of all, in the panel's bins."""
    parts = []
    for channel in panel.channels:
        samples = stack.samples[channel]
        wanted = [samples[name] for name in (samples if names is None else names) if name in samples]
        parts.append(sum(wanted, start=np.zeros(len(panel.bins) // len(panel.channels))))
    return np.concatenate(parts)


def _draw_stack(
    axes: Axes, panel: Panel, rates: Floats, total: Floats, colours: Sequence[ColorType]
) -> float:
    """Positive yields rise from 0, and negative ones hang from it. Returns how low those reach."""
    for part in (np.maximum(rates, 0), np.minimum(rates, 0)):
        if used := [index for index, row in enumerate(part) if row.any()]:
            look = {
                "histtype": "fill",
                "yerr": False,
                "color": [colours[index] for index in used],
                "linewidth": 0,
            }
            mplhep.histplot(list(part[used]), panel.edges, stack=True, ax=axes, flow="none", zorder=0, **look)
    axes.stairs(total, panel.edges, baseline=None, color="black", linewidth=0.9 if len(total) < 200 else 0.2)
    negative = np.minimum(rates, 0).sum(0)
    if not (negative < -0.005 * np.abs(total)).any():
        return 0.0
    axes.axhline(0, color="black", linewidth=0.6)
    return float(negative.min())


def _compare(
    top: Axes, bottom: Axes, panel: Panel, total: Floats, band: Floats | None, counts: Floats | None
) -> list[Floats]:
    """Draws the band and the data, and below as ratios to the total. Returns their upper ends."""
    divisor, highs, reaches = np.where(total > 0, total, np.nan), [], [np.array([0.02])]
    if band is not None:
        for axes, unit in ((top, 1), (bottom, divisor)):
            low, high = np.nan_to_num(band / unit, nan=1.0).clip(-1e30, 1e30)
            axes.stairs(high, panel.edges, baseline=low, fill=True, zorder=2, **_BAND)
        highs.append(np.minimum(band[1], 3 * total))
        reaches.append((band[1] - band[0]) / (2 * divisor))
    ratios = np.full(len(total), np.nan) if counts is None else counts / divisor
    if counts is not None:
        errors = panels.poisson_errors(counts)
        panels.draw_points(top, panel, counts, errors)
        panels.draw_points(bottom, panel, ratios, errors / divisor)
        highs.append(counts + errors[1])
        reaches.append(np.abs(ratios - 1) + errors[0] / divisor)
    reach = 1.25 * np.nanmax(np.concatenate(reaches))
    bottom.axhline(1, color="0.3", linewidth=0.7)
    bottom.set(ylim=(max(1 - reach, 0), min(1 + reach, 2.4)), xlim=panel.edges[[0, -1]])
    bottom.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10], prune="upper"))
    bottom.set_ylabel("Ratio" if counts is None else "Data / model", loc="center", fontsize=10)
    panels.mark_outside(bottom, panel, ratios)
    return highs


def _draw_signal(axes: Axes, panel: Panel, signal: Floats, total: Floats) -> bool:
    """Unless the stack shows it well. On a linear scale it is magnified until it can be seen."""
    if signal.sum() <= 0 or signal.max() > 0.2 * total.max():
        return False
    _, top = axes.get_ylim()
    decades = max(0, math.floor(math.log10(0.5 * top / signal.max())))
    factor = 10**decades if axes.get_yscale() == "linear" else 1
    if factor > 1000:  # it is absent here, as it should be in a control region
        return False
    axes.stairs(factor * signal, panel.edges, baseline=None, zorder=4, **_SIGNAL_LINE)
    if factor > 1:
        axes.set_title(f"signal × {factor}", loc="right", color=_SIGNAL_LINE["color"], fontsize=9)
    return True
