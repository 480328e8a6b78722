"""Times fits of toys beside our own Hessian, and CLs from toys beside pyhf's."""

import multiprocessing
import time
import warnings
from collections.abc import Sequence
from pathlib import Path

import jax
import numpy as np
import pyhf

import dualmode as dm
import harness
from dualmode.histfactory.analysis.ratios import toy_statistics
from dualmode.optimize.fitting import Search
from dualmode.optimize.maxima import maximise

TOYS = 1000
SEARCHES = "1Lbb_700_250", "sbottom_C_signal"
PEER_TOYS = {"jax": 10, "numpy": 1}
"""For each hypothesis, by pyhf's back end."""


def toys_at(model: dm.histfactory.Model, pars: jax.Array, count: int) -> np.ndarray:
    return np.asarray(model.sample_data(jax.random.key(0), np.tile(pars, (count, 1))))


def toy_fits(paths: Sequence[Path]) -> harness.Table:
    columns = ["workspace", "Hessian", "a toy's fit", "÷ Hessian", "on one thread", "÷ Hessian, one thread"]
    table = harness.Table(f"{TOYS} toys in one call, ms each", columns)
    for path in paths:
        model = dm.histfactory.load(path)
        table.add(path.stem, _fit_costs(model, toys_at(model, dm.fit(model).pars, TOYS)))
    table.add_geometric_mean()
    return table


def _fit_costs(model: dm.histfactory.Model, toys: np.ndarray) -> list[float]:
    """The batch on one thread goes without its errors, as the toys of a test do."""
    loop = harness.compiled_loop(jax.hessian(model.logpdf), harness.typical_points(model, 16))
    hessian, problem = 1e3 * harness.time_per_call({"": loop})[""], model.as_problem(toys)
    began = time.perf_counter()
    fits = dm.fit(model, data=toys)
    halfway = time.perf_counter()
    alone = maximise(problem, model.init[None], Search.of(problem).box, threads=1)
    batch, serial = 1e3 * np.diff([began, halfway, time.perf_counter()]) / len(toys)
    if not fits.converged.all():
        raise SystemExit(f"{(~fits.converged).sum()} fits did not converge, so their time would mean nothing")
    harness.require_equal("the batch on one thread", alone.logpdf, fits.logpdf)
    return [hessian, batch, batch / hessian, serial, serial / hessian]


def toy_cls(paths: Sequence[Path]) -> harness.Table:
    """pyhf's time is that of the test statistics alone, which is nearly all of its toy loop."""
    columns = ["workspace", "dualmode", "pyhf on JAX", "pyhf on NumPy", "× on JAX", "× on NumPy"]
    table = harness.Table("CLs at the expected limit, ms a toy", columns)
    for path, model in harness.with_free_poi([path for path in paths if path.stem in SEARCHES] or paths):
        mu, poi = dm.cls_limit(model).expected[2], model.par_names[model.poi_index]
        ours = harness.seconds(lambda: dm.cls(model, mu, toys=TOYS, progress=False)) / (2 * TOYS)  # noqa: B023
        hypotheses = [dm.fit(model, fixed={poi: value}).pars for value in (mu, 0.0)]
        on_jax, on_numpy = (
            _time_pyhf(
                path, backend, model, np.vstack([toys_at(model, pars, count) for pars in hypotheses]), mu
            )
            for backend, count in PEER_TOYS.items()
        )
        table.add(path.stem, [1e3 * ours, 1e3 * on_jax, 1e3 * on_numpy, on_jax / ours, on_numpy / ours])
    table.add_geometric_mean()
    return table


def _time_pyhf(path: Path, backend: str, model: dm.histfactory.Model, toys: np.ndarray, mu: float) -> float:
    """Seconds for a toy's q̃, without compilation. A fit that fails counts with the time that it took."""
    _, peer = harness.load_pyhf(path)
    peer.config.set_poi(model.par_names[model.poi_index])
    pyhf.set_backend(backend, "scipy", precision="64b")
    bounds = model.bounds
    bounds[model.poi_index] = 0, max(10 * mu, bounds[model.poi_index, 1])
    settings = model.init.tolist(), bounds.tolist(), model.fixed.tolist()

    def statistic(toy: np.ndarray) -> float:
        try:
            return float(pyhf.infer.test_statistics.qmu_tilde(mu, toy, peer, *settings))
        except pyhf.exceptions.FailedMinimization:
            return np.nan

    if backend == "jax":
        statistic(toys[0])
    theirs: list[float] = []
    taken = harness.seconds(lambda: theirs.extend(map(statistic, toys)))
    agreeing = np.abs(theirs - toy_statistics(model, toys, model.init, mu, threads=1)) < 0.02
    print(f"({path.stem}: pyhf on {backend} has our statistic for {agreeing.sum()} of {len(toys)} toys)")
    if backend == "jax" and agreeing.mean() < 0.5:
        raise SystemExit("the statistics differ, so their time would mean nothing")
    return taken / len(toys)


def memory(paths: Sequence[Path]) -> harness.Table:
    columns = ["workspace", "parameters", "added at the peak", "with the covariances"]
    table = harness.Table(f"The memory of {TOYS} toy fits, MB", columns)
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        largest = max(paths, key=lambda path: len(dm.histfactory.load(path).init))
        table.add(largest.stem, pool.apply(_peaks, (largest,)))
    return table


def _peaks(path: Path) -> list[float]:
    """It needs a process of its own."""
    model = dm.histfactory.load(path)
    toys = toys_at(model, dm.fit(model).pars, TOYS)
    before = harness.reset_peak_megabytes()
    fits = dm.fit(model, data=toys)
    without = harness.peak_megabytes() - before
    jax.block_until_ready(fits.covariance)
    return [len(model.init), without, harness.peak_megabytes() - before]


warnings.simplefilter("ignore", dm.FitWarning)
warnings.simplefilter("ignore", dm.AsymptoticWarning)

if __name__ == "__main__":
    harness.main(__doc__, toy_fits, memory, toy_cls)
