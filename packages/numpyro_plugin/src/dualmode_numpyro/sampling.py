"""`sample`: NumPyro's NUTS on a workspace or on any NumPyro model."""

import functools
import math
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax.flatten_util import ravel_pytree
from numpy.typing import ArrayLike

from dualmode import InputError, histfactory
from dualmode.primitives.precision import warn_unless_float64
from dualmode.sampling.jax_chains import sample_jax_density
from dualmode.sampling.memory import require_room
from dualmode.sampling.naming import Naming, given_labels
from dualmode.sampling.posterior import make_posterior, run_attributes
from dualmode.sampling.running import Start, sample_workspace
from dualmode.sampling.settings import Settings
from dualmode_numpyro.inspection import Sites
from dualmode_numpyro.nuts import runner

_LIBRARIES = ("jax", "numpyro")


def sample(
    model: histfactory.Model | Callable[..., Any],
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
    dims: Mapping[str, Sequence[str]] | None = None,
    coords: Mapping[str, Sequence[Any]] | None = None,
    model_args: Sequence[Any] = (),
    model_kwargs: Mapping[str, Any] | None = None,
) -> Any:
    """Runs NumPyro's NUTS, with the chains on all cores, and returns ArviZ's container.

    For a workspace the posterior holds `pars`, with the coordinate `parameter`. For a NumPyro model,
    which is called with `model_args` and `model_kwargs`, it holds every latent and deterministic site.
    `init` gives the starting values of some parameters or sites, and `log_likelihood` adds the terms that
    `arviz.loo` needs. `dims` names the axes of sites and `coords` labels them, as in ArviZ.

    >>> model = histfactory.load(histfactory.example())
    >>> result = sample(model, draws=20, warmup=20, chains=2, progress=False)
    >>> result["posterior"]["pars"].sel(parameter="mu").shape
    (2, 20)
    """
    settings = Settings(
        draws, warmup, chains, seed, target_accept, max_tree_depth, precondition, progress, chain_method
    )
    warn_unless_float64("sampling")
    if isinstance(model, histfactory.Model):
        if dims or coords:
            raise InputError("a workspace names its own axes; dims and coords are for a NumPyro model")
        return sample_workspace(model, runner, settings, "numpyro", _LIBRARIES, init, log_likelihood)
    if not (init is None or isinstance(init, Mapping)):
        raise InputError("for a NumPyro model, init is a dict of starting values by site")
    bound = functools.partial(model, *model_args, **(model_kwargs or {}))
    return _sample_sites(Sites(bound), settings, init or {}, log_likelihood, dims or {}, coords or {})


def _sample_sites(
    sites: Sites,
    settings: Settings,
    init: Mapping[str, ArrayLike],
    log_likelihood: bool,
    dims: Mapping[str, Sequence[str]],
    coords: Mapping[str, Sequence[Any]],
) -> Any:
    began = time.perf_counter()
    naming = Naming.of(sites.shapes, {**sites.labels, **given_labels(sites.shapes, dims, coords)})
    scored = sites.scored() if log_likelihood else []
    require_room(settings, sum(math.prod(sites.shapes[name]) for name in (*sites.recorded, *scored)))
    start, potential, postprocess, _ = sites.initialised(settings, init)
    _, unravel = ravel_pytree(jax.tree.map(lambda x: x[0], start.z))
    starts = jax.vmap(lambda z: ravel_pytree(z)[0])(start.z)
    positions, records, preconditioned = sample_jax_density(
        lambda u: -potential(unravel(u)), starts, runner, settings, chosen=bool(init)
    )

    def record(u: jax.Array) -> tuple[dict[str, jax.Array], dict[str, jax.Array]]:
        values = postprocess(unravel(u))
        return values, sites.log_likelihood(scored, values)

    of_chain = jax.jit(lambda us: jax.lax.map(record, us))
    values, terms = jax.tree.map(lambda *chains: np.stack(chains), *map(of_chain, positions))
    attrs = run_attributes("numpyro", settings, time.perf_counter() - began, _LIBRARIES, preconditioned)
    return make_posterior(
        {name: values[name] for name in sites.recorded if name in values},
        records,
        naming=naming,
        attrs=attrs,
        observed=sites.observed,
        log_likelihood=terms,
    )
