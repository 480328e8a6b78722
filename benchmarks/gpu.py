"""Times value+gradient of a batch on a GPU, beside pyhf and hand-tuned pure JAX on the same device."""

import functools

import jax

import harness
import tuned_jax
from dualmode import devices, histfactory


def main() -> None:
    parser = harness.workspace_parser(__doc__)
    parser.add_argument("--batch", type=int, default=4096)
    parser.add_argument("--anywhere", action="store_true", help="run on JAX's default device, whatever it is")
    arguments = parser.parse_args()
    path = devices.path_of(histfactory.load(histfactory.example()).yields_kernel)
    if path != "cuda" and not arguments.anywhere:
        print(f"Skipped: the kernel would run {devices.PATHS[path]}. docs/gpu.md has the CUDA build.")
        return
    print(f"{jax.devices()[0].device_kind}, JAX {jax.__version__}")
    columns = ["workspace", "dualmode", "tuned JAX", "pyhf", "× tuned JAX", "× pyhf"]
    table = harness.Table(f"Value and gradient in a batch of {arguments.batch:,}, ns a point", columns)
    for file in harness.workspaces(arguments):
        model, peer = histfactory.load(file), harness.load_pyhf(file)
        points = jax.device_put(harness.typical_points(model, arguments.batch))
        densities = {
            "ours": model.logpdf,
            "tuned": tuned_jax.build(*peer),
            "pyhf": harness.pyhf_logpdf(*peer),
        }
        loops = {
            name: harness.repeated(functools.partial(jax.jit(jax.vmap(jax.value_and_grad(f))), points))
            for name, f in densities.items()
        }
        for name in ("ours", "tuned"):
            harness.require_equal(f"{file.stem}: {name}", loops[name](1), loops["pyhf"](1))
        ours, tuned, pyhf = (1e9 * taken / len(points) for taken in harness.time_per_call(loops).values())
        table.add(file.stem, [ours, tuned, pyhf, tuned / ours, pyhf / ours])
    table.add_geometric_mean()


if __name__ == "__main__":
    main()
