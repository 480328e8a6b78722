"""What `tests/test_samplers.py` leaves to each framework's own tests of its NUTS."""

import subprocess
import sys

import numpy as np
import pytest
from scipy import stats

from dualmode import _host, histfactory, native
from dualmode.density.chart import Chart
from dualmode.density.charted import Charted
from dualmode.sampling import stretches
from dualmode.sampling.nuts import chain
from dualmode.sampling.nuts.circuit import wire
from dualmode.sampling.posterior import OUTCOMES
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
    monkeypatch.setattr(chain, "_shortest_orbit", lambda widest: shortest)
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
    for u in np.random.default_rng(0).normal(0, 0.5, (2, 7)):
        circuit = wire(charted, u)
        _host.Chain(*circuit, 0, 10, 0.1)
        value, gradient = charted.value_and_grad(u)
        assert_agree(circuit.gradient, gradient)
        assert circuit.terms.sum() == pytest.approx(value, rel=1e-12)


def test_draws_dont_depend_on_where_stretches_end(monkeypatch):
    def draws():
        return native.sample(small_model(), draws=50, warmup=200, precondition=False, progress=False)[
            "posterior"
        ]

    expected = draws()
    monkeypatch.setattr(stretches, "_STRETCH_SECONDS", 0)
    assert (draws()["pars"] == expected["pars"]).all()


def test_the_command_imports_no_jax():
    code = "import sys; from dualmode.cli import main; main(sys.argv[1:]); assert 'jaxlib' not in sys.modules"
    for command in (["inspect"], ["fit", "--limit"], ["sample", "--sampler", "native", "--draws", "20"]):
        subprocess.run([sys.executable, "-c", code, *command, "--example"], check=True, capture_output=True)
