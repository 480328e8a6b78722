"""A population pharmacokinetic model on a simulated trial, in NumPyro and PyMC. See `docs/cpp.md`.

Each subject has a volume and a capacity of elimination of their own. The assay can't measure below a
limit, so such a sample says only that the concentration was lower.
"""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pymc as pm

import dualmode as dm
import dualmode_numpyro
import dualmode_pymc

HOURS = np.array([0.5, 1, 2, 4, 8, 12, 18, 24])
DOSES = np.repeat([100.0, 200.0, 400.0], 4)  # mg
LIMIT = 0.3  # mg/L
FLOOR = 1e-6  # mg/L; a smaller concentration is lost in the solver's tolerance, and may be negative
GUESSES = {"absorption": 1.0, "volume": 30.0, "capacity": 20.0, "half_saturation": 3.0}
"""The priors' medians: per hour, L, mg an hour and mg/L."""

concentration = dm.cpp(
    Path(__file__).with_name("concentration.cpp"), "concentration", "(t),(),(),(),(),()->(t)", nondiff=(0, 1)
)


def simulate() -> np.ndarray:
    """By subject and hour, with `LIMIT` for what is below it."""
    rng = np.random.default_rng(0)
    volumes, capacities = rng.lognormal(np.log([[35], [25]]), 0.25, (2, len(DOSES)))
    true = concentration(HOURS, DOSES, 1.2, volumes, capacities, 2.0)
    return np.maximum(true * rng.lognormal(0, 0.12, true.shape), LIMIT)


def in_numpyro(measured: np.ndarray) -> None:
    typical = {name: numpyro.sample(name, dist.LogNormal(np.log(x), 0.5)) for name, x in GUESSES.items()}
    spread = numpyro.sample("spread", dist.LogNormal(np.log(0.3), 0.5))
    noise = numpyro.sample("noise", dist.LogNormal(np.log(0.1), 0.5))
    with numpyro.plate("subject", len(DOSES)):
        volumes = numpyro.sample("volumes", dist.LogNormal(jnp.log(typical["volume"]), spread))
        capacities = numpyro.sample("capacities", dist.LogNormal(jnp.log(typical["capacity"]), spread))
        plasma = concentration(
            HOURS, DOSES, typical["absorption"], volumes, capacities, typical["half_saturation"]
        )
        assay = dist.Normal(jnp.log(jnp.maximum(plasma, FLOOR)), noise)
        logp = jnp.where(  # NumPyro's LeftCensoredDistribution is flat far out in the tail
            measured > LIMIT,
            assay.log_prob(np.log(measured)),
            jax.scipy.special.log_ndtr((np.log(LIMIT) - assay.loc) / noise),
        )
        numpyro.factor("measured", logp.sum(-1))


def in_pymc(measured: np.ndarray) -> pm.Model:
    with pm.Model(coords={"subject": range(len(DOSES)), "hour": HOURS}) as model:
        typical = {name: pm.LogNormal(name, np.log(x), 0.5) for name, x in GUESSES.items()}
        spread = pm.LogNormal("spread", np.log(0.3), 0.5)
        noise = pm.LogNormal("noise", np.log(0.1), 0.5)
        volumes = pm.LogNormal("volumes", pm.math.log(typical["volume"]), spread, dims="subject")
        capacities = pm.LogNormal("capacities", pm.math.log(typical["capacity"]), spread, dims="subject")
        plasma = dualmode_pymc.as_op(concentration)(
            HOURS, DOSES, typical["absorption"], volumes, capacities, typical["half_saturation"]
        )
        assay = pm.Normal.dist(pm.math.log(pm.math.maximum(plasma, FLOOR)), noise)
        pm.Censored(
            "measured", assay, lower=np.log(LIMIT), observed=np.log(measured), dims=("subject", "hour")
        )
    return model


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    measured = simulate()
    print(f"{(measured <= LIMIT).sum()} of {measured.size} samples are below the limit")
    options = {"chains": 2, "warmup": 500, "draws": 600}
    results = {
        "NumPyro": dualmode_numpyro.sample(in_numpyro, model_args=(measured,), **options),
        "PyMC": dualmode_pymc.sample(in_pymc(measured), **options),
    }
    for framework, result in results.items():
        draws = result["posterior"]["half_saturation"].values
        print(f"{framework}: half_saturation = {draws.mean():.3f} ± {draws.std():.3f} mg/L")
