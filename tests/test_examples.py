"""Runs `examples/`, and checks what they find."""

import re
import runpy
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.special import logsumexp
from scipy import integrate

import dualmode as dm
import dualmode_pymc
from support.agreement import assert_agree

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"


def printed_estimates(script, capsys):
    runpy.run_path(str(EXAMPLES / script), run_name="__main__")
    return np.array(re.findall(r"= (\S+) ± ([\d.]+)", capsys.readouterr().out), float)


@pytest.mark.slow
def test_the_frameworks_examples_agree(capsys):
    found = np.concatenate(
        [printed_estimates(f"{name}_workspace.py", capsys) for name in ("numpyro", "pymc", "blackjax")]
    )
    assert found.shape == (3, 2)
    assert (np.ptp(found, axis=0) < 0.3 * found[0, 1]).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "truth"),
    [
        ("pharmacokinetics/population.py", 2),
        ("numba_solver.py", 0.4),
        ("survival.py", 0.95 * 0.9 * 0.85 * 0.8 * 0.8 * 0.85),
        ("symplectic.py", 1),
    ],
)
def test_both_frameworks_find_the_truth(capsys, script, truth):
    (first, sd), (second, _) = printed_estimates(script, capsys)
    assert abs(first - truth) < 3 * sd
    assert abs(first - second) < 0.5 * sd


@pytest.mark.slow
def test_the_nile(capsys, tmp_path, monkeypatch):
    from statsmodels.tsa.statespace.structural import UnobservedComponents

    monkeypatch.chdir(tmp_path)
    (first, sd), (second, _) = printed_estimates("nile.py", capsys)
    flow = runpy.run_path(str(EXAMPLES / "nile.py"))["SEEN"]
    assert abs(first - UnobservedComponents(flow, "local level").fit(disp=False).params[0] ** 0.5) < sd
    assert abs(first - second) < 0.3 * sd
    assert Path("nile.png").stat().st_size > 10_000


@pytest.mark.slow
def test_mauna_loa(tmp_path):
    """Its two models are one, and at their mode it predicts the next two years."""
    from numpyro.infer.util import log_density

    example = runpy.run_path(str(EXAMPLES / "mauna_loa.py"))
    typical, (logdensity, _, _) = example["TYPICAL"], dualmode_pymc.to_jax(example["in_pymc"]())

    def in_pymc(logs):
        return logdensity({f"{name}_log__": x for name, x in zip(typical, logs, strict=True)})

    start = np.log(list(typical.values()))
    assert_agree(in_pymc(start) - start.sum(), log_density(example["in_numpyro"], (), {}, typical)[0], 1e-7)
    mode = dict(zip(typical, np.exp(dm.fit(dm.Problem(in_pymc, start)).pars)[:, None], strict=True))
    is_soon = (example["YEARS"] > 1995) & (example["YEARS"] < 1997)
    mean, sd = example["predict"](mode, example["YEARS"][is_soon])
    assert np.abs((example["RECORD"][is_soon] - mean) / sd).max() < 3.5
    assert sd.max() < 1.2
    example["draw"](mode, tmp_path / "fit.png")
    assert (tmp_path / "fit.png").stat().st_size > 10_000


@pytest.mark.slow
def test_the_pharmacokinetic_solver_matches_scipy():
    example = runpy.run_path(str(EXAMPLES / "pharmacokinetics/population.py"))
    hours, at = example["HOURS"], np.array([1.2, 35, 25, 2])

    def by_scipy(parameters):
        absorption, volume, capacity, half = parameters

        def slope(time, y):
            return -absorption * y[0], (absorption * y[0] - capacity * y[1] / (half + y[1])) / volume

        return integrate.solve_ivp(slope, (0, 24), (200, 0), "DOP853", hours, rtol=1e-12, atol=1e-12).y[1]

    def ours(parameters):
        return example["concentration"](hours, 200.0, *parameters)

    slopes = np.array([by_scipy(at + step) - by_scipy(at - step) for step in 1e-5 * np.eye(4)]).T / 2e-5
    assert_agree([ours(at), jax.jacrev(ours)(at)], [by_scipy(at), slopes], 1e-6)


@pytest.mark.slow
def test_the_package_makes_a_wheel_with_a_hidden_markov_model(tmp_path):
    project = shutil.copytree(EXAMPLES / "cpp_package", tmp_path / "project")
    code = "from scikit_build_core.build import build_wheel; build_wheel('dist')"
    subprocess.run([sys.executable, "-c", code], cwd=project, check=True)
    [wheel] = project.glob("dist/*-py3-none-*.whl")
    zipfile.ZipFile(wheel).extractall(tmp_path / "installed")
    forward = runpy.run_path(str(tmp_path / "installed/hidden_markov/__init__.py"))["forward"]

    def plain(initial, transition, emission):
        def step(joint, seen):
            return logsumexp(joint[:, None] + transition, 0) + seen, None

        return logsumexp(jax.lax.scan(step, initial + emission[0], emission[1:])[0])

    transition = jnp.log(jnp.array([[0.9, 0.1, 0], [0.2, 0.5, 0.3], [0, 0.4, 0.6]]))
    args = np.log([0.2, 0.3, 0.5]), transition, np.random.default_rng(0).normal(size=(30, 3))
    assert_agree(
        *([jax.value_and_grad(f, (0, 1, 2))(*args), jax.hessian(f, 1)(*args)] for f in (forward, plain))
    )


def test_the_c_kernel(capfd):
    runpy.run_path(str(EXAMPLES / "c_kernel/build_and_run.py"), run_name="__main__")
    assert "gradient of the banana = [-1." in capfd.readouterr().out


@pytest.mark.slow
def test_imaging_matches_plain_jax(tmp_path):
    example = runpy.run_path(str(EXAMPLES / "imaging.py"))
    side, (truth, data) = example["SIDE"], example["simulate"]()
    angles = (np.arange(side) - side // 2) * example["PIXEL"]
    along_x, along_y = (np.exp(-2j * np.pi * np.outer(example["UVW"][:, axis], angles)) for axis in (0, 1))
    ours = example["reconstruct"](data, example["response"], example["brightness"], 2)
    plain = example["reconstruct"](data, lambda sky: (along_x @ sky * along_y).sum(1), jax.nn.softplus, 2)
    # Conjugate gradients amplify rounding, so the two runs differ by a little of the posterior's width.
    assert np.sqrt(np.mean((ours - plain) ** 2)) < 0.1 * plain.std(0).mean()
    assert np.corrcoef(ours.mean(0).ravel(), truth.ravel())[0, 1] > 0.95
    example["draw"](truth, ours, tmp_path / "imaging.png")
    assert (tmp_path / "imaging.png").stat().st_size > 10_000


def test_the_coupling_stack(capsys):
    runpy.run_path(str(EXAMPLES / "coupling_stack.py"), run_name="__main__")
    plain, invertible = np.array(re.findall(r"(\S+) MB, gradient norm (\S+)", capsys.readouterr().out), float)
    assert invertible[0] < plain[0] / 3
    assert invertible[1] == pytest.approx(plain[1], rel=1e-8)
