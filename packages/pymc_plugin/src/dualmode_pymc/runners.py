"""PyMC's NUTS and nutpie, each running the stages of `dualmode.sampling.stages` from one compilation."""

import functools
import logging
import multiprocessing
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.step_methods.hmc.quadpotential import QuadPotentialDiag
from pytensor.graph import ancestors
from pytensor.tensor import TensorVariable

from dualmode.density.chart import Chart, apply_chart
from dualmode.sampling.settings import Settings
from dualmode.sampling.stages import BoundDensity, Record, Runner, Stage, unbound
from dualmode_pymc.op import KernelOp

LogDensity = Callable[[TensorVariable], TensorVariable]


Layout = tuple[tuple[tuple[int, ...], np.dtype], ...]


def _charted_model(function: Callable[..., Any], layout: Layout) -> tuple[pm.Model, list[Any]]:
    """A model of one flat vector. Neither sampler takes a dense metric, but whitening the model works.

    `layout` describes its shared variables: the chart's operands, and then the function's.
    """
    shared = [
        pytensor.shared(np.zeros(*each), f"operand_{i}", shape=each[0]) for i, each in enumerate(layout)
    ]
    size = layout[0][0][1]
    with pm.Model(model=None, check_bounds=True) as model:
        u = pm.Flat("u", shape=size)
        x, log_jacobian = apply_chart(pt.specify_shape(u, size).astype("float64"), shared[:4])
        pm.Potential("density", function(x, *shared[4:]) + log_jacobian)
    return model, shared


def _prepare(
    compiler: Callable[[pm.Model], Any], logdensity: LogDensity, chart: Chart
) -> tuple[pm.Model, Any, Callable[[Stage], dict[Any, np.ndarray]]]:
    """The model, its compiled form, and a function that gives its shared variables' values in a stage."""
    function, operands = unbound(logdensity)
    layout = tuple((x.shape, x.dtype) for x in (*chart.operands(), *operands))
    build = _shared_compilation if isinstance(logdensity, BoundDensity) else _compile
    model, shared, compiled = build(compiler, function, layout, threading.get_ident())
    return (
        model,
        compiled,
        lambda stage: dict(zip(shared, (*stage.chart.operands(), *operands), strict=True)),
    )


def _compile(
    compiler: Callable[[pm.Model], Any], function: Callable[..., Any], layout: Layout, _thread: int
) -> tuple[pm.Model, list[Any], Any]:
    """Each thread gets its own, because a run writes to the shared variables."""
    model, shared = _charted_model(function, layout)
    return model, shared, compiler(model)


_shared_compilation = functools.lru_cache(maxsize=4)(_compile)


def _logp_dlogp(model: pm.Model) -> Any:
    compiled = model.logp_dlogp_function(ravel_inputs=True, mode="NUMBA")
    compiled.trust_input = True
    return compiled


def start_method(model: pm.Model) -> str | None:
    """JAX hangs after a fork, so a model whose kernels call JAX has its chains spawned."""
    ops = (x.owner.op for x in ancestors([model.logp(), *model.deterministics]) if x.owner)
    return "spawn" if any(isinstance(op, KernelOp) and op.call.kernel.calls_jax for op in ops) else None


@contextmanager
def _quietly() -> Iterator[None]:
    """PyMC's messages would be about a model that the user never wrote."""
    logger = logging.getLogger("pymc")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", r"os\.fork\(\) was called|.*use of fork\(\)")
            yield
    finally:
        logger.setLevel(level)


def _record(result: Any, stage: Stage, names: dict[str, str]) -> Record:
    draws = result["posterior"]["u"].values
    if draws.shape[:2] != (len(stage.starts), stage.draws):  # both samplers swallow Ctrl-C
        raise KeyboardInterrupt
    return {"position": draws} | {
        ours: result["sample_stats"][theirs].values for ours, theirs in names.items()
    }


_SAME = {name: name for name in ("diverging", "energy", "n_steps")}
# PyMC's "step_size" is the last one that its warm-up tried. It then draws with their average.
_PYMC_NAMES = _SAME | {"lp": "lp", "acceptance_rate": "acceptance_rate", "step_size": "step_size_bar"}
_NUTPIE_NAMES = _SAME | {"lp": "logp", "acceptance_rate": "mean_tree_accept", "step_size": "step_size"}


def pymc_runner(logdensity: LogDensity, chart: Chart, settings: Settings) -> Runner:
    model, compiled, values = _prepare(_logp_dlogp, logdensity, chart)

    def run(stage: Stage) -> Record:
        for variable, array in values(stage).items():
            variable.set_value(array)
        unit = (
            {}
            if stage.adapt_metric
            else {"potential": QuadPotentialDiag(np.ones(chart.size)), "step_scale": 1.0}
        )
        options = {"target_accept": stage.target_accept, "max_treedepth": settings.max_tree_depth}
        starts = [{"u": start} for start in stage.starts]
        with model, _quietly():
            result = pm.sample(
                stage.draws,
                tune=stage.warmup,
                chains=settings.chains,
                # A daemon, as a Dask worker is, may have no children.
                cores=1 if multiprocessing.current_process().daemon else settings.cores,
                step=pm.NUTS(logp_dlogp_func=compiled, initial_point=starts[0], **options, **unit),
                nuts_sampler="pymc",
                initvals=starts,
                random_seed=stage.seed,
                progressbar=settings.progress and stage.final,
                compute_convergence_checks=False,
                mp_ctx=start_method(model),
            )
        return _record(result, stage, _PYMC_NAMES)

    return run


def nutpie_runner(logdensity: LogDensity, chart: Chart, settings: Settings) -> Runner:
    import nutpie

    _, compiled, values = _prepare(nutpie.compile_pymc_model, logdensity, chart)

    def run(stage: Stage) -> Record:
        arrays = {variable.name: array for variable, array in values(stage).items()}
        # nutpie gives a seed, not the chain's number, so chains draw their starts from the stage's.
        charted = replace(
            compiled.with_data(**arrays),
            initial_point_func=lambda seed: np.random.default_rng(seed).choice(stage.starts).copy(),
        )
        result = nutpie.sample(
            charted,
            draws=stage.draws,
            tune=max(1, stage.warmup),
            chains=settings.chains,
            cores=settings.cores,
            seed=stage.seed,
            target_accept=stage.target_accept,
            maxdepth=settings.max_tree_depth,
            save_warmup=False,
            progress_bar=settings.progress and stage.final,
        )
        return _record(result, stage, _NUTPIE_NAMES)

    return run
