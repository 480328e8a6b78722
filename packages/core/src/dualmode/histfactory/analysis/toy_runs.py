"""Draws toys and fits them, on this machine's cores or on a Dask cluster, with a progress bar.

Toys come in chunks of a fixed size, each with its own random stream. So a seed gives the same toys however
the chunks are shared out, and more toys begin with the same ones.
"""

import numbers
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from dualmode.arrays import Floats
from dualmode.errors import FitWarning, InputError, NoLimitError
from dualmode.histfactory.analysis.cluster import connected
from dualmode.histfactory.analysis.ratios import is_traced_model
from dualmode.histfactory.analysis.tasks import run_tasks
from dualmode.histfactory.likelihood import Likelihood, normal_widths
from dualmode.threads import usable_cores

if TYPE_CHECKING:
    from distributed import Client

Statistic: TypeAlias = Callable[..., Floats]
"""`statistic(model, toys, start, threads=...)` gives a number for each toy, and NaN where its fit fails."""

_CHUNK = 250
_FEWEST_TOYS = 10
_MOST_FAILED = 0.05


@dataclass(frozen=True)
class ToySettings:
    toys: int
    """For each hypothesis."""
    seed: int
    scheduler: "str | Client | None"
    progress: bool

    def __post_init__(self) -> None:
        if not _is_whole(self.toys) or self.toys < _FEWEST_TOYS:
            raise InputError(
                f"toys must be a whole number from {_FEWEST_TOYS} up, such as 2000, not {self.toys!r}"
            )
        if not _is_whole(self.seed) or self.seed < 0:
            raise InputError(f"seed must be a whole number from 0 up, not {self.seed!r}")
        if not (
            self.scheduler is None or isinstance(self.scheduler, str) or hasattr(self.scheduler, "submit")
        ):
            raise InputError(
                f"scheduler must be a Dask scheduler's address or a Client, not {self.scheduler!r}"
            )


def _is_whole(number: object) -> bool:
    return isinstance(number, numbers.Integral) and not isinstance(number, bool)


def draw_toys(model: Likelihood, pars: Floats, random: np.random.Generator, count: int) -> Floats:
    """Rows of counts and auxiliary data, as `Model.sample_data` draws them, without JAX."""
    mean = model.numpy_expected_data(pars)
    widths = normal_widths(model)
    is_huge = mean > 1e15  # beyond NumPy's Poisson draws, and where those are normal to 1e-8
    widths = np.where(is_huge & (widths == 0), np.sqrt(np.abs(mean)), widths)
    for_counts, for_normals = random.spawn(2)
    counts = for_counts.poisson(np.where(widths > 0, 0, mean), (count, len(mean)))
    return np.where(widths > 0, mean + widths * for_normals.standard_normal(counts.shape), counts)


def _run_chunk(
    statistic: Statistic, pars: Floats, stream: list[int], count: int, threads: int, model: Likelihood
) -> Floats:
    toys = draw_toys(model, pars, np.random.default_rng(stream), count)
    distinct, places = np.unique(toys, axis=0, return_inverse=True)  # a counting experiment has few
    return statistic(model, distinct, pars, threads=threads)[places.reshape(-1)]


class ToyRunner:
    """Draws and fits the toys of one model, and counts those that fail. `running_toys` makes one."""

    def __init__(
        self, model: Likelihood, settings: ToySettings, client: "Client | None", bars: Progress
    ) -> None:
        self.settings, self._client, self._bars = settings, client, bars
        self._model = Likelihood(model.binned, model.sizes, np.asarray(model.table), model.data, model.yields)
        self.failed = self.fitted = 0

    def run(self, statistic: Statistic, pars: Floats, stream: int, title: str) -> Floats:
        """The statistic of toys that are drawn at `pars`. Runs with one `stream` share random numbers."""
        total = int(self.settings.toys)
        threads = 1 if self._client else usable_cores()
        chunks = {}  # each is named for the index of its first toy
        for start in range(0, total, _CHUNK):
            own_stream = [self.settings.seed, stream, start]
            count = min(_CHUNK, total - start)
            chunks[str(start)] = partial(_run_chunk, statistic, pars, own_stream, count, threads)
        if self._client:
            outcomes = run_tasks(self._client, self._model, chunks)
        else:
            outcomes = ((first, chunk(self._model)) for first, chunk in chunks.items())

        values = np.empty(total)
        bar = self._bars.add_task(title, total=total)
        for first, outcome in outcomes:
            if isinstance(outcome, str):
                raise InputError(f"the toys failed on a worker: {outcome}")
            values[int(first) : int(first) + len(outcome)] = outcome
            self._bars.advance(bar, len(outcome))
        self._bars.remove_task(bar)

        failed = int(np.isnan(values).sum())
        if failed > _MOST_FAILED * total:
            raise NoLimitError(f"the fits of {failed} of {total} toys did not converge; try closer bounds")
        self.failed += failed
        self.fitted += total
        return values


@contextmanager
def running_toys(model: Likelihood, settings: ToySettings) -> Iterator[ToyRunner]:
    """Provides a `ToyRunner`, with its cluster and its progress bar, in a `with` block.

    The bar shows in a terminal or a notebook only, and a warning at the end counts any failed fits.
    """
    if is_traced_model(model):
        raise InputError("toys don't run under jit, grad or vmap; leave them out there")
    console = Console(stderr=True)
    is_shown = settings.progress and (console.is_terminal or console.is_jupyter)
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    with ExitStack() as stack:
        client = settings.scheduler
        if isinstance(client, str):
            client = stack.enter_context(connected(client, workers=0))
        bars = Progress(
            *columns, console=console, transient=True, disable=not is_shown, redirect_stdout=False
        )
        if is_shown:
            stack.enter_context(bars)
        runner = ToyRunner(model, settings, client, bars)
        yield runner
    if runner.failed:
        message = f"{runner.failed} of {runner.fitted} toys are left out, since their fits did not converge"
        warnings.warn(message, FitWarning, stacklevel=4)
