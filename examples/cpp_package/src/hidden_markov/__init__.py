"""The log-likelihood of a hidden Markov model, with derivatives under JAX, NumPyro and PyMC."""

from pathlib import Path

import dualmode as dm

forward = dm.load_kernel(Path(__file__).with_name("libkernels.so"), "forward")
