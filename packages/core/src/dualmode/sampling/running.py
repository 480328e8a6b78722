"""A sampling run, from a problem to its posterior. Every sampler's `sample` comes here."""

import functools
import time
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np

from dualmode.arrays import Floats, Indices, Mask, Tensor
from dualmode.density.charted import Charted
from dualmode.density.problem import ByName, MakesProblem, Problem, as_problem
from dualmode.errors import InputError
from dualmode.optimize.laplace import Laplace, laplace, modes_of
from dualmode.optimize.peaks import NoLaplaceError, nearest_peak, weights_of
from dualmode.sampling.attributes import Attributes, run_attributes
from dualmode.sampling.convergence import Convergence, convergence
from dualmode.sampling.diagnostics import Evidence, Visits, concerns, warn_of
from dualmode.sampling.memory import require_room
from dualmode.sampling.naming import Labels, Naming
from dualmode.sampling.sampled import Sampled
from dualmode.sampling.schedule import Chains
from dualmode.sampling.settings import Settings
from dualmode.sampling.stages import MakeRunner, Record
from dualmode.sampling.starts import Starts
from dualmode.sampling.statistics import OUTCOMES, STATISTICS
from dualmode.threads import one_blas_thread

if TYPE_CHECKING:
    from dualmode.sampling.posterior import Posterior

LogLikelihood: TypeAlias = bool | Callable[[Tensor], Tensor]
"""Whether to keep the model's own terms; or a JAX function from the parameters to each observation's."""


class Sampler(NamedTuple):
    """One implementation of NUTS: its name, its libraries, and how to make the `Runner` of its stages."""

    name: str
    libraries: tuple[str, ...]
    """Whose versions the posterior records."""
    make_runner: MakeRunner


class Draws(NamedTuple):
    """What a run gives, before it has names."""

    positions: Floats
    """(chain, draw, parameter), with those that are held."""
    statistics: Record
    attributes: Attributes
    convergence: Convergence | None = None
    """Of the parameters that are free."""


class Run:
    """One sampling run, for a plugin that lays out the posterior in its own way.

    Call `precondition` and then `draw`. The run's clock starts when it is made. `native_takes_it` says that
    the model is a workspace or a user's `Problem`, and not a framework's model in unconstrained coordinates.
    """

    def __init__(self, sampler: Sampler, settings: Settings, *, native_takes_it: bool = False) -> None:
        self.sampler, self.settings = sampler, settings
        self.could_be_native = native_takes_it and sampler.name != "native"
        self.is_unconstrained = not native_takes_it  # a framework's model is a problem in such coordinates
        self.stacklevel = 5 if native_takes_it else 4  # of the user's call, from these methods
        self.began = time.perf_counter()
        self.rng = np.random.default_rng(settings.seed)

    def precondition(self, problem: Problem, starts: Starts) -> Laplace | None:
        """Searches for the density's peaks, and returns the chart that the heaviest one whitens.

        It returns None if preconditioning is off; or, after a warning, if there is no usable peak.
        """
        if not self.settings.precondition:
            return None
        charted = Charted(problem.past_walls(0).density(), starts.chart)
        chosen = np.unique(starts.points, axis=0) if starts.are_chosen else None
        try:
            return laplace(charted, problem.mirrored, self.rng, chosen)
        except NoLaplaceError as reason:
            message = f"Not preconditioning: {reason}. The sampler's own adaptation is in charge."
            warnings.warn(message, stacklevel=self.stacklevel)
            return None

    def draw(self, problem: Problem, starts: Starts, whitened: Laplace | None) -> Draws:
        """Runs the warm-up and the kept draws. `whitened` is what `precondition` returned.

        It issues a `ConvergenceWarning` for each reason to distrust the draws, and records those too.
        """
        chart, modes = whitened or (starts.chart, ())
        charted = Charted(problem.past_walls(0).density(), chart)
        if not whitened and problem.mirrored.any():
            modes = modes_of(charted, problem.mirrored, self.rng)
        with one_blas_thread():
            points = starts.spread(charted, modes, self.rng) if whitened or modes else starts.points
        chains = Chains(problem, self.sampler.make_runner, self.settings, chart, points, modes, self.rng)
        statistics = chains.run()
        u, x = statistics.pop("position"), statistics.pop("x")
        mixing = convergence(_free_part(x, chains.chart.index))
        found = self._concerns(chains, u, x, statistics, mixing)
        warn_of(found, stacklevel=self.stacklevel)
        attributes = self.attributes(preconditioned=whitened is not None) | {"concerns": "\n".join(found)}
        return Draws(x, statistics, attributes, mixing)

    def _concerns(
        self, chains: Chains, u: Floats, x: Floats, statistics: Record, mixing: Convergence
    ) -> list[str]:
        problem, free, modes = chains.problem, chains.chart.index, chains.modes
        evidence = Evidence(
            names=[problem.names[index] for index in free],
            draws=_free_part(x, free),
            diverging=statistics["diverging"],
            exhausted=self._exhausted(statistics),
            settings=self.settings,
            target_accept=chains.target_accept,
            could_be_native=self.could_be_native,
            is_unconstrained=self.is_unconstrained,
            locate=functools.partial(problem.locate, x),
            mixing=mixing,
        )
        if not modes:
            return concerns(evidence)
        centres = chains.chart.constrain(np.array([mode.mean for mode in modes]))[:, free]
        with one_blas_thread():
            return concerns(evidence, Visits(centres, weights_of(modes), nearest_peak(modes, u)))

    def _exhausted(self, statistics: Record) -> Mask:
        if "outcome" in statistics:
            return statistics["outcome"] == OUTCOMES.index("depth_reached")
        return statistics["n_steps"] >= 2**self.settings.max_tree_depth - 1

    def attributes(self, *, preconditioned: bool) -> Attributes:
        """Returns what a posterior records of this run: its settings, its versions and the time so far."""
        seconds = time.perf_counter() - self.began
        return run_attributes(
            self.sampler.name, self.settings, seconds, self.sampler.libraries, preconditioned
        )


def sample_problem(
    model: Problem | MakesProblem,
    sampler: Sampler,
    settings: Settings,
    init: ByName | None,
    log_likelihood: LogLikelihood,
) -> "Posterior":
    """Samples a workspace or a `Problem` with `sampler`, and returns ArviZ's container.

    The posterior holds `pars`, with the axes (chain, draw, parameter). `init` and `log_likelihood` are as for
    `dualmode.native.sample`.
    """
    return run_problem(model, sampler, settings, init, log_likelihood).posterior()


def run_problem(
    model: Problem | MakesProblem,
    sampler: Sampler,
    settings: Settings,
    init: ByName | None = None,
    log_likelihood: LogLikelihood = False,
) -> Sampled:
    """`sample_problem`, with the draws as plain arrays. The container is made only if it is asked for."""
    run = Run(sampler, settings, native_takes_it=True)
    problem = as_problem(model)
    starts = Starts.default(problem, settings) if init is None else Starts.at(problem, settings, init)
    terms = _terms(problem, log_likelihood)
    shapes = {name: term(problem.init[None]).shape[1:] for name, term in terms.items()}
    require_room(settings, problem.size + sum(int(np.prod(shape)) for shape in shapes.values()))
    labels: Labels = {"pars": {"parameter": problem.names}}
    observed = {}
    if data := problem.observations:
        labels = {**labels, data.name: {data.axis: data.labels}}
        observed[data.name] = data.values
        shapes[data.name] = data.values.shape
    naming = Naming.of({"pars": (problem.size,), **shapes}, labels)

    draws = run.draw(problem, starts, run.precondition(problem, starts))

    def posterior() -> "Posterior":
        from dualmode.sampling.posterior import make_posterior

        return make_posterior(
            {"pars": draws.positions},
            {name: draws.statistics[name] for name in (*STATISTICS, "outcome") if name in draws.statistics},
            naming=naming,
            attrs=draws.attributes | problem.attributes,
            observed=observed,
            log_likelihood={name: np.stack(list(map(term, draws.positions))) for name, term in terms.items()},
        )

    free = starts.chart.index
    assert draws.convergence
    return Sampled(
        names=[problem.names[index] for index in free],
        draws=_free_part(draws.positions, free),
        convergence=draws.convergence,
        diverging=draws.statistics["diverging"],
        seconds=float(draws.attributes["seconds"]),
        concerns=str(draws.attributes["concerns"]).splitlines(),
        posterior=functools.cache(posterior),
    )


def _free_part(x: Floats, free: Indices) -> Floats:
    """The columns of the free parameters; without a copy, if those are all."""
    return x if len(free) == x.shape[-1] else x[..., free]


def _terms(problem: Problem, log_likelihood: LogLikelihood) -> dict[str, Callable[[Floats], Floats]]:
    """By the name to keep them under: functions from rows of parameters to rows of terms."""
    if callable(log_likelihood):
        import jax

        mapped = jax.jit(jax.vmap(log_likelihood))
        if getattr(mapped.eval_shape(problem.init[None]), "ndim", 0) < 2:
            raise InputError("log_likelihood must give one array, with a term for each observation")
        return {"y": lambda rows: np.asarray(mapped(rows))}
    if not log_likelihood:
        return {}
    if problem.observations is None:
        raise InputError(
            "a log density doesn't say what its observations are; pass log_likelihood= a function from the "
            "parameters to each observation's term"
        )
    return {problem.observations.name: problem.observations.log_likelihood}
