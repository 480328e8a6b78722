"""The progress bars of a stage."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeAlias

from dualmode.sampling.settings import Settings
from dualmode.sampling.stages import Stage

Report: TypeAlias = Callable[[int, int], None]
"""Takes a chain, and how many more steps it has done."""

SECONDS_BETWEEN_REPORTS = 0.2
"""Chains pause about this often. Then the bars move, and Ctrl-C is heard."""

_MOST_BARS = 8


@contextmanager
def bars(stage: Stage, settings: Settings) -> Iterator[Report]:
    """One bar per chain, or one in all if there are many."""
    if not settings.progress:
        yield lambda chain, done: None
        return
    from rich import progress
    from rich.console import Console

    display = progress.Progress(
        progress.TextColumn("{task.description}"),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=not stage.final,
        redirect_stdout=False,
    )
    chains, before = settings.chains, stage.steps_before
    steps = settings.warmup + settings.draws
    if chains <= _MOST_BARS:
        tasks = [display.add_task(f"chain {chain}", total=steps, completed=before) for chain in range(chains)]
    else:
        shared = display.add_task(f"{chains} chains", total=steps * chains, completed=before * chains)
        tasks = [shared] * chains
    with display:
        yield lambda chain, done: display.advance(tasks[chain], done)
