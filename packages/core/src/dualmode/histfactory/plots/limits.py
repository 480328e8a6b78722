"""The CLs curve, with its green and yellow bands."""

from matplotlib.figure import Figure

from dualmode.figures.canvas import GREEN, RED, YELLOW, drawing
from dualmode.figures.style import PLAIN, Style, require_style
from dualmode.histfactory.analysis.cls_curves import CLsCurve


def cls_curve(result: CLsCurve, *, style: Style = PLAIN) -> Figure:
    """What `dualmode.cls_curve` found: observed and expected CLs against the POI, and the limits."""
    require_style(style)
    if not isinstance(result, CLsCurve):
        raise TypeError(f"this draws what dualmode.cls_curve returns, not {type(result).__name__}")
    x, poi, limit = result.values, style.label(result.poi), result.limit
    minus2, minus1, median, plus1, plus2 = result.expected.T
    with drawing(style, 6.4, 4.8) as figure:
        axes = figure.subplots()
        data = "Asimov data" if result.is_asimov else "Observed"
        axes.plot(x, result.observed, color="black", linewidth=2, label=f"{data}: < {limit.observed:#.3g}")
        axes.plot(x, median, "k--", linewidth=1.5, label=f"Expected: < {limit.expected[2]:#.3g}")
        axes.fill_between(x, minus1, plus1, color=GREEN, linewidth=0, zorder=0.5, label="Expected ± 1σ")
        axes.fill_between(x, minus2, plus2, color=YELLOW, linewidth=0, zorder=0, label="Expected ± 2σ")
        axes.axhline(1 - result.level, color=RED, linewidth=1.2)
        axes.set(xlabel=poi, ylabel=r"$\mathrm{CL}_\mathrm{s}$", ylim=(0, 1.05))
        axes.margins(x=0)
        title = f"{100 * result.level:.4g}% CL, asymptotic"
        axes.legend(title=title, borderaxespad=1.2)
    return figure
