"""Runs chains on threads, a short stretch at a time. The draws don't depend on where those end."""

import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeAlias

import numpy as np

from dualmode.sampling import progress
from dualmode.sampling.settings import Settings
from dualmode.sampling.stages import Record, Stage

Advance: TypeAlias = Callable[[int], Record]
"""Takes a chain, or all of them at once, so many steps further."""


def run_chains(advances: Sequence[Advance], longest: int, stage: Stage, settings: Settings) -> Record:
    """Takes each of `advances` through a stage, and stacks their kept draws.

    No stretch has more than `longest` steps.
    """
    stop = threading.Event()

    def run(index: int) -> Record:
        kept = []
        length = 1  # of the next stretch, which grows until it lasts from one report to the next
        for left, keep in ((stage.warmup, False), (stage.draws, True)):
            while left and not stop.is_set():
                steps = min(length, left)
                began = time.perf_counter()
                record = advances[index](steps)
                if keep:
                    kept.append(record)
                left -= steps
                affordable = int(steps * progress.SECONDS_BETWEEN_REPORTS / (time.perf_counter() - began))
                length = max(1, min(affordable, 4 * length, longest))
                for chain in range(index, settings.chains, len(advances)):
                    report(chain, steps)
        return _combined(np.concatenate, kept)

    with progress.bars(stage, settings) as report, ThreadPoolExecutor(settings.cores) as pool:
        try:
            return _combined(np.stack, list(pool.map(run, range(len(advances)))))
        finally:
            stop.set()


def _combined(how: Callable[[list[np.ndarray]], np.ndarray], records: Sequence[Record]) -> Record:
    names = records[0] if records else ()
    return {name: how([record[name] for record in records]) for name in names}
