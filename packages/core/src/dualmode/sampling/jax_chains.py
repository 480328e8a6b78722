"""Runs a JAX sampler's chains, on threads or as one batch.

Threads use every core with no `XLA_FLAGS` and one compilation.
"""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from dualmode.density.chart import Chart, apply_chart
from dualmode.devices import accelerator
from dualmode.optimize.laplace import Target, try_laplace
from dualmode.sampling.settings import Settings
from dualmode.sampling.stages import BoundDensity, MakeRunner, Record, Runner, Stage, run_stages, unbound
from dualmode.sampling.stretches import run_chains

LogDensity = Callable[[jax.Array], jax.Array]

_LONGEST_STRETCH, _MOST_RECORDS = 128, 16_384
_WORTH_AN_ACCELERATOR = 64  # chains


class Algorithm(NamedTuple):
    """A framework's NUTS, on a flat vector."""

    init: Callable[[LogDensity, jax.Array, jax.Array, jax.Array], Any]
    """(log density, key, position, number of warm-up steps to come) -> state"""
    step: Callable[[LogDensity, Any], tuple[Any, Record]]
    """(log density, state) -> the next state, and its "position" with ArviZ's sample statistics"""


def jax_runner(
    nuts: Callable[[Settings, bool, jax.Array], Algorithm],
    logdensity: LogDensity,
    chart: Chart,
    settings: Settings,
) -> Runner:
    """`nuts` takes the settings, whether to adapt a metric, and the target acceptance rate.

    What changes from stage to stage is an argument, so all stages share one compilation.
    """

    bound = isinstance(logdensity, BoundDensity)
    many = settings.chains >= _WORTH_AN_ACCELERATOR and accelerator() is not None
    vectorised = settings.chain_method == "vectorized" or (settings.chain_method is None and many)
    # A single point of a workspace is all launch overhead on an accelerator, so threads stay on the CPU.
    has_cpu = "cpu" in (jax.config.jax_platforms or "cpu")
    device = jax.devices("cpu")[0] if bound and has_cpu and not vectorised else None
    function, numbers = unbound(logdensity)
    init, advance = (_shared_programs if bound else _programs)(
        nuts, function, chart.factor is None, replace(settings, seed=0, progress=False), vectorised
    )

    def run(stage: Stage) -> Record:
        operands = jax.device_put((numbers, stage.chart.operands(), np.float64(stage.target_accept)), device)
        keys = chain_keys(stage.seed, settings.chains)
        pairs = [(keys, stage.starts)] if vectorised else zip(keys, stage.starts, strict=True)
        states = [init(operands, key, start, np.int32(stage.warmup)) for key, start in pairs]
        compiled = advance.lower(operands, states[0], np.int32(0)).compile()  # here, not once per thread
        advances = [_stepper(functools.partial(compiled, operands), state) for state in states]
        records = run_chains(advances, _longest_stretch(settings, vectorised), stage, settings)
        return {name: x[0].swapaxes(0, 1) for name, x in records.items()} if vectorised else records

    return run


def _programs(
    nuts: Callable[..., Algorithm],
    function: Callable[..., jax.Array],
    adapt_metric: bool,
    settings: Settings,
    vectorised: bool,
) -> tuple[Any, Any]:
    """The jitted functions that start a chain, or a batch of them, and that advance it."""

    def build(arguments: Any) -> tuple[Algorithm, LogDensity]:
        numbers, chart, target_accept = arguments

        def charted(u: jax.Array) -> jax.Array:
            x, log_jacobian = apply_chart(u, chart)
            return function(x, *numbers) + log_jacobian

        return nuts(settings, adapt_metric, target_accept), charted

    over_chains: Callable[..., Any] = jax.vmap if vectorised else lambda f: f
    longest = _longest_stretch(settings, vectorised)

    def init(arguments: Any, key: jax.Array, start: jax.Array, warmup: jax.Array) -> Any:
        algorithm, charted = build(arguments)
        return over_chains(lambda key, start: algorithm.init(charted, key, start, warmup))(key, start)

    def advance(arguments: Any, state: Any, steps: jax.Array) -> tuple[Any, Record]:
        algorithm, charted = build(arguments)
        return _advance(over_chains(functools.partial(algorithm.step, charted)), state, steps, longest)

    return jax.jit(init), jax.jit(advance)


_shared_programs = functools.lru_cache(maxsize=4)(_programs)


def sample_jax_density(
    logdensity: LogDensity, starts: Any, make_runner: MakeRunner, settings: Settings, chosen: bool = False
) -> tuple[np.ndarray, Record, bool]:
    """Draws from a density over real vectors, their statistics, and whether it was preconditioned.

    `chosen` says that the user gave the starts.
    """
    starts = np.asarray(starts, float)
    chart = Chart.unbounded(starts[0])
    derivatives = jax.jit(jax.value_and_grad(logdensity)), jax.jit(jax.hessian(logdensity))
    target = Target(*derivatives, chart, chart.unconstrain(starts), starts_are_chosen=chosen)
    whitened = try_laplace(target) if settings.precondition else None
    runner = make_runner(logdensity, whitened or chart, settings)
    return *run_stages(target, whitened, runner, settings), whitened is not None


def _stepper(advance: Callable[..., Any], state: Any) -> Callable[[int], Record]:
    def take(steps: int) -> Record:
        nonlocal state
        state, records = advance(state, np.int32(steps))
        return {name: np.asarray(values)[:steps] for name, values in records.items()}

    return take


def _longest_stretch(settings: Settings, vectorised: bool) -> int:
    return max(1, min(_LONGEST_STRETCH, _MOST_RECORDS // settings.chains)) if vectorised else _LONGEST_STRETCH


def off_resonance(step_size: jax.Array) -> jax.Array:
    """For a whitened density: the step size, or a slightly smaller one at which NUTS sees its U-turn.

    There every direction has the period 2π, and a tree of 2ᵏ - 1 steps turns only if it spans between π
    and 2π. If one doubling jumps from just under π to just over 2π, trees grow on for several periods.
    """
    depth = jnp.maximum(2, jnp.ceil(jnp.log2(1.05 * np.pi / step_size + 1)))  # the first that is past π
    return jnp.minimum(step_size, 0.88 * 2 * np.pi / (2**depth - 1))


def chain_keys(seed: int, chains: int) -> np.ndarray:
    """As plain uint32 pairs, which unlike typed keys take no compilation to make or to index."""
    return np.random.SeedSequence(seed).generate_state(2 * chains).reshape(-1, 2)


def _advance(
    one_step: Callable[[Any], Any], state: Any, steps: jax.Array, longest: int
) -> tuple[Any, Record]:
    """The records have `longest` rows, of which the first `steps` are filled."""
    step = jax.jit(one_step)  # so that it is traced once

    def body(i: jax.Array, carry: tuple[Any, Record]) -> tuple[Any, Record]:
        state, record = step(carry[0])
        return state, jax.tree.map(lambda rows, row: rows.at[i].set(row), carry[1], record)

    empty = jax.tree.map(lambda x: jnp.zeros((longest, *x.shape), x.dtype), step.eval_shape(state)[1])
    return jax.lax.fori_loop(0, steps, body, (state, empty))
