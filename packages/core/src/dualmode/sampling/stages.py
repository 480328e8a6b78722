"""What a sampler is asked to do: one run of all its chains in one chart."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from numpy.typing import NDArray

from dualmode.arrays import Floats
from dualmode.density.chart import Chart
from dualmode.density.problem import Problem
from dualmode.optimize.peaks import Peak
from dualmode.sampling.settings import Settings

Record: TypeAlias = dict[str, NDArray[Any]]
"""A "position" and ArviZ's sample statistics, by name, with a row per draw."""


class Stage(NamedTuple):
    """One run of all the chains, in one chart."""

    chart: Chart
    starts: Floats
    """A row for each chain, in the chart's coordinates."""
    warmup: int
    draws: int
    seed: int
    target_accept: float
    steps_before: int = 0
    """How many steps each chain took in earlier stages, for the progress bars."""
    final: bool = True
    """Whether its progress bars stay on the screen."""
    modes: tuple[Peak, ...] = ()
    """If the density has several, for a sampler that can move between them. The heaviest comes first."""
    widest: float = 1.0
    """The largest standard deviation of any parameter, over what the metric gives it."""

    @property
    def adapt_metric(self) -> bool:
        """Whether to adapt a diagonal metric. Under a dense one, a sampler adapts its step size alone."""
        return not self.chart.is_dense


Runner: TypeAlias = Callable[[Stage], Record]
"""Runs a stage. The leading axes of its record are (chain, draw)."""

MakeRunner: TypeAlias = Callable[[Problem, Chart, Settings], Runner]
"""All that a sampler supplies. The chart has the shapes of those to come, so it can compile once."""
