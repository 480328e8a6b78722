"""`dualmode.blackjax.sample`"""

import warnings
from collections.abc import Callable

import jax
import numpy as np
from jax.flatten_util import ravel_pytree

from dualmode.arrays import PyTree
from dualmode.density.problem import MakesProblem, Problem
from dualmode.density.sites import named_leaves
from dualmode.errors import InputError
from dualmode.primitives.precision import warn_unless_float64
from dualmode.sampling.blackjax.nuts import runner
from dualmode.sampling.memory import require_room
from dualmode.sampling.naming import Naming
from dualmode.sampling.posterior import Posterior, make_posterior
from dualmode.sampling.running import Run, Sampler, sample_problem
from dualmode.sampling.settings import Settings
from dualmode.sampling.starts import Starts

Leaves = dict[str, jax.Array]

BLACKJAX = Sampler("blackjax", ("jax", "blackjax"), runner)


def sample(
    model: Problem | MakesProblem | Callable[[PyTree], jax.Array],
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
    init: PyTree = None,
    constrain: Callable[[PyTree], PyTree] | None = None,
    log_likelihood: bool | Callable[[PyTree], PyTree] = False,
) -> Posterior:
    """Runs BlackJAX's NUTS, with the chains on all cores, and returns ArviZ's container.

    `model` is a workspace, a `Problem`, or a log density over a pytree of unconstrained arrays. The last
    needs `init`, and its posterior holds what `constrain` makes of each position: a dict by its keys, and
    anything else as `x`. For a workspace, `log_likelihood=True` adds each bin's. Otherwise give a function
    from a position to each observation's, which is stored as `y` or by its keys.
    """
    settings = Settings(
        draws, warmup, chains, seed, target_accept, max_tree_depth, precondition, progress, chain_method
    )
    warn_unless_float64("sampling")
    if not callable(model):
        if constrain is not None:
            warnings.warn("constrain= is for a log density, and has no effect on this model.", stacklevel=2)
        return sample_problem(model, BLACKJAX, settings, init, log_likelihood)
    if init is None:
        raise InputError("a log density needs a starting point; pass init=")
    if log_likelihood and not callable(log_likelihood):
        raise InputError(
            "a log density doesn't say what its observations are; pass log_likelihood= a function from a "
            "position to each observation's term"
        )
    run = Run(BLACKJAX, settings)
    start, unravel = ravel_pytree(jax.tree.map(lambda x: 1.0 * x, init))

    def record(u: jax.Array) -> tuple[Leaves, Leaves]:
        position = unravel(u)
        variables = _by_name("x", constrain(position) if constrain else position)
        return variables, _by_name("y", log_likelihood(position)) if callable(log_likelihood) else {}

    variable_types, term_types = jax.eval_shape(record, start)
    naming = Naming.of({name: x.shape for name, x in (term_types | variable_types).items()})
    require_room(settings, start.size + sum(x.size for x in (*variable_types.values(), *term_types.values())))
    problem = Problem(lambda u: model(unravel(u)), start)
    starts = Starts.near(problem, np.tile(problem.init, (chains, 1)))
    found = run.draw(problem, starts, run.precondition(problem, starts))
    variables, terms = jax.jit(jax.vmap(jax.vmap(record)))(found.positions)
    return make_posterior(
        variables, found.statistics, naming=naming, attrs=found.attributes, log_likelihood=terms
    )


def _by_name(default: str, tree: PyTree) -> Leaves:
    named = tree if isinstance(tree, dict) else {default: tree}
    return {name: leaf for key, part in named.items() for name, leaf in named_leaves(str(key), part).items()}
