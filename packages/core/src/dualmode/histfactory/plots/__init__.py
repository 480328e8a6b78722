"""Plots that show whether to trust a posterior."""

import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, SupportsFloat

from dualmode.histfactory.draws import doubt_about_yields, yields_in
from dualmode.histfactory.likelihood import Likelihood
from dualmode.histfactory.plots import channels, parameters
from dualmode.histfactory.plots.figures import drawing, save
from dualmode.storage import writable_folder

if TYPE_CHECKING:
    from dualmode.sampling.posterior import Posterior


def save_plots(
    model: Likelihood,
    posterior: "Posterior",
    folder: str | os.PathLike[str],
    *,
    limit: SupportsFloat | None = None,
    yields: Mapping[str, str] | None = None,
) -> list[Path]:
    """Writes PNG files for what any `sample` gives for `model`, and returns their paths.

    They are `yields`, `pulls`, `correlations` and `traces`, and with a free POI `impacts` and `poi`, which
    marks `limit` if it is given. If a model of your own used `with_yields`, `yields` names the posterior's
    variable that holds each such sample's yields.
    """
    folder = writable_folder(folder)
    draws = parameters.Draws.of(model, posterior)
    if yields:
        model = model.with_yields(yields_in(posterior, yields))
    doubt = doubt_about_yields(model.binned, posterior, vouched_for=yields is not None)
    if doubt:
        warnings.warn(
            f"yields.png shows the workspace's nominal yields, but {doubt}. Record them as a deterministic "
            "variable and pass yields={sample: its name}; or pass the model that has them, if they are "
            "constant; or yields={} if none were replaced.",
            stacklevel=2,
        )
    plots = {
        "yields": lambda: channels.yields(model, draws.flat, caveat=doubt),
        "pulls": lambda: parameters.pulls(draws),
        "correlations": lambda: parameters.correlations(draws),
        "traces": lambda: parameters.traces(draws, posterior),
    }
    if draws.poi is not None:
        plots["impacts"] = lambda: parameters.impacts(draws)
        plots["poi"] = lambda: parameters.poi(draws, None if limit is None else float(limit))
    with drawing():
        return [save(plot(), folder / f"{name}.png") for name, plot in plots.items()]
