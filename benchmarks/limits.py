"""Times one CLs value beside pyhf."""

import json
import time
from pathlib import Path
from typing import Any

import numpy as np
import pyhf

import dualmode as dm
import harness


def time_cls(path: Path) -> None:
    workspace = pyhf.Workspace(json.loads(path.read_text()), validate=False)
    peer, model, found = workspace.model(validate=False), dm.histfactory.load(path), {}

    def hypotest() -> Any:
        return pyhf.infer.hypotest(1.0, workspace.data(peer), peer, return_expected_set=True)

    ways = {
        "pyhf, JAX and SciPy at tolerance 1e-10": (
            "jax",
            pyhf.optimize.scipy_optimizer(tolerance=1e-10),
            hypotest,
        ),
        "pyhf, JAX and SciPy as they come": ("jax", "scipy", hypotest),
        "pyhf with PyhfOptimizer": ("numpy", dm.PyhfOptimizer(), hypotest),
        "dm.cls": ("numpy", "scipy", lambda: dm.cls(model, 1.0)),
    }
    times: dict[str, list[float]] = {name: [] for name in ways}
    for _ in range(5):  # in turns, so that all see the same machine
        for name, (backend, optimiser, test) in ways.items():
            pyhf.set_backend(backend, optimiser)
            began, values = time.perf_counter(), np.hstack(test())
            times[name].append(time.perf_counter() - began)
            found[name] = times[name][0], float(np.median(times[name][1:] or times[name])), values
    tight, default, *ours = found.values()
    for _, _, values in ours:
        harness.require_equal("CLs", values / tight[2], np.ones(6), 1e-3)
    columns = ["by", "first call, s", "later calls, s", "× pyhf as it comes", "largest relative gap, ppm"]
    table = harness.Table(f"CLs of {path.stem} at μ = 1, observed and expected", columns)
    for name, (first, later, values) in found.items():
        table.add(name, [first, later, default[1] / later, 1e6 * np.abs(values / tight[2] - 1).max()])


if __name__ == "__main__":
    harness.describe_machine()
    time_cls(harness.published("1Lbb_700_250"))
