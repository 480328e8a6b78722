"""NumPyro's NUTS, in the form that `dualmode.inference.chains` runs."""

from collections.abc import Callable
from typing import Any

import jax
from numpyro.infer.hmc import HMCState, hmc

from dualmode.inference.chains import Algorithm, LogDensity, Record
from dualmode.inference.settings import Settings


def nuts(settings: Settings) -> Algorithm:
    def start(
        logdensity: LogDensity, key: jax.Array, position: jax.Array
    ) -> tuple[HMCState, Callable[..., Any]]:
        init_kernel, sample_kernel = hmc(lambda z: -logdensity(z), algo="NUTS")
        state = init_kernel(
            position,
            settings.warmup,
            target_accept_prob=settings.target_accept,
            max_tree_depth=settings.max_tree_depth,
            trajectory_length=None,
            rng_key=key,
        )
        return state, sample_kernel

    def step(logdensity: LogDensity, state: HMCState) -> tuple[HMCState, Record]:
        # NumPyro's sample kernel is set up by a call to its init kernel, whose result is dead code here.
        after = start(logdensity, state.rng_key, state.z)[1](state)
        return after, {
            "position": after.z,
            "diverging": after.diverging,
            "energy": after.energy,
            "lp": -after.potential_energy,
            "n_steps": after.num_steps,
            "acceptance_rate": after.accept_prob,
            "step_size": state.adapt_state.step_size,
        }

    return Algorithm(lambda *arguments: start(*arguments)[0], step)
