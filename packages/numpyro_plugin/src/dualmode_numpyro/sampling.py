"""`sample`: NumPyro's NUTS on a workspace or on any NumPyro model."""

import functools
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax.flatten_util import ravel_pytree
from numpyro.infer.util import initialize_model

from dualmode import histfactory
from dualmode.inference.chains import sample_jax_density
from dualmode.inference.posterior import make_posterior, run_attributes
from dualmode.inference.precision import warn_unless_float64
from dualmode.inference.settings import Settings
from dualmode.inference.workspace import sample_workspace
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
    model_args: Sequence[Any] = (),
    model_kwargs: Mapping[str, Any] | None = None,
) -> Any:
    """Runs NumPyro's NUTS, with the chains on all cores, and returns ArviZ's container.

    For a workspace the posterior holds `pars`, with the coordinate `parameter`. For a NumPyro model,
    which is called with `model_args` and `model_kwargs`, it holds every latent and deterministic site.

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
        return sample_workspace(model, runner, settings, "numpyro", _LIBRARIES)
    return _sample_sites(functools.partial(model, *model_args, **(model_kwargs or {})), settings)


def _sample_sites(model: Callable[[], Any], settings: Settings) -> Any:
    began, keys = (
        time.perf_counter(),
        jax.random.split(jax.random.key(settings.seed % 2**31), settings.chains),
    )
    start, potential, postprocess, trace = initialize_model(keys, model)
    _, unravel = ravel_pytree(jax.tree.map(lambda x: x[0], start.z))
    starts = jax.vmap(lambda z: ravel_pytree(z)[0])(start.z)
    positions, records, preconditioned = sample_jax_density(
        lambda u: -potential(unravel(u)), starts, runner, settings
    )

    constrain = jax.jit(lambda us: jax.lax.map(lambda u: postprocess(unravel(u)), us))
    sites = jax.tree.map(lambda *chains: np.stack(chains), *map(constrain, positions))
    observed = {
        name: site["value"]
        for name, site in trace.items()
        if site["type"] == "sample" and site["is_observed"] and np.size(site["value"])
    }
    labels = {
        name: site.get("labels") or getattr(site.get("fn"), "labels", {}) for name, site in trace.items()
    }
    attrs = run_attributes("numpyro", settings, time.perf_counter() - began, _LIBRARIES, preconditioned)
    ordered = {name: sites[name] for name in trace if name in sites}
    return make_posterior(ordered, records, observed=observed, labels=labels, attrs=attrs)
