"""A sampler's divergences at its defaults, and its gradients per effective sample of the worst parameter."""

import argparse
import json
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import dualmode as dm
import harness
from dualmode.sampling.convergence import convergence
from dualmode.sampling.registry import find_sampler


def models(arguments: argparse.Namespace) -> Iterator[tuple[str, dm.histfactory.Model]]:
    for path in harness.workspaces(arguments):
        if not arguments.patchset:
            yield path.stem, dm.histfactory.load(path)
            continue
        patchset = json.loads(arguments.patchset.read_text())
        for name in (patch["metadata"]["name"] for patch in patchset["patches"]):
            yield name, dm.histfactory.load(path, patchset=patchset, patch=name)


def main() -> None:
    parser = harness.workspace_parser(__doc__)
    parser.add_argument("--sampler", default="native")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--patchset", type=Path, help="run each of its patches")
    arguments = parser.parse_args()
    harness.describe_machine()
    warnings.simplefilter("ignore", dm.ConvergenceWarning)
    sample = find_sampler(arguments.sampler)
    columns = ["workspace", "divergent, in all", "gradients per ESS, median", "worst seed"]
    table = harness.Table(f"{arguments.sampler}, over {arguments.seeds} seeds", columns)
    for name, model in models(arguments):
        divergent, costs = 0, []
        for seed in range(arguments.seeds):
            result = sample(model, seed=seed, progress=False)
            ess = convergence(np.asarray(result["posterior"]["pars"])[..., ~model.held]).ess_bulk
            divergent += int(result["sample_stats"]["diverging"].sum())
            costs.append(float(result["sample_stats"]["n_steps"].sum()) / ess.min())
        table.add(name, [divergent, float(np.median(costs)), max(costs)])
    print(f"\n{sum(table.column('divergent, in all')):.0f} transitions diverged.")


if __name__ == "__main__":
    main()
