"""Runs a JAX sampler's chains on threads, a short compiled stretch at a time.

Threads use every core with no `XLA_FLAGS` and one compilation. Between stretches the progress bars move
and Ctrl-C is heard. The draws don't depend on where the stretches end.
"""

import functools
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from rich import progress
from rich.console import Console

from dualmode.inference.settings import Settings

LogDensity = Callable[[jax.Array], jax.Array]
Record = dict[str, Any]

_LONGEST_STRETCH, _STRETCH_SECONDS = 128, 0.2


class Algorithm(NamedTuple):
    """A framework's NUTS, on a flat vector."""

    init: Callable[[LogDensity, jax.Array, jax.Array], Any]
    """(log density, key, position) -> state"""
    step: Callable[[LogDensity, Any], tuple[Any, Record]]
    """(log density, state) -> the next state, and its "position" with ArviZ's sample statistics"""


def run_chains(algorithm: Algorithm, logdensity: LogDensity, starts: Any, settings: Settings) -> Record:
    """The records after warm-up, each with leading axes (chain, draw)."""
    keys = chain_keys(settings)
    init = jax.jit(functools.partial(algorithm.init, logdensity))
    states = [init(key, start) for key, start in zip(keys, starts, strict=True)]
    advance = (
        jax.jit(functools.partial(_advance, algorithm, logdensity)).lower(states[0], np.int32(0)).compile()
    )
    stop = threading.Event()

    def run(chain: int, report: Callable[[int, int], None]) -> Record:
        state, kept, length = states[chain], [], 1
        for steps, keep in ((settings.warmup, False), (settings.draws, True)):
            while steps and not stop.is_set():
                began, n = time.perf_counter(), min(length, steps)
                state, records = advance(state, np.int32(n))
                records = {name: np.asarray(values)[:n] for name, values in records.items()}
                kept += [records] * keep
                steps -= n
                fits = int(n * _STRETCH_SECONDS / (time.perf_counter() - began))
                length = max(1, min(fits, 4 * length, _LONGEST_STRETCH))
                report(chain, n)
        return jax.tree.map(lambda *parts: np.concatenate(parts), *kept) if kept else {}

    with _progress_bars(settings) as report, ThreadPoolExecutor(settings.cores) as pool:
        try:
            chains = list(pool.map(functools.partial(run, report=report), range(settings.chains)))
        finally:
            stop.set()
    return jax.tree.map(lambda *parts: np.stack(parts), *chains)


def chain_keys(settings: Settings, purpose: int = 0) -> jax.Array:
    """One key per chain. Each `purpose` gives others."""
    words = np.random.SeedSequence([settings.seed, purpose]).generate_state(2 * settings.chains)
    return jax.random.wrap_key_data(jnp.asarray(words.reshape(-1, 2)), impl="threefry2x32")


def _advance(
    algorithm: Algorithm, logdensity: LogDensity, state: Any, steps: jax.Array
) -> tuple[Any, Record]:
    step = jax.jit(functools.partial(algorithm.step, logdensity))  # so that it is traced once

    def body(i: jax.Array, carry: tuple[Any, Record]) -> tuple[Any, Record]:
        state, record = step(carry[0])
        return state, jax.tree.map(lambda rows, row: rows.at[i].set(row), carry[1], record)

    empty = jax.tree.map(
        lambda x: jnp.zeros((_LONGEST_STRETCH, *x.shape), x.dtype), step.eval_shape(state)[1]
    )
    return jax.lax.fori_loop(0, steps, body, (state, empty))


@contextmanager
def _progress_bars(settings: Settings) -> Iterator[Callable[[int, int], None]]:
    """One bar per chain, or one in all if there are many. Yields a function of (chain, steps done)."""
    bars = progress.Progress(
        progress.TextColumn("{task.description}"),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        disable=not settings.progress,
        redirect_stdout=False,
    )
    steps = settings.warmup + settings.draws
    if settings.chains <= 8:
        tasks = [bars.add_task(f"chain {chain}", total=steps) for chain in range(settings.chains)]
    else:
        tasks = [bars.add_task(f"{settings.chains} chains", total=steps * settings.chains)] * settings.chains
    if settings.progress:
        bars.start()
    try:
        yield lambda chain, done: bars.advance(tasks[chain], done)
    finally:
        if settings.progress:
            bars.stop()
