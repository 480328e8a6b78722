"""Runs chains on threads, a short stretch at a time.

Between stretches the progress bars move and Ctrl-C is heard. The draws don't depend on where they end.
"""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeAlias

import numpy as np
from rich import progress
from rich.console import Console

from dualmode.sampling.settings import Settings
from dualmode.sampling.stages import Record, Stage

Advance: TypeAlias = Callable[[int], Record]
"""Takes a chain, or all of them at once, so many steps further."""

_STRETCH_SECONDS = 0.2
_MOST_BARS = 8


def run_chains(advances: Sequence[Advance], longest: int, stage: Stage, settings: Settings) -> Record:
    """No stretch has more than `longest` steps."""
    stop = threading.Event()

    def run(index: int) -> Record:
        kept, length = [], 1
        for left, keep in ((stage.warmup, False), (stage.draws, True)):
            while left and not stop.is_set():
                steps, began = min(length, left), time.perf_counter()
                record = advances[index](steps)
                if keep:
                    kept.append(record)
                left -= steps
                affordable = int(steps * _STRETCH_SECONDS / (time.perf_counter() - began))
                length = max(1, min(affordable, 4 * length, longest))
                for chain in range(index, settings.chains, len(advances)):
                    report(chain, steps)
        return _combined(np.concatenate, kept)

    with _progress_bars(stage, settings) as report, ThreadPoolExecutor(settings.cores) as pool:
        try:
            return _combined(np.stack, list(pool.map(run, range(len(advances)))))
        finally:
            stop.set()


def _combined(how: Callable[[list[np.ndarray]], np.ndarray], records: Sequence[Record]) -> Record:
    names = records[0] if records else ()
    return {name: how([record[name] for record in records]) for name in names}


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
    chains, steps, before = settings.chains, settings.warmup + settings.draws, stage.steps_before
    if chains <= _MOST_BARS:
        tasks = [bars.add_task(f"chain {chain}", total=steps, completed=before) for chain in range(chains)]
    else:
        tasks = [bars.add_task(f"{chains} chains", total=steps * chains, completed=before * chains)] * chains
    if settings.progress:
        bars.start()
    try:
        yield lambda chain, done: bars.advance(tasks[chain], done)
    finally:
        if settings.progress:
            bars.stop()
