"""A workspace's default posterior, for every sampler: `logpdf` within the bounds."""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dualmode import histfactory
from dualmode.errors import InputError
from dualmode.histfactory.likelihood import Likelihood
from dualmode.inference.chart import Chart
from dualmode.inference.laplace import Target, try_laplace
from dualmode.inference.posterior import run_attributes, workspace_posterior
from dualmode.inference.settings import Settings
from dualmode.inference.stages import BoundDensity, MakeRunner, run_stages


def default_chart(model: Likelihood) -> Chart:
    """Raises an error that names the place if the starting point is impossible."""
    free = histfactory.partition(model).default
    if not len(free):
        raise InputError(
            "every parameter is fixed, so there is nothing to sample; free one in the measurement"
        )
    model.check_bounds()
    chart = Chart(histfactory.default_bounds(model, free), free, model.numpy_inputs(model.init))
    model.check_rates(chart.constrain(np.zeros(chart.size))[: len(model.init)])
    return chart


def workspace_target(model: Likelihood, settings: Settings) -> Target:
    density, operands, chart = model.density, model.numpy_operands(), default_chart(model)
    target = Target(
        lambda x: density.value_and_grad(x, *operands),
        lambda x: density.hessian(x, *operands),
        chart,
        np.random.default_rng(settings.seed).uniform(-1, 1, (settings.chains, chart.size)),
        batched=True,
    )
    return replace(target, starts=target.possible(chart, target.starts))


def sample_workspace(
    model: Likelihood,
    make_runner: MakeRunner,
    settings: Settings,
    sampler: str,
    libraries: Sequence[str],
) -> Any:
    began, target = time.perf_counter(), workspace_target(model, settings)
    whitened = try_laplace(target) if settings.precondition else None
    runner = make_runner(
        BoundDensity(model.density, model.numpy_operands()), whitened or target.chart, settings
    )
    pars, statistics = run_stages(target, whitened, runner, settings)
    attrs = run_attributes(sampler, settings, time.perf_counter() - began, libraries, whitened is not None)
    return workspace_posterior(model, pars[..., : len(model.init)], statistics, attrs)
