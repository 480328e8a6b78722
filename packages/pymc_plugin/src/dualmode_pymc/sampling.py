"""`sample`: PyMC's NUTS or nutpie, on a workspace, a `Problem` or any PyMC model."""

import itertools
import warnings
from collections.abc import Mapping

import numpy as np
import pymc as pm
import pytensor
from numpy.typing import ArrayLike
from pymc.exceptions import SamplingError
from pymc.initial_point import make_initial_point_fn

from dualmode.plugin import (
    SAMPLE_DIMS,
    ByName,
    Evidence,
    InputError,
    LogLikelihood,
    MakesProblem,
    Naming,
    Posterior,
    Problem,
    Run,
    Sampler,
    Settings,
    Starts,
    concerns,
    entry_names,
    find_jax_runner,
    find_sampler,
    require_room,
    sample_problem,
    unknown_name,
    warn_of,
)
from dualmode_pymc.flat import brief_mode
from dualmode_pymc.histfactory import workspace_attributes
from dualmode_pymc.problem import ModelProblem
from dualmode_pymc.recording import Recorder
from dualmode_pymc.runners import nutpie_runner, pymc_runner, start_method

_RUNNERS = {"pymc": pymc_runner, "nutpie": nutpie_runner}


def sample(
    model: Problem | MakesProblem | pm.Model | None = None,
    *,
    draws: int = Settings.draws,
    warmup: int = Settings.warmup,
    chains: int = Settings.chains,
    seed: int = Settings.seed,
    target_accept: float | None = Settings.target_accept,
    max_tree_depth: int = Settings.max_tree_depth,
    precondition: bool = Settings.precondition,
    progress: bool = Settings.progress,
    chain_method: str | None = Settings.chain_method,
    init: ByName | None = None,
    log_likelihood: LogLikelihood = False,
    nuts_sampler: str = "pymc",
) -> Posterior:
    """Runs NUTS and returns ArviZ's container. `nuts_sampler` is "pymc", "nutpie", "numpyro" or "blackjax".

    For a workspace or a `Problem` the posterior holds `pars`, with the coordinate `parameter`. For a PyMC
    model, by default the current one, it holds every free and deterministic variable, with its dims. `init`
    gives starting values by name, and `log_likelihood` adds what `arviz.loo` needs.
    """
    settings = Settings(
        draws, warmup, chains, seed, target_accept, max_tree_depth, precondition, progress, chain_method
    )
    if nuts_sampler not in (known := [*_RUNNERS, "numpyro", "blackjax"]):
        raise unknown_name("nuts_sampler", nuts_sampler, known)
    if chain_method == "vectorized" and nuts_sampler in _RUNNERS:
        raise InputError(f"{nuts_sampler} can't vectorise its chains; use the sampler numpyro or blackjax")
    installed = find_sampler(nuts_sampler)
    if isinstance(model, Problem | MakesProblem) and nuts_sampler not in _RUNNERS:
        return installed(model, **settings.keywords(), init=init, log_likelihood=log_likelihood)
    libraries = tuple(dict.fromkeys(("pymc", "pytensor", nuts_sampler)))
    sampler = Sampler(nuts_sampler, libraries, _RUNNERS.get(nuts_sampler) or find_jax_runner(nuts_sampler))
    if isinstance(model, Problem | MakesProblem):
        with pytensor.config.change_flags(floatX="float64"):
            return sample_problem(model, sampler, settings, init, log_likelihood)

    model = pm.modelcontext(model)
    if not (init is None or isinstance(init, Mapping)):
        raise InputError("for a PyMC model, init is a dict of starting values by variable")
    if callable(log_likelihood):
        raise InputError("a PyMC model has its own observations; pass log_likelihood=True")
    _check_model(model, log_likelihood)
    return _sample_model(model, Run(sampler, settings), _checked_init(model, init or {}), log_likelihood)


def _check_model(model: pm.Model, log_likelihood: bool) -> None:
    """Refuses now what would otherwise fail after the run, or deep inside PyMC."""
    if not model.continuous_value_vars:
        reason = "all of its free variables are discrete" if model.free_RVs else "it has no free variable"
        remedy = "pm.sample has step methods for those" if model.free_RVs else "use pm.draw"
        raise InputError(f"NUTS can't sample this model, because {reason}; {remedy}")
    if log_likelihood and not model.observed_RVs:
        raise InputError("log_likelihood=True needs an observed variable; a Potential has no observations")
    # PyMC's own functions look a variable up in the posterior by name, so it can't be stored under another.
    if taken := [name for name in model.named_vars if name in SAMPLE_DIMS]:
        raise InputError(f"ArviZ keeps the name {taken[0]!r} for an axis; rename that variable")


def _checked_init(model: pm.Model, init: Mapping[str, ArrayLike]) -> dict[str, np.ndarray]:
    """Each value with its variable's shape and dtype."""
    free = {rv.name: rv for rv in model.free_RVs}
    shapes = model.eval_rv_shapes() if init else {}
    checked = {}
    for name, given in init.items():
        if name not in free:
            raise InputError(f"init: {unknown_name('free variable', name, free)}")
        try:
            value = np.asarray(given, float)
        except (TypeError, ValueError):
            value = np.array(np.nan)
        if not np.isfinite(value).all():
            raise InputError(f"init[{name!r}] must be a finite number or an array of them, not {given!r}")
        if free[name].type.numpy_dtype.kind != "f" and (value % 1).any():
            raise InputError(f"init[{name!r}] must be whole, because the variable is discrete, not {given!r}")
        shape = tuple(map(int, shapes[name]))
        try:
            checked[name] = np.broadcast_to(value, shape).astype(free[name].dtype)
        except ValueError:
            raise InputError(f"init[{name!r}] has shape {value.shape}, not {shape}") from None
    return checked


def _sample_model(model: pm.Model, run: Run, init: dict[str, np.ndarray], log_likelihood: bool) -> Posterior:
    settings = run.settings
    problem = ModelProblem(model, _initial_point(model, init, settings.seed))
    recorder = Recorder(problem.flat, problem.init, log_likelihood=log_likelihood)
    require_room(settings, recorder.size)
    is_discrete = bool(model.discrete_value_vars)
    naming = Naming.of(recorder.shapes, recorder.labels, warn=not is_discrete)
    if is_discrete:
        _check_for_step_methods(model, run.sampler.name, naming)
        if settings.precondition:
            warnings.warn("Not preconditioning: the model has discrete variables.", stacklevel=3)
        return _sample_with_step_methods(model, run, init, log_likelihood)

    unchosen = {rv for rv in model.free_RVs if rv.name not in init}
    jittered = make_initial_point_fn(
        model=model, overrides=init, jitter_rvs=unchosen, return_transformed=True
    )
    seeds = np.random.SeedSequence(settings.seed).generate_state(settings.chains)
    rows = np.array([problem.flat.ravel(jittered(seed)) for seed in seeds])
    starts = Starts.near(problem, rows, are_chosen=bool(init))
    draws = run.draw(problem, starts, run.precondition(problem, starts))
    attributes = draws.attributes | workspace_attributes(model)
    return recorder.posterior(draws._replace(attributes=attributes), naming)


def _initial_point(model: pm.Model, init: dict[str, np.ndarray], seed: int) -> dict[str, np.ndarray]:
    """The model's starting point, unconstrained and without jitter. Its density must be finite."""
    point = make_initial_point_fn(model=model, overrides=init, return_transformed=True)(seed)
    try:
        model.check_start_vals(point, mode=brief_mode())
    except SamplingError as error:
        if not init:
            raise
        raise InputError(
            f"the log density isn't finite at init; start within each variable's support. {error}"
        ) from None
    return point


def _check_for_step_methods(model: pm.Model, sampler: str, naming: Naming) -> None:
    """Refuses, before the run, what `pm.sample` can't sample or store. It lays out the posterior itself."""
    if sampler != "pymc":
        raise InputError(f"{sampler} can't sample a model with discrete variables; use nuts_sampler='pymc'")
    reason = "pm.sample, which samples a model with discrete variables, would lose the draws"
    if naming.changes:
        refused, _ = naming.changes[0]
        raise InputError(f"ArviZ refuses the name {refused!r}, and {reason}; rename that variable or axis")
    for dim in itertools.chain(*model.named_vars_to_dims.values()):
        if any(isinstance(label, tuple) for label in model.coords.get(dim) or ()):
            raise InputError(f"the axis {dim!r} has tuples for labels, and {reason}; label it with text")


def _sample_with_step_methods(
    model: pm.Model, run: Run, init: dict[str, np.ndarray], log_likelihood: bool
) -> Posterior:
    """`pm.sample` itself, which gives each discrete variable a step method. It then adds no jitter."""
    settings = run.settings
    result = pm.sample(
        settings.draws,
        tune=settings.warmup,
        chains=settings.chains,
        cores=settings.cores,
        random_seed=settings.seed,
        progressbar=settings.progress,
        nuts_sampler="pymc",
        initvals=init or None,
        model=model,
        mp_ctx=start_method(model),
        nuts={"max_treedepth": settings.max_tree_depth, "target_accept": settings.first_target_accept},
    )
    if log_likelihood:
        pm.compute_log_likelihood(result, model=model, progressbar=False)
    statistics = result["sample_stats"]
    if "step_size_bar" in statistics:  # the one that it drew with
        statistics["step_size"] = statistics["step_size_bar"]
    found = concerns(_evidence(model, result, settings))
    warn_of(found, stacklevel=4)
    result["posterior"].attrs |= run.attributes(preconditioned=False) | {"concerns": "\n".join(found)}
    return result


def _evidence(model: pm.Model, result: Posterior, settings: Settings) -> Evidence:
    """What the diagnostics need, for the continuous variables.

    A discrete one may rightly never move, and PyMC has checked those.
    """
    draws = {rv.name: np.asarray(result["posterior"][rv.name]) for rv in model.free_RVs}
    draws = {name: values for name, values in draws.items() if values.dtype.kind == "f"}
    statistics = result["sample_stats"]
    leading = (settings.chains, result["posterior"].sizes["draw"])
    return Evidence(
        names=entry_names({name: values.shape[2:] for name, values in draws.items()}, {}),
        draws=np.concatenate([values.reshape(*leading, -1) for values in draws.values()], axis=-1),
        diverging=np.asarray(statistics["diverging"], bool),
        exhausted=np.asarray(statistics["reached_max_treedepth"], bool),
        settings=settings,
        target_accept=settings.first_target_accept,
    )
