"""What one native chain has to do in a stage: its warm-up, window by window, and then its draws."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from dualmode.arrays import Floats
from dualmode.sampling.stages import Stage

_LONGEST_JOB = 1000  # of warm-up, whose rows aren't all kept
_FIRST_WINDOW = 25
_FEWEST_POINTS = 20  # from which to take a metric


class Adaptation(NamedTuple):
    """Of the step size, as `csrc/sampler/nuts.h` takes it."""

    steps: int
    target_accept: float
    scale: Sequence[float]


class Job(NamedTuple):
    rows: Floats
    """The chain fills in a position and then its statistics for each transition."""
    adaptation: Adaptation | None = None


def jobs_of(stage: Stage, kept: Floats) -> Iterator[Job]:
    """Yields a chain's jobs. Each must be done before the next is asked for, and the last fills `kept`.

    In a chart that isn't whitened, each window's draws give the next a diagonal metric.
    """
    size = stage.chart.size
    scale = np.ones(size)
    windows = _windows(stage.warmup) if stage.adapt_metric else [stage.warmup]
    for number, length in enumerate(windows, 1):
        is_last = number == len(windows)
        yield Job(kept[:0], Adaptation(length, stage.target_accept, scale.tolist()))
        seen = []
        for done in range(0, length, _LONGEST_JOB):
            rows = np.empty((min(_LONGEST_JOB, length - done), kept.shape[1]))
            yield Job(rows)
            if not is_last:
                seen.append(rows[:, :size])
        if not is_last and length >= _FEWEST_POINTS:
            scale = np.sqrt((length * np.concatenate(seen).var(0) + 5e-3 * scale**2) / (length + 5))
    yield Job(kept)


def _windows(warmup: int) -> list[int]:
    """The lengths of warm-up's windows. They double, and the last tenth is for the step size alone."""
    last = min(warmup, max(_FEWEST_POINTS, warmup // 10))
    left = warmup - last
    length = _FIRST_WINDOW
    windows = []
    while left:
        windows.append(length if left >= 3 * length else left)
        left -= windows[-1]
        length *= 2
    return [*windows, last]
