"""`dualmode.native.sample`"""

from typing import TYPE_CHECKING

from dualmode.density.kernels import KernelFormula
from dualmode.density.problem import ByName, MakesProblem, Problem, as_problem
from dualmode.errors import InputError
from dualmode.sampling.nuts.teams import native_runner
from dualmode.sampling.running import LogLikelihood, Sampler, run_problem
from dualmode.sampling.sampled import Sampled
from dualmode.sampling.settings import Settings

if TYPE_CHECKING:
    from dualmode.sampling.posterior import Posterior

NATIVE = Sampler("native", ("numpy", "scipy"), native_runner)


def sample(
    model: Problem | MakesProblem,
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
) -> "Posterior":
    """Runs NUTS on a workspace or a `Problem`, with the chains on all cores, and returns ArviZ's container.

    Each of the `chains` keeps `draws` draws after `warmup` steps, so the posterior's `pars` is (chains,
    draws, n_pars). `init` is where the chains start: one point, a row for each chain, or a dict that changes
    some parameters by name. `log_likelihood` adds the terms that `arviz.loo` needs. A `ConvergenceWarning`
    tells of each reason to distrust the draws.

    >>> from dualmode import histfactory
    >>> sample(histfactory.load(histfactory.example()), progress=False)["posterior"]["pars"].shape
    (4, 1000, 72)
    """
    settings = Settings(
        draws, warmup, chains, seed, target_accept, max_tree_depth, precondition, progress, chain_method
    )
    return run(model, settings, init, log_likelihood).posterior()


def run(
    model: Problem | MakesProblem,
    settings: Settings,
    init: ByName | None = None,
    log_likelihood: LogLikelihood = False,
) -> Sampled:
    """`sample`, with the draws as plain arrays."""
    if settings.chain_method == "vectorized":
        raise InputError("native can't vectorise its chains; use the sampler numpyro or blackjax")
    problem = as_problem(model)
    if not isinstance(problem.density().formula, KernelFormula):
        from dualmode.primitives.precision import warn_unless_float64

        warn_unless_float64("the log density")
    return run_problem(problem, NATIVE, settings, init, log_likelihood)
