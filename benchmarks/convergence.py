"""Fits 1,000 toys of each published workspace, free and with the POI held, and counts what goes wrong."""

import sys
import warnings
from pathlib import Path

import numpy as np

import dualmode as dm
import harness
from dualmode.histfactory.analysis.ratios import fit_pairs
from dualmode.histfactory.analysis.toy_runs import draw_toys
from dualmode.threads import usable_cores

TOYS = 1000


def with_poi(path: Path) -> dm.histfactory.Model:
    """Where there is none, the first free normalisation stands in, or else the first free parameter."""
    model = dm.histfactory.load(path)
    if model.poi_index is not None:
        return model
    merit = ~model.held * (1 + model.as_problem().scales)
    return dm.histfactory.load(path, poi=model.par_names[merit.argmax()])


def main() -> None:
    warnings.simplefilter("ignore", dm.FitWarning)
    table = harness.Table(f"Of {TOYS} toys", ["workspace", "not converged", "free fit below the held one"])
    for path in harness.all_published():
        model = with_poi(path)
        toys = draw_toys(model, np.asarray(dm.fit(model).pars), np.random.default_rng(0), TOYS)
        free, held = fit_pairs(model, toys, model.init, mu=1.0, threads=usable_cores())
        table.add(
            path.stem, [(~(free.converged & held.converged)).sum(), (free.logpdf < held.logpdf - 1e-6).sum()]
        )
    sys.exit(bool(np.any(table.rows)))


if __name__ == "__main__":
    main()
