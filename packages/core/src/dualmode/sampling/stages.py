"""Warm-up in stages, each with a better metric, for any sampler that can run a chain in a chart."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from dualmode.arrays import Floats
from dualmode.density.chart import Chart
from dualmode.density.charted import Charted
from dualmode.density.problem import Problem
from dualmode.sampling.settings import Settings
from dualmode.threads import one_blas_thread

Record: TypeAlias = dict[str, NDArray[Any]]
"""A "position" and ArviZ's sample statistics, by name, with a row per draw."""


class Stage(NamedTuple):
    """One run of all the chains, in one chart."""

    chart: Chart
    starts: Floats
    warmup: int
    draws: int
    seed: int
    target_accept: float
    steps_before: int = 0
    final: bool = True

    @property
    def adapt_metric(self) -> bool:
        """In a whitened chart, a sampler adapts its step size alone."""
        return self.chart.factor is None


Runner: TypeAlias = Callable[[Stage], Record]
"""Runs a stage. The leading axes of its record are (chain, draw)."""

MakeRunner: TypeAlias = Callable[[Problem, Chart, Settings], Runner]
"""All that a sampler supplies. The chart has the shapes of those to come, so it can compile once."""


class _Round(NamedTuple):
    """The shares of warm-up that adapt the step size and that draw, before a refinement of the metric."""

    adapting: float
    drawing: float


_ROUNDS = (_Round(0.05, 0.15), _Round(0.05, 0.5))
_SHORTEST_STAGED_WARMUP = 150
_SHORTEST_PART = 20
_MOST_POINTS = 20_000  # for one refinement, from however many chains
_SHRINKAGE = 0.05
_MANY_DIVERGENCES = 0.005


def run_stages(
    charted: Charted, starts: Floats, run: Runner, settings: Settings, rng: np.random.Generator
) -> tuple[Floats, Record]:
    """The draws of x, and their statistics. In a chart that isn't whitened, warm-up is the sampler's own."""
    chart, done, accept = charted.chart, 0, settings.first_target_accept
    is_staged = chart.factor is not None and settings.warmup >= _SHORTEST_STAGED_WARMUP
    for shares in _ROUNDS if is_staged else ():
        warmup, draws = (max(_SHORTEST_PART, int(share * settings.warmup)) for share in shares)
        record = run(Stage(chart, starts, warmup, draws, int(rng.integers(2**31)), accept, done, final=False))
        done += warmup + draws
        if settings.target_accept is None and record["diverging"].mean() > _MANY_DIVERGENCES:
            accept = 0.9
        points = np.asarray(record["position"], float)
        with one_blas_thread():
            better = refine(Charted(charted.density, chart), _thinned(points))
            starts = better.from_other(chart, points[:, -1])
        chart = better
    last = Stage(
        chart, starts, settings.warmup - done, settings.draws, int(rng.integers(2**31)), accept, done
    )
    record = run(last)
    return chart.constrain(np.asarray(record.pop("position"), float)), record


def _thinned(points: Floats) -> Floats:
    """The chains pooled. If there are too many draws, every so many from the last one back."""
    chains, draws, size = points.shape
    stride = -(-chains * draws // _MOST_POINTS)
    return points[:, ::-stride].reshape(-1, size)


def refine(charted: Charted, points: Floats) -> Chart:
    """Whitens by the matrix geometric mean of the draws' covariance and their gradients' inverse covariance.

    For a normal distribution that is exact from any draws, so few suffice. Otherwise it balances the
    width that a chain must cross against the curvature that limits its steps. Both are shrunk toward
    the present metric, which directions that the draws didn't explore then keep.
    """
    gradients = charted.gradients(points)
    if not np.isfinite(gradients).all():
        return charted.chart
    spread, steepness = _shrunk_covariance(points), _shrunk_covariance(gradients)
    root = np.linalg.cholesky(steepness)  # solves M steepness M = spread
    values, vectors = np.linalg.eigh(root.T @ spread @ root)
    half = np.linalg.solve(root.T, vectors * np.maximum(values, 1e-12) ** 0.25)
    return charted.chart.whitened(points.mean(0), half @ half.T)


def _shrunk_covariance(rows: Floats) -> Floats:
    covariance = np.atleast_2d(np.cov(rows, rowvar=False))
    return (1 - _SHRINKAGE) * covariance + _SHRINKAGE * np.eye(len(covariance))
