"""A workspace's default posterior, for every sampler: `logpdf` within the bounds."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dualmode import histfactory
from dualmode.density.chart import Chart
from dualmode.errors import InputError
from dualmode.histfactory.likelihood import Likelihood
from dualmode.optimize.fitting import with_changes
from dualmode.optimize.laplace import Target, try_laplace
from dualmode.sampling.memory import require_room
from dualmode.sampling.posterior import run_attributes, workspace_posterior
from dualmode.sampling.settings import Settings
from dualmode.sampling.stages import BoundDensity, MakeRunner, run_stages

Start = ArrayLike | Mapping[str, ArrayLike]
"""All the parameters, as one row or as a row per chain; or some of them by name."""


def default_chart(model: Likelihood) -> Chart:
    """Raises an error that names the place if the starting point is impossible."""
    chart = _chart(model)
    model.check_bounds()
    model.check_rates(chart.constrain(np.zeros(chart.size))[: len(model.init)])
    return chart


def _chart(model: Likelihood) -> Chart:
    free = histfactory.partition(model).default
    if not len(free):
        raise InputError(
            "every parameter is fixed, so there is nothing to sample; free one in the measurement"
        )
    return Chart(histfactory.default_bounds(model, free), free, model.numpy_inputs(model.init))


def _chosen_starts(model: Likelihood, init: Start, chains: int) -> tuple[Chart, np.ndarray]:
    """A chart whose origin is the first chain's start, and every chain's start in it."""
    rows = np.atleast_2d(with_changes(model, "init", model.init, init))
    if rows.ndim > 2 or len(rows) not in (1, chains):
        raise InputError(f"init has shape {rows.shape}; give one row, or one for each of the {chains} chains")
    if (moved := (rows != model.init).any(0) & model.held).any():
        name = model.par_names[moved.argmax()]
        raise InputError(f"init moves {name!r}, which is fixed; fix it elsewhere with model.with_priors")
    chart = _chart(model)
    bounds, free = chart.bounds, rows[:, chart.index]
    free = np.where(free == bounds.lower, bounds.lower + bounds.corner / 4, free)
    free = np.where(free == bounds.upper, bounds.upper - bounds.corner / 4, free)
    for row, inside in zip(rows.copy(), free, strict=True):
        model.check_bounds(row, model.bounds, model.fixed)
        row[chart.index] = inside
        model.check_rates(row)
    starts = np.broadcast_to(bounds.unconstrain(free), (chains, chart.size))
    centred = bounds._replace(origin=bounds.origin + bounds.scale * starts[0])
    return replace(chart, bounds=centred), starts - starts[0]


def workspace_target(model: Likelihood, settings: Settings, init: Start | None = None) -> Target:
    density, operands = model.density, model.numpy_operands()
    if init is None:
        chart = default_chart(model)
        starts = np.random.default_rng(settings.seed).uniform(-1, 1, (settings.chains, chart.size))
    else:
        chart, starts = _chosen_starts(model, init, settings.chains)
    target = Target(
        lambda x: density.value_and_grad(x, *operands),
        lambda x: density.hessian(x, *operands),
        chart,
        starts,
        batched=True,
        starts_are_chosen=init is not None,
    )
    return replace(target, starts=target.possible(chart, target.starts))


def sample_workspace(
    model: Likelihood,
    make_runner: MakeRunner,
    settings: Settings,
    sampler: str,
    libraries: Sequence[str],
    init: Start | None = None,
    log_likelihood: bool = False,
) -> Any:
    require_room(settings, model.sizes.pars + (model.n_bins if log_likelihood else 0))
    began, target = time.perf_counter(), workspace_target(model, settings, init)
    whitened = try_laplace(target) if settings.precondition else None
    runner = make_runner(
        BoundDensity(model.density, model.numpy_operands()), whitened or target.chart, settings
    )
    pars, statistics = run_stages(target, whitened, runner, settings)
    attrs = run_attributes(sampler, settings, time.perf_counter() - began, libraries, whitened is not None)
    return workspace_posterior(model, pars[..., : len(model.init)], statistics, attrs, log_likelihood)
