"""Runs `examples/`, and checks what they find."""

import re
import runpy
from pathlib import Path

import jax
import numpy as np
import pytest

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
    [("numba_solver.py", 0.4), ("survival.py", 0.95 * 0.9 * 0.85 * 0.8 * 0.8 * 0.85), ("symplectic.py", 1)],
)
def test_both_frameworks_find_the_truth(capsys, script, truth):
    (first, sd), (second, _) = printed_estimates(script, capsys)
    assert abs(first - truth) < 3 * sd
    assert abs(first - second) < 0.5 * sd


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
