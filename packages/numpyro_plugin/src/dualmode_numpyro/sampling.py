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
from dualmode.inference.chains import chain_keys, run_chains
from dualmode.inference.posterior import make_posterior, run_attributes, workspace_posterior
from dualmode.inference.precision import warn_unless_float64
from dualmode.inference.settings import Settings
from dualmode.inference.target import workspace_target
from dualmode_numpyro.nuts import nuts

_LIBRARIES = ("jax", "numpyro")


def sample(
    model: histfactory.Model | Callable[..., Any],
    *,
    draws: int = Settings.draws,
    warmup: int = Settings.warmup,
    chains: int = Settings.chains,
    seed: int = Settings.seed,
    target_accept: float = Settings.target_accept,
    max_tree_depth: int = Settings.max_tree_depth,
    progress: bool = Settings.progress,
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
    settings = Settings(draws, warmup, chains, seed, target_accept, max_tree_depth, progress)
    warn_unless_float64("sampling")
    began = time.perf_counter()
    if not isinstance(model, histfactory.Model):
        return _sample_sites(functools.partial(model, *model_args, **(model_kwargs or {})), settings, began)
    target = workspace_target(model)
    records = run_chains(nuts(settings), target.logdensity, target.starts(settings), settings)
    attrs = run_attributes("numpyro", settings, time.perf_counter() - began, _LIBRARIES)
    return workspace_posterior(model, target.constrain(records["position"]), records, attrs)


def _sample_sites(model: Callable[[], Any], settings: Settings, began: float) -> Any:
    start, potential, postprocess, trace = initialize_model(chain_keys(settings, purpose=1), model)
    _, unravel = ravel_pytree(jax.tree.map(lambda x: x[0], start.z))
    starts = jax.vmap(lambda z: ravel_pytree(z)[0])(start.z)
    records = run_chains(nuts(settings), lambda u: -potential(unravel(u)), starts, settings)

    positions = records.pop("position")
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
    attrs = run_attributes("numpyro", settings, time.perf_counter() - began, _LIBRARIES)
    ordered = {name: sites[name] for name in trace if name in sites}
    return make_posterior(ordered, records, observed=observed, labels=labels, attrs=attrs)
