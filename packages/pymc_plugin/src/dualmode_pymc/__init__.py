"""dualmode kernels and HistFactory likelihoods in PyMC."""

import wrapt

from dualmode_pymc.conversion import JaxModel, to_jax
from dualmode_pymc.curvature import hessian
from dualmode_pymc.distributions import distribution
from dualmode_pymc.histfactory import HistFactory, priors
from dualmode_pymc.op import KernelOp
from dualmode_pymc.sampling import sample
from dualmode_pymc.sites import Deterministic, Potential, as_op

__all__ = [
    "Deterministic",
    "HistFactory",
    "JaxModel",
    "KernelOp",
    "Potential",
    "as_op",
    "distribution",
    "hessian",
    "priors",
    "sample",
    "to_jax",
]

# Each back end is joined only when PyTensor loads it: loading the JAX one changes JAX's settings.
wrapt.register_post_import_hook("dualmode_pymc.jax_backend:register", "pytensor.link.jax.dispatch")
wrapt.register_post_import_hook("dualmode_pymc.numba_backend:register", "pytensor.link.numba.dispatch")
