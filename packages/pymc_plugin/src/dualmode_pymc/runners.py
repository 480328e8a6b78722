"""PyMC's NUTS and nutpie, each running all the stages of a warm-up from one compilation."""

import functools
import logging
import multiprocessing
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields, replace
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.model.core import ValueGradFunction
from pymc.step_methods.hmc.quadpotential import QuadPotentialDiag
from pytensor.graph import ancestors
from pytensor.tensor import TensorVariable

from dualmode import plugin
from dualmode.plugin import (
    Callbacks,
    Chart,
    Density,
    Floats,
    KernelFormula,
    Posterior,
    Problem,
    Record,
    Runner,
    Settings,
    Spec,
    Stage,
    apply_chart,
)
from dualmode_pymc.graphs import Graph
from dualmode_pymc.op import KernelOp
from dualmode_pymc.problem import GraphFormula

if TYPE_CHECKING:
    from nutpie.compile_pymc import CompiledPyMCModel

Compiled = TypeVar("Compiled")

_SAME = {name: name for name in ("diverging", "energy", "n_steps")}
# PyMC's "step_size" is the last one that its warm-up tried. It then draws with their average.
_PYMC_NAMES = _SAME | {"lp": "lp", "acceptance_rate": "acceptance_rate", "step_size": "step_size_bar"}
_NUTPIE_NAMES = _SAME | {"lp": "logp", "acceptance_rate": "mean_tree_accept", "step_size": "step_size"}


class _ChartedModel(NamedTuple, Generic[Compiled]):
    """A model of one flat vector. Neither sampler takes a dense metric, but whitening the model works."""

    model: pm.Model
    shared: list[TensorVariable]
    """The chart's operands, and then the density's."""
    compiled: Compiled


def pymc_runner(problem: Problem, chart: Chart, settings: Settings) -> Runner:
    """Runs each stage with `pm.sample`, on one compiled log density."""
    density = problem.density()
    charted, operands = _prepare(_logp_dlogp, density, chart)
    # A daemon, as a Dask worker is, may have no children. JAX hangs in a forked one, and a spawned one
    # would get its arrays in float32.
    is_alone = multiprocessing.current_process().daemon or _is_jax(density)

    def run(stage: Stage) -> Record:
        for variable, array in zip(charted.shared, (*stage.chart.operands, *operands), strict=True):
            variable.set_value(array)
        options = {"target_accept": stage.target_accept, "max_treedepth": settings.max_tree_depth}
        if not stage.adapt_metric:
            options |= {"potential": QuadPotentialDiag(np.ones(chart.size)), "step_scale": 1.0}
        starts = [{"u": start} for start in stage.starts]
        # Numba compiles at the first call. Otherwise each chain's process would, in every stage.
        charted.compiled([np.array(stage.starts[0])], extra_vars={})
        with charted.model, _quietly():
            result = pm.sample(
                stage.draws,
                tune=stage.warmup,
                chains=settings.chains,
                cores=1 if is_alone else settings.cores,
                step=pm.NUTS(logp_dlogp_func=charted.compiled, initial_point=starts[0], **options),
                nuts_sampler="pymc",
                initvals=starts,
                random_seed=stage.seed,
                progressbar=settings.progress and stage.final,
                compute_convergence_checks=False,
                mp_ctx=start_method(charted.model),
            )
        return _record(result, stage, _PYMC_NAMES)

    return run


def nutpie_runner(problem: Problem, chart: Chart, settings: Settings) -> Runner:
    """Runs each stage with `nutpie.sample`. Only a PyMC model's own graph needs compiling, once."""
    import nutpie

    density = problem.density()
    if _is_jax(density):
        plugin.warn_unless_float64("the log density")

    @functools.cache
    def graph() -> tuple[_ChartedModel["CompiledPyMCModel"], list[np.ndarray]]:
        return _prepare(nutpie.compile_pymc_model, density, chart)

    def run(stage: Stage) -> Record:
        if not isinstance(density.formula, GraphFormula):
            with plugin.callbacks(density, stage.chart, settings.cores) as callbacks:
                return run_compiled(stage, _as_compiled(callbacks, chart.size))
        charted, operands = graph()
        names = (variable.name for variable in charted.shared)
        arrays = dict(zip(names, (*stage.chart.operands, *operands), strict=True))
        return run_compiled(stage, charted.compiled.with_data(**arrays))

    def run_compiled(stage: Stage, compiled: "CompiledPyMCModel") -> Record:
        def sample(start_for: Callable[[int], Floats], **options: float) -> Posterior:
            started = replace(compiled, initial_point_func=start_for)
            return nutpie.sample(
                started,
                chains=settings.chains,
                cores=settings.cores,
                seed=stage.seed,
                save_warmup=False,
                **options,
            )

        # nutpie asks for a chain's start by a seed, not by its number. A very short run shows the seeds.
        seeds: list[int] = []

        def note_seed(seed: int) -> Floats:
            seeds.append(seed)
            return _nutpie_start(stage, [], seed)

        few = settings.chains  # ArviZ warns of fewer draws than chains
        sample(note_seed, draws=few, tune=few, maxdepth=1, progress_bar=False)
        result = sample(
            functools.partial(_nutpie_start, stage, sorted(seeds)),
            draws=stage.draws,
            tune=max(1, stage.warmup),
            target_accept=stage.target_accept,
            maxdepth=settings.max_tree_depth,
            progress_bar=settings.progress and stage.final,
        )
        return _record(result, stage, _NUTPIE_NAMES)

    return run


def _as_compiled(callbacks: Callbacks, size: int) -> "CompiledPyMCModel":
    """What nutpie would compile for a model of one vector. It needs only the C functions' addresses."""
    from nutpie.compile_pymc import CompiledPyMCModel

    unused = dict.fromkeys(field.name for field in fields(CompiledPyMCModel))
    needed: dict[str, Any] = {
        "compiled_logp_func": SimpleNamespace(address=callbacks.log_density, owner=callbacks.owner),
        "compiled_expand_func": SimpleNamespace(address=callbacks.copy_draw),
        "user_data": callbacks.context,
        "n_expanded": size,
        "shape_info": (["u"], [slice(size)], [(size,)]),
        "dims": {},
        "_n_dim": size,
        "_shapes": {"u": (size,)},
        "_coords": {},
    }
    return CompiledPyMCModel(**(unused | needed))


def _nutpie_start(stage: Stage, seeds: list[int], seed: int) -> Floats:
    """Each of `seeds` gets its own of the stage's starts. Any other seed, as of a second try, gets any."""
    rng = np.random.default_rng(seed)
    count = len(stage.starts)
    chain = seeds.index(seed) % count if seed in seeds else int(rng.integers(count))
    start = np.array(stage.starts[chain])
    if stage.adapt_metric:  # nutpie fails where a slope is exactly 0. Whitened starts are scattered already.
        start += 1e-8 * rng.normal(size=start.shape)
    return start


def start_method(model: pm.Model) -> str | None:
    """How to start the chains' processes: by "spawn" if a kernel calls JAX, which hangs after a fork."""
    ops = (x.owner.op for x in ancestors([model.logp(), *model.deterministics]) if x.owner)
    return "spawn" if any(isinstance(op, KernelOp) and op.call.kernel.calls_jax for op in ops) else None


def _is_jax(density: Density) -> bool:
    return not isinstance(density.formula, KernelFormula | GraphFormula)


def _prepare(
    compiler: Callable[[pm.Model], Compiled], density: Density, chart: Chart
) -> tuple[_ChartedModel[Compiled], list[np.ndarray]]:
    """The compiled model, and the values of the shared variables that follow the chart's."""
    function: Graph
    if _is_jax(density):
        plugin.warn_unless_float64("the log density")
        function, operands = _as_kernel(density), []
    else:
        function, operands = density.formula, list(map(np.asarray, density.operands))
    of_chart = tuple(Spec(x.shape, x.dtype) for x in chart.operands)
    of_density = tuple(Spec(x.shape, x.dtype) for x in operands)
    layout = (chart.size, of_chart, of_density, threading.get_ident())
    if isinstance(function, KernelFormula):
        return _shared_compilation(compiler, function, *layout), operands
    return _compile(compiler, function, *layout), operands


def _as_kernel(density: Density) -> Graph:
    """A JAX density as a NumPy kernel, which PyTensor calls through Python."""

    def log_density(x: Floats) -> tuple[Floats, tuple[Floats]]:
        value, gradient = density.value_and_grad(x)
        return value, (gradient,)

    return plugin.kernel(value_and_grad=log_density, out=lambda x: np.zeros(()), backend="numpy")


def _compile(
    compiler: Callable[[pm.Model], Compiled],
    function: Graph,
    size: int,
    of_chart: tuple[Spec, ...],
    of_density: tuple[Spec, ...],
    _thread: int,
) -> _ChartedModel[Compiled]:
    """The charted model, compiled. `_thread` keys the cache, because a run writes to the shared variables."""
    shared = [
        pytensor.shared(np.zeros(spec.shape, spec.dtype), f"operand_{index}", shape=spec.shape)
        for index, spec in enumerate(of_chart + of_density)
    ]
    with pm.Model(model=None, check_bounds=True) as model:
        u = pm.Flat("u", shape=size)
        x, log_jacobian = apply_chart(pt.specify_shape(u, size).astype("float64"), shared[: len(of_chart)])
        pm.Potential("density", function(x, *shared[len(of_chart) :]) + log_jacobian)
    return _ChartedModel(model, shared, compiler(model))


_shared_compilation = functools.lru_cache(maxsize=4)(_compile)


def _logp_dlogp(model: pm.Model) -> ValueGradFunction:
    compiled = model.logp_dlogp_function(ravel_inputs=True, mode="NUMBA")
    compiled.trust_input = True
    return compiled


@contextmanager
def _quietly() -> Iterator[None]:
    """Silences PyMC, whose messages would be about a model that the user never wrote."""
    logger = logging.getLogger("pymc")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", r"os\.fork\(\) was called|.*use of fork\(\)")
            yield
    finally:
        logger.setLevel(level)


def _record(result: Posterior, stage: Stage, names: Mapping[str, str]) -> Record:
    """A stage's draws, and all the sampler's statistics. `names` gives its own name for each of ours."""
    draws = np.asarray(result["posterior"]["u"])
    if draws.shape[:2] != (len(stage.starts), stage.draws):  # both samplers swallow Ctrl-C
        raise KeyboardInterrupt
    given = {str(name): np.asarray(values) for name, values in result["sample_stats"].data_vars.items()}
    own = {name: values for name, values in given.items() if values.ndim == 2 and values.dtype.kind in "biuf"}
    return {**own, **{ours: given[theirs] for ours, theirs in names.items()}, "position": draws}
