"""Runs chains on threads, a short stretch at a time.

Between stretches the progress bars move and Ctrl-C is heard. The draws don't depend on where they end.
"""

import functools
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
from rich import progress
from rich.console import Console

from dualmode.sampling.settings import Settings
from dualmode.sampling.stages import Record, Stage

_STRETCH_SECONDS = 0.2


def run_chains(
    advances: Sequence[Callable[[int], Record]], longest: int, stage: Stage, settings: Settings
) -> Record:
    """Each of `advances` takes a chain, or all of them at once, up to `longest` steps further."""
    stop = threading.Event()

    def run(chain: int, report: Callable[[int, int], None]) -> Record:
        kept, length = [], 1
        for steps, keep in ((stage.warmup, False), (stage.draws, True)):
            while steps and not stop.is_set():
                began, n = time.perf_counter(), min(length, steps)
                kept += [advances[chain](n)] * keep
                steps -= n
                fits = int(n * _STRETCH_SECONDS / (time.perf_counter() - began))
                length = max(1, min(fits, 4 * length, longest))
                for each in range(chain, settings.chains, len(advances)):
                    report(each, n)
        return _combined(np.concatenate, kept)

    with _progress_bars(stage, settings) as report, ThreadPoolExecutor(settings.cores) as pool:
        try:
            return _combined(
                np.stack, list(pool.map(functools.partial(run, report=report), range(len(advances))))
            )
        finally:
            stop.set()


def _combined(how: Callable[[list[np.ndarray]], np.ndarray], records: Sequence[Record]) -> Record:
    return {name: how([record[name] for record in records]) for name in (records[0] if records else ())}


@contextmanager
def _progress_bars(stage: Stage, settings: Settings) -> Iterator[Callable[[int, int], None]]:
    """One bar per chain, or one in all if there are many. Yields a function of (chain, steps done)."""
    bars = progress.Progress(
        progress.TextColumn("{task.description}"),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        disable=not settings.progress,
        transient=not stage.final,
        redirect_stdout=False,
    )
    steps, before = settings.warmup + settings.draws, stage.steps_before
    if settings.chains <= 8:
        tasks = [bars.add_task(f"chain {i}", total=steps, completed=before) for i in range(settings.chains)]
    else:
        n = settings.chains
        tasks = [bars.add_task(f"{n} chains", total=steps * n, completed=before * n)] * n
    if settings.progress:
        bars.start()
    try:
        yield lambda chain, done: bars.advance(tasks[chain], done)
    finally:
        if settings.progress:
            bars.stop()
