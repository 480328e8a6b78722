"""What a report says. Each function works out one section."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from dualmode.errors import InputError
from dualmode.figures.draws import Draws
from dualmode.figures.profiles import profile as draw_profile
from dualmode.figures.style import Style
from dualmode.histfactory.analysis.cls_curves import cls_curve
from dualmode.histfactory.analysis.credible import limit_from
from dualmode.histfactory.analysis.goodness import goodness_of_fit
from dualmode.histfactory.analysis.hypotheses import significance
from dualmode.histfactory.analysis.impacts import breakdown, ranking
from dualmode.histfactory.analysis.posterior_impacts import impacts_in
from dualmode.histfactory.analysis.results import ROWS
from dualmode.histfactory.analysis.stacks import MOST_WITH_ERRORS, by_position
from dualmode.histfactory.analysis.yield_tables import yield_table
from dualmode.histfactory.likelihood import Likelihood
from dualmode.histfactory.plots import impacts, limits
from dualmode.histfactory.plots.estimates import draws_for
from dualmode.histfactory.plots.sets import fit_figures, free_poi_name, posterior_figures
from dualmode.histfactory.report.sheets import Cell, Measured, Number, Sheet
from dualmode.optimize.profiles import interval, profile
from dualmode.optimize.result import Fit
from dualmode.sampling.sampled import Sampled
from dualmode.tables import counted, rounded_to, with_error

_PROFILE_POINTS, _PROFILE_REACH = 25, 2.7  # the latter in lengths of the 68% interval's sides

_OF_THE_FIT = {
    "prefit": "The data and the yields before the fit. The band is what the constraints allow.",
    "postfit": "The data and the yields after the fit. The band includes the parameters' correlations.",
    "pulls": "The data pull a parameter that is far from 0, and constrain one whose bar is short.",
    "correlations": "The strongest correlations at the best fit.",
}
_OF_THE_POSTERIOR = {
    "poi": "The posterior of the parameter of interest.",
    "corner": "The dark and the light regions hold 68% and 95% of the posterior.",
    "impacts": "How the parameter of interest follows the others. Impacts within the noise are not ranked.",
    "yields": "The data and the posterior mean of the yields.",
    "predictive": "The counts that repeats of the experiment would give. A p near 0 means a poor model.",
    "pulls": "Each parameter's posterior beside its constraint.",
    "correlations": "The strongest correlations of the posterior.",
    "traces": "The chains of the parameters that mix worst. They should overlap, without drifts or crosses.",
}


class Picture(NamedTuple):
    name: str
    """Of its file."""
    caption: str
    draw: Callable[[], Figure]


@dataclass
class Section:
    """It is filled in step by step, so that a step which fails costs only what follows from it."""

    title: str
    findings: dict[str, str] = field(default_factory=dict)
    """For the summary at the top of the page."""
    pictures: list[Picture] = field(default_factory=list)
    sheets: list[Sheet] = field(default_factory=list)


def add_fit(section: Section, model: Likelihood, fit: Fit, style: Style) -> None:
    figures = fit_figures(model, fit, style)
    section.pictures += [Picture(name, _OF_THE_FIT[name], draw) for name, draw in figures.items()]
    section.findings["Fit"] = "converged" if fit.converged else "did NOT converge"
    rows: list[list[Cell]] = [
        [name, Measured(value, error), _remark(error, is_held)]
        for name, value, error, is_held in zip(model.par_names, fit.pars, fit.errors, model.held, strict=True)
    ]
    caption = "The best fit, with errors from the Hessian"
    section.sheets.append(Sheet("parameters", caption, ["parameter", "value", "remark"], rows))
    section.sheets.append(_yields(model, fit if fit.converged and len(rows) <= MOST_WITH_ERRORS else None))


def add_goodness(section: Section, model: Likelihood) -> None:
    """A model that can match every bin has none, which is no fault."""
    try:
        found = goodness_of_fit(model)
    except InputError as error:
        section.findings["Goodness of fit"] = f"not tested: {error}"
        return
    basis = f"{found.statistic:.3g} for {counted(found.dof, 'degree')} of freedom"
    section.findings["Goodness of fit"] = f"p = {found.p_value:.2g} ({basis})"


def add_profile(section: Section, model: Likelihood, style: Style) -> None:
    found = interval(model)
    if not np.isfinite(found).all():
        section.findings[found.name] = "left open by the data"
        return
    down, up = found.best - found.lower, found.upper - found.best
    precision = min(side for side in (down, up) if side > 0)
    best, lower, upper = (rounded_to(value, precision) for value in (found.best, *found))
    ends = [
        f"{end} (its bound)" if is_bound else end
        for end, is_bound in zip((lower, upper), found.bounded, strict=True)
    ]
    section.findings[found.name] = f"{best}, with a 68% interval from {ends[0]} to {ends[1]}"
    reach = np.clip(found.best + _PROFILE_REACH * np.array([-down, up]), *model.bounds[model.free_poi()])
    curve = profile(model, {found.name: np.linspace(reach[0], reach[1], _PROFILE_POINTS)})
    caption = "The profile likelihood. Every other parameter is fitted again at each point."
    section.pictures.append(Picture("profile", caption, partial(draw_profile, curve, style=style)))


def add_significance(section: Section, model: Likelihood) -> None:
    found = significance(model)
    section.findings["Significance"] = f"{found.observed:.2f}σ (expected {found.expected:.2f}σ)"


def add_limit(section: Section, model: Likelihood, style: Style) -> None:
    curve = cls_curve(model)
    observed, expected = curve.limit
    section.findings["95% CLs limit"] = f"{curve.poi} < {observed:#.3g} (expected {expected[2]:#.3g})"
    caption = "CLs by the asymptotic formulae. Values are excluded where the curve is below the red line."
    section.pictures.append(Picture("cls", caption, partial(limits.cls_curve, curve, style=style)))
    precision = (expected[3] - expected[1]) / 2
    rows: list[list[Cell]] = [
        [row, Number(value, precision)] for row, value in zip(ROWS, (observed, *expected), strict=True)
    ]
    section.sheets.append(Sheet("limits", "The 95% CLs upper limits", ["limit", curve.poi], rows))


def add_ranking(section: Section, model: Likelihood, style: Style) -> None:
    found = ranking(model)
    if not found:
        return
    caption = "How far the parameter of interest moves when another is held above or below its best value."
    section.pictures.append(Picture("ranking", caption, partial(impacts.ranking, model, found, style=style)))
    precision = np.nanmax(np.abs([0, *(shift for each in found.values() for shift in each[2:])])) / 10
    rows: list[list[Cell]] = [
        [name, Measured(each.value, each.error), *(Number(shift, precision) for shift in each[2:])]
        for name, each in found.items()
    ]
    header = ["parameter", "value", "pre-fit down", "pre-fit up", "post-fit down", "post-fit up"]
    section.sheets.append(Sheet("ranking", f"The shifts of {found.poi}", header, rows))


def add_breakdown(section: Section, model: Likelihood) -> None:
    found = breakdown(model)
    if found["total"].error:
        shares = list(found.values())
    else:  # on its bound, the Hessian gives the POI no error to share out
        shares = [share._replace(error=np.nan) for share in found.values()]
    rows: list[list[Cell]] = [
        [name, *(Number(part, max(found["total"])) for part in share)]
        for name, share in zip(found, shares, strict=True)
    ]
    caption = f"The uncertainty of {found.poi}, by groups of parameters"
    section.sheets.append(Sheet("breakdown", caption, ["group", "error", "down", "up"], rows))


def add_posterior(section: Section, model: Likelihood, sampled: Sampled, style: Style) -> None:
    """`model` has the priors."""
    summaries, (chains, length) = sampled.summaries(), sampled.diverging.shape
    section.findings["Sampling"] = f"{chains} × {length:,} draws, {sampled.diverging.sum()} divergent"
    rows: list[list[Cell]] = [
        [
            name,
            *(Number(value, each.sd) for value in (each.mean, each.sd, each.lower, each.upper)),
            Number(each.ess_bulk, 10),
            Number(each.r_hat, 0.01),
        ]
        for name, each in summaries.items()
    ]
    header = ["parameter", "mean", "sd", "2.5%", "97.5%", "ESS", "R-hat"]
    section.sheets.append(Sheet("posterior", "The posterior of each free parameter", header, rows))

    draws, limit = draws_for(model, sampled.posterior()), None
    poi = free_poi_name(model)
    if poi is not None:
        limit = limit_from(model, sampled.draws_of(poi))
        section.findings[f"Posterior of {poi}"] = with_error(summaries[poi].mean, summaries[poi].sd)
        remark = ", set by the prior's bound" if limit.set_by_bound else ""
        section.findings["95% credible limit"] = (
            f"{poi} < {rounded_to(limit.value, 10 * limit.error)}{remark}"
        )
    figures = posterior_figures(model, draws, limit, style)
    section.pictures += [
        Picture(f"posterior_{name}", caption, figures[name])
        for name, caption in _OF_THE_POSTERIOR.items()
        if name in figures
    ]
    if "impacts" in figures:
        impacts_sheet = _posterior_impacts(model, draws)
        if impacts_sheet.rows:
            section.sheets.append(impacts_sheet)


def _remark(error: float, is_held: bool) -> str:
    if is_held:
        return "fixed"
    return {0.0: "on its bound", np.inf: "left open"}.get(error, "")


def _yields(model: Likelihood, fit: Fit | None) -> Sheet:
    numbered, numbers = by_position(model)
    stages = {
        "pre-fit": yield_table(numbered),
        **({} if fit is None else {"post-fit": yield_table(numbered, fit)}),
    }
    rows: list[list[Cell]] = []
    for (channel, samples), count in zip(numbers.items(), stages["pre-fit"].observed.tolist(), strict=True):
        for sample, number in samples.items():
            rows.append(
                [channel, sample, *(Measured(*table[channel, number]) for table in stages.values()), ""]
            )
        totals = (Measured(*table[channel]) for table in stages.values())
        rows.append(
            [channel, "(total)", *totals, Number(count, 10 if count.is_integer() else count**0.5 / 10)]
        )
    return Sheet("yields", "The yields in each channel", ["channel", "sample", *stages, "observed"], rows)


def _posterior_impacts(model: Likelihood, draws: Draws) -> Sheet:
    found = impacts_in(model, draws.chains)
    rows: list[list[Cell]] = [
        [name, Measured(each.mean, each.sd), Measured(each.shift, each.shift_error)]
        for name, each in found.items()
    ]
    caption = f"The shifts of {found.poi} that stand out from the Monte Carlo noise"
    return Sheet("posterior_impacts", caption, ["parameter", "posterior", "shift"], rows)
