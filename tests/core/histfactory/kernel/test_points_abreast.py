"""A batch runs its points as vector lanes. Each must get the very bits that it gets alone.

The other files hold one point to pyhf and to the definition, so these extend that to batches.
"""

import numpy as np
import pytest

from dualmode.contract import Rule, Term, evaluate
from dualmode.density.chart import Chart
from dualmode.histfactory.formats.loading import read_model
from dualmode.histfactory.likelihood import Likelihood
from support import published
from support.morphing import morphing_model
from support.workspaces import MU, modifier, random_point, random_workspace, sample, workspace

# With the widths 8, 4, 2 and 1, these take each of them full, and with a spare lane.
COUNTS = (2, 3, 4, 5, 7, 15, 22)


def assert_as_alone(term_of, *batches):
    """`term_of` takes the same rows of each batch."""
    count = len(batches[0])
    alone = [evaluate(term_of(*(batch[i : i + 1] for batch in batches)), 1) for i in range(count)]
    for some in COUNTS:
        together = evaluate(term_of(*(batch[:some] for batch in batches)), 1)
        for result, rows in zip(together, zip(*alone[:some], strict=True), strict=True):
            np.testing.assert_array_equal(result, np.concatenate(rows))


def check(model, points):
    rng, table = np.random.default_rng(0), model.table[None]
    density, yields = model.density_kernel(constrained=True), model.yields_kernel
    data = np.tile(model.data, (len(points), 1))
    data[::3, : model.n_bins] = rng.poisson(3.0, data[::3, : model.n_bins].shape)
    weights = rng.normal(size=(len(points), model.n_bins))
    assert_as_alone(lambda x, n: Term(density, Rule.value_and_grad, (0, 1, 3), (x, table, n)), points, data)
    assert_as_alone(lambda x: Term(density, Rule.value, (0,), (x, table, data[1:2])), points)
    assert_as_alone(lambda x: Term(yields, Rule.value, (0,), (x, table)), points.astype(np.float32))
    assert_as_alone(lambda x, w: Term(yields, Rule.vjp, (0,), (x, table), (), {0: w}), points, weights)


def points_of(model):
    rng = np.random.default_rng(1)
    return np.array([model.init, *(random_point(model, rng) for _ in range(max(COUNTS) - 1))])


@pytest.mark.parametrize(
    ("normsys", "histosys"), [("code4", "code4p"), ("code1", "code0"), ("code4", "code2")]
)
def test_random_workspaces(build, normsys, histosys):
    for seed in range(6):
        model = Likelihood.of(read_model(random_workspace(seed), normsys=normsys, histosys=histosys))
        check(model, points_of(model))


def test_floors_formulas_and_bin_errors(build):
    for seed in range(8):
        model = Likelihood.of(morphing_model(seed))
        check(model, points_of(model))


def test_factors_through_zero_and_neighbours_that_are_impossible_or_nan(build):
    wide = [modifier("normsys", name, {"hi": 60.0, "lo": 0.0}) for name in "ab"]
    samples = sample("s", [2.0, 1.0], MU, *wide), sample("t", [1.0, 3.0], wide[0])
    model = Likelihood.of(read_model(workspace({"SR": ([3, 0], *samples)})))
    points = np.random.default_rng(2).normal(0.3, 1.0, (max(COUNTS), 3))
    points[1, 0], points[6] = np.nan, 0.0
    values, _ = model.as_problem().density().value_and_grad(points)
    assert np.isnan(values).any() and np.isinf(values).any() and np.isfinite(values).sum() > 5  # noqa: PT018
    check(model, points)


def test_walls_that_give_way(build):
    for model in (Likelihood.of(read_model(random_workspace(3))), Likelihood.of(morphing_model(1))):
        density = model.as_problem(np.where(np.arange(model.data.size) % 2, model.data, 0)).relaxed_density()
        table, data, give = density.operands
        kernel, shared = density.formula.kernel, (table[None], data[None], np.full((1, *give.shape), 0.1))
        assert_as_alone(
            lambda x, kernel=kernel, shared=shared: Term(
                kernel, Rule.value_and_grad, (0, 1, 2), (x, *shared)
            ),
            points_of(model),
        )


@pytest.mark.parametrize("name", ["ttbar_ljets_pruned", "1Lbb_700_250", "3L_offshell_bkg"])
def test_published_workspaces(build, name):
    model = published.model(name)
    check(model, points_of(model))


def test_the_whitening_product(build, example):
    rng, chart = np.random.default_rng(0), Chart.of(example.as_problem())
    mixing = rng.normal(size=(chart.size, chart.size)) / 10
    chart = chart.whitened(np.zeros(chart.size), mixing @ mixing.T + np.eye(chart.size))
    u, by_x = rng.normal(size=(max(COUNTS), chart.size)), rng.normal(size=(max(COUNTS), len(chart.base)))
    for count in COUNTS:
        image = chart.apply(u[:count])
        pulled = chart.pull(u[:count], image, by_x[:count])
        for i in range(count):
            alone = chart.apply(u[i])
            for together, expected in zip(image, alone, strict=True):
                np.testing.assert_array_equal(together[i], expected)
            np.testing.assert_array_equal(pulled[i], chart.pull(u[i], alone, by_x[i]))
