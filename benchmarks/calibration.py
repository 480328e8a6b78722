"""Simulation-based calibration of every sampler on a small workspace, with a wall and two modes.

Parameters are drawn from the prior, and data from them. If a sampler is right, each true value's rank
among its posterior draws is uniform. The last row samples a model that is wrong on purpose.
"""

import argparse
import warnings
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from scipy import stats

import harness
from dualmode import ConvergenceWarning, histfactory
from dualmode.sampling.registry import find_sampler, installed

RANKS, THINNING = 100, 5


def small_model() -> histfactory.Model:
    def sample(name: str, data: list[float], **modifiers: tuple[str, Any]) -> dict[str, Any]:
        listed = [{"name": key, "type": kind, "data": values} for key, (kind, values) in modifiers.items()]
        return {"name": name, "data": data, "modifiers": listed}

    jes, rate = (
        ("histosys", {"hi_data": [55, 33], "lo_data": [46, 28.5]}),
        ("normsys", {"hi": 1.1, "lo": 0.85}),
    )
    one_sided = ("normsys", {"hi": 1.25, "lo": 1.2})
    to_zero = ("histosys", {"hi_data": [0.35], "lo_data": [0.05]})
    channels = {
        "SR": [
            sample("signal", [6, 11], mu=("normfactor", None)),
            sample("background", [50, 30], jes=jes, rate=rate, stat=("staterror", [3, 2.5])),
        ],
        "CR": [sample("background", [200], rate=rate, shape=("shapesys", [25]))],
        "two modes": [sample("background", [100], one_sided=one_sided)],
        "mostly empty": [sample("background", [0.2], to_zero=to_zero)],
    }
    bounds = [{"name": "stat", "bounds": [[0.7, 1.3]] * 2}, {"name": "shape", "bounds": [[0.5, 2]]}]
    observed = {"SR": [58, 44], "CR": [190], "two modes": [125], "mostly empty": [0]}
    return histfactory.load(
        {
            "channels": [{"name": name, "samples": samples} for name, samples in channels.items()],
            "observations": [{"name": name, "data": counts} for name, counts in observed.items()],
            "measurements": [{"name": "calibration", "config": {"poi": "mu", "parameters": bounds}}],
        }
    )


def from_the_prior(model: histfactory.Model, count: int) -> np.ndarray:
    """It is flat within the bounds, where no rate is negative."""
    points = np.random.default_rng(0).uniform(*model.bounds.T, (4 * count, len(model.init)))
    return points[np.asarray(model.expected_yields(points)).min(axis=1) >= 0][:count]


def ranks(
    sample: Callable[..., Any], model: histfactory.Model, truths: np.ndarray, toys: np.ndarray
) -> np.ndarray:
    """Per toy: of each parameter, and of the log-likelihood."""
    rows = []
    for seed, (truth, toy) in enumerate(zip(truths, toys, strict=True)):
        options = {
            "draws": (RANKS - 1) * THINNING,
            "warmup": 300,
            "chains": 1,
            "seed": seed,
            "progress": False,
        }
        draws = sample(model.with_data(toy), **options)["posterior"]["pars"].values[0, ::THINNING]
        points = np.vstack([truth, draws])
        quantities = np.column_stack([points, model.logpdf(points, toy)])
        rows.append((quantities[1:] < quantities[0]).sum(0))
    return np.array(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("samplers", nargs="*", default=sorted(installed()))
    parser.add_argument("--toys", type=int, default=200)
    arguments, model = parser.parse_args(), small_model()
    truths = from_the_prior(model, arguments.toys)
    warnings.simplefilter("ignore", ConvergenceWarning)
    toys = np.asarray(model.sample_data(jax.random.key(0), truths))
    runs = {name: (name, model) for name in arguments.samplers}
    runs["native, with 15% too much signal"] = "native", model.with_yields({"signal": [6.9, 12.65]})
    table = harness.Table(f"Calibration on {len(toys)} toys", ["sampler", "p", "in the 90% interval, %"])
    for label, (name, sampled) in runs.items():
        found = ranks(find_sampler(name), sampled, truths, toys)
        each = [stats.chisquare(np.bincount(column * 10 // RANKS, minlength=10)).pvalue for column in found.T]
        # The chance that the smallest of so many p-values is this small
        table.add(
            label,
            [round(stats.beta(1, len(each)).cdf(min(each)), 6), 100 * ((found >= 5) & (found < 95)).mean()],
        )


if __name__ == "__main__":
    main()
