"""Figures from results. Each function returns a Matplotlib figure, whose `savefig` writes PDF, SVG or PNG."""

from dualmode.figures.correlations import correlations
from dualmode.figures.posteriors import corner, marginal, traces
from dualmode.figures.profiles import profile
from dualmode.figures.style import Axis, Style, read_style
from dualmode.histfactory.plots.channels import predictive, yields
from dualmode.histfactory.plots.grid import exclusion
from dualmode.histfactory.plots.impacts import impacts, ranking
from dualmode.histfactory.plots.limits import cls_curve
from dualmode.histfactory.plots.pulls import pulls

__all__ = [
    "Axis",
    "Style",
    "cls_curve",
    "corner",
    "correlations",
    "exclusion",
    "impacts",
    "marginal",
    "predictive",
    "profile",
    "pulls",
    "ranking",
    "read_style",
    "traces",
    "yields",
]
