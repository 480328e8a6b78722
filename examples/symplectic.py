"""NUTS on the parameters of a long symplectic integration, in NumPyro and, as a kernel, in PyMC.

Pendulums of one unknown stiffness are released from known angles, and seen again 1,000 leapfrog steps later.
A leapfrog step is undone by the same step with time reversed, so the gradient stores none of them.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pymc as pm

import dualmode as dm
import dualmode_numpyro
import dualmode_pymc

RELEASED, STEPS, DT, NOISE = np.linspace(0.3, 1.5, 4), 1000, 0.005, 0.02


def final_angles(stiffness: Any) -> jax.Array:
    def leapfrog(state: Any, dt: float) -> Any:
        angle, speed = state
        angle = angle + dt / 2 * speed
        speed = speed - dt * stiffness * jnp.sin(angle)
        return angle + dt / 2 * speed, speed

    return dm.reversible_scan(
        lambda state, _: leapfrog(state, DT),
        lambda state, _: leapfrog(state, -DT),
        (RELEASED, np.zeros_like(RELEASED)),
        length=STEPS,
        on_drift="reject",
    )[0]


as_kernel = dm.kernel(
    final_angles,
    jvp=lambda primals, tangents: jax.jvp(final_angles, primals, tangents)[1],
    vjp=lambda primals, cotangent: jax.vjp(final_angles, *primals)[1](cotangent),
)


def in_numpyro(seen: np.ndarray) -> None:
    stiffness = numpyro.sample("stiffness", dist.Uniform(0.7, 1.3))
    numpyro.sample("seen", dist.Normal(final_angles(stiffness), NOISE), obs=seen)


def in_pymc(seen: np.ndarray) -> pm.Model:
    with pm.Model() as model:
        stiffness = pm.Uniform("stiffness", 0.7, 1.3)
        pm.Normal("seen", dualmode_pymc.as_op(as_kernel)(stiffness), NOISE, observed=seen)
    return model


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    seen = np.asarray(final_angles(1.0)) + NOISE * np.random.default_rng(0).normal(size=RELEASED.shape)
    options: dict[str, Any] = {"draws": 400, "warmup": 200, "chains": 1, "precondition": False}
    results = (
        dualmode_numpyro.sample(in_numpyro, model_args=(seen,), **options),
        dualmode_pymc.sample(in_pymc(seen), **options),
    )
    for stiffness in (result["posterior"]["stiffness"].values for result in results):
        print(f"stiffness = {stiffness.mean():.4f} ± {stiffness.std():.4f}")
