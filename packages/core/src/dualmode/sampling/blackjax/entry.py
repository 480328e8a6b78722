"""`sample`: BlackJAX's NUTS on a workspace or on any JAX log density."""

import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.flatten_util import ravel_pytree

from dualmode import histfactory
from dualmode.density.sites import named_leaves
from dualmode.errors import InputError
from dualmode.primitives.precision import warn_unless_float64
from dualmode.sampling.blackjax.nuts import runner
from dualmode.sampling.jax_chains import sample_jax_density
from dualmode.sampling.memory import require_room
from dualmode.sampling.naming import Naming
from dualmode.sampling.posterior import make_posterior, run_attributes
from dualmode.sampling.running import sample_workspace
from dualmode.sampling.settings import Settings

_LIBRARIES = ("jax", "blackjax")


def sample(
    model: histfactory.Model | Callable[[Any], jax.Array],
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
    init: Any = None,
    constrain: Callable[[Any], Any] | None = None,
    log_likelihood: bool | Callable[[Any], Any] = False,
) -> Any:
    """Runs BlackJAX's NUTS, with the chains on all cores, and returns ArviZ's container.

    `model` is a workspace, or a log density over a pytree of unconstrained arrays, which needs `init`.
    The posterior then holds what `constrain` makes of each position: a dict by its keys, and anything
    else as `x`. For a workspace, `log_likelihood=True` adds each bin's; for a density, give a function
    from a position to each observation's, which is stored as `y` or by its keys.
    """
    settings = Settings(
        draws, warmup, chains, seed, target_accept, max_tree_depth, precondition, progress, chain_method
    )
    warn_unless_float64("sampling")
    if isinstance(model, histfactory.Model):
        return sample_workspace(model, runner, settings, "blackjax", _LIBRARIES, init, bool(log_likelihood))
    if init is None:
        raise InputError("a log density needs a starting point; pass init=")
    if log_likelihood and not callable(log_likelihood):
        raise InputError(
            "a log density doesn't say what its observations are; pass log_likelihood= a function from a "
            "position to each observation's term"
        )
    began, (start, unravel) = time.perf_counter(), ravel_pytree(jax.tree.map(lambda x: 1.0 * x, init))

    def logdensity(u: jax.Array) -> jax.Array:
        return model(unravel(u))

    if not np.isfinite(value := jax.jit(logdensity)(start)):
        raise InputError(f"the log density is {value} at init; start where it is finite")

    def record(u: jax.Array) -> tuple[dict[str, jax.Array], dict[str, jax.Array]]:
        position = unravel(u)
        variables = _by_name("x", constrain(position) if constrain else position)
        return variables, _by_name("y", log_likelihood(position)) if callable(log_likelihood) else {}

    variable_types, term_types = jax.eval_shape(record, start)
    naming = Naming.of({name: x.shape for name, x in (term_types | variable_types).items()})
    require_room(settings, start.size + sum(x.size for x in (*variable_types.values(), *term_types.values())))
    positions, statistics, preconditioned = sample_jax_density(
        logdensity, np.tile(start, (chains, 1)), runner, settings
    )
    variables, terms = jax.jit(jax.vmap(jax.vmap(record)))(positions)
    attrs = run_attributes("blackjax", settings, time.perf_counter() - began, _LIBRARIES, preconditioned)
    return make_posterior(variables, statistics, naming=naming, attrs=attrs, log_likelihood=terms)


def _by_name(default: str, tree: Any) -> dict[str, jax.Array]:
    named = tree if isinstance(tree, dict) else {default: tree}
    return {name: leaf for key, part in named.items() for name, leaf in named_leaves(str(key), part).items()}
