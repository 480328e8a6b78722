"""Which parameters move the POI most: by refits, or in a posterior."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dualmode.arrays import Floats
from dualmode.errors import InputError
from dualmode.figures.canvas import BLUE, drawing, name_rows, with_minus
from dualmode.figures.draws import chosen
from dualmode.figures.style import PLAIN, Style, require_style
from dualmode.histfactory.analysis.impacts import Ranking
from dualmode.histfactory.analysis.posterior_impacts import PosteriorImpacts
from dualmode.histfactory.likelihood import Likelihood, require_workspace
from dualmode.histfactory.plots.estimates import PULL, Units
from dualmode.histfactory.plots.pulls import draw_sigma_bands
from dualmode.tables import with_error

_ORANGE = "#f0a030"
_BAR = 0.7


def ranking(model: Likelihood, result: Ranking, *, most: int | None = 20, style: Style = PLAIN) -> Figure:
    """The largest impacts that `dualmode.ranking` found for this model, each beside its parameter's pull."""
    require_style(style)
    names = _first(model, result, Ranking, most)
    values, errors, *shifts = np.reshape([result[name] for name in names], (-1, 6)).T
    prefit_down, prefit_up, postfit_down, postfit_up = shifts
    caption = f"The {len(names)} largest impacts of {len(result):,}" if len(names) < len(result) else ""
    with drawing(style, 9.5, 1.7 + 0.27 * max(len(names), 3), caption) as figure:
        bars, rows = _beside_pulls(figure, model, names, values, errors, style), range(len(names))
        for before, after, sign, colour in (
            (prefit_up, postfit_up, "+", BLUE),
            (prefit_down, postfit_down, "-", _ORANGE),
        ):
            # Where both sides move the POI the same way, the shorter bar must lie on top.
            other = postfit_down if sign == "+" else postfit_up
            label = rf"$\theta = \hat{{\theta}} {sign} \Delta\hat{{\theta}}$ (post-fit)"
            drawn = bars.barh(rows, after, _BAR, color=colour, label=label)
            for bar, is_shorter in zip(drawn, np.abs(after) < np.abs(other), strict=True):
                bar.set_zorder(1 + is_shorter)
            label = rf"$\theta = \hat{{\theta}} {sign} \Delta\theta$ (pre-fit)"
            bars.barh(rows, before, _BAR, fill=False, edgecolor=colour, linewidth=1.1, label=label)
        for row in np.flatnonzero(np.isnan(shifts).any(0)).tolist():
            bars.text(
                0.98, row, "a refit failed", transform=bars.get_yaxis_transform(), ha="right", va="center"
            )
        _centre(bars, np.abs(shifts), f"Shift of {style.label(result.poi)}")
        if names:
            figure.legend(loc="outside lower right", ncols=4, columnspacing=1.2, handlelength=1.4)
    return figure


def impacts(
    model: Likelihood, result: PosteriorImpacts, *, most: int | None = 20, style: Style = PLAIN
) -> Figure:
    """What `dualmode.posterior_impacts` found, with its Monte Carlo errors and each parameter's pull."""
    require_style(style)
    names = _first(model, result, PosteriorImpacts, most)
    means, sds, shifts, errors = np.reshape([result[name] for name in names], (-1, 4)).T
    caption = f"Impacts above the Monte Carlo noise: {len(result):,} of {result.tested:,}"
    if len(names) < len(result):
        caption += f"; the largest {len(names)} are shown"
    with drawing(style, 9.5, 1.6 + 0.27 * max(len(names), 3), caption) as figure:
        bars = _beside_pulls(figure, model, names, means, sds, style)
        if result.hidden:
            label = "what the noise may hide"
            bars.axvspan(-result.hidden, result.hidden, color="0.88", linewidth=0, zorder=0, label=label)
        label = "θ one standard deviation up, with the Monte Carlo error"
        bars.barh(range(len(names)), shifts, _BAR, xerr=errors, color=BLUE, label=label)
        _centre(
            bars, np.append(np.abs(shifts) + errors, result.hidden), f"Shift of {style.label(result.poi)}"
        )
        figure.legend(loc="outside lower right", ncols=2)
    return figure


def _first(model: Likelihood, result: Ranking | PosteriorImpacts, kind: type, most: int | None) -> list[str]:
    require_workspace(model, "this figure")
    if not isinstance(result, kind):
        raise TypeError(f"this draws a {kind.__name__}, not a {type(result).__name__}")
    if most is not None and most < 1:
        raise InputError(f"most must be at least 1, not {most}")
    return list(result)[:most]


def _beside_pulls(
    figure: Figure, model: Likelihood, names: Sequence[str], values: Floats, errors: Floats, style: Style
) -> Axes:
    """Draws the names and the pulls, and returns the axes to their right. A free parameter gets its value."""
    left, right = figure.subplots(1, 2, sharey=True, width_ratios=[2, 3])
    indices, rows = chosen(names, model.par_names), np.arange(len(names))
    units = Units.of(model)
    centres, widths, has_pull = units.centres[indices], units.widths[indices], units.is_constrained[indices]
    places, spans = ((values - centres) / widths)[has_pull], (errors / widths)[has_pull]
    draw_sigma_bands(left, max(2.6, 1.08 * (np.abs(places) + spans).max(initial=0)))
    left.errorbar(places, rows[has_pull], xerr=spans, fmt="o", color="black", markersize=4, linewidth=1.3)
    for row in rows[~has_pull].tolist():
        text = with_minus(with_error(values[row], errors[row]))
        left.axhspan(row - 0.5, row + 0.5, color="white", zorder=1.2)
        left.text(0, row, text, ha="center", va="center", fontsize=9.5)
    left.set_xlabel(PULL)
    name_rows(left, [style.label(name) for name in names], room=max(len(names), 3))
    right.tick_params(axis="y", which="both", left=False, right=False)
    return right


def _centre(axes: Axes, sizes: Floats, label: str) -> None:
    reach = 1.1 * np.nan_to_num(sizes).max(initial=0) or 1.0
    axes.axvline(0, color="0.25", linewidth=0.7, zorder=3)
    axes.set(xlim=(-reach, reach), xlabel=label)
    axes.locator_params(axis="x", nbins=6)
