"""Effective samples a second, and the whole command from cold, beside NumPyro on pyhf and NextStat's NUTS.

The peers would take hours, so their time is projected. NumPyro's default NUTS runs in full on our kernel,
whose answers equal pyhf's, to count its gradients and effective samples. A short run on the peer then
gives the time per gradient. NextStat also runs for real wherever shortened chains are affordable.
"""

import functools
import json
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import arviz
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import xarray

import harness
from dualmode import ConvergenceWarning, histfactory
from dualmode.sampling.registry import find_sampler
from nextstat_peer import NextStat

SAMPLERS = ("native", "numpyro", "nutpie")
SHORTENED, AFFORDABLE_SECONDS, WANTED_ESS = 300, 100, 400


def least_ess(draws: np.ndarray) -> float:
    return float(arviz.ess(xarray.Dataset({"x": (("chain", "draw", "i"), draws)}), method="bulk")["x"].min())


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


def our_rate(model: histfactory.Model, sampler: str) -> float:
    """The median of three seeds, at the default settings, after a run that compiles."""
    sample, rates = functools.partial(find_sampler(sampler), model, progress=False), []
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # its draws are not used
        sample(**{} if sampler == "numpyro" else {"draws": 4, "warmup": 4})
    for seed in range(1, 4):
        posterior = sample(seed=seed)["posterior"]
        rates.append(least_ess(posterior["pars"].values[..., ~model.held]) / posterior.attrs["seconds"])
    return float(np.median(rates))


def effective_samples(paths: Sequence[Path]) -> harness.Table:
    columns = ["workspace", *SAMPLERS, "NumPyro on pyhf", "NextStat"]
    table = harness.Table("Effective samples a second; * marks where NextStat ran for real", columns)
    for path in paths:
        model, counted = histfactory.load(path), numpyro_on_pyhf(path)
        pyhf = counted.ess / counted.seconds_a_gradient / (counted.warmup_gradients + counted.gradients)
        rust, measured = nextstat_rate(path, model)
        table.add(path.stem + " *" * measured, [*(our_rate(model, name) for name in SAMPLERS), pyhf, rust])
    table.add_geometric_mean()
    return table


def whole_command(paths: Sequence[Path]) -> harness.Table:
    """On the first workspace, with as many thousands of draws as give every parameter an ESS of 400."""
    path, draws, ess = paths[0], 0, 0.0
    while ess < WANTED_ESS:
        draws += 1000
        command = [sys.executable, "-m", "dualmode", "sample", path, "--json", "--draws", str(draws)]
        command += ["--sampler", "numpyro"]  # as the peer does
        with tempfile.TemporaryDirectory() as scratch:
            times = []
            for _ in range(2):
                began = time.perf_counter()
                done = subprocess.run(command, env=harness.cold(scratch), capture_output=True, check=True)
                times.append(time.perf_counter() - began)
        ess = min(each["ess_bulk"] for each in json.loads(done.stdout)["parameters"].values())
    peer = numpyro_on_pyhf(path)
    theirs = peer.starting + peer.seconds_a_gradient * (
        peer.warmup_gradients + peer.gradients * WANTED_ESS / peer.ess
    )
    columns = ["workspace", "draws a chain", "least ESS", "cold", "again", "NumPyro on pyhf", "× pyhf"]
    table = harness.Table("The whole command, s", columns)
    table.add(path.stem, [draws, ess, *times, theirs, theirs / times[0]])
    return table


if __name__ == "__main__":
    harness.main(__doc__, effective_samples, whole_command)
