"""Times a state-space gradient inside nutpie, beside pymc-extras.

That pins an older PyMC, so it isn't in the lock:
uv run --with pymc-extras python benchmarks/nutpie_statespace.py
"""

import numpy as np
import nutpie
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pymc_extras.statespace import structural

import dualmode_pymc
import harness
from dualmode import statespace
from nutpie_gradient import time_per_gradient

STEPS, INITIAL_SD = 1000, 10.0


def system(period: int, sds: pt.TensorVariable | np.ndarray) -> statespace.System:
    trend = statespace.local_trend(sds[0], sds[1], initial_sd=INITIAL_SD)
    return trend + statespace.seasonal(period, sds[2], initial_sd=INITIAL_SD) + statespace.noise(sds[3])


def with_dualmode(period: int, y: np.ndarray) -> pm.Model:
    with pm.Model() as model:
        dualmode_pymc.StateSpace("y", system(period, pm.HalfNormal("sds", shape=4)), observed=y)
    return model


def with_pymc_extras(period: int, y: np.ndarray) -> pm.Model:
    parts = structural.LevelTrend(name="trend", order=2, innovations_order=2)
    parts += structural.TimeSeasonality(name="season", season_length=period)
    theirs = (parts + structural.MeasurementError(name="noise")).build(verbose=False, cov_jitter=0)
    with pm.Model(coords=theirs.coords) as model:
        sds = pm.HalfNormal("sds", shape=4)
        values = {
            "sigma_trend": sds[:2],
            "sigma_season": sds[2],
            "sigma_noise": sds[3],
            "initial_trend": pt.zeros(2),
            "params_season": pt.zeros(period - 1),
            "P0": INITIAL_SD**2 * pt.eye(period + 1),
        }
        for name, value in values.items():
            pm.Deterministic(name, value)
        theirs.build_statespace_graph(pd.Series(y, pd.date_range("2000", periods=len(y))))
    return model


def main() -> None:
    harness.describe_machine()
    columns = ["states", "dualmode", "pymc-extras, Numba", "pymc-extras, JAX", "× the faster"]
    table = harness.Table("A gradient inside nutpie, µs", columns)
    for period in (3, 11):
        y = statespace.simulate(
            np.random.default_rng(0), system(period, np.array([0.5, 0.1, 0.3, 1])), STEPS
        ).y
        ours = nutpie.compile_pymc_model(with_dualmode(period, y[:, 0]))
        peer = with_pymc_extras(period, y[:, 0])
        in_numba = nutpie.compile_pymc_model(peer)
        in_jax = nutpie.compile_pymc_model(peer, backend="jax", gradient_backend="jax")
        point = np.cos(np.arange(4.0))
        harness.require_equal("pymc-extras", in_numba.logp_func(point), ours.logp_func(point), 1e-6)
        times = np.array(
            [time_per_gradient(ours, 2000), *(time_per_gradient(x, 5) for x in (in_numba, in_jax))]
        )
        table.add(str(period + 1), [*1e6 * times, times[1:].min() / times[0]])


if __name__ == "__main__":
    main()
