"""One native chain, and its own warm-up in a chart that isn't whitened."""

import numpy as np

from dualmode import _host
from dualmode.arrays import Floats
from dualmode.density.chart import Chart
from dualmode.density.charted import Charted
from dualmode.density.problem import Problem
from dualmode.sampling.nuts.circuit import wire
from dualmode.sampling.nuts.jumps import jump_between
from dualmode.sampling.posterior import STATISTICS
from dualmode.sampling.settings import Settings
from dualmode.sampling.stages import Record, Runner, Stage
from dualmode.sampling.stretches import run_chains

_COLUMNS = (*STATISTICS, "outcome")
_LONGEST_STRETCH = 1000
_FIRST_WINDOW, _FEWEST_POINTS = 25, 20
_WIDE, _WIDEST, _AIM = 1.5, 4.0, 0.8  # a heavy tail has any width, and longer orbits don't help it


def native_runner(problem: Problem, _: Chart, settings: Settings) -> Runner:
    density = problem.density()

    def run(stage: Stage) -> Record:
        seeds = np.random.SeedSequence(stage.seed).generate_state(settings.chains, np.uint64).tolist()
        chains = [
            Chain(Charted(density, stage.chart), stage, start, seed, settings.max_tree_depth)
            for start, seed in zip(stage.starts, seeds, strict=True)
        ]
        return run_chains([chain.advance for chain in chains], _LONGEST_STRETCH, stage, settings)

    return run


class Chain:
    """A chain that warms up in windows. In an unwhitened chart each gives the next a diagonal metric."""

    def __init__(self, charted: Charted, stage: Stage, start: Floats, seed: int, max_depth: int) -> None:
        self.size = len(start)
        self.native = _host.Chain(*wire(charted, start), seed, max_depth, 0.5 * self.size**-0.25)
        for mode in stage.modes[1:]:
            self.native.add_jump(*jump_between(stage.modes[0], mode))
        self.native.lengthen_orbits(_shortest_orbit(stage.widest))
        self.target_accept = stage.target_accept
        self.scale = np.ones(self.size)
        self.windows = _windows(stage.warmup) if stage.adapt_metric else [stage.warmup]
        self.left_in_window = 0
        self.seen: list[Floats] = []

    def advance(self, steps: int) -> Record:
        rows, done = np.empty((steps, self.size + len(_COLUMNS))), 0
        while done < steps:
            if not self.left_in_window and self.windows:
                self._open_window()
            part = rows[done : done + (self.left_in_window or steps)]
            self.native.advance(part)
            done += len(part)
            self.left_in_window = max(0, self.left_in_window - len(part))
            if self.windows:
                self.seen.append(part[:, : self.size])
        record = dict(zip(_COLUMNS, rows[:, self.size :].T, strict=True))
        record["diverging"] = record["diverging"] > 0
        record["n_steps"] = record["n_steps"].astype(int)
        record["outcome"] = record["outcome"].astype(np.int8)
        return {"position": rows[:, : self.size], **record}

    def _open_window(self) -> None:
        count = sum(map(len, self.seen))
        if count >= _FEWEST_POINTS:
            variance = np.concatenate(self.seen).var(0)
            self.scale = np.sqrt((count * variance + 5e-3 * self.scale**2) / (count + 5))
        self.left_in_window, self.seen = self.windows.pop(0), []
        self.native.adapt(self.left_in_window, self.target_accept, self.scale.tolist())


def _shortest_orbit(widest: float) -> float:
    """Half a period of the widest parameter takes the time π × its width. Orbits double, so aim below."""
    return 0.0 if widest < _WIDE else _AIM * np.pi * min(widest, _WIDEST)


def _windows(warmup: int) -> list[int]:
    """They double in length, and the last tenth is for the step size alone."""
    last = min(warmup, max(_FEWEST_POINTS, warmup // 10))
    windows, left, length = [], warmup - last, _FIRST_WINDOW
    while left:
        windows.append(length if left >= 3 * length else left)
        left -= windows[-1]
        length *= 2
    return [*windows, last]
