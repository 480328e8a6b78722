"""Figures of any posterior: one parameter, pairs of them, and the chains."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, SupportsFloat

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from scipy import ndimage

from dualmode.arrays import Floats, Indices, Mask
from dualmode.errors import InputError
from dualmode.figures.canvas import BLUE, PALE_BLUE, RED, drawing, with_errors, with_minus
from dualmode.figures.correlations import Correlated
from dualmode.figures.draws import Draws, Names, chosen, starting_with
from dualmode.figures.style import PLAIN, Style, require_style
from dualmode.sampling.convergence import convergence
from dualmode.tables import rounded_to, with_error

if TYPE_CHECKING:
    from dualmode.sampling.posterior import Posterior

_IN_A_CORNER, _MOST_IN_A_CORNER = 5, 12
_TRACES, _MOST_TRACES, _MOST_CHAINS = 6, 40, 8
_ONE_SIGMA = (0.1587, 0.8413)
_MASSES = (0.95, 0.68)
_CELLS = 80  # along each axis of a pair
_REACH = 2.5  # of an axis beyond the central 68%, in lengths of that
_FAR_FROM_ZERO = 1e4  # in lengths of the axis


class _Column(NamedTuple):
    """A parameter's draws, as an axis shows them."""

    values: Floats
    """Less the `offset`, which keeps the ticks of a number such as a Julian date short."""
    offset: float
    window: tuple[float, float]
    """It leaves out the far ends of heavy tails, which would squeeze all the rest into one bin."""
    label: str
    summary: str

    @classmethod
    def of(cls, values: Floats, label: str) -> "_Column":
        if not np.isfinite(values).all():
            raise InputError(f"some draws of {label} are NaN or infinite, so it can't be drawn")
        least, low, median, high, most = np.quantile(
            values, [0, _ONE_SIGMA[0], 0.5, _ONE_SIGMA[1], 1]
        ).tolist()
        width, sd = high - low, float(values.std())
        if 0 < width < sd:  # the mean and the standard deviation are then those of a few draws
            summary = with_errors(median, median - low, high - median)
        else:
            summary = with_minus(with_error(float(values.mean()), sd))
        if width:
            least, most = max(least, low - _REACH * width), min(most, high + _REACH * width)
        offset = 0.0
        if 0 < most - least < abs(median) / _FAR_FROM_ZERO:
            offset = round(median, -math.ceil(math.log10(most - least)))
            label += f" {'−' if offset > 0 else '+'} {abs(offset):.15g}"
        return cls(values - offset, offset, (least - offset, most - offset), label, summary)

    @property
    def is_inside(self) -> Mask:
        return (self.window[0] <= self.values) & (self.values <= self.window[1])


def marginal(
    posterior: "Posterior | Draws",
    name: str,
    *,
    limit: SupportsFloat | None = None,
    bounds: Sequence[float] = (),
    style: Style = PLAIN,
) -> Figure:
    """One parameter's posterior, with its central 68% interval.

    `limit` marks an upper limit. Those of the prior's `bounds` that the draws come near are marked too.
    """
    require_style(style)
    if not isinstance(limit, SupportsFloat | None):
        raise TypeError(f"limit must be one number, such as a CLs limit's `observed`, not {limit!r}")
    draws = Draws.of(posterior)
    [index] = _at_most(1, chosen(name, draws.names))
    label = style.label(draws.names[index])
    column = _Column.of(draws.flat[:, index], label)
    values, outside = column.values, np.mean(~column.is_inside)
    with drawing(
        style, 6.4, 4.6, f"{outside:.1%} of the draws lie beyond the axis" if outside > 0.001 else ""
    ) as figure:
        axes = figure.subplots()
        counts, edges = np.histogram(values, _bin_count(values), column.window)
        heights = counts / len(values) / np.diff(edges)
        axes.stairs(heights, edges, color=BLUE, linewidth=1.5, label=f"{label} = {column.summary}")
        inner = np.clip(edges, *np.quantile(values, _ONE_SIGMA))
        axes.stairs(heights, inner, fill=True, color=PALE_BLUE, zorder=0, label="central 68%")
        if limit is not None:
            shown = rounded_to(float(limit), getattr(limit, "error", np.nan), otherwise=".3g")
            axes.axvline(float(limit) - column.offset, color=RED, label=f"upper limit: {shown}")
        for bound in bounds:
            if np.abs(values + column.offset - bound).min() < 0.03 * np.ptp(edges):
                axes.axvline(
                    bound - column.offset, color="0.3", ls=":", label=f"the prior's bound: {bound:g}"
                )
        axes.set(xlabel=column.label, ylabel="Posterior density", ylim=(0, 1.35 * heights.max()))
        axes.legend(loc="upper right", frameon=True, edgecolor="none", framealpha=0.9, borderaxespad=1)
    return figure


def corner(posterior: "Posterior | Draws", names: Names = None, *, style: Style = PLAIN) -> Figure:
    """Each parameter's posterior, and for each pair the regions that hold 68% and 95% of it.

    It shows the parameters that `names` matches, and by default the five with the strongest correlations.
    Divergent transitions are red.
    """
    require_style(style)
    draws = Draws.of(posterior)
    shown = Correlated.of(draws).strongest(_IN_A_CORNER) if names is None else chosen(names, draws.names)
    columns = [
        _Column.of(draws.flat[:, index], style.label(draws.names[index], 24))
        for index in _at_most(_MOST_IN_A_CORNER, shown)
    ]
    side = max(4.0, 0.8 + 1.75 * len(shown))
    with drawing(style, side, side) as figure:
        grid = figure.subplots(len(shown), len(shown), squeeze=False, sharex="col")
        for (row, column), axes in np.ndenumerate(grid):
            if column > row:
                axes.remove()
                continue
            x, y = columns[column], columns[row]
            if column == row:
                heights, edges = np.histogram(x.values, _bin_count(x.values) * 2 // 3, x.window)
                axes.stairs(heights, edges, fill=True, facecolor=PALE_BLUE, edgecolor=BLUE, linewidth=1)
                axes.set_title(x.summary, fontsize=10)
                axes.set(xlim=(edges[0], edges[-1]), yticks=[])
            else:
                _draw_pair(axes, x, y, draws.diverging.ravel())
                axes.yaxis.set_major_locator(MaxNLocator(4, prune="both"))
                axes.tick_params(labelleft=column == 0)
            axes.xaxis.set_major_locator(MaxNLocator(4, prune="both"))
            axes.tick_params(labelsize=9)
            if row == len(shown) - 1:
                axes.set_xlabel(x.label, loc="center", fontsize=10)
            if column == 0 and row:
                axes.set_ylabel(y.label, loc="center", fontsize=10)
        figure.align_labels()
    return figure


def traces(
    posterior: "Posterior | Draws", names: Names = None, *, first: str | None = None, style: Style = PLAIN
) -> Figure:
    """Each chain's path and histogram, with a cross at each divergence.

    It shows the parameters that `names` matches, and by default the six with the fewest effective draws.
    `first` names one to put before those, such as the POI.
    """
    require_style(style)
    draws = Draws.of(posterior)
    r_hat, ess = convergence(draws.chains)
    if names is None:
        moving = draws.moving
        shown = moving[np.argsort(np.nan_to_num(ess[moving]), kind="stable")[:_TRACES]]
    else:
        shown = chosen(names, draws.names)
    if first is not None:
        shown = starting_with(first, shown, draws.names)
    diverging = draws.diverging[:_MOST_CHAINS]
    with drawing(style, 10, 0.6 + 1.3 * len(_at_most(_MOST_TRACES, shown))) as figure:
        grid = figure.subplots(len(shown), 2, squeeze=False, width_ratios=[6, 1], sharey="row")
        for (trace, side), index in zip(grid, shown, strict=True):
            chains = draws.chains[:_MOST_CHAINS, :, index]
            edges = np.histogram_bin_edges(chains, 25)
            for chain, diverged in zip(chains, diverging, strict=True):
                [line] = trace.plot(chain, linewidth=0.5, alpha=0.75, rasterized=True)
                trace.plot(np.flatnonzero(diverged), chain[diverged], "kx", markersize=5, zorder=3)
                heights, _ = np.histogram(chain, edges)
                side.stairs(heights, edges, orientation="horizontal", color=line.get_color())
            figures = [f"{name} {value:{form}}" for name, value, form in _checks(ess[index], r_hat[index])]
            trace.set_title("    ".join([style.label(draws.names[index], 60), *figures]), loc="left")
            trace.margins(x=0)
            trace.tick_params(labelbottom=index == shown[-1])
            side.set_xticks([])
        grid[-1, 0].set_xlabel("Draw (× marks a divergence)" if diverging.any() else "Draw")
    return figure


def _checks(ess: float, r_hat: float) -> list[tuple[str, float, str]]:
    """Those that there are enough draws and chains for."""
    return [check for check in (("ESS", ess, ".0f"), ("R-hat", r_hat, ".3f")) if np.isfinite(check[1])]


def _at_most(most: int, indices: Indices) -> Indices:
    if not len(indices):
        raise InputError("there is no parameter to draw, since none moved; name one")
    if len(indices) > most:
        raise InputError(f"{len(indices)} parameters match, and this figure has room for {most}; name fewer")
    return indices


def _bin_count(values: Floats) -> int:
    return int(np.clip(2.5 * len(values) ** (1 / 3), 6, 80))


def _draw_pair(axes: Axes, horizontal: _Column, vertical: _Column, diverging: Mask) -> None:
    """The density is smoothed along the draws' own ridge, since a round blur would widen a thin one.

    The contours enclose 68% and 95% of the draws themselves, so the blur changes only their shape.
    """
    is_inside = horizontal.is_inside & vertical.is_inside
    x, y, diverging = horizontal.values[is_inside], vertical.values[is_inside], diverging[is_inside]
    if np.ptp(x) and np.ptp(y):
        slope = np.cov(x, y)[0, 1] / x.var(ddof=1)
        across = y - slope * x
        counts, x_edges, across_edges = np.histogram2d(x, across, _CELLS)
        cells = np.array([x_edges[1] - x_edges[0], across_edges[1] - across_edges[0]])
        blur = 1.2 * len(x) ** (-1 / 6) * np.array([x.std(), across.std()]) / cells
        heights = ndimage.gaussian_filter(counts, blur)
        order = np.argsort(-heights, axis=None)
        ranks = np.searchsorted(
            counts.flat[order].cumsum(), np.multiply(_MASSES, len(is_inside)).clip(max=len(x))
        )
        levels = [*heights.flat[order[ranks]], heights.max()]
        at_x, at_across = np.meshgrid(
            x_edges[1:] - cells[0] / 2, across_edges[1:] - cells[1] / 2, indexing="ij"
        )
        if (np.diff(levels) > 0).all():
            axes.contourf(at_x, at_across + slope * at_x, heights, levels, colors=[PALE_BLUE, BLUE])
        axes.set_ylim(vertical.window)
    stride = max(1, len(x) // 2000)
    axes.plot(x[::stride], y[::stride], ".", color="0.6", markersize=1.5, zorder=0, rasterized=True)
    axes.plot(x[diverging], y[diverging], ".", color=RED, markersize=3)
