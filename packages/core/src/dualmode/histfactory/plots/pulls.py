"""How far the data move each parameter."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dualmode.arrays import Floats, Indices, Mask
from dualmode.figures.canvas import GREEN, YELLOW, drawing, name_rows, with_minus
from dualmode.figures.draws import Names, chosen, largest
from dualmode.figures.style import PLAIN, Style, require_style
from dualmode.histfactory.likelihood import Likelihood
from dualmode.histfactory.plots.estimates import PULL, Result, Units, values_and_errors
from dualmode.optimize.result import Fit
from dualmode.tables import with_error

_ROWS_IN_A_COLUMN = 45
_MOST_SYSTEMATICS, _MOST_FREE, _MOST_PER_BIN, _MOST_NAMED = 90, 20, 20, 360
_ROW, _AROUND = 0.17, 5  # inches, and the rows that a panel's title and axis take up


class _Panel(NamedTuple):
    title: str
    indices: Indices
    is_pull: bool


def pulls(model: Likelihood, result: Result, names: Names = None, *, style: Style = PLAIN) -> Figure:
    """The parameters of a fit or a posterior, sorted, with free ones and per-bin ones in panels of their own.

    A constrained parameter is in units of its constraint. Of a large model it shows those that the data
    move or narrow most, unless `names` chooses some.
    """
    require_style(style)
    values, errors = values_and_errors(model, result)
    units = Units.of(model)
    places, spans = (values - units.centres) / units.widths, errors / units.widths
    is_shown, per_bin = ~model.held, model.binned.is_per_bin()
    if names is not None:
        is_shown = np.isin(np.arange(len(values)), chosen(names, model.par_names))

    def panels_of(title: str, is_member: Mask, most: int, *, is_pull: bool) -> list[_Panel]:
        members = np.flatnonzero(is_member & is_shown)
        # A constraint alone gives 0 ± 1. Of free parameters, those that are not per bin come first.
        moved = np.hypot(places, 1 - spans) if is_pull else np.where(per_bin, 0.0, 1.0)
        kept = members[largest(moved[members], most if names is None else _MOST_NAMED)]
        if len(kept) < len(members):
            title += f": the {len(kept)} {'most moved' if is_pull else 'first'} of {len(members):,}"
        parts = np.array_split(
            kept[largest(places[kept], len(kept))], math.ceil(len(kept) / _ROWS_IN_A_COLUMN) or 1
        )
        return [
            _Panel("" if later else title, part, is_pull) for later, part in enumerate(parts) if len(part)
        ]

    columns = _in_columns(
        [
            *panels_of("Systematics", units.is_constrained & ~per_bin, _MOST_SYSTEMATICS, is_pull=True),
            *panels_of("Per-bin factors", units.is_constrained & per_bin, _MOST_PER_BIN, is_pull=True),
            *panels_of("Free parameters", ~units.is_constrained, _MOST_FREE, is_pull=False),
        ]
    )
    room = max(map(_rows, columns))
    reach = max(
        2.6, 1.08 * (np.abs(places) + np.nan_to_num(spans, posinf=0))[units.is_constrained].max(initial=0)
    )
    caption = "Best fit" if isinstance(result, Fit) else "Posterior mean and standard deviation"
    all_names = model.par_names
    with drawing(style, 5.6 * len(columns) + 0.4, max(2.0, _ROW * room), caption) as figure:
        for part, column in zip(figure.subfigures(1, len(columns), squeeze=False).flat, columns, strict=True):
            heights = [*(len(panel.indices) + 0.4 for panel in column), room - _rows(column) + 1e-3]
            grid = part.add_gridspec(len(heights), height_ratios=heights)
            for row, panel in enumerate(column):
                axes, shown = part.add_subplot(grid[row]), panel.indices
                if panel.is_pull:
                    draw_sigma_bands(axes, reach)
                _draw_rows(axes, places[shown], spans[shown], is_pull=panel.is_pull)
                name_rows(axes, [style.label(all_names[index], 38) for index in shown])
                axes.set_title(panel.title or " ", loc="right")
    return figure


def draw_sigma_bands(axes: Axes, reach: float) -> None:
    axes.axvspan(-2, 2, color=YELLOW, linewidth=0, zorder=0)
    axes.axvspan(-1, 1, color=GREEN, linewidth=0, zorder=0)
    axes.axvline(0, color="0.25", linewidth=0.7, linestyle="--", zorder=1)
    axes.set(xlim=(-reach, reach), xlabel=PULL)


def _rows(column: Sequence[_Panel]) -> int:
    return sum(len(panel.indices) + _AROUND for panel in column)


def _in_columns(panels: Sequence[_Panel]) -> list[list[_Panel]]:
    columns: list[list[_Panel]] = [[]]
    for panel in panels:
        if columns[-1] and _rows([*columns[-1], panel]) > _ROWS_IN_A_COLUMN + _AROUND:
            columns.append([])
        columns[-1].append(panel)
    return columns


def _draw_rows(axes: Axes, places: Floats, spans: Floats, *, is_pull: bool) -> None:
    """A free parameter also gets its numbers, as the others' may be of another size."""
    rows, bars = np.arange(len(places)), np.where(np.isfinite(spans), spans, 0)
    axes.errorbar(places, rows, xerr=bars, fmt="o", color="black", markersize=3.5, linewidth=1.2)
    if is_pull:
        return
    axes.axvline(1, color="0.25", linewidth=0.7, linestyle="--")
    axes.tick_params(axis="x", which="both", direction="out", top=False)  # clear of the numbers
    low, high = axes.get_xlim()
    axes.set(xlim=(low, high + 0.7 * (high - low)), xlabel="Value")
    for row, place, span in zip(rows.tolist(), places, spans, strict=True):
        text = with_error(place, span) if np.isfinite(span) else "left open"
        if span == 0:
            text += " (bound)"
        axes.text(
            0.97,
            row,
            with_minus(text),
            transform=axes.get_yaxis_transform(),
            ha="right",
            va="center",
            fontsize=9,
        )
