"""A sampler's divergences at its defaults, and its gradients per effective sample of the worst parameter."""

import warnings

import numpy as np

import dualmode as dm
import harness
from dualmode.sampling.convergence import convergence
from dualmode.sampling.registry import find_sampler


def main() -> None:
    parser = harness.workspace_parser(__doc__)
    parser.add_argument("--sampler", default="native")
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    harness.describe_machine()
    warnings.simplefilter("ignore", dm.ConvergenceWarning)
    sample = find_sampler(arguments.sampler)
    columns = ["workspace", "divergent, in all", "gradients per ESS, median", "worst seed"]
    table = harness.Table(f"{arguments.sampler}, over {arguments.seeds} seeds", columns)
    for path in harness.workspaces(arguments):
        model, divergent, costs = dm.histfactory.load(path), 0, []
        for seed in range(arguments.seeds):
            result = sample(model, seed=seed, progress=False)
            ess = convergence(np.asarray(result["posterior"]["pars"])[..., ~model.held]).ess_bulk
            divergent += int(result["sample_stats"]["diverging"].sum())
            costs.append(float(result["sample_stats"]["n_steps"].sum()) / ess.min())
        table.add(path.stem, [divergent, float(np.median(costs)), max(costs)])


if __name__ == "__main__":
    main()
