"""NumPyro's NUTS, in the form that `jax_runner` runs."""

import functools
from collections.abc import Callable

import jax
from numpyro.infer.hmc import HMCState, hmc

from dualmode.plugin import Algorithm, LogDensity, Settings, Step, Tensor, jax_runner, off_resonance

# NumPyro fixes the length of its warm-up at compile time. A stage that adapts the step size alone enters
# this long one just before its end, which leaves the length free.
_ENDLESS = 10**9


def nuts(settings: Settings, adapt_metric: bool, target_accept: Tensor) -> Algorithm[HMCState]:
    """NumPyro's kernel. Unless `adapt_metric`, its warm-up adapts the step size alone."""
    scheduled = settings.warmup if adapt_metric else _ENDLESS

    def start(
        logdensity: LogDensity, key: jax.Array, position: jax.Array
    ) -> tuple[HMCState, Callable[[HMCState], HMCState]]:
        init_kernel, sample_kernel = hmc(lambda z: -logdensity(z), algo="NUTS")
        state = init_kernel(
            position,
            scheduled,
            step_size=1.0 if adapt_metric else 0.5 * position.size**-0.25,
            adapt_mass_matrix=adapt_metric,
            target_accept_prob=target_accept,
            max_tree_depth=settings.max_tree_depth,
            trajectory_length=None,
            rng_key=key,
        )
        return state, sample_kernel

    def init(logdensity: LogDensity, key: jax.Array, position: jax.Array, warmup: jax.Array) -> HMCState:
        state, _ = start(logdensity, jax.random.wrap_key_data(key, impl="threefry2x32"), position)
        return state._replace(i=state.i + scheduled - warmup)

    def step(logdensity: LogDensity, state: HMCState) -> tuple[HMCState, Step]:
        if not adapt_metric:
            adapted = state.adapt_state.step_size
            is_warming_up = state.i < scheduled
            size = jax.numpy.where(is_warming_up, adapted, off_resonance(adapted))
            state = state._replace(adapt_state=state.adapt_state._replace(step_size=size))
        # NumPyro's sample kernel is set up by a call to its init kernel, whose result is dead code here.
        _, transition = start(logdensity, state.rng_key, state.z)
        after = transition(state)
        return after, {
            "position": after.z,
            "diverging": after.diverging,
            "energy": after.energy,
            "lp": -after.potential_energy,
            "n_steps": after.num_steps,
            "acceptance_rate": after.accept_prob,
            "step_size": state.adapt_state.step_size,
        }

    return Algorithm(init, step)


runner = functools.partial(jax_runner, nuts)
