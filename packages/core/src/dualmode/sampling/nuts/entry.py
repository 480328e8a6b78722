"""`sample`: the NUTS of `csrc/sampler/` on a workspace."""

from typing import Any

import numpy as np

from dualmode import _native
from dualmode.density.chart import Chart
from dualmode.errors import InputError
from dualmode.histfactory.likelihood import Likelihood
from dualmode.sampling.nuts.circuit import write_program
from dualmode.sampling.posterior import STATISTICS
from dualmode.sampling.running import Start, sample_workspace
from dualmode.sampling.settings import Settings
from dualmode.sampling.stages import Record, Runner, Stage, unbound
from dualmode.sampling.stretches import run_chains

_LONGEST_STRETCH = 1000


def sample(
    model: Likelihood,
    *,
    draws: int = Settings.draws,
    warmup: int = Settings.warmup,
    chains: int = Settings.chains,
    seed: int = Settings.seed,
    target_accept: float | None = Settings.target_accept,
    max_tree_depth: int = Settings.max_tree_depth,
    precondition: bool = Settings.precondition,
    progress: bool = Settings.progress,
    chain_method: str | None = Settings.chain_method,
    init: Start | None = None,
    log_likelihood: bool = False,
) -> Any:
    """Runs NUTS in float64, with the chains on all cores, and returns ArviZ's container.

    `init` is where the chains start, and `log_likelihood` adds each bin's, for `arviz.loo`.

    >>> from dualmode import histfactory
    >>> sample(histfactory.load(histfactory.example()), progress=False)["posterior"]["pars"].shape
    (4, 1000, 72)
    """
    settings = Settings(
        draws, warmup, chains, seed, target_accept, max_tree_depth, precondition, progress, chain_method
    )
    if not isinstance(model, Likelihood):
        raise TypeError("the native sampler takes a workspace model; for others, use a plugin's `sample`")
    if chain_method == "vectorized":
        raise InputError("native can't vectorise its chains; use the sampler numpyro or blackjax")
    return sample_workspace(model, _runner, settings, "native", ("numpy", "scipy"), init, log_likelihood)


def _runner(logdensity: Any, _: Chart, settings: Settings) -> Runner:
    def run(stage: Stage) -> Record:
        seeds = np.random.SeedSequence(stage.seed).generate_state(settings.chains, np.uint64).tolist()
        pairs = zip(stage.starts, seeds, strict=True)
        chains = [_Chain(logdensity, stage, start, seed, settings.max_tree_depth) for start, seed in pairs]
        return run_chains([chain.advance for chain in chains], _LONGEST_STRETCH, stage, settings)

    return run


class _Chain:
    """Warms up in windows. In a chart that isn't whitened, each gives the next its diagonal metric."""

    def __init__(self, logdensity: Any, stage: Stage, start: np.ndarray, seed: int, max_depth: int) -> None:
        density: Any
        density, operands = unbound(logdensity)
        program = write_program(density, operands, stage.chart, start)
        self.native = _native.Chain(*program, seed, max_depth, 0.5 * len(start) ** -0.25)
        self.windows = _windows(stage.warmup) if stage.adapt_metric else [stage.warmup]
        self.accept, self.scale = stage.target_accept, np.ones(len(start))
        self.left, self.positions = 0, list[np.ndarray]()

    def advance(self, steps: int) -> Record:
        rows, done, n = np.empty((steps, len(self.scale) + len(STATISTICS))), 0, len(self.scale)
        while done < steps:
            if not self.left and self.windows:
                self._open_window()
            part = rows[done : done + (self.left or steps)]
            self.native.advance(part)
            done, self.left = done + len(part), max(0, self.left - len(part))
            if self.windows:
                self.positions.append(part[:, :n])
        record = dict(zip(STATISTICS, rows[:, n:].T, strict=True))
        typed = {"diverging": record["diverging"] > 0, "n_steps": record["n_steps"].astype(int)}
        return {"position": rows[:, :n], **record, **typed}

    def _open_window(self) -> None:
        if (seen := sum(map(len, self.positions))) >= 20:
            self.scale = np.sqrt(
                (seen * np.concatenate(self.positions).var(0) + 5e-3 * self.scale**2) / (seen + 5)
            )
        self.left, self.positions = self.windows.pop(0), []
        self.native.adapt(self.left, self.accept, self.scale.tolist())


def _windows(warmup: int) -> list[int]:
    """They double in length, and the last tenth is for the step size alone."""
    last = min(warmup, max(20, warmup // 10))
    windows, left, length = [], warmup - last, 25
    while left:
        windows.append(length if left >= 3 * length else left)
        left, length = left - windows[-1], 2 * length
    return [*windows, last]
