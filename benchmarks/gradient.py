"""Times loading, and value+gradient inside a compiled loop, beside pyhf and hand-tuned pure JAX."""

import time

import jax

import harness
import tuned_jax
from dualmode import histfactory


def main() -> None:
    paths = harness.workspaces(harness.workspace_parser(__doc__).parse_args())
    harness.describe_machine()
    harness.load_pyhf(paths[0])  # imports and first-call costs aren't loading
    columns = ["workspace", "dualmode", "tuned JAX", "pyhf", "× tuned JAX", "× pyhf"]
    gradients, loads = harness.Table("Value and gradient, µs", columns), {}
    for path in paths:
        began = time.perf_counter()
        model = histfactory.load(path)
        between = time.perf_counter()
        peer = harness.load_pyhf(path, validate=True)
        loads[path.stem] = between - began, time.perf_counter() - between
        densities = {
            "ours": model.logpdf,
            "tuned": tuned_jax.build(*peer),
            "pyhf": harness.pyhf_logpdf(*peer),
        }
        points = harness.typical_points(model, 64)
        loops = {name: harness.compiled_loop(jax.value_and_grad(f), points) for name, f in densities.items()}
        for name in ("ours", "tuned"):
            harness.require_equal(f"{path.stem}: {name}", loops[name](64), loops["pyhf"](64))
        ours, tuned, pyhf = (1e6 * taken for taken in harness.time_per_call(loops).values())
        gradients.add(path.stem, [ours, tuned, pyhf, tuned / ours, pyhf / ours])
    gradients.add_geometric_mean()

    table = harness.Table("Loading, ms", ["workspace", "dualmode", "pyhf", "× pyhf"])
    for name, (ours, pyhf) in loads.items():
        table.add(name, [1e3 * ours, 1e3 * pyhf, pyhf / ours])
    table.add_geometric_mean()


if __name__ == "__main__":
    main()
