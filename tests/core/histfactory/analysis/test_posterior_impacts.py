"""Impacts on normal posteriors, where the shift is the correlation times the POI's standard deviation."""

import numpy as np
import pytest
from scipy import signal

import dualmode as dm
from dualmode import histfactory, native
from support import published
from support.figures import posterior_of
from support.workspaces import MU, modifier, sample, workspace

SHIFTS = {"sys000": -0.6, "sys001": 0.3}


@pytest.fixture(scope="module")
def model():
    systematics = (modifier("normsys", f"sys{i:03}", {"hi": 1.1, "lo": 0.9}) for i in range(100))
    return histfactory.load(
        workspace({"SR": ([10], sample("s", [1.0], MU), sample("b", [9.0], *systematics))})
    )


def impacts(model, seed, memory):
    """Of chains in which each draw keeps the share `memory` of the one before."""
    noise = np.random.default_rng(seed).normal(size=(4, 1100, len(model.init)))
    chains = signal.lfilter([(1 - memory**2) ** 0.5], [1, -memory], noise, axis=1)[:, 100:]
    for name, shift in SHIFTS.items():
        chains[..., model.poi_index] += shift * chains[..., model.par_names.index(name)]
    return dm.posterior_impacts(model, posterior_of(model.par_names, 3 * chains))


@pytest.mark.parametrize("memory", [0.0, 0.8])
def test_the_errors_are_honest_and_noise_is_not_ranked(model, memory):
    runs = [impacts(model, seed, memory) for seed in range(60)]
    assert all(list(found)[:2] == list(SHIFTS) for found in runs)
    assert sum(len(found) > 2 for found in runs) <= 8  # one run in 20 may have a false one
    misses = [
        (found[name].shift - 3 * shift) / found[name].shift_error
        for found in runs
        for name, shift in SHIFTS.items()
    ]
    assert abs(np.mean(misses)) < 0.35
    assert 0.8 < np.std(misses) < 1.25


@pytest.mark.slow
def test_what_a_short_run_ranks_on_1lbb_stands_in_a_long_one():
    model = published.model("1Lbb_700_250")
    short = dm.posterior_impacts(model, native.sample(model, progress=False))
    long = dm.posterior_impacts(model, native.sample(model, draws=20_000, seed=1, progress=False))
    assert len(short) >= 3
    assert len(short.keys() - long.keys()) <= 1
    for name in short.keys() & long.keys():
        assert short[name].shift == pytest.approx(long[name].shift, abs=4 * short[name].shift_error)
