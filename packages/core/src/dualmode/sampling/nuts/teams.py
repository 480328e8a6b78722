"""Runs the native chains in teams, one to a thread. `csrc/sampler/team.h` says what a team gains."""

import math
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from dualmode import _host
from dualmode.arrays import Floats
from dualmode.density.chart import Chart
from dualmode.density.charted import Charted
from dualmode.density.problem import Problem
from dualmode.sampling import progress
from dualmode.sampling.nuts.chain import jobs_of
from dualmode.sampling.nuts.circuit import wire
from dualmode.sampling.nuts.jumps import jump_between
from dualmode.sampling.settings import Settings
from dualmode.sampling.stages import Record, Runner, Stage
from dualmode.sampling.statistics import STATISTICS

_COLUMNS = (*STATISTICS, "outcome")
_LARGEST_TEAM = 8  # the lanes of the widest vector
_WIDE = 1.5  # times the metric's width; from here on, orbits are lengthened
_WIDEST = 4.0  # a heavy tail has any width, and longer orbits don't help it
_AIM = 0.8  # of half a period


def native_runner(problem: Problem, _: Chart, settings: Settings) -> Runner:
    density = problem.density()
    n_teams = settings.cores * math.ceil(settings.chains / (settings.cores * _LARGEST_TEAM))
    teams = [each.tolist() for each in np.array_split(np.arange(settings.chains), n_teams)]

    def run(stage: Stage) -> Record:
        charted = Charted(density, stage.chart)
        seeds = np.random.SeedSequence(stage.seed).generate_state(settings.chains, np.uint64)
        rows = np.empty((settings.chains, stage.draws, stage.chart.size + len(_COLUMNS)))
        stop = threading.Event()

        def run_team(chains: list[int]) -> None:
            if not stop.is_set():
                team = _make_team(charted, stage, stage.starts[chains], seeds[chains].tolist(), settings)
                _see_through(team, chains, stage, rows, report, stop)

        with progress.bars(stage, settings) as report, ThreadPoolExecutor(settings.cores) as pool:
            try:
                list(pool.map(run_team, teams))
            finally:
                stop.set()
        return _record_of(rows)

    return run


def _make_team(
    charted: Charted, stage: Stage, starts: Floats, seeds: Sequence[int], settings: Settings
) -> _host.Team:
    first_step_size = 0.5 * stage.chart.size**-0.25
    team = _host.Team(wire(charted, starts), seeds, settings.max_tree_depth, first_step_size)
    for mode in stage.modes[1:]:
        team.add_jump(*jump_between(stage.modes[0], mode))
    team.lengthen_orbits(_shortest_orbit(stage.widest))
    return team


def _see_through(
    team: _host.Team,
    chains: Sequence[int],
    stage: Stage,
    rows: Floats,
    report: progress.Report,
    stop: threading.Event,
) -> None:
    """Gives each member its next job as soon as it has done the last, until all have their draws."""
    jobs = {member: jobs_of(stage, rows[chain]) for member, chain in enumerate(chains)}
    reported = [0] * len(chains)
    idle = set(jobs)
    while not stop.is_set():
        for member in idle & jobs.keys():
            if job := next(jobs[member], None):
                team.assign(member, *job)
                reported[member] = 0
            else:
                del jobs[member]
        if not jobs:
            return
        states = team.run(progress.SECONDS_BETWEEN_REPORTS)
        for member, (done, _) in enumerate(states):
            report(chains[member], done - reported[member])
            reported[member] = done
        idle = {member for member, (_, is_busy) in enumerate(states) if not is_busy}


def _record_of(rows: Floats) -> Record:
    statistics = np.moveaxis(rows[..., -len(_COLUMNS) :], -1, 0).copy()
    record = dict(zip(_COLUMNS, statistics, strict=True))
    record["diverging"] = record["diverging"] > 0
    record["n_steps"] = record["n_steps"].astype(int)
    record["outcome"] = record["outcome"].astype(np.int8)
    return {"position": rows[..., : -len(_COLUMNS)].copy(), **record}


def _shortest_orbit(widest: float) -> float:
    """Half a period of the widest parameter takes the time π × its width. Orbits double, so aim below."""
    return 0.0 if widest < _WIDE else _AIM * np.pi * min(widest, _WIDEST)
