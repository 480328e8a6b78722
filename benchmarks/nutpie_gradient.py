"""Times a gradient inside nutpie, through the native kernel and through pyhf under `wrap_jax`."""

from collections.abc import Callable
from typing import Any

import numpy as np
import nutpie
import pymc as pm
import pytensor

import dualmode_pymc
import harness
from dualmode import histfactory


def compile_model(model: histfactory.Model, logpdf: Callable[[Any], Any]) -> Any:
    """The same PyMC model around either likelihood. Small steps keep every rate positive."""
    with pm.Model() as wrapper:
        steps = pm.Normal("steps", shape=len(model.init))
        pm.Potential("likelihood", logpdf(model.init + 1e-3 * ~model.fixed * steps))
    return nutpie.compile_pymc_model(wrapper)


def time_per_gradient(compiled: Any, draws: int) -> float:
    """All of nutpie's work per leapfrog step: a long run less a short one, which leaves out start-up."""

    def run(draws: int) -> np.ndarray:
        found = []
        options = {"tune": 10, "chains": 1, "seed": 0, "maxdepth": 5, "progress_bar": False}
        taken = harness.seconds(lambda: found.append(nutpie.sample(compiled, draws=draws, **options)))
        return np.array([taken, float(found[0]["sample_stats"]["n_steps"].sum())])

    run(1)
    seconds, steps = run(draws) - run(1)
    return seconds / steps


def main() -> None:
    paths = harness.workspaces(harness.workspace_parser(__doc__).parse_args())
    harness.describe_machine()
    table = harness.Table("A gradient inside nutpie, µs", ["workspace", "dualmode", "pyhf", "× pyhf"])
    for path in paths:
        model, wrapped = (
            histfactory.load(path),
            pytensor.wrap_jax(harness.pyhf_logpdf(*harness.load_pyhf(path))),
        )
        ours, theirs = compile_model(model, dualmode_pymc.as_op(model.logpdf)), compile_model(model, wrapped)
        point = np.cos(np.arange(len(model.init)))
        harness.require_equal(path.stem, ours.logp_func(point), theirs.logp_func(point))
        times = time_per_gradient(ours, 5000), time_per_gradient(theirs, 100)
        table.add(path.stem, [1e6 * times[0], 1e6 * times[1], times[1] / times[0]])
    table.add_geometric_mean()


if __name__ == "__main__":
    main()
