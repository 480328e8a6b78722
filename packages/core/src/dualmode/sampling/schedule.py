"""The stages of a run, for any sampler: warm-up with better and better metrics, and then the kept draws."""

import math
from typing import NamedTuple

import numpy as np

from dualmode.arrays import Floats, Mask
from dualmode.density.chart import Chart
from dualmode.density.charted import Charted
from dualmode.density.problem import Problem
from dualmode.errors import InputError
from dualmode.optimize.peaks import Peak, nearest_peak
from dualmode.optimize.search import FEW_PEAKS
from dualmode.sampling.metric import refine, widest
from dualmode.sampling.settings import Settings
from dualmode.sampling.stages import MakeRunner, Record, Stage
from dualmode.threads import one_blas_thread


class _Round(NamedTuple):
    """The shares of warm-up that adapt the step size and that draw, before a refinement of the metric."""

    adapting: float
    drawing: float


_ROUNDS = (_Round(0.05, 0.15), _Round(0.05, 0.5))
_SHORTEST_STAGED_WARMUP = 150
_SHORTEST_PART = 20
_MOST_POINTS = 20_000  # for one refinement, from however many chains
_MANY_DIVERGENCES = 0.002  # of a round's draws
_CAUTIOUS_TARGETS = (0.9, 0.96)  # one for each round that has so many
_TOO_FEW_INSIDE = 0.7  # of a stage's draws; then the walls are made steeper, and the barriers true
_MOST_TOP_UPS = 10  # further stages, for chains that have too few draws inside
_TOP_UP_WARMUP = 80


class Chains:
    """All the chains of a run, as they stand between stages.

    They run on the problem's density as it is continued past any walls. Each draw is kept with the chance
    true / continued, which leaves the true density. "Inside" is short for kept.
    """

    def __init__(
        self,
        problem: Problem,
        make_runner: MakeRunner,
        settings: Settings,
        chart: Chart,
        starts: Floats,
        modes: tuple[Peak, ...],
        rng: np.random.Generator,
    ) -> None:
        self.problem, self.make_runner, self.settings, self.rng = problem, make_runner, settings, rng
        self.chart, self.positions, self.modes = chart, starts, modes
        self.target_accept = settings.first_target_accept
        self.steps_done = 0
        self.widest = 1.0
        self._set_walls(steepness=0, barriers=self._barriers_can_be_soft())

    def run(self) -> Record:
        """The kept draws, whose "position" is in `self.chart`, and whose "x" is the problem's."""
        if self.chart.is_dense and self.settings.warmup >= _SHORTEST_STAGED_WARMUP:
            for shares in _ROUNDS:
                self._warm_up(shares)
        return self._draw()

    def _barriers_can_be_soft(self) -> bool:
        """Not if the posterior lies deep within one, since few draws would be kept."""
        centre = self.chart.constrain(np.zeros((1, 1, self.chart.size)))
        return bool(self.problem.past_walls(0, barriers=True).log_chance(centre) > math.log(_TOO_FEW_INSIDE))

    def _set_walls(self, steepness: int, *, barriers: bool = False) -> None:
        self.steepness = steepness
        self.share_inside = 1.0
        self.continued = self.problem.past_walls(steepness, barriers=barriers)
        self.runner = self.make_runner(self.continued, self.chart, self.settings)

    def _run_stage(self, warmup: int, draws: int, *, final: bool) -> tuple[Record, Mask]:
        """Also says which of its draws lie inside the walls."""
        if self.share_inside < _TOO_FEW_INSIDE:
            self._set_walls(self.steepness + 1)
            # A chain may stand past a barrier, where the density is now 0.
            self.positions = Charted(self.continued.density(), self.chart).possible(self.positions)
        stage = Stage(
            chart=self.chart,
            starts=self.positions,
            warmup=warmup,
            draws=draws,
            seed=int(self.rng.integers(2**31)),
            target_accept=self.target_accept,
            steps_before=self.steps_done,
            final=final,
            modes=self.modes,
            widest=self.widest,
        )
        record = self.runner(stage)
        record["position"] = np.asarray(record["position"], float)
        record["x"] = self.chart.constrain(record["position"])
        log_chance = self.continued.log_chance(record["x"])
        is_inside = log_chance == 0
        is_open = ~is_inside & (log_chance > -np.inf)
        is_inside[is_open] = self.rng.random(is_open.sum()) < np.exp(log_chance[is_open])
        record["lp"] = record["lp"] + log_chance.astype(record["lp"].dtype)
        self.positions = record["position"][:, -1]
        self.share_inside = float(is_inside.mean())
        self.steps_done += warmup + draws
        return record, is_inside

    def _warm_up(self, shares: _Round) -> None:
        warmup, draws = (max(_SHORTEST_PART, int(share * self.settings.warmup)) for share in shares)
        record, _ = self._run_stage(warmup, draws, final=False)
        if self.settings.target_accept is None and record["diverging"].mean() > _MANY_DIVERGENCES:
            self.target_accept = next(each for each in _CAUTIOUS_TARGETS if each > self.target_accept)
        if len(self.modes) > FEW_PEAKS:  # the chains visit others too, which would pass for width
            return
        old, points = self.chart, _thinned(record["position"])
        with one_blas_thread():
            labels = nearest_peak(self.modes, points) if self.modes else None
            self.chart = refine(Charted(self.continued.density(), old), points, labels)
            self.positions = self.chart.from_other(old, self.positions)
            self.modes = tuple(mode.moved(old, self.chart) for mode in self.modes)
            if not self.modes:
                self.widest = widest(self.chart, self.chart.from_other(old, points))

    def _draw(self) -> Record:
        """Goes on until every chain has enough draws inside the walls."""
        wanted = self.settings.draws
        warmup = self.settings.warmup - self.steps_done
        parts: list[tuple[Record, Mask]] = []
        missing = wanted
        while missing > 0:
            if len(parts) > _MOST_TOP_UPS:
                raise InputError("nearly every draw has a negative rate; look at the bins with no events")
            parts.append(self._run_stage(warmup, self._with_spares(missing), final=not parts))
            inside_by_chain = np.sum([is_inside.sum(1) for _, is_inside in parts], axis=0)
            missing = wanted - int(inside_by_chain.min())
            if self.chart.is_dense:  # a top-up has only its step size to find again
                warmup = min(warmup, _TOP_UP_WARMUP)
        if len(parts) == 1 and self.share_inside == 1:
            [(record, _)] = parts
            return {name: values[:, :wanted] for name, values in record.items()}
        is_inside = np.concatenate([inside for _, inside in parts], axis=1)
        kept = is_inside & (is_inside.cumsum(1) <= wanted)
        records = [record for record, _ in parts]
        joined = {name: np.concatenate([record[name] for record in records], 1) for name in records[0]}
        return {
            name: values[kept].reshape(len(kept), wanted, *values.shape[2:])
            for name, values in joined.items()
        }

    def _with_spares(self, count: int) -> int:
        """Enough that `count` of them are likely to lie inside, in every chain."""
        if self.share_inside == 1:
            return count
        lost = count * (1 / max(self.share_inside, _TOO_FEW_INSIDE) - 1)
        return count + math.ceil(1.2 * lost + 6 * math.sqrt(lost) + 10)


def _thinned(points: Floats) -> Floats:
    """The chains pooled. If there are too many draws, every so many from the last one back."""
    chains, draws, size = points.shape
    stride = math.ceil(chains * draws / _MOST_POINTS)
    return points[:, ::-stride].reshape(-1, size)
