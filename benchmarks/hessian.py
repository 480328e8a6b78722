"""Times `jax.hessian` beside pyhf and hand-tuned pure JAX, and a Hessian-vector product beside a gradient."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path

import jax

import harness
import tuned_jax
from dualmode import histfactory


def hessians(paths: Sequence[Path]) -> harness.Table:
    columns = ["workspace", "dualmode", "tuned JAX", "pyhf", "× tuned JAX", "× pyhf", "HVP ÷ gradient"]
    table = harness.Table("Dense Hessian, ms", columns)
    for path in paths:
        model, peer = histfactory.load(path), harness.load_pyhf(path)
        points, gradient = harness.typical_points(model, 16), jax.grad(model.logpdf)
        densities = {
            "ours": model.logpdf,
            "tuned": tuned_jax.build(*peer),
            "pyhf": harness.pyhf_logpdf(*peer),
        }
        loops = {name: harness.compiled_loop(jax.hessian(f), points) for name, f in densities.items()}
        expected = loops["pyhf"](1)
        for name in ("ours", "tuned"):
            harness.require_equal(f"{path.stem}: {name}", loops[name](1), expected)
        loops["product"] = harness.compiled_loop(functools.partial(along_itself, gradient), points)
        loops["gradient"] = harness.compiled_loop(gradient, points)
        ours, tuned, pyhf, product, slope = (
            1e3 * taken for taken in harness.time_per_call(loops, 5).values()
        )
        table.add(path.stem, [ours, tuned, pyhf, tuned / ours, pyhf / ours, product / slope])
    table.add_geometric_mean()
    return table


def along_itself(f: Callable[[jax.Array], jax.Array], x: jax.Array) -> jax.Array:
    return jax.jvp(f, (x,), (x,))[1]


if __name__ == "__main__":
    harness.main(__doc__, hessians)
