"""A scan's limits over the patchset's values."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.colors import TwoSlopeNorm
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.tri import Triangulation

from dualmode.histfactory.plots.figures import new_figure, shortened

_KINDS = {"credible_limit": "95% credible limit", "cls_observed": "95% CLs limit"}
_EXPECTED = {"cls_expected": "--", "cls_expected_minus1": ":", "cls_expected_plus1": ":"}


def limit_map(labels: Sequence[str], points: Mapping[str, Mapping[str, Any]]) -> Figure:
    """A plane if two numbers tell the patches apart, a curve if one does, and otherwise a row per patch."""
    rows = list(points.values())
    varying = [label for label in labels if len({row["values"][label] for row in rows}) > 1]
    places = [tuple(row["values"][label] for label in varying) for row in rows]
    numeric = not any(isinstance(value, str) for place in places for value in place)
    columns = {key: np.array([row.get(key) for row in rows], float) for key in (*_KINDS, *_EXPECTED)}
    if numeric and len(varying) in (1, 2) and len(set(places)) == len(places):
        return (_curve if len(varying) == 1 else _plane)(varying, np.array(places).T, columns)
    figure = new_figure(8, 1.5 + 0.16 * len(rows))
    axes = figure.subplots()
    for (key, label), marker in zip({**_KINDS, "cls_expected": "expected CLs"}.items(), "os|", strict=True):
        axes.plot(columns[key], range(len(rows)), marker, label=label, markersize=4)
    axes.axvline(1, color="0.5")
    axes.set_yticks(range(len(rows)), [shortened(name) for name in points], fontsize=8)
    axes.set(xlabel="upper limit on the POI", ylim=(len(rows), -1))
    _logarithmic(axes.set_xscale, axes.xaxis)
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    return figure


def _logarithmic(set_scale: Any, axis: Any) -> None:
    set_scale("log")
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter("")


def _curve(labels: Sequence[str], places: np.ndarray, columns: Mapping[str, np.ndarray]) -> Figure:
    order, figure = np.argsort(places[0]), new_figure(7, 4.5)
    x, axes = places[0][order], figure.subplots()
    band = (columns[f"cls_expected_{side}1"][order] for side in ("minus", "plus"))
    axes.fill_between(x, *band, color="#b9e2a5", label="expected ± 1σ")
    axes.plot(x, columns["cls_expected"][order], "k--", label="expected CLs")
    for key, label in _KINDS.items():
        axes.plot(x, columns[key][order], "o-", label=label)
    axes.axhline(1, color="0.5")
    axes.set(xlabel=labels[0], ylabel="upper limit on the POI")
    _logarithmic(axes.set_yscale, axes.yaxis)
    axes.legend(frameon=False)
    return figure


def _plane(labels: Sequence[str], places: np.ndarray, columns: Mapping[str, np.ndarray]) -> Figure:
    figure, norm = new_figure(14, 6.2), TwoSlopeNorm(0, -1.5, 1.5)
    for axes, (key, title) in zip(figure.subplots(1, 2, sharey=True), _KINDS.items(), strict=True):
        axes.use_sticky_edges, known = False, columns[key] > 0
        dots = axes.scatter(
            *places[:, known],
            c=np.log10(columns[key][known]),
            cmap="RdBu",
            norm=norm,
            edgecolors="0.3",
            zorder=3,
        )
        axes.plot(*places[:, ~known], "kx")
        for each, style in {key: "-", **(_EXPECTED if key == "cls_observed" else {})}.items():
            _contour(axes, places, columns[each], style)
        axes.set(xlabel=labels[0], ylabel=labels[1], title=title)
    bar = figure.colorbar(dots, ax=figure.axes, extend="both", label="upper limit on the POI")
    bar.set_ticks(np.log10([0.1, 0.3, 1, 3, 10]).tolist(), labels=["0.1", "0.3", "1", "3", "10"])
    styles: dict[Any, str] = {"-": "limit = 1", "--": "expected", ":": "expected ± 1σ"}
    handles = [Line2D([], [], color="k", linestyle=style, label=label) for style, label in styles.items()]
    handles.append(Line2D([], [], color="k", marker="x", linestyle="", label="no result"))
    figure.legend(handles=handles, loc="outside upper center", ncols=4, frameon=False)
    return figure


def _contour(axes: Any, places: np.ndarray, limits: np.ndarray, style: str) -> None:
    """Where the limit is 1, by linear interpolation of its logarithm."""
    known = limits > 0
    x, y, z = *places[:, known], np.log10(limits[known])
    if len(z) >= 3 and z.min() < 0 < z.max() and np.linalg.matrix_rank([x - x[0], y - y[0]]) == 2:
        axes.tricontour(Triangulation(x, y), z, [0], colors="k", linestyles=style, linewidths=1.2)
