"""`sample`: PyMC's NUTS or nutpie, on a workspace or on any PyMC model."""

import functools
import time
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor
from pymc.backends.arviz import find_constants, find_observations
from pymc.initial_point import make_initial_point_fn
from pymc.util import get_default_varnames

from dualmode import histfactory
from dualmode.density.chart import Chart
from dualmode.errors import InputError, unknown_name
from dualmode.optimize.laplace import Target, try_laplace
from dualmode.sampling.memory import require_room
from dualmode.sampling.naming import SAMPLE_DIMS, Naming
from dualmode.sampling.posterior import make_posterior, run_attributes
from dualmode.sampling.registry import find_jax_runner, find_sampler
from dualmode.sampling.running import Start, sample_workspace
from dualmode.sampling.settings import Settings
from dualmode.sampling.stages import run_stages
from dualmode_pymc.flat import FlatModel, compile_briefly
from dualmode_pymc.runners import nutpie_runner, pymc_runner, start_method

_RUNNERS = {"pymc": pymc_runner, "nutpie": nutpie_runner}


def sample(
    model: histfactory.Model | pm.Model | None = None,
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
    init: Start | None = None,
    log_likelihood: bool = False,
    nuts_sampler: str = "pymc",
) -> Any:
    """Runs NUTS and returns ArviZ's container. `nuts_sampler` is "pymc", "nutpie", "numpyro" or "blackjax".

    For a workspace the posterior holds `pars`, with the coordinate `parameter`. For a PyMC model, by
    default the current one, it holds every free and deterministic variable, with its dims. `init` gives the
    starting values of some parameters or variables, and `log_likelihood` adds what `arviz.loo` needs.
    """
    settings = Settings(
        draws, warmup, chains, seed, target_accept, max_tree_depth, precondition, progress, chain_method
    )
    if nuts_sampler not in (known := [*_RUNNERS, "numpyro", "blackjax"]):
        raise unknown_name("nuts_sampler", nuts_sampler, known)
    if chain_method == "vectorized" and nuts_sampler in _RUNNERS:
        raise InputError(f"{nuts_sampler} can't vectorise its chains; use the sampler numpyro or blackjax")
    installed = find_sampler(nuts_sampler)
    libraries = tuple(dict.fromkeys(("pymc", "pytensor", nuts_sampler)))
    if not isinstance(model, histfactory.Model):
        model = pm.modelcontext(model)
        if not (init is None or isinstance(init, Mapping)):
            raise InputError("for a PyMC model, init is a dict of starting values by variable")
        _check_model(model, init or {}, log_likelihood)
        result = _sample_model(model, settings, nuts_sampler, libraries, dict(init or {}))
        if log_likelihood:
            pm.compute_log_likelihood(result, model=model, progressbar=False)
        return result
    if nuts_sampler not in _RUNNERS:
        return installed(model, **settings.keywords(), init=init, log_likelihood=log_likelihood)
    with pytensor.config.change_flags(floatX="float64"):
        runner = _RUNNERS[nuts_sampler]
        return sample_workspace(model, runner, settings, nuts_sampler, libraries, init, log_likelihood)


def _check_model(model: pm.Model, init: Mapping[str, object], log_likelihood: bool) -> None:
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
    free = [rv.name for rv in model.free_RVs]
    for name in init:
        if name not in free:
            raise InputError(f"init: {unknown_name('free variable', name, free)}")


def _sample_model(
    model: pm.Model, settings: Settings, sampler: str, libraries: tuple[str, ...], init: dict[str, Any]
) -> Any:
    began = time.perf_counter()
    point = make_initial_point_fn(model=model, overrides=init, return_transformed=True)(settings.seed)
    model.check_start_vals(point)
    require_room(settings, sum(np.size(value) for value in point.values()))
    if model.discrete_value_vars:
        if settings.precondition:
            warnings.warn("Not preconditioning: the model has discrete variables.", stacklevel=3)
        return _plain_sample(model, settings, sampler, init)
    flat = FlatModel(model, {value.name: point[value.name].shape for value in model.value_vars})
    vector = flat.vector()
    gradient = compile_briefly([vector], list(flat.gradient(vector)))
    hessian = functools.cache(lambda: compile_briefly([vector], flat.hessian(vector)))
    unchosen = {rv for rv in model.free_RVs if rv.name not in init}
    jittered = make_initial_point_fn(
        model=model, overrides=init, jitter_rvs=unchosen, return_transformed=True
    )
    seeds = np.random.SeedSequence(settings.seed).generate_state(settings.chains)
    chart = Chart.unbounded(flat.ravel(point))
    target = Target(
        gradient,
        lambda x: hessian()(x),
        chart,
        chart.unconstrain(np.array([flat.ravel(jittered(s)) for s in seeds])),
        starts_are_chosen=bool(init),
    )
    whitened = try_laplace(target) if settings.precondition else None
    if whitened is None and sampler in _RUNNERS:
        return _plain_sample(model, settings, sampler, init)

    runner = _runner(flat, sampler)(whitened or chart, settings)
    positions, statistics = run_stages(target, whitened, runner, settings)
    recorded = list(get_default_varnames(model.unobserved_value_vars, include_transformed=False))
    expand = compile_briefly([vector], flat.at(recorded, vector))
    columns = zip(*(expand(x) for x in positions.reshape(-1, chart.size)), strict=True)
    variables = {
        x.name: np.reshape(values, (*positions.shape[:2], *values[0].shape))
        for x, values in zip(recorded, columns, strict=True)
    }
    labels = {
        name: {dim or f"{name}_dim_{i}": model.coords.get(dim) for i, dim in enumerate(dims)}
        for name, dims in model.named_vars_to_dims.items()
    }
    attrs = run_attributes(sampler, settings, time.perf_counter() - began, libraries, whitened is not None)
    observed, constant = find_observations(model), find_constants(model)
    shapes = {name: np.shape(x) for name, x in (observed | constant).items()}
    naming = Naming.of(shapes | {name: x.shape[2:] for name, x in variables.items()}, labels)
    return make_posterior(
        variables, statistics, naming=naming, attrs=attrs, observed=observed, constant=constant
    )


def _runner(flat: FlatModel, sampler: str) -> Callable[..., Any]:
    if sampler in _RUNNERS:
        return functools.partial(_RUNNERS[sampler], lambda x: flat.at([flat.model.logp()], x)[0])
    from pymc.sampling.jax import get_jaxified_graph

    vector = flat.vector()
    converted = get_jaxified_graph([vector], flat.at([flat.model.logp()], vector))
    return functools.partial(find_jax_runner(sampler), lambda x: converted(x)[0])


def _plain_sample(model: pm.Model, settings: Settings, sampler: str, init: dict[str, Any]) -> Any:
    """`pm.sample` itself, with its own adaptation."""
    depth = "maxdepth" if sampler == "nutpie" else "max_treedepth"
    nuts: dict[str, Any] = {depth: settings.max_tree_depth, "target_accept": settings.first_target_accept}
    older = sampler != "pymc" and int(pm.__version__.split(".")[0]) < 6
    nuts |= {"chain_method": "vectorized"} if settings.chain_method == "vectorized" else {}
    own = {
        "nuts_sampler_kwargs": {k: v for k, v in nuts.items() if k != "target_accept"},
        "target_accept": settings.first_target_accept,
    }
    began = time.perf_counter()
    result = pm.sample(
        settings.draws,
        tune=settings.warmup,
        chains=settings.chains,
        cores=settings.cores,
        random_seed=settings.seed,
        progressbar=settings.progress,
        nuts_sampler=sampler,
        initvals=init or None,
        model=model,
        mp_ctx=start_method(model),
        **(own if older else {"nuts": nuts}),
    )
    statistics = result["sample_stats"]
    if sampler == "pymc" and "step_size_bar" in statistics:  # the one that it drew with
        statistics["step_size"] = statistics["step_size_bar"]
    result["posterior"].attrs |= run_attributes(
        sampler, settings, time.perf_counter() - began, ["pymc"], False
    )
    return result
