"""Effective samples a second, and the whole command from cold, beside NumPyro on pyhf and NextStat's NUTS.

The peers would take hours, so their time is projected. NumPyro's default NUTS runs in full on our kernel,
whose answers equal pyhf's, to count its gradients and effective samples. A short run on the peer then
gives the time per gradient. Wherever it is affordable, NumPyro on pyhf also runs in full, to check that, and
NextStat runs shortened chains.
"""

import functools
import json
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro

import harness
from dualmode import histfactory
from nextstat_peer import NextStat
from sampler_rate import least_ess, rate

SAMPLERS = ("native", "numpyro", "nutpie")
SHORTENED, AFFORDABLE_SECONDS = 300, 60


class Run(NamedTuple):
    compiling: float
    seconds: float
    warmup_gradients: int
    gradients: int
    draws: np.ndarray


def default_nuts(logpdf: Callable[[Any], Any], model: histfactory.Model, length: int, **options: Any) -> Run:
    """Two chains at once, with uniform priors within the bounds, from the workspace's starting point."""
    free, began = np.flatnonzero(~model.held), time.perf_counter()
    lower, upper = model.bounds[free].T

    def posterior() -> None:
        x = numpyro.sample("x", numpyro.distributions.Uniform(lower, upper))
        numpyro.factor("likelihood", logpdf(jnp.asarray(model.init).at[free].set(x)))

    start = np.clip(model.init[free], lower + 1e-3, upper - 1e-3)
    nuts = numpyro.infer.NUTS(
        posterior, init_strategy=numpyro.infer.init_to_value(values={"x": start}), **options
    )

    def chain(key: jax.Array) -> Any:
        def step(state: Any, _: None) -> Any:
            return (state := nuts.sample(state, (), {})), (state.num_steps, state.z["x"])

        return jax.lax.scan(step, nuts.init(key, length, model_args=(), model_kwargs={}), length=2 * length)[
            1
        ]

    keys = list(jax.random.split(jax.random.key(0)))
    compiled, ready = jax.jit(chain).lower(keys[0]).compile(), time.perf_counter()
    with ThreadPoolExecutor(2) as pool:
        steps, draws = map(
            np.stack, zip(*pool.map(lambda key: jax.device_get(compiled(key)), keys), strict=True)
        )
    return Run(
        ready - began,
        time.perf_counter() - ready,
        steps[:, :length].sum(),
        steps[:, length:].sum(),
        draws[:, length:],
    )


class Projection(NamedTuple):
    starting: float
    seconds_a_gradient: float
    warmup_gradients: int
    gradients: int
    ess: float

    @property
    def seconds(self) -> float:
        return self.seconds_a_gradient * (self.warmup_gradients + self.gradients)


@functools.cache
def numpyro_on_pyhf(path: Path) -> Projection:
    model, began = histfactory.load(path), time.perf_counter()
    logpdf, loading = harness.pyhf_logpdf(*harness.load_pyhf(path)), time.perf_counter() - began
    harness.require_equal(path.stem, model.logpdf(model.init), jax.jit(logpdf)(model.init))
    full, short = default_nuts(model.logpdf, model, 1000), default_nuts(logpdf, model, 15, max_tree_depth=6)
    each = short.seconds / (short.warmup_gradients + short.gradients)
    return Projection(
        loading + short.compiling, each, full.warmup_gradients, full.gradients, least_ess(full.draws)
    )


def nextstat_rate(path: Path, model: histfactory.Model) -> tuple[float, bool]:
    """Effective samples a second, and whether that was measured."""
    peer, counted = NextStat(path, model), numpyro_on_pyhf(path)
    points = harness.typical_points(model, 16)
    # At best, each of two cores does nothing but gradients.
    each = harness.time_per_call({"peer": peer.gradients(points)})["peer"] / 2
    projected = each * (counted.warmup_gradients + counted.gradients)
    if projected * SHORTENED / 1000 > AFFORDABLE_SECONDS:
        return counted.ess / projected, False
    taken, draws = peer.sample(SHORTENED, init_strategy="mle")
    return least_ess(draws) / taken, True


def full_run_rate(path: Path, model: histfactory.Model) -> float:
    """That of NumPyro on pyhf, with nothing projected; NaN where it would take too long."""
    if numpyro_on_pyhf(path).seconds > AFFORDABLE_SECONDS:
        return np.nan
    run = default_nuts(harness.pyhf_logpdf(*harness.load_pyhf(path)), model, 1000)
    return least_ess(run.draws) / run.seconds


def effective_samples(paths: Sequence[Path]) -> harness.Table:
    columns = ["workspace", *SAMPLERS, "NumPyro on pyhf", "its full run", "NextStat"]
    table = harness.Table("Effective samples a second; * marks where NextStat ran for real", columns)
    for path in paths:
        model, counted = histfactory.load(path), numpyro_on_pyhf(path)
        rust, measured = nextstat_rate(path, model)
        peers = [counted.ess / counted.seconds, full_run_rate(path, model), rust]
        table.add(path.stem + " *" * measured, [*(rate(model, name) for name in SAMPLERS), *peers])
    table.add_geometric_mean()
    return table


def whole_command(paths: Sequence[Path]) -> harness.Table:
    """With its defaults, as the median over seeds. pyhf's gradient takes turns with it."""
    path, times, gradients, sizes = paths[0], [], [], []
    logpdf = harness.pyhf_logpdf(*harness.load_pyhf(path))
    points = harness.typical_points(histfactory.load(path), 64)
    loop = harness.compiled_loop(jax.value_and_grad(logpdf), points)
    for seed in range(5):
        done = harness.run_cold(["sample", path, "--seed", str(seed)])
        times.append(done.seconds)
        sizes.append(min(each["ess_bulk"] for each in json.loads(done.output)["parameters"].values()))
        gradients.append(done.seconds / harness.time_per_call({"pyhf": loop}, 3)["pyhf"])
    ours, ess, peer = np.median(times), np.median(sizes), numpyro_on_pyhf(path)
    theirs = peer.starting + peer.seconds_a_gradient * (
        peer.warmup_gradients + peer.gradients * ess / peer.ess
    )
    columns = ["workspace", "cold", "in pyhf gradients", "least ESS", "worst seed's", "on pyhf", "× pyhf"]
    table = harness.Table("The whole command, s", columns)
    table.add(path.stem, [ours, np.median(gradients), ess, min(sizes), theirs, theirs / ours])
    return table


if __name__ == "__main__":
    harness.main(__doc__, effective_samples, whole_command)
