"""A root solver in Numba, with its iteration count as aux, sampled in NumPyro and in PyMC.

The model is a planet's distance from its star, a (1 - e cos E), which needs Kepler's equation,
E - e sin(E) = M, solved at each observation. The rules differentiate that equation, not the iterations.
"""

from typing import Any

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pymc as pm

import dualmode as dm
import dualmode_numpyro
import dualmode_pymc


def solve(mean: np.ndarray, e: float) -> tuple[np.ndarray, int, np.ndarray]:
    """E, the number of Newton steps, and E again as the residual that the derivatives reuse."""
    anomaly, steps = np.empty_like(mean), 0
    for i in range(mean.size):
        anomaly[i], step = np.pi, 1.0
        while abs(step) > 1e-12:
            step = (anomaly[i] - e * np.sin(anomaly[i]) - mean[i]) / (1 - e * np.cos(anomaly[i]))
            anomaly[i] -= step
            steps += 1
            if steps > 50 * mean.size:
                raise dm.Reject
    return anomaly, steps, anomaly


def push(primals: Any, tangents: Any, anomaly: np.ndarray) -> np.ndarray:
    return (tangents[0] + np.sin(anomaly) * tangents[1]) / (1 - primals[1] * np.cos(anomaly))


def pull(primals: Any, cotangent: np.ndarray, anomaly: np.ndarray) -> tuple[np.ndarray, float]:
    by_mean = cotangent / (1 - primals[1] * np.cos(anomaly))
    return by_mean, (by_mean * np.sin(anomaly)).sum()


kepler = dm.kernel(
    solve,
    jvp=push,
    vjp=pull,
    out=lambda mean, e: (mean, jax.ShapeDtypeStruct((), np.int64), mean),
    has_aux=True,
    residuals=True,
    backend="numba",
)

MEAN, NOISE = np.linspace(0.2, 6.0, 25), 0.05
DISTANCES = 1 - 0.4 * np.cos(solve(MEAN, 0.4)[0]) + NOISE * np.random.default_rng(0).normal(size=25)


def in_numpyro() -> None:
    e = numpyro.sample("e", dist.Beta(1, 3))
    anomaly = dualmode_numpyro.deterministic("anomaly", kepler, MEAN, e)
    numpyro.sample("distance", dist.Normal(1 - e * jax.numpy.cos(anomaly), NOISE), obs=DISTANCES)


def in_pymc() -> pm.Model:
    with pm.Model() as model:
        e = pm.Beta("e", 1, 3)
        anomaly = dualmode_pymc.Deterministic("anomaly", kepler, MEAN, e)
        pm.Normal("distance", 1 - e * pm.math.cos(anomaly), NOISE, observed=DISTANCES)
    return model


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    dm.check(kepler, MEAN, 0.4)
    # Preconditioning needs an hvp rule, and with one parameter there is nothing to gain from it.
    options: dict[str, Any] = {"draws": 400, "warmup": 300, "chains": 2, "precondition": False}
    results = dualmode_numpyro.sample(in_numpyro, **options), dualmode_pymc.sample(in_pymc(), **options)
    for posterior in (result["posterior"] for result in results):
        e, steps = posterior["e"].values, posterior["anomaly_aux"].values
        print(
            f"e = {e.mean():.3f} ± {e.std():.3f}, with {steps.min()} to {steps.max()} Newton steps per draw"
        )
