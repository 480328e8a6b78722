from .curvature import hessian as hessian
from .distributions import KernelDistribution as KernelDistribution, distribution as distribution
from .histfactory import HistFactory as HistFactory, priors as priors
from .sampling import sample as sample
from .series import GaussianProcess as GaussianProcess, StateSpace as StateSpace
from .sites import deterministic as deterministic, factor as factor
