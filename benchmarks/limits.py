"""Times one CLs value beside pyhf, and a scan of a whole patchset."""

import argparse
import json
import subprocess
import sys
import tempfile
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


def time_scan(workspace: Path, patchset: Path) -> None:
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "dualmode", "scan", workspace, "--patchset", patchset, "--out", out]
        results = []
        taken = harness.seconds(
            lambda: results.append(
                subprocess.check_output([*command, "--json", "--no-progress"], env=harness.cold(out))
            )
        )
    points = json.loads(results[0])["points"].values()
    table = harness.Table(
        "`dualmode scan`, cold",
        ["patchset", "points", "with a CLs limit", "with a warning", "least POI ESS", "s"],
    )
    limits = sum(point["cls_observed"] is not None for point in points)
    warned = sum(bool(point["warnings"]) for point in points)
    table.add(patchset.stem, [len(points), limits, warned, min(point["ess_bulk"] for point in points), taken])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["cls", "scan"])
    only = parser.parse_args().only
    harness.describe_machine()
    if only != "scan":
        time_cls(harness.published("1Lbb_700_250"))
    if only != "cls":
        time_scan(harness.published("3L_RJR_bkg"), harness.published("3L_RJR_patchset"))


if __name__ == "__main__":
    main()
