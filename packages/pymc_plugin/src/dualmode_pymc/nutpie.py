"""The `nutpie` entry point. Without nutpie it fails to import, and the command line says what to install."""

import functools

import nutpie  # noqa: F401

from dualmode_pymc import sampling

sample = functools.partial(sampling.sample, nuts_sampler="nutpie")
