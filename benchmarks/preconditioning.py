"""NumPyro's gradients per effective sample of the worst parameter, with and without preconditioning."""

import numpy as np

import dualmode_numpyro
import harness
from dualmode import histfactory
from dualmode.sampling.sampled import Sampled
from dualmode.sampling.settings import Settings


def run(model: histfactory.Model, seed: int, draws: int, precondition: bool) -> tuple[float, np.ndarray]:
    """Gradients after warm-up per bulk ESS; and each free parameter's mean, sd and ESS."""
    result = dualmode_numpyro.sample(model, draws=draws, seed=seed, precondition=precondition, progress=False)
    names = [model.par_names[index] for index in histfactory.partition(model).default]
    summaries = Sampled.of(result, names, Settings(draws=draws)).summaries().values()
    moments = np.array([(each.mean, each.sd, each.ess_bulk) for each in summaries]).T
    return float(result["sample_stats"]["n_steps"].sum()) / moments[2].min(), moments


def main() -> None:
    parser = harness.workspace_parser(__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--draws", type=int, default=2000)
    arguments = parser.parse_args()
    harness.describe_machine()
    columns = ["workspace", "default", "preconditioned", "× fewer", "largest shift of a mean, in MC errors"]
    table = harness.Table("Gradients per effective sample", columns)
    for path in harness.workspaces(arguments):
        model, costs, means, variances = histfactory.load(path), [], [], []
        for precondition in (False, True):
            runs = [run(model, seed, arguments.draws, precondition) for seed in range(arguments.seeds)]
            mean, sd, ess = np.stack([moments for _, moments in runs], axis=1)
            costs.append(float(np.median([cost for cost, _ in runs])))
            means.append(mean.mean(0))
            variances.append((sd**2 / ess).mean(0) / len(runs))
        shift = np.abs(means[0] - means[1]) / np.sqrt(sum(variances))
        table.add(path.stem, [*costs, costs[0] / costs[1], shift.max()])


if __name__ == "__main__":
    main()
