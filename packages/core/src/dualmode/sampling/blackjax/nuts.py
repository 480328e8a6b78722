"""BlackJAX's NUTS and its window adaptation, one step at a time, as `jax_chains` runs them."""

import functools
from typing import NamedTuple, TypeVar

import blackjax
import jax
import jax.numpy as jnp
from blackjax.adaptation.mass_matrix import MassMatrixAdaptationState, mass_matrix_adaptation
from blackjax.adaptation.step_size import DualAveragingAdaptationState, dual_averaging_adaptation
from blackjax.adaptation.window_adaptation import build_schedule
from blackjax.mcmc.hmc import HMCState

from dualmode.arrays import Tensor
from dualmode.sampling.jax_chains import Algorithm, LogDensity, Step, jax_runner, off_resonance
from dualmode.sampling.settings import Settings

T = TypeVar("T")


class State(NamedTuple):
    """A chain, with its adaptation."""

    key: jax.Array
    chain: HMCState
    step_size: DualAveragingAdaptationState
    metric: MassMatrixAdaptationState
    warmup_left: jax.Array


def nuts(settings: Settings, adapt_metric: bool, target_accept: Tensor) -> Algorithm[State]:
    transition = blackjax.nuts.build_kernel()
    start_step_size, update_step_size, final_step_size = dual_averaging_adaptation(target_accept)
    start_metric, update_metric, final_metric = mass_matrix_adaptation(is_diagonal_matrix=True)

    def init(logdensity: LogDensity, key: jax.Array, position: jax.Array, warmup: jax.Array) -> State:
        step_size = start_step_size(1.0 if adapt_metric else 0.5 * position.size**-0.25)
        state = State(
            key, blackjax.nuts.init(position, logdensity), step_size, start_metric(position.size), warmup
        )
        return jax.tree.map(lambda x: jnp.asarray(x, jnp.result_type(x)), state)  # no weak types in a loop

    def adapt(state: State, acceptance: jax.Array) -> State:
        step_size, metric = update_step_size(state.step_size, acceptance), state.metric
        if adapt_metric and settings.warmup:
            slow, window_ends = build_schedule(settings.warmup)[settings.warmup - state.warmup_left]
            metric = _choose(slow == 1, update_metric(metric, state.chain.position), metric)
            restarted = start_step_size(final_step_size(step_size)), final_metric(metric)
            step_size, metric = _choose(window_ends == 1, restarted, (step_size, metric))
        step_size = _choose(state.warmup_left == 1, start_step_size(final_step_size(step_size)), step_size)
        return state._replace(step_size=step_size, metric=metric, warmup_left=state.warmup_left - 1)

    def step(logdensity: LogDensity, state: State) -> tuple[State, Step]:
        key, subkey = jax.random.split(jax.random.wrap_key_data(state.key, impl="threefry2x32"))
        size, metric = jnp.exp(state.step_size.log_step_size), state.metric.inverse_mass_matrix
        if not adapt_metric:
            size = jnp.where(state.warmup_left > 0, size, off_resonance(size))
        chain, info = transition(subkey, state.chain, logdensity, size, metric, settings.max_tree_depth)
        state = state._replace(key=jax.random.key_data(key), chain=chain)
        adapted = jax.lax.cond(
            state.warmup_left > 0, adapt, lambda same, _: same, state, info.acceptance_rate
        )
        return adapted, {
            "position": chain.position,
            "diverging": info.is_divergent,
            "energy": info.energy,
            "lp": chain.logdensity,
            "n_steps": info.num_integration_steps,
            "acceptance_rate": info.acceptance_rate,
            "step_size": size,
        }

    return Algorithm(init, step)


def _choose(condition: jax.Array, yes: T, no: T) -> T:
    return jax.tree.map(functools.partial(jnp.where, condition), yes, no)


runner = functools.partial(jax_runner, nuts)
