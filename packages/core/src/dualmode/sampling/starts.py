"""Where the chains start."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dualmode.arrays import Floats
from dualmode.density.chart import Chart
from dualmode.density.charted import Charted
from dualmode.density.problem import ByName, Problem
from dualmode.errors import InputError
from dualmode.optimize.peaks import Peak
from dualmode.sampling.settings import Settings

_DISPERSION = 1.5  # in standard deviations: R-hat assumes starts that are wider than the posterior
_MOST_SHRINKINGS = 100


class Starts(NamedTuple):
    """Where the chains start: an unwhitened chart, and a row of `points` in it for each chain.

    The search for the mode begins at the chart's origin.
    """

    chart: Chart
    points: Floats
    are_chosen: bool
    """Whether the user gave them. Then the chains start there in any chart."""

    @classmethod
    def default(cls, problem: Problem, settings: Settings) -> "Starts":
        """Scatters the chains around the problem's own starting point."""
        chart = checked_chart(problem)
        scattered = np.random.default_rng(settings.seed).uniform(-1, 1, (settings.chains, chart.size))
        return cls(chart, Charted(problem.density(), chart).possible(scattered), are_chosen=False)

    @classmethod
    def near(cls, problem: Problem, rows: Floats, *, are_chosen: bool = False) -> "Starts":
        """Starts each chain at a framework's own point: `rows` is (chains, n_pars).

        A point that is impossible is drawn toward the problem's own.
        """
        chart = checked_chart(problem)
        return cls(chart, Charted(problem.density(), chart).possible(chart.unconstrain(rows)), are_chosen)

    @classmethod
    def at(cls, problem: Problem, settings: Settings, init: ByName) -> "Starts":
        """Starts the chains at the user's `init`: one point, or a point per chain.

        An impossible one raises an `InputError` that names the place.
        """
        rows = np.atleast_2d(problem.with_init(init))
        if rows.ndim > 2 or len(rows) not in (1, settings.chains):
            raise InputError(
                f"init has shape {rows.shape}; give one row, or one for each of the {settings.chains} chains"
            )
        if (moved := (rows != problem.init).any(0) & problem.held).any():
            name = problem.names[moved.argmax()]
            raise InputError(f"init moves {name!r}, which is fixed; fix it elsewhere in the model itself")
        chart = Chart.of(problem)
        for row in rows:
            problem.check_bounds(row, problem.bounds, problem.fixed)
        rows = _off_the_bounds(rows, chart)
        for row in rows:
            problem.check_point(row, problem.held)
        points = np.broadcast_to(chart.unconstrain(rows), (settings.chains, chart.size))
        return cls(chart.centred(points[0]), points - points[0], are_chosen=True)

    def spread(self, charted: Charted, modes: Sequence[Peak], rng: np.random.Generator) -> Floats:
        """Returns each chain's start in the chart of `charted`, as (chains, free parameters).

        Those that the user chose stay where they are. Others are spread over all the `modes`; or, without
        any, around the origin of a whitened chart.
        """
        noise = rng.normal(size=self.points.shape)
        if self.are_chosen:
            chosen = charted.chart.unconstrain(self.chart.constrain(self.points))
            return charted.possible(chosen + 1e-3 * noise)  # nutpie fails exactly at a mode
        if not modes:
            return _plausible(charted, np.zeros_like(noise), _DISPERSION * noise)
        chosen_modes = list(itertools.islice(itertools.cycle(modes), len(noise)))
        offsets = [mode.offset(row) for mode, row in zip(chosen_modes, _DISPERSION * noise, strict=True)]
        return _plausible(charted, np.array([mode.mean for mode in chosen_modes]), np.array(offsets))


def _plausible(charted: Charted, centres: Floats, offsets: Floats) -> Floats:
    """Each offset shrinks until the density there is not far below what a normal one would be.

    A chain that starts on a cliff takes tiny steps for much of its warm-up.
    """
    peaks, _ = charted.value_and_grad(centres)
    lowest = peaks - _DISPERSION**2 * charted.chart.size / 2 - 10
    for _attempt in range(_MOST_SHRINKINGS):
        values, _ = charted.value_and_grad(centres + offsets)
        is_low = ~(values > lowest)
        if not is_low.any():
            break
        offsets[is_low] *= 0.8
    return centres + offsets


def checked_chart(problem: Problem) -> Chart:
    """The problem's own chart. Raises an error that names the place if its starting point is impossible."""
    problem.check_bounds(problem.init, problem.bounds, problem.fixed)
    chart = Chart.of(problem)
    problem.check_point(chart.constrain(np.zeros(chart.size)), problem.held)
    return chart


def _off_the_bounds(rows: Floats, chart: Chart) -> Floats:
    """Moves each value that is on a bound a little inside, since a bound lies at infinity in the chart."""
    bounds = chart.bounds
    moved = rows.copy()
    free = rows[:, chart.index]
    free = np.where(free == bounds.lower, bounds.lower + bounds.corner / 4, free)
    moved[:, chart.index] = np.where(free == bounds.upper, bounds.upper - bounds.corner / 4, free)
    return moved
