"""A scan's limits over the patchset's values."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import TwoSlopeNorm
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.tri import Triangulation

from dualmode.arrays import Floats
from dualmode.histfactory.plots.figures import label_plainly, new_figure, shortened

_Limits: TypeAlias = Mapping[str, Floats]
"""By the name of a limit, its value for each patch, or NaN."""

_OBSERVED_TITLES = {"credible_limit": "95% credible limit", "cls_observed": "95% CLs limit"}
_EXPECTED_STYLES = {"cls_expected": "--", "cls_expected_minus1": ":", "cls_expected_plus1": ":"}
_MARKERS = {"credible_limit": "o", "cls_observed": "s", "cls_expected": "|"}
_LIMIT_LABEL = "upper limit on the POI"


def limit_map(
    labels: Sequence[str],
    points: Mapping[str, Mapping[str, Any]],
    doubtful: Collection[str] = (),
    kind: str = "both",
) -> Figure:
    """A scan's limits, from its points by name, and the patchset's `labels`.

    It is a plane if two numbers tell the patches apart, a curve if one does, and otherwise a row per patch.
    The credible limits of the `doubtful` points get a ring. `kind` is "cls", "credible" or "both".
    """
    limits = {
        key: np.array([point.get(key) for point in points.values()], float)
        for key in (*_OBSERVED_TITLES, *_EXPECTED_STYLES)
    }
    limits["doubtful"] = np.where([name in doubtful for name in points], limits["credible_limit"], np.nan)
    titles = {
        key: title for key, title in _OBSERVED_TITLES.items() if kind in ("both", key.partition("_")[0])
    }
    values = [point["values"] for point in points.values()]
    varying = [label for label in labels if len({each[label] for each in values}) > 1]
    places = [tuple(each[label] for label in varying) for each in values]
    numeric = not any(isinstance(value, str) for place in places for value in place)
    distinct = len(set(places)) == len(places)
    if numeric and distinct and len(varying) == 1:
        return _curve(varying[0], np.ravel(places), limits, titles)
    if numeric and distinct and len(varying) == 2:
        return _plane(varying, np.transpose(places), limits, titles)
    return _rows(list(points), limits, titles)


def _rows(names: Sequence[str], limits: _Limits, titles: Mapping[str, str]) -> Figure:
    figure = new_figure(8, 1.5 + 0.16 * len(names))
    axes = figure.subplots()
    rows = range(len(names))
    expected = {"cls_expected": "expected CLs"} if "cls_observed" in titles else {}
    for key, title in {**titles, **expected}.items():
        axes.plot(limits[key], rows, _MARKERS[key], label=title, markersize=4)
    _ring(axes, limits["doubtful"], np.array(rows, float))
    axes.axvline(1, color="0.5")
    axes.set_yticks(rows, [shortened(name) for name in names], fontsize=8)
    axes.set(xlabel=_LIMIT_LABEL, ylim=(len(names), -1))
    axes.set_xscale("log")
    label_plainly(axes.xaxis)
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    return figure


def _curve(label: str, x: Floats, limits: _Limits, titles: Mapping[str, str]) -> Figure:
    order = np.argsort(x)
    x = x[order]
    limits = {key: values[order] for key, values in limits.items()}
    figure = new_figure(7, 4.5)
    axes = figure.subplots()
    if "cls_observed" in titles:
        low, high = limits["cls_expected_minus1"], limits["cls_expected_plus1"]
        axes.fill_between(x, low, high, color="#b9e2a5", label="expected ± 1σ")
        axes.plot(x, limits["cls_expected"], "k--", label="expected CLs")
    for key, title in titles.items():
        axes.plot(x, limits[key], "o-", label=title)
    _ring(axes, x, limits["doubtful"])
    axes.axhline(1, color="0.5")
    axes.set(xlabel=label, ylabel=_LIMIT_LABEL)
    axes.set_yscale("log")
    label_plainly(axes.yaxis)
    axes.legend(frameon=False)
    return figure


def _plane(labels: Sequence[str], places: Floats, limits: _Limits, titles: Mapping[str, str]) -> Figure:
    """The observed limits side by side, as colours over `places`, which has the shape (2, patch)."""
    x, y = places
    x_label, y_label = labels
    figure = new_figure(1 + 6.5 * len(titles), 6.2)
    norm = TwoSlopeNorm(vcenter=0, vmin=-1.5, vmax=1.5)  # of the limit's logarithm
    panels = figure.subplots(1, len(titles), sharey=True, squeeze=False).flat
    rings: list[Line2D] = []
    for axes, (key, title) in zip(panels, titles.items(), strict=True):
        axes.use_sticky_edges = False
        known = limits[key] > 0
        logs = np.log10(limits[key][known])
        dots = axes.scatter(x[known], y[known], c=logs, cmap="RdBu", norm=norm, edgecolors="0.3", zorder=3)
        axes.plot(x[~known], y[~known], "kx")
        _contour(axes, places, limits[key], "-")
        if key == "credible_limit":
            rings = _ring(axes, x, np.where(limits["doubtful"] > 0, y, np.nan))
        if key == "cls_observed":
            for expected, style in _EXPECTED_STYLES.items():
                _contour(axes, places, limits[expected], style)
        axes.set(xlabel=x_label, ylabel=y_label, title=title)

    ticks = [0.1, 0.3, 1, 3, 10]
    bar = figure.colorbar(dots, ax=figure.axes, extend="both", label=_LIMIT_LABEL)
    bar.set_ticks(np.log10(ticks).tolist(), labels=[str(tick) for tick in ticks])
    expected_lines = [
        Line2D([], [], color="k", linestyle="--", label="expected"),
        Line2D([], [], color="k", linestyle=":", label="expected ± 1σ"),
    ]
    handles = [
        Line2D([], [], color="k", linestyle="-", label="limit = 1"),
        *(expected_lines if "cls_observed" in titles else []),
        Line2D([], [], color="k", marker="x", linestyle="", label="no result"),
        *rings,
    ]
    figure.legend(handles=handles, loc="outside upper center", ncols=5, frameon=False)
    return figure


def _ring(axes: Axes, x: Floats, y: Floats) -> list[Line2D]:
    """Marks the places that aren't NaN as not trusted. Without any, the legend gets no entry."""
    if np.isnan(x + y).all():
        return []
    return axes.plot(x, y, "o", markersize=13, fillstyle="none", color="darkorange", label="not trusted")


def _contour(axes: Axes, places: Floats, limits: Floats, style: str) -> None:
    """Draws where the limit is 1, by linear interpolation of its logarithm."""
    known = limits > 0
    x, y = places[:, known]
    logs = np.log10(limits[known])
    if len(logs) < 3 or not logs.min() < 0 < logs.max():
        return
    on_one_line = np.linalg.matrix_rank([x - x[0], y - y[0]]) < 2
    if not on_one_line:
        axes.tricontour(Triangulation(x, y), logs, [0], colors="k", linestyles=style, linewidths=1.2)
