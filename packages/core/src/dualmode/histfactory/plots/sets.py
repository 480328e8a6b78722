"""The sets of figures that the commands write, by the names of their files."""

import os
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, SupportsFloat, TypeAlias

import numpy as np
from matplotlib.figure import Figure

from dualmode.figures.canvas import require_format, save
from dualmode.figures.correlations import Correlated, correlations
from dualmode.figures.draws import Draws
from dualmode.figures.posteriors import corner, marginal, traces
from dualmode.figures.profiles import profile
from dualmode.figures.style import PLAIN, Style, require_style
from dualmode.histfactory.analysis.cls_curves import CLsCurve
from dualmode.histfactory.analysis.impacts import Ranking
from dualmode.histfactory.analysis.posterior_impacts import impacts_in
from dualmode.histfactory.analysis.stacks import MOST_WITH_ERRORS
from dualmode.histfactory.draws import doubt_about_yields, yields_in
from dualmode.histfactory.likelihood import Likelihood
from dualmode.histfactory.plots import channels
from dualmode.histfactory.plots.estimates import draws_for
from dualmode.histfactory.plots.impacts import impacts, ranking
from dualmode.histfactory.plots.limits import cls_curve
from dualmode.histfactory.plots.pulls import pulls
from dualmode.optimize.profiles import Profile
from dualmode.optimize.result import Fit
from dualmode.storage import writable_folder

if TYPE_CHECKING:
    from dualmode.sampling.posterior import Posterior

Figures: TypeAlias = dict[str, Callable[[], Figure]]
"""Each is drawn only when it is wanted, so that just one is in memory."""

_IN_A_CORNER = 5
_FEWEST_FOR_IMPACTS = 4  # draws


def save_plots(
    model: Likelihood,
    posterior: "Posterior",
    folder: str | os.PathLike[str],
    *,
    limit: SupportsFloat | None = None,
    yields: Mapping[str, str] | None = None,
    style: Style = PLAIN,
    image: str = "png",
) -> list[Path]:
    """Writes the figures of what any `sample` gives for `model`, and returns their paths.

    They are `yields`, `pulls`, `correlations`, `traces`, `predictive` and `corner`, and with a free POI
    `impacts` and `poi`, which marks `limit` if it is given. `image` is "png", "pdf" or "svg". If a model of
    your own used `with_yields`, `yields` names the posterior's variable that holds each such sample's yields.
    """
    require_style(style)
    require_format(image)
    folder = writable_folder(folder)
    draws = draws_for(model, posterior)
    if yields:
        model = model.with_yields(yields_in(posterior, yields))
    doubt = doubt_about_yields(model.binned, posterior, vouched_for=yields is not None)
    if doubt:
        warnings.warn(
            f"yields.{image} shows the workspace's nominal yields, but {doubt}. Record them as a "
            "deterministic variable and pass yields={sample: its name}; or pass the model that has them, "
            "if they are constant; or yields={} if none were replaced.",
            stacklevel=2,
        )
    caveat = f"Nominal yields, but {doubt}" if doubt else ""
    return save_all(posterior_figures(model, draws, limit, style, caveat), folder, image)


def save_all(figures: Figures, folder: Path, image: str) -> list[Path]:
    return [save(draw(), folder / f"{name}.{image}") for name, draw in figures.items()]


def posterior_figures(
    model: Likelihood, draws: Draws, limit: SupportsFloat | None, style: Style, caveat: str = ""
) -> Figures:
    poi = free_poi_name(model)
    free = [name for name, is_held in zip(model.par_names, model.held, strict=True) if not is_held]
    stuck = None if len(draws.moving) else free[:1]  # so that a run that never moved still shows it
    figures: Figures = {
        "yields": partial(channels.yields, model, draws, caveat=caveat, style=style),
        "pulls": partial(pulls, model, draws, style=style),
        "correlations": partial(correlations, draws, first=poi, style=style),
        "traces": partial(traces, draws, stuck, first=poi, style=style),
        "predictive": partial(channels.predictive, model, draws, caveat=caveat, style=style),
        "corner": lambda: corner(draws, stuck or _closest_to(poi, draws), style=style),
    }
    if poi is not None:
        if len(draws.flat) >= _FEWEST_FOR_IMPACTS:
            figures["impacts"] = lambda: impacts(model, impacts_in(model, draws.chains), style=style)
        bounds = model.bounds[model.free_poi()].tolist()
        figures["poi"] = partial(marginal, draws, poi, limit=limit, bounds=bounds, style=style)
    return figures


def fit_figures(model: Likelihood, fit: Fit, style: Style) -> Figures:
    """A fit that failed has only the yields from before it."""
    figures: Figures = {"prefit": partial(channels.yields, model, style=style)}
    if fit.converged:
        figures["postfit"] = partial(channels.yields, model, fit, style=style)
        figures["pulls"] = partial(pulls, model, fit, style=style)
        if len(fit.names) <= MOST_WITH_ERRORS:
            figures["correlations"] = partial(correlations, fit, first=free_poi_name(model), style=style)
    return figures


def figure_of(model: Likelihood, result: Profile | Ranking | CLsCurve, style: Style) -> Figures:
    if isinstance(result, Profile):
        return {"profile": partial(profile, result, style=style)}
    if isinstance(result, Ranking):
        return {"ranking": partial(ranking, model, result, style=style)}
    return {"cls": partial(cls_curve, result, style=style)}


def free_poi_name(model: Likelihood) -> str | None:
    """None if the model has no POI, or holds it."""
    poi = model.poi_index
    return None if poi is None or model.held[poi] else model.par_names[poi]


def _closest_to(poi: str | None, draws: Draws) -> list[str] | None:
    """The POI, and then the parameters that are most correlated with it."""
    if poi is None:
        return None
    correlated, own = Correlated.of(draws), np.array([draws.names.index(poi)])
    parts = np.array_split(correlated.moving, len(correlated.moving) // 500 + 1)
    sizes = np.abs(np.concatenate([correlated.block(own, part)[0] for part in parts]))
    closest = [draws.names[index] for index in correlated.moving[np.argsort(-sizes)[:_IN_A_CORNER]]]
    return list(dict.fromkeys([poi, *closest]))[:_IN_A_CORNER]
