"""Figures of any posterior: one parameter, pairs of them, and the chains."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, SupportsFloat

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from scipy import ndimage

from dualmode.arrays import Floats, Indices
from dualmode.errors import InputError
from dualmode.figures.canvas import BLUE, PALE_BLUE, RED, drawing, with_minus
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
    draws = Draws.of(posterior)
    [index] = _at_most(1, chosen(name, draws.names))
    values, label = draws.flat[:, index], style.label(draws.names[index])
    with drawing(style, 6.4, 4.6) as figure:
        axes = figure.subplots()
        heights, edges = np.histogram(values, _bin_count(values), density=True)
        axes.stairs(heights, edges, color=BLUE, linewidth=1.5, label=f"{label} = {_mean_and_sd(values)}")
        inner = np.clip(edges, *np.quantile(values, _ONE_SIGMA))
        axes.stairs(heights, inner, fill=True, color=PALE_BLUE, zorder=0, label="central 68%")
        if limit is not None:
            shown = rounded_to(float(limit), getattr(limit, "error", np.nan), otherwise=".3g")
            axes.axvline(float(limit), color=RED, label=f"upper limit: {shown}")
        for bound in bounds:
            if np.abs(values - bound).min() < 0.2 * values.std():
                axes.axvline(bound, color="0.3", linestyle=":", label=f"the prior's bound: {bound:g}")
        axes.set(xlabel=label, ylabel="Posterior density", ylim=(0, 1.35 * heights.max()))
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
    columns = draws.flat[:, _at_most(_MOST_IN_A_CORNER, shown)].T
    labels = [style.label(draws.names[index], 24) for index in shown]
    side = max(4.0, 0.8 + 1.75 * len(shown))
    with drawing(style, side, side) as figure:
        grid = figure.subplots(len(shown), len(shown), squeeze=False, sharex="col")
        for (row, column), axes in np.ndenumerate(grid):
            if column > row:
                axes.remove()
                continue
            x, y = columns[column], columns[row]
            if column == row:
                heights, edges = np.histogram(x, _bin_count(x) * 2 // 3)
                axes.stairs(heights, edges, fill=True, facecolor=PALE_BLUE, edgecolor=BLUE, linewidth=1)
                axes.set_title(_mean_and_sd(x), fontsize=10)
                axes.set(xlim=(edges[0], edges[-1]), yticks=[])
            else:
                _draw_pair(axes, x, y, draws.diverging.ravel())
                axes.yaxis.set_major_locator(MaxNLocator(4, prune="both"))
                axes.tick_params(labelleft=column == 0)
            axes.xaxis.set_major_locator(MaxNLocator(4, prune="both"))
            axes.tick_params(labelsize=9)
            if row == len(shown) - 1:
                axes.set_xlabel(labels[column], loc="center", fontsize=10)
            if column == 0 and row:
                axes.set_ylabel(labels[row], loc="center", fontsize=10)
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


def _mean_and_sd(values: Floats) -> str:
    return with_minus(with_error(float(values.mean()), float(values.std())))


def _bin_count(values: Floats) -> int:
    return int(np.clip(2.5 * len(values) ** (1 / 3), 6, 80))


def _draw_pair(axes: Axes, x: Floats, y: Floats, diverging: np.ndarray) -> None:
    """The density is smoothed along the draws' own ridge, since a round blur would widen a thin one.

    The contours enclose 68% and 95% of the draws themselves, so the blur changes only their shape.
    """
    if np.ptp(x) and np.ptp(y):
        slope = np.cov(x, y)[0, 1] / x.var(ddof=1)
        across = y - slope * x
        counts, x_edges, across_edges = np.histogram2d(x, across, _CELLS)
        cells = np.array([x_edges[1] - x_edges[0], across_edges[1] - across_edges[0]])
        blur = 1.2 * len(x) ** (-1 / 6) * np.array([x.std(), across.std()]) / cells
        heights = ndimage.gaussian_filter(counts, blur)
        order = np.argsort(-heights, axis=None)
        ranks = np.searchsorted(counts.flat[order].cumsum(), np.multiply(_MASSES, len(x)))
        levels = [*heights.flat[order[ranks]], heights.max()]
        at_x, at_across = np.meshgrid(
            x_edges[1:] - cells[0] / 2, across_edges[1:] - cells[1] / 2, indexing="ij"
        )
        if (np.diff(levels) > 0).all():
            axes.contourf(at_x, at_across + slope * at_x, heights, levels, colors=[PALE_BLUE, BLUE])
        axes.set_ylim(float(y.min()), float(y.max()))
    stride = max(1, len(x) // 2000)
    axes.plot(x[::stride], y[::stride], ".", color="0.6", markersize=1.5, zorder=0, rasterized=True)
    axes.plot(x[diverging], y[diverging], ".", color=RED, markersize=3)
