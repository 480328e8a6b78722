"""A profile likelihood in one or two parameters."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from scipy import interpolate

from dualmode.arrays import Floats
from dualmode.errors import InputError
from dualmode.figures.canvas import BLUE, PALE_BLUE, drawing, with_errors, with_minus
from dualmode.figures.style import PLAIN, Style, require_style
from dualmode.optimize.profiles import ONE_SIGMA, Profile
from dualmode.tables import rounded_to

_Q = r"$-2\,\Delta\ln L$"
_HIGHEST = 10.0
_REGIONS = -2 * np.log1p(-np.array([ONE_SIGMA, 0.95]))  # the quantiles of χ² with two degrees of freedom
_FINE = 400
_LONGEST_STEP = 1.5  # in standard deviations, between points from which an interval is read


def profile(result: Profile, *, style: Style = PLAIN) -> Figure:
    """What `dualmode.profile` found: a curve with its 68% interval, or the 68% and 95% regions of a pair."""
    require_style(style)
    if not isinstance(result, Profile):
        raise TypeError(f"this draws what dualmode.profile returns, not {type(result).__name__}")
    grids, places = zip(*(np.unique(axis, return_index=True) for axis in result.values.values()), strict=True)
    if min(map(len, grids)) < 2:
        raise InputError("a profile needs two values of each parameter to be drawn; give more")
    q, labels = result.q[np.ix_(*places)], [style.label(name) for name in result.values]
    with drawing(style, 6.4, 4.8) as figure:
        axes = figure.subplots()
        if len(grids) == 1:
            [best] = result.best.values()
            _draw_curve(axes, grids[0], q, best, labels[0])
        else:
            _draw_regions(axes, grids, q, list(result.best.values()))
        axes.set(xlabel=labels[0], ylabel=(*labels, _Q)[1])
    return figure


def _draw_curve(axes: Axes, x: Floats, q: Floats, best: float, label: str) -> None:
    """Between the points it follows the signed root of q, which is nearly a straight line."""
    is_known, fine = np.isfinite(q), np.linspace(x[0], x[-1], _FINE)
    roots = np.full(_FINE, np.nan)
    is_dense = False
    if is_known.sum() > 1:
        signed = np.sign(x - best)[is_known] * np.sqrt(np.maximum(q[is_known], 0))
        roots = interpolate.PchipInterpolator(x[is_known], signed, extrapolate=False)(fine)
        is_near = (signed[:-1] <= 1) & (signed[1:] >= -1)
        is_dense = bool((np.diff(signed)[is_near] < _LONGEST_STEP).all())
        roots[np.interp(fine, x, ~is_known) > 0] = np.nan
    axes.plot(fine, roots**2, color=BLUE, linewidth=2, label=_describe(label, best, fine, roots, is_dense))
    axes.plot(x[is_known], q[is_known], ".", color=BLUE, markersize=5)
    top = min(_HIGHEST, max(1.3 * float(q[is_known].max(initial=0)), 1.5))
    for sigmas in (1, 2):
        if sigmas**2 < top:
            axes.axhline(sigmas**2, color="0.5", linestyle=":", linewidth=1)
            axes.text(
                1.01, sigmas**2, f"{sigmas}σ", transform=axes.get_yaxis_transform(), va="center", color="0.35"
            )
    axes.set(xlim=(x[0], x[-1]), ylim=(0, top))
    axes.legend(loc="upper center", fontsize=13, handlelength=0, borderaxespad=1)


def _describe(label: str, best: float, fine: Floats, roots: Floats, is_dense: bool) -> str:
    """With the 68% interval, if the curve crosses 1 just once on each side, and has enough points there."""
    gaps = np.abs(roots) - 1
    before = np.flatnonzero(gaps[:-1] * gaps[1:] < 0)
    ends = fine[before] + (fine[1] - fine[0]) * gaps[before] / (gaps[before] - gaps[before + 1])
    if not is_dense or len(ends) != 2 or not ends[0] < best < ends[1]:
        return f"best at {label} = {with_minus(rounded_to(best, (fine[-1] - fine[0]) / 10))}"
    return f"{label} = {with_errors(best, best - ends[0], ends[1] - best)}"


def _draw_regions(axes: Axes, grids: tuple[Floats, ...], q: Floats, best: list[float]) -> None:
    x, y = grids
    if np.isfinite(q).all():  # a spline would smear a wall or a failed fit over its neighbours
        spline = interpolate.RectBivariateSpline(x, y, q, kx=min(3, len(x) - 1), ky=min(3, len(y) - 1))
        x, y = (np.linspace(grid[0], grid[-1], _FINE // 2) for grid in grids)
        q = spline(x, y)
    heights = np.clip(q.T, 0, 1e3)
    axes.contourf(x, y, heights, [-1, *_REGIONS], colors=[BLUE, PALE_BLUE], zorder=0)
    axes.plot(*best, "+", color="black", markersize=11, markeredgewidth=2)
    handles = [
        Line2D([], [], color="black", marker="+", markersize=10, markeredgewidth=2, ls="", label="best fit"),
        Patch(color=BLUE, label="68% CL"),
        Patch(color=PALE_BLUE, label="95% CL"),
    ]
    axes.legend(handles=handles, loc="lower right", bbox_to_anchor=(1, 1), ncols=3, borderaxespad=0)
