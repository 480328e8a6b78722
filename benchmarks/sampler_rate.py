"""Prints a sampler's effective samples a second on a workspace.

`release.py` also runs this in a release's environment, so it uses released names only.
"""

import sys
import time
import warnings
from importlib import metadata

import arviz
import jax
import numpy as np
import xarray

from dualmode import histfactory

SEEDS = (1, 2, 3)


def least_ess(draws: np.ndarray) -> float:
    return float(arviz.ess(xarray.Dataset({"x": (("chain", "draw", "i"), draws)}), method="bulk")["x"].min())


def rate(model: histfactory.Model, sampler: str) -> float:
    """The median over seeds of a whole call at the default settings, after one call that compiles."""
    sample, rates = metadata.entry_points(group="dualmode.samplers")[sampler].load(), []
    with warnings.catch_warnings(action="ignore"):  # its draws are not used
        sample(model, progress=False, **{} if sampler == "numpyro" else {"draws": 4, "warmup": 4})
    for seed in SEEDS:
        began = time.perf_counter()
        draws = sample(model, progress=False, seed=seed)["posterior"]["pars"].values
        taken = time.perf_counter() - began
        rates.append(least_ess(draws[..., np.ptp(draws, axis=(0, 1)) > 0]) / taken)
    return float(np.median(rates))


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    workspace, *samplers = sys.argv[1:]
    print(*(rate(histfactory.load(workspace), sampler) for sampler in samplers))
