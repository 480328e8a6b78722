"""Builds kepler.c with CMake, checks its rules, and differentiates its two kernels."""

import subprocess
import sys
import tempfile
from pathlib import Path

import jax
import numpy as np

import dualmode as dm


def build(folder: Path) -> Path:
    cmake = [sys.executable, "-m", "cmake"]  # or the system's own cmake
    subprocess.run(
        [*cmake, "-S", Path(__file__).parent, "-B", folder, f"-DPython_EXECUTABLE={sys.executable}"],
        check=True,
    )
    subprocess.run([*cmake, "--build", folder], check=True)
    return folder / "libkepler.so"


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    with tempfile.TemporaryDirectory() as folder:
        library = build(Path(folder))
        kepler, banana = dm.load_kernel(library, "kepler"), dm.load_kernel(library, "banana")

    mean_anomalies = np.linspace(0.1, 6.0, 5)
    dm.check(kepler, mean_anomalies, 0.6, most_steps=20)
    dm.check(banana, np.array([0.3, -0.4]))

    slopes, steps = jax.jacfwd(lambda e: kepler(mean_anomalies, e, most_steps=20), has_aux=True)(0.6)
    print(f"dE/de = {slopes}, after {steps} Newton steps")
    print(f"gradient of the banana = {jax.grad(banana)(np.ones(2))}")
