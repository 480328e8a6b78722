"""`sample`: NumPyro's NUTS on a workspace, a `Problem` or any NumPyro model."""

import functools
import math
from collections.abc import Callable, Hashable, Mapping, Sequence

import jax
import numpy as np
from jax.flatten_util import ravel_pytree
from numpy.typing import ArrayLike

from dualmode.plugin import (
    ByName,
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
    entry_names,
    given_labels,
    make_posterior,
    require_room,
    sample_problem,
    warn_unless_float64,
)
from dualmode_numpyro.inspection import Sites
from dualmode_numpyro.nuts import runner

NUMPYRO = Sampler("numpyro", ("jax", "numpyro"), runner)


def sample(
    model: Problem | MakesProblem | Callable[..., object],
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
    dims: Mapping[str, Sequence[str]] | None = None,
    coords: Mapping[str, Sequence[Hashable]] | None = None,
    model_args: Sequence[object] = (),
    model_kwargs: Mapping[str, object] | None = None,
) -> Posterior:
    """Runs NumPyro's NUTS, with the chains on all cores, and returns ArviZ's container.

    For a workspace or a `Problem` the posterior holds `pars`, with the coordinate `parameter`. For a NumPyro
    model, which is called with `model_args` and `model_kwargs`, it holds every latent and deterministic site.
    `init` gives the starting values of some parameters or sites, and `log_likelihood` adds the terms that
    `arviz.loo` needs. `dims` names the axes of sites and `coords` labels them, as in ArviZ.

    >>> from dualmode import histfactory
    >>> model = histfactory.load(histfactory.example())
    >>> result = sample(model, draws=20, warmup=20, chains=2, progress=False)
    >>> result["posterior"]["pars"].sel(parameter="mu").shape
    (2, 20)
    """
    settings = Settings(
        draws, warmup, chains, seed, target_accept, max_tree_depth, precondition, progress, chain_method
    )
    warn_unless_float64("sampling")
    if not callable(model):
        if dims or coords:
            raise InputError(
                "a workspace or a Problem names its own axes; dims and coords are for a NumPyro model"
            )
        return sample_problem(model, NUMPYRO, settings, init, log_likelihood)
    if not (init is None or isinstance(init, Mapping)):
        raise InputError("for a NumPyro model, init is a dict of starting values by site")
    if callable(log_likelihood):
        raise InputError("a NumPyro model has its own observations; pass log_likelihood=True")
    bound = functools.partial(model, *model_args, **(model_kwargs or {}))
    return _sample_sites(Sites(bound), settings, init or {}, log_likelihood, dims or {}, coords or {})


def _sample_sites(
    sites: Sites,
    settings: Settings,
    init: Mapping[str, ArrayLike],
    log_likelihood: bool,
    dims: Mapping[str, Sequence[str]],
    coords: Mapping[str, Sequence[Hashable]],
) -> Posterior:
    """A NumPyro model as a `Problem` of one unconstrained vector, with its draws as sites again."""
    run = Run(NUMPYRO, settings)
    naming = Naming.of(sites.shapes, given_labels(sites.shapes, dims, coords, sites.labels))
    scored = sites.scored() if log_likelihood else []
    kept = [shape for name, shape in sites.shapes.items() if name in scored or name not in sites.observed]
    require_room(settings, sum(map(math.prod, kept)))
    info = sites.initialised(settings, init)
    by_chain = info.param_info.z
    _, unravel = ravel_pytree(jax.tree.map(lambda chains: chains[0], by_chain))
    rows = np.asarray(jax.vmap(_ravel)(by_chain), float)
    shapes = {name: by_chain[name].shape[1:] for name in sorted(by_chain)}  # in the order of the vector
    labels = {name: last for name, axes in sites.labels.items() for last in axes.values()}
    problem = Problem(lambda u: -info.potential_fn(unravel(u)), rows[0], names=entry_names(shapes, labels))
    starts = Starts.near(problem, rows, are_chosen=bool(init))
    found = run.draw(problem, starts, run.precondition(problem, starts))

    def record(u: jax.Array) -> tuple[dict[str, jax.Array], dict[str, jax.Array]]:
        values = info.postprocess_fn(unravel(u))
        return values, sites.log_likelihood(scored, values)

    record_chain = jax.jit(functools.partial(jax.lax.map, record))
    records = [record_chain(chain) for chain in found.positions]
    values, terms = jax.tree.map(lambda *chains: np.stack(chains), *records)
    return make_posterior(
        sites.variables({name: values[name] for name in sites.recorded if name in values}),
        found.statistics,
        naming=naming,
        attrs=found.attributes | sites.attributes,
        observed=sites.observed,
        log_likelihood=terms,
    )


def _ravel(values: Mapping[str, jax.Array]) -> jax.Array:
    vector, _ = ravel_pytree(values)
    return vector
