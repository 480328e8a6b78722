"""The figures of a posterior take memory in proportion to the model."""

import tracemalloc

import numpy as np
import pytest

from dualmode import histfactory
from dualmode.histfactory.plots.estimates import draws_for
from dualmode.histfactory.plots.sets import posterior_figures
from dualmode.plots import Style
from support.figures import posterior_of
from support.workspaces import MU, modifier, sample, workspace


def with_own_samples():
    def channel(index):
        backgrounds = (sample(f"b{index}_{each}", [10.0] * 20) for each in range(10))
        return [100] * 20, sample("s", [1.0] * 20, MU), *backgrounds

    return workspace({f"c{index:03}": channel(index) for index in range(100)})


def with_many_parameters(bins=20_000):
    background = sample("b", [100.0] * bins, modifier("staterror", "stat", [5.0] * bins))
    return workspace({"SR": ([100] * bins, sample("s", [1.0] * bins, MU), background)})


@pytest.mark.slow
@pytest.mark.parametrize("document", [with_own_samples, with_many_parameters])
def test_no_array_is_quadratic(document):
    """Every sample in every bin of 400 draws would take 6 GB, and the correlations of all parameters 3 GB."""
    model = histfactory.load(document())
    chains = np.random.default_rng(0).normal(1, 0.05, (2, 200, len(model.init)))
    figures = posterior_figures(model, draws_for(model, posterior_of(model.par_names, chains)), None, Style())
    tracemalloc.start()
    try:
        assert all(draw().axes for draw in figures.values())
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 500e6
