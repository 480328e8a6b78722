"""Warm-up in stages, each with a better metric, for any sampler that can run a chain in a chart."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dualmode.density.chart import Chart
from dualmode.optimize.laplace import Target
from dualmode.sampling.settings import Settings
from dualmode.threads import one_blas_thread

Record = dict[str, Any]


@dataclass(frozen=True, eq=False)
class BoundDensity:
    """A log density whose numbers stand apart from its code, so that a runner can reuse a compilation."""

    function: Callable[..., Any]
    """Hashable, and equal wherever the code is the same."""
    operands: tuple[np.ndarray, ...]

    def __call__(self, x: Any) -> Any:
        return self.function(x, *self.operands)


def unbound(logdensity: Callable[[Any], Any]) -> tuple[Callable[..., Any], tuple[np.ndarray, ...]]:
    """Any log density as a function and its further operands."""
    return (
        (logdensity.function, logdensity.operands)
        if isinstance(logdensity, BoundDensity)
        else (logdensity, ())
    )


class Stage(NamedTuple):
    chart: Chart
    starts: np.ndarray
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


Runner = Callable[[Stage], Record]
"""Gives "position" and ArviZ's sample statistics, each with leading axes (chain, draw)."""

MakeRunner = Callable[[Callable[[Any], Any], Chart, Settings], Runner]
"""(the log density of x, in the framework's arrays; a chart like those to come; the settings) -> runner"""

# The shares of warm-up that adapt the step size and that draw, before each refinement of the metric.
_ROUNDS = ((0.05, 0.15), (0.05, 0.5))
_SHORTEST_STAGED_WARMUP = 150
_MOST_POINTS = 20_000  # for one refinement, from however many chains
_SHRINKAGE = 0.05
_MANY_DIVERGENCES = 0.005


def run_stages(
    target: Target, whitened: Chart | None, run: Runner, settings: Settings
) -> tuple[np.ndarray, Record]:
    """The draws of x, and their statistics. Without `whitened`, warm-up is the sampler's own."""
    rng = np.random.default_rng(settings.seed)
    chart, starts, done = whitened or target.chart, target.starts, 0
    accept = settings.first_target_accept
    if whitened:
        with one_blas_thread():
            starts = _first_starts(target, whitened, rng)
    for shares in _ROUNDS if whitened and settings.warmup >= _SHORTEST_STAGED_WARMUP else ():
        warmup, draws = (max(20, int(share * settings.warmup)) for share in shares)
        record = run(Stage(chart, starts, warmup, draws, int(rng.integers(2**31)), accept, done, final=False))
        points = np.asarray(record["position"], float)
        if settings.target_accept is None and record["diverging"].mean() > _MANY_DIVERGENCES:
            accept = 0.9
        thinning = -(-points[..., 0].size // _MOST_POINTS)
        with one_blas_thread():
            better = refine(target, chart, points[:, ::-1][:, ::thinning].reshape(-1, chart.size))
            chart, starts, done = better, better.from_other(chart, points[:, -1]), done + warmup + draws
    record = run(
        Stage(chart, starts, settings.warmup - done, settings.draws, int(rng.integers(2**31)), accept, done)
    )
    return chart.constrain(np.asarray(record.pop("position"), float)), record


def _first_starts(target: Target, whitened: Chart, rng: np.random.Generator) -> np.ndarray:
    noise = rng.normal(size=target.starts.shape)
    if not target.starts_are_chosen:
        return target.possible(whitened, 0.5 * noise)
    chosen = whitened.unconstrain(target.chart.constrain(target.starts))
    return target.possible(whitened, chosen + 1e-3 * noise)  # nutpie fails exactly at a mode


def refine(target: Target, chart: Chart, points: np.ndarray) -> Chart:
    """Whitens by the matrix geometric mean of the draws' covariance and their gradients' inverse covariance.

    For a normal distribution that is exact from any draws, so few suffice. Otherwise it balances the
    width that a chain must cross against the curvature that limits its steps. Both are shrunk toward
    the present metric, which directions that the draws didn't explore then keep.
    """
    gradients = target.gradients(chart, points)
    if not np.isfinite(gradients).all():
        return chart
    identity = np.eye(chart.size)
    spread, steepness = (
        (1 - _SHRINKAGE) * np.atleast_2d(np.cov(x, rowvar=False)) + _SHRINKAGE * identity
        for x in (points, gradients)
    )
    root = np.linalg.cholesky(steepness)  # solves M steepness M = spread
    values, vectors = np.linalg.eigh(root.T @ spread @ root)
    half = np.linalg.solve(root.T, vectors * np.maximum(values, 1e-12) ** 0.25)
    return chart.whitened(points.mean(0), half @ half.T)
