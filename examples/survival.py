"""A discrete-time survival model in NumPyro and in PyMC.

Each period has its own hazard, and the chance of outliving a period is the running product of 1 - hazard.
The data count the failures in each period, and last those who outlived the study.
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

HAZARDS = np.array([0.05, 0.1, 0.15, 0.2, 0.2, 0.15])
COUNTS = np.random.default_rng(0).multinomial(500, -np.diff([1, *np.cumprod(1 - HAZARDS), 0]))


def outcomes(hazard: Any, survival: Any, xp: Any) -> Any:
    return xp.concatenate([hazard[:1], hazard[1:] * survival[:-1], survival[-1:]])


def in_numpyro() -> None:
    hazard = numpyro.sample("hazard", dist.Beta(1, 4).expand(HAZARDS.shape))
    survival = dualmode_numpyro.deterministic("survival", dm.cumprod, 1 - hazard)
    numpyro.sample("counts", dist.Multinomial(500, outcomes(hazard, survival, jnp)), obs=COUNTS)


def in_pymc() -> pm.Model:
    with pm.Model() as model:
        hazard = pm.Beta("hazard", 1, 4, shape=HAZARDS.shape)
        survival = dualmode_pymc.Deterministic("survival", dm.cumprod, 1 - hazard)
        pm.Multinomial("counts", 500, outcomes(hazard, survival, pm.math), observed=COUNTS)
    return model


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    options: dict[str, Any] = {"draws": 300, "warmup": 100, "chains": 2}
    for result in (
        dualmode_numpyro.sample(in_numpyro, **options),
        dualmode_pymc.sample(in_pymc(), **options),
    ):
        outliving = result["posterior"]["survival"].values[..., -1]
        print(f"chance of outliving the study = {outliving.mean():.3f} ± {outliving.std():.3f}")
