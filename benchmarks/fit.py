"""Times a fit with errors beside pyhf with iminuit and gradients, and checks that ours is no worse."""

import logging
import time
from pathlib import Path

import jax
import numpy as np
import pyhf
from pyhf.optimize.common import shim

import dualmode as dm
import harness


def with_pyhf(path: Path) -> tuple[np.ndarray, float, float]:
    """The best point that Minuit reaches, converged or not; the time to compile; the time to fit."""
    workspace, model = harness.load_pyhf(path)
    data, config = workspace.data(model), model.config
    start, bounds = config.suggested_init(), config.suggested_bounds()
    fixed = [(i, start[i]) for i, held in enumerate(config.suggested_fixed()) if held]
    objective = shim(pyhf.infer.mle.twice_nll, data, model, start, bounds, fixed, do_grad=True)[0]["func"]
    compiling = harness.seconds(lambda: jax.block_until_ready(objective(np.array(start))))
    pyhf.set_backend(pyhf.tensorlib, pyhf.optimize.minuit_optimizer())
    began = time.perf_counter()
    try:
        best = np.asarray(pyhf.infer.mle.fit(data, model, do_grad=True, return_uncertainties=True))[:, 0]
    except pyhf.exceptions.FailedMinimization as failure:
        print(f"(pyhf's fit of {path.stem} failed; its last point stands in)")
        best = np.asarray(failure.result.x)
    return best, compiling, time.perf_counter() - began


def main() -> None:
    paths = harness.workspaces(harness.workspace_parser(__doc__).parse_args())
    harness.describe_machine()
    logging.disable()  # pyhf would spend its time formatting a failed fit's matrices
    columns = ["workspace", "dualmode", "pyhf", "its compilation", "× pyhf"]
    table = harness.Table("A fit with errors, s", columns)
    for path in paths:
        model = dm.histfactory.load(path)
        _, *later = (harness.seconds(lambda: jax.block_until_ready(dm.fit(model))) for _ in range(4))  # noqa: B023
        fit, ours = dm.fit(model), float(np.median(later))
        best, compiling, theirs = with_pyhf(path)
        if not fit.converged or fit.logpdf < model.logpdf(best) - 1e-4:
            print(f"WORSE: on {path.stem} we reach {fit.logpdf}, and pyhf {model.logpdf(best)}")
        table.add(path.stem, [ours, theirs, compiling, theirs / ours])
    table.add_geometric_mean()


if __name__ == "__main__":
    main()
