"""Plots that show whether to trust a posterior."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from dualmode.histfactory.likelihood import Likelihood
from dualmode.histfactory.plots import channels, parameters
from dualmode.histfactory.plots.figures import drawing, save
from dualmode.storage import writable_folder

if TYPE_CHECKING:
    from dualmode.sampling.posterior import Posterior


def save_plots(
    model: Likelihood, posterior: "Posterior", folder: str | os.PathLike[str], *, limit: float | None = None
) -> list[Path]:
    """Writes PNG files for what any `sample` gives for `model`, and returns their paths.

    They are `yields`, `pulls`, `correlations` and `traces`, and with a free POI `impacts` and `poi`, which
    marks `limit` if it is given.
    """
    folder = writable_folder(folder)
    draws = parameters.Draws.of(model, posterior)
    plots = {
        "yields": lambda: channels.yields(model, draws.flat),
        "pulls": lambda: parameters.pulls(draws),
        "correlations": lambda: parameters.correlations(draws),
        "traces": lambda: parameters.traces(draws, posterior),
    }
    if draws.poi is not None:
        plots["impacts"] = lambda: parameters.impacts(draws)
        plots["poi"] = lambda: parameters.poi(draws, limit)
    with drawing():
        return [save(plot(), folder / f"{name}.png") for name, plot in plots.items()]
