"""dualmode kernels and HistFactory likelihoods in NumPyro."""

from dualmode_numpyro import truncation  # noqa: F401  (it registers itself with NumPyro)
from dualmode_numpyro.curvature import hessian
from dualmode_numpyro.distributions import KernelDistribution, distribution
from dualmode_numpyro.histfactory import HistFactory, priors
from dualmode_numpyro.sampling import sample
from dualmode_numpyro.sites import deterministic, factor

__all__ = [
    "HistFactory",
    "KernelDistribution",
    "deterministic",
    "distribution",
    "factor",
    "hessian",
    "priors",
    "sample",
]
