"""A Gaussian process for the CO₂ at Mauna Loa, in NumPyro and in PyMC, with a picture of the fit.

The weekly record from 1958 to 2001 is C. D. Keeling and T. P. Whorf's, and comes with statsmodels. The model
sees the years before 1995, and predicts the rest.
"""

from pathlib import Path
from typing import Any

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pymc as pm
from matplotlib.figure import Figure
from statsmodels.datasets import co2

import dualmode_numpyro
import dualmode_pymc
from dualmode import gp

RECORD = co2.load().data["co2"].dropna()
YEARS = 1958 + ((RECORD.index - np.datetime64("1958")) / np.timedelta64(1, "D")).to_numpy() / 365.25
IS_SEEN = YEARS < 1995
T, PPM, MEAN = YEARS[IS_SEEN], RECORD.to_numpy()[IS_SEEN], 340.0

TYPICAL = {
    "trend_ppm": 50.0,
    "season_ppm": 2.0,
    "season_years": 300.0,
    "wander_ppm": 0.5,
    "wander_years": 1.0,
    "noise_ppm": 0.3,
}
"""Each parameter's prior is log-normal about this value."""


def term(p: dict[str, Any]) -> gp.Covariance:
    """A smooth trend, a yearly cycle whose shape drifts, and wandering over months."""
    cycle = gp.Cosine(1.0, period=1.0) + gp.Cosine(0.3, period=0.5)
    return (
        gp.Matern52(p["trend_ppm"], scale=100.0)
        + cycle * gp.Exponential(p["season_ppm"], p["season_years"])
        + gp.Exponential(p["wander_ppm"], p["wander_years"])
    )


def in_numpyro() -> None:
    p = {name: numpyro.sample(name, dist.LogNormal(np.log(value), 1)) for name, value in TYPICAL.items()}
    process = dualmode_numpyro.GaussianProcess(term(p), T, diag=p["noise_ppm"] ** 2, mean=MEAN)
    numpyro.sample("ppm", process, obs=PPM)


def in_pymc() -> pm.Model:
    with pm.Model() as model:
        p = {name: pm.LogNormal(name, np.log(value), 1) for name, value in TYPICAL.items()}
        dualmode_pymc.GaussianProcess("ppm", term(p), T, diag=p["noise_ppm"] ** 2, mean=MEAN, observed=PPM)
    return model


def predict(draws: dict[str, np.ndarray], years: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and standard deviation of a measurement, over all the draws at once."""
    diag = draws["noise_ppm"][:, None] ** 2
    means, variances = gp.predict(term(draws), T, PPM - MEAN, diag, years)
    return MEAN + means.mean(0), np.sqrt((variances + diag).mean(0) + means.var(0))


def draw(draws: dict[str, np.ndarray], path: Path) -> None:
    years = np.linspace(1958, 2004, 2500)
    mean, sd = predict(draws, years)
    figure = Figure(figsize=(10, 3.8), layout="constrained")
    whole, end = figure.subplots(1, 2)
    for axes in (whole, end):
        axes.fill_between(years, mean - 2 * sd, mean + 2 * sd, alpha=0.3, lw=0, label="prediction ± 2 sd")
        axes.plot(years, mean, lw=0.8)
        axes.plot(T, PPM, "k.", ms=1.5, label="fitted")
        axes.plot(YEARS[~IS_SEEN], RECORD[~IS_SEEN], "C3.", ms=1.5, label="held out")
    whole.set(xlabel="year", ylabel="CO₂ (ppm)")
    whole.legend(markerscale=4)
    end.set(xlabel="year", xlim=(1991, 2004), ylim=(349, 380))
    figure.savefig(path, dpi=110)


def main() -> None:
    jax.config.update("jax_enable_x64", True)
    settings = {"draws": 700, "warmup": 300, "chains": 2, "init": TYPICAL}
    results = {
        "NumPyro": dualmode_numpyro.sample(in_numpyro, **settings),
        "PyMC": dualmode_pymc.sample(in_pymc(), nuts_sampler="nutpie", **settings),
    }
    for framework, result in results.items():
        noise = result["posterior"]["noise_ppm"]
        print(f"{framework}: noise = {noise.mean():.4f} ± {noise.std():.4f} ppm")
    posterior = results["NumPyro"]["posterior"]
    draw({name: posterior[name].to_numpy().ravel()[::14] for name in TYPICAL}, Path("mauna_loa.png"))


if __name__ == "__main__":
    main()
