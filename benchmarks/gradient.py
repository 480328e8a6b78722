"""Times value+gradient inside a compiled loop beside the peers, and a batch on one thread and on all."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax

import floor
import harness
import tuned_jax
from dualmode import histfactory
from nextstat_peer import NextStat


def single_points(paths: Sequence[Path]) -> harness.Table:
    peers, core = ["tuned JAX", "pyhf", "NextStat"], floor.measure_core()
    print(
        f"\nOne core: {core[0] / 1e9:.0f} GB/s from its cache, {core[1] / 1e9:.1f} multiply-adds a nanosecond"
    )
    table = harness.Table(
        "Value and gradient, µs", ["workspace", "floor", "dualmode", *peers, *(f"× {p}" for p in peers)]
    )
    for path in paths:
        model, peer = histfactory.load(path), harness.load_pyhf(path)
        densities = {
            "ours": model.logpdf,
            "tuned": tuned_jax.build(*peer),
            "pyhf": harness.pyhf_logpdf(*peer),
        }
        points, rust = harness.typical_points(model, 64), NextStat(path, model)
        loops = {name: harness.compiled_loop(jax.value_and_grad(f), points) for name, f in densities.items()}
        for name in ("ours", "tuned"):
            harness.require_equal(f"{path.stem}: {name}", loops[name](64), loops["pyhf"](64))
        harness.require_equal(f"{path.stem}: NextStat", rust.value_and_grad(points[0]), loops["pyhf"](1))
        loops["NextStat"] = rust.gradients(points)
        ours, *theirs = (1e6 * taken for taken in harness.time_per_call(loops, 15).values())
        table.add(
            path.stem, [1e6 * floor.seconds(model, core), ours, *theirs, *(each / ours for each in theirs)]
        )
    table.add_geometric_mean()
    return table


def batches(paths: Sequence[Path]) -> harness.Table:
    """NumPy's route to the kernel has one thread, and JAX's has XLA's."""
    columns = ["workspace", "one thread", "all threads", "× one thread", "× one pyhf gradient"]
    table = harness.Table("A batch of 256, µs a point", columns)
    for path in paths:
        model = histfactory.load(path)
        points = harness.typical_points(model, 256)
        ways: dict[str, Any] = {
            "one": functools.partial(model.as_problem().density().value_and_grad, points),
            "all": functools.partial(
                jax.jit(jax.vmap(jax.value_and_grad(model.logpdf))), jax.device_put(points)
            ),
        }
        harness.require_equal(path.stem, ways["all"](), ways["one"]())
        loops = {name: harness.repeated(way) for name, way in ways.items()}
        peer = jax.value_and_grad(harness.pyhf_logpdf(*harness.load_pyhf(path)))
        loops["pyhf"] = harness.compiled_loop(peer, points)
        one, every, pyhf = (1e6 * taken for taken in harness.time_per_call(loops, 15).values())
        table.add(path.stem, [one / 256, every / 256, one / every, 256 * pyhf / every])
    table.add_geometric_mean()
    return table


if __name__ == "__main__":
    harness.main(__doc__, single_points, batches)
