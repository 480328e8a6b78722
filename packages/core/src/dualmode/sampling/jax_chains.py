"""Runs a JAX sampler's chains, on threads or as one batch.

Threads use every core with no `XLA_FLAGS` and one compilation.
"""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Generic, NamedTuple, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from dualmode.arrays import Tensor
from dualmode.density.chart import Chart, ChartOperands, apply_chart
from dualmode.density.densities import Formula
from dualmode.density.kernels import KernelFormula
from dualmode.density.problem import Problem
from dualmode.devices import accelerator
from dualmode.sampling.settings import Settings
from dualmode.sampling.stages import Record, Runner, Stage
from dualmode.sampling.stretches import Advance, run_chains

State = TypeVar("State")
LogDensity: TypeAlias = Callable[[jax.Array], jax.Array]
Step: TypeAlias = dict[str, jax.Array]
"""One draw's "position", with ArviZ's sample statistics."""

_LONGEST_STRETCH = 128  # steps in one call
_MOST_RECORDS = 16_384  # from one call, over all the chains of a batch
_WORTH_AN_ACCELERATOR = 64  # chains


class Algorithm(NamedTuple, Generic[State]):
    """A framework's NUTS, on a flat vector."""

    init: Callable[[LogDensity, jax.Array, jax.Array, jax.Array], State]
    """(log density, key, position, number of warm-up steps to come) -> state"""
    step: Callable[[LogDensity, State], tuple[State, Step]]


MakeAlgorithm: TypeAlias = Callable[[Settings, bool, Tensor], Algorithm]
"""(the settings, whether to adapt a metric, the target acceptance rate) -> algorithm"""


class _Numbers(NamedTuple):
    """All that changes between stages or models. These are arguments, so one compilation serves all."""

    operands: tuple[Tensor, ...]
    chart: ChartOperands
    target_accept: Tensor


class _Compiled(NamedTuple):
    """The jitted functions that start a chain, or a batch of them, and that advance it."""

    init: jax.stages.Wrapped
    advance: jax.stages.Wrapped


def jax_runner(nuts: MakeAlgorithm, problem: Problem, chart: Chart, settings: Settings) -> Runner:
    """Compiles a JAX framework's NUTS for a problem, and returns the `Runner` of its stages.

    `nuts(settings, adapt_metric, target_accept)` makes the `Algorithm`. `functools.partial(jax_runner, nuts)`
    is what a `Sampler` takes as its `make_runner`.
    """
    density = problem.density(in_jax=True)
    vectorised = _is_vectorised(settings)
    # A single point of a kernel is all launch overhead on an accelerator, so threads stay on the CPU.
    has_cpu = "cpu" in (jax.config.jax_platforms or "cpu")
    prefers_cpu = isinstance(density.formula, KernelFormula) and not vectorised
    device = jax.devices("cpu")[0] if prefers_cpu and has_cpu else None
    unseeded = replace(settings, seed=0, progress=False)
    init, advance = _compile(nuts, density.formula, not chart.is_dense, unseeded, vectorised)

    def run(stage: Stage) -> Record:
        given = _Numbers(density.operands, stage.chart.operands, np.array(stage.target_accept))
        numbers = jax.device_put(given, device)
        keys = chain_keys(stage.seed, settings.chains)
        pairs = [(keys, stage.starts)] if vectorised else zip(keys, stage.starts, strict=True)
        states = [init(numbers, key, start, np.int32(stage.warmup)) for key, start in pairs]
        compiled = advance.lower(numbers, states[0], np.int32(0)).compile()  # here, not once per thread
        advances = [_stepper(functools.partial(compiled, numbers), state) for state in states]
        records = run_chains(advances, _longest_stretch(settings, vectorised), stage, settings)
        if vectorised:
            return {name: only.swapaxes(0, 1) for name, [only] in records.items()}
        return records

    return run


def _is_vectorised(settings: Settings) -> bool:
    if settings.chain_method is not None:
        return settings.chain_method == "vectorized"
    return settings.chains >= _WORTH_AN_ACCELERATOR and accelerator() is not None


@functools.lru_cache(maxsize=4)
def _compile(
    nuts: MakeAlgorithm, formula: Formula, adapt_metric: bool, settings: Settings, vectorised: bool
) -> _Compiled:
    longest = _longest_stretch(settings, vectorised)

    def log_density(numbers: _Numbers) -> LogDensity:
        def charted(u: jax.Array) -> jax.Array:
            x, log_jacobian = apply_chart(u, numbers.chart)
            return formula(x, *numbers.operands) + log_jacobian

        return charted

    def init(numbers: _Numbers, key: jax.Array, start: jax.Array, warmup: jax.Array) -> object:
        algorithm = nuts(settings, adapt_metric, numbers.target_accept)

        def one(key: jax.Array, start: jax.Array) -> object:
            return algorithm.init(log_density(numbers), key, start, warmup)

        return jax.vmap(one)(key, start) if vectorised else one(key, start)

    def advance(numbers: _Numbers, state: State, steps: jax.Array) -> tuple[State, Step]:
        algorithm = nuts(settings, adapt_metric, numbers.target_accept)
        one = functools.partial(algorithm.step, log_density(numbers))
        return _advance(jax.vmap(one) if vectorised else one, state, steps, longest)

    return _Compiled(jax.jit(init), jax.jit(advance))


def _advance(
    one_step: Callable[[State], tuple[State, Step]], state: State, steps: jax.Array, longest: int
) -> tuple[State, Step]:
    """The records have `longest` rows, of which the first `steps` are filled."""
    step = jax.jit(one_step)  # so that it is traced once

    def body(index: jax.Array, carry: tuple[State, Step]) -> tuple[State, Step]:
        before, rows = carry
        after, row = step(before)
        return after, {name: rows[name].at[index].set(row[name]) for name in rows}

    _, types = step.eval_shape(state)
    empty = {name: jnp.zeros((longest, *x.shape), x.dtype) for name, x in types.items()}
    return jax.lax.fori_loop(0, steps, body, (state, empty))


def _stepper(advance: Callable[[State, np.int32], tuple[State, Step]], state: State) -> Advance:
    def take(steps: int) -> Record:
        nonlocal state
        state, records = advance(state, np.int32(steps))
        return {name: np.asarray(values)[:steps] for name, values in records.items()}

    return take


def _longest_stretch(settings: Settings, vectorised: bool) -> int:
    return max(1, min(_LONGEST_STRETCH, _MOST_RECORDS // settings.chains)) if vectorised else _LONGEST_STRETCH


def off_resonance(step_size: jax.Array) -> jax.Array:
    """Returns the step size, or a slightly smaller one at which NUTS sees its U-turn on a whitened density.

    There every direction has the period 2π, and a tree of 2ᵏ - 1 steps turns only if it spans between π
    and 2π. If one doubling jumps from just under π to just over 2π, trees grow on for several periods.
    """
    depth = jnp.maximum(2, jnp.ceil(jnp.log2(1.05 * np.pi / step_size + 1)))  # the first that is past π
    return jnp.minimum(step_size, 0.88 * 2 * np.pi / (2**depth - 1))


def chain_keys(seed: int, chains: int) -> NDArray[np.uint32]:
    """A key for each chain, as a plain uint32 pair. Typed keys would take a compilation to make or index."""
    return np.random.SeedSequence(seed).generate_state(2 * chains).astype(np.uint32).reshape(-1, 2)
