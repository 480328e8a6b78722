"""What `tests/test_samplers.py` leaves to each framework's own tests of its NUTS."""

import subprocess
import sys

import numpy as np
import pytest
from scipy import stats

from dualmode import ConvergenceWarning, _host, histfactory, native
from dualmode.density.chart import Chart
from dualmode.density.charted import Charted
from dualmode.sampling import progress, settings
from dualmode.sampling.nuts import teams
from dualmode.sampling.nuts.circuit import wire
from dualmode.sampling.statistics import OUTCOMES, STATISTICS
from support.agreement import assert_agree
from support.kernels import small_model
from support.workspaces import modifier, sample, workspace


@pytest.mark.parametrize("precondition", [True, False])
def test_draws_follow_known_distributions(precondition):
    """Each factor has a bin of its own, so its posterior is a gamma distribution, or else its prior."""
    counts, priors = [0, 2, 40], {"a": "LogNormal(0, 0.5)", "b": "StudentT(8, 1, 0.01)"}
    idle = sample("idle", [0.0] * 3, modifier("normfactor", "a"), modifier("normfactor", "b"))
    document = workspace({"SR": (counts, sample("s", [10.0] * 3, modifier("shapefactor", "f")), idle)})
    model = histfactory.load(document).with_priors(priors)
    result = native.sample(model, draws=25_000, precondition=precondition, target_accept=0.9, progress=False)
    twins = [stats.lognorm(0.5), stats.t(8, 1, 0.01), *(stats.gamma(n + 1, scale=0.1) for n in counts)]
    draws = result["posterior"]["pars"].values[:, ::5].reshape(-1, 5)
    for column, twin in zip(draws.T, twins, strict=True):
        assert stats.kstest(column, twin.cdf).statistic < 0.015
    assert float(result["sample_stats"]["acceptance_rate"].mean()) == pytest.approx(0.92, abs=0.05)


@pytest.mark.parametrize("shortest", [3.0, 9.0])
def test_lengthened_orbits_keep_the_distribution(monkeypatch, shortest):
    monkeypatch.setattr(teams, "_shortest_orbit", lambda widest: shortest)
    model = histfactory.load(
        workspace({"SR": ([0, 6], sample("s", [2.0] * 2, modifier("shapefactor", "f")))})
    )
    model = model.with_priors({"f": "Gamma(2, 1)"})
    result = native.sample(model, draws=10_000, progress=False)
    stats_of = result["sample_stats"]
    turned = stats_of["outcome"].values == OUTCOMES.index("turned")
    assert (stats_of["step_size"] * (stats_of["n_steps"] + 1)).values[turned].min() >= shortest
    for column, count in zip(result["posterior"]["pars"].values.reshape(-1, 2).T, [0, 6], strict=True):
        assert stats.kstest(column, stats.gamma(count + 2, scale=1 / 3).cdf).statistic < 0.015


def test_the_circuits_gradient_is_the_densitys():
    priors = {"mu": "LogNormal(0.1, 0.7)", "stat": "Cauchy(1, 0.1)", "lumi": "Gamma(9, 9)"}
    problem = small_model().with_priors(priors).as_problem()
    charted = Charted(problem.density(), Chart.of(problem).whitened(np.zeros(7), np.eye(7) + 0.3))
    u = np.random.default_rng(0).normal(0, 0.5, (3, 7))
    circuit = wire(charted, u)
    _host.Team(circuit, [0, 1, 2], 10, 0.1)
    values, gradients = charted.value_and_grad(u)
    assert_agree(circuit.gradients, gradients)
    assert_agree(circuit.terms.sum(0), values)


@pytest.mark.parametrize("precondition", [True, False])
def test_draws_depend_neither_on_the_cores_nor_on_the_pauses(build, example, monkeypatch, precondition):
    """Eight chains make teams of eight, four, three, two and one."""

    def draws(cores):
        monkeypatch.setattr(settings, "usable_cores", lambda: cores)
        options = {"draws": 15, "warmup": 60, "chains": 8, "max_tree_depth": 5, "progress": False}
        with pytest.warns(ConvergenceWarning):
            return native.sample(example, precondition=precondition, **options)["posterior"]["pars"].values

    expected = draws(cores=8)
    for cores in (1, 2, 3):
        np.testing.assert_array_equal(draws(cores), expected)
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_REPORTS", 0)
    np.testing.assert_array_equal(draws(cores=2), expected)


def test_no_chain_waits_for_anothers_tree():
    """Every round has a point of each chain, so there are as many rounds as the busiest has gradients."""
    positions, terms, gradients, rounds = np.ones((3, 2)), np.zeros((1, 3)), np.zeros((3, 2)), []

    def normal(count):
        rounds.append(count)
        terms[0], gradients[:] = -(positions**2).sum(1) / 2, -positions

    team = _host.Team(([normal], positions, terms, gradients), [0, 1, 2], 10, 0.2)
    rows = np.empty((3, 50, 2 + len(STATISTICS) + 1))
    for chain in range(3):
        team.assign(chain, rows[chain], None)
    while any(is_busy for _, is_busy in team.run(60.0)):
        pass
    steps = rows[..., 2 + STATISTICS.index("n_steps")]
    assert (len(rounds) - 1, sum(rounds) - 3) == (steps.sum(1).max(), steps.sum())
    assert steps.sum(1).max() < 0.85 * steps.max(0).sum()  # what waiting would have cost


HEAVY = {"arviz", "arviz_stats", "jaxlib", "matplotlib", "pandas", "scipy.stats", "xarray"}


@pytest.mark.parametrize(
    ("command", "also_unused"),
    [
        ("inspect", {"scipy.special", "scipy.optimize"}),
        ("fit", {"scipy.special", "scipy.optimize"}),
        ("fit --limit", set()),
        ("sample --draws 20", {"scipy.special", "scipy.optimize"}),
        ("sample --draws 20 --limit", set()),
    ],
)
def test_a_command_imports_only_what_its_result_needs(command, also_unused):
    code = "import sys; from dualmode.cli import main; assert not main(sys.argv[1:]); print(*sys.modules)"
    arguments = [sys.executable, "-c", code, *command.split(), "--example"]
    printed = subprocess.run(arguments, check=True, capture_output=True, text=True).stdout
    imported = set(printed.splitlines()[-1].split())
    assert "numpy" in imported
    assert not imported & (HEAVY | also_unused)
