"""A local level model of the Nile's flow, in NumPyro and in PyMC, with a picture of the fit.

The yearly volumes at Aswan from 1871 to 1970 are from G. W. Cobb (1978), and come with statsmodels. Twenty
years are hidden from the model, to show what it makes of a gap.
"""

from pathlib import Path
from typing import Any

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pymc as pm
from matplotlib.figure import Figure
from statsmodels.datasets import nile

import dualmode_numpyro
import dualmode_pymc
from dualmode import statespace

YEARS, VOLUME = nile.load().data[["year", "volume"]].to_numpy().T
IS_HIDDEN = (YEARS > 1930) & (YEARS <= 1950)
SEEN = np.where(IS_HIDDEN, np.nan, VOLUME)


def system(level_sd: Any, noise_sd: Any) -> statespace.System:
    level = statespace.local_level(level_sd, initial_level=1000.0, initial_sd=500.0)
    return level + statespace.noise(noise_sd)


def in_numpyro() -> None:
    level_sd = numpyro.sample("level_sd", dist.HalfNormal(100.0))
    noise_sd = numpyro.sample("noise_sd", dist.HalfNormal(300.0))
    numpyro.sample("volume", dualmode_numpyro.StateSpace(system(level_sd, noise_sd), len(SEEN)), obs=SEEN)


def in_pymc() -> pm.Model:
    with pm.Model() as model:
        level_sd, noise_sd = pm.HalfNormal("level_sd", 100.0), pm.HalfNormal("noise_sd", 300.0)
        dualmode_pymc.StateSpace("volume", system(level_sd, noise_sd), observed=SEEN)
    return model


def draw(systems: statespace.System, path: Path) -> None:
    """`systems` is a batch, with an element for each draw of the parameters."""
    years = np.append(YEARS, YEARS[-1] + np.arange(1, 16))
    unknown = np.append(SEEN, np.full(15, np.nan))
    levels = statespace.draw_states(np.random.default_rng(0), systems, unknown)[..., 0]
    means, covs = statespace.forecast(systems, SEEN, 15)
    mean, sd = means[..., 0].mean(0), np.sqrt(covs[..., 0, 0].mean(0) + means[..., 0].var(0))

    figure = Figure(figsize=(9, 3.8), layout="constrained")
    axes = figure.subplots()
    axes.fill_between(years[-15:], mean - 2 * sd, mean + 2 * sd, color="0.88", label="forecast ± 2 sd")
    axes.fill_between(years, *np.quantile(levels, [0.025, 0.975], 0), alpha=0.3, lw=0, label="level, 95%")
    axes.plot(years, levels.mean(0))
    axes.plot(YEARS, SEEN, "k.", label="fitted")
    axes.plot(YEARS[IS_HIDDEN], VOLUME[IS_HIDDEN], "C3x", ms=4, label="hidden")
    axes.set(xlabel="year", ylabel="volume (10⁸ m³)")
    axes.legend(ncols=4, loc="upper right")
    figure.savefig(path, dpi=110)


def main() -> None:
    jax.config.update("jax_enable_x64", True)
    results = {
        "NumPyro": dualmode_numpyro.sample(in_numpyro, chains=2),
        "PyMC": dualmode_pymc.sample(in_pymc(), chains=2, nuts_sampler="nutpie"),
    }
    for framework, result in results.items():
        noise = result["posterior"]["noise_sd"]
        print(f"{framework}: noise = {noise.mean():.1f} ± {noise.std():.1f}")
    posterior = results["NumPyro"]["posterior"]
    draw(system(*(posterior[name].to_numpy().ravel() for name in ("level_sd", "noise_sd"))), Path("nile.png"))


if __name__ == "__main__":
    main()
